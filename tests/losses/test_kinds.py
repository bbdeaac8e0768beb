"""A kind of loss takes its own tensors and no others, in Python and in the compiled modules."""

import pytest
import torch

from fuzzykernels import backends
from fuzzykernels.backends.kinds import SIGNATURES, Inputs, Kind, Options
from fuzzykernels.losses.dispatch import Loss, dispatch


def inputs_for(target, fields):
    scores, rows = torch.full((3, 4), 0.25, device=target.device), target.tensor([0, 1, 2])
    weights, state = (rows.float(), scores[0]), (rows, scores.clone(), rows.clone())
    given = Inputs(*[scores] * 4, rows, rows > 0, *weights, *state)
    return Inputs(**{name: getattr(given, name) for name in fields})


def unchecked(kind):
    """A loss whose own checks let everything through."""
    return Loss("new", kind, lambda *arguments: arguments, lambda inputs, *_: (inputs.anchor,))


@pytest.mark.parametrize("kind", Kind, ids=lambda kind: kind.name)
def test_every_other_combination_is_refused(target, kind):
    required, optional, *_ = SIGNATURES[kind]
    for name in Inputs._fields[1:]:
        inputs = inputs_for(target, set(required) ^ {name})
        if name in optional:
            assert dispatch(unchecked(kind), inputs, Options(), None, target.backend)
            continue
        problem = "needs" if name in required else "takes no"
        with pytest.raises(ValueError, match=f"{kind.name} {problem} {name}"):
            dispatch(unchecked(kind), inputs, Options(), None, target.backend)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(Kind.OVERCLUSTERING, {"reduction": "sum"}), (Kind.TEMPORAL, {"from_logits": False})],
)
def test_options_that_a_kind_lacks_are_refused(target, kind, options):
    inputs = inputs_for(target, SIGNATURES[kind].required)
    with pytest.raises(ValueError, match=kind.name):
        dispatch(unchecked(kind), inputs, Options(**options), None, target.backend)


@pytest.mark.parametrize(
    "kind",
    [kind for kind in Kind if kind not in (Kind.JOINT, Kind.WINDOW)],
    ids=lambda kind: kind.name,
)
def test_the_fast_path_serves_every_signature(target, kind):
    if not target.fused:
        pytest.skip("the reference has no kernels")
    required, optional, outputs, *_ = SIGNATURES[kind]
    for fields in (required, required + optional):
        forward = backends.kernels(target.backend).forward
        results, *_ = forward(kind, inputs_for(target, fields), Options(), True)
        assert len(results) == len(outputs)

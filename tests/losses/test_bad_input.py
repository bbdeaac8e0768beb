"""Every refusal has the right type and names the argument."""

import math

import pytest
import torch
from parity import losses
from parity.cases import Case, case_for
from parity.losses import each

import fuzzykernels as fk

SPOILED_VIEWS = {
    "a list": (TypeError, lambda view: view.tolist()),
    "None": (TypeError, lambda view: None),
    "integers": (TypeError, lambda view: view.long()),
    "complex": (TypeError, lambda view: view.cfloat()),
    "float8": (TypeError, lambda view: view.to(torch.float8_e5m2)),
    "sparse": (TypeError, lambda view: view.to_sparse()),
    "a scalar": (ValueError, lambda view: view.sum()),
    "a vector": (ValueError, lambda view: view.flatten()),
    "more axes": (ValueError, lambda view: view[None, None]),
    "fewer rows": (ValueError, lambda view: view[1:]),
    "one row": (ValueError, lambda view: view[:1]),
    "fewer classes": (ValueError, lambda view: view[..., 1:]),
    "another device": (ValueError, lambda view: view.to("meta")),
}
SPOILED_ROWS = {
    "a list": (TypeError, lambda rows: rows.tolist()),
    "floats": (TypeError, lambda rows: rows.float()),
    "swapped": (TypeError, lambda rows: rows.long() if rows.dtype == torch.bool else rows.bool()),
    "too few": (ValueError, lambda rows: rows[1:]),
    "a scalar": (ValueError, lambda rows: rows[0]),
    "a column": (ValueError, lambda rows: rows[:, None]),
    "another device": (ValueError, lambda rows: rows.to("meta")),
}
BAD_WEIGHTS = [(TypeError, "1"), (TypeError, None), (TypeError, 1j), (ValueError, torch.ones(2))]


def assert_refused(loss, case, target, error, name, /, **changes):
    """With and without gradients, since the fast path reads and allocates more for them."""
    arguments = loss.arguments(case) | {"backend": target.backend} | changes
    for requires_grad in (False, True):
        for view in loss.views:
            if torch.is_tensor(given := arguments[view]) and given.is_floating_point():
                arguments[view] = given.detach().requires_grad_(requires_grad)
        with pytest.raises(error, match=rf"\b{name}\b"):
            getattr(fk, loss.name)(**arguments)


@each(losses.FUNCTIONS)
def test_views(target, loss):
    case = case_for(loss, target)
    for name, view in loss.arguments(case).items():
        if name in (*loss.views, "targets"):
            for label, (error, spoil) in SPOILED_VIEWS.items():
                if (label, loss.name) == ("fewer classes", "cross_entropy"):
                    continue  # It has no other scores to differ from.
                if (label, name) != ("integers", "targets") or "labels" in loss.takes:
                    assert_refused(loss, case, target, error, name, **{name: spoil(view)})


@each(losses.FUNCTIONS[:-1])
def test_pixels_and_listed_heads_are_told_what_to_do(target, loss):
    case, name = case_for(loss, target), loss.views[0]
    pixels = torch.zeros(2, 3, 4, 4, device=target.device)
    assert_refused(loss, case, target, ValueError, f"{name} .*class_dim=1", **{name: pixels})
    advice = "torch.stack" if "heads" in loss.takes else "each head"
    heads = list(case.views[0].unbind(1))
    assert_refused(loss, case, target, TypeError, f"{name} .*{advice}", **{name: heads})


@pytest.mark.parametrize(
    ("shape", "options", "error", "message"),
    [
        ((4, 3), {"radius": 1}, ValueError, "radius .*needs pixels"),
        ((4, 3, 9), {"radius": 1, "class_dim": 1}, ValueError, "radius .*needs pixels"),
        ((4, 3, 9, 9), {"radius": 65, "class_dim": 1}, ValueError, "radius .*at most 64"),
        ((4, 3, 9, 9), {"radius": -1, "class_dim": 1}, ValueError, "radius"),
        ((4, 3, 9, 9), {"radius": 1.0, "class_dim": 1}, TypeError, "radius"),
        ((1, 99, 2, 2), {"radius": 21, "class_dim": 1, "per_shift": True}, ValueError, "radius"),
    ],
)
def test_a_radius(target, shape, options, error, message):
    case = Case((torch.zeros(shape, device=target.device),) * 2)
    assert_refused(losses.INFORMATION, case, target, error, message, **options)


@each([*losses.FUNCTIONS[:-1], *losses.MASKED_LABELS[:2]])
def test_masks_and_labels(target, loss):
    case, name = case_for(loss, target), "mask" if "mask" in loss.takes else "labels"
    for error, spoil in SPOILED_ROWS.values():
        assert_refused(loss, case, target, error, name, **{name: spoil(getattr(case, name))})


@each([*losses.PAIRS, losses.TEMPORAL, losses.KL])
def test_mixed_types(target, loss):
    case = case_for(loss, target)
    for name in loss.views[1:] or ["targets"]:
        for dtype in (torch.bfloat16, torch.float64):
            changed = {name: loss.arguments(case)[name].to(dtype)}
            assert_refused(loss, case, target, TypeError, name, **changed)


@each([*losses.PAIRS, losses.TEMPORAL])
@pytest.mark.parametrize("shape", [(4, 1), (4, 0), (4, 2, 1), (4, 0, 3)])
def test_too_few_classes_or_heads(target, loss, shape):
    view = torch.zeros(shape, device=target.device)
    case = Case((view,) * len(loss.views), None, target.tensor([0] * 4), view)
    assert_refused(loss, case, target, ValueError, loss.views[0])


@each(losses.PAIRS[1:])
@pytest.mark.parametrize("shape", [(1, 2**14 + 1), (1, 17, 4096)])
def test_a_joint_that_would_exhaust_memory(target, loss, shape):
    view = torch.zeros(shape, device=target.device)
    case = Case((view,) * len(loss.views), None, target.tensor([0]))
    assert_refused(loss, case, target, ValueError, loss.views[0])


@each([losses.CLASSIFICATION, losses.TEMPORAL])
@pytest.mark.parametrize("label", [7, 2**32, 2**63 - 1])
def test_a_label_out_of_range(target, loss, label):
    case = case_for(loss, target, classes=7)
    case.labels[-1] = label
    if target.checks_values:
        assert_refused(loss, case, target, ValueError, "labels")
    else:
        (total, supervised, _), _ = losses.run(loss, case, target)
        assert total.isnan()
        assert supervised.isnan()


@each(losses.PAIRS)
def test_logits_passed_as_probabilities(target, loss):
    if not target.checks_values:
        pytest.skip("the check would cost a sync")
    for position, name in enumerate(loss.views):
        case = case_for(loss, target, from_logits=False)
        row = 0 if case.mask is None else case.mask.nonzero()[-1]
        case.views[position][row, -1, -1] = -0.5
        assert_refused(loss, case, target, ValueError, f"{name} .*from_logits")


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("classes", [7, 200])
def test_logits_passed_as_targets(target, requires_grad, classes):
    if not target.checks_values:
        pytest.skip("the check would cost a sync")
    case = case_for(losses.TEMPORAL, target, classes=classes)
    call = losses.TEMPORAL.bind(case, target.backend)
    logits = case.views[0].requires_grad_(requires_grad)
    call(logits)
    case.targets[-1, -1] = -0.5
    with pytest.raises(ValueError, match=r"targets has negative values.*softmax"):
        call(logits)


@pytest.mark.parametrize(
    ("loss", "name", "values"),
    [
        (losses.INVERSE, "reduction", [(ValueError, "avg"), (ValueError, None)]),
        (losses.INFORMATION, "reduction", [(ValueError, "batchmean")]),
        (losses.INFORMATION, "marginal_weight", BAD_WEIGHTS),
        (losses.OVERCLUSTERING, "supervised_weight", BAD_WEIGHTS),
        (losses.OVERCLUSTERING, "unsupervised_weight", BAD_WEIGHTS),
        (losses.CLASSIFICATION, "supervised_weight", BAD_WEIGHTS),
        (losses.CLASSIFICATION, "unsupervised_weight", BAD_WEIGHTS),
        (losses.TEMPORAL, "weight", [*BAD_WEIGHTS, (ValueError, torch.ones((), device="meta"))]),
        (losses.EMA, "momentum", [(ValueError, each) for each in (1, -0.1, math.nan)]),
        (losses.TEMPORAL, "ignore_index", [(TypeError, None), (TypeError, 2.5)]),
        (losses.KL, "kind", [(ValueError, "js"), (ValueError, None)]),
        (losses.KL, "temperature", [(ValueError, 0.0), (ValueError, math.nan), (TypeError, "1")]),
        (losses.KL, "student_temperature", [(ValueError, -1), (ValueError, torch.ones(2))]),
        (losses.KL, "threshold", [(ValueError, 95.0), (ValueError, -0.1), (TypeError, None)]),
        *[
            (loss, "class_dim", [(ValueError, 2), (ValueError, 0), (ValueError, None)])
            for loss in losses.FUNCTIONS[:-1]
        ],
        (losses.EMA, "momentum", [(TypeError, "0.6")]),
        (losses.EMA, "step", [(ValueError, each) for each in (0, 2**63, torch.ones(2).long())]),
        (losses.EMA, "step", [(TypeError, each) for each in (1.5, True, torch.ones(19))]),
        *[
            (loss, "group", [(ValueError, "all"), (TypeError, True)])
            for loss in losses.FUNCTIONS[:-1]
        ],
        *[
            (loss, "backend", [(ValueError, "gpu"), (ValueError, None)])
            for loss in losses.FUNCTIONS
        ],
    ],
    ids=lambda value: getattr(value, "name", "" if isinstance(value, list) else None),
)
def test_options(target, loss, name, values):
    case = case_for(loss, target)
    loss.bind(case, target.backend)(*case.views)  # A call like it has passed the checks.
    for error, value in values:
        assert_refused(loss, case, target, error, name, **{name: value})


@each(losses.FUNCTIONS)
@pytest.mark.parametrize("backend", ["cpu", "cuda", "triton"])
def test_a_named_backend_never_falls_back(target, loss, backend):
    case = case_for(loss, target).map(lambda tensor: tensor.to("meta"))
    assert_refused(loss, case, target, RuntimeError, f"backend '{backend}' cannot", backend=backend)

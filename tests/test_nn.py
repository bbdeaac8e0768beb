import copy
import inspect

import pytest
import torch
from parity import losses
from parity.cases import case_for
from parity.tolerances import assert_same

import fuzzykernels as fk

OTHER_SETTINGS = {
    **{"supervised_weight": 0.5, "unsupervised_weight": 3.0, "marginal_weight": 1.5, "weight": 30},
    **{"reduction": "none", "from_logits": False, "ignore_index": 3, "kind": "kl"},
    **{"temperature": 0.5, "student_temperature": 2.0, "threshold": 0.6},
}


@pytest.mark.parametrize("name", sorted({*fk.nn.__all__} - {"LinearDistillationLoss"}))
@pytest.mark.parametrize("defaults", [True, False])
def test_a_module_equals_its_function(target, name, defaults):
    loss = next(each for each in losses.ALL if f".{each.name}`" in getattr(fk.nn, name).__doc__)
    taken = inspect.signature(getattr(fk.nn, name)).parameters
    settings = {key: value for key, value in OTHER_SETTINGS.items() if key in taken}
    settings = ({} if defaults else settings) | {"backend": target.backend}
    tensors = loss.arguments(case_for(loss, target, from_logits=defaults))
    tensors = {name: each for name, each in tensors.items() if torch.is_tensor(each)}
    module = copy.deepcopy(getattr(fk.nn, name)(**settings))
    assert_same(module(**tensors), getattr(fk, loss.name)(**tensors, **settings))
    assert not module.state_dict()
    assert all(f"{key}={value!r}" in repr(module) for key, value in settings.items())


def test_a_module_takes_pixels(target):
    x, y = torch.randn(2, 2, 3, 5, 6, device=target.device)
    options = {"class_dim": 1, "radius": 2, "per_shift": True, "backend": target.backend}
    module = fk.nn.MutualInformationLoss(**options)
    assert_same(module(x, y), fk.mutual_information_loss(x, y, **options))


def test_a_schedule_may_assign_or_pass_the_weight(target):
    tensors = losses.TEMPORAL.arguments(case_for(losses.TEMPORAL, target))
    module = fk.nn.TemporalEnsemblingLoss(backend=target.backend)
    passed = module(**tensors, weight=5.0)
    assert module.weight == 1
    module.weight = target.tensor(5.0)
    assert_same(module(**tensors), passed)
    torch.testing.assert_close(passed.total, passed.supervised + 5 * passed.unsupervised)


@pytest.mark.parametrize("name", fk.nn.__all__)
def test_an_unknown_backend_is_refused_at_construction(name):
    with pytest.raises(ValueError, match="backend"):
        getattr(fk.nn, name)(backend="gpu")


def test_an_unknown_setting_is_refused_at_construction():
    with pytest.raises(TypeError, match="temperature"):
        fk.nn.InverseCrossEntropy(temperature=2)


def test_an_unknown_reduction_is_refused_at_construction():
    with pytest.raises(ValueError, match="reduction"):
        fk.nn.InverseCrossEntropy(reduction="avg")


@pytest.mark.traces
def test_a_module_compiles_as_one_graph(target):
    case = case_for(losses.OVERCLUSTERING, target)
    module = fk.nn.OverclusteringLoss(backend=target.backend)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*case.views, case.mask), module(*case.views, case.mask))

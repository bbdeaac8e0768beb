import copy

import pytest
import torch
from parity import losses
from parity.cases import case_for
from parity.tolerances import assert_same

import fuzzykernels as fk

WEIGHTS = {"supervised_weight": 0.5, "unsupervised_weight": 3.0, "from_logits": False}
MODULES = {
    "InverseCrossEntropy": (losses.INVERSE, {"reduction": "none", "from_logits": False}),
    "MutualInformationLoss": (
        losses.INFORMATION,
        {"marginal_weight": 1.5, "reduction": "sum", "from_logits": False},
    ),
    "OverclusteringLoss": (losses.OVERCLUSTERING, WEIGHTS),
    "ClassificationLoss": (losses.CLASSIFICATION, WEIGHTS),
    "TemporalEnsemblingLoss": (losses.TEMPORAL, {"weight": 30.0, "ignore_index": 3}),
    "SoftCrossEntropy": (losses.SOFT, {"reduction": "none"}),
    "ConsistencyLoss": (losses.KL, {"kind": "kl", "temperature": 0.5, "threshold": 0.6}),
}


@pytest.mark.parametrize("name", fk.nn.__all__)
@pytest.mark.parametrize("defaults", [True, False])
def test_a_module_equals_its_function(target, name, defaults):
    loss, settings = MODULES[name]
    settings = ({} if defaults else settings) | {"backend": target.backend}
    tensors = loss.arguments(case_for(loss, target, from_logits=defaults))
    tensors = {name: each for name, each in tensors.items() if torch.is_tensor(each)}
    module = copy.deepcopy(getattr(fk.nn, name)(**settings))
    assert_same(module(**tensors), getattr(fk, loss.name)(**tensors, **settings))
    assert not module.state_dict()
    assert all(f"{key}={value!r}" in repr(module) for key, value in settings.items())


def test_class_weights_move_with_their_module(target):
    tensors, weights = losses.SOFT.arguments(case_for(losses.SOFT, target)), torch.arange(7.0)
    module = fk.nn.SoftCrossEntropy(class_weight=weights, backend=target.backend).to(target.device)
    options = {"class_weight": weights.to(target.device), "backend": target.backend}
    assert_same(module(**tensors), fk.soft_cross_entropy(**tensors, **options))
    assert module.to("meta").class_weight.is_meta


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


def test_an_unknown_reduction_is_refused_at_construction():
    with pytest.raises(ValueError, match="reduction"):
        fk.nn.InverseCrossEntropy(reduction="avg")


@pytest.mark.traces
def test_a_module_compiles_as_one_graph(target):
    case = case_for(losses.OVERCLUSTERING, target)
    module = fk.nn.OverclusteringLoss(backend=target.backend)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*case.views, case.mask), module(*case.views, case.mask))

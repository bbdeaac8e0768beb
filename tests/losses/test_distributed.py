"""Two processes that share a batch unevenly train as one process with all of it."""

import copy
import datetime
import itertools
import os
import sys
from functools import partial

import pytest
import torch
import torch.distributed as dist
from parity import losses
from parity.cases import case_for
from parity.losses import assert_exact, each, upstream_for
from parity.processes import run_together
from parity.targets import select
from parity.tolerances import assert_same

import fuzzykernels as fk

pytestmark = pytest.mark.spawns

# The first process's rows, of 19; with 0 it has none. Then the classes.
SPLITS = [(5, 7), (0, 7), (12, 200)]
GROUPED = losses.FUNCTIONS[:-1]


PIXELS = {"pixels": {}, "window": {"radius": 2}, "shifts": {"radius": 2, "per_shift": True}}


def own(rank, cut):
    return lambda tensor: tensor[cut:] if rank else tensor[:cut]


def train_ensemble(target, rows, group=None):
    ensemble = fk.TemporalEnsemble(8, 7, group=group, backend=target.backend).to(target.device)
    totals = []
    for seed in range(3):
        case = case_for(losses.ENSEMBLE, target, seed=seed).map(rows)
        index = rows(torch.arange(seed, seed + 19, device=target.device) % 8)
        totals.append(ensemble(case.views[0], index, case.labels).total)
    return totals, ensemble.state_dict()


def model_gradient(target, rows, group=None):
    torch.manual_seed(0)
    layer = torch.nn.Linear(7, 7).to(target.device)
    model = layer if group is None else torch.nn.parallel.DistributedDataParallel(layer)
    case = case_for(losses.CLASSIFICATION, target).map(rows)
    views = model(torch.stack(case.views))
    fk.classification_loss(
        *views, case.labels, group=group, backend=target.backend
    ).total.backward()
    return layer.weight.grad


def pixel_information(target, images, **options):
    torch.manual_seed(0)
    views = (4 * torch.randn(3, 4, 5, 6) + torch.randn(2, 3, 4, 5, 6)).to(target.device)
    options |= {"class_dim": 1, "backend": target.backend}
    return losses.differentiate(
        lambda *pair: [fk.mutual_information_loss(*pair, **options)], map(images, views)
    )


class Model(torch.nn.Module):
    """Holds its ensemble, as a LightningModule would."""

    def __init__(self, target, group):
        super().__init__()
        self.layer = torch.nn.Linear(3, 2)
        self.ensemble = fk.TemporalEnsemble(4, 2, group=group, backend=target.backend)

    def forward(self, images, index=None):
        logits = self.layer(images)
        return logits if index is None else self.ensemble(logits, index, -1 - index).unsupervised


def train_in_ddp(target, rank, group, inside):
    """Both processes see the same images, as samples of their own."""
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(Model(target, group).to(target.device))
    index, ensemble, totals = target.tensor([0, 1]) + 2 * rank, model.module.ensemble, []
    for _ in range(3):
        images = torch.randn(2, 3).to(target.device)
        totals.append(
            model(images, index) if inside else ensemble(model(images), index, -1 - index)[2]
        )
        totals[-1].backward()
    return totals, ensemble.counts.tolist()


def needing_a_group(target):
    """Calls that are no average over processes, as functions of ``group``."""
    x, y = torch.randn(2, 2, 3, 4, 4, device=target.device).softmax(2).requires_grad_()
    rows, labels, named = x[..., 0, 0].log(), target.tensor([0, 1]), {"backend": target.backend}
    model = torch.nn.Linear(3, 3).to(target.device)

    def ensemble(group):
        module = fk.TemporalEnsemble(2, 3, group=group, **named).to(target.device)
        return module.train(torch.is_grad_enabled())(rows, labels, labels)

    return [
        partial(fk.mutual_information_loss, rows, rows, **named),
        partial(fk.joint_distribution, rows.detach(), rows, **named),
        partial(fk.overclustering_loss, rows, rows, rows, **named),
        partial(fk.classification_loss, rows, rows, labels, **named),
        partial(fk.micro_batched_mutual_information_loss, model, [(rows, rows)], **named),
        partial(fk.compat.IID_loss, rows.exp(), rows.exp()),
        partial(fk.compat.IID_segmentation_loss, x, y),
        partial(fk.compat.IID_segmentation_loss_uncollapsed, x, y, half_T_side_dense=1),
        lambda group: fk.nn.MutualInformationLoss(group=group, **named)(rows, rows),
        ensemble,
    ]


def error_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except (ValueError, RuntimeError) as error:
        return str(error)


def choices(target, rank):
    calls, logits = (
        needing_a_group(target),
        torch.randn(2, 3, device=target.device).requires_grad_(),
    )
    results = {"refused": [error_of(call, group=None) for call in calls]}
    if rank == 1:  # Any of these that waited for the other process would time out.
        results["alone"] = [error_of(call, group="local") for call in calls]
        results["alone"].append(error_of(fk.consistency_loss, logits, logits))
        with torch.no_grad():
            for group in (None, "world"):
                results["alone"] += [error_of(call, group=group) for call in calls]
    ensemble, rows = (
        fk.TemporalEnsemble(2, 3, group="world").to(target.device),
        target.tensor([0, 1]),
    )
    ensemble.counts += rank
    results["unlike"] = error_of(ensemble, logits, rows, rows)
    return results


def existing_code(target, rows, group=None):
    torch.manual_seed(0)
    views = [rows(each) for each in torch.randn(2, 9, 3, 4, 4, device=target.device)]
    labels = rows(target.tensor([0, 1, 2, -1, -1, -1, -1, -1, 0]))

    def call(x, y):
        p, q, first = x.softmax(1), y.softmax(1), (..., 0, 0)
        total, *_, labelled = fk.compat.temporal_loss(x[first], y[first], 3.0, labels, group=group)
        return [
            total * labelled,
            fk.compat.IID_loss(p[first], q[first], 1.5, group=group)[0],
            fk.compat.IID_segmentation_loss(p, q, half_T_side_dense=1, group=group)[0],
        ]

    return losses.differentiate(call, views)


def compiled_information(target, rows, group):
    if not (target.backend == "cpu" or target.device == "cuda"):
        return None
    case = case_for(losses.INFORMATION, target).map(rows)
    call = losses.INFORMATION.bind(case, target.backend, group=group)
    torch.compiler.reset()
    return losses.differentiate(
        torch.compile(call, fullgraph=True, backend="aot_eager"), case.views
    )


def never_stored(target, rows, group=None):
    """A shared layer's gradients through upsampled logits, and through a wide head."""
    torch.manual_seed(0)
    images, features, teacher = (rows(torch.randn(3, *shape)) for shape in ((4, 2, 2), (6,), (6,)))
    labels, shares = rows(torch.randint(-1, 4, (3, 3, 3))), rows(torch.rand(3))
    weights = torch.randn(4, 1, 1), torch.randn(9, 6) / 5
    images, features, teacher, labels, shares, *weights = (
        each.to(target.device) for each in (images, features, teacher, labels, shares, *weights)
    )

    def call(scale, weight):
        given = {"sample_weight": shares, "group": group, "backend": target.backend}
        results = [fk.linear_distillation_loss(features, weight, teacher, weight, **given)]
        given |= {"sample_weight": None, "backend": target.backend.replace("cuda", "auto")}
        pixels = {"upsample": "bilinear", "class_dim": 1, "class_weight": scale.flatten().abs()}
        return [*results, fk.cross_entropy(scale * images, labels, **pixels, **given)]

    return losses.differentiate(call, weights)


def copies_share(group):
    holder = torch.nn.ModuleList(
        [fk.TemporalEnsemble(4, 2, group=group), fk.nn.MutualInformationLoss(group=group)]
    )
    twin = copy.deepcopy(holder)
    return [module.group is group for module in twin], twin[0].averages is holder[0].averages


def work(target, rank, group):
    results = {}
    for loss, (cut, classes) in itertools.product(GROUPED, SPLITS):
        case = case_for(loss, target, classes=classes).map(own(rank, cut))
        results[loss.name, cut] = losses.run(loss, case, target, group=group)
    for loss, reduction in itertools.product(losses.PAIRS[:2], ("sum", "none")):
        case = case_for(loss, target).map(own(rank, 5))
        results[loss.name, reduction] = losses.run(
            loss, case, target, ones, group=group, reduction=reduction
        )
    for name, options in PIXELS.items():
        for cut in (1, 0):
            results[name, cut] = pixel_information(target, own(rank, cut), group=group, **options)
    results["never stored"] = [never_stored(target, own(rank, cut), "world") for cut in (1, 0)]
    results["ensemble"] = [train_ensemble(target, own(rank, cut), group) for cut in (5, 0)]
    results["ddp"] = model_gradient(target, own(rank, 5), "world")
    for name, inside in itertools.product(("world", "local"), (True, False)):
        results[name, inside] = train_in_ddp(target, rank, name, inside)
    results["choices"] = choices(target, rank)
    results["existing code"] = existing_code(target, own(rank, 5), "world")
    results["compiled"] = compiled_information(target, own(rank, 5), "world")
    results["copies"] = copies_share(group)
    return results


def ones(outputs):
    return [torch.ones_like(output) for output in outputs]


@pytest.fixture(scope="module")
def launch(tmp_path_factory, request):
    """Both processes' results for a target. One pair of processes serves all targets."""
    folder, names = tmp_path_factory.mktemp("group"), request.config.getoption("--targets") or ""
    run_together([__file__, str(rank), str(folder), names] for rank in range(2))
    saved = [torch.load(folder / f"{rank}.pt") for rank in range(2)]
    return lambda target, key: [results[target.name][key] for results in saved]


def averaged(first, second):
    """What DDP's averaging makes of the two processes' gradients."""
    return [torch.cat(pair) / 2 for pair in zip(first, second, strict=True)]


@each(GROUPED)
@pytest.mark.parametrize(("cut", "classes"), SPLITS)
def test_every_process_has_the_loss_of_the_whole_batch(target, launch, loss, cut, classes):
    (outputs, first), (others, second) = launch(target, (loss.name, cut))
    assert_same(outputs, others)
    case = case_for(loss, target, classes=classes)
    assert_exact(loss, case, outputs, averaged(first, second), upstream_for)


@each(losses.PAIRS[:2])
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_other_reductions(target, launch, loss, reduction):
    (outputs, first), (others, second) = launch(target, (loss.name, reduction))
    if loss is losses.INVERSE and reduction == "none":
        outputs = [torch.cat(outputs + others)]
    case = case_for(loss, target)
    assert_exact(loss, case, outputs, averaged(first, second), ones, reduction=reduction)


@pytest.mark.parametrize("name", PIXELS)
@pytest.mark.parametrize("cut", [1, 0])
def test_processes_share_the_joints_of_their_pixels(target, launch, name, cut):
    (outputs, first), (others, second) = launch(target, (name, cut))
    assert_same(outputs, others)
    alone = pixel_information(target, own(1, 0), **PIXELS[name])
    torch.testing.assert_close((outputs, averaged(first, second)), alone, rtol=1e-4, atol=2e-7)


def test_processes_share_upsampled_pixels_and_distilled_pairs(target, launch):
    alone = never_stored(target, own(1, 0))
    for (outputs, first), (others, second) in zip(*launch(target, "never stored"), strict=True):
        assert_same(outputs, others)
        gradients = [(one + other) / 2 for one, other in zip(first, second, strict=True)]
        torch.testing.assert_close((outputs, gradients), alone, rtol=1e-4, atol=1e-5)


def test_every_process_keeps_every_target(target, launch):
    first, second = launch(target, "ensemble")
    assert_same(first, second)
    torch.testing.assert_close(first, [train_ensemble(target, own(1, 0))] * 2, rtol=0, atol=2e-6)


def test_ddp_equals_one_process(target, launch):
    alone = model_gradient(target, own(1, 0))
    torch.testing.assert_close(launch(target, "ddp"), [alone, alone], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("group", ["world", "local"])
@pytest.mark.parametrize("inside", [True, False], ids=["inside forward", "outside"])
def test_ddp_leaves_an_ensemble_its_own_state(target, launch, group, inside):
    (first, _), (second, counts) = launch(target, (group, inside))
    assert_same(first, second)
    assert second[-1] > 0
    assert counts == ([3] * 4 if group == "world" else [0, 0, 3, 3])


def test_training_with_no_group_is_refused_and_names_both(target, launch):
    for results in launch(target, "choices"):
        assert all('"world"' in each and '"local"' in each for each in results["refused"])


def test_one_process_may_evaluate_or_keep_to_itself(target, launch):
    assert set(launch(target, "choices")[1]["alone"]) == {None}


def test_ensembles_that_were_not_loaded_alike_are_refused(target, launch):
    assert all("in every process" in each["unlike"] for each in launch(target, "choices"))


def test_existing_code_takes_a_group(target, launch):
    (outputs, first), (others, second) = launch(target, "existing code")
    assert_same(outputs, others)
    torch.testing.assert_close((outputs, averaged(first, second)), existing_code(target, own(1, 0)))


def test_the_world_is_found_under_compilation(target, launch):
    first, second = launch(target, "compiled")
    if first is None:
        pytest.skip("one backend stands for all")
    case = case_for(losses.INFORMATION, target)
    assert_exact(losses.INFORMATION, case, first[0], averaged(first[1], second[1]))


@pytest.mark.parametrize("group", ["world", "local"])
def test_one_process_needs_no_group(target, group):
    case = case_for(losses.CLASSIFICATION, target)
    assert_exact(
        losses.CLASSIFICATION, case, *losses.run(losses.CLASSIFICATION, case, target, group=group)
    )


def test_a_deep_copy_shares_the_group_alone(target, launch):
    assert launch(target, "copies") == [([True, True], False)] * 2


def main(rank, folder, names):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        store=dist.FileStore(f"{folder}/store", 2),
        rank=int(rank),
        world_size=2,
        timeout=datetime.timedelta(seconds=120),
    )
    results = {}
    for target in select(names):
        with target.activate():
            results[target.name] = work(target, int(rank), dist.group.WORLD)
    torch.save(results, f"{folder}/{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])

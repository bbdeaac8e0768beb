"""Each baseline's loss against its paper's equation, and whole runs of each."""

import colorsys
import math
import re
from types import SimpleNamespace

import pytest
import torch
from blank_data import described
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy

from fuzzykernels import formats
from fuzzykernels.data.augment import AUGMENTATIONS, strong_views
from fuzzykernels.data.sources import Source
from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.train import predict
from fuzzykernels.trainer import loop
from fuzzykernels.trainer.distributed.shard import WHOLE_BATCH
from fuzzykernels.trainer.methods import METHODS, parse_request, scan
from fuzzykernels.trainer.methods.base import TrainingData
from fuzzykernels.trainer.network import Architecture, Logits, Network
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.trainer.steps.state import State

CONSISTENCY = ("pi", "mean-teacher", "pseudo-label", "fixmatch")
LABELS = torch.cat([torch.arange(30) % 3, torch.full((70,), -1)])
DATA = TrainingData(LABELS, torch.arange(30), torch.arange(30, 100), classes=3)
ROWS, HALF = 40, 20


def build(name, data=DATA, **settings):
    """The method, its epochs and its network."""
    torch.manual_seed(0)
    given = parse_request(
        {"method": name} | {"backbone": "small-cnn", "batch_size": ROWS} | settings
    )
    complete = given.completed(Source.GENERATED, described())
    method = METHODS[name](data, complete)
    seen = {"backbone": "small-cnn", "image_shape": [3, 8, 8], "augmentation": "none"}
    seen |= {"mean": [0.0] * 3, "deviation": [1.0] * 3}
    network = Network(
        Architecture(
            **seen, hidden=4, classes=[*"abc"], normal_heads=1, clusters=0, cluster_heads=0
        )
    )
    method.attach(network)
    return method, method.plan(), network


class Made:
    """A ``Forward`` that makes up its outputs, and records what it was asked for."""

    def __init__(self):
        self.calls = []

    def hidden(self, rows, strong=None, network=None, width=4):
        count = len(rows) + (0 if strong is None else len(strong))
        leaf = (4 * torch.randn(count, width)).requires_grad_()
        self.calls.append(SimpleNamespace(rows=rows, strong=strong, network=network, out=leaf))
        return leaf * 1

    def __call__(self, rows, strong=None, network=None):
        return Logits(self.hidden(rows, strong, network, width=3)[:, None], None)


def step(method, epoch):
    """The loss of an epoch's first batch, that batch, and the passes that it took."""
    made, batch = Made(), method.draw(method.batches(epoch)[0], epoch)
    return method.loss(made, batch, epoch, 0)["loss"], batch, *made.calls


def assert_same(loss, expected, *leaves):
    torch.testing.assert_close(loss, expected)
    for ours, theirs in zip(
        *(torch.autograd.grad(value, leaves) for value in (loss, expected)), strict=True
    ):
        torch.testing.assert_close(ours, theirs)


def on_labels(logits, batch):
    return cross_entropy(logits[:HALF], LABELS[batch[:HALF]])


def test_pi_sends_gradients_through_both_views():
    method, epochs, _ = build("pi", unsupervised_weight=7.0)
    loss, batch, call = step(method, epochs[-1])
    assert torch.equal(call.rows, torch.cat([batch, batch]))
    first, second = call.out.chunk(2)
    distance = (first.softmax(1) - second.softmax(1)).square().mean()
    assert_same(loss, on_labels(first, batch) + 7 * distance, call.out)


def test_mean_teacher_takes_its_teachers_probabilities_as_constants():
    method, epochs, _ = build("mean-teacher", unsupervised_weight=7.0)
    loss, batch, teacher, student = step(method, epochs[-1])
    assert teacher.network is method.teacher and student.network is None
    assert torch.equal(teacher.rows, batch) and torch.equal(student.rows, batch)
    assert torch.autograd.grad(loss, teacher.out, allow_unused=True, retain_graph=True) == (None,)
    distance = (student.out.softmax(1) - teacher.out.softmax(1)).square().mean()
    assert_same(loss, on_labels(student.out, batch) + 7 * distance, student.out)


@pytest.mark.parametrize(("steps", "decay"), [(200, 0.99), (10**5, 0.999)])
def test_the_teacher_averages_weights_and_running_statistics(steps, decay):
    method, epochs, student = build("mean-teacher", epochs=10, steps=steps)
    before = {name: each.clone() for name, each in student.state_dict().items()}
    for network in (student.train(), method.teacher.train()):
        network.logits(network.features(5 * torch.rand(4, 3, 8, 8)))
    for parameter in student.parameters():
        parameter.detach().add_(1)
    method.end_step(student, epochs[0])
    for name, value in student.state_dict().items():
        if value.is_floating_point():
            expected = decay * before[name] + (1 - decay) * value
            torch.testing.assert_close(method.teacher.state_dict()[name], expected)


def test_pseudo_label_trusts_every_unlabelled_row():
    method, epochs, _ = build("pseudo-label", unsupervised_weight=3.0)
    loss, batch, call = step(method, epochs[-1])
    pseudo = -call.out[HALF:].softmax(1).amax(1).log().mean()
    assert_same(loss, on_labels(call.out, batch) + 3 * pseudo, call.out)


def test_fixmatch_averages_confident_rows_over_all_unlabelled_ones():
    method, epochs, _ = build("fixmatch", unsupervised_weight=2.0)
    loss, batch, call = step(method, epochs[0])
    assert torch.equal(call.rows, batch) and torch.equal(call.strong, batch[HALF:])
    _, weak, strong = call.out.chunk(3)
    sure = weak.softmax(1).amax(1) >= 0.95
    assert 0 < sure.sum() < HALF
    pseudo = cross_entropy(strong[sure], weak[sure].argmax(1), reduction="sum") / HALF
    assert_same(loss, on_labels(call.out, batch) + 2 * pseudo, call.out)


@pytest.mark.parametrize("epochs", [30, 300])
def test_ramps_scale_with_the_run(epochs):
    def weights(name):
        method, plan, _ = build(name, epochs=epochs, unsupervised_weight=1.0)
        at = (plan[thirtieths * epochs // 30] for thirtieths in (0, 4, 8, 29))
        return [method.weights(epoch)["unsupervised_weight"] for epoch in at]

    gaussian = pytest.approx([math.exp(-5), math.exp(-1.25), 1, 1])
    assert weights("pi") == gaussian and weights("mean-teacher") == gaussian
    assert weights("pseudo-label") == pytest.approx([0, 1 / 15, 1 / 3, 1])


def test_iic_maximises_information_and_then_reads_the_labels():
    def information(heads, hidden):
        first, second = heads(hidden).unflatten(1, (5, -1)).softmax(2).chunk(2)
        joint = torch.einsum("nhi,nhj->hij", first, second) / ROWS
        joint = (joint + joint.mT) / 2
        independent = joint.sum(1, keepdim=True) * joint.sum(2, keepdim=True)
        return (joint * (joint / independent).log()).sum() / 5

    method, epochs, _ = build("iic")
    loss, batch, call = step(method, epochs[0])
    assert torch.equal(call.rows, torch.cat([batch, batch]))
    assert method.overclustering_heads.out_features == 5 * 21
    expected = -sum(information(heads, call.out) for heads in method.children())
    assert_same(loss, expected, call.out, *method.parameters())
    loss, batch, call = step(method, epochs[-1])
    assert_same(loss, cross_entropy(call.out, LABELS[batch]), call.out)


def test_scans_pretext_is_simclr():
    method, epochs, _ = build("scan")
    loss, _, call = step(method, epochs[0])
    z = method.projection(call.out)
    alike = (cosine_similarity(z[:, None], z[None], dim=2) / 0.1).exp()
    shares = [
        alike[i, (i + ROWS) % len(z)] / (alike[i, :i].sum() + alike[i, i + 1 :].sum())
        for i in range(len(z))
    ]
    assert_same(loss, -torch.stack(shares).log().mean(), call.out, *method.parameters())


def test_scan_pairs_images_with_their_neighbours_and_spreads_the_clusters():
    method, epochs, _ = build("scan")
    main = next(epoch for epoch in epochs if epoch.phase.name == "main")
    groups = torch.arange(100) % 4  # not the classes, which neighbours must ignore
    features = torch.eye(4)[groups] + 0.01 * torch.randn(100, 4)
    method.start_phase(
        main, lambda: Graph.of(lambda rows: [features[rows, None]], method.data.everything)
    )
    loss, (batch, _), call = step(method, main)
    assert torch.equal(groups[call.strong], groups[batch]) and (call.strong != batch).all()
    own, other = call.out.softmax(1).chunk(2)
    shares = own.mean(0)
    expected = -(own * other).sum(1).log().mean() + 5 * (shares * shares.log()).sum()
    assert_same(loss, expected, call.out)


def test_self_labelling_weighs_confident_clusters_equally():
    method, epochs, _ = build("scan")
    loss, batch, call = step(method, epochs[-1])
    assert torch.equal(call.strong, batch)
    weak, strong = call.out.chunk(2)
    sure = weak.softmax(1).amax(1) > 0.99
    guesses = weak[sure].argmax(1)
    sizes = guesses.bincount(minlength=3)
    assert len(sizes.unique()) > 1
    assert_same(loss, cross_entropy(strong[sure], guesses, weight=1 / sizes), call.out)
    assert scan.self_labelling(torch.zeros(4, 3), torch.randn(4, 3), WHOLE_BATCH, 4)["loss"] == 0


def test_scan_names_its_clusters_one_to_one_and_leaves_the_network_alone():
    method, _, network = build("scan")
    network.hidden, network.heads = nn.Identity(), nn.Linear(3, 3)
    network.heads.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    clusters = (LABELS[:30] + 1) % 3
    clusters[LABELS[:30] == 1] = torch.tensor([1] * 6 + [2] * 4)  # most of it joins class 0
    named = method.result(network, lambda rows: [torch.eye(3)[clusters[rows], None]])
    assert named.logits(torch.eye(3)).normal[:, 0].argmax(1).tolist() == [2, 0, 1]
    assert torch.equal(network.heads.weight, torch.eye(3))


@pytest.mark.parametrize("name", [name for name in METHODS if name != "temporal-ensembling"])
def test_steps_and_batch_size_are_honoured(name):
    method, epochs, _ = build(name, epochs=1, steps=3, batch_size=7)
    for epoch in epochs:
        assert [batch.shape[-1] for batch in method.batches(epoch)] == [7] * method.steps(epoch)
        assert method.steps(epoch) == 3


@pytest.mark.parametrize("name", CONSISTENCY)
def test_with_no_unlabelled_images_the_labelled_ones_stand_in(name):
    method, epochs, _ = build(name, TrainingData(LABELS, DATA.labelled, torch.arange(0), 3))
    labelled, pool = method.batches(epochs[0]).chunk(2, dim=1)
    assert set(pool.flatten().tolist()) == set(range(30)) and not torch.equal(labelled, pool)


def test_strong_views_change_more_but_turn_no_hue_further():
    torch.manual_seed(0)
    orange = torch.tensor([200, 100, 0], dtype=torch.uint8).view(1, 3, 1, 1).expand(300, 3, 16, 16)
    augmentation = AUGMENTATIONS["any-orientation"]
    weak, strong = augmentation(orange), strong_views(augmentation, orange)
    assert strong.shape == orange.shape and strong.min() >= 0 and strong.max() <= 1
    assert (strong - orange / 255).abs().mean() > 1.5 * (weak - orange / 255).abs().mean()
    grey = (strong == 0.5).all(1)
    assert 0 < grey.float().mean((1, 2)).max() <= 0.25
    colours = strong[:, :, 0, 0][~grey[:, 0, 0]].tolist()
    turns = [(360 * colorsys.rgb_to_hsv(*colour)[0] - 30 + 180) % 360 - 180 for colour in colours]
    assert max(map(abs, turns)) < augmentation.hue + 5  # Rounding to 4 bits adds a little.


def test_with_no_augmentation_a_strong_view_only_has_a_square_cut_out():
    images = torch.randint(256, (20, 1, 9, 12), dtype=torch.uint8)
    views = strong_views(AUGMENTATIONS["none"], images)
    assert (views[views != images / 255] == 0.5).all() and (views == 0.5).any()


def frozen_backbone():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU())


@pytest.mark.parametrize(
    ("name", "frozen"),
    [
        *((name, False) for name in (*CONSISTENCY, "iic", "scan")),
        *((name, True) for name in ("mean-teacher", "fixmatch", "scan")),
    ],
)
def test_a_run_learns_resumes_and_predicts(
    quick, squares, tmp_path, monkeypatch, read_csv, name, frozen
):
    backbone = frozen_backbone() if frozen else None
    settings = {"steps": 12, "batch_size": 24, "learning_rate": 0.005}
    settings |= {"backbone": backbone, "pretrained": True} if frozen else {}
    whole, resumed = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "resumed")
    assert quick(name, whole.path, **settings)["macro_f1"] > 90
    history, save = read_csv(whole.history), State.save

    def save_and_stop(state, path):
        save(state, path)
        if len(state.history) % 2:  # in the middle of each phase
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(State, "save", save_and_stop)
        for _ in history[::2]:
            with pytest.raises(KeyboardInterrupt):
                quick(name, resumed.path, resume=True, **settings)
    quick(name, resumed.path, resume=True, **settings)
    assert resumed.weights.read_bytes() == whole.weights.read_bytes()

    columns = predict(whole.path, squares, backbone=backbone)
    stored = {row["image"]: row["predicted"].lstrip("'") for row in read_csv(whole.predictions)}
    assert dict(zip(columns["image"], columns["predicted"], strict=True)) == stored


@pytest.mark.parametrize("frozen", [False, True])
def test_the_teacher_is_what_a_run_keeps(quick, tmp_path, monkeypatch, frozen):
    def finish_and_keep_the_checkpoint(folder, metrics):
        formats.write_json(folder.metrics, metrics)

    monkeypatch.setattr(RunFolder, "finish", finish_and_keep_the_checkpoint)
    settings = {"backbone": frozen_backbone(), "pretrained": frozen, "steps": 20, "batch_size": 4}
    quick("mean-teacher", tmp_path, **settings)
    folder = RunFolder(tmp_path)
    (kept, _), (saved, _) = map(formats.read_tensors, (folder.weights, folder.checkpoint))
    assert not torch.equal(kept["heads.weight"], saved["network/heads.weight"])
    for name, value in kept.items():
        if name.startswith("novelty."):
            continue
        is_shared = frozen and name.startswith("backbone.")
        assert (f"method/teacher.{name}" in saved) != is_shared
        assert torch.equal(value, saved[("network/" if is_shared else "method/teacher.") + name])


@pytest.mark.usefixtures("answering_hub")
def test_strong_features_are_kept_apart_from_the_others(quick, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FUZZYKERNELS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("fuzzykernels.features.cached._KEPT_FILES", 1)
    monkeypatch.setattr(
        "fuzzykernels.features.encoder.build_backbone", lambda *arguments: nn.Conv2d(3, 4, 3)
    )
    computed = []
    for number, name in enumerate(["pi", "fixmatch", "scan", "pi"]):
        quick(
            name,
            tmp_path / str(number),
            backbone="test_resnet",
            epochs=1,
            steps=1,
            augmentation="mirror",
        )
        computed.append(
            re.findall("Caching the frozen backbone's (.*) of", capsys.readouterr().err)
        )
    assert computed == [["features"], ["strong features"], [], []]

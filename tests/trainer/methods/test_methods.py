"""Each method's batches and losses against its recipe."""

import math
from dataclasses import replace

import pytest
import torch
from blank_data import described

import fuzzykernels as fk
from fuzzykernels.data.sources import Source
from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.trainer.methods import METHODS, graph_targets, parse_request
from fuzzykernels.trainer.methods.base import TrainingData
from fuzzykernels.trainer.methods.sampling import Partners, cycle, evened
from fuzzykernels.trainer.network import Logits

LABELS = torch.cat([torch.arange(90) % 3, torch.full((210,), -1)])
DATA = TrainingData(LABELS, torch.arange(90), torch.arange(90, 290), classes=3)  # 10 are held out


def build(name, **settings):
    given = parse_request({"method": name} | {"backbone": "small-cnn"} | settings)
    method = METHODS[name](DATA, given.completed(Source.GENERATED, described(99)))
    return method, method.plan()


def drawn(method, epoch):
    return (method.draw(rows, epoch) for rows in method.batches(epoch))


def first_batch(method, epoch):
    return next(drawn(method, epoch))


def test_cycle_shows_every_row_before_repeating_any():
    rows = torch.arange(10, 17)
    shown = torch.cat([cycle(rows, 2, 2, epoch, seed=0).flatten() for epoch in range(7)])
    assert torch.equal(shown.view(4, 7).sort().values, rows.expand(4, 7))
    assert not torch.equal(shown[:7], shown[7:14])


def test_evened_repeats_the_smaller_classes():
    labels = torch.tensor([-1, 3, 0, 0, 0, 3, 1])
    assert evened(torch.arange(1, 7), labels).tolist() == [2, 3, 4, 6, 6, 6, 1, 5, 1]


@pytest.mark.parametrize("source", [Source.IDX, Source.IMAGE_FOLDER])
@pytest.mark.parametrize(("images", "epochs"), [(100, 60), (50_000, 30), (10**6, 15)])
def test_the_recipe_follows_the_images_and_not_their_format(source, images, epochs):
    given = parse_request({"method": "temporal-ensembling", "device": "cpu"})
    small = given.completed(source, described(images, (1, 28, 28)))
    assert (small.backbone, small.epochs, small.align) == ("study-cnn", epochs, "graph")
    large = given.completed(source, described(images, (1, 64, 64)))
    assert large.pretrained and large.align == "none"


@pytest.mark.parametrize(
    ("sizes", "expected"), [([110, 100, 90], [1 / 3] * 3), ([240, 36, 24], [0.8, 0.12, 0.08])]
)
def test_targets_are_held_to_even_classes_only_if_the_graph_finds_them_so(sizes, expected):
    method, _ = build("temporal-ensembling", align="graph", propagation_weight=1.0)
    method.teacher.targets[:290] = torch.tensor(sizes) / 300
    assert method._prior().tolist() == pytest.approx(expected)


def test_separation_costs_only_a_cluster_that_two_classes_share():
    method, _ = build("foc", clusters=4)
    classes = 20 * torch.eye(3)[torch.tensor([0, 0, 1, 1])][:, None]

    def cost(*clusters):
        chosen = 20 * torch.eye(4)[torch.tensor(clusters)][:, None]
        return float(method._separation(Logits(classes, chosen), 4))

    assert cost(0, 1, 2, 3) == pytest.approx(0, abs=1e-4) == cost(0, 0, 2, 2)
    assert cost(0, 1, 1, 3) == pytest.approx(4 * 2 * math.log(2) / 4, rel=1e-4)


def test_partners_reach_every_allowed_image_and_no_other():
    torch.manual_seed(0)
    labels = torch.tensor([2, -1, 0, 2, 3, 2, 0])
    partners = Partners(labels, (labels >= 0).nonzero().flatten())
    assert set(partners.same_class(torch.full((200,), 3)).tolist()) == {0, 5}
    assert set(partners.same_class(torch.full((200,), 4)).tolist()) == {4}
    assert set(partners.other_class(torch.full((200,), 3)).tolist()) == {2, 4, 6}


@pytest.mark.parametrize("name", METHODS)
def test_held_out_images_never_enter_a_batch(name):
    method, epochs = build(name, epochs=2)
    highest = max(batch.max() for epoch in epochs for batch in drawn(method, epoch))
    assert highest == (89 if name in ("supervised", "foc-light") else 289)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"epochs": 10}, [("warm-up", 2, False), ("heads", 2, True), ("main", 10, False)]),
        ({"epochs": 10, "warm_up": False}, [("main", 10, False)]),
    ],
)
def test_foc_phases_scale_with_the_main_one(settings, expected):
    phases = build("foc", **{"warm_up": True} | settings)[0].phases()
    assert [(phase.name, phase.epochs, phase.frozen) for phase in phases] == expected


def test_the_paper_preset_is_the_published_recipe():
    method, epochs = build("foc", preset="paper", backbone=None)
    assert method.settings.backbone.startswith("resnetv2_50")
    phases = dict.fromkeys(epoch.phase for epoch in epochs)
    assert [(each.epochs, each.rate_at(each.epochs - 1), each.frozen) for each in phases] == [
        (500, 1e-4, False),
        (100, 1e-3, True),
        (500, 1e-4, False),
    ]
    assert first_batch(method, epochs[-1]).shape == (3, 390)
    light, epochs = build("foc-light", preset="paper", backbone=None, pretrained=False)
    assert (light.settings.backbone, len(epochs)) == ("iic-resnet34", 500)
    assert first_batch(light, epochs[0]).shape == (3, 130)


@pytest.mark.parametrize(("cap", "unlabelled"), [(0.5, 65), (0.1, 13), (0, 0), (0.9, 90)])
def test_foc_triplets(cap, unlabelled):
    method, epochs = build("foc", repetitions=3, max_unlabeled=cap)
    anchor, positive, negative = first_batch(method, epochs[-1])
    labelled = LABELS[anchor] >= 0
    assert len(anchor) == 390 and (~labelled).sum() == 3 * unlabelled
    assert (anchor.unique(return_counts=True)[1] % 3 == 0).all()
    assert torch.equal(LABELS[positive], LABELS[anchor])
    assert torch.equal(positive != anchor, labelled)
    assert ((LABELS[negative] != LABELS[anchor]) & (LABELS[negative] >= 0))[labelled].all()


def test_a_batch_keeps_two_labelled_images():
    method, epochs = build("foc", batch_size=3, max_unlabeled=0.99)
    assert (LABELS[first_batch(method, epochs[-1])[0]] >= 0).sum() == 2


def test_foc_warm_up_uses_no_label():
    method, epochs = build("foc", warm_up=True)
    anchor, positive, _ = first_batch(method, epochs[0])
    assert torch.equal(anchor, positive)
    assert method.weights(epochs[0])["supervised_weight"] == 0


def blobs(rows):
    """Features in which images with the same remainder by 5 lie together."""
    centres = torch.randn(5, 8, generator=torch.Generator().manual_seed(0))
    return [(10 * centres[rows % 5] + 0.01 * torch.randn(len(rows), 8))[:, None]]


def test_neighbours_are_alike_and_never_cross_a_label():
    torch.manual_seed(0)
    method, epochs = build("foc", neighbours=3, warm_up=True)
    method.start_phase(epochs[-1], lambda: Graph.of(blobs, DATA.everything))
    for anchor, positive, _ in drawn(method, epochs[-1]):
        assert torch.equal(anchor % 5, positive % 5)
        assert (anchor != positive)[LABELS[anchor] < 0].all()
        both_labelled = (LABELS[anchor] >= 0) & (LABELS[positive] >= 0)
        assert (LABELS[positive] == LABELS[anchor])[both_labelled].all()
        assert positive.max() < 290


@pytest.mark.parametrize("alternate", [False, True])
@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize(("information", "inverse"), [(True, True), (False, True), (True, False)])
def test_foc_loss_follows_its_switches(alternate, everywhere, information, inverse):
    method, epochs = build(
        "foc",
        alternate=alternate,
        inverse_on_unlabeled=everywhere,
        normal_on_unlabeled=everywhere,
        mutual_information=information,
        information_weight=0.5,
        separation_weight=0,
        inverse_cross_entropy=inverse,
    )
    normal, cluster = torch.randn(300, 5, 3), torch.randn(300, 5, 18)
    batch = first_batch(method, epochs[-1])
    even, odd = (
        method.loss(lambda rows: Logits(normal[rows], cluster[rows]), batch, epochs[-1], step)
        for step in (0, 1)
    )
    labels = LABELS[batch[0]]
    of_normal = fk.classification_loss(
        *normal[batch[:2]], labels, unsupervised_weight=0.5 * (everywhere and information)
    ).total
    of_cluster = fk.overclustering_loss(
        *cluster[batch],
        supervised_weight=inverse,
        unsupervised_weight=0.5 * information,
        mask=None if everywhere else labels >= 0,
    ).total
    expected = [of_normal, of_cluster] if alternate else [of_normal + of_cluster] * 2
    torch.testing.assert_close([even["loss"], odd["loss"]], expected)


def test_temporal_ensembling_ramps_up_over_the_published_share_of_the_run():
    method, epochs = build("temporal-ensembling", epochs=300)
    weights = [method.weights(epoch)["unsupervised_weight"] for epoch in epochs]
    assert weights[0] == 0 and weights[79] < weights[80] == weights[-1]
    assert weights[40] / weights[80] == pytest.approx(math.exp(-5 / 4))


@pytest.mark.parametrize("length", [100, 500])
def test_the_ensembling_paper_preset_is_the_studys_recipe(length):
    method, epochs = build("temporal-ensembling", preset="paper", epochs=length, backbone=None)
    weights = [method.weights(epoch)["unsupervised_weight"] for epoch in epochs]
    top = 30 * 90 / 290
    assert [weights[0], weights[40], weights[80]] == pytest.approx([0, top * math.exp(-1.25), top])
    assert (method.settings.backbone, method.settings.augmentation) == ("study-cnn", "none")
    assert epochs[-1].phase.rate_at(length - 0.5) == 0.002
    batches = method.batches(epochs[0])
    assert batches.shape == (3, 100) and len(batches.flatten()[:290].unique()) == 290


def test_targets_are_described_by_their_entropy_balance_and_change():
    now = torch.tensor([[1.0, 0], [1, 0], [0.6, 0.4], [0, 1]])
    entropy = -(0.6 * math.log(0.6) + 0.4 * math.log(0.4)) / 4
    balance = -(0.75 * math.log2(0.75) + 0.25 * math.log2(0.25))
    assert list(graph_targets.describe(now, now.roll(1, 0)).values()) == pytest.approx(
        [entropy, balance, 0.75, 0.5]
    )


@pytest.mark.parametrize("average", ["probabilities", "logits"])
@pytest.mark.parametrize("align", ["none", "labels", "uniform"])
def test_aligning_moves_the_mean_target_to_the_prior(align, average):
    method, epochs = build("temporal-ensembling", align=align, average=average)
    method.data = replace(DATA, labels=torch.tensor([0, 0, 0, 0, 1, 2]).repeat(50))
    batch = method.batches(epochs[0]).flatten()
    logits = torch.randn(len(batch), 3, generator=torch.Generator().manual_seed(0))
    method.ensemble(logits + torch.tensor([0, 0, 2]), batch, LABELS[batch])
    before = method.ensemble.targets()[:290].mean(0)
    assert method.end_epoch(epochs[0])["target_largest_share"] > 0.8
    prior = {"none": before.tolist(), "labels": [4 / 6, 1 / 6, 1 / 6], "uniform": [1 / 3] * 3}
    assert method.ensemble.targets()[:290].mean(0).tolist() == pytest.approx(prior[align], abs=1e-3)

"""Each method's batches and losses against its recipe."""

import math

import pytest
import torch

import fuzzykernels as fk
from fuzzykernels.train.loop import plan
from fuzzykernels.train.methods import METHODS
from fuzzykernels.train.methods.base import TrainingData
from fuzzykernels.train.network import Logits
from fuzzykernels.train.sampling import Partners, cycle
from fuzzykernels.train.settings import Settings

LABELS = torch.cat([torch.arange(90) % 3, torch.full((210,), -1)])
DATA = TrainingData(LABELS, torch.arange(90), torch.arange(90, 290), classes=3)  # 10 are held out


def build(name, **settings):
    method = METHODS[name](DATA, Settings(name, backbone="small-cnn", **settings))
    return method, plan(method)


def test_cycle_shows_every_row_before_repeating_any():
    rows = torch.arange(10, 17)
    shown = torch.cat([cycle(rows, 2, 2, epoch, seed=0).flatten() for epoch in range(7)])
    assert torch.equal(shown.view(4, 7).sort().values, rows.expand(4, 7))
    assert not torch.equal(shown[:7], shown[7:14])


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
    highest = max(method.batches(epoch).max() for epoch in epochs)
    assert highest == (89 if name in ("supervised", "foc-light") else 289)


def test_foc_phases_scale_with_the_main_one():
    phases = build("foc", epochs=10)[0].phases()
    expected = [("warm-up", 2, False), ("heads", 2, True), ("main", 10, False)]
    assert [(phase.name, phase.epochs, phase.frozen) for phase in phases] == expected


def test_foc_triplets():
    method, epochs = build("foc")
    anchor, positive, negative = method.batches(epochs[-1])[0]
    labelled = LABELS[anchor] >= 0
    assert len(anchor) == 390 and labelled.sum() == 195
    assert (anchor.unique(return_counts=True)[1] == 3).all()
    assert torch.equal(LABELS[positive], LABELS[anchor])
    assert torch.equal(positive != anchor, labelled)
    assert ((LABELS[negative] != LABELS[anchor]) & (LABELS[negative] >= 0))[labelled].all()


def test_foc_warm_up_uses_no_label():
    method, epochs = build("foc")
    batches = method.batches(epochs[0])
    assert torch.equal(batches[:, 0], batches[:, 1])
    assert method.weights(epochs[0])["supervised_weight"] == 0


@pytest.mark.parametrize("everywhere", [False, True])
def test_foc_head_types_alternate_and_read_the_rows_that_the_settings_say(everywhere):
    method, epochs = build("foc", inverse_on_unlabeled=everywhere, normal_on_unlabeled=everywhere)
    normal, cluster = torch.randn(300, 5, 3), torch.randn(300, 5, 18)
    batch = method.batches(epochs[-1])[0]
    even, odd = (
        method.loss(lambda rows: Logits(normal[rows], cluster[rows]), batch, epochs[-1], step)
        for step in (0, 1)
    )
    labels = LABELS[batch[0]]
    expected = fk.classification_loss(*normal[batch[:2]], labels)
    torch.testing.assert_close(even["loss"], expected.total if everywhere else expected.supervised)
    expected = fk.overclustering_loss(*cluster[batch], mask=None if everywhere else labels >= 0)
    torch.testing.assert_close(odd["loss"], expected.total)


def test_temporal_ensembling_ramps_up_over_the_published_share_of_the_run():
    method, epochs = build("temporal-ensembling", epochs=300)
    weights = [method.weights(epoch)["unsupervised_weight"] for epoch in epochs]
    assert weights[0] == 0 and weights[79] < weights[80] == weights[-1]
    assert weights[40] / weights[80] == pytest.approx(math.exp(-5 / 4))

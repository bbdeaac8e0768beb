import numpy as np
import pytest
import torch

from fuzzykernels.data import syn_ce
from fuzzykernels.data.image_set import UNKNOWN, Split


@pytest.fixture(scope="module")
def subsets():
    return {subset: syn_ce.generate(subset) for subset in syn_ce.SUBSETS}


def is_fuzzy(data):
    return torch.tensor(["fuzzy" in name for name in data.names])


def test_subsets_share_their_images_and_their_scored_classes(subsets, pixels):
    ideal = subsets["ideal"]
    scored = ideal.rows(Split.UNLABELED)
    assert is_fuzzy(ideal)[scored].long().bincount().tolist() == [1800, 1000]
    for data in subsets.values():
        assert np.array_equal(pixels(data.images), pixels(ideal.images))
        assert torch.equal(data.truth[scored], ideal.truth[scored])
        assert (data.labels[data.splits != Split.TRAIN] == UNKNOWN).all()


def test_subsets_differ_only_in_the_labels_of_fuzzy_images(subsets):
    ideal, real, fuzzy = (subsets[name].labels[:2800] for name in ("ideal", "real", "fuzzy"))
    assert ideal[:1800].bincount().tolist() == [300] * 6
    assert torch.equal(real[:1800], ideal[:1800]) and torch.equal(fuzzy[:1800], ideal[:1800])
    assert (fuzzy[1800:] == UNKNOWN).all()
    # A drawn colour and a drawn shape are each the likelier one three times in four.
    assert (real[1800:] == ideal[1800:]).float().mean() == pytest.approx(0.75**2, abs=0.05)


def test_votes_are_the_true_distribution(subsets):
    data = subsets["ideal"]
    assert torch.equal(data.fuzzy, is_fuzzy(data))
    assert torch.equal(data.votes.argmax(1), data.truth)
    assert torch.equal(data.votes.amax(1) < 1, data.fuzzy)
    assert torch.allclose(data.votes.sum(1), torch.ones(len(data.names)))


def test_fuzzy_labels_are_those_of_the_real_subset(subsets):
    data = syn_ce.generate("fuzzy", fuzzy_labels=True)
    assert torch.equal(data.labels, subsets["real"].labels)
    assert torch.equal(data.truth[2800:], subsets["fuzzy"].truth[2800:])


def test_fuzzy_label_is_the_product_of_colour_and_shape():
    distribution = syn_ce.class_distribution(np.array([330.0]), np.array([1.2]))
    assert distribution[0] == pytest.approx([0.6, 0.15, 0, 0, 0.2, 0.05])


def test_certain_images_show_their_class(subsets):
    data = subsets["fuzzy"]
    images = data.images[torch.arange(120)].numpy()
    for image, label in zip(images, data.labels[:120].tolist(), strict=True):
        assert image.max(axis=(1, 2)).tolist() == [255 * (c == label // 2) for c in range(3)]
        spread = np.cov(np.indices((32, 32)).reshape(2, -1), aweights=image.max(0).ravel())
        short, long = np.sqrt(np.linalg.eigvalsh(spread))
        assert long / short == pytest.approx(1 + label % 2, abs=0.06)


def test_no_bubble_touches_the_edge(subsets, pixels):
    images = pixels(subsets["ideal"].images)
    assert not images[:, :, [0, -1]].any() and not images[:, :, :, [0, -1]].any()

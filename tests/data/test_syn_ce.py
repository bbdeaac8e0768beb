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


def test_subsets_share_their_images_and_their_scored_classes(subsets):
    ideal = subsets["ideal"]
    scored = ideal.rows(Split.UNLABELED)
    assert is_fuzzy(ideal)[scored].long().bincount().tolist() == [1800, 1000]
    for data in subsets.values():
        assert torch.equal(data.images, ideal.images)
        assert torch.equal(data.truth[scored], ideal.truth[scored])
        assert (data.labels[data.splits != Split.TRAIN] == UNKNOWN).all()


def test_subsets_differ_only_in_the_labels_of_fuzzy_images(subsets):
    ideal, real, fuzzy = (subsets[name].labels[:2800] for name in ("ideal", "real", "fuzzy"))
    assert ideal[:1800].bincount().tolist() == [300] * 6
    assert torch.equal(real[:1800], ideal[:1800]) and torch.equal(fuzzy[:1800], ideal[:1800])
    assert (fuzzy[1800:] == UNKNOWN).all()
    # A drawn colour and a drawn shape are each the likelier one three times in four.
    assert (real[1800:] == ideal[1800:]).float().mean() == pytest.approx(0.75**2, abs=0.05)


def test_fuzzy_label_is_the_product_of_colour_and_shape():
    distribution = syn_ce.class_distribution(np.array([330.0]), np.array([1.2]))
    assert distribution[0] == pytest.approx([0.6, 0.15, 0, 0, 0.2, 0.05])


def test_certain_images_show_their_class(subsets):
    data = subsets["fuzzy"]
    for image, label in zip(data.images[:120].numpy(), data.labels[:120].tolist(), strict=True):
        assert image.max(axis=(1, 2)).tolist() == [255 * (c == label // 2) for c in range(3)]
        spread = np.cov(np.indices((32, 32)).reshape(2, -1), aweights=image.max(0).ravel())
        short, long = np.sqrt(np.linalg.eigvalsh(spread))
        assert long / short == pytest.approx(1 + label % 2, abs=0.06)


def test_no_bubble_touches_the_edge(subsets):
    images = subsets["ideal"].images
    assert not images[:, :, [0, -1]].any() and not images[:, :, :, [0, -1]].any()

import pytest
import torch

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split, training_labels
from fuzzykernels.data.splits import complete_splits, default_scoring, keep_labels, scored_split
from fuzzykernels.data.store import blank_store
from fuzzykernels.errors import UserError


def image_set(sizes, others=()):
    """``sizes`` training images a class, and then ``others`` as (split, class)."""
    rows = [(Split.TRAIN, c) for c, size in enumerate(sizes) for _ in range(size)] + list(others)
    splits, truth = torch.tensor(rows).T
    classes = tuple("abc"[: len(sizes)])
    images = blank_store(len(rows), (1, 1, 1))
    return ImageSet(
        images, ("",) * len(rows), classes, splits, truth, training_labels(truth, splits)
    )


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([(Split.TEST, 0), (Split.UNLABELED, 0)], Split.TEST),
        ([(Split.VAL, 0), (Split.UNLABELED, 0)], Split.UNLABELED),
        ([(Split.VAL, 0), (Split.UNLABELED, UNKNOWN)], Split.HOLDOUT),
    ],
)
def test_scored_split(others, expected):
    assert scored_split(complete_splits(image_set([10, 10], others), 0)) == expected


def test_missing_splits_are_seeded_stratified_and_hidden_from_training():
    whole = image_set([100, 20, 1])
    data = complete_splits(whole, 0)
    assert data.truth[data.rows(Split.HOLDOUT)].bincount().tolist() == [10, 2]
    assert data.truth[data.rows(Split.VAL)].bincount().tolist() == [9, 2]
    assert torch.equal(data.labels != UNKNOWN, data.splits == Split.TRAIN)
    assert torch.equal(data.splits, complete_splits(whole, 0).splits)
    assert not torch.equal(data.splits, complete_splits(whole, 1).splits)


def test_too_few_images_to_split():
    with pytest.raises(UserError, match="too few images"):
        complete_splits(image_set([2, 1]), 0)


def test_kept_labels_are_as_balanced_as_the_classes_allow():
    data = keep_labels(image_set([50, 50, 2]), 13, 0)
    kept = data.labels != UNKNOWN
    assert data.labels[kept].bincount().tolist() == [6, 5, 2]
    assert torch.equal(data.labels[kept], data.truth[kept])


@pytest.mark.parametrize("count", [1, 21])
def test_impossible_label_count(count):
    with pytest.raises(UserError, match=f"--labeled is {count}"):
        keep_labels(image_set([10, 10]), count, 0)


def test_copies_of_an_image_are_one_label_towards_a_hold_out():
    data = image_set([30, 30])
    assert default_scoring(data) == "cross-validation"
    data.images.hashes = [bytes([row]) for row in range(60)]
    assert default_scoring(data) == "hold-out"

import pytest
import torch

from fuzzykernels.data.image_set import ImageSet, Split, training_labels
from fuzzykernels.graph import clusters
from fuzzykernels.scores import classification_scores, macro_f1, vote_distances
from fuzzykernels.trainer.prediction import (
    Choice,
    best_head,
    choose_cluster_head,
    collapse,
    majority_classes,
)


def test_heads_are_chosen_on_validation_and_each_mapping_reads_its_own_split():
    splits = torch.tensor([Split.TRAIN] * 2 + [Split.VAL] * 2 + [Split.TEST] * 4)
    truth = torch.tensor([0, 1, 0, 1, 0, 0, 1, 1])
    data = ImageSet(torch.empty(8), (), ("a", "b"), splits, truth, training_labels(truth, splits))
    # Head 0 is perfect on the test split and wrong on validation.
    normal = torch.tensor([[0, 1, 1, 0, 0, 0, 1, 1], [0, 1, 0, 1, 0, 0, 0, 1]]).T
    cluster = torch.tensor([[0, 1, 1, 0, 0, 0, 1, 1], [2, 0, 2, 0, 2, 2, 0, 1]]).T

    head, classes = choose_cluster_head(Choice(cluster, torch.ones(8, 2)), data, clusters=3)
    assert (best_head(truth[2:4], normal[2:4]), head, classes) == (1, 1, [1, -1, 0])
    scores = classification_scores(truth[4:], normal[4:, 1])
    assert scores == pytest.approx({"accuracy": 75, "macro_f1": 100 * (4 / 5 + 2 / 3) / 2})
    assigned = cluster[4:, head]
    by_training = torch.tensor(classes)[assigned]
    assert macro_f1(truth[4:], by_training) == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert macro_f1(truth[4:], majority_classes(assigned, truth[4:], 3)[assigned]) == 100


def test_distances_from_the_votes():
    predicted, votes = torch.tensor([[0.5, 0.5], [0.75, 0.25]]), torch.tensor([[4.0, 0], [3, 1]])
    expected = {"images": 2, "total_variation": 0.25, "kl_divergence": 0.693147 / 2}
    distances = vote_distances(predicted, votes)
    low, high = distances.pop("intervals")["total_variation"]
    assert low < 0.25 < high and distances == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sizes", "warns"),
    [([10] * 8, False), ([10] * 3, True), ([10] * 5, True), ([1000] + [1] * 29, True)],
)
def test_collapse_is_noticed(sizes, warns):
    assigned = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    assert (collapse(assigned, clusters=30, classes=3) is not None) == warns


def test_kmeans_assigns_the_rows_that_it_was_not_fitted_to(monkeypatch):
    monkeypatch.setattr(clusters, "_MOST_FITTED", 20)
    found = clusters.kmeans(torch.arange(100)[:, None] % 2.0, 2, seed=0)
    assert len(found[::2].unique()) == len(found[1::2].unique()) == 1 and found[0] != found[1]

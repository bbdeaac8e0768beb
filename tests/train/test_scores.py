import pytest
import torch

from fuzzykernels.data.image_set import ImageSet, Split, training_labels
from fuzzykernels.train.prediction import Choice, Prediction
from fuzzykernels.train.scores import ChosenHeads, choose_heads, final_scores


def test_heads_are_chosen_on_validation_and_each_mapping_reads_its_own_split():
    splits = torch.tensor([Split.TRAIN] * 2 + [Split.VAL] * 2 + [Split.TEST] * 4)
    truth = torch.tensor([0, 1, 0, 1, 0, 0, 1, 1])
    data = ImageSet(torch.empty(8), (), ("a", "b"), splits, truth, training_labels(truth, splits))
    # Head 0 is perfect on the test split and wrong on validation.
    normal = torch.tensor([[0, 1, 1, 0, 0, 0, 1, 1], [0, 1, 0, 1, 0, 0, 0, 1]]).T
    cluster = torch.tensor([[0, 1, 1, 0, 0, 0, 1, 1], [2, 0, 2, 0, 2, 2, 0, 1]]).T
    prediction = Prediction(Choice(normal, normal), Choice(cluster, cluster), truth[:, None] * 1.0)

    heads = choose_heads(prediction, data, clusters=3)
    assert heads == ChosenHeads(normal=1, cluster=1, cluster_classes=[1, -1, 0])
    scores = final_scores(prediction, heads, data, Split.TEST, seed=0)
    assert scores["accuracy"] == 75
    assert scores["macro_f1"] == pytest.approx(100 * (4 / 5 + 2 / 3) / 2)
    assert scores["overcluster"] == pytest.approx(
        {
            "macro_f1_train_map": 100 * (1 + 2 / 3) / 2,
            "macro_f1_eval_map": 100,
            "macro_f1_kmeans": 100,
            "clusters_used": 3,
        }
    )

"""Scores in percent, and the choice of heads on validation data."""

import warnings
from typing import Any, NamedTuple

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score
from torch import Tensor

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.train.prediction import Prediction


class ChosenHeads(NamedTuple):
    """Stored with the weights. The last two are ``None`` without overclustering heads."""

    normal: int
    cluster: int | None = None
    cluster_classes: list[int] | None = None  # each cluster's class in training; -1 for none


def macro_f1(truth: Tensor, predicted: Tensor) -> float:
    """Over the classes that occur in either. A prediction of UNKNOWN is wrong, and is no class."""
    classes = torch.cat([truth, predicted[predicted != UNKNOWN]]).unique().numpy()
    return 100 * float(f1_score(truth.numpy(), predicted.numpy(), labels=classes, average="macro"))


def classification_scores(truth: Tensor, predicted: Tensor) -> dict[str, float]:
    """Accuracy and macro-F1."""
    accuracy = 100 * int((predicted == truth).sum()) / len(truth)
    return {"accuracy": accuracy, "macro_f1": macro_f1(truth, predicted)}


def best_head(truth: Tensor, predicted: Tensor) -> int:
    """The column of ``predicted`` with the highest macro-F1."""
    return max(range(predicted.shape[1]), key=lambda head: macro_f1(truth, predicted[:, head]))


def majority_classes(assigned: Tensor, truth: Tensor, clusters: int) -> Tensor:
    """The most common class in each cluster; UNKNOWN for an empty one."""
    counts = torch.zeros(clusters, int(truth.max()) + 1, dtype=torch.long)
    counts.index_put_((assigned, truth), torch.tensor(1), accumulate=True)
    return counts.argmax(1).where(counts.any(1), UNKNOWN)


def choose_heads(prediction: Prediction, data: ImageSet, clusters: int) -> ChosenHeads:
    """Reads the labels of training and validation images, and no others."""
    val = data.scorable_rows(Split.VAL)
    normal = best_head(data.truth[val], prediction.normal.output[val])
    if not clusters:
        return ChosenHeads(normal)
    labelled = data.labels != UNKNOWN
    assigned = prediction.cluster.output
    maps = torch.stack(
        [majority_classes(head, data.labels[labelled], clusters) for head in assigned[labelled].T],
        dim=1,
    )
    cluster = best_head(data.truth[val], maps.gather(0, assigned[val]))
    return ChosenHeads(normal, cluster, maps[:, cluster].tolist())


def final_scores(
    prediction: Prediction, heads: ChosenHeads, data: ImageSet, split: Split, seed: int
) -> dict[str, Any]:
    """The scores of the chosen heads on ``split``."""
    rows = data.scorable_rows(split)
    truth = data.truth[rows]
    scores: dict[str, Any] = classification_scores(
        truth, prediction.normal.output[rows, heads.normal]
    )
    if heads.cluster_classes is not None:
        clusters = len(heads.cluster_classes)
        assigned = prediction.cluster.output[rows, heads.cluster]
        control = _kmeans(prediction.embedding[rows], clusters, seed)
        scores["overcluster"] = {
            "macro_f1_train_map": macro_f1(truth, torch.tensor(heads.cluster_classes)[assigned]),
            "macro_f1_eval_map": _self_mapped_f1(assigned, truth, clusters),
            "macro_f1_kmeans": _self_mapped_f1(control, truth, clusters),
            "clusters_used": len(assigned.unique()),
        }
    return scores


def _self_mapped_f1(assigned: Tensor, truth: Tensor, clusters: int) -> float:
    return macro_f1(truth, majority_classes(assigned, truth, clusters)[assigned])


def _kmeans(embedding: Tensor, clusters: int, seed: int) -> Tensor:
    kmeans = KMeans(min(clusters, len(embedding)), n_init=1, random_state=seed)
    # Duplicate images can leave fewer distinct points than clusters, which does no harm.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return torch.from_numpy(kmeans.fit_predict(embedding.numpy())).long()

"""Scores in percent, and the choice of heads on validation data."""

from typing import Any, NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import f1_score
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.train.metrics.intervals import macro_f1_interval, mean_interval, share_interval
from fuzzykernels.train.models.prediction import Choice

_LARGEST_SHARE = 0.9


class ChosenHeads(NamedTuple):
    """Stored with the weights. ``None`` where there are no such heads, or no classes."""

    normal: int | None
    cluster: int | None = None
    cluster_classes: list[int] | None = None  # each cluster's class in training; -1 for none
    temperature: float = 1.0  # that the normal head's logits are divided by


def macro_f1(truth: Tensor, predicted: Tensor) -> float:
    """Over the classes that occur in ``truth``, as no other can be scored."""
    classes = truth.unique().numpy()
    return 100 * float(f1_score(truth.numpy(), predicted.numpy(), labels=classes, average="macro"))


def classification_scores(truth: Tensor, predicted: Tensor) -> dict[str, float]:
    """Accuracy and macro-F1."""
    accuracy = 100 * int((predicted == truth).sum()) / len(truth)
    return {"accuracy": accuracy, "macro_f1": macro_f1(truth, predicted)}


def with_intervals(truth: Tensor, predicted: Tensor) -> dict[str, Any]:
    """``classification_scores``, and their ``intervals``."""
    scores = classification_scores(truth, predicted)
    intervals = {
        "accuracy": share_interval(int((predicted == truth).sum()), len(truth)),
        "macro_f1": macro_f1_interval(truth, predicted, scores["macro_f1"]),
    }
    return scores | {"intervals": intervals}


def best_head(truth: Tensor, predicted: Tensor) -> int:
    """The column of ``predicted`` with the highest macro-F1."""
    return max(range(predicted.shape[1]), key=lambda head: macro_f1(truth, predicted[:, head]))


def majority_classes(assigned: Tensor, truth: Tensor, clusters: int) -> Tensor:
    """The most common class in each cluster; UNKNOWN for an empty one."""
    counts = torch.zeros(clusters, int(truth.max()) + 1, dtype=torch.long)
    counts.index_put_((assigned, truth), torch.tensor(1), accumulate=True)
    return counts.argmax(1).where(counts.any(1), UNKNOWN)


def matched_clusters(assigned: Tensor, truth: Tensor, classes: int) -> Tensor:
    """Each class's own cluster, by the one-to-one match that gets the most images right."""
    counts = (truth * classes + assigned).bincount(minlength=classes**2).view(classes, classes)
    return torch.from_numpy(linear_sum_assignment(counts.numpy(), maximize=True)[1])


def choose_cluster_head(
    choice: Choice, data: ImageSet, clusters: int
) -> tuple[int | None, list[int] | None]:
    """The head, and each of its clusters' class. Reads training and validation labels alone."""
    if not clusters:
        return None, None
    assigned, labelled = choice.output, data.labels != UNKNOWN
    head = max(range(assigned.shape[1]), key=lambda head: _information(choice, head))
    if not data.classes:
        return head, None
    maps = torch.stack(
        [majority_classes(head, data.labels[labelled], clusters) for head in assigned[labelled].T],
        dim=1,
    )
    if len(val := data.scorable_rows(Split.VAL)):
        head = best_head(data.truth[val], maps.gather(0, assigned[val]))
    return head, maps[:, head].tolist()


def vote_distances(predicted: Tensor, votes: Tensor) -> dict[str, Any]:
    """How far predicted probabilities lie from the shares of the votes, on average."""
    shares = votes / votes.sum(1, keepdim=True)
    log_predicted = predicted.clamp(min=torch.finfo(predicted.dtype).tiny).log()
    distances = {
        "total_variation": (predicted - shares).abs().sum(1) / 2,
        "kl_divergence": functional.kl_div(log_predicted, shares, reduction="none").sum(1),
    }
    return {
        "images": len(votes),
        **{name: float(each.mean()) for name, each in distances.items()},
        "intervals": {name: mean_interval(each) for name, each in distances.items()},
    }


def collapse(assigned: Tensor, clusters: int, classes: int) -> str | None:
    """A warning, if the clusters are too few to say more than the classes do."""
    sizes = assigned.bincount()
    used, largest = int(sizes.count_nonzero()), int(sizes.max()) / len(assigned)
    if used >= min(max(classes + 1, clusters / 5), clusters) and largest <= _LARGEST_SHARE:
        return None
    return (
        f"the clusters have collapsed: {used} of {clusters} are in use, and the largest holds "
        f"{largest:.0%} of the images. Try more --epochs, or another --backbone or --augmentation"
    )


def _information(choice: Choice, head: int) -> float:
    """Near the mutual information of image and cluster: evenly used clusters, surely chosen."""
    shares = choice.output[:, head].bincount() / len(choice.output)
    return float(torch.special.entr(shares).sum() + choice.confidence[:, head].log().mean())

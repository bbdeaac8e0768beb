"""What a network says about images, head by head, and which head of each type a run keeps."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.scores import macro_f1
from fuzzykernels.trainer.network import Logits, Network

_LARGEST_SHARE = 0.9


class Choice(NamedTuple):
    """Each head's most probable output and its probability, both ``(images, heads)``."""

    output: Tensor
    confidence: Tensor


class Choices(NamedTuple):
    """Of both types of head, on the CPU."""

    normal: Choice
    cluster: Choice


class Prediction(NamedTuple):
    """All that is kept of each image, on the CPU."""

    logits: Tensor  # (images, classes), of one normal head and not yet calibrated
    cluster: Choice
    embeddings: Tensor  # (images, width), or with no width if they were not asked for
    novelty: Tensor  # (images,), or empty for a run that has no map of it


def averaged(logits: Tensor) -> Tensor:
    """Logits of the mean probabilities over the views of ``(images, views, outputs)``."""
    return logits.log_softmax(-1).logsumexp(1)


@torch.no_grad()
def predict(
    network: Network, features: Iterable[Tensor], head: int | None, keeps_embeddings: bool = False
) -> Prediction:
    """One pass over ``(images, views, width)`` chunks. ``head`` is None if there are no classes."""
    parts = []
    for chunk in features:
        normal, cluster = (
            part.unflatten(0, chunk.shape[:2])
            for part in network.eval().logits(chunk.flatten(0, 1))
        )
        nothing = torch.empty(len(chunk), 0)
        logits = nothing if head is None else averaged(normal[:, :, head]).cpu()
        hidden = next(embeddings(network, [chunk])) if keeps_embeddings else nothing
        novelty = torch.empty(0) if network.novelty is None else network.novelty(chunk)
        parts.append((logits, *_most_probable(cluster.softmax(-1).mean(1).cpu()), hidden, novelty))
    logits, output, confidence, hidden, novelty = map(torch.cat, zip(*parts, strict=True))
    return Prediction(logits, Choice(output, confidence), hidden, novelty)


@torch.no_grad()
def probabilities(network: Network, features: Iterable[Tensor]) -> Iterator[Logits]:
    """Every head's probabilities, averaged over the views of ``(images, views, width)`` chunks."""
    for chunk in features:
        logits = network.eval().logits(chunk.flatten(0, 1))
        yield Logits._make(
            part.unflatten(0, chunk.shape[:2]).softmax(-1).mean(1).cpu() for part in logits
        )


@torch.no_grad()
def embeddings(network: Network, features: Iterable[Tensor]) -> Iterator[Tensor]:
    """What the heads read, averaged over the views."""
    for chunk in features:
        hidden = network.eval().hidden(chunk.flatten(0, 1))
        yield hidden.unflatten(0, chunk.shape[:2]).mean(1).cpu()


def choose(network: Network, features: Iterable[Tensor]) -> Choices:
    """Each head's choice for each image."""
    parts = [
        (*_most_probable(normal), *_most_probable(cluster))
        for normal, cluster in probabilities(network, features)
    ]
    columns = [torch.cat(column) for column in zip(*parts, strict=True)]
    return Choices(Choice(*columns[:2]), Choice(*columns[2:]))


def _most_probable(chunk: Tensor) -> Choice:
    if not chunk.numel():
        return Choice(chunk.new_empty(len(chunk), 0).long(), chunk.new_empty(len(chunk), 0))
    confidence, output = chunk.max(-1)
    return Choice(output, confidence)


class ChosenHeads(NamedTuple):
    """Stored with the weights. ``None`` where there are no such heads, or no classes."""

    normal: int | None
    cluster: int | None = None
    cluster_classes: list[int] | None = None  # each cluster's class in training; -1 for none
    temperature: float = 1.0  # that the normal head's logits are divided by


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
    from scipy.optimize import linear_sum_assignment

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

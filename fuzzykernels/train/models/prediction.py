"""What a network says about images, head by head."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fuzzykernels.train.models.network import Logits, Network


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
        parts.append((logits, *_most_probable(cluster.softmax(-1).mean(1).cpu()), hidden))
    logits, output, confidence, hidden = map(torch.cat, zip(*parts, strict=True))
    return Prediction(logits, Choice(output, confidence), hidden)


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

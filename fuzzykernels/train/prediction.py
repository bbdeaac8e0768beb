"""What a network says about images, head by head."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from fuzzykernels.train.network import Network


class Choice(NamedTuple):
    """Each head's most probable output and its probability, both ``(images, heads)``."""

    output: Tensor
    confidence: Tensor


class Prediction(NamedTuple):
    """On the CPU. ``embedding`` is what the heads read, kept only beside overclustering heads."""

    normal: Choice
    cluster: Choice
    embedding: Tensor


@torch.no_grad()
def predict(network: Network, features: Iterable[Tensor]) -> Prediction:
    """Average probabilities over the views of each ``(images, views, width)`` chunk."""
    network.eval()
    parts = []
    for chunk in features:
        flat, shape = chunk.flatten(0, 1), chunk.shape[:2]
        normal, cluster = (_choose(logits.unflatten(0, shape)) for logits in network.logits(flat))
        embedding = network.hidden(flat).unflatten(0, shape).mean(1)
        if not network.architecture.cluster_heads:
            embedding = embedding.new_empty(len(chunk), 0)
        parts.append([tensor.cpu() for tensor in (*normal, *cluster, embedding)])
    columns = [torch.cat(column) for column in zip(*parts, strict=True)]
    return Prediction(Choice(*columns[:2]), Choice(*columns[2:4]), columns[4])


def _choose(logits: Tensor) -> Choice:
    if not logits.numel():
        return Choice(logits.new_empty(len(logits), 0).long(), logits.new_empty(len(logits), 0))
    confidence, output = logits.softmax(-1).mean(1).max(-1)
    return Choice(output, confidence)

"""A backbone with all its heads, and the description that rebuilds it."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fuzzykernels.errors import UserError
from fuzzykernels.features.encoder import Encoder, Encoding
from fuzzykernels.features.layers import Dropout
from fuzzykernels.graph.novelty import NoveltyMap


@dataclass(frozen=True, kw_only=True)
class Architecture(Encoding):
    """Stored with the weights, so its fields are part of their format."""

    hidden: int  # width of the layer before the heads; 0 for none
    plain_hidden: bool = False  # no normalised input or dropout: they cost a new backbone a point
    classes: list[str]
    normal_heads: int
    clusters: int
    cluster_heads: int
    dropout: float = 0.0  # before the heads, if there is no hidden layer


class Logits(NamedTuple):
    """Two views of one matrix."""

    normal: Tensor  # (batch, normal heads, classes)
    cluster: Tensor  # (batch, cluster heads, clusters)


class Network(Encoder):
    """Split into ``features`` and ``logits``, so that a frozen backbone's output can be cached."""

    architecture: Architecture
    novelty: NoveltyMap | None = None  # once it has trained. It stays on the CPU.

    def __init__(
        self,
        architecture: Architecture,
        download: bool = False,
        custom: nn.Module | None = None,
        shared: nn.Module | None = None,
    ) -> None:
        super().__init__(architecture, download, custom, shared)
        width = self.width
        self.hidden = nn.Sequential(Dropout(architecture.dropout))
        if architecture.hidden:
            self.hidden = nn.Sequential(
                nn.BatchNorm1d(width, affine=False),  # The stages' features differ in scale.
                nn.Linear(width, architecture.hidden, bias=False),
                nn.BatchNorm1d(architecture.hidden),
                nn.ReLU(inplace=True),
                Dropout(0.2),
            )
            if architecture.plain_hidden:
                self.hidden = self.hidden[1:-1]
        self._head_shapes = (
            (architecture.normal_heads, len(architecture.classes)),
            (architecture.cluster_heads, architecture.clusters),
        )
        self._head_widths = [heads * outputs for heads, outputs in self._head_shapes]
        self.heads = nn.Linear(architecture.hidden or width, sum(self._head_widths))

    def logits(self, features: Tensor) -> Logits:
        """Every head, from one matrix product."""
        parts = self.heads(self.hidden(features)).split(self._head_widths, dim=1)
        normal, cluster = (
            part.unflatten(1, shape) for part, shape in zip(parts, self._head_shapes, strict=True)
        )
        return Logits(normal, cluster)

    def copy_onto(self, backbone: nn.Module) -> "Network":
        """A copy of all that follows the backbone, behind ``backbone`` itself."""
        return copy.deepcopy(self, {id(self.backbone): backbone})


@torch.no_grad()
def take_over(
    network: Network, tensors: dict[str, Tensor], earlier: Architecture, run: Path
) -> None:
    """Copy all but the heads; then the outputs of classes and cluster heads that both have."""
    own = network.state_dict()
    heads = {name: own[name] for name in ("heads.weight", "heads.bias")}
    try:
        network.load_state_dict({name: tensors[name] for name in own} | heads)
        new, old = _outputs(network.architecture), _outputs(earlier)
        shared = [output for output in new if output in old]
        for name, tensor in heads.items():
            tensor[[new[each] for each in shared]] = tensors[name][[old[each] for each in shared]]
    except (KeyError, RuntimeError) as error:
        raise UserError(
            f"the weights of {run} do not fit this run's network; leave --backbone, --pretrained, "
            "--preset, --image-size, --hidden-width and --original-size as they were there"
        ) from error


def _outputs(architecture: Architecture) -> dict[tuple[Any, ...], int]:
    """The row of each output in the heads' matrix, by what it means."""
    classes, clusters = architecture.classes, architecture.clusters
    meanings: list[tuple[Any, ...]] = [
        (head, name) for head in range(architecture.normal_heads) for name in classes
    ]
    for head in range(architecture.cluster_heads):
        meanings += [(head, number, clusters) for number in range(clusters)]
    return {meaning: row for row, meaning in enumerate(meanings)}

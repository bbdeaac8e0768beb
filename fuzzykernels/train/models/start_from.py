"""``--start-from``: a new run takes over an earlier one's network."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.errors import UserError
from fuzzykernels.train.models.network import Architecture, Network


@torch.no_grad()
def take_over(
    network: Network, tensors: dict[str, Tensor], earlier: Architecture, run: Path
) -> None:
    """Copy all but the heads; then the outputs of classes and cluster heads that both have."""
    own = network.state_dict()
    heads = {name: own[name] for name in ("heads.weight", "heads.bias")}
    try:
        network.load_state_dict(tensors | heads)
        new, old = _outputs(network.architecture), _outputs(earlier)
        shared = [output for output in new if output in old]
        for name, tensor in heads.items():
            tensor[[new[each] for each in shared]] = tensors[name][[old[each] for each in shared]]
    except RuntimeError as error:
        raise UserError(
            f"the weights of {run} do not fit this run's network; leave --backbone, --pretrained, "
            "--preset and --image-size as they were there"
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

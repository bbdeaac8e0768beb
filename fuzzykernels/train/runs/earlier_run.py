"""``--start-from``: a new run takes over an earlier one's network."""

from pathlib import Path
from typing import Any

import torch

from fuzzykernels.data.sources import Source
from fuzzykernels.errors import UserError
from fuzzykernels.train.runs import formats as files
from fuzzykernels.train.models.network import Network
from fuzzykernels.train.runs.folder import RunFolder


def network_settings(run: Path, source: Source) -> dict[str, Any]:
    """The settings that give a network which fits the weights of ``run``."""
    folder = RunFolder(run)
    if not (folder.weights.is_file() and folder.settings.is_file()):
        raise UserError(f"--start-from is {run}, which is no finished run")
    stored = folder.read_settings()[0]
    names = ["backbone", "pretrained", "augmentation"]
    names += ["image_size"] if source is Source.IMAGE_FOLDER else []
    return {name: stored[name] for name in names if stored.get(name) is not None}


@torch.no_grad()
def take_over(network: Network, run: Path) -> None:
    """Copy all but the heads; then the outputs of classes and cluster heads that both have."""
    tensors, description = files.read_tensors(RunFolder(run).weights)
    own = network.state_dict()
    heads = {name: own[name] for name in ("heads.weight", "heads.bias")}
    try:
        network.load_state_dict(tensors | heads)
        new, old = _outputs(vars(network.architecture)), _outputs(description["architecture"])
        shared = [output for output in new if output in old]
        for name, tensor in heads.items():
            tensor[[new[each] for each in shared]] = tensors[name][[old[each] for each in shared]]
    except RuntimeError as error:
        raise UserError(
            f"the weights of {run} do not fit this run's network; leave --backbone, --pretrained, "
            "--preset and --image-size as they were there"
        ) from error


def _outputs(architecture: dict[str, Any]) -> dict[tuple[Any, ...], int]:
    """The row of each output in the heads' matrix, by what it means."""
    classes, clusters = architecture["classes"], architecture["clusters"]
    meanings: list[tuple[Any, ...]] = [
        (head, name) for head in range(architecture["normal_heads"]) for name in classes
    ]
    for head in range(architecture["cluster_heads"]):
        meanings += [(head, number, clusters) for number in range(clusters)]
    return {meaning: row for row, meaning in enumerate(meanings)}

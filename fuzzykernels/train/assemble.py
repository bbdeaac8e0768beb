"""Builds what a run trains with from its settings: backend, method, network."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

import fuzzykernels as fk
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.errors import UserError
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.crowd.soft_labels import SoftLabels
from fuzzykernels.train.distributed.shard import WHOLE_BATCH, BatchShard
from fuzzykernels.train.features.frozen import bare_architecture
from fuzzykernels.train.methods import METHODS
from fuzzykernels.train.methods.base import Method, TrainingData
from fuzzykernels.train.models.network import Network
from fuzzykernels.train.models.start_from import take_over
from fuzzykernels.train.models.study_cnn import StudyCnn
from fuzzykernels.train.runs.folder import RunFolder
from fuzzykernels.train.seeds import seeded
from fuzzykernels.train.steps.state import State

_HIDDEN = 512  # Behind a frozen backbone, linear heads alone have too little to learn with.


def choose_backend(name: str, device: torch.device) -> str:
    """The backend that ``--backend`` names, if it works on ``device``. For "auto", the best."""
    available = fk.available_backends(device)
    if name not in ["auto", *available]:
        raise UserError(
            f"--backend is {name!r}, but on {device} there is only {', '.join(available)}; "
            "`fuzzykernels doctor` says why"
        )
    return available[0] if name == "auto" else name


def new_method(
    data: ImageSet,
    settings: Settings,
    device: torch.device | str = "cpu",
    shard: BatchShard = WHOLE_BATCH,
) -> Method:
    """The method with no network yet, which can already say what its phases and steps are."""
    rows = data.rows(Split.TRAIN, Split.UNLABELED)
    known = data.labels[rows] != UNKNOWN
    tensors = (tensor.to(device) for tensor in (data.labels, rows[known], rows[~known]))
    labels, labelled, unlabelled = tensors
    soft = SoftLabels(data).to(device) if data.is_soft else None
    training = TrainingData(labels, labelled, unlabelled, len(data.classes), shard, soft)
    return METHODS[settings.method](training, settings)


def initial_state(
    data: ImageSet,
    settings: Settings,
    device: torch.device,
    backbone: nn.Module | None,
    loads_weights: bool = True,
    shard: BatchShard = WHOLE_BATCH,
    frozen: nn.Module | None = None,
) -> State:
    """The method and its network on ``device``.

    ``loads_weights`` is whether to fetch those of ``--start-from``, or else the pretrained ones.
    ``frozen`` is the backbone of a like network, to share.
    """
    method = new_method(data, settings, device, shard)
    if shard.size > 1:
        _check_shared(method, device, backbone)

    paper = method.published(settings)
    reads_frozen_features = settings.pretrained and not (paper and paper.finetunes)
    architecture = replace(
        bare_architecture(data, settings),
        hidden=_HIDDEN if reads_frozen_features else 0,
        classes=list(data.classes),
        normal_heads=method.normal_heads if data.classes else 0,
        clusters=method.clusters,
        cluster_heads=method.cluster_heads,
        all_stages=reads_frozen_features,
        dropout=paper.dropout if paper else 0.0,
    )
    with seeded(device, settings.seed, "network"):
        download = settings.pretrained and loads_weights and not settings.start_from
        network = Network(architecture, download, backbone, frozen)
        if settings.start_from and loads_weights:
            earlier = RunFolder(Path(settings.start_from))
            take_over(network, *earlier.read_weights()[:2], earlier.path)
        if isinstance(network.backbone, StudyCnn):
            network.backbone.may_fuse = settings.backend != "reference"
        method.attach(network)
    return State(network.to(device), method.to(device))


def _check_shared(method: Method, device: torch.device, backbone: nn.Module | None) -> None:
    if (processes := method.shard.size) > (rows := method.fewest_rows()):
        raise UserError(
            f"{processes} processes cannot share a step of {rows} images, as each needs one; "
            "--batch-size is for all of them together, so raise it, or start fewer"
        )
    modules = backbone.modules() if backbone is not None and device.type == "cpu" else ()
    if any(isinstance(module, nn.SyncBatchNorm) for module in modules):
        raise UserError(
            "the backbone has a SyncBatchNorm, which takes no CPU tensors; use plain batch norm, "
            "which training synchronises by itself"
        )

"""From settings to the things that a run trains with: backend, data, method, network."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

import fuzzykernels as fk
from fuzzykernels import machine
from fuzzykernels.data import sources
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.splits import complete_splits, keep_labels
from fuzzykernels.errors import UserError
from fuzzykernels.train.config import recipes
from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.distributed.shard import ALONE, Share
from fuzzykernels.train.features.computed import Images
from fuzzykernels.train.methods import METHODS
from fuzzykernels.train.methods.base import Method, TrainingData
from fuzzykernels.train.models.backbones import CUSTOM, normalisation
from fuzzykernels.train.models.network import Architecture, Network
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.runs.earlier_run import take_over
from fuzzykernels.train.seeds import derive, seeded
from fuzzykernels.train.selection.typical import Selector
from fuzzykernels.train.steps.state import State

_HIDDEN = 512  # Behind a frozen backbone, linear heads alone have too little to learn with.
_PAPER_DROPOUT = 0.5
_NORMALISATION_PIXELS = 2**22


def choose_backend(name: str, device: torch.device) -> str:
    """The backend that ``--backend`` names, if it works on ``device``. For "auto", the best."""
    available = fk.available_backends(device)
    if name not in ["auto", *available]:
        raise UserError(
            f"--backend is {name!r}, but on {device} there is only {', '.join(available)}; "
            "`fuzzykernels doctor` says why"
        )
    return available[0] if name == "auto" else name


def load_data(
    data: str | Path,
    settings: Settings,
    note: Callable[[str], None],
    selected: list[int] | None = None,
) -> ImageSet:
    """The images, with a validation split, a scored split and the labels that training may read.

    ``selected`` has the images that an earlier ``--selection typical`` chose.
    """
    images = sources.read(data, settings, note)
    if not images.classes:
        if settings.method != "foc" or settings.labeled is not None:
            raise UserError(
                f"{data} has no labels; give --labels or class folders. Without them only "
                "`foc` trains, and with no --labeled: it finds clusters"
            )
        if len(images.names) < 2:
            raise UserError(f"clustering needs at least two images; {data} has one")
        return images
    images = complete_splits(images, derive(settings.seed, "splits"))
    if settings.labeled is not None and settings.selection == "typical":
        if selected is None:
            complete = recipes.complete(settings, sources.identify(data), images)
            chooser, rows = selector(images, complete, Progress()), images.labelled_rows()
            selected = chooser.choose(rows, settings.labeled, settings.seed).tolist()
        is_kept = torch.isin(torch.arange(len(images.names)), torch.tensor(selected))
        images = replace(images, labels=images.labels.where(is_kept, UNKNOWN))
    elif settings.labeled is not None:
        images = keep_labels(images, settings.labeled, derive(settings.seed, "labels"))
    if images.labelled_classes() < 2:
        raise UserError(f"training needs labelled images of at least two classes; {data} has not")
    return images


def selector(data: ImageSet, settings: Settings, progress: Progress) -> Selector:
    """Sees the images through the backbone, if that is a named and pretrained one."""
    assert settings.augmentation
    backbone = settings.backbone if settings.pretrained and settings.backbone != CUSTOM else None
    images = Images(data.images, machine.choose_device(settings.device))
    return Selector(images, backbone, settings.augmentation, progress)


def initial_state(
    data: ImageSet,
    settings: Settings,
    device: torch.device,
    backbone: nn.Module | None,
    earlier: Path | None = None,
    share: Share = ALONE,
) -> State:
    """The method and its network on ``device``, new or as the run ``earlier`` left it.

    ``settings`` are complete.
    """
    assert settings.backbone and settings.augmentation
    rows = data.rows(Split.TRAIN, Split.UNLABELED)
    known = data.labels[rows] != UNKNOWN
    tensors = (tensor.to(device) for tensor in (data.labels, rows[known], rows[~known]))
    labels, labelled, unlabelled = tensors
    training = TrainingData(labels, labelled, unlabelled, len(data.classes), share)
    method = METHODS[settings.method](training, settings)
    if share.size > 1:
        _check_shared(method, device, backbone)

    _, channels, height, width = data.images.shape
    sample = data.images[rows[:: 1 + len(rows) * height * width // _NORMALISATION_PIXELS]]
    mean, deviation = normalisation(settings.backbone, sample)
    is_paper = settings.follows_foc_paper
    reads_frozen_features = bool(settings.pretrained) and not is_paper
    architecture = Architecture(
        backbone=settings.backbone,
        image_shape=[channels, height, width],
        mean=mean,
        deviation=deviation,
        augmentation=settings.augmentation,
        hidden=_HIDDEN if reads_frozen_features else 0,
        classes=list(data.classes),
        normal_heads=method.normal_heads if data.classes else 0,
        clusters=settings.clusters or 0,
        cluster_heads=method.cluster_heads,
        all_stages=reads_frozen_features,
        dropout=_PAPER_DROPOUT if is_paper else 0.0,
    )
    with seeded(device, settings.seed, "network"):
        network = Network(architecture, bool(settings.pretrained), backbone)
        if earlier is not None:
            take_over(network, earlier)
        method.attach(network)
    return State(network.to(device), method.to(device))


def _check_shared(method: Method, device: torch.device, backbone: nn.Module | None) -> None:
    if (processes := method.share.size) > (rows := method.fewest_rows()):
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

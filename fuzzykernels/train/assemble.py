"""From settings to the things that a run trains with: device, backend, data, method, network."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

import fuzzykernels as fk
from fuzzykernels.data import sources
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.sources import Source
from fuzzykernels.data.splits import complete_splits, keep_labels
from fuzzykernels.errors import UserError
from fuzzykernels.train.backbones import is_pretrained, normalisation
from fuzzykernels.train.methods import METHODS
from fuzzykernels.train.methods.base import TrainingData
from fuzzykernels.train.network import Architecture, Network
from fuzzykernels.train.seeds import derive, seeded
from fuzzykernels.train.settings import Settings
from fuzzykernels.train.state import State

_BACKBONE_AND_AUGMENTATION = {
    Source.GENERATED: ("small-cnn", "any-orientation"),
    Source.IDX: ("study-cnn", "upright"),
    Source.IMAGE_FOLDER: ("resnet18.a1_in1k", "any-orientation"),
}
_CLUSTERS_PER_CLASS = 6
_HIDDEN = 512  # Behind a frozen backbone, linear heads alone have too little to learn with.
_NORMALISATION_IMAGES = 1000


def choose_backend(name: str, device: torch.device) -> str:
    """The backend that ``--backend`` names, if it works on ``device``."""
    available = fk.available_backends(device.type)
    if name not in ["auto", *available]:
        raise UserError(
            f"--backend is {name!r}, but on {device} there is only {', '.join(available)}; "
            "`fuzzykernels doctor` says why"
        )
    return available[0] if name == "auto" else name


def load_data(data: str | Path, settings: Settings, note: Callable[[str], None]) -> ImageSet:
    """The images, with a validation split, a scored split and the labels that training may read."""
    images = sources.read(data, settings.image_size, note)
    images = complete_splits(images, derive(settings.seed, "splits"))
    if settings.labeled is not None:
        images = keep_labels(images, settings.labeled, derive(settings.seed, "labels"))
    if len(images.labels[images.labels != UNKNOWN].unique()) < 2:
        raise UserError(f"training needs labelled images of at least two classes; {data} has not")
    return images


def fill_defaults(settings: Settings, source: Source, data: ImageSet) -> Settings:
    """Spell out the defaults that depend on the method and the data."""
    method = METHODS[settings.method]
    backbone, augmentation = _BACKBONE_AND_AUGMENTATION[source]
    backbone = settings.backbone or backbone
    if settings.finetune and not is_pretrained(backbone):
        raise UserError(
            f"--finetune is for a pretrained backbone, and {backbone} trains from scratch; "
            "drop it, or choose another --backbone"
        )
    clusters = min(_CLUSTERS_PER_CLASS * len(data.classes), 4096) if method.cluster_heads else None
    return replace(
        settings,
        epochs=settings.epochs or method.default_epochs,
        backbone=backbone,
        augmentation=settings.augmentation or augmentation,
        image_size=data.images.shape[2] if source is Source.IMAGE_FOLDER else None,
        clusters=settings.clusters or clusters,
    )


def initial_state(data: ImageSet, settings: Settings, device: torch.device) -> State:
    """The method and its untrained network on ``device``. ``settings`` have their defaults."""
    assert settings.backbone and settings.augmentation
    rows = data.rows(Split.TRAIN, Split.UNLABELED)
    known = data.labels[rows] != UNKNOWN
    tensors = (tensor.to(device) for tensor in (data.labels, rows[known], rows[~known]))
    labels, labelled, unlabelled = tensors
    training = TrainingData(labels, labelled, unlabelled, len(data.classes))
    method = METHODS[settings.method](training, settings)

    sample = data.images[rows[:: max(1, len(rows) // _NORMALISATION_IMAGES)]]
    mean, deviation = normalisation(settings.backbone, sample)
    architecture = Architecture(
        backbone=settings.backbone,
        image_shape=list(data.images.shape[1:]),
        mean=mean,
        deviation=deviation,
        augmentation=settings.augmentation,
        hidden=_HIDDEN if is_pretrained(settings.backbone) else 0,
        classes=list(data.classes),
        normal_heads=method.normal_heads,
        clusters=settings.clusters or 0,
        cluster_heads=method.cluster_heads,
    )
    with seeded(device, settings.seed, "network"):
        network = Network(architecture, download=True)
    return State(network.to(device), method.to(device))

"""A backbone with no heads, for the commands that only look at images through it."""

from typing import Any

import torch

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Source, Split
from fuzzykernels.train.config import recipes
from fuzzykernels.train.config.request import Request, as_stored
from fuzzykernels.train.config.settings import Recipe, Settings
from fuzzykernels.train.features.cached import CachedFeatures
from fuzzykernels.train.features.computed import Features, Images
from fuzzykernels.train.features.descriptors import Descriptors
from fuzzykernels.train.features.orientation import has_an_up
from fuzzykernels.train.graph.neighbours import Graph
from fuzzykernels.train.graph.points import FeatureFn
from fuzzykernels.train.models.backbones import CUSTOM, is_timm, normalisation
from fuzzykernels.train.models.network import Architecture, Network
from fuzzykernels.train.models.timm_models import timm_configs
from fuzzykernels.train.precision import ieee_float32
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.seeds import seeded

_NORMALISATION_PIXELS = 2**22


def bare_architecture(data: ImageSet, settings: Settings) -> Architecture:
    """The backbone as it is read when frozen, and one output, since a network needs a head."""
    _, channels, height, width = data.images.shape
    rows = data.rows(Split.TRAIN, Split.UNLABELED)
    rows = rows if len(rows) else torch.arange(len(data.names))
    stride = 1 + len(rows) * height * width // _NORMALISATION_PIXELS
    sample = data.images[rows[::stride] if data.images.holds_pixels else rows[:1]]
    configs = timm_configs(settings.backbone) if is_timm(settings.backbone) else []
    mean, deviation = normalisation(settings.backbone, configs, sample)
    return Architecture(
        backbone=settings.backbone,
        image_shape=[channels, height, width],
        mean=mean,
        deviation=deviation,
        augmentation=settings.augmentation,
        hidden=0,
        classes=[],
        normal_heads=0,
        clusters=1,
        cluster_heads=1,
        all_stages=True,
        intensity_range=settings.intensity_range,
        stack=settings.stack,
        channels=settings.channels,
        image_reader=settings.image_reader,
        input_size=settings.input_size,
        views=settings.views,
        timm_configs=configs,
    )


def request_to_look(given: dict[str, Any], source: Source) -> Request:
    """Checked settings for a command that trains nothing, and to which every vote counts."""
    request = Request.of(Recipe, as_stored(given | {"soft_labels": True}))
    machine.choose_device(request.device)
    recipes.check_weights(request, source)
    return recipes.with_image_size(request, source)


def describer(
    data: ImageSet, request: Request, source: Source, progress: Progress, caches: bool = True
) -> tuple[FeatureFn, Settings]:
    """The features that training would cache, or descriptors if it has no pretrained ones."""
    settings = recipes.complete(request, source, data)
    images = Images(data.images, machine.choose_device(settings.device))
    if not settings.pretrained or settings.backbone == CUSTOM:
        return Descriptors(images), settings
    network = Network(bare_architecture(data, settings), download=True).to(images.device)
    if recipes.looks_for_an_up(request, source, settings) and has_an_up(
        Features(network, images), data, getattr(torch, settings.precision)
    ):
        return describer(data, recipes.with_an_up(request), source, progress, caches)
    features = Features(network, images)
    if caches and is_timm(settings.backbone):
        features = CachedFeatures(features, settings, progress, keep=True)
    return features.in_chunks, settings


def whole_graph(
    data: ImageSet, request: Request, source: Source, progress: Progress
) -> tuple[Graph, Settings]:
    """Of every image, as ``describer`` sees them."""
    device = machine.choose_device(request.device)
    with seeded(device, "graph"), ieee_float32(device):
        describe, settings = describer(data, request, source, progress)
        return Graph.of(describe, torch.arange(len(data.names)), device), settings

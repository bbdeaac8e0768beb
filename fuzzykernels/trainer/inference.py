"""A finished run, applied to other images."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from fuzzykernels import machine
from fuzzykernels.data import sources
from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.errors import UserError
from fuzzykernels.features.computed import Features, Images
from fuzzykernels.machine import ieee_float32
from fuzzykernels.progress import Progress
from fuzzykernels.trainer.held_out import predict_all
from fuzzykernels.trainer.run_folder import (
    RunFolder,
    prediction_columns,
    probabilities_of,
    probability_titles,
)


def infer(
    run: RunFolder,
    images: str | Path,
    device: str,
    backbone: nn.Module | None,
    reading: dict[str, Any],
    probabilities: bool = False,
    embeddings: bool = False,
    check: Callable[[ImageSet], None] = lambda data: None,
) -> tuple[ImageSet, dict[str, list[Any]], Tensor]:
    """The images, the columns of their predictions, and what the heads read if that is asked for.

    ``check`` sees the images before the slow part starts.
    """
    progress, where = Progress(), machine.choose_device(device)
    network, heads = run.read_network(backbone)
    described = network.architecture
    if probabilities and not described.classes:
        raise UserError(f"{run.path} has clusters and no classes; drop --probabilities")
    options = described.data_options(**reading)
    data = sources.read_new_images(images, described.image_shape, progress.note, options)
    check(data)
    with ieee_float32(where):
        features = Features(network.to(where), Images(data.images, where))
        prediction = predict_all(features, heads.normal, progress, embeddings)
    columns = prediction_columns(prediction, heads, described.classes)
    if probabilities:
        values = probabilities_of(prediction, heads).T.tolist()
        columns |= zip(probability_titles(described.classes), values, strict=True)
    return data, columns, prediction.embeddings

"""A finished run, applied to other images."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from fuzzykernels import machine
from fuzzykernels.data import sources
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError
from fuzzykernels.files import atomic
from fuzzykernels.tables import write_csv
from fuzzykernels.train.features.computed import Features, Images
from fuzzykernels.train.held_out import predict_all
from fuzzykernels.train.models.classifier import Classifier
from fuzzykernels.train.precision import ieee_float32
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.runs.folder import (
    RunFolder,
    prediction_columns,
    probabilities_of,
    probability_titles,
    write_skipped,
)


def infer(
    run: Path,
    images: str | Path,
    out: Path | None,
    device: str,
    backbone: nn.Module | None,
    skip_unreadable: bool,
    probabilities: bool,
    embeddings: Path | None,
) -> dict[str, list[Any]]:
    """The work of ``fuzzykernels.train.predict``."""
    folder, progress = RunFolder(run), Progress()
    if out is not None:
        _check_output(out)
    if embeddings is not None and (embeddings.exists() or embeddings.suffix != ".npy"):
        raise UserError(f"--embeddings is {embeddings}, but must name a new .npy file")
    where = machine.choose_device(device)
    network, heads = folder.read_network(backbone)
    described = network.architecture
    if probabilities and not described.classes:
        raise UserError(f"{run} has clusters and no classes; drop --probabilities")
    options = DataOptions(
        skip_unreadable=skip_unreadable,
        intensity_range=described.intensity_range,
        image_reader=described.image_reader,
    )
    data = sources.read_new_images(images, described.image_shape, progress.note, options)
    with ieee_float32(where):
        features = Features(network.to(where), Images(data.images, where))
        prediction = predict_all(features, heads.normal, progress, embeddings is not None)
    columns = {"image": list(data.names)}
    columns |= prediction_columns(prediction, heads, described.classes)
    if probabilities:
        values = probabilities_of(prediction, heads).T.tolist()
        columns |= zip(probability_titles(described.classes), values, strict=True)
    if embeddings is not None:
        embeddings.parent.mkdir(parents=True, exist_ok=True)
        with atomic(embeddings) as file:
            np.save(file, prediction.embeddings.numpy())
    if out is not None:
        write_csv(out, list(columns), zip(*columns.values(), strict=True))
        write_skipped(out.with_name(f"{out.stem}-skipped.csv"), data, progress.note)
    return columns


def load_classifier(run: Path, backbone: nn.Module | None) -> Classifier:
    """The work of ``fuzzykernels.train.load``."""
    network, heads = RunFolder(run).read_network(backbone)
    if heads.normal is None:
        raise UserError(f"{run} has clusters and no classes, so it is no classifier; use `predict`")
    return Classifier(network, heads.normal, heads.temperature).eval()


def _check_output(out: Path) -> None:
    """Earlier predictions may be replaced. A file of labels, or of the run's own, may not."""
    if not out.exists():
        return
    if out.is_file():
        with out.open("rb") as file:
            if b"image,predicted,confidence".startswith(file.read(26)):
                return
    raise UserError(f"{out} exists and was not written by `predict`; choose another --out")

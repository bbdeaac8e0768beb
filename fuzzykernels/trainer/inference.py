"""A finished run, applied to other images."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from fuzzykernels import machine
from fuzzykernels.data import sources
from fuzzykernels.errors import UserError
from fuzzykernels.features.computed import Features, Images
from fuzzykernels.files import atomic, check_replaceable, is_output_of, outputs_of
from fuzzykernels.machine import ieee_float32
from fuzzykernels.progress import Progress
from fuzzykernels.tables import write_csv
from fuzzykernels.trainer.held_out import predict_all
from fuzzykernels.trainer.run_folder import (
    RunFolder,
    prediction_columns,
    probabilities_of,
    probability_titles,
)


def infer(
    run: Path,
    images: str | Path,
    out: Path | None,
    device: str,
    backbone: nn.Module | None,
    reading: dict[str, Any],
    probabilities: bool,
    embeddings: Path | None,
) -> dict[str, list[Any]]:
    """The work of ``fuzzykernels.train.predict``."""
    folder, progress = RunFolder(run), Progress()
    skipped = out and out.with_name(f"{out.stem}-skipped.csv")
    check_replaceable(out, "predict", "--out")
    check_replaceable(embeddings, "predict", "--embeddings")
    if embeddings and (
        embeddings.suffix != ".npy" or embeddings.resolve() == (out and out.resolve())
    ):
        raise UserError(f"--embeddings is {embeddings}, but must name a .npy file of its own")
    where = machine.choose_device(device)
    network, heads = folder.read_network(backbone)
    described = network.architecture
    if probabilities and not described.classes:
        raise UserError(f"{run} has clusters and no classes; drop --probabilities")
    options = described.data_options(**reading)
    data = sources.read_new_images(images, described.image_shape, progress.note, options)
    check_replaceable(skipped if data.skipped else None, "predict", "--out")
    with ieee_float32(where):
        features = Features(network.to(where), Images(data.images, where))
        prediction = predict_all(features, heads.normal, progress, embeddings is not None)
    columns = {"image": list(data.names)}
    columns |= prediction_columns(prediction, heads, described.classes)
    if probabilities:
        values = probabilities_of(prediction, heads).T.tolist()
        columns |= zip(probability_titles(described.classes), values, strict=True)
    with outputs_of("predict"):
        if embeddings is not None:
            embeddings.parent.mkdir(parents=True, exist_ok=True)
            with atomic(embeddings) as file:
                np.save(file, prediction.embeddings.numpy())
        if out and skipped:
            write_csv(out, list(columns), zip(*columns.values(), strict=True))
            if is_output_of("predict", skipped):
                skipped.unlink()
            sources.write_skipped(skipped, data, progress.note)
    return columns

"""A finished run, applied to other images."""

from pathlib import Path
from typing import Any

from torch import nn

from fuzzykernels import machine
from fuzzykernels.data import sources
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError
from fuzzykernels.tables import write_csv
from fuzzykernels.train.features.computed import Features, Images
from fuzzykernels.train.precision import ieee_float32
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.results import predict_all
from fuzzykernels.train.runs.folder import RunFolder, prediction_columns, write_skipped


def infer(
    run: Path,
    images: str | Path,
    out: Path | None,
    device: str,
    backbone: nn.Module | None,
    skip_unreadable: bool,
) -> dict[str, list[Any]]:
    """The work of ``fuzzykernels.train.predict``."""
    folder, progress = RunFolder(run), Progress()
    if out is not None:
        _check_output(out)
    where = machine.choose_device(device)
    network, heads = folder.read_network(backbone)
    described = network.architecture
    options = DataOptions(
        skip_unreadable=skip_unreadable,
        intensity_range=described.intensity_range,
        image_reader=described.image_reader,
    )
    data = sources.read_new_images(images, described.image_shape, progress.note, options)
    with ieee_float32(where):
        prediction = predict_all(Features(network.to(where), Images(data.images, where)), progress)
    columns = {"image": list(data.names)}
    columns |= prediction_columns(prediction, heads, network.architecture.classes)
    if out is not None:
        write_csv(out, list(columns), zip(*columns.values(), strict=True))
        write_skipped(out.with_name(f"{out.stem}-skipped.csv"), data, progress.note)
    return columns


def _check_output(out: Path) -> None:
    """Earlier predictions may be replaced. A file of labels, or of the run's own, may not."""
    if not out.exists():
        return
    if out.is_file():
        with out.open("rb") as file:
            if b"image,predicted,confidence".startswith(file.read(26)):
                return
    raise UserError(f"{out} exists and was not written by `predict`; choose another --out")

"""What a run opens with, its settings and its images: those given, stored or inherited."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fuzzykernels.data import rounds, sources
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.labels.text import clean
from fuzzykernels.data.options import OF_PIXELS
from fuzzykernels.data.sources import Source, identify
from fuzzykernels.data.splits import CROSS_VALIDATION, complete_splits, excluded_images, keep_labels
from fuzzykernels.errors import UserError
from fuzzykernels.features.frozen import Viewer
from fuzzykernels.formats import parsing
from fuzzykernels.graph.of_images import typical_rows
from fuzzykernels.options import check_names, flag
from fuzzykernels.progress import Progress
from fuzzykernels.seeds import derive
from fuzzykernels.tables import as_cell, read_csv
from fuzzykernels.trainer.methods import FLAGS, METHODS
from fuzzykernels.trainer.run_folder import RunFolder, read_record
from fuzzykernels.trainer.settings import Request, resume_overrides

_HELD = (Split.HOLDOUT, Split.VAL)


def load_data(
    data: str | Path,
    request: Request,
    note: Callable[[str], None],
    selected: list[int] | None = None,
    names: Collection[str] = (),
) -> ImageSet:
    """The images, with a validation split, a scored split and the labels that training may read.

    ``selected`` and ``names`` are for a run with no record: what it chose, and which images it had.
    """
    images = sources.read(data, request, note)
    images = replace(images, as_read=images.fingerprint())
    if kept := [row for row, name in enumerate(images.names) if names and as_cell(name) in names]:
        images = images.subset(kept)
    if request.start_from and not request.before_records:
        learnt, held = _learnt_by(RunFolder(Path(request.start_from)))
        images = rounds.after(images, learnt, {} if request.scoring == CROSS_VALIDATION else held)
    if not images.classes:
        if request.recipe.needs_labels or request.labeled is not None:
            able = " and ".join(name for name, each in METHODS.items() if not each.needs_labels)
            raise UserError(
                f"{data} has no labels; give --labels or class folders. Without them only "
                f"`{able}` trains, and with no --labeled: it finds clusters"
            )
        if len(images.names) < 2:
            raise UserError(f"clustering needs at least two images; {data} has one")
        return images
    images = complete_splits(images, derive(request.seed, "splits"), request.scoring)
    if warning := excluded_images(images):
        note(f"Warning: {warning}")
    if request.labeled is not None and request.selection == "typical":
        if selected is None:
            viewer = Viewer(data, request.given, Progress())
            selected = typical_rows(
                images, images.labelled_rows(), request.labeled, viewer
            ).tolist()
        is_kept = torch.isin(torch.arange(len(images.names)), torch.tensor(selected))
        images = replace(images, labels=images.labels.where(is_kept, UNKNOWN))
    elif request.labeled is not None:
        images = keep_labels(images, request.labeled, derive(request.seed, "labels"))
    if images.labelled_classes() < 2:
        raise UserError(
            f"training needs labelled images of at least two classes, outside any validation and "
            f"test split; {data} has not"
        )
    return images


def data_as_started(
    folder: RunFolder, data: str | Path, request: Request, note: Callable[[str], None]
) -> ImageSet:
    """What ``load_data`` gave the run in ``folder``, whichever release started it."""
    stored = folder.read_settings()
    if folder.record.exists():
        now, then = sources.read(data, request, note), read_record(folder.record)
        if now.fingerprint() == then.as_read:
            return replace(then, images=now.images, names=now.names, skipped=now.skipped)
    else:
        names = {row["image"] for row in _predictions(folder)}
        images = load_data(
            data, replace(request, before_records=True), note, stored.selected, names
        )
        if images.has_fingerprint(stored.fingerprint):
            return images
    raise UserError(f"{data} is not the data that {folder.path} started on")


def _predictions(folder: RunFolder) -> list[dict[str, str]]:
    with parsing(folder.predictions):
        rows = read_csv(folder.predictions) if folder.metrics.exists() else []
        return [{name: row[name] for name in ("image", "split")} for row in rows]


def _learnt_by(folder: RunFolder) -> tuple[rounds.Identities, dict[Split, rounds.Identities]]:
    """What a run and those before it have learnt, and what it has held out."""
    if folder.record.exists():
        then = read_record(folder.record)
        own = rounds.identities(then, rounds.has_learnt(then))
        learnt = list(map(list, dict.fromkeys(map(tuple, then.inherited + own))))
        return learnt, {split: rounds.identities(then, then.within(split)) for split in _HELD}
    if not (folder.settings.is_file() and (table := _predictions(folder))):
        raise UserError(
            f"--start-from needs the {folder.record.name} or {folder.predictions.name} of "
            f"{folder.path}, to keep what it has learnt out of the score"
        )
    rows = {split: [row for row in table if row["split"] == str(split)] for split in Split}
    named = {split: [["", clean(row["image"]), ""] for row in rows[split]] for split in Split}
    before = folder.read_settings().request.start_from
    is_earlier = before and Path(before).resolve() != folder.path.resolve()
    learnt = _learnt_by(RunFolder(Path(str(before))))[0] if is_earlier else []
    return learnt + named[Split.TRAIN] + named[Split.VAL], {split: named[split] for split in _HELD}


class InitialConfig(NamedTuple):
    """JSON values, so that they can cross between processes. A new run has only ``settings``."""

    settings: dict[str, Any]
    fingerprint: str | None = None


def initial_config(
    folder: RunFolder, data: str | Path, given: dict[str, Any], resume: bool
) -> InitialConfig:
    """What to train with. Refuses a folder that holds something else."""
    check_names(given, FLAGS)
    if not (resume and folder.settings.exists()):
        folder.check_unused()
        return InitialConfig(with_inherited(given, data))
    stored = folder.read_settings()
    for name, value in given.items():
        if name not in resume_overrides(given) and value != (started := stored.request.value(name)):
            raise UserError(
                f"{flag(name)} is {value}, but {folder.path} started with {started}; "
                "resume with that, or choose another --out"
            )
    return InitialConfig(stored.request.given, stored.fingerprint)


def with_inherited(given: dict[str, Any], data: str | Path) -> dict[str, Any]:
    """``given``, and what makes a network fit its ``start_from``, and keeps that run's groups."""
    if "start_from" not in given:
        return given
    folder = RunFolder(Path(given["start_from"]))
    if not (folder.weights.is_file() and folder.settings.is_file()):
        raise UserError(f"--start-from is {folder.path}, which is no finished run")
    names = ["backbone", "pretrained", "input_size", "views", "original_size", "hidden_width"]
    names += ["image_size", *OF_PIXELS] if identify(data) is Source.IMAGE_FOLDER else []
    stored = folder.read_settings().request.given
    names += [] if stored["chose_augmentation"] else ["augmentation"]
    names += ["groups"] if given.get("labels") == stored.get("labels") else []
    return {name: stored[name] for name in names if name in stored} | given


def stored_data(folder: RunFolder, note: Callable[[str], None]) -> ImageSet:
    """All that a run knew of its images. Only one with no record has to read them."""
    if folder.record.exists():
        return read_record(folder.record)
    stored = folder.read_settings()
    return data_as_started(folder, stored.data, stored.request, note)

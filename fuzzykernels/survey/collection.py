"""A collection of images beside what a run says of each, and what people have said."""

import csv
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from fuzzykernels.data.groups import groups_in_paths
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.labels.files import read_label_file
from fuzzykernels.data.options import OF_READING_LABELS, DataOptions
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.record import Record
from fuzzykernels.data.rounds import has_learnt
from fuzzykernels.data.store import blank_store
from fuzzykernels.errors import UserError
from fuzzykernels.formats import parsing
from fuzzykernels.progress import Progress
from fuzzykernels.tables import as_cell
from fuzzykernels.trainer.inference import infer
from fuzzykernels.trainer.run_data import stored_data
from fuzzykernels.trainer.run_folder import RunFolder

_PREDICTED = ("predicted", "confidence", "cluster", "novelty")


@dataclass(frozen=True)
class Collection:
    """Each array has an entry for each of ``names``."""

    run: RunFolder
    record: ImageSet  # the run's own
    learnt: dict[bytes, int]  # ``known``, by the hashes of the images that it has learnt
    source: Path  # where the images are
    names: tuple[str, ...]
    predicted: np.ndarray
    confidence: np.ndarray
    cluster: np.ndarray  # 0 for a method that has none
    novelty: np.ndarray  # 0 for a run that has none
    is_learnt: np.ndarray  # whether the run, or a round before it, drew on a person's word on it
    known: np.ndarray  # the class that they gave to such an image, or UNKNOWN
    counted: int  # The images after so many are the run's own, and only lend their checks.
    reused: frozenset[str] = frozenset()  # names that the run had for other images

    @classmethod
    def of_run(cls, path: Path) -> Self:
        """The run's own images, from its files alone."""
        run = RunFolder(path)
        run.require(run.metrics)
        record = stored_data(run, Progress().note)
        if not record.classes:
            raise UserError(f"{path} has clusters and no classes; review it, and train on that")
        numbers = {as_cell(name): number for number, name in enumerate(record.classes)}
        places = {as_cell(name): row for row, name in enumerate(record.names)}
        found = np.full((len(_PREDICTED), len(record.names)), np.nan)
        with (
            parsing(run.predictions),
            run.predictions.open(encoding="utf-8-sig", newline="") as file,
        ):
            for row in csv.DictReader(file):
                figures = (float(row.get(name) or 0) for name in _PREDICTED[1:])
                found[:, places[row["image"]]] = numbers[row["predicted"]], *figures
            if np.isnan(found).any():
                raise ValueError("rows are missing")
        # A machine's label is no answer to a check, so its image can still be checked.
        is_shown = record.where("shown")
        is_judged = (record.truth != UNKNOWN) | record.fuzzy | is_shown
        is_learnt = has_learnt(record) & (is_judged | ~record.where("is_by_machine"))
        known = record.labels.where(is_shown, record.truth)
        hashes, classes = record.images.hashes, known.tolist()
        learnt = {hashes[row]: classes[row] for row in is_learnt.nonzero().flatten().tolist()}
        return cls._of(run, record, learnt, Path(run.read_settings().data), record, found)

    def with_images(
        self, images: str | Path, device: str, backbone: nn.Module | None, skip_unreadable: bool
    ) -> Self:
        """Other images, and after them those of the run that are not among them."""
        data, columns, _ = infer(
            self.run, images, device, backbone, {"skip_unreadable": skip_unreadable}
        )
        numbers = {name: number for number, name in enumerate(self.record.classes)}
        columns["predicted"] = [numbers[name] for name in columns["predicted"]]
        found = [
            [each or 0 for each in columns.get(name, [0] * len(data.names))] for name in _PREDICTED
        ]
        new = self._of(
            self.run, self.record, self.learnt, Path(images), data, np.array(found, float)
        )
        names, hashes = (
            dict(zip(data.names, data.images.hashes, strict=True)),
            set(data.images.hashes),
        )
        pairs = list(enumerate(zip(self.names, self.record.images.hashes, strict=True)))
        new = replace(
            new, reused=frozenset(n for _, (n, each) in pairs if names.get(n, each) != each)
        )
        earlier = [row for row, (name, each) in pairs if name not in names and each not in hashes]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(new, name), getattr(self, name)[earlier]])
            for name in (*_PREDICTED, "is_learnt", "known")
        }
        return replace(new, names=(*data.names, *(self.names[row] for row in earlier)), **arrays)

    @classmethod
    def _of(
        cls,
        run: RunFolder,
        record: ImageSet,
        learnt: dict[bytes, int],
        source: Path,
        data: ImageSet,
        found: np.ndarray,
    ) -> Self:
        """``data`` with the predictions ``found``. A copy of a learnt image is learnt too."""
        return cls(
            run,
            record,
            learnt,
            source,
            data.names,
            predicted=found[0].astype(int),
            confidence=found[1],
            cluster=found[2].astype(int),
            novelty=found[3],
            is_learnt=np.array([each in learnt for each in data.images.hashes]),
            known=np.array([learnt.get(each, UNKNOWN) for each in data.images.hashes]),
            counted=len(data.names),
        )


def read_beside(names: tuple[str, ...], source: Path, options: DataOptions) -> Record:
    """What the label file of ``options`` says of images that need not be at hand."""
    none, problems = torch.full((len(names),), UNKNOWN), Problems()
    splits = torch.full_like(none, Split.UNLABELED)
    listed = ImageSet(blank_store(len(names), (1, 1, 1)), names, (), splits, none, none)
    record = read_label_file(listed, source if source.is_dir() else None, options, problems)
    problems.report(Progress().note)
    return record


def groups_of(
    names: tuple[str, ...], source: Path, groups: str, labels: Path | None, run: RunFolder
) -> list[str]:
    """Each image's sample, by a pattern, or a column of ``labels`` or the run's label file."""
    stored = run.read_settings().request.given if run.settings.exists() else {}
    found = []
    # A pattern seldom is a plain word, and then the run's label file may have moved.
    if labels or (re.fullmatch(r"[\w -]+", groups) and Path(stored.get("labels", "")).is_file()):
        reading = (*OF_READING_LABELS, "labels")
        own = {"labels": str(labels)} if labels else {n: stored[n] for n in reading if n in stored}
        facts = read_beside(names, source, DataOptions(**own, groups=groups)).facts
        found = [facts[row].group if row in facts else "" for row in range(len(names))]
    found = found if any(found) else groups_in_paths(groups, names)
    if lost := [name for name, group in zip(names, found, strict=True) if not group]:
        raise UserError(
            f"--groups {groups!r} gives no sample to {len(lost):,} images, such as {lost[0]}; "
            "give a pattern that matches every path, or --labels a table with that column for each"
        )
    return found

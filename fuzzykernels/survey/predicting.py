"""The ``predict`` command: a run's predictions as a table, as folders, and for EcoTaxa."""

import errno
import filecmp
import itertools
import os
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import ImageSet, Source
from fuzzykernels.data.labels.ecotaxa_import import JUDGED, write_import
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.record import MODEL, NO_FACTS, PEOPLE, Facts
from fuzzykernels.errors import UserError
from fuzzykernels.files import PARTIAL, atomic, check_replaceable, is_output_of, outputs_of
from fuzzykernels.progress import Progress
from fuzzykernels.survey.collection import groups_of, read_beside
from fuzzykernels.tables import write_csv
from fuzzykernels.trainer.inference import infer
from fuzzykernels.trainer.run_folder import RunFolder, read_record

_LONGEST_NAME = 200  # bytes; most file systems take 255
_NO_LINKS = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP, errno.EACCES)


@dataclass
class Predicting:
    """The work of ``fuzzykernels.train.predict``. A mistake leaves nothing written."""

    run: RunFolder
    images: str | Path
    out: Path | None
    embeddings: Path | None
    sort_into: Path | None
    ecotaxa: Path | None
    groups: str | None
    labels: Path | None

    def __call__(
        self, device: str, backbone: nn.Module | None, reading: dict[str, Any], probabilities: bool
    ) -> dict[str, list[Any]]:
        self._check_outputs()
        skipped = self.out and self.out.with_name(f"{self.out.stem}-skipped.csv")
        columns: dict[str, list[Any]] = {}
        facts: list[Facts] = []

        def look(data: ImageSet) -> None:
            check_replaceable(skipped if data.skipped else None, "predict", "--out")
            columns["image"], source = list(data.names), Path(self.images)
            if self.groups is not None:
                columns["group"] = groups_of(data.names, source, self.groups, self.labels, self.run)
            facts.extend(self._facts(data) if self.ecotaxa else ())

        wanted = probabilities, self.embeddings is not None
        data, found, embeddings = infer(
            self.run, self.images, device, backbone, reading, *wanted, look
        )
        columns |= found
        if self.sort_into is not None:
            folders = found["predicted"] if any(found["predicted"]) else found["cluster"]
            sort_images(Path(self.images), data.names, list(map(str, folders)), self.sort_into)
        with outputs_of("predict"):
            if self.embeddings is not None:
                self.embeddings.parent.mkdir(parents=True, exist_ok=True)
                with atomic(self.embeddings) as file:
                    np.save(file, embeddings.numpy())
            if self.ecotaxa is not None:
                write_import(
                    self.ecotaxa, data.names, list(map(_as_predicted, facts, found["predicted"]))
                )
            if self.out and skipped:
                write_csv(self.out, list(columns), zip(*columns.values(), strict=True))
                if is_output_of("predict", skipped):
                    skipped.unlink()
                sources.write_skipped(skipped, data, Progress().note)
        return columns

    def _check_outputs(self) -> None:
        files = {"--out": self.out, "--embeddings": self.embeddings, "--ecotaxa": self.ecotaxa}
        taken = Counter(path.resolve() for path in files.values() if path)
        for flag, path in files.items():
            check_replaceable(path, "predict", flag)
        for flag, suffix in (("--embeddings", ".npy"), ("--ecotaxa", ".tsv")):
            if (path := files[flag]) and (path.suffix != suffix or taken[path.resolve()] > 1):
                raise UserError(f"{flag} is {path}, but must name a {suffix} file of its own")
        if self.labels and not (self.groups or self.ecotaxa):
            raise UserError("--labels is for --groups or --ecotaxa; add one of them, or drop it")
        if self.ecotaxa and not self.run.read_weights()[1].classes:
            raise UserError(f"{self.run.path} has clusters and no classes; drop --ecotaxa")
        if (folder := self.sort_into) is None:
            return
        is_one_file = Path(self.images).is_file() and Path(self.images).suffix.lower() != ".npy"
        if not is_one_file and sources.identify(self.images) is not Source.IMAGE_FOLDER:
            raise UserError(f"--sort-into is for image files, and {self.images} has none; drop it")
        if folder.is_file() or folder.resolve().is_relative_to(Path(self.images).resolve()):
            raise UserError(
                f"--sort-into is {folder}, but must be a folder outside {self.images}, where its "
                "images would be read twice"
            )

    def _facts(self, data: ImageSet) -> list[Facts]:
        """By the export that ``labels`` names, or else as the run knew them."""
        if self.labels is not None:
            record = read_beside(
                data.names, Path(self.images), DataOptions(labels=str(self.labels))
            )
            return _with_sources(record.facts, record.votes.rows.tolist(), len(data.names))
        if not self.run.record.exists():
            raise UserError(
                f"{self.run.path} has no record of which objects are validated; give --labels "
                "the project's export"
            )
        then = read_record(self.run.record)
        voted = ((then.truth >= 0) | then.fuzzy).nonzero().flatten().tolist()
        known = _with_sources(then.facts, voted, len(then.names))
        by_name, by_pixels = (
            dict(zip(keys, known, strict=True)) for keys in (then.names, then.images.hashes)
        )
        pairs = zip(data.names, data.images.hashes, strict=True)
        return [by_name.get(name) or by_pixels.get(pixels, NO_FACTS) for name, pixels in pairs]


def _with_sources(facts: dict[int, Facts], voted: list[int], count: int) -> list[Facts]:
    found = [facts.get(row, NO_FACTS) for row in range(count)]
    for row in voted:
        found[row] = found[row]._replace(source=PEOPLE)
    return found


def _as_predicted(facts: Facts, label: str) -> Facts:
    """With no label, and so with no row, if a person has had their say."""
    is_judged = facts.source == PEOPLE or facts.shown or facts.exported_status in JUDGED
    return facts._replace(label="" if is_judged else label, source=MODEL, shown="")


def sort_images(images: Path, names: Sequence[str], classes: list[str], into: Path) -> None:
    """Give each image a hard link, or else a copy, at ``into/CLASS/its path``."""
    root, folders = images if images.is_dir() else images.parent, _folder_names(classes)
    wanted = {
        into / folders[each] / name: root / name for name, each in zip(names, classes, strict=True)
    }
    for path in into.rglob("*"):  # It may hold what a stopped command left, and nothing else.
        is_ours = (
            path in wanted and path.is_file() and filecmp.cmp(path, wanted[path], shallow=False)
        )
        if not (is_ours or path.is_dir() or PARTIAL.fullmatch(path.name)):
            raise UserError(f"{into} holds other files, such as {path}; choose another --sort-into")
    for target, original in wanted.items():
        if target.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(original.resolve(), target)
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            with original.open("rb") as source, atomic(target) as copy:
                shutil.copyfileobj(source, copy)


def _folder_names(classes: list[str]) -> dict[str, str]:
    """Names that lead nowhere else, and that differ on a file system that ignores case."""
    found, used = {}, set()
    for name in sorted(set(classes)):
        safe = re.sub(r'[\x00-\x1f\ud800-\udfff/\\:*?"<>|]|^[. ]|[. ]$', "_", name)
        folder = safe = safe.encode()[:_LONGEST_NAME].decode(errors="ignore")
        for number in itertools.count(2):
            if folder.casefold() not in used:
                break
            folder = f"{safe}-{number}"
        found[name] = folder
        used.add(folder.casefold())
    return found

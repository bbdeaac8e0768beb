"""A finished run beside its data: what the report shows, and what a review applies to."""

import csv
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from fuzzykernels.data.image_set import UNKNOWN, ImageSet
from fuzzykernels.data.record import Facts
from fuzzykernels.data.rounds import handed_on
from fuzzykernels.data.splits import scored_split
from fuzzykernels.errors import UserError
from fuzzykernels.formats import parsing
from fuzzykernels.tables import as_cell, read_csv
from fuzzykernels.trainer.methods import parse_request
from fuzzykernels.trainer.run_data import data_as_started
from fuzzykernels.trainer.run_folder import RunFolder, StoredRun, read_record
from fuzzykernels.trainer.settings import Request


@dataclass(frozen=True)
class FinishedRun:
    """A run's predictions. Each array has an entry for each image of ``data``."""

    folder: RunFolder
    source: str | Path  # the folder or name of the data
    data_name: str  # as it was at training
    data: ImageSet
    settings: Request
    identity: str  # a digest of the weights and the data, which ties a review to this run
    predicted: np.ndarray  # UNKNOWN if the run has no classes
    confidence: np.ndarray
    novelty: np.ndarray  # zeros if it stored none
    cluster: np.ndarray | None
    cluster_confidence: np.ndarray
    cluster_classes: list[int] | None
    cluster_directions: np.ndarray  # each cluster's weights in its head

    @classmethod
    def open(
        cls, path: Path, data: str | Path | None, labels: Path | None, note: Callable[[str], None]
    ) -> Self:
        """``data`` and ``labels`` say where they are, if they have moved.

        Only a run with no record has to read them.
        """
        folder = RunFolder(path)
        folder.require(folder.metrics)
        stored = folder.read_settings()
        source, request = data or stored.data, stored.request
        if folder.record.exists():
            return cls.beside(folder, source, read_record(folder.record), stored)
        request = request if labels is None else parse_request(request.given | {"labels": labels})
        try:
            return cls.beside(
                folder, source, data_as_started(folder, source, request, note), stored
            )
        except UserError as error:
            error.add_note("If the run's images or labels have moved, give --data or --labels")
            raise

    @classmethod
    def beside(
        cls, folder: RunFolder, source: str | Path, data: ImageSet, stored: StoredRun
    ) -> Self:
        """The run in ``folder``, beside the ``data`` that it trained on."""
        digest = hashlib.sha256(stored.fingerprint.encode() + folder.weights.read_bytes())
        tensors, described, heads = folder.read_weights()
        start = described.normal_heads * len(data.classes) + described.clusters * (
            heads.cluster or 0
        )
        directions = tensors["heads.weight"][start : start + described.clusters].numpy()
        numbers = {as_cell(name): number for number, name in enumerate(data.classes)}
        numbers[""] = UNKNOWN
        try:
            by_name = {row["image"]: row for row in read_csv(folder.predictions)}
            rows = [by_name[as_cell(name)] for name in data.names]

            def column(name: str, parse: Callable[[str], Any]) -> np.ndarray:
                return np.array([parse(row[name]) for row in rows])

            predicted = column("predicted", numbers.__getitem__)
            confidence = column("confidence", lambda cell: float(cell or 0))
            novelty = np.array([float(row.get("novelty") or 0) for row in rows])
            cluster, sureness = None, confidence
            if heads.cluster is not None:
                cluster, sureness = column("cluster", int), column("cluster_confidence", float)
        except (KeyError, TypeError, ValueError, csv.Error) as error:
            raise UserError(
                f"{folder.predictions} is damaged, or images were renamed ({error!r})"
            ) from error
        found = (
            predicted,
            confidence,
            novelty,
            cluster,
            sureness,
            heads.cluster_classes,
            directions,
        )
        name, identity = Path(stored.data).name, digest.hexdigest()[:32]
        return cls(folder, source, name, data, stored.request, identity, *found)

    def scored_table(self) -> Path:
        """The file of the predictions that the scores rest on."""
        is_folded = scored_split(self.data) is None and self.folder.out_of_fold.exists()
        return self.folder.out_of_fold if is_folded else self.folder.predictions

    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the images that were scored, and the classes predicted for that."""
        if (split := scored_split(self.data)) is not None:
            rows = self.data.scorable_rows(split).numpy()
            return rows, self.predicted[rows]
        places = {as_cell(name): row for row, name in enumerate(self.data.names)}
        numbers = {as_cell(name): number for number, name in enumerate(self.data.classes)}
        with parsing(path := self.folder.out_of_fold):
            table = read_csv(path) if path.exists() else []
            pairs = [(places[row["image"]], numbers[row["predicted"]]) for row in table]
        rows, predicted = np.array(pairs, int).reshape(-1, 2).T
        return rows, predicted

    def probabilities(self, rows: list[int]) -> np.ndarray:
        """``(rows, classes)``. Runs of earlier releases stored only the largest."""
        found = np.zeros((len(rows), len(self.data.classes)), np.float32)
        if self.data.classes:
            found[np.arange(len(rows)), self.predicted[rows]] = self.confidence[rows]
        if (path := self.folder.probabilities).exists():
            places = {as_cell(self.data.names[row]): place for place, row in enumerate(rows)}
            with parsing(path), path.open(encoding="utf-8-sig", newline="") as file:
                for cells in islice(csv.reader(file), 1, None):
                    if cells[0] in places:
                        found[places[cells[0]]] = cells[1:]
        return found

    @cached_property
    def facts(self) -> list[Facts]:
        """Each image's, as a review finds them."""
        return handed_on(self.data)

    def mapped_class(self, cluster: int) -> str | None:
        """The most common training label in ``cluster``."""
        number = self.cluster_classes[cluster] if self.cluster_classes else UNKNOWN
        return None if number == UNKNOWN else self.data.classes[number]

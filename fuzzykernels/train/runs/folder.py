"""The files of a run: what each holds, and when a folder may be written to."""

import fcntl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn

import fuzzykernels as fk
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.errors import UserError
from fuzzykernels.train.runs import formats as files
from fuzzykernels.train.models.network import Architecture, Network
from fuzzykernels.train.models.prediction import Prediction
from fuzzykernels.train.metrics.scores import ChosenHeads
from fuzzykernels.train.config.settings import Settings

_KEYS_OF_ALL_METRICS = ("method", "backend", "seconds", "split", "accuracy", "macro_f1")
# A run that stores neither trained with these, whatever the defaults are now.
_ENSEMBLING_IF_NOT_STORED = {"align": "none", "unsupervised_weight": 30.0}


class RunFolder:
    """``settings.json`` is written first and ``metrics.json`` marks a finished run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "settings.json"
        self.history = path / "history.csv"
        self.checkpoint = path / "checkpoint.safetensors"
        self.weights = path / "weights.safetensors"
        self.predictions = path / "predictions.csv"
        self.metrics = path / "metrics.json"
        self.report = path / "report.html"
        self.tensorboard = path / "tensorboard"

    def check_unused(self) -> None:
        """Refuse to start a run where it could overwrite anything."""
        if self.metrics.exists():
            raise UserError(f"{self.path} holds a finished run; choose another --out, or delete it")
        if self.settings.exists():
            raise UserError(
                f"{self.path} holds an unfinished run; add --resume, or choose another --out"
            )
        if self.path.exists() and (
            not self.path.is_dir()
            or any(entry.suffix != files.PARTIAL_SUFFIX for entry in self.path.iterdir())
        ):
            raise UserError(f"{self.path} exists and is not an empty folder; choose another --out")

    def require(self, file: Path) -> None:
        """Refuse a folder that lacks ``file``, which the end of a run writes."""
        if not file.is_file():
            state = "unfinished; train on with --resume" if self.settings.exists() else "no run"
            raise UserError(f"{self.path} has no {file.name}: it is {state}")

    def start(self, settings: Settings, data: str, fingerprint: str, labelled: list[int]) -> None:
        """Claim the folder. ``labelled`` has the positions of the images that keep a label."""
        self.check_unused()
        self.path.mkdir(parents=True, exist_ok=True)
        content: dict[str, Any] = {
            "version": fk.__version__,  # It fixes the parts of a recipe that are no setting.
            "data": data,
            "fingerprint": fingerprint,
            "settings": asdict(settings),
        }
        if settings.selection == "typical":  # On another machine, rounding could choose others.
            content["selected"] = labelled
        files.write_json(self.settings, content)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep a second process from resuming a run that is still going."""
        with self.settings.open("rb") as file:
            with suppress(OSError):  # Some network file systems have no locks.
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise UserError(f"another process is training in {self.path}") from None
            yield

    def read_settings(self) -> tuple[dict[str, Any], str]:
        """The settings that the run started with, and the fingerprint of its data."""
        match files.read_json(self.settings):
            case {"settings": dict(settings), "fingerprint": str(fingerprint)}:
                if settings.get("method") == "temporal-ensembling":
                    settings = _ENSEMBLING_IF_NOT_STORED | settings
                return settings, fingerprint
        raise UserError(f"{self.settings} is damaged: it lacks the settings or the fingerprint")

    def read_selected(self) -> list[int] | None:
        """The positions of the images that ``--selection typical`` chose."""
        return files.read_json(self.settings).get("selected")

    def write_history(self, rows: list[dict[str, Any]]) -> None:
        """One row an epoch."""
        header = list(dict.fromkeys(name for row in rows for name in row))
        files.write_csv(self.history, header, ([row.get(name) for name in header] for row in rows))

    def write_weights(self, network: Network, heads: ChosenHeads) -> None:
        """All that predicting on new images needs, in one file."""
        description = {"architecture": asdict(network.architecture), "heads": heads._asdict()}
        files.write_tensors(self.weights, network.state_dict(), description)

    def read_weights(self, backbone: nn.Module | None = None) -> tuple[Network, ChosenHeads]:
        """The final network, on the CPU, with no download."""
        self.require(self.weights)
        tensors, description = files.read_tensors(self.weights)
        network = Network(Architecture(**description["architecture"]), custom=backbone)
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise UserError(f"{self.weights} does not fit the backbone ({error})") from error
        return network.eval(), ChosenHeads(**description["heads"])

    def write_predictions(self, prediction: Prediction, heads: ChosenHeads, data: ImageSet) -> None:
        """One row an image."""
        names = {UNKNOWN: "", **dict(enumerate(data.classes))}
        splits = {split.value: str(split) for split in Split}
        columns = {
            "image": data.names,
            "split": [splits[split] for split in data.splits.tolist()],
            "label": [names[number] for number in data.truth.tolist()],
            **prediction_columns(prediction, heads, data.classes),
        }
        files.write_csv(self.predictions, list(columns), zip(*columns.values(), strict=True))

    def read_metrics(self) -> dict[str, Any]:
        """The scores of a finished run."""
        metrics = files.read_json(self.metrics)
        if missing := [key for key in _KEYS_OF_ALL_METRICS if key not in metrics]:
            raise UserError(f"{self.metrics} is damaged: it lacks {', '.join(missing)}")
        return metrics

    def finish(self, metrics: dict[str, Any]) -> None:
        """Mark the run finished. Only then is its checkpoint of no more use."""
        files.write_json(self.metrics, metrics)
        self.checkpoint.unlink(missing_ok=True)


def prediction_columns(
    prediction: Prediction, heads: ChosenHeads, classes: Sequence[str]
) -> dict[str, list[Any]]:
    """What the chosen heads say. With no classes, the first two columns are empty."""
    normal, cluster = prediction
    empty = [None] * len(normal.output)
    columns: dict[str, list[Any]] = {"predicted": empty, "confidence": empty.copy()}
    if heads.normal is not None:
        columns["predicted"] = [classes[each] for each in normal.output[:, heads.normal].tolist()]
        columns["confidence"] = normal.confidence[:, heads.normal].tolist()
    if heads.cluster is not None:
        columns["cluster"] = cluster.output[:, heads.cluster].tolist()
        columns["cluster_confidence"] = cluster.confidence[:, heads.cluster].tolist()
    return columns

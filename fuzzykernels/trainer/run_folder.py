"""The files of a run: what each holds, and when a folder may be written to."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import fuzzykernels as fk
from fuzzykernels import formats
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.record import Facts, Votes
from fuzzykernels.data.store import blank_store
from fuzzykernels.errors import UserError
from fuzzykernels.features.timm_models import without_folders
from fuzzykernels.files import PARTIAL, locked, remove_partial
from fuzzykernels.graph.novelty import NoveltyMap
from fuzzykernels.tables import read_csv, write_csv
from fuzzykernels.trainer.methods import METHODS, parse_request
from fuzzykernels.trainer.network import Architecture, Network
from fuzzykernels.trainer.prediction import ChosenHeads, Prediction
from fuzzykernels.trainer.score_lines import score_lines
from fuzzykernels.trainer.settings import Request, Settings, as_stored, usual_hidden_width

# What runs were trained with that are older than these settings.
_IF_NOT_STORED = {"image_reader": 1, "input_size": 0, "views": 4, "scoring": "hold-out"}
_IF_NOT_STORED |= {"original_size": False, "chose_augmentation": False}
_NOVELTY = "novelty."
_PLAIN = ("names", "classes", "is_soft", "scores_unlabelled", "scoring", "as_read", "inherited")
_TENSORS = ("splits", "truth", "labels", "fuzzy", "learnt", "groups")
_OF_VOTES = ("rows", "voters", "labels", "weights")


class StoredRun(NamedTuple):
    """What ``settings.json`` holds."""

    request: Request
    data: str  # the folder or name
    fingerprint: str
    selected: list[int] | None  # with no record, the rows that ``--selection typical`` chose


class RunFolder:
    """``settings.json`` marks a run that has started, and ``metrics.json`` a finished one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "settings.json"
        self.record = path / "record.json"
        self.history = path / "history.csv"
        self.checkpoint = path / "checkpoint.safetensors"
        self.weights = path / "weights.safetensors"
        self.predictions = path / "predictions.csv"
        self.probabilities = path / "probabilities.csv"
        self.out_of_fold = path / "cross-validation.csv"
        self.skipped = path / "skipped.csv"
        self.metrics = path / "metrics.json"
        self.report = path / "report.html"
        self.tensorboard = path / "tensorboard"
        self._lock, self._is_claimed = path / ".lock", False

    def check_unused(self) -> None:
        """Refuse to start a run where it could overwrite anything."""
        if self.metrics.exists():
            raise UserError(f"{self.path} holds a finished run; choose another --out, or delete it")
        if self.settings.exists():
            raise UserError(
                f"{self.path} holds an unfinished run; add --resume, or choose another --out"
            )
        names = {each.name for each in self.path.iterdir()} if self.path.is_dir() else set()
        if self._lock.name in names:  # A run was killed as it started.
            names -= {self._lock.name, self.record.name}
        if self.path.is_file() or not all(map(PARTIAL.fullmatch, names)):
            raise UserError(f"{self.path} exists and is not an empty folder; choose another --out")

    def require(self, file: Path) -> None:
        """Refuse a folder that lacks ``file``, which the end of a run writes."""
        if not file.is_file():
            state = "unfinished; train on with --resume" if self.settings.exists() else "no run"
            raise UserError(f"{self.path} has no {file.name}: it is {state}")

    def start(self, settings: Settings, data: str, images: ImageSet) -> None:
        """Write the record and ``settings.json``, in a folder that is claimed."""
        self.check_unused()
        write_record(self.record, images)
        content: dict[str, Any] = {
            "version": fk.__version__,  # It fixes the parts of a recipe that are no setting.
            "data": data,
            "fingerprint": images.fingerprint(),
            "settings": settings.stored(),
        }
        formats.write_json(self.settings, content)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder, and keep a second process from training in it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self._lock, wait=False) as is_ours:
            if is_ours is False:
                raise UserError(f"another process is training in {self.path}")
            if is_ours and not self.metrics.exists():
                tables = self.history, self.predictions, self.probabilities, self.out_of_fold
                for own in (self.checkpoint, self.weights, *tables):
                    remove_partial(own)
            self._is_claimed = True
            yield
        if self.metrics.exists():  # Whoever gets a lock from now on finds the run finished.
            self._lock.unlink(missing_ok=True)

    def give_up(self) -> None:
        """Free the folder for other settings, if it is claimed and nothing has been trained."""
        if self._is_claimed and not (self.checkpoint.exists() or self.metrics.exists()):
            shutil.rmtree(self.tensorboard, ignore_errors=True)
            for own in (self.skipped, self.settings, self.record):
                own.unlink(missing_ok=True)

    def read_settings(self) -> StoredRun:
        """The settings that the run started with, and what identifies its data."""
        content = formats.read_json(self.settings)
        match {"selected": None} | content:
            case {
                "settings": dict(settings),
                "data": str(data),
                "fingerprint": str(fingerprint),
                "selected": list() | None as selected,
            }:
                try:
                    return StoredRun(migrate(settings), data, fingerprint, selected)
                except (UserError, KeyError, TypeError) as error:
                    message = f"{self.settings} is damaged, or is from a later release ({error})"
                    raise UserError(message) from error
        raise UserError(f"{self.settings} is damaged: it lacks the settings or the fingerprint")

    def read_history(self) -> list[dict[str, Any]]:
        """A row for each epoch so far, with the figures that it has."""
        kinds = {"epoch": int, "phase": str}
        with formats.parsing(self.history):
            rows = read_csv(self.history) if self.history.exists() else []
            return [
                {
                    name: kinds.get(name, float)(row[name])
                    for name in (*kinds, *filter(row.get, row))
                }
                for row in rows
            ]

    def write_history(self, rows: list[dict[str, Any]]) -> None:
        """One row an epoch."""
        header = list(dict.fromkeys(name for row in rows for name in row))
        write_csv(self.history, header, ([row.get(name) for name in header] for row in rows))

    def write_weights(self, network: Network, heads: ChosenHeads) -> None:
        """All that predicting on new images needs, in one file."""
        described = network.architecture
        described = replace(described, backbone=without_folders(described.backbone))
        description = {"architecture": asdict(described), "heads": heads._asdict()}
        own = network.novelty._asdict() if network.novelty else {}
        tensors = network.state_dict() | {_NOVELTY + name: each for name, each in own.items()}
        formats.write_tensors(self.weights, tensors, description)

    def read_weights(self) -> tuple[dict[str, Tensor], Architecture, ChosenHeads]:
        """What ``write_weights`` wrote."""
        self.require(self.weights)
        tensors, description = formats.read_tensors(self.weights)
        with formats.parsing(self.weights):
            architecture = Architecture(**description["architecture"])
            return tensors, architecture, ChosenHeads(**description["heads"])

    def read_network(self, backbone: nn.Module | None = None) -> tuple[Network, ChosenHeads]:
        """The final network, on the CPU, with no download."""
        tensors, architecture, heads = self.read_weights()
        network = Network(architecture, custom=backbone)
        if f"{_NOVELTY}values" in tensors:
            with formats.parsing(self.weights):
                network.novelty = NoveltyMap(
                    *(tensors.pop(_NOVELTY + n) for n in NoveltyMap._fields)
                )
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise UserError(f"{self.weights} does not fit the backbone ({error})") from error
        return network.eval(), heads

    def write_predictions(self, prediction: Prediction, heads: ChosenHeads, data: ImageSet) -> None:
        """One row an image."""
        names = {UNKNOWN: "", **dict(enumerate(data.classes))}
        splits = {split.value: str(split) for split in Split}
        known = data.labels.where(
            data.where("is_by_machine") & data.within(Split.TRAIN), data.truth
        )
        columns = {
            "image": data.names,
            "split": [splits[split] for split in data.splits.tolist()],
            "label": [names[number] for number in known.tolist()],
            **prediction_columns(prediction, heads, data.classes),
        }
        write_csv(self.predictions, list(columns), zip(*columns.values(), strict=True))
        if data.classes:
            rows = zip(data.names, probabilities_of(prediction, heads), strict=True)
            header = ["image", *probability_titles(data.classes)]
            write_csv(self.probabilities, header, ([name, *row.tolist()] for name, row in rows))

    def write_out_of_fold(self, rows: Tensor, logits: Tensor, data: ImageSet) -> None:
        """The predictions that a cross-validated score rests on."""
        confidence, predicted = logits.softmax(1).max(1)
        columns = (each.tolist() for each in (rows, data.truth[rows], predicted, confidence))
        table = (
            [data.names[row], data.classes[label], data.classes[guess], sureness]
            for row, label, guess, sureness in sorted(zip(*columns, strict=True))
        )
        write_csv(self.out_of_fold, ["image", "label", "predicted", "confidence"], table)

    def read_metrics(self) -> dict[str, Any]:
        """The scores of a finished run."""
        metrics = formats.read_json(self.metrics)
        with formats.parsing(self.metrics):
            numbers = [metrics["seconds"], metrics.get("overcluster", {}).get("clusters_used", 0)]
            numbers += [score.value for score in score_lines(metrics)]
            texts = [metrics["method"], metrics["backend"], *metrics.get("warnings", [])]
            texts += [score.basis() for score in score_lines(metrics)]
            if not (
                all(isinstance(each, int | float) for each in numbers)
                and all(isinstance(each, str) for each in texts)
                and (metrics["split"] is None) == (metrics["accuracy"] is None)
            ):
                raise ValueError("a value is missing")
        return metrics

    def finish(self, metrics: dict[str, Any]) -> None:
        """Mark the run finished. Only then is its checkpoint of no more use."""
        formats.write_json(self.metrics, metrics)
        self.checkpoint.unlink(missing_ok=True)


def probabilities_of(prediction: Prediction, heads: ChosenHeads) -> Tensor:
    """``(images, classes)``, calibrated."""
    return (prediction.logits / heads.temperature).softmax(1)


def probability_titles(classes: Sequence[str]) -> list[str]:
    """The names of their columns."""
    return [f"p:{name}" for name in classes]


def prediction_columns(
    prediction: Prediction, heads: ChosenHeads, classes: Sequence[str]
) -> dict[str, list[Any]]:
    """What the chosen heads say. With no classes, the first two columns are empty."""
    cluster, empty = prediction.cluster, [None] * len(prediction.logits)
    columns: dict[str, list[Any]] = {"predicted": empty, "confidence": empty.copy()}
    if heads.normal is not None:
        confidence, predicted = probabilities_of(prediction, heads).max(1)
        columns["predicted"] = [classes[each] for each in predicted.tolist()]
        columns["confidence"] = confidence.tolist()
    if heads.cluster is not None:
        columns["cluster"] = cluster.output[:, heads.cluster].tolist()
        columns["cluster_confidence"] = cluster.confidence[:, heads.cluster].tolist()
    columns["novelty"] = prediction.novelty.tolist() or empty.copy()
    return columns


def migrate(stored: dict[str, Any]) -> Request:
    """The stored settings as a request that leaves nothing to a recipe.

    Older releases also stored other methods' settings, as null or as their default.
    """
    recipe = METHODS[stored["method"]]
    request = parse_request(_IF_NOT_STORED | recipe.settings_if_not_stored | as_stored(stored))
    request = request.adding({"hidden_width": usual_hidden_width(stored, request.paper)})
    request.settings()  # It raises if one is missing.
    return request


def write_record(path: Path, data: ImageSet) -> None:
    content: dict[str, Any] = {name: getattr(data, name) for name in (*_PLAIN, "intensity_range")}
    content |= {n: each.tolist() for n in _TENSORS if (each := getattr(data, n)) is not None}
    content |= {
        "shape": data.images.shape[1:],
        "hashes": [each.hex() for each in data.images.hashes],
    }
    content["facts"] = {
        row: {name: value for name, value in each._asdict().items() if value}
        for row, each in data.facts.items()
    }
    if votes := data.cast:
        content["votes"] = {name: getattr(votes, name).tolist() for name in _OF_VOTES}
        content["annotators"] = votes.annotators
    formats.write_json(path, content, indent=None)


def read_record(path: Path) -> ImageSet:
    """With black images that have the true ones' hashes."""
    content = formats.read_json(path)
    with formats.parsing(path):
        known: dict[str, Any] = {name: content[name] for name in _PLAIN}
        known |= {name: tuple(content[name] or ()) or None for name in ("names", "intensity_range")}
        known |= {name: torch.tensor(content[name]) for name in _TENSORS if name in content}
        images = blank_store(len(known["names"]), content["shape"])
        images.hashes = list(map(bytes.fromhex, content["hashes"]))
        known["facts"] = {int(row): Facts(**each) for row, each in content["facts"].items()}
        if votes := content.get("votes"):
            *places, weights = (torch.tensor(votes[name]) for name in _OF_VOTES)
            rows, voters, labels = (each.long() for each in places)
            known["cast"] = Votes(tuple(content["annotators"]), rows, voters, labels, weights)
        known["classes"] = tuple(content["classes"])
        return ImageSet(images, **known)

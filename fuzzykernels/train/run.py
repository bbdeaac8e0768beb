"""A run from start to finish: check, load, train, score, write."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.sources import Source, identify
from fuzzykernels.data.splits import scored_split
from fuzzykernels.errors import UserError
from fuzzykernels.train import assemble
from fuzzykernels.train.loop import Loop
from fuzzykernels.train.network import Network
from fuzzykernels.train.prediction import Prediction, predict
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.run_folder import RunFolder
from fuzzykernels.train.scores import choose_heads, final_scores
from fuzzykernels.train.settings import Settings, flag, parse_settings
from fuzzykernels.train.state import State
from fuzzykernels.train.views import chunks, fixed_view_features

_MAY_CHANGE_ON_RESUME = ("backend", "device")


def run(data: str | Path, out: Path, given: dict[str, Any], resume: bool) -> dict[str, Any]:
    """The work of ``fuzzykernels.train.train``. Nothing is written until the input has passed."""
    started = time.perf_counter()
    folder, progress = RunFolder(out), Progress()
    settings, fingerprint = parse_settings(given), None
    if resume and folder.settings.exists():
        saved, fingerprint = folder.read_settings()
        settings = _resumed_settings(saved, given, out)
    else:
        folder.check_unused()
    device = machine.choose_device(settings.device)
    backend = assemble.choose_backend(settings.backend, device)

    source = identify(data)
    progress.note(f"Reading {data}")
    image_set = assemble.load_data(data, settings, progress.note)
    if fingerprint not in (None, image_set.fingerprint()):
        raise UserError(f"{data} is not the data that {out} started on, so it cannot resume")
    if folder.metrics.exists():
        progress.note(f"{out} is already finished")
        return folder.read_metrics()

    settings = assemble.fill_defaults(settings, source, image_set)
    # A named backend never falls back, so the one in the metrics is the one that served.
    state = assemble.initial_state(image_set, replace(settings, backend=backend), device)
    if fingerprint is None:
        origin = data if source is Source.GENERATED else Path(data).resolve()
        folder.start(settings, str(origin), image_set.fingerprint())
    elif folder.checkpoint.exists():
        state.load(folder.checkpoint)
        progress.note(f"Resuming after epoch {len(state.history)}")
    earlier_seconds = sum(row["seconds"] for row in state.history)
    progress.note(_describe(state, settings, device, backend))

    images, val = image_set.images.to(device), image_set.scorable_rows(Split.VAL)
    with torch.enable_grad():
        Loop(state, images, val.to(device), image_set.truth[val], folder, progress).run()
    scores = _write_results(state, images, image_set, folder, progress)
    facts = {
        "method": settings.method,
        "backend": backend,
        "device": str(device),
        "seconds": round(earlier_seconds + time.perf_counter() - started, 2),
        "split": str(scored_split(image_set)),
    }
    folder.finish(facts | scores)
    return folder.read_metrics()


def _resumed_settings(saved: dict[str, Any], given: dict[str, Any], out: Path) -> Settings:
    changes = {name: given[name] for name in _MAY_CHANGE_ON_RESUME if name in given}
    settings = parse_settings(saved | changes)
    for name, value in given.items():
        if value is not None and value != getattr(settings, name):
            raise UserError(
                f"{flag(name)} is {value}, but {out} started with {getattr(settings, name)}; "
                "resume with that, or choose another --out"
            )
    return settings


def _describe(state: State, settings: Settings, device: torch.device, backend: str) -> str:
    data = state.method.data
    return (
        f"{settings.method}: {len(data.labelled):,} labelled and {len(data.unlabelled):,} "
        f"unlabelled images, {data.classes} classes; backbone {settings.backbone}, "
        f"augmentation {settings.augmentation}, device {device}, backend {backend}"
    )


def _write_results(
    state: State, images: Tensor, data: ImageSet, folder: RunFolder, progress: Progress
) -> dict[str, Any]:
    """Write the weights and the predictions, and return the scores."""
    network, split, seed = state.network, scored_split(data), state.method.settings.seed
    progress.note(f"Predicting {len(images):,} images")
    prediction = _predict_all(network, images, progress)
    heads = choose_heads(prediction, data, network.architecture.clusters)
    folder.write_history(state.history)
    folder.write_weights(network, heads)
    folder.write_predictions(prediction, heads, data)
    scores = final_scores(prediction, heads, data, split, seed)
    if state.lowest_loss_weights:
        network.load_state_dict(state.lowest_loss_weights)
        earlier = final_scores(_predict_all(network, images, progress), heads, data, split, seed)
        scores["lowest_loss"] = {"epoch": state.lowest_loss_epoch(), **earlier}
    return scores


def _predict_all(network: Network, images: Tensor, progress: Progress) -> Prediction:
    pieces = progress.track(chunks(torch.arange(len(images)), images), "Predicting")
    return predict(network, (fixed_view_features(network, images[piece]) for piece in pieces))

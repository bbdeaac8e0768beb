"""A run from start to finish: check, load, train, score, write."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.sources import Source, identify
from fuzzykernels.errors import UserError
from fuzzykernels.train import assemble, recipes
from fuzzykernels.train.backbones import CUSTOM
from fuzzykernels.train.earlier_run import network_settings
from fuzzykernels.train.features import Images
from fuzzykernels.train.finished import FinishedRun
from fuzzykernels.train.loop import Loop
from fuzzykernels.train.network import Network
from fuzzykernels.train.orientation import has_an_up
from fuzzykernels.train.page import write_page
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.results import write_results
from fuzzykernels.train.run_folder import RunFolder
from fuzzykernels.train.settings import Settings, flag, parse_settings, plain
from fuzzykernels.train.state import State

# The data's fingerprint vouches for a label file that has moved.
_MAY_CHANGE_ON_RESUME = ("backend", "device", "labels", "tensorboard")
# A run that stores neither trained with these, whatever the defaults are now.
_ENSEMBLING_IF_NOT_STORED = {"align": "none", "unsupervised_weight": 30.0}


def run(data: str | Path, out: Path, given: dict[str, Any], resume: bool) -> dict[str, Any]:
    """The work of ``fuzzykernels.train.train``. Nothing is written until the input has passed."""
    started = time.perf_counter()
    folder, progress = RunFolder(out), Progress()
    module = given["backbone"] if isinstance(given.get("backbone"), nn.Module) else None
    given = plain(given if module is None else given | {"backbone": CUSTOM})
    settings, stored_fingerprint, selected = parse_settings(given), None, None
    if resume and folder.settings.exists():
        saved, stored_fingerprint = folder.read_settings()
        settings, selected = _resumed_settings(saved, given, out), folder.read_selected()
    else:
        folder.check_unused()
        if settings.start_from is not None:
            inherited = network_settings(Path(settings.start_from), identify(data))
            settings = parse_settings(inherited | given)
    device = machine.choose_device(settings.device)
    backend = assemble.choose_backend(settings.backend, device)

    source = identify(data)
    progress.note(f"Reading {data}")
    for_reading = recipes.before_reading(settings, source)
    image_set = assemble.load_data(data, for_reading, progress.note, selected)
    fingerprint = image_set.fingerprint()
    if stored_fingerprint not in (None, fingerprint):
        raise UserError(f"{data} is not the data that {out} started on, so it cannot resume")
    if folder.metrics.exists():
        progress.note(f"{out} is already finished")
        return folder.read_metrics()

    may_be_upright = source is Source.IMAGE_FOLDER and settings.augmentation is None
    settings = recipes.complete(settings, source, image_set)
    # A named backend never falls back, so the one in the metrics is the one that served.
    served = replace(settings, backend=backend)
    start_from = None if folder.checkpoint.exists() else settings.start_from
    earlier = None if start_from is None else Path(start_from)
    state = assemble.initial_state(image_set, served, device, module, earlier)
    if may_be_upright and settings.pretrained and settings.preset == "default":
        settings = _with_fitting_augmentation(settings, state.network, image_set)
    if stored_fingerprint is None:
        origin = Path(data).resolve() if Path(data).is_dir() else data
        folder.start(settings, str(origin), fingerprint, image_set.labelled_rows().tolist())
    with folder.claimed():
        if folder.checkpoint.exists():
            state.load(folder.checkpoint)
            progress.note(f"Resuming after epoch {len(state.history)}")
        earlier_seconds = sum(row["seconds"] for row in state.history)
        progress.note(_describe(state, settings, device, backend))

        images, val = Images(image_set.images, device), image_set.scorable_rows(Split.VAL)
        loop = Loop(state, images, val, image_set.truth[val], folder, progress)
        board = folder.tensorboard if settings.tensorboard else None
        with torch.enable_grad(), progress.recording(board, state.history):
            loop.run()
        scores = write_results(state, loop.features, image_set, folder, progress)
        facts = {
            "method": settings.method,
            "backend": backend,
            "device": str(device),
            "seconds": round(earlier_seconds + time.perf_counter() - started, 2),
        }
        folder.finish(facts | scores)
        page = write_page(FinishedRun.beside(folder, data, image_set, settings))
        progress.note(f"The report is {page}")
    return folder.read_metrics()


def _with_fitting_augmentation(settings: Settings, network: Network, data: ImageSet) -> Settings:
    if not has_an_up(network, data):
        return settings
    network.architecture = replace(network.architecture, augmentation="mirror")
    return replace(settings, augmentation="mirror")


def _resumed_settings(saved: dict[str, Any], given: dict[str, Any], out: Path) -> Settings:
    changes = {name: given[name] for name in _MAY_CHANGE_ON_RESUME if name in given}
    if saved.get("method") == "temporal-ensembling":
        saved = _ENSEMBLING_IF_NOT_STORED | saved
    settings = parse_settings(saved | changes)
    for name, value in given.items():
        if value != getattr(settings, name):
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

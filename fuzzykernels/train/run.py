"""A run from start to finish: check, load, train, score, write."""

import time
import zlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

import fuzzykernels as fk
from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.sources import Source, identify
from fuzzykernels.errors import UserError
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.page import write_page
from fuzzykernels.train import assemble
from fuzzykernels.train.config import recipes
from fuzzykernels.train.config.settings import PATHS, Settings, flag, parse_settings, plain
from fuzzykernels.train.distributed.context import Team
from fuzzykernels.train.features.computed import Images
from fuzzykernels.train.features.orientation import has_an_up
from fuzzykernels.train.loop import Loop
from fuzzykernels.train.models.backbones import CUSTOM
from fuzzykernels.train.precision import ieee_float32
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.results import write_results
from fuzzykernels.train.runs.folder import RunFolder
from fuzzykernels.train.runs.initial_config import Opening, incidental, open_run
from fuzzykernels.train.steps.state import State


def run(
    data: str | Path, out: Path, given: dict[str, Any], resume: bool, team: Team
) -> dict[str, Any]:
    """The work of ``fuzzykernels.train.train``. Nothing is written until the input has passed."""
    job = _Job(data, RunFolder(out), given, resume, team)
    image_set = job.read_data()
    if (metrics := team.decide(job.stored_metrics)) is not None:
        return metrics
    with machine.made_current(job.device), ieee_float32(job.device):
        return job.train(job.initial_state(image_set), image_set)


class _Job:
    """One process's part in a run. Only the team's leader touches the folder."""

    def __init__(
        self, data: str | Path, folder: RunFolder, given: dict[str, Any], resume: bool, team: Team
    ) -> None:
        self.started = time.perf_counter()
        self.data, self.folder, self.team = data, folder, team
        self.progress = Progress(quiet=not team.leads)
        self.module = given["backbone"] if isinstance(given.get("backbone"), nn.Module) else None
        with team.agreeing():
            given = plain(given if self.module is None else given | {"backbone": CUSTOM})
            parse_settings(given)
        own = {*incidental(given), *PATHS}
        flags = {flag(name): value for name, value in given.items() if name not in own}
        team.require_same({"the release": fk.__version__} | flags)
        self.opening = Opening(*team.decide(lambda: open_run(folder, data, given, resume)))
        with team.agreeing():
            self.settings = parse_settings(self.opening.settings | incidental(given))
            self.device = self._choose_device()
            self.backend = assemble.choose_backend(self.settings.backend, self.device)
            self.source = identify(data)
        team.require_same({"the device": self.device.type, "the backend": self.backend})

    def _choose_device(self) -> torch.device:
        name, local_rank = self.settings.device, self.team.local_rank
        if local_rank and name.startswith("cuda:"):
            raise UserError(
                f"--device is {name!r}, but each process needs a GPU of its own; give --device "
                "cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES"
            )
        return machine.choose_device(name, local_rank)

    def read_data(self) -> ImageSet:
        """The leader goes first: it fills the caches, and rounding could change a selection."""
        team, settings = self.team, recipes.before_reading(self.settings, self.source)
        note, selected, images = self.progress.note, self.opening.selected, None
        note(f"Reading {self.data}")
        with team.agreeing():
            if team.leads:
                images = assemble.load_data(self.data, settings, note, selected)
        if settings.selection == "typical":
            selected = team.exchange(images and images.labelled_rows().tolist())[0]
        images = team.in_turn(
            lambda: images or assemble.load_data(self.data, settings, note, selected)
        )
        self.fingerprint = images.fingerprint()
        team.require_same({"the data's fingerprint": self.fingerprint})
        if self.opening.fingerprint not in (None, self.fingerprint):
            raise UserError(
                f"{self.data} is not the data that {self.folder.path} started on, "
                "so it cannot resume"
            )
        return images

    def stored_metrics(self) -> dict[str, Any] | None:
        """Those of a finished run."""
        if not self.folder.metrics.exists():
            return None
        self.progress.note(f"{self.folder.path} is already finished")
        return self.folder.read_metrics()

    def initial_state(self, images: ImageSet) -> State:
        """Also completes the settings."""
        team, share = self.team, self.team.share(self.device)
        may_be_upright = self.source is Source.IMAGE_FOLDER and self.settings.augmentation is None
        with team.agreeing():
            settings = recipes.complete(self.settings, self.source, images)
            takes_over = team.leads and not self.folder.checkpoint.exists()
            earlier = Path(settings.start_from) if takes_over and settings.start_from else None
            state = assemble.initial_state(
                images, settings, self.device, self.module, earlier, share
            )
        shapes = [tensor.shape for tensor in state.network.state_dict().values()]
        layout = zlib.crc32(repr(shapes).encode())
        team.require_same({"--precision": settings.precision, "the network's layout": layout})
        may_be_upright = may_be_upright and settings.preset == "default"
        network = state.network
        if (
            may_be_upright
            and settings.pretrained
            and team.decide(lambda: has_an_up(network, images))
        ):
            network.architecture = replace(network.architecture, augmentation="mirror")
            settings = replace(settings, augmentation="mirror")
        self.settings = settings
        return state

    def train(self, state: State, images: ImageSet) -> dict[str, Any]:
        """From the checkpoint, if there is one, to the metrics."""
        team, folder, progress = self.team, self.folder, self.progress
        with ExitStack() as held:
            if team.decide(lambda: self._claim(images, held)):
                state.load(folder.checkpoint, team)
                progress.note(f"Resuming after epoch {len(state.history)}")
            self.started -= sum(row["seconds"] for row in state.history)
            progress.note(_describe(state, self.settings, self.device, self.backend))

            pixels, val = Images(images.images, self.device), images.scorable_rows(Split.VAL)
            loop = Loop(state, pixels, val, images.truth[val], folder, progress, team)
            board = folder.tensorboard if self.settings.tensorboard and team.leads else None
            with torch.enable_grad(), progress.recording(board, state.history):
                loop.run()
            served = {name for each in team.exchange(list(state.method.served)) for name in each}
            backend = "+".join(sorted(served)) or self.backend
            return team.decide(lambda: self._finish(loop, images, backend))

    def _claim(self, images: ImageSet, held: ExitStack) -> bool:
        """Whether there is a checkpoint to go on from."""
        if self.opening.fingerprint is None:
            origin = Path(self.data).resolve() if Path(self.data).is_dir() else self.data
            labelled = images.labelled_rows().tolist()
            self.folder.start(self.settings, str(origin), self.fingerprint, labelled)
        held.enter_context(self.folder.claimed())
        return self.folder.checkpoint.exists()

    def _finish(self, loop: Loop, images: ImageSet, backend: str) -> dict[str, Any]:
        scores = write_results(loop.state, loop.features, images, self.folder, self.progress)
        facts = {
            "method": self.settings.method,
            "backend": backend,
            "device": str(self.device),
            "seconds": round(time.perf_counter() - self.started, 2),
        }
        self.folder.finish(facts | scores)
        page = write_page(FinishedRun.beside(self.folder, self.data, images, self.settings))
        self.progress.note(f"The report is {page}")
        return self.folder.read_metrics()


def _describe(state: State, settings: Settings, device: torch.device, backend: str) -> str:
    data, processes = state.method.data, state.method.share.size
    if settings.backend == "auto" and device.type == "cuda":
        backend = "auto"  # It chooses for each loss and size.
    return (
        f"{settings.method}: {len(data.labelled):,} labelled and {len(data.unlabelled):,} "
        f"unlabelled images, {data.classes} classes; backbone {settings.backbone}, "
        f"augmentation {settings.augmentation}, device {device}, backend {backend}"
        + (f", {processes} processes" if processes > 1 else "")
    )

"""A run from start to finish: check, load, train, score, write."""

import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import fuzzykernels as fk
from fuzzykernels import machine
from fuzzykernels.data.image_set import ImageSet, Split
from fuzzykernels.data.packages import require
from fuzzykernels.data.sources import identify, read, write_skipped
from fuzzykernels.errors import UserError
from fuzzykernels.features.computed import Images
from fuzzykernels.features.invariances import Witness
from fuzzykernels.features.settings import check_weights
from fuzzykernels.machine import ieee_float32
from fuzzykernels.options import flag
from fuzzykernels.progress import Progress
from fuzzykernels.trainer import assemble
from fuzzykernels.trainer.distributed.context import DistributedContext
from fuzzykernels.trainer.held_out import Trained
from fuzzykernels.trainer.loop import Loop
from fuzzykernels.trainer.methods import parse_request
from fuzzykernels.trainer.results import write_results
from fuzzykernels.trainer.run_data import InitialConfig, data_as_started, initial_config, load_data
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.trainer.settings import (
    PATHS,
    PER_MACHINE,
    own_backbone,
    resume_overrides,
)
from fuzzykernels.trainer.steps.state import State

ReportWriter = Callable[[RunFolder, str | Path, ImageSet], Path]


class Job:
    """One process's part in a run. Rank 0 alone touches the folder, once the input has passed."""

    def __init__(
        self,
        data: str | Path,
        folder: RunFolder,
        given: dict[str, Any],
        resume: bool,
        context: DistributedContext,
    ) -> None:
        self.started = time.perf_counter()
        self.data, self.folder, self.context = data, folder, context
        self.progress, self.module = Progress(quiet=not context.is_rank0), own_backbone(given)
        with context.sync_errors():
            given = parse_request(given).given
        flags = {flag(name): given[name] for name in given if name not in (*PER_MACHINE, *PATHS)}
        context.require_same({"the release": fk.__version__} | flags)
        config = context.run_on_rank0(lambda: initial_config(folder, data, given, resume))
        self.config = InitialConfig(*config)
        with context.sync_errors():
            self.source = identify(data)
            request = parse_request(self.config.settings | resume_overrides(given))
            self.request = request.opened(data, self.source)
            if request.tensorboard and context.is_rank0:
                require("--tensorboard", "tensorboard")
            self.device = machine.choose_device(request.device, context.local_rank)
            self.backend = assemble.choose_backend(request.backend, self.device)
            if context.is_rank0 and not (self.config.fingerprint or request.start_from):
                check_weights(self.request.given, self.source, request.paper)
        context.require_same({"the device": self.device.type, "the backend": self.backend})

    def run(self, write_report: ReportWriter) -> dict[str, Any]:
        """Train what is left, write the report if there is none, and return the metrics."""
        images = self._read_data()
        if not self.context.run_on_rank0(self._is_finished):
            with machine.made_current(self.device), ieee_float32(self.device), ExitStack() as held:
                try:
                    self._train(images, held)
                except (MemoryError, RuntimeError) as error:
                    if not machine.is_exhausted(error):
                        raise
                    self.folder.give_up()
                    raise UserError(
                        f"{self.device} ran out of memory; {assemble.MEMORY_CURE}"
                    ) from error

        def conclude() -> dict[str, Any]:
            if not self.folder.report.exists():
                self.progress.note(f"The report is {write_report(self.folder, self.data, images)}")
            return self.folder.read_metrics()

        return self.context.run_on_rank0(conclude)

    def _read_data(self) -> ImageSet:
        """Rank 0 draws the splits, as it alone has the run folders."""
        context, request, note, own = self.context, self.request, self.progress.note, None
        note(f"Reading {self.data}")
        with context.sync_errors():
            if context.is_rank0:
                load = (
                    partial(data_as_started, self.folder) if self.config.fingerprint else load_data
                )
                own = load(self.data, request, note)
        if own and context.world_size == 1:
            return own
        drawn = own and [own.before_records, own.scoring, own.splits.tolist(), own.labels.tolist()]
        is_old, scoring, splits, labels = context.all_gather_json(drawn)[0]
        images = context.local_rank0_first(
            lambda: own or read(self.data, replace(request, before_records=is_old), note)
        )
        context.require_same({"the data's fingerprint": images.as_read or images.fingerprint()})
        splits, labels = torch.tensor(splits), torch.tensor(labels)
        return replace(images, scoring=scoring, splits=splits, labels=labels)

    def _is_finished(self) -> bool:
        if is_finished := bool(self.config.fingerprint) and self.folder.metrics.exists():
            self.progress.note(f"{self.folder.path} is already finished")
        return is_finished

    def _initial_state(self, images: ImageSet, pixels: Images) -> State:
        """The network and the method, with completed settings."""
        context, device, request = self.context, self.device, self.request
        shard = context.shard(device)
        witness = None

        def decide() -> dict[str, Any]:
            nonlocal witness
            witness = Witness(images, pixels, request.given, self.source)
            earlier = request.start_from and RunFolder(Path(request.start_from)).read_weights()[0]
            return witness.decisions(self.progress, self.module, earlier or None)

        if not (request.paper or self.config.fingerprint):
            request = request.adding(context.run_on_rank0(decide))
        with context.sync_errors():
            settings = request.completed(self.source, images)
            # A checkpoint overwrites the first weights, and rank 0 sends its own to the others.
            is_first = context.is_rank0 and not self.folder.checkpoint.exists()
            built = witness.backbone_for(settings) if witness else None
            state = assemble.initial_state(
                images, settings, device, self.module, is_first, shard, built
            )
            assemble.check_step_fits(state, device)
        shapes = [tensor.shape for tensor in state.network.state_dict().values()]
        layout = zlib.crc32(repr(shapes).encode())
        context.require_same({"--precision": settings.precision, "the network's layout": layout})
        return state

    def _train(self, images: ImageSet, held: ExitStack) -> None:
        context, folder, progress = self.context, self.folder, self.progress
        pixels = Images(images.images, self.device)
        state = self._initial_state(images, pixels)
        context.run_on_rank0(lambda: self._claim(state, images, held))
        if context.run_on_rank0(self._is_finished):  # by the process that held the lock before
            return
        if context.run_on_rank0(folder.checkpoint.exists):
            state.load(folder.checkpoint, context)
            progress.note(f"Resuming after epoch {len(state.history)}")
        self.started -= sum(row["seconds"] for row in state.history)
        progress.note(self._summary(state))
        if images.classes:
            counts = images.labels[images.labelled_rows()].bincount(minlength=len(images.classes))
            listed = ", ".join(map("{} {:,}".format, map(repr, images.classes), counts.tolist()))
            source = "the label file" if self.request.labels else "the data's own"
            progress.note(f"Classes ({source}), with their training labels: {listed}")

        val = images.scorable_rows(Split.VAL)
        loop = Loop(state, pixels, val, images.truth[val], folder, progress, context)
        board = folder.tensorboard if self.request.tensorboard and context.is_rank0 else None
        with torch.enable_grad(), progress.recording(board, state.history):
            loop.run()
        served = {
            name for each in context.all_gather_json(list(state.method.served)) for name in each
        }
        context.run_on_rank0(lambda: self._finish(loop, images, served))

    def _claim(self, state: State, images: ImageSet, held: ExitStack) -> None:
        held.enter_context(self.folder.claimed())
        if self.config.fingerprint is None:
            origin = Path(self.data).resolve() if Path(self.data).exists() else self.data
            self.folder.start(state.method.settings, str(origin), images)
        write_skipped(self.folder.skipped, images, self.progress.note)

    def _finish(self, loop: Loop, images: ImageSet, served: set[str]) -> None:
        trained = Trained(
            loop.state, loop.features, loop.graphs, images, self.progress, self.module
        )
        scores = write_results(trained, self.folder, self.progress)
        facts = {
            "method": self.request.method,
            "backend": "+".join(sorted(served)) or "reference",  # which is PyTorch's own code
            "device": str(self.device),
            "seconds": round(time.perf_counter() - self.started, 2),
        }
        self.folder.finish(facts | scores)

    def _summary(self, state: State) -> str:
        data, settings = state.method.data, state.method.settings
        processes = self.context.world_size
        # On a GPU, "auto" chooses for each loss and size.
        backend = settings.backend if self.device.type == "cuda" else self.backend
        return (
            f"{settings.method}: {len(data.labelled):,} labelled and {len(data.unlabelled):,} "
            f"unlabelled images, {data.classes} classes; backbone {settings.backbone}, "
            f"augmentation {settings.augmentation}, device {self.device}, backend {backend}"
            + (f", {processes} processes" if processes > 1 else "")
        )

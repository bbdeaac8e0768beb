"""The training loop of every method."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from fuzzykernels.errors import UserError
from fuzzykernels.features.backbones import is_timm
from fuzzykernels.features.cached import CachedFeatures
from fuzzykernels.features.computed import Features, Images
from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.graph.of_images import Graphs
from fuzzykernels.progress import Progress, time_left
from fuzzykernels.scores import classification_scores
from fuzzykernels.seeds import seeded
from fuzzykernels.trainer.distributed.context import DistributedContext
from fuzzykernels.trainer.methods.base import Epoch, Phase
from fuzzykernels.trainer.network import Network
from fuzzykernels.trainer.prediction import best_head, choose
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.trainer.score_lines import describe_epoch
from fuzzykernels.trainer.steps.cuda_graph import CudaGraphStep, graphs_on
from fuzzykernels.trainer.steps.ddp import DdpStep
from fuzzykernels.trainer.steps.eager import Step
from fuzzykernels.trainer.steps.state import State

# Epochs on cached features are far shorter than the writing of a backbone's weights.
_CHECKPOINT_SECONDS = 10.0


@dataclass
class Loop:
    """Trains ``state`` from wherever it stands to the end of its plan."""

    state: State
    images: Images
    val_rows: Tensor
    val_truth: Tensor
    folder: RunFolder | None
    progress: Progress
    context: DistributedContext = field(default_factory=DistributedContext)
    features: Features = field(init=False)
    graphs: Graphs = field(default_factory=Graphs, init=False)
    step: Step = field(init=False)

    def __post_init__(self) -> None:
        self.features = self._computed = Features(self.state.network, self.images)
        self._phase: Phase | None = None
        self._saved = -math.inf
        self._validated = self.val_truth, self.val_truth  # and the latest predictions of them

    @classmethod
    def unrecorded(cls, state: State, images: Images) -> Self:
        """A loop with no validation, folder or output."""
        no_rows = torch.arange(0)
        return cls(state, images, no_rows, no_rows, None, Progress(quiet=True))

    def run(self, track: Callable[..., Iterable[Epoch]] = lambda epochs, *_: epochs) -> None:
        """Train, validate and record each remaining epoch. ``track`` can show them going by.

        Rank 0's network then holds the method's result, and ``features`` is the last epoch's.
        """
        state, context, epochs = self.state, self.context, self.state.method.plan()
        network, method = state.network, state.method
        context.sync_modules(network, method)
        for epoch in track(epochs[len(state.history) :], "Epochs", len(epochs)):
            self._choose_features(epoch)
            started = time.perf_counter()
            with seeded(self.images.device, method.settings.seed, "epoch", epoch.in_run):
                terms = self._train(epoch, f"{epoch.phase.name} {epoch.in_run + 1}/{len(epochs)}")
            with context.sync_errors():
                self._check_finite(epoch, terms)
                row: dict[str, Any] = {
                    "epoch": epoch.in_run + 1,
                    "phase": epoch.phase.name,
                    **terms,
                    **method.weights(epoch),
                    **method.end_epoch(epoch),
                    "learning_rate": self.step.rate,
                    **self._validate(),
                    "seconds": time.perf_counter() - started,
                }
                state.history.append(row)
                if context.is_rank0 and self.folder is not None:
                    self._record(self.folder, row, len(epochs))
            # From the same gradients, unlike processors may round their way to other weights.
            context.sync_modules(state.changing(epoch.phase))
        self._choose_features(epochs[-1])
        if context.is_rank0:
            network.load_state_dict(network.state_dict() | self._result().state_dict())

    def _record(self, folder: RunFolder, row: dict[str, Any], epochs: int) -> None:
        state = self.state
        if state.method.scores_lowest_loss_epoch and state.lowest_loss_epoch() == row["epoch"]:
            weights = state.network.state_dict()
            state.lowest_loss_weights = {name: weights[name].clone() for name in weights}
        if time.perf_counter() - self._saved >= _CHECKPOINT_SECONDS or row["epoch"] == epochs:
            state.save(folder.checkpoint)
            self._saved = time.perf_counter()
        folder.write_history(state.history)
        self.progress.record(row)
        line = describe_epoch(row, epochs, state.network.architecture, *self._validated)
        # A phase's first epoch also builds its graph, so a slow one must not set the pace.
        pace = statistics.median_low(each["seconds"] for each in state.history[-3:])
        left = (epochs - row["epoch"]) * pace
        self.progress.note(line + f"  {time_left(left)}" * (row["epoch"] > 1 and left > 30))

    def _choose_features(self, epoch: Epoch) -> None:
        if not epoch.phase.frozen:
            self.features = self._computed
        elif not isinstance(self.features, CachedFeatures):
            self.features = self._cached(epoch)

    def _cached(self, epoch: Epoch) -> CachedFeatures:
        method, settings = self.state.method, self.state.method.settings
        # Other runs can use the features of a named backbone that nothing has trained.
        is_untouched = all(earlier.phase.frozen for earlier in method.plan()[: epoch.in_run])
        keep = settings.pretrained and is_untouched and is_timm(settings.backbone)
        views = method.reads_strong_views, method.compares_views()
        cache = partial(CachedFeatures, self._computed, settings, self.progress, keep, *views)
        if keep:
            return self.context.local_rank0_first(cache)
        with self.context.sync_errors():
            return cache()

    def graph(self, epoch: Epoch) -> Graph:
        """Of the images that train, as the backbone sees them before ``epoch``."""
        method, features = self.state.method, self.features
        if method.settings.finetune and not (epoch.in_run or epoch.phase.frozen):
            features = self._cached(epoch)  # The baselines read them again.
        is_untrained = method.settings.starts_untrained and not epoch.in_run
        return self.graphs.of(features, method.data.everything, is_untrained)

    def _result(self) -> Network:
        return self.state.method.result(self.state.network, self.features.in_chunks)

    def _train(self, epoch: Epoch, description: str) -> dict[str, float]:
        """One epoch's steps, and the mean of each loss term."""
        method = self.state.method
        if epoch.in_phase == 0:
            self.state.optimiser.state.clear()
            if method.soft is not None and not epoch.in_run:
                self.progress.note("Estimating the distributions of the votes")
                method.soft.learn(self.graph(epoch))
            method.start_phase(epoch, partial(self.graph, epoch))
            self.context.sync_modules(method)
        if (
            epoch.in_phase == 0
            or epoch.phase != self._phase
            or self.features is not self.step.features
        ):
            self.step, self._phase = self._new_step(epoch.phase), epoch.phase
        self.step.start(epoch)
        batches = method.batches(epoch)
        for number, rows in enumerate(self.progress.track(batches, description, len(batches))):
            self.step(rows, number)
        return self.step.means()

    def _new_step(self, phase: Phase) -> Step:
        graphs = graphs_on(self.images.device)
        if self.context.world_size > 1:
            if graphs is not None and self._phase is None:
                self.progress.note("No CUDA graph: the steps of several processes run eagerly")
            return DdpStep(self.state, self.features, phase)
        if graphs is None:
            return Step(self.state, self.features)
        return CudaGraphStep(self.state, self.features, graphs, self.progress.note)

    def _check_finite(self, epoch: Epoch, terms: dict[str, float]) -> None:
        weights = (
            tensor.isfinite().all() for tensor in self.state.changing(epoch.phase).parameters()
        )
        if not (math.isfinite(terms["loss"]) and all(weights)):
            raise UserError(
                f"training diverged in epoch {epoch.in_run + 1} ({epoch.phase.name}): the loss "
                f"({terms['loss']:.3g}) or a weight is not finite. Nothing of that epoch was "
                "saved; try a lower --learning-rate in another --out"
            )

    def _validate(self) -> dict[str, float]:
        if not (len(self.val_rows) and self.context.is_rank0):
            return {}
        network = self._result()
        normal, cluster = choose(network, self.features.of(network).in_chunks(self.val_rows))
        predicted = normal.output[:, best_head(self.val_truth, normal.output)]
        self._validated = self.val_truth, predicted
        scores = classification_scores(self.val_truth, predicted)
        if used := [len(head.unique()) for head in cluster.output.T]:
            scores["clusters_used"] = sum(used) / len(used)
        return {f"val_{name}": score for name, score in scores.items()}

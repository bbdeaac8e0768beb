"""The one training loop."""

import math
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from fuzzykernels.errors import UserError
from fuzzykernels.train.distributed.context import Team
from fuzzykernels.train.features.cached import CachedFeatures
from fuzzykernels.train.features.computed import Features, Images
from fuzzykernels.train.methods.base import Epoch, Method, Phase
from fuzzykernels.train.metrics.scores import best_head, classification_scores
from fuzzykernels.train.models.backbones import CUSTOM
from fuzzykernels.train.models.network import Network
from fuzzykernels.train.models.prediction import choose
from fuzzykernels.train.progress import Progress, describe_epoch
from fuzzykernels.train.runs.folder import RunFolder
from fuzzykernels.train.seeds import seeded
from fuzzykernels.train.steps.cuda_graph import ReplayedStep, graphs_on
from fuzzykernels.train.steps.ddp import SharedStep
from fuzzykernels.train.steps.eager import Step
from fuzzykernels.train.steps.state import State

# Epochs on cached features are far shorter than the writing of a backbone's weights.
_CHECKPOINT_SECONDS = 10.0
_FINETUNE_RATE = 0.1  # of the learning rate, which is set for layers that start at random


def plan(method: Method) -> list[Epoch]:
    """Every epoch of a run. A pretrained backbone is frozen, unless it is fine-tuned."""
    settings = method.settings
    is_published = settings.finetune and settings.follows_foc_paper
    epochs: list[Epoch] = []
    for phase in method.phases():
        if settings.pretrained and not is_published:
            if settings.finetune and phase.name == "main":
                phase = replace(phase, learning_rate=phase.learning_rate * _FINETUNE_RATE)
            else:
                phase = replace(phase, frozen=True)
        first = len(epochs)
        epochs += [Epoch(phase, number, first + number) for number in range(phase.epochs)]
    return epochs


@dataclass
class Loop:
    """Trains ``state`` from wherever it stands to the end of its plan."""

    state: State
    images: Images
    val_rows: Tensor
    val_truth: Tensor
    folder: RunFolder
    progress: Progress
    team: Team = field(default_factory=Team)
    features: Features = field(init=False)
    step: Step = field(init=False)

    def __post_init__(self) -> None:
        self.features = self._computed = Features(self.state.network, self.images)
        self._phase: Phase | None = None
        self._saved = -math.inf

    @classmethod
    def for_timing(cls, state: State, images: Images) -> Self:
        """With no validation rows, folder or output, for a subclass that only takes steps."""
        no_rows = torch.arange(0)
        return cls(state, images, no_rows, no_rows, RunFolder(Path()), Progress(quiet=True))

    def run(self) -> None:
        """Train, validate and record each remaining epoch.

        The leader's network then holds the method's result, and ``features`` is the last epoch's.
        """
        state, team, epochs = self.state, self.team, plan(self.state.method)
        network, method = state.network, state.method
        team.align(network, method)
        for epoch in epochs[len(state.history) :]:
            started = time.perf_counter()
            self._choose_features(epoch, epochs)
            with seeded(self.images.device, method.settings.seed, "epoch", epoch.in_run):
                terms = self._train(epoch, f"{epoch.phase.name} {epoch.in_run + 1}/{len(epochs)}")
            with team.agreeing():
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
                if team.leads:
                    self._record(row, len(epochs))
            # From the same gradients, unlike processors may round their way to other weights.
            trained = [network.hidden, network.heads] if epoch.phase.frozen else [network]
            team.align(*trained, method)
        self._choose_features(epochs[-1], epochs)
        if team.leads:
            network.load_state_dict(network.state_dict() | self._result().state_dict())

    def _record(self, row: dict[str, Any], epochs: int) -> None:
        state = self.state
        if state.method.scores_lowest_loss_epoch and state.lowest_loss_epoch() == row["epoch"]:
            weights = state.network.state_dict()
            state.lowest_loss_weights = {name: weights[name].clone() for name in weights}
        if time.perf_counter() - self._saved >= _CHECKPOINT_SECONDS or row["epoch"] == epochs:
            state.save(self.folder.checkpoint)
            self._saved = time.perf_counter()
        self.folder.write_history(state.history)
        self.progress.record(row)
        self.progress.note(describe_epoch(row, epochs, state.network.architecture))

    def _choose_features(self, epoch: Epoch, epochs: list[Epoch]) -> None:
        if not epoch.phase.frozen:
            self.features = self._computed
        elif not isinstance(self.features, CachedFeatures):
            # Other runs can use the features of a named backbone that nothing has trained.
            is_untouched = all(earlier.phase.frozen for earlier in epochs[: epoch.in_run])
            settings = self.state.method.settings
            keep = bool(settings.pretrained) and is_untouched and settings.backbone != CUSTOM
            strong = self.state.method.reads_strong_views
            cache = partial(CachedFeatures, self.features, self.progress, keep, strong)
            if keep:
                self.features = self.team.in_turn(cache)
            else:
                with self.team.agreeing():
                    self.features = cache()

    def _result(self) -> Network:
        return self.state.method.result(self.state.network, self.features.in_chunks)

    def _train(self, epoch: Epoch, description: str) -> dict[str, float]:
        """One epoch's steps, and the mean of each loss term."""
        method = self.state.method
        if epoch.in_phase == 0:
            self.state.optimiser.state.clear()
            method.start_phase(epoch, self.features.in_chunks)
            self.team.align(method)
        if (
            epoch.in_phase == 0
            or epoch.phase != self._phase
            or self.features is not self.step.features
        ):
            self.step, self._phase = self._new_step(), epoch.phase
        self.step.start(epoch)
        batches = method.batches(epoch)
        for number, rows in enumerate(self.progress.track(batches, description, len(batches))):
            self.step(rows, number)
        return self.step.means()

    def _new_step(self) -> Step:
        graphs = graphs_on(self.images.device)
        if self.team.size > 1:
            if graphs is not None and self._phase is None:
                self.progress.note("No CUDA graph: the steps of several processes run eagerly")
            return SharedStep(self.state, self.features)
        if graphs is None:
            return Step(self.state, self.features)
        return ReplayedStep(self.state, self.features, graphs, self.progress.note)

    def _check_finite(self, epoch: Epoch, terms: dict[str, float]) -> None:
        weights = (tensor.isfinite().all() for tensor in self.state.network.parameters())
        if not (math.isfinite(terms["loss"]) and all(weights)):
            raise UserError(
                f"training diverged in epoch {epoch.in_run + 1} ({epoch.phase.name}): the loss "
                f"({terms['loss']:.3g}) or a weight is not finite. Nothing of that epoch was saved "
                f"in {self.folder.path}; try a lower --learning-rate in another --out"
            )

    def _validate(self) -> dict[str, float]:
        if not (len(self.val_rows) and self.team.leads):
            return {}
        network = self._result()
        normal, cluster = choose(network, self.features.of(network).in_chunks(self.val_rows))
        predicted = normal.output[:, best_head(self.val_truth, normal.output)]
        scores = classification_scores(self.val_truth, predicted)
        if used := [len(head.unique()) for head in cluster.output.T]:
            scores["clusters_used"] = sum(used) / len(used)
        return {f"val_{name}": score for name, score in scores.items()}

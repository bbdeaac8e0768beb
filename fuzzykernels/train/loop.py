"""The one training loop."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fuzzykernels.errors import UserError
from fuzzykernels.train.backbones import is_pretrained
from fuzzykernels.train.methods.base import Epoch, Method
from fuzzykernels.train.network import Logits
from fuzzykernels.train.prediction import predict
from fuzzykernels.train.progress import Progress, describe_epoch
from fuzzykernels.train.run_folder import RunFolder
from fuzzykernels.train.scores import best_head, classification_scores
from fuzzykernels.train.seeds import seeded
from fuzzykernels.train.state import State
from fuzzykernels.train.views import FeatureCache, chunks, fixed_view_features, random_view_features

# Epochs on cached features are far shorter than the writing of a backbone's weights.
_CHECKPOINT_SECONDS = 10.0
_DECAY_SHARE = 0.4  # of a phase, at its end, over which the learning rate falls to 0
_FINETUNE_RATE = 0.1  # of the learning rate, which is set for layers that start at random


def plan(method: Method) -> list[Epoch]:
    """Every epoch of a run. A pretrained backbone is frozen, but for a fine-tuned main phase."""
    settings = method.settings
    epochs: list[Epoch] = []
    for phase in method.phases():
        if is_pretrained(str(settings.backbone)):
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
    images: Tensor
    val_rows: Tensor
    val_truth: Tensor
    folder: RunFolder
    progress: Progress
    _cache: FeatureCache | None = None
    _val_features: list[Tensor] | None = None

    def run(self) -> None:
        """Train, validate and record each remaining epoch."""
        state, epochs = self.state, plan(self.state.method)
        saved = -math.inf
        for epoch in epochs[len(state.history) :]:
            started = time.perf_counter()
            self._prepare(epoch)
            with seeded(self.images.device, state.method.settings.seed, "epoch", epoch.in_run):
                terms = self._train(epoch, f"{epoch.phase.name} {epoch.in_run + 1}/{len(epochs)}")
            self._check_finite(epoch, terms)
            row = {
                "epoch": epoch.in_run + 1,
                "phase": epoch.phase.name,
                **terms,
                **state.method.weights(epoch),
                "learning_rate": state.optimiser.param_groups[0]["lr"],
                **self._validate(epoch),
                "seconds": time.perf_counter() - started,
            }
            state.history.append(row)
            if state.method.scores_lowest_loss_epoch and state.lowest_loss_epoch() == row["epoch"]:
                weights = state.network.state_dict()
                state.lowest_loss_weights = {name: weights[name].clone() for name in weights}
            if time.perf_counter() - saved >= _CHECKPOINT_SECONDS or epoch is epochs[-1]:
                state.save(self.folder.checkpoint)
                saved = time.perf_counter()
            self.folder.write_history(state.history)
            self.progress.note(describe_epoch(row, len(epochs), state.network.architecture))

    def _prepare(self, epoch: Epoch) -> None:
        state = self.state
        if epoch.in_phase == 0:
            state.optimiser.state.clear()
        if not epoch.phase.frozen:
            self._cache = self._val_features = None
        elif self._cache is None:
            rows = torch.cat([state.method.data.labelled, state.method.data.unlabelled])
            self.progress.note(f"Caching the frozen backbone's features of {len(rows):,} images")
            with seeded(self.images.device, state.method.settings.seed, "cache"):
                self._cache = FeatureCache(state.network, self.images, rows, self.progress)

    def _forward(self, rows: Tensor) -> Logits:
        network = self.state.network
        if self._cache is not None:
            return network.logits(self._cache(rows))
        return network.logits(random_view_features(network, self.images[rows]))

    def _train(self, epoch: Epoch, description: str) -> dict[str, float]:
        """The mean of each loss term. No scalar is read until the epoch is over."""
        method, optimiser = self.state.method, self.state.optimiser
        self.state.network.train()
        batches = method.batches(epoch).unbind()
        terms = defaultdict(list)
        for step, batch in enumerate(self.progress.track(batches, description)):
            remaining = 1 - (epoch.in_phase + step / len(batches)) / epoch.phase.epochs
            rate = epoch.phase.learning_rate * min(remaining / _DECAY_SHARE, 1)
            optimiser.param_groups[0]["lr"] = rate
            step_terms = method.loss(self._forward, batch, epoch, step)
            optimiser.zero_grad()
            step_terms["loss"].backward()
            optimiser.step()
            for name, value in step_terms.items():
                terms[name].append(value.detach())
        return {name: torch.stack(values).mean().item() for name, values in terms.items()}

    def _check_finite(self, epoch: Epoch, terms: dict[str, float]) -> None:
        weights = (parameter.isfinite().all() for parameter in self.state.network.parameters())
        if not (math.isfinite(terms["loss"]) and all(weights)):
            raise UserError(
                f"training diverged in epoch {epoch.in_run + 1} ({epoch.phase.name}): the loss "
                f"({terms['loss']:.3g}) or a weight is not finite. Nothing of that epoch was saved "
                f"in {self.folder.path}; try another --seed or --backbone"
            )

    def _validate(self, epoch: Epoch) -> dict[str, float]:
        network = self.state.network
        pieces = chunks(self.val_rows, self.images)
        features = self._val_features or [
            fixed_view_features(network, self.images[piece]) for piece in pieces
        ]
        if epoch.phase.frozen:
            self._val_features = features
        normal, cluster, _ = predict(network, features)
        predicted = normal.output[:, best_head(self.val_truth, normal.output)]
        scores = classification_scores(self.val_truth, predicted)
        if used := [len(head.unique()) for head in cluster.output.T]:
            scores["clusters_used"] = sum(used) / len(used)
        return {f"val_{name}": score for name, score in scores.items()}

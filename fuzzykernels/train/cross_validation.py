"""A score that costs the final model no label: train again without each fold, and predict it."""

from dataclasses import replace

import torch
from torch import nn

from fuzzykernels.data.image_set import UNKNOWN, Split
from fuzzykernels.data.splits import folds
from fuzzykernels.train import assemble
from fuzzykernels.train.held_out import HeldOut, Trained
from fuzzykernels.train.loop import Loop
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.seeds import derive

_FOLDS = 5


def cross_validate(final: Trained, backbone: nn.Module | None) -> HeldOut | None:
    """Where the backbone trains, one fold only. None if no label can be held out."""
    settings, data, images = final.state.method.settings, final.data, final.features.images
    dealt = folds(data, _FOLDS, derive(settings.seed, "folds"))[: _FOLDS if final.is_cheap else 1]
    frozen = final.state.network.backbone if final.is_cheap else None
    is_scorable = data.within(Split.TRAIN, Split.UNLABELED) & (data.truth != UNKNOWN)
    parts = []
    for number, held in enumerate(dealt, 1):
        final.progress.note(f"Cross-validation: training without fold {number} of {len(dealt)}")
        rest = replace(data, labels=data.labels.masked_fill(held, UNKNOWN))
        state = assemble.initial_state(rest, settings, images.device, backbone, frozen=frozen)
        loop = Loop.unrecorded(state, images)
        if final.is_cheap:
            loop.features, loop.graphs = final.features.of(state.network), final.graphs
        with torch.enable_grad():
            loop.run(final.progress.track)
        trained = Trained(state, loop.features, loop.graphs, rest, Progress(quiet=True))
        parts.append(trained.held_out((held & is_scorable).nonzero().flatten()))
    return HeldOut.joined(parts) if parts else None

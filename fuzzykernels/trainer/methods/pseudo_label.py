"""Pseudo-Label (Lee): an unlabelled image's most probable class is taken for its label."""

from torch import Tensor

from fuzzykernels.trainer.methods.base import Epoch, Forward
from fuzzykernels.trainer.methods.semi_supervised import SemiSupervised

_RAMP_START, _RAMP_END = 0.1, 0.6  # of the run; Lee's are epochs 100 and 600


class PseudoLabel(SemiSupervised, name="pseudo-label"):
    """Cross-entropy + α · cross-entropy to the pseudo-labels, each a mean over its own rows."""

    default_weight = 1.0

    def ramp(self, progress: float) -> float:
        return min(max((progress - _RAMP_START) / (_RAMP_END - _RAMP_START), 0), 1)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        logits = forward(batch).normal[:, 0]
        supervised, unlabelled = self.cross_entropy(logits, batch), logits[self.own_labelled :]
        pseudo = self.consistency(unlabelled, unlabelled, kind="pseudo_label")
        return {
            "loss": supervised + self.weight(epoch) * pseudo,
            "cross_entropy": supervised,
            "pseudo_cross_entropy": pseudo,
        }

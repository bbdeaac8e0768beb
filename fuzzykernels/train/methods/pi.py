"""The Π-model (Laine and Aila): two views of an image must get the same probabilities."""

from torch import Tensor

import fuzzykernels as fk
from fuzzykernels.train.methods.base import Epoch, Forward
from fuzzykernels.train.methods.ramps import published_ramp
from fuzzykernels.train.methods.semi_supervised import SemiSupervised


class Pi(SemiSupervised):
    """Cross-entropy of the first view + w · mean((p − p′)²), with gradients through both views."""

    default_weight = 30.0

    def ramp(self, progress: float) -> float:
        return published_ramp(progress)

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        weight = self.weight(epoch)
        logits = forward(batch.repeat(2)).normal[:, 0]
        # The fused loss holds its targets constant, so each view is the other's target. A mean over
        # twice the rows halves the gradient, which twice the weight makes good.
        terms = fk.temporal_ensembling_loss(
            logits,
            logits.detach().softmax(1).roll(len(batch), 0),
            self.labels(batch, len(logits)),
            weight=2 * weight,
            **self.fused("temporal_ensembling_loss", logits),
        )
        return {
            "loss": terms.total - weight * terms.unsupervised.detach(),
            "cross_entropy": terms.supervised,
            "consistency": terms.unsupervised,
        }

"""The Π-model (Laine and Aila): two views of an image must get the same probabilities."""

from torch import Tensor

from fuzzykernels.trainer.methods.base import Epoch, Forward
from fuzzykernels.trainer.methods.semi_supervised import SemiSupervised, published_ramp


class Pi(SemiSupervised, name="pi"):
    """Cross-entropy of the first view + w · mean((p − p′)²), with gradients through both views."""

    default_weight = 30.0

    def ramp(self, progress: float) -> float:
        return published_ramp(progress)

    def compares_views(self) -> bool:
        return True

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        first, second = forward(batch.repeat(2)).normal[:, 0].chunk(2)
        supervised, consistency = self.cross_entropy(first, batch), self.consistency(first, second)
        return {
            "loss": supervised + self.weight(epoch) * consistency,
            "cross_entropy": supervised,
            "consistency": consistency,
        }

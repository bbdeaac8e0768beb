"""FixMatch (Sohn et al.): a confident prediction on a weak view labels a strong view."""

from torch import Tensor

from fuzzykernels.trainer.methods.base import Epoch, Forward
from fuzzykernels.trainer.methods.semi_supervised import SemiSupervised

_THRESHOLD = 0.95


class FixMatch(SemiSupervised, name="fixmatch"):
    """Rows below the threshold add 0 to the unsupervised term, and still count in its mean."""

    default_weight = 1.0
    reads_strong_views = True

    def ramp(self, progress: float) -> float:
        return 1.0  # Few rows pass the threshold at first, which is ramp enough.

    def loss(self, forward: Forward, batch: Tensor, epoch: Epoch, step: int) -> dict[str, Tensor]:
        logits = forward(batch, strong=batch[self.own_labelled :]).normal[:, 0]
        weak, strong = logits[self.own_labelled :].chunk(2)
        confident = (weak.detach().softmax(1).amax(1) >= _THRESHOLD).float()
        supervised = self.cross_entropy(logits, batch)
        pseudo = self.consistency(strong, weak, kind="pseudo_label", threshold=_THRESHOLD)
        return {
            "loss": supervised + self.weight(epoch) * pseudo,
            "cross_entropy": supervised,
            "pseudo_cross_entropy": pseudo,
            "confident_share": self.shard.mean(confident, self.unlabelled_rows),
        }

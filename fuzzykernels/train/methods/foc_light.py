"""FOC-Light: Fuzzy Overclustering with no mutual information, warm-up or repetitions."""

from fuzzykernels.train.methods.base import Epoch, Phase
from fuzzykernels.train.methods.foc import Foc


class FocLight(Foc):
    """Cross-entropy trains the normal heads, and inverse cross-entropy the overclustering ones."""

    default_epochs = 40
    repetitions = 1

    def phases(self) -> list[Phase]:
        return [Phase("main", self.epochs, learning_rate=3e-3)]

    def weights(self, epoch: Epoch) -> dict[str, float]:
        return {"supervised_weight": 1.0, "unsupervised_weight": 0.0}

    def unlabelled_per_batch(self) -> int:
        """None, unless some loss reads them."""
        return super().unlabelled_per_batch() if self.settings.inverse_on_unlabeled else 0

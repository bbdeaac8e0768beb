"""FOC-Light: Fuzzy Overclustering with no mutual information, warm-up or repetitions."""

from typing import Any

from fuzzykernels.train.config.settings import Settings
from fuzzykernels.train.methods.base import Epoch
from fuzzykernels.train.methods.foc import Foc


class FocLight(Foc):
    """Cross-entropy trains the normal heads, and inverse cross-entropy the overclustering ones."""

    @classmethod
    def defaults(cls, settings: Settings, classes: int) -> dict[str, Any]:
        unused = dict.fromkeys(
            ["neighbours", "warm_up", "information_weight", "normal_on_unlabeled"]
        )
        return super().defaults(settings, classes) | unused | {"repetitions": 1}

    def reads_unlabelled(self) -> bool:
        return bool(self.settings.inverse_on_unlabeled)

    def weights(self, epoch: Epoch) -> dict[str, float]:
        return {"supervised_weight": 1.0, "unsupervised_weight": 0.0}

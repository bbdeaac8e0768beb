"""FOC-Light: Fuzzy Overclustering with no mutual information, warm-up or repetitions."""

from dataclasses import dataclass
from typing import Any, ClassVar

from fuzzykernels.train.config.settings import Setup
from fuzzykernels.train.methods.foc import Foc, FocSettings


@dataclass(frozen=True, kw_only=True)
class FocLightSettings(FocSettings):
    """Declared again as constants, these have no flag."""

    neighbours: int = 0
    propagation_weight: float = 0.0
    spectral_weight: float = 0.0
    warm_up: bool = False
    mutual_information: bool = False
    information_weight: float = 0.0
    inverse_cross_entropy: bool = True
    normal_on_unlabeled: bool = False


class FocLight(Foc, name="foc-light"):
    """Cross-entropy trains the normal heads, and inverse cross-entropy the overclustering ones."""

    settings_type = FocLightSettings
    settings_if_not_stored: ClassVar = {}
    needs_labels = True

    @classmethod
    def defaults(cls, setup: Setup) -> dict[str, Any]:
        own = {name: value for name, value in super().defaults(setup).items() if cls.reads(name)}
        is_cheap = setup.has_good_features and not setup.finetune
        return own | {"repetitions": 1} | ({"epochs": 40} if is_cheap else {})

    def reads_unlabelled(self) -> bool:
        return self.settings.inverse_on_unlabeled

"""The Triton backend. This package is itself the ``Kernels`` of ``interface.py``.

docs/triton.md gives each kernel's plan.
"""

from fuzzykernels.backends.triton.ensemble import ensemble_update
from fuzzykernels.backends.triton.finishing import finish
from fuzzykernels.backends.triton.launching import is_interpreted
from fuzzykernels.backends.triton.moving_average import ema
from fuzzykernels.backends.triton.pair_backward import pair_gradients
from fuzzykernels.backends.triton.pair_forward import pair_losses, pair_sums
from fuzzykernels.backends.triton.plans import WIDEST_JOINT
from fuzzykernels.backends.triton.temporal import (
    temporal_gradient,
    temporal_losses,
    temporal_sums,
)

widest_joint = WIDEST_JOINT

__all__ = [
    "ema",
    "ensemble_update",
    "finish",
    "is_interpreted",
    "pair_gradients",
    "pair_losses",
    "pair_sums",
    "temporal_gradient",
    "temporal_losses",
    "temporal_sums",
    "widest_joint",
]

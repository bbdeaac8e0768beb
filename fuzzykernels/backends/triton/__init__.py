"""The Triton backend. This package is itself the ``Kernels`` of ``interface.py``.

docs/triton.md gives each kernel's plan.
"""

from fuzzykernels.backends.triton.ensemble import ensemble_update
from fuzzykernels.backends.triton.finishing import finish
from fuzzykernels.backends.triton.launching import is_interpreted
from fuzzykernels.backends.triton.moving_average import ema
from fuzzykernels.backends.triton.passes import backward, forward, sums
from fuzzykernels.backends.triton.plans import WIDEST_JOINT
from fuzzykernels.backends.triton.window import window_sums

widest_joint = WIDEST_JOINT

__all__ = [
    "backward",
    "ema",
    "ensemble_update",
    "finish",
    "forward",
    "is_interpreted",
    "sums",
    "widest_joint",
    "window_sums",
]

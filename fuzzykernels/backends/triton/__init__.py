"""The Triton backend. This package is itself the ``Kernels`` of ``interface.py``.

docs/triton.md gives each kernel's plan.
"""

from fuzzykernels.backends.triton.kernels.ensemble import ensemble_update
from fuzzykernels.backends.triton.kernels.finishing import finish
from fuzzykernels.backends.triton.kernels.moving_average import ema
from fuzzykernels.backends.triton.kernels.window import window_sums
from fuzzykernels.backends.triton.launching import is_interpreted
from fuzzykernels.backends.triton.passes import backward, forward, kinds, sums, top_classes
from fuzzykernels.backends.triton.plans import WIDEST_JOINT, WIDEST_ROW

widest_joint, widest_row = WIDEST_JOINT, WIDEST_ROW

__all__ = [
    "backward",
    "ema",
    "ensemble_update",
    "finish",
    "forward",
    "is_interpreted",
    "kinds",
    "sums",
    "top_classes",
    "widest_joint",
    "widest_row",
    "window_sums",
]

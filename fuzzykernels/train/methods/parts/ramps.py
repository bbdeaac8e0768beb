"""Schedules for loss weights."""

import math


def ramp_up(progress: float) -> float:
    """Laine and Aila's Gaussian ramp, ``exp(-5 (1 - t)²)``: near 0 at t = 0, and 1 from t = 1."""
    return math.exp(-5 * (1 - min(progress, 1)) ** 2)


def published_ramp(progress: float) -> float:
    """``ramp_up`` over the first 80 of 300 epochs, so far (0 to 1) into a run of any length."""
    return ramp_up(progress * 300 / 80)

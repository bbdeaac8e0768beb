"""One case, measured on every backend beside every peer."""

from collections.abc import Mapping
from typing import Any

import torch

import fuzzykernels as fk
from fuzzykernels.bench import timing
from fuzzykernels.bench.cases import Case, Step
from fuzzykernels.bench.roofline import Roofline

# The per-head loop builds batch × classes² floats a head: 16 GB at the wide shape.
_MOST_OUTER_PRODUCT = 2**26
# Loose, as the peers are not exact. The parity suite holds the real tolerances.
_AGREEMENT = 1e-3


def fused_backends(device: torch.device) -> list[str]:
    """The backends to time: the fused ones, or the reference where there is none."""
    return fk.available_backends(device)[:-1] or ["reference"]


def contenders(case: Case, compiled: bool) -> dict[str, Step]:
    """The steps of a case by name, the backends first."""
    steps = {backend: case.fused(backend) for backend in fused_backends(case.device)}
    steps["eager"] = case.peer(case.loss.batched)
    if compiled:
        # Each shape gets its own kernels, and no limit on recompiling sends one back to eager.
        torch.compiler.reset()
        modes = {"compile": "default"}
        if case.device.type == "cuda":
            modes["compile, reduce-overhead"] = "reduce-overhead"
        for name, mode in modes.items():
            function = torch.compile(case.loss.batched, dynamic=False, fullgraph=True, mode=mode)
            steps[name] = case.peer(function)
    if case.loss.per_head and case.shape[0] * case.shape[-1] ** 2 <= _MOST_OUTER_PRODUCT:
        steps["per-head loop"] = case.peer(case.loss.per_head)
    return steps


def check_agreement(case: Case, steps: Mapping[str, Step]) -> None:
    """Raise unless each step's first call gives the reference's loss and gradients."""
    expected = [tensor.detach() for tensor in case.fused("reference")()]
    for name, step in steps.items():
        for ours, exact in zip(step(), expected, strict=True):
            error, size = (ours.detach() - exact).abs().max(), exact.abs().max()
            if exact.dim() == 0:  # mutual information is a small difference of large entropies
                size = size.clamp(min=0.1)
            if not error <= _AGREEMENT * size:
                raise RuntimeError(
                    f"{case.name} at {case.shape}: {name} is {error:.2g} from the reference, "
                    f"in values up to {size:.2g}"
                )


def compare(case: Case, roofline: Roofline, seconds: float, compiled: bool) -> dict[str, Any]:
    """Check that all contenders agree with the reference, then time them together."""
    steps: dict[str, Any] = contenders(case, compiled)
    check_agreement(case, steps)
    peaks = {name: timing.peak_bytes(step, case.device) for name, step in steps.items()}
    if case.device.type == "cuda":
        for name in [*fused_backends(case.device), "eager", *["compile"] * compiled]:
            steps[f"{name}, graph replay"] = timing.replayed(steps[name])
    timings = timing.interleaved(steps, case.device, seconds)
    return {
        "loss": case.name,
        "shape": list(case.shape),
        "gradient_bytes": case.gradient_bytes,
        "least_bytes": case.least_bytes,
        "roofline_us": round(roofline.least_us(case.least_bytes, case.least_flops), 1),
        "contenders": {
            name: {
                "median_us": round(median, 1),
                "quartiles_us": [round(low, 1), round(high, 1)],
                "peak_bytes": peaks.get(name),
            }
            for name, (median, low, high) in timings.items()
        },
    }

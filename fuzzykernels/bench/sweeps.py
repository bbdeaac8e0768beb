"""Each loss along one axis at a time, beside eager PyTorch, to show its scaling and any cliff."""

from collections.abc import Iterator
from typing import Any

from fuzzykernels.bench import timing
from fuzzykernels.bench.cases import DISTILLATION, LOSSES, Case, Shape
from fuzzykernels.bench.compare import check_agreement, fused_backends, row_of
from fuzzykernels.bench.roofline import Roofline

# Both sides of every size at which the CPU kernels change their way.
_CLASSES = (2, 3, 10, 17, 70, 192, 193, 1000)
_WITH_HEADS = {
    "batch": [(batch, 5, 70) for batch in (8, 128, 1024, 8192, 81_920)],
    "heads": [(390, heads, 60) for heads in (1, 5, 20, 80)],
    "classes": [(1024, 1, classes) for classes in _CLASSES],
}
_WITHOUT_HEADS = {
    "batch": [(batch, 1000) for batch in (8, 64, 512, 4096, 40_960)],
    "classes": [(1024, classes) for classes in _CLASSES],
}
_WITH_PIXELS = {
    "batch": [(batch, 15, 64, 64) for batch in (1, 4, 16)],
    "classes": [(4, classes, 64, 64) for classes in (3, 10, 17, 45)],
}
_LONG_ROWS = [(64, classes) for classes in (2048, 16_384, 131_072)]
_UPSAMPLED = {
    "batch": [(batch, 21, 33, 33, 129, 129) for batch in (1, 4, 16)],
    "classes": [(2, classes, 16, 16, 64, 64) for classes in (2, 10, 150, 1024)],
}
_DISTILLED = {
    "batch": [(batch, 128, 8192) for batch in (8, 64, 512, 4096)],
    "classes": [(512, 128, classes) for classes in (1000, 4096, 32_768)],
}
_AXES: dict[int, Any] = {2: _WITHOUT_HEADS, 3: _WITH_HEADS, 4: _WITH_PIXELS, 6: _UPSAMPLED}


def points(loss: str, quick: bool) -> Iterator[tuple[str, Shape]]:
    """The axis that varies, and the shape."""
    case = LOSSES[loss]
    axes = _DISTILLED if loss == DISTILLATION else _AXES[len(case.shapes[0])]
    if not (case.has_joint or case.stores_no_logits):
        axes = axes | {"long rows": [*map(case.fitted, _LONG_ROWS)]}
    for axis, shapes in axes.items():
        yield from ((axis, shape) for shape in shapes[: 2 if quick else None])


def measure(case: Case, axis: str, roofline: Roofline, seconds: float) -> dict[str, Any]:
    """Eager PyTorch stands in for the reference, whose float64 is slow at the largest sizes."""
    steps = {name: case.fused(name) for name in fused_backends(case.device, case)}
    eager = case.peer(case.loss.batched)
    check_agreement(case, steps, eager)
    timings = timing.interleaved(steps | {"eager": eager}, case.device, seconds, 3)
    return {"axis": axis, **row_of(case, roofline, timings)}

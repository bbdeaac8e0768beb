"""One case, measured on every backend beside every peer."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import torch

import fuzzykernels as fk
from fuzzykernels.bench import peers, timing
from fuzzykernels.bench.cases import DISTILLATION, LOSSES, Case, Shape, Step
from fuzzykernels.bench.timing import Roofline

# The per-head loop builds batch × classes² floats a head: 16 GB at the wide shape.
_MOST_OUTER_PRODUCT = 2**26
# Pixels × classes², beyond which the convolution takes over ten seconds on two cores.
_MOST_CONVOLVED = 2**25
# Loose, as the peers are not exact. The parity suite holds the real tolerances.
_AGREEMENT = 1e-3
_REDUCE_OVERHEAD = "compile, reduce-overhead"
PRODUCTS = "products alone"
_NEVER_REPLAYED = (_REDUCE_OVERHEAD, "per-head loop", "convolution")

# For each contender, a function that makes a new step of it.
Makers = dict[str, Callable[[], Step]]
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


def fused_backends(device: torch.device, case: Case | None = None) -> list[str]:
    """The backends to time: the fused ones, or the reference where there is none."""
    fused = fk.available_backends(device)[:-1]
    if device.type == "cpu":  # a GPU backend runs there only in an interpreter
        fused = [name for name in fused if name == "cpu"]
    return [name for name in fused if not case or case.loss.is_served_by(name)] or ["reference"]


def _graphed_peer(case: Case, compiled: Callable[..., Any]) -> Step:
    """A step of a function that was compiled with reduce-overhead."""
    from torch._functorch import config

    # The first call compiles. Left to itself, it would have the backward pass read an ensemble's
    # targets again from the static state, which the forward pass has updated by then.
    with config.patch(treat_parameters_as_free_to_save=False):
        torch.compiler.cudagraph_mark_step_begin()
        case.peer(compiled, static_state=True)()
    step = case.peer(compiled, static_state=True)

    def iteration() -> Any:
        torch.compiler.cudagraph_mark_step_begin()  # the last call's results may be overwritten
        return step()

    return iteration


def peer_makers(case: Case, compiled: bool) -> Makers:
    """The peers of a case. Those that take seconds to compile or to run come with ``compiled``."""
    makers: Makers = {"eager": partial(case.peer, case.loss.batched)}
    if compiled:
        # Each shape gets its own kernels, and no limit on recompiling sends one back to eager.
        torch.compiler.reset()
        compiler = partial(torch.compile, case.loss.batched, dynamic=False, fullgraph=True)
        makers["compile"] = partial(case.peer, compiler())
        if case.device.type == "cuda":
            graphed = compiler(mode="reduce-overhead")
            makers[_REDUCE_OVERHEAD] = partial(_graphed_peer, case, graphed)
    if case.name == DISTILLATION and hasattr(torch.nn.functional, "linear_cross_entropy"):
        makers["linear_cross_entropy"] = partial(case.peer, peers.linear_cross_entropy)
    if (published := case.loss.published) is None:
        return makers
    if case.loss.ranks == (4,):
        if compiled and math.prod(case.shape) * case.classes <= _MOST_CONVOLVED:
            makers["convolution"] = partial(case.peer, published)
    elif not case.has_pixels and case.shape[0] * case.classes**2 <= _MOST_OUTER_PRODUCT:
        makers["per-head loop"] = partial(case.peer, published)
    return makers


def _all_makers(case: Case, compiled: bool) -> Makers:
    ours: Makers = {name: partial(case.fused, name) for name in fused_backends(case.device, case)}
    return ours | peer_makers(case, compiled)


def contenders(case: Case, compiled: bool) -> dict[str, Step]:
    """The steps of a case by name, the backends first."""
    return {name: make() for name, make in _all_makers(case, compiled).items()}


def check_agreement(case: Case, steps: Mapping[str, Step], reference: Step | None = None) -> None:
    """Raise unless each step's first call gives the reference's loss and gradients."""
    expected = [tensor.detach() for tensor in (reference or case.fused("reference"))()]
    for name, step in steps.items():
        for ours, exact in zip(step(), expected, strict=True):
            error, size = (ours.detach() - exact).abs().max(), exact.abs().max().float()
            limits = torch.finfo(case.dtype)
            if exact.dim() == 0:  # mutual information is a small difference of large entropies
                size = size.clamp(min=0.1)
            if not error <= _AGREEMENT * size + 2 * limits.eps * (size + limits.smallest_normal):
                raise RuntimeError(
                    f"{case.name} at {case.shape}: {name} is {error:.2g} from the reference, "
                    f"in values up to {size:.2g}"
                )


def _raise(name: str, error: Exception) -> None:
    raise error


def compare(case: Case, roofline: Roofline, seconds: float, compiled: bool) -> dict[str, Any]:
    """Check that all contenders agree with the reference, then time them together."""
    return compare_these(case, _all_makers(case, compiled), roofline, seconds)


def compare_these(
    case: Case,
    makers: Makers,
    roofline: Roofline,
    seconds: float,
    on_failure: Callable[[str, Exception], None] = _raise,
) -> dict[str, Any]:
    """``compare`` for chosen contenders. If ``on_failure`` returns, the others go on."""
    steps: dict[str, Callable[[], object]] = {}
    peaks, reference = {}, cache(case.fused("reference"))
    for name, make in makers.items():
        try:
            step = make()
            check_agreement(case, {name: step}, reference)
            for _ in range(timing.WARM_UP_CALLS - 1 if case.device.type == "cuda" else 0):
                step()
            if name != _REDUCE_OVERHEAD:  # its pool is reserved for good, and so never counted
                peaks[name] = timing.peak_bytes(step, case.device)
            steps[name] = step
        except Exception as error:
            on_failure(name, error)
    # Last, as reduce-overhead frees cuBLAS's workspaces when it records, and these graphs use them.
    if case.device.type == "cuda":
        for name in [name for name in steps if name not in _NEVER_REPLAYED]:
            try:
                steps[f"{name}, graph replay"] = timing.Replay(makers[name]())
            except Exception as error:
                on_failure(f"{name}, graph replay", error)
    if case.name == DISTILLATION:
        steps[PRODUCTS] = peers.products_alone(*case.inputs)
    row = row_of(case, roofline, timing.interleaved(steps, case.device, seconds))
    for name, result in row["contenders"].items():
        result["peak_bytes"] = peaks.get(name)
    return row


def row_of(case: Case, roofline: Roofline, timings: Mapping[str, timing.Timing]) -> dict[str, Any]:
    """One of a report's results."""
    return {
        "loss": case.name,
        "shape": list(case.shape),
        "dtype": str(case.dtype).removeprefix("torch."),
        "gradient_bytes": case.gradient_bytes,
        "stores_no_logits": case.loss.stores_no_logits,
        "least_bytes": case.least_bytes,
        "two_pass_bytes": case.two_pass_bytes,
        "least_flops": case.least_flops,
        "roofline_us": round(roofline.least_us(case.least_bytes, case.least_flops), 1),
        "contenders": {name: each.stored() for name, each in timings.items()},
    }


def sweep_points(loss: str, quick: bool) -> Iterator[tuple[str, Shape]]:
    """The axis that varies, and the shape."""
    case = LOSSES[loss]
    axes = _DISTILLED if loss == DISTILLATION else _AXES[len(case.shapes[0])]
    if not (case.has_joint or case.stores_no_logits):
        axes = axes | {"long rows": [*map(case.fitted, _LONG_ROWS)]}
    for axis, shapes in axes.items():
        yield from ((axis, shape) for shape in shapes[: 2 if quick else None])


def measure_sweep(case: Case, axis: str, roofline: Roofline, seconds: float) -> dict[str, Any]:
    """Eager PyTorch stands in for the reference, whose float64 is slow at the largest sizes."""
    steps = {name: case.fused(name) for name in fused_backends(case.device, case)}
    eager = case.peer(case.loss.batched)
    check_agreement(case, steps, eager)
    timings = timing.interleaved(steps | {"eager": eager}, case.device, seconds, 3)
    return {"axis": axis, **row_of(case, roofline, timings)}

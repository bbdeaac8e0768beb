"""How long a call takes, the memory that it needs, and what the hardware would allow."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fuzzykernels import machine
from fuzzykernels.backends import pool

_BURST_SECONDS = 0.01
_LONG_SECONDS = 0.2  # In a step this long, what the caches held before makes no difference.
_VERY_LONG_SECONDS = 3  # And in one this long, neither does a busy moment.
# With reduce-overhead, the first call compiles, the second records and the third replays.
WARM_UP_CALLS = 3


class Timing(NamedTuple):
    """Microseconds a call: the median over rounds, and the quartiles around it."""

    median: float
    low: float
    high: float

    def stored(self) -> dict[str, Any]:
        """The timing as a report holds it."""
        median, low, high = (round(each, 1) for each in self)
        return {"median_us": median, "quartiles_us": [low, high]}


def burst(step: Callable[[], object], calls: int, device: torch.device) -> float:
    """Seconds a call, over so many in a row."""
    machine.wait_for(device)
    start = time.perf_counter()
    for _ in range(calls):
        step()
    machine.wait_for(device)
    return (time.perf_counter() - start) / calls


def interleaved(
    steps: Mapping[str, Callable[[], object]],
    device: torch.device,
    seconds: float,
    fewest_rounds: int = 7,
) -> dict[str, Timing]:
    """Time the steps in turn, a short burst each, so that a busy moment slows them all alike."""
    once, samples = {}, dict[str, list[float]]()
    for name, step in steps.items():
        once[name], samples[name] = burst(step, 1, device), []
        if once[name] < _VERY_LONG_SECONDS:
            once[name] = min(once[name], burst(step, 1, device))
    if min(once.values(), default=0) > _VERY_LONG_SECONDS:
        fewest_rounds = min(fewest_rounds, 3)
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < fewest_rounds or time.perf_counter() < deadline:
        for name, step in steps.items():
            if once[name] < _LONG_SECONDS:
                step()  # The step before has left its own data in the caches and the allocator.
            calls = max(int(_BURST_SECONDS / once[name]), 1)
            samples[name].append(1e6 * burst(step, calls, device))
        rounds += 1
    quartiles = {name: statistics.quantiles(values) for name, values in samples.items()}
    return {name: Timing(median, low, high) for name, (low, median, high) in quartiles.items()}


def peak_bytes(step: Callable[[], object], device: torch.device) -> int:
    """The most tensor memory that a step holds at once, beyond its inputs."""
    if device.type != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    pool.clear()  # or the step would allocate nothing
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # else it logs every start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    results: Any = profile.kineto_results
    changes = [event for event in results.events() if event.name() == "[memory]"]
    held = peak = 0
    for change in sorted(changes, key=lambda event: event.start_ns()):
        held += change.nbytes()
        peak = max(peak, held)
    return peak


class Replay:
    """A step captured as a CUDA graph, which leaves out Python and the launches."""

    def __init__(self, step: Callable[[], object]) -> None:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        self._graph = torch.cuda.CUDAGraph()
        # The outer context gives the caller's stream back even if the capture fails.
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_CALLS):
                step()
            with torch.cuda.graph(self._graph, stream=side):
                step()
        torch.cuda.current_stream().wait_stream(side)
        # The graph holds bare addresses, and the step owns the tensors at them.
        self._step = step

    def __call__(self) -> None:
        self._graph.replay()


class Roofline(NamedTuple):
    """Measured limits of one device."""

    copy_gb_per_s: float
    matmul_gflops: float
    empty_function_us: float

    def stored(self) -> dict[str, float]:
        """The limits as a report holds them."""
        return {name: round(value, 1) for name, value in self._asdict().items()}

    def least_us(self, moved_bytes: int, flops: int) -> float:
        """The time that the tightest of the three limits allows."""
        moving = moved_bytes / (1e3 * self.copy_gb_per_s)
        return max(moving, flops / (1e3 * self.matmul_gflops), self.empty_function_us)


class _Empty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.new_empty(())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return upstream.new_empty(1)


def empty_step(device: torch.device) -> Callable[[], object]:
    """The forward and backward pass of an autograd Function that computes nothing."""
    leaf, upstream = torch.ones(1, device=device, requires_grad=True), torch.ones((), device=device)
    return lambda: torch.autograd.grad(_Empty.apply(leaf), leaf, upstream)


def measure_roofline(device: torch.device, seconds: float) -> Roofline:
    """Time a copy far larger than any cache, a float32 product, and an empty Function."""
    source = torch.ones(2**26, device=device)
    copy = torch.empty_like(source)
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(side, side, device=device)
    product = torch.empty_like(matrix)
    steps = {
        "copy": lambda: copy.copy_(source),
        "product": lambda: torch.mm(matrix, matrix, out=product),
    }
    timings = interleaved(steps, device, seconds)
    # By itself: straight after a copy that empties every cache, it takes up to twice as long.
    timings |= interleaved({"empty": empty_step(device)}, device, seconds / 4)
    return Roofline(
        2 * source.nbytes / timings["copy"].median / 1e3,
        2 * side**3 / timings["product"].median / 1e3,
        timings["empty"].median,
    )

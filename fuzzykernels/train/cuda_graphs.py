"""All that replaying a step asks of CUDA."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

_SYNC_WARNING = "called a synchronizing CUDA operation"


class CudaGraphs:
    """Graphs that share one memory pool, so none may read what another has allocated."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool: Any = None

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """For work before its capture: libraries set up their workspaces for each stream."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)

    def makes_host_wait(self, work: Callable[[], object]) -> bool:
        """Do ``work``, and watch for what would break a capture. A broken one is hard to undo."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode(mode or "warn")
            try:
                work()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return any(_SYNC_WARNING in str(warning.message) for warning in caught or ())

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """A function that does ``work`` again. Capturing does none, and draws no random number."""
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self._device.index]
        before = generator.clone_state()
        gc.collect()  # An old graph that was freed during the capture would break it.
        try:
            # If a capture fails, torch.cuda.graph leaves its stream current; the outer one ends it.
            with self.warming_up(), torch.cuda.graph(graph, self._pool, self._stream):
                work()
        except RuntimeError:
            generator.graphsafe_set_state(before)  # The old state may still think it is capturing.
            raise
        self._pool = graph.pool()
        return graph.replay

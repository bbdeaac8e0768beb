"""All that replaying a step asks of CUDA."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch


@contextmanager
def _syncs_refused() -> Iterator[None]:
    """A host sync raises before it reaches CUDA, where it would invalidate the capture."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class CudaGraphs:
    """Graphs that share one memory pool, so none may read what another has allocated."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """A context for work before its capture: libraries set up workspaces for each stream."""
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        """A function that does ``work`` again. Capturing does none, and draws no random number.

        After a ``RuntimeError``, as from a host sync, the GPU is as it was and takes eager work.
        """
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self._device.index]
        before = generator.clone_state()
        gc.collect()  # An old graph that was freed during the capture would break it.
        try:
            # If a capture fails, torch.cuda.graph leaves its stream current; the outer one ends it.
            with (
                self.warming_up(),
                torch.cuda.graph(graph, self._pool, self._stream),
                _syncs_refused(),
            ):
                work()
        except RuntimeError:
            # Some releases of torch leave the generator and the allocator in a capture that CUDA
            # has invalidated. The others refuse to end it twice.
            generator.graphsafe_set_state(before)
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self._device.index, self._pool)
            raise
        return graph.replay

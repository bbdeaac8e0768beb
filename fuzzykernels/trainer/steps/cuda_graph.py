"""A step that a GPU records once and then replays, with no Python between its kernels."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from fuzzykernels.features.backbones import CUSTOM
from fuzzykernels.features.computed import Features
from fuzzykernels.trainer.methods.base import Epoch
from fuzzykernels.trainer.steps.eager import Step
from fuzzykernels.trainer.steps.state import State

# Of each kind. They are real steps, which make Adam's state, the sums and the compiled kernels.
_WARM_UP_STEPS = 3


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


def graphs_on(device: torch.device) -> CudaGraphs | None:
    """What records steps there, if anything does."""
    return CudaGraphs(device) if device.type == "cuda" else None


class CudaGraphStep(Step):
    """A graph keeps addresses and numbers, so whatever changes within a phase is a fixed tensor.

    It must not outlive its phase, whose start replaces Adam's state.
    """

    def __init__(
        self, state: State, features: Features, graphs: CudaGraphs, note: Callable[[str], None]
    ) -> None:
        super().__init__(state, features)
        self._graphs, self._note = graphs, note
        self._rate, self._weight = (
            torch.zeros((), dtype=torch.float32, device=features.images.device) for _ in range(2)
        )
        self._rows: Tensor | None = None
        self._taken: Counter[int] = Counter()
        self._names: dict[int, list[str]] = {}
        self._replays: dict[int, Callable[[], None]] = {}
        self._is_eager = False

    def start(self, epoch: Epoch) -> None:
        super().start(epoch)
        self._weight.fill_(self.state.method.weights(epoch).get("unsupervised_weight", 0))
        if not self._is_eager and (reason := self._obstacle()):
            self._give_up(reason)

    def _take(self, rows: Tensor, number: int) -> list[str]:
        if self._is_eager:
            return super()._take(rows, number)
        self._rate.fill_(self.rate)
        self._rows = rows.clone() if self._rows is None else self._rows.copy_(rows)
        kind = number % self.state.method.kinds_of_step()
        if kind not in self._replays:
            self._taken[kind] += 1
            if self._taken[kind] <= _WARM_UP_STEPS:
                with self._graphs.warming_up():
                    self._work_in_place(kind)
                return self._names[kind]
            if not self._capture(kind):
                return super()._take(rows, number)
        self._replays[kind]()
        return self._names[kind]

    def _work_in_place(self, kind: int) -> None:
        assert self._rows is not None
        self.state.optimiser.param_groups[0]["lr"] = self._rate
        with self.state.method.reading_weight_from(self._weight):
            self._names[kind] = self._work(self._rows, kind)

    def _capture(self, kind: int) -> bool:
        # Fused Adam computes the same either way, but warns if this is set outside a capture.
        options = self.state.optimiser.param_groups[0]
        options["capturable"] = True
        try:
            self._replays[kind] = self._graphs.capture(lambda: self._work_in_place(kind))
        except RuntimeError as error:
            self._give_up(f"the capture failed ({str(error).partition(chr(10))[0]})")
        finally:
            options["capturable"] = False
        return not self._is_eager

    def _obstacle(self) -> str | None:
        if not self.features.is_resident:
            return "the images or their features are too many to keep on the GPU"
        runs_own = self.state.method.settings.backbone == CUSTOM and not self.epoch.phase.frozen
        if runs_own and not all(map(_is_stock, self.state.network.backbone.modules())):
            return "your module has Python code of its own, which a graph would run only once"
        return None

    def _give_up(self, reason: str) -> None:
        self._is_eager = True
        self._replays.clear()
        self._note(f"No CUDA graph in the {self.epoch.phase.name} phase: {reason}")


def _is_stock(module: nn.Module) -> bool:
    """Whether it is known to keep no count and to draw no random number on the host."""
    hooks = [value for name, value in vars(module).items() if name.endswith("_hooks")]
    is_changed = any(hooks) or "forward" in vars(module)
    return type(module).__module__.startswith(("torch.nn.", "timm.")) and not is_changed

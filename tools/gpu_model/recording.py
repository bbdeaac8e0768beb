"""Runs a benchmark's step on CPU tensors, with each GPU launch traced in its turn."""

import contextlib
import functools
import importlib.util
import os
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fuzzykernels.backends import gpu, native
from fuzzykernels.bench.cases import Case
from fuzzykernels.losses.dispatch import Loss
from tools.gpu_model import sass, sources
from tools.gpu_model.threads import Launch, TraceError
from tools.gpu_model.tracer import SAMPLE_THREADS, Trace, trace

_PRODUCTS = ("mm", "bmm", "addmm", "addmm_", "baddbmm")
# A larger product would take a CPU long, and gives zeros.
_MOST_FLOPS = 10**9
_FORMATS = {"i1": "?", "u1": "?", "i8": "b", "i16": "h", "i32": "i", "i64": "q", "u32": "I"}
_FORMATS |= {"u64": "Q", "fp32": "f", "fp64": "d"}


@dataclass(frozen=True)
class TorchOperation:
    """One of torch's own kernels, such as a wide joint's product."""

    name: str
    bytes: int
    flops: int
    is_narrow: bool = False
    """Whether it multiplies 16-bit factors."""


class Recorder(TorchDispatchMode):
    """Sees every tensor that is made and keeps it, since launches hold only its address."""

    def __init__(self, binaries: Sequence[Path], sample_threads: int) -> None:
        super().__init__()
        self.binaries, self.sample_threads = binaries, sample_threads
        self.storages: dict[int, torch.UntypedStorage] = {}
        self.launches: list[Trace | TorchOperation] = []
        self.emulator: Any = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and importing Dynamo to say so would take seconds."""
        return False

    def keep(self, values: Any) -> list[Tensor]:
        tensors = [each for each in tree_leaves(values) if isinstance(each, Tensor)]
        for storage in (tensor.untyped_storage() for tensor in tensors):
            self.storages[storage.data_ptr()] = storage
        return tensors

    def run(self, launch: Launch) -> None:
        allocations = {start: each.nbytes() for start, each in self.storages.items() if start}
        self.launches.append(trace(launch, allocations, self.sample_threads))

    def run_cuda_launches(self) -> None:
        if self.emulator is None:
            return
        for each in self.emulator.controls.launches:
            name = _symbols(self.emulator.__file__)[each.kernel]
            binary = next((path for path in self.binaries if name in sass.functions(path)), None)
            if binary is None:
                raise TraceError(f"no sm_90 code for {name}; build both modules from one source")
            kernel, grid = sass.load(binary, name), (each.blocks, 1, 1)
            self.run(Launch(kernel, grid, each.threads, each.shared_bytes, each.arguments))
        self.emulator.controls.launches = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if func.namespace == "fuzzykernels":
            raise TraceError(f"the step took the compiled operator {name}, not the eager path")
        self.run_cuda_launches()
        inputs, kwargs = self.keep(args), kwargs or {}
        flops = 2 * inputs[-2].numel() * inputs[-1].shape[-1] if name in _PRODUCTS else 0
        if flops > _MOST_FLOPS:  # The same product, over no terms.
            args = *args[:-2], args[-2][..., :0], args[-1][..., :0, :]
        result = func(*args, **kwargs)
        outputs = self.keep(result)
        if "empty" in name:
            # What an untraced block would have written reads as 0, on every run.
            outputs[0].zero_()
        elif not func.is_view and name not in ("_unsafe_view", "set_", "resize_"):
            touched = {each.data_ptr(): each.nbytes for each in inputs + outputs}
            moved = sum(touched.values()) + outputs[0].nbytes * (
                name[-1] == "_" and name != "copy_"
            )
            is_narrow = bool(flops) and inputs[-1].itemsize == 2
            self.launches.append(TorchOperation(f"torch.{name}", moved, flops, is_narrow))
        return result


@functools.cache
def _emulator() -> Any:
    """The emulated module has the same host code as the real one, and notes each launch."""
    folder = os.environ.get("FK_CHECKED_BUILD", sources.ROOT / "build" / "emulated")
    spec = PathFinder.find_spec("emulated._cuda", [str(folder)])
    if spec is None or spec.loader is None:
        raise TraceError(f"{folder} has no emulated module; run `tests/build.sh emulated`")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def _symbols(library: str) -> dict[int, str]:
    lines = subprocess.check_output(["nm", "-C", "--defined-only", library], text=True).splitlines()
    return {int(address, 16): name for address, _, name in (x.split(" ", 2) for x in lines)}


@contextlib.contextmanager
def idle_cuda(records: bool) -> Iterator[Any]:
    """Within this, ``backend="cuda"`` takes CPU tensors and runs no kernel."""
    module = _emulator()
    controls = module.controls
    controls.runs, controls.records, controls.launches = False, records, []
    try:
        with mock.patch.multiple(native, cuda_module=module, CUDA_PROBLEM=None):
            yield module
    finally:
        controls.runs = controls.records = True


@contextlib.contextmanager
def _cuda(recorder: Recorder) -> Iterator[None]:
    with idle_cuda(records=True) as recorder.emulator:
        yield


def _pack(kinds: Any, arguments: Any, packed: bytearray) -> bytearray:
    """Triton's arguments as a kernel gets them: each at its own alignment."""
    for kind, value in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            _pack(kind, value, packed)
        elif kind != "constexpr":
            value = value.data_ptr() if hasattr(value, "data_ptr") else value
            data = struct.pack("Q" if kind[0] == "*" else _FORMATS[kind], value)
            packed += bytes(-len(packed) % len(data)) + data
    return packed


class _TritonDriver:
    """Stands where Triton's CUDA driver does, so its own JIT specialises and compiles each call."""

    recorder: Recorder | None
    get_current_device = get_current_stream = staticmethod(lambda *_: 0)

    def __init__(self) -> None:
        properties = {"max_shared_mem": 227 << 10, "multiprocessor_count": 132}
        self.utils = SimpleNamespace(
            load_binary=self._load,
            unload_module=lambda _: None,
            get_device_properties=lambda _: properties,
        )

    def get_current_target(self) -> Any:
        return importlib.import_module("triton.backends.compiler").GPUTarget("cuda", 90, 32)

    def _load(self, name: str, cubin: bytes, *_: Any) -> tuple[Any, ...]:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            Path(file.name).write_bytes(cubin)
            kernel = sass.load(Path(file.name), name)
        return kernel, kernel, kernel.registers, kernel.stack_bytes // 4, 1024

    def launcher_cls(self, source: Any, metadata: Any) -> Any:
        def launch(x: int, y: int, z: int, stream: int, kernel: sass.Kernel, *rest: Any) -> None:
            if self.recorder is None:
                return
            arguments = _pack(source.signature.values(), rest[4:], bytearray())
            # Two pointers to scratch memory follow, which these kernels do not use.
            arguments += bytes(24)
            threads = 32 * metadata.num_warps
            if x * y * z:
                self.recorder.run(
                    Launch(kernel, (x, y, z), threads, metadata.shared, bytes(arguments))
                )

        return launch


@contextlib.contextmanager
def idle_triton(recorder: Recorder | None = None) -> Iterator[None]:
    """Within this, ``backend="triton"`` takes CPU tensors, and only a recorder sees a launch."""
    import triton

    # Triton keeps each launcher with its compiled kernel, longer than one recorder lives.
    _TritonDriver.recorder = recorder
    triton.runtime.driver.set_active(_TritonDriver())
    with (
        mock.patch.object(gpu, "problem", lambda *_: None),
        mock.patch.object(torch.cuda, "current_device", lambda: -1),
    ):
        yield


def record(
    case: Case, backend: str, cubins: Sequence[Path] = (), sample_threads: int = SAMPLE_THREADS
) -> tuple[list[Trace | TorchOperation], Sequence[Tensor]]:
    """The launches of one forward and backward pass, and its results as far as blocks ran."""
    installed = [Path(native.cuda_module.__file__)] if native.cuda_module else []
    recorder = Recorder([*cubins, *installed], sample_threads)
    recorder.keep(case.inputs)
    with (
        (_cuda if backend == "cuda" else idle_triton)(recorder),
        recorder,
        # The losses would take the recorder for a compiler, and leave their eager path.
        mock.patch.object(torch._C, "_len_torch_dispatch_stack", lambda: 0),
        # A GPU's values are checked only once.
        mock.patch.object(Loss, "check_values"),
    ):
        step = case.fused(backend)
        recorder.launches.clear()
        results = step()
        recorder.run_cuda_launches()
    return recorder.launches, results

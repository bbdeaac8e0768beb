"""A pretend GPU: CPU memory that answers as ``cuda:0``, and refuses what CUDA would.

It shows nothing of streams, cuDNN or a real capture, and does not look into ``backward``.
"""

import contextlib
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode
from torch.utils._foreach_utils import _group_tensors_by_device_and_dtype
from trainer.recording import RecordedGraphs, tensors_in

from fuzzykernels import backends, machine
from fuzzykernels.trainer import loop

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
_ANSWERS = {Tensor.device.__get__: GPU, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}
_READS = {"item", "tolist", "equal", "__bool__", "__float__", "__index__", "__int__"}
_FROM_PYTHON = {"tensor", "as_tensor", "new_tensor"}
_ON_ANY_DEVICES = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to"}


def _on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _placed(result, on_gpu):
    for tensor in tensors_in(result) if on_gpu else ():
        tensor.untyped_storage().on_gpu = True
    return result


class PretendDevice(TorchFunctionMode):
    """The mark is on a tensor's storage, so that views and parameters share it."""

    sync_debug_mode = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if function in _ANSWERS and _on_gpu(arguments[0]):
            return _ANSWERS[function]
        if name in _ON_ANY_DEVICES:
            return function(*arguments, **options)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *arguments, **options)
        inputs = tensors_in((*arguments, *options.values()))
        on_gpu = any(map(_on_gpu, inputs))
        if on_gpu:
            self._check(name, arguments, inputs)
            on_gpu = name != "copy_" or _on_gpu(arguments[0])
        if options.get("device") is not None:
            on_gpu = torch.device(options["device"]).type == "cuda"
            options["device"] = CPU if on_gpu else options["device"]
        if on_gpu and options.get("generator") is not None:
            raise RuntimeError(f"{name}: expected a 'cuda' generator but found 'cpu'")
        if on_gpu and name in _FROM_PYTHON and not inputs[name == "new_tensor" :]:
            self._wait(name)
        return _placed(function(*arguments, **options), on_gpu)

    def _check(self, name, arguments, inputs):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda:0 tensor to numpy")
        on_host = [tensor for tensor in inputs if not _on_gpu(tensor)]
        if name in _READS or on_host:
            self._wait(name)
        # CUDA takes scalars from the host, and indices into a tensor of its own.
        is_indexed = name in ("__getitem__", "__setitem__") and _on_gpu(arguments[0])
        indices = set(map(id, tensors_in(arguments[1]))) if is_indexed else ()
        if name != "copy_" and any(each.dim() and id(each) not in indices for each in on_host):
            raise RuntimeError(f"{name}: expected all tensors on one device, found cuda:0 and cpu")

    def _move(self, name, tensor, *arguments, copy=False, **options):
        arguments = arguments if name == "to" else [name]
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **options)
        like = tensor if device is None else next(iter(tensors_in(arguments)), None)
        on_gpu = device.type == "cuda" if like is None else _on_gpu(like)
        if moves := on_gpu != _on_gpu(tensor):
            self._wait(name)
        layout = torch.preserve_format if layout is None else layout
        return _placed(tensor.to(dtype=dtype, copy=copy or moves, memory_format=layout), on_gpu)

    def _wait(self, name):
        if self.sync_debug_mode == "error":
            raise RuntimeError(f"{name} makes the host wait for the GPU")


def _grouped_by_device(lists, with_indices=False):
    """Adam sorts its tensors in C++, which sees where they really are."""
    groups = _group_tensors_by_device_and_dtype(lists, with_indices)
    return {(group[0][0][0].device, dtype): group for (_, dtype), group in groups.items()}


@contextlib.contextmanager
def pretend_gpu(patch):
    """A context in which ``--device cuda`` works, on the reference. Yields its steps' graphs."""
    device, graphs, autocast = PretendDevice(), RecordedGraphs(), torch.autocast
    for name, value in {
        "default_generators": [torch.Generator()],
        "device": contextlib.nullcontext,
        "get_device_capability": lambda _: (9, 0),
        "get_device_name": lambda _: "Pretend GPU",
        "get_device_properties": lambda _: SimpleNamespace(total_memory=2**36),
        "get_sync_debug_mode": lambda: device.sync_debug_mode,
        "init": lambda: None,
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda _: (2**36, 2**36),
        "set_sync_debug_mode": lambda mode: setattr(device, "sync_debug_mode", mode),
        "synchronize": lambda _=None: device._wait("synchronize"),
    }.items():
        patch.setattr(torch.cuda, name, value)
    patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    # oneDNN's bfloat16 gradients of very small maps can be NaN.
    patch.setattr(torch.backends.mkldnn, "enabled", False)
    patch.setattr(torch, "autocast", lambda _, *given, **more: autocast("cpu", *given, **more))
    patch.setattr(Optimizer, "_group_tensors_by_device_and_dtype", staticmethod(_grouped_by_device))
    patch.setattr(machine, "devices", lambda: ["cpu", "cuda:0"])
    patch.setattr(backends.gpu, "problem", lambda *_: "the GPU is a pretend one")
    patch.setattr(loop, "graphs_on", lambda where: graphs if where == GPU else None)
    with device:
        yield graphs

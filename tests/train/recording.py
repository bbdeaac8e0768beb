"""What a CUDA graph does, on the CPU: the same operations, on the same memory, with no Python."""

import contextlib

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fuzzykernels.backends import native, values
from fuzzykernels.train import loop
from fuzzykernels.train.features import cached, computed

aten = torch.ops.aten
_INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)


def _tensors(nested):
    return [each for each in tree_leaves(nested) if isinstance(each, torch.Tensor)]


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


def _fault(operation, arguments):
    """What a capture on a GPU would not allow."""
    if operation in _INDEXING:
        has_mask = any(index.dtype == torch.bool for index in _tensors(arguments[1]))
        return "a shape that depends on the data" if has_mask else None
    if torch.Tag.dynamic_output_shape in operation.tags:
        return "a shape that depends on the data"
    if torch.Tag.data_dependent_output in operation.tags:
        return "a read by the host"
    if operation is aten.lift_fresh.default or any(each.is_meta for each in _tensors(arguments)):
        return "a tensor from the host"
    return None


class _Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.earlier, self._known = [], [], set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        if fault := _fault(operation, arguments):
            raise RuntimeError(f"{operation}: {fault}")
        if operation.namespace == "profiler" or torch.Tag.inplace_view in operation.tags:
            return operation(*arguments, **options)
        inputs = _tensors((arguments, options))
        for tensor in inputs:
            if _address(tensor) not in self._known:
                self._known.add(_address(tensor))
                self.earlier.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))
        result = operation(*arguments, **options)
        self._known |= set(map(_address, _tensors(result)))
        # Aliases keep the memory alive, and their shapes as they are now.
        kept = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, options, result))
        self.operations.append((operation, *kept))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, outputs in self.operations:
            results = operation(*arguments, **options)
            for output, result in zip(_tensors(outputs), _tensors(results), strict=True):
                if _address(output) != _address(result):
                    output.copy_(result)


class RecordedGraphs:
    """Stands in for ``CudaGraphs``."""

    def __init__(self):
        self.captures = self.replays = 0

    def warming_up(self):
        return contextlib.nullcontext()

    def capture(self, work):
        # A tensor made with no device would be on the host. Here it is on "meta", which shows.
        recording = _Recording()
        try:
            with torch.random.fork_rng([]), torch.device("meta"), recording:
                work()
        finally:
            for storage, before in recording.earlier:  # A capture executes nothing.
                storage.copy_(before)
        self.captures += 1

        def replay():
            self.replays += 1
            recording.replay()

        return replay


def act_as_a_gpu(patch):
    """Data is resident, torch's own operations do all the work, and steps are recorded."""
    graphs = RecordedGraphs()
    for module in (computed, cached):
        patch.setattr(module, "fits_on", lambda device, size: True)
    patch.setattr(native, "CPU_PROBLEM", "no recording sees its kernels")
    patch.setattr(values, "_readable", lambda tensor: False)
    for kind in nn.Dropout.__subclasses__():  # Ours have a path for the CPU alone.
        patch.setattr(kind, "forward", nn.Dropout.forward)
    patch.setattr(loop, "graphs_on", lambda device: graphs)
    return graphs

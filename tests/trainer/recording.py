"""What a CUDA graph does, on the CPU: the same operations, on the same memory, with no Python."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from fuzzykernels.trainer.steps.cuda_graph import _syncs_refused

aten = torch.ops.aten
_INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)


def tensors_in(nested):
    """In lists and tuples. torch's ``tree_leaves`` would take longer than a small operation."""
    if isinstance(nested, (list, tuple)):
        return [tensor for each in nested for tensor in tensors_in(each)]
    return [nested] if isinstance(nested, torch.Tensor) else []


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


def _fault(operation, arguments):
    """What a capture on a GPU would not allow."""
    if operation in _INDEXING:
        has_mask = any(index.dtype == torch.bool for index in tensors_in(arguments[1]))
        return "a shape that depends on the data" if has_mask else None
    if torch.Tag.dynamic_output_shape in operation.tags:
        return "a shape that depends on the data"
    if torch.Tag.data_dependent_output in operation.tags:
        return "a read by the host"
    if operation is aten.lift_fresh.default:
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
        inputs = tensors_in((*arguments, *options.values()))
        for tensor in inputs:
            if _address(tensor) not in self._known:
                self._known.add(_address(tensor))
                self.earlier.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))
        result = operation(*arguments, **options)
        self._known |= set(map(_address, tensors_in(result)))
        # Aliases keep the memory alive, and their shapes as they are now.
        kept = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, options, result))
        self.operations.append((operation, *kept))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, outputs in self.operations:
            results = operation(*arguments, **options)
            for output, result in zip(tensors_in(outputs), tensors_in(results), strict=True):
                if _address(output) != _address(result):
                    output.copy_(result)


class RecordedGraphs:
    """Stands in for ``CudaGraphs``, on the pretend device."""

    def __init__(self):
        self.captures = self.replays = 0

    def warming_up(self):
        return contextlib.nullcontext()

    def capture(self, work):
        recording = _Recording()
        try:
            with torch.random.fork_rng([]), _syncs_refused(), recording:
                work()
        finally:
            with torch._C.DisableTorchFunction():
                for storage, before in recording.earlier:  # A capture executes nothing.
                    storage.copy_(before)
        self.captures += 1

        def replay():
            self.replays += 1
            with torch._C.DisableTorchFunction():
                recording.replay()

        return replay

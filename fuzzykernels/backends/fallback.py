"""A GPU backend's kernels as ``auto`` runs them: a step that cannot launch goes to another backend.

Triton compiles each kernel at its first launch, so a failure may come as late as ``backward()``, or
inside a compiled graph. Backends share the formats of their steps, so any one can take over there.
Later calls never get this far, since ``auto`` then passes over the backend that failed.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from fuzzykernels.backends import gpu, native
from fuzzykernels.backends.interface import Call, LaunchError

# Each step, and which of its arguments it writes to.
_STEPS: dict[str, Callable[..., object]] = {
    "sums": lambda call, *out: out,
    "finish": lambda call, tallies, joints, out: out,
    "backward": lambda call, given: (given.gradients, given.rows),
    "top_classes": lambda call, confidence: (call.labels, confidence),
    "ensemble_update": lambda call: (call.averages, call.counts),
    "window_sums": lambda call, out: out,
    "ema": lambda *arguments: (),
}


def _tensors(values: object) -> list[Tensor]:
    leaves = tree_leaves(tree_map_only(Call, vars, values))
    return [each for each in leaves if isinstance(each, Tensor)]


def _copied_to_cpu(values: Any) -> Any:
    values = tree_map_only(Call, lambda call: call.replace(**_copied_to_cpu(vars(call))), values)
    return tree_map_only(Tensor, lambda each: each.detach().cpu(), values)


def _forward(name: str, *arguments: Any) -> Any:
    """None leaves the call to the steps."""
    try:
        return None if name in gpu.FAILURES else gpu.kernels(name).forward(*arguments)
    except LaunchError as error:
        gpu.pass_over(name, error)
        return None


def _can_take_over(name: str, arguments: tuple[Any, ...]) -> bool:
    if gpu.problem(name, "cuda", _tensors(arguments)[0].get_device()):
        return False
    return not isinstance(arguments[0], Call) or arguments[0].kind in gpu.kernels(name).kinds


def _step(first: str, step: str, *arguments: Any) -> Any:
    for name in sorted(gpu.NAMES, key=first.__ne__):
        if name in gpu.FAILURES:
            continue
        if name == first or _can_take_over(name, arguments):
            try:
                return getattr(gpu.kernels(name), step)(*arguments)
            except LaunchError as error:
                gpu.pass_over(name, error)
    return _on_the_cpu(step, arguments)


def _on_the_cpu(step: str, arguments: tuple[Any, ...]) -> Any:
    if native.CPU_PROBLEM:
        raise LaunchError(f"no backend is left to finish this call: {gpu.FAILURES}")
    copies = _copied_to_cpu(arguments)
    results = getattr(native.cpu_module, step)(*copies)
    written = _STEPS[step]
    for out, copy in zip(_tensors(written(*arguments)), _tensors(written(*copies)), strict=True):
        out.detach().copy_(copy)
    device = _tensors(arguments)[0].device
    return tree_map_only(Tensor, lambda each: each.to(device), results)


@functools.cache
def kernels(name: str) -> Any:
    """The ``Kernels`` that start with the GPU backend of this name."""
    steps = {step: functools.partial(_step, name, step) for step in _STEPS}
    own = vars(gpu.kernels(name))
    return SimpleNamespace(**own | steps | {"forward": functools.partial(_forward, name)})

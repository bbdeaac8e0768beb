"""Where the parity suite runs. A new backend adds its targets to ``all_targets`` and no tests."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch

import fuzzykernels as fk
from fuzzykernels.backends import native
from parity import emulated, interpreted

_INTERPRETER_SIZES = {"examples": 12, "max_elements": 2**12, "activate": interpreted.activated}

_EMULATOR_SIZES = {"examples": 40, "max_elements": 2**17}

# Triton takes a second for each kernel, and a new shape needs about four. The tests of sizes and
# strides already vary the shape, so generated examples keep to the one that most tests compile.
_COMPILER_SIZES = {"examples": 12, "fixed_shape": True}


@dataclass(frozen=True)
class Target:
    name: str
    backend: str
    device: str = "cpu"
    activate: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext
    # Slow targets, such as interpreters, lower these three.
    examples: int = 60
    max_elements: int = 2**21
    max_classes: int = 4096
    # Whether generated examples all have a Recipe's own heads and classes, and no float16.
    fixed_shape: bool = False
    # False where reading a value would cost a sync: a bad label or index then gives NaN.
    checks_values: bool = True

    @property
    def fused(self):
        return self.backend != "reference"

    def tensor(self, values, **options):
        return torch.tensor(values, device=self.device, **options)

    def rows(self, wanted, row_size):
        """As many of the wanted rows as this target has time for. Small batches stay whole."""
        return min(wanted, max(self.max_elements // row_size, 20))


@contextlib.contextmanager
def _cpu_level(level):
    before = native.cpu_module.set_level(level)
    try:
        yield
    finally:
        native.cpu_module.set_level(before)


def all_targets():
    targets = [Target("reference", "reference")]
    # Triton needs no compiled module, so a GPU check tests it while the package builds.
    for level in native.cpu_module.levels() if native.cpu_module else ():
        targets.append(Target(f"cpu-{level}", "cpu", activate=functools.partial(_cpu_level, level)))
    if torch.cuda.is_available():
        for backend in fk.available_backends("cuda"):
            sizes = _COMPILER_SIZES if backend == "triton" else {}
            targets.append(Target(f"{backend}-gpu", backend, "cuda", checks_values=False, **sizes))
    if "triton" in fk.available_backends("cpu"):
        targets.append(
            Target("triton-interpreted", "triton", checks_values=False, **_INTERPRETER_SIZES)
        )
    for order in emulated.orders():
        activate = functools.partial(emulated.activated, order)
        targets.append(
            Target(f"cuda-{order}", "cuda", "cpu", activate, checks_values=False, **_EMULATOR_SIZES)
        )
    return targets


def select(names):
    """The targets that a comma-separated list names, by their own name or their backend's."""
    targets = all_targets()
    if not names:
        return targets
    wanted = {name.partition("/")[0] for name in names.split(",")}
    known = {name for target in targets for name in (target.name, target.backend)}
    if wanted - known:
        raise pytest.UsageError(f"--targets has {sorted(wanted - known)}; use {sorted(known)}")
    return [target for target in targets if wanted & {target.name, target.backend}]


def thinning(names, target):
    """N if the list has the target as ``name/N``, which asks for one test in N."""
    for name, _, one_in in (each.partition("/") for each in (names or "").split(",")):
        if one_in and name in (target.name, target.backend):
            return int(one_in)
    return 1

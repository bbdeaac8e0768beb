"""The CUDA kernels on the CPU, as `make test` builds them from tests/emulator."""

import contextlib
import functools
import importlib.util
import os
from importlib.machinery import PathFinder
from pathlib import Path
from unittest import mock

from fuzzykernels.backends import native

_BUILD = os.environ.get("FK_CHECKED_BUILD", Path(__file__).parents[2] / "build" / "emulated")


@functools.cache
def module():
    """The emulated module, or None if it has not been built."""
    if (spec := PathFinder.find_spec("emulated._cuda", [str(_BUILD)])) is None:
        return None
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def orders():
    """The orders in which threads can take their turns."""
    return ("ascending", "descending") if module() else ()


@contextlib.contextmanager
def activated(order):
    """Within this, ``backend="cuda"`` takes CPU tensors."""
    module().controls.descending = order == "descending"
    module().controls.launches = []
    with mock.patch.multiple(native, cuda_module=module(), CUDA_PROBLEM=None):
        yield

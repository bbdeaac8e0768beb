"""Triton's interpreter, made quick enough for the parity suite and more like a GPU."""

import contextlib
import dataclasses
import functools
from unittest import mock

import numpy as np


def _exp2_of_a_gpu(builder, x):
    """It flushes subnormal results."""
    return builder.unary_op(x, lambda values: np.exp2(np.where(values < -126, -np.inf, values)))


@contextlib.contextmanager
def planned(**constants):
    """Within this, launches are planned with other constants."""
    from fuzzykernels.backends.triton import plans

    def forget():
        for plan in (plans.row_plan, plans.joint_plan, plans.band_plan):
            plan.cache_clear()

    forget()
    try:
        with mock.patch.multiple(plans, **constants):
            yield
    finally:
        forget()


@contextlib.contextmanager
def with_real_tiles():
    """The interpreter patches the whole language at each launch, and again at each inner call."""
    from triton.language import core
    from triton.runtime import interpreter

    patching_call, patched = interpreter.InterpretedFunction.__call__, set()

    def call(function, *arguments, **options):
        if (package := function.fn.__module__.split(".")[0]) in patched:
            return function.rewrite()(*arguments, **options)
        patched.add(package)
        return patching_call(function, *arguments, **options)

    builder = interpreter.interpreter_builder
    # It works out whether each integer sum overflows, and reads the answer in debug mode only.
    options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    with (
        mock.patch.object(builder, "options", options),
        mock.patch.object(core.block_type, "__init__", _block_types(core.block_type.__init__)),
        mock.patch.object(core.tensor, "__init__", _tensors(core.tensor.__init__)),
        mock.patch.object(interpreter.InterpretedFunction, "__call__", call),
        mock.patch.object(interpreter, "_get_np_dtype", _remembered(interpreter._get_np_dtype)),
        mock.patch.object(interpreter.InterpreterBuilder, "create_exp2", _exp2_of_a_gpu),
    ):
        yield


@functools.cache
def _block_types(initialise):
    """Each operation builds and checks several types anew, of the few that a kernel has."""
    known = {}

    def remembering(self, element_ty, shape):
        key = (element_ty.name, *[getattr(size, "value", size) for size in shape])
        if key not in known:
            initialise(self, element_ty, shape)
            known[key] = vars(self).copy()
        vars(self).update(known[key])

    return remembering


@functools.cache
def _tensors(initialise):
    """All but a tensor's values follow from its type."""
    known = {}

    def remembering(self, handle, type):
        if type.name not in known:
            initialise(self, None, type)
            known[type.name] = vars(self).copy()
        vars(self).update(known[type.name], handle=handle)

    return remembering


@functools.cache
def _remembered(numpy_type):
    scalar_type = functools.cache(numpy_type)
    return lambda kind: np.dtype(np.uint64) if kind.scalar.is_ptr() else scalar_type(kind.scalar)


@contextlib.contextmanager
def activated():
    """Its time goes by the program, so tiles are taller. test_triton.py runs the real ones."""
    with (
        with_real_tiles(),
        planned(
            _tile_rows=lambda lanes, warps: 64 if lanes <= 32 else 16,
            _band_tile=lambda width: (min(width, 256), min(width, 512)),
            _MOST_TALLIES=3,
            _ONE_WAVE=2,
            _ENOUGH_JOINTS=12,
        ),
    ):
        yield

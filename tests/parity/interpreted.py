"""Triton's interpreter, made quick enough for the parity suite and more like a GPU."""

import contextlib
import dataclasses
import functools
from unittest import mock

import numpy as np


def _exp2_of_a_gpu(builder, x):
    """It flushes subnormal results."""
    return builder.unary_op(x, lambda values: np.exp2(np.where(values < -126, -np.inf, values)))


def _cut(values, bits):
    """Rounded toward zero, to so many bits of float64's fraction."""
    return (values.astype(np.float64).view(np.int64) & -(1 << 52 - bits)).view(np.float64)


@functools.cache
def _dot_of_a_gpu(exact_dot):
    """In TF32 it has an A100's rounding, as tests/emulator/fibers.cpp describes it."""

    def dot(builder, left, right, sums, precision, *rest):
        result = exact_dot(builder, left, right, sums, precision, *rest)
        if precision.name == "IEEE":
            return result
        a, b, total = _cut(left.data, 10).T, _cut(right.data, 10), sums.data[None]
        used = np.flatnonzero((a.any(1) & b.any(1)).reshape(-1, 4).any(1))
        for first in 4 * used:
            terms = np.concatenate(
                [total, a[first : first + 4, :, None] * b[first : first + 4, None]]
            )
            unit = np.maximum(_cut(abs(terms).max(0), 0) * 2.0**-24, 1e-300)
            total = _cut(np.trunc(terms / unit).sum(0, keepdims=True) * unit, 23)
        np.copyto(result.data, total[0], where=np.isfinite(result.data))
        return result

    return dot


@contextlib.contextmanager
def planned(**constants):
    """Within this, launches are planned with other constants."""
    from fuzzykernels.backends.triton import plans

    def forget():
        for plan in (plans.row_plan, plans.joint_plan):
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
        mock.patch.object(type(builder), "create_dot", _dot_of_a_gpu(type(builder).create_dot)),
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
    from fuzzykernels.backends.triton.kernels import finishing

    with (
        with_real_tiles(),
        planned(
            _tile_rows=lambda lanes, warps: 64 if lanes <= 32 else 16,
            _MOST_TALLIES=3,
            _ONE_WAVE=2,
            _ENOUGH_WARPS=24,
        ),
        mock.patch.multiple(finishing, NARROW=(128, 2, 4096), WIDE=(256, 1, 65536)),
    ):
        yield

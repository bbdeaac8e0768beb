"""A fixed sample of parity that reaches every loss and every kernel, in float32 and bfloat16.

It has the parity suite's oracle and tolerances. Arguments: the backend, which share, of how many.
"""

import sys
from functools import partial
from typing import Any

import torch
from losses import test_positions, test_pseudo_labels, test_radius  # type: ignore[import-not-found]
from parity import (  # type: ignore[import-not-found]
    cases,
    distillation,
    losses,
    targets,
    tolerances,
    upsampling,
)

import fuzzykernels as fk
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, Checks, run_checks, serving, share_of
from tools.gpu_check.workers.sweep import in_place_of_auto

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
_EVERY_LOSS = (*losses.PAIRS, losses.TEMPORAL, losses.ENSEMBLE, *losses.DIVERGENCES, losses.EMA)
# Rows, heads and classes. The batches lie on both sides of 512, where a batch changes kernels.
_ROWS = {
    (515, 5, 70): _EVERY_LOSS,
    (37, 5, 10): (losses.INVERSE, losses.OVERCLUSTERING, losses.ENSEMBLE, losses.PSEUDO_LABEL),
    (37, 1, 1000): (losses.INVERSE, losses.OVERCLUSTERING, losses.TEMPORAL),
    (5, 1, 9001): (losses.INVERSE, losses.TEMPORAL, losses.KL),
}
_OVER_PIXELS = (losses.INVERSE, losses.OVERCLUSTERING, losses.TEMPORAL, losses.KL)
_IMAGES, _CLASSES, _SIDES = 2, 15, (19, 23)
_INTERPRETED_SHARES = 17  # of which a rehearsal runs the first, which has no wide joint


def target_of(backend: str) -> Any:
    """The parity suite's description of a backend. Only an interpreter gets fewer rows."""
    most = 2**12 if REHEARSAL and backend == "triton" else 2**30
    return targets.Target(backend, backend, str(DEVICE), max_elements=most)


def _rows(target: Any, loss: Any, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    case = cases.Recipe(*shape, dtype).build(loss, target)
    losses.check(loss, case, target)
    if loss is not losses.EMA:  # With an upstream of 1, the forward pass's gradients are kept.
        losses.check(loss, case, target, test_positions.one)


def _pixels(target: Any, loss: Any, dtype: torch.dtype) -> None:
    recipe = cases.Recipe(classes=_CLASSES, dtype=dtype)
    test_positions.check(loss, target, (_IMAGES, *_SIDES), recipe, ("contiguous",) * 4)


def _radius(target: Any, per_shift: bool, dtype: torch.dtype) -> None:
    views = test_radius.images(target, (_IMAGES, _CLASSES, *_SIDES), dtype=dtype)
    test_radius.check(target, views, 2, per_shift)


def _high_floor(target: Any, dtype: torch.dtype) -> None:
    def loss(x: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
        return [fk.compat.IID_loss(x, y, EPS=0.01)[0]]

    recipe = cases.Recipe(37, None, 10, dtype, counted=None, from_logits=False)
    views = recipe.build(losses.INFORMATION, target).views
    with in_place_of_auto(target.backend):
        (value,), gradients = losses.differentiate(loss, views)
    (exact,), slopes = losses.differentiate(loss, [view.cpu().double() for view in views])
    tolerances.assert_within(value, tolerances.information_value(exact), "the loss")
    bounds = tolerances.information_gradients(slopes, recipe.rows)
    for gradient, bound in zip(gradients, bounds, strict=True):
        tolerances.assert_within(gradient, bound, "a gradient")


def _top_classes(target: Any, classes: int, dtype: torch.dtype) -> None:
    test_pseudo_labels.check(cases.Recipe(5, 1, classes, dtype), target)


def _distilled(target: Any, classes: int, pairs: int | None, dtype: torch.dtype) -> None:
    distillation.check(distillation.Heads(5, classes, pairs, dtype), target)


def _upsampled(target: Any, check: Any, classes: int, dtype: torch.dtype) -> None:
    small, full = ((2, 3), (5, 7)) if REHEARSAL else ((19, 23), (75, 131))
    check(upsampling.Images((_IMAGES, classes, *small), full, dtype=dtype), target)


def checks(backend: str, type_name: str) -> Checks:
    """The sample in one type."""
    target, calls = target_of(backend), dict[str, Any]()
    for shape, group in _ROWS.items():
        size = "×".join(map(str, shape))
        calls |= {f"{loss.label} {size}": partial(_rows, target, loss, shape) for loss in group}
    calls |= {f"{loss.label} of pixels": partial(_pixels, target, loss) for loss in _OVER_PIXELS}
    calls["a radius"] = partial(_radius, target, False)
    calls["a joint for each shift"] = partial(_radius, target, True)
    calls["a high floor"] = partial(_high_floor, target)
    for classes, pairs in ((70, None), (9001, 20)):
        calls[f"pseudo_labels of {classes}"] = partial(_top_classes, target, classes)
        calls[f"linear_distillation_loss of {classes}"] = partial(
            _distilled, target, classes, pairs
        )
    for classes in (21, 150) if backend != "cuda" else ():
        calls[f"upsampled loss of {classes}"] = partial(
            _upsampled, target, upsampling.check_loss, classes
        )
        calls[f"upsampled labels of {classes}"] = partial(
            _upsampled, target, upsampling.check_top_classes, classes
        )
    return {f"{name} {type_name}": partial(call, DTYPES[type_name]) for name, call in calls.items()}


def main(name: str, share: str, shares: str) -> None:
    # New tensors then start as NaN, so that an unwritten element shows.
    torch.use_deterministic_algorithms(True, warn_only=True)
    backend = serving(name)
    whole = {title: call for each in DTYPES for title, call in checks(backend, each).items()}
    if REHEARSAL and backend == "triton":
        share, shares = "0", str(_INTERPRETED_SHARES)
    run_checks(share_of(whole, share, shares))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Small calls that reach every kernel, for compute-sanitizer.

Arguments: the backend, which share of the calls, of how many.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

import fuzzykernels as fk
from fuzzykernels import backends
from fuzzykernels.bench.cases import DISTILLATION, LOSSES, Case
from fuzzykernels.losses.dispatch import DECLARED, PASSED
from tools.gpu_check.workers.common import DEVICE, run_checks, serving, share_of

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
LAYOUTS = ("dense", "misaligned", "strided")
# On both sides of 512, where a batch changes kernels. Odd, so that the last block is ragged.
ROWS = (37, 515)

# The most classes of a plan of csrc/cuda/plan.cuh: each number of slots in a joint's four lanes,
# in a warp and in a block, and ten slots in each smaller number of lanes. Then streamed rows.
_WIDEST_JOINT, _STREAMED = 128, 4200
_CUDA_WIDTHS = sorted(
    {slots * lanes for slots in (6, 10, 18, 22, 32) for lanes in (4, 32, 128)}
    | {10 * lanes for lanes in (1, 2, 8, 16)}
    | {_STREAMED}
)
# Triton compiles at run time, so it gets a narrow joint, a tiled one, a wide one and long rows.
_TRITON_WIDTHS = (10, 72, 304, 2112, _STREAMED)
_WIDTHS_WITH_OPTIONS = _TRITON_WIDTHS[:3]
_COSTLY_JOINT = 1100  # classes, from which a joint has over a million entries
_MANY_ELEMENTS = 2**18  # from which a row has fewer lanes
_HEADS = 3


class Variant(NamedTuple):
    """The inputs of one call."""

    rows: int
    classes: int
    dtype: torch.dtype
    layout: str

    def laid_out(self, tensor: Tensor) -> Tensor:
        """A leaf that ends where its memory does, so that a read past its end shows."""
        if not tensor.is_floating_point():
            return tensor
        if self.layout == "strided":
            room = tensor.new_empty(tensor.shape[::-1]).permute(*range(tensor.dim())[::-1])
        else:
            start = int(self.layout == "misaligned")
            room = tensor.new_empty(start + tensor.numel())[start:].view(tensor.shape)
        return room.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)

    def probabilities(self, *heads: int) -> Tensor:
        values = torch.rand(self.rows, *heads, self.classes, device=DEVICE) / self.classes
        return self.laid_out(values.to(self.dtype).requires_grad_())


def _backward(*outputs: Tensor) -> None:
    torch.autograd.backward(outputs, [torch.rand_like(output) for output in outputs])


def _loss(name: str, variant: Variant, backend: str) -> None:
    loss, (rows, classes, dtype, layout) = LOSSES[name], variant
    heads = [_HEADS if classes < 300 else 1] * (len(loss.shapes[0]) - 2)
    inputs = [*map(variant.laid_out, Case(name, (rows, *heads, classes), DEVICE, dtype).inputs)]
    function: Callable[..., object] = partial(loss.fused, backend=backend)
    if name == "TemporalEnsemble":
        function = fk.TemporalEnsemble(int(inputs[1].max()) + 1, classes, backend=backend)
        function.to(DEVICE).counts[::2] = 1

    def outputs() -> Sequence[Tensor]:
        results = function(*inputs)
        return results if isinstance(results, tuple) else [torch.as_tensor(results)]

    if "x" not in loss.inputs:
        outputs()
        return
    _backward(*outputs())
    if layout == "dense":
        # With an upstream gradient of 1, those that the forward pass wrote are kept.
        (first := outputs()[0]).backward(torch.ones_like(first))
        with torch.no_grad():
            outputs()


def _distilled(variant: Variant, backend: str) -> None:
    weight, features = variant.probabilities().T, variant.probabilities()[:, :5].T
    center, pairs = weight[:, 0], torch.arange(40, device=DEVICE).view(20, 2) % len(features)
    for given in (None, pairs):
        layers = features, weight, features, weight
        _backward(fk.linear_distillation_loss(*layers, center=center, pairs=given, backend=backend))


def _options(variant: Variant, backend: str) -> None:
    """Masks, probabilities, mixed types, and the results that the defaults do not ask for."""
    x, y = variant.probabilities(2), variant.probabilities(2)
    counts = torch.arange(1, variant.rows + 1, device=DEVICE)
    mask = counts % 3 > 0
    for function in (fk.inverse_cross_entropy, fk.mutual_information_loss):
        _backward(function(x, y, mask=mask, reduction="none", from_logits=False, backend=backend))
    _backward(fk.mutual_information_loss(x, y, marginal_weight=1.5, backend=backend))
    _backward(fk.joint_distribution(x, y, mask=mask, backend=backend))
    _backward(*fk.ema_update(x, y, step=counts, backend=backend))
    logits, labels = variant.probabilities(), counts % 3 - 1
    _backward(
        *fk.temporal_ensembling_loss(logits, logits.detach().float(), labels, backend=backend)
    )


def _pixels(variant: Variant, backend: str) -> None:
    """Planes with a ragged last tile, windows past the image's edges, and weights."""
    shape = (2, min(variant.classes, _WIDEST_JOINT), 11, 13 if variant.rows > 512 else 67)
    x, y = (
        variant.laid_out(torch.rand(shape, device=DEVICE, dtype=variant.dtype).requires_grad_())
        for _ in "xy"
    )
    labels = torch.randint_like(x[:, 0], -1, 2, dtype=torch.int64)
    given: dict[str, Any] = {"mask": labels != 0, "class_dim": 1, "backend": backend}
    weights: dict[str, Any] = {"sample_weight": x[:, 0].detach(), "class_weight": y[0, :, 0, 0]}
    for declared in DECLARED.values():
        if weights.keys() <= set(declared.fields) and declared.has_rows:
            other = labels if "labels" in declared.fields else y
            _backward(getattr(fk, declared.name)(x, other, **weights, **given))
    if backend != "cuda":
        small = variant.laid_out(x[..., :3, :5])
        upsampled = partial(fk.cross_entropy, upsample="bilinear", reduction="none")
        _backward(upsampled(small, labels, label_smoothing=0.1, **weights, **given))
        fk.pseudo_labels(small, size=shape[2:], align_corners=True, class_dim=1, backend=backend)
    half = torch.full((), 0.5, device=DEVICE)
    _backward(fk.consistency_loss(x, y, temperature=half, reduction="none", **given))
    _backward(*fk.overclustering_loss(x, y, x, **given))
    _backward(*fk.temporal_ensembling_loss(x, y.detach(), labels, **given))
    for radius, per_shift in ((1, True), (2, False), (12, False)):
        _backward(fk.mutual_information_loss(x, y, radius=radius, per_shift=per_shift, **given))


@contextmanager
def in_place_of_auto(backend: str) -> Iterator[None]:
    """For ``IID_loss``, which alone sets the logarithms' floor, and takes no ``backend``."""
    with (
        mock.patch.object(backends, "choose", lambda *_: backend),
        mock.patch.dict(PASSED, clear=True),
    ):
        yield


def _high_floor(variant: Variant, backend: str) -> None:
    views = variant.probabilities(), variant.probabilities()
    with in_place_of_auto(backend):
        _backward(*fk.compat.IID_loss(*views, 1.5, EPS=0.01))


def _bad_rows(variant: Variant, backend: str) -> None:
    """Duplicates, and labels and indices out of range, which must touch no memory."""
    logits, index = variant.probabilities(), torch.arange(variant.rows, device=DEVICE) % 5
    labels = index.clone()
    if backend != "cpu":  # which refuses them
        index[0], index[1], labels[2] = -1, 5, variant.classes
    ensemble = fk.TemporalEnsemble(5, variant.classes, average="logits", backend=backend)
    for _ in range(2):
        _backward(*ensemble.to(DEVICE)(logits, index, labels))
    _backward(*fk.classification_loss(logits, logits, labels, backend=backend))
    _backward(fk.cross_entropy(logits, labels, class_weight=logits[0], backend=backend))


def _variants(width: int, count: int, turn: int) -> list[Variant]:
    """``count`` of the 9 pairs of type and layout, of which any three in a row have every type.

    Rows take turns, and so do the width itself and the odd number of classes below it.
    """
    return [
        Variant(
            ROWS[at % 2], width - (at // 2 % 3 > 0), DTYPES[at % 3], LAYOUTS[(at + at // 3) % 3]
        )
        for at in range(turn, turn + count)
    ]


def planned(name: str) -> Iterator[tuple[str, int, list[Variant]]]:
    """Each kind of call at each width, with its variants, for the GPU backend ``name``."""
    widths = _CUDA_WIDTHS if name == "cuda" else _TRITON_WIDTHS
    for (turn, width), (number, kind) in itertools.product(enumerate(widths), enumerate(_KINDS)):
        has_joint = kind in LOSSES and LOSSES[kind].has_joint
        if has_joint and width == _STREAMED:
            continue
        if (
            kind in LOSSES
            or (kind, width) == ("distilled", _STREAMED)
            or width in _WIDTHS_WITH_OPTIONS
        ):
            count = 1 if name == "triton" else 3 if has_joint and width > _COSTLY_JOINT else 9
            variants = _variants(width, count, turn + number)
            if name == "cuda" and kind in LOSSES and width <= _WIDEST_JOINT:
                rows = 2 * (_MANY_ELEMENTS // (2 * _HEADS * (width - 1))) + 3
                variants.append(variants[0]._replace(rows=rows))
            yield kind, width, variants


_KINDS: dict[str, Callable[[Variant, str], None]] = {
    **{
        loss: partial(_loss, loss)
        for loss in LOSSES
        if min(LOSSES[loss].ranks) < 4 and loss != DISTILLATION
    },
    "distilled": _distilled,
    "pixels": _pixels,
    "options": _options,
    "high floor": _high_floor,
    "bad rows": _bad_rows,
}


def calls(name: str, backend: str) -> dict[str, Callable[[], None]]:
    """The sweep for the GPU backend ``name``, as ``backend`` runs it."""

    def call(kind: str, variants: list[Variant]) -> None:
        for variant in variants:
            _KINDS[kind](variant, backend)

    return {
        f"{name}: {kind}, up to {width} classes": partial(call, kind, variants)
        for kind, width, variants in planned(name)
    }


def main(name: str, share: str, shares: str) -> None:
    # A new process would not be under the sanitizer.
    run_checks(share_of(calls(name, serving(name)), share, shares), restart=False)


if __name__ == "__main__":
    main(*sys.argv[1:])

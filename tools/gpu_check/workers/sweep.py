"""Small calls that reach every kernel, for compute-sanitizer. Arguments: the order, the backend.

Sizes are odd, so that every kernel has a last block that is only partly filled.
"""

import sys
from collections.abc import Callable
from functools import partial
from unittest import mock

import torch
from torch import Tensor

import fuzzykernels as fk
from fuzzykernels.backends import gpu
from fuzzykernels.bench.cases import LOSSES, Case
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, run_checks, serving

# Rows and classes: one for each width that the CUDA kernels are compiled for. Triton compiles at
# run time, so it gets one narrow joint, one tiled, one that goes to cuBLAS, and the widest rows.
_SIZES = {
    "cuda": ((37, 7), (301, 7), (37, 19), (37, 41), (301, 70), (37, 101), (19, 301), (3, 2101)),
    "triton": ((37, 7), (301, 70), (19, 301), (3, 2101)),
}


def _loss(name: str, rows: int, classes: int, backend: str) -> None:
    heads = [3 if classes < 1000 else 1] * (len(LOSSES[name].shapes[0]) - 2)
    Case(name, (rows, *heads, classes), DEVICE).fused(backend)()


def _backward(*outputs: Tensor) -> None:
    torch.autograd.backward(outputs, [torch.rand_like(output) for output in outputs])


def _options(rows: int, classes: int, backend: str) -> None:
    """Masks, probabilities, 16 bits, strides, and the results that the defaults do not ask for."""
    scores = torch.rand(2, classes, 2, rows, device=DEVICE).bfloat16() / classes
    x, y = (view.permute(2, 1, 0).requires_grad_() for view in scores)
    mask = torch.arange(rows, device=DEVICE) % 3 > 0
    for function in (fk.inverse_cross_entropy, fk.mutual_information_loss):
        _backward(function(x, y, mask=mask, reduction="none", from_logits=False, backend=backend))
    _backward(fk.mutual_information_loss(x, y, marginal_weight=1.5, backend=backend))
    _backward(fk.joint_distribution(x, y, mask=mask, backend=backend))
    _backward(*fk.ema_update(x, y, step=torch.arange(1, rows + 1, device=DEVICE), backend=backend))


def _high_floor(rows: int, classes: int, backend: str) -> None:
    """Only ``IID_loss`` sets the logarithms' floor, and it always leaves the backend to auto."""
    views = torch.rand(2, rows, classes, device=DEVICE, requires_grad=True)
    with mock.patch.object(gpu, "PREFERENCES", {"default": backend, "losses": {}}):
        _backward(*fk.compat.IID_loss(views[0], views[1], 1.5, EPS=0.01))


def _bad_rows(rows: int, classes: int, backend: str) -> None:
    """Duplicates, and labels and indices out of range, which must touch no memory."""
    logits = torch.randn(rows, classes, device=DEVICE, requires_grad=True)
    index = torch.arange(rows, device=DEVICE) % 5
    labels = index.clone()
    if backend != "cpu":  # which refuses them
        index[0], index[1], labels[2] = -1, 5, classes
    ensemble = fk.TemporalEnsemble(5, classes, average="logits", backend=backend).to(DEVICE)
    for _ in range(2):
        _backward(*ensemble(logits, index, labels))
    _backward(*fk.classification_loss(logits, logits, labels, backend=backend))


def calls(name: str, backend: str) -> dict[str, Callable[[], None]]:
    """The sweep for the GPU backend ``name``, as ``backend`` runs it."""
    kinds: dict[str, Callable[..., None]] = {loss: partial(_loss, loss) for loss in LOSSES}
    more = {"options": _options, "high floor": _high_floor, "bad rows": _bad_rows}
    found: dict[str, Callable[[], None]] = {}
    for rows, classes in _SIZES[name][: 1 if REHEARSAL else None]:
        for kind, call in (kinds | more if classes in (7, 70, 301) else kinds).items():
            found[f"{name}: {kind} {rows}×{classes}"] = partial(call, rows, classes, backend)
    return found


def main(order: str, name: str) -> None:
    checks = list(calls(name, serving(name)).items())
    # A new process would not be under the sanitizer.
    run_checks(dict(checks if order == "forward" else checks[::-1]), restart=False)


if __name__ == "__main__":
    main(*sys.argv[1:])

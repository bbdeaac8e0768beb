"""The products of a joint with too many classes for the kernels, through torch's BLAS."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fuzzykernels.backends.interface import SAVED_HEADER, Gradients
from fuzzykernels.backends.kinds import extents

_SETTING_PRECISION = threading.Lock()


@contextlib.contextmanager
def ieee_products(like: Tensor) -> Iterator[None]:
    """Sets TF32 and bfloat16 products aside. The setting is the process's, hence the lock."""
    matmul: Any = (torch.backends.cuda if like.is_cuda else torch.backends.mkldnn).matmul
    with _SETTING_PRECISION:
        before = matmul.fp32_precision
        if before in ("ieee", "none"):
            yield
            return
        matmul.fp32_precision = "ieee"
        try:
            yield
        finally:
            # A value that was inherited from torch.backends.fp32_precision stays inherited.
            matmul.fp32_precision = "none"
            if matmul.fp32_precision != before:
                matmul.fp32_precision = before


def _by_head(view: Tensor) -> Tensor:
    return view.view(extents(view)).transpose(0, 1)


def joints(probabilities: Tensor) -> Tensor:
    """J = pᵀq for each head, as one part. Autocast leaves a product with ``out`` alone."""
    p, q = map(_by_head, probabilities)
    heads, _, classes = p.shape
    out = p.new_empty((1, heads, classes, classes))
    with ieee_products(p):
        torch.bmm(p.mT, q, out=out[0])
    return out


def grad_probs(
    probabilities: Tensor, saved: Tensor, gradients: Gradients
) -> tuple[Tensor | None, Tensor | None]:
    """Each view's partner times the coupling matrices, in its gradient's memory if that fits."""
    p, q = probabilities
    _, heads, classes = extents(p)
    couplings = saved[SAVED_HEADER:].view(heads, classes, classes)

    def product(partner: Tensor, gradient: Tensor | None) -> Tensor | None:
        if gradient is None:
            return None
        out = gradient if gradient.dtype == torch.float32 else torch.empty_like(partner)
        torch.bmm(_by_head(partner), couplings, out=_by_head(out))
        return out

    with ieee_products(p):
        return product(q, gradients[0]), product(p, gradients[1])

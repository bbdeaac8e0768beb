"""Mutual information of a batch that passes through the network in pieces.

Joints add up over rows, so each piece is one ``torch.utils.checkpoint`` that ends in its joint.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from fuzzykernels import backends
from fuzzykernels.backends import distributed, reference
from fuzzykernels.backends.distributed import GroupChoice
from fuzzykernels.backends.interface import Weight
from fuzzykernels.losses.dispatch import checks, dispatch
from fuzzykernels.losses.joint import information, normalised
from fuzzykernels.losses.mutual_information import JOINT, reduced

Views = Callable[[nn.Module, Any], tuple[Tensor, Tensor]]
Buffers = list[tuple[nn.Module, str, Tensor]]

# Other random numbers change nearly every row, so a few rows show it. Kernels that add in no
# fixed order may move bfloat16 outputs by a rounding or two, of 0.4% each.
_COMPARED_ROWS = 16
_TOLERATED_CHANGE = 0.02


def _two(name: str, value: Any, expected: str) -> tuple[Any, Any]:
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        length = f" of {len(value)}" if isinstance(value, (tuple, list)) else ""
        raise TypeError(f"{name} is a {type(value).__name__}{length}; expected {expected}")
    return value[0], value[1]


def _each_input(model: nn.Module, micro_batch: Any) -> tuple[Tensor, Tensor]:
    first, second = _two("a micro-batch", micro_batch, "the inputs of two views, or pass views=")
    return model(first), model(second)


def _unwrapped(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model is a {type(model).__name__}; expected a torch.nn.Module, "
            "with any function around it passed as views="
        )
    module = model.module if isinstance(model, DistributedDataParallel) else model
    if any(isinstance(inner, DistributedDataParallel) for inner in module.modules()):
        raise ValueError(
            "model holds a DistributedDataParallel; make that the outermost wrapper, "
            "as in DistributedDataParallel(torch.compile(module))"
        )
    return module


@contextlib.contextmanager
def _with_copies_of(buffers: Buffers) -> Iterator[None]:
    """Swaps tensors, since writing to the real ones would break graphs that have saved them."""
    real = [(owner, name, getattr(owner, name)) for owner, name, _ in buffers]
    try:
        for owner, name, buffer in buffers:
            setattr(owner, name, buffer.clone())
        yield
    finally:
        for owner, name, buffer in real:
            setattr(owner, name, buffer)


class _Repeatable:
    """One micro-batch's outputs. Later calls start from the same buffers, and leave no trace."""

    def __init__(
        self, views: Views, first_model: nn.Module, module: nn.Module, class_dim: int
    ) -> None:
        self.class_dim = class_dim
        self.views, self.first_model, self.module = views, first_model, module
        self.buffers: Buffers = [
            (owner, name, buffer.detach().clone())
            for owner in module.modules()
            for name, buffer in owner.named_buffers(recurse=False)
            if not nn.parameter.is_lazy(buffer)
        ]
        self.sample: Tensor | None = None

    def _few_rows(self, view: Tensor) -> Tensor:
        if self.class_dim == 1 and view.dim() > 2:
            planes = view[:1].flatten(2)
            return planes[..., :: max(planes.shape[2] // _COMPARED_ROWS, 1)]
        return view[:_COMPARED_ROWS]

    def _run(self, model: nn.Module, micro_batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        outputs = _two("the result of views", self.views(model, micro_batch), "two tensors")
        x, y = checks.views(("x", "y"), outputs, self.class_dim)
        rows = torch.cat([self._few_rows(x.detach()), self._few_rows(y.detach())])
        return x, y, rows.to(reference.loss_type(x)).nan_to_num(0, 0, 0)

    def __call__(self, micro_batch: Any) -> tuple[Tensor, Tensor]:
        if self.sample is None:
            x, y, self.sample = self._run(self.first_model, micro_batch)
            return x, y
        with _with_copies_of(self.buffers):
            x, y, sample = self._run(self.module, micro_batch)
        if (sample - self.sample).norm() > _TOLERATED_CHANGE * self.sample.norm():
            raise RuntimeError(
                "a micro-batch gave other outputs in backward(), so its gradient would be wrong; "
                "draw random numbers in views from torch's default generators, and change "
                "neither the model nor a micro-batch before backward()"
            )
        return x, y


def micro_batched_mutual_information_loss(
    model: nn.Module,
    micro_batches: Iterable[Any],
    *,
    views: Views | None = None,
    marginal_weight: Weight = 1.0,
    reduction: str = "mean",
    class_dim: int = -1,
    radius: int = 0,
    per_shift: bool = False,
    group: GroupChoice = None,
    from_logits: bool = True,
    backend: str = "auto",
) -> Tensor:
    """``mutual_information_loss`` of all micro-batches as one batch, in the memory of one.

    This call sums their joints and keeps no activations. ``backward()`` then runs each through
    the model again, with the same random numbers and autocast, and without updating its buffers.

    Args:
        model: The network, which may be a ``DistributedDataParallel``.
        micro_batches: Pieces of any sizes, read once and held until ``backward()``. Unless
            ``views`` is given, each is a pair: the model's inputs for two views.
        views: ``views(model, micro_batch)`` returns the two views' logits. It can load, move
            and augment, and must call the model that it is given.
        marginal_weight, reduction, class_dim, radius, per_shift, group, from_logits, backend: As in
            ``mutual_information_loss``.

    >>> model, images = torch.nn.Linear(8, 3), torch.randn(100, 8)
    >>> pairs = ((piece, piece.flip(1)) for piece in images.split(32))
    >>> micro_batched_mutual_information_loss(model, pairs).backward()
    >>> model.weight.grad.shape
    torch.Size([3, 8])
    """
    module = _unwrapped(model)
    checks.reduction(reduction)
    if group is None and torch.is_grad_enabled() and distributed.has_several_processes():
        raise distributed.no_choice("micro_batched_mutual_information_loss")
    group = distributed.resolved(group, torch.is_grad_enabled())
    backends.check_name(backend)
    if isinstance(micro_batches, Tensor):
        raise TypeError("micro_batches is a tensor; expected its pieces, as from tensor.split(256)")
    # Checkpointing repeats the random numbers and the autocast of its arguments' devices only.
    devices = {parameter.device for parameter in module.parameters()}
    markers = [torch.empty(0, device=device) for device in devices]
    checks.class_dim(class_dim)
    options = from_logits, class_dim, per_shift, radius

    def joint_of(outputs: _Repeatable, micro_batch: Any, *_: Tensor) -> Tensor:
        return dispatch(JOINT, (*outputs(micro_batch), None, *options), "local", backend)[0]

    total = None
    for micro_batch in micro_batches:
        # One call arms DDP for one backward pass. More would each wait for the other processes,
        # which may have fewer micro-batches.
        outputs = _Repeatable(
            views or _each_input, model if total is None else module, module, class_dim
        )
        joint = checkpoint(joint_of, outputs, micro_batch, *markers, use_reentrant=False)
        if total is not None and joint.shape != total.shape:
            raise ValueError(
                f"a micro-batch has (heads, classes) of {tuple(joint.shape[:-1])} but the first "
                f"has {tuple(total.shape[:-1])}; only the number of rows may differ"
            )
        total = joint if total is None else total + joint
        # If micro-batches shared a weight's 16-bit copy, its gradient would be summed in 16 bits.
        torch.clear_autocast_cache()
    if total is None:
        raise ValueError(
            "micro_batches is empty, or an iterator that was used up; "
            "expected at least one, which may have no rows"
        )
    assert outputs.sample is not None
    losses = information(
        normalised(distributed.summed(total, group)),
        checks.weight("marginal_weight", marginal_weight, total),
    )
    return reduced(losses, "mean" if class_dim == 1 else reduction).to(outputs.sample.dtype)

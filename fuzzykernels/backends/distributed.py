"""All that crosses between processes: sums, and the rows that update an ensemble."""

from typing import TYPE_CHECKING, Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

if TYPE_CHECKING:
    Group: TypeAlias = dist.ProcessGroup | None
else:
    Group = Any  # builds of torch without distributed support have no ProcessGroup


def size(group: Group) -> int:
    """The number of processes that share a batch."""
    return 1 if group is None else dist.get_world_size(group)


def name_of(group: Group) -> str | None:
    """A group as text, since registered operators take no objects."""
    return None if group is None else group.group_name


def named(name: Any) -> Group:
    """The inverse of ``name_of``."""
    return None if name is None else dist.distributed_c10d._resolve_process_group(name)


def sum_parts(tallies: Tensor, joints: Tensor | None, group: Group) -> tuple[Tensor, Tensor | None]:
    """Add up every process's partial sums in one message, leaving one part."""
    message = tallies.sum(0)
    if joints is not None:
        message = torch.cat([message, joints.sum(0, dtype=torch.float64).flatten()])
    dist.all_reduce(message, group=group)
    if joints is not None:
        joints = message[4:].float().view(1, *joints.shape[1:])
    return message[None, :4], joints


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor, group: Group, reduce: bool) -> Tensor:
        ctx.processes = size(group)
        total = local.clone(memory_format=torch.contiguous_format)
        if reduce:
            dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            raise RuntimeError("second derivatives are not supported with group=")
        return upstream * ctx.processes, None, None


def summed(local: Tensor, group: Group) -> Tensor:
    """The sum over processes. Its gradient is scaled to cancel DDP's averaging."""
    return local if group is None else _Sum.apply(local, group, True)


def kept_local(local: Tensor, group: Group) -> Tensor:
    """This process's own values, with the gradient scaled as in ``summed``."""
    return local if group is None else _Sum.apply(local, group, False)


def gather_rows(logits: Tensor, samples: Tensor, group: Group) -> tuple[Tensor, Tensor]:
    """Every process's logits and sample numbers, in rank order. Batch sizes may differ."""
    batches = samples.new_zeros(size(group))
    batches[dist.get_rank(group)] = len(samples)
    dist.all_reduce(batches, group=group)
    lengths = batches.tolist()

    def gather(local: Tensor) -> Tensor:
        padded = local.new_zeros((max(lengths), *local.shape[1:]))
        padded[: len(local)] = local
        pieces = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(pieces, padded, group=group)
        return torch.cat([piece[:length] for piece, length in zip(pieces, lengths, strict=True)])

    return gather(logits.detach().float()), gather(samples)

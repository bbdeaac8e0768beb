"""All that crosses between processes: sums, and the rows that update an ensemble."""

import copy
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

if TYPE_CHECKING:
    Group: TypeAlias = dist.ProcessGroup | None
    GroupChoice: TypeAlias = Group | Literal["world", "local"]
else:
    Group = GroupChoice = Any  # builds of torch without distributed support have no ProcessGroup

_IS_AVAILABLE = dist.is_available()


class GroupModule(torch.nn.Module):
    """A module with a ``group``, which its deep copies share: a process group cannot be copied."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self.group)] = self.group
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


def check_group(group: GroupChoice) -> None:
    """Refuse what is neither a process group nor the name of one."""
    if group not in (None, "world", "local") and not isinstance(group, dist.ProcessGroup):
        raise (ValueError if isinstance(group, str) else TypeError)(
            f'group is {group!r}; expected "world", "local", None or a process group'
        )


def has_several_processes() -> bool:
    return _IS_AVAILABLE and dist.is_initialized() and dist.get_world_size() > 1


def resolved(group: GroupChoice, trains: bool) -> Group:
    """The processes that share a call's batch, or None for this one alone.

    ``"world"`` joins them only to train, since one process often evaluates by itself.
    """
    check_group(group)
    if not isinstance(group, str):
        return group
    return dist.group.WORLD if group == "world" and trains and has_several_processes() else None


def no_choice(name: str) -> ValueError:
    """For training with no ``group`` where DDP's average would be another loss."""
    return ValueError(
        f"{name} is training among {dist.get_world_size()} processes with no group=, and is "
        'not an average over them. Pass group="world" to train as one large batch, or '
        'group="local" to use the rows of this process alone'
    )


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


def gather_rows(
    logits: Tensor, samples: Tensor, updates: Tensor, group: Group
) -> tuple[Tensor, Tensor]:
    """Every process's logits and sample numbers, in rank order. Batch sizes may differ.

    ``updates`` is how many an ensemble has had, on which all must agree.
    """
    facts = samples.new_zeros(2, size(group))
    facts[0, dist.get_rank(group)], facts[1, dist.get_rank(group)] = len(samples), updates
    dist.all_reduce(facts, group=group)
    lengths, histories = facts.tolist()
    if len(set(histories)) > 1:
        raise RuntimeError(
            f"the processes' ensembles have had {histories} updates, so their targets differ; "
            "load the same state dict in every process"
        )

    def gather(local: Tensor) -> Tensor:
        padded = local.new_zeros((max(lengths), *local.shape[1:]))
        padded[: len(local)] = local
        pieces = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(pieces, padded, group=group)
        return torch.cat([piece[:length] for piece, length in zip(pieces, lengths, strict=True)])

    return gather(logits.detach().float()), gather(samples)

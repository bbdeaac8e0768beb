"""What the losses' modules need when there are several processes."""

import copy
import warnings
import weakref
from typing import Any, Self

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

_HAS_DISTRIBUTED = dist.is_available()
_seen_wrappers: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()


class GroupModule(torch.nn.Module):
    """A module with a ``group``, which its deep copies share: a process group cannot be copied."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self.group)] = self.group
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


class ProcessState(torch.nn.Module):
    """A module whose buffers each process keeps up to date itself."""


def notice_processes(lacks_group: bool) -> None:
    """Warn of an ensemble that sees one process's rows, and keep DDP from copying its state.

    Before every step, DDP overwrites each process's buffers with the first one's.
    """
    if not (_HAS_DISTRIBUTED and dist.GroupMember.WORLD is not None):
        return
    if lacks_group and dist.get_world_size() > 1:
        warnings.warn(
            "TemporalEnsemble has no group=, so each process keeps targets for its own rows "
            "alone; pass group=torch.distributed.group.WORLD to share them",
            stacklevel=2,
        )
    wrapper = DistributedDataParallel._get_active_ddp_module()
    if wrapper is not None and wrapper not in _seen_wrappers:
        _seen_wrappers.add(wrapper)
        for prefix, module in wrapper.module.named_modules():
            if isinstance(module, ProcessState):
                wrapper.parameters_to_ignore.update(
                    name for name, _ in module.named_buffers(prefix)
                )
        # Else DDP would find out too late that no buffer is left, and fail on the empty list.
        wrapper._assign_modules_buffers()


# A compiler runs it once, while it traces.
notice_processes._dynamo_marked_constant = True  # type: ignore[attr-defined]

"""Joining the other processes that torchrun has started."""

import atexit
import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from fuzzykernels import machine
from fuzzykernels.errors import UserError
from fuzzykernels.train.distributed.context import DistributedContext

# Between steps, one process may read images or cache features for hours while the others wait.
# A process that dies closes its connections, which they notice at once.
_PATIENCE = timedelta(days=1)
_LOST = re.compile("Connection (closed|reset) by peer|Broken pipe")


@contextmanager
def distributed_context(distributed: bool) -> Iterator[DistributedContext]:
    """The processes of the default group, or else torchrun's; this one alone if there are none."""
    if not (distributed and dist.is_available() and _processes() > 1):
        yield DistributedContext()
        return
    if not dist.is_initialized():
        try:
            dist.init_process_group("gloo")
        except (ValueError, RuntimeError) as error:
            raise UserError(
                f"cannot join the other processes ({error}); start them all with torchrun"
            ) from error
        # It stays for later runs: a second group would find the first one's addresses in the store.
        atexit.register(_leave)
    try:
        yield _context(dist.group.WORLD)
    except RuntimeError as error:
        if not (isinstance(error, dist.DistNetworkError) or _LOST.search(str(error))):
            raise
        raise ConnectionError("another process of this job has ended") from error


def _processes() -> int:
    return dist.get_world_size() if dist.is_initialized() else machine.place().processes


@functools.lru_cache(maxsize=1)
def _context(world: object) -> DistributedContext:
    """A context for each default group, so that a series of runs opens no more connections."""
    group: Any = dist.new_group(backend="gloo", timeout=_PATIENCE)
    return DistributedContext(group, machine.place().local_rank)


def _leave() -> None:
    _context.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()

"""The processes of one run, and how they agree between steps. Only JSON and tensors cross."""

import atexit
import functools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor, nn

from fuzzykernels import TemporalEnsemble, machine
from fuzzykernels.backends.distributed import Group
from fuzzykernels.errors import UserError
from fuzzykernels.formats import checksum, to_bytes
from fuzzykernels.trainer.distributed.shard import WHOLE_BATCH, BatchShard

_Value = TypeVar("_Value")
# Between steps, one process may read images or cache features for hours while the others wait.
# A process that dies closes its connections, which they notice at once.
_PATIENCE = timedelta(days=1)
_LOST = re.compile("Connection (closed|reset) by peer|Broken pipe")


class DistributedContext:
    """Rank 0 alone has the run folder. With no ``group``, one process does everything.

    Every process must make the same calls in the same order, and none within ``sync_errors``.
    """

    def __init__(self, group: Group = None, local_rank: int = 0) -> None:
        self.group, self.local_rank = group, local_rank
        self.rank = 0 if group is None else dist.get_rank(group)
        self.world_size = 1 if group is None else dist.get_world_size(group)
        self.is_rank0 = self.rank == 0
        self._shards: dict[str, BatchShard] = {}

    def shard(self, device: torch.device) -> BatchShard:
        """This process's shard. Steps have groups of their own, with torch's usual time limit."""
        if self.group is None:
            return WHOLE_BATCH
        backend = "nccl" if device.type == "cuda" else "gloo"
        if backend not in self._shards:
            groups: Any = [dist.new_group(backend=backend) for _ in range(2)]
            self._shards[backend] = BatchShard(groups[0], self.rank, self.world_size, groups[1])
        return self._shards[backend]

    def all_gather_json(self, value: Any) -> list[Any]:
        """Every process's value, through JSON."""
        if self.group is None:
            return [value]
        text = json.dumps(value).encode()
        longest = torch.tensor(len(text))
        dist.all_reduce(longest, dist.ReduceOp.MAX, self.group)
        own = torch.frombuffer(bytearray(text.ljust(int(longest))), dtype=torch.uint8)
        texts = [torch.empty_like(own) for _ in range(self.world_size)]
        dist.all_gather(texts, own, self.group)
        return [json.loads(each.numpy().tobytes()) for each in texts]

    @contextmanager
    def sync_errors(self) -> Iterator[None]:
        """A user's mistake or a file's error in one process is raised in all, so none waits on."""
        try:
            yield
        except (UserError, OSError) as error:
            self.all_gather_json(str(error))
            raise
        for rank, message in enumerate(self.all_gather_json(None)):
            if message is not None:
                raise UserError(f"{message} (in process {rank})")

    def run_on_rank0(self, work: Callable[[], _Value]) -> _Value:
        """What ``work``, which only rank 0 runs, returns or raises."""
        with self.sync_errors():
            value = work() if self.is_rank0 else None
        return self.all_gather_json(value)[0]

    def local_rank0_first(self, work: Callable[[], _Value]) -> _Value:
        """One process on each machine goes first, to fill a cache that the others then read."""
        results = []
        for is_due in (self.local_rank == 0, self.local_rank != 0):
            with self.sync_errors():
                results += [work()] if is_due else []
        return results[0]

    def require_same(self, facts: dict[str, Any]) -> None:
        """Refuse processes that differ in any of these."""
        first, *others = self.all_gather_json(facts)
        for rank, other in enumerate(others, 1):
            for name in first | other:
                if first.get(name) != other.get(name):
                    raise UserError(
                        f"{name} is {first.get(name)} in process 0 but {other.get(name)} in "
                        f"process {rank}; every process needs the same command, data and release"
                    )

    def broadcast_tensors(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Rank 0's ``tensors``. Those of the others are not read."""
        if self.group is None:
            return tensors
        content = bytearray(to_bytes(tensors) if self.is_rank0 else b"")
        length = self.all_gather_json(len(content))[0]
        content = content or bytearray(length)
        dist.broadcast(torch.frombuffer(content, dtype=torch.uint8), 0, self.group)
        return tensors if self.is_rank0 else safetensors.torch.load(bytes(content))

    @torch.no_grad()
    def sync_modules(self, *modules: nn.Module) -> None:
        """Give all rank 0's weights and buffers. Only those that differ anywhere are sent."""
        if self.group is None:
            return
        whole = nn.ModuleList(modules)
        tensors = dict(whole.named_parameters()) | dict(whole.named_buffers())
        for name, module in whole.named_modules():
            if isinstance(module, TemporalEnsemble):  # whose state is no buffer
                tensors |= module.state_dict(prefix=f"{name}.")
        checksums = zip(*self.all_gather_json(list(map(checksum, tensors.values()))), strict=True)
        pairs = zip(tensors, checksums, strict=True)
        if differing := {name: tensors[name] for name, each in pairs if len(set(each)) > 1}:
            for name, tensor in self.broadcast_tensors(differing).items():
                tensors[name].copy_(tensor)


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

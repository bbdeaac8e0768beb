"""The processes of one run, and how they agree between steps. Only JSON and tensors cross."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor, nn

from fuzzykernels.backends.distributed import Group
from fuzzykernels.errors import UserError
from fuzzykernels.train.distributed.shard import ALONE, Share
from fuzzykernels.train.runs import formats as files

_Value = TypeVar("_Value")


class Team:
    """Rank 0 leads: it alone has the run folder. With no ``group``, one process does everything.

    Every process must make the same calls in the same order, and none within ``agreeing``.
    """

    def __init__(self, group: Group = None, local_rank: int = 0) -> None:
        self.group, self.local_rank = group, local_rank
        self.rank = 0 if group is None else dist.get_rank(group)
        self.size = 1 if group is None else dist.get_world_size(group)
        self.leads = self.rank == 0
        self._shares: dict[str, Share] = {}

    def share(self, device: torch.device) -> Share:
        """For the steps, which have a group of their own with torch's usual time limit."""
        if self.group is None:
            return ALONE
        backend = "nccl" if device.type == "cuda" else "gloo"
        if backend not in self._shares:
            group: Any = dist.new_group(backend=backend)
            self._shares[backend] = Share(group, self.rank, self.size)
        return self._shares[backend]

    def exchange(self, value: Any) -> list[Any]:
        """Every process's value, through JSON."""
        if self.group is None:
            return [value]
        text = json.dumps(value).encode()
        longest = torch.tensor(len(text))
        dist.all_reduce(longest, dist.ReduceOp.MAX, self.group)
        own = torch.frombuffer(bytearray(text.ljust(int(longest))), dtype=torch.uint8)
        texts = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(texts, own, self.group)
        return [json.loads(each.numpy().tobytes()) for each in texts]

    @contextmanager
    def agreeing(self) -> Iterator[None]:
        """A user's mistake or a file's error in one process is raised in all, so none waits on."""
        try:
            yield
        except (UserError, OSError) as error:
            self.exchange(str(error))
            raise
        for rank, message in enumerate(self.exchange(None)):
            if message is not None:
                raise UserError(f"{message} (in process {rank})")

    def decide(self, work: Callable[[], _Value]) -> _Value:
        """What ``work``, which only the leader runs, returns or raises."""
        with self.agreeing():
            value = work() if self.leads else None
        return self.exchange(value)[0]

    def in_turn(self, work: Callable[[], _Value]) -> _Value:
        """One process on each machine goes first, to fill a cache that the others then read."""
        results = []
        for is_due in (self.local_rank == 0, self.local_rank != 0):
            with self.agreeing():
                results += [work()] if is_due else []
        return results[0]

    def require_same(self, facts: dict[str, Any]) -> None:
        """Refuse processes that differ in any of these."""
        first, *others = self.exchange(facts)
        for rank, other in enumerate(others, 1):
            for name in first | other:
                if first.get(name) != other.get(name):
                    raise UserError(
                        f"{name} is {first.get(name)} in process 0 but {other.get(name)} in "
                        f"process {rank}; every process needs the same command, data and release"
                    )

    def leaders_tensors(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The leader's ``tensors``. Those of the others are not read."""
        if self.group is None:
            return tensors
        content = bytearray(safetensors.torch.save(files.packed(tensors)) if self.leads else b"")
        length = self.exchange(len(content))[0]
        content = content or bytearray(length)
        dist.broadcast(torch.frombuffer(content, dtype=torch.uint8), 0, self.group)
        return tensors if self.leads else safetensors.torch.load(bytes(content))

    @torch.no_grad()
    def align(self, *modules: nn.Module) -> None:
        """Give all the leader's weights and buffers. Only those that differ anywhere are sent."""
        if self.group is None:
            return
        whole = nn.ModuleList(modules)
        tensors = dict(whole.named_parameters()) | dict(whole.named_buffers())
        checksums = zip(*self.exchange(list(map(_checksum, tensors.values()))), strict=True)
        pairs = zip(tensors, checksums, strict=True)
        if differing := {name: tensors[name] for name, each in pairs if len(set(each)) > 1}:
            for name, tensor in self.leaders_tensors(differing).items():
                tensors[name].copy_(tensor)


def _checksum(tensor: Tensor) -> int:
    flat = tensor.detach().cpu().contiguous().view(-1)
    return zlib.crc32(flat.view(torch.uint8).numpy().data) if len(flat) else 0

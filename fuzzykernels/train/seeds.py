"""Random streams named by their use, so that a resumed run needs no stored generator state."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive(*parts: int | str) -> int:
    """A seed that depends on all of ``parts`` and on nothing else."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


@contextmanager
def seeded(device: torch.device, *parts: int | str) -> Iterator[None]:
    """Seed torch's generators for the CPU and ``device``, and put the caller's state back after."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(derive(*parts))
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(derive(*parts))
        yield

"""Random streams named by their use, so that a resumed run needs no stored generator state."""

import hashlib

import torch


def derive(*parts: int | str) -> int:
    """A seed that depends on all of ``parts`` and on nothing else."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


class seeded:
    """Seed torch's generators for the CPU and ``device``, and put the caller's state back after.

    Entered again, its stream goes on from where it stopped.
    """

    def __init__(self, device: torch.device, *parts: int | str) -> None:
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            torch.cuda.init()
            self._generators.append(torch.cuda.default_generators[device.index])
        fresh = (torch.Generator(generator.device) for generator in self._generators)
        self._states = [generator.manual_seed(derive(*parts)).get_state() for generator in fresh]

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *error: object) -> None:
        self._swap()

    def _swap(self) -> None:
        for number, generator in enumerate(self._generators):
            current = generator.get_state()
            generator.set_state(self._states[number])
            self._states[number] = current

"""Which images go into a batch."""

import torch
from torch import Tensor

from fuzzykernels.seeds import derive


def cycle(rows: Tensor, steps: int, per_step: int, epoch: int, seed: int) -> Tensor:
    """One epoch's ``(steps, per_step)`` share of an endless series of shuffles of ``rows``.

    Each epoch takes up where the last left off, so every row has its turn before any repeats.
    """
    count = steps * per_step
    if count == 0:
        return rows.new_empty(steps, 0)
    first, offset = divmod(epoch * count, len(rows))
    shuffles = [
        torch.randperm(len(rows), generator=torch.Generator().manual_seed(derive(seed, number)))
        for number in range(first, first + (offset + count - 1) // len(rows) + 1)
    ]
    return rows[torch.cat(shuffles)[offset : offset + count].to(rows.device)].view(steps, per_step)


def evened(labelled: Tensor, labels: Tensor) -> Tensor:
    """``labelled``, with each class repeated until it is as large as the largest."""
    classes = [labelled[labels[labelled] == number] for number in labels[labelled].unique()]
    turns = torch.arange(max(map(len, classes)), device=labelled.device)
    return torch.cat([rows[turns % len(rows)] for rows in classes])


def draw(rows: Tensor, like: Tensor) -> Tensor:
    """Random ``rows``, in the shape of ``like``."""
    return rows[torch.randint_like(like, len(rows))]


class Partners:
    """Draws, for labelled images, others of the same class and of a different one."""

    def __init__(self, labels: Tensor, labelled: Tensor) -> None:
        self._labels = labels
        self._by_class = labelled[labels[labelled].argsort(stable=True)]
        self._sizes = labels[labelled].bincount()
        self._starts = self._sizes.cumsum(0) - self._sizes
        self._place = torch.zeros_like(labels)
        self._place[self._by_class] = torch.arange(len(labelled), device=labels.device)

    def same_class(self, rows: Tensor) -> Tensor:
        """Another image with each row's label; the row itself if it is alone in its class."""
        start, size = self._span(rows)
        ahead = 1 + _below((size - 1).clamp(min=1))
        return self._by_class[start + (self._place[rows] - start + ahead) % size]

    def other_class(self, rows: Tensor) -> Tensor:
        """A labelled image with another label than each row's."""
        start, size = self._span(rows)
        total = len(self._by_class)
        return self._by_class[(start + size + _below(total - size)) % total]

    def _span(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        labels = self._labels[rows]
        return self._starts[labels], self._sizes[labels]


def _below(limits: Tensor) -> Tensor:
    return torch.randint_like(limits, 2**62) % limits

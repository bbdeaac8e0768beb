"""Who voted for what."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

ANONYMOUS = ""


@dataclass(frozen=True)
class Votes:
    """Each tensor has an entry a vote. Anonymous votes for one class are one entry."""

    annotators: tuple[str, ...]
    rows: Tensor  # of the images
    voters: Tensor  # positions in ``annotators``
    labels: Tensor
    weights: Tensor  # 1, or a count or a share

    @classmethod
    def anonymous(cls, counts: Tensor) -> Self:
        """From ``(images, classes)``."""
        rows, labels = counts.nonzero().unbind(1)
        return cls((ANONYMOUS,), rows, torch.zeros_like(rows), labels, counts[rows, labels].float())

    def on(self, rows: Tensor, images: int) -> Self:
        """Those on ``rows`` of so many ``images``, which are numbered again in that order."""
        places = torch.full((images,), -1).index_put_((rows,), torch.arange(len(rows)))[self.rows]
        kept = places >= 0
        each = self.voters[kept], self.labels[kept], self.weights[kept]
        return type(self)(self.annotators, places[kept], *each)

    def counts(self, images: int, classes: int, *, weights: Tensor | None = None) -> Tensor:
        """``(images, classes)``: the sums of their ``weights``, or of their own."""
        weights = self.weights if weights is None else weights
        return torch.zeros(images, classes).index_put_((self.rows, self.labels), weights, True)

    def by_annotator(self, values: Tensor | float) -> Tensor:
        """Each annotator's weighted sum of a value for each vote."""
        return torch.zeros(len(self.annotators)).index_add_(0, self.voters, self.weights * values)

"""FOC's batches: an anchor, a view to agree with it, and a view to differ from it."""

import math

import torch
from torch import Tensor, nn

from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.trainer.methods.base import TrainingData
from fuzzykernels.trainer.methods.sampling import Partners, cycle, draw
from fuzzykernels.trainer.settings import Settings

_MIN_STEPS = 20  # an epoch, so that having few labels does not also mean taking few steps


class Triplets(nn.Module):
    """A module, so that the neighbours it has found go into the checkpoint."""

    neighbours: Tensor

    def __init__(
        self, data: TrainingData, settings: Settings, repetitions: int, neighbours: int, cap: float
    ) -> None:
        """``cap`` is the largest share of unlabelled images in a batch."""
        super().__init__()
        self._data, self._seed, self._repetitions = data, settings.seed, repetitions
        self._everything = data.everything
        self._partners = Partners(data.labels, data.labelled)

        size, share = settings.batch_size, len(data.unlabelled) / len(self._everything)
        most = min(int(size * cap), size - 2)  # Batch norm needs two labelled rows.
        self._unlabelled = min(math.ceil(size * share), most) if data.classes else size
        self._labelled = size - self._unlabelled
        self.labelled_rows = self._labelled * self._repetitions
        per_epoch = len(data.labelled) / self._labelled if data.classes else len(data.labels) / size
        self.steps = settings.steps or max(math.ceil(per_epoch), _MIN_STEPS)

        own = torch.arange(len(data.labels), device=data.labels.device)
        self.register_buffer("neighbours", own[:, None].repeat(1, neighbours))

    def find_neighbours(self, graph: Graph, by_label: bool) -> None:
        """Choose the images that stand in for each one's second view: none with another label."""
        device, labels = self.neighbours.device, self._data.labels
        own = graph.rows.to(device)[:, None]
        found = graph.nearest_rows(self.neighbours.shape[1]).to(device)
        if by_label:
            differs = (labels[own] >= 0) & (labels[found] >= 0) & (labels[own] != labels[found])
            found = found.where(~differs, own)
        self.neighbours[own[:, 0]] = found

    def anchors(self, epoch: int) -> Tensor:
        """``(steps, rows)``, with labelled rows first."""
        labelled = cycle(self._data.labelled, self.steps, self._labelled, epoch, self._seed)
        unlabelled = cycle(self._data.unlabelled, self.steps, self._unlabelled, epoch, self._seed)
        return torch.cat([rows.repeat(1, self._repetitions) for rows in (labelled, unlabelled)], 1)

    def around(self, anchors: Tensor, by_label: bool) -> Tensor:
        """``(3, rows)``: a step's anchors, their positives and their negatives."""
        known, unknown = anchors[: self.labelled_rows], anchors[self.labelled_rows :]
        return torch.cat([self._complete(known, by_label), self._complete(unknown, False)], dim=1)

    def _complete(self, anchors: Tensor, by_label: bool) -> Tensor:
        if count := self.neighbours.shape[1]:
            positives = self.neighbours[anchors, torch.randint_like(anchors, count)]
        else:
            positives = self._partners.same_class(anchors) if by_label else anchors
            if by_label and self._data.soft is not None:
                is_sure = self._data.is_sure(anchors) & self._data.is_sure(positives)
                positives = positives.where(is_sure, anchors)
        if by_label:
            return torch.stack([anchors, positives, self._partners.other_class(anchors)])
        return torch.stack([anchors, positives, draw(self._everything, like=anchors)])

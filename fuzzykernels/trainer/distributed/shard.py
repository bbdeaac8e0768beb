"""One process's rows of a batch, and the sums that make its loss the whole batch's."""

from dataclasses import dataclass

from torch import Tensor

from fuzzykernels.backends.distributed import Group, GroupChoice, summed


@dataclass(frozen=True)
class BatchShard:
    """Rows are dealt out in turn, so each stretch of a batch, labelled or not, falls evenly.

    Gradients are ``size`` times too large, as the losses' are, until DDP averages them.
    """

    group: Group = None
    rank: int = 0
    size: int = 1
    # DDP sends a bucket when it is full, which on one group could overtake a batch norm's sums.
    gradient_group: Group = None

    @property
    def loss_group(self) -> GroupChoice:
        """A run by itself stays so, even in one of a job's several processes."""
        return "local" if self.group is None else self.group

    def of(self, batch: Tensor) -> Tensor:
        """This shard's rows, which lie along the last dimension."""
        return batch[..., self.rank :: self.size]

    def count(self, rows: int) -> int:
        """How many of a batch's first ``rows`` are its own. They are the first of its shard."""
        return len(range(self.rank, rows, self.size))

    def total(self, own: Tensor) -> Tensor:
        """The sum of every process's tensor."""
        return summed(own, self.group)

    def mean(self, values: Tensor, rows: int) -> Tensor:
        """Over the ``rows`` of all processes. This one's ``values`` may be empty."""
        return values.mean() if self.group is None else self.total(values.sum()) / rows

    def gathered(self, own: Tensor, rows: int) -> Tensor:
        """All ``rows`` in the batch's order, along the first dimension. Adding zeros is exact."""
        if self.group is None:
            return own
        whole = own.new_zeros(rows, *own.shape[1:])
        whole[self.rank :: self.size] = own
        return self.total(whole)


WHOLE_BATCH = BatchShard()

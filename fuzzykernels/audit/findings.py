"""What a consensus says of each image, each annotator and each pair of classes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from fuzzykernels.data.image_set import UNKNOWN, ImageSet
from fuzzykernels.data.labels.provenance import CLUSTER, MODEL
from fuzzykernels.data.labels.votes import ANONYMOUS, Votes
from fuzzykernels.train.crowd.consensus import consensus
from fuzzykernels.train.graph.neighbours import Graph
from fuzzykernels.train.metrics.intervals import share_interval

_HABITS, _PAIRS = 3, 20
_LEAST_MISTAKES = 1.5  # expected, for a confusion to be named


@dataclass(frozen=True)
class Findings:
    """Each tensor has a row for each image."""

    data: ImageSet
    people: Votes  # less the labels that a cluster or a model gave
    posterior: Tensor
    given: Tensor  # the class with most votes, the likeliest of any tied; UNKNOWN with none

    @classmethod
    def of(cls, data: ImageSet, graph: Graph) -> Self:
        """A machine's labels count as one more annotator's, with a reliability of their own."""
        votes = data.votes_on(graph.rows)
        by_machine = [
            row for row, each in data.provenance.items() if each.source in (CLUSTER, MODEL)
        ]
        is_machine = torch.isin(votes.rows, torch.tensor(by_machine, dtype=torch.long))
        voters = votes.voters.masked_fill(is_machine, len(votes.annotators))
        everybody = replace(votes, annotators=(*votes.annotators, MODEL), voters=voters)
        posterior = consensus(graph, everybody, len(data.classes), data.groups).posterior
        counts = votes.counts(*posterior.shape)
        top = posterior.where(counts == counts.amax(1, keepdim=True), -1).argmax(1)
        people = replace(votes, weights=votes.weights * ~is_machine)
        return cls(data, people, posterior, top.where(counts.any(1), UNKNOWN))

    def doubt(self) -> Tensor:
        """The probability that the given label is wrong; 0 where there is none."""
        is_other = torch.arange(self.posterior.shape[1]) != self.given[:, None]
        return (self.posterior * is_other).sum(1).clamp(max=1) * (self.given != UNKNOWN)

    def annotators(self) -> list[dict[str, Any]]:
        """The named ones, the least accurate first. Shares are from 0 to 1."""
        votes, found = self.people, []
        order = votes.voters.argsort(stable=True)
        sizes = votes.voters.bincount(minlength=len(votes.annotators)).tolist()
        for name, own in zip(votes.annotators, order.split(sizes), strict=True):
            if name == ANONYMOUS or not (cast := float(votes.weights[own].sum())):
                continue
            matrix = self._matrix(own)
            hits = min(float(matrix.trace()), cast)
            low, high = share_interval(hits, cast)
            habits = (
                f"{self.data.classes[true]} as {self.data.classes[voted]} ({count:.0f})"
                for true, voted, count in _largest(matrix.fill_diagonal_(0), _HABITS)
            )
            found.append(
                {"annotator": name, "votes": round(cast), "accuracy": hits / cast}
                | {"low": low / 100, "high": high / 100, "usual_confusions": "; ".join(habits)}
            )
        return sorted(found, key=lambda each: each["accuracy"])

    def confusions(self) -> list[dict[str, Any]]:
        """Pairs of classes, by the share of the votes on either that went to the other."""
        matrix, classes = self._matrix(torch.arange(len(self.people.rows))), self.data.classes
        swapped, cast = (matrix + matrix.T).triu(1), matrix.sum(1)[:, None] + matrix.sum(1)
        shares = swapped / cast.clamp(min=1e-9) * (swapped >= _LEAST_MISTAKES)
        return [
            {"class": classes[one], "other_class": classes[other], "share": share}
            | {
                "swapped": round(float(swapped[one, other])),
                "votes": round(float(cast[one, other])),
            }
            for one, other, share in _largest(shares, _PAIRS, 1e-9)
        ]

    def _matrix(self, chosen: Tensor) -> Tensor:
        """The expected number of those votes for each class, by the image's true one."""
        votes, classes = self.people, self.posterior.shape[1]
        belief = self.posterior[votes.rows[chosen]] * votes.weights[chosen, None]
        return torch.zeros(classes, classes).index_add_(1, votes.labels[chosen], belief.T)


def _largest(
    matrix: Tensor, count: int, least: float = _LEAST_MISTAKES
) -> list[tuple[int, int, float]]:
    values, cells = matrix.flatten().topk(min(count, matrix.numel()))
    pairs = zip(cells.tolist(), values.tolist(), strict=True)
    return [(*divmod(cell, len(matrix)), value) for cell, value in pairs if value >= least]

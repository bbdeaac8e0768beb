"""What a consensus says of each image, each annotator and each pair of classes."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.image_set import UNKNOWN, ImageSet
from fuzzykernels.data.record import ANONYMOUS, CLUSTER, Votes
from fuzzykernels.data.rounds import has_learnt
from fuzzykernels.train.crowd.consensus import consensus
from fuzzykernels.train.graph.neighbours import Graph
from fuzzykernels.train.graph.propagation import one_hot
from fuzzykernels.train.metrics.intervals import share_interval

_MACHINE = "\0"  # an annotator that no label file can name
_HABITS, _PAIRS = 3, 20
_LEAST_MISTAKES = 1.5  # expected, for a confusion to be named


@dataclass(frozen=True)
class Findings:
    """Each tensor has a row for each image."""

    data: ImageSet
    people: Votes
    posterior: Tensor
    given: Tensor  # the class with most votes, the likeliest of any tied; UNKNOWN with none
    is_tied: Tensor
    predicted: Tensor  # the class by the other images' votes alone

    @classmethod
    def of(cls, data: ImageSet, graph: Graph) -> Self:
        """What a person has typed, confirmed or ruled out stands."""
        people, classes = data.votes_on(graph.rows), len(data.classes)
        counts = people.counts(len(data.names), classes)
        stated, allowed = torch.full_like(data.truth, UNKNOWN), torch.ones_like(counts)
        numbers = {name: number for number, name in enumerate(data.classes)}
        for row, facts in data.facts.items():
            stated[row] = numbers.get(facts.label, UNKNOWN)
            allowed[row, [numbers[each] for each in facts.strikes if each in numbers]] = 0
        # A machine is one more annotator, but an audit's own label would count the votes twice.
        is_machine = data.where("is_by_machine") & ~counts.any(1)
        is_machine[[row for row, each in data.facts.items() if each.source == CLUSTER]] = True
        rows = is_machine.nonzero().flatten()
        everybody = people.joined(rows, stated[rows], _MACHINE)
        found = consensus(graph, everybody, classes, data.groups, has_learnt(data))
        posterior = functional.normalize(found.posterior.clamp(min=1e-12) * allowed, p=1, eps=1e-30)
        is_ruled = data.where("edited", "shown") & (stated != UNKNOWN)
        posterior[is_ruled] = one_hot(stated[is_ruled], classes)
        is_top = (counts == counts.amax(1, keepdim=True)) & (counts > 0)
        given = posterior.where(is_top, -1).argmax(1).where(is_top.any(1), UNKNOWN)
        given = stated.where(is_ruled | (is_machine & (given == UNKNOWN)), given)
        is_tied = (is_top.sum(1) > 1) & ~is_ruled
        return cls(data, people, posterior, given, is_tied, found.predicted.argmax(1))

    def image_model(self) -> dict[str, float]:
        """How often it predicts people's top class, beside always naming the commonest."""
        truth = self.data.truth[is_known := self.data.truth != UNKNOWN]
        hits, count = int((self.predicted[is_known] == truth).sum()), max(len(truth), 1)
        commonest = int(truth.bincount(minlength=1).max())
        return {"images": len(truth), "agreement": hits / count, "commonest": commonest / count}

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

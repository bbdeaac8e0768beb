"""What ``--soft-labels`` trains on: how careful people would vote, if many were asked.

An image's distribution is a Dirichlet draw around its out-of-fold prediction. A vote comes from
that distribution, or else, as often as its annotator is careless, at random.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.record import ANONYMOUS, Votes
from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.votes.consensus import check_size, consensus

_CONCENTRATION = 1.0  # votes' worth of the prediction
_ROUNDS = 20
_PRIOR_VOTES = 10.0


def carelessness(votes: Votes, predicted: Tensor) -> Tensor:
    """How often each annotator votes at random.

    What even the most careful share may as well be the images' ambiguity, so it does not count.
    """
    cast = votes.by_annotator(1)
    shares, careful = torch.full_like(cast, 0.1), torch.ones_like(votes.weights)
    for _ in range(_ROUNDS):
        careful = _careful(votes, predicted, shares, careful)
        careless = votes.by_annotator(1 - careful)
        shares = (careless + _PRIOR_VOTES * careless.sum() / cast.sum()) / (cast + _PRIOR_VOTES)
    return shares - shares.min()


def vote_distributions(votes: Votes, predicted: Tensor, shares: Tensor) -> Tensor:
    """``(images, classes)``, given each annotator's careless ``shares``. Zeros with no vote."""
    careful = torch.ones_like(votes.weights)
    for _ in range(_ROUNDS):
        careful = _careful(votes, predicted, shares, careful)
    counts = votes.counts(*predicted.shape, weights=careful * votes.weights)
    is_voted = votes.counts(*predicted.shape).any(1, keepdim=True)
    return functional.normalize(counts + _CONCENTRATION * predicted, p=1) * is_voted


def _careful(votes: Votes, predicted: Tensor, shares: Tensor, careful: Tensor) -> Tensor:
    """The probability that each vote was a careful one, given the image's other votes."""
    counts = votes.counts(*predicted.shape, weights=careful * votes.weights)
    counts += _CONCENTRATION * predicted
    own = careful * votes.weights.clamp(max=1)
    chance = (counts[votes.rows, votes.labels] - own).clamp(min=1e-8)
    chance /= counts.sum(1)[votes.rows] - own
    share = shares[votes.voters]
    return (1 - share) * chance / ((1 - share) * chance + share / predicted.shape[1])


def _stated(data: ImageSet, rows: Tensor) -> Votes:
    """A label that a person has typed, or that a machine gave, stands in for the image's votes."""
    votes, is_stated = data.votes_on(rows), data.where("is_by_machine", "edited")[rows]
    votes = replace(votes, weights=votes.weights * ~is_stated[votes.rows])
    places = is_stated.nonzero().flatten()
    return votes.joined(places, data.labels[rows][places], ANONYMOUS) if len(places) else votes


class SoftLabels(nn.Module):
    """A module, so that the estimates go into the checkpoint. It has no vote but the labelled's."""

    targets: Tensor  # (images, classes), with zeros where training may read no vote
    carelessness: Tensor  # of each annotator

    def __init__(self, data: ImageSet) -> None:
        super().__init__()
        rows = data.labelled_rows()
        self._rows, self._votes, self._groups = rows, _stated(data, rows), data.groups
        check_size(len(data.names), self._votes, len(data.classes))
        targets = torch.zeros(len(data.names), len(data.classes))
        targets[rows] = functional.normalize(self._votes.counts(len(rows), len(data.classes)), p=1)
        self.register_buffer("targets", targets)
        self.register_buffer("carelessness", torch.zeros(len(self._votes.annotators)))

    def learn(self, graph: Graph) -> None:
        """Replace the votes' plain shares, which copy a careless annotator's noise."""
        votes = self._votes
        votes = replace(votes, rows=graph.nodes(self._rows)[votes.rows])
        groups = None if self._groups is None else self._groups[graph.rows]
        predicted = consensus(graph, votes, self.targets.shape[1], groups).predicted
        self.carelessness.copy_(shares := carelessness(votes, predicted))
        self.targets[graph.rows] = vote_distributions(votes, predicted, shares).to(self.targets)

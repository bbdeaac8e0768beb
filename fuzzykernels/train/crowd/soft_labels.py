"""The distributions that ``--soft-labels`` trains on."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.record import ANONYMOUS, Votes
from fuzzykernels.train.crowd.consensus import check_size, consensus
from fuzzykernels.train.crowd.distributions import carelessness, vote_distributions
from fuzzykernels.train.graph.neighbours import Graph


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

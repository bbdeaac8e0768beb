"""Each image's class, from its votes, its annotators' habits and out-of-fold predictions.

This is Dawid and Skene's model (1979), with the predictions as each image's prior. An annotator's
confusion matrix is drawn towards one that has their accuracy and everybody's usual mistakes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.labels.votes import Votes
from fuzzykernels.errors import UserError
from fuzzykernels.train.crowd.out_of_fold import combined, opinions
from fuzzykernels.train.graph.neighbours import Graph

_PASSES, _ROUNDS = 2, 12
_USUAL_ACCURACY = 0.9
_ACCURACY_PRIOR = 6.0  # votes' worth of the crowd's accuracy in each annotator's
_HABIT_PRIOR = 10.0  # mistakes' worth of the crowd's in each row of a confusion matrix
_VOTE_WEIGHT = 0.75  # People and predictions err on the same images, which the model does not know.
_MOST_CELLS = 100_000_000  # votes times classes


class Consensus(NamedTuple):
    """Both are ``(nodes, classes)`` probabilities."""

    predicted: Tensor  # from other images' votes alone
    posterior: Tensor


def consensus(graph: Graph, votes: Votes, classes: int, groups: Tensor | None = None) -> Consensus:
    """``votes`` are on the graph's nodes. The second pass predicts from the first's consensus."""
    if len(votes.rows) * classes > _MOST_CELLS:
        raise UserError(
            f"{len(votes.rows):,} votes by {classes:,} classes is past the limit of "
            f"{_MOST_CELLS:,}; merge classes, or use fewer images"
        )
    counts = votes.counts(len(graph.rows), classes)
    posterior = functional.normalize(counts, p=1)
    # Started from the votes alone, an image's only vote would prove its annotator right.
    likelihoods = counts * math.log(_USUAL_ACCURACY / (1 - _USUAL_ACCURACY) * (classes - 1))
    is_voted = posterior.any(1, keepdim=True)
    for _ in range(_PASSES):
        logits = opinions(graph, posterior * is_voted, groups)
        for _ in range(_ROUNDS):
            prior = combined(logits, likelihoods)
            posterior = (prior + likelihoods).softmax(1)
            each = votes.weights[:, None] * _chances(votes, posterior).log()
            likelihoods = torch.zeros_like(posterior).index_add_(0, votes.rows, each)
    return Consensus(prior.exp(), (prior + _VOTE_WEIGHT * likelihoods).softmax(1))


def _chances(votes: Votes, posterior: Tensor) -> Tensor:
    """``(votes, classes)``: the probability of each vote, were its image of each class."""
    classes, own = posterior.shape[1], votes.labels[:, None]
    belief = posterior[votes.rows] * votes.weights[:, None]
    hits, cast = votes.by_annotator(posterior[votes.rows, votes.labels]), votes.by_annotator(1)
    crowd = (hits.sum() + _ACCURACY_PRIOR * _USUAL_ACCURACY) / (cast.sum() + _ACCURACY_PRIOR)
    accuracy = (hits + _ACCURACY_PRIOR * crowd) / (cast + _ACCURACY_PRIOR)

    mistakes = torch.zeros(classes, classes).index_add_(0, votes.labels, belief).T
    usual = functional.normalize((mistakes + _HABIT_PRIOR / classes).fill_diagonal_(0), p=1)
    expected = (1 - accuracy[votes.voters, None]) * usual.T[votes.labels]
    expected.scatter_(1, own, accuracy[votes.voters, None])

    # Only the cells that have a vote, as a whole matrix for each annotator may not fit.
    _, pair = (votes.voters * classes + votes.labels).unique(return_inverse=True)
    cells = torch.zeros(int(pair.max()) + 1, classes).index_add_(0, pair, belief)[pair]
    rows = torch.zeros(len(cast), classes).index_add_(0, votes.voters, belief)[votes.voters]
    strength = _HABIT_PRIOR / (1 - accuracy[votes.voters, None]).clamp(min=0.01)
    # Less the vote itself, which would otherwise vouch for itself.
    cells, rows = (cells - belief).clamp(min=0), (rows - belief).clamp(min=0)
    return ((cells + strength * expected) / (rows + strength)).clamp(min=1e-8)

"""How careful people would vote on each image, if many were asked.

An image's distribution is a Dirichlet draw around its out-of-fold prediction. A vote comes from
that distribution, or else, as often as its annotator is careless, at random.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.record import Votes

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

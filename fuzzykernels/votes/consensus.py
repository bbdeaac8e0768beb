"""Each image's class, from its votes, its annotators' habits and out-of-fold predictions.

This is Dawid and Skene's model (1979), with the predictions as each image's prior. An annotator's
confusion matrix is drawn towards one that has their accuracy and everybody's usual mistakes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels import machine
from fuzzykernels.data.record import Votes
from fuzzykernels.errors import UserError
from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.graph.propagation import kernel_probe, linear_probe, refined

_PASSES, _ROUNDS, _ROUNDS_A_BLEND = 2, 12, 4
_USUAL_ACCURACY = 0.9
_ACCURACY_PRIOR = 6.0  # votes' worth of the crowd's accuracy in each annotator's
_HABIT_PRIOR, _SIZE_PRIOR = 10.0, 5.0  # even mistakes in a row of the crowd's, and images a class
_STRENGTHS = (1, 3, 10, 30, 100, 300, 1000)  # votes' worth of the crowd in an annotator's row
_STRENGTH_SHARE = 0.3  # The best fit hides habits that the consensus has not yet shown.
_VOTE_WEIGHT = 0.75  # People and predictions err on the same images, which the model does not know.
# Log-odds for a unanimous class. Without it, votes near chance would all go to the largest class.
# It stays out of the annotators' matrices, where it would let a vote vouch for itself.
_BENEFIT = 0.5
_AMBIGUOUS, _MIXTURES = 0.1, 20  # the share of images between two classes, and the steps between
_MOST_CELLS = 100_000_000  # votes times classes
_BYTES_A_CELL = 64  # at the peak, for each class of an image and of a vote
_FOLDS = 8


class Consensus(NamedTuple):
    """Both are ``(nodes, classes)`` probabilities."""

    predicted: Tensor  # from other images' votes alone
    posterior: Tensor


def check_size(images: int, votes: Votes, classes: int) -> None:
    """Refuse what is past the limit, or would not fit in this machine's memory."""
    count, room = len(votes.rows), machine.memory(torch.device("cpu"))
    needed = _BYTES_A_CELL * (images + count) * classes
    if count * classes > _MOST_CELLS or needed > room:
        raise UserError(
            f"{count:,} votes on {images:,} images by {classes:,} classes need about "
            f"{needed / 1e9:,.1f} GB. The limits are this machine's {room / 1e9:,.1f} GB, and "
            f"{_MOST_CELLS:,} votes times classes; merge classes, or use fewer images"
        )


def consensus(
    graph: Graph,
    votes: Votes,
    classes: int,
    groups: Tensor | None = None,
    teaches: Tensor | None = None,
) -> Consensus:
    """``votes`` are on the graph's nodes. Only those of the mask ``teaches`` predict others."""
    counts = votes.counts(len(graph.rows), classes)
    is_voted = counts.any(1)
    teaches = is_voted if teaches is None else is_voted & teaches
    # Started from the votes alone, an image's only vote would prove its annotator right.
    likelihoods = counts * math.log(_USUAL_ACCURACY / (1 - _USUAL_ACCURACY) * (classes - 1))
    posterior, benefit = likelihoods.softmax(1), _BENEFIT * functional.normalize(counts, p=1)
    for turn in range(1 + _PASSES):  # The first has no image model.
        logits = opinions(graph, posterior * teaches[:, None], groups) if turn else None
        for step in range(_ROUNDS):
            sizes = functional.normalize(posterior * benefit.exp(), p=1)[is_voted].sum(0)
            sizes = functional.normalize(sizes + _SIZE_PRIOR, p=1, dim=0)
            if logits is None:
                prior = sizes.expand_as(counts)
            elif step % _ROUNDS_A_BLEND == 0:
                prior = combined(logits, likelihoods, sizes)
            posterior = (prior.log() + likelihoods).softmax(1)
            chances = _chances(votes, posterior)
            likelihoods = _by_image(votes, chances.log(), len(counts))
    return Consensus(prior, _with_ambiguity(votes, chances, prior.log(), likelihoods + benefit))


def _by_image(votes: Votes, values: Tensor, images: int) -> Tensor:
    each = votes.weights[:, None] * values
    return each.new_zeros(images, each.shape[1]).index_add_(0, votes.rows, each)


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
    # Less the vote itself, which would otherwise vouch for itself.
    cells, rows = cells.sub_(belief).clamp_(min=0), rows.sub_(belief).clamp_(min=0)

    def chances(strength: float) -> Tensor:
        return cells.add(expected, alpha=strength).div_(rows + strength).clamp_(min=1e-8)

    best = max(_STRENGTHS, key=lambda each: float(chances(each).log_().mul_(belief).sum()))
    return chances(_STRENGTH_SHARE * best)


def _with_ambiguity(votes: Votes, chances: Tensor, prior: Tensor, likelihoods: Tensor) -> Tensor:
    """The posterior, where an image may also lie anywhere between its two likeliest classes.

    Many votes would otherwise make even an evenly split image certain.
    """
    clear = prior + _VOTE_WEIGHT * likelihoods
    pair = clear.topk(2).indices
    shares = (torch.arange(_MIXTURES) + 0.5) / _MIXTURES
    mixed = chances.gather(1, pair[votes.rows]) @ torch.stack([1 - shares, shares])
    sides = (
        _by_image(votes, _VOTE_WEIGHT * mixed.log(), len(prior)).unflatten(1, (2, -1)).logsumexp(2)
    )
    sides += prior.gather(1, pair).mean(1, keepdim=True) + math.log(_AMBIGUOUS / _MIXTURES)
    return clear.scatter(1, pair, clear.gather(1, pair).logaddexp(sides)).softmax(1)


def opinions(graph: Graph, known: Tensor, groups: Tensor | None = None) -> Tensor:
    """``(nodes, classes, predictors)``: logits of several simple predictors.

    ``known`` is as in ``propagated``. Nodes with the same number in ``groups`` share a fold.
    """
    is_labelled = known.any(1)
    groups = torch.arange(len(known)) if groups is None else groups
    kinds, numbers = groups[is_labelled].unique(return_inverse=True)
    fold = torch.full_like(groups, -1)
    order = torch.randperm(len(kinds), generator=torch.Generator().manual_seed(0))
    fold[is_labelled] = order[numbers] % _FOLDS
    logits = torch.zeros(*known.shape, 3)
    for number in fold.unique():
        is_held = fold == number
        if (rest := known * ~is_held[:, None]).any():
            each = kernel_probe(graph.points, rest), linear_probe(graph.points, rest)
            stacked = torch.stack([*each, refined(graph, rest, each[0])], 2)[is_held]
            logits[is_held] = (stacked + 1e-5).log()
    return logits


def combined(opinions: Tensor, likelihoods: Tensor, sizes: Tensor) -> Tensor:
    """``(nodes, classes)``: probabilities, from the blend that makes the votes most probable.

    ``likelihoods`` has the logarithm of each node's votes' probability, were it of each class. The
    more often the blend disagrees with them, the more the classes' ``sizes`` take its place.
    """
    usual = 1 / opinions.shape[2]
    blend = torch.full((opinions.shape[2],), usual, requires_grad=True)
    is_voted = likelihoods.any(1)
    fitted, likelihoods = opinions[is_voted], likelihoods[is_voted]
    solver = torch.optim.LBFGS([blend], max_iter=15, line_search_fn="strong_wolfe")

    @torch.enable_grad()
    def loss() -> Tensor:
        solver.zero_grad()
        evidence = ((fitted @ blend).log_softmax(1) + likelihoods).logsumexp(1).sum()
        total = (10 * (blend - usual).square().sum() - evidence) / max(len(fitted), 1)
        total.backward()
        return total

    solver.step(loss)
    predicted, voted = (opinions @ blend.detach()).softmax(1), likelihoods.argmax(1)
    misses = (predicted[is_voted].argmax(1) != voted).sum() + 1
    # Cubed, as the votes' own mistakes are among the misses.
    distrust = (misses / (len(voted) - voted.bincount().max() + 1)).clamp(max=1) ** 3
    return predicted.lerp(sizes, distrust)

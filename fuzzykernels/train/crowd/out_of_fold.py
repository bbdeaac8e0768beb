"""What the other images' votes say of each image, with its own left out."""

import torch
from torch import Tensor

from fuzzykernels.train.graph.neighbours import Graph
from fuzzykernels.train.graph.propagation import kernel_probe, linear_probe, refined

_FOLDS = 8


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

"""Class probabilities for every node, from the labels of some.

``known`` is ``(nodes, classes)``: a distribution for each labelled node, and zeros for the others.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.features.encoder import Standardiser
from fuzzykernels.graph.neighbours import Edges, FeatureFn, Graph

_REACH, _NEARBY, _CLOSE = 0.99, 0.75, 0.6
_SMALL_CLASS, _SHORT_REACH = 150, 0.95  # images in an average class, and the reach below that
_FEW, _MANY = 20, 100  # labels a class
_KERNEL_RIDGE, _KERNEL_CONTRAST, _MOST_CENTRES = 0.05, 8.0, 4096
_PROBE_RIDGE = 0.01
_ROUNDS = 4
_SHRINKAGE = 0.05  # of the mean variance, added to each axis's
_LABELLED_WEIGHT = 0.12  # of all nodes together, at least
_CONTRAST = 5.0  # the deviation of the discriminant's logits
_SHARPENING = 1.35  # Smoothing leaves the beliefs less sure than they are right.
_SMALLEST = 1e-12
_MOST_LABELS = 16_384


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """``known`` from classes, where a negative one is no label."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def propagated(graph: Graph, known: Tensor) -> Tensor:
    """Zhou et al. (2004), with the same total for every class. Zeros where no label arrives."""
    return _propagated(graph.edges, known, _REACH)


def _propagated(edges: Edges, known: Tensor, reach: float) -> Tensor:
    return _rows(functional.normalize(edges.spread(known, reach), p=1, dim=0))


def refined(graph: Graph, known: Tensor, fitted: Tensor | None = None) -> Tensor:
    """The best belief that is cheap. The more labels, the less it leans on the data's shape.

    ``fitted`` is what ``kernel_probe`` gives, if that is at hand.
    """
    is_labelled = known.any(1, keepdim=True)
    per_class = int(is_labelled.sum()) / max(int(known.any(0).sum()), 1)
    share = min(max((per_class - _FEW) / (_MANY - _FEW), 0), 1)
    belief = torch.zeros_like(known)
    if share < 1:
        belief += (1 - share) * _from_few(graph, known)
    if share > 0:
        fitted = kernel_probe(graph.points, known) if fitted is None else fitted
        belief += share * graph.edges.smoothed(fitted.where(~is_labelled, known), _CLOSE)
    return _rows(belief**_SHARPENING).where(~is_labelled, known)


def kernel_probe(points: Tensor, known: Tensor) -> Tensor:
    """Every point's probabilities under Gaussian-kernel ridge regression on labelled ones."""
    labelled = known.any(1).nonzero().flatten()
    order = torch.randperm(len(labelled), generator=torch.Generator().manual_seed(0))
    centres = labelled[order[:_MOST_CENTRES]]

    def kernel(some: Tensor) -> Tensor:
        return (some @ points[centres].T).sub_(1).exp_()

    gram = kernel(points[centres])
    gram.diagonal().add_(_KERNEL_RIDGE)
    weights = torch.cholesky_solve(known[centres], torch.linalg.cholesky(gram))
    logits = _KERNEL_CONTRAST * torch.cat([kernel(some) @ weights for some in points.split(1024)])
    return logits.masked_fill(~known.any(0), -torch.inf).softmax(1)


def _from_few(graph: Graph, known: Tensor) -> Tensor:
    """Propagation and a linear probe together, then rounds of discriminant analysis on all nodes.

    Propagation follows the data's shape, and fails where a class has parts with no label. A linear
    boundary reaches those. Its rounds also learn the classes' sizes, which are often uneven.
    """
    is_labelled, is_absent = known.sum(1, keepdim=True) > 0, known.sum(0) == 0
    points, edges, reach, probe_weight = graph.points, graph.edges, _REACH, 0.5
    if len(known) < _SMALL_CLASS * int((~is_absent).sum()):  # Labels would spread right past those.
        (points, edges), reach, probe_weight = graph.fine, _SHORT_REACH, 1.0
    probe = edges.smoothed(linear_probe(points, known), _NEARBY)
    first = 1.5 * _log(_propagated(edges, known, reach) + 1e-4) + probe_weight * _log(probe)
    first = first.masked_fill(is_absent, -torch.inf).log_softmax(1)
    weight = max(_LABELLED_WEIGHT * len(known) / int(is_labelled.sum()), 1)
    belief = first.exp()
    for _ in range(_ROUNDS):
        logits = _discriminant(points, belief.where(~is_labelled, weight * known), is_absent)
        belief = (logits + 0.25 * first + 0.5 * _log(belief.mean(0))).softmax(1)
        belief = edges.smoothed(belief.where(~is_labelled, known), _NEARBY)
    return belief


def linear_probe(points: Tensor, known: Tensor) -> Tensor:
    """Every point's probabilities under a logistic regression on the labelled ones."""
    is_labelled = known.sum(1) > 0
    weights, bias = fit_logistic(points[is_labelled], known[is_labelled], _PROBE_RIDGE)
    return torch.addmm(bias, points, weights).softmax(1)


@torch.enable_grad()
def fit_logistic(inputs: Tensor, targets: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Weights and biases with the least total cross-entropy to soft targets + ridge · |w|² / 2."""
    weights = torch.zeros(inputs.shape[1], targets.shape[1], requires_grad=True)
    bias = torch.zeros(targets.shape[1], requires_grad=True)
    solver = torch.optim.LBFGS(
        [weights, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        solver.zero_grad()
        total = functional.cross_entropy(inputs @ weights + bias, targets, reduction="sum")
        total = (total + ridge / 2 * weights.square().sum()) / len(inputs)
        total.backward()
        return total

    solver.step(loss)
    return weights.detach(), bias.detach()


def _discriminant(points: Tensor, membership: Tensor, is_absent: Tensor) -> Tensor:
    """Logits of Gaussian classes with one covariance. They are scaled to a fixed contrast."""
    sizes = membership.sum(0).clamp(min=_SMALLEST)
    means = membership.T @ points / sizes[:, None]
    scatter = (points * membership.sum(1, keepdim=True)).T @ points - (means.T * sizes) @ means
    covariance = scatter.double() / sizes.sum()
    covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean().abs() + 1e-6)
    axes = torch.linalg.solve(covariance, means.T.double()).float()
    logits = points @ axes - (means.T * axes).sum(0) / 2
    present = logits[:, ~is_absent]
    deviation = (present - present.mean(1, keepdim=True)).std().clamp(min=1e-6)
    return logits * (_CONTRAST / deviation)


def _rows(values: Tensor) -> Tensor:
    return functional.normalize(values, p=1, eps=1e-30)


def _log(values: Tensor) -> Tensor:
    return values.clamp(min=_SMALLEST).log()


def baselines(graph: Graph, known: Tensor, with_targets: bool) -> dict[str, Tensor]:
    """Each node's probabilities by the simplest methods, which need no network."""
    found = {
        "linear_probe": _probe(graph.features_of, graph.rows, known),
        "label_propagation": propagated(graph, known),
    }
    return found | ({"graph_targets": refined(graph, known)} if with_targets else {})


def _probe(features_of: FeatureFn, rows: Tensor, known: Tensor) -> Tensor:
    """Logistic regression on standardised features, with scikit-learn's default penalty."""
    labelled = known.any(1).nonzero().flatten()
    order = torch.randperm(len(labelled), generator=torch.Generator().manual_seed(0))
    labelled = labelled[order[:_MOST_LABELS]]
    inputs = torch.cat([chunk.mean(1).cpu() for chunk in features_of(rows[labelled])])
    standardised = Standardiser.of(inputs)
    weights, bias = fit_logistic(standardised(inputs), known[labelled], ridge=1.0)
    chunks = (standardised(chunk.mean(1).cpu()) for chunk in features_of(rows))
    return torch.cat([(chunk @ weights + bias).softmax(1) for chunk in chunks])

"""What each public function must return: the oracle's terms, reduced, weighted and bounded.

Every function takes a case and the upstream gradient of each output, and returns the outputs
and the gradients of the views.
"""

import torch

from parity import oracle, tolerances
from parity.tolerances import Bounded

_ZERO = Bounded(torch.zeros((), dtype=torch.float64), 0.0)


def _exact(case):
    views = [view.detach().cpu().double() for view in case.views]
    mask = None if case.mask is None else case.mask.cpu()
    return [view if view.dim() == 3 else view[:, None] for view in views], mask


def _counted(view, mask):
    return len(view) if mask is None else int(mask.sum())


def _inverse(p, q, mask, from_logits, reduction):
    losses, *gradients = oracle.inverse_cross_entropy(p, q, mask, from_logits)
    value = tolerances.inverse_value(losses[..., 0])
    gradients = [tolerances.inverse_gradient(each, losses, from_logits) for each in gradients]
    if reduction == "none":
        return value, gradients
    share = 1 / max(_counted(p, mask) * p.shape[1], 1) if reduction == "mean" else 1
    return value.map(torch.sum) * share, [each * share for each in gradients]


def _information(x, y, mask, from_logits, reduction, marginal_weight=1.0):
    losses, *gradients = oracle.mutual_information(x, y, mask, from_logits, float(marginal_weight))
    value = tolerances.information_value(losses)
    gradients = tolerances.information_gradients(gradients, _counted(x, mask), marginal_weight)
    if reduction == "none":
        return value, gradients
    share = 1 / len(losses) if reduction == "mean" else 1
    return value.map(torch.sum) * share, [each * share for each in gradients]


def _temporal(result, labels):
    loss, gradient = result
    labelled = int((labels >= 0).sum())
    return tolerances.temporal_value(loss), [tolerances.temporal_gradient(gradient, labelled)]


def _terms(parts, weights, upstream, views):
    outputs, gradients = [_ZERO], [_ZERO] * views
    for (value, slopes), weight, own in zip(parts, map(float, weights), upstream[1:], strict=True):
        outputs = [outputs[0] + value * weight, *outputs[1:], value]
        for position, slope in enumerate(slopes):
            gradients[position] += slope * (upstream[0] * weight) + slope * own
    return outputs, gradients


def inverse_cross_entropy(case, upstream, reduction="mean"):
    (p, q), mask = _exact(case)
    value, gradients = _inverse(p, q, mask, case.from_logits, reduction)
    factor = upstream[0]
    if reduction == "none":
        value = value.map(lambda each: each.reshape(case.views[0].shape[:-1]))
        factor = factor.reshape(*p.shape[:2], 1)
    return [value], [each * factor for each in gradients]


def mutual_information_loss(case, upstream, reduction="mean", marginal_weight=1.0):
    (x, y), mask = _exact(case)
    value, gradients = _information(x, y, mask, case.from_logits, reduction, marginal_weight)
    if reduction == "none":
        value = value.map(lambda each: each.reshape(case.views[0].shape[1:-1]))
    return [value], [each * upstream[0].reshape(-1, 1) for each in gradients]


def joint_distribution(case, upstream):
    (x, y), mask = _exact(case)
    joint = oracle.Joint(x, y, mask, case.from_logits)
    slope = upstream[0].reshape(joint.P.shape)
    gradients = joint.gradients((slope + slope.mT) / 2)
    value = tolerances.joint_value(joint.P if case.views[0].dim() == 3 else joint.P[0])
    return [value], tolerances.information_gradients(gradients, _counted(x, mask))


def overclustering_loss(case, upstream, supervised_weight=1.0, unsupervised_weight=1.0):
    (anchor, positive, negative), mask = _exact(case)
    first, (of_anchor, by_anchor) = _inverse(anchor, negative, mask, case.from_logits, "mean")
    second, (of_positive, by_positive) = _inverse(
        positive, negative, mask, case.from_logits, "mean"
    )
    slopes = [each * 0.5 for each in (of_anchor, of_positive, by_anchor + by_positive)]
    parts = (
        ((first + second) * 0.5, slopes),
        _information(anchor, positive, None, case.from_logits, "mean"),
    )
    return _terms(parts, (supervised_weight, unsupervised_weight), upstream, 3)


def classification_loss(case, upstream, supervised_weight=1.0, unsupervised_weight=1.0):
    (anchor, positive), _ = _exact(case)
    labels = case.labels.cpu()
    parts = (
        _temporal(oracle.cross_entropy(anchor, labels, case.from_logits), labels),
        _information(anchor, positive, None, case.from_logits, "mean"),
    )
    return _terms(parts, (supervised_weight, unsupervised_weight), upstream, 2)


def temporal_ensembling_loss(case, upstream, weight=1.0):
    (logits,), _ = _exact(case)
    labels, targets = case.labels.cpu(), case.targets.cpu().double()[:, None]
    parts = (
        _temporal(oracle.cross_entropy(logits, labels, True), labels),
        _temporal(oracle.squared_error(logits, targets), labels),
    )
    return _terms(parts, (1.0, weight), upstream, 1)


def ema_update(case, upstream, momentum=0.6, step=1):
    (old, new), _ = _exact(case)
    steps = torch.as_tensor(step).cpu().double().reshape(-1, 1, 1)
    correction = 1 / (1 - momentum**steps)
    ensemble = tolerances.elementwise(momentum * old) + tolerances.elementwise((1 - momentum) * new)
    outputs = [
        output.map(lambda each: each.reshape(case.views[0].shape))
        for output in (ensemble, ensemble * correction)
    ]
    direct, corrected = (tolerances.elementwise(each.reshape(old.shape)) for each in upstream)
    pull = direct + corrected * correction
    return outputs, [pull * momentum, pull * (1 - momentum)]

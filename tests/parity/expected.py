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


def _labels(case, mask):
    return case.labels.cpu() if mask is None else case.labels.cpu().masked_fill(~mask, -1)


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
    (anchor, positive), mask = _exact(case)
    labels = _labels(case, mask)
    parts = (
        _temporal(oracle.cross_entropy(anchor, labels, case.from_logits), labels),
        _information(anchor, positive, mask, case.from_logits, "mean"),
    )
    return _terms(parts, (supervised_weight, unsupervised_weight), upstream, 2)


def temporal_ensembling_loss(case, upstream, weight=1.0):
    (logits,), mask = _exact(case)
    labels, targets = _labels(case, mask), case.targets.cpu().double()[:, None]
    parts = (
        _temporal(oracle.cross_entropy(logits, labels, True), labels),
        _temporal(oracle.squared_error(logits, targets, mask), labels),
    )
    return _terms(parts, (1.0, weight), upstream, 1)


def _weighted_rows(case, upstream, reduction, value, gradients, weights, divisor):
    """Rows' losses and gradients, each times its weight. At a weight of 0 they may be anything."""
    share = 1 / float(divisor or 1) if reduction == "mean" else 1

    def weighted(bounded):
        return bounded.map(lambda each: torch.where(weights != 0, each * weights * share, 0))

    value, factor = weighted(value), upstream[0]
    if reduction == "none":
        factor = factor.reshape(value.exact.shape)
        value = value.map(lambda each: each.reshape(case.views[0].shape[:-1]))
    else:
        value = value.map(torch.sum)
    return [value], [weighted(each) * factor for each in gradients]


def _in_mask(view, mask):
    ones = torch.ones(*view.shape[:2], 1, dtype=torch.float64)
    return ones if mask is None else ones * mask[:, None, None]


def soft_cross_entropy(case, upstream, reduction="mean", class_weight=None, sample_weight=None):
    (logits,), mask = _exact(case)
    votes = case.targets.cpu().double()
    votes = votes if votes.dim() == 3 else votes[:, None]
    classes = torch.ones(1) if class_weight is None else class_weight.cpu().double()
    weights = _in_mask(logits, mask) * (oracle.total(votes) != 0)
    if sample_weight is not None:
        weights = torch.where(weights != 0, sample_weight.cpu().double().reshape(-1, 1, 1), 0)
    t = (classes * votes / oracle.total(votes)).masked_fill(votes == 0, 0)
    surprise = -oracle.log_softmax(logits)
    losses = oracle.total(t * surprise.masked_fill((t == 0) & surprise.isinf(), 0))
    gradient = oracle.softmax(logits) * oracle.total(t) - t
    value = tolerances.divergence_value(losses)
    gradients = [
        tolerances.divergence_gradient(gradient, float(classes.nan_to_num(posinf=0).max()))
    ]
    return _weighted_rows(case, upstream, reduction, value, gradients, weights, weights.sum())


def cross_entropy(
    case,
    upstream,
    reduction="mean",
    class_weight=None,
    sample_weight=None,
    label_smoothing=0.0,
    ignore_index=-100,
    drift=0.0,
):
    """``drift`` is how far the logits may be off, where they come from upsampling."""
    (logits,), mask = _exact(case)
    labels, count = _labels(case, mask), logits.shape[-1]
    classes = torch.ones(count) if class_weight is None else class_weight.cpu().double()
    weights = _in_mask(logits, (labels >= 0) & (labels != ignore_index))
    if sample_weight is not None:
        weights = torch.where(weights != 0, sample_weight.cpu().double().reshape(-1, 1, 1), 0)
    is_label = torch.arange(count) == labels.reshape(-1, 1, 1)
    shares = (1 - label_smoothing) * is_label.double() + label_smoothing / count
    t = (classes * shares).masked_fill(shares == 0, 0)
    losses = oracle.total(t * (-oracle.log_softmax(logits)).masked_fill(t == 0, 0))
    gradient, heaviest = oracle.softmax(logits) * oracle.total(t) - t, oracle.total(t)
    moved = Bounded(0, 2 * drift * heaviest)
    value = tolerances.divergence_value(losses) + moved
    gradients = [tolerances.divergence_gradient(gradient, heaviest) + moved]
    own = oracle.total(classes.masked_fill(~is_label, 0))
    divisor = torch.where(weights != 0, weights * own, 0).sum()
    return _weighted_rows(case, upstream, reduction, value, gradients, weights, divisor)


def consistency_loss(
    case, upstream, kind, reduction="mean", temperature=1.0, student_temperature=1.0, threshold=0.0
):
    temperature, sharpness = float(temperature), 1 / float(student_temperature)
    (student, teacher), mask = _exact(case)
    losses, of_student, of_teacher = oracle.consistency(
        student * sharpness, teacher, kind, temperature
    )
    counted = _in_mask(student, mask)
    weights = counted * ~(oracle.softmax(teacher).amax(-1, keepdim=True) < float(threshold))
    gradients = [
        tolerances.divergence_gradient(of_student) * sharpness,
        tolerances.divergence_gradient(of_teacher, (1 + losses.abs()) / temperature),
    ]
    value = tolerances.divergence_value(losses)
    return _weighted_rows(case, upstream, reduction, value, gradients, weights, counted.sum())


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

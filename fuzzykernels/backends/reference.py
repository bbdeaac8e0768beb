"""The terms of the losses' equations in PyTorch, stable at any logit.

Autograd differentiates them, to any order, on any device.
"""

import math
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.backends import values
from fuzzykernels.backends.distributed import Group, kept_local, summed
from fuzzykernels.backends.kinds import LOG_FLOOR, Inputs, Kind, Options, Weight, joint_shape


def loss_type(tensor: Tensor) -> torch.dtype:
    """float32, or float64 for float64."""
    return torch.promote_types(tensor.dtype, torch.float32)


def widened(tensor: Tensor) -> Tensor:
    """A view that two terms share, so that its 16-bit gradients are added before their rounding."""
    return tensor.to(loss_type(tensor))


def _widest_type(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.device.type == "mps" else torch.float64


def _only(rows: Tensor | None, tensor: Tensor) -> Tensor:
    """Zero the other rows. Selecting, unlike multiplying, also stops a NaN."""
    if rows is None:
        return tensor
    return torch.where(rows.view(-1, *[1] * (tensor.dim() - 1)), tensor, 0)


def _mean(losses: Tensor, rows: Tensor | None, group: Group) -> Tensor:
    """The mean over the counted rows of all processes, or 0 if there are none."""
    count = _only(rows, torch.ones_like(losses, dtype=torch.int64)).sum()
    return summed(_only(rows, losses).sum(), group) / summed(count, group).clamp(min=1)


def _reduced(losses: Tensor, rows: Tensor | None, reduction: str, group: Group) -> Tensor:
    if reduction == "mean":
        return _mean(losses, rows, group)
    losses = _only(rows, losses)
    return summed(losses.sum(), group) if reduction == "sum" else kept_local(losses, group)


def _log_complement(logits: Tensor) -> Tensor:
    """ln(1 − softmax(logits)). Only the top class can be near 1, so only it needs care."""
    top_logit, top_class = logits.max(-1, keepdim=True)
    is_top = torch.arange(logits.shape[-1], device=logits.device) == top_class
    rest = logits.masked_fill(is_top, -math.inf)
    alone = rest.amax(-1, keepdim=True) == -math.inf
    rest = rest.masked_fill(alone, 0)
    second = rest.amax(-1, keepdim=True).detach()
    log_odds_against = (second - top_logit) + (rest - second).exp().sum(-1, keepdim=True).log()
    of_top = functional.logsigmoid(log_odds_against).masked_fill(alone, -math.inf)
    return torch.where(is_top, of_top, torch.log1p(-logits.softmax(-1).masked_fill(is_top, 0)))


def inverse_cross_entropy(
    p: Tensor, q: Tensor, mask: Tensor | None, reduction: str, group: Group, from_logits: bool
) -> Tensor:
    """−Σ p·ln(1 − q), where a term with p = 0 is 0."""
    p, q = _only(mask, p.to(loss_type(p))), _only(mask, q.to(loss_type(q)))
    if from_logits:
        p, log_complement = p.softmax(-1), _log_complement(q)
        log_complement = log_complement.masked_fill((p == 0) & log_complement.isinf(), 0)
    else:
        log_complement = torch.log1p(-q.masked_fill((p == 0) & (q == 1), 0))
    return _reduced((p * -log_complement).sum(-1), mask, reduction, group)


def soft_cross_entropy(inputs: Inputs, reduction: str, group: Group) -> Tensor:
    """−Σ c·t·ln softmax(logits), where t sums to 1 and a term with c·t = 0 is 0."""
    assert inputs.targets is not None
    logits = widened(inputs.anchor)
    targets = inputs.targets.to(logits.dtype)
    targets = _only(inputs.mask, targets if targets.dim() == logits.dim() else targets[:, None])
    total = targets.sum(-1).expand(logits.shape[:-1])
    weights = (total != 0).to(logits.dtype)
    if inputs.sample_weight is not None:
        given = inputs.sample_weight.view(-1, *[1] * (total.dim() - 1))
        weights = torch.where(total != 0, given, weights)
    is_idle = weights[..., None] == 0
    targets = torch.where(is_idle, 0, targets / total[..., None])
    if inputs.class_weight is not None:
        targets = targets * inputs.class_weight
    log_p = logits.masked_fill(is_idle, 0).log_softmax(-1)
    losses = weights * (targets * -log_p.masked_fill((targets == 0) & log_p.isinf(), 0)).sum(-1)
    if reduction != "mean":
        return _reduced(losses, None, reduction, group)
    divisor = summed(weights.sum(), group)
    return summed(losses.sum(), group) / divisor.masked_fill(divisor == 0, 1)


def consistency(kind: Kind, inputs: Inputs, options: Options, group: Group) -> Tensor:
    """A student's distance from its teacher, in the rows where the teacher is confident enough.

    In float64, in which autograd's softmax keeps the small gradients of confident rows.
    """
    assert inputs.positive is not None
    dtype, mask = loss_type(inputs.anchor), inputs.mask
    student, teacher = (
        _only(mask, v.to(_widest_type(v))) for v in (inputs.anchor, inputs.positive)
    )
    confidence = teacher.detach().softmax(-1).amax(-1, keepdim=True).to(dtype)
    is_dropped = confidence < options.threshold
    log_p = student.masked_fill(is_dropped, 0).log_softmax(-1)
    below_top = teacher - teacher.detach().amax(-1, keepdim=True)
    log_t = (below_top / options.temperature).log_softmax(-1)
    if kind is Kind.CONSISTENCY_MSE:
        losses = (log_p.exp() - log_t.exp()).square().mean(-1, keepdim=True)
    elif kind is Kind.CONSISTENCY_KL:
        t = log_t.exp()
        losses = (t * (log_t - log_p).masked_fill(t == 0, 0)).sum(-1, keepdim=True)
    else:
        # The factor is −1, or NaN for a teacher with no softmax.
        losses = (0 * confidence - 1) * log_p.gather(-1, teacher.argmax(-1, keepdim=True))
    losses = losses.masked_fill(is_dropped, 0)[..., 0]
    return _reduced(losses, mask, options.reduction, group).to(dtype)


def normalised(joint: Tensor) -> Tensor:
    """A joint divided by its sum, or zeros if no row counted."""
    mass = joint.sum((-2, -1), keepdim=True)
    return joint / mass.masked_fill(mass == 0, math.inf)


def unnormalised_joint(
    x: Tensor, y: Tensor, mask: Tensor | None, group: Group, from_logits: bool
) -> Tensor:
    """J + Jᵀ with J = pᵀq.

    In float64, which neither autocast nor TF32 touches, and in which autograd's softmax keeps
    the small gradients of confident rows.
    """
    p, q = _only(mask, x.to(_widest_type(x))), _only(mask, y.to(_widest_type(y)))
    if from_logits:
        p, q = _only(mask, p.softmax(-1)), q.softmax(-1)
    joint = summed(torch.einsum("n...i,n...j->...ij", p, q), group)
    return joint + joint.mT


def without_noise(joints: Tensor, scale: Tensor) -> Tensor:
    """Joints from a Fourier transform, whose error is a share of ``scale``, the views' mass.

    A shift that pairs no pixels holds that error alone, which normalising would blow up.
    """
    is_empty = joints.sum((-2, -1), keepdim=True) < 4096 * torch.finfo(joints.dtype).eps * scale
    # Raised to 0 as a constant, since an entry near 0 still has its gradient.
    return (joints - joints.detach().clamp(max=0)).masked_fill(is_empty, 0)


def shifted_joints(inputs: Inputs, options: Options, group: Group) -> Tensor:
    """J + Jᵀ with J(u) = Σ p[pixel]·q[pixel + u]ᵀ: summed over the shifts u, or one for each."""

    def probabilities(view: Tensor) -> Tensor:
        view = view.to(_widest_type(view))
        counted = torch.ones_like(view[:, :1], dtype=torch.bool)
        counted = counted if inputs.mask is None else inputs.mask[:, None]
        view = torch.where(counted, view, 0)
        return torch.where(counted, view.softmax(1), 0) if options.from_logits else view

    assert inputs.positive is not None
    radius, side = options.radius, 2 * options.radius + 1
    p, q = probabilities(inputs.anchor), probabilities(inputs.positive)
    q = functional.pad(q, [radius] * 4)
    if not (options.per_shift and p.numel()):
        across = reduce(torch.add, (q[..., u : u + p.shape[3]] for u in range(side)))
        window = reduce(torch.add, (across[:, :, u : u + p.shape[2]] for u in range(side)))
        joint = torch.einsum("nihw,njhw->ij", p, window).expand(joint_shape(p, options))
    else:
        size = q.shape[2:]
        spectra = torch.fft.rfft2(p, size).conj(), torch.fft.rfft2(q)
        joint = torch.fft.irfft2(torch.einsum("nihw,njhw->ijhw", *spectra), size)
        joint = joint[..., :side, :side].flatten(2).permute(2, 0, 1)
        joint = without_noise(joint, (p.sum() * q.sum()).detach().sqrt())
    joint = summed(joint, group)
    return joint + joint.mT


def joint_distribution(
    x: Tensor, y: Tensor, mask: Tensor | None, group: Group, from_logits: bool
) -> Tensor:
    """P = (J + Jᵀ) / 2ΣJ."""
    return normalised(unnormalised_joint(x, y, mask, group, from_logits))


def mutual_information_loss(
    joint: Tensor, marginal_weight: Weight = 1.0, log_floor: float = LOG_FLOOR
) -> Tensor:
    """−Σ P·(ln P − λ ln Pᵢ − λ ln Pⱼ) for each head."""
    log_joint = joint.clamp(min=log_floor).log()
    log_marginal = joint.sum(-1).clamp(min=log_floor).log()
    log_independent = log_marginal.unsqueeze(-1) + log_marginal.unsqueeze(-2)
    return (joint * (marginal_weight * log_independent - log_joint)).sum((-2, -1))


def cross_entropy(
    scores: Tensor, labels: Tensor, mask: Tensor | None, group: Group, from_logits: bool
) -> Tensor:
    """−ln p[label], averaged over the labelled rows in the mask, and over heads."""
    classes = scores.shape[-1]
    labels = labels if mask is None else labels.masked_fill(~mask, -1)
    values.check_labels(labels, classes)
    labelled = labels >= 0
    scores = _only(labelled, scores.to(loss_type(scores)))
    labels = labels.view(-1, *[1] * (scores.dim() - 1)).expand(*scores.shape[:-1], 1)
    position = labels.clamp(0, classes - 1)
    if from_logits:
        log_likelihood = scores.log_softmax(-1).gather(-1, position)
    else:
        log_likelihood = scores.gather(-1, position).masked_fill(labels < 0, 1).log()
    return _mean(-log_likelihood.masked_fill(labels >= classes, math.nan), labelled, group)


def squared_error(logits: Tensor, targets: Tensor, mask: Tensor | None, group: Group) -> Tensor:
    """The mean of (softmax(logits) − targets)² over the rows in the mask, and over classes."""
    p = _only(mask, widened(logits)).softmax(-1)
    return _mean((p - _only(mask, targets)).square(), mask, group)


def ema_bias(momentum: float, step: Tensor, dtype: torch.dtype) -> Tensor:
    """1 − α^t, without cancellation when α is near 1."""
    log_momentum = math.log(momentum) if momentum > 0 else -math.inf
    return -torch.expm1(step.to(_widest_type(step)) * log_momentum).to(dtype)


@torch.library.custom_op("fuzzykernels::opaque_copy", mutates_args=())
def _opaque_copy(tensor: Tensor, update: bool = False) -> Tensor:
    """Keeps a compiled backward pass from reading its targets again from the updated state."""
    if update:
        values.check_not_recomputed()
    return tensor.clone()


_opaque_copy.register_fake(lambda tensor, update=False: torch.empty_like(tensor))


def ensemble_targets(inputs: Inputs, options: Options) -> Tensor:
    """The batch's stored targets. A new sample's target is its own prediction."""
    logits, index, averages, counts = inputs.anchor, inputs.index, inputs.averages, inputs.counts
    assert index is not None and averages is not None and counts is not None
    values.check_index(_only(inputs.mask, index), len(counts))
    samples = index.clamp(0, len(counts) - 1)
    stored = averages[samples].to(loss_type(logits))
    stored = stored.softmax(-1) if options.of_logits else stored
    own = logits.detach().to(stored.dtype).softmax(-1)
    targets = torch.where(counts[samples, None] > 0, stored, own)
    targets = targets.masked_fill((samples != index)[:, None], math.nan)
    return _opaque_copy(targets, options.update) if torch.compiler.is_compiling() else targets


@torch.no_grad()
def ensemble_update(inputs: Inputs, options: Options) -> None:
    """z̃ += (1 − α) / (1 − α^t) · (z − z̃), from each sample's last row if that is finite."""
    samples, averages, counts = inputs.index, inputs.averages, inputs.counts
    assert samples is not None and averages is not None and counts is not None
    momentum, of_logits = options.momentum, options.of_logits
    logits = inputs.anchor.to(loss_type(inputs.anchor))
    inside = (samples >= 0) & (samples < len(counts))
    samples = samples.clamp(0, len(counts) - 1)
    rate = (1 - momentum) / ema_bias(momentum, counts[samples] + 1, logits.dtype)
    old = averages[samples]
    new = (old + rate[:, None] * ((logits if of_logits else logits.softmax(-1)) - old)).float()
    # Duplicates all write the last one's values, so the order of writes does not matter.
    row = torch.arange(len(samples), device=samples.device).masked_fill(~inside, -1)
    last = torch.full_like(counts, -1).scatter_reduce(0, samples, row, "amax")[samples]
    accepted = (last >= 0) & new[last].isfinite().all(-1)
    averages[samples] = torch.where(accepted[:, None], new[last], old)
    counts[samples] = counts[samples] + accepted

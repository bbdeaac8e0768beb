"""The losses as a careful PyTorch user would write them for speed.

They use the textbook ``log(1 - q)``, which is quicker than an exact form, so that the fused
kernels are compared with the fastest peer and not the most accurate. Each is named for its loss.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_FLOOR = 2.2e-16
_CEILING = 1 - 1e-7
MOMENTUM = 0.6
WEIGHT = 30.0
RADIUS = 10
STEP = 3
TEMPERATURE, THRESHOLD = 0.5, 0.3


def class_dim(scores: Tensor) -> int:
    """Four dimensions are pixels."""
    return 1 if scores.dim() == 4 else -1


def _softmax(logits: Tensor) -> Tensor:
    """In float32, as under autocast."""
    return logits.softmax(class_dim(logits), torch.float32)


def _log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(class_dim(logits), torch.float32)


def _inverse(p: Tensor, q: Tensor) -> Tensor:
    return -(p * torch.log1p(-q.clamp(max=_CEILING))).sum(class_dim(p)).mean()


def _information(p: Tensor, q: Tensor) -> Tensor:
    if p.dim() == 4:
        return _information_of_joint((p.flatten(2) @ q.flatten(2).mT).sum(0))
    joint = p.permute(1, 2, 0) @ q.transpose(0, 1)
    return _information_of_joint(joint).mean()


def _information_of_joint(joint: Tensor) -> Tensor:
    joint = joint + joint.mT
    joint = joint / joint.sum((-2, -1), keepdim=True)
    marginal = joint.sum(-1)
    entropy = -(marginal * marginal.clamp(min=_FLOOR).log()).sum(-1)
    return -(joint * joint.clamp(min=_FLOOR).log()).sum((-2, -1)) - 2 * entropy


def inverse_cross_entropy(p: Tensor, q: Tensor) -> Tensor:
    return _inverse(_softmax(p), _softmax(q))


def mutual_information_loss(x: Tensor, y: Tensor) -> Tensor:
    return _information(_softmax(x), _softmax(y))


def _band(size: int, like: Tensor) -> Tensor:
    place = torch.arange(size, device=like.device)
    return ((place[:, None] - place).abs() <= RADIUS).float()


def windowed_information(x: Tensor, y: Tensor) -> Tensor:
    """Products with band matrices sum the windows sooner than pooling or running sums do."""
    height, width = y.shape[2:]
    return _information(_softmax(x), _band(height, y) @ (_softmax(y) @ _band(width, y)))


def shifted_information(x: Tensor, y: Tensor) -> Tensor:
    """By float32 transforms, which lose a joint's small entries."""
    size, side = [length + 2 * RADIUS for length in x.shape[2:]], 2 * RADIUS + 1
    p = torch.fft.rfft2(_softmax(x), size)
    q = torch.fft.rfft2(functional.pad(_softmax(y), [RADIUS] * 4))
    joints = torch.fft.irfft2(torch.einsum("nihw,njhw->ijhw", p.conj(), q), size)
    return _information_of_joint(joints[..., :side, :side].flatten(2).permute(2, 0, 1)).mean()


def convolved_information(p: Tensor, q: Tensor, radius: int, per_shift: bool) -> Tensor:
    """The published loss over pixels, from probabilities: one view is the other's kernel."""
    images, kernels = (view.transpose(0, 1).contiguous() for view in (p, q))
    joints = functional.conv2d(images, kernels, padding=radius).flatten(2).permute(2, 0, 1)
    return _information_of_joint(joints if per_shift else joints.sum(0)).mean()


def convolution(x: Tensor, y: Tensor, per_shift: bool) -> Tensor:
    return convolved_information(_softmax(x), _softmax(y), RADIUS, per_shift)


def overclustering_loss(anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    p, q = _softmax(anchor), _softmax(positive)
    return _inverse((p + q) / 2, _softmax(negative)) + _information(p, q)


def overclustering_per_head(anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """The published loss: a head at a time, with the joint as a sum of outer products."""
    losses = []
    for views in zip(anchor.unbind(1), positive.unbind(1), negative.unbind(1), strict=True):
        p, q, other = (_softmax(view) for view in views)
        losses.append(one_head(p, q, other, 1.0))
    return torch.stack(losses).mean()


def one_head(p: Tensor, q: Tensor, other: Tensor, weight: float) -> Tensor:
    """The loss from probabilities. ``other`` may have fewer rows, which go with the first ones."""
    joint = (p.unsqueeze(2) * q.unsqueeze(1)).sum(0)
    apart = (_inverse(p[: len(other)], other) + _inverse(q[: len(other)], other)) / 2
    return apart + weight * _information_of_joint(joint)


def classification_loss(anchor: Tensor, positive: Tensor, labels: Tensor) -> Tensor:
    rows = log_p = _log_softmax(anchor)
    if anchor.dim() == 3:
        rows, labels = log_p.flatten(0, 1), labels[:, None].expand(anchor.shape[:2]).flatten()
    supervised = functional.nll_loss(rows, labels, ignore_index=-1)
    return supervised + _information(log_p.exp(), _softmax(positive))


def temporal_ensembling_loss(logits: Tensor, targets: Tensor, labels: Tensor) -> Tensor:
    log_p = _log_softmax(logits)
    supervised = functional.nll_loss(log_p, labels, ignore_index=-1)
    return supervised + WEIGHT * functional.mse_loss(log_p.exp(), targets.float())


def soft_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy to targets that sum to 1, none of them unlabelled."""
    return -(targets * _log_softmax(logits)).sum(class_dim(logits)).mean()


def consistency_loss_mse(student: Tensor, teacher: Tensor) -> Tensor:
    return functional.mse_loss(_softmax(student), _softmax(teacher))


def consistency_loss_kl(student: Tensor, teacher: Tensor) -> Tensor:
    log_t = _log_softmax(teacher / TEMPERATURE)
    return (log_t.exp() * (log_t - _log_softmax(student))).sum(class_dim(student)).mean()


def consistency_loss_pseudo_label(student: Tensor, teacher: Tensor) -> Tensor:
    confidence, guesses = _softmax(teacher).max(class_dim(teacher), keepdim=True)
    picked = _log_softmax(student).gather(class_dim(student), guesses)
    return -(picked * (confidence >= THRESHOLD)).mean()


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.dim() == 3:
        logits, labels = logits.flatten(0, 1), labels.repeat_interleave(logits.shape[1])
    return functional.cross_entropy(logits.float(), labels)


def cross_entropy_bilinear(logits: Tensor, labels: Tensor) -> Tensor:
    full = functional.interpolate(logits.float(), labels.shape[1:], mode="bilinear")
    return functional.cross_entropy(full, labels)


def pseudo_labels(teacher: Tensor) -> tuple[Tensor, Tensor]:
    return _softmax(teacher).max(class_dim(teacher))[::-1]


def pseudo_labels_bilinear(teacher: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    return pseudo_labels(functional.interpolate(teacher.float(), size, mode="bilinear"))


def _taught(teacher: Tensor, weight: Tensor, center: Tensor) -> Tensor:
    return (teacher @ weight.T).float().sub_(center).div_(0.04).softmax(-1)


def linear_distillation_loss(student: Tensor, weight: Tensor, *teacher: Tensor) -> Tensor:
    t = _taught(*teacher)
    return -(t * _log_softmax((student / 0.1) @ weight.T)).sum(-1).mean()


def linear_cross_entropy(student: Tensor, weight: Tensor, *teacher: Tensor) -> Tensor:
    """torch's own loss for a wide layer, from 2.14 on."""
    targets = _taught(*teacher).to(student.dtype)
    options = torch.nn.LinearCrossEntropyOptions()
    return functional.linear_cross_entropy(student / 0.1, weight, targets, options=options)


def products_alone(*inputs: Tensor) -> Callable[[], object]:
    """Distillation's four products, each whole and into memory that is already there."""
    student, weight, teacher, teacher_weight = (each.detach() for each in inputs[:4])
    logits, by_student, by_weight = student @ weight.T, student.clone(), weight.clone()

    def step() -> None:
        torch.mm(teacher, teacher_weight.T, out=logits)
        torch.mm(student, weight.T, out=logits)
        torch.mm(logits, weight, out=by_student)
        torch.mm(logits.T, student, out=by_weight)

    return step


def ensemble_step(
    logits: Tensor,
    index: Tensor,
    labels: Tensor,
    averages: Tensor,
    counts: Tensor,
    weight: float = WEIGHT,
) -> Tensor:
    """The loss and the update, without the care for duplicates and non-finite rows."""
    log_p = _log_softmax(logits)
    p = log_p.exp()
    with torch.no_grad():
        count = counts[index] + 1
        targets = torch.where(count[:, None] > 1, averages[index], p)
        rate = (1 - MOMENTUM) / (1 - MOMENTUM**count)
        averages[index] = targets.lerp(p, rate[:, None])
        counts[index] = count
    supervised = functional.nll_loss(log_p, labels, ignore_index=-1)
    return supervised + weight * functional.mse_loss(p, targets)


def ema_update(ensemble: Tensor, values: Tensor, step: int = STEP) -> tuple[Tensor, Tensor]:
    ensemble = values.float().lerp(ensemble.float(), MOMENTUM)
    return ensemble, ensemble / (1 - MOMENTUM**step)

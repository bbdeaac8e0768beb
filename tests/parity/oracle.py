"""The losses and their derivatives in float64, sharing no code with the package.

Gradients are closed forms, where the reference backend uses autograd. Views are float64
``(rows, heads, classes)`` on the CPU. test_oracle.py checks all this at 600 digits.
"""

import math

import torch

LOG_FLOOR = 2.2e-16


def total(values):
    return values.sum(-1, keepdim=True)


def softmax(logits):
    powers = (logits - logits.amax(-1, keepdim=True)).exp()
    return powers / total(powers)


def through_softmax(p, pull):
    """dL/da from dL/dp. The shift keeps a confident row's small gradient."""
    pull = pull - pull.gather(-1, p.argmax(-1, keepdim=True))
    return p * (pull - total(p * pull))


def _counted(mask, values):
    return values if mask is None else torch.where(mask[:, None, None], values, 0)


def _inverse_of_logits(a, b):
    p, q = softmax(a), softmax(b)
    top = torch.zeros_like(b, dtype=torch.bool).scatter(-1, b.argmax(-1, keepdim=True), True)
    rest = b.masked_fill(top, -math.inf)
    m1, m2 = b.amax(-1, keepdim=True), rest.amax(-1, keepdim=True)
    alone = m2 == -math.inf
    powers = (rest - m2).exp().masked_fill(alone, 0)
    s = total(powers)
    r = (powers / s).masked_fill(alone, 0)
    t = (m2 - m1).exp() * s
    of_top = torch.where(t < 1, t.log1p() + (m1 - m2) - s.log(), (1 / t).log1p())
    surprise = torch.where(top, of_top, -(-q).log1p()).masked_fill(p == 0, 0)
    loss = total(p * surprise)
    w = (p * q / (1 - q)).masked_fill(top, 0)
    p_m, q_m = total(p * top), 1 / (1 + t)
    of_b = torch.where(top, q_m * (p_m - total(w)), w - q * total(w) - p_m * q_m * r)
    return loss, p * (surprise - loss), of_b


def _inverse_of_probabilities(p, q):
    q = q.masked_fill((p == 0) & (q == 1), 0)
    surprise = -(-q).log1p()
    return total(p * surprise), surprise, p / (1 - q)


def inverse_cross_entropy(p, q, mask, from_logits):
    """Each row's loss, ``(rows, heads, 1)``, and its gradients at p and q."""
    results = (_inverse_of_logits if from_logits else _inverse_of_probabilities)(p, q)
    return [_counted(mask, result) for result in results]


class Joint:
    """The symmetric, normalised joint ``P`` of two views, ``(heads, classes, classes)``."""

    def __init__(self, x, y, mask, from_logits):
        self.mask, self.from_logits = mask, from_logits
        self.p, self.q = (_counted(mask, softmax(v) if from_logits else v) for v in (x, y))
        product = self.p.permute(1, 2, 0) @ self.q.transpose(0, 1)
        mass = product.sum((1, 2), keepdim=True)
        self.inverse_mass = torch.where(mass == 0, 0, 1 / mass)
        self.P = (product + product.mT).mul_(self.inverse_mass / 2)

    def gradients(self, slope):
        """The gradients at both views, given a symmetric dL/dP."""
        coupling = (slope - (slope * self.P).sum((1, 2), keepdim=True)).mul_(self.inverse_mass)
        gradients = []
        for own, other in ((self.p, self.q), (self.q, self.p)):
            pull = (other.transpose(0, 1) @ coupling).transpose(0, 1)
            pull = through_softmax(own, pull) if self.from_logits else pull
            gradients.append(_counted(self.mask, pull))
        return gradients


def mutual_information(x, y, mask, from_logits, marginal_weight=1.0, floor=LOG_FLOOR):
    """Each head's loss, and its gradients at x and y."""
    joint = Joint(x, y, mask, from_logits)
    marginal = total(joint.P)
    log_marginal = marginal_weight * marginal.clamp(min=floor).log()
    gain = (log_marginal + log_marginal.mT).sub_(joint.P.clamp(min=floor).log_())
    loss = (joint.P * gain).sum((1, 2))
    # A floored logarithm is constant, so only entries above the floor add a slope.
    marginal_slope = marginal_weight * (marginal >= floor).double()
    slope = gain.add_(marginal_slope).add_(marginal_slope.mT).sub_((floor <= joint.P).double())
    return loss, *joint.gradients(slope)


def cross_entropy(scores, labels, from_logits):
    """The mean over labelled rows and heads, and its gradient."""
    labelled = labels >= 0
    chosen = (torch.arange(scores.shape[-1]) == labels[:, None, None]).expand_as(scores)
    if from_logits:
        shifted = scores - scores.amax(-1, keepdim=True)
        losses = total(shifted.exp()).log() - shifted
        gradient = softmax(scores) - chosen.double()
    else:
        losses, gradient = -scores.log(), torch.where(chosen, -1 / scores, 0)
    divisor = max(int(labelled.sum()), 1) * scores.shape[1]
    return losses[chosen].sum() / divisor, _counted(labelled, gradient) / divisor


def squared_error(logits, targets, mask=None):
    """The mean of (softmax(logits) − targets)², and its gradient."""
    p, divisor = softmax(logits), max((logits if mask is None else logits[mask]).numel(), 1)
    squares, gradient = (p - targets).square(), through_softmax(p, 2 * (p - targets))
    return _counted(mask, squares).sum() / divisor, _counted(mask, gradient) / divisor


def log_softmax(logits):
    shifted = logits - logits.amax(-1, keepdim=True)
    return shifted - total(shifted.exp()).log()


def consistency(student, teacher, kind, temperature):
    """Each row's loss, and its gradients at the student and the teacher."""
    p, t = softmax(student), softmax(teacher / temperature)
    if kind == "mse":
        pull = 2 * (p - t) / p.shape[-1]
        of_teacher = -through_softmax(t, pull) / temperature
        return (p - t).square().mean(-1, keepdim=True), through_softmax(p, pull), of_teacher
    if kind == "kl":
        ratio = (log_softmax(teacher / temperature) - log_softmax(student)).masked_fill(t == 0, 0)
        return total(t * ratio), p - t, through_softmax(t, ratio) / temperature
    label = teacher.argmax(-1, keepdim=True)
    chosen = torch.zeros_like(p).scatter(-1, label, 1)
    return -log_softmax(student).gather(-1, label), p - chosen, torch.zeros_like(p)


def shifted_information(x, y, mask, radius, per_shift, marginal_weight=1.0):
    """Of probabilities over pixels, a shift at a time. Autograd finds its gradients."""
    height, width = x.shape[2:]
    p, q = (torch.where(mask[:, None], view, 0) for view in (x, y))
    q, side = torch.nn.functional.pad(q, [radius] * 4), range(2 * radius + 1)
    moved = (q[..., u : u + height, v : v + width] for u in side for v in side)
    joints = torch.stack([torch.einsum("nihw,njhw->ij", p, each) for each in moved])
    joints = joints if per_shift else joints.sum(0, keepdim=True)
    mass = joints.sum((1, 2), keepdim=True)
    joints = (joints + joints.mT) / (2 * mass).masked_fill(mass == 0, math.inf)
    marginal = marginal_weight * total(joints).clamp(min=LOG_FLOOR).log()
    gain = marginal + marginal.mT - joints.clamp(min=LOG_FLOOR).log()
    return (joints * gain).sum((1, 2)).mean()


class Ensemble:
    """Temporal ensembling's state as the paper writes it: an uncorrected Z, a row at a time."""

    def __init__(self, samples, classes, momentum, average):
        self.sums = torch.zeros(samples, classes, dtype=torch.float64)
        self.counts = [0] * samples
        self.momentum, self.of_logits = momentum, average == "logits"

    def target(self, sample, unseen):
        if not self.counts[sample]:
            return unseen
        corrected = self.sums[sample] / (1 - self.momentum ** self.counts[sample])
        return softmax(corrected) if self.of_logits else corrected

    def read(self, logits, index):
        pairs = zip(index.tolist(), softmax(logits), strict=True)
        return torch.stack([self.target(sample, own) for sample, own in pairs])

    def update(self, logits, index):
        rows = logits if self.of_logits else softmax(logits)
        for sample, row in dict(zip(index.tolist(), rows, strict=True)).items():
            if row.isfinite().all():
                self.sums[sample] = self.momentum * self.sums[sample] + (1 - self.momentum) * row
                self.counts[sample] += 1

    def targets(self):
        uniform = torch.full_like(self.sums[0], 1 / self.sums.shape[1])
        return torch.stack([self.target(sample, uniform) for sample in range(len(self.counts))])

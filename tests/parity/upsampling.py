"""Bilinear upsampling as two exact matrices, and the checks of what is built on it."""

import math
from dataclasses import dataclass
from fractions import Fraction

import torch

import fuzzykernels as fk
from parity import expected, oracle
from parity.cases import KINDS, Case, laid_out
from parity.losses import differentiate, upstream_for
from parity.tolerances import EPSILON, Bounded, assert_within, largest


def taps(inputs, outputs, align_corners):
    matrix = torch.zeros(outputs, inputs, dtype=torch.float64)
    for output in range(outputs):
        place = Fraction(2 * output + 1, 2 * outputs) * inputs - Fraction(1, 2)
        if align_corners:
            place = Fraction(output * (inputs - 1), max(outputs - 1, 1))
        near, share = divmod(min(max(place, 0), inputs - 1), 1)
        matrix[output, near] += float(1 - share)
        matrix[output, min(near + 1, inputs - 1)] += float(share)
    return matrix


@dataclass(frozen=True)
class Images:
    """A recipe for small logits, and for labels of another size."""

    shape: tuple[int, ...] = (2, 5, 3, 4)
    size: tuple[int, int] = (7, 9)
    align_corners: bool = False
    dtype: torch.dtype = torch.float32
    kind: str = "ordinary"
    layout: str = "contiguous"
    seed: int = 0

    def build(self, target):
        random = torch.Generator().manual_seed(self.seed)
        logits = KINDS[self.kind] * torch.randn(self.shape, generator=random)
        labels = torch.randint(-1, self.shape[1], (self.shape[0], *self.size), generator=random)
        if self.kind == "tied":
            logits[:, 1::2] = logits[:, :1]
        if self.kind == "minus infinity":
            logits[:, 0], labels = -math.inf, labels.masked_fill(labels == 0, 1)
        logits = logits.to(target.device, self.dtype)
        if self.layout == "channels last":
            return logits.contiguous(memory_format=torch.channels_last), labels.to(target.device)
        return laid_out(logits, self.layout), labels.to(target.device)

    def matrices(self):
        sides = zip(self.shape[2:], self.size, strict=True)
        return [taps(*each, self.align_corners) for each in sides]

    def rows(self, logits, target):
        """The exact logits of each pixel, and how far float32's blend may lie from them."""
        (down, across), exact = self.matrices(), logits.detach().cpu().double()
        finite = exact.nan_to_num(neginf=0)
        full = down @ finite @ across.T
        full = full.masked_fill(down @ exact.isinf().double() @ across.T > 0, -math.inf)
        # torch's own interpolation also rounds each pixel's position.
        roundings = 3 if target.fused else 3 + 4 * max(self.shape[2:])
        return full.movedim(1, -1).flatten(0, 2), roundings * EPSILON * largest(finite)

    def loss(self, labels, target, **options):
        options |= {"align_corners": self.align_corners, "backend": target.backend}
        return lambda x: [fk.cross_entropy(x, labels, upsample="bilinear", class_dim=1, **options)]


def check_loss(images, target, upstream=upstream_for, wrap=None, **options):
    logits, labels = images.build(target)
    call = images.loss(labels, target, **options)
    results = differentiate(wrap(call) if wrap else call, [logits], upstream)
    assert_loss(images, target, (logits, labels), results, upstream, **options)
    return results


def assert_loss(images, target, inputs, results, upstream=upstream_for, mask=None, **options):
    (logits, labels), ((loss,), (gradient,)) = inputs, results
    rows, drift = images.rows(logits, target)
    case = Case((rows,), None if mask is None else mask.flatten(), labels.flatten())
    slopes = [upstream([loss])[0].cpu().double()]
    (value,), (by_rows,) = expected.cross_entropy(case, slopes, drift=drift, **options)
    assert loss.dtype == torch.float32 and gradient.dtype == logits.dtype
    assert_within(loss, value.map(lambda each: each.reshape(loss.shape)), "the loss")
    down, across = images.matrices()
    full = len(logits), *images.size, images.shape[1]
    folded = by_rows.map(lambda each: down.T @ each.reshape(full).movedim(-1, 1) @ across)
    assert_within(gradient, folded, "the gradient")


def assert_top_classes(found, rows, drift=0.0, keeps_ties=True):
    """``rows`` are exact logits. A label may be any class whose logit rounding could put first."""
    labels, confidence = (each.cpu().flatten() for each in found)
    assert (labels.dtype, confidence.dtype) == (torch.int64, torch.float32)
    exact = oracle.softmax(rows).amax(-1)
    assert_within(confidence, Bounded(exact, (4e-6 + 2 * drift) * exact), "the confidence")
    picked = rows.gather(1, labels[:, None])[:, 0]
    assert (picked >= rows.amax(-1) - 2 * drift - EPSILON).all()
    assert not keeps_ties or labels.equal((rows == picked[:, None]).int().argmax(-1))


def check_top_classes(images, target):
    logits = images.build(target)[0]
    options = {"size": images.size, "align_corners": images.align_corners, "class_dim": 1}
    found = fk.pseudo_labels(logits, **options, backend=target.backend)
    assert found[0].shape == found[1].shape == (len(logits), *images.size)
    # torch's own interpolation may round equal classes differently.
    assert_top_classes(found, *images.rows(logits, target), keeps_ties=target.fused)

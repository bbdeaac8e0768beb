"""Inputs of ``linear_distillation_loss``, and its closed form in float64."""

from dataclasses import dataclass

import torch
from torch.nn.functional import normalize

import fuzzykernels as fk
from parity import oracle
from parity.cases import laid_out
from parity.losses import differentiate, upstream_for
from parity.tolerances import Bounded, assert_within


@dataclass(frozen=True)
class Heads:
    """A recipe for two last layers, whose logits are cosines."""

    rows: int = 9
    classes: int = 40
    # None for row against row. Few pairs are gathered, and many share their rows.
    pairs: int | None = None
    dtype: torch.dtype = torch.float32
    layout: str = "contiguous"
    extras: tuple[str, ...] = ("center", "sample_weight")
    seed: int = 0

    def build(self, target):
        random = torch.Generator().manual_seed(self.seed)
        teachers = self.rows if self.pairs is None else self.rows // 2 + 1
        shapes = (self.rows, 6), (self.classes, 6), (teachers, 5), (self.classes, 5)
        drawn = [normalize(torch.randn(shape, generator=random)) for shape in shapes]
        count = self.rows if self.pairs is None else self.pairs * bool(self.rows)
        options = {
            "center": torch.randn(self.classes, generator=random) / 10,
            "sample_weight": torch.randint(4, (count,), generator=random) / 2,
        }
        options = {name: options[name] for name in self.extras}
        if self.pairs is not None:
            sides = [
                torch.randint(n or 1, (count,), generator=random) for n in (self.rows, teachers)
            ]
            options["pairs"] = torch.stack(sides, 1)
        layers = [laid_out(each.to(target.device, self.dtype), self.layout) for each in drawn]
        return layers, {name: each.to(target.device) for name, each in options.items()}


def expect(layers, upstream, rounding, reduction="mean", **options):
    """``rounding`` is that of the products' type."""
    f, w, g, v = (each.detach().cpu().double() for each in layers)
    given = {name: torch.as_tensor(each).cpu().double() for name, each in options.items()}
    cold, colder = given.get("student_temperature", 0.1), given.get("teacher_temperature", 0.04)
    own, other = given["pairs"].long().T if "pairs" in given else [torch.arange(len(f))] * 2
    weights = given.get("sample_weight", torch.ones(len(own)).double())
    weights = weights / float(weights.sum() or 1) if reduction == "mean" else weights
    t = oracle.softmax((g @ v.T - given.get("center", 0)) / colder)[other]
    log_p = oracle.log_softmax(f @ w.T / cold)[own]
    # A logit is off by a rounding over its temperature, and so is a probability, relatively.
    drift = 2e-6 + rounding * (1 / cold + 1 / colder)
    losses = -(t * log_p).sum(-1)
    value = Bounded(losses, drift * (1 + losses)) * weights
    slopes = (upstream * weights / cold)[:, None]
    by_logits = Bounded(log_p.exp() - t, drift * (log_p.exp() + t + 1 / len(w))) * slopes
    exact, slack = (
        torch.zeros(len(f), len(w)).double().index_add(0, own, each)
        for each in (by_logits.exact, by_logits.slack)
    )
    gradients = Bounded(exact @ w, slack @ w.abs()), Bounded(exact.T @ f, slack.T @ f.abs())
    return value if reduction == "none" else value.map(torch.sum), gradients


def bind(layers, target, **options):
    """A function of the student's features and weight."""
    options |= {"backend": target.backend}
    return lambda *student: [fk.linear_distillation_loss(*student, *layers[2:], **options)]


def assert_exact(layers, results, upstream=upstream_for, dtype=None, **options):
    (loss,), gradients = results
    rounding = torch.finfo(dtype or layers[0].dtype).eps
    value, exact = expect(layers, upstream([loss])[0].cpu().double(), rounding, **options)
    assert loss.dtype == torch.promote_types(layers[0].dtype, torch.float32)
    assert_within(loss, value, "the loss")
    # In float16, a gradient by a logit may be subnormal.
    floor = 1e-6 * (torch.float16 in (dtype, layers[0].dtype))
    for name, view, gradient, bound in zip("FW", layers, gradients, exact, strict=False):
        assert gradient.dtype == view.dtype
        assert_within(
            gradient, Bounded(bound.exact, bound.slack + floor), f"the gradient of {name}"
        )


def check(heads, target, wrap=None, dtype=None, **options):
    layers, tensors = heads.build(target)
    call = bind(layers, target, **tensors, **options)
    results = differentiate(wrap(call) if wrap else call, layers[:2])
    assert_exact(layers, results, dtype=dtype, **tensors, **options)
    return results

"""How far a float32 result may lie from the oracle's. docs/numerics.md gives the reasons."""

from dataclasses import dataclass

import torch

EPSILON = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Bounded:
    """An exact value and the error allowed in each element. Sums and products carry both."""

    exact: torch.Tensor
    slack: torch.Tensor | float

    def __add__(self, other):
        return Bounded(self.exact + other.exact, self.slack + other.slack)

    def __mul__(self, factor):
        return Bounded(self.exact * factor, self.slack * abs(factor))

    def map(self, function):
        """Sum or reshape the value and its slack alike."""
        return Bounded(function(self.exact), function(torch.zeros_like(self.exact) + self.slack))


def largest(*tensors):
    return max((float(tensor.abs().max()) for tensor in tensors if tensor.numel()), default=0.0)


def inverse_value(losses):
    return Bounded(losses, 2e-5 * losses.abs() + 1e-30)


def inverse_gradient(gradient, losses, from_logits):
    # p / (1 − q) has no upper limit, so float32 cannot hold it to an absolute bound.
    rounding = 0 if from_logits else 4 * EPSILON * gradient.abs()
    return Bounded(gradient, 2e-6 * (1 + losses) + rounding)


def information_value(losses):
    return Bounded(losses, 2e-6)


def information_gradients(gradients, rows, marginal_weight=1.0):
    # At any other weight, a float32 joint's rounding no longer cancels against its marginals'.
    floor = 1e-8 if marginal_weight == 1 else 2.5e-7
    slack = 2e-5 * largest(*gradients) + floor / max(rows, 1)
    return [Bounded(gradient, slack) for gradient in gradients]


def shifted_gradients(gradients, pixels):
    # Near a confident optimum the gradient is far smaller than the sums that it is found from.
    slack = 2e-5 * largest(*gradients) + 1e-6 / max(pixels, 1)
    return [Bounded(gradient, slack) for gradient in gradients]


def joint_value(joint):
    return Bounded(joint, 2e-5 * joint + 1e-30)


def temporal_value(loss):
    return Bounded(loss, 2e-6 * (1 + loss.abs()))


def temporal_gradient(gradient, labelled):
    return Bounded(gradient, 1e-5 * largest(gradient) + 1e-6 / max(labelled, 1))


def divergence_value(losses):
    return Bounded(losses, 4e-6 * (1 + losses.abs()))


def divergence_gradient(gradient, scale=1.0):
    return Bounded(gradient, 2e-6 * scale + torch.zeros_like(gradient))


def elementwise(values):
    return Bounded(values, 4 * EPSILON * values.abs() + 1e-30)


def assert_within(actual, expected, what="result"):
    """Every element is inside its bound, widened by one rounding if ``actual`` is 16-bit."""
    exact, slack = expected.exact, expected.slack
    assert actual.shape == exact.shape, f"{what} has the wrong shape"
    if actual.element_size() == 2:
        limits = torch.finfo(actual.dtype)
        slack = slack + limits.eps / 2 * (exact.abs() + slack).clamp(min=limits.smallest_normal)
    actual = actual.detach().cpu()
    error = (actual.double() - exact).abs_()
    right = (error <= slack) & exact.isfinite()
    if not right.all():
        right |= (actual == exact.to(actual.dtype)) | (actual.isnan() & exact.isnan())
    if not right.all():
        ratio = (error / slack).nan_to_num(nan=torch.inf).masked_fill(right, 0).flatten()
        worst = int(ratio.argmax())
        raise AssertionError(
            f"{what}: {int((~right).sum())} of {right.numel()} elements are out of bounds; "
            f"element {worst} is {float(actual.flatten()[worst])!r}, not "
            f"{float(exact.flatten()[worst])!r}: {float(ratio[worst]):.3g} times the tolerance"
        )


def assert_near(actual, values, atol=1e-6):
    """Compare with a worked value that was written to six decimals."""
    assert_within(actual, Bounded(torch.tensor(values, dtype=torch.float64), atol))


def assert_same(actual, expected):
    """Tensors, or collections of them, that are equal in every element."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)

"""What a fused backend provides. The losses know nothing else about it.

Every loss is three steps: sum over rows, finish the sums into a loss, and differentiate the
rows. Processes exchange their sums between the first two.

Shapes, types and devices arrive checked. Values do not: on a GPU, a label, index or step out of
range gives NaN, touches no memory, and its row updates nothing.
"""

from typing import NamedTuple, Protocol

from torch import Tensor

Weight = float | Tensor

LOG_FLOOR = 2.2e-16

# `saved` opens with the two terms' scales and weights; the coupling matrices follow.
SAVED_HEADER = 4


class Pair(NamedTuple):
    """The inputs of every loss that compares views, ``(batch[, heads], classes)`` each.

    ``positive`` asks for the joint, ``negative`` for inverse cross-entropy and ``labels`` for
    cross-entropy. ``mask`` selects rows for inverse cross-entropy if there is one, else for the
    joint.
    """

    anchor: Tensor
    positive: Tensor | None
    negative: Tensor | None
    labels: Tensor | None
    mask: Tensor | None
    from_logits: bool


class Memory(NamedTuple):
    """An ensemble's state, and the samples of it that a batch holds."""

    averages: Tensor
    counts: Tensor
    samples: Tensor
    momentum: float
    of_logits: bool


class Weights(NamedTuple):
    """The constants of the finishing step."""

    supervised: Weight = 1.0
    unsupervised: Weight = 1.0
    marginal: Weight = 1.0
    log_floor: float = LOG_FLOOR


# The float32 total, supervised and unsupervised losses, or their gradients; None for a term that
# nobody uses. With reduction="none", the second has a value a row and head, the third one a head.
Terms = tuple[Tensor | None, ...]

# Contiguous outputs for the anchor, positive and negative; None where none is needed.
Gradients = tuple[Tensor | None, ...]


def extents(view: Tensor) -> tuple[int, int, int]:
    """``(batch, heads, classes)``, with one head for a matrix."""
    shape = view.shape
    return (shape[0], shape[1], shape[2]) if len(shape) == 3 else (shape[0], 1, shape[1])


class Kernels(Protocol):
    """One backend's kernels: an object or a module. Arguments are passed by position.

    ``tallies`` is float64 ``(parts, 4)``: the supervised sum and its divisor, then the
    unsupervised sum and its divisor. ``joints`` is float32 ``(parts, heads, k, k)``; only J + Jᵀ
    matters, so a backend may return their mean. Parts are added in a fixed order, so results have
    the same bits from run to run.
    """

    widest_joint: int
    """Above this many classes, the products with the joint go to torch's BLAS."""

    def pair_losses(
        self, pair: Pair, rows: Tensor | None, weights: Weights, average: bool, out: Terms
    ) -> Tensor:
        """``pair_sums`` and then ``finish`` in one call, for when nothing comes between them."""

    def pair_sums(
        self, pair: Pair, rows: Tensor | None, probabilities: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return tallies and joints, and write each row's supervised loss to ``rows``.

        Given ``probabilities``, ``(2, heads, batch, k)``, fill it with the two views (0 in masked
        rows) and return no joints.
        """

    def finish(
        self, tallies: Tensor, joints: Tensor | None, weights: Weights, average: bool, out: Terms
    ) -> Tensor:
        """Fill ``out`` and return ``saved``, all that the gradients need besides the inputs.

        Without ``average`` the terms are sums. A 1-d ``out.unsupervised`` gets a value a head.
        """

    def pair_gradients(
        self,
        pair: Pair,
        saved: Tensor,
        upstream: Terms,
        scale: int,
        pulls: Tensor | None,
        out: Gradients,
    ) -> None:
        """Fill ``out`` with ``scale`` times the gradients of anchor, positive and negative.

        ``pulls``, if given, is ``probabilities`` already multiplied by the coupling matrices.
        """

    def temporal_losses(
        self,
        logits: Tensor,
        labels: Tensor,
        compared: Tensor,
        memory: Memory | None,
        update: bool,
        weights: Weights,
        out: Terms,
    ) -> Tensor:
        """``temporal_sums``, ``ensemble_update`` if ``update``, and ``finish``, in one call."""

    def temporal_sums(
        self, logits: Tensor, labels: Tensor, compared: Tensor, memory: Memory | None
    ) -> Tensor:
        """Return the tallies of temporal ensembling against the targets in ``compared``.

        Given ``memory``, the targets are its own, and ``compared`` is filled with each prediction
        minus its target.
        """

    def ensemble_update(self, logits: Tensor, memory: Memory) -> None:
        """Move the stored averages toward these predictions."""

    def temporal_gradient(
        self,
        logits: Tensor,
        labels: Tensor,
        compared: Tensor,
        are_differences: bool,
        saved: Tensor,
        upstream: Terms,
        scale: int,
        out: Tensor,
    ) -> None:
        """Fill ``out`` with ``scale`` times the gradient of the logits."""

    def ema(
        self,
        first: Tensor | None,
        second: Tensor | None,
        momentum: float,
        step: int | Tensor,
        backward: bool,
        first_out: Tensor | None,
        second_out: Tensor | None,
    ) -> None:
        """Map matrices (ensemble, values) to (ensemble, target), or their gradients back.

        A missing input is zero, and a missing output is skipped.
        """

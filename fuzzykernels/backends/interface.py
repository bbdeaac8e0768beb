"""What a fused backend provides. The losses know nothing else about it.

Every loss is three steps: sum over rows, finish the sums into a loss, and differentiate the
rows. Processes exchange their sums between the first two.

Shapes, types and devices arrive checked. Values do not: on a GPU, a label, index or step out of
range gives NaN, touches no memory, and its row updates nothing.
"""

from typing import NamedTuple, Protocol

from torch import Tensor

from fuzzykernels.backends.kinds import Inputs, Kind, Options

# `saved` opens with the two terms' scales and weights; the coupling matrices follow.
SAVED_HEADER = 4

# A loss's float32 results, in the order of its signature's `outputs`.
Losses = tuple[Tensor, ...]

# The gradients of those results; None for one that nobody uses.
GradOutputs = tuple[Tensor | None, ...]

# Contiguous gradients of the anchor, positive and negative; None where none is needed.
Gradients = tuple[Tensor | None, ...]

# `Losses`, `saved`, `intermediate`, `Gradients` if the forward pass has written them, and from a
# compiled module the backward pass that python_api/prepared.h describes.
Forward = tuple[Losses, Tensor | bytearray, Tensor | None, Gradients | None, bytes | None]


class LaunchError(RuntimeError):
    """A kernel did not compile or launch. An ensemble's state is as it was before the step."""


class Backward(NamedTuple):
    """What a backward pass gets besides the loss's own arguments."""

    saved: Tensor | bytearray
    intermediate: Tensor | None
    grad_outputs: GradOutputs
    gradients: Gradients
    precomputed: bool = False
    """``gradients`` came from ``forward``, and are right if only a 1 flows into the total."""
    scale: int = 1
    """A factor on every gradient: the number of processes."""
    grad_probs: tuple[Tensor | None, Tensor | None] = (None, None)
    """With probabilities in ``intermediate``, each view's partner times the coupling matrix:
    what the joint adds to the gradients by the anchor's and the positive's probabilities. Each is
    contiguous float32, is given if that gradient is needed, and may be that gradient's memory."""


class Kernels(Protocol):
    """One backend's kernels: an object or a module. Arguments are passed by position.

    ``tallies`` is float64 ``(parts, 4)``: the supervised sum and its divisor, then the
    unsupervised sum and its divisor. ``joints`` is float32 ``(parts, heads, k, k)``; only J + Jᵀ
    matters, so a backend may return their mean, and its ``finish`` may expect that unless the joint
    is wide. Parts are added in a fixed order, so results have the same bits from run to run.

    ``intermediate`` is contiguous float32, and goes from the forward pass to the backward one:

    - For an ensemble, each prediction minus its target, since the update overwrites the targets.
      Its backward pass gets no ``index``, ``averages`` or ``counts``.
    - For a joint whose products are left to torch, the two views' probabilities,
      ``(2, *anchor.shape)``, 0 in masked rows.
    """

    widest_joint: int
    """Above this many classes a joint is wide: its products go to torch's BLAS."""

    def forward(
        self, kind: Kind, inputs: Inputs, options: Options, with_gradients: bool
    ) -> Forward | None:
        """``sums``, an ensemble's update and ``finish`` in one call, or None to leave it to them.

        With ``with_gradients`` it may also write the first result's gradients by the views that
        require one, where that saves a pass. Never in float16, where they would underflow before
        a ``GradScaler`` has scaled them.
        """

    def sums(
        self,
        kind: Kind,
        inputs: Inputs,
        options: Options,
        rows: Tensor | None,
        intermediate: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return tallies and, unless wide, joints. Fill ``intermediate``, and ``rows`` with each
        row's supervised loss. An ensemble is read and not updated."""

    def finish(
        self, kind: Kind, tallies: Tensor, joints: Tensor | None, options: Options, out: Losses
    ) -> Tensor:
        """Fill ``out`` and return ``saved``. Losses with a value a row are left as they are."""

    def backward(self, kind: Kind, inputs: Inputs, options: Options, call: Backward) -> None:
        """Fill ``call.gradients``."""

    def ensemble_update(self, inputs: Inputs, options: Options) -> None:
        """Move the stored averages toward the anchor's predictions. ``labels`` may be None."""

    def window_sums(self, inputs: Inputs, options: Options, out: Tensor) -> None:
        """Fill ``out`` with the sum of the anchor's probabilities within ``radius`` of each pixel.

        The anchor is planes, whose masked pixels add nothing. ``out`` is contiguous float32,
        ``(images, classes, height, width)``. Nothing is subtracted, so small sums stay exact.
        """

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

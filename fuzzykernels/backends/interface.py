"""What a fused backend provides. The losses know nothing else about it.

Every loss is three steps: sum over rows, finish the sums into a loss, and differentiate the
rows. Processes exchange their sums between the first two.

Shapes, types and devices arrive checked. Values do not: on a GPU, a label, index or step out of
range gives NaN, touches no memory, and its row updates nothing.
"""

import math
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

Weight = float | Tensor

LOG_FLOOR = 2.2e-16
IGNORE_INDEX = -100

# `saved` opens with the two terms' scales and weights; the coupling matrices follow.
SAVED_HEADER = 4

# A loss's float32 results: one term, or a total and its two terms.
Losses = tuple[Tensor, ...]

# The gradients of those results; None for one that nobody uses.
GradOutputs = tuple[Tensor | None, ...]

# Contiguous gradients of the anchor, positive and negative; None where none is needed.
Gradients = tuple[Tensor | None, ...]

# `Losses`, `saved`, `intermediate`, and `Gradients` if the forward pass has written them.
Forward = tuple[Losses, Any, Tensor | None, Gradients | None]


class Call:
    """One call of a loss, in the kernels' words. It holds the fields that its loss declares.

    The others have the values below. python_api/structs.h reads them by name.
    """

    # These come from the declaration. `kind` names the kernels.
    name: str
    kind: str
    fields: tuple[str, ...]
    has_joint = has_total = False
    # Then the anchor is `(images, classes, h, w)`, and a value a row has the labels' shape.
    is_upsampled = False

    # The three views are `(batch[, heads], classes)` in one type, with any strides, and get
    # gradients. A teacher is the `positive`. One row of `targets` may serve all heads.
    anchor: Tensor
    positive: Any = None
    negative: Any = None
    targets: Any = None
    # These are contiguous, with a value a row or a class. Beside a negative, `mask` selects rows
    # for inverse cross-entropy alone.
    labels: Any = None
    mask: Any = None
    sample_weight: Any = None
    class_weight: Any = None
    center: Any = None

    supervised_weight: Weight = 1.0
    unsupervised_weight: Weight = 1.0
    marginal_weight: Weight = 1.0
    temperature: Weight = 1.0
    student_temperature: Weight = 1.0
    threshold: Weight = 0.0
    log_floor = LOG_FLOOR
    reduction = "mean"
    from_logits = True
    class_dim = -1
    ignore_index = IGNORE_INDEX
    radius = 0
    per_shift = align_corners = False
    label_smoothing = 0.0
    height = width = 0

    # Distillation's, around its kernels. Its anchor is then features, and its positive a weight.
    teacher: Any = None
    teacher_weight: Any = None
    pairs: Any = None
    product_type = ""
    trains_student = trains_weight = False

    # An ensemble's, and a moving average's.
    index: Any = None
    averages: Any = None
    counts: Any = None
    momentum = 0.0
    step: Any = 1
    of_logits = update = False

    def replace(self, **changes: Any) -> Self:
        """A copy with other values in some fields."""
        twin = type(self)()
        twin.fields = (*self.fields, *changes)
        for field in twin.fields:  # The oldest torch cannot compile `vars`.
            setattr(twin, field, changes[field] if field in changes else getattr(self, field))
        return twin

    @property
    def planes(self) -> bool:
        """Views are ``(images, classes, positions)``, and a value a row ``(images, positions)``.

        Kernels take the positions as rows and the images as heads, which then share one joint.
        """
        return self.class_dim == 1

    @property
    def extents(self) -> tuple[int, int, int]:
        """``(batch, heads, classes)`` as the kernels see them, with one head for a matrix."""
        shape = self.anchor.shape
        if self.planes:
            return math.prod(shape[2:]), shape[0], shape[1]
        return shape[0], shape[1] if len(shape) == 3 else 1, shape[-1]

    @property
    def joint_shape(self) -> tuple[int, ...]:
        """``([heads or shifts,] classes, classes)``."""
        shape = self.anchor.shape
        if not self.planes:
            return *shape[1:], shape[-1]
        shifts = ((2 * self.radius + 1) ** 2,) if self.per_shift and self.radius else ()
        return *shifts, shape[1], shape[1]

    @property
    def has_row_losses(self) -> bool:
        """Whether the result has a value a row, which the pass over the rows writes."""
        return self.reduction == "none" and not self.has_joint

    def empty_losses(self) -> Losses:
        """Room for the results. Views of one tensor could not be changed in place."""
        anchor, shape = self.anchor, self.anchor.shape
        if self.reduction == "none":
            rows = shape[::2] if self.planes else shape[:-1]
            rows = self.labels.flatten(1).shape if self.is_upsampled else rows
            size = self.joint_shape[:-2] if self.has_joint else rows
            return (anchor.new_empty(size, dtype=torch.float32),)
        first = anchor.new_empty((), dtype=torch.float32)
        return first, *[torch.empty_like(first) for _ in range(2 * self.has_total)]

    def as_terms(self, results: GradOutputs) -> GradOutputs:
        """Results or their gradients as the total, the supervised term and the unsupervised one."""
        if self.has_total:
            return results
        return (None, None, *results) if self.has_joint else (None, *results, None)


class LaunchError(RuntimeError):
    """A kernel did not compile or launch. An ensemble's state is as it was before the step."""


class Backward(NamedTuple):
    """What a backward pass gets besides the loss's own arguments."""

    saved: Any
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
    rows: Tensor | None = None
    """For distillation, room for each row's loss. Its gradient may be either view's memory."""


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

    kinds: tuple[str, ...]
    """The backend declines a loss of any other kind."""
    widest_joint: int
    """Above this many classes a joint is wide: its products go to torch's BLAS."""
    widest_row: int
    """The most classes of a row that it holds whole, as joints, ensembles and upsampling need."""

    def forward(self, call: Call, with_gradients: bool) -> Forward | None:
        """``sums``, an ensemble's update and ``finish`` in one call, or None to leave it to them.

        With ``with_gradients`` it may also write the first result's gradients by the views that
        require one, where that saves a pass. Never in float16, where they would underflow before
        a ``GradScaler`` has scaled them.
        """

    def sums(
        self, call: Call, rows: Tensor | None, intermediate: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return tallies and, unless wide, joints. Fill ``intermediate``, and ``rows`` with each
        row's supervised loss. An ensemble is read and not updated."""

    def finish(self, call: Call, tallies: Tensor, joints: Tensor | None, out: Losses) -> Tensor:
        """Fill ``out`` and return ``saved``. Losses with a value a row are left as they are."""

    def backward(self, call: Call, given: Backward) -> None:
        """Fill ``given.gradients``."""

    def top_classes(self, call: Call, confidence: Tensor) -> None:
        """Fill ``call.labels`` with the top classes, and this with their probabilities."""

    def ensemble_update(self, call: Call) -> None:
        """Move the stored averages toward the anchor's predictions. ``labels`` may be None."""

    def window_sums(self, call: Call, out: Tensor) -> None:
        """Fill ``out`` with the sum of the anchor's probabilities within ``radius`` of each pixel.

        The anchor is planes, whose masked pixels add nothing. ``out`` is contiguous float32,
        ``(images, classes, height, width)``. Nothing is subtracted, so small sums stay exact.
        """

    def ema(
        self,
        like: Tensor,
        first: Tensor | None,
        second: Tensor | None,
        momentum: float,
        step: int | Tensor,
        backward: bool,
        types: tuple[torch.dtype | None, ...],
    ) -> tuple[Any, Any]:
        """Map matrices (ensemble, values) to (ensemble, target), or their gradients back.

        A missing input is zero. The results are contiguous, with the shape of ``like`` and these
        two types, and None where there is no type.
        """

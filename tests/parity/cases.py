"""Inputs, built from a recipe short enough to paste from a failure into a new test."""

import math
from dataclasses import dataclass, replace

import torch

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
LAYOUTS = (
    "contiguous",
    "transposed",
    "sliced",
    "offset",
    "misaligned",
    "expanded rows",
    "expanded classes",
)
# The spread of the logits, and what else is done to them.
KINDS = {
    "ordinary": 2.0,
    "near uniform": 0.01,
    "confident": 15.0,
    "extreme": 3000.0,
    "shifted": 2.0,
    "tied": 1.0,
    "minus infinity": 2.0,
}


@dataclass(frozen=True)
class Case:
    """The tensors of one call. A loss takes the fields that it has arguments for."""

    views: tuple[torch.Tensor, ...]
    mask: torch.Tensor | None = None
    labels: torch.Tensor | None = None
    targets: torch.Tensor | None = None
    from_logits: bool = True

    def map(self, function):
        """Apply a function to every tensor."""
        rest = (self.mask, self.labels, self.targets)
        rest = (None if tensor is None else function(tensor) for tensor in rest)
        return Case(tuple(map(function, self.views)), *rest, self.from_logits)


def laid_out(tensor, layout):
    """The same shape in other memory. Only the expanded layouts change the values."""
    if layout == "transposed":
        reverse = tuple(range(tensor.dim()))[::-1]
        return tensor.permute(reverse).contiguous().permute(reverse)
    if layout in ("sliced", "offset"):
        step = 2 if layout == "sliced" else 1
        gap = math.nan if tensor.is_floating_point() else 1
        room = tensor.new_full([step * size + 1 for size in tensor.shape], gap)
        return room[(slice(1, None, step),) * tensor.dim()].copy_(tensor)
    if layout == "misaligned":
        # Contiguous, from the middle of a vector to the very end of its memory.
        room = tensor.new_full([tensor.numel() + 3], math.nan if tensor.is_floating_point() else 1)
        return room[3:].view(tensor.shape).copy_(tensor)
    if layout == "expanded rows":
        return tensor[:1].clone().expand_as(tensor)
    if layout == "expanded classes":
        # The largest, since a row that is all −inf has no softmax.
        return (tensor.amax(-1, keepdim=True) if tensor.numel() else tensor).expand_as(tensor)
    return tensor


@dataclass(frozen=True)
class Recipe:
    rows: int = 19
    heads: int | None = 3
    classes: int = 7
    dtype: torch.dtype = torch.float32
    kind: str = "ordinary"
    layouts: tuple[str, ...] = ("contiguous",) * 4
    # The share of rows that are in the mask, or labelled. None passes no mask.
    counted: float | None = 0.7
    from_logits: bool = True
    seed: int = 0

    def _logits(self, shared, random):
        # Views that partly agree, so that their mutual information is far from 0.
        logits = KINDS[self.kind] * (shared + 0.5 * torch.randn(shared.shape, generator=random))
        if self.kind == "shifted":
            logits += 1000 * torch.randn(*shared.shape[:-1], 1, generator=random)
        if self.kind == "tied":
            logits = logits.round().clamp(max=1)
        if self.kind == "minus infinity":
            # Two classes stay finite: with one, inverse cross-entropy is infinite.
            draws = torch.rand(shared.shape, generator=random)
            kept = draws.topk(2).values[..., 1:].clamp(max=0.5)
            logits = logits.masked_fill(draws < kept, -math.inf)
        return logits

    def _votes(self, shares, logits, random):
        """Rows with any sum, some 0. Classes that a head rules out get none."""
        if shares.dim() == 3:
            shares, logits = shares[:, 0], logits.amin(1)
        totals = torch.randint(1 if self.counted == 1 else 0, 5, (len(shares), 1), generator=random)
        return (totals * shares * (shares > 1e-4)).masked_fill(logits == -math.inf, 0)

    def build(self, loss, target):
        random = torch.Generator().manual_seed(self.seed)
        heads = (self.heads,) if self.heads and "heads" in loss.takes else ()
        rows = target.rows(self.rows, math.prod(heads) * self.classes)
        shared = torch.randn(rows, *heads, self.classes, generator=random)
        from_logits = self.from_logits or "from_logits" not in loss.takes
        views = [self._logits(shared, random) for _ in loss.views]
        if not from_logits:
            # Kept off 0 and 1 in every type, where the losses are infinite.
            views = [0.98 * view.softmax(-1) + 0.02 / self.classes for view in views]
        counted = torch.rand(rows, generator=random) < (1 if self.counted is None else self.counted)

        def placed(tensor, position):
            tensor = tensor.to(target.device, self.dtype if tensor.is_floating_point() else None)
            return laid_out(tensor, self.layouts[position])

        mask = labels = targets = None
        is_labelled = "labels" in loss.takes
        if "mask" in loss.takes and self.counted is not None:
            # Beside labels it must cut across them.
            mask = placed(counted.roll(1) if is_labelled else counted, 3)
        views = [placed(view, position) for position, view in enumerate(views)]
        for position in loss.masked if mask is not None else ():
            if not self.layouts[position].startswith("expanded"):
                views[position][~mask] = math.nan
        if is_labelled:
            finite = views[0].isfinite().cpu()
            draws = torch.rand(rows, self.classes, generator=random)
            labels = (draws + (finite.sum(1) if heads else finite)).argmax(-1)
            labels = placed(torch.where(counted, labels, -1 - labels), 3)
        if "targets" in loss.takes:
            targets = self._logits(shared, random).softmax(-1)
            if not is_labelled:
                targets = self._votes(targets, views[0].cpu(), random)
            targets = placed(targets, 1)
        return Case(tuple(views), mask, labels, targets, from_logits)


def case_for(loss, target, **recipe):
    return Recipe(**recipe).build(loss, target)


def with_view(case, position, view):
    return replace(case, views=(*case.views[:position], view, *case.views[position + 1 :]))


def worked_views(target):
    """The probabilities A and B of the worked values in docs/numerics.md."""
    return target.tensor([[0.9, 0.1], [0.2, 0.8]]), target.tensor([[0.8, 0.2], [0.3, 0.7]])

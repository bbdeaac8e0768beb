"""What is timed: each loss at each shape, as the fused call and as its peers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import fuzzykernels as fk
from fuzzykernels import backends
from fuzzykernels.bench import peers
from fuzzykernels.losses.dispatch import DECLARED

Shape = tuple[int, ...]
# One forward and backward pass. It returns the loss, then the gradients.
Step = Callable[[], Sequence[Tensor]]

HEAD_SHAPES = ((130, 5, 10), (390, 5, 60), (8192, 5, 70), (4096, 1, 1000))
ROW_SHAPES = ((100, 10), (4096, 1000))
PIXEL_SHAPES = ((8, 15, 128, 128), (8, 36, 200, 200), (4, 21, 513, 513))
TARGET_SHAPES = ((448, 100), (4096, 1000), PIXEL_SHAPES[2])
UPSAMPLED_SHAPES = (
    (2, 21, 129, 129, 513, 513),
    (1, 150, 128, 128, 512, 512),
    (2, 21, 296, 296, 518, 518),
    (1, 19, 57, 57, 798, 798),
)
DISTILLATION = "linear_distillation_loss"
_ENSEMBLE_BATCHES = 4


@dataclass(frozen=True)
class Loss:
    """A loss under test.

    ``inputs`` has a letter an argument: ``x`` for logits that get a gradient, ``c`` for constant
    ones, ``t`` for targets, ``l`` for labels of half the rows, ``y`` of nearly all, and ``i`` for
    positions in the data set. ``F`` and ``W`` are features and a weight that get gradients, ``f``
    and ``w`` a teacher's, and ``m`` its center. ``passes`` counts the input-sized arrays that must
    be read or written at least once: the inputs, the gradients and any state. It is 0 where their
    sizes differ.
    ``extra_passes`` are those that a GPU adds. A loss with a joint reads its inputs again in
    backward. The others write their gradients in forward (except in float16, which is not timed),
    and an ensemble also saves its differences from the targets.
    """

    inputs: str
    fused: Callable[..., Any]
    batched: Callable[..., Any]
    shapes: tuple[Shape, ...]
    passes: int
    extra_passes: int
    has_joint: bool = False
    published: Callable[..., Tensor] | None = None
    """The loss as published code has it: a loop over heads, or for pixels a convolution."""
    ranks: tuple[int, ...] = (2, 3, 4)
    """The sizes in a shape that it and its peers take. Four are pixels, and six upsampled ones."""
    kind: str = ""
    """That of its kernels."""
    stores_no_logits: bool = False

    def is_served_by(self, backend: str) -> bool:
        return backend == "reference" or self.kind in backends.abilities(backend)[0]

    @property
    def small_shape(self) -> Shape:
        """A shape for a quick check that the loss works."""
        if self.stores_no_logits:
            return (2, 5, 4, 6, 13, 17) if self.ranks == (6,) else (40, 16, 300)
        return (2, 5, 24, 20) if self.ranks == (4,) else self.shapes[0]

    def fitted(self, shape: Shape) -> Shape | None:
        """The shape, with or without an axis of one head, or None if it has no such form."""
        if len(shape) in self.ranks:
            return shape
        if self.stores_no_logits:
            return None
        other = (shape[0], 1, shape[1]) if len(shape) == 2 else shape[:1] + shape[2:]
        return (
            other
            if math.prod(other) == math.prod(shape) and len(shape) < 4 and len(other) in self.ranks
            else None
        )


def _declared(label: str, **options: Any) -> Loss:
    """A loss's case as it follows from its declaration, with these options of its function.

    Its peer is the function of its label in ``peers``, or else its own equation.
    """
    declared = DECLARED[label]
    fused = partial(getattr(fk, declared.name), **declared.variant, **options)
    letters = {"view": "x", "scores": "t", "teacher": "c", "labels": "l", "index": "i"}
    inputs = "".join(
        letters.get(each.name) or letters.get(each.role, "") for each in declared.arguments
    )
    passes = 2 * inputs.count("x") + inputs.count("c") + inputs.count("t")
    extra_passes = len(declared.views) * declared.has_joint

    def equation(first: Tensor, *rest: Tensor) -> Any:
        return fused(first, *rest, class_dim=peers.class_dim(first), backend="reference")

    peer = getattr(peers, label.replace("-", "_"), equation)
    facts = passes, extra_passes, declared.has_joint
    return Loss(inputs, fused, peer, TARGET_SHAPES, *facts, kind=declared.kind)


def _with_heads(label: str, *pixels: Shape, **changes: Any) -> Loss:
    return replace(_declared(label), shapes=(*HEAD_SHAPES, *pixels), ranks=(3, 4), **changes)


def _shifted(peer: Callable[..., Tensor], shapes: tuple[Shape, ...], per_shift: bool) -> Loss:
    case = _declared("mutual_information_loss", radius=peers.RADIUS, per_shift=per_shift)
    published = partial(peers.convolution, per_shift=per_shift)
    return replace(case, batched=peer, shapes=shapes, published=published, ranks=(4,))


def _never_stored(label: str, inputs: str, shapes: tuple[Shape, ...]) -> Loss:
    sizes: dict[str, Any] = {"shapes": shapes, "ranks": (len(shapes[0]),), "passes": 0}
    return replace(_declared(label), inputs=inputs, stores_no_logits=True, **sizes)


# The losses that are timed at other shapes or with other options than their defaults.
LOSSES = {
    "inverse_cross_entropy": _with_heads("inverse_cross_entropy", PIXEL_SHAPES[1]),
    "mutual_information_loss": _with_heads("mutual_information_loss", *PIXEL_SHAPES),
    "mutual_information_loss-radius": _shifted(peers.windowed_information, PIXEL_SHAPES, False),
    "mutual_information_loss-per_shift": _shifted(
        peers.shifted_information, PIXEL_SHAPES[:1], True
    ),
    "overclustering_loss": _with_heads(
        "overclustering_loss", PIXEL_SHAPES[0], published=peers.overclustering_per_head
    ),
    "classification_loss": _with_heads("classification_loss", PIXEL_SHAPES[0]),
    "temporal_ensembling_loss": replace(
        _declared("temporal_ensembling_loss", weight=peers.WEIGHT),
        shapes=(*ROW_SHAPES, PIXEL_SHAPES[2]),
        ranks=(2, 4),
    ),
    "TemporalEnsemble": Loss(
        "xil",
        fk.TemporalEnsemble,
        peers.ensemble_step,
        ROW_SHAPES,
        4,
        1,
        ranks=(2,),
        kind="ensemble",
    ),
    "consistency_loss": _declared("consistency_loss-mse"),
    "consistency_loss-kl": _declared("consistency_loss-kl", temperature=peers.TEMPERATURE),
    "consistency_loss-pseudo_label": _declared(
        "consistency_loss-pseudo_label", threshold=peers.THRESHOLD
    ),
    "ema_update": replace(
        _declared("ema_update", step=peers.STEP), shapes=ROW_SHAPES, passes=8, ranks=(1, 2, 3, 4)
    ),
    "cross_entropy": replace(_declared("cross_entropy"), inputs="xy"),
    "pseudo_labels": replace(_declared("pseudo_labels"), inputs="c", passes=1),
    "cross_entropy-bilinear": _never_stored("cross_entropy-bilinear", "xy", UPSAMPLED_SHAPES),
    "pseudo_labels-bilinear": replace(
        _never_stored("pseudo_labels-bilinear", "c", UPSAMPLED_SHAPES), fused=fk.pseudo_labels
    ),
    DISTILLATION: replace(
        _never_stored(DISTILLATION, "FWfwm", ((640, 256, 65_536), (2457, 384, 131_072))),
        fused=lambda *tensors, backend: fk.linear_distillation_loss(
            *tensors[:4], center=tensors[4], backend=backend
        ),
    ),
}
# Mutual information stands for the joint alone.
_TIMED = {*LOSSES, "joint_distribution"}
LOSSES |= {label: _declared(label) for label, each in DECLARED.items() if each.name not in _TIMED}


class Case:
    """One loss at one shape, with seeded inputs."""

    def __init__(
        self, name: str, shape: Shape, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.name, self.shape, self.device, self.dtype = name, shape, device, dtype
        self.loss = LOSSES[name]
        self.has_pixels = len(shape) in (4, 6) and name != "ema_update"
        self.rows = shape[:1] + shape[-2:] if self.has_pixels else shape[:1]
        self.size = {"size": shape[4:]} if name == "pseudo_labels-bilinear" else {}
        self.classes = shape[1 if self.has_pixels else -1]
        generator = torch.Generator().manual_seed(0)
        self.inputs = [self._input(kind, generator) for kind in self.loss.inputs]
        self.leaves = [tensor for tensor in self.inputs if tensor.requires_grad]

    def _input(self, kind: str, generator: torch.Generator) -> Tensor:
        batch = self.shape[0]
        if kind == "i":
            order = torch.randperm(_ENSEMBLE_BATCHES * batch, generator=generator)
            return order[:batch].to(self.device)
        if kind in "ly":
            labels = torch.randint(self.classes, self.rows, generator=generator)
            labels.view(-1)[1 :: 2 if kind == "l" else 23] = -1 if kind == "l" else -100
            return labels.to(self.device)
        drawn_on = self.device if self.device.type == "meta" else None
        if kind in "FWfwm":
            dim = self.shape[1]
            size = {"f": (batch, dim), "w": (self.classes, dim), "m": (self.classes,)}[kind.lower()]
            drawn = torch.randn(size, generator=generator, device=drawn_on)
            unit = functional.normalize(drawn, dim=-1).to(self.device, self.dtype)
            return unit.requires_grad_(kind.isupper())
        logits = 2 * torch.randn(self.shape[:4], generator=generator, device=drawn_on)
        if self.has_pixels:
            # Patches that the views share. So many independent pixels would have no mutual
            # information, and its gradient would be all rounding.
            seeded = torch.Generator().manual_seed(1)
            patches = torch.randn((*self.shape[:2], 4, 4), generator=seeded, device=drawn_on)
            logits += functional.interpolate(2 * patches, self.shape[2:4])
        logits = logits.to(self.device, self.dtype)
        return (
            logits.softmax(peers.class_dim(logits))
            if kind == "t"
            else logits.requires_grad_(kind == "x")
        )

    @property
    def gradient_bytes(self) -> int:
        """Or those of pseudo-labels and their confidences."""
        return sum(leaf.nbytes for leaf in self.leaves) or 12 * math.prod(self.rows)

    @property
    def least_bytes(self) -> int:
        """What forward and backward must move between memory and the processor."""
        sized = self.dtype.itemsize * math.prod(self.shape) * self.loss.passes
        return sized or sum(each.nbytes for each in self.inputs) + self.gradient_bytes

    @property
    def two_pass_bytes(self) -> int:
        """What a GPU's forward and backward passes move, with an upstream gradient of 1."""
        return self.least_bytes + self.inputs[0].nbytes * self.loss.extra_passes

    @property
    def least_flops(self) -> int:
        """A product and the two of its gradient, and in distillation the teacher's too."""
        if self.name == DISTILLATION:
            return 8 * math.prod(self.shape)
        return 6 * math.prod(self.shape) * self.classes if self.loss.has_joint else 0

    def fused(self, backend: str) -> Step:
        if self.name == "TemporalEnsemble":
            return self._step(self._seen_ensemble(backend), peers.WEIGHT)
        options = {"class_dim": 1} if self.has_pixels else {}
        return self._step(partial(self.loss.fused, backend=backend, **options))

    def peer(self, function: Callable[..., Any], static_state: bool = False) -> Step:
        state = []
        if self.name == "TemporalEnsemble":
            ensemble = self._seen_ensemble("reference")
            state = [ensemble.averages, ensemble.counts]
        for tensor in state if static_state else ():
            # As a module's buffers are. Else reduce-overhead skips a graph that changes them.
            torch._dynamo.mark_static_address(tensor, guard=False)
        return self._step(function, *state)

    def _seen_ensemble(self, backend: str) -> fk.TemporalEnsemble:
        """An ensemble past its first epoch, so that the unsupervised term is not 0."""
        samples, classes = _ENSEMBLE_BATCHES * self.shape[0], self.shape[1]
        ensemble = fk.TemporalEnsemble(samples, classes, peers.MOMENTUM, backend=backend)
        ensemble.averages.fill_(1 / classes)
        ensemble.counts.fill_(1)
        return ensemble.to(self.device)

    def _step(self, function: Callable[..., Any], *rest: Any) -> Step:
        # Autograd ties a leaf to the stream that first used it, and a CUDA graph cannot wait for
        # another stream. So each step has its own leaves, over the same memory.
        inputs = [each.detach().requires_grad_(each.requires_grad) for each in self.inputs]
        leaves = [tensor for tensor in inputs if tensor.requires_grad]
        forward, is_ema = partial(function, *inputs, *rest, **self.size), self.name == "ema_update"
        if not leaves:  # The labels of near ties depend on rounding, so they are not compared.
            return lambda: forward()[1:]
        upstream = torch.ones(self.shape if is_ema else (), device=self.device)

        def loss_step() -> Sequence[Tensor]:
            result = forward()
            loss = result if isinstance(result, Tensor) else result.total
            return loss, *torch.autograd.grad(loss, leaves, upstream)

        second_upstream = upstream.clone()

        def ema_step() -> Sequence[Tensor]:
            results = forward()
            return *results, *torch.autograd.grad(results, leaves, (upstream, second_upstream))

        return ema_step if is_ema else loss_step

"""With ``class_dim=1``, each position is a row, however the tensors lie in memory."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import strategies as st
from parity import losses, strategies
from parity.cases import DTYPES, Recipe, laid_out
from parity.losses import assert_exact, differentiate, each, upstream_for
from torch.utils._python_dispatch import TorchDispatchMode

import fuzzykernels as fk
from fuzzykernels.losses.dispatch import DECLARED

LOSSES = (*losses.PAIRS[:4], *losses.MASKED_LABELS[:2], *losses.DIVERGENCES)
BY_ROW = (losses.INVERSE, *losses.DIVERGENCES)
MEMORY = ("contiguous", "channels last", "misaligned", "sliced", "transposed")


def as_images(rows, shape, memory):
    images = rows.view(*shape, *rows.shape[1:])
    images = images.movedim(-1, 1) if rows.dim() == 2 else images
    return images if memory == "channels last" else laid_out(images.contiguous(), memory)


def check(loss, target, shape, recipe, memories, upstream=upstream_for, wrap=None, **options):
    """Runs a case of rows as images, and compares the results with the rows' oracle."""
    rows = math.prod(shape)
    case = replace(recipe, rows=rows, heads=None).build(loss, replace(target, max_elements=2**30))
    given = case.map(lambda tensor: as_images(tensor, shape, memories[-1]))
    views = [as_images(view, shape, how) for view, how in zip(case.views, memories, strict=False)]
    call = loss.bind(given, target.backend, class_dim=1, **options)
    outputs, gradients = differentiate(wrap(call) if wrap else call, views, upstream)
    if options.get("reduction") == "none":
        assert outputs[0].shape == shape
        outputs = [outputs[0].flatten()]
    if "sample_weight" in options:
        options["sample_weight"] = options["sample_weight"].flatten()
    gradients = [each.movedim(1, -1).flatten(0, -2) for each in gradients]
    assert_exact(loss, case, outputs, gradients, upstream, **options)


def one(outputs):
    return [torch.ones_like(outputs[0]), *[None] * (len(outputs) - 1)]


@each(LOSSES)
def test_agrees_with_the_oracle(target, loss):
    def agrees(shape, recipe, memories, upstream, reduction):
        options = {"reduction": reduction} if loss in BY_ROW else {}
        check(loss, target, shape, recipe, memories, upstream, **options)

    shapes = [(2, 5, 7), (3, 16), (1, 9, 15), (2, 2, 3, 4), (5, 3), (0, 4, 4), (2, 0, 4), (6,)]
    strategies.for_all(
        replace(target, examples=target.examples // 2),
        agrees,
        shape=st.sampled_from(shapes),
        recipe=st.builds(
            Recipe,
            classes=st.sampled_from([3, 2, 8, 15, 21, 33]),
            dtype=st.sampled_from((torch.float32, *DTYPES)),
            kind=st.sampled_from(["ordinary", "confident", "tied"]),
            counted=st.sampled_from([0.7, None, 0.0]),
            from_logits=st.sampled_from([True, True, False]),
        ),
        memories=st.sampled_from(MEMORY).map(lambda memory: (memory,) * 4)
        | st.tuples(*[st.sampled_from(MEMORY)] * 4),
        upstream=st.sampled_from([one, upstream_for]),
        reduction=strategies.reductions,
    )


@each(LOSSES)
@pytest.mark.parametrize(("shape", "classes"), [((3, 37, 59), 21), ((2, 211), 128), ((1, 20), 200)])
def test_planes_of_many_pixels_or_classes(target, loss, shape, classes):
    shape = (*shape[:-1], target.rows(shape[-1], math.prod(shape[:-1]) * classes // 8))
    if target.max_elements < 2**17:
        shape = (2, 140)
    check(loss, target, shape, Recipe(classes=classes), ("misaligned",) * 4, one)


@each([loss for label, loss in losses.ENTRIES.items() if "class_weight" in DECLARED[label].fields])
def test_a_weight_for_each_pixel(target, loss):
    weights = torch.arange(70.0, device=target.device).view(2, 5, 7) % 3
    classes = torch.arange(7.0, device=target.device)
    for memory in MEMORY[:2]:
        options = {"sample_weight": weights, "class_weight": classes}
        check(loss, target, (2, 5, 7), Recipe(), (memory,) * 4, one, **options)


@pytest.mark.traces
@each([losses.INFORMATION, losses.MASKED_LABELS[1], losses.PSEUDO_LABEL])
@pytest.mark.parametrize("memory", MEMORY[:2])
def test_compiles_as_one_graph(target, loss, memory):
    def compiled(call):
        return torch.compile(call, fullgraph=True, backend="aot_eager")

    check(loss, target, (2, 5, 7), Recipe(), (memory,) * 4, wrap=compiled)
    torch.compiler.reset()


class Copies(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.count += operator.overloadpacket in (torch.ops.aten.clone, torch.ops.aten.copy_)
        return operator(*arguments, **(keywords or {}))


@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("function", [fk.mutual_information_loss, fk.consistency_loss])
def test_images_are_read_where_they_lie(target, memory, function):
    if not target.fused:
        pytest.skip("the reference works on rows")
    x, y = (torch.randn(2, 5, 6, 7, device=target.device).to(memory_format=memory) for _ in "xy")
    with Copies() as copies:
        loss = function(x.requires_grad_(), y, class_dim=1, backend=target.backend)
        (gradient,) = torch.autograd.grad(loss, x)
    assert copies.count == 0
    assert gradient.is_contiguous(memory_format=memory)

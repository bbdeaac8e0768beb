"""Every loss at the ends of its range: no rows, many rows, many classes, far offsets."""

import functools
import math
from itertools import product

import pytest
import torch
from parity import losses
from parity.cases import DTYPES, Recipe, case_for
from parity.losses import check, each, run
from parity.tolerances import assert_same


def first_is_one(outputs):
    return [torch.ones_like(outputs[0]), *[None] * (len(outputs) - 1)]


def last_is_one(outputs):
    return first_is_one(outputs)[::-1]


@each()
@pytest.mark.parametrize("classes", [2, 200])
def test_an_empty_batch_gives_zero(target, loss, classes):
    outputs, _ = check(loss, case_for(loss, target, rows=0, classes=classes), target)
    assert not any(output.any() for output in outputs)


@each(losses.PAIRS[:3])
@pytest.mark.parametrize("classes", [2, 200])
@pytest.mark.parametrize("from_logits", [True, False])
def test_no_counted_row_gives_zero(target, loss, classes, from_logits):
    case = case_for(loss, target, classes=classes, counted=0.0, from_logits=from_logits)
    outputs, gradients = run(loss, case, target)
    assert not any(result.any() for result in outputs + gradients)


@each()
@pytest.mark.parametrize(
    "recipe",
    [
        # Products with the joint move to BLAS above 128 classes on a GPU, and 192 on the CPU.
        Recipe(classes=128, heads=2),
        Recipe(classes=129, heads=2),
        Recipe(classes=192, heads=2),
        Recipe(classes=193, heads=2),
        Recipe(classes=193, heads=None, from_logits=False, layouts=("sliced",) * 4),
        Recipe(classes=257, dtype=torch.bfloat16, layouts=("transposed",) * 4),
        Recipe(classes=1000, heads=1, kind="confident"),
    ],
    ids=lambda recipe: str(recipe.classes),
)
def test_many_classes(target, loss, recipe):
    if recipe.classes > target.max_classes:
        pytest.skip("too slow on this target")
    check(loss, recipe.build(loss, target), target)


# One loss with a joint stands for all: the oracle takes seconds over its 16 million entries.
@pytest.mark.large
def test_the_largest_joint(target):
    loss = losses.OVERCLUSTERING
    check(loss, case_for(loss, target, rows=5, heads=None, classes=target.max_classes), target)


@each([losses.INVERSE, losses.TEMPORAL, losses.ENSEMBLE, losses.EMA])
@pytest.mark.parametrize("layout", ["contiguous", "sliced"])
def test_the_most_classes(target, loss, layout):
    recipe = Recipe(rows=5, heads=None, classes=target.max_classes, layouts=(layout,) * 4)
    check(loss, recipe.build(loss, target), target)


# Past 4,096 classes a GPU streams a row, 4,096 or 8,192 classes at a time.
@each(losses.WITHOUT_JOINT)
@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(rows=4, heads=2, classes=4097),
        Recipe(3, None, 8200, kind="confident", layouts=("sliced", "transposed") * 2, seed=1),
        Recipe(3, None, 4200, torch.bfloat16, "tied", ("misaligned",) * 4, None),
        Recipe(3, None, 4200, torch.float16, from_logits=False, counted=1.0),
        Recipe(3, None, 9000, kind="extreme", counted=None),
        Recipe(3, None, 9000, kind="minus infinity", counted=None),
        Recipe(3, None, 9000, kind="shifted", counted=None),
    ],
    ids=lambda recipe: f"{recipe.classes}-{recipe.kind}",
)
def test_rows_too_long_for_registers(target, loss, recipe):
    if (loss, recipe.kind) == (losses.KL, "minus infinity"):
        pytest.skip("such a student is infinitely far from its teacher")
    case, options = recipe.build(loss, target), {}
    check(loss, case, target, first_is_one)
    if loss.name == "consistency_loss":
        options = {"temperature": 0.4, "student_temperature": 2, "threshold": 0.02}
    check(loss, case, target, **options, **{} if "labels" in loss.takes else {"reduction": "none"})


@each(losses.WITHOUT_JOINT)
def test_a_long_row_with_no_softmax_gives_nan(target, loss):
    for position, value in product(range(len(loss.views)), (math.nan, math.inf, -math.inf)):
        case = case_for(loss, target, rows=2, heads=None, classes=4100, counted=1.0)
        case.views[position][1, 0 if value < 0 else -1 :] = value
        assert run(loss, case, target)[0][0].isnan()


@pytest.mark.large
@each(losses.WITHOUT_JOINT)
def test_a_quarter_of_a_million_classes(target, loss):
    """The usual bounds are absolute, and any gradient of a mean over so many would pass."""
    case = case_for(loss, target, rows=1, heads=None, classes=2**18, counted=1.0)
    outputs, gradients = check(loss, case, target, last_is_one)
    upstream = [torch.tensor(float(each is not None)) for each in last_is_one(outputs)]
    values, slopes = loss.expect(case, upstream)
    for ours, exact in zip(outputs + gradients, values + slopes, strict=True):
        assert (ours.cpu() - exact.exact.view(ours.shape)).norm() <= 2e-5 * exact.exact.norm()


@each()
@pytest.mark.parametrize(
    ("rows", "heads", "classes"), [(40_001, None, 3), (1031, 2, 70), (3, 300, 5)]
)
def test_batches_that_are_cut_into_parts(target, loss, rows, heads, classes):
    heads = heads and target.rows(heads, 256)
    check(loss, case_for(loss, target, rows=rows, heads=heads, classes=classes), target)


# On either side of each change in how a GPU's threads share a row.
@each([losses.INVERSE, losses.OVERCLUSTERING, losses.ENSEMBLE])
@pytest.mark.parametrize(
    "classes",
    [10, 11, 16, 18, 20, 21, 26, 36, 37, 52, 64, 72, 73, 80, 104, 127, 145, 304, 608, 609, 1057],
)
def test_ragged_tails_from_misaligned_starts(target, loss, classes):
    if classes > target.max_classes or (classes > 700 and loss is losses.OVERCLUSTERING):
        pytest.skip("too slow")
    dtype = DTYPES[classes % 3]
    recipe = Recipe(
        35, None, classes, dtype, layouts=("misaligned", "offset", "misaligned", "misaligned")
    )
    check(loss, recipe.build(loss, target), target, first_is_one)


@pytest.fixture(scope="module")
def reserve():
    """4 GiB on a device, of which tests touch a few pages. Made once, as ASan is slow at it."""

    @functools.cache
    def on(device):
        # Filling it with NaN would touch all of it.
        torch.use_deterministic_algorithms(False)
        try:
            return torch.empty(2**31 + 4096, dtype=torch.bfloat16, device=device)
        except RuntimeError:
            pytest.skip("cannot reserve 4 GiB")
        finally:
            torch.use_deterministic_algorithms(True, warn_only=True)

    yield on
    on.cache_clear()


@each()
@pytest.mark.parametrize("axis", [0, -2, -1])
def test_offsets_beyond_32_bits(target, reserve, loss, axis):
    case = case_for(loss, target, rows=3, classes=3, dtype=torch.bfloat16, counted=None)
    storage, offsets = reserve(target.device), iter(range(0, 2048, 256))

    def spread(tensor):
        if not tensor.is_floating_point():
            return tensor
        strides = list(tensor.stride())
        # Each stride fits in 32 bits, and twice it does not.
        strides[axis] = 2**30 + 64
        return storage.as_strided(tensor.shape, strides, next(offsets)).copy_(tensor)

    check(loss, case.map(spread), target)


@each([losses.INVERSE, losses.INFORMATION])
@pytest.mark.parametrize("shape", [(0, 4), (0, 3, 4), (5, 4), (5, 1, 4), (5, 3, 4)])
def test_shapes_of_unreduced_losses(target, loss, shape):
    heads = shape[1] if len(shape) == 3 else None
    case = case_for(loss, target, rows=shape[0], heads=heads, classes=4)
    (output,), _ = run(loss, case, target, reduction="none")
    assert output.shape == (shape[:-1] if loss is losses.INVERSE else shape[1:-1])
    if loss is losses.INVERSE:
        assert_same(output[~case.mask], torch.zeros_like(output[~case.mask]))

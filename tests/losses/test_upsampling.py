"""Cross-entropy and pseudo-labels of logits that are upsampled inside the kernels."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import strategies as st
from parity import strategies
from parity.cases import DTYPES, LAYOUTS
from parity.losses import differentiate
from parity.tolerances import assert_same
from parity.upsampling import Images, check_loss, check_top_classes
from torch.nn import functional

import fuzzykernels as fk
from fuzzykernels.bench.timing import peak_bytes

UPSAMPLED = {"upsample": "bilinear", "class_dim": 1}


@pytest.fixture
def target(target):
    if target.backend == "cuda":
        pytest.skip("Triton upsamples on a GPU")
    return target


def is_interpreted(target):
    return target.max_elements < 2**17


def images(target):
    small = is_interpreted(target)
    sides = st.sampled_from([2, 1, 3] if small else [3, 1, 2, 7, 8, 15, 16, 17, 33])
    sizes = st.sampled_from([5, 1, 2, 3, 7] if small else [9, 1, 2, 3, 8, 16, 29, 33, 65])
    classes = st.sampled_from([5] if target.fixed_shape else [5, 2, 3, 21, 37])
    kinds = ["ordinary", "near uniform", "confident", "extreme", "tied"]
    return st.builds(
        Images,
        shape=st.tuples(
            st.sampled_from([1, 2, 0] if small else [2, 1, 3, 0]), classes, sides, sides
        ),
        size=st.tuples(sizes, sizes),
        align_corners=st.booleans(),
        dtype=st.sampled_from((torch.float32, *DTYPES)),
        # torch's own interpolation makes NaN of −inf.
        kind=st.sampled_from(kinds + ["minus infinity"] * target.fused),
        layout=st.sampled_from(("channels last", *LAYOUTS[:-1])),
        seed=st.integers(0, 255),
    )


def test_the_loss_agrees_with_the_oracle(target):
    def agrees(small, given, options):
        random, rows = torch.Generator().manual_seed(0), (small.shape[0], *small.size)
        drawn = {
            "mask": torch.rand(rows, generator=random) < 0.6,
            "sample_weight": torch.randint(4, rows, generator=random) / 2,
            "class_weight": torch.randint(4, small.shape[1:2], generator=random) / 2,
        }
        check_loss(small, target, **options, **{n: drawn[n].to(target.device) for n in given})

    options = {
        "reduction": strategies.reductions,
        "label_smoothing": st.sampled_from([0.0, 0.1]),
        "ignore_index": st.sampled_from([-100, 1]),
    }
    strategies.for_all(
        target,
        agrees,
        small=images(target),
        given=st.sets(st.sampled_from(["mask", "sample_weight", "class_weight"])),
        options=st.fixed_dictionaries(options),
    )


def test_pseudo_labels_agree_with_the_oracle(target):
    strategies.for_all(target, lambda drawn: check_top_classes(drawn, target), drawn=images(target))


@pytest.mark.parametrize(
    "recipe",
    [
        Images((1, 150, 2, 2), (3, 5)),
        Images((1, 1024, 2, 2), (3, 3), dtype=torch.bfloat16, layout="channels last"),
        Images((1, 3, 2, 1), (150, 2)),
        Images((1, 3, 2, 9), (2, 9)),
        Images((1, 3, 2, 9), (3, 3), align_corners=True),
        Images((1, 3, 2, 3), (5, 9), align_corners=True, kind="confident"),
    ],
    ids=["150 classes", "1,024 classes", "tall cells", "ratio 1", "smaller", "on the inputs"],
)
def test_classes_and_ratios(target, recipe):
    check_loss(recipe, target)
    check_top_classes(recipe, target)


def test_runs_of_several_cells_and_programs_with_several_runs(target, monkeypatch):
    if target.backend != "triton":
        pytest.skip("they are Triton's")
    from fuzzykernels.backends.triton import plans

    monkeypatch.setattr(plans, "_UPSAMPLED_WARPS", 4)
    monkeypatch.setattr(plans, "_MOST_TALLIES", 2)
    plans.upsampled_plan.cache_clear()
    try:
        check_loss(Images((2, 3, 2, 6), (3, 8)), target)
    finally:
        plans.upsampled_plan.cache_clear()


@pytest.mark.parametrize("align_corners", [False, True])
def test_the_oracle_upsamples_as_torch_does(align_corners):
    for shape, size in (((3, 4), (7, 9)), ((1, 5), (4, 1)), ((8, 8), (3, 8))):
        x = torch.randn(1, 2, *shape, dtype=torch.float64)
        down, across = Images(x.shape, size, align_corners).matrices()
        theirs = functional.interpolate(x, size, mode="bilinear", align_corners=align_corners)
        torch.testing.assert_close(down @ x @ across.T, theirs, rtol=0, atol=1e-14)


def test_threads_change_no_bit(target):
    if target.backend != "cpu":
        pytest.skip("it has no threads to set")
    results, recipe = [], Images((3, 7, 31, 19), (101, 77))
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        results.append(check_loss(recipe, target, label_smoothing=0.1))
        check_top_classes(recipe, target)
    assert_same(results[1:], [results[0]] * 2)


def test_logits_that_only_ignored_pixels_touch_may_hold_anything(target):
    recipe = Images((1, 3, 2, 5), (4, 10))
    logits, labels = recipe.build(target)
    labels[..., 7:] = 255
    call = recipe.loss(labels, target, ignore_index=255)
    results = differentiate(call, [logits])
    logits[..., 4] = math.nan
    assert_same(differentiate(call, [logits]), results)
    outputs, gradients = differentiate(recipe.loss(0 * labels - 1, target), [logits])
    assert not any(result.any() for result in outputs + gradients)


def test_the_full_logits_are_never_stored(target):
    if not target.fused or is_interpreted(target):
        pytest.skip("the reference stores them, and the interpreter is slow")
    recipe = Images((1, 40, 8, 8), (128, 128))
    logits, labels = recipe.build(target)
    call = recipe.loss(labels, target)
    assert peak_bytes(lambda: differentiate(call, [logits]), logits.device) < 6 * logits.nbytes


def test_a_label_past_the_last_class(target):
    recipe = Images((1, 5, 2, 2), (3, 4))
    logits, labels = recipe.build(target)
    labels[0, 2, 3] = 2**40
    call = recipe.loss(labels, target, class_weight=torch.ones(5, device=target.device))
    if target.checks_values:
        with pytest.raises(ValueError, match="labels holds 1099511627776 but there are 5 classes"):
            differentiate(call, [logits])
    else:
        assert differentiate(call, [logits])[0][0].isnan()


LOGITS, LABELS = torch.randn(2, 5, 3, 4), torch.zeros(2, 7, 9, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"upsample": "bicubic"}, "expected None or 'bilinear'"),
        ({"upsample": None}, "labels has shape"),
        ({"logits": LOGITS[:, :, 0], "class_dim": -1}, "class_dim=1"),
        ({"class_dim": -1}, "class_dim=1"),
        ({"logits": LOGITS[..., None]}, r"\(batch, classes, height, width\)"),
        ({"logits": LOGITS[..., :0]}, "expected sides from 1"),
        ({"logits": LOGITS.softmax(1)}, "holds probabilities"),
        ({"labels": LABELS[:, None]}, r"expected \(batch, height, width\)"),
        ({"labels": LABELS[:1]}, r"expected \(2, 7, 9\)"),
        ({"labels": LABELS[:, :0]}, "expected sides from 1"),
        ({"labels": LABELS[:, :1, :1].expand(2, 1, 2**24 + 1)}, "expected sides from 1"),
        ({"labels": LABELS.float()}, "expected integers"),
        ({"mask": LOGITS[:, 0] > 0}, r"mask has shape .* expected \(2, 7, 9\)"),
        ({"sample_weight": LABELS - 1.0}, "sample_weight has negative values"),
        ({"class_weight": torch.ones(4)}, r"expected \(5,\)"),
    ],
)
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_bad_input(changes, message, backend):
    given = {"logits": LOGITS, "labels": LABELS.long(), **UPSAMPLED, "backend": backend}
    fk.cross_entropy(**given)  # after which such calls skip the checks
    with pytest.raises((TypeError, ValueError), match=message):
        fk.cross_entropy(**given | changes)


@pytest.mark.parametrize("size", [(7,), (7, 9, 1), (0, 9), (7.0, 9), "7", (7, 2**24 + 1)])
def test_a_bad_size(size):
    with pytest.raises((TypeError, ValueError), match=r"size|sides"):
        fk.pseudo_labels(LOGITS, size=size, class_dim=1)


def test_its_module():
    module = fk.nn.CrossEntropy(**UPSAMPLED, label_smoothing=0.1)
    expected = fk.cross_entropy(LOGITS, LABELS, **UPSAMPLED, label_smoothing=0.1)
    assert_same(module(LOGITS, LABELS), expected)


@pytest.mark.traces
def test_compiles_once_for_all_sizes(target):
    def step(logits, labels):
        named = {"class_dim": 1, "backend": target.backend}
        guesses, confidence = fk.pseudo_labels(2 * logits, size=labels.shape[1:], **named)
        losses = fk.cross_entropy(logits, guesses, upsample="bilinear", reduction="none", **named)
        return [(confidence * losses).sum() + fk.cross_entropy(logits, labels, **UPSAMPLED | named)]

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    first = Images((2, 5, 3, 4), (6, 7))
    for recipe in (first, replace(first, shape=(2, 5, 4, 3), size=(7, 8)))[: 1 + target.fused]:
        logits, labels = recipe.build(target)
        with torch.compiler.set_stance("default" if recipe is first else "fail_on_recompile"):
            results = differentiate(lambda x, y=labels: compiled(x, y), [logits])
        torch.testing.assert_close(results, differentiate(lambda x, y=labels: step(x, y), [logits]))
    torch.compiler.reset()

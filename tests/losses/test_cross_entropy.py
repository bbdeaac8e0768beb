import math
from dataclasses import replace

import pytest
import torch
from hypothesis import strategies as st
from parity import strategies
from parity.cases import case_for, laid_out
from parity.losses import ENTRIES, check, run
from parity.targets import select
from parity.tolerances import assert_same
from torch.nn import functional

import fuzzykernels as fk

LOSS = replace(ENTRIES["cross_entropy"], takes=("heads", "labels", "mask"), masked=(0,))


def test_agrees_with_the_oracle(target):
    def agrees(recipe, by_class, by_sample, upstream, options):
        case, random = recipe.build(LOSS, target), torch.Generator().manual_seed(0)

        def weights(size):
            drawn = torch.randint(4, (size,), generator=random) / 2
            return laid_out(drawn.to(target.device), recipe.layouts[2])

        options |= {
            "class_weight": weights(recipe.classes) if by_class else None,
            "sample_weight": weights(len(case.labels)) if by_sample else None,
        }
        slopes = [lambda outputs: [torch.ones_like(outputs[0])]] if upstream == 1 else []
        check(LOSS, case, target, *slopes, **options)

    options = {
        "reduction": strategies.reductions,
        "label_smoothing": st.sampled_from([0.0, 0.1, 1.0]),
        "ignore_index": st.sampled_from([-100, 0, 1, 255]),
    }
    strategies.for_all(
        target,
        agrees,
        recipe=strategies.recipes(),
        by_class=st.booleans(),
        by_sample=st.booleans(),
        upstream=st.sampled_from([1, "any"]),
        options=st.fixed_dictionaries(options),
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("label_smoothing", [0.0, 0.2])
def test_the_closed_form_is_torchs(reduction, label_smoothing):
    case = case_for(LOSS, select("reference")[0], heads=None, counted=None, dtype=torch.float64)
    logits, weight = case.views[0].requires_grad_(), torch.arange(7.0).double()
    options = {"reduction": reduction, "label_smoothing": label_smoothing, "ignore_index": 2}
    theirs = functional.cross_entropy(logits, case.labels, weight, **options)
    (value,), (slope,) = LOSS.expect(case, [theirs * 0 + 1], class_weight=weight, **options)
    expected = theirs, *torch.autograd.grad(theirs.sum(), logits)
    torch.testing.assert_close((value.exact, slope.exact[:, 0]), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(("rows", "classes"), [(700, 5), (9, 200), (3, 4100)])
def test_weights_and_smoothing_in_long_batches_and_rows(target, rows, classes):
    case = case_for(LOSS, replace(target, max_elements=2**14), rows=rows, heads=1, classes=classes)
    options = {
        "class_weight": torch.arange(classes, device=target.device) % 3 + 0.5,
        "sample_weight": torch.arange(rows, device=target.device) % 4 / 2,
        "ignore_index": int(case.labels.max()),
    }
    for smoothing in (0.0, 0.3):
        one = lambda outputs: [target.tensor(1.0)]  # noqa: E731
        check(LOSS, case, target, one, label_smoothing=smoothing, **options)


def test_no_labelled_row_gives_zero(target):
    case = case_for(LOSS, target)
    outputs, gradients = run(LOSS, replace(case, labels=0 * case.labels), target, ignore_index=0)
    assert not any(result.any() for result in outputs + gradients)


def test_ignored_rows_may_hold_anything(target):
    case = case_for(LOSS, target)
    case.labels[::3] = 255
    results = check(LOSS, case, target, ignore_index=255, label_smoothing=0.1)
    case.views[0][(case.labels == 255) | (case.labels < 0)] = math.nan
    assert_same(run(LOSS, case, target, ignore_index=255, label_smoothing=0.1), results)


def test_an_infinite_weight_of_an_absent_class_does_no_harm(target):
    case = case_for(LOSS, target)
    case.labels[case.labels == 0] = 1
    weights = target.tensor([math.inf, 1, 1, 2, 1, 1, 1])
    outputs, gradients = check(LOSS, case, target, class_weight=weights)
    assert all(each.isfinite().all() for each in outputs + gradients)


@pytest.mark.parametrize("label", [7, 2**32, 2**62])
def test_a_label_past_the_last_class(target, label):
    case = case_for(LOSS, target, counted=1.0)
    case.labels[4] = label
    weights = torch.ones(7, device=target.device)
    if target.checks_values:
        with pytest.raises(ValueError, match=f"labels holds {label} but there are 7 classes"):
            run(LOSS, case, target, class_weight=weights)
    else:
        assert run(LOSS, case, target, class_weight=weights)[0][0].isnan()


@pytest.mark.parametrize("smoothing", [-0.1, 1.5, math.nan, "0.1", torch.tensor(0.1)])
def test_bad_smoothing(smoothing):
    with pytest.raises((TypeError, ValueError), match="label_smoothing"):
        fk.cross_entropy(torch.zeros(1, 2), torch.tensor([0]), label_smoothing=smoothing)

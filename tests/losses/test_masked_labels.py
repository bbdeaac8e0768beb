"""``mask`` and ``ignore_index`` in the losses that take labels."""

from dataclasses import replace

import pytest
import torch
from parity import losses, strategies
from parity.cases import case_for
from parity.losses import MASKED_LABELS, check, each, run
from parity.tolerances import assert_same

import fuzzykernels as fk


@each(MASKED_LABELS)
def test_agrees_with_the_oracle(target, loss):
    strategies.check_generated(loss, replace(target, examples=target.examples // 2), ("ordinary",))


@each(MASKED_LABELS)
@pytest.mark.parametrize("classes", [7, 200])
def test_a_masked_row_may_have_any_label(target, loss, classes):
    def upstream(outputs):
        return [target.tensor(1.0), None, None]

    case = case_for(loss, target, classes=classes)
    results = check(loss, case, target, upstream)
    case.labels[~case.mask] = 2**40
    assert_same(run(loss, case, target, upstream), results)


@each([losses.CLASSIFICATION, losses.TEMPORAL])
@pytest.mark.parametrize(("ignored", "dtype"), [(255, torch.uint8), (0, torch.int64)])
def test_an_ignored_label_means_unlabelled(target, loss, ignored, dtype):
    case = case_for(loss, target)
    labels = case.labels.masked_fill(case.labels < 0, ignored)
    results = run(loss, replace(case, labels=labels.to(dtype)), target, ignore_index=ignored)
    unlabelled = labels.masked_fill(labels == ignored, -1)
    assert_same(results, run(loss, replace(case, labels=unlabelled), target))


def test_a_masked_row_updates_no_target(target):
    ensemble = fk.TemporalEnsemble(3, 2, backend=target.backend, ignore_index=255)
    logits, index = target.tensor([[0.0, 0.0], [9.0, 0.0], [9.0, 0.0]]), target.tensor([1, 1, 99])
    labels, mask = target.tensor([255, 0, 0]), target.tensor([True, False, False])
    assert ensemble.to(target.device)(logits, index, labels, mask=mask).total == 0
    assert ensemble.counts.tolist() == [0, 1, 0]
    assert ensemble.averages[1].tolist() == [0.5, 0.5]

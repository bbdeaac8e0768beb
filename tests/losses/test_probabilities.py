"""Probabilities where logits are expected are refused, and nothing else is taken for them."""

from dataclasses import replace
from unittest import mock

import pytest
import torch
from parity import losses
from parity.cases import DTYPES, case_for, with_view
from parity.losses import check, each, run

import fuzzykernels as fk
from fuzzykernels.losses.dispatch import DECLARED

OF_LOGITS = [loss for loss in losses.ENTRIES.values() if loss is not losses.EMA]


@pytest.fixture(autouse=True)
def _not_yet_looked(monkeypatch):
    for declared in DECLARED.values():
        monkeypatch.setattr(declared, "_has_looked", False)


@each(OF_LOGITS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_view_is_refused_with_the_cure(target, loss, dtype):
    case = case_for(
        loss, target, dtype=dtype, kind="confident" if dtype.itemsize == 4 else "ordinary"
    )
    for position, name in enumerate(loss.views):
        cure = "from_logits=False, or" if "from_logits" in loss.takes else "softmax, or"
        with pytest.raises(
            ValueError, match=rf"^{name} holds probabilities.*{cure} pass {name}.log"
        ):
            run(loss, with_view(case, position, case.views[position].softmax(-1)), target)


def test_the_cure_gives_fixmatch_its_loss(target):
    strong, weak = case_for(losses.PSEUDO_LABEL, target, kind="confident", counted=None).views
    options = {"kind": "pseudo_label", "threshold": 0.95, "backend": target.backend}
    cured = fk.consistency_loss(strong, weak.softmax(-1).log(), **options)
    assert cured > 0
    torch.testing.assert_close(cured, fk.consistency_loss(strong, weak, **options))


@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("radius", [0, 1])
def test_pixels_behind_a_masked_border(target, memory, radius):
    x = torch.randn(2, 3, 20, 9, device=target.device).softmax(1).contiguous(memory_format=memory)
    mask = torch.ones_like(x[:, 0], dtype=torch.bool)
    x[:, :, :5], mask[:, :5] = torch.nan, False
    with pytest.raises(ValueError, match="x holds probabilities"):
        fk.mutual_information_loss(
            x.requires_grad_(),
            x.log(),
            mask=mask,
            class_dim=1,
            radius=radius,
            backend=target.backend,
        )


def test_probabilities_that_autocast_has_rounded(target):
    student, teacher = case_for(losses.KL, target, counted=None).views
    with torch.autocast(target.device), pytest.raises(ValueError, match="teacher holds"):
        fk.consistency_loss(student, teacher.softmax(-1).bfloat16(), backend=target.backend)


@pytest.mark.parametrize(
    "rows",
    [
        torch.eye(8),
        torch.full((3, 8), 1 / 8),
        torch.zeros(8, 8),
        torch.full((8, 8), 1.001 / 8),
        torch.cat([torch.full((7, 8), 1 / 8), torch.ones(1, 8)]),
        torch.tensor([[1.5, -0.5]] * 8),
    ],
    ids=["one-hot", "three rows", "zeros", "nearly", "all but one", "negative"],
)
def test_logits_that_resemble_them(target, rows):
    case = case_for(
        losses.KL, target, rows=len(rows), heads=None, classes=rows.shape[1], counted=None
    )
    check(losses.KL, replace(case, views=(rows.to(target.device),) * 2), target)


def test_a_refused_ensemble_is_not_updated(target):
    ensemble = fk.TemporalEnsemble(8, 3, backend=target.backend).to(target.device)
    rows = torch.arange(8, device=target.device)
    with pytest.raises(ValueError, match="logits holds probabilities"):
        ensemble(torch.randn(8, 3, device=target.device).softmax(1), rows, rows % 3)
    assert not ensemble.counts.any()


def test_the_teacher_of_existing_code():
    logits = torch.randn(8, 3)
    with pytest.raises(ValueError, match="out2 holds probabilities"):
        fk.compat.temporal_loss(logits, logits.softmax(1), 1.0, torch.zeros(8).long())


@pytest.mark.traces
def test_inside_a_compiled_graph(target):
    if not target.fused:
        pytest.skip("a traced reference cannot read values")
    case = case_for(losses.KL, target)
    call = torch.compile(losses.KL.bind(case, target.backend), fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="teacher holds"):
        call(case.views[0], case.views[1].softmax(-1))
    torch.compiler.reset()


class OnGpu(torch.Tensor):
    is_cpu, is_cuda = False, True


def test_a_gpu_is_looked_at_once_for_each_loss_and_never_in_a_capture(monkeypatch):
    logits = torch.randn(8, 3).as_subclass(OnGpu)
    wrong, is_capturing = logits.softmax(1), mock.Mock(return_value=True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", is_capturing)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)

    def look(label, teacher):
        DECLARED[label].check_values(DECLARED[label].call(logits[: len(teacher)], teacher))

    look("consistency_loss-kl", wrong)
    is_capturing.return_value = False
    look("consistency_loss-kl", wrong[:2])
    for _ in range(2):
        with pytest.raises(ValueError, match="teacher holds"):
            look("consistency_loss-kl", wrong)
    look("consistency_loss-kl", logits)
    look("consistency_loss-kl", wrong)
    with pytest.raises(ValueError, match="teacher holds"):
        look("consistency_loss-mse", wrong)

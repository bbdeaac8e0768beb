"""torch.export, and the programs that earlier releases exported."""

import io

import pytest
import torch
from parity import losses
from parity.cases import case_for
from parity.losses import assert_exact, differentiate, each

import fuzzykernels as fk

pytestmark = pytest.mark.traces


class Overclustering(torch.nn.Module):
    def __init__(self, backend):
        super().__init__()
        self.backend = backend

    def forward(self, anchor, positive, negative):
        return fk.overclustering_loss(anchor, positive, negative, backend=self.backend)


def test_a_module_that_returns_loss_terms_is_saved_and_loaded(target):
    case = case_for(losses.OVERCLUSTERING, target, counted=None)
    file = io.BytesIO()
    torch.export.save(torch.export.export(Overclustering(target.backend), case.views), file)
    file.seek(0)
    module = torch.export.load(file).module()
    assert isinstance(module(*case.views), fk.LossTerms)
    assert_exact(losses.OVERCLUSTERING, case, *differentiate(module, case.views))


def first_operator(loss, case, target):
    """A call as the first release's programs hold it."""
    one, operators = target.tensor(1.0), torch.ops.fuzzykernels

    def temporal(logits):
        state = [case.targets, None, None]
        if loss is losses.ENSEMBLE:
            rows = torch.arange(len(logits), device=target.device)
            state[1:] = torch.ones_like(rows), rows
        return operators.temporal(logits, case.labels, *state, one, False, target.backend, None)[:3]

    def pair(*views):
        given = (views[0], None, views[1]) if loss is losses.INVERSE else (*views, None)[:3]
        result = {losses.INVERSE: "inverse", losses.INFORMATION: "information"}.get(loss, "terms")
        constants = one, one, one, 2.2e-16, True, result, "mean", target.backend, None
        return operators.pair(*given, case.labels, case.mask, *constants)[:-1]

    return pair if case.targets is None else temporal


@each([loss for loss in losses.ALL if loss not in (losses.EMA, losses.JOINT, *losses.DIVERGENCES)])
def test_the_first_release_s_operators(target, loss):
    if not target.fused:
        pytest.skip("the reference registers no operators")
    case = case_for(loss, target)
    assert_exact(loss, case, *differentiate(first_operator(loss, case, target), case.views))

"""torch.export."""

import io

import pytest
import torch
from parity import losses
from parity.cases import case_for
from parity.losses import assert_exact, differentiate
from parity.tolerances import assert_near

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


def test_an_exported_ensemble_goes_on_updating(target):
    ensemble = fk.TemporalEnsemble(3, 2, backend=target.backend).to(target.device)
    batch = target.tensor([[0.9, 0.1]]).log(), target.tensor([2]), target.tensor([-1])
    module = torch.export.export(ensemble, batch).module()
    module(*batch)
    assert_near(module(torch.zeros_like(batch[0]), *batch[1:]).unsupervised, 0.16)

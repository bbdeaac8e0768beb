"""torch.export."""

import io

import pytest
import torch
from parity import losses
from parity.cases import case_for
from parity.losses import assert_exact, differentiate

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

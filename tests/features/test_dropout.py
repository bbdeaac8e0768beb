import pytest
import torch

from fuzzykernels.features.layers import Dropout


@pytest.mark.parametrize("rate", [0.2, 0.5, 0.9])
def test_each_element_is_dropped_at_the_rate_and_the_rest_make_up_for_it(rate):
    torch.manual_seed(0)
    ones = torch.ones(20_001, 7, requires_grad=True)
    dropped = Dropout(rate)(ones)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)
    assert ((dropped == 0).float().mean(0) - rate).abs().max() < 0.015
    assert (dropped.T.corrcoef() - torch.eye(7)).abs().max() < 0.03
    assert torch.equal(torch.autograd.grad(dropped.sum(), ones)[0], dropped)
    assert torch.equal(Dropout(rate).eval()(ones), ones)

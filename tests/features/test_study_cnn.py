import copy

import pytest
import torch
from torch import nn

from fuzzykernels.backends import native
from fuzzykernels.features.study_cnn import StudyCnn


def _network(channels):
    torch.manual_seed(0)
    return StudyCnn(channels).eval()


def _output_and_gradients(network, forward, images):
    network.zero_grad()
    out = forward(network, images)
    generator = torch.Generator().manual_seed(1)
    kept = torch.rand(out.shape, generator=generator) < 0.5
    out.backward((torch.randn(out.shape, generator=generator) * kept).to(out.dtype))
    return [out.detach(), *(parameter.grad for parameter in network.parameters())]


@pytest.mark.parametrize(
    "shape",
    [(5, 1, 28, 28), (37, 3, 9, 14), (2, 3, 32, 31), (3, 1, 1, 1), (1, 1, 2, 7), (2, 3, 5, 1)],
)
@pytest.mark.parametrize("blank", [False, True], ids=["noise", "ties"])
def test_the_fused_stages_equal_torchs_layers_in_float64(target, shape, blank):
    if target.backend != "cpu":
        pytest.skip("only the cpu backend has this kernel")
    network = _network(shape[1])
    images = torch.randn(shape)
    if blank:
        images[:, :, : shape[2] // 2] = -0.5
    assert "ConvPoolRelu" in _history(network(images))
    fused = _output_and_gradients(network, StudyCnn.forward, images)
    exact = copy.deepcopy(network).double()
    expected = _output_and_gradients(exact, nn.Sequential.forward, images.double())
    for got, wanted in zip(fused, expected, strict=True):
        assert (got - wanted).abs().max() <= 1e-5 * wanted.abs().max()


def _history(tensor):
    names, node = [], tensor.grad_fn
    while node is not None:
        names.append(node.name())
        node = node.next_functions[0][0] if node.next_functions else None
    return " ".join(names)


def test_the_number_of_threads_changes_no_bit():
    network, images, before = _network(1), torch.randn(40, 1, 28, 28), torch.get_num_threads()
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(_output_and_gradients(network, StudyCnn.forward, images))
    torch.set_num_threads(before)
    assert all(torch.equal(*pair) for pair in zip(*results, strict=True))


def test_what_the_kernel_cannot_do_goes_to_torch():
    images = torch.randn(2, 1, 8, 8, requires_grad=True)
    _network(1)(images).sum().backward()
    assert images.grad.abs().sum() > 0
    assert _network(2)(torch.randn(2, 2, 8, 8)).shape == (2, 128)
    with pytest.raises(RuntimeError, match="channels"):
        _network(1)(torch.randn(2, 3, 8, 8))


def test_a_weight_that_is_not_finite_shows_in_the_output():
    network = _network(1)
    with torch.no_grad():
        network[1].bias[3] = torch.nan
    assert network(torch.randn(1, 1, 12, 12)).isnan().any()


def test_dropout_keeps_each_element_half_of_the_time_and_doubles_it():
    torch.manual_seed(0)
    kept = _network(1).train()[-1](torch.ones(4001, 64))
    assert kept.unique().tolist() == [0, 2]
    assert (kept.mean(0) - 1).abs().max() < 0.08
    assert (kept.T.corrcoef() - torch.eye(64)).abs().max() < 0.08


def test_the_reference_backend_trains_without_the_compiled_layers(quick, tmp_path, monkeypatch):
    calls, forward = [], native.cpu_module.conv_pool_relu_forward
    monkeypatch.setattr(
        native.cpu_module, "conv_pool_relu_forward", lambda *given: calls.append(forward(*given))
    )
    counts = []
    for backend in ("reference", "auto"):
        quick("supervised", tmp_path / backend, backbone="study-cnn", backend=backend, steps=2)
        counts.append(len(calls))
    assert counts[0] == 2 < counts[1] - 10  # Two layers see a blank image, to find their width.

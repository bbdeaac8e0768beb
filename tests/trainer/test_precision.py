"""cuDNN's TF32 is off wherever the trainers compute, and the caller's settings come back."""

import pytest
import torch
from torch import nn
from torch.backends import cudnn

from fuzzykernels import machine
from fuzzykernels.bench.training import compare
from fuzzykernels.graph import of_images
from fuzzykernels.train import predict, select
from fuzzykernels.trainer import inference, run

GPU = torch.device("cuda", 0)  # The flags can be set without one.
CALLERS = {
    "the defaults": [],
    "the old flag": [(cudnn, "allow_tf32", False)],
    "one operation": [(cudnn.conv, "fp32_precision", "ieee")],
    "inherited": [(cudnn, "allow_tf32", False), (torch.backends, "fp32_precision", "tf32")],
}


def flags():
    try:
        old = cudnn.allow_tf32
    except RuntimeError:
        old = "mixed"
    return cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, old


@pytest.fixture(autouse=True)
def _torchs_defaults_afterwards():
    yield
    torch.backends.fp32_precision, cudnn.allow_tf32 = "none", True


@pytest.mark.parametrize("caller", CALLERS)
def test_tf32_is_off_within_and_as_it_was_after_an_error(caller):
    for change in CALLERS[caller]:
        setattr(*change)
    before = flags()
    with pytest.raises(KeyError), machine.ieee_float32(GPU):
        assert flags() == ("ieee", "ieee", False)
        raise KeyError
    assert flags() == before


def test_a_module_may_use_the_old_api_within():
    with machine.ieee_float32(GPU):
        with cudnn.flags(enabled=False):
            pass
        assert cudnn.conv.fp32_precision != "tf32"


def test_the_cpu_changes_nothing():
    with machine.ieee_float32(torch.device("cpu")):
        assert flags() == ("tf32", "tf32", True)


@pytest.fixture
def seen(monkeypatch):
    """The precision of each convolution, with the CPU taken for a GPU."""
    for module in (run, inference, of_images, compare):
        monkeypatch.setattr(module, "ieee_float32", lambda device: machine.ieee_float32(GPU))
    seen, convolve = [], nn.functional.conv2d

    def watched(*arguments, **options):
        seen.append(cudnn.conv.fp32_precision)
        return convolve(*arguments, **options)

    monkeypatch.setattr(nn.functional, "conv2d", watched)
    return seen


@pytest.mark.parametrize("frozen", [False, True])
def test_training_cached_features_and_predictions(seen, quick, squares, tmp_path, frozen):
    backbone = nn.Conv2d(3, 4, 3)
    quick("supervised", tmp_path, backbone=backbone, pretrained=frozen, epochs=1)
    assert set(seen) == {"ieee"}
    seen.clear()
    predict(tmp_path, squares / "val", device="cpu", backbone=backbone)
    assert seen[-1] == "ieee"  # Reading the weights first sizes the network, on the CPU.


def test_selection(seen, squares):
    select(squares, 3, backbone="small-cnn", image_size=8, device="cpu")
    assert set(seen) == {"ieee"}


def test_both_sides_of_the_step_benchmark(seen):
    compare.compare_steps("FOC, many labels", torch.device("cpu"), quick=True)
    assert set(seen) == {"ieee"}

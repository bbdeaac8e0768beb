"""Under ``auto``, a kernel that cannot compile or launch leaves its call to another backend."""

from types import SimpleNamespace

import pytest
import torch
import torch.utils.flop_counter
from parity import emulated, interpreted, losses
from parity.cases import case_for
from parity.losses import check, each
from parity.targets import Target

from fuzzykernels import backends
from fuzzykernels.backends import fallback, gpu
from fuzzykernels.backends.interface import LaunchError
from fuzzykernels.cli.doctor import diagnose
from fuzzykernels.losses.dispatch import DECLARED

kernels = pytest.importorskip("fuzzykernels.backends.triton")
pytestmark = pytest.mark.skipif(
    not (kernels.is_interpreted and emulated.module()), reason="needs both stand-ins for a GPU"
)

AUTO = Target("auto", "auto", checks_values=False, max_elements=2**10)


@pytest.fixture
def machine(monkeypatch):
    """CPU tensors are on a GPU that prefers Triton. Kernels named in ``broken`` do not compile."""
    from triton.runtime.interpreter import InterpretedFunction

    machine = SimpleNamespace(broken=(), missing=())
    choose, run = backends.choose, InterpretedFunction.run

    def on_gpu(backend, call):
        facts = {name: getattr(call.anchor, name) for name in ("dtype", "numel", "shape")}
        like = SimpleNamespace(is_cuda=True, device=torch.device("cuda", 0), **facts)
        return choose(backend, call.replace(anchor=like))

    def compile_and_run(kernel, *arguments, **options):
        if kernel.__name__ in machine.broken:
            raise TypeError("ptxas is missing")
        return run(kernel, *arguments, **options)

    monkeypatch.setattr(InterpretedFunction, "run", compile_and_run)
    monkeypatch.setattr(backends, "choose", on_gpu)
    monkeypatch.setattr(gpu, "problem", lambda name, *_: "no" if name in machine.missing else None)
    monkeypatch.setattr(gpu, "PREFERENCES", {"default": "triton", "losses": {}})
    monkeypatch.setattr(gpu, "FAILURES", {})
    monkeypatch.setattr(fallback, "kernels", fallback.kernels.__wrapped__)
    with emulated.activated("ascending"), interpreted.activated():
        yield machine
    emulated.module().controls.fails = False


def chosen():
    return backends.choose("auto", DECLARED["ema_update"].call(torch.zeros(2, 2)))


@pytest.mark.parametrize("missing", [(), ("cuda",)], ids=["cuda takes over", "the CPU does"])
@pytest.mark.parametrize(
    ("loss", "kernel", "classes"),
    [
        (losses.OVERCLUSTERING, "joint_forward", 7),
        (losses.OVERCLUSTERING, "conclude", 7),
        (losses.OVERCLUSTERING, "joint_backward", 7),
        (losses.INFORMATION, "joint_forward", 130),
        (losses.INFORMATION, "joint_backward", 130),
        (losses.KL, "one_term", 7),
        (losses.TEMPORAL, "temporal_backward", 7),
        (losses.ENSEMBLE, "update_rows", 7),
        (losses.ENSEMBLE, "temporal_backward", 7),
        (losses.EMA, "average", 7),
    ],
    ids=lambda value: getattr(value, "label", value),
)
def test_the_call_is_finished_and_later_ones_pass_over(machine, missing, loss, kernel, classes):
    machine.broken, machine.missing = [kernel], missing
    with pytest.warns(RuntimeWarning, match=f"no longer uses 'triton'.*{kernel}.*ptxas is missing"):
        check(loss, case_for(loss, AUTO, rows=6, heads=None, classes=classes), AUTO)
    assert chosen() == ("reference" if missing else "cuda")


@each([losses.OVERCLUSTERING, losses.ENSEMBLE, losses.EMA])
def test_triton_takes_over_from_cuda(machine, loss):
    gpu.PREFERENCES["default"], emulated.module().controls.fails = "cuda", True
    with pytest.warns(RuntimeWarning, match="no longer uses 'cuda'.*launch failure"):
        check(loss, case_for(loss, AUTO), AUTO)
    assert chosen() == "triton"


def test_inside_a_registered_operator(machine):
    machine.broken, machine.missing = ["joint_backward"], ["cuda"]
    watching = torch.utils.flop_counter.FlopCounterMode(display=False)
    with watching, pytest.warns(RuntimeWarning, match="no longer uses"):
        check(losses.INFORMATION, case_for(losses.INFORMATION, AUTO), AUTO)


def test_a_named_backend_raises_and_doctor_says_why(machine, monkeypatch):
    machine.broken, named = ["one_term"], Target("triton", "triton")
    with pytest.raises(LaunchError, match="one_term: TypeError: ptxas is missing"):
        check(losses.KL, case_for(losses.KL, named), named)
    assert chosen() == "triton"
    monkeypatch.setattr(backends, "NAMES", ("triton",))
    ((*_, state, detail),) = diagnose()
    assert state == "FAILS" and "auto passes over it" in detail and "ptxas is missing" in detail


@pytest.mark.parametrize(
    ("version", "declines"), [("3.5.1", True), ("3.6.0", False), ("3.10.0+git1", False)]
)
def test_triton_declines_below_its_minimum(monkeypatch, version, declines):
    monkeypatch.setattr("triton.__version__", version)
    expected = f"it needs Triton 3.6 or later, and this is {version}" if declines else None
    assert gpu._triton_import_problem.__wrapped__() == expected

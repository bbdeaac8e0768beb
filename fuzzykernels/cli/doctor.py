"""Show which backends work here and why the others do not, and check their results."""

import argparse
from typing import NamedTuple

import torch

import fuzzykernels
from fuzzykernels import backends, machine
from fuzzykernels.backends.interface import LaunchError
from fuzzykernels.bench.cases import LOSSES, Case

__all__ = ["Finding", "diagnose"]

_TOLERANCE = 2e-5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> int:
    findings = diagnose()
    print(f"fuzzykernels {fuzzykernels.__version__}")
    for device in machine.devices():
        facts = machine.describe(torch.device(device))
        print("\n" + ", ".join(f"{name} {value}" for name, value in facts.items()))
        for finding in findings:
            if finding.device == device:
                print(f"  {finding.backend:<10} {finding.state:<12} {finding.detail}")
    return int(any(finding.state == "FAILS" for finding in findings))


class Finding(NamedTuple):
    """One backend on one device. ``state`` is "works", "unavailable" or "FAILS"."""

    device: str
    backend: str
    state: str
    detail: str


def _largest_error(backend: str, device: torch.device) -> tuple[float, str]:
    """The worst loss or gradient against the float64 reference, relative to its largest entry."""
    errors = []
    for name, loss in LOSSES.items():
        if not loss.is_served_by(backend):
            continue
        got = Case(name, loss.small_shape, device).fused(backend)()
        exact = Case(name, loss.small_shape, torch.device("cpu"), torch.float64).fused(
            "reference"
        )()
        for ours, theirs in zip(got, exact, strict=True):
            error = (
                ours.detach().cpu() - theirs.detach()
            ).abs().max() / theirs.detach().abs().max()
            errors.append((float(error.nan_to_num(torch.inf)), name))
    return max(errors)


def _examine(backend: str, device: torch.device) -> tuple[str, str]:
    if (reason := backends.why_unavailable(backend, device)) is not None:
        return "unavailable", reason
    try:
        error, name = _largest_error(backend, device)
    except LaunchError as problem:
        return "FAILS", f"auto passes over it. {problem}"
    except Exception as problem:  # a broken driver or compiler can raise anything
        return "FAILS", f"{type(problem).__name__}: {problem}"
    if error > _TOLERANCE:
        return "FAILS", f"{name} is {error:.0e} from float64"
    return "works", f"every loss and gradient is within {error:.0e} of float64"


def diagnose() -> list[Finding]:
    """Try every backend on every device, with a quick parity check."""
    return [
        Finding(device, backend, *_examine(backend, torch.device(device)))
        for device in machine.devices()
        for backend in backends.NAMES
    ]

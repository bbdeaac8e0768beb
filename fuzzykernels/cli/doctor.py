"""``fuzzykernels doctor``."""

import argparse
from typing import Any

import torch

import fuzzykernels
from fuzzykernels import machine
from fuzzykernels.doctor import diagnose


def add_parser(commands: Any) -> None:
    """Add the command to argparse's subparsers."""
    summary = "show which backends work here and why the others do not, and check their results"
    commands.add_parser("doctor", help=summary, description=summary).set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    findings = diagnose()
    print(f"fuzzykernels {fuzzykernels.__version__}")
    for device in machine.devices():
        facts = machine.describe(torch.device(device))
        print("\n" + ", ".join(f"{name} {value}" for name, value in facts.items()))
        for finding in findings:
            if finding.device == device:
                print(f"  {finding.backend:<10} {finding.state:<12} {finding.detail}")
    return int(any(finding.state == "FAILS" for finding in findings))

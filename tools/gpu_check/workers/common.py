"""What the workers share: the device, the journal, and going on after a failure."""

import os
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from tools.gpu_check.journal import Journal
from tools.gpu_check.runner import JOURNAL_VARIABLE
from tools.gpu_check.steps import REHEARSAL_VARIABLE

REHEARSAL = bool(os.environ.get(REHEARSAL_VARIABLE))
DEVICE = torch.device("cpu" if REHEARSAL else "cuda:0")

# By name. Each raises, or returns its figures or None.
Checks = Mapping[str, Callable[[], Any]]


def journal() -> Journal:
    return Journal(Path(os.environ[JOURNAL_VARIABLE]))


def serving(backend: str) -> str:
    """A GPU backend, or what stands in for it in a rehearsal."""
    if not REHEARSAL:
        return backend
    if backend == "cuda":
        return "cpu"
    return backend if os.environ.get("TRITON_INTERPRET") == "1" else "reference"


def share_of(checks: Checks, share: str, shares: str) -> Checks:
    """The checks of one process among several."""
    return dict(list(checks.items())[int(share) :: int(shares)])


def wait_for_gpu() -> None:
    """Raises if a kernel has faulted, as does every later call to CUDA in this process."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def gpu_is_lost() -> bool:
    try:
        wait_for_gpu()
    except RuntimeError:
        return True
    return False


def run_checks(checks: Checks, restart: bool = True) -> None:
    """Record what each check returns or raises. If one loses the GPU, go on in a new process."""
    record = journal()
    record.plan(checks)
    earlier = record.read()
    for name, check in checks.items():
        if earlier[name].outcome != "unfinished":
            continue
        print(name)
        try:
            data = check()
            wait_for_gpu()
        except Exception:
            traceback.print_exc()
            record.record(name, "failed", traceback.format_exc())
            if gpu_is_lost():
                if not restart:
                    sys.exit(1)
                os.execv(sys.executable, sys.orig_argv)
        else:
            record.record(name, "passed", data=data)

"""Runs every study at full size, from where it last stopped. Arguments: folders of IDX files."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from fuzzykernels.studies import study
from fuzzykernels.studies.plans import STUDY_NAMES
from tools.gpu_check.workers import digits
from tools.gpu_check.workers.common import DEVICE, REHEARSAL, run_checks

_ON_IDX_FILES = ("epochs", "labels", "seed-images")
_REHEARSED = ("epochs", "compare")  # one of each kind, as all of them take minutes on a CPU


def _study(name: str, folders: list[str]) -> str:
    options: dict[str, Any] = {"device": str(DEVICE)}
    if name in _ON_IDX_FILES and folders:
        options["data"] = folders
    if REHEARSAL:
        options |= {"size": "reduced", "epochs": 1, "steps": 1, "seeds": [0]}
        options |= {"methods": ["supervised"]} if name == "compare" else {}
    return study(name, "rehearsed-studies" if REHEARSAL else "studies", **options)


def main(*given: str) -> None:
    folders = list(given)
    if REHEARSAL and not folders:
        folders = [str(digits.generate(Path("generated")))]
    names = _REHEARSED if REHEARSAL else STUDY_NAMES
    run_checks({name: partial(_study, name, folders) for name in names})


if __name__ == "__main__":
    main(*sys.argv[1:])

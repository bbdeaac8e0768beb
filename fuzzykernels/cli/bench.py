"""Time the losses and the trainers beside plain PyTorch and torch.compile."""

import argparse
import json
import sys
from pathlib import Path

from fuzzykernels.bench import DTYPES, SUITES, bench
from fuzzykernels.bench.cases import LOSSES
from fuzzykernels.bench.table import markdown
from fuzzykernels.errors import UserError
from fuzzykernels.files import outputs_of, write_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu or cuda[:N] (default: a GPU if any)")
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write the results here")
    parser.add_argument(
        "--plot", metavar="FILE", help="also draw them in a .png, .svg or .pdf file"
    )
    parser.add_argument(
        "--suite",
        metavar="NAME",
        default=SUITES[0],
        help="losses (the default), sweeps over their sizes, or training for whole steps",
    )
    parser.add_argument(
        "--loss",
        metavar="NAME",
        action="append",
        help=f"time only this; may be repeated: {', '.join(LOSSES)}",
    )
    parser.add_argument(
        "--shape",
        action="append",
        help="time this one, such as 512x21, 512x5x21 with heads, 8x21x64x64 for pixels, or "
        "8x21x64x64x256x256 to upsample them; may be repeated",
    )
    parser.add_argument(
        "--dtype", default=DTYPES[0], help=f"{', '.join(DTYPES)} (default: {DTYPES[0]})"
    )
    parser.add_argument(
        "--quick", action="store_true", help="the smallest shapes, without torch.compile"
    )


def run(arguments: argparse.Namespace) -> int:
    path = arguments.json
    if path is not None and (path.is_dir() or not path.parent.is_dir()):
        raise UserError(f"--json is {str(path)!r}; expected a file in a folder that exists")
    report = bench(
        arguments.device,
        losses=arguments.loss,
        shapes=arguments.shape,
        dtype=arguments.dtype,
        quick=arguments.quick,
        suite=arguments.suite,
        plot=arguments.plot,
        progress=lambda case: print(case, file=sys.stderr),
    )
    print(markdown(report))
    if path is not None:
        with outputs_of("bench"):
            write_bytes(path, f"{json.dumps(report, indent=1)}\n".encode())
    return 0

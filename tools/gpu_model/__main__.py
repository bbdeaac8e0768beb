"""Calculates each loss's forward and backward time on an H100 from its machine code."""

import argparse
import contextlib
import itertools
import json
import os
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import torch

from fuzzykernels.bench.cases import LOSSES, Case, Shape
from tools.gpu_model import model, sources, tables
from tools.gpu_model.recording import idle_cuda, record
from tools.gpu_model.threads import TraceError
from tools.gpu_model.tracer import SAMPLE_THREADS

# The benchmarks have no large batch of narrow rows for this loss.
_MORE_SHAPES = {"temporal_ensembling_loss": ((40960, 70),)}
_BACKENDS = ("cuda", "triton")
# Nearly all of its time goes to torch's Fourier transforms, for which there is no model here.
_LOSSES = [name for name in LOSSES if name != "mutual_information_loss-per_shift"]


def _shape(text: str) -> Shape:
    return tuple(map(int, text.split("x")))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_model", description=__doc__)
    add, types = parser.add_argument, ("float32", "bfloat16", "float16")
    add("--loss", nargs="+", choices=_LOSSES, default=_LOSSES, metavar="LOSS")
    add("--shape", nargs="+", type=_shape, help="such as 8192x5x70; default: the benchmarks'")
    add("--backend", nargs="+", choices=_BACKENDS, default=_BACKENDS)
    add("--dtype", nargs="+", choices=types, default=types[:2])
    add("--kernels", action="store_true", help="a row for each launch")
    add("--opcodes", action="store_true", help="those rows, and what an average warp executes")
    add("--cubin", nargs="+", type=Path, default=[], help="sm_90 code to prefer to the installed")
    add("--sample", type=int, default=SAMPLE_THREADS, help="threads to run of a large launch")
    add("--json", type=Path, metavar="FILE", help="write the figures there too")
    add("--markdown", action="store_true", help="print Markdown tables")
    return parser.parse_args()


def _is_served(name: str, backend: str) -> bool:
    with idle_cuda(records=False) if backend == "cuda" else contextlib.nullcontext():
        return LOSSES[name].is_served_by(backend)


def _results(options: argparse.Namespace) -> Iterator[model.Figures]:
    for name in options.loss:
        usual = LOSSES[name].shapes + _MORE_SHAPES.get(name, ())
        shapes = [each for each in options.shape or usual if len(each) in LOSSES[name].ranks]
        for shape, dtype, backend in itertools.product(shapes, options.dtype, options.backend):
            if not _is_served(name, backend):
                continue
            case = Case(name, shape, torch.device("cpu"), getattr(torch, dtype))
            traces, _ = record(case, backend, options.cubin, options.sample)
            launches = [model.launch_figures(each) for each in traces]
            place = {"loss": name, "shape": shape, "dtype": dtype, "backend": backend}
            yield place | model.step_figures(launches, case.least_bytes) | {"kernels": launches}


def _print_launches(result: model.Figures, options: argparse.Namespace) -> None:
    print("\n" + tables.heading(tables.LAUNCH, options.markdown))
    for launch in result["kernels"]:
        print(tables.row(tables.LAUNCH, launch, options.markdown))
        if options.opcodes and "opcodes" in launch:
            print(textwrap.indent(textwrap.fill(tables.histogram(launch), 120), " " * 8))
    print(flush=True)


def main() -> None:
    options, results = _options(), list[model.Figures]()
    os.environ.pop("TRITON_INTERPRET", None)
    by_launch = options.kernels or options.opcodes
    print(f"Calculated from sm_90 machine code, not measured. {model.HARDWARE}.\n")
    for result in _results(options):
        if by_launch or not results:
            print(tables.heading(tables.STEP, options.markdown))
        print(tables.row(tables.STEP, result, options.markdown), flush=True)
        if by_launch:
            _print_launches(result, options)
        del result["kernels"]
        results.append({k: round(v, 3) if isinstance(v, float) else v for k, v in result.items()})
    if not results:
        sys.exit("none of these losses takes a shape with that number of dimensions")
    if options.json:
        stored = {"format": 1, "calculated": True, "hardware": model.HARDWARE}
        stored |= {"sources": sources.digest(), "results": results}
        options.json.write_text(json.dumps(stored, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    try:
        main()
    except TraceError as error:
        sys.exit(f"error: {error}")

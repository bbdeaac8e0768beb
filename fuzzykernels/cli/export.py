"""Write a finished run's classifier as an ONNX file."""

import argparse

from fuzzykernels.train import export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="what `fuzzykernels train` wrote")
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="the file to write")


def run(arguments: argparse.Namespace) -> int:
    gap = export(arguments.folder, arguments.out)
    print(f"{arguments.out}: checked in onnxruntime, whose probabilities are within {gap:.1g}")
    return 0

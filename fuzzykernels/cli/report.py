"""Write a finished run's report.html, which opens offline."""

import argparse

from fuzzykernels.cli.flags import add_run
from fuzzykernels.report import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def run(arguments: argparse.Namespace) -> int:
    print(report(arguments.folder, data=arguments.data, labels=arguments.labels))
    return 0

"""``fuzzykernels train``: flags made from the settings, and the scores as a few lines."""

import argparse
from pathlib import Path
from typing import Any

from fuzzykernels import machine
from fuzzykernels.cli.flags import add_flags, given_flags
from fuzzykernels.train import train
from fuzzykernels.train.methods import FLAGS, METHODS
from fuzzykernels.train.metrics.lines import score_lines, what_is_scored


def add_parser(commands: Any) -> None:
    """Add the command to argparse's subparsers."""
    summary = "train a classifier on few or fuzzy labels, and write a run folder"
    # An abbreviation that works today would break with the next flag that shares its prefix.
    parser = commands.add_parser("train", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("method", metavar="METHOD", help=", ".join(METHODS))
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a folder; a .npy file of features; syn-ce-fuzzy, syn-ce-real or syn-ce-ideal, "
        "which are generated; or mnist, kmnist, fashion-mnist, cifar10 or stl10, which are "
        "downloaded on first use",
    )
    parser.add_argument("--out", metavar="RUN", required=True, help="the folder to write")
    parser.add_argument("--resume", action="store_true", help="go on with the run in RUN")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings; flags win")
    add_flags(parser, [name for name in FLAGS if name != "method"], argparse.BooleanOptionalAction)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    given = given_flags(arguments, [*FLAGS, "data", "out", "resume", "config"])
    try:
        metrics = train(**given, distributed=True)
    except (KeyboardInterrupt, OSError) as stop:
        if (Path(arguments.out) / "settings.json").exists():
            stop.add_note(f"Nothing saved in {arguments.out} is lost; go on with --resume")
        raise
    if machine.place().rank:
        return 0
    if metrics["split"] is None:
        reasons = [each for each in metrics.get("warnings", []) if "no score" in each]
        print(*reasons or ["There are no labels to score against"])
    else:
        print(f"Scores in percent, with 95% intervals, of {what_is_scored(metrics)}")
        for score in score_lines(metrics):
            print(f"  {score.name:<52}{score.value:6.2f}   {score.basis()}".rstrip())
    if "overcluster" in metrics:
        print(f"  {'clusters in use':<52}{metrics['overcluster']['clusters_used']:3d}")
    print(f"{arguments.out}: {metrics['seconds']:.0f} s on the {metrics['backend']} backend")
    return 0

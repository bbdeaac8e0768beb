"""Train a classifier on few or fuzzy labels, and write a run folder."""

import argparse
from pathlib import Path

from fuzzykernels import machine
from fuzzykernels.cli.flags import add_flags, given_flags
from fuzzykernels.data.options import OF_PIXELS, OF_READING_LABELS, DataOptions
from fuzzykernels.features.settings import FeatureSettings
from fuzzykernels.options import options_of
from fuzzykernels.train import train
from fuzzykernels.trainer.methods import FLAGS, METHODS
from fuzzykernels.trainer.score_lines import score_lines, what_is_scored
from fuzzykernels.trainer.settings import Settings

# A flag is listed in the first that has it.
_SECTIONS = {
    "what most runs need": (
        *("labels", "groups", "epochs", "clusters", "backbone", "augmentation"),
        *("start_from", "device"),
    ),
    "reading a label file": OF_READING_LABELS,
    "reading images": (*OF_PIXELS, "image_size", "class_level", "skip_unreadable"),
    "which labels train and score": (*options_of(DataOptions), "labeled", "selection"),
    "the backbone": [name for name in options_of(FeatureSettings) if name != "seed"],
    "training": options_of(Settings),
    "single methods": FLAGS,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzykernels train METHOD DATA --out RUN [--labels FILE] [other flags]"
    parser.add_argument("method", metavar="METHOD", help=", ".join(METHODS))
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a folder; a .npy file of features; syn-ce-fuzzy, syn-ce-real or syn-ce-ideal, "
        "which are generated; or mnist, kmnist, fashion-mnist, cifar10 or stl10, which are "
        "downloaded on first use",
    )
    groups = {title: parser.add_argument_group(title) for title in _SECTIONS}
    first = groups["what most runs need"]
    first.add_argument("--out", metavar="RUN", required=True, help="the folder to write")
    first.add_argument("--resume", action="store_true", help="go on with the run in RUN")
    groups["training"].add_argument(
        "--config", metavar="FILE", help="a TOML file of settings; flags win"
    )
    left = [name for name in FLAGS if name != "method"]
    for title, names in _SECTIONS.items():
        own = [name for name in names if name in left]
        add_flags(groups[title], own, argparse.BooleanOptionalAction)
        left = [name for name in left if name not in own]


def run(arguments: argparse.Namespace) -> int:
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

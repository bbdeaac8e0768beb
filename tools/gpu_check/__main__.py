"""The command line: ``python -m tools.gpu_check``."""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tools.gpu_check import report, runner, steps

_LOCAL = "local-dir:"
_BUILT_IN_BACKBONES = ("small-cnn", "study-cnn", "iic-resnet34")


def _step_names(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(steps.NAMES):
        raise argparse.ArgumentTypeError(
            f"{', '.join(sorted(unknown))}: no such step; choose from {', '.join(steps.NAMES)}"
        )
    return text.split(",")


def _folder(text: str) -> str:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return str(Path(text).absolute())


def _backbone(text: str) -> str:
    if text.startswith(_LOCAL):
        return _LOCAL + _folder(text.removeprefix(_LOCAL))
    if text not in _BUILT_IN_BACKBONES:
        raise argparse.ArgumentTypeError(
            f"{text} would need a download; give {_LOCAL}FOLDER, "
            f"or one of {', '.join(_BUILT_IN_BACKBONES)}"
        )
    return text


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The arguments. What would need a download is refused here, before any time is spent."""
    parser = argparse.ArgumentParser(
        prog="python -m tools.gpu_check",
        description="Build, test and time the GPU backends, in parts of under nine minutes.",
        allow_abbrev=False,
    )
    add, build = parser.add_argument, steps.ROOT / "build"
    add("--part", type=int, choices=steps.PARTS, default=1, help="the first is worth the most")
    add("--steps", type=_step_names, help=f"in place of a part, any of {','.join(steps.NAMES)}")
    add("--out", type=Path, default=build / "gpu-check", help="the folder for the results")
    add("--work", type=Path, default=build / "gpu-check-work", help="for the build and caches")
    add("--loss", action="append", default=[], help="benchmark only this; may be repeated")
    add("--idx", type=_folder, action="append", default=[], help="MNIST's files; may be repeated")
    add("--images", type=_folder, help="an image folder for the foc step (default: SYN-CE)")
    add("--backbone", type=_backbone, help=f"for the foc step, such as {_LOCAL}FOLDER")
    add("--seconds", type=float, default=steps.SECONDS, help="the limit (default: %(default)s)")
    add("--rehearse", action="store_true", help="run on the CPU, at a tiny size")
    add("--installed", action="store_true", help="skip the build: the package is editable here")
    arguments = parser.parse_args(words)
    if arguments.images and not arguments.backbone:
        parser.error(f"--images would download a backbone; give --backbone {_LOCAL}FOLDER")
    if "studies" in (arguments.steps or ()) and not (arguments.idx or arguments.rehearse):
        parser.error("the studies would download their data; give --idx FOLDER for each set")
    return arguments


def _has_gpu(plan: steps.Plan) -> bool:
    command = [sys.executable, "-c", "import torch; torch.cuda.init()"]
    return subprocess.run(command, env=os.environ | plan.variables(), check=False).returncode == 0


def main() -> int:
    """Run a part, or the chosen steps. The exit status is 0 only if every step passed."""
    arguments, started = parse(sys.argv[1:]), time.monotonic()
    plan = steps.Plan(
        arguments.work.resolve(),
        arguments.part,
        arguments.steps or (),
        arguments.seconds,
        arguments.rehearse,
        arguments.installed,
        arguments.loss,
        arguments.idx,
        arguments.images,
        arguments.backbone,
    )
    if not plan.rehearsal and not _has_gpu(plan):
        sys.exit("torch cannot use a GPU here; --rehearse runs without one")
    out = arguments.out.resolve() / ("steps" if plan.chosen else f"part-{plan.part}")
    for folder in (out, plan.work):
        folder.mkdir(parents=True, exist_ok=True)

    def save(results: dict[str, runner.Result]) -> None:
        report.write(out, results, plan.rehearsal, time.monotonic() - started)

    # The steps have their own process groups, which a signal to this one does not reach.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    results = runner.run(plan.stages(), plan.work, save)
    print(f"\n{report.overview(out)}\n\nThe rest is in {out / 'summary.md'}")
    return int(any(result.status != "passed" for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())

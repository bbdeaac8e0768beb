"""The command line: ``python -m tools.gpu_check``."""

import argparse
import signal
import sys
import time
from pathlib import Path

from tools.gpu_check import machine, report, runner, steps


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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m tools.gpu_check",
        description="Build, test and time the GPU backends within ten minutes.",
        allow_abbrev=False,
    )
    add, build = parser.add_argument, steps.ROOT / "build"
    add("--out", type=Path, default=build / "gpu-check", help="the folder for the results")
    add("--work", type=Path, default=build / "gpu-check-work", help="for the build and caches")
    add("--steps", type=_step_names, help=f"of {','.join(steps.NAMES)}")
    add("--loss", action="append", default=[], help="benchmark only this; may be repeated")
    add("--idx", type=_folder, action="append", default=[], help="MNIST's files; may be repeated")
    add("--images", type=_folder, help="an image folder for the foc step (default: SYN-CE)")
    add("--seconds", type=float, default=steps.SECONDS, help="the limit (default: %(default)s)")
    add("--rehearse", action="store_true", help="run on the CPU, at a tiny size")
    add("--installed", action="store_true", help="skip the build: the package is editable here")
    return parser


def main() -> int:
    """Run the chosen steps. The exit status is 0 only if every one of them passed."""
    arguments = _parser().parse_args()
    out, work = arguments.out.resolve(), arguments.work.resolve()
    for folder in (out, work):
        folder.mkdir(parents=True, exist_ok=True)
    plan = steps.Plan(
        work,
        machine.cores(),
        arguments.rehearse,
        arguments.installed,
        arguments.loss,
        arguments.seconds,
        arguments.idx,
        arguments.images,
        rationed=not arguments.steps,
    )
    chosen = arguments.steps or steps.usual(arguments.rehearse)
    left_out = [name for name in steps.NAMES if name not in chosen]
    started, statuses = time.monotonic(), dict[str, str]()

    def save(results: dict[str, runner.Result]) -> None:
        seconds = time.monotonic() - started
        report.write(out, results, left_out, arguments.rehearse, seconds)
        for name, result in results.items():
            if statuses.get(name, "waiting") != result.status:
                print(f"{seconds:4.0f} s  {name:<17} {result.status}  {result.reason}", flush=True)
            statuses[name] = result.status

    # The steps have their own process groups, which a signal to this one does not reach.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    results = runner.run(plan.steps(chosen), work, arguments.seconds, plan.cores, save)
    print(f"\n{report.overview(out)}\n\nThe rest is in {out / 'summary.md'}")
    return int(any(result.status != "passed" for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())

"""Runs steps side by side within a time limit, and says what became of each."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tools.gpu_check.journal import Check, Journal

JOURNAL_VARIABLE = "GPU_CHECK_JOURNAL"
_POLL_SECONDS = 0.05
_LONGEST_LOG = 200_000


@dataclass(frozen=True)
class Step:
    """Commands that run at once, and share a journal and a log."""

    name: str
    commands: Sequence[Sequence[str]]
    budget: float
    variables: Mapping[str, str] = field(default_factory=dict)
    # Steps that must have ended first, well or not.
    after: Sequence[str] = ()
    # Nothing runs beside it, and the steps before it are stopped in time to leave it `reserved`.
    alone: bool = False
    reserved: float = 0
    # Asked when its turn comes: why it cannot run, or None.
    obstacle: Callable[[], str | None] = lambda: None
    # Patterns in the log that mean it could not run, and that it failed.
    refusal: str | None = None
    complaint: str | None = None


@dataclass(frozen=True)
class Result:
    """``status`` is passed, failed, timed out, not run, or for now waiting or running."""

    status: str
    reason: str = ""
    seconds: float = 0
    checks: Sequence[Check] = ()
    log: str = ""

    def having(self, outcome: str) -> list[Check]:
        return [check for check in self.checks if check.outcome == outcome]


class _Running:
    def __init__(self, step: Step, folder: Path, deadline: float) -> None:
        self.step, self._started = step, time.monotonic()
        self._deadline = min(deadline, self._started + step.budget)
        self._log, self._journal = folder / f"{step.name}.log", folder / f"{step.name}.jsonl"
        self._journal.unlink(missing_ok=True)
        self._log.unlink(missing_ok=True)
        self._processes: list[subprocess.Popen[bytes]] = []
        variables = {**os.environ, **step.variables, JOURNAL_VARIABLE: str(self._journal)}
        with self._log.open("ab") as log:
            try:
                for command in step.commands:
                    process = subprocess.Popen(
                        command,
                        cwd=folder,
                        env=variables,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        process_group=0,
                    )
                    self._processes.append(process)
            except OSError:
                self._kill()
                raise

    def is_over(self) -> bool:
        return self._has_exited() or time.monotonic() > self._deadline

    def end(self) -> Result:
        """Stop whatever is left of the step, and judge it."""
        has_exited = self._has_exited()
        self._kill()
        checks = list(Journal(self._journal).read().values())
        log = self._log.read_text("utf-8", errors="replace")
        status, reason = self._verdict(has_exited, checks, log)
        if len(log) > _LONGEST_LOG:
            log = f"{log[: _LONGEST_LOG // 2]}\n[...]\n{log[-_LONGEST_LOG // 2 :]}"
        return Result(status, reason, round(time.monotonic() - self._started, 1), checks, log)

    def _has_exited(self) -> bool:
        return None not in [process.poll() for process in self._processes]

    def _kill(self) -> None:
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        # Not for long: a process that is stuck in the GPU's driver may never go.
        patience = time.monotonic() + 1
        while not self._has_exited() and time.monotonic() < patience:
            time.sleep(_POLL_SECONDS)

    def _verdict(self, has_exited: bool, checks: list[Check], log: str) -> tuple[str, str]:
        outcomes = {check.outcome for check in checks}
        if self.step.refusal and (found := re.search(self.step.refusal, log)):
            return "not run", found[0]
        if self.step.complaint and (found := re.search(self.step.complaint, log)):
            return "failed", found[0]
        if "failed" in outcomes:
            return "failed", "" if has_exited else "it was also stopped before its end"
        if not has_exited:
            return "timed out", "it was stopped before its end"
        if codes := [each.returncode for each in self._processes if each.returncode]:
            return "failed", f"exit status {codes[0]}"
        if "unfinished" in outcomes:
            return "failed", "it ended with checks left undone"
        return ("passed", "") if "passed" in outcomes else ("not run", "it checked nothing")


def _may_start(step: Step, waiting: list[Step], running: list[_Running], at_once: int) -> bool:
    if step.alone:
        return not running and step is waiting[0]
    open_steps = [*waiting, *(each.step for each in running)]
    return (
        len(running) < at_once
        and not any(each.step.alone for each in running)
        and not any(other.name in step.after for other in open_steps)
    )


def run(
    steps: Sequence[Step],
    folder: Path,
    seconds: float,
    at_once: int,
    on_change: Callable[[dict[str, Result]], None],
) -> dict[str, Result]:
    """Run the steps, which come after those that they name, with ``folder`` for their files."""
    deadline = time.monotonic() + seconds
    results = {step.name: Result("waiting") for step in steps}
    waiting, running, shown = list(steps), list[_Running](), None
    try:
        while waiting or running:
            for each in [each for each in running if each.is_over()]:
                results[each.step.name] = each.end()
                running.remove(each)
            for step in list(waiting):
                if not _may_start(step, waiting, running, at_once):
                    continue
                waiting.remove(step)
                latest = deadline - sum(later.reserved for later in waiting)
                obstacle = "no time was left" if time.monotonic() >= latest else step.obstacle()
                if obstacle is None:
                    try:
                        running.append(_Running(step, folder, latest))
                    except OSError as error:
                        obstacle = str(error)
                results[step.name] = Result("not run", obstacle) if obstacle else Result("running")
            if results != shown:
                on_change(shown := dict(results))
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        results |= {step.name: Result("not run", "interrupted") for step in waiting}
    finally:
        results |= {each.step.name: each.end() for each in running}
    on_change(results)
    return results

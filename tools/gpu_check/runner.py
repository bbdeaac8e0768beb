"""Runs steps side by side, in order as cores come free, and says what became of each."""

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
_POLL_SECONDS, _REPORT_SECONDS = 0.05, 10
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
    cores: int = 1
    # It takes timings, so the other steps are paused while it runs.
    alone: bool = False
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
        self.step, self._started, self._deadline = step, time.monotonic(), deadline
        self._paused: float | None = None  # since when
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
        is_late = self._seconds() > self.step.budget or time.monotonic() > self._deadline
        return is_late or self._has_exited()

    def set_paused(self, paused: bool) -> None:
        """Stop or continue its processes. A pause does not count as its time."""
        if paused and self._paused is None:
            self._signal(signal.SIGSTOP)
            self._paused = time.monotonic()
        elif not paused and self._paused is not None:
            self._signal(signal.SIGCONT)
            self._started, self._paused = self._started + time.monotonic() - self._paused, None

    def so_far(self) -> Result:
        """What it has checked by now, in case the whole check is killed."""
        return Result("running", "", round(self._seconds(), 1), self._checks())

    def end(self) -> Result:
        """Stop whatever is left of the step, and judge it."""
        has_exited = self._has_exited()
        self._kill()
        checks = self._checks()
        log = self._log.read_text("utf-8", errors="replace")
        status, reason = self._verdict(has_exited, checks, log)
        if len(log) > _LONGEST_LOG:
            log = f"{log[: _LONGEST_LOG // 2]}\n[...]\n{log[-_LONGEST_LOG // 2 :]}"
        return Result(status, reason, round(self._seconds(), 1), checks, log)

    def _checks(self) -> list[Check]:
        return list(Journal(self._journal).read().values())

    def _seconds(self) -> float:
        return (self._paused or time.monotonic()) - self._started

    def _has_exited(self) -> bool:
        return None not in [process.poll() for process in self._processes]

    def _signal(self, number: int) -> None:
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)

    def _kill(self) -> None:
        self._signal(signal.SIGKILL)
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


def _next(waiting: list[Step], running: list[Step], cores: int) -> Step | None:
    """The first step that waits for no other, if there is room for it. No later one overtakes."""
    if any(step.alone for step in running):
        return None
    unfinished = {step.name for step in (*waiting, *running)}
    step = next((step for step in waiting if unfinished.isdisjoint(step.after)), None)
    if step is None or step.alone or not running:
        return step
    return step if step.cores + sum(other.cores for other in running) <= cores else None


def run(
    steps: Sequence[Step],
    folder: Path,
    seconds: float,
    cores: int,
    on_change: Callable[[dict[str, Result]], None],
) -> dict[str, Result]:
    """Run the steps, which come after those that they name, with ``folder`` for their files."""
    deadline = time.monotonic() + seconds
    results = {step.name: Result("waiting") for step in steps}
    waiting, running = list(steps), list[_Running]()
    shown, shown_at = None, 0.0
    try:
        while waiting or running:
            for each in [each for each in running if each.is_over()]:
                results[each.step.name] = each.end()
                running.remove(each)
            while step := _next(waiting, [each.step for each in running], cores):
                waiting.remove(step)
                obstacle = "no time was left" if time.monotonic() >= deadline else step.obstacle()
                if obstacle is None:
                    try:
                        running.append(_Running(step, folder, deadline))
                    except OSError as error:
                        obstacle = str(error)
                results[step.name] = Result("not run", obstacle) if obstacle else Result("running")
            is_timing = any(each.step.alone for each in running)
            for each in running:
                each.set_paused(is_timing and not each.step.alone)
            if results != shown or time.monotonic() > shown_at + _REPORT_SECONDS:
                results |= {each.step.name: each.so_far() for each in running}
                on_change(shown := dict(results))
                shown_at = time.monotonic()
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        results |= {step.name: Result("not run", "interrupted") for step in waiting}
    finally:
        results |= {each.step.name: each.end() for each in running}
    on_change(results)
    return results

"""Runs stages one after another, a stage's steps side by side, and says what became of each."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tools.gpu_check.journal import Check, Journal

JOURNAL_VARIABLE = "GPU_CHECK_JOURNAL"
_POLL_SECONDS = 0.05
_LONGEST_LOG = 200_000


@dataclass(frozen=True)
class Step:
    """Commands that run at once, and share a journal and a log."""

    name: str
    commands: Sequence[Sequence[str]]
    variables: Mapping[str, str] = field(default_factory=dict)
    # Patterns in the log that mean it could not run, and that it failed.
    refusal: str | None = None
    complaint: str | None = None


class Stage(NamedTuple):
    """Steps that start together. They are stopped ``deadline`` seconds into the whole run."""

    steps: Sequence[Step]
    deadline: float


@dataclass(frozen=True)
class Result:
    """``status`` is passed, failed, timed out or not run."""

    status: str
    reason: str = ""
    seconds: float = 0
    checks: Sequence[Check] = ()
    log: str = ""

    def having(self, outcome: str) -> list[Check]:
        return [check for check in self.checks if check.outcome == outcome]


class _Running:
    def __init__(self, step: Step, folder: Path) -> None:
        self.step, self._started = step, time.monotonic()
        self._log, self._journal = folder / f"{step.name}.log", Journal.of(step.name, folder)
        self._journal.path.unlink(missing_ok=True)
        self._log.unlink(missing_ok=True)
        self._processes: list[subprocess.Popen[bytes]] = []
        variables = {**os.environ, **step.variables, JOURNAL_VARIABLE: str(self._journal.path)}
        with self._log.open("ab") as log:
            for command in step.commands:
                try:
                    process = subprocess.Popen(
                        command,
                        cwd=folder,
                        env=variables,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        process_group=0,
                    )
                except OSError as error:
                    self._journal.record(f"starting {command[0]}", "failed", str(error))
                else:
                    self._processes.append(process)

    def has_exited(self) -> bool:
        return None not in [process.poll() for process in self._processes]

    def end(self) -> Result:
        """Stop whatever is left of the step, and judge it."""
        has_exited = self.has_exited()
        self._kill()
        checks = list(self._journal.read().values())
        log = self._log.read_text("utf-8", errors="replace")
        status, reason = self._verdict(has_exited, checks, log)
        if len(log) > _LONGEST_LOG:
            log = f"{log[: _LONGEST_LOG // 2]}\n[...]\n{log[-_LONGEST_LOG // 2 :]}"
        return Result(status, reason, round(time.monotonic() - self._started, 1), checks, log)

    def _kill(self) -> None:
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        # Not for long: a process that is stuck in the GPU's driver may never go.
        patience = time.monotonic() + 1
        while not self.has_exited() and time.monotonic() < patience:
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


def run(
    stages: Sequence[Stage], folder: Path, save: Callable[[dict[str, Result]], None]
) -> dict[str, Result]:
    """Run the stages, with ``folder`` for their files. ``save`` is called as each step ends."""
    started, running = time.monotonic(), list[_Running]()
    unreached = Result("not run", "the check did not get this far")
    results = {step.name: unreached for stage in stages for step in stage.steps}
    save(results)

    def end(each: _Running) -> None:
        results[each.step.name] = result = each.end()
        running.remove(each)
        print(f"{time.monotonic() - started:4.0f} s  {each.step.name}: {result.status}", flush=True)
        save(results)

    try:
        for steps, deadline in stages:
            if time.monotonic() - started < deadline:
                running.extend(_Running(step, folder) for step in steps)
            while running:
                time.sleep(_POLL_SECONDS)
                is_late = time.monotonic() - started > deadline
                for each in [each for each in running if is_late or each.has_exited()]:
                    end(each)
    except KeyboardInterrupt:
        pass
    finally:
        # All are stopped before any is saved, in case it was the saving that raised.
        results |= {each.step.name: each.end() for each in running}
    save(results)
    return results

"""The runner of `make gpu-check`, on steps that are a line of Python each."""

import sys
import time

import pytest

from tools.gpu_check import runner, steps
from tools.gpu_check.journal import Journal

PRELUDE = f"""
import os, pathlib, subprocess, sys, time
sys.path.append({str(steps.ROOT)!r})
from tools.gpu_check.journal import Journal
journal = Journal(pathlib.Path(os.environ[{runner.JOURNAL_VARIABLE!r}]))
"""
PASS = "journal.record('one', 'passed')"
HANG = "time.sleep(60)"


def step(name, *lines, budget=30, **options):
    return runner.Step(
        name, [[sys.executable, "-c", PRELUDE + "\n".join(lines)]], budget, **options
    )


def run(folder, *chosen, seconds=30, cores=4, on_change=lambda results: None):
    return runner.run(chosen, folder, seconds, cores, on_change)


def statuses(results):
    return {name: result.status for name, result in results.items()}


def test_no_kind_of_failure_passes_or_hides_another_step(tmp_path):
    results = run(
        tmp_path,
        step("a check fails", PASS, "journal.record('two', 'failed', 'why')"),
        step("crashes", PASS, "os._exit(3)"),
        step("stops early", "journal.plan(['one', 'two'])", PASS),
        step("complains", PASS, "print('2 hazards')", complaint=r"\d hazards"),
        step("only skips", "journal.record('one', 'skipped')"),
        step("is refused", PASS, "print('not supported')", refusal="not supported"),
        step("is blocked", PASS, obstacle=lambda: "no build"),
        runner.Step("has no program", [[str(tmp_path / "missing")]], 30),
        step("passes", PASS, after=["crashes"]),
    )
    assert list(statuses(results).values()) == [*["failed"] * 4, *["not run"] * 4, "passed"]
    assert results["a check fails"].having("failed")[0].message == "why"
    assert results["crashes"].reason == "exit status 3"


def test_a_timeout_keeps_the_counts_and_kills_the_steps_children(tmp_path):
    beat = "import time\nwhile True: print(end='.', flush=True); time.sleep(0.01)"
    child = f"subprocess.Popen([sys.executable, '-c', {beat!r}])"
    slow = step("slow", "journal.plan(['one', 'two'])", PASS, child, HANG, budget=2)
    result = run(tmp_path, slow)["slow"]
    assert result.status == "timed out"
    assert [check.outcome for check in result.checks] == ["passed", "unfinished"]
    sizes = [time.sleep(0.1) or (tmp_path / "slow.log").stat().st_size for _ in range(2)]
    assert sizes[0] == sizes[1] > 0


def test_a_step_that_runs_alone_pauses_the_others_and_their_clocks(tmp_path):
    beats = "while not os.path.exists('timed'): print(end='.', flush=True); time.sleep(0.01)"
    size = "os.path.getsize('busy.log')"
    results = run(
        tmp_path,
        step("busy", beats, PASS, budget=2.5),
        step("prepare", f"while not {size}: time.sleep(0.01)", PASS),
        step(
            "alone",
            f"time.sleep(0.3); before = {size}; time.sleep(2.5)",
            f"open('timed', 'w'); assert {size} == before",
            PASS,
            alone=True,
            after=["prepare"],
        ),
    )
    assert set(statuses(results).values()) == {"passed"}


def test_the_limit_ends_paused_steps_too(tmp_path):
    chosen = [step("paused", HANG), step("alone", HANG, alone=True), step("late", PASS)]
    results = run(tmp_path, *chosen, seconds=0.5)
    assert list(statuses(results).values()) == ["timed out", "timed out", "not run"]


def test_steps_start_in_order_as_cores_come_free(tmp_path):
    seen = []
    run(
        tmp_path,
        step("first", PASS, cores=3),
        step("needs the first", PASS, after=["first"]),
        step("has no room", PASS, cores=5),
        step("would fit", PASS),
        on_change=lambda results: seen.append(
            [name for name, status in statuses(results).items() if status == "running"]
        ),
    )
    assert seen[:4] == [["first"], ["needs the first"], ["has no room"], ["would fit"]]


def test_a_running_steps_checks_are_reported(tmp_path, monkeypatch):
    def interrupt_at_a_check(results):
        if results["slow"].status == "running" and results["slow"].checks:
            raise KeyboardInterrupt

    monkeypatch.setattr(runner, "_REPORT_SECONDS", 0.1)
    assert (
        run(tmp_path, step("slow", PASS, HANG), on_change=interrupt_at_a_check)["slow"].seconds < 20
    )


def test_an_interrupt_stops_the_steps_and_still_reports(tmp_path):
    seen = []

    def interrupt_once(results):
        seen.append(statuses(results))
        if len(seen) == 1:
            raise KeyboardInterrupt

    run(tmp_path, step("a", HANG), step("b", PASS, after=["a"]), on_change=interrupt_once)
    assert seen[-1] == {"a": "timed out", "b": "not run"}


def test_an_earlier_runs_journal_does_not_count(tmp_path):
    assert run(tmp_path, step("a", PASS))["a"].status == "passed"
    assert run(tmp_path, step("a", "pass"))["a"].status == "not run"


def test_a_journal_keeps_the_first_failure_and_survives_a_cut_line(tmp_path):
    journal = Journal(tmp_path / "journal")
    journal.record("a", "failed", "the cause")
    journal.record("a", "failed", "the worker died")
    journal.record("b", "passed")
    journal.plan("abc")
    with journal.path.open("a") as file:
        file.write('{"name": "c", "outc')
    checks = [(check.outcome, check.message) for check in journal.read().values()]
    assert checks == [("failed", "the cause"), ("passed", ""), ("unfinished", "")]


@pytest.mark.parametrize("rehearsal", [False, True])
def test_chosen_steps_bring_what_they_need(tmp_path, rehearsal):
    plan = steps.Plan(tmp_path, 16, rehearsal)
    names = [each.name for each in plan.steps(steps.NAMES)]
    assert [name for name in names if name in steps.NAMES] == list(steps.NAMES)
    for position, each in enumerate(plan.steps(steps.NAMES)):
        assert set(each.after) <= set(names[:position])
    *first, benchmarks = plan.steps(["benchmarks"])
    assert [each.name for each in first] == ["build", "compile-triton", "compile-cache"]
    assert benchmarks.alone and benchmarks.obstacle() == "the package was not built"
    assert benchmarks.variables["PYTHONPATH"].startswith(str(tmp_path / "site"))
    (parity,) = plan.steps(["parity-triton"])
    assert parity.obstacle() is None and str(tmp_path) not in parity.variables["PYTHONPATH"]


def test_parity_and_kernel_times_come_before_all_else(tmp_path):
    """On 16 cores, with the build as the slowest to prepare and no parity run ending."""
    waiting, running, waves = steps.Plan(tmp_path, 16).steps(steps.NAMES), [], []
    for ended in (None, "compile-triton", "build"):
        running = [each for each in running if each.name != ended]
        waves.append([])
        while started := runner._next(waiting, running, 16):
            waiting.remove(started)
            running.append(started)
            waves[-1].append(started.name)
    assert waves == [
        ["build", "compile-triton", "parity-triton"],
        [],
        ["doctor", "parity-cuda", "kernels"],
    ]


@pytest.mark.parametrize(("gpus", "visible", "has_two"), [(1, None, 0), (2, None, 1), (2, "1", 0)])
def test_the_usual_steps_fit_the_machine(tmp_path, monkeypatch, gpus, visible, has_two):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\n" + "echo 'GPU 0: Some GPU'\n" * gpus)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    left_out = set(steps.NAMES) - set(steps.usual(rehearsal=False))
    assert left_out == {"whole-steps", "studies"} | (set() if has_two else {"two-gpus"})

"""The parts of `make gpu-check`, and its runner on steps that are a line of Python each."""

import sys
import time

import pytest

from fuzzykernels.features.backbones import BUILT_IN
from tools.gpu_check import runner, steps
from tools.gpu_check.__main__ import parse
from tools.gpu_check.journal import Journal
from tools.gpu_check.runner import Stage

PRELUDE = f"""
import os, pathlib, subprocess, sys, time
sys.path.append({str(steps.ROOT)!r})
from tools.gpu_check.journal import Journal
journal = Journal(pathlib.Path(os.environ[{runner.JOURNAL_VARIABLE!r}]))
"""
PASS = "journal.record('one', 'passed')"
HANG = "time.sleep(60)"


def step(name, *lines, **options):
    return runner.Step(name, [[sys.executable, "-S", "-c", PRELUDE + "\n".join(lines)]], **options)


def run(folder, *stages, save=lambda results: None):
    return runner.run(stages, folder, save)


def statuses(results):
    return [result.status for result in results.values()]


def names(stages):
    return [[each.name for each in stage.steps] for stage in stages]


def test_no_kind_of_failure_passes_or_hides_another_step(tmp_path):
    first = [
        step("a check fails", PASS, "journal.record('two', 'failed', 'why')"),
        step("crashes", PASS, "os._exit(3)"),
        step("stops early", "journal.plan(['one', 'two'])", PASS),
        step("complains", PASS, "print('2 hazards')", complaint=r"\d hazards"),
        runner.Step("has no program", [[str(tmp_path / "missing")]]),
        step("only skips", "journal.record('one', 'skipped')"),
        step("is refused", PASS, "print('not supported')", refusal="not supported"),
    ]
    results = run(tmp_path, Stage(first, 30), Stage([step("passes", PASS)], 30))
    assert statuses(results) == [*["failed"] * 5, *["not run"] * 2, "passed"]
    assert results["a check fails"].having("failed")[0].message == "why"
    assert results["crashes"].reason == "exit status 3"


def test_a_deadline_kills_a_steps_children_and_leaves_the_next_stage_its_time(tmp_path):
    beat = "import time\nwhile True: print(end='.', flush=True); time.sleep(0.01)"
    child = f"subprocess.Popen([sys.executable, '-S', '-c', {beat!r}])"
    slow = step("slow", "journal.plan(['one', 'two'])", PASS, child, HANG)
    stages = Stage([slow], 2), Stage([step("late", PASS)], 1), Stage([step("next", PASS)], 30)
    results = run(tmp_path, *stages)
    assert statuses(results) == ["timed out", "not run", "passed"]
    assert [check.outcome for check in results["slow"].checks] == ["passed", "unfinished"]
    sizes = [time.sleep(0.1) or (tmp_path / "slow.log").stat().st_size for _ in range(2)]
    assert sizes[0] == sizes[1] > 0


def test_an_interrupt_stops_the_steps_and_still_reports(tmp_path):
    saved = []

    def interrupt_after_a_step(results):
        saved.append(statuses(results))
        if len(saved) == 2:
            raise KeyboardInterrupt

    stages = Stage([step("a", PASS), step("b", HANG)], 30), Stage([step("c", PASS)], 30)
    run(tmp_path, *stages, save=interrupt_after_a_step)
    assert saved[-1] == ["passed", "timed out", "not run"]


def test_an_earlier_runs_journal_does_not_count(tmp_path):
    assert statuses(run(tmp_path, Stage([step("a", PASS)], 30))) == ["passed"]
    assert statuses(run(tmp_path, Stage([step("a", "pass")], 30))) == ["not run"]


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


def test_the_first_part_waits_for_no_parity_suite_and_times_alone(tmp_path):
    assert names(steps.Plan(tmp_path).stages()) == [
        ["build", "compile-kernels", "sample-triton"],
        ["sample-cuda", "joints", "foc"],
        ["kernels"],
    ]


@pytest.mark.parametrize("part", steps.PARTS)
def test_each_part_builds_for_itself_and_ends_within_nine_minutes(tmp_path, part):
    first, *later = stages = steps.Plan(tmp_path, part).stages()
    deadlines, site = [stage.deadline for stage in stages], str(tmp_path / "site")
    assert deadlines == sorted(set(deadlines)) and deadlines[-1] < 540
    assert first.steps[0].name == "build"
    assert not any(site in each.variables["PYTHONPATH"] for each in first.steps)
    for stage in later:
        assert all(each.variables["PYTHONPATH"].startswith(site) for each in stage.steps)


def test_chosen_steps_bring_what_they_need_and_have_all_the_time(tmp_path):
    chosen = ["studies", "benchmarks", "two-gpus"]
    stages = steps.Plan(tmp_path, chosen=chosen, seconds=1040, installed=True).stages()
    assert names(stages) == [["compile-benchmarks"], ["two-gpus"], ["benchmarks"], ["studies"]]
    assert {stage.deadline for stage in stages} == {1040}


@pytest.mark.parametrize("words", ["--images .", "--backbone resnet18.a1_in1k", "--steps studies"])
def test_what_would_need_a_download_is_refused(capsys, words):
    with pytest.raises(SystemExit):
        parse(words.split())
    assert "download" in capsys.readouterr().err.splitlines()[-1]


def test_backbones_that_need_no_download_are_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    assert parse(["--backbone", "local-dir:model"]).backbone == f"local-dir:{tmp_path / 'model'}"
    assert [parse(["--backbone", name]).backbone for name in BUILT_IN] == list(BUILT_IN)

"""Spreads the parity suite over pytest-xdist's workers, and journals each test as it ends."""

import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis.internal.conjecture import engine

from tools.gpu_check.workers.common import gpu_is_lost, journal

# A failure is reported only once it has been shrunk, which by default may take five minutes.
engine.MAX_SHRINKING_SECONDS = 10

# Fixtures that only one worker should make: two more processes, and 4 GiB of the GPU.
_COSTLY_FIXTURES = ("launch", "reserve")
_IMPORTS_CPU = re.compile(r"^from fuzzykernels import .*\b_cpu\b", re.MULTILINE)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--sample", type=int, metavar="N", help="run one in N of the quick tests")


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """The tests of the compiled CPU module, where there is none, as before the build has ended."""
    if collection_path.suffix == ".py" and _IMPORTS_CPU.search(collection_path.read_text("utf-8")):
        return find_spec("fuzzykernels._cpu") is None or None
    return None


def _can_use_a_gpu(item: pytest.Item) -> bool:
    return "target" in getattr(item, "fixturenames", ()) or "trainer" in item.path.parts[-3:]


def _is_generated(item: pytest.Item) -> bool:
    return "agrees_with_the_oracle" in item.name


def _is_slow(item: pytest.Item) -> bool:
    return any(item.get_closest_marker(name) for name in ("traces", "spawns", "large"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A generated test compiles the most Triton kernels, so those start first, a worker each.

    The other workers meanwhile take the quick tests, and then the slow ones.
    """
    items[:] = filter(_can_use_a_gpu, list(items))
    for item in items:
        for name in set(_COSTLY_FIXTURES) & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.xdist_group(name))
    if every := config.getoption("--sample"):
        items[:] = [item for item in items if not (_is_generated(item) or _is_slow(item))][::every]
    items.sort(key=lambda item: (not _is_generated(item), _is_slow(item)))


def pytest_configure(config: pytest.Config) -> None:
    """Started from a worker of another test run, the controller inherits that one's name."""
    if not hasattr(config, "workerinput"):
        os.environ.pop("PYTEST_XDIST_WORKER", None)


def _is_worker() -> bool:
    return "PYTEST_XDIST_WORKER" in os.environ


def pytest_xdist_node_collection_finished(ids: Sequence[str]) -> None:
    journal().plan(ids)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if not _is_worker() and (report.when == "call" or not report.passed):
        message = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        journal().record(report.nodeid, report.outcome, message)


def pytest_runtest_logfinish() -> None:
    """After a kernel's fault every later test would fail too. xdist replaces a worker that dies."""
    if _is_worker() and gpu_is_lost():
        os._exit(1)


def pytest_runtest_setup(item: pytest.Item) -> None:
    """xdist hands out again the test that a worker died in, which would end the next one too."""
    earlier = journal().read().get(item.nodeid)
    if earlier is not None and earlier.outcome == "failed":
        pytest.skip("it has already failed")

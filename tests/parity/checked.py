"""A pytest plugin that imports the compiled CPU module from the checked build instead."""

import os
import sys
from importlib.machinery import PathFinder


class _CheckedBuild:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "fuzzykernels._cpu":
            return PathFinder.find_spec(name, [os.environ["FK_CHECKED_BUILD"]])
        return None


sys.meta_path.insert(0, _CheckedBuild)


def pytest_configure():
    from fuzzykernels import _cpu

    assert "portable16" in _cpu.levels(), f"{_cpu.__file__} is not a checked build"

"""Fresh interpreters, for what one process cannot show."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import fuzzykernels

# The children must import the package that is under test, and this one.
_PATHS = [str(Path(file).parents[1]) for file in (__file__, fuzzykernels.__file__)]


def run_together(commands, timeout=300, **variables):
    """Run Python once for each list of arguments, all at once, and return what each printed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(_PATHS)} | variables
    options = {"env": environment, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        children = []
        for command in commands:
            children.append(
                stack.enter_context(subprocess.Popen([sys.executable, *command], **options))
            )
            stack.callback(children[-1].kill)
        printed = [child.communicate(timeout=timeout)[0] for child in children]
    assert [child.returncode for child in children] == [0] * len(children), printed
    return printed


def run_code(code, **variables):
    """The lines that a program prints."""
    return run_together([["-c", code]], **variables)[0].splitlines()

"""Every Triton kernel through the real compiler, which rejects code that the interpreter runs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytestmark = [pytest.mark.spawns, pytest.mark.large]

# What every GPU gives a block without being asked for more.
SHARED_MEMORY = 48 * 1024


def compiled(*options):
    """A row for each launch. The compiler needs a process without the interpreter."""
    script = Path(__file__).with_name("triton_resources.py")
    done = subprocess.run([sys.executable, script, "--json", *options], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    launches = [json.loads(line) for line in done.stdout.splitlines()]
    assert [each for each in launches if each["shared"] > SHARED_MEMORY] == []
    # The interpreter would hide a sum in no fixed order.
    assert {each["kernel"] for each in launches if each["atomics"]} <= {"note_rows"}
    return launches


@pytest.mark.parametrize(
    "options", ["90 --dtype float32", "90 --dtype bfloat16", "80 --fewer", "100 --fewer"]
)
def test_nothing_spills_at_the_benchmark_shapes(options):
    launches = compiled(*options.split())
    assert len({each["kernel"] for each in launches}) == 17
    assert [each for each in launches if each["spilled"]] == []
    on_tensor_cores = {each["kernel"] for each in launches if each["tensor_cores"]}
    assert on_tensor_cores == {"joint_forward", "joint_backward"}
    # A row that Triton has spread over warps passes through shared memory for each sum.
    by_rows = [each for each in launches if each["kernel"].startswith(("one_term", "temporal"))]
    assert [each for each in by_rows if each["shared"] > 4096] == []


def test_other_branches_compile_and_shapes_share_their_kernels():
    launches = compiled("--branches", "90")
    assert "apply_floor" in {each["kernel"] for each in launches}
    hashes = [each["hash"] for each in launches if each["case"].startswith("batch of")]
    assert hashes == hashes[:4] * 3
    # One for narrow joints, and one for wide ones.
    assert len({each["hash"] for each in launches if each["kernel"] == "add_joints"}) == 2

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
    # The interpreter would hide both: a product in TF32, and a sum in no fixed order.
    assert [each for each in launches if each["coarse"]] == []
    assert {each["kernel"] for each in launches if each["atomics"]} <= {"note_rows"}
    return launches


@pytest.mark.parametrize("options", ["80 --fewer", "90", "100 --fewer"])
def test_nothing_spills_at_the_benchmark_shapes(options):
    launches = compiled(*options.split())
    assert len({each["kernel"] for each in launches}) == 17
    assert [each for each in launches if each["spilled"]] == []


def test_other_branches_compile_and_batches_share_their_kernels():
    launches = compiled("--branches", "90")
    assert "apply_floor" in {each["kernel"] for each in launches}
    hashes = [each["hash"] for each in launches if each["case"].startswith("batch of")]
    assert hashes == hashes[:4] * 3

"""Checks an installed wheel, with nothing beside it but torch and NumPy."""

import importlib.metadata
import os
import sys
from pathlib import Path

import torch

import fuzzykernels as fk

views = torch.randn(3, 2000, 5, 10, requires_grad=True)
results = []
for backend in ("cpu", "reference"):
    total = fk.overclustering_loss(*views, backend=backend).total
    results.append((total, *torch.autograd.grad(total, views)))
torch.testing.assert_close(*results, rtol=1e-4, atol=1e-8)

if os.environ.get("FUZZYKERNELS_CUDA") == "ON":
    importlib.import_module("fuzzykernels._cuda")

if sys.platform == "linux":
    mapped = Path("/proc/self/maps").read_text().split()
    runtimes = {path for path in mapped if "libgomp" in path}
    assert len(runtimes) == 1, f"the kernels must share torch's OpenMP runtime: {runtimes}"

assert importlib.metadata.version("fuzzykernels") == fk.__version__
assert (Path(fk.__file__).parent / "report/page/page.html").exists()
print("The wheel works:", fk.__file__)

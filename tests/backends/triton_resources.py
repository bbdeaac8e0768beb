"""Compiles the Triton kernels with no GPU, and prints what each needs of one.

    python tests/backends/triton_resources.py [--branches | --fewer] [--dtype TYPE] [--json]
        [ARCHITECTURE ...]

The public functions run on CPU tensors against a driver that only names a target. Triton's own
launcher then specialises and compiles each call as it would on that GPU, and nothing is launched.
"""

import argparse
import contextlib
import functools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

os.environ.pop("TRITON_INTERPRET", None)

import torch
import triton
from triton.backends.compiler import GPUTarget

import fuzzykernels as fk
from fuzzykernels.backends import gpu
from fuzzykernels.bench.cases import DISTILLATION, LOSSES, Case
from fuzzykernels.losses.dispatch import DECLARED, Loss

CPU = torch.device("cpu")
# Between them, these launch every kernel that the benchmarks do.
_FEWER = {
    "inverse_cross_entropy": [(8192, 5, 70)],
    "overclustering_loss": [(8192, 5, 70)],
    "mutual_information_loss-radius": [(8, 15, 128, 128)],
    "TemporalEnsemble": [(4096, 1000)],
    "ema_update": [(100, 10)],
    "cross_entropy-bilinear": [(1, 150, 128, 128, 512, 512)],
    "pseudo_labels": [(448, 100)],
}


class Driver:
    """Triton keeps a cache for each device, so an architecture stands as one."""

    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


@contextlib.contextmanager
def compiling(architecture):
    """Yields a list that gains the compiled kernel and the programs of every launch."""
    launches, run = [], triton.JITFunction.run

    def compile_only(kernel, *arguments, grid, warmup, **options):
        launches.append((run(kernel, *arguments, grid=grid, warmup=True, **options), grid[0]))

    triton.runtime.driver.set_active(Driver(architecture))
    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(Loss, "check_values"),
        mock.patch.object(gpu, "problem", return_value=None),
        mock.patch.object(torch.cuda, "current_device", return_value=-1),
    ):
        yield launches


def resources(kernel):
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    used = {name: int(size) for name, size in re.findall(r"\b([A-Z]+):(\d+)", usage)}
    return {
        "kernel": kernel.name,
        "hash": kernel.hash,
        "warps": kernel.metadata.num_warps,
        "registers": used["REG"],
        "spilled": used["STACK"] + used["LOCAL"],
        "shared": kernel.metadata.shared + used["SHARED"],
        "tensor_cores": bool(re.search(r"\bmma\.|wgmma|tcgen05", kernel.asm["ptx"])),
        "atomics": sorted(set(re.findall(r"\b(?:atom|red)\.[\w.]+", kernel.asm["ptx"]))),
    }


def benchmarks(fewer, dtype):
    """Pixels come in a few rows, as a kernel is not compiled for their number."""
    for name, loss in LOSSES.items():
        for shape in _FEWER.get(name, ()) if fewer else loss.shapes:
            cut = (*shape[:2], 3, shape[3]) if len(shape) == 4 else shape
            cut = (3, 2, shape[2]) if name == DISTILLATION else cut
            yield f"{name} {shape}", Case(name, cut, CPU, getattr(torch, dtype)).fused("triton")


def _differentiated(function, shape, views, dtype=torch.float32, strided=False, **options):
    """A step that takes the gradient of every result by every view."""

    def step():
        made = [torch.rand(shape[::-1] if strided else shape, dtype=dtype) for _ in range(views)]
        made = [view.permute(*range(len(shape))[::-1]) if strided else view for view in made]
        results = function(*[view.requires_grad_() for view in made], **options)
        results = [results] if isinstance(results, torch.Tensor) else list(results)
        torch.autograd.grad(results, made, [torch.ones_like(result) for result in results])

    return step


def branches():
    """Every compile-time branch that the benchmark shapes leave out."""
    half, brain, named = torch.float16, torch.bfloat16, {"backend": "triton"}
    mask, labels, weight = torch.ones(3, dtype=torch.bool), torch.arange(3) % 2, torch.ones(())
    inverse, information, overclustering, classification, joint, temporal, ema = (
        functools.partial(function, **named)
        for function in (
            fk.inverse_cross_entropy,
            fk.mutual_information_loss,
            fk.overclustering_loss,
            fk.classification_loss,
            fk.joint_distribution,
            fk.temporal_ensembling_loss,
            fk.ema_update,
        )
    )

    def ensemble(logits, average):
        index = torch.zeros(len(logits), dtype=torch.int64)
        return fk.TemporalEnsemble(1, logits.shape[1], average=average, **named)(
            logits, index, index
        )

    def floored():
        tallies, joints = torch.zeros(1, 4, dtype=torch.float64), torch.zeros(1, 1, 2, 2)
        call = DECLARED["mutual_information_loss"].call().replace(log_floor=1e-3)
        gpu.triton_kernels().finish(call, tallies, joints, (torch.zeros(()),))

    def update_alone():
        counts, index = torch.zeros(1, dtype=torch.int64), torch.zeros(300, dtype=torch.int64)
        call = DECLARED["TemporalEnsemble"].call(torch.zeros(300, 2))
        state = {"index": index, "averages": torch.zeros(1, 2), "counts": counts}
        gpu.triton_kernels().ensemble_update(call.replace(**state))

    def with_targets(logits):
        return temporal(logits, logits.detach(), labels, weight=weight)

    def weighted(logits, **options):
        label = next(
            label
            for label, each in DECLARED.items()
            if "class_weight" in each.fields and "targets" in each.fields
        )
        return LOSSES[label].fused(logits, torch.ones(3, 5), **options, **named)

    kl = functools.partial(fk.consistency_loss, kind="kl", **named)
    weights = {"class_weight": torch.ones(5), "sample_weight": torch.ones(3)}
    smoothed = functools.partial(fk.cross_entropy, label_smoothing=0.1, **named)
    full = torch.ones(1, 3, 3)
    pixels = {"upsample": "bilinear", "class_dim": 1, "reduction": "none", "labels": full.long()}
    pixels |= {"mask": full.bool(), "sample_weight": full, "class_weight": torch.ones(1024)}
    step, given = _differentiated, {"from_logits": False}
    return {
        "rows": step(inverse, (3, 2, 2), 2, half, True, mask=mask, reduction="none", **given),
        "heads": step(information, (3, 2, 20), 2, brain, True, mask=mask, reduction="none"),
        "widest block": step(overclustering, (3, 128), 3, mask=mask, supervised_weight=weight),
        "most classes": step(overclustering, (1, 1, 4096), 3, brain),
        "probabilities": step(classification, (3, 90), 2, half, labels=labels, **given),
        "joint": step(joint, (1, 2), 2),
        "floor": floored,
        "targets": step(with_targets, (3, 2), 1, half, True),
        "averaged logits": step(ensemble, (1, 4096), 1, brain, average="logits"),
        "update alone": update_alone,
        "steps": step(ema, (3, 5), 2, brain, True, step=labels + 1),
        "weights": step(weighted, (3, 2, 5), 1, half, mask=mask, reduction="none", **weights),
        "pixels": step(kl, (3, 40, 16), 2, brain, class_dim=1, temperature=0.5, threshold=0.5),
        "streamed": step(kl, (2, 5000), 2, half, True, temperature=weight, student_temperature=2),
        "streamed probabilities": step(inverse, (2, 5001), 2, brain, **given),
        **{
            f"streamed {name}": Case(name, (2, 2**17), CPU).fused("triton")
            for name, loss in LOSSES.items()
            if not (loss.has_joint or loss.stores_no_logits)
        },
        "smoothing": step(smoothed, (3, 5), 1, labels=labels, **weights),
        "streamed smoothing": step(smoothed, (3, 5000), 1, labels=labels),
        "upsampled": step(smoothed, (1, 1024, 2, 2), 1, half, **pixels),
        "distilled": Case(DISTILLATION, (3, 2, 50), CPU).fused("triton"),
        "one element": step(ema, (1, 1), 2, half),
        "one result": step(lambda values: ema(values.detach(), values)[1], (3, 2), 1),
        **{
            f"batch of {batch}": step(overclustering, (batch, 5, 10), 3, supervised_weight=batch)
            for batch in (1, 16, 1001)
        },
    }.items()


def measure(steps, architecture):
    with compiling(architecture) as launches:
        for name, step in steps():
            launches.clear()
            step()
            for kernel, programs in launches:
                place = {"case": name, "architecture": architecture, "programs": programs}
                yield place | resources(kernel)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("architectures", nargs="*", type=int, default=[80, 90, 100])
    parser.add_argument("--branches", action="store_true", help="not the benchmark shapes")
    parser.add_argument("--fewer", action="store_true", help="each kernel about once")
    parser.add_argument("--dtype", default="float32", help="of the benchmarks' inputs")
    parser.add_argument("--json", action="store_true", help="one object a line")
    options = parser.parse_args()
    line = (
        "sm_{architecture:<4}{case:<44}{kernel:<24}{programs:>5} programs {warps:>2} warps "
        "{registers:>3} registers {shared:>6} B shared {spilled} B spilled"
    )
    steps = branches if options.branches else lambda: benchmarks(options.fewer, options.dtype)
    for architecture in options.architectures:
        for row in measure(steps, architecture):
            print(json.dumps(row) if options.json else line.format(**row), flush=True)


if __name__ == "__main__":
    main()

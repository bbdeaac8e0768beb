"""The three parts of the check, and each step's commands."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tools.gpu_check.runner import Stage, Step

ROOT = Path(__file__).resolve().parents[2]
REHEARSAL_VARIABLE = "GPU_CHECK_REHEARSAL"
BACKENDS = ("cuda", "triton")

# Under nine minutes, with time to find the GPU, stop the last step and write the results.
SECONDS = 520


class Part(NamedTuple):
    """Its steps, and the second by which each of its stages ends, so that the next has its time."""

    steps: tuple[str, ...]
    deadlines: tuple[int, ...]


# docs/gpu-check.md calculates how long each stage takes.
PARTS = {
    1: Part(("sample-triton", "sample-cuda", "joints", "foc", "kernels"), (240, 310, SECONDS)),
    2: Part(
        ("parity-triton", "doctor", "parity-cuda", "gpu-only", "graphs", "memcheck", "ensembling"),
        (300, 460, SECONDS),
    ),
    3: Part(("racecheck", "training", "parity-reference", "benchmarks"), (180, 310, SECONDS)),
}
_IN_NO_PART = ("two-gpus", "whole-steps", "studies")
NAMES = (*(name for part in PARTS.values() for name in part.steps), *_IN_NO_PART)

# Triton needs no compiled module, so these import the checkout while the package builds.
_BESIDE_THE_BUILD = ("sample-triton", "parity-triton")
# These take timings, so each is a stage of its own.
_ALONE = ("kernels", "ensembling", "benchmarks", "whole-steps", "studies")
BENCHMARK_STEPS = ("kernels", "benchmarks")

_ENSEMBLING_SECONDS = 8  # in a part, for each backend
_PARITY_FILES = ("tests/losses", "tests/test_nn.py", "tests/test_compat.py")
# Whatever other plugins the machine has only slow every worker's start.
_FOR_PYTEST = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
_REHEARSED_TARGETS = {"cuda": "cpu-portable", "triton": "triton-interpreted"}
# Parts of the names of torch's and cuBLAS's kernels, which are slow to check and not ours to fix.
_FOREIGN_KERNELS = ("at6native", "gemm", "gemv", "cublas", "cutlass", "nvjet")


def cuda_program(name: str) -> str | None:
    """A program of the CUDA toolkit, which is not always on the path."""
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which(name) or shutil.which(name, path=home / "bin")


def _torch_has_bytecode() -> bool:
    """Installers such as uv compile none, and a read-only environment never gets any."""
    spec = find_spec("torch")
    return spec is not None and spec.cached is not None and Path(spec.cached).exists()


def _worker(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", f"tools.gpu_check.workers.{name}", *map(str, arguments)]


@dataclass(frozen=True)
class Plan:
    """What runs, and how. ``chosen`` steps take the part's place, and any may take all the time."""

    work: Path
    part: int = 1
    chosen: Sequence[str] = ()
    seconds: float = SECONDS
    rehearsal: bool = False
    installed: bool = False
    losses: Sequence[str] = ()
    idx_folders: Sequence[str] = ()
    images: str | None = None
    backbone: str | None = None

    def stages(self) -> list[Stage]:
        """The build and what needs none; the other checks; and then each timing by itself."""
        names = [name for name in NAMES if name in (self.chosen or PARTS[self.part].steps)]
        first = [] if self.installed else ["build"]
        first += [f"compile-{name}" for name in names if name in BENCHMARK_STEPS]
        first += [name for name in names if name in _BESIDE_THE_BUILD]
        shared = [name for name in names if name not in (*_BESIDE_THE_BUILD, *_ALONE)]
        groups = [first, shared, *([name] for name in names if name in _ALONE)]
        is_rationed = not (self.chosen or self.rehearsal)
        deadlines = PARTS[self.part].deadlines if is_rationed else [SECONDS] * len(groups)
        return [
            Stage(
                [self._step(name, is_built=group is not first) for name in group],
                deadline * self.seconds / SECONDS,
            )
            for group, deadline in zip(groups, deadlines, strict=True)
        ]

    def variables(self, is_built: bool = False) -> dict[str, str]:
        """If the build failed, Python finds the checkout instead, where Triton still runs."""
        paths = [self.work / "site"] if is_built and not self.installed else []
        paths += [ROOT, ROOT / "tests"]
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        variables = {
            "PYTHONPATH": os.pathsep.join([*map(str, paths), *inherited]),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "",
            "OMP_NUM_THREADS": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(self.work / "inductor"),
            "TRITON_CACHE_DIR": str(self.work / "triton"),
            "TRITON_INTERPRET": "0",
            REHEARSAL_VARIABLE: "1" if self.rehearsal else "",
        }
        if not _torch_has_bytecode():  # or each of 30 processes would compile it again
            variables["PYTHONPYCACHEPREFIX"] = str(self.work / "bytecode")
        return variables | ({"CUDA_VISIBLE_DEVICES": ""} if self.rehearsal else {})

    def _step(self, name: str, is_built: bool) -> Step:
        step = self._commands(name)
        variables = {**self.variables(is_built), **step.variables}
        if self.rehearsal and name.endswith("-triton"):
            variables["TRITON_INTERPRET"] = "1"
        return replace(step, variables=variables)

    def _commands(self, name: str) -> Step:
        """The numbers of processes are for 16 cores, which a stage's steps share."""
        backends = BACKENDS[:1] if self.rehearsal else BACKENDS
        match name.split("-"):
            case ["build"]:
                return Step(name, [_worker("build", self.work / "site", self.work / "cmake")])
            case ["compile", timed]:
                shares = self._shares(12)
                commands = [_worker("compile_ahead", timed, *each, *self.losses) for each in shares]
                return Step(name, commands)
            case ["kernels" | "benchmarks"]:
                return Step(name, [_worker("benchmarks", name, *self.losses)])
            case ["sample", backend]:
                return Step(name, [_worker("sample", backend, *each) for each in self._shares(4)])
            case ["joints"]:
                return Step(name, [_worker("joints", *each) for each in self._shares(4)])
            case ["doctor"]:
                return Step(name, [_worker("doctor")])
            case ["parity", backend]:
                rehearsed = _REHEARSED_TARGETS.get(backend, backend)
                target = rehearsed if self.rehearsal else f"{backend}-gpu"
                workers = {"triton": 14, "cuda": 4, "reference": 2}[backend]
                command = self._pytest(_PARITY_FILES, target, workers)
                return Step(name, [command + ["--sample=40"] * self.rehearsal], _FOR_PYTEST)
            case ["gpu", "only"]:
                return self._on_both_backends(name, "tests/backends/test_on_gpu.py", "cpu-portable")
            case ["graphs"]:
                return self._on_both_backends(
                    name, "tests/trainer/steps/test_on_gpu.py", "reference"
                )
            case ["two", "gpus"]:
                file = "tests/trainer/distributed/test_distributed.py"
                pair = {"FUZZYKERNELS_TEST_PAIR": "cpu" if self.rehearsal else "cuda"}
                return Step(name, [self._pytest([file], "reference", 1)], _FOR_PYTEST | pair)
            case ["memcheck" | "racecheck"]:
                return self._sanitizer(name)
            case ["foc"]:
                given = self.images or "", self.backbone or ""
                return Step(name, [_worker("trainers", name, each, *given) for each in backends])
            case ["training"]:
                return Step(name, [_worker("trainers", name, each) for each in backends])
            case ["ensembling"]:
                seconds = self.seconds if self.chosen else _ENSEMBLING_SECONDS
                return Step(name, [_worker("trainers", name, seconds, *self.idx_folders[:1])])
            case ["studies"]:
                return Step(name, [_worker("trainers", name, *self.idx_folders)])
            case _:
                return Step(name, [_worker("trainers", name)])

    def _processes(self, wanted: int) -> int:
        return 1 if self.rehearsal else min(wanted, os.cpu_count() or 1)

    def _shares(self, wanted: int) -> list[tuple[int, int]]:
        """Each process's number, and the number of processes."""
        return [(share, self._processes(wanted)) for share in range(self._processes(wanted))]

    def _pytest(self, files: Sequence[str], target: str, workers: int) -> list[str]:
        return [
            *(sys.executable, "-m", "pytest", *(str(ROOT / file) for file in files)),
            *(f"--targets={target}", f"--numprocesses={self._processes(workers)}"),
            *("-p", "tools.gpu_check.workers.pytest_plugin", "-p", "no:cacheprovider"),
            *("-p", "xdist.plugin", "--dist=loadgroup", "--max-worker-restart=20"),
            *("--quiet", "--tb=short", "--disable-warnings", "--durations=10"),
        ]

    def _on_both_backends(self, name: str, file: str, rehearsed: str) -> Step:
        # A command each, as pytest refuses to start if one of its targets is missing.
        workers = {rehearsed: 1} if self.rehearsal else {"cuda-gpu": 2, "triton-gpu": 4}
        commands = [self._pytest([file], target, count) for target, count in workers.items()]
        return Step(name, commands, _FOR_PYTEST)

    def _sanitizer(self, tool: str) -> Step:
        prefix = [
            cuda_program("compute-sanitizer") or "compute-sanitizer",
            *("--tool", tool, "--error-exitcode", "86"),
            *("--target-processes", "application-only", "--print-limit", "20"),
            # On a busy machine, importing torch takes longer than the usual 10 s.
            *("--launch-timeout", "0"),
            # torch and cuBLAS probe the driver with calls that they expect to fail.
            *("--report-api-errors", "no"),
            *(("--destroy-on-device-error", "kernel") if tool == "memcheck" else ()),
        ]
        for part in _FOREIGN_KERNELS:
            prefix += ["--kernel-name-exclude", f"kns={part}"]
        commands = [
            [*prefix, *_worker("sweep", backend, *share)]
            for backend, processes in (("cuda", 4), ("triton", 8))
            for share in self._shares(processes)
        ]
        if self.rehearsal:
            commands = [_worker("sweep", "cuda", 0, 41)]
        # In torch's pool, a write past a tensor's end lands in memory that is validly allocated.
        variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        return Step(tool, commands, variables, "Device not supported", r"\w+ SUMMARY: [1-9].*")

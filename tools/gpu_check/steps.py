"""The steps of the check: their commands, their order and their share of the time."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tools.gpu_check.runner import Step

ROOT = Path(__file__).resolve().parents[2]
REHEARSAL_VARIABLE = "GPU_CHECK_REHEARSAL"
BACKENDS = ("cuda", "triton")

# Under eight minutes, with time to stop the last step and write the results.
SECONDS = 465
_FOR_BENCHMARKS, _FOR_ENSEMBLING = 170, 80
# The most of the time that a step may take. The others may run until the timed steps are due.
_BUDGETS = {"build": 1 / 2, "compile-cache": 1 / 2, "doctor": 1 / 3, "training": 1 / 2}

NAMES = (
    "doctor",
    "parity-cuda",
    "parity-triton",
    "parity-reference",
    "gpu-only",
    "memcheck",
    "racecheck",
    "graphs",
    "training",
    "two-gpus",
    "ensembling",
    "benchmarks",
    "whole-steps",
    "studies",
)

_PARITY_FILES = ("tests/losses", "tests/test_nn.py", "tests/test_compat.py")
# Whatever other plugins the machine has only slow every worker's start.
_FOR_PYTEST = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
_NEVER_INTERPRETED = NAMES[NAMES.index("training") :]
_REHEARSED_TARGETS = {"cuda": "cpu", "triton": "triton-interpreted", "reference": "reference"}
# Parts of the names of torch's and cuBLAS's kernels, which are slow to check and not ours to fix.
_FOREIGN_KERNELS = ("at6native", "gemm", "gemv", "cublas", "cutlass", "nvjet")


def cuda_program(name: str) -> str | None:
    """A program of the CUDA toolkit, which is not always on the path."""
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which(name) or shutil.which(name, path=home / "bin")


def gpu_count() -> int:
    """Asked of the driver, since this process does without torch."""
    if (program := shutil.which("nvidia-smi")) is None:
        return 0
    listed = subprocess.run([program, "-L"], capture_output=True, text=True, check=False).stdout
    count = sum(line.startswith("GPU ") for line in listed.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return count if visible is None else min(count, len(visible.replace(",", " ").split()))


def usual(rehearsal: bool) -> list[str]:
    """The steps that run unless others are named. Two would not fit in the time."""
    left_out = ["studies"] if rehearsal else ["whole-steps", "studies"]
    left_out += [] if rehearsal or gpu_count() > 1 else ["two-gpus"]
    return [name for name in NAMES if name not in left_out]


@dataclass(frozen=True)
class Plan:
    """Where and how the steps run. ``installed`` checks the importable package, with no build."""

    work: Path
    cores: int
    rehearsal: bool = False
    installed: bool = False
    losses: Collection[str] = ()
    seconds: float = SECONDS
    idx_folders: Sequence[str] = ()

    def steps(self, chosen: Collection[str]) -> list[Step]:
        """The chosen steps, and those that prepare for them."""
        steps = [
            self._step("doctor", [_worker("doctor", *self._expected_site())]),
            self._parity("cuda", 1 / 4),
            self._parity("triton", 3 / 4),
            self._parity("reference", 1 / 8),
            self._gpu_only(),
            self._sanitizer("memcheck", "--destroy-on-device-error", "kernel"),
            self._sanitizer("racecheck"),
            self._graphs(),
            self._training(),
            self._two_gpus(),
            self._ensembling(),
            self._benchmarks(),
            replace(self._step("whole-steps", [_worker("whole_steps")]), alone=True),
            replace(self._step("studies", [_worker("studies", *self.idx_folders)]), alone=True),
        ]
        first = [] if self.installed else [self._build()]
        if "benchmarks" in chosen:
            first.append(self._compile_cache())
        return first + [step for step in steps if step.name in chosen]

    @property
    def _site(self) -> Path:
        return self.work / "site"

    def _expected_site(self) -> list[str]:
        return [] if self.installed else [str(self._site)]

    def _budget(self, name: str) -> float:
        return self.seconds * _BUDGETS.get(name, 1)

    def _share(self, of_cores: float) -> int:
        return 1 if self.rehearsal else max(round(of_cores * min(self.cores, 16)), 1)

    def _variables(self, *paths: Path) -> dict[str, str]:
        inherited = [os.environ["PYTHONPATH"]] if os.environ.get("PYTHONPATH") else []
        return {
            "PYTHONPATH": os.pathsep.join([*map(str, paths), str(ROOT), *inherited]),
            "PYTHONUNBUFFERED": "1",
            "OMP_NUM_THREADS": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(self.work / "inductor"),
            "TRITON_CACHE_DIR": str(self.work / "triton"),
            "TRITON_INTERPRET": "0",
            REHEARSAL_VARIABLE: "1" if self.rehearsal else "",
        } | ({"CUDA_VISIBLE_DEVICES": ""} if self.rehearsal else {})

    def _step(self, name: str, commands: list[list[str]], **variables: str) -> Step:
        # The build comes first on the path, since the checkout's folder has no compiled modules.
        common = self._variables() if self.installed else self._variables(self._site)
        if self.rehearsal and name not in _NEVER_INTERPRETED:
            common["TRITON_INTERPRET"] = "1"
        budget = self._budget(name)
        return Step(name, commands, budget, common | variables, ["build"], obstacle=self._unbuilt)

    def _unbuilt(self) -> str | None:
        return None if self.installed or self._site.exists() else "the package was not built"

    def _build(self) -> Step:
        def clear() -> None:
            shutil.rmtree(self._site, ignore_errors=True)

        command = _worker("build", str(self._site), str(self.work / "cmake"))
        return Step("build", [command], self._budget("build"), self._variables(), obstacle=clear)

    def _compile_cache(self) -> Step:
        """The peers are plain Python, so they compile while the package builds."""
        parts = self._share(1 / 2)
        commands = [
            _worker("compile_cache", str(part), str(parts), *self.losses) for part in range(parts)
        ]
        return Step("compile-cache", commands, self._budget("compile-cache"), self._variables())

    def _pytest(self, files: Collection[str], target: str, workers: int) -> list[str]:
        return [
            *(sys.executable, "-m", "pytest", *(str(ROOT / file) for file in files)),
            *(f"--targets={target}", f"--numprocesses={workers}", "--dist=loadgroup"),
            *("-p", "tools.gpu_check.workers.pytest_plugin", "-p", "no:cacheprovider"),
            *("-p", "xdist.plugin", "--max-worker-restart=20", "--quiet", "--tb=short"),
            *("--disable-warnings", "--durations=10"),
        ]

    def _parity(self, backend: str, of_cores: float) -> Step:
        target = _REHEARSED_TARGETS[backend] if self.rehearsal else f"{backend}-gpu"
        command = self._pytest(_PARITY_FILES, target, self._share(of_cores))
        command += ["--sample=40"] if self.rehearsal else []
        return self._step(f"parity-{backend}", [command], **_FOR_PYTEST)

    def _gpu_only(self) -> Step:
        return self._on_both_backends("gpu-only", "tests/backends/test_on_gpu.py")

    def _graphs(self) -> Step:
        return self._on_both_backends("graphs", "tests/train/test_on_gpu.py")

    def _on_both_backends(self, name: str, file: str) -> Step:
        # A command each, as pytest refuses to start if one of its targets is missing.
        shares = {"cpu": 0.0} if self.rehearsal else {"cuda-gpu": 1 / 16, "triton-gpu": 1 / 8}
        commands = [
            self._pytest([file], target, self._share(share)) for target, share in shares.items()
        ]
        return self._step(name, commands, **_FOR_PYTEST)

    def _sanitizer(self, tool: str, *flags: str) -> Step:
        program = cuda_program("compute-sanitizer")
        prefix = [
            *(program or "compute-sanitizer", "--tool", tool, "--error-exitcode", "86"),
            *("--target-processes", "application-only", "--print-limit", "20"),
            # On a busy machine, importing torch takes longer than the usual 10 s.
            *("--launch-timeout", "0"),
            # torch and cuBLAS probe the driver with calls that they expect to fail.
            *("--report-api-errors", "no", *flags),
        ]
        for part in _FOREIGN_KERNELS:
            prefix += ["--kernel-name-exclude", f"kns={part}"]
        # The two tools start from opposite ends, so that each finds half the kernels compiled.
        order = "forward" if tool == "memcheck" else "backward"
        commands = [[*prefix, *_worker("sweep", order, backend)] for backend in BACKENDS]
        if self.rehearsal:
            commands = [_worker("sweep", order, BACKENDS[tool == "racecheck"])]
        # In torch's pool, a write past a tensor's end lands in memory that is validly allocated.
        step = self._step(tool, commands, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        return replace(step, refusal="Device not supported", complaint=r"\w+ SUMMARY: [1-9].*")

    def _training(self) -> Step:
        backends = BACKENDS[:1] if self.rehearsal else BACKENDS
        return self._step("training", [_worker("training", backend) for backend in backends])

    def _two_gpus(self) -> Step:
        command = self._pytest(["tests/train/test_distributed.py"], "reference", 1)
        device = "cpu" if self.rehearsal else "cuda"
        return self._step("two-gpus", [command], FUZZYKERNELS_TEST_PAIR=device, **_FOR_PYTEST)

    def _ensembling(self) -> Step:
        step = self._step("ensembling", [_worker("ensembling", *self.idx_folders[:1])])
        reserved = min(30 if self.rehearsal else _FOR_ENSEMBLING, self.seconds / 5)
        return replace(step, alone=True, reserved=reserved)

    def _benchmarks(self) -> Step:
        step = self._step("benchmarks", [_worker("benchmarks", *self.losses)])
        reserved = min(40 if self.rehearsal else _FOR_BENCHMARKS, self.seconds / 2)
        return replace(step, alone=True, reserved=reserved)


def _worker(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"tools.gpu_check.workers.{name}", *arguments]

"""The steps of the check: their commands, their order and their share of the cores and the time."""

import os
import shutil
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tools.gpu_check import machine
from tools.gpu_check.runner import Step

ROOT = Path(__file__).resolve().parents[2]
REHEARSAL_VARIABLE = "GPU_CHECK_REHEARSAL"
BACKENDS = ("cuda", "triton")

# Under ten minutes, with time to stop the last step and write the results.
SECONDS = 560

# The most valuable first, which is the order in which they start.
NAMES = (
    "parity-triton",
    "doctor",
    "parity-cuda",
    "kernels",
    "benchmarks",
    "gpu-only",
    "foc",
    "graphs",
    "memcheck",
    "ensembling",
    "racecheck",
    "training",
    "parity-reference",
    "two-gpus",
    "whole-steps",
    "studies",
)
_ONLY_IF_NAMED = ("whole-steps", "studies")

# The most of the time that a step may take, where others wait for it or are paused by it.
_BUDGETS = {
    "build": 1 / 2,
    "compile-triton": 1 / 4,
    "parity-triton": 1 / 2,
    "parity-cuda": 1 / 3,
    "kernels": 1 / 10,
    "compile-cache": 1 / 3,
    "benchmarks": 1 / 3,
    "ensembling": 1 / 10,
}
_ENSEMBLING_PART_SECONDS = 15

# They import the checkout, which has no compiled modules, and so need not wait for the build.
_PURE_PYTHON = ("compile-triton", "parity-triton", "compile-cache")
_INTERPRETED_IN_REHEARSAL = ("parity-triton", "doctor", "memcheck", "racecheck")

_PARITY_FILES = ("tests/losses", "tests/test_nn.py", "tests/test_compat.py")
# Whatever other plugins the machine has only slow every worker's start.
_FOR_PYTEST = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
_REHEARSED_TARGETS = {"cuda": "cpu", "triton": "triton-interpreted", "reference": "reference"}
# Parts of the names of torch's and cuBLAS's kernels, which are slow to check and not ours to fix.
_FOREIGN_KERNELS = ("at6native", "gemm", "gemv", "cublas", "cutlass", "nvjet")


def usual(rehearsal: bool) -> list[str]:
    """The steps that run unless others are named."""
    left_out = ["studies"] if rehearsal else [*_ONLY_IF_NAMED]
    left_out += [] if rehearsal or machine.gpu_count() > 1 else ["two-gpus"]
    return [name for name in NAMES if name not in left_out]


@dataclass(frozen=True)
class Plan:
    """Where and how the steps run.

    ``installed`` checks the importable package, with no build. Without ``rationed``, any step may
    take all of the time, and ``ensembling`` runs to its end.
    """

    work: Path
    cores: int
    rehearsal: bool = False
    installed: bool = False
    losses: Collection[str] = ()
    seconds: float = SECONDS
    idx_folders: Sequence[str] = ()
    images: str | None = None
    rationed: bool = True

    def steps(self, chosen: Collection[str]) -> list[Step]:
        """The chosen steps and those that prepare for them, in order."""
        is_timed = "kernels" in chosen or "benchmarks" in chosen
        prepared = {
            "build": not self.installed and any(name not in _PURE_PYTHON for name in chosen),
            "compile-triton": is_timed,
            "compile-cache": "benchmarks" in chosen,
        }
        steps = [
            self._build(),
            self._compile("compile-triton", "triton", 1 / 4),
            self._parity("triton", 1 / 2),
            self._step("doctor", [_worker("doctor", *self._expected_site())]),
            self._parity("cuda", 3 / 16),
            _after(self._timing("kernels", "ours"), "compile-triton"),
            # Until the kernels are timed, the cores are better spent on the build.
            _after(self._compile("compile-cache", "peers", 1 / 2), "kernels"),
            # Its pause is long enough for the parity suite's pairs of processes to time out.
            _after(self._timing("benchmarks", "all"), *_PURE_PYTHON, "parity-cuda"),
            self._on_both_backends("gpu-only", "tests/backends/test_on_gpu.py"),
            self._step("foc", [_worker("foc", *filter(None, [self.images]))]),
            self._on_both_backends("graphs", "tests/train/steps/test_on_gpu.py"),
            self._sanitizer("memcheck", "--destroy-on-device-error", "kernel"),
            _after(self._ensembling(), "kernels"),
            self._sanitizer("racecheck"),
            self._training(),
            _after(self._parity("reference", 1 / 8), "benchmarks"),
            _after(self._two_gpus(), "benchmarks"),
            self._last("whole-steps", _worker("whole_steps")),
            self._last("studies", _worker("studies", *self.idx_folders)),
        ]
        return [step for step in steps if prepared.get(step.name, step.name in chosen)]

    @property
    def _site(self) -> Path:
        return self.work / "site"

    def _expected_site(self) -> list[str]:
        return [] if self.installed else [str(self._site)]

    def _budget(self, name: str) -> float:
        return self.seconds * (_BUDGETS.get(name, 1) if self.rationed else 1)

    def _share(self, of_cores: float) -> int:
        return 1 if self.rehearsal else max(round(of_cores * min(self.cores, 16)), 1)

    def _variables(self, *paths: Path) -> dict[str, str]:
        inherited = [os.environ["PYTHONPATH"]] if os.environ.get("PYTHONPATH") else []
        variables = {
            "PYTHONPATH": os.pathsep.join([*map(str, paths), str(ROOT), *inherited]),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "",
            "OMP_NUM_THREADS": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(self.work / "inductor"),
            "TRITON_CACHE_DIR": str(self.work / "triton"),
            "TRITON_INTERPRET": "0",
            REHEARSAL_VARIABLE: "1" if self.rehearsal else "",
        }
        if not machine.has_bytecode("torch"):  # or each of 70 processes would compile it again
            variables["PYTHONPYCACHEPREFIX"] = str(self.work / "bytecode")
        return variables | ({"CUDA_VISIBLE_DEVICES": ""} if self.rehearsal else {})

    def _step(self, name: str, commands: list[list[str]], cores: int = 0, **variables: str) -> Step:
        """``cores`` is one for each command, unless it is given."""
        step = Step(name, commands, self._budget(name), cores=cores or len(commands))
        if self.rehearsal and name in _INTERPRETED_IN_REHEARSAL:
            variables["TRITON_INTERPRET"] = "1"
        if self.installed or name in _PURE_PYTHON:
            return replace(step, variables=self._variables() | variables)
        variables = self._variables(self._site) | variables
        return replace(step, variables=variables, after=["build"], obstacle=self._unbuilt)

    def _unbuilt(self) -> str | None:
        return None if self._site.exists() else "the package was not built"

    def _build(self) -> Step:
        def clear() -> None:
            shutil.rmtree(self._site, ignore_errors=True)

        command = _worker("build", str(self._site), str(self.work / "cmake"))
        # Its compilers take every core at first, but soon only the longest files are left.
        step = Step("build", [command], self._budget("build"), cores=self._share(1 / 4))
        return replace(step, variables=self._variables(), obstacle=clear)

    def _compile(self, name: str, what: str, of_cores: float) -> Step:
        parts = self._share(of_cores)
        shards = [(str(part), str(parts)) for part in range(parts)]
        commands = [_worker("compile_cache", what, *shard, *self.losses) for shard in shards]
        return self._step(name, commands)

    def _timing(self, name: str, contenders: str) -> Step:
        step = self._step(name, [_worker("benchmarks", contenders, *self.losses)])
        return replace(step, alone=True)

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
        workers = self._share(of_cores)
        command = self._pytest(_PARITY_FILES, target, workers)
        command += ["--sample=40"] if self.rehearsal else []
        return self._step(f"parity-{backend}", [command], workers, **_FOR_PYTEST)

    def _on_both_backends(self, name: str, file: str) -> Step:
        # A command each, as pytest refuses to start if one of its targets is missing.
        shares = {"cpu": 0.0} if self.rehearsal else {"cuda-gpu": 1 / 16, "triton-gpu": 1 / 8}
        workers = {target: self._share(share) for target, share in shares.items()}
        commands = [self._pytest([file], target, count) for target, count in workers.items()]
        return self._step(name, commands, sum(workers.values()), **_FOR_PYTEST)

    def _sanitizer(self, tool: str, *flags: str) -> Step:
        program = machine.cuda_program("compute-sanitizer")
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
        order, parts = "forward" if tool == "memcheck" else "backward", self._share(1 / 8)
        commands = [
            [*prefix, *_worker("sweep", order, backend, str(part), str(parts))]
            for backend in BACKENDS
            for part in range(parts)
        ]
        if self.rehearsal:
            commands = [_worker("sweep", order, BACKENDS[tool == "racecheck"], "0", "41")]
        # In torch's pool, a write past a tensor's end lands in memory that is validly allocated.
        step = self._step(tool, commands, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        return replace(step, refusal="Device not supported", complaint=r"\w+ SUMMARY: [1-9].*")

    def _training(self) -> Step:
        backends = BACKENDS[:1] if self.rehearsal else BACKENDS
        return self._step("training", [_worker("training", backend) for backend in backends])

    def _two_gpus(self) -> Step:
        command = self._pytest(["tests/train/distributed/test_distributed.py"], "reference", 1)
        device = "cpu" if self.rehearsal else "cuda"
        return self._step("two-gpus", [command], 2, FUZZYKERNELS_TEST_PAIR=device, **_FOR_PYTEST)

    def _ensembling(self) -> Step:
        seconds = _ENSEMBLING_PART_SECONDS if self.rationed else self.seconds
        command = _worker("ensembling", str(seconds), *self.idx_folders[:1])
        return replace(self._step("ensembling", [command]), alone=True)

    def _last(self, name: str, command: list[str]) -> Step:
        """A step that is too long to pause the others for."""
        step = replace(self._step(name, [command]), alone=True)
        return _after(step, *NAMES[: NAMES.index(name)])


def _after(step: Step, *names: str) -> Step:
    return replace(step, after=[*step.after, *names])


def _worker(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"tools.gpu_check.workers.{name}", *arguments]

"""From a launch's counts to its figures and its time on an H100."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tools.gpu_model.recording import TorchOperation
from tools.gpu_model.sass import Instruction
from tools.gpu_model.threads import WARP, Launch
from tools.gpu_model.tracer import Trace

Figures = dict[str, Any]

MULTIPROCESSORS, SCHEDULERS = 132, 4
# The rates are for a microsecond.
BYTES = 3.0e6
CYCLES = 1.05e6 / (MULTIPROCESSORS * SCHEDULERS)
ISSUE_SHARE = 0.7
# Assumed, not from a data sheet: cuBLAS at 75% of float32's peak, and so on.
TORCH_FLOPS = 50e6
TENSOR_FLOPS = 300e6  # TF32; 16-bit factors go twice as fast
LAUNCH_US = 2.0
DEPENDENT_CYCLES = 3  # from one instruction of a warp to its next
DRAM_CYCLES, L2_CYCLES, CACHED_BYTES = 600, 300, 10e6
HARDWARE = (
    f"H100 SXM: {MULTIPROCESSORS} SMs, {BYTES / 1e6} TB/s, 1.05e12 warp instructions/s at "
    f"{ISSUE_SHARE:.0%} issue, {LAUNCH_US:g} us a launch, "
    f"torch's float32 products at {TORCH_FLOPS / 1e6:g} TFLOP/s"
)

# A multiprocessor does 16 of these a cycle.
_SPECIAL = ("MUFU", "F2F", "F2I", "I2F", "FRND")
_TENSOR = ("HMMA", "HGMMA")


def resident_blocks(launch: Launch) -> int:
    """On one multiprocessor. Each scheduler has 16,384 registers, given out 256 at a time."""
    warps = launch.threads // WARP
    by_registers = SCHEDULERS * (16384 // (256 * math.ceil(launch.kernel.registers / 8))) // warps
    by_shared = (228 << 10) // (128 * math.ceil(launch.shared_bytes / 128))
    return max(min(32, 64 // warps, by_registers, by_shared), 1)


def _tensor_flops(i: Instruction) -> float:
    """Of one warp, as TF32."""
    if i.opcode == "HGMMA":
        size = math.prod(map(int, i.modifiers[0].split("x"))) / 4
    else:
        size = 16 * 8 * int(i.modifiers[0][3:])
    return size * (2 if "TF32" in i else 1)


def _time(trace: Trace, figures: Figures) -> tuple[float, str]:
    """Each wave of resident blocks takes as long as its slowest resource."""
    launch, opcodes = trace.launch, figures["opcodes"]
    blocks, warps = launch.blocks, launch.blocks * launch.threads // WARP
    counted = zip(launch.kernel.code, trace.executed, strict=True)
    flops = sum(_tensor_flops(i) * count for i, count in counted if i.opcode in _TENSOR)
    cycles = {
        "issue": figures["instructions"] / (SCHEDULERS * ISSUE_SHARE),
        "shared": trace.memory.counts["shared_cycles"],
        "special": 2 * sum(n for name, n in opcodes.items() if name.split(".")[0] in _SPECIAL),
        "tensor": flops / TENSOR_FLOPS * MULTIPROCESSORS * CYCLES,
    }
    round_trip = L2_CYCLES if figures["bytes"] < CACHED_BYTES else DRAM_CYCLES
    usual = DEPENDENT_CYCLES * figures["instructions"] + round_trip * trace.round_trips
    slowest = DEPENDENT_CYCLES * trace.longest + round_trip * trace.most_round_trips
    spent: dict[str, float] = dict.fromkeys((*cycles, "memory", "latency"), 0.0)
    for first in range(0, blocks, figures["slots"]):
        wave = min(figures["slots"], blocks - first)
        share_of_busiest = math.ceil(wave / MULTIPROCESSORS) / blocks
        times = {name: count * share_of_busiest / CYCLES for name, count in cycles.items()}
        times["memory"] = figures["bytes"] * wave / blocks / BYTES
        times["latency"] = (usual / warps if first else slowest) / CYCLES
        spent[max(times, key=times.__getitem__)] += max(times.values())
    return LAUNCH_US + sum(spent.values()), max(spent, key=spent.__getitem__)


def launch_figures(trace: Trace | TorchOperation) -> Figures:
    if isinstance(trace, TorchOperation):
        rate = 2 * TENSOR_FLOPS if trace.is_narrow else TORCH_FLOPS
        memory, product = trace.bytes / BYTES, trace.flops / rate
        return {
            "kernel": trace.name,
            "predicted_us": LAUNCH_US + max(memory, product),
            "limit": "memory" if memory > product else "flops",
            "bytes": trace.bytes,
        }
    launch, kernel = trace.launch, trace.launch.kernel
    opcodes: Counter[str] = Counter()
    for i, count in zip(kernel.code, trace.executed, strict=True):
        is_move = i.opcode == "IMAD" and "MOV" in i
        is_sized = i.opcode[:2] in ("LD", "ST") and i.access_bytes != 4
        opcodes[i.opcode + ".MOV" * is_move + f".{8 * i.access_bytes}" * is_sized] += round(count)
    figures = {
        "kernel": kernel.name,
        "blocks": launch.blocks,
        "slots": MULTIPROCESSORS * resident_blocks(launch),
        "threads": launch.threads,
        "registers": kernel.registers,
        "shared_bytes": launch.shared_bytes,
        "spilled_bytes": kernel.stack_bytes,
        "instructions": opcodes.total(),
        "bytes": round(trace.memory.dram_bytes()),
        "widest_load": trace.memory.widest["load"],
        "widest_store": trace.memory.widest["store"],
        "tensor_cores": any(opcodes[name] for name in _TENSOR),
        "opcodes": dict((+opcodes).most_common()),
        **{name: float(count) for name, count in trace.memory.counts.items()},
    }
    figures["predicted_us"], figures["limit"] = _time(trace, figures)
    return figures | _ratios([figures])


def _ratios(launches: Sequence[Figures]) -> Figures:
    def ratio(above: str, below: str, scale: int = 1) -> float | None:
        top, bottom = (sum(each.get(name, 0) for each in launches) for name in (above, below))
        return scale * top / bottom if bottom else None

    return {
        "instructions_per_byte": ratio("instructions", "bytes", WARP),
        "sector_share": ratio("used_bytes", "sector_bytes"),
        "conflicts_per_access": ratio("bank_conflicts", "shared_passes"),
    }


def step_figures(launches: Sequence[Figures], least_bytes: int) -> Figures:
    """Blocks are those of the slowest launch."""
    ours = [each for each in launches if "opcodes" in each]
    slowest = max(ours, key=lambda each: each["predicted_us"])
    moved = sum(each["bytes"] for each in launches)
    return {
        "predicted_us": sum(each["predicted_us"] for each in launches),
        "launches": len(launches),
        "instructions": sum(each["instructions"] for each in ours),
        "bytes": moved,
        "least_bytes": least_bytes,
        "bytes_over_least": moved / least_bytes,
        **_ratios(ours),
        "tensor_cores": any(each["tensor_cores"] for each in ours),
        "spilled_bytes": max(each["spilled_bytes"] for each in ours),
        **{name: slowest[name] for name in ("blocks", "slots", "limit")},
    }

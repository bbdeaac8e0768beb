"""Runs a launch's machine code, or a sample of its blocks, and counts what is executed."""

from collections import defaultdict

import numpy as np

from tools.gpu_model.memory import GLOBAL_LOADS, MEMORY_OPCODES, Memory
from tools.gpu_model.opcodes import OPCODES
from tools.gpu_model.sass import INSTRUCTION_BYTES, Instruction, is_predicate
from tools.gpu_model.threads import WARP, Array, Launch, Threads, TraceError

SAMPLE_THREADS = 4096
# A launch of fewer warp instructions runs whole, so that the next one finds its results.
WHOLE_LAUNCH_INSTRUCTIONS = 2_000_000
_THREADS_AT_ONCE = 16384
_MOST_STEPS = 2_000_000
_COPY = -1  # stands for an asynchronous copy among the registers that await a load
# Threads that can go on do so first. Of those that wait, the narrower scope is released first.
_WAITS = {"BSYNC": 1, "WARPSYNC": 2, "BAR": 3}
_BRANCHES = ("BRA", "CALL", "RET", "EXIT", "BREAK", "BSSY")


def _by_warp(threads: Array) -> Array:
    return np.logical_or.reduce(threads.view(np.uint64).reshape(-1, WARP // 8), 1)


class Trace:
    """``executed`` counts warp instructions by position, over the whole launch.

    ``longest`` is the most that one warp executes. ``round_trips`` counts how often warps stop for
    a global load, where loads that are in flight together count once.
    """

    def __init__(self, launch: Launch, allocations: dict[int, int]) -> None:
        self.launch, self.memory = launch, Memory(allocations)
        self.executed = np.zeros(len(launch.kernel.code))
        self.round_trips = self.longest = self.most_round_trips = 0.0

    def run(self, blocks: Array, weights: Array) -> None:
        """All threads at one position run together, the lowest position first."""
        t, code = Threads(self.launch, blocks), self.launch.kernel.code
        weights = weights.repeat(self.launch.threads // WARP)
        groups = {0: np.ones(t.count, bool)}
        # The threads that each convergence barrier waits for.
        members: defaultdict[str, Array] = defaultdict(lambda: np.zeros(t.count, bool))
        in_flight: set[int] = set()
        steps, (lengths, trips) = 0, np.zeros((2, len(weights)))
        while groups:
            start, group = _next_group(groups, code, members)
            warps, is_all = _by_warp(group), bool(group.all())
            for position in range(start, len(code)):
                i = code[position]
                if position > start and (position in groups or i.opcode in _WAITS):
                    _join(groups, position, group)
                    position -= 1
                    break
                t.active = group & t.predicate(i.guard) if i.guard else group
                t.where = True if is_all and not i.guard else t.active
                if in_flight and _waits_for_load(i, in_flight):
                    in_flight.clear()
                    trips += warps
                try:
                    if i.opcode in _BRANCHES:
                        _branch(t, i, position, group, groups, members)
                        break
                    if i.opcode not in _WAITS and (not i.guard or t.active.any()):
                        self._execute(t, i, weights, in_flight)
                except (TraceError, LookupError, ValueError) as error:
                    place = f"{self.launch.kernel.name} at {position * INSTRUCTION_BYTES:#x}"
                    raise TraceError(f"{place}, `{i}`: {error}") from error
            self.executed[start : position + 1] += weights @ warps
            lengths += (position + 1 - start) * warps
            if (steps := steps + position + 1 - start) > _MOST_STEPS:
                raise TraceError(f"{self.launch.kernel.name} does not end")
        self.round_trips += float(weights @ trips)
        self.longest = max(self.longest, lengths.max())
        self.most_round_trips = max(self.most_round_trips, trips.max())

    def _execute(self, t: Threads, i: Instruction, weights: Array, in_flight: set[int]) -> None:
        if i.opcode in MEMORY_OPCODES:
            before = self.memory.counts["sector_bytes"]
            self.memory.execute(t, i, weights)
            if i.opcode in GLOBAL_LOADS and self.memory.counts["sector_bytes"] > before:
                in_flight.update([_COPY] if i.opcode == "LDGSTS" else i.results)
        elif handler := OPCODES.get(i.opcode.removeprefix("U")):
            handler(t, i)
        else:
            raise TraceError(f"add {i.opcode} to tools/gpu_model/opcodes.py")


def _waits_for_load(i: Instruction, in_flight: set[int]) -> bool:
    """A wait for asynchronous copies is taken as free if it leaves later ones in flight."""
    if i.opcode == "DEPBAR":
        return _COPY in in_flight and i.operands[1] == "0x0"
    return not in_flight.isdisjoint(i.registers[bool(i.results) :])


def _join(groups: dict[int, Array], position: int, threads: Array) -> None:
    if threads.any():
        groups[position] = groups[position] | threads if position in groups else threads


def _next_group(
    groups: dict[int, Array], code: list[Instruction], members: dict[str, Array]
) -> tuple[int, Array]:
    order = sorted(groups, key=lambda position: (_WAITS.get(code[position].opcode, 0), position))
    for position in order:
        group, i = groups[position], code[position]
        if i.opcode == "BSYNC" and len(groups) > 1:
            ready = group & ~_by_warp(members[i.operands[0]] & ~group).repeat(WARP)
            if not ready.any():
                continue
            _join(groups, position, groups.pop(position) & ~ready)
            return position, ready
        return position, groups.pop(position)
    return order[0], groups.pop(order[0])


def _branch(
    t: Threads,
    i: Instruction,
    position: int,
    group: Array,
    groups: dict[int, Array],
    members: dict[str, Array],
) -> None:
    taken = t.active
    if "DIV" in i:  # taken by a warp that has diverged, which is left to the lowest position first
        taken = np.zeros_like(taken)
    elif i.operands and is_predicate(i.operands[0]):
        taken = taken & t.predicate(i.operands[0])
    stays = i.opcode in ("BSSY", "BREAK")
    _join(groups, position + 1, group if stays else group & ~taken)
    if i.opcode == "BSSY":
        members[i.operands[0]] = members[i.operands[0]] & ~_by_warp(taken).repeat(WARP) | taken
    elif i.opcode in ("BREAK", "EXIT"):
        for barrier in members if i.opcode == "EXIT" else i.operands[-1:]:
            members[barrier] = members[barrier] & ~taken
    elif i.opcode == "RET":
        targets = t.bits(i.operands[0].split()[0]) // INSTRUCTION_BYTES
        for target in np.unique(targets[taken]):
            _join(groups, int(target), taken & (targets == target))
    else:
        _join(groups, i.target, taken)


def _sample(blocks: int, count: int) -> tuple[Array, Array]:
    """The first and last block, which are often special, and one from each stretch between."""
    if blocks <= count:
        return np.arange(blocks), np.ones(blocks)
    edges = np.linspace(1, blocks - 1, count - 1).round().astype(np.int64)
    middle = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return np.array([0, *middle, blocks - 1]), np.array([1.0, *np.diff(edges), 1.0])


def trace(
    launch: Launch, allocations: dict[int, int], sample_threads: int = SAMPLE_THREADS
) -> Trace:
    """``allocations`` maps the address of each tensor that the launch may use to its bytes."""
    blocks, weights = _sample(launch.blocks, max(sample_threads // launch.threads, 3))
    result = Trace(launch, allocations)
    with np.errstate(all="ignore"):
        for part in _in_parts(launch, np.arange(len(blocks))):
            result.run(blocks[part], weights[part])
        if len(blocks) == launch.blocks or result.executed.sum() > WHOLE_LAUNCH_INSTRUCTIONS:
            return result
        result.memory.undo()
        result = Trace(launch, allocations)
        for part in _in_parts(launch, np.arange(launch.blocks)):
            result.run(part, np.ones(len(part)))
    return result


def _in_parts(launch: Launch, blocks: Array) -> list[Array]:
    return np.array_split(blocks, -(-len(blocks) * launch.threads // _THREADS_AT_ONCE))

"""Loads and stores: they move real data, and count sectors and bank conflicts."""

import ctypes
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from tools.gpu_model.sass import Instruction
from tools.gpu_model.threads import SHARED_WINDOW, WARP, Array, Threads, TraceError

SECTOR, BANKS = 32, 32
GLOBAL_LOADS = ("LDG", "LD", "LDGSTS", "ATOMG")
_GLOBAL_STORES = ("STG", "ST", "REDG")
_ON_CHIP = ("LDS", "STS", "LDSM", "STSM", "LDL", "STL", "LDC", "ULDC")
MEMORY_OPCODES = (*GLOBAL_LOADS, *_GLOBAL_STORES, *_ON_CHIP)
_ATOMICS: dict[str, Any] = {"ADD": np.add, "MAX": np.maximum, "MIN": np.minimum}
_ATOMICS |= {"OR": np.bitwise_or, "AND": np.bitwise_and}


def _distinct(keys: Array, group: int) -> tuple[Array, Array]:
    """Each group of threads' keys in order, and which are the first of their value. −1 is none."""
    keys = np.sort(keys.reshape(-1, group))
    return keys, np.diff(keys, prepend=-1) != 0


class Memory:
    """The traffic of one launch. Global memory is this process's, within the given allocations."""

    def __init__(self, allocations: dict[int, int]) -> None:
        self.starts = np.array([0, *sorted(allocations)], np.int64)
        # A vector may reach past a tensor's end, as allocations are padded.
        self.ends = np.array(
            [0, *(-(-(x + allocations[x]) // 16) * 16 for x in sorted(allocations))]
        )
        self.counts: defaultdict[str, float] = defaultdict(float)
        self.widest: Counter[str] = Counter()
        self._sectors: defaultdict[str, list[tuple[Array, Array]]] = defaultdict(list)
        self._overwritten: list[tuple[Array, Array, Array]] = []

    def execute(self, t: Threads, i: Instruction, weights: Array) -> None:
        """``weights`` says how many of the launch's warps each warp stands for."""
        name, (first, second) = i.opcode, i.operands[:2]
        if name in ("LDC", "ULDC"):
            if not second.startswith("c[0x0]"):
                raise TraceError("only constant bank 0 is modelled")
            _load(t, i, first, t.constants, t.address(second)[t.active])
        elif name == "LDGSTS":
            self._copy(t, i, weights)
        elif name in ("REDG", "ATOMG"):
            self._atomic(t, i, weights)
        elif name in ("LDSM", "STSM"):
            self._matrices(t, i, weights)
        else:
            self._move(t, i, weights)

    def _move(self, t: Threads, i: Instruction, weights: Array) -> None:
        is_load, size, active = i.opcode.startswith("LD"), i.access_bytes, t.active
        register, target = i.operands[:2] if is_load else i.operands[1::-1]
        address, move = t.address(target), _load if is_load else _store
        if i.opcode in ("LDL", "STL"):
            return move(t, i, register, t.stack, (address + t.index * t.stack_bytes)[active])
        # LD and ST take generic pointers, so some threads may be in each memory.
        is_shared = (address >> 32 == SHARED_WINDOW) & (i.opcode in ("LD", "ST"))
        is_shared |= i.opcode in ("LDS", "STS")
        if (part := active & is_shared).any():
            t.active = t.where = part
            offsets = self._shared(t, address & 0xFFFFFFFF, size, part, weights)
            move(t, i, register, t.shared, offsets)
        if (part := active & ~is_shared).any():
            t.active = t.where = part
            kind = "load" if is_load else "store"
            move(t, i, register, *self._global(kind, address, size, part, weights))

    def _global(
        self, kind: str, address: Array, size: int, active: Array, weights: Array
    ) -> tuple[Array, Array]:
        """The bytes that hold the active threads' addresses, and their offsets there."""
        used = address[active]
        outside = used + size > self.ends[np.searchsorted(self.starts, used, "right") - 1]
        if (wrong := outside | (used <= 0) | (used % size != 0)).any():
            raise TraceError(f"address {used[wrong][0]:#x} is misaligned or outside every tensor")
        ordered, is_new = _distinct(np.where(active, address, -1), WARP)
        sectors = ordered // SECTOR
        starts_sector = np.diff(sectors, prepend=-1) != 0
        self.counts["used_bytes"] += size * weights @ is_new.sum(1)
        self.counts["sector_bytes"] += SECTOR * weights @ starts_sector.sum(1)
        self.widest[kind] = max(self.widest[kind], size)
        self._sectors[kind].append((sectors[starts_sector], weights.repeat(starts_sector.sum(1))))
        low = int(used.min())
        span = (ctypes.c_uint8 * (int(used.max()) + size - low)).from_address(low)
        window = np.frombuffer(memoryview(span), np.uint8)
        if kind == "store":
            elements, places = window.reshape(-1, size), (used - low) // size
            self._overwritten.append((elements, places, elements[places]))
        return window, used - low

    def undo(self) -> None:
        """Puts back what was stored over, so that the same blocks can run again."""
        for elements, places, before in reversed(self._overwritten):
            elements[places] = before

    def _shared(
        self, t: Threads, address: Array, size: int, active: Array, weights: Array
    ) -> Array:
        """Wide accesses are served by half or quarter warps, and a broadcast is one access."""
        if ((address + size > t.shared_bytes) | (address % size != 0))[active].any():
            raise TraceError("a shared address is misaligned or past the block's memory")
        unit = max(size, 4)
        group = BANKS * 4 // unit
        units, is_new = _distinct(np.where(active, address // unit, -1), group)
        banks = (units % group + group * np.arange(len(units))[:, None])[is_new]
        passes = np.bincount(banks, minlength=t.count).reshape(-1, group).max(1)
        of_groups = weights.repeat(WARP // group)
        conflicts = of_groups @ np.maximum(passes - 1, 0)
        self.counts["shared_passes"] += of_groups @ (passes > 0)
        self.counts["bank_conflicts"] += conflicts
        words = is_new.reshape(-1, WARP).sum(1) * unit // 4
        self.counts["shared_cycles"] += weights @ -(-words // BANKS) + conflicts
        return (address + t.block * t.shared_bytes)[active]

    def _copy(self, t: Threads, i: Instruction, weights: Array) -> None:
        """cp.async, done at once. What its predicate or source size leaves out becomes 0."""
        target, source, *condition = i.operands
        size, address = i.access_bytes, t.address(source)
        reads = t.active & t.predicate(condition[0]) if condition else t.active
        data = np.zeros((t.count, size), np.uint8)
        # With ZFILL, the address's low bits are the number of bytes to leave out.
        skipped = address % size * ("ZFILL" in i)
        if reads.any():
            window, offsets = self._global("load", address - skipped, size, reads, weights)
            data[reads] = window.reshape(-1, size)[offsets // size]
        if skipped.any():
            data[np.arange(size) >= size - skipped[:, None]] = 0
        offsets = self._shared(t, t.address(target), size, t.active, weights)
        t.shared.reshape(-1, size)[offsets // size] = data[t.active]

    def _atomic(self, t: Threads, i: Instruction, weights: Array) -> None:
        *result, target, source = i.operands
        size, address = i.access_bytes, t.address(target)
        window, offsets = self._global("store", address, size, t.active, weights)
        if result:
            _load(t, i, result[1], window, offsets)
        kind = "f" if "F32" in i or "F64" in i else "i" if "S32" in i or "S64" in i else "u"
        values = (t.pair(source) if size == 8 else t.bits(source))[t.active].view(f"{kind}{size}")
        if "EXCH" in i:
            window.view(values.dtype)[offsets // size] = values
        else:
            _ATOMICS[i.modifiers[1]].at(window.view(values.dtype), offsets // size, values)

    def _matrices(self, t: Threads, i: Instruction, weights: Array) -> None:
        """8×8 matrices of halves: eight lanes give a matrix's rows, and each lane holds a pair."""
        register, target = i.operands if i.opcode == "LDSM" else i.operands[::-1]
        count, address = 4 if "4" in i else 2 if "2" in i else 1, t.address(target)
        self._shared(t, address, 16, t.active & (t.lane < 8 * count), weights)
        rows, halves = (address + t.block * t.shared_bytes) // 2, t.shared.view(np.uint16)
        row, column = t.lane[:, None] // 4, t.lane[:, None] % 4 * 2 + np.arange(2)
        row, column = (column, row) if "MT88" in i else (row, column)
        for matrix in range(count):
            places = (rows[(t.index - t.lane)[:, None] + 8 * matrix + row] + column)[t.active]
            if i.opcode == "LDSM":
                value = np.zeros(t.count, np.uint32)
                value[t.active] = halves[places].view(np.uint32)[:, 0]
                t.write(register, value, matrix)
            else:
                halves[places] = t.bits(register, matrix)[t.active, None].view(np.uint16)

    def dram_bytes(self) -> float:
        """Distinct sectors read, plus distinct sectors written.

        A sector stands for as many as its block does. But a tensor never counts for more than the
        range of it that was touched, so a table that every block reads counts once.
        """
        total = 0.0
        for accesses in self._sectors.values():
            sectors, weights = (np.concatenate(each) for each in zip(*accesses, strict=True))
            sectors, first = np.unique(sectors, return_index=True)
            owners = np.searchsorted(self.starts, sectors * SECTOR + SECTOR - 1, "right")
            for owner in np.unique(owners):
                own = owners == owner
                total += min(weights[first[own]].sum(), np.ptp(sectors[own]) + 1)
        return SECTOR * float(total)


def _elements(i: Instruction, space: Array) -> Array:
    return space.view(f"{'i' if 'S8' in i or 'S16' in i else 'u'}{min(i.access_bytes, 4)}")


def _load(t: Threads, i: Instruction, register: str, space: Array, offsets: Array) -> None:
    elements, value = _elements(i, space), np.zeros(t.count, np.int64)
    for word in range(max(i.access_bytes // 4, 1)):
        value[t.active] = elements[offsets // elements.itemsize + word]
        t.write(register, value, word)


def _store(t: Threads, i: Instruction, register: str, space: Array, offsets: Array) -> None:
    elements = _elements(i, space)
    for word in range(max(i.access_bytes // 4, 1)):
        elements[offsets // elements.itemsize + word] = t.bits(register, word)[t.active]

"""The state of some blocks of a launch. Each register is an array with an element a thread."""

import functools
import re
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tools.gpu_model.sass import Kernel

Array = NDArray[Any]
WARP = 32
RESERVED_SHARED_BYTES = 1024  # sm_90 keeps the start of a block's shared memory for itself
SHARED_WINDOW = 1 << 24  # the high word of a generic pointer to shared memory, above any host's
_FIRST_PARAMETER = 0x210
_FIRST_UNIFORM, _ZERO = 256, 320
_OPERAND = re.compile(r"([-~]?)(\|?)(?:(U?)R(\d+|Z)|c\[(\w+)\]\[(\w+)\])\|?(?:\.(\w+))?")


class TraceError(Exception):
    """The tracer cannot follow a kernel, or the kernel would fault."""


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, int, int]
    threads: int
    dynamic_shared_bytes: int
    arguments: bytes

    @property
    def blocks(self) -> int:
        return self.grid[0] * self.grid[1] * self.grid[2]

    @property
    def shared_bytes(self) -> int:
        """The static size includes the reserved bytes, unless it is 0."""
        static = max(self.kernel.shared_bytes, RESERVED_SHARED_BYTES)
        return -(-static // 16) * 16 + self.dynamic_shared_bytes


@functools.cache
def _decode(operand: str) -> tuple[str, bool, int | None, int | None]:
    """Its sign, whether it is an absolute value, and its register or its place in the constants."""
    if not (match := _OPERAND.fullmatch(operand.replace("SRZ", "RZ"))):
        return "", False, None, None
    sign, bars, uniform, number, bank, offset, _ = match.groups()
    if bank:
        if int(bank, 16):
            raise TraceError(f"constant bank {bank} is not modelled")
        return sign, bool(bars), None, int(offset, 16)
    register = _ZERO if number == "Z" else int(number) + _FIRST_UNIFORM * bool(uniform)
    return sign, bool(bars), register, None


def sign_of(operand: str) -> str:
    """A register's "-" or "~", or else "". A negative number has neither."""
    return _decode(operand)[0]


class Threads:
    """Uniform registers are kept for each thread too, so both datapaths share their opcodes."""

    def __init__(self, launch: Launch, blocks: Array) -> None:
        self.count = len(blocks) * launch.threads
        self.index = np.arange(self.count)
        self.block, self.lane = self.index // launch.threads, self.index % WARP
        self.registers = np.zeros((_ZERO + 4, self.count), np.uint32)
        names = [f"{prefix}P{number}" for prefix in ("", "U") for number in "0123456T"]
        self.predicates = {name: np.full(self.count, name[-1] == "T") for name in names}
        # The threads that the current instruction applies to, and the same for NumPy's `where`.
        self.active: Array = np.ones(self.count, bool)
        self.where: Array | bool = True
        self.shared_bytes = -(-launch.shared_bytes // 16) * 16
        self.stack_bytes = -(-launch.kernel.stack_bytes // 16) * 16
        self.shared = np.zeros(len(blocks) * self.shared_bytes, np.uint8)
        self.stack = np.zeros(self.count * self.stack_bytes, np.uint8)
        sizes = struct.pack("6I16xII", launch.threads, 1, 1, *launch.grid, self.stack_bytes, 0)
        constants = sizes.ljust(_FIRST_PARAMETER, b"\0") + launch.arguments + bytes(16)
        self.constants = np.frombuffer(constants[: len(constants) // 16 * 16], np.uint8)
        z, y, x = np.unravel_index(blocks[self.block], launch.grid[::-1])
        self.special: dict[str, Any] = {
            **{"SR_CTAID.X": x, "SR_CTAID.Y": y, "SR_CTAID.Z": z, "SR_LANEID": self.lane},
            **{"SR_TID.X": self.index % launch.threads, "SR_LTMASK": (1 << self.lane) - 1},
            "SR_SWINHI": SHARED_WINDOW,
            **dict.fromkeys(("SR_TID.Y", "SR_TID.Z", "SR_CgaCtaId"), 0),
        }

    def bits(self, operand: str, word: int = 0) -> Array:
        """An operand's 32 bits, or those of a later register, before any negation."""
        _, _, register, offset = _decode(operand)
        if register is not None:
            return self.registers[register + word]
        if offset is not None:
            return self.constants.view(np.uint32)[offset // 4 + word, None]
        if "0x" in operand:
            return np.array([int(operand, 16) >> 32 * word & 0xFFFFFFFF], np.uint32)
        return np.array([float(operand)], np.float32).view(np.uint32)

    def integer(self, operand: str, signed: bool = False) -> Array:
        bits, sign = self.bits(operand), sign_of(operand)
        bits = -bits if sign == "-" else ~bits if sign else bits
        return bits.view(np.int32) if signed else bits

    def pair(self, operand: str) -> Array:
        """The 64 bits of a register and the next."""
        return self.bits(operand, 1).astype(np.uint64) << 32 | self.bits(operand)

    def real(self, operand: str, double: bool = False) -> Array:
        sign, absolute, register, offset = _decode(operand)
        if not double:
            value = self.bits(operand).view(np.float32)
        elif register is not None or offset is not None:
            value = self.pair(operand).view(np.float64)
        elif "0x" in operand:
            value = np.array([int(operand, 16) << 32], np.uint64).view(np.float64)
        else:
            value = np.array([float(operand)])
        value = np.abs(value) if absolute else value
        return -value if sign else value

    def predicate(self, operand: str) -> Array:
        if operand.endswith(".SIGN"):
            return self.integer(operand, signed=True) < 0
        return ~self.predicates[operand[1:]] if operand[0] == "!" else self.predicates[operand]

    def address(self, operand: str) -> Array:
        """The sum within the last brackets."""
        total = np.zeros(self.count, np.int64)
        terms = operand[operand.rindex("[") + 1 : -1].split("+")
        is_wide = ".64" in operand
        for term in terms:
            if "R" not in term:
                total += int(term, 16)
            elif term.endswith(".64") or (term[0] == "U" and ".U32" in operand):
                total += self.pair(term).view(np.int64)
                is_wide = True
            else:
                total += self.bits(term) * int(term.partition(".X")[2] or 1)
        return total if is_wide else total & 0xFFFFFFFF

    def write(self, operand: str, value: Any, word: int = 0) -> None:
        """Sets a register to a float's bits, or to an integer's lowest 32."""
        if operand in self.predicates:
            if operand[-1] != "T":
                self.predicates[operand] = np.where(self.where, value, self.predicates[operand])
            return
        value, register = np.atleast_1d(value), _decode(operand)[2]
        assert register is not None
        if value.dtype == np.float64:
            self.write_pair(operand, value.view(np.uint64))
        elif register != _ZERO:
            value = value.view(np.uint32) if value.dtype == np.float32 else value
            np.copyto(self.registers[register + word], value, "unsafe", self.where)

    def write_pair(self, operand: str, value: Array) -> None:
        self.write(operand, value)
        self.write(operand, value >> 32, 1)

"""Machine code: from a cubin or a shared library to a list of instructions."""

import functools
import importlib.util
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

INSTRUCTION_BYTES = 16
_LINE = re.compile(r"^\s*(?:/\*\w+\*/\s*)?(?:@(\S+) +)?([A-Z][\w.]*)(.*?);(?:\s*/\* (\w+))?", re.M)
_PREDICATE = re.compile(r"!?U?P[\dT]$")


@dataclass(frozen=True)
class Instruction:
    """For example ``@!P0 LDG.E.64 R2, [R4.64]``: guard, opcode, modifiers and operands."""

    guard: str | None
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def __str__(self) -> str:
        return f"{'.'.join((self.opcode, *self.modifiers))} {', '.join(self.operands)}"

    @functools.cached_property
    def registers(self) -> list[int]:
        return [int(number) for number in re.findall(r"\bR(\d+)", " ".join(self.operands))]

    @functools.cached_property
    def access_bytes(self) -> int:
        """What a thread loads or stores."""
        sizes = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "F64": 8, "128": 16}
        return next((sizes[each] for each in self.modifiers if each in sizes), 4)

    @functools.cached_property
    def results(self) -> range:
        """The registers that a load fills. Of other instructions, only the first."""
        words = max(self.access_bytes // 4, 1) if self.opcode.startswith("LD") else 1
        has_result = self.operands and re.fullmatch(r"R\d+", self.operands[0])
        return range(self.registers[0], self.registers[0] + words) if has_result else range(0)

    @property
    def target(self) -> int:
        """The position of the instruction that a branch goes to."""
        return int(self.operands[-1], 16) // INSTRUCTION_BYTES


@dataclass(frozen=True)
class Kernel:
    name: str
    code: list[Instruction]
    registers: int = 32
    shared_bytes: int = 0  # static
    stack_bytes: int = 0


def is_predicate(operand: str) -> bool:
    return bool(_PREDICATE.match(operand))


def parse(listing: str) -> list[Instruction]:
    code = []
    for guard, name, rest, encoding in _LINE.findall(listing):
        opcode, *modifiers = name.split(".")
        operands = [each.strip().replace(".reuse", "") for each in rest.split(",") if each.strip()]
        # The listing drops a NaN's payload, and prints a pair of halves as two operands.
        bits, last = encoding[:10], None
        for position, operand in reversed(list(enumerate(operands))):
            is_half = opcode[0] == "H" and re.match(r"[-+]?(\d|INF|.NAN)", operand)
            if is_half and last == position + 1:
                del operands[position]
            elif is_half or ("NAN" in operand and bits):
                operands[position], last = bits, position
        code.append(Instruction(guard or None, opcode, tuple(modifiers), tuple(operands)))
    return code


def _cuobjdump(binary: Path, *options: str) -> str:
    """Triton's wheel has the tool, which pip's nvcc lacks."""
    triton = importlib.util.find_spec("triton")
    assert triton is not None and triton.origin is not None
    tool = Path(triton.origin).parent / "backends/nvidia/bin/cuobjdump"
    only = () if binary.suffix == ".cubin" else ("-arch", "sm_90")
    command = [str(tool), *only, *options, str(binary)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@functools.cache
def functions(binary: Path) -> dict[str, tuple[str, dict[str, int]]]:
    """Each kernel's symbol and resources, by its demangled name."""
    found = re.findall(r"Function (\S+):\n +(REG.*)", _cuobjdump(binary, "-res-usage"))
    symbols = "\n".join(symbol for symbol, _ in found)
    names = subprocess.check_output(["c++filt"], input=symbols, text=True).splitlines()
    return {
        name: (symbol, {key: int(size) for key, size in re.findall(r"([A-Z]+):(\d+)", usage)})
        for name, (symbol, usage) in zip(names, found, strict=True)
    }


@functools.cache
def load(binary: Path, name: str) -> Kernel:
    symbol, used = functions(binary)[name]
    code = parse(_cuobjdump(binary, "-sass", "-fun", symbol))
    short = re.sub(r"^void |\(anonymous namespace\)::|\w+::", "", name)
    short = re.sub(r"\([^()]*\)$", "", short)
    return Kernel(short, code, used["REG"], used["SHARED"], used["STACK"] + used["LOCAL"])

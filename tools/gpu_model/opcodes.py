"""What each arithmetic instruction computes. To add one, write a function under ``@opcode``.

A uniform instruction, such as UIADD3, runs the function of its name without the U.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tools.gpu_model.sass import Instruction, is_predicate
from tools.gpu_model.threads import WARP, Array, Threads, TraceError, sign_of

Handler = Callable[[Threads, Instruction], None]
OPCODES: dict[str, Handler] = {}
_LOW = 0xFFFFFFFF
_SCALES = {"D2": 1 / 2, "D4": 1 / 4, "D8": 1 / 8, "M2": 2, "M4": 4, "M8": 8}
_LOGIC: dict[str, Any] = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
_ORDERS = {name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")}


def opcode(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        OPCODES.update(dict.fromkeys(names, handler))
        return handler

    return register


@opcode("NOP", "DEPBAR", "LDGDEPBAR", "MEMBAR", "FENCE", "ERRBAR", "CGAERRBAR", "CCTL", "YIELD")
@opcode("ENDCOLLECTIVE", "WARPGROUP", "ACQBULK", "PREEXIT")
def _no_effect(t: Threads, i: Instruction) -> None:
    """Every access here is done at once and in order."""


@opcode("HGMMA")
def _warp_group_product(t: Threads, i: Instruction) -> None:
    """Counted, not computed. Every result is 1, which sends nothing after it down a slow path."""
    for word in range(int(i.modifiers[0].split("x")[1]) // 2):
        t.write(i.operands[0], np.float32(1), word)


@opcode("HMMA")
def _tensor_cores(t: Threads, i: Instruction) -> None:
    """A warp's 16×8 by 8×8 product in TF32. csrc/cuda/tensor_cores.cuh says which lane has what."""
    if i.modifiers != ("1688", "F32", "TF32"):
        raise TraceError("only the product of 16×8 by 8×8 in TF32 is modelled")
    result, left, right, addend = i.operands[:4]

    def factor(operand: str, words: int) -> Array:
        bits = np.stack([t.bits(operand, word) & 0xFFFFE000 for word in range(words)])
        return bits.view(np.float32).astype(np.float64).reshape(2, words // 2, -1, 8, 4)

    # By (half of the rows, warp, row, column), and then by (word, lane).
    product = np.einsum("khwgt,kwnt->hwgn", factor(left, 4), factor(right, 2)[:, 0])
    sums = product.reshape(2, -1, 2).transpose(0, 2, 1).reshape(4, -1)
    sums += [t.bits(addend, word).view(np.float32) for word in range(4)]
    for word, values in enumerate(sums.astype(np.float32)):
        t.write(result, values, word)


# Integers


@functools.cache
def _split(operands: tuple[str, ...]) -> tuple[str, list[str], list[str], list[str]]:
    """The result, the carries out, the sources and the carries in."""
    result, *rest = operands
    sources = [each for each in rest if not is_predicate(each)]
    first = rest.index(sources[0])
    return result, rest[:first], sources, rest[first + len(sources) :]


def _addend(operand: str, bits: Array) -> Array:
    """A negation is a complement plus 1, so that −0 carries."""
    sign, bits = sign_of(operand), bits.astype(np.int64) & _LOW
    return (bits ^ _LOW) + (sign == "-") if sign else bits


def _add(t: Threads, i: Instruction, total: Array) -> None:
    result, carries_out, _, carries_in = _split(i.operands)
    total = sum((t.predicate(carry) for carry in carries_in), total)
    t.write(result, total)
    for count, carry in enumerate(carries_out):
        t.write(carry, total >> 32 > count)


@opcode("IADD3", "VIADD")
def _iadd3(t: Threads, i: Instruction) -> None:
    _add(t, i, functools.reduce(np.add, (_addend(x, t.bits(x)) for x in _split(i.operands)[2])))


@opcode("LEA")
def _lea(t: Threads, i: Instruction) -> None:
    low, addend, *high, shift = _split(i.operands)[2]
    value = t.bits(low).view(np.int32 if "SX32" in i else np.uint32).astype(np.int64)
    value = (value | t.bits(high[0]).astype(np.int64) << 32 if high else value) << int(shift, 16)
    _add(t, i, _addend(low, value >> 32 if "HI" in i else value) + _addend(addend, t.bits(addend)))


@opcode("IMAD")
def _imad(t: Threads, i: Instruction) -> None:
    result, carries_out, (a, b, c), carries_in = _split(i.operands)
    carry = t.predicate(carries_in[0]) if carries_in else False
    if "WIDE" not in i and "HI" not in i:
        return t.write(result, t.integer(a) * t.integer(b) + t.integer(c) + carry)
    signed = "U32" not in i
    product = (t.integer(a, signed).astype(np.int64) * t.integer(b, signed)).view(np.uint64)
    addend = {"": np.positive, "-": np.negative, "~": np.invert}[sign_of(c)](t.pair(c))
    total = product + addend + carry
    if "WIDE" in i:
        t.write_pair(result, total)
    else:
        t.write(result, total >> 32)
    for each in carries_out:
        t.write(each, (total < product) | ((total == product) & carry))


@opcode("SHF")
def _funnel_shift(t: Threads, i: Instruction) -> None:
    result, low, shift, high = i.operands
    most = 64 if "U64" in i or "S64" in i else 32
    by = t.bits(shift) % most if "W" in i else np.minimum(t.bits(shift), most)
    value = t.bits(high).astype(np.uint64) << 32 | t.bits(low)
    value = value.view(np.int64) if "S32" in i or "S64" in i else value
    value = value << by if "L" in i else value >> by
    t.write(result, value >> 32 if "HI" in i else value)


def _truth_table(table: int, inputs: list[Array]) -> Array:
    """The function of three inputs whose values are a table's eight bits."""
    first, half = inputs[0], 1 << len(inputs) - 1
    if half == 1:
        return (first & ~first, ~first, first, first | ~first)[table]
    if (low := table & (1 << half) - 1) == table >> half:
        return _truth_table(low, inputs[1:])
    return first & _truth_table(table >> half, inputs[1:]) | ~first & _truth_table(low, inputs[1:])


@opcode("LOP3")
def _lop3(t: Threads, i: Instruction) -> None:
    *flag, result, a, b, c, table, other = i.operands
    value = _truth_table(int(table, 16), [t.integer(x) for x in (a, b, c)])
    t.write(result, value)
    for each in flag:
        t.write(each, _LOGIC["AND" if "PAND" in i else "OR"](value != 0, t.predicate(other)))


@opcode("PLOP3")
def _plop3(t: Threads, i: Instruction) -> None:
    inputs = [t.predicate(x) for x in i.operands[2:5]]
    for result, table in zip(i.operands[:2], i.operands[5:], strict=True):
        t.write(result, _truth_table(int(table, 16), inputs))


def _set_predicates(t: Threads, i: Instruction, holds: Array) -> None:
    logic = next(_LOGIC[each] for each in i.modifiers if each in _LOGIC)
    other = t.predicate(i.operands[4])
    t.write(i.operands[0], logic(holds, other))
    t.write(i.operands[1], logic(~holds, other))


@opcode("ISETP")
def _isetp(t: Threads, i: Instruction) -> None:
    a, b = (t.integer(x, "U32" not in i) for x in i.operands[2:4])
    holds = _ORDERS[i.modifiers[0]](a, b)
    # Where the high words are equal, the low words have decided.
    holds = np.where(a == b, t.predicate(i.operands[5]), holds) if "EX" in i else holds
    _set_predicates(t, i, holds)


@opcode("VIMNMX", "VIMNMX3", "VIADDMNMX")
def _integer_extreme(t: Threads, i: Instruction) -> None:
    terms = [t.integer(x, "U32" not in i) for x in i.operands[1:-1]]
    terms = [terms[0] + terms[1], terms[2]] if i.opcode == "VIADDMNMX" else terms
    least, most = (functools.reduce(each, terms) for each in (np.minimum, np.maximum))
    value = np.where(t.predicate(i.operands[-1]), least, most)
    t.write(i.operands[0], np.maximum(value, 0) if "RELU" in i else value)


@opcode("MOV", "R2UR")
def _move(t: Threads, i: Instruction) -> None:
    result, source, *_ = (each for each in i.operands if not is_predicate(each))
    t.write(result, t.bits(source))


@opcode("SEL", "FSEL")
def _select(t: Threads, i: Instruction) -> None:
    a, b = (t.real(x) if i.opcode == "FSEL" else t.integer(x) for x in i.operands[1:3])
    t.write(i.operands[0], np.where(t.predicate(i.operands[3]), a, b))


@opcode("S2R", "S2UR", "CS2R")
def _special_register(t: Threads, i: Instruction) -> None:
    result, source = i.operands
    t.write(result, 0 if source == "SRZ" else t.special[source])
    if i.opcode == "CS2R" and "32" not in i:
        t.write(result, 0, 1)


@opcode("PRMT")
def _permute_bytes(t: Threads, i: Instruction) -> None:
    low, selectors, high = (t.bits(x).astype(np.int64) for x in i.operands[1:])
    source, value = high << 32 | low, 0
    for position in range(4):
        selector = selectors >> 4 * position
        byte = source >> 8 * (selector & 7) & 255
        value |= np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * position
    t.write(i.operands[0], value)


def _highest_bit(x: Array) -> Array:
    return np.frexp(x.astype(np.float64))[1] - 1


_BIT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "IABS": lambda i, x: np.abs(x.view(np.int32)),
    "POPC": lambda i, x: sum(x >> bit & 1 for bit in range(32)),
    "BREV": lambda i, x: sum((x >> bit & 1) << 31 - bit for bit in range(32)),
    "FLO": lambda i, x: (
        np.where(x != 0, 31 - _highest_bit(x), -1) if "SH" in i else _highest_bit(x)
    ),
    "BMSK": lambda i, start, width: (1 << width) - 1 << start,
    "SGXT": lambda i, x, n: (x << 32 - n).view(np.uint32 if "U32" in i else np.int32) >> 32 - n,
}


@opcode(*_BIT_FUNCTIONS)
def _bit_function(t: Threads, i: Instruction) -> None:
    function = _BIT_FUNCTIONS[i.opcode.removeprefix("U")]
    t.write(i.operands[0], function(i, *map(t.integer, i.operands[1:])))


@opcode("P2R", "P2UR")
def _predicates_to_register(t: Threads, i: Instruction) -> None:
    result, file, rest, mask = i.operands
    shift = 8 * int(i.modifiers[0][1]) if i.modifiers else 0
    bits = sum(t.predicate(f"{file[:-1]}{n}").astype(np.uint32) << n for n in range(7))
    t.write(result, t.bits(rest) & ~(t.bits(mask) << shift) | (bits & t.bits(mask)) << shift)


@opcode("R2P")
def _register_to_predicates(t: Threads, i: Instruction) -> None:
    _, source, mask = i.operands
    bits = t.bits(source) >> 8 * int(source.partition(".B")[2] or 0)
    for n in range(7):
        if int(mask, 16) >> n & 1:
            t.write(f"P{n}", bits >> n & 1 != 0)


# Across a warp


@opcode("SHFL")
def _shuffle(t: Threads, i: Instruction) -> None:
    flag, result, source, operand, limits = i.operands
    by, segment = t.bits(operand) & 31, t.bits(limits) >> 8 & 31
    bound = t.lane & segment | t.bits(limits) & 31 & ~segment
    if "IDX" in i:
        lane = t.lane & segment | by & ~segment
    else:
        lane = t.lane ^ by if "BFLY" in i else t.lane - by if "UP" in i else t.lane + by
    valid = lane >= bound if "UP" in i else lane <= bound
    t.write(result, t.bits(source)[t.index + np.where(valid, lane - t.lane, 0)])
    t.write(flag, valid)


def _over_warps(t: Threads, function: Any, values: Array, neutral: int) -> Array:
    return function.reduce(np.where(t.active, values, neutral).reshape(-1, WARP), 1).repeat(WARP)


@opcode("VOTE", "VOTEU")
def _vote(t: Threads, i: Instruction) -> None:
    *result, flag, source = i.operands
    ballot = _over_warps(t, np.add, t.predicate(source) << t.lane, 0)
    is_all = ballot == _over_warps(t, np.add, 1 << t.lane, 0)
    t.write(flag, {"ANY": ballot != 0, "ALL": is_all, "EQ": is_all | (ballot == 0)}[i.modifiers[0]])
    for each in result:
        t.write(each, ballot)


@opcode("REDUX")
def _reduce(t: Threads, i: Instruction) -> None:
    kinds = {"SUM": (np.add, 0), "MIN": (np.minimum, _LOW), "MAX": (np.maximum, -_LOW)}
    kinds |= {"OR": (np.bitwise_or, 0), "XOR": (np.bitwise_xor, 0)}
    function, neutral = next((kinds[x] for x in i.modifiers if x in kinds), (np.bitwise_and, -1))
    values = t.integer(i.operands[1], "S32" in i).astype(np.int64)
    t.write(i.operands[0], _over_warps(t, function, values, neutral))


# Floating point


def _to_float32(i: Instruction, exact: Array) -> Array:
    """Integer division and expf depend on the direction of rounding."""
    value = (np.nan_to_num(exact).clip(0, 1) if "SAT" in i else exact).astype(np.float32)
    if "RM" in i or "RP" in i or "RZ" in i:
        towards = np.float32(-np.inf if "RM" in i else np.inf if "RP" in i else 0)
        is_past = np.where(exact > towards, value > exact, value < exact)
        value = np.where(is_past, np.nextafter(value, towards), value)
    return value


@opcode("FADD", "FMUL", "FFMA", "DADD", "DMUL", "DFMA")
def _arithmetic(t: Threads, i: Instruction) -> None:
    double = i.opcode[0] == "D"
    a, b, *c = (t.real(x, double) for x in i.operands[1:])
    a = a.astype(np.float64) if c or i.modifiers else a
    value = a + b if "ADD" in i.opcode else a * b + c[0] if c else a * b
    for each in _SCALES.keys() & i.modifiers:
        value = value * _SCALES[each]
    t.write(i.operands[0], value if double else _to_float32(i, value))


def _compare(i: Instruction, a: Array, b: Array) -> Array:
    order, unordered = i.modifiers["BF" in i], np.isnan(a) | np.isnan(b)
    if order in ("NAN", "NUM", "MIN", "MAX"):
        return {"NAN": unordered, "NUM": ~unordered, "MIN": a < b, "MAX": a > b}[order]
    return np.where(unordered, order.endswith("U"), _ORDERS[order[:2]](a, b))


@opcode("FSETP", "DSETP")
def _fsetp(t: Threads, i: Instruction) -> None:
    a, b = (t.real(x, i.opcode == "DSETP") for x in i.operands[2:4])
    _set_predicates(t, i, _compare(i, a, b))
    if "MIN" in i or "MAX" in i:
        t.write(i.operands[1], np.isnan(a) & np.isnan(b))


@opcode("FSET")
def _fset(t: Threads, i: Instruction) -> None:
    result, a, b, other = i.operands
    holds = _LOGIC[i.modifiers[-1]](_compare(i, t.real(a), t.real(b)), t.predicate(other))
    t.write(result, holds.astype(np.float32))


@opcode("FMNMX")
def _extreme(t: Threads, i: Instruction) -> None:
    a, b = map(t.real, i.operands[1:3])
    least, most = (np.minimum, np.maximum) if "NAN" in i else (np.fmin, np.fmax)
    t.write(i.operands[0], np.where(t.predicate(i.operands[3]), least(a, b), most(a, b)))


@opcode("FCHK")
def _needs_slow_division(t: Threads, i: Instruction) -> None:
    """Assumed to hold for zeros, infinities, and operands or quotients near float32's limits."""
    a, b = ((t.bits(x) >> 23 & 255).astype(np.int32) - 127 for x in i.operands[1:])
    t.write(i.operands[0], (a < -102) | (a > 127) | (abs(b) > 124) | (abs(a - b) > 124))


@opcode("MUFU")
def _special_function(t: Threads, i: Instruction) -> None:
    functions: dict[str, Any] = {"EX2": np.exp2, "LG2": np.log2, "RCP": np.reciprocal}
    functions |= {"RSQ": lambda x: x**-0.5, "SQRT": np.sqrt, "TANH": np.tanh}
    (result, source), name = i.operands, i.modifiers[0]
    if name.endswith("64H"):
        high = t.real(source).view(np.uint32).astype(np.uint64) << 32
        t.write(result, functions[name[:3]](high.view(np.float64)).view(np.uint64) >> 32)
    else:
        t.write(result, functions[name](t.real(source)))


def _widen_half(bits: Array, is_bfloat: bool) -> Array:
    if is_bfloat:
        return (bits << 16).view(np.float32)
    return bits.astype(np.uint16).view(np.float16).astype(np.float32)


def _half_bits(value: Array, is_bfloat: bool) -> Array:
    if not is_bfloat:
        return value.astype(np.float16).view(np.uint16).astype(np.uint32)
    bits = value.astype(np.float32).view(np.uint32)
    return np.where(np.isnan(value), 0x7FFF, bits + 0x7FFF + (bits >> 16 & 1) >> 16)


@opcode("I2F", "I2FP")
def _from_integer(t: Threads, i: Instruction) -> None:
    result, source = i.operands
    kind = next((each for each in i.modifiers if each[0] in "SU"), "S32")
    bits = t.pair(source) if "64" in kind else t.bits(source)
    bits = bits >> 8 * int(source.partition(".B")[2] or 0) + 16 * source.endswith(".H1")
    value = bits.astype(f"{'u' * (kind[0] == 'U')}int{kind[1:]}").astype(np.float64)
    t.write(result, value if "F64" in i else _to_float32(i, value))


@opcode("F2I", "FRND")
def _to_integer(t: Threads, i: Instruction) -> None:
    result, source = i.operands
    rounding: dict[str, Any] = {"TRUNC": np.trunc, "FLOOR": np.floor, "CEIL": np.ceil}
    value = next((rounding[x] for x in rounding if x in i), np.rint)(t.real(source, "F64" in i))
    if i.opcode == "FRND":
        return t.write(result, value)
    kind = next((each for each in i.modifiers if each[0] in "SU"), "S32")
    limits = np.iinfo(f"{'u' * (kind[0] == 'U')}int{kind[1:]}")
    value = np.nan_to_num(value.astype(np.longdouble)).clip(limits.min, limits.max)
    (t.write_pair if "64" in kind else t.write)(result, value.astype(limits.dtype))


@opcode("F2F", "F2FP")
def _convert(t: Threads, i: Instruction) -> None:
    result, *sources = i.operands
    to, of = (each for each in i.modifiers if each[-2:].isdigit())
    values = [t.real(x, of == "F64").astype(np.float64) for x in sources]
    if to in ("F16", "BF16"):
        halves = [_half_bits(value, to == "BF16") for value in values]
        t.write(result, halves[0] << 16 | halves[1] if "PACK_AB" in i else halves[0])
    else:
        t.write(result, values[-1] if to == "F64" else _to_float32(i, values[-1]))


def _halves(t: Threads, i: Instruction, operand: str) -> Array:
    """The low and the high half, in two rows."""
    order = operand.rstrip("|").partition(".")[2] or "H1_H0"
    bits, is_bfloat = t.bits(operand.replace("|", "")), "BF16_V2" in i
    value = np.stack([_widen_half(bits >> 16 * int(order[n]), is_bfloat) for n in (4, 1)])
    value = np.abs(value) if "|" in operand else value
    return -value if operand[0] == "-" else value


@opcode("HADD2", "HMUL2", "HFMA2", "HMNMX2")
def _half_arithmetic(t: Threads, i: Instruction) -> None:
    result, _, sources, is_least = _split(i.operands)
    if sources[:2] == ["-RZ", "RZ"] and i.opcode == "HFMA2":  # the compiler's other MOV
        return t.write(result, t.bits(sources[2]))
    a, b, *c = (_halves(t, i, x) for x in sources)
    if is_least:
        value = np.where(t.predicate(is_least[0]), np.fmin(a, b), np.fmax(a, b))
    else:
        value = a + b if i.opcode == "HADD2" else a * b + c[0] if c else a * b
    low, high = _half_bits(value, "BF16_V2" in i)
    t.write(result, value[0] if "F32" in i else high << 16 | low)

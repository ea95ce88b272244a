"""The op table: every pure operation, the types that it takes, and what it means.

An op has one result for every input. `evaluate.py` computes it; a back end must match that bit for bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from samebits.ir.types import BOOL, Type


class Form(Enum):
    """How an op's operand and result types relate."""

    SAME = auto()  # T, ... -> T
    TEST = auto()  # T, ... -> bool
    SELECT = auto()  # bool, T, T -> T
    CONVERT = auto()  # T -> a type that the statement names


class Op(NamedTuple):
    name: str
    arity: int
    kinds: str  # the `Type.kind` letters that T may have
    meaning: str
    form: Form = Form.SAME
    moves_bits: bool = False  # a NaN passes through; any other op yields the positive quiet NaN
    commutes: bool = False
    associates: str = ""  # the kinds for which regrouping changes no bit
    cost: int = 1  # rough cycles

    def accepts(self, operands: Sequence[Type], result: Type) -> bool:
        if len(operands) != self.arity:
            return False
        if self.form is Form.SELECT:
            return operands[0] is BOOL and operands[1] is operands[2] is result
        first = operands[0]
        if first.kind not in self.kinds or any(other is not first for other in operands):
            return False
        if self.form is Form.CONVERT:
            return not self.moves_bits or first.bits == result.bits
        return result is (BOOL if self.form is Form.TEST else first)


INTEGER = "iu"
FLOAT = "f"
NUMBER = "iuf"
LOGICAL = "biu"
ORDERED = "biuf"
ANY = "biufh"

_ROWS = [
    Op("add", 2, NUMBER, "a + b; integers wrap", commutes=True, associates=INTEGER),
    Op("sub", 2, NUMBER, "a - b; integers wrap"),
    Op("mul", 2, NUMBER, "a * b; integers wrap", commutes=True, associates=INTEGER),
    Op("div", 2, FLOAT, "a / b", cost=5),
    Op("floordiv", 2, NUMBER, "NumPy's a // b; an integer zero divisor gives 0, MIN // -1 wraps", cost=20),
    Op("mod", 2, NUMBER, "NumPy's a % b, with the sign of b; an integer zero divisor gives 0", cost=20),
    Op("fmod", 2, NUMBER, "the exact remainder with the sign of a; an integer zero divisor gives 0", cost=20),
    Op("neg", 1, NUMBER + "h", "-a; integers wrap, floats flip the sign bit", moves_bits=True),
    Op("abs", 1, NUMBER + "h", "|a|; MIN wraps, floats clear the sign bit", moves_bits=True),
    Op("copysign", 2, FLOAT + "h", "a with the sign bit of b", moves_bits=True),
    Op("min", 2, ORDERED, "the lesser; NaN wins, -0 is below +0", commutes=True, associates=ORDERED),
    Op("max", 2, ORDERED, "the greater; NaN wins, -0 is below +0", commutes=True, associates=ORDERED),
    Op("fmin", 2, FLOAT, "min, but a number wins over NaN", commutes=True, associates=FLOAT),
    Op("fmax", 2, FLOAT, "max, but a number wins over NaN", commutes=True, associates=FLOAT),
    Op("sqrt", 1, FLOAT, "the square root, rounded once", cost=5),
    Op("fma", 3, FLOAT, "a * b + c, rounded once"),
    Op("floor", 1, FLOAT, "round down to a whole number"),
    Op("ceil", 1, FLOAT, "round up to a whole number"),
    Op("trunc", 1, FLOAT, "round towards zero"),
    Op("round", 1, FLOAT, "round to the nearest whole number, ties to even"),
    Op("isnan", 1, FLOAT, "a is a NaN", Form.TEST),
    Op("isinf", 1, FLOAT, "a is an infinity", Form.TEST),
    Op("isfinite", 1, FLOAT, "a is neither a NaN nor an infinity", Form.TEST),
    Op("eq", 2, ORDERED, "a == b; false for NaN", Form.TEST, commutes=True),
    Op("ne", 2, ORDERED, "a != b; true for NaN", Form.TEST, commutes=True),
    Op("lt", 2, ORDERED, "a < b; false for NaN", Form.TEST),
    Op("le", 2, ORDERED, "a <= b; false for NaN", Form.TEST),
    Op("and", 2, LOGICAL, "a & b", commutes=True, associates=LOGICAL),
    Op("or", 2, LOGICAL, "a | b", commutes=True, associates=LOGICAL),
    Op("xor", 2, LOGICAL, "a ^ b", commutes=True, associates=LOGICAL),
    Op("not", 1, LOGICAL, "every bit flipped"),
    Op("shl", 2, INTEGER, "a << b; a count outside 0..width-1 gives 0"),
    Op("shr", 2, INTEGER, "a >> b, arithmetic if signed; a count outside 0..width-1 shifts everything out"),
    Op("rotl", 2, INTEGER, "a rotated left by b modulo the width"),
    Op("rotr", 2, INTEGER, "a rotated right by b modulo the width"),
    Op("popcount", 1, INTEGER, "the number of set bits", cost=3),
    Op("clz", 1, INTEGER, "the number of leading zero bits; the width for 0", cost=3),
    Op("ctz", 1, INTEGER, "the number of trailing zero bits; the width for 0", cost=3),
    Op("reverse_bits", 1, INTEGER, "the bits in reverse order", cost=3),
    Op("mulhi", 2, INTEGER, "the high half of the full product", commutes=True, cost=3),
    Op("add_sat", 2, INTEGER, "a + b, clamped to the type", commutes=True, associates="u"),
    Op("sub_sat", 2, INTEGER, "a - b, clamped to the type"),
    Op("select", 3, ANY, "b if a else c", Form.SELECT, moves_bits=True),
    Op(
        "cast",
        1,
        ANY,
        "to bool: a != 0; integer to integer: wrap; float to integer: truncate, saturate, NaN gives 0; "
        "to a float: round once, ties to even",
        Form.CONVERT,
    ),
    Op("bitcast", 1, NUMBER + "h", "the same bits as a type of the same width", Form.CONVERT, True),
]

OPS = {row.name: row for row in _ROWS}

# The ops by which a collective may combine values.
COMBINERS = ("add", "mul", "min", "max", "and", "or", "xor")


def identity(combiner: str, type_: Type) -> int | float:
    """The value that stands in a collective for a thread that is not there."""
    if type_.is_float:
        return {"add": -0.0, "mul": 1.0, "min": float("inf"), "max": float("-inf")}[combiner]
    return {"mul": 1, "min": type_.highest, "max": type_.lowest, "and": type_.wrap(-1)}.get(combiner, 0)

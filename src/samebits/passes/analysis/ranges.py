"""Value range analysis: an interval for every integer and bool, sharpened by the branches before each use.

Needs: nothing. It learns most after `specialize.py`, which promises the ranges of ids and extents.

    k = local_id & 7    # 0..7
    if k < 4:
        m = 2 * k + 1   # 1..7
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Label, Statement, Value
from samebits.ir.types import I32, Type
from samebits.passes.core.lowered import definitions, implied_by

Range = tuple[int, int]

# Where a loop's growing bound is guessed to stop, so that the analysis ends in a few rounds.
_CEILINGS = (0, 1 << 30, I32.highest)
_FLOORS = (0, -1, -(1 << 30), I32.lowest)


def fits(interval: Range, type_: Type) -> bool:
    return type_.lowest <= interval[0] and interval[1] <= type_.highest


class Ranges:
    def __init__(self, body: Body) -> None:
        self._defined = definitions(body)
        self._ranges: dict[Value, Range] = {}
        self._sharpened: dict[Value, Range] = {}
        self._heads: set[Label] = set()
        self.operands: dict[Statement, list[Range]] = {}  # of each `Apply`, where it stands
        self._changed = True
        while self._changed:
            self._changed = False
            self._visit(body, {})

    def of(self, value: Value) -> Range:
        if isinstance(value, Const):
            return (value.integer,) * 2
        return self._ranges.get(value) or (value.type.lowest, value.type.highest)

    def _here(self, value: Value) -> Range:
        return self._sharpened.get(value) or self._ranges.get(value) or self.of(value)

    def _visit(self, body: Body, sharpened: dict[Value, Range]) -> None:
        outer, self._sharpened = self._sharpened, self._sharpened | sharpened
        for statement in body:
            match statement:
                case nodes.Apply(result=result, args=args):
                    before = self.operands.get(statement)  # in the last round
                    operands = self.operands[statement] = list(map(self._here, args))
                    if operands != before and not result.type.is_float and not args[-1].type.is_float:
                        interval = _result(statement.op, operands, result.type)
                        whole = result.type.lowest, result.type.highest
                        self._ranges[result] = interval if interval and fits(interval, result.type) else whole
                case nodes.Jump(target=target, values=values):
                    self._join(target, values)
                case nodes.If():
                    self._branch(statement)
                case nodes.Loop(head=head, initial=initial, body=inner):
                    self._heads.add(head)
                    self._join(head, initial)
                    self._visit(inner, {})
                case nodes.Block(body=inner):
                    self._visit(inner, {})
        self._sharpened = outer

    def _branch(self, branch: nodes.If) -> None:
        facts = [self._sharpen(branch.condition, truth) for truth in (True, False)]
        for arm, sharpened in zip(branch.bodies(), facts, strict=True):
            self._visit(arm, sharpened)
        for arm, sharpened in zip(branch.bodies(), facts[::-1], strict=True):
            if not nodes.jumps_to(arm, branch.label):
                self._sharpened.update(sharpened)

    def _sharpen(self, condition: Value, truth: bool) -> dict[Value, Range]:
        found: dict[Value, Range] = {}

        def limit(value: Value, low: int, high: int) -> None:
            known = found.get(value) or self._here(value)
            low, high = max(low, known[0]), min(high, known[1])
            if low <= high and not isinstance(value, Const):
                found[value] = low, high

        for fact, holds in implied_by(condition, truth, self._defined):
            test = self._defined.get(fact)
            if test and test.op in ("lt", "le") and test.args[0].type.is_integer:
                less, more = test.args if holds else test.args[::-1]
                gap = int((test.op == "lt") == holds)
                limit(less, less.type.lowest, self._here(more)[1] - gap)
                limit(more, self._here(less)[0] + gap, more.type.highest)
        return found

    def _join(self, label: Label, values: Sequence[Value]) -> None:
        for target, source in zip(label.values, values, strict=True):
            if target.type.is_float:
                continue
            low, high = self._here(source)
            if known := self._ranges.get(target):
                if label in self._heads:
                    if low < known[0]:
                        low = max((bound for bound in _FLOORS if bound <= low), default=target.type.lowest)
                    if high > known[1]:
                        high = min(
                            (bound for bound in _CEILINGS if bound >= high), default=target.type.highest
                        )
                low = max(min(low, known[0]), target.type.lowest)
                high = min(max(high, known[1]), target.type.highest)
                self._changed |= label in self._heads and (low, high) != known
            self._ranges[target] = low, high


def _result(op: str, operands: list[Range], type_: Type) -> Range | None:
    """The op's exact results over the operands' intervals, before any wrapping; None if unknown."""
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    natural = low >= 0 and other_low >= 0
    match op:
        case "within":
            least, most = max(low, operands[1][0]), min(high, other_high)
            return (least, most) if least <= most else (operands[1][0], other_high)
        case "cast":
            return low, high
        case "select":
            return min(operands[1][0], other_low), max(operands[1][1], other_high)
        case "add":
            return low + other_low, high + other_high
        case "sub":
            return low - other_high, high - other_low
        case "neg":
            return -high, -low
        case "abs":
            return max(low, -high, 0), max(-low, high)
        case "mul":
            return _hull([a * b for a, b in product(*operands)])
        case "min":
            return min(low, other_low), min(high, other_high)
        case "max":
            return max(low, other_low), max(high, other_high)
        case "floordiv" if other_low > 0:
            return _hull([a // b for a, b in product(*operands)])
        case "floordiv":
            return (0, high) if natural else (-max(-low, high), max(-low, high))
        case "mod":
            return min(other_low + 1, 0), max(min(other_high - 1, high) if natural else other_high - 1, 0)
        case "shl" | "shr" if other_low >= 0 and other_high < type_.bits:
            return _hull([a << b if op == "shl" else a >> b for a, b in product(*operands)])
        case "shr":
            return min(low, 0), max(high, 0)
        case "and" if low >= 0 or other_low >= 0:
            return 0, min(most for least, most in operands if least >= 0)
        case "or" | "xor" if natural:
            return 0, (1 << max(high, other_high).bit_length()) - 1
        case "popcount" | "clz" | "ctz":
            return 0, type_.bits
        case "lt":
            return int(high < other_low), int(low < other_high)
        case "le":
            return int(high <= other_low), int(low <= other_high)
        case "eq" | "ne" if high < other_low or other_high < low:
            return int(op == "ne"), int(op == "ne")
    return None


def _hull(corners: list[int]) -> Range:
    return min(corners), max(corners)

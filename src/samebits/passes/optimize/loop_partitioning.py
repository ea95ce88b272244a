"""Loop partitioning: find how many consecutive threads behave alike, and write a body for just those.

Needs: bounds lowered, and the body simplified.

Along a row of threads, `j > 0` changes once, `(j + 1) % n` wraps once, and `a[j - 1]` is in range on one
stretch. Threads between two such changes are in a steady state, where those tests are uniform, those indices
consecutive and those checks gone. The pass writes code that finds, at run time, the length of the steady
state that starts at a given thread. The caller builds the loop around it.

    y[j] = x[(j + 1) % n]   =>      start = (first + 1) % n
                                    length = min(n - start, len(x) - start, len(y) - first, most)
                                    for each step below length:  y[first + step] = x[start + step]
"""

from __future__ import annotations

from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand
from samebits.ir.nodes import Body, Const, Statement, Value
from samebits.ir.types import BOOL, I64, U64
from samebits.passes.analysis.divergence import stride_of
from samebits.passes.core.lowered import SafeLoad, definitions, index_sources, introduced_in
from samebits.passes.core.rewriter import Rewriter

# A constant period shorter than this would cut a row into steady states too short to pay.
_SHORTEST_PERIOD = 32
_TRUE = Const.of(BOOL, True)


class SteadyState(NamedTuple):
    length: Value  # how many threads, from the first, may use `body`
    body: Body
    step: Value  # stands in `body` for a thread's distance from the first


def find_steady_state(outer: Builder, body: Body, position: Value, first: Value, most: Value) -> SteadyState:
    """`position` stands in `body` for a thread's place in its row. The steady state starts at `first`.

    The computation of the length, which is at most `most`, is added to `outer`.
    """
    finder = _Partitioner(outer, body, position, first, most)
    fast = finder.rewrite(body)
    length = outer.op("add", outer.cast(finder.followers, I64), 1)
    return SteadyState(outer.op("select", finder.is_possible, length, 0), fast, finder.step)


def check_steady_state(outer: Builder, body: Body, position: Value, first: Value, length: int) -> SteadyState:
    """The same, in fewer steps, where only this length is of use. Any other is given as 0."""
    finder = _FixedPartitioner(outer, body, position, first, length)
    fast = finder.rewrite(body)
    return SteadyState(outer.op("select", finder.is_possible, Const.of(I64, length), 0), fast, finder.step)


class _Line(NamedTuple):
    """`start + stride * step`, where `start` is computed before the steady state."""

    start: Value
    stride: int


class _Partitioner(Rewriter):
    def __init__(self, outer: Builder, body: Body, position: Value, first: Value, most: Value) -> None:
        super().__init__()
        self._outer = outer
        self._defined = definitions(body)
        self._inside = introduced_in(body)
        self._feeds_index = index_sources(body)
        self._lines = {position: _Line(first, 1)}
        self._by_position: set[Value] = set()  # conditions that are constant only thanks to the steady state
        self._safe: set[Statement] = set()
        self._reached: Value = _TRUE  # false if none of the threads can get to the current statement
        self.step = Value(I64)
        self.followers = outer.cast(outer.op("sub", most, 1), U64)
        self.is_possible: Value = _TRUE
        self.bound[position] = self.b.op("add", first, self.step)

    def _line(self, value: Value) -> _Line | None:
        return self._lines.get(value) or (None if value in self._inside else _Line(value, 0))

    def _invariant(self, value: Value) -> Value | None:
        line = self._line(value)
        return line.start if line and line.stride == 0 else None

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Apply():
                self._apply(statement)
            case nodes.Query(name="lane"):
                self.copy(statement)
            case nodes.Query(result=result) | nodes.Extent(result=result):
                hoister = Rewriter(self._outer)
                hoister.copy(statement)
                self._define(result, _Line(hoister.value(result), 0))
            case nodes.If():
                self._branch(statement)
            case nodes.Construct():
                reached = self._reached
                self.copy(statement)
                self._reached = reached
            case nodes.Load(buffer=buffer, index=index, result=result) if statement in self._safe:
                self.bound[result] = Value(result.type)
                self.b.add(SafeLoad(buffer=buffer, index=self.values(index), result=self.bound[result]))
            case _:
                self.copy(statement)

    def _note_if_safe(self, load: nodes.Load, checks: list[Value]) -> None:
        """Each moving index must have had its own check, or it may be in range only in the active lanes."""
        lines = list(map(self._line, load.index))
        tests = [test for test in map(self._defined.get, checks) if test and test.op == "lt"]
        checked = {_uncast(test.args[0], self._defined) for test in tests}
        moving = [position for position, line in zip(load.index, lines, strict=True) if line and line.stride]
        if all(lines) and all(_uncast(position, self._defined) in checked for position in moving):
            self._safe.add(load)

    def _define(self, old: Value, line: _Line) -> None:
        self._lines[old] = line
        self.bound[old] = line.start
        if line.stride:
            distance = self.b.op("mul", self.b.cast(self.step, old.type), line.stride)
            self.bound[old] = self.b.op("add", line.start, distance)

    def _apply(self, apply: nodes.Apply) -> None:
        lines = [line for line in map(self._line, apply.args) if line]
        if len(lines) < len(apply.args):
            self.copy(apply)
            return
        strides = [line.stride for line in lines]
        start = self._outer.apply(apply.op, tuple(line.start for line in lines), apply.result.type)
        if not any(strides):
            self._define(apply.result, _Line(start, 0))
            if not self._by_position.isdisjoint(apply.args):
                self._by_position.add(apply.result)
        elif stride := stride_of(apply.op, apply.args, strides, apply.result.type):
            self._lines[apply.result] = _Line(start, stride)
            self.copy(apply)
        elif apply.op == "sub" and strides[0] == strides[1]:  # two lines that keep their distance
            self._define(apply.result, _Line(start, 0))
            self._by_position.add(apply.result)
        elif (stride := self._stride_in_steady_state(apply, lines, start)) is not None:
            self._define(apply.result, _Line(start, stride))
            self._by_position.add(apply.result)
        else:
            self.copy(apply)

    def _stride_in_steady_state(self, apply: nodes.Apply, lines: list[_Line], start: Value) -> int | None:
        """Shorten the steady state until the op's result moves evenly from `start`, if that is worth it."""
        o, op = self._outer, apply.op
        moving = [line for line in lines if line.stride]
        if len(moving) != 1:
            return None
        (line,) = moving
        other = (lines[-1] if lines[-1] is not line else lines[0]).start
        if op in ("eq", "ne"):
            gap = o.op("sub", other, line.start) if line.stride > 0 else o.op("sub", line.start, other)
            self._limit(line, o.op("select", o.op("eq", gap, 0), 0, o.op("sub", gap, 1)))
            return 0
        if op in ("lt", "le"):
            self._keep_side(line, other, inclusive=(op == "le") == (lines[0] is line))
            return 0
        if op == "cast" and start.type.is_integer:
            self._keep_between(line, line.start.type.lowest, line.start.type.highest)
            return line.stride
        if apply.result not in self._feeds_index:
            return None
        if op == "min":
            self._keep_between(line, line.start.type.lowest, other)
        elif op == "max":
            self._keep_between(line, other, line.start.type.highest)
        elif op == "select" and apply.args[0] in self._by_position:
            self._require(lines[0].start if lines[1] is line else o.op("not", lines[0].start))
        elif lines[0] is line and (period := _period(op, other)):
            self._keep_in_period(line, period)
            return line.stride if op in ("mod", "and") else 0
        else:
            return None
        return line.stride

    def _require(self, condition: Value) -> None:
        o = self._outer
        self.is_possible = o.op("and", self.is_possible, o.op("or", condition, o.op("not", self._reached)))

    def _limit(self, line: _Line, distance: Value) -> None:
        """End the steady state before the line has moved further than `distance`, read as unsigned."""
        o = self._outer
        steps = o.op("floordiv", o.cast(o.cast(distance, distance.type.unsigned), U64), abs(line.stride))
        self.followers = o.op("min", self.followers, o.op("select", self._reached, steps, U64.highest))

    def _keep_between(self, line: _Line, low: Operand, high: Operand) -> None:
        o = self._outer
        self._require(o.op("and", o.op("le", low, line.start), o.op("le", line.start, high)))
        self._limit(line, o.op("sub", high, line.start) if line.stride > 0 else o.op("sub", line.start, low))

    def _keep_side(self, line: _Line, bound: Value, *, inclusive: bool) -> None:
        """Keep the line on one side of `bound`, which itself counts as below if `inclusive`."""
        o, type_ = self._outer, bound.type
        below = o.op("le" if inclusive else "lt", line.start, bound)
        if line.stride > 0:
            last = o.op("select", below, o.op("sub", bound, int(not inclusive)), type_.highest)
            self._limit(line, o.op("sub", last, line.start))
        else:
            last = o.op("select", below, type_.lowest, o.op("add", bound, int(inclusive)))
            self._limit(line, o.op("sub", line.start, last))

    def _keep_in_period(self, line: _Line, period: Value) -> None:
        o = self._outer
        self._require(o.op("lt", 0, period))
        self._keep_between(line, period.type.lowest, period.type.highest)
        self._keep_between(_Line(o.op("mod", line.start, period), line.stride), 0, o.op("sub", period, 1))

    def _branch(self, branch: nodes.If) -> None:
        o, b = self._outer, self.b
        invariant = self._invariant(branch.condition)
        condition = self.value(branch.condition)
        if branch.expected:
            condition, invariant = _TRUE, None
            parts = [branch.condition]
            for part in parts:
                source = self._defined.get(part)
                if known := self._invariant(part):
                    self._require(known)
                elif source and source.op == "and" and len(parts) < 64:
                    parts += source.args
                else:
                    condition = b.op("and", condition, self.value(part))
            if condition is _TRUE and isinstance(load := branch.then[0], nodes.Load):
                self._note_if_safe(load, parts)
        before = self._reached
        sides = (
            (o.op("and", before, invariant), o.op("and", before, o.op("not", invariant)))
            if invariant
            else (before, before)
        )
        label = self.targets[branch.label] = self.new_label(branch.label)
        with b.branch(condition, label, expected=branch.expected) as new:
            for old_arm, new_arm, side in zip(branch.bodies(), new.bodies(), sides, strict=True):
                with b.arm(new, new_arm):
                    self._reached = side
                    self.body(old_arm)
        self.arrive(branch.label, label)
        going_on = [
            side
            for arm, side in zip(branch.bodies(), sides, strict=True)
            if nodes.jumps_to(arm, branch.label)
        ]
        self._reached = going_on[0] if len(going_on) == 1 else before


class _FixedPartitioner(_Partitioner):
    def __init__(self, outer: Builder, body: Body, position: Value, first: Value, length: int) -> None:
        super().__init__(outer, body, position, first, Const.of(I64, length))
        self._steps = length - 1

    def _limit(self, line: _Line, distance: Value) -> None:
        o, too_short = self._outer, min(self._steps * abs(line.stride) - 1, U64.highest)
        self._require(o.op("lt", too_short, o.cast(o.cast(distance, distance.type.unsigned), U64)))

    def _keep_side(self, line: _Line, bound: Value, *, inclusive: bool) -> None:
        """Both ends are on one side, and the line does not wrap between them."""
        o, type_, start = self._outer, bound.type, line.start
        end = o.op("add", start, Const.of(type_, self._steps * line.stride))
        sides = (o.op("le" if inclusive else "lt", each, bound) for each in (start, end))
        self._require(o.op("eq", *sides))
        self._limit(
            line, o.op("sub", type_.highest, start) if line.stride > 0 else o.op("sub", start, type_.lowest)
        )


def _uncast(value: Value, defined: dict[Value, nodes.Apply]) -> Value:
    source = defined.get(value)
    return (
        source.args[0]
        if source and source.op == "cast" and source.args[0].type.bits == value.type.bits
        else value
    )


def _period(op: str, operand: Value) -> Value | None:
    """The n of an op that amounts to `// n` or `% n`."""
    if not isinstance(operand, Const):
        return operand if op in ("floordiv", "mod") else None
    number = operand.integer
    if op == "shr" and 0 <= number < operand.type.bits - 1:
        number = 1 << number
    elif op == "and" and (number + 1).bit_count() == 1:
        number += 1
    elif op not in ("floordiv", "mod"):
        return None
    return Const.of(operand.type, number) if _SHORTEST_PERIOD <= number <= operand.type.highest else None

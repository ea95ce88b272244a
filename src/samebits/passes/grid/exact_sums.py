"""Exact sum lowering: a float `atomic_add` becomes a call of one of the routines in `adding.py`.

Needs: a stage of `phases.py`, simplified and unrolled.

Nothing can see a sum before its phase ends, so an add may wait for the rest of its row, and for a few more
rows. It needs no branch either: one that is out of bounds goes to no cell, and a series of adds shares one
test for faults. On a CPU a row may span several indices, as `a[i, k]` and `a[i, k + 1]` do.

    if i < n: atomic_add(a, (i, 0), x)
    else: report_fault                          add_to_ledger(cell_of(i, 0) if i < n else NO_CELL, x, y)
    if i < n: atomic_add(a, (i, 1), y)    =>    if not i < n: report_fault
    else: report_fault
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Program, Statement, Value
from samebits.ir.types import BOOL, I32, I64
from samebits.passes.core.facts import Facts
from samebits.passes.core.ledger_layout import usual_words
from samebits.passes.core.lowered import ReportFault, definitions, is_float_add, is_self_contained
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.grid.adding import NO_CELL, adding
from samebits.passes.grid.hashing import finding_slot
from samebits.passes.grid.ledgers import SummedArray

_LONGEST_ROW = 4  # doubles in a vector
# More adds in a call keep more on their way at once, until they take too many registers.
_WORDS_PER_CALL = 12
_PRIVATE_WORDS = 256  # which wait in memory
_FARTHEST_STEP = 1 << 10


def summed_buffers(body: Body) -> list[Buffer]:
    return list(dict.fromkeys(statement.buffer for statement in nodes.walk(body) if is_float_add(statement)))


def summed_arrays(program: Program, facts: Facts) -> dict[Buffer, SummedArray]:
    buffers = summed_buffers(program.body)
    return {buffer: SummedArray(buffer, number, program, facts) for number, buffer in enumerate(buffers)}


def lower_exact_sums(
    body: Body, arrays: dict[Buffer, SummedArray], counts_of: Callable[[Builder, Value], Value]
) -> Body:
    return _Lowering(body, arrays, counts_of).rewrite(body)


@dataclass(eq=False)
class _Add:
    atomic: nodes.Atomic
    is_inside: Value  # its bounds check
    failure: Body  # what reports a fault
    is_likely: bool = True


_Row = list[_Add]


def _as_add(statement: Statement) -> _Add | None:
    if is_float_add(statement):
        return _Add(statement, Const.of(BOOL, True), [])
    match statement:
        case nodes.If(then=[add, nodes.Jump(values=[])], otherwise=[*failure, nodes.Jump()]) if is_float_add(
            add
        ):
            is_check = all(isinstance(s, nodes.Definition | ReportFault) for s in failure)
            return (
                _Add(add, statement.condition, failure, statement.expected)
                if is_check and is_self_contained([statement])
                else None
            )
    return None


def _place_of(add: _Add, array: SummedArray, defined: Mapping[Value, nodes.Apply]) -> tuple[Hashable, int]:
    """Its line, and its column. Adds in one line that are in bounds lie as far apart as their columns."""
    buffer, index = add.atomic.buffer, add.atomic.index
    if array.kind.is_hashed or not index:
        return add, 0
    if not (array.kind.is_private and add.is_likely):
        return ((buffer, index[:-1]), index[-1].integer) if isinstance(index[-1], Const) else (add, 0)
    line, column = list[Value | None](index), 0
    for axis, stride in array.known_strides().items():
        line[axis], offset = _base_and_offset(index[axis], defined)
        column += offset * stride
    return (buffer, *line), column


def _base_and_offset(position: Value, defined: Mapping[Value, nodes.Apply]) -> tuple[Value | None, int]:
    """A wide signed sum that wraps is far out of bounds, so any that is in bounds is exact."""
    if isinstance(position, Const):
        return None, position.integer
    match defined.get(position):
        case nodes.Apply(op="cast", args=[narrow]) if narrow.type is I32 and position.type is I64:
            return _base_and_offset(narrow, defined)
        case (
            nodes.Apply(op="add" | "sub" as op, args=[other, Const(integer=step)])
            | nodes.Apply(op="add" as op, args=[Const(integer=step), other])
        ) if position.type in (I32, I64) and abs(step) < _FARTHEST_STEP:
            base, offset = _base_and_offset(other, defined)
            return base, offset + (step if op == "add" else -step)
    return position, 0


def _rows(places: Mapping[_Add, tuple[Hashable, int]]) -> Iterator[_Row]:
    """Share out the adds into rows of consecutive cells."""
    lines: dict[Hashable, list[_Add]] = defaultdict(list)
    for add, (name, _) in places.items():
        lines[name].append(add)
    for line in lines.values():
        line.sort(key=lambda add: places[add][1])
        while line:
            row = [line.pop(0)]
            for add in list(line):
                if places[add][1] == places[row[0]][1] + len(row) and len(row) < _LONGEST_ROW:
                    row.append(add)
                    line.remove(add)
            yield row


def _batches(rows: Iterable[_Row], arrays: dict[Buffer, SummedArray]) -> Iterator[list[_Row]]:
    """Share out the rows, which come in order, among the places where a thread makes its calls."""
    batches: dict[Buffer | None, list[_Row]] = defaultdict(list)
    for row in rows:
        buffer = row[0].atomic.buffer
        is_private = arrays[buffer].kind.is_private
        batch = batches[None if is_private else buffer]
        words = (sum(map(len, batch)) + len(row)) * usual_words(buffer.type)
        if batch and words > (_PRIVATE_WORDS if is_private else _WORDS_PER_CALL):
            yield batch.copy()
            batch.clear()
        batch.append(row)
    yield from batches.values()


class _Lowering(Rewriter):
    def __init__(
        self, body: Body, arrays: dict[Buffer, SummedArray], counts_of: Callable[[Builder, Value], Value]
    ) -> None:
        super().__init__()
        self._arrays, self._counts_of = arrays, counts_of
        self._defined = definitions(body)
        self._adds: dict[Statement, _Add] = {}
        self._batches: dict[Statement, list[_Row]] = {}  # by their last atomics
        self._unreported: list[_Add] = []

    def body(self, body: Body) -> None:
        # A thread reaches all the statements of such a stretch, or none.
        for _, stretch in groupby(body, lambda statement: is_self_contained([statement])):
            adds = {statement: add for statement in stretch if (add := _as_add(statement))}
            self._adds |= adds
            order = {add: position for position, add in enumerate(adds.values())}
            places = {add: _place_of(add, self._arrays[add.atomic.buffer], self._defined) for add in order}
            rows = sorted(_rows(places), key=lambda row: max(map(order.__getitem__, row)))
            for batch in _batches(rows, self._arrays):
                self._batches[max(batch[-1], key=order.__getitem__).atomic] = batch
        super().body(body)

    def statement(self, statement: Statement) -> None:
        if add := self._adds.get(statement):
            if add.failure:
                self._unreported.append(add)
            if batch := self._batches.get(add.atomic):
                self._add_batch(batch)
            return
        if not isinstance(statement, nodes.Definition):
            self._report_faults()
        self.copy(statement)

    def _report_faults(self) -> None:
        """Only a thread's first counts, so a check whose tests earlier ones have made needs no report."""
        tests: dict[Value, None] = {}
        reported = []
        for add in self._unreported:
            if new := [test for test in self._tests_in(add.is_inside) if test not in tests]:
                tests |= dict.fromkeys(new)
                reported.append(add)
        self._unreported = []
        if reported:
            with self.b.unless(self._all(tests), expected=True):
                for add in reported:
                    with self.b.unless(self.value(add.is_inside), expected=True):
                        super().body(add.failure)

    def _tests_in(self, check: Value) -> list[Value]:
        source = self._defined.get(check)
        is_compound = source and source.op == "and"
        return (
            [test for arg in source.args for test in self._tests_in(arg)]
            if source and is_compound
            else [check]
        )

    def _add_batch(self, rows: list[_Row]) -> None:
        is_private = self._arrays[rows[0][0].atomic.buffer].kind.is_private
        self._call([[row] for row in rows] if is_private else [rows], is_rare=False)
        partial_rows = [row for row in rows if len({add.is_inside for add in row}) > 1]
        if is_private and len(partial_rows) > 1:
            tests = (test for row in partial_rows for add in row for test in self._tests_in(add.is_inside))
            with self.b.unless(self._all(tests), expected=True):
                self._add_parts(partial_rows)
        else:
            self._add_parts(partial_rows)

    def _add_parts(self, rows: list[_Row]) -> None:
        """Of each row that is not wholly in bounds, those that are."""
        for row in rows:
            with self.b.unless(self._all(add.is_inside for add in row), expected=True):
                self._call(
                    [[list(part)] for _, part in groupby(row, lambda add: add.is_inside)], is_rare=True
                )

    def _all(self, conditions: Iterable[Value]) -> Value:
        return reduce(partial(self.b.op, "and"), self.values(dict.fromkeys(conditions)))

    def _call(self, calls: list[list[_Row]], *, is_rare: bool) -> None:
        """Nothing comes between the calls, so that SIMD lanes need only one loop for all."""
        for call in [self._prepared(rows, is_rare=is_rare) for rows in calls]:
            call()

    def _prepared(self, rows: list[_Row], *, is_rare: bool) -> Callable[[], Value]:
        b, array = self.b, self._arrays[rows[0][0].atomic.buffer]
        args: list[Value] = []
        ledger = array.ledger(b, self._counts_of)
        for row in rows:
            first = array.cell(b, self.values(row[0].atomic.index))
            first = b.op("select", self._all(add.is_inside for add in row), first, NO_CELL)
            if array.kind.is_hashed:
                first = ledger.call(finding_slot(array.kind, first.type), first)
            args += first, *self.values(add.atomic.args[0] for add in row)
        routine = adding(array.kind, args[0].type, tuple(map(len, rows)), is_rare=is_rare)
        thread = b.cast(b.query("thread_index"), I32)
        return partial(ledger.call, routine, array.own_copy(b), thread, *args)

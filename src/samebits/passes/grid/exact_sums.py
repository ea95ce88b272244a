"""Exact sum lowering: a float `atomic_add` becomes a call of one of the routines in `adding.py`.

Needs: a stage of `phases.py`, simplified and unrolled.

Nothing can see a sum before its phase ends, so an add may wait for the rest of its row, and for a few more
rows. It needs no branch either: one that is out of bounds goes to no cell, and a series of adds shares one
test for faults.

    if i < n: atomic_add(a, (i, 0), x)
    else: report_fault                          add_to_ledger(cell_of(i, 0) if i < n else NO_CELL, x, y)
    if i < n: atomic_add(a, (i, 1), y)    =>    if not i < n: report_fault
    else: report_fault
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import groupby

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Program, Statement, Value
from samebits.ir.types import BOOL, I32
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

    @property
    def column(self) -> int | None:
        index = self.atomic.index
        return index[-1].integer if index and isinstance(index[-1], Const) else None


def _as_add(statement: Statement) -> _Add | None:
    if is_float_add(statement):
        return _Add(statement, Const.of(BOOL, True), [])
    match statement:
        case nodes.If(then=[add, nodes.Jump(values=[])], otherwise=[*failure, nodes.Jump()]) if is_float_add(
            add
        ):
            is_check = all(isinstance(s, nodes.Definition | ReportFault) for s in failure)
            return (
                _Add(add, statement.condition, failure)
                if is_check and is_self_contained([statement])
                else None
            )
    return None


def _rows(adds: Iterable[_Add], arrays: dict[Buffer, SummedArray]) -> Iterator[list[_Add]]:
    """Share out the adds into rows of consecutive cells."""
    lines: dict[Hashable, list[_Add]] = defaultdict(list)
    for add in adds:
        is_alone = add.column is None or arrays[add.atomic.buffer].kind.is_hashed
        lines[add.atomic if is_alone else (add.atomic.buffer, add.atomic.index[:-1])].append(add)
    for line in lines.values():
        line.sort(key=lambda add: add.column or 0)
        while line:
            row = [line.pop(0)]
            for add in list(line):
                if add.column == (row[0].column or 0) + len(row) and len(row) < _LONGEST_ROW:
                    row.append(add)
                    line.remove(add)
            yield row


def _batches(rows: Iterable[list[_Add]]) -> Iterator[list[list[_Add]]]:
    """Share out the rows, which come in order, among calls."""
    batches: dict[Buffer, list[list[_Add]]] = defaultdict(list)
    for row in rows:
        batch = batches[buffer := row[0].atomic.buffer]
        if batch and (sum(map(len, batch)) + len(row)) * usual_words(buffer.type) > _WORDS_PER_CALL:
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
        self._batches: dict[Statement, list[list[_Add]]] = {}  # by their last atomics
        self._unreported: list[_Add] = []

    def body(self, body: Body) -> None:
        # A thread reaches all the statements of such a stretch, or none.
        for _, stretch in groupby(body, lambda statement: is_self_contained([statement])):
            adds = {statement: add for statement in stretch if (add := _as_add(statement))}
            self._adds |= adds
            order = {add: position for position, add in enumerate(adds.values())}
            rows = sorted(_rows(order, self._arrays), key=lambda row: max(map(order.__getitem__, row)))
            for batch in _batches(rows):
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

    def _add_batch(self, rows: list[list[_Add]]) -> None:
        self._call(rows, is_rare=False)
        for row in rows:
            if len({add.is_inside for add in row}) > 1:  # so part of it may be in bounds
                with self.b.unless(self._all(add.is_inside for add in row), expected=True):
                    for add in row:
                        self._call([[add]], is_rare=True)

    def _all(self, conditions: Iterable[Value]) -> Value:
        return reduce(partial(self.b.op, "and"), self.values(conditions))

    def _call(self, rows: list[list[_Add]], *, is_rare: bool) -> None:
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
        ledger.call(routine, array.own_copy(b), thread, *args)

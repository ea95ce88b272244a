"""Scalar promotion of exact sums: keep the sum for one fixed cell in registers.

Needs: a stage of `phases.py`, with exact sums not yet lowered.

Each lane or hardware thread holds its sum as two doubles. A value that they cannot take without rounding goes
to the cell's ledger at once, and they follow when the worker has run all its threads.

    atomic_add(total, 0, v)     =>      if high + low + v fits two doubles: high, low = those two
                                        else: atomic_add(total, 0, v)
"""

from __future__ import annotations

from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Space, Statement, Value
from samebits.ir.types import F32, F64, Type
from samebits.passes.core.lowered import is_float_add
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.core.stages import Stage
from samebits.passes.grid.limbs import two_sum

MOST_CELLS = 8
_HIGH, _LOW, _USED = range(3)
# No run is long enough to add up values below this until they overflow.
_LARGEST = {F32: 2.0**64, F64: 2.0**960}

Cell = tuple[Buffer, tuple[Value, ...]]


def keep_running_sums(stage: Stage) -> None:
    sums = _RunningSums()
    stage.thread = sums.rewrite(stage.thread)
    stage.lasting, stage.after = list(sums.held.values()), sums.flush()


class _RunningSums(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.held: dict[Cell, Buffer] = {}

    def statement(self, statement: Statement) -> None:
        if is_float_add(statement) and statement.buffer.type in _LARGEST:
            cell = statement.buffer, self.values(statement.index)
            is_fixed = all(isinstance(position, Const) for position in cell[1])
            if is_fixed and (cell in self.held or len(self.held) < MOST_CELLS):
                self._add(cell, self.value(statement.args[0]))
                return
        self.copy(statement)

    def _add(self, cell: Cell, value: Value) -> None:
        b, held = self.b, self.held.setdefault(cell, Buffer("sum", F64, (3,), Space.LOCAL))
        wide, high, low = b.cast(value, F64), b.load(held, [_HIGH]), b.load(held, [_LOW])
        new_high, error = two_sum(b, high, wide)
        new_low, lost = two_sum(b, low, error)
        fits = b.op("and", b.op("eq", lost, 0.0), b.op("lt", b.op("abs", value), _LARGEST[value.type]))
        with b.branch(fits, expected=True) as branch:
            with b.arm(branch, branch.then):
                for place, part in ((_HIGH, new_high), (_LOW, new_low), (_USED, 1.0)):
                    b.store(held, [place], part)
            with b.arm(branch, branch.otherwise):
                b.atomic("add", *cell, value)

    def flush(self) -> Body:
        b = Builder()
        for cell, held in self.held.items():
            with b.when(b.op("ne", b.load(held, [_USED]), 0.0)):
                _add_pair(b, cell, b.load(held, [_HIGH]), b.load(held, [_LOW]), cell[0].type)
        return b.finish()


def _add_pair(b: Builder, cell: Cell, first: Value, second: Value, type_: Type) -> None:
    """Add it in parts of the cell's type, of which there is at least one: a sum of zero changes a -0."""
    high, low = b.variable(first), b.variable(second)
    with b.loop(high, low) as done:
        b.atomic("add", *cell, part := b.cast(b.read(high), type_))
        rest = two_sum(b, b.op("sub", b.read(high), b.cast(part, F64)), b.read(low))
        with b.when(b.op("eq", rest[0], 0.0)):
            b.jump(done)
        b.write(high, rest[0])
        b.write(low, rest[1])

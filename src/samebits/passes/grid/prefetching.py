"""Software prefetching for a CPU: each thread prefetches the cells to which a later thread will add floats.

Needs: the body simplified and unrolled, with exact sums not yet lowered.

An exact sum has so many instructions that a core waits for few cells at once. So a thread first runs the
address slice of the later thread: the part of its body that finds its cells. The slice changes nothing, and
its loads keep their checks, so it may read stale memory. A kernel without checks gets none.

    atomic_add(h, k[i], w[i])   =>      if i + 32 < num_threads:
                                            prefetch the sum of h[k[i + 32]]
                                        atomic_add(h, k[i], w[i])
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Program, Space, Statement, Value
from samebits.ir.types import I64
from samebits.passes.core.facts import Facts
from samebits.passes.core.lowered import Prefetch, ReportFault, cost_of, is_float_add, is_self_contained
from samebits.passes.core.rewriter import Rewriter, inline, with_global_ids
from samebits.passes.core.stages import Scratch
from samebits.passes.grid.hashing import home_slot
from samebits.passes.grid.ledgers import SummedArray
from samebits.passes.optimize.simplify import simplify

_THREADS_AHEAD = 32
_MOST_ROWS = 8  # a thread that adds to more has enough on their way without help
_CYCLES, _CYCLES_PER_CELL = 200, 40  # that a slice may spend


def insert_prefetches(body: Body, program: Program, facts: Facts, summed: dict[Buffer, SummedArray]) -> Body:
    if not facts.far_sums or program.group_size or program.bounds == "unchecked":
        return body
    if not (address_slice := _Slicer(summed).slice(body)):
        return body
    b, rank = Builder(), program.rank
    *row, position = (b.query("global_id", axis) for axis in range(rank))
    ahead = b.op("add", position, _THREADS_AHEAD)
    with b.when(b.op("lt", ahead, b.query("num_threads", rank - 1)), expected=True):
        inline(b, with_global_ids(address_slice, [*row, ahead]), {})
    return Rewriter(b).rewrite(body)


class _Slicer(Rewriter):
    def __init__(self, summed: dict[Buffer, SummedArray]) -> None:
        super().__init__()
        self._summed = summed
        self._rows: set[tuple[Buffer, tuple[Value, ...]]] = set()
        self._unknown: set[Value] = set()  # what only the thread itself can learn

    def slice(self, body: Body) -> Body | None:
        sliced = _pruned(self.rewrite(body))
        statements = list(nodes.walk(sliced))
        cells = sum(isinstance(s, Prefetch) for s in statements)
        pays = 0 < cells <= _MOST_ROWS and cost_of(statements) <= _CYCLES + _CYCLES_PER_CELL * cells
        return sliced if pays and all(self._unknown.isdisjoint(s.operands()) for s in statements) else None

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Loop() if is_self_contained([statement]):
                self._unknown.update(statement.results())
            case nodes.Loop():
                self.b.leave()
            case nodes.Load(buffer=buffer) if _is_argument(buffer):
                self.copy(statement)
            case nodes.Access(buffer=buffer, index=index):
                self._unknown.update(statement.results())
                row = buffer, index[:-1] if index and isinstance(index[-1], Const) else index
                is_fixed = all(isinstance(each, Const) for each in index)
                if is_float_add(statement) and not is_fixed and row not in self._rows:
                    self._rows.add(row)
                    _prefetch(self.b, self._summed[buffer], self.values(index))
            case nodes.Declare() | ReportFault():
                pass
            case _:
                self.copy(statement)


def _prefetch(b: Builder, array: SummedArray, index: Sequence[Value]) -> None:
    ledger = array.ledger(b, lambda _, number: number)  # it counts nothing
    cell = b.cast(array.cell(b, index), I64)
    if array.kind.is_hashed:
        cell = home_slot(ledger, cell)
        b.add(Prefetch(ledger.memory.flags, (ledger.tag(cell),)))
    b.add(Prefetch(ledger.memory.doubles, (ledger.high(array.own_copy(b), cell),)))


def _is_argument(buffer: Buffer) -> bool:
    return buffer.space is Space.GLOBAL and not isinstance(buffer, Scratch)


def _pruned(body: Body) -> Body:
    """A branch goes only once it is empty, and that may leave its condition unused."""
    size = None
    while size != (size := nodes.size(body)):
        body = simplify(body)
    return body

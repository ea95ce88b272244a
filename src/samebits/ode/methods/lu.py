"""Factor `shift * I - J` for a Jacobian of known pattern, and solve with it.

The sparse algorithm is written once. A small system unrolls it into scalars, and a large one runs it as loops
over tables, with the same bits. A matrix whose factors would be nearly full is left to the dense LU.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.ir.types import I64, Type
from samebits.ode.methods.ordering import Elimination, Indices, plan_elimination
from samebits.tape.circuits import tables
from samebits.tape.circuits.tables import TableMaker
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node
from samebits.tape.primitives.linalg.solves import LuFactor, LuSolve

MOST_UNROLLED = 600  # products and entries of the factors

_ALWAYS_SPARSE = 1 << 18  # products
_DENSE_GAIN = 16  # how many products the dense kernels make in the time of a sparse one

_Turn = Callable[..., Sequence[Any]]  # gives a loop's next state, from the position and the state


class Factors(ABC):
    """An entry of the Jacobian that is not finite counts as zero, as at the foot of a square root."""

    @abstractmethod
    def solve(self, side: Node) -> Node: ...

    @abstractmethod
    def times(self, x: Node) -> tuple[Node, Node]:
        """`J @ x`, and `abs(J) @ abs(x)`."""


class Factorization:
    def __init__(self, pattern: NDArray[np.bool_]) -> None:
        self._pattern = pattern
        self.elimination = plan_elimination(
            pattern, max(_ALWAYS_SPARSE, len(pattern) ** 3 // 3 // _DENSE_GAIN)
        )

    def factor(self, b: Builder, table: TableMaker, entries: Node, shift: Node) -> Factors:
        """The entries are those of the pattern, in C order."""
        if (plan := self.elimination) is None:
            return _DenseFactors(b, table, self._pattern, entries, shift)
        is_small = plan.products + len(plan.columns) <= MOST_UNROLLED
        code = (_Unrolled if is_small else _Looped)(b, table, entries.type)
        return _SparseFactors(code, plan, self._pattern, entries, shift)


def finite_or_zero(b: Builder, x: Node) -> Node:
    return b.op("select", b.op("isfinite", x), x, 0)


class _DenseFactors(Factors):
    def __init__(
        self, b: Builder, table: TableMaker, pattern: NDArray[np.bool_], entries: Node, shift: Node
    ) -> None:
        size, entries = len(pattern), finite_or_zero(b, entries)
        if not pattern.all():
            places = b.cast(tables.index_table(table, np.flatnonzero(pattern)), I64)
            entries = b.scatter(b.filled(0, entries.type, (pattern.size,)), [places], entries, "put")
        self._b, self._jacobian = b, b.reshape(entries, pattern.shape)
        diagonal = b.op("select", b.op("eq", b.iota(size, 1), b.iota(size)), shift, 0)
        self._factors = b.primitive(LuFactor(entries.type), b.op("sub", diagonal, self._jacobian))

    def solve(self, side: Node) -> Node:
        b = self._b
        return b.reshape(
            b.primitive(LuSolve(False), *self._factors, b.reshape(side, (side.size, 1)))[0], side.shape
        )

    def times(self, x: Node) -> tuple[Node, Node]:
        b, terms = self._b, self._b.op("mul", self._jacobian, x)
        return b.reduce("add", terms, [1]), b.reduce("add", b.op("abs", terms), [1])


class _Rows(NamedTuple):
    """A range of entries for each row."""

    starts: Indices
    stops: Indices


class _Code(ABC):
    """Loops and arrays, whose indices come from tables. A store gives the array that then holds."""

    def __init__(self, b: Builder, table: TableMaker, type_: Type) -> None:
        self.b, self._table, self.zero = b, table, b.constant(0, type_)

    @abstractmethod
    def array(self, vector: Node) -> Any: ...

    @abstractmethod
    def vector(self, array: Any) -> Node: ...

    @abstractmethod
    def at(self, indices: Indices, position: Any) -> Any: ...

    @abstractmethod
    def load(self, array: Any, position: Any) -> Node: ...

    @abstractmethod
    def store(self, array: Any, position: Any, value: Node) -> Any: ...

    @abstractmethod
    def each(self, count: int, turn: _Turn, *state: Any) -> Sequence[Any]: ...

    @abstractmethod
    def along(self, rows: _Rows, row: Any, turn: _Turn, *state: Any) -> Sequence[Any]: ...

    def blank(self, length: int) -> Any:
        return self.array(tables.blank(self.b, self.zero.type, length))

    def less_product(self, total: Node, x: Node, y: Node) -> Node:
        return self.b.op("fma", self.b.op("neg", x), y, total)


class _Unrolled(_Code):
    def array(self, vector: Node) -> list[Node]:
        return tables.unstacked(self.b, vector)

    def vector(self, array: list[Node]) -> Node:
        return tables.stacked(self.b, array)

    def at(self, indices: Indices, position: int) -> int:
        return int(indices[position])

    def load(self, array: list[Node], position: int) -> Node:
        return array[position]

    def store(self, array: list[Node], position: int, value: Node) -> list[Node]:
        return [*array[:position], value, *array[position + 1 :]]

    def each(self, count: int, turn: _Turn, *state: Any) -> Sequence[Any]:
        for position in range(count):
            state = tuple(turn(position, *state))
        return state

    def along(self, rows: _Rows, row: int, turn: _Turn, *state: Any) -> Sequence[Any]:
        start, stop = self.at(rows.starts, row), self.at(rows.stops, row)
        return self.each(stop - start, lambda position, *state: turn(start + position, *state), *state)


class _Looped(_Code):
    def array(self, vector: Node) -> Node:
        return vector

    def vector(self, array: Node) -> Node:
        return array

    def at(self, indices: Indices, position: Node) -> Node:
        return tables.index_at(self.b, tables.index_table(self._table, indices), position)

    def load(self, array: Node, position: Node) -> Node:
        return self.b.gather(array, [position])

    def store(self, array: Node, position: Node, value: Node) -> Node:
        return self.b.scatter(array, [position], value, "put")

    def each(self, count: int, turn: _Turn, *state: Node) -> Sequence[Node]:
        return tables.repeated(self.b, count, turn, *state)

    def along(self, rows: _Rows, row: Node, turn: _Turn, *state: Node) -> Sequence[Node]:
        start, stop = self.at(rows.starts, row), self.at(rows.stops, row)
        return tables.for_each(self.b, start, stop, int(np.max(rows.stops - rows.starts)), turn, *state)


class _SparseFactors(Factors):
    """Row by row, each spread over a dense work vector. The diagonal holds the pivots' reciprocals."""

    def __init__(
        self, code: _Code, plan: Elimination, pattern: NDArray[np.bool_], entries: Node, shift: Node
    ) -> None:
        self._code, self._plan, self._size = code, plan, len(pattern)
        self._lower = _Rows(plan.starts[:-1], plan.diagonals)
        self._upper = _Rows(plan.diagonals + 1, plan.starts[1:])
        rows, self._given_columns = np.nonzero(pattern)
        starts = np.searchsorted(rows, np.arange(self._size + 1))
        self._given_rows = _Rows(starts[:-1], starts[1:])
        given = code.array(entries)

        def clean(at: Any, cleaned: Any) -> list[Any]:
            return [code.store(cleaned, at, finite_or_zero(code.b, code.load(given, at)))]

        with_fill = code.array(code.b.filled(0, entries.type, (entries.size + 1,)))
        (self._entries,) = code.each(entries.size, clean, with_fill)
        self._factors = self._factored(shift)

    def _factored(self, shift: Node) -> Any:
        code, plan, b = self._code, self._plan, self._code.b
        whole = _Rows(plan.starts[:-1], plan.starts[1:])

        def factor_row(row: Any, factors: Any, work: Any) -> list[Any]:
            def spread(at: Any, work: Any) -> list[Any]:
                entry = code.load(self._entries, code.at(plan.sources, at))
                return [code.store(work, code.at(plan.columns, at), b.op("neg", entry))]

            def eliminate(at: Any, work: Any) -> Sequence[Any]:
                above = code.at(plan.columns, at)
                reciprocal = code.load(factors, code.at(plan.diagonals, above))
                multiplier = b.op("mul", code.load(work, above), reciprocal)

                def subtract(at: Any, work: Any) -> list[Any]:
                    column = code.at(plan.columns, at)
                    less = code.less_product(code.load(work, column), multiplier, code.load(factors, at))
                    return [code.store(work, column, less)]

                return code.along(self._upper, above, subtract, code.store(work, above, multiplier))

            (work,) = code.along(whole, row, spread, work)
            work = code.store(work, row, b.op("add", code.load(work, row), shift))
            (work,) = code.along(self._lower, row, eliminate, work)
            work = code.store(work, row, b.op("div", 1, code.load(work, row)))

            def collect(at: Any, factors: Any) -> list[Any]:
                return [code.store(factors, at, code.load(work, code.at(plan.columns, at)))]

            return [*code.along(whole, row, collect, factors), work]

        return code.each(self._size, factor_row, code.blank(len(plan.columns)), code.blank(self._size))[0]

    def solve(self, side: Node) -> Node:
        code, plan, factors = self._code, self._plan, self._factors
        unknowns, backwards = plan.pivots[plan.columns], np.arange(self._size)[::-1]

        def substituted(row: Any, part: _Rows, x: Any) -> Node:
            def subtract(at: Any, total: Node) -> list[Node]:
                return [code.less_product(total, code.load(factors, at), code.load(x, code.at(unknowns, at)))]

            total: Node = code.along(part, row, subtract, code.load(x, code.at(plan.pivots, row)))[0]
            return total

        def forward(row: Any, x: Any) -> list[Any]:
            return [code.store(x, code.at(plan.pivots, row), substituted(row, self._lower, x))]

        def backward(turn: Any, x: Any) -> list[Any]:
            row = code.at(backwards, turn)
            total = substituted(row, self._upper, x)
            reciprocal = code.load(factors, code.at(plan.diagonals, row))
            return [code.store(x, code.at(plan.pivots, row), code.b.op("mul", total, reciprocal))]

        (x,) = code.each(self._size, forward, code.array(side))
        return code.vector(*code.each(self._size, backward, x))

    def times(self, x: Node) -> tuple[Node, Node]:
        code, b, array = self._code, self._code.b, self._code.array(x)

        def add(at: Any, total: Node, size: Node) -> list[Node]:
            column = code.at(self._given_columns, at)
            term = b.op("mul", code.load(self._entries, at), code.load(array, column))
            return [b.op("add", total, term), b.op("add", size, b.op("abs", term))]

        def multiply_row(row: Any, totals: Any, sizes: Any) -> list[Any]:
            total, size = code.along(self._given_rows, row, add, code.zero, code.zero)
            return [code.store(totals, row, total), code.store(sizes, row, size)]

        totals, sizes = code.each(self._size, multiply_row, code.blank(self._size), code.blank(self._size))
        return code.vector(totals), code.vector(sizes)

"""Load and store vectorisation: neighbouring elements of an argument become one aligned access.

Needs: threads placed in one lane, and the body simplified. No other pass knows what it makes.

LLVM does this for CUDA. A Vulkan driver sees only addresses, and so knows no array's alignment.

    a = x[4 * k]; b = x[4 * k + 1]
    c = x[4 * k + 2]; d = x[4 * k + 3]      =>      a, b, c, d = x[4 * k : 4 * k + 4]
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Program, Space, Statement, Value
from samebits.ir.types import BOOL, I64
from samebits.passes.analysis.congruences import Congruences
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.optimize.dead_code import remove_dead_code

_WIDTHS = (4, 2)  # of a shader's vectors


@dataclass(eq=False, slots=True)
class VectorLoad(nodes.Access):
    """Read neighbouring elements from `index` on. The address is a multiple of their total size."""

    elements: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return self.index

    def results(self) -> tuple[Value, ...]:
        return self.elements


@dataclass(eq=False, slots=True)
class VectorStore(nodes.Access):
    elements: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return (*self.index, *self.elements)


@dataclass
class _Line:
    """Accesses whose indices differ only by constants along `axis`. Elements lie side by side along that."""

    axis: int
    alignment: int  # in bytes, of the element at offset 0
    accesses: dict[int, nodes.Load | nodes.Store]  # by those offsets, in the order of the code
    repeats: dict[nodes.Load, nodes.Load] = field(default_factory=dict)  # with the first of each

    def add(self, offset: int, access: nodes.Load | nodes.Store) -> None:
        first = self.accesses.setdefault(offset, access)
        if first is not access and isinstance(first, nodes.Load) and isinstance(access, nodes.Load):
            self.repeats[access] = first


def merge_accesses(body: Body, program: Program, facts: Facts) -> Body:
    """It changes the body in place."""
    merger = _Merger(body, program, facts)
    bodies = [body, *(inner for statement in nodes.walk(body) for inner in statement.bodies())]
    replaced = dict(pair for each in bodies for line in merger.lines_in(each) for pair in _merged(line))
    for each in bodies:
        each[:] = [new for statement in each for new in replaced.get(statement, [statement])]
    return remove_dead_code(body) if replaced else body


class _Merger:
    def __init__(self, body: Body, program: Program, facts: Facts) -> None:
        self._congruences = Congruences(body)
        self._arrays = dict(zip(program.parameters, facts.arguments, strict=True))

    def lines_in(self, body: Body) -> list[_Line]:
        """Loads may move past loads, and stores past those of their own line. Arguments may overlap."""
        lines: list[_Line] = []
        is_storing, open_lines = False, dict[Hashable, _Line]()
        for statement in body:
            if _leaves_global_memory_alone(statement):
                continue
            if not isinstance(statement, nodes.Load | nodes.Store):
                open_lines.clear()
                continue
            key, offset, line = self._locate(statement) or (None, 0, None)
            stores = isinstance(statement, nodes.Store)
            is_apart = key in open_lines and offset not in open_lines[key].accesses
            if stores != is_storing or (stores and not is_apart):
                open_lines.clear()
            is_storing = stores
            if line:
                if open_lines.setdefault(key, line) is line:
                    lines.append(line)
                open_lines[key].add(offset, statement)
        return lines

    def _locate(self, access: nodes.Access) -> tuple[Hashable, int, _Line] | None:
        """What the access's line is known by, its offset there, and that line as yet empty."""
        array, type_ = self._arrays.get(access.buffer), access.buffer.type
        if not isinstance(array, ArrayFacts) or type_.size not in array.strides or type_ is BOOL:
            return None
        congruences = self._congruences
        axis = max(axis for axis, stride in enumerate(array.strides) if stride == type_.size)
        sums = list(map(congruences.sum_of, access.index))
        along = sums.pop(axis)
        alignment = min(array.alignment, type_.size << congruences.zeros_of_terms(along))
        for other, stride in enumerate(array.strides):
            if stride and other != axis:
                alignment = min(alignment, (stride & -stride) << congruences.zeros(access.index[other]))
        return (access.buffer, along.terms, *sums), along.constant, _Line(axis, alignment, {})


def _leaves_global_memory_alone(statement: Statement) -> bool:
    if isinstance(statement, nodes.Load | nodes.Store):
        return statement.buffer.space is not Space.GLOBAL
    return isinstance(statement, nodes.Definition)


def _merged(line: _Line) -> Iterator[tuple[Statement, Body]]:
    """What becomes of each access. Loads are made at the place of their first, and stores of their last."""
    for load, first in line.repeats.items():
        yield load, [nodes.Apply(load.result, "bitcast", (first.result,))]
    left = dict(line.accesses)
    for width in _WIDTHS:
        for start in sorted(left):
            offsets = range(start, start + width)
            if start % width or not all(offset in left for offset in offsets):
                continue
            if width * left[start].buffer.type.size > line.alignment:
                break
            in_order = [offset for offset in left if offset in offsets]
            members = [left.pop(offset) for offset in offsets]
            yield from ((member, []) for member in members)
            kept = in_order[0 if isinstance(members[0], nodes.Load) else -1] - start
            yield members[kept], _vector_access(members, kept, line.axis)


def _vector_access(members: list[nodes.Load | nodes.Store], kept: int, axis: int) -> Body:
    buffer, index, first = members[kept].buffer, list(members[kept].index), Value(I64)
    back = nodes.Apply(first, "sub", (index[axis], Const.of(I64, kept)))
    index[axis] = first if kept else index[axis]
    elements = tuple(each.result if isinstance(each, nodes.Load) else each.value for each in members)
    kind = VectorLoad if isinstance(members[0], nodes.Load) else VectorStore
    return [back, kind(buffer, tuple(index), elements)]

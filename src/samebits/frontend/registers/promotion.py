"""Promotion to registers: each element of a small array becomes a variable in single-assignment form.

    declare v                       if c: jump ^(1)
    v[0] = a            =>          else: jump ^(a)
    if c: v[0] = 1                  ^(v0)

A run-time index becomes a select for each element. A longer array that is stored into at such an index stays
in local memory, where that costs less.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from math import prod

import numpy as np

from samebits.frontend.registers.lifetimes import Lifetimes
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import Registers, cell_at
from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Label, Space, Statement, Value
from samebits.ir.types import I64

_MOST_SELECTED = 16  # elements of an array that is stored into at a run-time index

_Cell = tuple[Buffer, int]
_Cells = dict[_Cell, Value | None]  # None where any value will do


def promote(emit: Emitter, body: Body) -> None:
    in_memory = {
        store.buffer: _as_local(store.buffer)
        for store in nodes.find(body, nodes.Store)
        if isinstance(store.buffer, Registers) and cell_at(store.buffer, store.index) is None
        if prod(store.buffer.fixed_shape) > _MOST_SELECTED
    }
    _Promotion(emit, body, in_memory).rewrite(body)
    body[:0] = (nodes.Declare(buffer, span=buffer.span) for buffer in in_memory.values())


def _as_local(registers: Registers) -> Buffer:
    shape = registers.fixed_shape[: registers.ndim]
    return Buffer.of(registers.name, registers.element_type, shape, Space.LOCAL, registers.span)


def _reachable_cells(registers: Registers, index: Sequence[Value]) -> list[int]:
    if (cell := cell_at(registers, index)) is not None:
        return [cell]
    shape = registers.fixed_shape
    key = tuple(slice(at.bits, at.bits + 1) if isinstance(at, Const) else slice(None) for at in index)
    return np.arange(prod(shape)).reshape(shape)[key].ravel().tolist()


class _Promotion:
    def __init__(self, emit: Emitter, body: Body, in_memory: Mapping[Registers, Buffer]) -> None:
        self._emit, self._in_memory, self._lives = emit, in_memory, Lifetimes(body)
        self._cells: _Cells = {}
        self._replaced: dict[Value, Value] = {}
        self._defined_at: dict[Value, int] = {}
        self._stored: dict[Statement, dict[_Cell, None]] = {}  # within each construct
        self._carried: dict[Label, list[_Cell]] = {}
        self._arrivals: dict[Label, list[tuple[nodes.Jump, list[Value | None]]]] = {}
        self._find_stores(body)

    def _promoted(self, buffer: Buffer) -> Registers | None:
        return buffer if isinstance(buffer, Registers) and buffer not in self._in_memory else None

    def _find_stores(self, body: Body) -> dict[_Cell, None]:
        stored: dict[_Cell, None] = {}
        for statement in body:
            if isinstance(statement, nodes.Store) and (registers := self._promoted(statement.buffer)):
                stored |= {(registers, cell): None for cell in _reachable_cells(registers, statement.index)}
            elif isinstance(statement, nodes.Construct):
                inside = self._stored[statement] = {}
                for inner in statement.bodies():
                    inside |= self._find_stores(inner)
                stored |= inside
        return stored

    def rewrite(self, body: Body) -> None:
        emit, statements = self._emit, body[:]
        body.clear()
        for statement in statements:
            emit.body, emit.span, emit.reachable = body, statement.span, True
            count = len(body)
            _substitute(statement, self._replaced)
            match statement:
                case nodes.Declare(buffer=Registers()):
                    pass
                case nodes.Extent(buffer=buffer, axis=axis) if buffer.shape[axis] is not None:
                    self._replaced[statement.result] = emit.extent(buffer, axis)
                case nodes.Load(index=index) if registers := self._promoted(statement.buffer):
                    self._replaced[statement.result] = self._load(registers, index)
                case nodes.Store(index=index) if registers := self._promoted(statement.buffer):
                    self._store(registers, index, statement.value)
                case nodes.Access(buffer=Registers() as registers):
                    statement.buffer = self._in_memory[registers]
                    body.append(statement)
                case nodes.Jump(target=label):
                    values = [self._cells.get(cell) for cell in self._carried[label]]
                    self._arrivals[label].append((statement, values))
                    body.append(statement)
                case nodes.Construct():
                    self._construct(statement)
                    body.append(statement)
                case _:
                    body.append(statement)
            for new in body[count:]:
                self._defined_at.update(dict.fromkeys(new.results(), self._lives.start[statement]))

    def _read(self, registers: Registers, cell: int) -> Value:
        if registers.contents:
            return registers.contents[cell]
        return self._cells.get((registers, cell)) or Const(registers.type, 0)

    def _tests(self, registers: Registers, index: Sequence[Value]) -> Iterable[tuple[int, Value]]:
        """Each cell that the index may name, and whether it does."""
        emit, tests = self._emit, dict[tuple[int, int], Value]()
        for cell in _reachable_cells(registers, index):
            places = list(enumerate(map(int, np.unravel_index(cell, registers.fixed_shape))))
            for axis, position in places:
                if (axis, position) not in tests:
                    tests[axis, position] = emit.op("eq", index[axis], Const(I64, position))
            varying = [tests[place] for place in places if not isinstance(tests[place], Const)]
            yield cell, reduce(lambda a, b: emit.op("and", a, b), varying)

    def _load(self, registers: Registers, index: Sequence[Value]) -> Value:
        if (cell := cell_at(registers, index)) is not None:
            return self._read(registers, cell)
        value: Value = Const(registers.type, 0)
        for cell, is_here in self._tests(registers, index):
            value = self._emit.op("select", is_here, self._read(registers, cell), value)
        return value

    def _store(self, registers: Registers, index: Sequence[Value], value: Value) -> None:
        if (cell := cell_at(registers, index)) is not None:
            self._cells[registers, cell] = value
            return
        for cell, is_here in self._tests(registers, index):
            self._cells[registers, cell] = self._emit.op(
                "select", is_here, value, self._read(registers, cell)
            )

    def _construct(self, construct: nodes.Construct) -> None:
        lives, stored, label = self._lives, self._stored[construct], construct.label
        start, end = lives.start[construct], lives.end[construct]
        # One that came in lives at least to the end of any loop around, and may go round it.
        carried = [cell for cell in stored if lives.last[cell[0]] > end or lives.first[cell[0]] < start]
        self._carried[label], self._arrivals[label] = carried, []
        if isinstance(construct, nodes.Loop):
            self._loop(construct, [cell for cell in stored if lives.first[cell[0]] < start])
        else:
            before = {cell: self._cells.get(cell) for cell in stored}
            for inner in construct.bodies():
                self._cells |= before
                self.rewrite(inner)
        self._cells |= dict.fromkeys(stored)
        arrivals = self._arrivals.pop(label)
        for at, cell in enumerate(carried):
            brought = {values[at] for _, values in arrivals} - {None}
            only = next(iter(brought), None)
            if len(brought) > 1 or (only and self._defined_at.get(only, -1) >= start):
                only = _add_value(label, cell, [(jump, values[at]) for jump, values in arrivals])
            self._cells[cell] = only

    def _loop(self, loop: nodes.Loop, carried: list[_Cell]) -> None:
        self._carried[loop.head], self._arrivals[loop.head] = carried, []
        for cell in carried:
            loop.initial.append(self._cells.get(cell) or Const(cell[0].type, 0))
            self._cells[cell] = _add_value(loop.head, cell, [])
        self._defined_at |= dict.fromkeys(loop.head.values, self._lives.start[loop])
        self.rewrite(loop.body)
        for jump, values in self._arrivals.pop(loop.head):
            jump.values += (
                value or Const(cell[0].type, 0) for cell, value in zip(carried, values, strict=True)
            )


def _add_value(label: Label, cell: _Cell, arrivals: Iterable[tuple[nodes.Jump, Value | None]]) -> Value:
    label.values.append(joined := Value(cell[0].type, cell[0].name))
    for jump, value in arrivals:
        jump.values.append(value or Const(joined.type, 0))
    return joined


def _substitute(statement: Statement, replaced: dict[Value, Value]) -> None:
    """Change the statement's operands in place."""
    if replaced.keys().isdisjoint(statement.operands()):
        return
    if isinstance(statement, nodes.Print):
        statement.parts = tuple(
            part if isinstance(part, str) else (replaced.get(part[0], part[0]), part[1])
            for part in statement.parts
        )
    for name in ("condition", "value", "args", "index", "initial", "values"):
        if isinstance(old := getattr(statement, name, None), Value):
            setattr(statement, name, replaced.get(old, old))
        elif old:
            setattr(statement, name, type(old)(replaced.get(each, each) for each in old))

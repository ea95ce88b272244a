"""Privatisation: give each worker its own copy of a small array that only takes integer atomics: a histogram.

Needs: bounds lowered. `Facts.private` says which arrays.

A worker is a task on a CPU, whose copy needs no lock, and a block on a GPU, whose copy is in shared memory.
An array that another argument overlaps takes its atomics at once, since the thread might look.

                                    before the worker's threads:  copy[:] = 0
    atomic_add(h, k, 1)     =>      in each thread:               atomic_add(copy, k, 1)
                                    after them, for each cell c:  atomic_add(h, c, copy[c])
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Program, Scope, Space, Statement, Value
from samebits.ir.types import U32
from samebits.passes.core.facts import Facts
from samebits.passes.core.lowered import extents, flatten, product, unflatten, used_values
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.core.stages import Scratch, Stage

# The ops whose identity is zero, each with the op that merges a copy. The others mostly change nothing.
_MERGING = {"add": "add", "sub": "add", "or": "or", "xor": "xor"}


def tallied_buffers(body: Body) -> dict[Buffer, str]:
    """The arguments whose every access is an atomic of one kind with an unused result, and that kind."""
    used = used_values(body)
    kinds: dict[Buffer, set[str | None]] = {}
    for access in nodes.walk(body):
        if isinstance(access, nodes.Access) and access.buffer.space is Space.GLOBAL:
            is_blind = isinstance(access, nodes.Atomic) and access.result not in used
            op = access.op if isinstance(access, nodes.Atomic) and is_blind else ""
            kinds.setdefault(access.buffer, set()).add(_MERGING.get(op))
    return {
        buffer: op for buffer, (op, *others) in kinds.items() if op and not others and buffer.type.is_integer
    }


class _Copy:
    def __init__(self, buffer: Buffer, position: int, room: int, op: str) -> None:
        self.position, self.op, self.type = position, op, buffer.type
        self.planes: Sequence[Buffer] = [Scratch("copy", buffer.type, (room,), Space.SHARED)]

    def take(self, b: Builder, cell: Value, value: Value) -> None:
        b.atomic(self.op, self.planes[0], [cell], value)

    def read(self, b: Builder, cell: Value) -> Value:
        return b.load(self.planes[0], [cell])


class _SplitCopy(_Copy):
    """A GPU's shared memory has quick atomics of 32 bits only."""

    def __init__(self, buffer: Buffer, position: int, room: int, op: str) -> None:
        super().__init__(buffer, position, room, op)
        self.planes = [Scratch("copy", U32, (room,), Space.SHARED) for _ in range(2)]

    def take(self, b: Builder, cell: Value, value: Value) -> None:
        low, high = b.cast(value, U32), b.cast(b.op("shr", value, 32), U32)
        old = b.fetch(self.op, self.planes[0], [cell], low)
        if self.op == "add":
            high = b.op("add", high, b.cast(b.op("lt", b.op("add", old, low), low), U32))
        with b.when(b.op("ne", high, 0)):
            b.atomic(self.op, self.planes[1], [cell], high)

    def read(self, b: Builder, cell: Value) -> Value:
        low, high = (b.cast(b.load(plane, [cell]), self.type) for plane in self.planes)
        return b.op("or", b.op("shl", high, 32), low)


def privatize_atomics(stage: Stage, program: Program, facts: Facts, *, in_blocks: bool) -> None:
    """The worker clears its copies before its threads run, and merges them afterwards."""
    if not facts.private:
        return
    ops, copies = tallied_buffers(program.body), dict[Buffer, _Copy]()
    for position, room in facts.private:
        buffer = program.parameters[position]
        assert isinstance(buffer, Buffer)
        kind = _SplitCopy if in_blocks and buffer.type.bits > U32.bits else _Copy
        copies[buffer] = kind(buffer, position, room, ops[buffer])
    stage.thread = _Redirection(copies).rewrite(stage.thread)
    stage.before, stage.after = _clearing(copies, in_blocks), _merging(copies, in_blocks)


class _Redirection(Rewriter):
    def __init__(self, copies: dict[Buffer, _Copy]) -> None:
        super().__init__()
        self._copies = copies

    def statement(self, statement: Statement) -> None:
        if not (isinstance(statement, nodes.Atomic) and statement.buffer in self._copies):
            self.copy(statement)
            return
        b, copy, value = self.b, self._copies[statement.buffer], self.value(statement.args[0])
        with b.branch(b.op("ne", b.query("lies_apart", copy.position), 0)) as branch:
            with b.arm(branch, branch.then):
                cell = flatten(b, self.values(statement.index), extents(b, statement.buffer))
                copy.take(b, cell, b.op("neg", value) if statement.op == "sub" else value)
            with b.arm(branch, branch.otherwise):
                self.copy(statement)


def _each_cell(b: Builder, buffer: Buffer, in_blocks: bool) -> AbstractContextManager[Value]:
    """A loop over a copy's cells, which the threads of a block share out."""
    first, step = (b.query("thread_index"), b.query("block_size")) if in_blocks else (0, 1)
    return b.count(first, product(b, extents(b, buffer)), step)


def _clearing(copies: dict[Buffer, _Copy], in_blocks: bool) -> Body:
    b = Builder()
    for buffer, copy in copies.items():
        with _each_cell(b, buffer, in_blocks) as cell:
            for plane in copy.planes:
                b.store(plane, [cell], Const(plane.type, 0))
    if in_blocks:
        b.add(nodes.Barrier(Scope.GROUP))
    return b.body


def _merging(copies: dict[Buffer, _Copy], in_blocks: bool) -> Body:
    b = Builder()
    if in_blocks:
        b.add(nodes.Barrier(Scope.GROUP))
    for buffer, copy in copies.items():
        with _each_cell(b, buffer, in_blocks) as cell:
            total = copy.read(b, cell)
            with b.when(b.op("ne", total, 0)), b.when(b.op("eq", b.query("lane"), 0)):
                b.atomic(copy.op, buffer, unflatten(b, cell, list(extents(b, buffer))), total)
    return b.finish()

"""Give each worker its own copy of a small array that only takes integer atomics: a histogram.

A worker is a task on a CPU, whose copy needs no lock, and a block on a GPU, whose copy is in shared memory.
It merges the copy in when it ends. An array that another argument overlaps takes its atomics at once, since
the thread might look. Needs: bounds lowered.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand
from samebits.ir.nodes import Body, Buffer, Const, Program, Space, Statement, Value
from samebits.ir.types import U32
from samebits.passes.core.facts import Facts
from samebits.passes.core.lowered import extents, flatten, product, unflatten
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.core.stages import Scratch

# The ops whose identity is zero, each with the op that merges a copy. The others mostly change nothing.
_MERGING = {"add": "add", "sub": "add", "or": "or", "xor": "xor"}


def tallied_buffers(body: Body) -> dict[Buffer, str]:
    """The arguments whose every access is an atomic of one kind with an unused result, and that kind."""
    used = {value for statement in nodes.walk(body) for value in statement.operands()}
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


class _HalvedCopy(_Copy):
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


class PrivateCopies:
    """A worker's threads share its work on the cells: each takes `first`, `first + step` and so on."""

    def __init__(
        self, program: Program, facts: Facts, ops: dict[Buffer, str], *, in_halves: bool = False
    ) -> None:
        """`ops` is what `tallied_buffers` found."""
        self._copies: dict[Buffer, _Copy] = {}
        for position, room in facts.private:
            buffer = program.parameters[position]
            assert isinstance(buffer, Buffer)
            kind = _HalvedCopy if in_halves and buffer.type.bits > U32.bits else _Copy
            self._copies[buffer] = kind(buffer, position, room, ops[buffer])

    def _cells(self, b: Builder, first: Operand, step: Operand) -> Iterator[tuple[Buffer, _Copy, Value]]:
        for buffer, copy in self._copies.items():
            with b.count(first, product(b, extents(b, buffer)), step) as cell:
                yield buffer, copy, cell

    def clear(self, b: Builder, first: Operand = 0, step: Operand = 1) -> None:
        for _, copy, cell in self._cells(b, first, step):
            for plane in copy.planes:
                b.store(plane, [cell], Const(plane.type, 0))

    def redirect(self, body: Body) -> Body:
        copies = self._copies

        class Redirection(Rewriter):
            def statement(self, statement: Statement) -> None:
                if not (isinstance(statement, nodes.Atomic) and statement.buffer in copies):
                    self.copy(statement)
                    return
                b, copy, value = self.b, copies[statement.buffer], self.value(statement.args[0])
                with b.branch(b.op("ne", b.query("lies_apart", copy.position), 0)) as branch:
                    with b.arm(branch, branch.then):
                        cell = flatten(b, self.values(statement.index), extents(b, statement.buffer))
                        copy.take(b, cell, b.op("neg", value) if statement.op == "sub" else value)
                    with b.arm(branch, branch.otherwise):
                        self.copy(statement)

        return Redirection().rewrite(body) if copies else body

    def merge(self, b: Builder, first: Operand = 0, step: Operand = 1) -> None:
        for buffer, copy, cell in self._cells(b, first, step):
            total = copy.read(b, cell)
            with b.when(b.op("ne", total, 0)), b.when(b.op("eq", b.query("lane"), 0)):
                b.atomic(copy.op, buffer, unflatten(b, cell, list(extents(b, buffer))), total)

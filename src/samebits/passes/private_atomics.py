"""On a CPU, give each task its own copy of a small array that only takes integer atomics: a histogram.

The copy takes them with no lock, and is merged in at the end of the task. Needs: bounds lowered.
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Program, Space, Statement
from samebits.passes.facts import Facts
from samebits.passes.lowered import extents, flatten, product, unflatten
from samebits.passes.rewrite import Rewriter
from samebits.passes.stages import Scratch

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


class PrivateCopies:
    def __init__(self, program: Program, facts: Facts, ops: dict[Buffer, str]) -> None:
        """`ops` is what `tallied_buffers` found."""
        self._copies: dict[Buffer, tuple[Buffer, str]] = {}
        for position, capacity in facts.private:
            buffer = program.parameters[position]
            assert isinstance(buffer, Buffer)
            self._copies[buffer] = Scratch("copy", buffer.type, (capacity,), Space.SHARED), ops[buffer]

    def clear(self, b: Builder) -> None:
        for copy, _ in self._copies.values():
            b.add(nodes.Declare(copy))

    def redirect(self, body: Body) -> Body:
        copies = self._copies

        class Redirection(Rewriter):
            def statement(self, statement: Statement) -> None:
                if not (isinstance(statement, nodes.Atomic) and statement.buffer in copies):
                    self.copy(statement)
                    return
                b = self.b
                number = flatten(b, self.values(statement.index), extents(b, statement.buffer))
                b.atomic(statement.op, copies[statement.buffer][0], [number], *self.values(statement.args))

        return Redirection().rewrite(body) if copies else body

    def merge(self, b: Builder) -> None:
        for buffer, (copy, op) in self._copies.items():
            shape = list(extents(b, buffer))
            with b.count(0, product(b, shape), 1) as cell:
                total = b.load(copy, [cell])
                with b.when(b.op("ne", total, 0)), b.when(b.op("eq", b.query("lane"), 0)):
                    b.atomic(op, buffer, unflatten(b, cell, shape), total)

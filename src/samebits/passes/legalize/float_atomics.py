"""Float atomic expansion: update a float by compare-and-swap, for machines with integer atomics only.

Needs: exact sums lowered, so that an `add` here is one that rounds.

Afterwards the only atomics on floats are "load", "exchange" and "cas", which act on their bits.

    atomic_max(a, i, v)     =>      old = atomic_load(a, i)
                                    while max(old, v) changes old and cas(a, i, old, max(old, v)) fails:
                                        old = what the cas found
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Body, Statement, Value
from samebits.passes.core.rewriter import Rewriter


def expand_float_atomics(body: Body) -> Body:
    return _Expansion().rewrite(body)


class _Expansion(Rewriter):
    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Atomic(op="add" | "min" | "max", buffer=buffer) if buffer.type.is_float:
                old = self._update(statement)
                self.bound.update(dict.fromkeys(statement.results(), old))
            case _:
                self.copy(statement)

    def _update(self, atomic: nodes.Atomic) -> Value:
        b, buffer, index = self.b, atomic.buffer, self.values(atomic.index)

        def leave_if_same(one: Value, other: Value) -> None:
            with b.when(b.op("eq", *(b.bitcast(each, buffer.type.unsigned) for each in (one, other)))):
                b.jump(done)

        latest = b.variable(b.fetch("load", buffer, index))
        with b.loop(latest) as done:
            old = b.read(latest)
            new = b.op(atomic.op, old, self.value(atomic.args[0]))
            if atomic.op != "add":
                new = b.apply("canonical", (new,), buffer.type)
            leave_if_same(new, old)
            found = b.fetch("cas", buffer, index, old, new)
            leave_if_same(found, old)
            b.write(latest, found)
        return b.read(latest)

"""Turn a thread's traffic through memory into values, so that its derivative seldom has to look back there.

v[i] += a; x[i] += v[i]             =>      w = v[i] + a; v[i] = w; x[i] += w
for k in range(n): s[i] += a[k]     =>      for k in range(n): increment s[i] by a[k]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from samebits.ir import nodes
from samebits.ir.builder import SsaVariable
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Body, Space, Statement, Value
from samebits.passes.core.lowered import introduced_in
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.optimize.simplify import simplify
from samebits.tape.derivatives.kernels.addresses import INCREMENT, Address, Addresses, is_write, writes_in


def with_increments(body: Body) -> Body:
    """It changes the loops of a simplified body in place."""
    addresses = Addresses(body)
    uses = Counter(value for statement in nodes.walk(body) for value in statement.operands())

    def rewrite(statements: Body) -> None:
        places = {value: at for at, each in enumerate(statements) for value in each.results()}

        def only_for_this(value: Value) -> Statement | None:
            return statements[places[value]] if value in places and uses[value] == 1 else None

        for at, store in enumerate(statements):
            if not (isinstance(store, nodes.Store) and store.buffer.type.kind == "f"):
                continue
            total, address = only_for_this(store.value), addresses.of(store)
            if not (isinstance(total, nodes.Apply) and total.op in ("add", "sub")):
                continue
            for old, term in (total.args, total.args[::-1])[: 1 + (total.op == "add")]:
                load = only_for_this(old)
                if isinstance(load, nodes.Load) and addresses.of(load) == address:
                    between = writes_in(statements[places[old] : at])
                    if not any(addresses.may_meet(addresses.of(each), address) for each in between):
                        total.op, total.args = "bitcast" if total.op == "add" else "neg", (term,)
                        statements[at] = nodes.Atomic(
                            store.buffer, store.index, INCREMENT, (total.result,), None, span=store.span
                        )
                        break

    in_loops = {each: None for loop in nodes.find(body, nodes.Loop) for each in nodes.walk([loop])}
    for construct in in_loops:
        for inner in construct.bodies():
            rewrite(inner)
    return simplify(body)


def hoisted(body: Body) -> Body:
    """Move the loads that a loop repeats out of it, so that their adjoints add up in registers.

    It changes the body in place. Such a load may now be out of bounds, and must then give zero.
    """
    written = effects_of(body).written

    def may_move(statement: Statement) -> bool:
        if isinstance(statement, nodes.Load):
            return statement.buffer.space is Space.GLOBAL and statement.buffer not in written
        return isinstance(statement, nodes.Definition) and statement.result.type.is_integer

    def taken(statements: Body, changing: set[Value]) -> Iterator[Statement]:
        for statement in statements[:]:
            if may_move(statement) and changing.isdisjoint(statement.operands()):
                statements.remove(statement)
                changing.difference_update(statement.results())
                yield replace(statement, is_inside=False) if isinstance(statement, nodes.Load) else statement
            for inner in statement.bodies():
                yield from taken(inner, changing)

    def rewrite(statements: Body) -> None:
        for statement in statements[:]:
            if isinstance(statement, nodes.Loop):
                at = statements.index(statement)
                statements[at:at] = list(taken(statement.body, introduced_in([statement])))
            for inner in statement.bodies():
                rewrite(inner)

    rewrite(body)
    return simplify(body)


def forwarded(body: Body, *, keeps_stores: bool) -> Body:
    """Without `keeps_stores`, a store may be dropped for its index, so a load may not take its value."""
    return simplify(_Forwarder(Addresses(body), keeps_stores).rewrite(body))


class _Forwarder(Rewriter):
    """Each element that the thread has seen is a variable, which is unset where memory may differ."""

    def __init__(self, addresses: Addresses, keeps_stores: bool) -> None:
        super().__init__()
        self._addresses, self._keeps_stores = addresses, keeps_stores
        self._cells: dict[Address, SsaVariable] = {}

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.Load):
            cell = self._cells.setdefault(self._addresses.of(statement), SsaVariable())
            if not self.b.is_set(cell):
                self.copy(statement)
                self.b.write(cell, self.value(statement.result))
            self.bound[statement.result] = self.b.read(cell)
            return
        if isinstance(statement, nodes.Loop):
            for write in writes_in(statement.body):
                self._forget(write)
        elif isinstance(statement, nodes.Access) and is_write(statement):
            self._forget(statement)
            if self._is_kept(statement) and isinstance(statement, nodes.Store):
                cell = self._cells.setdefault(self._addresses.of(statement), SsaVariable())
                self.b.write(cell, self.value(statement.value))
        self.copy(statement)

    def variables_of(self, loop: nodes.Loop) -> Sequence[SsaVariable]:
        written = dict.fromkeys(map(self._addresses.of, writes_in(loop.body)))
        return [self._cells[address] for address in written if address in self._cells]

    def _is_kept(self, write: nodes.Access) -> bool:
        return self._keeps_stores and isinstance(write, nodes.Store)

    def _forget(self, write: nodes.Access) -> None:
        """All that the write may change, but for the element whose variable it sets."""
        address = self._addresses.of(write)
        for other, cell in self._cells.items():
            if self._addresses.may_meet(other, address) and not (other == address and self._is_kept(write)):
                self.b.forget(cell)

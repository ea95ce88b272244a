"""Program slicing: keep only what a kernel's writes to some buffers depend on, branches and loops included.

Loads go too, since the launch that is being differentiated has already met their faults.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Label, Statement, Value
from samebits.passes.optimize.simplify import simplify

_Part = Statement | Value | Buffer | Label


def sliced(body: Body, outputs: Container[Buffer | Value]) -> Body:
    """A simplified copy. Any other buffer keeps its writes only if it is still read."""
    body = simplify(body)
    needs: dict[_Part, list[_Part]] = defaultdict(list)
    pending: list[_Part] = [body[-1]]

    def note(statements: Body, around: list[_Part]) -> None:
        for statement in statements:
            needs[statement] += around
            for result in statement.results():
                needs[result].append(statement)
            if isinstance(statement, nodes.Jump | nodes.Loop):
                for value, given in nodes.bindings(statement):
                    needs[value].append(given)
            else:
                needs[statement] += statement.operands()
            if isinstance(statement, nodes.Construct):
                needs[statement] += (statement.label, *(inner[-1] for inner in statement.bodies()))
                for inner in statement.bodies():
                    note(inner, [statement])
            elif isinstance(statement, nodes.Jump):
                needs[statement.target].append(statement)
            elif isinstance(statement, nodes.Load):
                needs[statement].append(statement.buffer)
            elif isinstance(statement, nodes.Access | nodes.Declare):
                needs[statement.buffer].append(statement)
            if isinstance(statement, nodes.Assert | nodes.Return) or (
                isinstance(statement, nodes.Store | nodes.Atomic) and statement.buffer in outputs
            ):
                pending.append(statement)

    note(body, [])
    live: set[_Part] = set()
    while pending:
        if (part := pending.pop()) not in live:
            live.add(part)
            pending += needs.get(part, ())
    _sweep(body, live)
    return simplify(body)


def _sweep(body: Body, live: set[_Part]) -> None:
    """A dead value that a jump brings becomes a zero, which simplification then removes."""

    def kept(values: list[Value]) -> list[Value]:
        return [value if value in live else nodes.Const(value.type, 0) for value in values]

    body[:] = (statement for statement in body if statement in live)
    for statement in body:
        if isinstance(statement, nodes.Jump):
            statement.values = kept(statement.values)
        elif isinstance(statement, nodes.Loop):
            statement.initial = kept(statement.initial)
        for inner in statement.bodies():
            _sweep(inner, live)

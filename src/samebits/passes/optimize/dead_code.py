"""Dead code elimination: remove the values that nothing observable depends on.

Needs: bounds lowered, since a load that can fault is observable.

Those that a loop carries go too, even if they feed each other. It changes the body in place.
"""

from __future__ import annotations

from collections import defaultdict

from samebits.ir import nodes
from samebits.ir.nodes import Body, Label, Scope, Statement, Value


def remove_dead_code(body: Body) -> Body:
    live = _live_values(body)
    labels: list[Label] = []

    def kept(label: Label, values: list[Value]) -> list[Value]:
        return [value for value, target in zip(values, label.values, strict=True) if target in live]

    def sweep(statements: Body) -> None:
        statements[:] = [s for s in statements if not _is_pure(s) or not live.isdisjoint(s.results())]
        for statement in statements:
            if isinstance(statement, nodes.Jump):
                statement.values = kept(statement.target, statement.values)
            elif isinstance(statement, nodes.Atomic) and statement.result not in live:
                statement.result = None
            elif isinstance(statement, nodes.Construct):
                labels.append(statement.label)
                if isinstance(statement, nodes.Loop):
                    labels.append(statement.head)
                    statement.initial = kept(statement.head, statement.initial)
                for inner in statement.bodies():
                    sweep(inner)

    sweep(body)
    for label in labels:
        label.values = kept(label, label.values)
    return body


def _is_pure(statement: Statement) -> bool:
    if isinstance(statement, nodes.Collective):
        return statement.scope is not Scope.GRID  # which orders memory too
    return isinstance(statement, nodes.Definition | nodes.Load)


def _live_values(body: Body) -> set[Value]:
    needs: dict[Value, list[Value]] = defaultdict(list)
    pending: list[Value] = []
    for statement in nodes.walk(body):
        if isinstance(statement, nodes.Jump | nodes.Loop):
            for value, source in nodes.bindings(statement):
                needs[value].append(source)
        elif _is_pure(statement):
            needs[statement.results()[0]] += statement.operands()
        else:
            pending += statement.operands()
    live: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            pending += needs.get(value, ())
    return live

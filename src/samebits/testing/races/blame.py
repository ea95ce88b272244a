"""Follow a program's values back to the accesses behind a finding, which decide its fix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from samebits.backends.reference.plan import can_escape
from samebits.introspection import trees
from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Statement, Value

Node = Statement | Value | Buffer


def atomics_behind(body: Body, outputs: Iterable[Node]) -> list[nodes.Atomic]:
    """The atomics whose old values or last writes reach the outputs; failing those, all that reach them."""
    sources: defaultdict[Node, list[Node]] = defaultdict(list)
    _link(body, [], sources)
    reached, pending = set(), list(outputs)
    while pending:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            pending += sources[node]
    atomics = [s for s in nodes.walk(body) if isinstance(s, nodes.Atomic) and s in reached]
    return [s for s in atomics if s.result in reached or s.op in ("exchange", "cas")] or atomics


def updates_in(body: Body) -> set[nodes.Access]:
    """The stores whose values come from the same element, on any lines, and those loads of it."""
    definitions = {result: each for each in nodes.walk(body) for result in each.results()}
    numbers: dict[Value, Hashable] = {}  # equal for values that are computed alike

    def element(access: nodes.Access) -> Hashable:
        return access.buffer, *(numbers.get(position, position) for position in access.index)

    known: dict[Hashable, Value] = {}
    for result, each in definitions.items():
        match each:
            case nodes.Apply(op=op, args=args):
                key: Hashable = op, result.type, *(numbers.get(arg, arg) for arg in args)
            case nodes.Query(name=name, axis=axis) | nodes.Extent(buffer=name, axis=axis):
                key = name, axis
            case _:
                key = element(each) if isinstance(each, nodes.Load) else result
        numbers[result] = known.setdefault(key, result)

    def arguments(value: Value) -> Iterable[Value]:
        return step.args if isinstance(step := definitions.get(value), nodes.Apply) else ()

    updates: set[nodes.Access] = set()
    for store in nodes.find(body, nodes.Store):
        for source in map(definitions.get, trees.reachable(store.value, arguments)):
            if isinstance(source, nodes.Load) and element(source) == element(store):
                updates |= {source, store}
    return updates


def _link(body: Body, conditions: list[Node], sources: defaultdict[Node, list[Node]]) -> list[Node]:
    """Note what each node depends on, and return the conditions under which threads skip what follows."""
    exits: list[Node] = []
    for statement in body:
        control = conditions + exits
        sources[statement] += [*statement.operands(), *control]
        if isinstance(statement, nodes.Construct):
            if isinstance(statement, nodes.Loop):
                for value, initial in zip(statement.head.values, statement.initial, strict=True):
                    sources[value].append(initial)
            own = [statement.condition] if isinstance(statement, nodes.If) else []
            inner = [node for part in statement.bodies() for node in _link(part, control + own, sources)]
            exits += own + inner if can_escape(statement) else []
        elif isinstance(statement, nodes.Jump):
            for value, source in zip(statement.target.values, statement.values, strict=True):
                sources[value] += [source, *control]
        else:
            for result in statement.results():
                sources[result].append(statement)
        if isinstance(statement, nodes.Load | nodes.Atomic) and statement.result:
            sources[statement.result].append(statement.buffer)
        if isinstance(statement, nodes.Store | nodes.Atomic):
            sources[statement.buffer].append(statement)
    return exits

"""Trace an output that depends on the schedule back to the atomics that can make it so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from samebits.backends.reference.plan import can_escape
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

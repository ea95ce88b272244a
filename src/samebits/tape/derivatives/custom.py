"""Drop the users' own rules from a tape, once no more derivatives will be taken of it."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Custom, Node, Tape


def without_custom_rules(tape: Tape) -> Tape:
    """It changes the nodes in place, since symbolic extents and the tracer refer to them.

    A value that has a rule is a float, so no extent refers to that.
    """
    return _stripped(tape, {}) if any(isinstance(node, Custom) for node in nodes.walk(tape)) else tape


def _stripped(tape: Tape, values: dict[Node, Node]) -> Tape:
    def plain(listed: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(values.get(node, node) for node in listed)

    kept = []
    for node in tape.nodes:
        node.operands = plain(node.operands)
        if isinstance(node, nodes.Result) and isinstance(source := node.operands[0], Custom):
            values[node] = source.operands[node.position]
        elif not isinstance(node, Custom):
            kept.append(node)
            if isinstance(node, nodes.Cond):
                node.then, node.otherwise = (_stripped(side, values) for side in node.tapes())
            elif isinstance(node, nodes.Iterated):
                node.body = _stripped(node.body, values)
    return nodes.without_dead_nodes(tape.inputs, kept, plain(tape.outputs))

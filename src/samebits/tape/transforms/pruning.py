"""Dead code elimination across loops and branches: drop the state and the results that nothing needs.

    s, t = loop n: (s + x[i], t * 2); give s    ->    s = loop n: s + x[i]; give s

It changes the tape's nodes in place, so it needs a tape that shares them with no other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Compound, Cond, Loop, Node, Tape, While

_Item = TypeVar("_Item")


def prune(tape: Tape) -> Tape:
    return _Pruner(tape).swept(tape, tape.inputs, tape.outputs)


class _Pruner:
    def __init__(self, tape: Tape) -> None:
        self._live: set[Node | tuple[Node, int]] = set()  # nodes, and the positions of compounds' results
        self._states: dict[Node, tuple[Compound, int]] = {}
        self._waiting: list[Node] = [*tape.outputs]
        for node in nodes.walk(tape):
            if isinstance(node, Loop | While):
                state = node.body.inputs[isinstance(node, Loop) :]
                self._states.update({each: (node, position) for position, each in enumerate(state)})
            if nodes.may_fault(node):
                self._waiting.append(node)
        while self._waiting:
            if (node := self._waiting.pop()) not in self._live:
                self._live.add(node)
                self._mark(node)

    def _mark(self, node: Node) -> None:
        self._waiting += node.lengths
        if node in self._states:
            self._mark_result(*self._states[node])
        elif isinstance(node, Cond | Loop | While):
            self._waiting += [node.operands[0], *(node.body.outputs[:1] if isinstance(node, While) else ())]
        else:
            self._waiting += [*node.operands, *(output for tape in node.tapes() for output in tape.outputs)]
        if isinstance(node, nodes.Result) and isinstance(node.operands[0], Cond | Loop | While):
            self._mark_result(node.operands[0], node.position)

    def _mark_result(self, node: Compound, position: int) -> None:
        self._live.add((node, position))
        self._waiting += [tape.outputs[position + isinstance(node, While)] for tape in node.tapes()]
        self._waiting += node.operands[1:][position : position + 1]

    def swept(self, tape: Tape, inputs: Sequence[Node], outputs: Sequence[Node]) -> Tape:
        kept = [node for node in tape.nodes if node in self._live]
        for node in kept:
            if isinstance(node, Cond | Loop | While):
                self._sweep(node)
            elif isinstance(node, nodes.Iterated):
                node.body = self.swept(node.body, node.body.inputs, node.body.outputs)
            elif isinstance(node, nodes.Custom):
                node.pullback = self.swept(node.pullback, node.pullback.inputs, node.pullback.outputs)
            elif isinstance(node, nodes.Result) and isinstance(
                source := node.operands[0], Cond | Loop | While
            ):
                node.position = sum((source, earlier) in self._live for earlier in range(node.position))
        return nodes.without_dead_nodes(inputs, kept, outputs)

    def _sweep(self, node: Cond | Loop | While) -> None:
        def needed(items: Sequence[_Item], leading: int = 0) -> tuple[_Item, ...]:
            return tuple(
                item for at, item in enumerate(items, -leading) if at < 0 or (node, at) in self._live
            )

        node.operands, node.results = needed(node.operands, 1), needed(node.results)
        if isinstance(node, Cond):
            node.then, node.otherwise = (self.swept(side, (), needed(side.outputs)) for side in node.tapes())
        else:
            inputs = needed(node.body.inputs, isinstance(node, Loop))
            node.body = self.swept(node.body, inputs, needed(node.body.outputs, isinstance(node, While)))

"""Prepare loops for the choice of how they run. Every counter gets its bounds, and sweeps that no lanes can
run become loops.
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.tape.fusion.lanes import lanes_of
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.transforms.batching import as_loop

_MOST_TURNS = 1 << 56  # that any loop could take


def prepare_loops(tape: Tape) -> Tape:
    if not any(node.tapes() for node in tape.nodes):
        return tape
    preparer = _Preparer(Builder())
    return preparer.b.finish(preparer.inline(tape, preparer.inputs(tape.inputs)))


class _Preparer(Copier):
    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        b = self.b
        if isinstance(node, nodes.Sweep) and not any(each.lengths for each in nodes.within(node)):
            if lanes_of(node) is None:
                carry, xs = operands[: node.carries], operands[node.carries :]
                return as_loop(b, self.tape(node.body), carry, xs, reverse=node.reverse)
        if not isinstance(node, nodes.Loop):
            return super().compound(node, operands)
        with b.nested():
            counter, *state = self.inputs(node.body.inputs)
            if not any(
                isinstance(each, nodes.Bounded) and each.operands[0] is node.body.inputs[0]
                for each in node.body.nodes
            ):
                counter = b.bounded(counter, 0, symbolic.smaller(integer_of(operands[0]), _MOST_TURNS) - 1)
            body = b.finish(self.inline(node.body, [counter, *state]))
        return b.loop(operands[0], body, operands[1:])

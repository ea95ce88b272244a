"""Prepare loops for the choice of how they run. Every counter gets its bounds, and sweeps that no lanes can
run become loops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samebits.ir.types import I64
from samebits.tape.fusion.lanes import lanes_of
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.rewriting import Copier, inputs_like
from samebits.tape.transforms.batching import as_loop

MOST_TURNS = 1 << 56  # that any loop could take

# Gives the next state, from the counter and the state.
Turn = Callable[[int, list[Node]], Sequence[Node]]
# Writes a loop, given its count, body and state.
LoopWriter = Callable[[Node, Tape, Sequence[Node]], Sequence[Node]]


def counted(b: Builder, count: int, state: Sequence[Node], turn: Turn) -> list[Node]:
    if count in (0, 1):
        return list(turn(0, list(state)) if count else state)
    return b.loop(b.integer(count), counting_body(b, count, state, turn), state)


def counting_body(b: Builder, count: int, state: Sequence[Node], turn: Turn) -> Tape:
    with b.nested():
        counter = b.bounded(b.input(I64, ()), 0, symbolic.smaller(count, MOST_TURNS) - 1)
        return b.finish(turn(integer_of(counter), inputs_like(b, state)))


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
                counter = b.bounded(counter, 0, symbolic.smaller(integer_of(operands[0]), MOST_TURNS) - 1)
            body = b.finish(self.inline(node.body, [counter, *state]))
        return b.loop(operands[0], body, operands[1:])

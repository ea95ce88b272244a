"""Time slicing: keep a serial loop that runs as one kernel short enough for a desktop's watchdog.

The runtime can split a launch only between its groups, and such a loop is one group's work. So it is
strip-mined, and the outer loop stays a loop of launches.

    for i in range(n): body(i)      ->      for first in range(0, n, k):
                                                for i in range(first, min(first + k, n)): body(i)
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.ir.types import BOOL, I64
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.rewriting import Copier, inputs_like
from samebits.tape.nests.costs import CostModel
from samebits.tape.nests.indices import most
from samebits.tape.nests.rewriting import Remarks
from samebits.tape.nests.team import LARGEST_GROUP
from samebits.tape.transforms.loops import counted

# By the cost model, which knows nothing of small GPUs or of floats in software.
SLICE_NANOSECONDS = 2e7


def slice_long_loops(tape: Tape, model: CostModel, remarks: Remarks) -> tuple[Tape, set[Node]]:
    """With the loops that must not become one kernel."""
    slicer = _Slicer(model, remarks)
    return slicer.b.finish(slicer.inline(tape, slicer.inputs(tape.inputs))), slicer.apart


class _Slicer(Copier):
    def __init__(self, model: CostModel, remarks: Remarks) -> None:
        super().__init__(Builder())
        self._model, self._remarks = model, remarks
        self.apart: set[Node] = set()

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if isinstance(node, nodes.Cond):
            return super().compound(node, operands)
        plain = Copier(self.b)
        plain.copies = self.copies
        if not isinstance(node, nodes.Loop | nodes.While):
            return plain.compound(node, operands)
        time, sharing, is_lanes = self._model.best(node)
        if is_lanes or (sharing and (sharing.parallel or sharing.team > LARGEST_GROUP)):  # many groups
            return plain.compound(node, operands)
        turns = int(SLICE_NANOSECONDS * self._model.turns_of(node) / max(time, 1))
        if not sharing or turns < 2:
            results = super().compound(node, operands)
        elif isinstance(node, nodes.While):
            results = self._while(plain.tape(node.body), operands, turns)
        elif most(integer_of(node.operands[0])) > turns:
            results = self._loop(plain.tape(node.body), operands, turns)
        else:
            return plain.compound(node, operands)
        if sharing:
            self._remarks[node.span] = (
                f"kept as a loop of kernels, with at most {max(turns, 1):,} turns in each"
            )
        self.apart.add(self.b.last_compound)
        return results

    def _loop(self, body: Tape, operands: list[Node], turns: int) -> Sequence[Node]:
        b, count = self.b, symbolic.larger(integer_of(operands[0]), 0)

        def one_slice(number: int, state: list[Node]) -> Sequence[Node]:
            def turn(step: int, state: list[Node]) -> Sequence[Node]:
                return Copier(b).inline(body, [b.integer(number * turns + step), *state])

            return counted(b, symbolic.smaller(count - number * turns, turns), state, turn)

        return counted(b, (count + turns - 1) // turns, operands[1:], one_slice)

    def _while(self, body: Tape, operands: list[Node], turns: int) -> Sequence[Node]:
        """The inner loop also carries the loop's own test, and the turns that its slice has left."""
        b, (first_test, *initial) = self.b, operands
        with b.nested():
            before = inputs_like(b, initial)
            with b.nested():
                _, left, *state = [b.input(BOOL, ()), b.input(I64, ()), *inputs_like(b, initial)]
                goes_on, *state = Copier(b).inline(body, state)
                left = b.op("sub", left, 1)
                turn = b.finish([b.op("and", goes_on, b.op("ne", left, 0)), goes_on, left, *state])
            true = b.constant(True, BOOL)
            goes_on, _, *after = b.while_loop(true, turn, [true, b.integer(turns), *before])
            one_slice = b.finish([goes_on, *after])
        return b.while_loop(first_test, one_slice, initial)

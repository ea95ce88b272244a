"""Before reverse mode, write sweeps as loops, and batch the maps whose lanes would each need a large sum.

If the lanes share a matrix, batching makes its cotangent one product, and if they share a table, one scatter.
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.tape.derivatives.activity import Activity
from samebits.tape.derivatives.estimates import size_of
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.transforms.batching import as_loop, batched

_MOST_SHARED = 128  # elements, whose cotangents each lane may keep for itself


def normalized(b: Builder, tape: Tape, activity: Activity) -> Tape:
    if any(
        isinstance(node, nodes.Sweep | nodes.Map) and activity.results_of(node) for node in nodes.walk(tape)
    ):
        return _Normalizer(b, activity).tape(tape)
    return tape


class _Normalizer(Copier):
    def __init__(self, builder: Builder, activity: Activity) -> None:
        super().__init__(builder)
        self._activity = activity

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if not (isinstance(node, nodes.Sweep | nodes.Map) and self._activity.results_of(node)):
            return super().compound(node, operands)
        b, body = self.b, self.tape(node.body)
        if isinstance(node, nodes.Sweep):
            return as_loop(b, body, operands[: node.carries], operands[node.carries :], reverse=node.reverse)
        is_ragged = any(each.lengths for each in nodes.within(node))
        has_control = any(isinstance(each, nodes.Cond | nodes.Iterated) for each in body.nodes)
        shared = sum(size_of(each.shape) for each in node.body.captured if each in self._activity)
        if (is_ragged or has_control) and shared <= _MOST_SHARED:
            return b.map(body, operands)
        if is_ragged:
            return as_loop(b, body, (), operands, reverse=False)
        return batched(b, body, operands, keeps_lanes=False)

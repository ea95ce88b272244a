"""Rewrite loops, from the inside out, into others that give the same bits sooner."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.capabilities import SIMD_WORKERS, Execution
from samebits.ir.types import BOOL
from samebits.tape.fusion.lanes import lanes_of
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.nests.chains import with_chains_ahead
from samebits.tape.nests.promotion import promoted, saved_reads
from samebits.tape.nests.strips import in_strips


def rewrite_loops(tape: Tape, execution: Execution) -> Tape:
    rewriter = _Rewriter(execution)
    return rewriter.b.finish(rewriter.inline(tape, rewriter.inputs(tape.inputs)))


class _Rewriter(Copier):
    def __init__(self, execution: Execution) -> None:
        super().__init__(Builder())
        self._execution = execution

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if isinstance(node, nodes.Map | nodes.Sweep):  # threads may run these as they are
            plain = Copier(self.b)
            plain.copies = self.copies
            return plain.compound(node, operands)
        if not isinstance(node, nodes.Loop | nodes.While):
            return super().compound(node, operands)
        body = saved_reads(self.b, self.tape(node.body), operands[1:])
        if isinstance(node, nodes.While):
            return self.b.while_loop(operands[0], body, operands[1:])
        return self._loop(operands[0], body, operands[1:])

    def _loop(self, count: Node, body: Tape, state: Sequence[Node]) -> Sequence[Node]:
        draft = nodes.Loop(BOOL, (), (count, *state), tuple(each.form for each in state), body)
        is_simd = self._execution is SIMD_WORKERS
        return (
            promoted(self.b, draft, self._loop)
            or with_chains_ahead(self.b, draft, self._execution)
            or (lanes_of(draft) is None and in_strips(self.b, draft, self._loop, is_simd=is_simd))
            or self.b.loop(count, body, state)
        )

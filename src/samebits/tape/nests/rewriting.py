"""Rewrite loops, from the inside out, into others that give the same bits sooner."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.capabilities import SIMD_WORKERS, Execution
from samebits.ir.types import BOOL
from samebits.source import Span
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.nests.chains import with_chains_ahead
from samebits.tape.nests.checks import speculated, split_at_checks, split_while_inside
from samebits.tape.nests.promotion import promoted, saved_reads
from samebits.tape.nests.strips import in_strips

Remarks = dict[Span | None, str]  # how each loop runs


def rewrite_loops(tape: Tape, execution: Execution, remarks: Remarks) -> Tape:
    rewriter = _Rewriter(execution, remarks)
    return rewriter.b.finish(rewriter.inline(tape, rewriter.inputs(tape.inputs)))


class _Rewriter(Copier):
    def __init__(self, execution: Execution, remarks: Remarks) -> None:
        super().__init__(Builder())
        self._execution, self._remarks = execution, remarks

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if isinstance(node, nodes.Map | nodes.Sweep):  # threads may run these as they are
            plain = Copier(self.b)
            plain.copies = self.copies
            return plain.compound(node, operands)
        if isinstance(node, nodes.Cond):
            arms = self.tape(node.then), self.tape(node.otherwise)
            return speculated(self.b, operands[0], *arms) or self.b.cond(operands[0], *arms)
        if not isinstance(node, nodes.Loop | nodes.While):
            return super().compound(node, operands)
        body = saved_reads(self.b, self.tape(node.body), operands[1:])
        return (self._loop if isinstance(node, nodes.Loop) else self._while)(operands[0], body, operands[1:])

    def _while(self, go: Node, body: Tape, state: Sequence[Node]) -> Sequence[Node]:
        draft = nodes.While(BOOL, (), (go, *state), tuple(each.form for each in state), body)
        if results := promoted(self.b, draft, self._while):
            return results
        if self._execution is SIMD_WORKERS and (results := split_while_inside(self.b, draft)):
            return results
        return self.b.while_loop(go, body, state)

    def _loop(self, count: Node, body: Tape, state: Sequence[Node]) -> Sequence[Node]:
        draft = nodes.Loop(BOOL, (), (count, *state), tuple(each.form for each in state), body)
        b, execution = self.b, self._execution
        if results := promoted(b, draft, self._loop):
            return results
        if results := with_chains_ahead(b, draft, execution):
            self._remarks[b.span] = "kept, with the sums of later turns advancing in parallel"
            return results
        if results := in_strips(b, draft, self._loop, is_simd=execution is SIMD_WORKERS):
            self._remarks[b.span] = "kept, in order, for each of the independent strips of its arrays"
            return results
        return split_at_checks(b, draft, self._loop) or b.loop(count, body, state)

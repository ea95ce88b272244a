"""Inner-loop vectorisation for a CPU: make the lanes turns of a loop in which a thread walks its own row.

Needs: a thread's lowered body.

Lanes that are threads would each touch another row. Afterwards the threads run one at a time, and all lanes
do the same outside those loops. The old loop remains for short rows, and for arguments that overlap.

    for k in range(n):          =>      for k in range(0, n, lanes):
        y[i, k] = x[i, k]                   y[i, k + lane] = x[i, k + lane]
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Program, Statement, Value
from samebits.ir.types import I64
from samebits.passes.analysis.counted_loops import CountedLoop, counted_loop
from samebits.passes.analysis.divergence import DivergenceAnalysis
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.lowered import ReportFault
from samebits.passes.core.rewriter import Rewriter, inline
from samebits.passes.cpu.rows import arithmetic_is_light, is_lane_blind, run_turns
from samebits.passes.optimize.loop_partitioning import find_steady_state
from samebits.passes.optimize.simplify import simplify

_MOST_STATEMENTS = 300  # in all such loops, each of which is compiled four times


def vectorize_loops(
    body: Body, program: Program, facts: Facts, lanes: int, *, has_other_lanes: bool
) -> Body | None:
    """None if that gains nothing. `has_other_lanes` says whether lanes that are threads would pay."""
    if not is_lane_blind(body):
        return None
    rewriter = _LoopVectorizer(program, facts, lanes)
    loops = nodes.find(body, nodes.Loop)
    innermost = [loop for loop in loops if not nodes.find(loop.body, nodes.Loop)]
    chosen = list(filter(rewriter.choose, innermost))
    if not chosen or nodes.size([*chosen]) > _MOST_STATEMENTS:
        return None
    if has_other_lanes and not (chosen == innermost and arithmetic_is_light(body)):
        return None
    return rewriter.rewrite(body)


class _LoopVectorizer(Rewriter):
    def __init__(self, program: Program, facts: Facts, lanes: int) -> None:
        super().__init__()
        self._parameters, self._facts, self._lanes = program.parameters, facts, lanes
        self._chosen: dict[Statement, tuple[CountedLoop, list[Buffer]]] = {}

    def choose(self, loop: nodes.Loop) -> bool:
        counted = counted_loop(loop)
        if not counted or not counted.is_plain or counted.step != Const.of(I64, 1):
            return False
        accesses = nodes.find(counted.turn, nodes.Access)
        written = {access.buffer: access.index for access in accesses if isinstance(access, nodes.Store)}
        divergence = DivergenceAnalysis([nodes.Query(counted.counter, "lane"), *counted.turn], self._lanes)
        if (
            written
            and all(access.index == written.get(access.buffer, access.index) for access in accesses)
            and all(
                self._walks_row(buffer, list(map(divergence.stride, index)))
                for buffer, index in written.items()
            )
            and self._faults_keep_their_order(counted)
        ):
            self._chosen[loop] = counted, list(written)
        return loop in self._chosen

    def _walks_row(self, buffer: Buffer, steps: list[int | None]) -> bool:
        array = buffer in self._parameters and self._facts.arguments[self._parameters.index(buffer)]
        if not isinstance(array, ArrayFacts):
            return False
        moves = [(step, stride) for step, stride in zip(steps, array.strides, strict=True) if step != 0]
        return moves == [(1, buffer.type.size)]

    def _faults_keep_their_order(self, loop: CountedLoop) -> bool:
        """They do if the turns of a steady state all meet the same ones: its first turn has the first."""
        steady = find_steady_state(Builder(), loop.turn, loop.counter, loop.start, loop.stop)
        turn = simplify(steady.body)
        parting = DivergenceAnalysis([nodes.Query(steady.step, "lane"), *turn], self._lanes).splitting
        return not nodes.find([*parting], ReportFault)

    def statement(self, statement: Statement) -> None:
        if statement not in self._chosen:
            self.copy(statement)
            return
        b, (loop, written) = self.b, self._chosen[statement]
        start, stop = self.values((loop.start, loop.stop))
        may = b.op("le", self._lanes, b.op("sub", stop, start))
        for buffer in written:
            may = b.op("and", may, b.op("ne", b.query("lies_apart", self._parameters.index(buffer)), 0))
        with b.branch(may) as branch:
            with b.arm(branch, branch.then):
                turn, counter = Builder(), Value(I64)
                inline(turn, loop.turn, self.bound | {loop.counter: counter})
                run_turns(b, turn.finish(), counter, start, stop, self._lanes)
            with b.arm(branch, branch.otherwise):
                self.copy(statement)

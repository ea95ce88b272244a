"""Strip mining: run a thread's body along one row of a CPU task, in vectors of SIMD lanes.

Needs: bounds and group collectives lowered.

Most threads are in a steady state (`loop_partitioning.py`), where they need no masks or checks. The others
are boundary threads: those at edges, in a row's tail, or with a fault. They run under masks, or singly.

    while j < stop:
        length = the length of the steady state that starts at j
        if length >= lanes: run its whole vectors through the body that has no checks
        else: run some threads through the original body
"""

from __future__ import annotations

from dataclasses import dataclass

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand, SsaVariable, as_value
from samebits.ir.nodes import Body, Buffer, Const, Space, Value
from samebits.ir.types import BOOL, I64
from samebits.passes.core.lowered import cost_of, within
from samebits.passes.core.rewriter import inline
from samebits.passes.core.routines import Call
from samebits.passes.core.stages import Scratch
from samebits.passes.cpu.periodic_guards import active_threads
from samebits.passes.optimize.invariant_motion import hoist_invariants, loads_offsets
from samebits.passes.optimize.loop_partitioning import SteadyState, find_steady_state
from samebits.passes.optimize.simplify import simplify
from samebits.passes.optimize.store_sinking import sink_common_stores

_MOST_MASKED_CHECKS = 24  # past which LLVM takes long over them
_LEAST_CHECKS = 8  # without lanes, partitioning only spares checks
_LIGHT_WORK = 5  # cycles of float arithmetic for each access
_LONGEST_STREAK = 64
# A body this long, with so few accesses, would take twice as long to compile if partitioned, for no gain.
_LONG_BODY, _STATEMENTS_PER_ACCESS = 600, 40


def lane_of(b: Builder, lanes: int) -> Value:
    return within(b, b.query("lane"), 0, lanes - 1)


def run_row(
    b: Builder,
    body: Body,
    position: Value,
    start: Operand,
    stop: Operand,
    lanes: int,
    *,
    is_one_of_many: bool,
) -> None:
    """Run `body` for each `position` in `start..stop-1`."""
    body = simplify(body)
    length = stop - start if isinstance(start, int) and isinstance(stop, int) else None
    if lanes > 1 and isinstance(start, Value) and isinstance(stop, Value):
        if is_lane_blind(body) and (active := active_threads(b, body, position, start, stop)):
            body, position, start, stop = active.body, active.number, 0, active.total
        elif loads_offsets(body, position):
            body = hoist_invariants(b, body, position)
    if lanes == 1 and (length is not None or _checks_in(body) < _LEAST_CHECKS or _asks_lane(body)):
        with b.count(start, stop, 1) as first:
            inline(b, body, {position: first})
    elif length is not None and length <= lanes:
        with b.when(Const.of(BOOL, True) if length == lanes else b.op("lt", lane_of(b, lanes), length)):
            inline(b, body, {position: b.op("add", lane_of(b, lanes), start)})
    else:
        is_whole = length is not None and length % lanes == 0
        boundary_alone = not is_whole and _is_better_alone(body)
        _Row(b, body, position, lanes, is_whole, boundary_alone, is_one_of_many).run(start, stop)


def run_turns(b: Builder, body: Body, counter: Value, start: Value, stop: Value, lanes: int) -> None:
    """The same for the turns of one thread's loop. Boundary turns run singly, which keeps faults in order."""
    _Row(b, simplify(body), counter, lanes, is_whole=False, boundary_alone=True, is_one_of_many=True).run(
        start, stop
    )


@dataclass
class _Row:
    b: Builder
    body: Body
    position: Value
    lanes: int
    is_whole: bool  # whether its length is a multiple of the lanes
    boundary_alone: bool  # whether boundary threads run singly
    is_one_of_many: bool

    def run(self, start: Operand, stop: Operand) -> None:
        b = self.b
        longest = max(_LONG_BODY, _STATEMENTS_PER_ACCESS * _argument_accesses(self.body))
        if self.lanes > 1 and nodes.size(self.body) > longest:
            with b.count(start, stop, self.lanes) as first:
                self._run_masked(first, b.op("sub", stop, first))
            return
        cursor, streak = b.variable(as_value(start, I64)), b.variable(Const.of(I64, 1))
        with b.loop(cursor, streak) as done:
            first = b.read(cursor)
            with b.unless(b.op("lt", first, stop)):
                b.forget(cursor)
                b.jump(done)
            left = b.op("sub", stop, first)
            steady = find_steady_state(b, self.body, self.position, first, left)
            with b.branch(b.op("le", self.lanes, steady.length)) as branch:
                with b.arm(branch, branch.then):
                    b.write(cursor, b.op("add", first, self._run_steady(steady)))
                    b.write(streak, Const.of(I64, 1))
                with b.arm(branch, branch.otherwise):
                    taken = (
                        self._run_alone(first, steady.length, left, streak)
                        if self.boundary_alone
                        else self._run_masked(first, left)
                    )
                    b.write(cursor, b.op("add", first, taken))

    def _run_steady(self, steady: SteadyState) -> Value:
        """Like the two methods below, this gives the number of threads that it ran."""
        b, lanes, body = self.b, self.lanes, sink_common_stores(simplify(steady.body))
        whole = b.op("and", steady.length, -lanes)
        with b.count(0, whole, lanes) as offset:
            inline(b, body, {steady.step: b.op("add", offset, lane_of(b, lanes))})
        if not (self.boundary_alone and self.is_one_of_many and lanes > 1):
            return whole
        # The last vector steps back into the steady state, so that its idle lanes too may load.
        rest = b.op("and", steady.length, lanes - 1)
        with b.when(b.op("ne", rest, 0)), b.when(b.op("le", b.op("sub", lanes, rest), lane_of(b, lanes))):
            inline(b, body, {steady.step: b.op("add", b.op("sub", steady.length, lanes), lane_of(b, lanes))})
        return steady.length

    def _run_alone(self, first: Value, alike: Value, left: Value, streak: SsaVariable) -> Value:
        """The longer no steady state has been found, the more threads pass before the next search."""
        b = self.b
        count = b.op("min", b.op("max", alike, b.read(streak)), left)
        b.write(streak, b.op("min", b.op("mul", b.read(streak), 2), _LONGEST_STREAK))
        with b.count(first, b.op("add", first, count), 1) as thread:
            inline(b, self.body, {self.position: thread})
        return count

    def _run_masked(self, first: Value, left: Value) -> Operand:
        b, lanes = self.b, self.lanes
        present = b.op("lt", lane_of(b, lanes), b.op("max", b.op("min", left, lanes), 0))
        with b.when(Const.of(BOOL, True) if self.is_whole else present):
            inline(b, self.body, {self.position: b.op("add", first, lane_of(b, lanes))})
        return lanes


def _is_better_alone(body: Body) -> bool:
    """Whether to run boundary threads one by one, since masks would cost more than their arithmetic."""
    is_brief = arithmetic_is_light(body) and not nodes.find(body, nodes.Loop)
    return is_lane_blind(body) and (is_brief or _checks_in(body) > _MOST_MASKED_CHECKS)


def is_lane_blind(body: Body) -> bool:
    """Whether all lanes may run one and the same thread: nothing counts them, or needs them in step."""
    for statement in nodes.walk(body):
        match statement:
            case nodes.Atomic() | Call() | nodes.Collective() | nodes.Barrier() | nodes.Query(name="lane"):
                return False
            case nodes.Access(buffer=Buffer(space=Space.LOCAL)):
                return False
    return True


def arithmetic_is_light(body: Body) -> bool:
    work = cost_of(apply for apply in nodes.find(body, nodes.Apply) if apply.result.type.is_float)
    return work <= _LIGHT_WORK * len(nodes.find(body, nodes.Access))


def _argument_accesses(body: Body) -> int:
    return sum(not isinstance(access.buffer, Scratch) for access in nodes.find(body, nodes.Access))


def _asks_lane(body: Body) -> bool:
    return any(query.name == "lane" for query in nodes.find(body, nodes.Query))


def _checks_in(body: Body) -> int:
    return sum(branch.expected for branch in nodes.find(body, nodes.If))

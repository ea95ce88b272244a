"""Run a program for many groups at a time, one NumPy call per statement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.backends.protocol import Geometry
from samebits.backends.reference import atomics
from samebits.backends.reference.budget import Budget, Meter, OutOfStepsError
from samebits.backends.reference.collectives import collect
from samebits.backends.reference.frames import LaneFrame, Meeting, pick, spread
from samebits.backends.reference.memory import FlatBuffer
from samebits.backends.reference.observer import Batch, FaultSite, ObservedFault, Observer
from samebits.backends.reference.plan import Annotated, AnnotatedBody, widest_sync
from samebits.backends.reference.schedule import Scheduler, Stretch, ThreadSchedule, stagger
from samebits.backends.reference.sums import ExactSums
from samebits.backends.reference.threads import Threads
from samebits.backends.reference.tiles import multiply_tiles
from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.float_mode import default_float_mode
from samebits.ir.nodes import Buffer, Label, Program, Scope, Space
from samebits.ir.rounding import Vector
from samebits.ir.types import Type, as_parts

# Wide enough to hide Python's cost per statement, and narrow enough to stay in the cache.
BATCH_LANES = 1 << 15
# In lockstep, a retry loop lets one contender through per turn, so its cost is the square of the width.
_RETRYING_LANES = 1 << 9
_BATCH_BYTES = 1 << 23  # of shared and local memory


class Interpreter:
    """A program, ready to run at one size under one schedule."""

    def __init__(self, program: Program, geometry: Geometry, schedule: ThreadSchedule) -> None:
        self.program = program
        self.schedule = schedule
        self.threads = Threads(geometry)
        self.plan = AnnotatedBody(stagger(program.body) if schedule.staggered else program.body)
        statements = list(nodes.walk(program.body))
        needed = {operand for statement in statements for operand in statement.operands()}
        # The atomics whose old values are used.
        self.fetching = {s for s in statements if isinstance(s, nodes.Atomic) and s.result in needed}
        self.shared = effects_of(program.body).buffers(Space.SHARED)
        self.local = [statement.buffer for statement in statements if isinstance(statement, nodes.Declare)]

    def run(self, values: Sequence[Any], observer: Observer, budget: Budget | None = None) -> int:
        """Run every thread to its end and return the steps of the longest, or raise `OutOfStepsError`."""
        with default_float_mode():
            return _Launch(self, values, observer, budget).run()

    def groups_per_batch(self) -> int:
        body, lanes = self.program.body, 1 << self.threads.group_bits
        if widest_sync(body) is Scope.GRID:
            return self.threads.group_count
        loops = [statement for statement in nodes.walk(body) if isinstance(statement, nodes.Loop)]
        retries = any(isinstance(s, nodes.Atomic) and s.op == "cas" for s in nodes.walk([*loops]))
        nbytes = sum(buffer.nbytes for buffer in self.shared) + lanes * sum(b.nbytes for b in self.local)
        groups = min((_RETRYING_LANES if retries else BATCH_LANES) // lanes, _BATCH_BYTES // max(nbytes, 1))
        return max(groups, 1)


class _Launch:
    """Each statement's method takes the frame that reaches it, and returns the one that goes on, if any."""

    def __init__(
        self, interpreter: Interpreter, values: Sequence[Any], observer: Observer, budget: Budget | None
    ) -> None:
        self._interpreter = interpreter
        self._threads = interpreter.threads
        self._observer = observer
        self._budget = budget
        self._scheduler = Scheduler(interpreter.schedule)
        self._uniforms = dict(interpreter.plan.constants)
        self._memories: dict[Buffer, FlatBuffer] = {}
        for parameter, value in zip(interpreter.program.parameters, values, strict=True):
            if isinstance(parameter, Buffer):
                self._memories[parameter] = FlatBuffer(parameter, as_parts(np.asarray(value)))
            elif parameter in interpreter.plan.slots:
                self._uniforms[interpreter.plan.slots[parameter]] = np.array([value], parameter.type.dtype)
        self._meetings: dict[Label, Meeting] = {}
        self._sums: dict[Type, ExactSums] = {}
        self._start = 0  # the number of the batch's first thread
        self._phase = 0  # grid syncs so far
        self._clock = 0  # loop turns along the longest path so far

    def run(self) -> int:
        steps = 0
        groups, size = range(self._threads.group_count), self._interpreter.groups_per_batch()
        for turn in self._scheduler.turns(-(-len(groups) // size)):
            self._run_batch(groups[turn * size : (turn + 1) * size])
            steps = max(steps, self._clock)
        self._finish_sums()
        return steps

    def _run_batch(self, groups: range) -> None:
        bits = self._threads.group_bits
        self._start, self._clock = groups.start << bits, 0
        for buffer in self._interpreter.shared:
            self._memories[buffer] = FlatBuffer.allocate(buffer, len(groups), bits)
        for buffer in self._interpreter.local:
            self._memories[buffer] = FlatBuffer.allocate(buffer, len(groups) << bits, 0)
        self._observer.start_batch(Batch(self._start, len(groups), self._memories))
        frame = LaneFrame(self._threads.lanes(groups))
        frame.update(self._uniforms)
        self._body(self._interpreter.plan.steps, frame)

    def _body(self, steps: list[Annotated], frame: LaneFrame) -> LaneFrame | None:
        """Only a loop's body returns a frame: the threads that go round again."""
        for step in steps:
            if step.function:
                frame[step.results[0]] = step.function(*map(frame.__getitem__, step.args))
            else:
                after = _METHODS[type(step.statement)](self, step.statement, step, frame)
                if after is None:
                    return None
                frame = after
                if step is steps[-1]:
                    break
            for slot in step.dead:
                frame.pop(slot, None)
        return frame

    # Control flow

    def _jump(self, jump: nodes.Jump, step: Annotated, frame: LaneFrame) -> LaneFrame | None:
        meeting = self._meetings.get(jump.target)
        if meeting is None:
            return frame  # to the head of a loop
        meeting.arrivals.append((frame.directly_under(meeting.entry), [frame[slot] for slot in step.args]))
        return None

    def _return(self, statement: nodes.Return, step: Annotated, frame: LaneFrame) -> None:
        return None

    def _block(self, block: nodes.Block, step: Annotated, frame: LaneFrame) -> LaneFrame | None:
        self._meetings[block.label] = Meeting(frame, [])
        self._body(step.bodies[0], frame)
        return self._meetings.pop(block.label).merge(step.results)

    def _if(self, branch: nodes.If, step: Annotated, frame: LaneFrame) -> LaneFrame | None:
        self._meetings[branch.label] = Meeting(frame, [])
        condition = frame[step.args[0]]
        taken = np.count_nonzero(condition)
        if taken == 0 or taken == len(condition):
            self._body(step.bodies[0 if taken else 1], frame)
        else:
            arms = [(step.bodies[0], condition.nonzero()[0]), (step.bodies[1], (~condition).nonzero()[0])]
            if self._scheduler.goes_backwards():
                arms.reverse()
            if step.sync:
                # A sync waits for the threads of the other arm to return.
                arms.sort(key=lambda arm: max(inner.sync for inner in arm[0]))
            self._one_by_one(arms, frame)
        return self._meetings.pop(branch.label).merge(step.results)

    def _stretch(self, stretch: Stretch, step: Annotated, frame: LaneFrame) -> LaneFrame | None:
        waves = self._scheduler.waves(frame.lanes >> self._threads.bits[step.sync])
        if len(waves) == 1:
            return self._block(stretch, step, frame)
        self._meetings[stretch.label] = Meeting(frame, [])
        self._one_by_one([(step.bodies[0], picks) for picks in waves], frame)
        return self._meetings.pop(stretch.label).merge(step.results)

    def _one_by_one(self, parts: list[tuple[list[Annotated], Vector]], frame: LaneFrame) -> None:
        start = end = self._clock
        for steps, picks in parts:
            self._clock = start
            self._body(steps, frame.narrow(picks))
            end = max(end, self._clock)
        self._clock = end

    def _loop(self, loop: nodes.Loop, step: Annotated, frame: LaneFrame) -> LaneFrame | None:
        self._meetings[loop.label] = Meeting(frame, [])
        frame.update(zip(step.carried, [frame[slot] for slot in step.args], strict=True))
        meter = self._budget.meter(step, self._clock, len(frame.lanes)) if self._budget else None
        self._repeat(step, frame, frame, meter)
        return self._meetings.pop(loop.label).merge(step.results)

    def _repeat(self, loop: Annotated, entry: LaneFrame, frame: LaneFrame, meter: Meter | None) -> None:
        body = loop.bodies[0]
        while (again := self._body(body, frame)) is not None:
            values = [again[slot] for slot in body[-1].args]
            self._clock += 1
            if meter and meter.runs_out(again, self._clock):
                thread = self._threads.global_id(self._start + int(again.lanes[0]))
                raise OutOfStepsError(loop.statement, thread, meter.used)
            frame = again.directly_under(entry)
            frame.update(zip(loop.carried, values, strict=True))
            if meter and meter.wants_run_ahead(len(frame.lanes)):
                frame = self._run_ahead(loop, entry, frame, meter)

    def _run_ahead(self, loop: Annotated, entry: LaneFrame, frame: LaneFrame, meter: Meter) -> LaneFrame:
        """Let the fewest threads that can do so finish a loop alone, and return the others."""
        units = frame.lanes >> self._threads.bits[loop.sync]
        count = int(np.searchsorted(units, units[0], "right"))
        clock, ahead = self._clock, meter.for_run_ahead()
        if count < len(units):
            self._repeat(loop, entry, frame.narrow(np.arange(count)), ahead)
            frame, self._clock = frame.narrow(np.arange(count, len(units))), clock
        meter.learn_from(ahead)
        return frame

    # Syncs

    def _barrier(
        self, barrier: nodes.Barrier | nodes.Collective, step: Annotated, frame: LaneFrame
    ) -> LaneFrame:
        self._observer.sync(barrier.scope, frame.lanes)
        if barrier.scope is Scope.GRID:
            self._phase += 1
            self._finish_sums()
            for buffer in self._interpreter.shared:
                self._memories[buffer].array.fill(0)
        return frame

    def _collective(self, collective: nodes.Collective, step: Annotated, frame: LaneFrame) -> LaneFrame:
        places = frame.lanes
        if collective.scope is Scope.GRID:
            self._barrier(collective, step, frame)
            places = self._threads.positions(places)
        args = [frame[slot] for slot in step.args]
        frame[step.results[0]] = collect(collective, places, self._threads.bits[collective.scope], args)
        return frame

    def _multiply_tile(self, product: nodes.MultiplyTile, step: Annotated, frame: LaneFrame) -> LaneFrame:
        operands = [frame[slot] for slot in step.args]
        multiply_tiles(product, frame.lanes, operands, self._memories, self._observer)
        return frame

    def _finish_sums(self) -> None:
        while self._sums:
            self._sums.popitem()[1].finish()

    # Memory

    def _declare(self, declare: nodes.Declare, step: Annotated, frame: LaneFrame) -> LaneFrame:
        self._memories[declare.buffer].array[frame.lanes] = 0
        return frame

    def _access(self, site: nodes.Access, step: Annotated, frame: LaneFrame) -> LaneFrame:
        memory, lanes, rank = self._memories[site.buffer], frame.lanes, len(site.index)
        operands = [frame[slot] for slot in step.args]
        outside = memory.outside(operands[:rank], len(lanes))
        if outside is None:
            result = self._touch(site, memory, lanes, operands)
        else:
            if self._interpreter.program.bounds != "zero":
                self._fault(site, lanes[outside], [pick(position, outside) for position in operands[:rank]])
            inside = (~outside).nonzero()[0]
            result = np.zeros(len(lanes), site.buffer.type.dtype)
            if len(inside):
                result[inside] = self._touch(site, memory, lanes[inside], [pick(v, inside) for v in operands])
        if step.results:
            frame[step.results[0]] = result
        return frame

    def _touch(self, site: nodes.Access, memory: FlatBuffer, lanes: Vector, operands: list[Vector]) -> Vector:
        """Make an access that is in bounds. The result means nothing if the statement has none."""
        rank = len(site.index)
        order: Vector | slice = slice(None)
        if isinstance(site, nodes.Atomic):
            order = self._scheduler.order(len(lanes))
            lanes, *operands = (spread(vector, len(lanes))[order] for vector in (lanes, *operands))
        elif isinstance(site, nodes.Store) and self._scheduler.goes_backwards():
            lanes, *operands = (vector[::-1] for vector in (lanes, *operands))
        offsets = memory.offsets(operands[:rank], lanes)
        self._observer.access(site, lanes, offsets, operands)
        if isinstance(site, nodes.Atomic):
            old = np.empty(len(lanes), site.buffer.type.dtype)
            old[order] = self._atomic(site, memory, spread(offsets, len(lanes)), operands[rank:])
            return old
        if isinstance(site, nodes.Load):
            return memory.read(offsets)
        memory.write(offsets, operands[rank])
        return operands[rank]

    def _atomic(self, site: nodes.Atomic, memory: FlatBuffer, offsets: Vector, args: list[Vector]) -> Vector:
        type_ = site.buffer.type
        if site.op == "load":
            return memory.read(offsets)
        if site.op == "cas":
            return atomics.compare_and_swap(memory, offsets, *args)
        if site.op == "add" and type_.is_float:
            if type_ not in self._sums:
                self._sums[type_] = ExactSums(type_)
            self._sums[type_].add(memory, offsets, args[0])
            return args[0]
        fetch = site in self._interpreter.fetching
        return atomics.update(memory, type_, site.op, offsets, args[0], fetch=fetch)

    # The rest

    def _query(self, query: nodes.Query, step: Annotated, frame: LaneFrame) -> LaneFrame:
        frame[step.results[0]] = self._threads.query(query.name, query.axis, frame.lanes + self._start)
        return frame

    def _extent(self, extent: nodes.Extent, step: Annotated, frame: LaneFrame) -> LaneFrame:
        frame[step.results[0]] = np.array([self._memories[extent.buffer].shape[extent.axis]])
        return frame

    def _assert(self, assertion: nodes.Assert, step: Annotated, frame: LaneFrame) -> LaneFrame:
        holds, *args = (frame[slot] for slot in step.args)
        if not holds.all():
            failed = spread(~holds, len(frame.lanes)).nonzero()[0]
            self._fault(assertion, frame.lanes[failed], [pick(arg, failed) for arg in args])
        return frame

    def _fault(self, site: FaultSite, lanes: Vector, index: list[Vector]) -> None:
        self._observer.fault(
            ObservedFault.first(site, self._threads, self._phase, lanes + self._start, index)
        )

    def _print(self, statement: nodes.Print, step: Annotated, frame: LaneFrame) -> LaneFrame:
        self._observer.print(statement, frame.lanes, [frame[slot] for slot in step.args])
        return frame


_METHODS: dict[type, Callable[[_Launch, Any, Annotated, LaneFrame], LaneFrame | None]] = {
    nodes.Jump: _Launch._jump,
    nodes.Return: _Launch._return,
    nodes.Block: _Launch._block,
    nodes.If: _Launch._if,
    Stretch: _Launch._stretch,
    nodes.Loop: _Launch._loop,
    nodes.Barrier: _Launch._barrier,
    nodes.Collective: _Launch._collective,
    nodes.MultiplyTile: _Launch._multiply_tile,
    nodes.Declare: _Launch._declare,
    nodes.Load: _Launch._access,
    nodes.Store: _Launch._access,
    nodes.Atomic: _Launch._access,
    nodes.Query: _Launch._query,
    nodes.Extent: _Launch._extent,
    nodes.Assert: _Launch._assert,
    nodes.Print: _Launch._print,
}

"""Emit a lowered body for a fixed number of SIMD lanes.

The mask rules:

- `mask` holds the lanes that run the current statement; None means all. A statement with an effect never
  runs with no lanes, so a uniform access needs no mask.
- A jump to a label that all lanes reach together is a real branch.
- A jump to any other label parks its lanes there, blends in their values, and goes to `resume`: the nearest
  place where other lanes may be waiting. That is the next arm or the end of the enclosing construct.
- Inactive lanes hold arbitrary values. Only labels blend, so a loop's own values are never masked.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import cast

from samebits.backends.llvm import subgroups
from samebits.backends.llvm.code import Reg, StackSlot, constant, integer
from samebits.backends.llvm.fault_reporter import report_fault
from samebits.backends.llvm.lane_arguments import argument_reader
from samebits.backends.llvm.machine import Lanes, Machine, Progression
from samebits.backends.llvm.memory import MemoryEmitter
from samebits.backends.llvm.outlining import Regions
from samebits.backends.llvm.progressions import progression_of
from samebits.backends.llvm.records import Records
from samebits.backends.llvm.routines import add_if_exact, call_routine
from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Label, Statement, Value
from samebits.ir.types import BOOL, I64, U32
from samebits.passes.analysis.divergence import DivergenceAnalysis
from samebits.passes.analysis.polling import polling_loops
from samebits.passes.core.lowered import Prefetch, ReportFault, SafeLoad, definitions
from samebits.passes.core.routines import AddIfExact, Call, Routine
from samebits.passes.core.stages import RunStage


def emit_body(machine: Machine, body: Body) -> None:
    _Emitter(machine, body).body(body)


def emit_routine(machine: Machine, routine: Routine) -> Reg | None:
    emitter = _Emitter(machine, routine.body)
    emitter.body(routine.body)
    return emitter.scalar(routine.result) if routine.result else None


@dataclass
class _Landing:
    """Where the jumps to a label leave their values and lanes."""

    block: str
    values: list[StackSlot]
    mask: StackSlot | None  # None where all lanes that entered will arrive
    is_head: bool = False
    is_empty: bool = False  # no lane can be waiting yet, so there is nothing to blend with
    is_reached: bool = False
    blends: bool = False


class _Emitter:
    def __init__(self, machine: Machine, body: Body) -> None:
        self._machine = machine
        self._code = machine.code
        self._width = machine.lanes
        self._memory = MemoryEmitter(machine)
        self._divergence = DivergenceAnalysis(body, machine.lanes)
        self._regions = Regions(body if machine.outlines else [])
        shared = self._regions.shared
        self._defined = {value: source for value, source in definitions(body).items() if value not in shared}
        self._polling = polling_loops(body, has_huge_arrays=machine.has_huge_arrays)
        self._records = Records(machine, self._memory, [] if self._regions.lengths else body)
        self._values: dict[Value, Lanes] = {}
        self._in_memory: dict[Value, StackSlot] = {}
        self._landings: dict[Label, _Landing] = {}
        self._mask: Reg | None = None
        self._resume = ""
        for statement in nodes.walk(body if shared else []):
            if isinstance(statement, nodes.Access | nodes.Declare) and statement.buffer in shared:
                machine.share(statement.buffer)

    # Values

    def _get(self, value: Value) -> Lanes:
        if isinstance(value, Const):
            return Lanes(constant(value))
        if value in self._in_memory:
            return self._values[value]._replace(reg=self._in_memory[value].get())
        return self._values.get(value) or Lanes(self._machine.parameter(value))

    def scalar(self, value: Value) -> Reg:
        return self._get(value).reg

    def _vector(self, value: Value) -> Reg:
        if isinstance(value, Const):
            return constant(value, self._width)
        return self._get(value).vector(self._code, self._width)

    def _shaped_like(self, target: Value, value: Value) -> Reg:
        return self._vector(value) if self._divergence.stride(target) is None else self._get(value).reg

    def _set(self, value: Value, lanes: Lanes) -> None:
        if self._divergence.stride(value) is None:
            lanes = Lanes(lanes.vector(self._code, self._width), None)
        self._bind(value, lanes)

    def _bind(self, value: Value, lanes: Lanes) -> None:
        self._values[value] = lanes
        if value in self._regions.shared:
            self._in_memory[value] = self._machine.shared_variable()
            self._in_memory[value].set(lanes.reg)

    def _active(self) -> Reg:
        return self._mask or integer(BOOL, True, self._width)

    # Statements

    def body(self, body: Body) -> None:
        statements, inline = iter(body), Body()
        for statement in statements:
            if length := self._regions.lengths.get(statement):
                self._statements(inline)
                self._region([statement, *islice(statements, length - 1)])
                inline.clear()
            else:
                inline.append(statement)
        self._statements(inline)

    def _statements(self, statements: Body) -> None:
        for are_calls, run in groupby(statements, self._shares_lane_loop):
            if are_calls:
                self._calls(cast(list[Call], list(run)))
            else:
                for statement in run:
                    self._statement(statement)

    def _shares_lane_loop(self, statement: Statement) -> bool:
        has_lanes = self._width > 1 and self._machine.has_vector_registers
        return has_lanes and isinstance(statement, Call) and not statement.result

    def _region(self, statements: Body) -> None:
        mask = self._machine.shared_variable()
        if self._mask:
            mask.set(self._mask)
        with self._machine.region():
            self._mask = self._mask and mask.get()
            self._statements(statements)
            if self._mask:
                mask.set(self._mask)
        self._mask = self._mask and mask.get()

    def _statement(self, statement: Statement) -> None:
        machine, memory, mask = self._machine, self._memory, self._mask
        match statement:
            case nodes.Apply(result=result, op=op, args=args):
                op = "wrap" if op == "mod" and result in self._divergence.mostly_consecutive else op
                # A uniform condition selects whole vectors as it is.
                keeps = 1 if op == "select" and self._get(args[0]).stride == 0 else 0
                regs = [self._get(arg).reg for arg in args[:keeps]]
                regs += [self._shaped_like(result, arg) for arg in args[keeps:]]
                reg, stride = machine.arithmetic.apply(op, regs, result.type), self._divergence.stride(result)
                self._bind(
                    result, Lanes(reg, stride, self._progression(statement) if stride is None else None)
                )
            case nodes.Query(result=result, name="lane"):
                self._bind(result, Lanes(integer(I64, 0), self._divergence.stride(result)))
            case nodes.Query(result=result, name=name, axis=axis):
                self._bind(result, Lanes(machine.query(name, axis)))
            case nodes.Extent(result=result, buffer=buffer, axis=axis):
                self._bind(result, Lanes(machine.extent(buffer, axis)))
            case nodes.Load(result=result):
                self._set(result, self._load(statement))
            case nodes.Store():
                self._store(statement)
            case nodes.Atomic(result=result, args=args):
                old = memory.atomic(statement, self._index(statement), list(map(self._get, args)), mask)
                if result:
                    self._set(result, old)
            case Call():
                self._call(statement)
            case AddIfExact(buffer=buffer, firsts=firsts, words=words, addends=addends, result=result):
                sums = [memory.pointer_to(buffer, [self._get(first)]) for first in firsts]
                self._bind(result, Lanes(add_if_exact(machine, sums, words, list(map(self.scalar, addends)))))
            case Prefetch(buffer=buffer):
                memory.prefetch(buffer, self._index(statement))
            case nodes.Declare(buffer=buffer, is_blank=False):
                memory.clear(buffer)
            case nodes.Barrier(scope=scope):
                machine.barrier(scope)
            case nodes.Collective():
                self._collective(statement)
            case nodes.MultiplyTile(a=a, b=b):
                machine.multiply_tile(statement, *([self._get(at).reg for at in x.first_row] for x in (a, b)))
            case ReportFault(site=site):
                lane = memory.first_lane(mask)  # of a chunk's threads, the first has the lowest id
                report_fault(machine, site, [self._get(arg).lane(self._code, lane) for arg in statement.args])
            case RunStage(stage=stage, args=args):
                machine.run(stage, *(self._get(arg).reg for arg in args))
            case nodes.Construct():
                self._construct(statement)
            case nodes.Jump(target=target, values=values):
                self._jump(target, values)
            case nodes.Return():
                self._code.leave()

    def _progression(self, apply: nodes.Apply) -> Progression | None:
        is_local = self._regions.shared.isdisjoint((apply.result, *apply.args))
        if not (self._machine.has_vector_registers and is_local and apply.result.type.is_integer):
            return None
        return progression_of(self._code, apply.op, list(map(self._get, apply.args)), apply.result.type)

    def _index(self, access: nodes.Access) -> list[Lanes]:
        return list(map(self._get, access.index))

    def _load(self, load: nodes.Load) -> Lanes:
        memory, buffer, index = self._memory, load.buffer, self._index(load)
        mask = None if isinstance(load, SafeLoad) else self._mask
        if not mask and (loaded := self._records.load(load, index)):
            return loaded
        if load.index and load.index[-1] in self._divergence.mostly_consecutive:
            return memory.load_if_consecutive(buffer, index, mask)
        return memory.load(buffer, index, mask)

    def _store(self, store: nodes.Store) -> None:
        index, value = self._index(store), self._get(store.value)
        if self._mask and store in self._divergence.needs_no_mask:
            self._memory.store(store.buffer, index, value, None)
        elif self._mask or not self._records.store(store, index, value):
            self._memory.store(store.buffer, index, value, self._mask)

    def _call(self, call: Call) -> None:
        machine, type_ = self._machine, call.result.type if call.result else I64
        pointers = [machine.array(buffer).pointer for buffer in call.buffers]
        one_lane = partial(call_routine, machine, call.routine, pointers, emit=emit_routine)
        if self._width == 1:
            result = one_lane(list(map(self.scalar, call.args)))
        else:
            results = self._memory.each_lane(list(map(self._get, call.args)), self._mask, one_lane, type_)
            result = self._code.load(results, type_, self._width)
        if call.result and result:
            self._bind(call.result, Lanes(result, self._divergence.stride(call.result)))

    def _calls(self, calls: list[Call]) -> None:
        """One lane makes them all before the next, which may add to the same cells, begins."""
        machine, memory = self._machine, self._memory
        readers = [argument_reader(self._code, memory, list(map(self._get, call.args))) for call in calls]
        pointers = [[machine.array(buffer).pointer for buffer in call.buffers] for call in calls]
        with memory.active_lanes(self._mask) as lane:
            for call, buffers, read in zip(calls, pointers, readers, strict=True):
                call_routine(machine, call.routine, buffers, read(lane), emit=emit_routine)

    def _collective(self, collective: nodes.Collective) -> None:
        machine, operand = self._machine, collective.args[0]
        match collective.kind:
            case "first":
                result = self._get(operand).reg
            case "ballot":
                result = machine.ballot(self._vector(operand), self._mask)
            case "shuffle":
                result = machine.shuffle(
                    self._vector(operand),
                    self._shaped_like(collective.result, collective.args[1]),
                    self._mask,
                )
            case _:
                result = subgroups.combine(machine, collective, self._vector(operand), self._mask)
        stride = self._divergence.stride(collective.result)
        if stride == 0 and result.width > 1:
            result = self._code.extract(result, integer(U32, 0))
        self._bind(collective.result, Lanes(result, stride))

    # Control flow

    def _open(self, label: Label, *, tracks_mask: bool) -> _Landing:
        code = self._code
        shapes = [
            integer(v.type, 0, self._width if self._divergence.stride(v) is None else 1) for v in label.values
        ]
        new = self._machine.shared_variable if label in self._regions.shared else partial(StackSlot, code)
        mask = new(integer(BOOL, 0, self._width)) if tracks_mask else None
        landing = self._landings[label] = _Landing(code.new_block(), list(map(new, shapes)), mask)
        if label in self._divergence.divergent:
            for variable, zero in zip(landing.values, shapes, strict=True):
                variable.set(zero)
        if mask:
            mask.set(integer(BOOL, False, self._width))
        return landing

    def _land(self, label: Label) -> None:
        landing = self._landings[label]
        self._code.start(landing.block)
        for value, variable in zip(label.values, landing.values, strict=True):
            self._bind(value, Lanes(variable.get(), self._divergence.stride(value)))
        if landing.mask:
            self._mask = landing.mask.get()

    def _jump(self, label: Label, values: list[Value]) -> None:
        code, landing = self._code, self._landings[label]
        parks = label in self._divergence.divergent
        regs = [self._shaped_like(target, value) for target, value in zip(label.values, values, strict=True)]
        for variable, reg in zip(landing.values, regs, strict=True):
            if landing.blends and not landing.is_empty and self._mask:
                reg = code.select(self._mask, reg, variable.get())
            variable.set(reg)
        if landing.mask:
            landing.mask.set(
                code.binary("or", landing.mask.get(), self._active()) if parks else self._active()
            )
        landing.is_empty, landing.is_reached = False, True
        code.jump(self._resume if parks else landing.block, repeats=landing.is_head)

    def _construct(self, construct: nodes.Construct) -> None:
        code, divergence, label = self._code, self._divergence, construct.label
        entry_mask, outer_resume = self._mask, self._resume
        landing = self._open(label, tracks_mask=construct in divergence.leaking)
        landing.blends = label in divergence.divergent and construct not in divergence.one_source
        landing.is_empty = True
        if construct in divergence.splitting:
            self._resume = landing.block
        match construct:
            case nodes.If(condition=condition) if divergence.stride(condition) == 0:
                self._uniform_branch(construct)
            case nodes.If():
                self._varying_branch(construct, landing)
            case nodes.Block(body=body):
                self.body(body)
            case nodes.Loop():
                self._loop(construct)
        self._mask, self._resume = entry_mask, outer_resume
        self._land(label)
        if landing.mask and construct in divergence.splitting:
            code.go_on_if(code.reduce("or", self._active()), outer_resume)
        if not landing.is_reached:
            code.emit("unreachable")
        del self._landings[label]

    def _uniform_branch(self, branch: nodes.If) -> None:
        mask, otherwise = self._mask, self._code.new_block()
        self._code.go_on_if(self._get(branch.condition).reg, otherwise, likely=branch.expected)
        self.body(branch.then)
        self._code.start(otherwise)
        self._mask = mask
        self.body(branch.otherwise)

    def _varying_branch(self, branch: nodes.If, landing: _Landing) -> None:
        code, mask = self._code, self._mask
        if branch.expected and (mask is None or self._is_even(branch.condition)):
            some_fail = code.new_block()
            code.go_on_if(self._holds_in_all_lanes(branch.condition), some_fail, likely=True)
            self.body(branch.then)
            code.start(some_fail)
            landing.is_empty = True  # that copy went straight to the end
        condition = self._vector(branch.condition)
        second = code.new_block()
        for arm, lanes, following in (
            (branch.then, condition, second),
            (branch.otherwise, code.invert(condition), landing.block),
        ):
            self._mask = code.binary("and", mask, lanes) if mask else lanes
            self._resume = following
            # An arm that only parks its lanes is cheaper to run than to skip.
            if not isinstance(arm[0], nodes.Jump):
                taken = code.new_block()
                any_on = code.reduce("or", self._mask)
                if branch.expected and arm is branch.otherwise:
                    code.branch(code.invert(any_on), following, taken, likely=True)
                else:
                    code.branch(any_on, taken, following)
                code.start(taken)
            self.body(arm)
            if following == second:
                code.start(second)

    def _is_even(self, condition: Value) -> bool:
        """Whether the first and last lanes decide that the condition holds for all."""
        test = self._defined.get(condition)
        if self._divergence.stride(condition) == 0 or not test:
            return self._divergence.stride(condition) == 0
        if test.op == "and":
            return all(map(self._is_even, test.args))
        strides = [self._divergence.stride(arg) for arg in test.args]
        return (
            test.op == "lt"
            and strides[1] == 0
            and 0 < abs(strides[0] or 0) * self._width < test.args[0].type.highest
        )

    def _holds_in_all_lanes(self, condition: Value) -> Reg:
        code, test = self._code, self._defined.get(condition)
        if self._divergence.stride(condition) == 0:
            return self._get(condition).reg
        if test and test.op == "and":
            return code.binary("and", *map(self._holds_in_all_lanes, test.args))
        if not (test and self._is_even(condition)):
            return code.reduce("and", self._vector(condition))
        moving, bound = map(self._get, test.args)
        ends = [moving.reg, moving.lane(code, integer(U32, self._width - 1))]
        low, high = ends if (moving.stride or 0) > 0 else ends[::-1]
        less = self._machine.arithmetic.apply
        return code.binary("and", less("lt", [low, high], BOOL), less("lt", [high, bound.reg], BOOL))

    def _loop(self, loop: nodes.Loop) -> None:
        for landing in self._landings.values():
            landing.is_empty = False  # a later turn finds the lanes that an earlier one parked
        head = self._open(loop.head, tracks_mask=loop in self._divergence.thinning)
        self._jump(loop.head, loop.initial)
        head.is_head = True
        self._land(loop.head)
        if loop in self._polling:
            self._machine.look_for_signals(self._polling[loop])
        self.body(loop.body)

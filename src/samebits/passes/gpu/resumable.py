"""A resumable driver: run a launch in stages as a series of dispatches, where blocks cannot wait for others.

Needs: each stage's thread lowered.

The driver becomes a coroutine that yields at each `RunStage`. Every hardware thread resumes it from the
control memory, and then takes its share of the stage that it names. The end of a dispatch is the grid's
barrier. The host only numbers the sweeps. Afterwards, threads are placed.

    run(stage)      =>      stage, count = resume(control[sweep % 2]), and save to control[(sweep + 1) % 2]
                            for i in range(hardware id, count, hardware threads):
                                the stage's body for thread i

The first word of what is saved says where to resume. It is `FINISHED` once the driver has returned, and
further sweeps then do nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand
from samebits.ir.nodes import Body, Buffer, Const, Label, Program, Scope, Statement, Value
from samebits.ir.types import I64, U64
from samebits.passes.core.features import CONTROL
from samebits.passes.core.lowered import from_word, to_word
from samebits.passes.core.rewriter import Rewriter, inline
from samebits.passes.core.stages import RunStage, Scratch, Stage, StageSchedule
from samebits.passes.gpu.cooperative import Sweeps
from samebits.passes.grid.continuations import Cuts, Phase, Sync

FINISHED = 0

_CONTROL = Scratch("control", U64, (None,), word=CONTROL, small=True)
_NO_STAGE = -1


class Resumable(NamedTuple):
    body: Body
    control_bytes: int  # which need not be zero


def resume_offset(sweep: int) -> int:
    """In the control memory: the bytes before the word that says where a sweep would resume."""
    return 8 * (sweep % 2)


def lower_resumable(schedule: StageSchedule, program: Program) -> Resumable:
    assert schedule.driver and schedule.mailbox
    cuts = Cuts(_Yielding().rewrite(schedule.driver), Scope.GRID)
    sweeps = Sweeps(program)
    b = sweeps.b
    control = _Control(b)
    chosen = Label([Value(I64, name) for name in ("stage", "count", "argument")])
    with b.block(chosen):
        with b.when(b.op("eq", b.query("sweep"), 0)):
            _Resumption(cuts, None, control, schedule.stages, chosen).build()
        point = control.read(0)
        for start, number in cuts.numbers.items():
            with b.when(b.op("eq", point, number)):
                _Resumption(cuts, start, control, schedule.stages, chosen).build()
        _finish(control, chosen)
    stage_number, count, argument = chosen.values
    sweeps.clear(schedule.mailbox)
    for number, stage in enumerate(schedule.stages):
        with b.when(b.op("eq", stage_number, number)):
            inline(b, sweeps.sweep(stage, count), {stage.argument: argument})
    most_saved = max(len(cuts.saved(start)) for start in cuts.paths)
    return Resumable(b.finish(), 2 * 8 * (1 + most_saved))


@dataclass(eq=False, slots=True)
class _Yield(nodes.Barrier):
    """A `RunStage`, as a sync at which to cut."""

    stage: Stage
    args: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return self.args


class _Yielding(Rewriter):
    def statement(self, statement: Statement) -> None:
        if isinstance(statement, RunStage):
            self.b.add(_Yield(Scope.GRID, statement.stage, self.values(statement.args)))
        else:
            self.copy(statement)


class _Control:
    """Two interleaved sets of words. A sweep reads one and writes the other, since blocks may start late."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._parity = b.op("and", b.query("sweep"), 1)
        self._writes = b.op("eq", b.op("or", b.query("block_index"), b.query("thread_index")), 0)

    def read(self, word: int) -> Value:
        return self.b.load(_CONTROL, [self.b.op("add", self._parity, 2 * word)])

    def write(self, word: int, value: Operand) -> None:
        b = self.b
        with b.when(self._writes):
            b.store(_CONTROL, [b.op("sub", 2 * word + 1, self._parity)], value)


def _finish(control: _Control, chosen: Label) -> None:
    control.write(0, FINISHED)
    control.b.jump(chosen, [Const.of(I64, number) for number in (_NO_STAGE, 0, 0)])


class _Resumption(Phase):
    """The driver from one `RunStage` to the next, whose stage and arguments it brings to `chosen`."""

    def __init__(
        self, cuts: Cuts, start: Sync | None, control: _Control, stages: list[Stage], chosen: Label
    ) -> None:
        super().__init__(cuts, start)
        self.b = control.b
        self._control, self._stages, self._chosen = control, stages, chosen

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.Return):
            _finish(self._control, self._chosen)
        else:
            super().statement(statement)

    def save(self, sync: Sync, old: Value, value: Value) -> None:
        self._control.write(1 + self.cuts.saved(sync).index(old), to_word(self.b, value))

    def restore(self, sync: Sync, old: Value) -> Value:
        return from_word(self.b, self._control.read(1 + self.cuts.saved(sync).index(old)), old.type)

    def reach(self, sync: Sync) -> None:
        assert isinstance(sync, _Yield)
        self._control.write(0, self.cuts.numbers[sync])
        self.b.jump(self._chosen, [Const.of(I64, self._stages.index(sync.stage)), *self.values(sync.args)])

    def mark_returned(self) -> NoReturn:
        raise AssertionError("a driver is uniform")

    def returned(self) -> NoReturn:
        raise AssertionError("a driver is uniform")

    def local_element(self, buffer: Buffer, row: Value) -> NoReturn:
        raise AssertionError("a driver has no local arrays")

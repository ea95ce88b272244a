"""Persistent threads: run a launch in one GPU kernel, whose resident blocks loop over each stage's work.

Needs: each stage's thread lowered.

Every hardware thread runs the driver, with the stages inlined into it. One whose thread has returned cannot
exit, since it has more work. It jumps to the end of its turn, past syncs that `lockstep.py` must then keep it
for. Afterwards, threads are placed.

    run(stage)      =>      for i in range(hardware id, threads, hardware threads):
                                the stage's body for thread i
                            grid barrier
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.effects import effects_of
from samebits.ir.nodes import SUBGROUP_SIZE, Body, Buffer, Const, Program, Scope, Space, Statement, Value
from samebits.ir.types import I64, U64
from samebits.passes.core.lowered import group_counts, product, unflatten
from samebits.passes.core.rewriter import Rewriter, inline, with_global_ids
from samebits.passes.core.stages import RunStage, Scratch, Stage, StageSchedule, thread_count
from samebits.passes.gpu.threads import lower_blocks
from samebits.passes.grid.collectives import TALLY_OPS
from samebits.passes.grid.continuations import syncs_of


def lower_persistent(schedule: StageSchedule, program: Program) -> Body:
    """A launch with no driver ends without a grid sync."""
    persistent = Sweeps(program)
    if not (schedule.driver and schedule.mailbox):
        return persistent.sweep(schedule.stages[0], Const.of(I64, 0))
    persistent.clear(schedule.mailbox)
    return persistent.rewrite(schedule.driver)


class Sweeps(Rewriter):
    """Builds the loops in which blocks share a stage. As a rewriter, it puts them into a driver."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program
        self._merged = Scratch("tallies", U64, (len(TALLY_OPS),), Space.SHARED)

    def clear(self, mailbox: Buffer) -> None:
        b = self.b
        with b.when(b.op("eq", b.query("thread_index"), 0)):
            b.store(mailbox, [0], 0)
            for number in range(len(TALLY_OPS)):
                b.store(self._merged, [number], 0)
        b.add(nodes.Barrier(Scope.GROUP))

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, RunStage):
            count, argument = self.values(statement.args)
            inline(self.b, self.sweep(statement.stage, count), {statement.stage.argument: argument})
            self.b.add(nodes.Barrier(Scope.GRID))
        else:
            self.copy(statement)

    def sweep(self, stage: Stage, count: Value) -> Body:
        b, program = Builder(), self._program
        b.body += stage.before
        for buffer in [*stage.tallies.values(), *stage.lasting]:
            b.add(nodes.Declare(buffer))
        if program.group_size and not stage.is_helper:
            self._run_groups(b, stage.thread, program.group_size)
        else:
            counts = (
                [count] if stage.is_helper else [b.query("num_threads", axis) for axis in range(program.rank)]
            )
            first = b.op(
                "add", b.op("mul", b.query("block_index"), b.query("block_size")), b.query("thread_index")
            )
            step = b.op("mul", b.query("block_count"), b.query("block_size"))
            with b.count(first, count if stage.is_helper else thread_count(b, program.rank), step) as number:
                inline(b, with_global_ids(stage.thread, unflatten(b, number, counts)), {})
        inline(b, stage.after, {})
        if stage.publish:
            self._merge_tallies(b, stage)
            b.add(nodes.Barrier(Scope.GROUP))
            with b.when(b.op("eq", b.query("thread_index"), 0)):
                stage.publish(b, {op: b.load(self._merged, [TALLY_OPS.index(op)]) for op in stage.tallies})
                for op in stage.tallies:
                    b.store(self._merged, [TALLY_OPS.index(op)], 0)
        return b.finish()

    def _run_groups(self, b: Builder, thread: Body, group_size: tuple[int, ...]) -> None:
        counts = group_counts(b, group_size)
        total = product(b, counts)
        with b.count(b.query("block_index"), total, b.query("block_count")) as group:
            inline(b, lower_blocks(thread, group_size, unflatten(b, group, counts)), {})
            shared = effects_of(thread).buffers(Space.SHARED)
            if syncs_of(thread, Scope.GROUP) or not all(isinstance(buffer, Scratch) for buffer in shared):
                b.add(nodes.Barrier(Scope.GROUP))  # what comes next reuses this group's shared memory

    def _merge_tallies(self, b: Builder, stage: Stage) -> None:
        for op, tally in stage.tallies.items():
            code = b.collective(Scope.SUBGROUP, "reduce", b.load(tally, [0]), combiner=op)
            leads = b.op("eq", b.op("mod", b.query("thread_index"), SUBGROUP_SIZE), 0)
            with b.when(b.op("and", leads, b.op("ne", code, 0))):
                b.atomic(op, self._merged, [TALLY_OPS.index(op)], code)

"""Thread placement for a CPU: turn a thread's body into a task, which loops over groups, rows and vectors.

Needs: bounds and group collectives lowered.

A kernel that ignores its group runs as long rows, and a task is a range of threads. Otherwise a task is a
range of groups. Afterwards, threads are placed.
"""

from __future__ import annotations

from math import prod

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Const, Program, Scope, Value
from samebits.ir.types import I64
from samebits.passes.analysis.shared_zeros import shared_to_clear
from samebits.passes.core.facts import Facts
from samebits.passes.core.lowered import group_counts, unflatten
from samebits.passes.core.rewriter import answer_queries, inline, with_global_ids
from samebits.passes.core.stages import Stage
from samebits.passes.cpu.grid_strides import grid_stride_of
from samebits.passes.cpu.group_phases import run_in_phases
from samebits.passes.cpu.rows import lane_of, run_row


def lower_task(stage: Stage, program: Program, facts: Facts, lanes: int, mailbox: Buffer | None) -> Body:
    b = Builder()
    b.add(nodes.Query(stage.argument, "stage_argument"))
    b.body += stage.before
    for buffer in [mailbox, *stage.tallies.values(), *stage.lasting] if mailbox and stage.publish else []:
        b.add(nodes.Declare(buffer))
    if stage.is_helper:
        with b.count(b.query("task_begin"), b.query("task_end"), 1) as thread:
            inline(b, with_global_ids(stage.thread, [thread]), {})
    elif program.group_size:
        _run_groups(b, stage.thread, program.group_size, lanes)
    elif program.rank == 1 and (strided := grid_stride_of(stage.thread)):
        strided.run(b, lanes)
    elif facts.strip:
        with b.count(0, b.query("num_threads", program.rank - 1), facts.strip) as edge:
            _run_rows(b, stage.thread, program.rank, lanes, (edge, b.op("add", edge, facts.strip)))
    else:
        _run_rows(b, stage.thread, program.rank, lanes, None)
    inline(b, stage.after, {})
    if stage.publish:
        stage.publish(b, {op: b.load(tally, [0]) for op, tally in stage.tallies.items()})
    return b.finish()


def _run_rows(b: Builder, body: Body, rank: int, lanes: int, strip: tuple[Value, Value] | None) -> None:
    counts = [b.query("num_threads", axis) for axis in range(rank)]
    left = b.variable(b.op("sub", b.query("task_end"), b.query("task_begin")))
    ids = [b.variable(start) for start in unflatten(b, b.query("task_begin"), counts)]
    with b.loop(left, *ids) as done:
        position = Value(I64)
        *row, start = map(b.read, ids)
        stop = b.op("min", counts[-1], b.op("add", start, b.read(left)))
        stretch = (b.op("max", start, strip[0]), b.op("min", stop, strip[1])) if strip else (start, stop)
        run_row(
            b, with_global_ids(body, [*row, position]), position, *stretch, lanes, is_one_of_many=rank > 1
        )
        b.write(left, b.op("sub", b.read(left), b.op("sub", stop, start)))
        if rank == 1:
            b.jump(done)
        with b.unless(b.op("lt", 0, b.read(left))):
            b.jump(done)
        b.write(ids[-1], Const.of(I64, 0))
        carry: Value = Const.of(I64, 1)
        for variable, count in reversed(list(zip(ids[:-1], counts, strict=False))):
            following = b.op("add", b.read(variable), carry)
            wraps = b.op("eq", following, count)
            b.write(variable, b.op("select", wraps, 0, following))
            carry = b.cast(wraps, I64)


def _run_groups(b: Builder, body: Body, group_size: tuple[int, ...], lanes: int) -> None:
    threads = prod(group_size)
    counts = group_counts(b, group_size)
    # Chunks follow the group's rows where they can, so that the last id is consecutive in every chunk.
    row_length = group_size[-1] if group_size[-1] % lanes == 0 else threads
    with b.count(b.query("task_begin"), b.query("task_end"), 1) as group:
        group_ids = unflatten(b, group, counts)
        for buffer in shared_to_clear(body, group_size):
            b.add(nodes.Declare(buffer))

        def for_each_thread(phase: Body) -> None:
            with b.count(0, threads // row_length, 1) as row:
                position = Value(I64)
                row = row if row_length < threads else Const.of(I64, 0)

                def answer(inner: Builder, name: str, axis: int) -> Value | None:
                    index = inner.op("add", inner.op("mul", row, row_length), position)
                    if name == "local_id":
                        if row_length == group_size[-1]:
                            return [*unflatten(inner, row, group_size[:-1]), position][axis]
                        return unflatten(inner, position, group_size)[axis]
                    if name in ("lane_id", "subgroup_id"):
                        return _subgroup_query(inner, name, index, threads, lanes)
                    return group_ids[axis] if name == "group_id" else index if name == "local_index" else None

                run_row(b, answer_queries(phase, answer), position, 0, row_length, lanes, is_one_of_many=True)

        run_in_phases(b, body, threads, for_each_thread)


def _subgroup_query(b: Builder, name: str, index: Value, threads: int, lanes: int) -> Value:
    if lanes < min(threads, nodes.SUBGROUP_SIZE):
        return b.op("mod" if name == "lane_id" else "floordiv", index, nodes.SUBGROUP_SIZE)
    if name == "lane_id":
        return lane_of(b, lanes)
    return b.op("floordiv", b.collective(Scope.SUBGROUP, "first", index), nodes.SUBGROUP_SIZE)

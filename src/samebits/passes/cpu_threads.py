"""Turn a thread's body into a CPU task: loops over groups, rows and chunks of SIMD lanes.

A kernel that ignores its group runs as long rows, and a task is a range of threads. Otherwise a task is a
range of groups. Needs: bounds and group collectives lowered.
"""

from __future__ import annotations

from math import prod

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand, as_value
from samebits.ir.nodes import Body, Buffer, Const, Program, Scope, Space, Value
from samebits.ir.types import BOOL, I64
from samebits.passes.group_phases import run_in_phases
from samebits.passes.lowered import group_counts, unflatten, within
from samebits.passes.private_atomics import PrivateCopies
from samebits.passes.rewrite import answer_queries, inline, with_global_ids
from samebits.passes.runs import find_run
from samebits.passes.shared_zeros import shared_to_clear
from samebits.passes.simplify import simplify
from samebits.passes.stages import Stage

_MOST_MASKED_CHECKS = 24
_LEAST_CHECKS_FOR_RUNS = 8  # without lanes, runs only spare checks


def lower_task(
    program: Program, stage: Stage, lanes: int, mailbox: Buffer | None, copies: PrivateCopies
) -> Body:
    b, thread_body = Builder(), copies.redirect(stage.thread)
    copies.clear(b)
    b.add(nodes.Query(stage.argument, "stage_argument"))
    b.body += stage.before
    for buffer in [mailbox, *stage.tallies.values()] if mailbox and stage.publish else []:
        b.add(nodes.Declare(buffer))
    if stage.is_helper:
        with b.count(b.query("task_begin"), b.query("task_end"), 1) as thread:
            inline(b, with_global_ids(stage.thread, [thread]), {})
    elif program.group_size:
        _run_groups(b, thread_body, program.group_size, lanes)
    else:
        _run_rows(b, thread_body, program.rank, lanes)
    copies.merge(b)
    if stage.publish:
        stage.publish(b, {op: b.load(tally, [0]) for op, tally in stage.tallies.items()})
    return b.finish()


def _run_rows(b: Builder, body: Body, rank: int, lanes: int) -> None:
    counts = [b.query("num_threads", axis) for axis in range(rank)]
    left = b.variable(b.op("sub", b.query("task_end"), b.query("task_begin")))
    ids = [b.variable(start) for start in unflatten(b, b.query("task_begin"), counts)]
    with b.loop(left, *ids) as done:
        position = Value(I64)
        *row, start = map(b.read, ids)
        stop = b.op("min", counts[-1], b.op("add", start, b.read(left)))
        _run_row(b, with_global_ids(body, [*row, position]), position, start, stop, lanes)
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

                _run_row(b, answer_queries(phase, answer), position, 0, row_length, lanes)

        run_in_phases(b, body, threads, for_each_thread)


def _subgroup_query(b: Builder, name: str, index: Value, threads: int, lanes: int) -> Value:
    if lanes < min(threads, nodes.SUBGROUP_SIZE):
        return b.op("mod" if name == "lane_id" else "floordiv", index, nodes.SUBGROUP_SIZE)
    if name == "lane_id":
        return _lane(b, lanes)
    return b.op("floordiv", b.collective(Scope.SUBGROUP, "first", index), nodes.SUBGROUP_SIZE)


def _lane(b: Builder, lanes: int) -> Value:
    return within(b, b.query("lane"), 0, lanes - 1)


def _run_row(b: Builder, body: Body, position: Value, start: Operand, stop: Operand, lanes: int) -> None:
    """Run `body` for each `position` in `start..stop-1`: in runs where it can, else under a mask."""
    body = simplify(body)
    if lanes == 1 and (isinstance(stop, int) or _checks_in(body) < _LEAST_CHECKS_FOR_RUNS):
        with b.count(start, stop, 1) as first:
            inline(b, body, {position: first})
        return
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= lanes:
        with b.when(
            Const.of(BOOL, True) if stop - start == lanes else b.op("lt", _lane(b, lanes), stop - start)
        ):
            inline(b, body, {position: b.op("add", _lane(b, lanes), start)})
        return
    is_whole = isinstance(start, int) and isinstance(stop, int) and (stop - start) % lanes == 0
    cursor = b.variable(as_value(start, I64))
    with b.loop(cursor) as done:
        first = b.read(cursor)
        with b.unless(b.op("lt", first, stop)):
            b.forget(cursor)
            b.jump(done)
        left = b.op("sub", stop, first)
        run = find_run(b, body, position, first, left)
        length = b.op("and", run.length, -lanes)
        with b.branch(b.op("lt", 0, length)) as branch:
            with b.arm(branch, branch.then):
                with b.count(0, length, lanes) as offset:
                    inline(b, run.body, {run.step: b.op("add", offset, _lane(b, lanes))})
                b.write(cursor, b.op("add", first, length))
            with b.arm(branch, branch.otherwise):
                b.write(
                    cursor,
                    b.op("add", first, _run_odd(b, body, position, first, run.length, left, lanes, is_whole)),
                )


def _run_odd(
    b: Builder,
    body: Body,
    position: Value,
    first: Value,
    alike: Value,
    left: Value,
    lanes: int,
    is_whole: bool,
) -> Operand:
    """Run some threads from `first`, of which fewer than a vector are `alike`. Gives how many."""
    if not is_whole and _is_better_alone(body):
        count = b.op("max", alike, 1)
        with b.count(first, b.op("add", first, count), 1) as thread:
            inline(b, body, {position: thread})
        return count
    present = b.op("lt", _lane(b, lanes), b.op("max", b.op("min", left, lanes), 0))
    with b.when(Const.of(BOOL, True) if is_whole else present):
        inline(b, body, {position: b.op("add", first, _lane(b, lanes))})
    return lanes


def _is_better_alone(body: Body) -> bool:
    """Whether to run odd threads one by one, since LLVM takes long over many checks under masks.

    All lanes then do the same, so nothing may count them or need them in step.
    """
    for statement in nodes.walk(body):
        if isinstance(statement, nodes.Atomic | nodes.Collective | nodes.Barrier) or (
            isinstance(statement, nodes.Query) and statement.name == "lane"
        ):
            return False
        if isinstance(statement, nodes.Access) and statement.buffer.space is Space.LOCAL:
            return False
    return _checks_in(body) > _MOST_MASKED_CHECKS


def _checks_in(body: Body) -> int:
    return sum(isinstance(statement, nodes.If) and statement.expected for statement in nodes.walk(body))

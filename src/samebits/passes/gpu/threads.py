"""Map a launch's threads onto a GPU's. Needs: bounds and group collectives lowered.

A group is a block. A kernel that ignores its group may use any block shape, and may run several threads as
the lanes of one hardware thread, since only 16-byte accesses reach the memory's full speed.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import SUBGROUP_SIZE, Body, Const, Scope, Value
from samebits.ir.types import I64
from samebits.passes.analysis.shared_zeros import shared_to_clear
from samebits.passes.core.lowered import unflatten, within
from samebits.passes.core.rewriter import Rewriter, answer_queries, inline, with_global_ids
from samebits.passes.gpu.load_hoisting import load_early
from samebits.passes.optimize.loop_partitioning import find_whole_run
from samebits.passes.optimize.simplify import simplify
from samebits.passes.optimize.store_sinking import sink_common_stores


def lower_blocks(body: Body, group_size: tuple[int, ...], group_ids: Sequence[Value] = ()) -> Body:
    """One-dimensional blocks. Without `group_ids`, the grid's x is the launch's last axis."""
    rank, threads = len(group_size), prod(group_size)

    def answer(b: Builder, name: str, axis: int) -> Value | None:
        index = within(b, b.query("thread_index"), 0, threads - 1)
        match name:
            case "group_id":
                return group_ids[axis] if group_ids else b.query("block_index", rank - 1 - axis)
            case "local_id":
                return unflatten(b, index, group_size)[axis]
            case "lane_id" | "subgroup_id":
                return b.op("mod" if name == "lane_id" else "floordiv", index, SUBGROUP_SIZE)
        return index if name == "local_index" else None

    b = Builder()
    if to_clear := shared_to_clear(body, group_size):
        index = within(b, b.query("local_index"), 0, threads - 1)
        for buffer in to_clear:
            with b.count(0, buffer.fixed_shape[0], threads) as first:
                position = b.op("add", first, index)
                with b.when(b.op("lt", position, buffer.fixed_shape[0])):
                    b.store(buffer, [position], Const(buffer.type, 0))
        b.add(nodes.Barrier(Scope.GROUP))
    return answer_queries(Rewriter(b).rewrite(body), answer)


def lower_flat(body: Body, rank: int, limit: int) -> Body:
    """One thread per hardware thread, in blocks of any shape."""
    b = Builder()
    ids = [_hardware_id(b, rank - 1 - axis, limit) for axis in range(rank)]
    _leave_past_end(b, ids, limit)
    return Rewriter(b).rewrite(with_global_ids(body, ids))


def lower_wide(body: Body, rank: int, limit: int, lanes: int, turns: int) -> Body:
    """Each warp takes a stretch of a row: `turns` times `lanes` threads for each of its hardware threads.

    A stretch that is not one run is done a thread at a time.
    """
    b = Builder()
    stretch = SUBGROUP_SIZE * lanes * turns
    column = _hardware_id(b, 0, limit // (lanes * turns))
    place = b.op("mod", column, SUBGROUP_SIZE)
    first = b.op("mul", b.op("floordiv", column, SUBGROUP_SIZE), stretch)
    row = [_hardware_id(b, rank - 1 - axis, limit) for axis in range(rank - 1)]
    _leave_past_end(b, [*row, first], limit)
    position = Value(I64)
    body = simplify(with_global_ids(body, [*row, position]))
    count = _thread_count(b, rank - 1, limit)
    run = find_whole_run(b, body, position, first, stretch)
    is_whole = b.op("and", b.op("le", b.op("add", first, stretch), count), b.op("ne", run.length, 0))
    with b.branch(is_whole) as branch:
        with b.arm(branch, branch.then):
            own = b.op("add", b.op("mul", place, lanes), within(b, b.query("lane"), 0, lanes - 1))
            alike = load_early(sink_common_stores(simplify(run.body)))
            for turn in range(turns):
                inline(b, alike, {run.step: b.op("add", own, turn * SUBGROUP_SIZE * lanes)})
        with b.arm(branch, branch.otherwise):
            stop = b.op("min", count, b.op("add", first, stretch))
            with b.count(b.op("add", first, place), stop, SUBGROUP_SIZE) as thread:
                inline(b, body, {position: thread})
    return b.finish()


def _hardware_id(b: Builder, axis: int, limit: int) -> Value:
    start = b.op("mul", b.query("block_index", axis), b.query("block_size", axis))
    return within(b, b.op("add", start, b.query("thread_index", axis)), 0, limit + nodes.MAX_GROUP_SIZE)


def _thread_count(b: Builder, axis: int, limit: int) -> Value:
    return within(b, b.query("num_threads", axis), 1, limit)


def _leave_past_end(b: Builder, ids: list[Value], limit: int) -> None:
    for axis, thread in enumerate(ids):
        with b.unless(b.op("lt", thread, _thread_count(b, axis, limit))):
            b.leave()

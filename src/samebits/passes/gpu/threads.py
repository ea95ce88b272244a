"""Thread placement for a GPU: give each of a launch's threads a hardware thread.

Needs: bounds and group collectives lowered.

A group is a block. A kernel that ignores its group may use blocks of any shape. Afterwards, threads are
placed.

    i = global_id       =>      i = block_index * block_size + thread_index
                                if not i < num_threads: return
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
from samebits.passes.core.rewriter import Rewriter, answer_queries, with_global_ids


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


def with_local_ids(body: Body, threads: int, padded: int) -> Body:
    """For the passes that rearrange a placed block of one axis: its threads become a group again.

    There are then `padded` of them, of which those past `threads` return at once.
    """

    def answer(b: Builder, name: str, axis: int) -> Value | None:
        if name == "thread_index":
            return within(b, b.query("local_id"), 0, threads - 1)
        return Const.of(I64, threads) if name == "block_size" else None

    b = Builder()
    if threads < padded:
        with b.unless(b.op("lt", b.query("local_id"), threads)):
            b.leave()
    return Rewriter(b).rewrite(answer_queries(body, answer))


def with_hardware_ids(body: Body, threads: int, *, follows_subgroups: bool) -> Body:
    """Undo `with_local_ids`. Vulkan does not say which of a block's threads share a subgroup."""

    def answer(b: Builder, name: str, axis: int) -> Value | None:
        if name != "local_id":
            return None
        if not follows_subgroups:
            return within(b, b.query("thread_index"), 0, threads - 1)
        subgroup, lanes, lane = (
            within(b, b.query(f"hardware_{what}"), 0, threads) for what in ("subgroup", "lanes", "lane")
        )
        return within(b, b.op("add", b.op("mul", subgroup, lanes), lane), 0, threads - 1)

    return answer_queries(body, answer)


def lower_flat(body: Body, rank: int, limit: int) -> Body:
    """One thread per hardware thread, in blocks of any shape."""
    b = Builder()
    ids = [hardware_id(b, rank - 1 - axis, limit) for axis in range(rank)]
    leave_past_end(b, ids, limit)
    return Rewriter(b).rewrite(with_global_ids(body, ids))


def hardware_id(b: Builder, axis: int, limit: int) -> Value:
    start = b.op("mul", b.query("block_index", axis), b.query("block_size", axis))
    return within(b, b.op("add", start, b.query("thread_index", axis)), 0, limit + nodes.MAX_GROUP_SIZE)


def axis_threads(b: Builder, axis: int, limit: int) -> Value:
    return within(b, b.query("num_threads", axis), 1, limit)


def leave_past_end(b: Builder, ids: list[Value], limit: int) -> None:
    for axis, thread in enumerate(ids):
        with b.unless(b.op("lt", thread, axis_threads(b, axis, limit))):
            b.leave()

"""Thread coarsening: run several threads as the lanes of one hardware thread of a GPU.

Needs: a thread's lowered body, of a kernel that ignores its group.

Only accesses of a whole vector reach the memory's full speed. Afterwards, threads are placed. With 4 lanes
and 2 turns, a warp takes 256 threads from `first` on, and its hardware thread `t` does this:

    y[i] = 2 * x[i]     =>      if all 256 are in one steady state:
                                    for k in (first + 4 * t, first + 4 * t + 128):
                                        y[k : k + 4] = 2 * x[k : k + 4]
                                else:
                                    run the threads first + t, first + t + 32, ... singly
"""

from __future__ import annotations

from math import prod

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.effects import effects_of
from samebits.ir.nodes import SUBGROUP_SIZE, Body, Program, Value
from samebits.ir.types import I64
from samebits.passes.analysis.divergence import DivergenceAnalysis
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.lowered import within
from samebits.passes.core.rewriter import inline, with_global_ids
from samebits.passes.gpu.load_hoisting import hoist_loads
from samebits.passes.gpu.threads import axis_threads, hardware_id, leave_past_end
from samebits.passes.kernel_traits import traits_of
from samebits.passes.optimize.loop_partitioning import check_steady_state
from samebits.passes.optimize.simplify import simplify
from samebits.passes.optimize.store_sinking import sink_common_stores

# It pays when there are enough threads to fill the GPU anyway, and little to compute.
_LEAST_THREADS = 1 << 20
_LEAST_ROW = 256
_MOST_STATEMENTS = 600


def is_worth_coarsening(program: Program, threads: tuple[int, ...]) -> bool:
    is_large = prod(threads) >= _LEAST_THREADS and threads[-1] >= _LEAST_ROW
    return is_large and program.group_size is None and not traits_of(program).has_stages


def can_coarsen(thread: Body) -> bool:
    statements = list(nodes.walk(thread))
    return len(statements) <= _MOST_STATEMENTS and not any(
        isinstance(statement, nodes.Atomic | nodes.Declare | nodes.Loop) for statement in statements
    )


def coarsening_factors(program: Program, vector_bytes: int) -> tuple[int, int]:
    """The lanes, which fill one vector, and the turns."""
    stores_words = any(buffer.type.size == 8 for buffer in effects_of(program.body).written)
    return (vector_bytes // 8, 1) if stores_words or traits_of(program).is_double else (vector_bytes // 4, 2)


def coarsen_threads(body: Body, rank: int, limit: int, lanes: int, turns: int) -> Body:
    """Each warp takes a stretch of a row: `turns` times `lanes` threads for each of its hardware threads.

    A stretch that is not one steady state is done a thread at a time.
    """
    b = Builder()
    stretch = SUBGROUP_SIZE * lanes * turns
    column = hardware_id(b, 0, limit // (lanes * turns))
    place = b.op("mod", column, SUBGROUP_SIZE)
    first = b.op("mul", b.op("floordiv", column, SUBGROUP_SIZE), stretch)
    row = [hardware_id(b, rank - 1 - axis, limit) for axis in range(rank - 1)]
    leave_past_end(b, [*row, first], limit)
    position = Value(I64)
    body = simplify(with_global_ids(body, [*row, position]))
    count = axis_threads(b, rank - 1, limit)
    steady = check_steady_state(b, body, position, first, stretch)
    is_whole = b.op("and", b.op("le", b.op("add", first, stretch), count), b.op("ne", steady.length, 0))
    with b.branch(is_whole) as branch:
        with b.arm(branch, branch.then):
            own = b.op("add", b.op("mul", place, lanes), within(b, b.query("lane"), 0, lanes - 1))
            alike = hoist_loads(sink_common_stores(simplify(steady.body)))
            for turn in range(turns):
                inline(b, alike, {steady.step: b.op("add", own, turn * SUBGROUP_SIZE * lanes)})
        with b.arm(branch, branch.otherwise):
            stop = b.op("min", count, b.op("add", first, stretch))
            with b.count(b.op("add", first, place), stop, SUBGROUP_SIZE) as thread:
                inline(b, body, {position: thread})
    return b.finish()


def has_whole_vectors(body: Body, program: Program, facts: Facts, lanes: int) -> bool:
    """Whether a coarsened body has dense stores, and needs no masks, which a GPU has only per thread."""
    divergence = DivergenceAnalysis(body, lanes)
    stores = nodes.find(body, nodes.Store)
    return not divergence.splitting and not any(
        _has_gaps(store, divergence, program, facts) for store in stores
    )


def _has_gaps(store: nodes.Store, divergence: DivergenceAnalysis, program: Program, facts: Facts) -> bool:
    """Whether a store's lanes are apart, which would spread a warp's over even more memory."""
    array = facts.arguments[program.parameters.index(store.buffer)]
    assert isinstance(array, ArrayFacts)
    return any(
        divergence.stride(position) != 0
        and (divergence.stride(position), stride) != (1, store.buffer.type.size)
        for position, stride in zip(store.index, array.strides, strict=True)
    )

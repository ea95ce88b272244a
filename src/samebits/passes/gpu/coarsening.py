"""Thread coarsening: run several threads as the lanes of one hardware thread of a GPU.

Needs: a thread's lowered body, of a kernel that ignores its group.

Only accesses of a whole vector reach the memory's full speed. Afterwards, threads are placed. With 4 lanes
and 2 turns, a warp takes 256 threads from `first` on, and its hardware thread `t` does this:

    y[i] = 2 * x[i]     =>      if all 256 are in one steady state:
                                    for k in (first + 4 * t, first + 4 * t + 128):
                                        y[k : k + 4] = 2 * x[k : k + 4]
                                else:
                                    run the threads first + t, first + t + 32, ... singly

A warp's stretch fits short or ragged rows badly. Then the lanes are one column of 4 rows instead, which
a stencil's threads also share loads along, unless it only slides along long rows. Where lanes would need
masks, which a GPU has only for a whole thread, there is one lane and 4 turns, whose loads all come first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from enum import Enum, auto
from math import prod
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.effects import effects_of
from samebits.ir.nodes import SUBGROUP_SIZE, Body, Buffer, Const, Program, Value
from samebits.ir.types import I64
from samebits.passes.analysis.divergence import DivergenceAnalysis
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.lowered import definitions, within
from samebits.passes.core.rewriter import Rewriter, inline, with_global_ids
from samebits.passes.gpu.check_merging import merge_checks
from samebits.passes.gpu.load_hoisting import first_loads, hoist_loads
from samebits.passes.gpu.threads import axis_threads, hardware_id, leave_past_end
from samebits.passes.kernel_traits import traits_of
from samebits.passes.optimize.loop_partitioning import check_steady_state
from samebits.passes.optimize.simplify import simplify
from samebits.passes.optimize.store_sinking import sink_common_stores

# It pays when there are enough threads to fill the GPU anyway, and little to compute.
_LEAST_THREADS = 1 << 20
_LEAST_ROW, _LONG_ROW = 256, 2048
_WIDEST_WINDOW = 32
_ROWS, _FEWEST_ROWS = 4, 16
_MOST_STATEMENTS = 600
_MOST_COPIED_STATEMENTS = 120


class Direction(Enum):
    ALONG_ROWS = auto()
    ACROSS_ROWS = auto()


class Coarsening(NamedTuple):
    direction: Direction = Direction.ALONG_ROWS
    lanes: int = 1
    turns: int = 1

    @property
    def threads_each(self) -> tuple[int, int]:
        """The columns and the rows that one hardware thread runs."""
        count = self.lanes * self.turns
        return (count, 1) if self.direction is Direction.ALONG_ROWS else (1, count)


def direction_for(program: Program, threads: tuple[int, ...]) -> Direction | None:
    if prod(threads) < _LEAST_THREADS or program.group_size or traits_of(program).has_stages:
        return None
    rows, columns = (1, *threads)[-2:]
    # Other sizes of element are faster along a ragged row than across it.
    is_ragged = columns % _LEAST_ROW and all(each.type.size == 4 for each in effects_of(program.body).written)
    if is_ragged and columns >= _LONG_ROW and _slides_along_rows(program.body):
        return Direction.ALONG_ROWS
    if rows >= _FEWEST_ROWS and (columns < _LEAST_ROW or is_ragged):
        return Direction.ACROSS_ROWS
    return Direction.ALONG_ROWS if columns >= _LEAST_ROW else None


def _slides_along_rows(body: Body) -> bool:
    """Whether neighbours in a row share loads, and those in a column share none."""
    defined, names = definitions(body), dict[Value, int]()
    numbers: dict[Hashable, int] = {}

    def name_of(value: Value) -> int:
        """The same for values that are computed alike."""
        return names.get(value) or numbers.setdefault(value, len(numbers) + 1)

    for value, apply in defined.items():
        names[value] = numbers.setdefault((apply.op, *map(name_of, apply.args)), len(numbers) + 1)
    rows: dict[Buffer, set[Hashable]] = defaultdict(set)
    offsets: dict[Buffer, set[int]] = defaultdict(set)
    for load in nodes.find(body, nodes.Load):
        if load.index:
            (*outer, last), offset = load.index, 0
            if (sum_ := defined.get(last)) and sum_.op == "add" and isinstance(sum_.args[1], Const):
                last, offset = sum_.args[0], sum_.args[1].integer
            rows[load.buffer].add(tuple(map(name_of, (*outer, last))))
            offsets[load.buffer].add(offset)
    widths = [max(own) - min(own) for own in offsets.values()]
    return all(len(own) == 1 for own in rows.values()) and 0 < max(widths, default=0) < _WIDEST_WINDOW


def coarsenings(
    thread: Body, program: Program, direction: Direction, vector_bytes: int
) -> Iterator[Coarsening]:
    """Those worth trying, the best first."""
    statements = list(nodes.walk(thread))
    if len(statements) > _MOST_STATEMENTS or any(
        isinstance(statement, nodes.Atomic | nodes.Declare | nodes.Loop) for statement in statements
    ):
        return
    stores_words = any(buffer.type.size == 8 for buffer in effects_of(program.body).written)
    if direction is Direction.ACROSS_ROWS:
        yield Coarsening(direction, _ROWS)
    elif stores_words or traits_of(program).is_double:
        yield Coarsening(direction, vector_bytes // 8)
    else:
        yield Coarsening(direction, vector_bytes // 4, 2)
    if len(statements) <= _MOST_COPIED_STATEMENTS:
        yield Coarsening(direction, turns=_ROWS)


def coarsen_threads(body: Body, rank: int, limit: int, coarsening: Coarsening) -> Body:
    """A warp takes a stretch of a row, or a hardware thread takes one of a column.

    A stretch that is not one steady state is done a thread at a time.
    """
    b, (direction, lanes, turns) = Builder(), coarsening
    axis, sharers = (rank - 1, SUBGROUP_SIZE) if direction is Direction.ALONG_ROWS else (rank - 2, 1)
    stretch = sharers * lanes * turns
    ids = [
        hardware_id(b, rank - 1 - each, limit // (lanes * turns) if each == axis else limit)
        for each in range(rank)
    ]
    place = b.op("mod", ids[axis], sharers)
    first = ids[axis] = b.op("mul", b.op("floordiv", ids[axis], sharers), stretch)
    leave_past_end(b, ids, limit)
    position = ids[axis] = Value(I64)
    body = simplify(with_global_ids(body, ids))
    count = axis_threads(b, axis, limit)
    steady = check_steady_state(b, body, position, first, stretch)
    is_whole = b.op("and", b.op("le", b.op("add", first, stretch), count), b.op("ne", steady.length, 0))
    with b.branch(is_whole) as branch:
        with b.arm(branch, branch.then):
            own = b.op("add", b.op("mul", place, lanes), within(b, b.query("lane"), 0, lanes - 1))
            steps = [{steady.step: b.op("add", own, turn * sharers * lanes)} for turn in range(turns)]
            alike = hoist_loads(sink_common_stores(simplify(steady.body)))
            if lanes == 1:
                _with_loads_first(b, merge_checks(alike), steps)
            else:
                for step in steps:
                    inline(b, alike, step)
        with b.arm(branch, branch.otherwise):
            stop = b.op("min", count, b.op("add", first, stretch))
            with b.count(b.op("add", first, place), stop, sharers) as thread:
                inline(b, body, {position: thread})
    return b.finish()


def _with_loads_first(b: Builder, body: Body, turns: list[dict[Value, Value]]) -> None:
    (early, rest), copiers = first_loads(body), [Rewriter(b) for _ in turns]
    for copier, bound in zip(copiers, turns, strict=True):
        copier.bound.update(bound)
        copier.body(early)
    for copier in copiers:
        inline(b, rest, copier.bound)


def suits_lanes(body: Body, program: Program, facts: Facts, coarsening: Coarsening) -> bool:
    """Whether a coarsened body needs no masks and, along rows, has dense stores."""
    if coarsening.lanes == 1:
        return True
    divergence = DivergenceAnalysis(body, coarsening.lanes)
    stores = nodes.find(body, nodes.Store) if coarsening.direction is Direction.ALONG_ROWS else []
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

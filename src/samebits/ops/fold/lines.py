"""See arrays as lines to fold, and decide how threads share them. No decision here changes a result."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS, Capabilities, Execution
from samebits.ops.calls import Call
from samebits.ops.fold.kernels import columns, find
from samebits.ops.fold.kernels.folds import Fold
from samebits.ops.fold.kernels.tiles import CPU_LANES, Tiling, tiling_of
from samebits.precedents import chosen, current, least, varies, wanted
from samebits.runtime.views import View

Shape = tuple[int, ...]
Job = Literal["reduce", "scan", "find"]

# Fewer neighbouring lines than this fill no vector or memory sector, and nor do the terms of a shorter line.
FEWEST_LINES = {SIMD_WORKERS: columns.LANES, SIMT_GROUPS: 5}
_SHORTEST_LINE = 48
# Work is cut into about so many pieces, if each then has at least `_LEAST_TERMS`.
_LEAST_CPU_PIECES, _PIECES_PER_WORKER = 64, 8
_GPU_THREADS_PER_PIECE = 8  # of those that fill the GPU
_LEAST_TERMS = {SIMD_WORKERS: 1 << 15, SIMT_GROUPS: 2048}
# Up to this many terms, a second launch would cost more than it saves.
_ONE_LAUNCH = {SIMD_WORKERS: 1 << 17, SIMT_GROUPS: 8192}
_LEAST_GROUP_TERMS = 1 << 13  # on a CPU
# A GPU starts groups more slowly than they fold short lines.
_MOST_GPU_TEAMS = 1 << 15
# Lines whose length varies get the kernels that suit this length, and their totals those for this many.
_TYPICAL_LENGTH, _TYPICAL_CHUNKS = 1 << 16, 256


class Lines(NamedTuple):
    """The axes that are kept, then those that are folded, with neighbours merged where strides allow."""

    order: Shape
    kept: Shape
    folded: Shape
    length: int
    side_by_side: bool  # whether neighbouring threads should take neighbouring lines
    are_totals: bool = False

    def of(self, view: View) -> View:
        return view.transpose(self.order).reshape(self.kept + self.folded, copy=False)

    def of_result(self, view: View) -> View:
        """For a view with one element along each folded axis."""
        return view.transpose(self.order).reshape((*self.kept, 1), copy=False)

    def of_chunks(self, chunks: int) -> Lines:
        """The lines of these lines' partial totals."""
        return self._replace(folded=(chunks,), length=chunks, are_totals=True)


def lines_of(
    execution: Execution,
    views: Sequence[View],
    axes: Shape,
    *,
    any_order: bool = False,
    result: View | None = None,
) -> Lines:
    """`views` have one shape, with no extent of 0. Unless `any_order`, lines take `axes` in C order."""
    strides = [view.strides for view in views]
    lines = _lines(
        execution, views[0].shape, axes, any_order, result if result is None else result.strides, *strides
    )
    return lines._replace(side_by_side=_stays_side_by_side(execution, lines.kept, lines.side_by_side))


@functools.lru_cache(maxsize=1024)
def _lines(
    execution: Execution, shape: Shape, axes: Shape, any_order: bool, result: Shape | None, *strides: Shape
) -> Lines:
    def step(axis: int) -> int:
        return max(abs(each[axis]) for each in strides)

    def merged(chosen: list[int], layouts: Sequence[Shape]) -> list[list[int]]:
        runs: list[list[int]] = []
        for axis in chosen:
            if not runs or any(each[runs[-1][-1]] != each[axis] * shape[axis] for each in layouts):
                runs.append([])
            runs[-1].append(axis)
        return runs

    def extent(run: list[int]) -> int:
        return math.prod(shape[axis] for axis in run)

    long = [axis for axis in range(len(shape)) if shape[axis] > 1]
    by_step = sorted(long, key=step, reverse=True)
    kept = merged([axis for axis in by_step if axis not in axes], (*strides, result or strides[0]))
    folded = merged([axis for axis in (by_step if any_order else long) if axis in axes], strides)
    length = math.prod(map(extent, folded))
    wide = [run for run in kept if extent(run) >= FEWEST_LINES[execution]]
    along = step(folded[-1][-1]) if folded else 0
    side_by_side = bool(wide) and _lies_side_by_side(
        execution, extent(wide[-1]), length, step(wide[-1][-1]), along
    )
    if wide:
        kept.sort(key=lambda run: run is wide[-1])
    order = [axis for run in kept + folded for axis in run]
    order += [axis for axis in range(len(shape)) if axis not in long]
    return Lines(
        tuple(order), tuple(map(extent, kept)), tuple(map(extent, folded)) or (1,), length, side_by_side
    )


def lies_side_by_side(execution: Execution, lines: int, length: int, across: int, along: int) -> bool:
    """`across` is the stride between lines, and `along` that between a line's terms."""
    typical = _TYPICAL_LENGTH if varies(length) else length
    return _stays_side_by_side(
        execution, (lines,), _lies_side_by_side(execution, lines, typical, across, along)
    )


def _stays_side_by_side(execution: Execution, kept: Shape, own: bool) -> bool:
    """At other sizes too. A CPU needs enough lines to fill a vector."""
    fewest = FEWEST_LINES[execution] if execution is SIMD_WORKERS else 0
    return bool(kept) and wanted(
        "side by side", own and least(kept[-1]) >= fewest, is_valid=kept[-1] >= fewest
    )


def _lies_side_by_side(execution: Execution, lines: int, length: int, across: int, along: int) -> bool:
    return lines >= FEWEST_LINES[execution] and (length < _SHORTEST_LINE or abs(across) < abs(along))


def crosswise_piece(lines: Lines, view: View) -> int:
    """For lines that cross memory, as a transposed matrix's does: the size of aligned blocks within rows.

    Those can be folded side by side first. It is 0 if there are none, or so many that totals take much room.
    """
    steps = [abs(stride) for stride in view.strides[len(lines.kept) :]]
    piece = lines.folded[-1] & -lines.folded[-1]
    crosses = not lines.side_by_side and min(steps) < steps[-1]
    return piece if crosses and piece * view.itemsize >= 512 else 0


class Split(NamedTuple):
    """Each line is `chunks` chunks of `blocks` blocks. If there are several, `blocks` is a power of two.

    A task is a chunk of as many lines as a group takes at once.
    """

    tiling: Tiling | None  # None for a CPU's panels, where a block is one term
    blocks: int
    chunks: int
    tasks: int
    groups: int
    group_size: int
    has_totals: bool  # whether the chunks' totals are folded afterwards, as they must be if there are several


def split_of(call: Call, fold: Fold, lines: Lines, itemsize: int, job: Job) -> Split:
    split = functools.partial(_split, call.capabilities, fold, itemsize, job)
    if not current():
        return split(lines)
    length = (
        _TYPICAL_CHUNKS if lines.are_totals else _TYPICAL_LENGTH if varies(lines.length) else lines.length
    )
    name = job, itemsize, fold.dtype, fold.by_tree, fold.serial, lines.side_by_side, lines.are_totals

    def fits(old: Split) -> bool:
        return not old.tiling or lines.length < 1 << old.tiling.levels

    return split(lines, chosen(name, split(lines._replace(length=max(length, lines.length))), fits))


@functools.lru_cache(maxsize=1024)
def _split(
    capabilities: Capabilities, fold: Fold, itemsize: int, job: Job, lines: Lines, like: Split | None = None
) -> Split:
    """It needs no other kernels than the split that it is `like`."""
    execution, workers = capabilities.execution, capabilities.compute_units
    length, count, scans = lines.length, math.prod(lines.kept), job == "scan"
    in_panels = execution is SIMD_WORKERS and lines.side_by_side and job == "reduce"
    if lines.side_by_side or fold.serial:
        tiling, group_size = _thread_tiling(execution, lines)
        if like and like.tiling:
            tiling, group_size = like.tiling, like.group_size
        at_once = columns.PANEL_BYTES // max(fold.dtype.itemsize, 4) if in_panels else group_size
        teams = math.prod(lines.kept[:-1]) * -(-math.prod(lines.kept[-1:]) // at_once)
        pieces = capabilities.saturating_threads // group_size
        kept_bytes = 16 if job == "find" else fold.dtype.itemsize
        fewest = 128 * max(kept_bytes // itemsize, 1)  # keeps the totals under 1% of the input
        is_enough = length < 4 * fewest
    else:
        tiling = _team_tiling(
            execution, max(itemsize, fold.dtype.itemsize) if scans else itemsize, length, scans
        )
        tiling = like.tiling if like and like.tiling else tiling
        teams, group_size, fewest = count, tiling.lanes, _LEAST_TERMS[execution]
        pieces = capabilities.saturating_threads // _GPU_THREADS_PER_PIECE
        is_enough = length <= _ONE_LAUNCH[execution]
    if execution is SIMD_WORKERS:  # a scan in chunks reads its input twice
        pieces = max(_LEAST_CPU_PIECES, _PIECES_PER_WORKER * workers)
        is_enough |= (
            workers == 1
            or teams >= workers * (1 if scans else 2)
            or count * length <= _ONE_LAUNCH[SIMD_WORKERS]
        )
    span = length
    if not (is_enough or (like and not like.has_totals) or fold.serial or 2 * teams > pieces):
        span = _power_of_two(max(length * teams // pieces, fewest))
    if in_panels and fold.by_tree:
        span = min(span, columns.MOST_ROWS)
    if job == "find":
        span = min(span, find.MOST_TERMS)
    chunks = -(-length // span)
    tasks, has_totals = teams * chunks, chunks > 1 or bool(like and like.has_totals and not lines.are_totals)
    if in_panels:
        return Split(None, span, chunks, tasks, min(tasks, pieces), columns.LANES, has_totals)
    most_teams = (
        _MOST_GPU_TEAMS
        if execution is SIMT_GROUPS
        else min(4 * pieces, -(-count * length // _LEAST_GROUP_TERMS))
    )
    groups = tasks if tiling.lanes == 1 else min(tasks, most_teams)
    return Split(tiling, -(-span // tiling.block), chunks, tasks, groups, group_size, has_totals)


def _team_tiling(execution: Execution, itemsize: int, length: int, scans: bool) -> Tiling:
    """For a subgroup that walks along a line: SIMD registers on a CPU, 16-byte accesses on a GPU."""
    if execution is SIMD_WORKERS:
        most = (4 if scans else 16) // max(itemsize // 4, 1)
        return tiling_of(CPU_LANES, 1, min(most, 4) if length <= 128 else most)
    run = 16 // itemsize
    fitting = next((count for count in (1, 4) if length <= 32 * run * count), 8)
    return tiling_of(32, run, min(fitting, 32 // run))


def _thread_tiling(execution: Execution, lines: Lines) -> tuple[Tiling, int]:
    """For a thread that walks a line alone. Also gives the group size."""
    levels = next(most for most in (6, 16, 48) if lines.length < 1 << most)
    width = math.prod(lines.kept[-1:])
    count = 4 if lines.length <= 4 else 8 if execution is SIMD_WORKERS or lines.length <= 8 else 16
    if execution is SIMT_GROUPS:
        return tiling_of(1, 1, count, levels), 128 if width >= 128 else 32
    if width < FEWEST_LINES[execution]:
        return tiling_of(1, 1, count, levels), 1
    # A wide group that keeps pace reads whole pages of a few rows, which the prefetcher can follow.
    group_size = next((most for most in (16, 64, 256) if width <= most or not lines.side_by_side), 1024)
    return tiling_of(1, 1, count, levels, group_size > 16 and lines.length >= _SHORTEST_LINE), group_size


def chunk_totals(call: Call, dtype: np.dtype[Any], lines: Lines, chunks: int) -> View:
    """Scratch of shape `(*kept, chunks)`, laid out so that neighbouring threads write side by side."""
    if not lines.side_by_side:
        return call.scratch((*lines.kept, chunks), dtype)
    return call.scratch((chunks, *lines.kept), dtype).transpose(*range(1, len(lines.kept) + 1), 0)


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()

"""Launch the transforms of an array along some of its axes."""

from __future__ import annotations

from collections.abc import Sequence
from math import isqrt, prod
from typing import Any, NamedTuple

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.ops.calls import Call, FusedArray
from samebits.ops.fft import tiling
from samebits.ops.fft.batches import Axis, arranged, batch_axes, lines_of
from samebits.ops.fft.fusing import StandIn
from samebits.ops.fft.kernels import tiles
from samebits.ops.fft.kernels.lines import ACROSS, Layout
from samebits.ops.fft.recipes import COMPLEX, FROM_HALF, TO_HALF, Recipe
from samebits.runtime.views import View, view_in

_LONGEST_PIECE = 1024  # of a line that takes several launches
_LONGEST_NARROW = 128  # a shorter tile that lies across memory reaches few pages
_GROUPS_PER_WORKER = 4
_LEAST_SHARE = 1 << 13  # elements that are worth a worker
_FREE_BYTES = 1 << 25  # of scratch memory, which are not worth more launches
_PADDING = 5  # positions that keep a CPU's two buffers out of each other's cache sets


class _Side(NamedTuple):
    """Lines that a launch takes or gives."""

    lines: View
    swaps: bool = False  # whether the parts change places on the way
    fused: StandIn | None = None  # if the lines are of its view

    def part(self, lines: View) -> _Side:
        return self._replace(lines=lines)

    def arranged(self, axes: list[Axis], side: int, lanes: int | None = None) -> tuple[Any, Layout]:
        return (self.fused.arranged if self.fused else arranged)(self.lines, axes, side, lanes)


class Sweep(NamedTuple):
    """The transform of all lines along one axis."""

    axis: int
    recipe: Recipe
    table: View
    scale: float


def transform(
    call: Call, x: View | FusedArray, out: View | FusedArray, sweeps: Sequence[Sweep], inverse: bool
) -> None:
    """Only the first sweep may take real lines, and only the last may give them. Others work in place."""
    first, last = (
        StandIn(each, sweeps[0].table) if isinstance(each, FusedArray) else each for each in (x, out)
    )
    gives_reals = sweeps[-1].recipe.kind == FROM_HALF
    targets, buffers = [last], [] if gives_reals or isinstance(last, StandIn) else [last]
    for sweep in reversed(sweeps[1:]):
        source = target = targets[0]
        is_in_place = sweep.recipe.kind == COMPLEX and not isinstance(target, StandIn)
        if not (is_in_place and _Lines(call, sweep, target, target, inverse).fits_tile()):
            if all(buffer is target for buffer in buffers):
                buffers.append(
                    call.scratch((x if gives_reals else out).shape, f"c{2 * sweep.table.itemsize}")
                )
            source = next(buffer for buffer in buffers if buffer is not target)
        targets.insert(0, source)
    for sweep, source, target in zip(sweeps, [first, *targets], targets, strict=False):
        _Lines(call, sweep, source, target, inverse).transform()


class _Lines:
    def __init__(
        self, call: Call, sweep: Sweep, x: View | StandIn, out: View | StandIn, inverse: bool
    ) -> None:
        def side(array: View | StandIn, real_kind: str) -> _Side:
            view, fused = (array.view, array) if isinstance(array, StandIn) else (array, None)
            return _Side(lines_of(view, sweep.axis, in_pairs=in_pairs and kind == real_kind), inverse, fused)

        self._call, self._recipe, self._table = call, sweep.recipe, sweep.table
        kind, in_pairs = sweep.recipe.kind, sweep.recipe.core < sweep.recipe.length
        self._source, self._target = side(x, TO_HALF), side(out, FROM_HALF)
        self._scale = sweep.scale / 2 if in_pairs and kind == TO_HALF else sweep.scale
        self._in_lanes = call.execution is SIMD_WORKERS
        self._lanes = tiling.lanes_of(call.capabilities, self._table.itemsize)

    def fits_tile(self) -> bool:
        source, target = self._source.lines, self._target.lines
        axes, recipe = batch_axes(source, target, self._lanes), self._recipe
        if self._in_lanes:
            return tiling.fits_lanes(recipe, axes[-1].extent, self._lanes)
        return recipe.size < tiling.SHORTEST_CUT or self._teams(recipe, source, target, axes, 1).lines > 0

    def transform(self) -> None:
        recipe, source, target = self._recipe, self._source, self._target
        if self.fits_tile():
            self._launch(recipe, source, target, 1, self._scale)
        elif recipe.core < recipe.size:
            self._convolve()
        elif recipe.kind == COMPLEX:
            self._in_pieces(source, target, self._scale)
        elif recipe.kind == TO_HALF:
            self._in_pieces(source, spectra := _Side(self._working_copy(target.lines)), 1)
            self._convert(tiles.CLOSE, spectra, target, self._scale)
        else:
            self._convert(tiles.OPEN, source, spectra := _Side(self._working_copy(target.lines)), 1)
            self._in_pieces(spectra, target, self._scale)

    def _convolve(self) -> None:
        """Some of the lines at a time, so that their two padded copies are no larger than the whole batch."""
        source, target = self._source.lines[None], self._target.lines[None]
        axis = max(range(source.ndim - 2), key=source.shape.__getitem__)
        source, target = source.swapaxes(0, axis), target.swapaxes(0, axis)
        padded_bytes = 2 * self._table.itemsize * self._recipe.size * prod(target.shape[1:-2])
        count = min(max(max(target.nbytes, _FREE_BYTES) // (2 * padded_bytes), 1), len(target))
        copies = self._working_copy(target[:count]), self._working_copy(target[:count])
        for first in range(0, len(target), count):
            padded, spectra = (_Side(copy[: len(target) - first]) for copy in copies)
            self._convert(tiles.OPEN, self._source.part(source[first : first + count]), padded, 1)
            self._in_pieces(padded, spectra, 1)
            self._convert(tiles.FILTER, spectra, padded, 1)
            self._in_pieces(padded, spectra, 1)
            self._convert(tiles.CLOSE, spectra, self._target.part(target[first : first + count]), self._scale)

    def _working_copy(self, model: View) -> View:
        """For complex lines of the stages' length. Its axes lie in the order of the model's."""
        shape = *model.shape[:-2], self._recipe.size
        order = sorted(range(len(shape)), key=lambda axis: -abs(model.strides[axis]))
        memory = self._call.scratch((*(shape[axis] for axis in order), 2), self._table.dtype)
        return memory.transpose(*map(order.index, range(len(shape))), len(shape))

    def _convert(self, work: str, source: _Side, target: _Side, scale: float) -> None:
        axes = batch_axes(source.lines, target.lines, self._lanes)
        (x, taken), (out, given) = source.arranged(axes, 0), target.arranged(axes, 1)
        threads = prod(axis.extent for axis in axes[:-1]), axes[-1].extent, target.lines.shape[-2]
        given_to_all = x, out, self._table, self._table.dtype.type(scale), (source.swaps, target.swaps)
        self._call.launch(tiles.convert, *given_to_all, work, self._recipe, (taken, given), threads=threads)

    def _in_pieces(self, source: _Side, target: _Side, scale: float) -> None:
        """Each launch takes a run of stages. The first reverses the digits, so the others work in place."""
        recipe = self._recipe
        runs = tiling.grouped(recipe.primes, min(_LONGEST_PIECE, max(recipe.size // 8, isqrt(recipe.size))))
        sizes, before = [prod(run) for run in runs], 1
        has_room = not target.fused and target.lines.shape[-1] == 2
        work = _Side(target.lines if has_room else self._working_copy(target.lines))
        for number, (primes, size) in enumerate(zip(runs, sizes, strict=True)):
            is_last = number == len(runs) - 1
            x, out = work if number else source, target if is_last else work
            if number == 0:
                x = x.part(_cut(x.lines, sizes, 0))
                out = out.part(_cut(out.lines, sizes[::-1], len(sizes) - 1, reverses=True))
            else:
                digits = recipe.size // (before * size), size, before
                x, out = (each.part(_cut(each.lines, digits, 1)) for each in (x, out))
            circles = tuple(recipe.circles[recipe.primes.index(prime)] for prime in primes)
            piece = Recipe(COMPLEX, size, size, size, primes, circles, 0, 0, 0)
            self._launch(piece, x, out, before, scale if is_last else 1)
            before *= size

    def _teams(
        self, recipe: Recipe, source: View, target: View, axes: list[Axis], before: int
    ) -> tiling.Teams:
        is_across = ACROSS in (arranged(source, axes, 0)[1].axes, arranged(target, axes, 1)[1].axes)
        return tiling.Teams(
            recipe, self._table.itemsize, self._call.capabilities, is_first=before == 1, is_across=is_across
        )

    def _launch(self, recipe: Recipe, source: _Side, target: _Side, before: int, scale: float) -> None:
        call, table = self._call, self._table
        axes = batch_axes(source.lines, target.lines, self._lanes, ends_in_elements=before > 1)
        flat = self._lanes if self._in_lanes else None
        (x, taken), (out, given) = source.arranged(axes, 0, flat), target.arranged(axes, 1, flat)
        if self._in_lanes:
            passes = tiling.passes_of(recipe, is_first=before == 1)
            is_across = taken.axes == given.axes == ACROSS and recipe.size > _LONGEST_NARROW
            lines = tiling.lanes_of(call.capabilities, table.itemsize, is_across=is_across)
            team, pitch = 1, recipe.size + _PADDING
        else:
            teams = self._teams(recipe, source.lines, target.lines, axes, before)
            passes, lines, team, pitch = teams.passes, teams.lines, teams.team, teams.pitch
        element_axis = next((k for k, axis in enumerate(axes) if axis.is_elements), None)
        counts = source.lines.shape[-2], target.lines.shape[-2]
        plan = tiles.Tiling(recipe, passes, taken, given, *counts, lines, pitch, before, element_axis)
        count = prod(axis.extent for axis in axes[:-1]) * -(-axes[-1].extent // lines)
        arguments = x, out, table, table.dtype.type(scale), (source.swaps, target.swaps)
        if not self._in_lanes:
            call.launch(tiles.transform_in_teams, *arguments, plan, groups=count, group_size=lines * team)
            return
        spills = 4 * pitch * table.itemsize > call.capabilities.limits.local_bytes
        most = call.capabilities.compute_units * (1 if spills else _GROUPS_PER_WORKER)
        groups = max(min(count, most, count * lines * recipe.size // _LEAST_SHARE), 1)
        spill = call.scratch(groups * 4 * pitch * lines, table.dtype) if spills else None
        call.launch(tiles.transform_in_lanes, *arguments, count, spill, plan, groups=groups, group_size=lines)


def _cut(lines: View, digits: Sequence[int], along: int, *, reverses: bool = False) -> View:
    """With a position's digits as axes. Lines run along one of them, and the others join the batch."""
    strides = [lines.strides[-2] * prod(digits[k + 1 :]) for k in range(len(digits))]
    others = [k for k in range(len(digits)) if k != along]
    order = [*(reversed(others) if reverses else others), along]
    shape = *lines.shape[:-2], *(digits[k] for k in order), lines.shape[-1]
    return view_in(
        lines, 0, shape, (*lines.strides[:-2], *(strides[k] for k in order), lines.strides[-1]), lines.dtype
    )

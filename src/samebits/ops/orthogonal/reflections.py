"""The launches that make and apply Householder reflections. Arrays have one batch axis, and are not empty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.frontend.builtins.language import cdiv
from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.ops.calls import Call
from samebits.ops.orthogonal.kernels import householder
from samebits.runtime.views import View

# These decide the bits. A matrix with several blocks' worth of rows is factored in blocks.
_LEAST_BLOCK_HEIGHT, _ROWS_PER_COLUMN, _FEWEST_BLOCKS = 512, 8, 4

_FEWEST_LANES = 4
_COLUMNS_TOGETHER = 8  # on a CPU, so that a reflection is read from the nearest cache
_ELEMENTS_PER_WORKER = 4096  # fewer do not repay a wait for the team
_GROUPS_PER_WORKER, _SUBGROUPS_PER_MULTIPROCESSOR = 4, 16


class Reflections(NamedTuple):
    columns: View
    taus: View
    shift: int = 0  # of each from the diagonal
    blocks: int = 1  # of each matrix


def working_dtype(a: View) -> np.dtype[Any]:
    return np.result_type(a.dtype, np.float64)


def lanes_for(length: int) -> int:
    """Fewer lanes for a short vector only leave out zeros."""
    return min(max(1 << (length - 1).bit_length(), _FEWEST_LANES), SUBGROUP_SIZE)


def busy_groups(call: Call) -> int:
    """How many groups of one subgroup keep the device busy."""
    each = _GROUPS_PER_WORKER if call.execution is SIMD_WORKERS else _SUBGROUPS_PER_MULTIPROCESSOR
    return each * call.capabilities.compute_units


def launch_teams(call: Call, kernel: Any, columns: View, *args: Any, most_members: int) -> None:
    """Give each matrix a team of groups; or one group, if it is small or the batch fills the device."""
    batch, width, length = columns.shape
    if call.execution is SIMD_WORKERS:
        members = min(call.capabilities.compute_units // batch, width * length // _ELEMENTS_PER_WORKER)
    else:
        members = busy_groups(call) // batch if width * length > SUBGROUP_SIZE**2 // 2 else 1
    members = max(min(members, most_members), 1)
    team = members if members > 1 else None
    call.launch(kernel, columns, *args, team, groups=batch * members, group_size=lanes_for(length))


def load(call: Call, parts: Sequence[View], form: str = "full", height: int | None = None) -> View:
    """The working copy of matrices that stand side by side, in blocks of `height` rows."""
    batch, rows, _ = parts[0].shape
    height = height or cdiv(rows, lanes_for(rows)) * lanes_for(rows)
    blocks, widths = cdiv(rows, height), [part.shape[2] for part in parts]
    columns = call.scratch((batch * blocks, sum(widths), height), working_dtype(parts[0]))
    for part, target in zip(parts, np.split(columns, np.cumsum(widths)[:-1], axis=1), strict=True):
        call.launch(householder.load_columns, part, target, blocks, form, threads=target.shape)
    return columns


def _triangularize(call: Call, columns: View, count: int, blocks: int = 1) -> Reflections:
    taus = call.scratch((len(columns), count), columns.dtype)
    panel = _COLUMNS_TOGETHER if call.execution is SIMD_WORKERS else 1
    panels = cdiv(columns.shape[1], panel)
    launch_teams(call, householder.triangularize, columns, taus, panel, most_members=panels)
    return Reflections(columns, taus, 0, blocks)


def factor(call: Call, parts: Sequence[View], *, in_blocks: bool) -> list[Reflections]:
    """QR of the first part, whose reflections the others meet too. The last stage's columns hold R.

    Each earlier stage keeps the top n rows, and replaces each block of the rest by its own R. Since the top rows
    are left to the last stage, R and the first n columns of Q have LAPACK's signs.
    """
    stages = []
    batch, rows, n = parts[0].shape
    height = max(_LEAST_BLOCK_HEIGHT, cdiv(_ROWS_PER_COLUMN * n, SUBGROUP_SIZE) * SUBGROUP_SIZE)
    while in_blocks and rows >= _FEWEST_BLOCKS * height:
        blocks = cdiv(rows - n, height)
        columns = load(call, [part[:, n:] for part in parts], height=height)
        stages.append(_triangularize(call, columns, n, blocks))
        rows, left = (1 + blocks) * n, 0
        stacked = call.scratch((batch, rows, columns.shape[1]), columns.dtype)
        for part in parts:
            call.copy(stacked[:, :n, left : left + part.shape[2]], part[:, :n])
            left += part.shape[2]
        store_triangles(call, stages[-1], stacked[:, n:])
        parts = [stacked]
    return [*stages, _triangularize(call, load(call, parts), min(rows, n))]


def store_triangles(call: Call, stage: Reflections, out: View) -> None:
    threads = len(stage.columns), out.shape[1] // stage.blocks, out.shape[2]
    call.launch(householder.store_triangles, stage.columns, out, stage.blocks, threads=threads)


def apply(call: Call, stage: Reflections, source: View | None, target: View) -> None:
    """`target` = Q times `source`, which is continued by zeros below and by the identity on the right."""
    columns, taus, shift, blocks = stage
    items, _, length = columns.shape
    together = min(_COLUMNS_TOGETHER if call.execution is SIMD_WORKERS else 1, target.shape[2])
    groups = min(items * cdiv(target.shape[2], together), busy_groups(call))
    tiles = call.scratch((groups, together, length), columns.dtype)
    height = 0 if source is None else source.shape[1] // blocks
    arguments = columns, taus, shift, source, target, tiles, blocks, height
    call.launch(householder.apply_reflections, *arguments, groups=groups, group_size=lanes_for(length))


def apply_stages(call: Call, stages: Sequence[Reflections], source: View | None, target: View) -> None:
    """The same for the Q of `factor`."""
    first, *later = stages
    if not later:
        apply(call, first, source, target)
        return
    n = first.taus.shape[1]
    stacked = call.scratch((len(target), (1 + first.blocks) * n, target.shape[2]), target.dtype)
    apply_stages(call, later, source, stacked)
    call.copy(target[:, :n], stacked[:, :n])
    apply(call, first, stacked[:, n:], target[:, n:])

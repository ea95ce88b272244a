"""Reductions of consecutive segments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.fold import folding
from samebits.ops.fold.kernels import segments as kernels
from samebits.ops.fold.kernels import sparse
from samebits.ops.fold.kernels.folds import OPS, Fold, element, fold_of
from samebits.ops.fold.kernels.readers import is_nonzero
from samebits.ops.fold.kernels.tiles import CPU_LANES, Tiling, tiling_of
from samebits.ops.fold.lines import FEWEST_LINES
from samebits.ops.replay import replayed
from samebits.runtime.devices import DeviceLike
from samebits.runtime.kernel import Kernel
from samebits.runtime.views import View

_TILING = {SIMD_WORKERS: tiling_of(CPU_LANES, 1, 4), SIMT_GROUPS: tiling_of(32, 1, 8)}
_ROW_TILING, _TEAMS_TILING = tiling_of(1, 1, 8, 24), tiling_of(32, 1, 4)
_LEAST_TILE_BITS = 10
_MOST_SLOT_BITS = 14
# About how many terms a subgroup should get, and the most segments.
_BATCH_TERMS = {SIMD_WORKERS: 4096, SIMT_GROUPS: 1024}
_MOST_SEGMENTS = {SIMD_WORKERS: 1024, SIMT_GROUPS: 32}
_TILE_GROUPS = 4096  # about as many as a large GPU holds at once
_GPU_GROUP_SIZE, _MOST_GPU_GROUPS = 128, 8192


@replayed
def segment_reduce(
    values: Any,
    offsets: Any,
    op: str = "sum",
    mask: Any = None,
    *,
    axis: int = 0,
    dtype: Any = None,
    out: Any = None,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """Element i combines `values[offsets[i]:offsets[i + 1]]`. An empty segment gives the identity.

    A value counts as the identity where `mask` is false. `mask` has the shape of `values`, or of `axis`.

    >>> print(sb.ops.segment_reduce(np.array([1, 2, 3, 4]), np.array([0, 3, 3, 4])))
    [6 0 4]
    """
    call = Call("segment_reduce", device, out, values=values, offsets=offsets, mask=mask)
    values, offsets, mask = call.inputs
    axis = call.axis(axis, values.ndim)
    call.require_indices("offsets", offsets)
    if len(offsets) == 0:
        raise call.error("`offsets` is empty", "pass one more offset than there are segments")
    dtype = folding.result_dtype(call.choice("op", op, OPS), values.dtype, dtype)
    fold = folding.checked_fold(call, op, dtype, order, is_nonzero if dtype.kind == "b" else element)
    last = (*(each for each in range(values.ndim) if each != axis), axis)
    operands = [values.transpose(last)]
    if mask is not None:
        if mask.dtype.kind != "b" or mask.shape not in (values.shape, (values.shape[axis],)):
            why = f"`mask` is {mask.dtype} of shape {mask.shape}, not bool of shape {values.shape}"
            raise call.error(why, "pass one bool for each value")
        mask = mask if mask.ndim == 1 else mask.transpose(last)
        operands.append(np.broadcast_to(mask, operands[0].shape, subok=True))
        read = kernels.masked(fold.neutral.tobytes(), fold.dtype, fold.read)
        fold = fold_of(fold.op, fold.dtype, read, fold.serial)
    result = call.result((*values.shape[:axis], len(offsets) - 1, *values.shape[axis + 1 :]), dtype)
    fold_segments(call, fold, operands, offsets, result.transpose(last))
    return call.finish(result)


def batch_of(call: Call, segments: int, terms: int) -> int:
    """How many segments a subgroup should take."""
    return min(
        max(_BATCH_TERMS[call.execution] * segments // max(terms, 1), 1), _MOST_SEGMENTS[call.execution]
    )


def fold_segments(
    call: Call, fold: Fold, operands: Sequence[View], offsets: View, target: View, team: Tiling | None = None
) -> None:
    """Segments run along the last axis. With a `team`, each has that many of a GPU's lanes."""
    if target.size == 0:
        return
    *lines, terms = operands[0].shape
    segments, execution, strides = target.shape[-1], call.execution, operands[0].strides
    side_by_side = (
        bool(lines) and lines[-1] >= FEWEST_LINES[execution] and abs(strides[-2]) < abs(strides[-1])
    )
    tiling = _ROW_TILING if side_by_side else _TEAMS_TILING if team else _TILING[execution]

    def launch(kernel: Kernel, each_line: int, *args: Any) -> None:
        if side_by_side:
            call.launch(kernel, fold, *args, threads=(math.prod(lines[:-1]) * each_line, lines[-1]))
        else:
            call.launch(kernel, fold, *args, groups=math.prod(lines) * each_line, group_size=tiling.lanes)

    tile_bits = max(terms.bit_length() - _MOST_SLOT_BITS, _LEAST_TILE_BITS)
    slots = 0 if fold.serial else terms >> tile_bits
    totals = np.moveaxis(call.scratch((slots, *lines), fold.dtype), 0, -1)
    given = (tiling, tuple(operands), offsets)
    if slots and execution is SIMT_GROUPS and not side_by_side:
        groups = max(min(totals.size, _TILE_GROUPS), cdiv(totals.size, tiling.lanes))
        call.launch(
            kernels.fold_tiles_at_once,
            fold,
            *given,
            totals,
            tile_bits,
            groups=groups,
            group_size=tiling.lanes,
        )
    elif slots:
        launch(kernels.fold_tiles, slots, *given, totals, tile_bits)
    args = (fold_of(fold.op, fold.dtype, kernels.total_or_tail), *given, target, totals, tile_bits)
    if side_by_side:
        launch(kernels.fold_segments_side_by_side, segments, *args)
        return
    if team:
        count = math.prod(lines) * cdiv(segments * team.lanes, _GPU_GROUP_SIZE)
        call.launch(
            sparse.multiply_rows_in_teams, fold, *args, team, groups=count, group_size=_GPU_GROUP_SIZE
        )
        return
    batch = batch_of(call, segments, terms)
    if execution is SIMD_WORKERS:
        launch(kernels.fold_segments_in_turn, cdiv(segments, batch), *args, batch)
        return
    batch = tiling.lanes if fold.serial else batch
    tasks = math.prod(lines) * cdiv(segments, batch)
    groups = min(cdiv(tasks * tiling.lanes, _GPU_GROUP_SIZE), _MOST_GPU_GROUPS)
    call.launch(
        kernels.fold_segments_at_once, fold, *args, batch, tasks, groups=groups, group_size=_GPU_GROUP_SIZE
    )

"""Run a fold over views: the launches behind every reduction and scan."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.ops.calls import Call
from samebits.ops.fold.kernels import look_back
from samebits.ops.fold.kernels.columns import reduce_columns
from samebits.ops.fold.kernels.find import find_in_chunks
from samebits.ops.fold.kernels.folds import OPS, Fold, element, fold_of
from samebits.ops.fold.kernels.reduce import SHORT, reduce_chunks, reduce_short_lines
from samebits.ops.fold.kernels.scan import merge_totals, scan_chunks
from samebits.ops.fold.kernels.tiles import Tiling
from samebits.ops.fold.lines import Lines, Shape, Split, chunk_totals, crosswise_piece, lines_of, split_of
from samebits.ops.options import OptionChecks
from samebits.precedents import chosen, current, varies, wanted
from samebits.runtime.array import checked_dtype
from samebits.runtime.copying import refuse_narrowing
from samebits.runtime.views import View, element_type

ORDERS = ("tree", "serial")
_OF_BOOLS = {"sum": "or", "prod": "and", "min": "and", "max": "or"}


def result_dtype(op: str, given: np.dtype[Any], wanted: Any = None) -> np.dtype[Any]:
    """As in NumPy, integers sum and multiply in 64 bits."""
    if wanted is not None:
        refuse_narrowing(given, dtype := checked_dtype(wanted))
        return dtype
    if op in ("sum", "prod") and given.kind in "biu":
        return np.dtype(np.uint64 if given.kind == "u" else np.int64)
    return given


def checked_fold(
    call: OptionChecks, op: Any, dtype: np.dtype[Any], order: Any = "tree", read: object = element
) -> Fold:
    """The fold whose results are stored as `dtype`."""
    op = call.choice("op", op, OPS)
    if op in ("and", "or", "xor") and dtype.kind not in "biu":
        raise call.error(
            f"op={op!r} takes integers or bools, not {dtype}", "compare or cast the values first"
        )
    if op in ("min", "max"):
        call.require_order(dtype)
    return fold_into(op, dtype, read, call.choice("order", order, ORDERS) == "serial")


@functools.lru_cache(maxsize=1024)
def fold_into(op: str, dtype: np.dtype[Any], read: object = element, serial: bool = False) -> Fold:
    """16-bit floats run in f32. Bools, which `read` must then give, run in bytes, which suit vectors."""
    if dtype.kind == "b":
        return fold_of(_OF_BOOLS.get(op, op), np.dtype(np.uint8), read, False)
    is_half = element_type(dtype).kind == "h"
    return fold_of(op, np.dtype(np.float32) if is_half else dtype, read, serial)


def reduce_into(call: Call, fold: Fold, operands: Sequence[View], axes: Shape, target: View) -> None:
    """`target` has the operands' shape, with 1 for `axes`."""
    if operands[0].size == 0:
        call.fill(target, fold.empty)
        return
    lines = lines_of(call.execution, operands, axes, any_order=fold.any_order, result=target)
    operands, target = tuple(map(lines.of, operands)), lines.of_result(target)
    if fold.by_tree and not current() and (piece := crosswise_piece(lines, operands[0])):
        shape = (*operands[0].shape[:-1], lines.folded[-1] // piece)
        totals = call.scratch((*shape, 1), fold.dtype)
        reduce_into(call, fold, [view.reshape(*shape, piece) for view in operands], (len(shape),), totals)
        reduce_into(call, fold.of_totals, (totals.reshape(*lines.kept, -1),), (len(lines.kept),), target)
        return
    reduce_lines(call, fold, operands, target, lines)


def reduce_lines(call: Call, fold: Fold, operands: Sequence[Any], target: View, lines: Lines) -> None:
    """The first operand has the axes of `lines`, and the others are whatever the fold's reader takes."""
    while (split := split_of(call, fold, lines, operands[0].itemsize, "reduce")).has_totals:
        operands = (_totals(call, fold, operands, lines, split),)
        fold, lines = fold.of_totals, lines.of_chunks(split.chunks)
    _reduce_chunks(call, fold, operands, target, lines, split)


def find_into(call: Call, fold: Fold, x: View, axes: Shape, target: View) -> None:
    """The position in C order of each line's first least term, into a target as for `reduce_into`."""
    if target.size == 0:
        return
    lines = lines_of(call.execution, (x,), axes, result=target)
    terms, target, origins = lines.of(x), lines.of_result(target), None
    while True:
        split = split_of(call, fold, lines, terms.itemsize, "find")
        ranks, positions = None, target
        if split.has_totals:
            ranks, positions = (
                chunk_totals(call, each.dtype, lines, split.chunks) for each in (fold, target)
            )
        args = ((terms,), origins, ranks, positions, lines.length, split.blocks, split.tasks)
        call.launch(
            find_in_chunks, fold, split.tiling, *args, groups=split.groups, group_size=split.group_size
        )
        if ranks is None:
            return
        fold, lines, terms, origins = fold.of_totals, lines.of_chunks(split.chunks), ranks, positions


def scan_into(
    call: Call,
    fold: Fold,
    operands: Sequence[View],
    axes: Shape,
    target: View,
    *,
    exclusive: bool = False,
    preceding: View | None = None,
) -> None:
    """`target` has the operands' shape, and may be one of them.

    To scan an aligned block of a longer line, give as `preceding` the totals of the aligned blocks that make
    up all before it, the nearest first. That takes one line, and a fold that is not serial.
    """
    if target.size == 0:
        return
    lines = lines_of(call.execution, (*operands, target), axes)
    scan_lines(call, fold, tuple(map(lines.of, operands)), lines.of(target), lines, exclusive, preceding)


def scan_lines(
    call: Call,
    fold: Fold,
    operands: Sequence[Any],
    target: View,
    lines: Lines,
    exclusive: bool,
    preceding: View | None = None,
) -> None:
    """The operands are as for `reduce_lines`, and `target` has the axes of `lines` too."""
    split = split_of(call, fold, lines, operands[0].itemsize, "scan")
    if split.has_totals and (tiling := _tiling_to_look_back(call, fold, lines, split)):
        rows, chunks = math.prod(lines.kept), -(-lines.length // (look_back.TEAMS * tiling.block))
        boards = call.zeros(look_back.shape_of_boards(rows, chunks, fold.dtype), np.uint64)
        given = fold, tiling, exclusive, operands, target, lines.kept, lines.length, boards, preceding
        size = look_back.TEAMS * tiling.lanes
        call.launch(look_back.scan_looking_back, *given, groups=rows * chunks, group_size=size)
        return
    merged = None
    if split.has_totals:
        merged = _totals(call, fold, operands, lines, split)
        group_size = 1 if call.execution is SIMD_WORKERS else 32 if split.chunks <= 1024 else 512
        group_size = chosen("merging", group_size)
        call.launch(merge_totals, fold.of_totals, merged, groups=math.prod(lines.kept), group_size=group_size)
    args = (operands, target, lines.kept, lines.length, split.blocks, split.tasks, merged, preceding)
    call.launch(
        scan_chunks, fold, split.tiling, exclusive, *args, groups=split.groups, group_size=split.group_size
    )


def _tiling_to_look_back(call: Call, fold: Fold, lines: Lines, split: Split) -> Tiling | None:
    """None if the scan takes two passes."""
    is_in_words = fold.dtype.kind != "c" and fold.dtype.itemsize >= 4
    suits = is_in_words and len(lines.folded) == 1 and not lines.side_by_side
    may_wait = call.capabilities.has_64_bit_atomics and not call.capabilities.may_stall
    return split.tiling if suits and may_wait and call.execution is SIMT_GROUPS else None


def _totals(call: Call, fold: Fold, operands: Sequence[View], lines: Lines, split: Split) -> View:
    totals = chunk_totals(call, fold.dtype, lines, split.chunks)
    _reduce_chunks(call, fold, operands, totals, lines, split)
    return totals


def _reduce_chunks(
    call: Call, fold: Fold, operands: Sequence[View], totals: View, lines: Lines, split: Split
) -> None:
    is_short = lines.side_by_side and len(lines.folded) == 1 and lines.length < SHORT
    is_steady = not (split.has_totals or varies(lines.length) or (lines.are_totals and current()))
    if wanted("short lines", is_steady, is_valid=is_short):
        *outer, width = lines.kept
        threads = (math.prod(outer), width) if outer else width
        call.launch(reduce_short_lines, fold, operands, totals, threads=threads)
        return
    args = (operands, totals, lines.length, split.blocks, split.tasks)
    kernel, constants = (reduce_chunks, (fold, split.tiling)) if split.tiling else (reduce_columns, (fold,))
    call.launch(kernel, *constants, *args, groups=split.groups, group_size=split.group_size)

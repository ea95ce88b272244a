"""Reductions of consecutive segments, and the sparse product, which is one."""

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
from samebits.ops.fold.kernels.folds import OPS, Fold, element, fold_of
from samebits.ops.fold.kernels.readers import is_nonzero
from samebits.ops.fold.kernels.tiles import CPU_LANES, tiling_of
from samebits.ops.fold.lines import FEWEST_LINES
from samebits.ops.fold.reductions import product_dtype
from samebits.ops.options import OptionChecks
from samebits.ops.replay import replayed
from samebits.runtime.devices import DeviceLike
from samebits.runtime.kernel import Kernel
from samebits.runtime.views import View

_TILING = {SIMD_WORKERS: tiling_of(CPU_LANES, 1, 4), SIMT_GROUPS: tiling_of(32, 1, 8)}
_ROW_TILING = tiling_of(1, 1, 8, 24)
_LEAST_TILE_BITS = 10
_MOST_SLOT_BITS = 14
# About how many terms a subgroup should get, and the most segments.
_BATCH_TERMS = {SIMD_WORKERS: 4096, SIMT_GROUPS: 1024}
_MOST_SEGMENTS = {SIMD_WORKERS: 1024, SIMT_GROUPS: 32}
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
    _fold_segments(call, fold, operands, offsets, result.transpose(last))
    return call.finish(result)


def spmv(csr: Any, x: Any, out: Any = None, *, order: str = "tree", device: DeviceLike = None) -> Any:
    """`csr @ x`: each row sums its rounded products, in the order of its stored entries.

    `csr` is a SciPy CSR matrix, or any object with its `data`, `indices`, `indptr` and `shape`.
    """
    return _spmv(*parts_of_csr(csr), csr.shape, x, out, order, device)


def parts_of_csr(csr: Any) -> tuple[Any, Any, Any]:
    data, indices, indptr = (getattr(csr, name, None) for name in ("data", "indices", "indptr"))
    is_csr = getattr(csr, "format", "csr") == "csr" and len(getattr(csr, "shape", ())) == 2
    if not is_csr or data is None or indices is None or indptr is None:
        why = f"`csr` is a `{type(csr).__name__}`, not a CSR matrix"
        raise OptionChecks("spmv").error(why, "convert it with `.tocsr()` or scipy.sparse.csr_array")
    return data, indices, indptr


@replayed
def _spmv(
    data: Any,
    indices: Any,
    indptr: Any,
    shape: Any,
    x: Any,
    out: Any,
    order: str,
    device: DeviceLike,
) -> Any:
    call = Call("spmv", device, out, x=x, data=data, indices=indices, indptr=indptr)
    x, data, indices, indptr = call.inputs
    rows, columns = shape
    if x.shape != (columns,):
        why = f"the matrix has shape {(rows, columns)}, but `x` has shape {x.shape}"
        raise call.error(why, f"pass a vector of {columns} elements")
    call.require_indices("indices", indices)
    call.require_indices("indptr", indptr)
    if data.shape != indices.shape or len(indptr) != rows + 1 or (len(data) and not columns):
        raise call.error("the matrix's arrays do not fit its shape", "call `.check_format()` on the matrix")
    indices = indices if len(indices) else call.scratch(0, np.int32)  # an empty list is f64
    dtype = product_dtype(call, data.dtype, x.dtype)
    read = kernels.sparse_product_in(folding.fold_into("sum", dtype).dtype)
    result = call.result((rows,), dtype)
    fold = folding.checked_fold(call, "sum", dtype, order, read)
    fold = fold_of(fold.op, fold.dtype, read, fold.serial, kernels.check_columns)
    _fold_segments(call, fold, (data, indices, x), indptr, result)
    return call.finish(result)


def _fold_segments(call: Call, fold: Fold, operands: Sequence[View], offsets: View, target: View) -> None:
    """Segments run along the last axis."""
    if target.size == 0:
        return
    *lines, terms = operands[0].shape
    segments, execution, strides = target.shape[-1], call.execution, operands[0].strides
    side_by_side = (
        bool(lines) and lines[-1] >= FEWEST_LINES[execution] and abs(strides[-2]) < abs(strides[-1])
    )
    tiling = _ROW_TILING if side_by_side else _TILING[execution]

    def launch(kernel: Kernel, each_line: int, *args: Any) -> None:
        if side_by_side:
            call.launch(kernel, fold, *args, threads=(math.prod(lines[:-1]) * each_line, lines[-1]))
        else:
            call.launch(kernel, fold, *args, groups=math.prod(lines) * each_line, group_size=tiling.lanes)

    tile_bits = max(terms.bit_length() - _MOST_SLOT_BITS, _LEAST_TILE_BITS)
    slots = 0 if fold.serial else terms >> tile_bits
    totals = np.moveaxis(call.scratch((slots, *lines), fold.dtype), 0, -1)
    given = (tiling, tuple(operands), offsets)
    if slots:
        launch(kernels.fold_tiles, slots, *given, totals, tile_bits)
    args = (fold_of(fold.op, fold.dtype, kernels.total_or_tail), *given, target, totals, tile_bits)
    if side_by_side:
        launch(kernels.fold_segments_side_by_side, segments, *args)
        return
    batch = min(max(_BATCH_TERMS[execution] * segments // max(terms, 1), 1), _MOST_SEGMENTS[execution])
    if execution is SIMD_WORKERS:
        launch(kernels.fold_segments_in_turn, cdiv(segments, batch), *args, batch)
        return
    batch = tiling.lanes if fold.serial else batch
    tasks = math.prod(lines) * cdiv(segments, batch)
    groups = min(cdiv(tasks * tiling.lanes, _GPU_GROUP_SIZE), _MOST_GPU_GROUPS)
    call.launch(
        kernels.fold_segments_at_once, fold, *args, batch, tasks, groups=groups, group_size=_GPU_GROUP_SIZE
    )

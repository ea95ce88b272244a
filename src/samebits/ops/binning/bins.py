"""Counts and exact sums by bin."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.ops.binning import kernels
from samebits.ops.calls import Call
from samebits.ops.fold import folding, reductions
from samebits.ops.fold.exact import accumulate
from samebits.ops.replay import replayed
from samebits.runtime.array import is_array
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View, element_type

_F32, _F64, _I64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)
_BYTE_VALUES = 256
_SHARED_BYTES = 32 * 1024
_GROUP_SIZE = {SIMD_WORKERS: 1, SIMT_GROUPS: 512}
_GROUPS_PER_WORKER, _GPU_WAVES = 16, 2  # a wave is as many groups as fill the GPU
_MOST_COPIES = {SIMD_WORKERS: 4, SIMT_GROUPS: 32}
_GROUP_TERMS = (1 << 14, 1 << 30)  # enough to pay for clearing the counts, and too few to overflow them


@replayed
def scatter_add(index: Any, values: Any, size: int, out: Any = None, *, device: DeviceLike = None) -> Any:
    """Element i is the exact sum of the values whose index is i, rounded once. Integers wrap.

    `values` has the shape of `index`, or that and more axes, which the result keeps; or it is one number.

    >>> print(sb.ops.scatter_add(np.array([2, 0, 2]), np.array([1.5, 4.0, 2.0]), 3))
    [4.  0.  3.5]
    """
    call = Call("scatter_add", device, out, index=index, values=values)
    index, values = call.inputs
    size = call.integer("size", size, least=0)
    if values is None or (values.ndim and values.shape[: index.ndim] != index.shape):
        why = f"`index` has shape {index.shape}, but `values` has shape {getattr(values, 'shape', None)}"
        raise call.error(why, "pass one value, or one row of values, for each index")
    values = values if values.ndim else np.broadcast_to(values, index.shape, subok=True)
    row = values.shape[index.ndim :]
    index = call.reshaped(index, (index.size,))
    call.require_indices("index", index)
    result = call.result((size, *row), _I64 if values.dtype.kind == "b" else values.dtype)
    values = call.reshaped(values, (index.size, math.prod(row)) if row else index.shape)

    def add_to(cells: View) -> None:
        if row and index.size:
            call.launch(
                kernels.scatter_rows,
                index,
                values,
                cells.reshape(size, values.shape[1]),
                threads=values.shape,
            )
        else:
            _add_to_bins(call, kernels.checked_value, (index, cells), values, cells)

    accumulate(call, result, add_to)
    return call.finish(result)


@replayed
def bincount(
    x: Any, weights: Any = None, minlength: int = 0, *, out: Any = None, device: DeviceLike = None
) -> Any:
    """How often each value occurs, or the exact f64 or c128 sum of its weights. No value may be negative.

    >>> print(sb.ops.bincount(np.array([0, 3, 1, 3])))
    [1 1 0 2]
    """
    call = Call("bincount", device, out, x=x, weights=weights)
    x, weights = call.inputs
    x = call.copy_of(x, np.uint8) if x.dtype.kind == "b" else x
    call.require_indices("x", x)
    _check_weights(call, x, weights)
    size = call.integer("minlength", minlength, least=0)
    if x.dtype == np.uint8 and weights is None and size < _BYTE_VALUES:  # the counts themselves tell the size
        counts = call.repeat(bincount, x, None, _BYTE_VALUES)
        size = max(size, len(call.read(counts).astype(bool).tobytes().rstrip(b"\0")))
        if out is None:
            return call.finish(counts[:size])
        result = call.result((size,), _I64)
        call.copy(result, counts[:size])
        return call.finish(result)
    if x.size and (x.dtype.kind == "i" or size < 1 << 8 * x.itemsize):
        # Seen as unsigned, a negative value is the largest.
        unsigned = x.view(element_type(x.dtype).unsigned.dtype)
        most = call.read(call.repeat(reductions.max, unsigned)).view(x.dtype).item()
        if most < 0:
            raise call.error(f"`x` holds {most}, which is no bin", "pass values of 0 and more")
        size = max(size, most + 1)
    result = call.result((size,), _I64 if weights is None else np.result_type(_F64, weights.dtype))
    accumulate(call, result, lambda cells: _add_to_bins(call, kernels.own_value, (x,), weights, cells))
    return call.finish(result)


@replayed
def histogram(
    x: Any, bins: Any = 10, range: Any = None, *, weights: Any = None, device: DeviceLike = None
) -> tuple[Any, Any]:
    """The counts, or the exact sums of the weights, and the bins' edges, as `np.histogram` defines them.

    `bins` is a number of even bins over `range`, by default that of `x`; or else the edges.

    >>> print(*sb.ops.histogram(np.array([0.5, 1.0, 1.5, 4.0]), bins=2, range=(0, 4)))
    [3 1] [0. 2. 4.]
    """
    has_edges = (isinstance(bins, Sequence) and not isinstance(bins, str)) or (
        is_array(bins) and bins.ndim > 0
    )
    call = Call("histogram", device, x=x, weights=weights, bins=bins if has_edges else None)
    x, weights, given = call.inputs
    _check_weights(call, x, weights)
    call.require_order(x, given)
    x, weights = (each if each is None else call.reshaped(each, (each.size,)) for each in (x, weights))
    if not has_edges:
        edges = _even_edges(call, x, call.integer("bins", bins, least=1), range)
    elif given.ndim == 1 and len(given) > 1:
        edges = call.scratch(given.shape, given.dtype)
        call.launch(kernels.copy_edges, edges, given, threads=len(edges))
    else:
        raise call.error(
            f"`bins` has shape {given.shape}", "pass a number of bins, or at least two edges in a row"
        )
    compared = folding.fold_into("min", reductions.product_dtype(call, x.dtype, edges.dtype)).dtype
    bin_of = kernels.between_edges(compared, not has_edges)
    counts = call.scratch(
        len(edges) - 1, _I64 if weights is None or weights.dtype.kind == "b" else weights.dtype
    )
    accumulate(call, counts, lambda cells: _add_to_bins(call, bin_of, (x, edges), weights, cells))
    return call.finish(counts), call.finish(edges)


def _even_edges(call: Call, x: View, bins: int, wanted: Any) -> View:
    dtype = _F64 if x.dtype.kind in "biu" else x.dtype
    ends: tuple[Any, Any]
    if wanted is None and x.size:
        ends, working = (_extreme(call, "min", x), _extreme(call, "max", x)), _F64 if dtype == _F64 else _F32
    else:
        try:
            low, high = (0.0, 1.0) if wanted is None else map(float, wanted)
        except (TypeError, ValueError, OverflowError):
            low = high = math.nan
        if not -math.inf < low <= high < math.inf:
            raise call.error(
                f"range={reprlib.repr(wanted)} is not valid", "pass two finite numbers, the lower first"
            )
        ends, working = (low, high), _F64
    edges = call.scratch(bins + 1, dtype)
    call.launch(kernels.space_evenly, edges, *ends, working.type, threads=len(edges))
    return edges


def _extreme(call: Call, op: str, x: View) -> View:
    found = call.scratch(1, x.dtype)
    folding.reduce_into(call, folding.fold_into(op, x.dtype), (x,), (0,), found)
    return found


def _check_weights(call: Call, x: View, weights: View | None) -> None:
    if weights is not None and weights.shape != x.shape:
        why = f"`x` has shape {x.shape}, but `weights` has shape {weights.shape}"
        raise call.error(why, "pass one weight for each value")


def _add_to_bins(
    call: Call, bin_of: object, operands: tuple[View, ...], weights: View | None, cells: View
) -> None:
    terms, execution = len(operands[0]), call.execution
    room = min(_SHARED_BYTES, call.capabilities.fast_shared_bytes) // (
        4 if weights is None else cells.itemsize
    )
    if terms == 0:
        return
    if cells.dtype.kind not in "fc" and len(cells) > room and execution is SIMD_WORKERS:
        _add_in_rows(call, bin_of, operands, weights, cells)
        return
    if cells.dtype.kind in "fc" or len(cells) > room:
        call.launch(kernels.add_directly, bin_of, operands, weights, cells, threads=terms)
        return
    slots = next(most for most in (_BYTE_VALUES, 1024, room) if len(cells) <= most)
    is_plain = bin_of is kernels.own_value
    run = (
        (4 if is_plain else 1) if execution is SIMD_WORKERS else 16 // operands[0].itemsize if is_plain else 2
    )
    stretch = 2 * _GROUP_SIZE[execution] * run
    if execution is SIMD_WORKERS:
        groups = _GROUPS_PER_WORKER * call.capabilities.compute_units
    else:
        groups = _GPU_WAVES * call.capabilities.saturating_threads // _GROUP_SIZE[execution]
    turns = -(-min(max(terms // groups, _GROUP_TERMS[0]), _GROUP_TERMS[1]) // stretch)
    call.launch(
        kernels.add_privately_checked if bin_of is kernels.checked_value else kernels.add_privately,
        bin_of,
        slots,
        min(room // slots, _MOST_COPIES[execution]),
        run,
        operands,
        weights,
        cells,
        turns,
        groups=-(-terms // (turns * stretch)),
        group_size=_GROUP_SIZE[execution],
    )


def _add_in_rows(
    call: Call, bin_of: object, operands: tuple[View, ...], weights: View | None, cells: View
) -> None:
    """A CPU's atomics are slow, so each worker gets its own bins if they are small beside the input."""
    copies = max(min(call.capabilities.compute_units, operands[0].nbytes // (8 * cells.nbytes)), 1)
    rows = call.zeros((copies, len(cells)), cells.dtype) if copies > 1 else cells[None]
    call.launch(kernels.add_in_rows, bin_of, operands, weights, rows, groups=copies, group_size=1)
    if copies > 1:
        folding.reduce_into(call, folding.fold_into("sum", cells.dtype), (rows,), (0,), cells[None])

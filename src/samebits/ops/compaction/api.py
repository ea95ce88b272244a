"""`compress`, `nonzero` and `unique`. Each reads one number back from the device: its result's length."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.errors import BoundsError
from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.compaction.bitsets import pack_rows
from samebits.ops.compaction.kernels import bits, picking
from samebits.ops.fold.scans import scan_into
from samebits.ops.replay import replayed
from samebits.ops.rows import along, axis_last, resized, rows_of
from samebits.ops.sorting.api import sort
from samebits.ops.sorting.ordering import argsort_into, order_of
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View, as_bits, as_moved
from samebits.source import caller_span


def _marked_rows(call: Call, masks: View) -> tuple[View, View]:
    """Each row as a bit set, and the number of its set bits up to the end of each stretch."""
    rows, length = masks.shape
    words = call.scratch((rows, cdiv(length, bits.WORD_BITS)), np.uint32)
    ends = call.scratch((rows, cdiv(length, bits.STRETCH)), np.int64)
    pack_rows(call, masks, words, ends)
    if ends.shape[1] > 1:
        scan_into(call, ends, ends, "sum", axis=1)
    return words, ends


@replayed
def _marked(mask: Any, device: DeviceLike) -> tuple[Any, Any]:
    call = Call("compress", device, mask=mask)
    words, ends = _marked_rows(call, call.inputs[0][None])
    return call.finish(words), call.finish(ends)


def _compact(call: Call, words: View, ends: View, source: View | None, target: View) -> None:
    by_words = call.execution is SIMD_WORKERS
    kernel, size = (bits.compact_by_words, 1) if by_words else (bits.compact_by_bits, bits.WORD_BITS)
    call.launch(kernel, words, ends, source, target, groups=ends.shape, group_size=(1, size))


def true_positions(masks: Any, positions: Any, counts: Any, device: DeviceLike) -> None:
    """Start each line of `positions` with those at which that of `masks` is true. It reads nothing back."""
    call = Call("nonzero", device, masks=masks, positions=positions, counts=counts)
    masks, positions, counts = call.inputs
    if not masks.size:
        call.fill(counts, 0)
        return
    words, ends = _marked_rows(call, rows_of(call, masks, masks.ndim - 1))
    _compact(call, words, ends, None, positions.reshape(-1, masks.shape[-1]))
    call.copy(counts.reshape(-1), ends[:, -1])


class _Selection:
    """The elements of a vector that are not zero."""

    def __init__(self, call: Call, mask: View) -> None:
        self._call = call
        self.count = 0
        if mask.size:
            self._words, self._ends = call.repeat(_marked, mask)
            self.count = call.read(self._ends[0, -1:]).item()

    def positions(self) -> View:
        positions = self._call.scratch(self.count, np.int64)
        self._write(None, positions)
        return positions

    def pick(self, x: View, target: View, axis: int) -> None:
        if x.ndim == 1:
            self._write(as_moved(x), as_moved(target))
        elif target.size:
            _take(self._call, x, self.positions(), target, axis)

    def _write(self, source: View | None, target: View) -> None:
        if self.count:
            _compact(self._call, self._words, self._ends, source, target[None])


def _take(call: Call, x: View, positions: View, target: View, axis: int) -> View:
    """Fill the contiguous `target` with the slices of `x` at `positions`, and give it back."""
    if target.size:
        shape = prod(x.shape[:axis]), -1, prod(x.shape[axis + 1 :])
        source, slices = as_moved(call.reshaped(x, shape)), as_moved(target).reshape(shape)
        call.launch(picking.take, source, positions, slices, threads=slices.shape)
    return target


def _taken(call: Call, x: View, positions: View, axis: int = 0) -> View:
    return _take(call, x, positions, call.scratch(resized(x, axis, len(positions)), x.dtype), axis)


def compress(
    mask: Any, x: Any, axis: int | None = None, out: Any = None, *, device: DeviceLike = None
) -> Any:
    """The slices of `x` along `axis` for which `mask` is not zero, in order.

    Without an axis `x` is flattened, and `mask` may have its shape.

    >>> x = np.array([4, -1, 7, -2])
    >>> print(sb.ops.compress(x > 0, x))
    [4 7]
    """
    call = Call("compress", device, out, mask=mask, x=x)
    mask, x = call.inputs
    if x is None:
        raise call.error("`x` is None", "pass an array")
    if axis is None and mask.shape == x.shape:
        mask = call.reshaped(mask, (mask.size,))
    if mask.ndim != 1:
        why = f"`mask` has shape {mask.shape}, and `x` has shape {x.shape}"
        raise call.error(why, "pass a vector as the mask, or one of the shape of `x` and no axis")
    x, axis = along(call, x, axis)
    length = x.shape[axis]
    if len(mask) > length and _Selection(call, mask[length:]).count:
        why = f"sb.ops.compress: `mask` selects an element past the {length} that `x` has"
        raise BoundsError(why, caller_span(), "pass a mask that is no longer than the axis")
    selection = _Selection(call, mask[:length])
    result = call.result(resized(x, axis, selection.count), x.dtype)
    selection.pick(x, result, axis)
    return call.finish(result)


def nonzero(x: Any, *, device: DeviceLike = None) -> tuple[Any, ...]:
    """The indices of the elements that are not zero, in C order: one i64 vector for each axis.

    >>> rows, columns = sb.ops.nonzero(np.array([[0, 5, 0], [7, 0, 9]]))
    >>> print(rows, columns)
    [0 1 1] [1 0 2]
    """
    call = Call("nonzero", device, x=x)
    (x,) = call.inputs
    if not x.ndim:
        raise call.error("`x` has no axes", "pass `x.reshape(1)`")
    flat = _Selection(call, call.reshaped(x, (x.size,))).positions()
    if x.ndim == 1:
        return (call.finish(flat),)
    indices = call.scratch((x.ndim, len(flat)), np.int64)
    call.launch(picking.unravel, flat, x.shape, indices, threads=len(flat))
    return tuple(call.finish(indices[axis]) for axis in range(x.ndim))


def unique(
    x: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    device: DeviceLike = None,
) -> Any:
    """The distinct values, or slices along `axis`, in order. Each has the bits of its first occurrence.

    >>> values, counts = sb.ops.unique(np.array([7, 3, 7, 7, 5]), return_counts=True)
    >>> print(values, counts)
    [3 5 7] [1 1 3]
    """
    call = Call("unique", device, x=x)
    call.require_order(*call.inputs)
    inverse_shape = call.inputs[0].shape if axis is None else (-1,)
    x, axis = along(call, call.inputs[0], axis)
    length, order = x.shape[axis], order_of(x.dtype)
    items = call.reshaped(axis_last(x, axis), (prod(resized(x, axis, 1)), length))
    if return_index or return_inverse or x.ndim > 1:
        positions = _lexical_order(call, items)
        in_order = _taken(call, items, positions, axis=1)
    else:
        in_order = call.repeat(sort, items)
    is_first = call.scratch(length, np.uint8)
    # As in NumPy, slices that hold a NaN are never equal.
    nans_differ = not equal_nan or x.ndim > 1
    call.launch(picking.mark_firsts, as_bits(in_order), is_first, order, nans_differ, threads=length)
    firsts = _Selection(call, is_first)

    results = [call.scratch(resized(x, axis, firsts.count), x.dtype)]
    if return_index or x.ndim > 1:
        index = call.scratch(firsts.count, np.int64)
        firsts.pick(positions, index, 0)
        _take(call, x, index, results[0], axis)
        results += [index] if return_index else []
    else:
        firsts.pick(in_order[0], results[0], 0)
    if return_inverse:
        runs, inverse = call.scratch(length, np.int64), call.scratch(length, np.int64)
        scan_into(call, is_first, runs, "sum", axis=0)
        call.launch(picking.number_runs, runs, positions, inverse, threads=length)
        results.append(inverse.reshape(inverse_shape))
    if return_counts:
        results.append(call.scratch(firsts.count, np.int64))
        call.launch(picking.run_lengths, firsts.positions(), length, results[-1], threads=firsts.count)
    return tuple(map(call.finish, results)) if len(results) > 1 else call.finish(results[0])


def _lexical_order(call: Call, items: View) -> View:
    """The positions that sort the columns, by one stable sort for each row from the last to the first."""
    length, order = items.shape[1], order_of(items.dtype)

    def order_by(keys: View) -> View:
        step = call.scratch(length, np.int64)
        argsort_into(call, keys, step, order)
        return step

    positions = order_by(items[-1] if len(items) else call.zeros(length, items.dtype))
    for part in reversed(range(len(items) - 1)):
        positions = _taken(call, positions, order_by(_taken(call, items[part], positions)))
    return positions

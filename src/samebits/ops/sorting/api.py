"""`sort`, `argsort`, `top_k` and `searchsorted`. In their order NaN comes last, and the zeros are equal."""

from __future__ import annotations

from math import isqrt, prod
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.replay import replayed
from samebits.ops.rows import along, resized, rows_of
from samebits.ops.sorting.kernels import top_k as blocked
from samebits.ops.sorting.kernels.keys import Order
from samebits.ops.sorting.kernels.search import search
from samebits.ops.sorting.ordering import argsort_into, order_of, sort_into
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View, as_bits, element_type

KINDS = (None, "stable", "mergesort", "quicksort", "heapsort")
# Below these sizes, a whole argsort costs less than the launches that would shorten it.
_LEAST_BLOCKED_ROW = 256
_LEAST_BLOCKED = {SIMD_WORKERS: 1 << 11, SIMT_GROUPS: 1 << 17}


@replayed
def sort(
    x: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    out: Any = None,
    device: DeviceLike = None,
) -> Any:
    """A sorted copy, whose values keep their bits. It is stable whatever `kind` and `stable` say.

    >>> print(sb.ops.sort(np.array([3.0, np.nan, 1.0, 2.0])))
    [ 1.  2.  3. nan]
    """
    call = Call("sort", device, out, x=x)
    call.choice("kind", kind, KINDS)
    call.require_order(*call.inputs)
    x, axis = along(call, call.inputs[0], axis)
    result = call.result(x.shape, x.dtype)
    sort_into(call, x, result, axis)
    return call.finish(result)


@replayed
def argsort(
    x: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    out: Any = None,
    device: DeviceLike = None,
) -> Any:
    """The i64 indices that sort `x`. Equal elements stay in order, whatever `kind` and `stable` say.

    >>> print(sb.ops.argsort(np.array([30, 10, 30, 20])))
    [1 3 0 2]
    """
    call = Call("argsort", device, out, x=x)
    call.choice("kind", kind, KINDS)
    call.require_order(*call.inputs)
    x, axis = along(call, call.inputs[0] if call.inputs[0].ndim else call.inputs[0][None], axis)
    result = call.result(x.shape, np.int64)
    argsort_into(call, x, result, order_of(x.dtype), axis)
    return call.finish(result)


@replayed
def top_k(
    x: Any, k: int, axis: int | None = -1, *, largest: bool = True, device: DeviceLike = None
) -> tuple[Any, Any]:
    """The `k` largest or smallest values, best first, and their indices. Ties go to the lowest index.

    >>> values, indices = sb.ops.top_k(np.array([5, 9, 1, 9, 7]), 3)
    >>> print(values, indices)
    [9 9 7] [1 3 4]
    """
    call = Call("top_k", device, x=x)
    call.require_order(*call.inputs)
    x, axis = along(call, call.inputs[0], axis)
    k = call.integer("k", k, least=0)
    if k > x.shape[axis]:
        raise call.error(f"k={k} is more than the {x.shape[axis]} elements there are", "pass a smaller k")
    values, indices = (call.scratch(resized(x, axis, k), dtype) for dtype in (x.dtype, np.int64))
    if values.size:
        words, shape = as_bits(rows_of(call, x, axis)), (prod(x.shape[:axis]), k, prod(x.shape[axis + 1 :]))
        positions = _first_positions(call, words, k, order_of(x.dtype, descending=bool(largest)))
        targets = as_bits(values).reshape(shape), indices.reshape(shape)
        call.launch(blocked.take_from_rows, words, positions, *targets, threads=shape)
    return call.finish(values), call.finish(indices)


def _first_positions(call: Call, words: View, k: int, order: Order) -> View:
    """The first `k` columns of an argsort.

    Rank a row's blocks by their first elements. Any element outside the first `k` blocks has `k` before it.
    """
    rows, length = words.shape
    block = isqrt(length // k)
    is_long = 2 * block > blocked.LONG_BLOCK
    block = blocked.LONG_BLOCK * cdiv(block, blocked.LONG_BLOCK) if is_long else block
    if block < 4 or length < _LEAST_BLOCKED_ROW or words.size < _LEAST_BLOCKED[call.execution]:
        positions = call.scratch(words.shape, np.int64)
        argsort_into(call, words, positions, order)
        return positions[:, :k]
    ascending = order_of(words.dtype)
    least = call.scratch((rows, cdiv(length, block)), words.dtype)
    arguments = words, least, order, block
    if is_long:
        call.launch(blocked.least_of_long_blocks, *arguments, groups=least.shape, group_size=(1, 32))
    else:
        call.launch(blocked.least_of_short_blocks, *arguments, threads=least.shape)
    blocks, positions = call.scratch((rows, k), np.int64), call.scratch((rows, k), np.int64)
    sort_into(call, _first_positions(call, least, k, ascending), blocks)
    keys = call.scratch((rows, k, block), words.dtype)
    call.launch(blocked.keys_of_blocks, words, blocks, keys, order, threads=keys.shape)
    places = _first_positions(call, keys.reshape(rows, -1), k, ascending)
    call.launch(blocked.positions_in_rows, places, blocks, positions, block, threads=positions.shape)
    return positions


@replayed
def searchsorted(
    a: Any, v: Any, side: str = "left", sorter: Any = None, *, out: Any = None, device: DeviceLike = None
) -> Any:
    """For each of `v`, the first or last place in the sorted `a` where it could go.

    >>> a, v = np.array([10, 20, 20, 30]), np.array([20, 25])
    >>> print(sb.ops.searchsorted(a, v), sb.ops.searchsorted(a, v, "right"))
    [1 3] [3 3]
    """
    call = Call("searchsorted", device, out, a=a, v=v, sorter=sorter)
    a, v, sorter = call.inputs
    call.require_order(a, v)
    is_right = call.choice("side", side, ("left", "right")) == "right"
    if v is None:
        raise call.error("`v` is None", "pass an array or a number")
    if a.ndim != 1:
        raise call.error(f"`a` has {a.ndim} axes", "pass a sorted vector")
    if sorter is not None and (sorter.shape != a.shape or sorter.dtype.kind not in "iu"):
        why = f"`sorter` is {sorter.dtype} of shape {sorter.shape}"
        raise call.error(why, f"pass the {len(a)} integers that sort `a`")
    result = call.result(v.shape, np.int64)
    arguments = a, sorter, call.reshaped(v, (v.size,)), result.reshape(-1), is_right, _common_float(a, v)
    call.launch(search, *arguments, threads=v.size)
    return call.finish(result)


def _common_float(a: View, b: View) -> type | None:
    """The type in which NumPy compares them, or None for integers, which kernels compare exactly."""
    floats = [element_type(x.dtype).is_float for x in (a, b)]
    if not any(floats):
        return None
    fit_f32 = (x.itemsize <= (4 if is_float else 2) for x, is_float in zip((a, b), floats, strict=True))
    return np.float32 if all(fit_f32) else np.float64

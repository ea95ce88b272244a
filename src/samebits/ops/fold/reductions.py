"""Reductions along any axes. Floats combine by the tree of adjacent pairs, unless `order="serial"`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.ops.calls import Call
from samebits.ops.fold import folding
from samebits.ops.fold.kernels import readers
from samebits.ops.fold.kernels.folds import Fold, element
from samebits.ops.fold.lines import Shape
from samebits.ops.options import OptionChecks
from samebits.ops.replay import replayed
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View, element_type

Axes = int | Sequence[int] | None

_BOOL, _I32, _I64 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.int64)


@replayed
def sum(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """The sum, which is +0 if there are no elements.

    >>> print(sb.ops.sum(np.array([[1, 2], [3, 4]]), axis=1))
    [3 7]
    """
    return _reduce(Call("sum", device, out, x=x), "sum", axis, keepdims, order, dtype)


@replayed
def prod(
    x: Any,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """The product, which is 1 if there are no elements.

    >>> print(sb.ops.prod(np.array([[1, 2], [3, 4]]), axis=0))
    [3 8]
    """
    return _reduce(Call("prod", device, out, x=x), "prod", axis, keepdims, order, dtype)


@replayed
def min(
    x: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """The least element. NaN wins, and -0 is below +0.

    >>> print(sb.ops.min(np.array([0.0, -0.0, 2.0])))
    -0.0
    """
    return _reduce(Call("min", device, out, x=x), "min", axis, keepdims, order)


@replayed
def max(
    x: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """The greatest element. NaN wins, and +0 is above -0.

    >>> print(sb.ops.max(np.array([[1.0, 5.0], [np.nan, 2.0]]), axis=1))
    [ 5. nan]
    """
    return _reduce(Call("max", device, out, x=x), "max", axis, keepdims, order)


@replayed
def any(
    x: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """Whether some element is not zero.

    >>> print(sb.ops.any(np.array([[0, 2], [0, 0]]), axis=1))
    [ True False]
    """
    return _reduce(Call("any", device, out, x=x), "or", axis, keepdims, order, _BOOL)


@replayed
def all(
    x: Any,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """Whether no element is zero.

    >>> print(sb.ops.all(np.array([[1, 2], [3, 0]]), axis=1))
    [ True False]
    """
    return _reduce(Call("all", device, out, x=x), "and", axis, keepdims, order, _BOOL)


@replayed
def count_nonzero(
    x: Any,
    axis: Axes = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """How many elements are not zero.

    >>> print(sb.ops.count_nonzero(np.array([[0, 5, 2], [0, 0, 1]]), axis=1))
    [2 1]
    """
    call = Call("count_nonzero", device, out, x=x)
    fold = folding.checked_fold(call, "sum", _I64, order, readers.is_nonzero)
    return _run(call, fold, call.inputs, call.axes(axis, call.inputs[0].ndim), keepdims, _I64)


@replayed
def argmin(
    x: Any,
    axis: Axes = None,
    out: Any = None,
    *,
    keepdims: bool = False,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """The position of the first NaN, or else of the first least element. Zeros are equal.

    >>> print(sb.ops.argmin(np.array([3.0, 0.0, -0.0])))
    1
    """
    return _find_best(Call("argmin", device, out, x=x), axis, keepdims, order, largest=False)


@replayed
def argmax(
    x: Any,
    axis: Axes = None,
    out: Any = None,
    *,
    keepdims: bool = False,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """The position of the first NaN, or else of the first greatest element. Zeros are equal.

    >>> print(sb.ops.argmax(np.array([3.0, 7.0, 7.0])), sb.ops.argmax(np.array([3.0, 7.0, np.nan])))
    1 2
    """
    return _find_best(Call("argmax", device, out, x=x), axis, keepdims, order, largest=True)


@replayed
def dot(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """The sum of rounded products, over the axes that `np.dot` pairs.

    With `axis`, the arrays are broadcast against each other and summed along it instead.

    >>> print(sb.ops.dot(np.array([1.0, 2.0, 3.0]), np.array([100.0, 10.0, 1.0])))
    123.0
    """
    call = Call("dot", device, out, a=a, b=b)
    a, b = call.inputs
    if b is None:
        raise call.error("`b` is None", "pass an array")
    dtype = product_dtype(call, a.dtype, b.dtype)
    running = folding.fold_into("sum", dtype).dtype
    fold = folding.checked_fold(call, "sum", dtype, order, readers.product_in(running))
    operands, axes = paired(call, a, b, axis)
    return _run(call, fold, operands, axes, keepdims, dtype)


def paired(call: OptionChecks, a: Any, b: Any, axis: Axes) -> tuple[tuple[Any, Any], Shape]:
    """The operands of `dot` with one shape, and the axes along which their products are summed."""
    mismatch = f"the shapes {a.shape} and {b.shape} do not match"
    if axis is None and a.ndim and b.ndim:
        (a, b), axis = turned_for_dot(a, b), -1
        if a.shape[-1] != b.shape[-1]:
            raise call.error(
                mismatch, "the last axis of `a` must be as long as the only or last but one of `b`"
            )
    if a.shape != b.shape:
        try:
            shape = np.broadcast_shapes(a.shape, b.shape)
        except ValueError:
            raise call.error(mismatch, "with axis=, pass arrays that broadcast together") from None
        a, b = (np.broadcast_to(each, shape, subok=True) for each in (a, b))
    return (a, b), call.axes(() if axis is None else axis, a.ndim)


def turned_for_dot(a: View, b: View) -> tuple[View, View]:
    """Views that broadcast against each other, with the axes that `np.dot` pairs last."""
    if not a.ndim or b.ndim < 2:
        return a, b
    return a[(..., *(None,) * (b.ndim - 1), slice(None))], b.swapaxes(-1, -2)


def product_dtype(call: OptionChecks, first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    try:
        dtype = np.promote_types(first, second)
    except TypeError:
        raise call.error(f"{first} and {second} have no common type", "cast one with `.astype`") from None
    element_type(dtype)
    return dtype


def reduced(call: Call, shape: Shape, axes: Shape, keepdims: bool, dtype: np.dtype[Any]) -> tuple[View, View]:
    """A reduction's result, and a view of it that keeps the axes."""
    kept = tuple([1 if axis in axes else extent for axis, extent in enumerate(shape)])
    dropped = kept if keepdims else tuple([extent for axis, extent in enumerate(shape) if axis not in axes])
    result = call.result(dropped, dtype)
    return result, result.reshape(kept)


def _reduce(call: Call, op: str, axis: Axes, keepdims: bool, order: str, dtype: Any = None) -> Any:
    (x,) = call.inputs
    axes = call.axes(axis, x.ndim)
    if op in ("min", "max"):
        refuse_empty(call, x.shape, axes)
    dtype = folding.result_dtype(op, x.dtype, dtype)
    fold = folding.checked_fold(call, op, dtype, order, readers.is_nonzero if dtype.kind == "b" else element)
    return _run(call, fold, (x,), axes, keepdims, dtype)


def _run(
    call: Call, fold: Fold, operands: Sequence[View], axes: Shape, keepdims: bool, dtype: np.dtype[Any]
) -> Any:
    result, target = reduced(call, operands[0].shape, axes, keepdims, dtype)
    folding.reduce_into(call, fold, operands, axes, target)
    return call.finish(result)


def _find_best(call: Call, axis: Axes, keepdims: bool, order: str, *, largest: bool) -> Any:
    (x,) = call.inputs
    axes = call.axes(axis, x.ndim)
    refuse_empty(call, x.shape, axes)
    call.require_order(x.dtype)
    result, target = reduced(call, x.shape, axes, keepdims, _I64)
    ranks = _I64 if x.itemsize == 8 else _I32
    fold = folding.checked_fold(call, "min", ranks, order, readers.ranking(x.dtype, largest))
    folding.find_into(call, fold, x, axes, target)
    return call.finish(result)


def refuse_empty(call: Call, shape: Shape, axes: Shape) -> None:
    if 0 in shape and 0 in [shape[axis] for axis in axes]:
        why = f"an array of shape {shape} has no element to choose along axes {axes}"
        raise call.error(why, "test for an empty array first")

"""An array as a set of lines along one axis, for primitives whose kernels take rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samebits.ops.calls import Call
from samebits.runtime.views import View


def along(call: Call, x: View, axis: Any) -> tuple[View, int]:
    """The array and its checked axis. An axis of None flattens it."""
    return (call.reshaped(x, (x.size,)), 0) if axis is None else (x, call.axis(axis, x.ndim))


def axis_last(x: View, axis: int) -> View:
    return x if axis == x.ndim - 1 else x.transpose(*range(axis), *range(axis + 1, x.ndim), axis)


def rows_of(call: Call, x: View, axis: int) -> View:
    """A row for each line of an array that is not empty: a view where the strides allow one."""
    return call.reshaped(axis_last(x, axis), (-1, x.shape[axis]))


def resized(x: View, axis: int, extent: int) -> tuple[int, ...]:
    return (*x.shape[:axis], extent, *x.shape[axis + 1 :])


def by_rows(
    call: Call, convert: Callable[[Call, View, View], None], x: View, result: View, axis: int
) -> None:
    """Fill each line of `result` from that of `x`. `convert` gets them as rows, the result's contiguous."""
    if not result.size:
        return
    wanted = axis_last(result, axis)
    target = wanted if wanted.flags.c_contiguous else call.scratch(wanted.shape, wanted.dtype)
    convert(call, rows_of(call, x, axis), target.reshape(-1, result.shape[axis]))
    if target is not wanted:
        call.copy(wanted, target)

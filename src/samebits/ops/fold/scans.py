"""Running totals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samebits.ops.calls import Call, FusedArray
from samebits.ops.fold import folding
from samebits.ops.fold.kernels.folds import OPS, element
from samebits.ops.fold.kernels.readers import is_nonzero, of_fused
from samebits.ops.fold.lines import Lines, lies_side_by_side
from samebits.ops.replay import replayed
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View


@replayed
def cumsum(
    x: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    *,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """Element i is `sum(x[:i + 1])`, to the bit. Without an axis, `x` is flattened.

    >>> print(sb.ops.cumsum(np.array([1, 2, 3, 4])))
    [ 1  3  6 10]
    """
    return _scan(Call("cumsum", device, out, x=x), "sum", axis, dtype, order, False, False)


@replayed
def scan(
    x: Any,
    op: str = "sum",
    axis: int | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    *,
    dtype: Any = None,
    out: Any = None,
    order: str = "tree",
    device: DeviceLike = None,
) -> Any:
    """Element i combines `x[:i + 1]`, or `x[:i]` if `exclusive`. Without an axis, `x` is flattened.

    `op` is "sum", "prod", "min", "max", "and", "or" or "xor". `reverse` flips `x`, scans, and flips back.

    >>> print(sb.ops.scan(np.array([3, 1, 4, 1, 5]), "max"))
    [3 3 4 4 5]
    """
    return _scan(Call("scan", device, out, x=x), op, axis, dtype, order, bool(exclusive), bool(reverse))


def _scan(call: Call, op: str, axis: Any, dtype: Any, order: str, exclusive: bool, reverse: bool) -> Any:
    (x,) = call.inputs
    dtype = folding.result_dtype(call.choice("op", op, OPS), x.dtype, dtype)
    fold = folding.checked_fold(call, op, dtype, order, is_nonzero if dtype.kind == "b" else element)
    x = x if x.ndim else x[None]
    axes = call.axes(None, x.ndim) if axis is None else (call.axis(axis, x.ndim),)
    result = call.result((x.size,) if axis is None else x.shape, dtype)
    target = result.reshape(x.shape)
    if axis is None and x.ndim > 1 and not x.flags.c_contiguous and np.can_cast(x.dtype, dtype):
        call.copy(target, x)  # one pass through awkward strides instead of two
        x = target
    if reverse:
        x, target = np.flip(x, axes), np.flip(target, axes)
    folding.scan_into(call, fold, (x,), axes, target, exclusive=exclusive)
    return call.finish(result)


def scan_into(
    call: Call, source: View, target: View, op: str, *, axis: int = 0, exclusive: bool = False
) -> None:
    """For other primitives: scan in the type of `target`, which may be `source` itself."""
    fold = folding.fold_into(op, target.dtype)
    folding.scan_into(call, fold, (source,), (axis % source.ndim,), target, exclusive=exclusive)


def scan_fused(
    call: Call, x: FusedArray, target: View, op: str, axis: int, exclusive: bool, order: str
) -> None:
    """Scan what a reader computes. It has one or two axes longer than 1, of which `axis` is one."""
    is_turned = math.prod(x.shape[axis:]) > x.shape[axis]
    target = target.squeeze().T if is_turned else target.squeeze()
    *kept, length = target.shape
    side_by_side = bool(kept) and lies_side_by_side(call.execution, kept[0], length, *target.strides)
    lines = Lines(tuple(range(target.ndim)), tuple(kept), (length,), length, side_by_side)
    fold = folding.fold_into(op, target.dtype, of_fused(x.function, is_turned), order == "serial")
    folding.scan_lines(call, fold, (target, *x.operands), target, lines, exclusive)

"""Linear lookups in tables of one and two axes."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from samebits.errors import BoundsError, LaunchError
from samebits.science.arguments import float_type, numeric
from samebits.source import caller_span
from samebits.tracing import require, take
from samebits.tracing.core.tracer import lift


@numeric(3, lambda x, xs, *rest: (lift(xs)[0],))
def interp(x: Any, xs: Any, table: Any, edge: str = "clamp") -> Any:
    """`table`, which is given at the points `xs`, along straight lines at `x`.

    Outside the axis, `edge="clamp"` moves x to the nearer end, and `edge="raise"` faults.

    >>> xs, table = np.array([0.0, 1.0, 3.0]), np.array([10.0, 20.0, 40.0])
    >>> print(sb.interp(np.array([0.5, 2.0, 9.0]), xs, table))
    [15. 30. 40.]
    """
    _check_shapes("interp", table, edge, xs=xs)
    dtype = float_type(x, xs, table)
    i, weight = _locate("interp", "x", x, xs, edge, dtype)
    table = table.astype(dtype)
    return _between(take(table, i, "clamp"), take(table, i + 1, "clamp"), weight)


@numeric(5, lambda x, y, xs, ys, *rest: (lift(xs)[0], lift(ys)[0]))
def interp2(x: Any, y: Any, xs: Any, ys: Any, table: Any, edge: str = "clamp") -> Any:
    """As `interp`, along x and then along y, where `table[i, j]` is the value at `xs[i]`, `ys[j]`.

    >>> axis, table = np.array([0.0, 1.0]), np.array([[0.0, 4.0], [10.0, 14.0]])
    >>> print(sb.interp2(0.5, 0.25, axis, axis, table))
    6.0
    """
    _check_shapes("interp2", table, edge, xs=xs, ys=ys)
    try:
        np.broadcast_shapes(x.shape, y.shape)
    except ValueError:
        why = f"sb.interp2: `x` and `y` have the shapes {x.shape} and {y.shape}"
        raise LaunchError(why, caller_span(), "for a grid of points, pass x[:, None] and y") from None
    dtype = float_type(x, y, xs, ys, table)
    i, x_weight = _locate("interp2", "x", x, xs, edge, dtype)
    j, y_weight = _locate("interp2", "y", y, ys, edge, dtype)
    table = table.astype(dtype)
    low, high = (
        _between(take(table, (i, column), "clamp"), take(table, (i + 1, column), "clamp"), x_weight)
        for column in (j, j + 1)
    )
    return _between(low, high, y_weight)


def _between(low: Any, high: Any, weight: Any) -> Any:
    return low + weight * (high - low)


def _check_shapes(function: str, table: Any, edge: str, **axes: Any) -> None:
    def error(why: str, fix: str) -> LaunchError:
        return LaunchError(f"sb.{function}: {why}", caller_span(), fix)

    if edge not in ("clamp", "raise"):
        raise error(f"edge={reprlib.repr(edge)} is not known", 'pass "clamp" or "raise"')
    for name, axis in axes.items():
        if axis.ndim != 1 or len(axis) < 2:
            raise error(f"`{name}` has the shape {axis.shape}", "pass a 1-D axis of two points or more")
    wanted = tuple(map(len, axes.values()))
    if table.shape != wanted:
        why = f"the table has the shape {table.shape}, and its axes need {wanted}"
        raise error(why, f"give one value for each point of {' and '.join(axes)}, in that order")


def _locate(function: str, name: str, x: Any, axis: Any, edge: str, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The interval that holds each x, and how far along it x is."""
    x, axis = x.astype(dtype), axis.astype(dtype)
    widths = axis[1:] - axis[:-1]
    why = f"sb.{function}: `{name}s` must strictly increase, but it steps by {{value}}{{element}}"
    fix = "sort the axis and the table with it, and leave out repeated and infinite points"
    widths = require((widths > 0) & (widths < np.inf), why, fix, widths)
    if edge == "raise":
        why = f"sb.{function}: `{name}` is {{value}}{{element}}, which is outside `{name}s`"
        is_inside = (axis[0] <= x) & (x <= axis[-1])
        x = require(is_inside, why, 'extend the table, or pass edge="clamp"', x, BoundsError)
    else:
        clamped = np.minimum(np.maximum(x, axis[0]), axis[-1])
        # At an end, the derivative is the slope inside, as that of `np.interp` is.
        x = clamped._with_derivative_of(np.where((x < axis[0]) | (x > axis[-1]), clamped, x))

    # A bisection with no branch and a fixed depth, so that it fuses with the work around it.
    i, candidates = np.zeros_like(x, np.int64), len(axis) - 1
    while candidates > 1:
        half = candidates // 2
        i = np.where(take(axis, i + half, "clamp") <= x, i + half, i)
        candidates -= half
    return i, (x - take(axis, i, "clamp")) / take(widths, i, "clamp")

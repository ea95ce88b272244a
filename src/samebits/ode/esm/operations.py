"""What each operation computes, on traced f64 numbers or vectors. Truth values are 1.0 and 0.0."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits import calendar
from samebits.science.tables import interp, interp2

_LONG, _LOOKUP = 8, 60  # the code of a math function and of a lookup, beside that of an addition


class Operation(NamedTuple):
    """`compute` takes `arity` arguments, and then its tables, or its exponent."""

    compute: Callable[..., Any]
    arity: int
    size: int = 1  # of its code


def _truth(test: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: test(*args).astype(np.float64)


def _date(field: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """NaN where the calendar would fault, which may be in a trial step or on the unused side of a test."""

    def compute(seconds: Any) -> Any:
        is_date = abs(seconds) < 2.0**53
        return np.where(is_date, field(np.where(is_date, seconds, 0.0)).astype(np.float64), np.nan)

    return compute


def _linear(x: Any, values: Any, axis: Any) -> Any:
    return np.where(x >= axis[-1], values[-1], interp(x, axis, values))  # the last blend may round


def _bilinear(x: Any, y: Any, values: Any, xs: Any, ys: Any) -> Any:
    return interp2(x, y, xs, ys, values)


def _position(x: Any, points: Any) -> Any:
    return np.searchsorted(points, x).astype(np.float64) + 1


_COMPARISONS = {
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
}
_CIRCULAR = "sin cos tan sinh cosh tanh".split()

# By their names in a file.
OPS = {
    "+": Operation(np.add, 2),
    "-": Operation(np.subtract, 2),
    "*": Operation(np.multiply, 2),
    "/": Operation(np.divide, 2),
    "^": Operation(np.power, 2, 2 * _LONG),
    "neg": Operation(np.negative, 1),
    "min": Operation(np.minimum, 2),
    "max": Operation(np.maximum, 2),
    "atan2": Operation(np.arctan2, 2, _LONG),
    **{name: Operation(getattr(np, name), 1) for name in ("sqrt", "abs", "sign", "floor", "ceil")},
    **{name: Operation(getattr(np, name), 1, _LONG) for name in ("exp", "log", "log10", *_CIRCULAR)},
    **{f"a{name}": Operation(getattr(np, f"arc{name}"), 1, _LONG) for name in _CIRCULAR},
    **{name: Operation(_truth(test), 2) for name, test in _COMPARISONS.items()},
    "and": Operation(_truth(np.logical_and), 2),
    "or": Operation(_truth(np.logical_or), 2),
    "not": Operation(_truth(np.logical_not), 1),
    "ifelse": Operation(lambda test, yes, no: np.where(test != 0, yes, no), 3),
}

# These take one point. Their tables are the term's data, and do not count as arguments.
LOOKUPS = {
    "interp.linear": Operation(_linear, 1, _LOOKUP),
    "interp.bilinear": Operation(_bilinear, 2, 2 * _LOOKUP),
    "interp.searchsorted": Operation(_position, 1, _LOOKUP),
}

# Those that a file calls by "fn".
FUNCTIONS = LOOKUPS | {
    f"datetime.{name}": Operation(_date(getattr(calendar, name)), 1, _LONG) for name in calendar.__all__
}

# `evaluation` itself works out "product" and "sum", which have any number of arguments.
OPERATIONS = OPS | FUNCTIONS | {"whole power": Operation(operator.pow, 1)}

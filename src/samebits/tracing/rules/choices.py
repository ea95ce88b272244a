"""Choosing each element among several arrays, bounds or functions."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from samebits.ir.types import F32, I64
from samebits.tracing.core.registry import call, rule
from samebits.tracing.core.selection import Selection, array_or_selection
from samebits.tracing.core.state import builder, element_type
from samebits.tracing.core.tracer import WEAK, ArrayLike, Operand, Out, Tracer, lift
from samebits.tracing.rules.arrays.creation import array, asarray, full_like
from samebits.tracing.rules.arrays.taking import edge_of
from samebits.tracing.rules.checks import whole_numbers
from samebits.tracing.rules.elementwise import (
    NO_VALUE,
    apply,
    choose,
    deliver,
    is_python_number,
    of_each_part,
    operand,
    promoted_as,
    result_type,
)


@rule(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs as many choices as conditions, and at least one")
    conditions, choices = list(map(array_or_selection, condlist)), list(map(array_or_selection, choicelist))
    if any(condition.dtype != bool for condition in conditions):
        raise TypeError("the conditions of np.select must be bools")
    default = array_or_selection(default)
    chosen = default.astype(result_type(*choices, default))
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        chosen = choose(condition, choice, chosen)
    return chosen


@rule(np.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> ArrayLike:
    def inside(index: Tracer) -> Tracer:
        return Tracer(builder().within(index.node, len(choices), edge_of(mode), "the list of choices"))

    index = whole_numbers(a)
    if type(index) is Selection:
        index = index.like(inside(index.masked(index.full, 0)))
    else:
        index = inside(index)
    chosen = _select([index == at for at in range(len(choices))], list(choices), False)
    return chosen if out is None and chosen.ndim else deliver(lift(chosen).node, out)


def _conditions(condlist: Any, x: Any) -> list[Any]:
    """One condition may stand without a list around it."""
    if isinstance(condlist, list | tuple):
        is_one = x.ndim and not array_or_selection(condlist[0]).ndim
    else:
        condlist = array_or_selection(condlist)
        is_one = not condlist.ndim or (condlist.ndim == 1 and x.ndim)
    return [array_or_selection(each).astype(bool) for each in ([condlist] if is_one else condlist)]


@rule(np.piecewise)
def _piecewise(x: Operand, condlist: Operand, funclist: Any, *args: Any, **keywords: Any) -> Any:
    """Each function gets the elements that its condition selects, as `x[condition]`."""
    x = asarray(x)
    conditions = _conditions(condlist, x)
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(operator.or_, conditions))
    if len(funclist) != len(conditions):
        raise ValueError("np.piecewise needs a function for each condition, and at most one more")
    y = full_like(x, 0)
    for condition, piece in zip(conditions, funclist, strict=True):
        y[condition] = piece(x[condition], *args, **keywords) if callable(piece) else piece
    return y


@rule(np.where)
def _where(condition: Operand, *sides: Any) -> Any:
    if len(sides) not in (0, 2):
        raise ValueError("either both or neither of x and y should be given")
    return choose(condition, *sides) if sides else call(np.nonzero, condition)


def _bound(value: Any, dtype: np.dtype[Any], is_lower: bool) -> Any:
    """A Python int past the end of an integer type, on its own side, is that end."""
    if dtype.kind not in "iu" or not is_python_number(value) or promoted_as(value) is not int:
        return value
    end = np.iinfo(dtype).min if is_lower else np.iinfo(dtype).max
    if type(value) is int:
        return max(value, end) if is_lower else min(value, end)
    return Tracer(builder().op("max" if is_lower else "min", value.node, min(end, I64.highest)), WEAK)


@rule(np.clip)
def _clip(
    a: Operand,
    a_min: Operand | None = NO_VALUE,
    a_max: Any = NO_VALUE,
    out: Out = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    if a_min is not NO_VALUE or a_max is not NO_VALUE:
        if a_min is NO_VALUE or a_max is NO_VALUE or min is not None or max is not None:
            raise TypeError("np.clip takes both a_min and a_max, or else the keywords min and max")
        min, max = a_min, a_max
    a = asarray(a)
    low, high = _bound(min, a.dtype, is_lower=True), _bound(max, a.dtype, is_lower=False)
    if low is None and high is None:
        return apply(np.positive, a, out=out)
    if low is None or high is None:
        return apply(np.minimum, a, high, out=out) if low is None else apply(np.maximum, a, low, out=out)
    dtype = result_type(a, *(each if type(each) is Selection else operand(each) for each in (low, high)))
    dtype = F32.dtype if dtype.kind == "V" else dtype  # NumPy has no loop for bf16
    return apply(np.minimum, apply(np.maximum, a, low, dtype=dtype), high, out=out, dtype=dtype)


@rule(np.nan_to_num)
def _nan_to_num(
    x: Operand, copy: bool = True, nan: Operand = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = array(x, copy=copy)
    if x.dtype.kind == "c":
        x[...] = of_each_part(_nan_to_num, lift(x), True, nan, posinf, neginf)
    if (type_ := element_type(x.dtype)).is_float:
        infinity = np.array(np.inf, x.dtype).view(type_.unsigned.dtype)  # `np.finfo` does not know bf16
        most = float((infinity - 1).view(x.dtype))
        posinf, neginf = most if posinf is None else posinf, -most if neginf is None else neginf
        x[...] = choose(x == -np.inf, neginf, choose(x == np.inf, posinf, choose(np.isnan(x), nan, x)))
    return x if x.ndim else x[()]

"""Choosing each element among several arrays or functions."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import Selection, array_or_selection
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer, lift
from samebits.tracing.rules.checks import whole_numbers
from samebits.tracing.rules.creation import asarray, full_like
from samebits.tracing.rules.elementwise import choose, deliver, result_type
from samebits.tracing.rules.taking import edge_of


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
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    def inside(index: Any) -> Any:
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
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **keywords: Any) -> Any:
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

"""A call of a ufunc, or of one of its methods, such as `np.add.reduce`."""

from __future__ import annotations

from typing import Any

import numpy as np

from samebits.ir.types import BOOL
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import RULES, Rule, call, invoke, name_of
from samebits.tracing.core.selection import each_element
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Operand, Tracer, lift
from samebits.tracing.rules.arrays import indexing
from samebits.tracing.rules.arrays.creation import asarray
from samebits.tracing.rules.elementwise import apply, is_unlike_numbers
from samebits.tracing.rules.formulas import FORMULAS
from samebits.tracing.rules.numeric import ordering, reductions


def call_ufunc(ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    return invoke("ufunc", _ufunc, ufunc, method, *inputs, **options)


def _ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "__call__":
        if len(inputs) > ufunc.nin:
            if "out" in options:
                raise TypeError("`out` is given both by position and by keyword")
            missing = (None,) * (ufunc.nargs - len(inputs))
            inputs, options["out"] = inputs[: ufunc.nin], (*inputs[ufunc.nin :], *missing)
        if type(options.get("out")) is tuple and ufunc.nout == 1:
            (options["out"],) = options["out"]
        if options.get("out") is ...:
            return asarray(_ufunc(ufunc, method, *inputs, **{**options, "out": None}))
        if len(inputs) < ufunc.nin:
            raise TypeError(f"{name_of(ufunc)} takes {ufunc.nin} arguments")
        if ufunc in RULES:
            return call(ufunc, *inputs, **options)
        if ufunc in (np.equal, np.not_equal) and any(map(is_unlike_numbers, inputs)):
            return _compare_with_unlike(ufunc, *inputs, **options)
    if ufunc.__name__ not in FORMULAS:
        raise unsupported(name_of(ufunc))
    if method == "__call__":
        return apply(ufunc, *inputs, **options)
    if method not in _METHODS:
        raise unsupported(f"`np.{ufunc.__name__}.{method}`")
    if type(options.get("out")) is tuple and ufunc.nout == 1:
        (options["out"],) = options["out"]
    return invoke(f"ufunc.{method}", _METHODS[method], ufunc, *inputs, **options)


def _outer(ufunc: np.ufunc, x: Any, y: Any, **options: Any) -> Any:
    x, y = lift(x), lift(y)
    return apply(ufunc, x.reshape(x.shape + (1,) * y.ndim), y.reshape(y.shape), **options)


def _compare_with_unlike(ufunc: np.ufunc, x: Operand, y: Any, **options: Any) -> Any:
    """`a == None` and the like, element by element."""
    numbers = y if is_unlike_numbers(x) else x
    falses = each_element(numbers, lambda full: Tracer(builder().constant(False, BOOL, full.shape)))
    return apply(ufunc, falses, True, **options)


_METHODS: dict[str, Rule] = {
    "accumulate": ordering.ufunc_accumulate,
    "at": indexing.ufunc_at,
    "outer": _outer,
    "reduce": reductions.ufunc_reduce,
    "reduceat": ordering.ufunc_reduceat,
}

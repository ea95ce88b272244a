"""Python's built-in functions and `math`, on traced scalars. Without one, Python itself answers."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import math
import numbers
from typing import Any

import numpy as np

from samebits.ir.types import F64, I64
from samebits.tracing.registry import RULES, rule
from samebits.tracing.rules import creation
from samebits.tracing.rules.elementwise import apply, choose, is_python_number
from samebits.tracing.stand_ins import real, type_of, watch_whole
from samebits.tracing.state import Known, builder, current
from samebits.tracing.tracer import (
    ARRAY,
    PYTHON_TYPES,
    SCALAR,
    WEAK,
    ArrayLike,
    Tracer,
    is_traced,
    lift,
    node_as,
)

rule("grid")(creation.grid)
rule("join")(creation.joined)


def number(kind: type, value: Any) -> Any:
    """`float(value)`, `int(value)` or `bool(value)`: a real one unless it depends on data."""
    value = lift(value)
    if value.size != 1:
        raise TypeError(f"an array of shape {value.shape} is not one number")
    node = builder().reshape(node_as(value, PYTHON_TYPES[kind]), ())
    made = Tracer(node, WEAK)
    return made.concrete() if current().when_known(node) is Known.ALWAYS else made


@rule("construct")
def _construct(kind: Any, /, *args: Any, **keywords: Any) -> Any:
    if kind is type and len(args) == 1:
        found = type_of(args[0])
        return current().adopter.adopt(found)
    if kind in RULES:
        return RULES[kind](*args, **keywords)
    if kind is type or not (is_traced(args) or any(isinstance(arg, list | tuple) for arg in args)):
        return kind(*args, **keywords)
    if kind in PYTHON_TYPES and isinstance(args[0], list | tuple | dict):
        return kind(*args, **keywords)
    current().step()
    return number(kind, *args) if kind in PYTHON_TYPES else creation.scalar_of(kind, *args)


@rule(isinstance)
def _isinstance(value: Any, kinds: Any) -> bool:
    if isinstance(value, ArrayLike):
        return issubclass(type_of(value), real(kinds))
    return isinstance(real(value), real(kinds))


rule(callable)(lambda value: callable(real(value)))


@rule(hasattr)
def _hasattr(value: Any, name: str, /) -> bool:
    """A traced number has only what a real one has."""
    is_number = type(value) is Tracer and value.kind is not ARRAY
    return hasattr(value.python_type if is_number else value, name)


rule(issubclass)(lambda kind, kinds: issubclass(real(kind), real(kinds)))
rule(np.isscalar)(lambda element: issubclass(type_of(element), np.generic | numbers.Number | str | bytes))
rule(np.iterable)(lambda y: bool(y.ndim) if type(y) is Tracer else np.iterable(y))


def _replace(obj: Any, /, **changes: Any) -> Any:
    kept = {each.name: getattr(obj, each.name) for each in dataclasses.fields(real(obj)) if each.init}
    return current().adopter.adopt(type(real(obj)))(**kept | changes)


rule(dataclasses.replace)(_replace)
rule(dataclasses.is_dataclass)(lambda obj: dataclasses.is_dataclass(real(obj)))
rule(dataclasses.asdict)(lambda obj: dataclasses.asdict(watch_whole(obj)))
rule(dataclasses.astuple)(lambda obj: dataclasses.astuple(watch_whole(obj)))


def _extreme(builtin: Any, beats: np.ufunc, /, *args: Any, **options: Any) -> Any:
    """The first of equals wins, and a NaN wins only if it comes first, as in Python."""
    items = list(args[0]) if len(args) == 1 else args
    if "key" in options or not is_traced(items) or any(getattr(item, "ndim", 0) for item in items):
        return builtin(items, **options)
    best = functools.reduce(lambda best, item: choose(apply(beats, item, best), item, best), items)
    return Tracer(best.node, WEAK if all(map(is_python_number, items)) else SCALAR)


rule(builtins.min)(functools.partial(_extreme, builtins.min, np.less))
rule(builtins.max)(functools.partial(_extreme, builtins.max, np.greater))


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _error_function(function: Any, x: Tracer) -> Tracer:
    return Tracer(builder().apply(function, [x.node], F64))


def _in_math(function: Any, formula: Any, /, *args: Any) -> Any:
    if not is_traced(args):
        return function(*args)
    made = formula(*(Tracer(node_as(number(float, arg), F64), SCALAR) for arg in args))
    is_whole = function in (math.floor, math.ceil, math.trunc)
    return Tracer(node_as(made, I64) if is_whole else made.node, WEAK)


_LIKE_NUMPYS = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh degrees exp exp2 expm1
    fabs floor fmod isfinite isinf isnan log10 log1p log2 pow radians sin sinh sqrt tan tanh trunc"""
_FORMULAS = {
    **{name: getattr(np, name) for name in _LIKE_NUMPYS.split()},
    "log": _log,
    "hypot": lambda *sides: functools.reduce(np.hypot, sides),
    "erf": functools.partial(_error_function, math.erf),
    "erfc": functools.partial(_error_function, math.erfc),
}
for _name, _formula in _FORMULAS.items():
    rule(getattr(math, _name))(functools.partial(_in_math, getattr(math, _name), _formula))

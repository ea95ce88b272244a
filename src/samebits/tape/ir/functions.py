"""A tape's functions of scalars, besides the IR's ops. They stay whole until kernels are written."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import samebits.random as random
from samebits.frontend import func
from samebits.frontend.lowering.calls import Compilation
from samebits.frontend.semantics import values as things
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Value
from samebits.ir.ops import OPS
from samebits.ir.types import Type
from samebits.passes.core.rewriter import Rewriter
from samebits.source import Span

_OF_NUMPY = """exp exp2 expm1 log log2 log10 log1p cbrt hypot power sin cos tan arcsin arccos arctan arctan2
    sinh cosh tanh arcsinh arccosh arctanh radians degrees deg2rad rad2deg"""
_MOST_WORK_OF_AN_OP = 5

MATH: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _OF_NUMPY.split()},
    "erf": math.erf,
    "erfc": math.erfc,
    "gamma": math.gamma,
    "lgamma": math.lgamma,
}
# Each takes a seed and the three parts of a counter.
DRAWS: dict[str, Callable[..., Any]] = {
    "bits": random.bits,
    "uniform": random.uniform,
    "normal": random.normal,
}


@func
def _scale(x: Any, y: Any) -> Any:
    product = x * y
    return x.dtype(0) if (x == 0) | (y == 0) else product


# The product of the chain rule. It is one operation so that its own derivative is that of a product.
OF_DERIVATIVES: dict[str, Any] = {"scale": _scale}


def _drawing(draw: Callable[..., Any], type_: Type) -> Any:
    options = () if draw is random.bits else (type_.dtype.type,)

    def element(seed: Any, first: Any, second: Any, third: Any) -> Any:
        return draw(seed, (first, second, third), *options)

    return func(element)


@functools.cache
def _compiled(name: str, types: tuple[Type, ...], result: Type) -> tuple[list[Value], Body, Value]:
    emit, parameters = Compilation((1,)), [Value(type_) for type_ in types]
    emit.span = Span(__file__, 0)  # and not the first caller's, since the code serves all
    function = MATH.get(name) or OF_DERIVATIVES.get(name) or _drawing(DRAWS[name], result)
    emit.keeps_calls = False
    returned = emit.call(function, [things.ScalarValue(value) for value in parameters], {})
    assert isinstance(returned, things.ScalarValue), name
    return parameters, emit.body, emit.cast(returned.value, result)


@functools.cache
def work_of(op: str, types: tuple[Type, ...], result: Type) -> int:
    """Roughly, in simple operations."""
    if op in OPS:
        return min(OPS[op].cost, _MOST_WORK_OF_AN_OP)
    return 1 + sum(1 for _ in nodes.walk(_compiled(op, types, result)[1]))


def apply(b: Builder, op: str, args: Sequence[Value], type_: Type) -> Value:
    """Write an op, or a function's code."""
    if op in OPS:
        return b.apply(op, tuple(args), type_)
    parameters, body, result = _compiled(op, tuple(arg.type for arg in args), type_)
    span, inliner = b.span, Rewriter(b)
    inliner.bound.update(zip(parameters, args, strict=True))
    inliner.body(body)
    b.span = span
    return inliner.value(result)

"""Polynomials, by Horner's and Clenshaw's recurrences. The order of their operations fixes the bits."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.tape.ir.symbolic import is_static
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import array_or_selection
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Operand, Tracer, lift, result
from samebits.tracing.rules.arrays.creation import arange, array, asarray, full_like
from samebits.tracing.rules.arrays.movement import stack
from samebits.tracing.rules.elementwise import is_python_number


@rule(np.polyval)
def _polyval(p: Operand, x: Operand) -> Any:
    x = asarray(x)
    y = full_like(x, 0)
    if not is_static((p := lift(p)).shape[:1]):
        b, x = builder(), lift(x)
        with b.nested():
            total, coefficient = lift(y * x + p[:1].sum(0, p.dtype)).node.form, (p.type, p.shape[1:])
            step = b.finish([(result(b.input(*total)) * x + result(b.input(*coefficient))).node])
        return result(b.sweep(step, [b.filled(0, *total)], [p.node])[0])
    for coefficient in p:
        y = y * x + coefficient
    return y


@rule(np.polyder)
def _polyder(p: Operand, m: int = 1) -> Tracer:
    if operator.index(m) < 0:
        raise ValueError(f"the order of a derivative cannot be negative, but it is {m}")
    p = lift(p)
    for _ in range(m):
        p = p[:-1] * arange(p.shape[0] - 1, 0, -1)
    return p


@rule(np.vander)
def _vander(x: Operand, N: int | None = None, increasing: bool = False) -> Any:
    x = lift(x)
    if x.ndim != 1 or (count := len(x) if N is None else operator.index(N)) < 0:
        raise ValueError("np.vander takes a vector, and a number of columns that is not negative")
    powers = [full_like(x, 1, np.promote_types(x.dtype, int))]
    for _ in range(count - 1):
        powers.append(powers[-1] * x)
    return stack(powers if increasing else powers[::-1], 1)[:, :count]


def _series(evaluate: Callable[[Any, list[Any]], Any]) -> Callable[..., Any]:
    """The rule for a series of `np.polynomial`. `evaluate` gets its coefficients from degree 0 up."""

    def series(x: Operand, c: Operand, tensor: bool = True) -> Any:
        c = array(lift(c), copy=None, ndmin=1)
        if not len(c):
            raise IndexError("a series needs at least one coefficient")
        c = c if c.type.part.is_float else c.astype(float)
        x = x if is_python_number(x) else array_or_selection(x)
        return evaluate(x, list(c[(..., *(None,) * getattr(x, "ndim", 0))] if tensor else c))

    return series


def _power_series(x: Tracer, coefficients: list[Any]) -> Any:
    total = coefficients.pop() + x * 0
    while coefficients:
        total = coefficients.pop() + total * x
    return total


def _clenshaw(x: Tracer, coefficients: list[Any], lower: Callable[[Any, int], tuple[Any, Any]]) -> Any:
    """`lower(c, n)` splits `c` times the polynomial of degree `n` in two: it is the first part times that of
    degree `n - 1`, less the second times that of degree `n - 2`."""
    top = coefficients.pop() if len(coefficients) > 1 else 0
    below = coefficients.pop()
    while coefficients:
        added, taken = lower(top, len(coefficients) + 1)
        top, below = below + added, coefficients.pop() - taken
    return below + top * x


def _chebyshev_series(x: Tracer, coefficients: list[Any]) -> Any:
    return _clenshaw(x, coefficients, lambda c, n: (c * (2 * x), c))


def _legendre_series(x: Any, coefficients: list[Any]) -> Any:
    return _clenshaw(x, coefficients, lambda c, n: (c * x * ((2 * n - 1) / n), c * ((n - 1) / n)))


rule(np.polynomial.polynomial.polyval)(_series(_power_series))
rule(np.polynomial.chebyshev.chebval)(_series(_chebyshev_series))
rule(np.polynomial.legendre.legval)(_series(_legendre_series))

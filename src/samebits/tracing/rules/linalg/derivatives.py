"""Derivatives of what is computed from a factorisation, but is smooth where the factors are not.

A determinant is so at a singular matrix, and a least-squares solution where singular values are equal.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import Tracer, lift
from samebits.tracing.rules.arrays.creation import eye
from samebits.tracing.rules.linalg import unrolled
from samebits.tracing.rules.linalg.decompositions import adjoint


def with_pullback(value: Any, sources: Sequence[Any], pullback: Callable[[Any, Any], Sequence[Any]]) -> Any:
    """`pullback` takes the value and its cotangent. It uses the value, so each order applies it again."""
    trace, b = current(), builder()
    for _ in range(trace.order):
        node, given = value.node, [each.node for each in sources]
        with trace.body():
            found = zip(pullback(Tracer(node), Tracer(b.input(*node.form))), given, strict=True)
            tape = b.finish(
                [lift(g if x.type.is_complex else g.real).astype(x.type.dtype).node for g, x in found]
            )
        value = Tracer(b.custom([node], given, tape)[0], value.kind)
    return value


def scaled(x: Any, y: Any) -> Any:
    return Tracer(builder().scaled(x.node, y.node))


def by_cofactors(a: Any) -> Any:
    """The determinant as a polynomial, in which minors are shared."""
    n = a.shape[-1]

    @functools.cache
    def minor(columns: tuple[int, ...]) -> Any:
        first, *others = (unrolled.part(a, n - len(columns), column) for column in columns)
        total = first * minor(columns[1:]) if others else first
        for at, element in enumerate(others, 1):
            term = element * minor(columns[:at] + columns[at + 1 :])
            total = total - term if at % 2 else total + term
        return total

    return minor(tuple(range(n)))


def without_zero_pivots(lu: Any) -> Any:
    """The factors of a matrix that is regular, but nearer to this one than any rounding could be."""
    largest = np.max(abs(lu), axis=(-2, -1), keepdims=True)._with_derivative_of(None)
    tiny = np.where(largest == 0, 1, largest) * float(np.finfo(lu.dtype).eps) ** 2
    return np.where(eye(lu.shape[-1], dtype=bool) & (lu == 0), lu + tiny, lu)


def as_pseudoinverse(x: Any, a: Any) -> Any:
    """`x`, with Golub and Pereyra's derivative, which holds while the rank stays the same."""

    def pullback(x: Any, g: Any) -> list[Any]:
        xh, gh = adjoint(x), adjoint(g)
        left, right = gh @ (x @ xh), (xh @ x) @ gh if x.shape[-1] <= x.shape[-2] else xh @ (x @ gh)
        return [left - a @ (x @ left) + right - (right @ x) @ a - xh @ (g @ xh)]

    return with_pullback(x, [a], pullback)


def as_least_squares(x: Any, a: Any, b: Any, root: Any, kept: Any) -> Any:
    """`x`, with the same derivative, but with no array as long as both sides of `a`.

    `root @ root^H` is the pseudoinverse of `a^H a`, and the rows of `kept` span those of `a`.
    """
    a, b = a.astype(x.dtype), b.astype(x.dtype)
    normal, root = adjoint(a) @ a, root.astype(x.dtype)
    inverse = as_pseudoinverse(root @ adjoint(root), normal)
    onto_rows = (adjoint(kept) @ kept).astype(x.dtype)._with_derivative_of(inverse @ normal)

    def pullback(x: Any, g: Any) -> list[Any]:
        y = inverse @ g
        of_b = a @ y
        return [
            (b - a @ x) @ adjoint(y) - of_b @ adjoint(x) + a @ (inverse @ x) @ adjoint(g - onto_rows @ g),
            of_b,
        ]

    return with_pullback(x, [a, b], pullback)

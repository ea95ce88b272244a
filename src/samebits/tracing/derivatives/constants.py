"""`sb.stop_gradient`, in plain Python, in traced code and in kernels."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from samebits.frontend.builtins import library
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import Thing, Tuple
from samebits.introspection import trees
from samebits.runtime.array import Array
from samebits.tape.derivatives.activity import is_inexact
from samebits.tracing.core.selection import Selection
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import ARRAY, Tracer
from samebits.tracing.derivatives.nesting import adopted, require_transparent
from samebits.tracing.python.models.calls import model, opened


def stop_gradient(x: Any) -> Any:
    """A copy of `x`, as a constant whose derivatives are zero. It may be nested.

    >>> print(sb.grad(lambda x: x * sb.stop_gradient(x))(3.0))
    3.0
    """
    leaves, structure = trees.flatten(x)
    return trees.rebuild(
        structure, (each.copy() if isinstance(each, np.ndarray | Array) else each for each in leaves)
    )


@model(stop_gradient)
def _stop_gradient(x: Any) -> Any:
    leaves, structure = trees.flatten(x, opened)
    if current().order:
        require_transparent(leaves, "the argument of sb.stop_gradient")
    return adopted(trees.rebuild(structure, map(_constant if current().order else _copy, leaves)))


def _copy(leaf: Any) -> Any:
    """So that a later store has the same effect, whether or not a derivative is being taken."""
    if type(leaf) is Selection:
        return leaf.map(_copy)
    return Tracer(leaf.node, ARRAY, leaf.layout) if type(leaf) is Tracer and leaf.kind is ARRAY else leaf


def _constant(leaf: Any) -> Any:
    if type(leaf) is Selection:
        return leaf.map(_constant)
    if type(leaf) is not Tracer:
        return leaf
    if is_inexact(leaf.type):
        return Tracer(builder().with_derivative_of(leaf.node, None), leaf.kind, leaf.layout)
    return _copy(leaf)


def _in_a_kernel(emit: Emitter, x: Thing, /) -> Thing:
    if isinstance(x, Tuple):
        return dataclasses.replace(x, items=tuple(_in_a_kernel(emit, item) for item in x.items))
    return emit.call_numpy(_constant, [x], {})


library.register(_in_a_kernel, stop_gradient)

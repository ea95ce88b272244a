"""Arrays of coordinates and of indices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from samebits.tape.ir.symbolic import is_static
from samebits.tracing.core import extents
from samebits.tracing.core.registry import rule
from samebits.tracing.core.tracer import (
    DTypeLike,
    Extents,
    Operand,
    Tracer,
    as_integer,
    lift,
)
from samebits.tracing.rules.arrays.creation import above_diagonal, arange, constant, full
from samebits.tracing.rules.arrays.shapes import broadcast_arrays, reshape


def _crossed(lines: Sequence[Any], axes: Sequence[int] | None = None) -> tuple[Tracer, ...]:
    """Each line along an axis of its own, so that together they broadcast to a grid."""
    every = range(len(lines))
    return tuple(
        reshape(line, [line.size if each == axis else 1 for each in every])
        for line, axis in zip(map(lift, lines), axes or every, strict=True)
    )


@rule(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing must be "xy" or "ij", not {indexing!r}')
    lines = _crossed(xi, (1, 0, *range(2, len(xi))) if indexing == "xy" and len(xi) > 1 else None)
    coordinates = lines if sparse else broadcast_arrays(*lines)
    return tuple(each.copy() for each in coordinates) if copy else coordinates


@rule(np.indices)
def indices(dimensions: Any, dtype: DTypeLike = int, sparse: bool = False) -> Any:
    shape = extents.shape_from(tuple(dimensions))
    lines = _crossed([arange(extent, dtype=dtype) for extent in shape])
    if sparse:
        return lines
    made = full((len(shape), *shape), 0, np.dtype(dtype))
    for axis, line in enumerate(lines):
        made[axis] = line
    return made


@rule(np.fromfunction)
def _fromfunction(function: Any, shape: Extents, *, dtype: DTypeLike = float, **keywords: Any) -> Any:
    return function(*indices(shape, dtype), **keywords)


@rule(np.ix_)
def _ix(*args: Any) -> tuple[Any, ...]:
    lines = [lift(np.zeros(0, int) if isinstance(each, list | tuple) and not each else each) for each in args]
    if any(line.ndim != 1 for line in lines):
        raise ValueError("np.ix_ takes vectors")
    return _crossed([np.flatnonzero(line) if line.dtype == bool else line for line in lines])


def _triangle_indices(is_upper: bool, /, n: Any, k: Any = 0, m: Any = None) -> Any:
    rows, columns, k = map(as_integer, (n, n if m is None else m, k))
    if is_static((rows, columns, k)):
        return tuple(map(constant, (np.triu_indices if is_upper else np.tril_indices)(rows, k, columns)))
    above = above_diagonal(rows, columns, k)
    return np.nonzero(above >= 0 if is_upper else above <= 0)


def _triangle_indices_from(is_upper: bool, /, arr: Operand, k: Any = 0) -> Any:
    if (arr := lift(arr)).ndim != 2:
        raise ValueError(f"an array of shape {arr.shape} is not a matrix")
    return _triangle_indices(is_upper, arr.shape[0], k, arr.shape[1])


rule(np.tril_indices)(partial(_triangle_indices, False))
rule(np.triu_indices)(partial(_triangle_indices, True))
rule(np.tril_indices_from)(partial(_triangle_indices_from, False))
rule(np.triu_indices_from)(partial(_triangle_indices_from, True))
rule(np.diag_indices)(lambda n, ndim=2: (arange(n),) * ndim)


@rule(np.diag_indices_from)
def _diag_indices_from(arr: Operand) -> Any:
    if (arr := lift(arr)).ndim < 2 or extents.differ(arr.shape[1:], arr.shape[:-1]):
        raise ValueError(f"an array of shape {arr.shape} has no main diagonal: its extents must be equal")
    return (arange(arr.shape[0]),) * arr.ndim

"""Factorisations and solves of tiny matrices as elementwise work, with the bits of the kernels.

They fuse with their neighbours, and stay in registers in a loop or under `sb.vmap`. In between, a matrix is a
list of rows, and each of its elements is an array over the batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.ir.types import Type
from samebits.tape.ir import windows
from samebits.tape.ir.nodes import Node, Update, View
from samebits.tape.ir.symbolic import is_static
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.rules.arrays.movement import stack
from samebits.tracing.rules.elementwise import conjugated

Rows = list[list[Any]]


def part(x: Any, *key: Any) -> Any:
    """`x[..., *key]`, straight from the value that was stored there if `x` was put together."""
    b, node = builder(), x[..., *key].node
    while isinstance(node, View) and isinstance(store := node.operands[0], Update):
        base, value, *offsets = store.operands
        if node.moved or offsets or not is_static(node.shape + store.shape + value.shape):
            break
        if (inner := windows.inside(node.window, node.shape, store.window, value.shape)) is not None:
            node = b.view(value, inner, node.shape)
        elif _misses(node, store, value):
            node = b.view(base, node.window, node.shape)
        else:
            break
    return Tracer(node)


def _misses(view: View, store: Update, value: Node) -> bool:
    for seen, stored in zip(view.window, store.window, strict=True):
        one, other = windows.positions(seen, view.shape), windows.positions(stored, value.shape)
        if one[-1] < other[0] or other[-1] < one[0]:
            return True
    return False


def _rows_of(a: Tracer, type_: Type) -> Rows:
    return [[part(a, i, j).astype(type_.dtype) for j in range(a.shape[-1])] for i in range(a.shape[-2])]


def _matrix_of(rows: Rows) -> Any:
    return stack([stack(row, -1) for row in rows], -2)


def _transposed(rows: Rows) -> Rows:
    return [list(column) for column in zip(*rows, strict=True)]


def _less_products(total: Any, lefts: Sequence[Any], rights: Sequence[Any]) -> Any:
    b = builder()
    real, imag = b.parts(total.node)
    for left, right in zip(lefts, rights, strict=True):
        (x, y), (u, v) = b.parts((-left).node), b.parts(right.node)
        real = b.op("fma", x, u, real)
        if total.type.is_complex:
            real, imag = b.op("fma", left.imag.node, v, real), b.op("fma", y, u, b.op("fma", x, v, imag))
    return Tracer(b.joined(real, imag) if total.type.is_complex else real)


def _finished(element: Any, lefts: Sequence[Any], rights: Sequence[Any]) -> Any:
    """A chain from zero, and then the element."""
    return element + _less_products(np.zeros_like(element), lefts, rights)


def _over_real(value: Any, divisor: Any) -> Any:
    if value.type.is_complex:
        return Tracer(builder().joined((value.real / divisor).node, (value.imag / divisor).node))
    return value / divisor


def _pivot_size(value: Any) -> Any:
    size = abs(value.real) + abs(value.imag) if value.type.is_complex else abs(value)
    return np.where(np.isnan(size), np.inf, size)


def _swapped(items: list[Any], k: int, other: Any, first: int = 0) -> list[Any]:
    """With item k and item `other`, which is at least `first`, in each other's places."""
    moved = list(items)
    for i in range(first, len(items)):
        if i != k:
            moved[k] = np.where(other == i, items[i], moved[k])
            moved[i] = np.where(other == i, items[k], items[i])
    return moved


def lu_factored(a: Tracer, type_: Type) -> tuple[Any, Any]:
    columns, pivots, n = _transposed(_rows_of(a, type_)), [], a.shape[-1]
    for k in range(n):
        largest = _pivot_size(columns[k][k])
        pivot: Any = np.full_like(largest, k, np.int32)
        for i in range(k + 1, n):
            wins = (size := _pivot_size(columns[k][i])) > largest
            largest, pivot = np.where(wins, size, largest), np.where(wins, i, pivot)
        pivots.append(pivot)
        columns = [_swapped(column, k, pivot, k) for column in columns]
        divisor = np.where(columns[k][k] == 0, 1, columns[k][k])
        for i in range(k + 1, n):
            columns[k][i] = columns[k][i] / divisor
            for column in columns[k + 1 :]:
                column[i] = _less_products(column[i], [columns[k][i]], [column[k]])
    return _matrix_of(_transposed(columns)), stack(pivots, -1)


def cholesky_factored(a: Tracer, type_: Type, lower: bool) -> Any:
    rows = _transposed(_rows_of(a, type_)) if lower else _rows_of(a, type_)
    u: Rows = []
    for i, row in enumerate(rows):
        lefts = [conjugated(earlier[i]) for earlier in u]
        diagonal, *beside = (_finished(row[j], lefts, [each[j] for each in u]) for j in range(i, len(row)))
        root = np.where(diagonal.real > 0, np.sqrt(diagonal.real), diagonal.real)
        zeros = [np.zeros_like(diagonal)] * i
        u.append([*zeros, root.astype(type_.dtype), *(_over_real(each, root) for each in beside)])
    return _matrix_of(_transposed(u) if lower else u)


def _sides_of(b: Tracer) -> list[Any]:
    return [part(b, i, slice(None)) for i in range(b.shape[-2])]


def _substituted(t: Rows, sides: list[Any], lower: bool, unit: bool) -> list[Any]:
    if not lower:
        return _substituted([row[::-1] for row in t[::-1]], sides[::-1], True, unit)[::-1]
    found: list[Any] = []
    for i, (row, side) in enumerate(zip(t, sides, strict=True)):
        value = _finished(side, [each[..., None] for each in row[:i]], found)
        found.append(value if unit else value / row[i][..., None])
    return found


def substituted(t: Tracer, b: Tracer, lower: bool, unit: bool) -> Any:
    return stack(_substituted(_rows_of(t, t.type), _sides_of(b), lower, unit), -2)


def lu_solved(lu: Tracer, pivots: Tracer, b: Tracer, transposed: bool) -> Any:
    rows, sides = _rows_of(lu, lu.type), _sides_of(b)
    swaps = [(k, part(pivots, k)[..., None]) for k in range(len(rows))]
    for k, other in () if transposed else swaps:
        sides = _swapped(sides, k, other)
    rows = _transposed(rows) if transposed else rows
    sides = _substituted(rows, _substituted(rows, sides, True, not transposed), False, transposed)
    for k, other in swaps[::-1] if transposed else ():
        sides = _swapped(sides, k, other)
    return stack(sides, -2)

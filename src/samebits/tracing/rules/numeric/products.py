"""Products and contractions. Matrices multiply by chains of `fma`, and `dot` of vectors sums by the tree."""

from __future__ import annotations

import functools
import math
import operator
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.ir.types import BOOL, F32, I32, Type
from samebits.tape.ir.broadcasting import broadcast_shapes
from samebits.tape.ir.nodes import Axis, Constant, Node
from samebits.tape.ir.symbolic import at_most, larger, smaller
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import Selection
from samebits.tracing.core.state import builder, element_type
from samebits.tracing.core.storage import Windowed
from samebits.tracing.core.tracer import DTypeLike, Operand, Out, Tracer, integers, lift, node_as, result
from samebits.tracing.rules.arrays.creation import arange, asarray, eye
from samebits.tracing.rules.arrays.movement import stack
from samebits.tracing.rules.arrays.shapes import moveaxis
from samebits.tracing.rules.checks import destination, folded, require_cast
from samebits.tracing.rules.elementwise import apply, choose, conjugated, deliver, loop_types
from samebits.tracing.rules.numeric.reductions import reduce


def _common_type(x: Operand, y: Operand) -> Type:
    return element_type(np.result_type(lift(x).dtype, lift(y).dtype))


def _ufunc_type(x: Operand, y: Operand, dtype: DTypeLike = None) -> Type:
    """That of the products which are ufuncs. They have no loop for bf16, which becomes f32."""
    dtypes = lift(x).dtype, lift(y).dtype
    return loop_types(np.matmul, dtypes, None if dtype is None else np.dtype(dtype), "same_kind")[-1]


def chained(x1: Operand, x2: Operand, type_: Type | None = None) -> Tracer:
    """The matrix product, in the given type or else in the operands' common one."""
    b, x, y = builder(), lift(x1), lift(x2)
    type_ = type_ or _common_type(x, y)
    working = F32 if type_.kind == "h" else I32 if type_ is BOOL else type_
    left, right = (b.cast(node_as(each, type_), working) for each in (x, y))
    return result(b.cast(as_matrices(b.matmul, left, right), type_))


def as_matrices(multiply: Callable[[Node, Node], Node], x: Node, y: Node) -> Node:
    """A product in which a vector counts as a row on the left, and as a column on the right."""
    b, (left, right) = builder(), (len(x.shape), len(y.shape))
    if not left or not right or extents.differ(x.shape[-1:], (y.shape[-min(right, 2)],)):
        raise ValueError(f"the shapes {x.shape} and {y.shape} do not fit a matrix product")
    product = multiply(x if left > 1 else b.index(x, None), y if right > 1 else b.index(y, slice(None), None))
    return b.reshape(product, product.shape[:-2] + x.shape[-2:-1] + (y.shape[-1:] if right > 1 else ()))


def summed(x: Any, y: Tracer, type_: Type | None = None) -> Any:
    """The dot products along the last axes, in the given type or else in the operands' common one."""
    if extents.differ(x.shape[-1:], y.shape[-1:]):
        raise ValueError(f"vectors of {x.shape[-1]} and {y.shape[-1]} elements have no dot product")
    type_ = type_ or _common_type(x, y)
    products = apply(np.multiply, x, y, dtype=(F32 if type_.kind == "h" else type_).dtype)
    return reduce("add", products, -1, products.dtype).astype(type_.dtype, copy=False)


@rule(np.matmul, np.linalg.matmul)
def matmul(x1: Operand, x2: Operand, /, out: Out = None, *, dtype: DTypeLike = None) -> Tracer:
    return deliver(chained(x1, x2, _ufunc_type(x1, x2, dtype)).node, out)


@rule(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Operand, x2: Operand, /, out: Out = None, *, axis: int = -1) -> Tracer:
    x, y = (moveaxis(each, axis, -1) for each in (x1, x2))
    return deliver(summed(conjugated(x), y, _ufunc_type(x, y)).node, out)


def _matvec(x1: Operand, x2: Operand, /) -> Any:
    return matmul(lift(x1)[..., :, :], lift(x2)[..., :, None])[..., 0]


def _vecmat(x1: Operand, x2: Operand, /) -> Any:
    return matmul(conjugated(lift(x1))[..., None, :], lift(x2)[..., :, :])[..., 0, :]


if hasattr(np, "matvec"):  # since NumPy 2.2
    rule(np.matvec)(_matvec)
    rule(np.vecmat)(_vecmat)


@rule(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = lift(a), lift(b)
    pair = map(integers, axes) if isinstance(axes, tuple | list) else (range(-axes, 0), range(axes))
    left, right = (tuple(each) for each in pair)
    a, b = np.moveaxis(a, left, range(-len(left), 0)), np.moveaxis(b, right, range(len(right)))
    rows, inner = a.shape[: a.ndim - len(left)], b.shape[: len(right)]
    if extents.differ(a.shape[len(rows) :], inner):
        raise ValueError(f"the summed axes have the extents {a.shape[len(rows) :]} and {inner}")
    return _product(a, b, 0, len(inner))


def _product(x: Any, y: Any, batch: int, inner: int) -> Any:
    """Of `x` with the axes (*batch, *rows, *inner) and `y` with (*batch, *inner, *columns)."""
    rows, columns = x.shape[batch : x.ndim - inner], y.shape[batch + inner :]
    m, k, n = map(math.prod, (rows, y.shape[batch : batch + inner], columns))
    kept = rows if n == 1 and rows else (m,)  # for a vector, merging would only hide how a window moves
    left, right = (
        x.reshape(*x.shape[:batch], *kept, k),
        y.reshape(*y.shape[:batch], *(1,) * (len(kept) - 1), k, n),
    )
    product = chained(left, right)
    return product.reshape(product.shape[:batch] + rows + columns)


def _dot(a: Operand, b: Operand) -> Any:
    if type(a) is Selection and type(b) is Selection and a.ndim == b.ndim == 1 and a.fits(b):
        products = apply(np.multiply, a, b)
        return reduce("add", products, 0, products.dtype)
    a, b = lift(a), lift(b)
    if not a.ndim or not b.ndim:
        return apply(np.multiply, a.reshape(a.shape), b.reshape(b.shape))
    if a.ndim == b.ndim == 1:
        return summed(a, b)
    return chained(a, b) if b.ndim < 3 else tensordot(a, b, (-1, -2))


@rule(np.dot)
def dot(a: Operand, b: Operand, out: Out = None) -> Any:
    product = _dot(a, b)
    if out is None:
        return product
    if not destination(out).phantom().flags.c_contiguous:
        raise ValueError("the `out` of np.dot must be C-contiguous")
    stored = deliver(product.node, out, casting="no")
    return stored if stored.ndim else product


@rule(np.inner)
def _inner(a: Operand, b: Operand, /) -> Any:
    b = lift(b)
    return dot(a, b.swapaxes(-1, -2) if b.ndim > 1 else b)


@rule(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    """From the left, whatever order would be cheapest."""
    ndims = [lift(each).ndim for each in arrays]
    if len(ndims) < 2 or (len(ndims) > 2 and (set(ndims[1:-1]) != {2} or not set(ndims) <= {1, 2})):
        raise ValueError("np.linalg.multi_dot takes two matrices or more; the first and last may be vectors")
    return functools.reduce(dot, arrays)


rule(np.vdot)(lambda a, b: summed(conjugated(lift(a)).ravel(), lift(b).ravel()))
rule(np.outer)(lambda a, b, out=None: apply(np.multiply, lift(a).ravel()[:, None], lift(b).ravel(), out=out))


@rule(np.linalg.outer)
def _outer_of_vectors(x1: Operand, x2: Operand, /) -> Any:
    x, y = lift(x1), lift(x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(f"np.linalg.outer takes two vectors, not the shapes {x.shape} and {y.shape}")
    return x[:, None] * y


@rule(np.kron)
def _kron(a: Operand, b: Operand) -> Any:
    ndim = max(lift(a).ndim, lift(b).ndim)
    a, b = (lift(each)[(None,) * (ndim - lift(each).ndim)] for each in (a, b))
    blocks = a[(slice(None), None) * ndim] * b[(None, slice(None)) * ndim]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)]) if ndim else blocks


@rule(np.cross)
def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = np.promote_types(lift(a).dtype, lift(b).dtype)
    u, v = moveaxis(a, axisa, 0).astype(dtype), moveaxis(b, axisb, 0).astype(dtype)
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError(f"vectors of {len(u)} and {len(v)} elements have no cross product")

    def minor(i: int, j: int) -> Any:
        """`u[i] * v[j] - u[j] * v[i]`, without the term that a vector in the plane lacks."""
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] if j >= len(u) or i >= len(v) else u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return asarray(minor(0, 1))
    return moveaxis(stack([minor(1, 2), minor(2, 0), minor(0, 1)], -1), -1, axisc)


@rule(np.linalg.cross)
def _cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    if lift(x1).shape[axis] != 3 or lift(x2).shape[axis] != 3:
        raise ValueError("np.linalg.cross takes vectors of 3 elements")
    return _cross(x1, x2, axis=axis)


@rule(np.linalg.matrix_power)
def _matrix_power(a: Operand, n: int) -> Tracer:
    a, n = lift(a), operator.index(n)
    if a.ndim < 2 or extents.differ(a.shape[-1:], a.shape[-2:-1]):
        raise np.linalg.LinAlgError(f"an array of shape {a.shape} is not a square matrix")
    if n < 0:
        return _matrix_power(np.linalg.inv(a), -n)
    if n <= 1:
        return a if n else np.zeros_like(a) + eye(a.shape[-1], dtype=a.dtype)
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _longer_first(
    correlate: Callable[..., Any], swapped: Callable[..., Any], a: Any, v: Any, mode: str
) -> Any:
    """`correlate(a, v, mode)`, or `swapped(v, a, mode)` if `v` is the longer."""
    if not isinstance(mode, str):
        raise unsupported(f"mode={mode!r}", 'pass "valid", "same" or "full"')
    if a.ndim != 1 or v.ndim != 1 or mode not in ("valid", "same", "full"):
        raise ValueError('this takes two vectors, and the mode "valid", "same" or "full"')
    if extents.is_shorter(short := smaller(a.size, v.size), 1):
        raise ValueError("the vectors cannot be empty")
    if (in_order := at_most(v.size, a.size)) is not None:
        return correlate(a, v, mode) if in_order else swapped(v, a, mode)
    long = larger(a.size, v.size)
    shape = ({"valid": larger(long - short + 1, 0), "same": long, "full": larger(long + short - 1, 0)}[mode],)
    return extents.either(
        (lift(v.size) <= a.size).node,
        lambda: extents.with_shape(correlate(a, extents.with_shape(v, (short,)), mode), shape),
        lambda: extents.with_shape(swapped(v, extents.with_shape(a, (short,)), mode), shape),
    )


@rule(np.correlate)
def _correlate(a: Operand, v: Operand, mode: str = "valid") -> Any:
    return _longer_first(_slid, lambda *args: _slid(*args)[::-1].copy(), lift(a), conjugated(lift(v)), mode)


def _slid(a: Any, v: Any, mode: str) -> Any:
    width = larger(v.size, 1)
    before, after = {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1,) * 2}[mode]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, (before, after)), width)
    sums = summed(windows, v)
    is_finite = folded(lift(np.isfinite(v).all()))
    if (
        v.type.part.is_float
        and (before or after)
        and not (isinstance(is_finite.node, Constant) and is_finite)
    ):
        # The padding must add nothing, but zero times an infinite weight is NaN.
        for rows in (slice(before), slice(sums.size - after, None)):
            sources = arange(sums.size)[rows, None] + arange(width) - before
            is_kept = (sources >= 0) & (sources < a.size) | np.isfinite(v)
            sums[rows] = summed(windows[rows], choose(is_kept, v, v.dtype.type(0)))
    return sums


@rule(np.convolve)
def _convolve(a: Operand, v: Operand, mode: str = "full") -> Any:
    def convolved(long: Any, short: Any, mode: str) -> Any:
        return _slid(long, short[::-1], mode)

    return _longer_first(convolved, convolved, np.atleast_1d(lift(a)), np.atleast_1d(lift(v)), mode)


def _labels(subscripts: str, arrays: list[Any]) -> tuple[list[str], str]:
    """A letter for each axis of each operand and of the result."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(arrays):
        raise ValueError(f"the subscripts name {len(terms)} operands, but there are {len(arrays)}")
    spare, widest = [letter for letter in string.ascii_letters if letter not in subscripts], 0
    for at, (term, array) in enumerate(zip(terms, arrays, strict=True)):
        width = max(array.ndim - len(term) + 3, 0) if "..." in term else 0
        terms[at], widest = term.replace("...", "".join(spare[:width][::-1])), max(widest, width)
        if len(terms[at]) != array.ndim or not all(map(str.isalpha, terms[at])):
            raise ValueError(f"the subscripts {term!r} do not fit an operand of shape {array.shape}")
    if not arrow:
        wanted = "..." + "".join(sorted(each for each in given if each.isalpha() and given.count(each) == 1))
    if widest and "..." not in wanted:
        raise ValueError("the operands have axes for `...`, which the result's subscripts lack")
    wanted = wanted.replace("...", "".join(spare[:widest][::-1]))
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set("".join(terms)):
        raise ValueError(f"the result's subscripts {wanted!r} repeat, or are no operand's")
    return terms, wanted


def _arranged(array: Any, term: str, order: str) -> Any:
    """A view with an axis for each letter: a diagonal if `term` repeats it, of extent 1 if it lacks it."""
    lengths = dict(zip(term, array.shape, strict=True))
    if extents.differ(tuple(lengths[letter] for letter in term), array.shape):
        raise ValueError(f"a repeated subscript of {term!r} has different extents in {array.shape}")
    shape = tuple(lengths.get(letter, 1) for letter in order)
    return array.through(Windowed(tuple(Axis(0, 1, order.index(letter)) for letter in term), shape), shape)


def _summed(array: Operand, term: str, needed: str) -> tuple[Any, str]:
    letters = "".join(dict.fromkeys(term))
    array = _arranged(array, term, letters)
    axes = tuple(axis for axis, letter in enumerate(letters) if letter not in needed)
    kept = "".join(letter for letter in letters if letter in needed)
    return reduce("add", array, axes, array.dtype) if axes else array, kept


def _contracted(x: Operand, left: str, y: Operand, right: str, needed: str) -> tuple[Any, str]:
    (x, left), (y, right) = _summed(x, left, needed + right), _summed(y, right, needed + left)
    batch, inner = (
        "".join(c for c in left if c in right and (c in needed) is kept) for kept in (True, False)
    )
    rows, columns = "".join(c for c in left if c not in right), "".join(c for c in right if c not in left)
    order = batch + rows + columns
    if not inner or not rows + columns:
        product = _arranged(x, left, order + inner) * _arranged(y, right, order + inner)
        return _summed(product, order + inner, order)
    x, y, start = (
        _arranged(x, left, batch + rows + inner),
        _arranged(y, right, batch + inner + columns),
        len(batch),
    )
    m, n = x.shape[start : -len(inner)], y.shape[start + len(inner) :]
    k = broadcast_shapes(x.shape[-len(inner) :], y.shape[start : start + len(inner)])
    x, y = np.broadcast_to(x, x.shape[:start] + m + k), np.broadcast_to(y, y.shape[:start] + k + n)
    return _product(x, y, start, len(k)), order


@rule(np.einsum)
def _einsum(
    subscripts: Any,
    *operands: Any,
    out: Out = None,
    dtype: DTypeLike = None,
    optimize: object = False,
    order: str = "K",
    casting: str = "safe",
) -> Any:
    """Operands are contracted from the left, whatever `optimize` says."""
    if not isinstance(subscripts, str):
        raise unsupported("`np.einsum` with lists for subscripts", 'pass a string, such as "ij,jk->ik"')
    arrays = [lift(each) for each in operands]
    terms, wanted = _labels(subscripts, arrays)
    if dtype is None:
        dtype = np.result_type(
            *(each.dtype for each in arrays), *([] if out is None else [destination(out).dtype])
        )
    for each in arrays:
        require_cast(each.dtype, np.dtype(dtype), casting)
    array, term = arrays[0].astype(dtype, copy=False), terms[0]
    for at in range(1, len(arrays)):
        array, term = _contracted(
            array, term, arrays[at].astype(dtype), terms[at], wanted + "".join(terms[at + 1 :])
        )
    array = _arranged(*_summed(array, term, wanted), wanted)
    if not wanted or out is not None:
        return deliver(array.node, out, casting)
    return array if array.storage is arrays[0].storage else asarray(array, order=order)

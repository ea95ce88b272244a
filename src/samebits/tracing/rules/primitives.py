"""`sb.ops` in traced code. What can fuse goes to NumPy's rules, and the rest become primitives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import samebits.ops as ops
from samebits.errors import BoundsError
from samebits.ir.types import COMPLEX_OF, F32, F64, I8, I32, Type
from samebits.ops.fold import folding
from samebits.ops.fold.reductions import paired, product_dtype
from samebits.ops.fold.sparse import parts_of_csr
from samebits.ops.neighbors import grid
from samebits.ops.options import OptionChecks
from samebits.ops.sorting.api import KINDS
from samebits.tape.ir.broadcasting import broadcast_shapes
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Primitive, Shape, with_extent
from samebits.tape.ir.symbolic import is_static, larger
from samebits.tape.primitives import bins as binning
from samebits.tape.primitives import folds, sorting
from samebits.tape.primitives.narrow_products import NarrowProduct
from samebits.tape.primitives.neighbors import SortByCell
from samebits.tape.primitives.products import Dot, SparseProduct
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import refusal, unsupported
from samebits.tracing.core.registry import RULES, rule
from samebits.tracing.core.state import builder, element_type
from samebits.tracing.core.tracer import Axes, DTypeLike, Operand, Out, Tracer, is_traced, lift, result
from samebits.tracing.rules.checks import one_number, require
from samebits.tracing.rules.elementwise import deliver
from samebits.tracing.rules.numeric import products, reductions, searching, sets, statistics

Rule = Callable[..., Any]

_MANY_BYTE_PAIRS = 1 << 24  # a smaller product of i8 gains more from fusing than from tiles


def _rule_of(*functions: Any) -> Callable[[Rule], Rule]:
    """The rule takes the checks, and each parameter but `device` and `out` by name. It gives a new array."""

    def register(work: Rule) -> Rule:
        for function in functions:
            rule(function)(functools.partial(_bound, function, work))
        return work

    return register


def _bound(function: Any, work: Rule, /, *args: Any, **keywords: Any) -> Any:
    named = inspect.signature(function).bind(*args, **keywords).arguments
    named.pop("device", None)
    out = named.pop("out", None)
    made = work(OptionChecks(function.__name__), **named)
    return made if out is None else deliver(made.node, out, casting="no")


def _called(primitive: Primitive, *operands: Any) -> Any:
    given = [lift(operand).node for operand in operands if operand is not None]
    results = tuple(map(result, builder().primitive(primitive, *given)))
    return results if len(results) > 1 else results[0]


def _along(checks: OptionChecks, x: Operand, axis: int | None) -> tuple[Any, int]:
    """The array, flattened if there is no axis, and the axis counted from the end."""
    x = lift(x)
    return (x.ravel(), -1) if axis is None else (x, checks.axis(axis, x.ndim) - x.ndim)


def _axes(checks: OptionChecks, x: Tracer, axis: Axes) -> Shape:
    return tuple(each - x.ndim for each in checks.axes(axis, x.ndim))


def _kept(totals: Tracer, axes: Shape, keepdims: bool) -> Any:
    return np.expand_dims(totals, axes) if keepdims and axes else totals


def _fold_type(checks: OptionChecks, op: str, given: np.dtype[Any], wanted: Any, order: str) -> Type:
    dtype = folding.result_dtype(op, given, wanted)
    folding.checked_fold(checks, op, dtype, order)
    return element_type(dtype)


# Folds


def _fusing(function: Any, fused: Rule, /, *args: Any, **keywords: Any) -> Any:
    """A function that is also a node of the tape, which fuses. Order matters only to sums and products."""
    checks, named = (
        OptionChecks(function.__name__),
        inspect.signature(function).bind(*args, **keywords).arguments,
    )
    named.pop("device", None)
    order = checks.choice("order", named.pop("order", "tree"), folding.ORDERS)
    if order == "serial" and function in (ops.sum, ops.prod, ops.dot):
        return _bound(function, _unfused_dot if function is ops.dot else _serial_fold, *args, **keywords)
    return fused(named.pop(next(iter(named))), **named)


def _serial_fold(
    checks: OptionChecks,
    x: Operand,
    order: str,
    axis: Axes = None,
    dtype: DTypeLike = None,
    keepdims: bool = False,
) -> Any:
    axes, type_ = _axes(checks, x := lift(x), axis), _fold_type(checks, checks.name, x.dtype, dtype, order)
    return _kept(_called(folds.Fold(checks.name, axes, type_, order), x), axes, keepdims)


@_rule_of(ops.fsum)
def _exact_sum(checks: OptionChecks, x: Operand, axis: Axes = None, keepdims: bool = False) -> Any:
    axes = _axes(checks, x := lift(x), axis)
    return _kept(_called(folds.ExactSum(axes), x), axes, keepdims)


@_rule_of(ops.scan, ops.cumsum)
def _scan(
    checks: OptionChecks,
    x: Operand,
    op: str = "sum",
    axis: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: DTypeLike = None,
    order: str = "tree",
) -> Any:
    x, axis = _along(checks, np.atleast_1d(lift(x)), axis)
    type_ = _fold_type(checks, op, x.dtype, dtype, order)
    return _called(folds.Scan(op, axis, type_, bool(exclusive), bool(reverse), order), x)


@_rule_of(ops.segment_reduce)
def _segment_reduce(
    checks: OptionChecks,
    values: Operand,
    offsets: Operand,
    op: str = "sum",
    mask: Any = None,
    axis: int = 0,
    dtype: DTypeLike = None,
    order: str = "tree",
) -> Any:
    axis = checks.axis(axis, (values := lift(values)).ndim)
    type_ = _fold_type(checks, op, values.dtype, dtype, order)
    if mask is not None:
        mask = extents.matched(lift(mask), values.shape)
    if not is_static([length := values.shape[axis]]):  # past which the kernels would read padding
        why, fix = "the offset {value}{element} lies past the values", "end the last segment at their length"
        require(lift(offsets) <= length, why, fix, offsets, BoundsError)
    return _called(folds.SegmentReduce(op, axis, type_, order), values, offsets, mask)


# Products


@rule(ops.matmul)
def _matmul(
    a: Operand,
    b: Operand,
    out: Any = None,
    accumulate: bool = False,
    *,
    order: str = "serial",
    device: object = None,
) -> Tracer:
    a, b = lift(a), lift(b)
    types, in_blocks = {a.type, b.type}, OptionChecks("matmul").is_in_blocks(order, a.dtype, b.dtype)
    if types != {I8} and not all(type_.part.is_float for type_ in types):
        raise refusal("sb.ops.matmul takes floats, or two arrays of i8", "convert with `.astype`, or use `@`")
    if accumulate and out is None:
        raise refusal("accumulate=True has nothing to add to", "pass out=")
    part = I32 if I8 in types else F64 if any(type_.part is F64 for type_ in types) else F32
    if in_blocks or (part is I32 and is_static(a.shape + b.shape) and a.size * b.size >= _MANY_BYTE_PAIRS):
        product = result(products.as_matrices(functools.partial(_narrow_product, order), a.node, b.node))
    else:
        product = products.chained(
            a, b, COMPLEX_OF[part] if any(type_.is_complex for type_ in types) else part
        )
    return deliver((out + product if accumulate else product).node, out, casting="no")


def _narrow_product(order: str, a: Node, b: Node) -> Node:
    tape = builder()
    a, b = tape.factors(a, b)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return tape.primitive(NarrowProduct(order), *(tape.broadcast(x, batch + x.shape[-2:]) for x in (a, b)))[0]


def _dot(a: Operand, b: Operand, out: Out = None, axis: Axes = None, keepdims: bool = False) -> Any:
    a, b = lift(a), lift(b)
    if "h" in (a.type.kind, b.type.kind) or (axis is None and not a.ndim == b.ndim == 1):
        return _bound(ops.dot, _unfused_dot, a, b, out, axis=axis, keepdims=keepdims)
    if axis is None and not keepdims:
        return deliver(products.summed(a, b).node, out, casting="unsafe")
    return reductions.reduce("add", a * b, axis, (a * b).dtype, out, keepdims)


def _unfused_dot(
    checks: OptionChecks, a: Any, b: Any, axis: Axes = None, keepdims: bool = False, order: str = "tree"
) -> Any:
    a, b = lift(a), lift(b)
    type_ = element_type(product_dtype(checks, a.dtype, b.dtype))
    if a.ndim == b.ndim == 1 and axis is None:
        b = extents.matched(b, a.shape)
    (a, b), summed = paired(checks, a, b, axis)
    axes = tuple(each - a.ndim for each in summed)
    return _kept(_called(Dot(axes, type_, order), a, b), axes, keepdims)


@_rule_of(ops.spmv)
def _sparse_product(checks: OptionChecks, csr: Any, x: Operand, order: str = "tree") -> Any:
    data, indices, indptr = map(lift, parts_of_csr(csr))
    dtype = product_dtype(checks, data.dtype, lift(x).dtype)
    type_ = _fold_type(checks, "sum", dtype, dtype, order)
    if (x := lift(x)).ndim:
        x = extents.matched(x, with_extent(x.shape, 0, csr.shape[-1]))
    return _called(SparseProduct(tuple(csr.shape), type_, order), data, indices, indptr, x)


# Order


@_rule_of(ops.sort, ops.argsort)
def _sort(
    checks: OptionChecks, x: Any, axis: int | None = -1, kind: str | None = None, stable: Any = None
) -> Any:
    checks.choice("kind", kind, KINDS)
    gives_values = checks.name == "sort"
    x, axis = _along(checks, x if gives_values else np.atleast_1d(lift(x)), axis)
    return _called(sorting.Sort(axis) if gives_values else sorting.ArgSort(axis), x)


@_rule_of(ops.top_k)
def _top_k(checks: OptionChecks, x: Operand, k: Any, axis: int | None = -1, largest: bool = True) -> Any:
    (x, axis), k = _along(checks, x, axis), checks.integer("k", k, least=0)
    if not is_static(x.shape) and extents.is_shorter(x.shape[axis], k):
        raise ValueError(f"an array of shape {x.shape} has no {k} elements on that axis")
    return _called(sorting.TopK(k, axis, bool(largest)), x)


# Neighbours


@_rule_of(ops.neighbor_grid)
def _neighbor_grid(checks: OptionChecks, points: Any, radius: Any, period: Any = None) -> Any:
    def length(name: str, given: Any, dtype: Any) -> Any:
        if not is_traced(given):
            return dtype(grid.checked_length(checks, name, given, points.dtype))
        number, (least, most) = lift(one_number(given, name)).astype(float), grid.LENGTHS[points.itemsize]
        why = f"sb.ops.neighbor_grid: {name}={{value}} is not valid"
        checked = require((number >= least) & (number <= most), why, grid.advice(points.dtype), number)
        return checked.astype(dtype)[()]

    grid.check_points(checks, (points := lift(points)).shape, points.dtype)
    radius = length("radius", radius, np.float64)
    period = tuple(
        None if each is None else length("period", each, points.dtype.type)
        for each in grid.periods_of(checks, period, points.shape[1])
    )
    arrays = _called(SortByCell(tuple(each is not None for each in period)), points, radius, *period)
    return grid.NeighborGrid._make((*arrays, radius, period))


# Bins and bits


@_rule_of(ops.scatter_add)
def _scatter_add(checks: OptionChecks, index: Operand, values: Operand, size: Any) -> Any:
    if lift(values).ndim:
        values = extents.matched(lift(values), lift(index).shape)
    return _called(binning.ScatterAdd(checks.integer("size", size, least=0)), index, values)


def _weighted(x: Any, weights: Any) -> tuple[Any, Any]:
    """Vectors, so that padding can weigh nothing. For no values they give the range from 0 to 1."""
    weights = np.ones_like(x, int) if weights is None else lift(weights)
    ends = lift(np.arange(2).astype(x.dtype))[: 2 * larger(1 - x.size, 0)]
    x = np.append(x, ends)
    return x, extents.with_shape(np.append(weights, np.zeros_like(ends, weights.dtype)), x.shape)


def _within(x: Any, weights: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """Values whose own range is the given one. Those outside it weigh nothing, and neither do its ends."""
    if x.type.is_float and x.type is not F64:
        raise unsupported(
            f"a histogram of {x.dtype} over a traced range", "pass np.linspace(low, high, bins + 1)"
        )
    require(low <= high, "the range of a histogram must not decrease", "pass the lower end first")
    inside = (x >= low) & (x <= high)
    weights = (
        inside.astype(int) if weights is None else np.where(inside, weights, lift(weights).dtype.type(0))
    )
    values = np.append(np.where(inside, x, low).astype(float), lift([low, high]))
    return values, np.append(weights, np.zeros(2, weights.dtype))


def _counted_by_search(x: Any, edges: Any, weights: Any) -> tuple[Any, Any]:
    """For a number of edges that only a run knows."""
    require(~(edges[1:] < edges[:-1]), "the edges of the bins must not decrease{element}", "sort them")
    weights = np.ones_like(x, int) if weights is None else lift(weights).ravel()
    counts = np.zeros_like(edges[1:], int if weights.dtype == bool else weights.dtype)
    inside = (x >= edges[0]) & (x <= edges[-1]) & (lift(counts.size) > 0)
    np.add.at(counts, np.searchsorted(edges[1:-1], x[inside], "right"), weights[inside])
    return counts, edges.copy()


@_rule_of(ops.histogram)
def _counted(
    checks: OptionChecks, x: Operand, bins: Operand = 10, range: Any = None, weights: Any = None
) -> Any:
    if weights is not None:
        weights = extents.matched(lift(weights), lift(x).shape)
    if is_traced(range) and not np.ndim(bins) and lift(range).known() is None:
        x, weights, range = *_within(lift(x), weights, *lift(range)), None
    if not is_static((x := lift(x)).shape):
        x, weights = _weighted(x, weights)
    if np.ndim(bins) and not is_static(lift(bins).shape):
        return _counted_by_search(x.ravel(), lift(bins), weights)
    if np.ndim(bins):
        return _called(binning.Histogram(None, None), x, bins, weights)
    ends = None if range is None else tuple(map(float, range))
    return _called(binning.Histogram(checks.integer("bins", bins, least=1), ends), x, weights)


@rule(np.histogram)
def _histogram(
    a: Operand, bins: Operand = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if weights is not None and lift(weights).dtype == bool:
        raise unsupported("`np.histogram` with weights that are bools", "convert them with `.astype(int)`")
    counts, edges = _counted(OptionChecks("histogram"), a, bins, range, weights)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@_rule_of(ops.pack_bits)
def _pack_bits(checks: OptionChecks, mask: Operand, axis: int | None = -1) -> Any:
    mask, axis = _along(checks, mask, axis)
    return _called(binning.PackBits(axis), mask)


@_rule_of(ops.unpack_bits)
def _unpack_bits(checks: OptionChecks, words: Any, count: Any = None, axis: int | None = -1) -> Any:
    words, axis = _along(checks, words, axis)
    count = None if count is None else checks.integer("count", count, least=0)
    return _called(binning.UnpackBits(count, axis), words)


@_rule_of(ops.bitset_count)
def _count_bits(checks: OptionChecks, words: Any, axis: Axes = None) -> Any:
    return _called(binning.CountBits(_axes(checks, lift(words), axis)), words)


@_rule_of(ops.compress)
def _compress(checks: OptionChecks, mask: Operand, x: Operand, axis: int | None = None) -> Any:
    return lift(np.compress(lift(mask), x, axis))


_AS_NUMPY = "sum prod min max argmin argmax any all count_nonzero nonzero"
_FUSED: dict[Any, Rule] = {
    ops.dot: _dot,
    ops.unique: sets.unique,
    ops.bincount: statistics.bincount,
    ops.searchsorted: searching.searchsorted,
    **{getattr(ops, name): RULES[getattr(np, name)] for name in _AS_NUMPY.split()},
}
for _function, _fused in _FUSED.items():
    rule(_function)(functools.partial(_fusing, _function, _fused))

"""`sb.ops` and `sb.random` in traced code, and NumPy's functions that are made of them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from samebits import ops, random
from samebits.backends.protocol import Device
from samebits.frontend import func
from samebits.ir.types import F32, F64, I8, I32, I64, U32, U64, Type
from samebits.runtime import copying
from samebits.runtime.array import Array
from samebits.runtime.launch import handled_by
from samebits.tape.nodes import Node
from samebits.tracing import trees
from samebits.tracing.refusals import refusal, shape_depends_on_data, unsupported
from samebits.tracing.registry import RULES, rule
from samebits.tracing.rules import products, reductions, searching, statistics
from samebits.tracing.rules.checks import folded, whole_numbers
from samebits.tracing.rules.elementwise import deliver, over_selections
from samebits.tracing.rules.launches import example_of
from samebits.tracing.state import builder, element_type, untraced
from samebits.tracing.tracer import ARRAY, Tracer, lift, node_as, result

_SCANS = {"add": "sum", "mul": "prod"}
_ARRAYS = frozenset({"x", "a", "b", "index", "values", "offsets", "mask", "words", "weights", "csr"})
_signature = functools.cache(inspect.signature)


def _opaque(
    name: str, work: Callable[..., Any], arrays: Sequence[Any], forms: Sequence[Any], batches: bool = False
) -> list[Tracer]:
    """`work(*arrays, out=, device=)` makes the launches. It gets an `out` if it has one result."""

    def run(device: Device, operands: Sequence[Any], results: Sequence[Any]) -> None:
        given = [Array(view, device.name) for view in operands]
        if len(results) == 1:
            work(*given, out=Array(results[0], device.name), device=device)
            return
        for target, made in zip(results, work(*given, device=device), strict=True):
            copying.assign(target, made._view, device)

    return list(
        map(result, builder().call(name, run, [each.node for each in arrays], forms, batches=batches))
    )


def _along(name: str, work: Any, a: Any, axis: int | None, type_: Any) -> Node:
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    work = functools.partial(work, axis=normalize_axis_index(axis, a.ndim) - a.ndim)
    return _opaque(name, work, [a], [(type_, a.shape)], batches=True)[0].node


def _scan(op: str, a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    a = np.atleast_1d(lift(a))
    type_ = reductions.total_type(op, a.type, dtype, out)
    work = functools.partial(ops.scan, op=_SCANS.get(op, op), dtype=type_.dtype)
    return deliver(_along("scan", work, a, axis, type_), out, "unsafe", [a])


rule(np.cumsum)(functools.partial(_scan, "add"))
rule(np.cumprod)(functools.partial(_scan, "mul"))


def _cumulative(
    op: str, x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    if axis is None and lift(x).ndim > 1:
        raise ValueError("an array with several axes needs `axis`")
    totals = _scan(op, x, axis, dtype)
    widths = [(include_initial and each == (axis or 0) % totals.ndim, 0) for each in range(totals.ndim)]
    return np.pad(totals, np.array(widths, int), constant_values=int(op == "mul"))


def _scan_past_nans(op: str, a: Any, *args: Any, **options: Any) -> Any:
    return _scan(op, np.where(np.isnan(a := lift(a)), a.dtype.type(op == "mul"), a), *args, **options)


for _op, _whole, _past_nans in (
    ("add", np.cumulative_sum, np.nancumsum),
    ("mul", np.cumulative_prod, np.nancumprod),
):
    rule(_whole)(functools.partial(_cumulative, _op))
    rule(_past_nans)(functools.partial(_scan_past_nans, _op))


@rule("ufunc.reduceat")
def _reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0) -> Any:
    """The indices must not decrease."""
    if ufunc.__name__.startswith("logical"):
        raise unsupported(f"`np.{ufunc.__name__}.reduceat`")
    op, _ = reductions.combiner(ufunc, "reduceat", array, None)
    array, starts = lift(array), lift(whole_numbers(indices))
    if starts.ndim != 1:
        raise ValueError(f"the indices must be a vector, not an array of shape {starts.shape}")
    axis = normalize_axis_index(axis, array.ndim)
    offsets = np.append(starts, array.shape[axis])
    totals = _primitive(ops.segment_reduce, array, offsets, _SCANS.get(op, op), axis=axis)
    is_empty = (np.diff(offsets) == 0).reshape((-1,) + (1,) * (array.ndim - 1 - axis))
    return np.where(is_empty, np.take(array, starts, axis), totals)


@rule("ufunc.accumulate")
def _accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    op, dtype = reductions.combiner(ufunc, "accumulate", array, dtype)
    if lift(array).ndim != 1 and (axis is None or not lift(array).ndim):
        raise ValueError("`accumulate` runs along one axis of an array")
    return _scan(op, array, axis, dtype, out)


def _check_sort_options(kind: Any, stable: Any) -> None:
    """Any kind may be stable, so they choose nothing."""
    np.sort(np.zeros(0), kind=kind, stable=stable)


@rule(np.sort)
def _sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    _check_sort_options(kind, stable)
    return deliver(_along("sort", ops.sort, a := lift(a), axis, a.type), None, models=[a])


@rule(np.argsort)
def _argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    _check_sort_options(kind, stable)
    return result(_along("argsort", ops.argsort, np.atleast_1d(lift(a)), axis, I64))


def _partition(sort: Any, /, a: Any, kth: Any, axis: int | None = -1) -> Any:
    """Sorted is one of the orders that NumPy allows."""
    made = sort(a, axis)
    if made.size:
        builder().within(folded(lift(whole_numbers(kth))).node, made.shape[axis or 0], "numpy")
    return made


rule(np.partition)(functools.partial(_partition, _sort))
rule(np.argpartition)(functools.partial(_partition, _argsort))


@rule(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = map(lift, keys)
    order: Any = _argsort(first, axis)
    for key in others:
        order = np.take_along_axis(order, np.argsort(np.take_along_axis(key, order, axis), axis), axis)
    return order


def _primitive(primitive: Any, /, *args: Any, **keywords: Any) -> Any:
    """Any primitive, as one operation. A rehearsal that launches nothing checks it, and finds its results."""
    named = _signature(primitive).bind(*args, **keywords).arguments
    out = named.pop("out", None)
    named.pop("device", None)
    sparse = named.pop("csr", None)
    named = {
        name: lift(each) if name in _ARRAYS and each is not None else each for name, each in named.items()
    }
    parts = (
        None if sparse is None else [lift(getattr(sparse, name)) for name in ("data", "indices", "indptr")]
    )
    leaves, structure = trees.flatten((named, parts))
    leaves = [
        leaf.concrete()
        if type(leaf) is Tracer and leaf.kind is not ARRAY and _is_option(leaf, named)
        else leaf
        for leaf in leaves
    ]
    arrays = [leaf for leaf in leaves if type(leaf) is Tracer]
    shape = None if sparse is None else tuple(sparse.shape)
    fixed = [... if type(leaf) is Tracer else leaf for leaf in leaves]

    def work(*given: Any, **options: Any) -> Any:
        each = iter(given)
        named, parts = trees.rebuild(structure, (next(each) if leaf is ... else leaf for leaf in fixed))
        if parts:
            named["csr"] = SimpleNamespace(data=parts[0], indices=parts[1], indptr=parts[2], shape=shape)
        return primitive(**named, **options)

    with untraced(), handled_by(lambda launch: None):
        made = work(*(np.asarray(example_of(each)) for each in arrays), device="cpu")
    forms = [(element_type(each.dtype), each.shape) for each in (made if type(made) is tuple else (made,))]
    results = _opaque(primitive.__name__, work, arrays, forms)
    return tuple(results) if type(made) is tuple else deliver(results[0].node, out, casting="no")


def _is_option(leaf: Tracer, named: dict[str, Any]) -> bool:
    return all(named.get(name) is not leaf for name in _ARRAYS)


def _fusing(primitive: Any, fused: Any, /, *args: Any, **keywords: Any) -> Any:
    """A primitive that is also a node of the tape, which fuses."""
    named = _signature(primitive).bind(*args, **keywords).arguments
    named.pop("device", None)
    if named.pop("order", "tree") != "tree":
        return _primitive(primitive, *args, **keywords)
    return fused(named.pop(next(iter(named))), **named)


def _matmul(a: Any, b: Any, out: Any = None, accumulate: bool = False) -> Any:
    types = {lift(a).type, lift(b).type}
    if types != {I8} and not all(type_.is_float for type_ in types):
        raise refusal("sb.ops.matmul takes floats, or two arrays of i8", "convert with `.astype`, or use `@`")
    if accumulate and out is None:
        raise refusal("accumulate=True has nothing to add to", "pass out=")
    product = products.chained(a, b, I32 if I8 in types else F64 if F64 in types else F32)
    return deliver((out + product if accumulate else product).node, out, casting="no")


def _dot(a: Any, b: Any, out: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    a, b = lift(a), lift(b)
    if "h" in (a.type.kind, b.type.kind) or (axis is None and not a.ndim == b.ndim == 1):
        return _primitive(ops.dot, a, b, out, axis=axis, keepdims=keepdims)
    if axis is None and not keepdims:
        return deliver(products.summed(a, b).node, out, casting="unsafe")
    return reductions.reduce("add", a * b, axis, (a * b).dtype, out, keepdims)


def _refuse(name: str, /, *args: Any, **keywords: Any) -> Any:
    raise shape_depends_on_data(f"`sb.ops.{name}`")


_FUSED = {
    "matmul": _matmul,
    "dot": _dot,
    "bincount": statistics.bincount,
    "searchsorted": searching.searchsorted,
}
_FUSED |= {
    name: RULES[getattr(np, name)] for name in "sum prod min max argmin argmax any all count_nonzero".split()
}
for _name in ops.__all__:
    _function = getattr(ops, _name)
    if _name in _FUSED:
        rule(_function)(functools.partial(_fusing, _function, _FUSED[_name]))
    elif _name in ("compress", "nonzero", "unique"):
        rule(_function)(functools.partial(_refuse, _name))
    else:
        rule(_function)(functools.partial(_primitive, _function))
rule("spmv")(RULES[ops.spmv])


@rule(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if weights is not None and lift(weights).dtype == bool:
        raise unsupported("`np.histogram` with weights that are bools", "convert them with `.astype(int)`")
    bins = bins if np.ndim(bins) == 0 else lift(bins)
    counts, edges = _primitive(ops.histogram, a, bins, range, weights=weights)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@functools.cache
def _drawing(draw: Any, type_: Type) -> Any:
    dtype = type_.dtype.type

    def element(seed: Any, first: Any, second: Any, third: Any) -> Any:
        counter = (first, second, third)
        return random.bits(seed, counter) if draw is random.bits else draw(seed, counter, dtype)

    return func(element)


def _draw(draw: Any, seed: Any, counter: Any, dtype: Any = np.float64, *, device: Any = None) -> Any:
    return _drawn(seed, *(counter if isinstance(counter, tuple) else (counter,)), draw=draw, dtype=dtype)


@over_selections
def _drawn(*numbers: Any, draw: Any, dtype: Any) -> Any:
    parts = [lift(part) for part in numbers]
    type_ = U64 if draw is random.bits else element_type(dtype)
    if not 2 <= len(parts) <= 4 or not all(part.type.is_integer for part in parts):
        raise refusal("a seed and a counter must be integers", "pass a counter of one to three integer parts")
    if draw is not random.bits and type_ not in (F32, F64):
        raise refusal(f"a random number cannot have the type {type_.dtype}", "pass sb.f32 or sb.f64")
    given = [*(result(part.node) for part in parts), 0, 0]
    words = [node_as(part, word) for part, word in zip(given, (U64, U64, U32, U32), strict=False)]
    return result(builder().apply(_drawing(draw, type_), words, type_))


for _function in (random.bits, random.uniform, random.normal):
    rule(_function)(functools.partial(_draw, _function))

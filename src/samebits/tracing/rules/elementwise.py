"""Ufuncs and their kin, with NumPy's own choice of types."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.ir.types import BOOL, F32, F64, I64, Type
from samebits.tape.ir.nodes import Constant, Node, Shape
from samebits.tracing.core import extents
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import Selection, array_or_selection, packed
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.storage import Component, Strides, layout_for, packed_strides, strides_like
from samebits.tracing.core.tracer import (
    ARRAY,
    PYTHON_TYPES,
    WEAK,
    ArrayLike,
    DTypeLike,
    Operand,
    Out,
    Tracer,
    lift,
    node_as,
    result,
)
from samebits.tracing.rules.checks import destination, require_cast, where_mask
from samebits.tracing.rules.formulas import (
    COMPARISONS,
    FORMULAS,
    ON_BITS,
    on_complex,
    power_by_stand_in,
    whole_power,
)

_BOOL = np.dtype(bool)
_MOST_DECIMALS = 400  # past any float
NO_VALUE: Any = np._NoValue


def over_selections(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let an elementwise function take `a[mask]`: it then works on all elements, and keeps the mask."""

    @functools.wraps(function)
    def extended(*args: Any, **options: Any) -> Any:
        first = next((arg for arg in args if type(arg) is Selection), None)
        out = options.get("out")
        if first is None and type(out) is not Selection:
            return function(*args, **options)
        model: Any = first if out is None else out
        given = (*args, options.get("where"))
        if type(model) is not Selection or not all(
            arg is None or isinstance(arg, np.ufunc) or model.fits(arg) for arg in given
        ):
            made = function(*map(packed, args), **{name: packed(each) for name, each in options.items()})
            return made if out is None else out
        spread = [arg if arg is None or isinstance(arg, np.ufunc) else model.spread(arg) for arg in args]
        if options.get("where", True) is not True:
            options["where"] = model.spread(options["where"])
        if args and args[0] is np.power:
            spread[-1] = _exponent_where(model.spread_mask, spread[-1])
        if out is not None:
            function(*spread, **{**options, "out": out.full})
            return out
        fulls = function(*spread, **options)
        return tuple(map(model.like, fulls)) if isinstance(fulls, tuple) else model.like(fulls)

    return extended


def _exponent_where(mask: Operand, exponent: Any) -> Any:
    """A negative power of an integer faults, which it must not where it is left out."""
    may_fault = type(exponent) is Tracer and exponent.ndim and exponent.dtype.kind == "i"
    return choose(mask, exponent, 0) if may_fault else exponent


def operand(value: Operand) -> Any:
    return value if type(value) in PYTHON_TYPES else lift(value)


def promoted_as(value: Operand) -> Any:
    """A dtype, or the type of a Python number, which yields to any dtype of its kind."""
    if type(value) is Tracer and value.kind is not WEAK:
        return value.type.dtype
    kind = value.python_type if type(value) is Tracer else type(value)
    return _BOOL if kind is bool else kind


@rule(np.result_type)
def result_type(*values: Any) -> np.dtype[Any]:
    examples = [
        (value.python_type() if value.kind is WEAK else value.dtype)
        if type(value) is Tracer
        else (value.dtype if type(value) is Selection else value)
        for value in values
    ]
    return np.result_type(*examples)


@functools.cache
def loop_types(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: DTypeLike, casting: Any) -> tuple[Type, ...]:
    """The types in which NumPy takes the operands and gives the results."""
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    fixed: dict[str, Any] = (
        {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    )
    dtypes = ufunc.resolve_dtypes(kinds + (None,) * ufunc.nout, casting=casting, **fixed)
    return tuple(map(element_type, dtypes))


def deliver(node: Node, out: Out, casting: Any = "same_kind", models: Sequence[Any] = ()) -> Tracer:
    """A result: new, laid out like `models`, or else stored in `out`, which has its shape."""
    if out is None:
        if len(node.shape) < 2:
            return result(node)
        layouts = [(model.shape, model.layout) for model in models if type(model) is Tracer]
        return result(node, strides_like(node.shape, layouts))
    target = destination(out)
    if node.type is not target.type and not np.can_cast(node.type.dtype, target.dtype, casting):
        raise TypeError(f"cannot store a result of {node.type.dtype} in an array of {target.dtype}")
    if extents.differ(node.shape, target.shape):
        raise ValueError(f"a result of shape {node.shape} does not fit an output of shape {target.shape}")
    target.assign(builder().cast(node, target.type))
    return target


def _deliver_where(node: Node, out: Out, where: Operand, casting: str, models: Sequence[Any] = ()) -> Tracer:
    """As a ufunc does: the result broadcasts to `out`, which keeps its elements where `where` is false."""
    b = builder()
    if out is None:
        node = node if where is True else b.op("select", where_mask(where).node, node, 0)
        return deliver(node, None, models=models)
    target = destination(out)
    if where is not True:
        require_cast(node.type.dtype, target.dtype, casting)
        node = b.op("select", where_mask(where).node, b.cast(node, target.type), target.node)
    if node.shape != target.shape and extents.broadcasts_to(node.shape, target.shape):
        node = b.broadcast(node, target.shape)
    return deliver(node, target, casting)


def _whole_exponent(exponent: Operand) -> int | None:
    if type(exponent) is Tracer:
        is_known = not exponent.shape and exponent.type.is_integer and isinstance(exponent.node, Constant)
        return int(exponent) if is_known else None
    return exponent if type(exponent) is int and exponent.bit_length() <= 64 else None


def stands_in(value: Any) -> bool:
    """Whether it is a number that an unrolled loop, or a trace for one call, would have as a constant."""
    if type(value) is not Tracer or value.shape or not current().culprits_of(value.node):
        return False
    current().stand_ins_used += 1
    if value.kind is not WEAK:  # NumPy's own arithmetic is not always folded
        current().prefer_known(value.node)
    return value.kind is WEAK


def _comparable(value: Any, other: Any) -> Any:
    """NumPy compares an integer array with a Python int exactly, whether or not that fits its type."""
    if promoted_as(value) is not int or type(other) is not Tracer or not other.type.is_integer:
        return value
    if type(value) is Tracer:
        return result(value.node)
    if other.type.lowest <= value <= other.type.highest:
        return value
    return lift(np.float64(np.inf if value > 0 else -np.inf))


def is_unlike_numbers(value: Any) -> bool:
    """Whether it is known to equal no number."""
    kind: Any = type(value)
    if value is None or isinstance(value, str | bytes | dict | set):
        return True
    may_be_array = any(hasattr(kind, name) for name in ("__array__", "__array_ufunc__", "__len__"))
    return kind.__eq__ is object.__eq__ and not may_be_array


@over_selections
def apply(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Out = None,
    where: Operand = True,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Any:
    b, name = builder(), ufunc.__name__
    operands = [operand(value) for value in inputs]
    if name == "power" and where is not True:
        operands[1] = _exponent_where(where_mask(where), operands[1])
    if name in COMPARISONS:
        operands = [_comparable(*operands), _comparable(*reversed(operands))]
    dtype = None if dtype is None else np.dtype(dtype)
    types = loop_types(ufunc, tuple(map(promoted_as, operands)), dtype, casting)
    given = [node_as(value, type_) for value, type_ in zip(operands, types, strict=False)]
    if name in ON_BITS and types[0].kind == "h":
        made: Any = FORMULAS[name](b, *given)
    elif types[0].is_complex:
        made = on_complex(name, b, *given)
    else:
        given = [b.cast(node, F32) if node.type.kind == "h" else node for node in given]
        count = _whole_exponent(operands[1]) if name == "power" else None
        if count is not None:
            made = whole_power(b, given[0], count)
        elif name.endswith("power") and types[0].is_float and stands_in(exponent := operands[1]):
            is_whole = name == "power" and exponent.type.is_integer
            made = power_by_stand_in(b, given[0], exponent.node if is_whole else given[1])
        else:
            made = FORMULAS[name](b, *given)
    parts = [made] if ufunc.nout == 1 else made
    outs = [out] if ufunc.nout == 1 else out or (None,) * ufunc.nout
    if type(outs) not in (list, tuple) or len(outs) != ufunc.nout:
        raise TypeError(f"`out` must be a tuple of {ufunc.nout} arrays")
    results = []
    for node, type_, each in zip(parts, types[ufunc.nin :], outs, strict=True):
        results.append(_deliver_where(b.cast(node, type_), each, where, casting, operands))
        if order != "K" and each is None:
            results[-1].layout = _ufunc_layout(results[-1].shape, order, operands)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _ufunc_layout(shape: Shape, order: str, operands: Sequence[Any]) -> Strides:
    arrays = [each for each in operands if type(each) is Tracer]
    if order is None:
        return strides_like(shape, [(each.shape, each.layout) for each in arrays])
    if order == "A":
        order = "F" if all(each.phantom().flags.f_contiguous for each in arrays) else "C"
    return layout_for(shape, order)


def is_python_number(value: Any) -> bool:
    return type(value) in PYTHON_TYPES or (type(value) is Tracer and value.kind is WEAK)


def operate(ufunc: np.ufunc, *inputs: Any) -> Any:
    """An operator. Among Python's numbers it gives one, and does arithmetic on bools as on ints."""
    if not all(map(is_python_number, inputs)):
        is_array = getattr(inputs[0], "kind", ARRAY) is ARRAY
        is_square = ufunc is np.power and is_array and type(inputs[1]) is int and inputs[1] == 2  # for bools
        return apply(np.square, inputs[0]) if is_square else apply(ufunc, *inputs)
    if not ufunc.__name__.startswith("bitwise"):
        inputs = tuple(Tracer(node_as(x, I64), WEAK) if promoted_as(x) is _BOOL else x for x in inputs)
    if ufunc is np.power and promoted_as(inputs[0]) is not complex and (_whole_exponent(inputs[1]) or 0) < 0:
        inputs = Tracer(node_as(inputs[0], F64), WEAK), inputs[1]
    made = apply(ufunc, *inputs)
    return tuple(Tracer(x.node, WEAK) for x in made) if type(made) is tuple else Tracer(made.node, WEAK)


@over_selections
def choose(condition: Operand, x: Any, y: Operand) -> Tracer:
    condition, x, y = operands = [operand(value) for value in (condition, x, y)]
    type_ = element_type(result_type(x, y))
    node = builder().op("select", node_as(condition, BOOL), node_as(x, type_), node_as(y, type_))
    return deliver(node, None, models=operands) if node.shape else Tracer(node)


def of_each_part(function: Callable[..., Any], z: Tracer, *args: Any) -> Tracer:
    """For a function of real arrays."""
    return result(builder().joined(*(lift(function(part, *args)).node for part in (z.real, z.imag))))


def conjugated(z: Any) -> Any:
    return apply(np.conjugate, z) if z.dtype.kind == "c" else z


def squared_size(z: Any) -> Any:
    return z.real * z.real + z.imag * z.imag if z.dtype.kind == "c" else z * z


@rule(np.round, np.around)
def _round(a: Operand, decimals: int = 0, out: Out = None) -> Any:
    a, decimals = array_or_selection(a), operator.index(decimals)
    scale = math.prod([10.0] * min(abs(decimals), _MOST_DECIMALS))
    if a.dtype.kind == "c":
        return deliver(of_each_part(_round, lift(a), decimals).node, out)
    if a.dtype == bool and decimals:
        raise TypeError("bools cannot be rounded to a number of decimals")
    if a.dtype.kind in "iu" and decimals >= 0:
        return apply(np.maximum, a, a, out=out)
    if decimals < 0:
        rounded = np.rint(a / scale) * scale
        return rounded.astype(a.dtype) if out is None else apply(np.positive, rounded, out=out)
    return apply(np.divide, np.rint(a * scale), scale, out=out) if decimals else apply(np.rint, a, out=out)


@rule(np.copyto)
def copyto(dst: Operand, src: Operand, casting: str = "same_kind", where: Operand = True) -> None:
    dst, src = destination(dst), operand(src)
    node = node_as(src, element_type(result_type(src, dst)) if is_python_number(src) else src.type)
    if set(node.shape[: -dst.ndim or None]) == {1}:
        node = builder().reshape(node, node.shape[len(node.shape) - dst.ndim :])
    _deliver_where(node, dst, where, casting)


@rule(np.isclose)
def _isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> ArrayLike:
    a, b = array_or_selection(a), array_or_selection(b) * 1.0
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@rule(np.allclose)
def _allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Tracer:
    return Tracer(_isclose(a, b, rtol, atol, equal_nan).all().node, WEAK)


def _component(name: str, z: ArrayLike) -> ArrayLike:
    if type(z) is Selection:
        return z.map(lambda full: _component(name, full).copy())
    z = lift(z)
    if z.kind is not ARRAY:
        return Tracer(Component(name).get(builder(), z.node), z.kind)
    strides = tuple(2 * stride for stride in z.layout or packed_strides(z.shape))
    view = z.through(Component(name), z.shape, strides)
    view.type = z.type.part
    return view


@rule(np.real)
def _real(val: Operand) -> ArrayLike:
    if (val := array_or_selection(val)).dtype.kind == "c":
        return _component("real", val)
    return +val if is_python_number(val) else val


@rule(np.imag)
def _imag(val: Operand) -> ArrayLike:
    if (val := array_or_selection(val)).dtype.kind == "c":
        return _component("imag", val)
    if type(val := _real(val)) is Selection:
        return val.map(_imag)
    zeros = Tracer(builder().constant(0, val.type, val.shape), val.kind, val.layout)
    zeros.is_writable = False
    return zeros


rule(np.fix)(lambda x, out=None: apply(np.trunc, x, out=out))
rule(np.isposinf)(lambda x: apply(np.equal, x, np.inf))
rule(np.isneginf)(lambda x: apply(np.equal, x, -np.inf))
rule(np.iscomplexobj)(lambda x: array_or_selection(x).dtype.kind == "c")
rule(np.isrealobj)(lambda x: array_or_selection(x).dtype.kind != "c")

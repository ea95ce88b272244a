"""Elementwise work and simple reductions on labelled arrays. `state/labels.py` says what stands for one.

Each operation runs twice: the library's own on samples, which gives the labels and the dtype, and NumPy's on
the traced values. Whatever else the libraries define is refused, since it would not mean what NumPy means.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from samebits.interchange import is_labelled
from samebits.introspection.guards import MISSING
from samebits.ir.types import BOOL, F64
from samebits.tracing.core import registry
from samebits.tracing.core.refusals import refusal, unsupported
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import ARRAY, SCALAR, ArrayLike, lift
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, model, model_named
from samebits.tracing.python.models.foreign import libraries
from samebits.tracing.python.state.labels import NAME, SAMPLE_EXTENT, SeriesLabels, traced, with_labels
from samebits.tracing.python.state.values import Deferred, holds_traced, is_plain, type_of

_PLAIN = "work on its `.values`, or do this outside the jitted function"
_DIVISIONS = operator.floordiv, operator.mod, divmod, np.floor_divide, np.remainder, np.divmod
# pandas takes NumPy's scalars as Python's numbers in these.
_SCALARS_ARE_WEAK = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.pow),
    *(np.add, np.subtract, np.multiply, np.divide, np.power, *_DIVISIONS),
)
_REDUCTIONS = "sum prod mean var std min max any all".split()
# NumPy's functions that take the plain array, and give one.
_OF_VALUES = frozenset(
    """allclose array_equal column_stack concatenate diff digitize dot empty_like full_like gradient hstack
    interp isclose isin nan_to_num ndim ones_like outer select shape stack vstack where zeros_like""".split()
)


def plain(value: Any) -> Any:
    """The values of a labelled array, or of those in a list. Anything else stays as it is."""
    if type(value) in (list, tuple) and any(map(traced, current().heap.fill_known(value))):
        return type(value)(map(plain, current().heap.fill(value)))
    return made.args[0] if (made := traced(value)) else value


def is_among(args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    return any(plain(each) is not each for each in (*args, *keywords.values()))


def takes(name: str, operands: Sequence[Any]) -> bool:
    """Exact work on captured data alone is left to pandas, so that its result may select from a table."""
    labelled = [each for each in operands if is_labelled(type_of(each))]
    if not labelled:
        return False
    is_captured = all((outer := current().heap.outer(each)) and not outer.is_argument for each in labelled)
    if is_captured and libraries.has_method(type(labelled[0]), name) and not holds_traced(tuple(operands)):
        return False
    return all(map(traced, labelled))


def _is_series(array: Deferred) -> bool:
    return isinstance(array.function, SeriesLabels)


def _refused(array: Deferred, what: str) -> Exception:
    return unsupported(f"{what} of a `{array.kind.__name__}`", _PLAIN)


def _labels(array: Deferred) -> Any:
    return array.function


def _dimensions(array: Deferred) -> tuple[Hashable, ...]:
    return _labels(array).dimensions_of(_labels(array).sample)  # type: ignore[no-any-return]


def _sample(value: Any) -> Any:
    if made := traced(value):
        return _labels(made).sample
    if not isinstance(value, ArrayLike):
        if not is_plain(value) and not isinstance(value, type):
            raise unsupported(f"a `{type_of(value).__name__}` beside a labelled array", _PLAIN)
        return value
    if (value := lift(value)).kind is not ARRAY:
        return value.python_type(1)
    return np.ones([1 if extent == 1 else SAMPLE_EXTENT for extent in value.shape], value.dtype)


def _on_samples(function: Callable[..., Any], /, *samples: Any, **keywords: Any) -> Any:
    """No `except` sees its errors, which may be about the samples alone."""
    with np.errstate(all="ignore"):
        return function(*samples, **keywords)


def _matched(arrays: Sequence[Deferred]) -> dict[Hashable, int]:
    """The length of each dimension. The libraries would align labels that differ, which moves elements."""
    lengths: dict[Hashable, int] = {}
    numbers: dict[Hashable, int] = {}
    for array in arrays:
        if array.kind is not arrays[0].kind:
            raise _refused(array, f"mixing a `{arrays[0].kind.__name__}` with the labels")
        labels = _labels(array)
        along_axes = {key for key, label in labels.of(labels.sample).items() if np.ndim(label)}
        extents = zip(_dimensions(array), array.args[0].shape, strict=True)
        differing = [key for key, extent in extents if lengths.setdefault(key, extent) != extent]
        for key, number in labels.numbers.items():
            if key in along_axes and not _are_equal(array, numbers.setdefault(key, number), number):
                differing.append(key)
        if differing:
            why = f"the operands' labels differ in `{differing[0]}`"
            raise refusal(why, "align them outside the jitted function, or work on their `.values`")
    return lengths


def _are_equal(array: Deferred, one: int, other: int) -> bool:
    """Two indexes may be equal without being alike, as when only one has a name."""
    holders = (current().labelled[number][0] for number in (one, other))
    return one == other or (_is_series(array) and libraries.answer(_have_equal_indexes, *holders))


def _have_equal_indexes(one: Any, other: Any) -> bool:
    return bool(one.index.equals(other.index))


def _aligned(value: Any, dimensions: Sequence[Hashable]) -> Any:
    """The values, with their axes where the result has those dimensions."""
    if not (array := traced(value)):
        return value
    own, values = _dimensions(array), array.args[0]
    if own == tuple(dimensions):
        return values
    turned = np.transpose(values, [own.index(each) for each in dimensions if each in own])
    return turned[(*(slice(None) if each in own else None for each in dimensions), ...)]


def _elementwise(theirs: Callable[..., Any], ours: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    arrays = [array for each in (*args, *keywords.values()) if (array := traced(each))]
    lengths, first = _matched(arrays), arrays[0]

    def sample_of(value: Any) -> Any:
        sample = _sample(value)
        return sample.set_axis(_labels(first).sample.index) if _is_series(first) and traced(value) else sample

    samples = _on_samples(
        theirs, *map(sample_of, args), **{name: sample_of(each) for name, each in keywords.items()}
    )
    dimensions = _labels(first).dimensions_of(samples[0] if type(samples) is tuple else samples)
    results = ours(
        *(_aligned(each, dimensions) for each in args),
        **{name: _aligned(each, dimensions) for name, each in keywords.items()},
    )
    shape = tuple(lengths[each] for each in dimensions)
    if type(samples) is tuple:
        return tuple(_labelled(first, *pair, shape) for pair in zip(samples, results, strict=True))
    return _labelled(first, samples, results, shape)


def _labelled(operand: Deferred, sample: Any, values: Any, shape: tuple[int, ...]) -> Any:
    values = lift(values)
    if (values.dtype, values.shape) != (sample.dtype, shape):
        raise _refused(operand, "this operation, whose dtype or shape would not be NumPy's,")
    return with_labels(sample, registry.call(np.asarray, values)) if type(sample) is operand.kind else values


# Operators and NumPy's functions


def operate(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """An operator or a ufunc."""
    first = next(filter(None, map(traced, args)), None)
    if not first or function is operator.matmul or getattr(function, "signature", None):
        raise unsupported(f"`{function.__name__}` on a labelled array", _PLAIN)
    if keywords.keys() - {"dtype"} or len(args) > getattr(function, "nin", 2):
        raise _refused(first, "a ufunc's `out` or `where`")

    def on_values(*values: Any, **options: Any) -> Any:
        if _is_series(first) and function in _SCALARS_ARE_WEAK:
            values = tuple(
                call(call(getattr, each, "item")) if lift(each).kind is SCALAR else each for each in values
            )
        result = call(function, *values, **options)
        if _is_series(first) and function in _DIVISIONS and not is_plain(values[1]):
            if not (result[0] if type(result) is tuple else result).type.is_float:
                raise _refused(first, "division by integers, where a zero would make floats,")
        return result

    return _elementwise(function, on_values, *args, **keywords)


def update(function: Callable[..., Any], in_place: Callable[..., Any], target: Any, other: Any) -> Any:
    """An operator in place."""
    if not (array := traced(target)):
        raise unsupported("updating a plain array by a labelled one", "take the `.values` of that")
    if _is_series(array) and type(target) is not Deferred:
        raise unsupported("updating a `Series` from outside", "return a new one")
    result = operate(function, target, other)
    sample = _on_samples(
        in_place, _sample(target).copy(), _sample(target if _is_series(array) and traced(other) else other)
    )
    if (
        with_labels(sample, result.args[0]).function is not array.function
        or result.args[0].type is not array.args[0].type
    ):
        raise _refused(array, "an update that changes the labels or the dtype")
    array.args[0][...] = result.args[0]
    return target


def numpy_call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    name, array = function.__name__, traced(args[0]) if args else None
    if name in _OF_VALUES and function is getattr(np, name):
        return call(function, *map(plain, args), **{key: plain(each) for key, each in keywords.items()})
    name = {"amin": "min", "amax": "max", "around": "round"}.get(name, name)
    if array and name in _REDUCTIONS:
        return _reduce(name, function, 0, *args, **keywords)
    if array and name in ("clip", "round") and not keywords.keys() - {"decimals"}:
        if all(_dimensions(each) == _dimensions(array) for each in filter(None, map(traced, args))):
            return _change(name, function, *args, **keywords)
    raise unsupported(f"{registry.name_of(function)} of a labelled array", _PLAIN)


@model_named("xarray.core.computation.where", "xarray.computation.computation.where")
def _where(function: Any, cond: Any, x: Any, y: Any) -> Any:
    if not any(map(traced, (cond, x, y))):
        return call(np.where, cond, x, y)
    return _elementwise(function, functools.partial(call, np.where), cond, x, y)


# Methods and attributes


def _reduce(name: str, theirs: Callable[..., Any], ddof: int, x: Any, /, *axis: Any, **keywords: Any) -> Any:
    array: Any = traced(x)
    values, is_logic = array.args[0], name in ("any", "all")
    if axis[1:] or keywords.keys() - {"dim", "axis", "ddof", "skipna"} or (is_logic and values.type.is_float):
        raise _refused(array, f"this call of `{name}`")
    axis, keywords = natives.expose((axis, keywords))
    sample = _on_samples(theirs, _sample(x), *axis, **keywords)
    lengths = dict(zip(_dimensions(array), values.shape, strict=True))
    kept = _labels(array).dimensions_of(sample) if type(sample) is array.kind else ()
    options: dict[str, Any] = {"axis": tuple(at for at, each in enumerate(lengths) if each not in kept)}
    if name in ("var", "std"):
        options["ddof"] = keywords.get("ddof", ddof)
    skips_nan = values.type.is_float and keywords.get("skipna") is not False
    result = call(getattr(np, f"nan{name}" if skips_nan else name), values, **options)
    return _labelled(array, sample, result, tuple(lengths[each] for each in kept))


def _clip_series(x: Any, lower: Any = None, upper: Any = None) -> Any:
    """pandas ignores a bound that is NaN, and swaps two numbers that are in the wrong order."""
    if lower is not None and upper is not None and not (np.ndim(lower) or np.ndim(upper)):
        is_reversed = lift(lower) > upper
        lower, upper = np.where(is_reversed, upper, lower), np.where(is_reversed, lower, upper)
    x = x if lower is None else np.where(x < lower, lower, x)
    return x if upper is None else np.where(x > upper, upper, x)


_METHODS: dict[str, Callable[..., Any]] = {
    "abs": lambda x: np.abs(x),
    "astype": lambda x, dtype: x.astype(dtype),
    "clip": lambda x, min=None, max=None: np.clip(x, min, max),
    "copy": lambda x: x.copy(),
    "fillna": lambda x, value: np.where(x != x, value, x),
    "round": lambda x, decimals=0: np.round(x, decimals),
    "where": lambda x, cond, other=np.nan: np.where(cond, x, other),
    **dict.fromkeys(("isna", "isnull"), lambda x: x != x),
    **dict.fromkeys(("notna", "notnull"), lambda x: x == x),
}


def _method(name: str, x: Any, /, *args: Any, **keywords: Any) -> Any:
    array: Any = traced(x)
    theirs = getattr(array.kind, name)
    if name in _REDUCTIONS:
        return _reduce(name, theirs, int(_is_series(array)), x, *args, **keywords)
    return _change(name, theirs, x, *args, **keywords)


def _change(name: str, theirs: Callable[..., Any], x: Any, /, *args: Any, **keywords: Any) -> Any:
    array: Any = traced(x)
    rule = _clip_series if name == "clip" and _is_series(array) else _METHODS[name]

    def ours(values: Any, /, *args: Any, **keywords: Any) -> Any:
        result = natives.ours(registry.invoke, name, rule, values, *args, **keywords)
        may_widen = name in ("clip", "fillna", "where") and (
            result.type is not values.type or values.itemsize < 8
        )
        is_cast_checked = name == "astype" and values.type.is_float and result.type.is_integer
        if _is_series(array) and (may_widen or is_cast_checked):
            raise _refused(array, f"`{name}`, whose outcome pandas would decide by the values,")
        return result.copy() if result is values else result

    return _elementwise(theirs, ours, x, *args, **keywords)


def _values(array: Deferred) -> Any:
    """A `Series` that does not let them be written does not show its later changes in them either."""
    values = array.args[0]
    if not current().heap.outer(values) and not _labels(array).sample.values.flags.writeable:
        values = values.copy()
        values.setflags(write=False)
    return values


def _to_numpy(array: Deferred, /, dtype: Any = None, copy: bool | None = None) -> Any:
    return registry.call(np.array if copy else np.asarray, _values(array), dtype)


def _store_where(array: Deferred, /, mask: Any, value: Any) -> None:
    """`x[mask] = number`. With other dtypes, pandas would let the number decide whether that is an error."""
    values, chosen = array.args[0], traced(mask)
    is_number = isinstance(value, ArrayLike | int | float) and not np.ndim(value)
    if not (chosen and chosen.args[0].type is BOOL and is_number and values.type is F64):
        raise _refused(array, "a store, other than of one number through a mask into f64,")
    _matched([array, chosen])
    _on_samples(operator.setitem, _sample(array).copy(), _sample(chosen).values, _sample(value))
    values[chosen.args[0]] = value


model(_store_where)(_store_where)
model(_method)(_method)
model(_to_numpy)(_to_numpy)
_OF_A_NUMBER: dict[str, Callable[..., Any]] = {"__bool__": operator.truth, "__float__": float, "__int__": int}


def attribute(owner: Any, name: str) -> Any:
    """MISSING if it is for the host to select, from an outer object."""
    is_known = name in (*_METHODS, *_REDUCTIONS) and takes(name, [owner])
    is_of_values = name in ("values", "data", "to_numpy", "__array__")
    if not (is_known or is_of_values or type(owner) is Deferred) or not (array := traced(owner)):
        return MISSING
    values, labels = array.args[0], _labels(array)
    if not hasattr(array.kind, name):
        if type(owner) is not Deferred:
            return MISSING
    elif is_known:
        return functools.partial(_method, name, owner)
    elif name in ("values", "data"):
        return _values(array)
    elif is_of_values:
        return functools.partial(_to_numpy, array)
    elif name == "__setitem__":
        return functools.partial(_store_where, array)
    elif name in ("shape", "ndim", "size", "dtype", "__len__", "item"):
        return call(getattr, values, name)
    elif name in _OF_A_NUMBER and not values.ndim:
        return functools.partial(_OF_A_NUMBER[name], values)
    elif name == "dims":
        return _dimensions(array)
    elif name in ("name", "index"):
        holder = dict(zip(labels.numbers, array.args[1:], strict=True)).get(NAME if name == "name" else name)
        return None if holder is None else call(getattr, holder, name)
    raise _refused(array, f"`{name}`")

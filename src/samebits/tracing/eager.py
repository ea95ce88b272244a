"""Operators, NumPy's functions and advanced indexing on `sb.Array`, each as a jitted function of one line."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import samebits.ops as ops
from samebits.frontend.python.signature import ConstArg
from samebits.ir.types import I64
from samebits.runtime.array import Array, is_array, view_of
from samebits.source import caller_frame, caller_span
from samebits.tracing.arguments import DynamicInt
from samebits.tracing.core.registry import call, find, name_of
from samebits.tracing.core.state import CURRENT
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.function import Jit
from samebits.tracing.python.models.foreign.libraries import is_sparse
from samebits.tracing.python.models.natives import expose
from samebits.tracing.rules.elementwise import is_unlike_numbers
from samebits.tracing.rules.ufuncs import call_ufunc

# They answer with Python's values or write files, so the host is where they belong.
_ON_HOST = frozenset(
    """allclose array2string array_equal array_equiv array_repr array_str can_cast iscomplexobj isrealobj
    may_share_memory ndim result_type save savetxt savez savez_compressed shape shares_memory size""".split()
)
# The size of their results depends on the data, so they go to their namesakes in `sb.ops`.
_PRIMITIVES = (np.nonzero, np.unique, np.compress, np.bincount)
# A float among their arguments is an option, which tracing needs to know.
_WITH_FLOAT_OPTIONS = (
    *(np.linalg.norm, np.linalg.vector_norm, np.linalg.matrix_norm, np.linalg.cond),
    *(np.histogram, np.cov),
)
_LONG_LIST = 32
_ARRAYS, _AS_THEY_ARE = frozenset({Array}), frozenset({Array, float})  # operands that need no converting
_OPERANDS = (int, float, complex, np.generic, list, tuple, range)


class _Slice(NamedTuple):
    start: Any
    stop: Any
    step: Any


def _in_place(ufunc: Any, target: Any, *inputs: Any) -> Any:
    return call_ufunc(ufunc, "__call__", target, *inputs, out=target)


def _with_slices(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_with_slices, value))
    return slice(*value) if type(value) is _Slice else value


def _is_long_list(value: Any) -> bool:
    is_long = type(value) is list and len(value) > _LONG_LIST
    return is_long and all(isinstance(item, int | float | np.generic) for item in value)


def _without_slices(value: Any) -> Any:
    """Slices cannot be hashed, and a long list is better as one array."""
    if type(value) is tuple:
        return value if _AS_THEY_ARE.issuperset(map(type, value)) else tuple(map(_without_slices, value))
    if type(value) is slice:
        ends = value.start, value.stop, value.step
        return _Slice(*(end if end is None else end.__index__() for end in ends))
    return np.array(value) if _is_long_list(value) else value


def _by_line(rule: Callable[..., Any]) -> Jit:
    """The caller's line is part of each trace, since a fault names the line that was traced."""

    def function_call(file: str, line: int, first: Any, args: Any, *keywords: tuple[str, Any]) -> Any:
        return rule(first, *expose(_with_slices(args)), **expose(dict(keywords)))

    return Jit(function_call, native=True)


_UFUNC, _IN_PLACE = Jit(call_ufunc, native=True), Jit(_in_place, native=True)
_FUNCTION, _UFUNC_METHOD = _by_line(call), _by_line(call_ufunc)
_SPARSE: dict[np.ufunc, Jit] = {np.matmul: Jit(operator.matmul), np.multiply: Jit(operator.mul)}
_GETITEM, _SETITEM = _by_line(Tracer.__getitem__), _by_line(Tracer.__setitem__)


def _operand(value: Any, ufunc: np.ufunc, is_wide: bool) -> Any:
    """A number is a run-time value, unless its value chooses the operation or may not fit."""
    if type(value) is float:
        return ConstArg(value) if ufunc is np.power else value
    if type(value) is int and is_wide and ufunc is not np.power and I64.lowest <= value <= I64.highest:
        return DynamicInt(value)
    return np.array(value) if type(value) in (list, range) else value


@functools.cache
def _operator(ufunc: np.ufunc) -> Jit:
    return Jit(functools.partial(call_ufunc, ufunc, "__call__"), native=True)


def apply_operator(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """On two `sb.Array`s, or on one and an int or a float. The user's line is three frames up."""
    if type(left) is not type(right):
        if type(left) is Array:
            right = _operand(right, ufunc, _is_wide(left))
        else:
            left = _operand(left, ufunc, _is_wide(right))
    frame = sys._getframe(3)
    return _operator(ufunc)._call((left, right), (frame.f_code, frame.f_lasti))


def _is_wide(array: Array) -> bool:
    return (dtype := array.dtype).kind == "f" or dtype == np.int64


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    ready = _ARRAYS if ufunc is np.power else _AS_THEY_ARE
    if method == "__call__" and ready.issuperset(map(type, inputs)):
        if not options:
            return _operator(ufunc)(*inputs)
        if _is_in_place(ufunc, inputs, options):
            return _IN_PLACE(ufunc, *inputs)
    if method != "__call__":
        return _apply(_UFUNC_METHOD, ufunc, (method, *inputs), options)
    if ufunc in (np.equal, np.not_equal) and any(map(is_unlike_numbers, inputs)):
        return _UFUNC(
            ufunc, method, *(None if is_unlike_numbers(each) else each for each in inputs), **options
        )
    if ufunc in _SPARSE and not options and any(is_sparse(type(each)) for each in inputs):
        return _SPARSE[ufunc](*inputs)
    if not all(isinstance(each, _OPERANDS) or is_array(each) for each in inputs):
        return NotImplemented
    is_wide = all(_is_wide(each) for each in inputs if type(each) is Array)
    inputs = tuple(_operand(each, ufunc, is_wide) for each in inputs)
    if _is_in_place(ufunc, inputs, options):
        return _IN_PLACE(ufunc, *inputs)
    return _UFUNC(ufunc, method, *inputs, **options) if options else _operator(ufunc)(*inputs)


def _is_in_place(ufunc: np.ufunc, inputs: tuple[Any, ...], options: dict[str, Any]) -> bool:
    return len(options) == 1 and options.get("out", (None,))[0] is inputs[0] and ufunc.nout == 1


def _apply(jitted: Jit, first: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    frame = caller_frame()
    given = frame.f_code.co_filename, frame.f_lineno, first, _without_slices(args), *keywords.items()
    return jitted._call(given, (frame.f_code, frame.f_lasti))


def apply_function(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if CURRENT.get() is not None:
        return call(function, *args, **keywords)
    if function is np.where and len(args) == 1:
        function = np.nonzero
    if function in _PRIMITIVES:
        return getattr(ops, function.__name__)(*args, **keywords)
    if function in _WITH_FLOAT_OPTIONS:
        args = tuple(map(_fixed, args))
        keywords = {name: _fixed(value) for name, value in keywords.items()}
    if function.__name__ not in _ON_HOST:
        if find(function):
            return _apply(_FUNCTION, function, args, keywords)
        where = caller_span()
        message = f"{name_of(function)} is not supported on sb.Array, so NumPy computes it on the host"
        warnings.warn_explicit(f"{message}; pass `.numpy()` to say so", UserWarning, where.file, where.line)
    return function._implementation(*args, **keywords)


def _fixed(value: Any) -> Any:
    if type(value) in (tuple, list) and len(value) == 2:  # a range
        return type(value)(map(_fixed, value))
    return ConstArg(float(value)) if isinstance(value, float) else value


def _is_mask(part: Any) -> bool:
    return is_array(part) and view_of(part, "an index").dtype == np.bool_ and part.ndim > 0


def _with_positions(x: Array, key: Any) -> Any:
    """A key with the true positions of each mask in its place, so that the result has a shape."""
    parts = key if type(key) is tuple else (key,)
    if CURRENT.get() is not None or not any(map(_is_mask, parts)):
        return key
    widths = [part.ndim if _is_mask(part) else int(part is not None and part is not ...) for part in parts]
    made: list[Any] = []
    axis = 0
    for part, width in zip(parts, widths, strict=True):
        if _is_mask(part) and tuple(part.shape) != x.shape[axis : axis + width]:
            return key  # tracing says what is wrong
        made += ops.nonzero(part) if _is_mask(part) else (part,)
        axis += x.ndim - sum(widths) if part is ... else width
    return tuple(made)


def _mask_of(x: Array, key: Any) -> Any:
    is_mask = _is_mask(key) and key.shape == x.shape[: key.ndim]
    return key if is_mask and CURRENT.get() is None else None


def getitem(x: Array, key: Any) -> Any:
    if (mask := _mask_of(x, key)) is not None:
        return ops.compress(mask.reshape(-1), x.reshape(mask.size, *x.shape[mask.ndim :]), axis=0)
    return _apply(_GETITEM, x, (_with_positions(x, key),), {})


def setitem(x: Array, key: Any, value: Any) -> None:
    if _is_long_list(value):  # its numbers must fit
        value = view_of(value, "the value", x.dtype)
    _apply(_SETITEM, x, (key, value), {})

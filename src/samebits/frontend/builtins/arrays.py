"""Calls on small arrays: NumPy's go to its rules, and some of samebits' own take each element."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from samebits.frontend.builtins import language, library
from samebits.frontend.builtins.library import Lowering
from samebits.frontend.semantics.arrays import small_arrays, views
from samebits.frontend.semantics.arrays.pull_arrays import is_array
from samebits.frontend.semantics.arrays.small_arrays import Form
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.operations import indexing
from samebits.frontend.semantics.promotion import as_integer
from samebits.frontend.semantics.values import (
    Number,
    Static,
    Thing,
    Tuple,
    has_axes,
    scalars_in,
    type_named_by,
)
from samebits.introspection.origins import package_of

_OPERATORS: dict[object, object] = {pow: operator.pow, divmod: divmod}
_OF_VIEWS, _RESHAPES = (np.real, np.imag), (np.reshape, np.ndarray.reshape)
_ON_EACH_ELEMENT = {
    getattr(language, name)
    for name in """fma popcount clz ctz reverse_bits rotl rotr mulhi add_sat sub_sat bitcast group_reduce
    group_scan grid_reduce grid_scan subgroup_reduce subgroup_scan subgroup_shuffle""".split()
}


def _is_numpys(function: object) -> bool:
    is_ufuncs = isinstance(getattr(function, "__self__", function), np.ufunc)  # or a method of one
    if is_ufuncs or getattr(function, "__objclass__", None) is np.ndarray:
        return True
    return package_of(function) == "numpy" and not isinstance(function, type)


def for_call(
    emit: Emitter, function: object, args: Sequence[Thing], keywords: Mapping[str, Thing]
) -> Lowering | None:
    """For a call whose arguments only NumPy's rules, or a call for each element, can take."""
    given = (*args, *keywords.values())
    if function in _RESHAPES and len(args) > 1 and not keywords and _is_long_line(emit, args[0]):
        return _split
    if _is_numpys(function):
        is_plain = not keywords and not any(is_array(each) or isinstance(each, Tuple) for each in args)
        return None if is_plain or function in _OF_VIEWS else for_any_call(function)
    if function is abs and any(map(is_array, args)):
        return _by_rule(operator.abs)
    if not any(map(has_axes, given)) or type(function).__hash__ is None:
        return None
    if function in _ON_EACH_ELEMENT:
        return _on_each_element(function)
    if function not in (int, float, complex, bool) and (type_ := type_named_by(function)):
        return _cast_to(type_.dtype)
    return _by_rule(_OPERATORS[function]) if function in _OPERATORS else None


def for_any_call(function: object) -> Lowering | None:
    return _by_rule(function) if _is_numpys(function) and library.numpy().has_rule(function) else None


def _is_long_line(emit: Emitter, thing: Thing) -> bool:
    if not (has_axes(thing) and thing.ndim == 1):
        return False
    return not small_arrays.fits_registers(small_arrays.present_shape(emit, thing))


def _split(emit: Emitter, line: Thing, /, *shape: Thing) -> Thing:
    assert has_axes(line)
    extents = shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape
    return views.split(emit, line, [as_integer(emit, extent, "an extent") for extent in extents])


@cache
def _by_rule(function: object) -> Lowering:
    return lambda emit, /, *args, **keywords: emit.call_numpy(function, args, keywords)


@cache
def _cast_to(dtype: object) -> Lowering:
    return lambda emit, value, /: emit.call_numpy(np.asarray, [value, Static(dtype)], {})


@cache
def _on_each_element(function: object) -> Lowering:
    def lowering(emit: Emitter, /, *args: Thing, **keywords: Thing) -> Thing:
        given = (*args, *keywords.values())
        shape = indexing.common_shape(emit, given, "arguments")
        columns = [
            indexing.spread(emit, each, shape, "the others") if has_axes(each) else None for each in given
        ]
        results = []
        for at in range(len(next(column for column in columns if column is not None))):
            row = [column[at] if column else each for column, each in zip(columns, given, strict=True)]
            results.append(
                emit.call(function, row[: len(args)], dict(zip(keywords, row[len(args) :], strict=True)))
            )
        if not (results and isinstance(results[0], Number)):
            raise emit.error("this array is empty", "test its `len` first")
        values = [scalar.value for scalar in scalars_in(Tuple(tuple(results)))]
        return small_arrays.make(emit, Form(results[0].type, shape), values)

    return lowering

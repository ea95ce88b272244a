"""Recognise a launch that is like an earlier one in all but addresses and scalars' values.

A summary checks nothing: an earlier launch with the same key was checked in full.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.protocol import SMALL
from samebits.frontend import ConstArg
from samebits.introspection.keys import constant_key
from samebits.introspection.trees import MAX_NESTING
from samebits.runtime import views
from samebits.runtime.array import Array
from samebits.runtime.recorder import Iteration


class Summarizer(NamedTuple):
    """For arguments of one set of Python types. It is generated, since a loop would take twice as long."""

    # Gives all that compiling and checking depend on, and what a runner takes. None for other types.
    summarize: Callable[[Sequence[Any]], tuple[Hashable, list[Any]] | None]
    leaves: Callable[[Sequence[Any]], tuple[Any, ...]]  # as a `Launch` takes them


class _Rule(NamedTuple):
    """Expressions of the argument `{0}`. A constant has no `value` and no `leaf`."""

    key: str = ""
    value: str = "{0},"
    leaf: str = "{0},"


_LAYOUT = "{0}.dtype, {0}.shape, {0}.strides, {0}.flags.num,"
_IS_SMALL = f"{-SMALL} < {{0}} < {SMALL}"
_CONSTANT = "constant"  # in place of the type, for an `sb.Const` parameter
_RULES: dict[object, _Rule] = {
    np.ndarray: _Rule(_LAYOUT),
    Array: _Rule("{0}._key,", "{0}._value,", "{0}._view,"),
    views.DeviceView: _Rule(_LAYOUT + "{0}.memory.device, ({0}_at := address_of({0})) % 16,", "{0}_at,"),
    int: _Rule(f"{_IS_SMALL} or ({-(1 << 63)} <= {{0}} < {1 << 63}, ),"),
    Iteration: _Rule("{0}._require_recording(),"),
    _CONSTANT: _Rule("constant_key({0}),", "", ""),
    ConstArg: _Rule("{0},", "", ""),
    type(None): _Rule("", "", ""),
    **{np.dtype(code).type: _Rule(f"{_IS_SMALL},") for code in np.typecodes["AllInteger"]},
    **dict.fromkeys((float, bool, np.bool_, np.float16, np.float32, np.float64), _Rule()),
}

_numbers = itertools.count()


def summarizer_of(arguments: Sequence[Any], constants: Collection[int] = ()) -> Summarizer | None:
    """None if an argument is unusual. `constants` are the positions of `sb.Const` parameters."""
    return _generated(
        tuple(_CONSTANT if at in constants else _kind(each) for at, each in enumerate(arguments))
    )


def _kind(value: object, depth: int = 0) -> Any:
    """Its type, and for a tuple its items' too."""
    sort: Any = type(value)
    if isinstance(value, tuple) and depth < MAX_NESTING and sort.__iter__ is tuple.__iter__:
        return sort, *(_kind(item, depth + 1) for item in value)
    return sort


@functools.lru_cache(maxsize=1024)
def _generated(kinds: tuple[Any, ...]) -> Summarizer | None:
    scope: dict[str, Any] = {"constant_key": constant_key, "address_of": views.address_of}
    unpacking: list[str] = []
    tests: list[str] = []
    rules: list[list[str]] = []

    def visit(name: str, kinds: Sequence[Any]) -> None:
        names = [f"{name}_{at}" for at in range(len(kinds))]
        unpacking.append(f"[{', '.join(names)}] = {name}")
        tests.extend((f"if len({name}) != {len(names)}: return", unpacking[-1]))
        for item, kind in zip(names, kinds, strict=True):
            if kind is not _CONSTANT:
                scope[f"type_of_{item}"] = kind[0] if isinstance(kind, tuple) else kind
                tests.append(f"if type({item}) is not type_of_{item}: return")
            if isinstance(kind, tuple):
                visit(item, kind[1:])
            else:
                rules.append([part.format(item) for part in _RULES[kind]])

    try:
        visit("a", kinds)
    except KeyError:
        return None
    key, values, leaves = ("".join(rule[part] for rule in rules) for part in range(3))
    summarize = ["def summarize(a):", *tests, f"return ({next(_numbers)}, {key}), [{values}]"]
    exec("\n".join(map("\n ".join, (summarize, ["def leaves(a):", *unpacking, f"return ({leaves})"]))), scope)
    return Summarizer(scope["summarize"], scope["leaves"])


def size_key(size: Any) -> Any:
    """With the types, since 4.0 and True are refused although they equal 4 and 1."""
    return (*size, *map(type, size)) if isinstance(size, (tuple, list)) else (type(size), size)

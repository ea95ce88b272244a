"""All that can be compared in a value, to any depth. What has no bytes is passed over."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from samebits.ode import Solution
from samebits.runtime.array import Array, is_array
from samebits.runtime.distributed import Distributed
from samebits.testing.verify import objects
from samebits.testing.verify.objects import SCALARS, SHARED, UNSEARCHED
from samebits.testing.verify.values import flatten, snapshot


def contents(
    named: Mapping[str, Any], skipped: Collection[int] = (), *, arrays_only: bool = False
) -> dict[str, Any]:
    """Host copies of arrays and numbers, strings and Nones, by path. `skipped` has objects' identities.

    NumPy's scalars count as arrays. Inside a library's object only arrays count, since its other fields may
    be addresses, times or caches.
    """
    found: dict[str, Any] = {}
    for path, leaf in leaves(named, skipped, arrays_only=arrays_only):
        taken = snapshot(leaf)
        found |= flatten({path: taken}) if isinstance(taken, dict) else {path: taken}
    return found


def leaves(
    named: Mapping[str, Any], skipped: Collection[int] = (), *, arrays_only: bool = False
) -> Iterator[tuple[str, Any]]:
    seen: dict[int, object] = dict.fromkeys(skipped)  # which keeps temporary parts, and so their identities
    pending = deque((path, value, arrays_only) for path, value in named.items())
    while pending:
        path, value, wants_arrays = pending.popleft()
        if objects.has_gradient(value):  # even if its elements are skipped
            pending.append((f"{path}.grad", value.grad, wants_arrays))
        if isinstance(value, (*SCALARS, Enum, np.dtype, bytearray)):
            if not wants_arrays or isinstance(value, np.number):
                yield path, value
        elif id(value) in seen or isinstance(value, (*SHARED, *UNSEARCHED)):
            pass
        elif isinstance(value, Distributed):
            yield path, value
        elif (memory := objects.memory_of(value)) is not None and _is_flat(memory.dtype):
            yield path, memory
        elif (numbers := _as_array(value)) is not None:
            yield from [] if wants_arrays else [(path, numbers)]
        else:
            seen[id(value)] = value
            wants_arrays |= not (objects.is_record(value) or objects.is_standard(type(value).__module__))
            pending += ((path + step, part, wants_arrays) for step, part in _parts(value))


def _is_flat(dtype: np.dtype[Any]) -> bool:
    return not (dtype.hasobject or dtype.names)


def _as_array(value: object) -> Any:
    """A long list of numbers is compared much faster so."""
    if type(value) is list and len(value) > 16 and set(map(type, value)) in ({float}, {int}):
        with suppress(OverflowError):
            return np.array(value, type(value[0]))
    return None


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Each with the text that leads to it from its owner."""
    if isinstance(value, np.ndarray | Array) and value.dtype.names:
        yield from ((f"[{name!r}]", value[name]) for name in value.dtype.names)
    elif isinstance(value, np.ndarray):
        yield "", value.tolist()
    elif is_array(value):
        pass  # its library does not give up its memory
    elif isinstance(value, Solution):
        yield from ((f".{name}", part) for name, part in value.__getstate__().items())
    elif isinstance(value, partial):
        yield from [(".func", value.func), (".args", value.args), (".keywords", value.keywords)]
    elif isinstance(value, MethodType):
        yield ".__self__", value.__self__
    elif isinstance(value, dict | list | tuple | deque | set | frozenset):
        yield from _items(value)
        yield from _attributes(value)
    elif objects.is_record(value) or (
        not objects.is_standard(type(value).__module__) and objects.attributes_of(value)
    ):
        yield from _attributes(value)
    elif any("__reduce__" in vars(kind) for kind in type(value).__mro__[:-1]):
        with suppress(Exception):  # a date says what it holds, but a thread or a queue does not
            if isinstance(recipe := value.__reduce__(), tuple):
                yield ".state", recipe[1:3]


def _attributes(value: object) -> Iterator[tuple[str, Any]]:
    return ((f".{name}", part) for name, part in objects.attributes_of(value).items())


def _items(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for position, (key, item) in enumerate(list(value.items())):
            yield objects.subscript(key, position), item
    elif isinstance(value, set | frozenset):  # whose order may follow addresses
        yield "", repr(sorted(map(repr, value))) if all(map(objects.is_plain, value)) else len(value)
    elif hasattr(value, "_fields"):
        yield from ((f".{name}", item) for name, item in zip(value._fields, value, strict=False))
    else:
        yield from ((f"[{position}]", item) for position, item in enumerate(list(value)))

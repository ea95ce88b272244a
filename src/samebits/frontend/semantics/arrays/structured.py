"""Structured arrays and their elements. Each field is an array of its own, and an index moves all alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from samebits.frontend.semantics.arrays import views
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.promotion import fetch_view
from samebits.frontend.semantics.values import (
    NONE,
    ArrayValue,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
    known_integer,
)
from samebits.source import counted


def outer(array: Structured) -> ArrayValue:
    """A view with the array's own axes, which must be some. It serves only to ask their lengths."""
    first = array.items[0]
    first = outer(first) if isinstance(first, Structured) else first
    assert isinstance(first, ArrayValue)
    return views.with_axes(first, first.all_axes[: array.ndim])


def mapped(array: Structured, change: Callable[[ArrayValue], ArrayValue]) -> Structured:
    """With a change to the leading axes of each field."""
    fields = (
        mapped(item, change) if isinstance(item, Structured) else change(item)  # type: ignore[arg-type]
        for item in array.items
    )
    return array.with_items(tuple(fields))


def locate(emit: Emitter, array: Structured, keys: Sequence[Thing]) -> Thing:
    """A field, or a view. The field of a copy is a number, and any other is a view."""
    first = keys[0] if len(keys) == 1 else None
    if isinstance(first, Static) and isinstance(first.object, str):
        if first.object not in array.names:
            raise emit.error(
                f"there is no field {first.object!r}", f"its fields are {', '.join(array.names)}"
            )
        return array.items[array.names.index(first.object)]
    if isinstance(first, ScalarValue) and not array.ndim:
        position, count = known_integer(first), len(array.items)
        if position is None or not -count <= position < count:
            why = f"a field's position must be known while compiling, and this element has {count}"
            raise emit.error(why, f"name it, as in [{array.names[0]!r}]")
        return array.items[position]
    objects = [key.object if isinstance(key, Static) else key for key in keys]
    used = sum(key is not None and key is not ... for key in objects)
    if used > array.ndim:
        raise emit.error(
            f"this structured array has {counted(array.ndim, 'axis', 'axes')}, "
            f"but got {counted(used, 'index', 'indices')}",
            "give one index for each axis, and then a field's name in brackets of its own",
        )
    if not array.ndim and None not in objects:
        return array
    if not all(isinstance(leaf, ArrayValue) for leaf in leaves(array)):
        raise emit.error("a copy of an element cannot be given an axis", "name one of its fields")
    spelt: list[Thing] = []  # `...` must not reach a field's own axes
    for key, each in zip(keys, objects, strict=True):
        spelt += [Static(slice(NONE, NONE, NONE))] * (array.ndim - used) if each is ... else [key]
    return mapped(array, lambda field: views.view(emit, field, spelt))


def leaves(array: Structured) -> list[Thing]:
    return [
        leaf for item in array.items for leaf in (leaves(item) if isinstance(item, Structured) else [item])
    ]


def fields(emit: Emitter, array: Structured) -> tuple[Thing, ...]:
    """As `array[name]` gives each."""
    return tuple([fetch_view(emit, item) if isinstance(item, ArrayValue) else item for item in array.items])


def copy(emit: Emitter, array: Thing, /) -> Thing:
    if not isinstance(array, Structured):
        raise emit.error("this is no structured array", "copy an array with np.copy")
    return array.with_items(tuple([_copied(emit, field) for field in fields(emit, array)]))


def _copied(emit: Emitter, field: Thing) -> Thing:
    if isinstance(field, Structured):
        return copy(emit, field)
    return emit.call_numpy(np.copy, [field], {}) if isinstance(field, ArrayValue) else field


def sources(emit: Emitter, target: Structured, source: Thing) -> Sequence[Thing]:
    """What `target[...] = source` assigns to each field. As in NumPy, fields go by position."""
    if not isinstance(source, Structured | Tuple):
        return [source] * len(target.items)
    if len(source.items) != len(target.items) or (isinstance(source, Tuple) and source.is_list):
        raise emit.error(
            f"an element has {counted(len(target.items), 'field')}, which this value does not match",
            "assign a tuple or an element with as many, or one field at a time",
        )
    if isinstance(source, Tuple):
        return source.items
    for name, given in zip(target.names, source.names, strict=True):
        if (shape := source.sort[given].shape) != (wanted := target.sort[name].shape) and (
            shape or source.ndim
        ):
            why = f"the field {given!r} has shape {shape}, but {name!r} has {wanted}"
            raise emit.error(why, "assign one field at a time")
    return fields(emit, source)

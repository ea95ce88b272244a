"""Arrays whose elements have named fields. Each field is a strided view, and padding is no part of any."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.introspection.trees import MAX_NESTING
from samebits.runtime import views
from samebits.runtime.views import View
from samebits.source import caller_span


def check_fields(dtype: np.dtype[Any], what: str = "the array", depth: int = 0) -> None:
    """Refuse a dtype unless it is an element type, or is made of those."""
    if dtype.names is None:
        views.element_type(dtype, what)
        return
    if not dtype.itemsize or not dtype.names or depth == MAX_NESTING:
        why = f"{what} has no fields with elements, or has them nested over {MAX_NESTING} deep"
        raise LaunchError(why, caller_span(), "select other fields, as in array[['x', 'v']]")
    for name in dtype.names:
        check_fields(dtype[name].base, f"the field `{name}` of {what}", depth + 1)


def leaves_of(view: View) -> Iterator[View]:
    """The fields that have no fields, in order. A plain view is its own."""
    if view.dtype.names is None:
        yield view
    for name in view.dtype.names or ():
        yield from leaves_of(view[name])


def as_bytes(view: View) -> View:
    """With a last axis for the bytes of each element, those between its fields too."""
    return view[..., None].view(np.uint8)


def without_padding(host: View) -> View:
    """A C-contiguous copy in which the bytes between fields are zeros."""
    copy = np.zeros(host.shape, host.dtype)
    for target, source in zip(leaves_of(copy), leaves_of(host), strict=True):
        target[...] = source
    return copy


def paired_fields(target: View, source: View) -> Iterator[tuple[View, View]]:
    """The plain views that `target[...] = source` assigns. As in NumPy, fields go by position."""
    own, given = target.dtype.names, source.dtype.names
    if own is None and given is None:
        yield target, source
        return
    if own is None or (given and len(given) != len(own)):
        why = f"an array of {source.dtype} cannot be assigned to one of {target.dtype}"
        raise LaunchError(why, caller_span(), "assign one field at a time, as in a['x'] = b['x']")
    for position, name in enumerate(own):
        part, field = source[given[position]] if given else source, target[name]
        shape, wanted = part.shape[source.ndim :], field.shape[target.ndim :]
        if shape and shape != wanted:
            why = f"a field of shape {shape} cannot be assigned to `{name}`, of shape {wanted}"
            raise LaunchError(why, caller_span(), "assign one field at a time, as in a['x'] = b['x']")
        yield from paired_fields(field, part[(..., *[None] * (len(wanted) - len(shape)))])

"""Check the sizes that a launch was given."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

from samebits.backends.protocol import Geometry
from samebits.errors import LaunchError, invalid_option
from samebits.ir.nodes import MAX_GROUP_SIZE
from samebits.source import caller_span

Size = SupportsIndex | Sequence[SupportsIndex]

DEFAULT_GROUP_SIZES = {1: (256,), 2: (8, 32), 3: (1, 8, 32)}
MAX_THREADS = (1 << 62) - 1


def geometry_of(threads: Size | None, groups: Size | None, group_size: Size | None) -> Geometry:
    if (threads is None) == (groups is None):
        why = "a launch needs `threads=` or `groups=`" + ("" if threads is None else ", but not both")
        raise LaunchError(why, caller_span(), "for one thread per element of x, pass threads=x.shape")
    name = "threads" if groups is None else "groups"
    counts = _axes(name, threads if groups is None else groups, least=0)
    sizes = (
        DEFAULT_GROUP_SIZES[len(counts)] if group_size is None else _axes("group_size", group_size, least=1)
    )
    if len(sizes) != len(counts):
        why = f"{name}={show(counts)} is {len(counts)}-D, but group_size={show(sizes)} is {len(sizes)}-D"
        fix = f"give one size per axis, such as group_size={show(DEFAULT_GROUP_SIZES[len(counts)])}"
        raise LaunchError(why, caller_span(), fix)
    if math.prod(sizes) > MAX_GROUP_SIZE:
        why = f"group_size={show(sizes)} is more than the {MAX_GROUP_SIZE} threads that a group may have"
        raise LaunchError(why, caller_span(), "use more groups of fewer threads")
    if groups is not None:
        counts = tuple(map(operator.mul, counts, sizes))
    if math.prod(filter(None, counts)) > MAX_THREADS:
        fix = "launch fewer threads, and give each a loop"
        raise LaunchError("a launch must have fewer than 2**62 threads", caller_span(), fix)
    return Geometry(counts, sizes)


def show(axes: tuple[int, ...]) -> str:
    """Sizes as a user would write them."""
    return str(axes[0] if len(axes) == 1 else axes)


def _axes(name: str, size: Any, least: int) -> tuple[int, ...]:
    parts = size if isinstance(size, tuple | list) else (size,)
    try:
        axes = () if bool in map(type, parts) else tuple(map(operator.index, parts))
    except TypeError:
        axes = ()
    if 1 <= len(axes) <= 3 and min(axes) >= least:
        return tuple(min(axis, MAX_THREADS + 1) for axis in axes)
    fix = f"pass an int of at least {least}, or a tuple of one to three of them"
    raise invalid_option(name, size, f"{fix}; sb.cdiv divides and rounds up")

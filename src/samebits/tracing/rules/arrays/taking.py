"""`take`, `put` and their kin, which index by positions along an axis or in the flattened array."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from samebits.tape.ir import nodes
from samebits.tape.ir.symbolic import at_most, smaller
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import rule
from samebits.tracing.core.selection import each_element
from samebits.tracing.core.state import builder
from samebits.tracing.core.storage import Windowed
from samebits.tracing.core.tracer import ARRAY, Operand, Out, Tracer, converted, lift
from samebits.tracing.rules.arrays.indexing import getitem, setitem
from samebits.tracing.rules.checks import destination, require_cast, whole_numbers
from samebits.tracing.rules.elementwise import choose, deliver


def edge_of(mode: str) -> str:
    """`Builder.within`'s name for a `mode=`."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    return "clamp" if mode == "clip" else str(mode)


def _positions(indices: Operand, extent: int, mode: str) -> Any:
    indices = whole_numbers(indices)
    if (edge := edge_of(mode)) == "raise":
        return indices
    indices = indices if at_most(1, extent) else lift(indices)  # a selection of none takes nothing
    return each_element(indices, lambda full: Tracer(builder().within(full.node, extent, edge)))


@rule(np.take)
def take(
    a: Operand, indices: Operand, axis: int | None = None, out: Out = None, mode: str = "raise"
) -> Tracer:
    a = lift(a).ravel() if axis is None or not lift(a).ndim else lift(a)
    axis = np.lib.array_utils.normalize_axis_index(axis or 0, a.ndim)
    taken = getitem(a, (*[slice(None)] * axis, _positions(indices, a.shape[axis], mode)))
    return taken.copy() if out is None else deliver(lift(taken).node, out)


def _key_along(arr: Tracer, indices: Operand, axis: int) -> tuple[Any, ...]:
    """The key that takes `indices` on one axis, and walks the others."""
    axis, indices = np.lib.array_utils.normalize_axis_index(axis, arr.ndim), lift(indices)
    if not indices.type.is_integer:
        raise IndexError(f"the indices must be integers, not {indices.dtype}")
    if indices.ndim != arr.ndim:
        raise ValueError(f"indices of shape {indices.shape} need as many axes as the shape {arr.shape}")
    walks = (Tracer(builder().iota(extent, arr.ndim - 1 - each)) for each, extent in enumerate(arr.shape))
    return tuple(indices if each == axis else walk for each, walk in enumerate(walks))


@rule(np.take_along_axis)
def _take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Any:
    arr = lift(arr).ravel() if axis is None else lift(arr)
    return arr[_key_along(arr, indices, axis or 0)]


@rule(np.put_along_axis)
def _put_along_axis(arr: Operand, indices: Operand, values: Any, axis: int | None) -> None:
    if axis is None:
        raise unsupported("`np.put_along_axis` with axis=None", "use np.put")
    setitem(arr, _key_along(lift(arr), indices, axis), values)


def _store_in_turn(a: Tracer, key: Any, values: Operand) -> None:
    """`a.flat[key] = values`, where the values repeat as often as needed, and none means no store."""
    flat, values = a.flatten(), Tracer(converted(values, a.type))
    if values.size == 1:
        flat[key] = values.reshape(())
    elif values.size:
        flat[key] = _repeated(values, lift(flat[key]))
    a[...] = flat.reshape(a.shape)


def _repeated(values: Tracer, otherwise: Tracer) -> Any:
    """In the shape of `otherwise`, which serves if there are no values."""
    repeated = np.resize(values, otherwise.shape)
    return repeated if at_most(1, values.size) else choose(lift(values.size) > 0, repeated, otherwise)


@rule(np.put)
def _put(a: Operand, ind: Operand, v: Operand, mode: str = "raise") -> None:
    a = destination(a)
    _store_in_turn(a, _positions(ind, a.size, mode).ravel(), v)


@rule(np.putmask)
def _putmask(a: Operand, mask: Operand, values: Operand) -> None:
    a = destination(a)
    if not isinstance(values, list | tuple) and lift(values).kind is ARRAY:
        require_cast(lift(values).dtype, a.dtype, "safe")
    values = Tracer(converted(values, a.type))
    a[...] = choose(lift(mask).reshape(a.shape), _repeated(values, a) if values.size else a, a)


@rule(np.fill_diagonal)
def _fill_diagonal(a: Operand, val: Operand) -> None:
    a = destination(a)
    if a.ndim < 2 or (a.ndim > 2 and extents.differ(a.shape[1:], a.shape[:-1])):
        raise ValueError("the array must be a matrix, or have equal extents")
    shape = (reduce(smaller, a.shape),)
    _store_in_turn(a.through(Windowed((nodes.Axis(0, 1, 0),) * a.ndim, shape), shape), slice(None), val)


class Flat:
    """`a.flat`."""

    def __init__(self, array: Operand) -> None:
        self.array = lift(array)

    def __getitem__(self, key: Any) -> Any:
        if key is None:
            raise IndexError("`.flat` has one axis, and takes no new one")
        return self.array.ravel()[key].copy()

    def __setitem__(self, key: Any, value: Operand) -> None:
        if type(key) is int and lift(value).size != 1:
            raise ValueError(f"an element of `.flat` cannot hold a value of shape {lift(value).shape}")
        _store_in_turn(self.array, key, value)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return self.array.size

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def __ne__(self, other: object) -> Any:
        return self.copy() != other

    def copy(self) -> Any:
        return self.array.flatten()

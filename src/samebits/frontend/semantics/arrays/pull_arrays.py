"""Arrays of run-time length that are computed from slices, such as `a[lo:hi] * x[columns[lo:hi]]`.

There is no room for one. So each element is computed by the reduction that takes it, which is right only
while memory is as it was.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from samebits.frontend.semantics import accesses
from samebits.frontend.semantics.arrays import small_arrays, views
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import (
    ArrayValue,
    PullArray,
    Registers,
    ScalarValue,
    Static,
    Thing,
    has_axes,
    is_small,
)
from samebits.ir import nodes
from samebits.ir.nodes import Statement, Value
from samebits.ir.types import Type


def make(emit: Emitter, type_: Type, length: Value, element_at: Callable[[Value], Value]) -> PullArray:
    emit.run_time_shapes += 1
    return PullArray(type_, length, cache(element_at), emit.body, len(emit.body))


def is_computed(thing: Thing) -> bool:
    return isinstance(thing, Static) and isinstance(thing.object, PullArray)


def is_array(thing: Thing) -> bool:
    return has_axes(thing) or is_computed(thing)


def of(emit: Emitter, thing: Thing) -> PullArray | None:
    """Also of a real slice of memory with one axis, whose length only a run knows."""
    if isinstance(thing, Static) and isinstance(array := thing.object, PullArray):
        if array.body is not emit.body or any(map(_changes_memory, nodes.walk(emit.body[array.start :]))):
            raise emit.run_time_shape(
                "an array of run-time length is not stored, so it must be reduced where it is computed",
                "reduce it in the same branch, loop and helper, ahead of any store",
            )
        return array
    if not has_axes(thing) or is_small(thing) or thing.type.is_complex:
        return None
    if small_arrays.present_shape(emit, thing) != (None,):
        return None
    (length,) = views.shape_of(emit, thing)
    return make(emit, thing.type, length, lambda at: accesses.load(emit, [element_of(emit, thing, at)])[0])


def _changes_memory(statement: Statement) -> bool:
    if isinstance(statement, nodes.Store | nodes.Atomic):
        return not isinstance(statement.buffer, Registers)
    return isinstance(statement, nodes.Barrier | nodes.Collective)


def element_of(emit: Emitter, line: ArrayValue, position: Value) -> ArrayValue:
    return views.with_axes(views.moved(emit, line, line.all_axes[0], position), ())


def gathered(emit: Emitter, array: ArrayValue, index: Thing) -> Thing | None:
    """`array[index]`, if that is such an array."""
    if array.ndim != 1 or is_small(array) or array.type.is_complex:
        return None
    if not ((indices := of(emit, index)) and indices.type.is_integer):
        return None

    def element_at(position: Value) -> Value:
        element = views.view(emit, array, [ScalarValue(indices.element_at(position))])
        return accesses.load(emit, [element])[0]

    return Static(make(emit, array.type, indices.length, element_at))

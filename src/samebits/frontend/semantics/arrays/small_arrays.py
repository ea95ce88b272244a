"""Arrays as wholes: the shape that one has while compiling, its elements, and new ones in registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from samebits.frontend.semantics import accesses
from samebits.frontend.semantics.arrays import views
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import (
    HELD_ELSEWHERE,
    MAX_ELEMENTS,
    UNNAMED_ARRAY,
    ArrayValue,
    Axis,
    ComplexValue,
    Number,
    Registers,
    ScalarValue,
    Thing,
    describe,
    has_axes,
    standing_for,
)
from samebits.ir import nodes
from samebits.ir.evaluate import fold
from samebits.ir.nodes import Buffer, Const, Value
from samebits.ir.types import I64, Type, as_parts, type_of_dtype

MAX_TABLE = 256  # scalars in a tuple or a captured array that is indexed at run time: each costs a select
_DEEPEST_FORMULA = 8

Shape = tuple[int, ...]


class Form(NamedTuple):
    type: Type
    shape: Shape


def present_shape(emit: Emitter, array: ArrayValue) -> tuple[int | None, ...]:
    """In this launch. Code may rely on it only after `fixed_shape`."""
    return tuple(
        axis.size if axis.length else emit.present_extent(array.buffer, axis.along or 0)
        for axis in array.all_axes
    )


def describe_with_shape(emit: Emitter, thing: Thing) -> str:
    if has_axes(thing) and None not in (shape := present_shape(emit, thing)):
        return f"an array of {thing.type} with shape {shape}"
    return describe(thing)


def fits_registers(shape: Sequence[int | None]) -> bool:
    return None not in shape and prod(extent or 1 for extent in shape) <= MAX_ELEMENTS


def fixed_shape(emit: Emitter, array: ArrayValue) -> Shape:
    """The shape of a view that is used as a small array. The kernel is compiled for each such shape."""
    shape, name = present_shape(emit, array), array.label
    if None in shape:
        raise emit.run_time_shape(
            f"the length of this part of {name} is known only at run time, so it cannot be used as a whole",
            "walk it with `for` or with Python's `sum`, `min` or `max`, as in "
            "`sum(u * v for u, v in zip(a, b))`; or give it a fixed length, as in `a[k : k + 3]`",
        )
    if not fits_registers(shape):
        whole = emit.shapes.get(array.buffer, array.buffer.shape)[array.buffer.users_axes]
        what = name if whole == shape else f"this part of {name}, whose shape is {whole},"
        raise emit.error(
            f"{what} has shape {shape}, but an array that is used as a whole may have at most "
            f"{MAX_ELEMENTS} elements",
            "index it further, loop over it as in `for v in row:` or `sum(row)`, "
            "or launch a thread for each element",
        )
    for axis in array.all_axes:
        _rely_on(emit, array, axis)
    return tuple(extent or 0 for extent in shape)


def fixed_length(emit: Emitter, array: ArrayValue) -> int | None:
    """The same for its first axis alone, or None."""
    length = present_shape(emit, array)[0]
    if not fits_registers([length]):
        return None
    _rely_on(emit, array, array.all_axes[0])
    return length


def _rely_on(emit: Emitter, array: ArrayValue, axis: Axis) -> None:
    if axis.along is not None and (axis.follows_extent or not axis.length):
        emit.fix_extent(array.buffer, axis.along)


def fixed_integer(emit: Emitter, value: Value) -> int | None:
    """An integer that follows from short extents alone, such as `len(row) + 1`, by fixing those."""
    axes: list[tuple[Buffer, int]] = []

    def worked_out(value: Value, depth: int) -> Const | None:
        if isinstance(value, Const):
            return value
        if (axis := emit.measured(value)) and fits_registers([extent := emit.present_extent(*axis)]):
            axes.append(axis)
            return Const.of(I64, extent or 0)
        op, args = emit.formula(value) if depth else ("", ())
        known = [number for arg in args if (number := worked_out(arg, depth - 1))]
        return fold(op, known, value.type) if op and len(known) == len(args) else None

    number = worked_out(value, _DEEPEST_FORMULA)
    for axis in axes if number else ():
        emit.fix_extent(*axis)
    return number.integer if number else None


def rows_of(emit: Emitter, array: ArrayValue, length: int) -> list[ArrayValue]:
    """The first so many along its first axis."""
    axis, *others = array.all_axes
    return [views.with_axes(start, others) for start in _starts(emit, array, [axis], (length,))]


def elements_of(emit: Emitter, array: ArrayValue) -> list[ArrayValue]:
    """In C order."""
    shape = fixed_shape(emit, array)
    emit.spend(prod(shape))
    return [views.with_axes(start, ()) for start in _starts(emit, array, array.all_axes, shape)]


def _starts(emit: Emitter, array: ArrayValue, axes: Sequence[Axis], shape: Shape) -> list[ArrayValue]:
    """Each position on these axes. They share one test of a slice's bounds, unless failing it is no fault."""
    if 0 in shape:
        return []
    is_shared = emit.bounds != "zero"
    starts = [_tested_whole(emit, array, axes, shape) if is_shared else array]
    for axis, extent in zip(axes, shape, strict=True):
        positions, is_inside = [Const(I64, at) for at in range(extent)], is_shared or not axis.length
        starts = [
            views.moved(emit, start, axis, at, is_inside=is_inside) for start in starts for at in positions
        ]
    return starts


def _tested_whole(emit: Emitter, array: ArrayValue, axes: Sequence[Axis], shape: Shape) -> ArrayValue:
    """The same view, but out of bounds if the array's end cuts a slice short of this shape."""
    for axis, extent in zip(axes, shape, strict=True):
        if axis.length:
            array = replace(array, checked=views.moved(emit, array, axis, Const(I64, extent - 1)).checked)
    return array


def rearranged(emit: Emitter, array: ArrayValue, order: np.ndarray[Any, Any]) -> ArrayValue | None:
    """A view of the elements that `order` numbers, if each of its axes can walk one of the array's."""
    shape, axes = fixed_shape(emit, array), array.all_axes
    if not order.size:
        return None
    indices = np.stack(np.unravel_index(order, shape), axis=-1)
    walks: list[Axis] = []
    for at, extent in enumerate(order.shape):
        steps = np.diff(indices, axis=at).reshape(-1, len(shape))
        if (steps != steps[:1]).any() or np.count_nonzero(steps[:1]) > 1:
            return None
        along = int(np.abs(steps).sum(axis=0).argmax())
        walks.append(views.strided(emit, axes[along], int(steps[0, along]) if extent > 1 else 1, extent))
    start = _tested_whole(emit, array, axes, shape)
    for axis, first in zip(axes, indices[(0,) * order.ndim].tolist(), strict=True):
        start = views.moved(emit, start, axis, Const(I64, first), is_inside=True)
    return views.with_axes(start, walks)


def read(emit: Emitter, array: ArrayValue) -> list[Value]:
    """Each part of each element, in C order."""
    return accesses.load(emit, elements_of(emit, array))


def numbers_of(type_: Type, values: Sequence[Value]) -> list[Number]:
    scalars = list(map(ScalarValue, values))
    return list(map(ComplexValue, scalars[::2], scalars[1::2])) if type_.is_complex else [*scalars]


def require_small(emit: Emitter, shape: Shape) -> None:
    if not fits_registers(shape):
        raise emit.error(
            f"this would be an array of shape {shape}, but one in registers may have at most "
            f"{MAX_ELEMENTS} elements",
            "use sb.local(shape, dtype) and a loop, or work on smaller parts",
        )


def new_registers(emit: Emitter, form: Form) -> Registers:
    require_small(emit, form.shape)
    emit.has_registers = True
    registers = Registers(*form)
    registers.span = emit.span
    return registers


def make(emit: Emitter, form: Form, values: Sequence[Value]) -> Thing:
    """A new array of these values, as `read` gives them. One with no axes is a number."""
    if not form.shape:
        return numbers_of(form.type, values)[0]
    emit.spend(len(values))
    fill(emit, registers := new_registers(emit, form), values)
    return ArrayValue(registers)


def fill(emit: Emitter, registers: Registers, values: Sequence[Value]) -> None:
    """Start a new array in them. With no values, its elements may be anything."""
    emit.add(nodes.Declare(registers))
    for index, value in zip(np.ndindex(registers.fixed_shape), values, strict=False):
        emit.store(registers, index, value)


def constants_in(array: np.ndarray[Any, Any], type_: Type) -> list[Const]:
    bits = np.ascontiguousarray(as_parts(array)).view(type_.part.unsigned.dtype)
    return [Const(type_.part, each) for each in bits.ravel().tolist()]


def constant(emit: Emitter, array: np.ndarray[Any, Any], name: str) -> Thing | None:
    """An array that a kernel captured, or None if it is not fit to be a constant."""
    type_ = type_of_dtype(array.dtype)
    if type_ is None or array.size > MAX_TABLE:
        return None
    if not array.ndim:
        return standing_for(numbers_of(type_, constants_in(array, type_))[0], frozenset([HELD_ELSEWHERE]))
    emit.has_registers = True
    return ArrayValue(Registers(type_, array.shape, name or UNNAMED_ARRAY, constants_in(array, type_)))


def broadcast(emit: Emitter, source: Shape, target: Shape, role: str) -> list[int]:
    """For each element of the target, which of the source's it gets in an assignment."""
    trimmed = source
    while len(trimmed) > len(target) and trimmed[0] == 1:
        trimmed = trimmed[1:]
    try:
        return np.broadcast_to(np.arange(prod(source)).reshape(trimmed), target).ravel().tolist()
    except ValueError:
        raise emit.error(
            f"a value of shape {source} does not fit {role}, which has shape {target}",
            "make the shapes equal, or index one of them further",
        ) from None

"""Mutable arrays on an immutable tape. A storage holds the latest node, and a view is a path into it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.ir.types import Type
from samebits.runtime import views
from samebits.tape import windows
from samebits.tape.builder import Builder, Offsets
from samebits.tape.nodes import Node, Shape, Window
from samebits.tracing.state import Scope

# In elements, as NumPy would have them; None for C order. They decide only whether a reshape is a view.
Strides = tuple[int, ...] | None

_BYTE = np.zeros(1, np.uint8)


class Storage:
    __slots__ = ("node", "scope", "was_written")

    def __init__(self, node: Node, scope: Scope) -> None:
        self.node = node
        self.scope = scope
        self.was_written = False

    def write(self, node: Node) -> None:
        scope = self.scope.trace.scope
        if scope is not self.scope:
            scope.before.setdefault(self, self.node)
        self.node, self.was_written = node, True


class Windowed(NamedTuple):
    window: Window
    shape: Shape
    offsets: Offsets | None = None

    def get(self, b: Builder, whole: Node) -> Node:
        return b.view(whole, *self)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        return b.update(whole, self.window, self.shape, part, self.offsets)

    def strides(self, whole: Sequence[int]) -> tuple[int, ...]:
        strides = [0] * len(self.shape)
        for axis, stride in zip(self.window, whole, strict=True):
            if axis.step:
                strides[axis.along] += axis.step * stride
        return tuple(strides)


class Reshaped(NamedTuple):
    shape: Shape

    def get(self, b: Builder, whole: Node) -> Node:
        return b.reshape(whole, self.shape)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        return b.reshape(b.broadcast(part, self.shape), whole.shape)


class Picked(NamedTuple):
    """For strides that no window describes."""

    indices: tuple[Node, ...]

    def get(self, b: Builder, whole: Node) -> Node:
        return b.gather(whole, self.indices)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        return b.scatter(whole, self.indices, part)


class Retyped(NamedTuple):
    type: Type

    def get(self, b: Builder, whole: Node) -> Node:
        return b.apply("bitcast", (whole,), self.type)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        return b.apply("bitcast", (part,), whole.type)


Step = Windowed | Reshaped | Picked | Retyped


def extended(path: tuple[Step, ...], step: Step) -> tuple[Step, ...]:
    """Two steps of a kind become one, so that a loop of `u = u[1:]` costs the same at every turn."""
    last = path[-1] if path else None
    if type(last) is Windowed and type(step) is Windowed and not (last.offsets or step.offsets):
        return *path[:-1], Windowed(windows.compose(last.window, step.window), step.shape)
    return (*path[:-1], step) if type(last) is Reshaped and type(step) is Reshaped else (*path, step)


def stored(b: Builder, whole: Node, path: Sequence[Step], value: Node) -> Node:
    """`whole`, with `value` at the end of the path."""
    parts = [whole]
    for step in path[:-1]:
        parts.append(step.get(b, parts[-1]))
    for step, part in zip(reversed(path), reversed(parts), strict=False):
        value = step.put(b, part, value)
    return b.broadcast(value, whole.shape)


def is_static(path: Sequence[Step]) -> bool:
    return all(type(step) is Reshaped or (type(step) is Windowed and not step.offsets) for step in path)


def followed(view: views.View, path: Sequence[Any]) -> views.View:
    """Follow a static path through real memory."""
    for step in path:
        if type(step) is Reshaped:
            view = view.reshape(step.shape, copy=False)
        else:
            start = sum(axis.start * stride for axis, stride in zip(step.window, view.strides, strict=True))
            address, strides = views.address_of(view) + start, step.strides(view.strides)
            owner = getattr(view, "memory", view)
            view = views.view_at(address, step.shape, strides, view.dtype, owner, views.is_writable(view))
    return view


def packed_strides(shape: Shape, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """`order` lists the axes from the slowest."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def strides_like(shape: Shape, models: Sequence[tuple[Shape, Strides]]) -> Strides:
    """The layout that NumPy gives a new array: that of its operands where they agree, else C order."""
    if all(strides is None for _, strides in models):
        return None
    steps = []  # for each model, the length of its stride on each axis that it walks
    for extents, strides in models:
        pairs = zip(extents, strides or packed_strides(extents), strict=True)
        steps.append([0] * (len(shape) - len(extents)) + [abs(stride) * (n > 1) for n, stride in pairs])
    order: list[int] = []
    for axis in range(len(shape)):
        place = axis
        for earlier in reversed(range(axis)):
            votes = [
                each[axis] > each[order[earlier]] for each in steps if each[axis] and each[order[earlier]]
            ]
            if not all(votes):
                break
            place = earlier if votes else place
        order.insert(place, axis)
    return None if order == sorted(order) else packed_strides(shape, order)


def phantom(shape: Shape, strides: Strides) -> views.View:
    """An array to ask NumPy about layouts. It has no memory: never read it."""
    return np.lib.stride_tricks.as_strided(_BYTE, shape, strides or packed_strides(shape), writeable=False)

"""Mutable arrays on an immutable tape. A storage holds the latest node, and a view is a path into it."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from samebits.ir.types import BOOL, I64, U8, Type
from samebits.runtime import views
from samebits.tape.ir import symbolic, windows
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.builder import Builder, Offsets
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Axis, Node, Shape, Stale, Window
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.retyping import reinterpreted
from samebits.tracing.core.state import TraceScope, current

# In elements, as NumPy would have them; None for C order. They decide only whether a reshape is a view.
Strides = tuple[int, ...] | None

_NOMINAL_LENGTH = 1009


class Link(NamedTuple):
    """An array that a storage may be: the view of `storage` at `path`, if `flag` holds when the tape runs.

    Without a path it is not known where they overlap, so a store into one leaves the other stale.
    """

    storage: Storage
    path: tuple[ViewStep, ...] | None = None
    flag: Any = None

    def read(self, further: Sequence[ViewStep] = ()) -> Node:
        return read(self.storage.scope.trace.b, self.storage.node, (*(self.path or ()), *further))

    def instead(self, new: Node, old: Node) -> Node:
        """`new` if the flag holds, and else `old`. Their lengths may differ unless it holds."""
        b = self.storage.scope.trace.b
        if new.shape == old.shape:
            return b.op("select", self.flag, new, old)
        with b.nested():
            then = b.finish([b.view(new, windows.whole(old.shape), old.shape)])
        with b.nested():
            otherwise = b.finish([old])
        return b.cond(self.flag, then, otherwise)[0]

    @staticmethod
    def chosen(links: Sequence[Link]) -> Node:
        """The elements of the one whose flag holds."""
        node = links[0].read()
        for link in links[1:]:
            node = link.storage.scope.trace.b.op("select", link.flag, link.read(), node)
        return node


class Storage:
    """After a branch or a loop, a variable may hold a new array or an older one, to which this links."""

    __slots__ = (
        "__weakref__",
        "_linked",
        "copy_was_written",
        "is_one_of_links",
        "links",
        "node",
        "scope",
        "was_written",
    )
    label, is_variable = "this array", False

    def __init__(self, node: Node, scope: TraceScope) -> None:
        self.node = node
        self.scope = scope
        self.was_written = self.is_one_of_links = False
        self.copy_was_written = False  # by a differentiated function, which got the copy in its place
        self.links: tuple[Link, ...] = ()
        self._linked: tuple[weakref.ref[Storage], ...] = ()  # those that link to this one

    def read(self) -> Node:
        return self.node

    def restore(self, node: Node) -> None:
        self.node = node

    def replace(self, node: Node) -> None:
        scope = self.scope.trace.scope
        if scope is not self.scope:
            scope.before.setdefault(self, self.node)
        self.node, self.was_written = node, True

    def link(self, link: Link, *, is_mutual: bool = True) -> None:
        if link not in self.links:
            self.links += (link,)
            if is_mutual:
                link.storage._linked = *(each for each in link.storage._linked if each()), weakref.ref(self)

    def store(self, path: Sequence[ViewStep], value: Node) -> None:
        b = self.scope.trace.b
        node = stored(b, self.node, path, value)
        links = [link for link in self.links if link.storage.scope.is_open]
        for link in links:
            if link.path is None:
                link.storage._spoil()
            elif link.read().shape != node.shape:
                link.storage.replace(stored(b, link.storage.node, link.path, link.instead(node, link.read())))
            else:
                either = b.op("select", link.flag, value, link.read(path))
                link.storage.replace(stored(b, link.storage.node, (*link.path, *path), either))
        self.replace(node)
        for changed in (self, *(link.storage for link in links)):
            for other in (reference() for reference in changed._linked):
                if other and other is not self and other.scope.is_open:
                    other._follow(changed)

    def _follow(self, changed: Storage) -> None:
        for link in self.links:
            if link.storage is changed and link.path is None:
                self._spoil()
            elif link.storage is changed:
                self.replace(link.instead(link.read(), self.node))

    def _spoil(self) -> None:
        b = self.scope.trace.b
        self.replace(b.make(Stale, self.node.type, self.node.shape, (b.constant(b.size, I64),)))


class Windowed(NamedTuple):
    window: Window
    shape: Shape
    offsets: Offsets | None = None

    def __hash__(self) -> int:
        return hash(self[:2])

    def get(self, b: Builder, whole: Node) -> Node:
        return b.view(whole, *self)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        return b.update(whole, self.window, self.shape, part, self.offsets)

    def strides(self, whole: Sequence[int]) -> tuple[int, ...]:
        strides = [0] * len(self.shape)
        for axis, stride in zip(self.window, whole, strict=True):
            if axis.step:
                strides[axis.along] += nominal((axis.step,))[0] * stride
        return tuple(strides)


class Reshaped(NamedTuple):
    shape: Shape

    def get(self, b: Builder, whole: Node) -> Node:
        return b.reshape(whole, self.shape)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        return b.reshape(b.broadcast(part, self.shape), whole.shape)


class Strided(NamedTuple):
    """For strides that no window describes."""

    steps: tuple[tuple[int, ...], ...]  # at [i][j], how far axis j of the view moves along axis i
    shape: Shape
    start: int = 0  # on the first axis

    def get(self, b: Builder, whole: Node) -> Node:
        return b.broadcast(b.gather(whole, self._indices(b)), self.shape)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        return b.scatter(whole, [b.broadcast(index, self.shape) for index in self._indices(b)], part)

    def strides(self, whole: Sequence[int]) -> tuple[int, ...]:
        return tuple(sum(map(operator.mul, column, whole)) for column in zip(*self.steps, strict=True))

    def _indices(self, b: Builder) -> list[Node]:
        walks = [b.iota(extent, len(self.shape) - 1 - axis) for axis, extent in enumerate(self.shape)]
        indices = []
        for row in self.steps:
            pairs = zip(walks, row, strict=True)
            terms = [walk if step == 1 else b.op("mul", walk, step) for walk, step in pairs if step]
            indices.append(reduce(partial(b.op, "add"), terms) if terms else b.constant(0, I64))
        if self.start:
            indices[0] = b.op("add", indices[0], self.start)
        return indices


class Picked(NamedTuple):
    """For elements that no strides describe."""

    indices: tuple[Node, ...]

    def get(self, b: Builder, whole: Node) -> Node:
        return b.gather(whole, self.indices)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        return b.scatter(whole, self.indices, b.broadcast(part, broadcast_shape(self.indices)), "put")


class Retyped(NamedTuple):
    type: Type
    shape: Shape

    def get(self, b: Builder, whole: Node) -> Node:
        return reinterpreted(b, whole, self.type)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        if whole.type is BOOL:
            raise unsupported("storing into bools through a view of another type", "store into the bools")
        return reinterpreted(b, b.broadcast(part, self.shape), whole.type)

    def around(self, whole: Node, element: Windowed) -> tuple[ViewStep, ...]:
        """A path to one element that retypes only the bytes around it, so that a store copies no others."""
        offsets = element.offsets or {}
        *leading, last = (
            axis.start + (integer_of(offsets[at]) if at in offsets else 0)
            for at, axis in enumerate(element.window)
        )
        size, own = whole.type.size, self.type.size
        parts = max(size // own, 1)
        words = Windowed((*map(Axis, leading), Axis(last * own // size, 1)), (max(own // size, 1),))
        return words, Retyped(self.type, (parts,)), Windowed((Axis(last % parts),), ())


class Component(NamedTuple):
    """The "real" or the "imag" parts of complex numbers."""

    name: str

    def get(self, b: Builder, whole: Node) -> Node:
        return b.apply(self.name, [whole], whole.type.part)

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        parts = [part if name == self.name else Component(name).get(b, whole) for name in ("real", "imag")]
        return b.apply("complex", parts, whole.type)


class ReadOnly(NamedTuple):
    """The same elements, which nobody may write through the view."""

    def get(self, b: Builder, whole: Node) -> Node:
        return whole

    def put(self, b: Builder, whole: Node, part: Node) -> Node:
        raise ValueError("the destination of this assignment is read-only")


ViewStep = Windowed | Reshaped | Strided | Picked | Retyped | Component | ReadOnly


def extended(path: tuple[ViewStep, ...], step: ViewStep) -> tuple[ViewStep, ...]:
    """Two steps of a kind become one, so that a loop of `u = u[1:]` costs the same at every turn."""
    last = path[-1] if path else None
    if type(last) is Windowed and type(step) is Windowed and not (last.offsets or step.offsets):
        return *path[:-1], Windowed(windows.compose(last.window, step.window), step.shape)
    return (*path[:-1], step) if type(last) is Reshaped and type(step) is Reshaped else (*path, step)


def read(b: Builder, whole: Node, path: Sequence[ViewStep]) -> Node:
    for step in path:
        whole = step.get(b, whole)
    return whole


def nodes_along(path: Sequence[ViewStep]) -> Iterator[Node]:
    """Those that say where it leads."""
    for step in path:
        yield from symbolic.nodes_in(getattr(step, "shape", ()))
        if type(step) is Windowed:
            yield from (step.offsets or {}).values()
            yield from symbolic.nodes_in(number for axis in step.window for number in axis[:2])
        yield from getattr(step, "indices", ())


def stored(b: Builder, whole: Node, path: Sequence[ViewStep], value: Node) -> Node:
    """`whole`, with `value` at the end of the path."""
    if len(path) > 1 and type(retyped := path[-2]) is Retyped and type(last := path[-1]) is Windowed:
        if retyped.shape and not last.shape:
            path = *path[:-2], *retyped.around(read(b, whole, path[:-2]), last)
    path, parts = list(path), [whole]
    while len(path) > 1 and type(picked := path[-2]) is Picked and type(window := path[-1]) is Windowed:
        shape = broadcast_shape(picked.indices)  # so that a store of one element costs one
        path[-2:] = [Picked(tuple(window.get(b, b.broadcast(index, shape)) for index in picked.indices))]
    if len(path) > 1 and type(path[-2]) is Component and type(path[-1]) is Windowed:
        path[-2:] = path[-1], path[-2]  # likewise
    for step in path[:-1]:
        parts.append(step.get(b, parts[-1]))
    for step, part in zip(reversed(path), reversed(parts), strict=False):
        value = step.put(b, part, value)
    return b.broadcast(value, whole.shape)


def is_static(path: Sequence[ViewStep]) -> bool:
    return next(nodes_along(path), None) is None


def followed(view: views.View, path: Sequence[ViewStep]) -> views.View:
    """Follow a static path through real memory."""
    for step in path:
        if isinstance(step, Reshaped):
            view = view.reshape(step.shape, copy=False)
            continue
        if isinstance(step, Retyped | Component):
            view = view.view(step.type.dtype) if isinstance(step, Retyped) else getattr(view, step.name)
            continue
        address, shape, strides, dtype = views.address_of(view), view.shape, view.strides, view.dtype
        if isinstance(step, Windowed):
            address += sum(axis.start * stride for axis, stride in zip(step.window, strides, strict=True))
        if isinstance(step, Strided) and step.start:
            address += step.start * strides[0]
        if isinstance(step, Windowed | Strided):
            shape, strides = step.shape, step.strides(strides)
        is_writable = views.is_writable(view) and not isinstance(step, ReadOnly)
        view = views.view_at(address, shape, strides, dtype, getattr(view, "memory", view), is_writable)
    return view


def nominal(shape: Shape) -> Shape:
    """For layouts, which take each run-time length to be a large one of its own."""
    return shape if symbolic.is_static(shape) else tuple(map(_nominal, shape))


def _nominal(extent: int) -> int:
    """A product stays one, so that NumPy can tell whether a reshape is a view."""
    if type(extent) is not symbolic.Symbolic:
        return extent
    (atom, factor), *others = extent.terms
    is_multiple, given = not others and not extent.addend and factor > 0, current().nominal_lengths
    if is_multiple and atom.op == "mul":
        return factor * math.prod(map(_nominal, atom.args))
    length = given.setdefault(atom if is_multiple else extent, _NOMINAL_LENGTH + len(given))
    return factor * length if is_multiple else length


def packed_strides(shape: Shape, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """`order` lists the axes from the slowest."""
    shape, strides, stride = nominal(shape), [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def layout_for(shape: Shape, order: str | None, like: tuple[Shape, Strides] | None = None) -> Strides:
    """The layout of a new array that is made with `order=`, perhaps as a copy of another."""
    if order not in (None, "C", "F", *(("A", "K") if like else ())):
        raise ValueError(f"{order!r} is not an order that this takes")
    if order == "F":
        return packed_strides(shape, range(len(shape))[::-1])
    if order == "C" or like is None or like[1] is None or len(like[0]) != len(shape):
        return None
    model = phantom(nominal(like[0]), like[1])
    if model.flags.c_contiguous or (order == "A" and not model.flags.f_contiguous):
        return None
    if model.flags.f_contiguous:
        return layout_for(shape, "F")
    return packed_strides(shape, sorted(range(len(shape)), key=lambda axis: -abs(model.strides[axis])))


def strides_like(shape: Shape, models: Sequence[tuple[Shape, Strides]]) -> Strides:
    """The layout that NumPy gives a new array: that of its operands where they agree, else C order."""
    if all(strides is None for _, strides in models):
        return None
    steps = []  # for each model, the length of its stride on each axis that it walks
    for extents, strides in models:
        pairs = zip(nominal(extents), strides or packed_strides(extents), strict=True)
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


def phantom(shape: Shape, strides: Strides, type_: Type = U8) -> views.View:
    """An array to ask NumPy about layouts. It has no memory: never read it."""
    steps = [stride * type_.size for stride in strides or packed_strides(shape)]
    return np.lib.stride_tricks.as_strided(np.zeros(1, type_.dtype), shape, steps, writeable=False)

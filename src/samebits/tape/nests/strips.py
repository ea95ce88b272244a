"""Loop interchange: move an axis that a loop's array statements merely share to the outside of the loop.

    for k: a[:, k] += a[:, k - 1]    ->    for i in parallel: for k: a[i : i + 1, k] += a[i : i + 1, k - 1]

A strip of that axis then stays with one thread and its cache, and no turn waits for the other threads.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from math import prod

from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.ir.symbolic import is_static
from samebits.tape.nests.costs import has_lanes, worked_shape
from samebits.tape.nests.dependence import why_serial
from samebits.tape.nests.indices import MOST_REGISTERS
from samebits.tape.transforms.loops import LoopWriter, counted

_MOST_NODES = 400
_FEWEST_STRIPS = 16
_CPU_WIDTH = 4  # so many recurrences hide each other's latency


class _NotSharedError(Exception):
    pass


def in_strips(b: Builder, loop: nodes.Loop, write: LoopWriter, *, is_simd: bool) -> Sequence[Node] | None:
    """The loop's results, if strips leave only a few elements to each statement, or on a CPU whole rows."""
    body, (count, *state) = loop.body, loop.operands
    is_flat = not any(isinstance(node, nodes.Compound | nodes.Scatter) for node in body.nodes)
    if not (is_flat and len(body.nodes) <= _MOST_NODES and state and all(each.shape for each in state)):
        return None
    shapes = [value.shape for value in _stored_in(body)]
    shared = [set(extents) for extents in zip(*shapes, strict=False)]
    axes = [axis for axis, extents in enumerate(shared) if len(extents) == 1 and is_static(extents)]
    rows = [axis for axis in axes if is_simd and _is_along_rows(body, axis)]
    axes = [axis for axis in axes if axis not in rows and shapes[0][axis] > 1 and _is_free(loop, axis)]
    if prod(shapes[0][axis] for axis in axes) < _FEWEST_STRIPS or has_lanes(loop):
        return None
    sample = reduce(lambda body, axis: _Slicer(Builder(), body, axis, 0, 1).body(), axes, body)
    room = MOST_REGISTERS * prod(shapes[0][axis] for axis in rows)
    if not all(is_static(shape) and prod(shape) <= room for shape in map(worked_shape, sample.nodes)):
        return None

    def sliced(body: Tape, axes: Sequence[int], state: list[Node]) -> list[Node]:
        if not axes:
            return list(write(count, body, state))
        (axis, *others), done = axes, 0
        for width in (_CPU_WIDTH, 1) if is_simd and not (others or rows) else (1,):

            def strip(number: int, state: list[Node], first: int = done, width: int = width) -> list[Node]:
                return sliced(_Slicer(b, body, axis, first + number * width, width).body(), others, state)

            state = counted(b, whole := (shapes[0][axis] - done) // width, state, strip)
            done += whole * width
        return state

    return sliced(body, axes, state)


def _versions(body: Tape) -> dict[Node, Node]:
    """Each array of the state, and what stores make of it, with the input that it came from."""
    versions = {given: given for given in body.inputs[1:]}
    for node in body.nodes:
        if isinstance(node, nodes.Update) and node.operands[0] in versions:
            versions[node] = versions[node.operands[0]]
    return versions


def _replaced(body: Tape) -> dict[int, Node]:
    """The outputs that are not their inputs after stores."""
    versions, pairs = _versions(body), enumerate(zip(body.inputs[1:], body.outputs, strict=True))
    return {at: output for at, (given, output) in pairs if versions.get(output) is not given}


def _stored_in(body: Tape) -> list[Node]:
    stores = [node.operands[1] for node in _versions(body) if isinstance(node, nodes.Update)]
    return [*stores, *_replaced(body).values()]


def _is_along_rows(body: Tape, axis: int) -> bool:
    windows = [node.window for node in _versions(body) if isinstance(node, nodes.Update)]
    return all(window[-1].step and window[-1].along == axis for window in windows)


def _is_free(loop: nodes.Loop, axis: int) -> bool:
    """Whether no strip would touch what another stores. They are written aside, to find out."""
    b, (count, *state), extent = Builder(), loop.operands, _stored_in(loop.body)[0].shape[axis]

    def strip(number: int, state: list[Node]) -> list[Node]:
        return b.loop(count, _Slicer(b, loop.body, axis, number, 1).body(), state)

    try:
        counted(b, extent, state, strip)
    except _NotSharedError:
        return False
    return not why_serial(b.last_compound)


class _Slicer(Copier):
    """Copies a body that works out only so many positions on one axis of what it stores."""

    def __init__(self, b: Builder, body: Tape, axis: int, first: int, width: int) -> None:
        super().__init__(b)
        self._body, self._axis, self._first, self._width = body, axis, first, width
        self._versions, self._strips = _versions(body), dict[tuple[Node, int], Node]()
        self._wanted = defaultdict[Node, set[int]](set)  # the axes along which each node is needed in strips
        for value in _stored_in(body):
            self._wanted[value].add(axis)
        for node in reversed(body.nodes):
            if isinstance(node, nodes.Check) and node.shape:  # another fault might come first
                raise _NotSharedError
            for own in self._wanted[node]:
                for operand, theirs in _sources(node, own).items():
                    self._wanted[operand].add(theirs)

    def body(self) -> Tape:
        b, body = self.b, self._body
        with b.nested():
            outputs = self.inline(body, self.inputs(body.inputs))
            values = {at: self._strip(output, self._axis) for at, output in _replaced(body).items()}
            for at, value in values.items():
                outputs[at] = b.store(self.get(body.inputs[1 + at]), self._key(self._axis), value)
            return b.finish(outputs)

    def _key(self, axis: int) -> list[slice]:
        return [*[slice(None)] * axis, slice(self._first, self._first + self._width)]

    def _strip(self, node: Node, axis: int) -> Node:
        if (node, axis) in self._strips:
            return self._strips[node, axis]
        if self._is_computed(node):
            raise _NotSharedError
        return self.b.index(self.get(node), *self._key(axis))

    def _is_computed(self, node: Node) -> bool:
        return node in self._body.nodes and not (node in self._versions or isinstance(node, nodes.LEAVES))

    def simple(self, node: Node, operands: list[Node]) -> Node:
        b = self.b
        if isinstance(node, nodes.Update) and node in self._versions:
            value = self._strip(node.operands[1], self._axis)
            offsets = dict(zip(node.moved, operands[2:], strict=True))
            return b.update(operands[0], self._moved(node, self._axis), value.shape, value, offsets)
        whole = super().simple(node, operands)
        for axis in self._wanted[node]:
            strips = {each: self._strip(each, theirs) for each, theirs in _sources(node, axis).items()}
            given = [strips.get(old, new) for old, new in zip(node.operands, operands, strict=True)]
            if isinstance(node, nodes.Apply):
                self._strips[node, axis] = b.apply(node.op, given, node.type)
            elif isinstance(node, nodes.View):
                source, is_walked = node.operands[0], any(step and at == axis for _, step, at in node.window)
                if is_walked and self._is_computed(source):
                    raise _NotSharedError
                self._strips[node, axis] = b.index(whole, *self._key(axis))
        return whole

    def _moved(self, node: nodes.Update, axis: int) -> list[nodes.Axis]:
        return [
            each._replace(start=each.start + each.step * self._first) if each.along == axis else each
            for each in node.window
        ]


def _sources(node: Node, axis: int) -> dict[Node, int]:
    """The operands that have this axis of an elementwise node, with its number in each."""
    back = axis - len(node.shape)
    operands = node.operands if isinstance(node, nodes.Apply) else ()
    return {
        each: len(each.shape) + back
        for each in operands
        if len(each.shape) >= -back and each.shape[back] != 1
    }

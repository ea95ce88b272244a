"""Take out of a loop the part of an array that all of its turns use.

for j in range(i): x[i] -= a[i, j] * x[j]        x[i] travels as a number, and is stored at the end
top = a[k].copy(); for i in ...: a[i] -= top     the row is saved, and not the whole of the old `a`
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from samebits.ir.types import BOOL
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.ir.symbolic import at_most
from samebits.tape.nests.dependence import Accesses, made_in
from samebits.tape.nests.indices import Index, any_index, are_apart, placed
from samebits.tape.transforms.loops import LoopWriter


def _is_fixed(position: int, extent: int, inner: Container[Node]) -> bool:
    """Whether it is known before the loop, and lies inside even if that takes no turn."""
    is_known = not any(node in inner or type(node) is Node for node in symbolic.nodes_in([position]))
    return bool(is_known and at_most(0, position) and at_most(position + 1, extent))


def promoted(b: Builder, loop: nodes.Iterated, write: LoopWriter) -> Sequence[Node] | None:
    """The loop's results, if it stores only one element of some array."""
    head, *state = loop.operands
    for at, array in enumerate(state):
        given, output = loop.body.inputs[at - len(state)], loop.body.outputs[at - len(state)]
        accesses = Accesses()
        if not (array.shape and accesses.lead(loop.body, given, output) and accesses.stores):
            continue
        (cell, *others), inner = set(accesses.stores.values()), made_in(loop.body)
        if others or not all(_is_fixed(*each, inner) for each in zip(cell, array.shape, strict=True)):
            continue
        if any(isinstance(store, nodes.Scatter) for store in accesses.stores):
            continue
        if all(index == cell or are_apart(index, cell) for index in accesses.reads.values()):
            body = _Promoter(b, accesses, array, cell).tape(loop.body)
            results = list(write(head, body, [*state[:at], b.index(array, *cell), *state[at + 1 :]]))
            results[at] = b.store(array, cell, results[at])
            return results
    return None


class _Promoter(Copier):
    """Each version of the array becomes its element at `cell`."""

    def __init__(self, b: Builder, accesses: Accesses, array: Node, cell: Index) -> None:
        super().__init__(b)
        self._accesses, self._array, self._cell = accesses, array, cell

    def inputs(self, given: Sequence[Node]) -> list[Node]:
        versions = self._accesses.inputs
        return [self.b.input(each.type, () if each in versions else self.shape(each.shape)) for each in given]

    def simple(self, node: Node, operands: list[Node]) -> Node:
        if node in self._accesses.stores:
            return self.b.reshape(operands[1], ())
        if self._accesses.reads.get(node) == self._cell:
            return self.b.broadcast(operands[0], self.shape(node.shape))
        return super().simple(
            node, [self._array, *operands[1:]] if node in self._accesses.reads else operands
        )


def saved_reads(b: Builder, body: Tape, state: Sequence[Node]) -> Tape:
    """A body that reads copies of parts of its first state, so that the loop can change that in place."""
    arrays = {each for each in state if each.shape and each in body.captured}
    if not arrays:
        return body
    inner, parts = made_in(body), dict[Node, tuple[Node, list[int]]]()
    for view in nodes.walk(body):
        if isinstance(view, nodes.View) and (array := view.operands[0]) in arrays:
            index = placed(view, any_index(view.shape))
            walked = [axis for axis, n in enumerate(array.shape) if not _is_fixed(index[axis], n, inner)]
            if len(walked) < len(index):
                part = b.index(array, *(slice(None) if k in walked else at for k, at in enumerate(index)))
                copy = b.op("or", part, part) if part.type is BOOL else b.apply("bitcast", [part], part.type)
                parts[view] = copy, walked
    return _PartReader(b, parts).tape(body) if parts else body


class _PartReader(Copier):
    def __init__(self, b: Builder, parts: dict[Node, tuple[Node, list[int]]]) -> None:
        super().__init__(b)
        self._parts = parts

    def simple(self, node: Node, operands: list[Node]) -> Node:
        if not (isinstance(node, nodes.View) and node in self._parts):
            return super().simple(node, operands)
        part, axes = self._parts[node]
        moved = zip(node.moved, operands[1:], strict=True)
        offsets = {axes.index(axis): offset for axis, offset in moved if axis in axes}
        return self.b.view(part, [node.window[axis] for axis in axes], self.shape(node.shape), offsets)

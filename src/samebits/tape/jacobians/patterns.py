"""Sparsity patterns: for each element of a tape, the set of unknowns that it may depend on.

A set is an integer. Its lowest bit says that the element may be nonzero, and bit k + 1 that it may depend on
unknown k. So a product with a table's zero depends on nothing. An array that depends on no unknown has bytes,
and any other has Python's integers. What cannot be followed depends on all that it is given.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from samebits.ir.types import Type
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Shape, Tape
from samebits.tape.ir.primitive import Form
from samebits.tape.jacobians.interpreter import AbstractInterpreter, Elements, OpaqueError, Value
from samebits.tape.transforms.batching import remove_maps

# What is known of an array before a run: the numbers of an integer table, or where a float table has zeros.
Known = Value | None

_NONZERO = np.ones((), np.uint8)
_KEEPING_ZERO = "add", "sub", "neg", "abs", "min", "max", "cast", "complex", "real", "imag", "sqrt"
_MOST_ROUNDS = 6  # in which the sets in the state of a loop of unknown length must settle
_MOST_TERMS = 1 << 21  # of a product that are looked at one by one


def known_of(table: Elements) -> Value:
    return (
        Value(table.copy(), True)
        if table.dtype.kind in "biu"
        else Value(np.asarray(table != 0).view(np.uint8))
    )


def known_results(tape: Tape, given: Sequence[Known]) -> list[Known]:
    """What follows for a tape's outputs."""
    tape = remove_maps(tape, keeps_lanes=False)
    patterns = Patterns(tape, given)
    return list(map(patterns.values.get, tape.outputs))


class Patterns(AbstractInterpreter):
    """Follows a tape without maps. The input at `position`, if any, is the vector of unknowns.

    `work` counts the operations on elements that depend on them, and `active` has those nodes of the tape.
    """

    def __init__(self, tape: Tape, given: Sequence[Known], position: int | None = None) -> None:
        super().__init__()
        self.work = 0
        self.active = set[Node]()
        self.values.update((node, known) for node, known in zip(tape.inputs, given, strict=True) if known)
        if position is not None:
            self.active.add(unknowns := tape.inputs[position])
            self.values[unknowns] = Value(np.array([2 << k | 1 for k in range(unknowns.size)], object))
        for node in tape.nodes:
            if not self.active.isdisjoint(node.uses()):
                self.active.add(node)
            if node in self.active or self._may_be_a_table(node):
                self.follow(node)

    def _may_be_a_table(self, node: Node) -> bool:
        if isinstance(node, nodes.Result):
            return node.operands[0] in self._results
        if isinstance(node, nodes.Compound):
            return any(len(shape) > 1 or (shape and type_.is_integer) for type_, shape in node.results)
        return not (isinstance(node, nodes.Apply | nodes.View) and node.type.is_float and not node.shape)

    def matrix(self, output: Node, columns: int) -> NDArray[np.bool_]:
        """Which of the output's elements may depend on which of the unknowns."""
        size = columns // 8 + 1
        packed = b"".join((int(each) >> 1).to_bytes(size, "little") for each in self.elements(output).flat)
        rows = np.frombuffer(packed, np.uint8).reshape(-1, size)
        return np.unpackbits(rows, axis=1, count=columns, bitorder="little").view(bool)

    def value(self, node: Node) -> Value:
        return self.values.get(node) or self._everywhere(_NONZERO, node.shape)

    def constants(self, numbers: Elements, type_: Type) -> Elements:
        return np.asarray(numbers != 0).view(np.uint8)

    def apply(self, op: str, type_: Type, *operands: Elements) -> Elements:
        shape = np.broadcast(*operands).shape
        if not (type_.is_float or type_.is_complex):
            return np.broadcast_to(_NONZERO, shape)
        if op == "fma":
            return self.apply("add", type_, self.apply("mul", type_, *operands[:2]), operands[2])
        first, *others = (np.atleast_1d(each) for each in operands[op == "select" :])
        union = first
        for each in others:
            union = union | each
        if op == "mul":
            union = union * ((first != 0) & (others[0] != 0))
        elif op == "div":
            union = union * (first != 0)
        elif op == "power":
            union = union * (others[0] != 0) | 1
        elif op != "select" and op not in _KEEPING_ZERO:
            union = union | 1
        self.work += union.size * (union.dtype == object)
        return np.broadcast_to(union, shape) if shape else union.reshape(())

    def fold(self, op: str, type_: Type, lines: Elements) -> Elements:
        if not type_.is_float:
            return np.broadcast_to(_NONZERO, lines.shape[:-1])
        self.work += lines.size * (lines.dtype == object)
        return _union(lines, [-1])[..., 0]

    def product(self, type_: Type, left: Elements, right: Elements) -> Elements:
        in_left, in_right = left != 0, right != 0
        terms = int(in_left.sum(0) @ in_right.sum(1))
        if terms > _MOST_TERMS:
            self.work += terms
            return _union(left, [1]) | _union(right, [0])
        totals = np.zeros((len(left), right.shape[1]), np.result_type(left, right))
        for k in range(len(right)):
            rows, columns = np.flatnonzero(in_left[:, k])[:, None], np.flatnonzero(in_right[k])
            totals[rows, columns] |= left[rows, k] | right[k, columns]
        self.work += terms * (totals.dtype == object)
        return totals

    def varying_as(self, type_: Type, value: Elements, source: Elements | None = None) -> Elements:
        return (
            np.broadcast_to(_NONZERO, value.shape)
            if source is None
            else self.apply("add", type_, value, source)
        )

    def opaque(self, node: Node) -> Sequence[Value]:
        try:
            if isinstance(node, nodes.Loop | nodes.While) and not node.lengths:
                return self._settled(node)
            if isinstance(node, nodes.Gather | nodes.View) and not node.lengths:
                return [self._looked_up(node)]
            if isinstance(node, nodes.Update | nodes.Scatter) and not node.lengths:
                return [Value(self.elements(node.operands[0]) | self._union_of(node.operands[1:2]))]
        except OpaqueError:
            pass
        union = self._union_of(node.uses())
        forms = node.results if isinstance(node, nodes.Compound) else [node.form]
        return [self._of_form(union, form) for form in forms]

    def _union_of(self, listed: Iterable[Node]) -> Elements:
        union = 1
        for node in listed:
            if (array := self.value(node).array).dtype == object:
                union |= np.bitwise_or.reduce(array, axis=None)
        return _NONZERO if union == 1 else np.array(union, object)

    def _of_form(self, union: Elements, form: Form) -> Value:
        return self._everywhere(union if form.type.is_float or form.type.is_complex else _NONZERO, form.shape)

    def _everywhere(self, union: Elements, shape: Shape) -> Value:
        """An array whose shape is not known has one set for all. Its users cannot be followed either."""
        try:
            return Value(np.broadcast_to(union, self.shape_of(shape)))
        except OpaqueError:
            return Value(union)

    def _looked_up(self, node: nodes.Gather | nodes.View) -> Value:
        """An index that is not known may reach anywhere along its axis."""
        source, *indices = node.operands
        if isinstance(node, nodes.Gather):
            unknown = [axis for axis, index in enumerate(indices) if not self.value(index).is_exact]
            index = [0 if axis in unknown else self.exact(each) for axis, each in enumerate(indices)]
        else:
            unknown, rank = list(node.moved), len(node.shape)
            index = [
                start + step * np.arange(node.shape[along]).reshape(-1, *[1] * (rank - 1 - along))
                if step
                else start
                for start, step, along in node.window
            ]
            index = [0 if axis in unknown else each for axis, each in enumerate(index)]
        return Value(np.broadcast_to(_union(self.elements(source), unknown)[*index, ...], node.shape))

    def _settled(self, loop: nodes.Loop | nodes.While) -> list[Value]:
        """The sets that hold after any number of turns."""
        counter = [Value(_NONZERO)] * isinstance(loop, nodes.Loop)
        state = list(map(self.elements, loop.operands[1:]))
        for _ in range(_MOST_ROUNDS):
            self.call(loop.body, [*counter, *map(Value, state)])
            after = map(self.elements, loop.body.outputs[not counter :])
            grown = [
                (old.ravel() | new.ravel()).reshape(old.shape) for old, new in zip(state, after, strict=True)
            ]
            if all(map(np.array_equal, state, grown)):
                return list(map(Value, state))
            state = grown
        raise OpaqueError


def _union(sets: Elements, axes: Sequence[int]) -> Elements:
    union: Elements = np.bitwise_or.reduce(sets, axis=tuple(axes), keepdims=True, initial=0)
    return union

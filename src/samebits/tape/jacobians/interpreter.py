"""Abstract interpretation: follow a tape element by element, with something else in the place of each number.

Integers that do not depend on the data are computed, so indices, counters and tables are seen through, and
loops are unrolled. Views, stores and gathers only move elements. A subclass says what an operation makes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.ir.evaluate import evaluate
from samebits.ir.ops import OPS
from samebits.ir.types import Type
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.nodes import Node, Shape, Tape
from samebits.tape.primitives.folds import Scan
from samebits.tape.primitives.products import SparseProduct

Elements = NDArray[Any]

_MOST_VISITS = 400_000  # of nodes in unrolled loops, which take some seconds
_ELEMENTS_PER_VISIT = 2000  # that are copied in the same time


class Value(NamedTuple):
    array: Elements
    is_exact: bool = False  # whether these are the numbers themselves


class OpaqueError(Exception):
    """What a node does to each element cannot be told."""


class AbstractInterpreter(ABC):
    def __init__(self) -> None:
        self.values: dict[Node, Value] = {}
        self._results: dict[Node, Sequence[Value]] = {}
        self._visits = 0

    @abstractmethod
    def constants(self, numbers: Elements, type_: Type) -> Elements: ...

    @abstractmethod
    def apply(self, op: str, type_: Type, *operands: Elements) -> Elements: ...

    @abstractmethod
    def fold(self, op: str, type_: Type, lines: Elements) -> Elements:
        """Along the last axis."""

    @abstractmethod
    def product(self, type_: Type, left: Elements, right: Elements) -> Elements:
        """Of two matrices."""

    @abstractmethod
    def varying_as(self, type_: Type, value: Elements, source: Elements | None = None) -> Elements:
        """The value, with the derivatives of the source or with none."""

    @abstractmethod
    def opaque(self, node: Node) -> Sequence[Value]:
        """Its value or its results, when it cannot be followed."""

    def value(self, node: Node) -> Value:
        return self.values[node]

    def elements(self, node: Node) -> Elements:
        return self.lifted(self.value(node), node.type)

    def lifted(self, value: Value, type_: Type) -> Elements:
        return self.constants(value.array, type_) if value.is_exact else value.array

    def exact(self, node: Node) -> Elements:
        if not (value := self.value(node)).is_exact:
            raise OpaqueError
        return value.array

    def shape_of(self, shape: Shape) -> Shape:
        if symbolic.is_static(shape):
            return shape
        return tuple(symbolic.substituted(extent, lambda node: int(self.exact(node))) for extent in shape)

    def call(self, tape: Tape, arguments: Sequence[Value]) -> list[Value]:
        self.values.update(zip(tape.inputs, arguments, strict=True))
        for node in tape.nodes:
            self.follow(node)
        return list(map(self.value, tape.outputs))

    def follow(self, node: Node) -> None:
        self._visits += 1
        try:
            for length in node.lengths:
                self.exact(length)
            found = self._compound(node) if isinstance(node, nodes.Compound) else [self._simple(node)]
        except OpaqueError:
            found = list(self.opaque(node))
        self.note(node, found)

    def note(self, node: Node, found: Sequence[Value]) -> None:
        if isinstance(node, nodes.Compound):
            self._results[node] = found
        else:
            self.values[node] = found[0]

    def _simple(self, node: Node) -> Value:
        shape, operands = self.shape_of(node.shape), node.operands
        match node:
            case nodes.Apply():
                if node.op in OPS and all(self.value(each).is_exact for each in operands):
                    return Value(evaluate(node.op, list(map(self.exact, operands)), node.type), True)
                if node.op == "select" and self.value(operands[0]).is_exact:
                    sides = map(self.elements, operands[1:])
                    return Value(_shaped(np.where(self.exact(operands[0]), *sides), shape))
                return Value(np.asarray(self.apply(node.op, node.type, *map(self.elements, operands))))
            case nodes.View():
                array, is_exact = self.value(operands[0])
                return Value(_shaped(array[*self._window(node, shape, array.shape), ...], shape), is_exact)
            case nodes.Update():
                return self._updated(node)
            case nodes.Constant():
                return Value(np.broadcast_to(node.type.from_bits(node.bits), shape), True)
            case nodes.Iota():
                return Value(np.arange(shape[0]), True)
            case nodes.Result():
                return self._results[operands[0]][node.position]
            case nodes.Check():
                return self.value(operands[0])
            case nodes.Bounded():
                value, low, high = map(self.exact, operands)
                return Value(np.asarray(np.maximum(np.minimum(value, high), low)), True)
            case nodes.Reshape():
                array, is_exact = self.value(operands[0])
                return Value(array.reshape(shape), is_exact)
            case nodes.Gather():
                array, is_exact = self.value(operands[0])
                index: list[Any] = list(map(self.exact, operands[1:]))
                return Value(_shaped(array[*index, ...], shape), is_exact)
            case nodes.Scatter():
                return self._scattered(node)
            case nodes.Reduce():
                x = self.elements(operands[0])
                lines = np.moveaxis(x, node.axes, range(len(shape), x.ndim))
                lines = lines.reshape(*shape, prod(lines.shape[len(shape) :]))
                return Value(self.fold(node.op, node.type, lines))
            case nodes.MatMul():
                left, right = (_shaped(x, shape[:-2] + x.shape[-2:]) for x in map(self.elements, operands))
                products = [self.product(node.type, left[at], right[at]) for at in np.ndindex(shape[:-2])]
                return Value(np.array(products).reshape(shape))
        raise OpaqueError

    def _window(self, node: nodes.View | nodes.Update, shape: Shape, whole: Shape) -> list[Any]:
        index: list[Any] = [axis.start for axis in node.window]
        for axis, offset in zip(
            node.moved, node.operands[len(node.operands) - len(node.moved) :], strict=True
        ):
            index[axis] += int(self.exact(offset))
        for number, (_, step, along) in enumerate(node.window):
            first, last = index[number], index[number] + (step and step * (shape[along] - 1))
            if prod(shape) and not (0 <= first < whole[number] and 0 <= last < whole[number]):
                raise OpaqueError  # on a path that no run takes
            if step:
                walk = np.arange(shape[along]).reshape(-1, *[1] * (len(shape) - 1 - along))
                index[number] = first + step * walk
        return index

    def _updated(self, node: nodes.Update) -> Value:
        is_exact = all(self.value(each).is_exact for each in node.operands[:2])
        base, value = map(self.exact if is_exact else self.elements, node.operands[:2])
        index = self._window(node, value.shape, base.shape)
        changed = base.astype(np.result_type(base, value))
        self._visits += base.size // _ELEMENTS_PER_VISIT
        changed[*index, ...] = value.reshape(value.shape[value.ndim - max(map(np.ndim, index), default=0) :])
        return Value(changed, is_exact)

    def _scattered(self, node: nodes.Scatter) -> Value:
        """In rounds, each of which takes the next of the elements that are bound for one place."""
        base, value, mask, *indices = node.operands
        cells, values, is_known = self.elements(base), self.elements(value), self.value(mask).is_exact
        places = np.ravel_multi_index(tuple(map(self.exact, indices)), cells.shape, mode="clip")
        chosen = self.exact(mask) if is_known else self.elements(mask)
        places, values, chosen = (each.ravel() for each in np.broadcast_arrays(places, values, chosen))
        changed = cells.astype(np.result_type(cells, values), order="C")
        self._visits += cells.size // _ELEMENTS_PER_VISIT
        flat, waiting = changed.reshape(-1), np.flatnonzero(chosen) if is_known else np.arange(len(places))
        waiting = waiting[np.argsort(places[waiting], kind="stable")]
        rounds = np.arange(len(waiting)) - np.searchsorted(places[waiting], places[waiting])
        for due in np.split(waiting[np.argsort(rounds, kind="stable")], np.bincount(rounds).cumsum()[:-1]):
            old, new = flat[places[due]], values[due]
            new = new if node.op in ("set", "put") else self.apply(node.op, node.type, old, new)
            flat[places[due]] = new if is_known else self.apply("select", node.type, chosen[due], new, old)
        return Value(changed)

    def _compound(self, node: nodes.Compound) -> Sequence[Value]:
        match node:
            case nodes.Cond() if self.value(node.operands[0]).is_exact:
                return self.call(node.then if self.exact(node.operands[0]) else node.otherwise, ())
            case nodes.Cond():
                condition, sides = self.elements(node.operands[0]), [self.call(t, ()) for t in node.tapes()]
                return [
                    Value(
                        np.asarray(
                            self.apply("select", type_, condition, *(self.lifted(x, type_) for x in pair))
                        )
                    )
                    for (type_, _), *pair in zip(node.results, *sides, strict=True)
                ]
            case nodes.Loop():
                state = list(map(self.value, node.operands[1:]))
                turns = int(self.exact(node.operands[0]))
                for turn in range(turns):
                    self._afford(turns - turn, node.body)
                    state = self.call(node.body, [Value(np.asarray(turn), True), *state])
                return state
            case nodes.While():
                go, *state = map(self.value, node.operands)
                while go.is_exact and go.array:
                    self._afford(1, node.body)
                    go, *state = self.call(node.body, state)
                if go.is_exact:
                    return state
            case nodes.Custom() if len(node.results) == 1 and node.pullback.outputs in (
                (),
                node.pullback.inputs,
            ):
                value, *sources = map(self.elements, node.operands[: 1 + len(node.pullback.outputs)])
                return [Value(np.asarray(self.varying_as(node.results[0].type, value, *sources)))]
            case nodes.Sweep():
                return self._swept(node)
            case nodes.PrimitiveCall(primitive=SparseProduct() as product):
                return [Value(self._sparse_product(product, *node.operands))]
            case nodes.PrimitiveCall(primitive=Scan(exclusive=False) as scan) if (
                scan.type is node.operands[0].type
            ):
                lines = list(np.moveaxis(self.elements(node.operands[0]), scan.axis, 0)[..., None])
                lines = lines[::-1] if scan.reverse else lines
                op = {"sum": "add", "prod": "mul"}.get(scan.op, scan.op)
                for at in range(1, len(lines)):
                    lines[at] = self.apply(op, scan.type, lines[at - 1], lines[at])
                return [
                    Value(np.moveaxis(np.array(lines[::-1] if scan.reverse else lines)[..., 0], 0, scan.axis))
                ]
        raise OpaqueError

    def _afford(self, turns: int, body: Tape) -> None:
        if self._visits + turns * len(body.nodes) > _MOST_VISITS:
            raise OpaqueError

    def _swept(self, node: nodes.Sweep) -> list[Value]:
        carry = list(map(self.value, node.operands[: node.carries]))
        xs = list(map(self.value, node.operands[node.carries :]))
        turns, ys = range(len(xs[0].array)), list[list[Elements]]()
        if not turns:
            raise OpaqueError
        for turn in reversed(turns) if node.reverse else turns:
            self._afford(len(turns) - len(ys), node.body)
            outputs = self.call(node.body, [*carry, *(Value(x[turn, ...], is_exact) for x, is_exact in xs)])
            carry = outputs[: node.carries]
            ys.append(list(map(self.elements, node.body.outputs[node.carries :])))
        return [*carry, *(Value(np.stack(y)) for y in zip(*(ys[::-1] if node.reverse else ys), strict=True))]

    def _sparse_product(
        self, product: SparseProduct, data: Node, indices: Node, starts: Node, x: Node
    ) -> Elements:
        type_, bounds = product.type, self.exact(starts)
        factors, vector = (
            self.elements(each) if each.type is type_ else self.apply("cast", type_, self.elements(each))
            for each in (data, x)
        )
        terms = self.apply("mul", type_, factors, np.take(vector, self.exact(indices), 0, mode="clip").T)
        zeros = self.constants(np.zeros((*x.shape[1:], product.shape[0]), type_.dtype), type_)
        totals, lengths = zeros.astype(np.result_type(zeros, terms)), np.diff(bounds)
        for place in range(lengths.max(initial=0)):
            rows = np.flatnonzero(lengths > place)
            totals[..., rows] = self.apply("add", type_, totals[..., rows], terms[..., bounds[rows] + place])
        return totals.T


def _shaped(array: Elements, shape: Shape) -> Elements:
    return array if array.shape == shape else np.broadcast_to(array, shape)

"""Sparse forward mode: each scalar carries only the partial derivatives that it has.

    r = k * y[3] * y[7]    ->    dr = {3: k * y[7], 7: k * y[3]}

The work is that of the nonzeros, so an unknown that meets all others, as OH does in the air, costs little.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from samebits.ir.types import BOOL, Type
from samebits.tape.circuits.circuit import Circuit, fits_a_gate
from samebits.tape.derivatives.forward import jvp
from samebits.tape.ir import nodes
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.jacobians.interpreter import AbstractInterpreter, Elements, Value
from samebits.tape.jacobians.patterns import Patterns

Gradient = dict[int, int]  # a gate for each unknown


class UnsuitedError(Exception):
    """The tape cannot be a circuit, or that would be too long."""


class Propagation(AbstractInterpreter):
    """Makes a circuit of the active nodes of a tape. Its other nodes are the sources of elements."""

    def __init__(self, tape: Tape, patterns: Patterns, most_gates: int) -> None:
        super().__init__()
        self.circuit, self._patterns, self._most_gates = Circuit(), patterns, most_gates
        self._borrowing = set[int]()  # the gates that have the derivatives of their last operand
        self._number = cache(self.circuit.constant)
        for node in tape.nodes:
            if node in patterns.active:
                self.follow(node)

    def value(self, node: Node) -> Value:
        if node not in self.values:
            sets, is_exact = self.values[node] = self._patterns.value(node)
            if not is_exact:
                if node.lengths or not fits_a_gate(node.type) or np.count_nonzero(sets) > self._most_gates:
                    raise UnsuitedError
                gates, positions = (
                    np.full(node.size, self._number(0, node.type), object),
                    np.flatnonzero(sets),
                )
                gates[positions] = [self.circuit.element(node, position) for position in positions.tolist()]
                self.values[node] = Value(gates.reshape(node.shape))
        return self.values[node]

    def constants(self, numbers: Elements, type_: Type) -> Elements:
        return np.asarray(np.frompyfunc(lambda number: self._number(number, type_), 1, 1)(numbers), object)

    def apply(self, op: str, type_: Type, *operands: Elements) -> Elements:
        self._afford_gates(np.broadcast(*operands).size)
        return np.asarray(np.frompyfunc(partial(self._gate, op, type_), len(operands), 1)(*operands), object)

    def fold(self, op: str, type_: Type, lines: Elements) -> Elements:
        if op.startswith("arg") or not lines.shape[-1]:
            raise UnsuitedError
        while (length := lines.shape[-1]) > 1:
            pairs = self.apply(op, type_, lines[..., : length - 1 : 2], lines[..., 1::2])
            lines = np.concatenate([pairs, lines[..., length - length % 2 :]], axis=-1)
        return lines[..., 0]

    def product(self, type_: Type, left: Elements, right: Elements) -> Elements:
        zero = self._number(0, type_)
        totals, in_left, in_right = (
            np.full((len(left), right.shape[1]), zero, object),
            left != zero,
            right != zero,
        )
        for k in range(len(right)):
            rows, columns = np.flatnonzero(in_left[:, k])[:, None], np.flatnonzero(in_right[k])
            totals[rows, columns] = self.apply(
                "fma", type_, left[rows, k], right[k, columns], totals[rows, columns]
            )
        return totals

    def varying_as(self, type_: Type, value: Elements, source: Elements | None = None) -> Elements:
        """A choice that always takes the value is a gate of its own, with the source among its operands."""
        source = self.constants(np.zeros(()), type_) if source is None else source
        gates = self.apply("select", type_, self.constants(np.ones((), bool), BOOL), value, source)
        self._borrowing.update(gates.flat)
        return gates

    def opaque(self, node: Node) -> Sequence[Value]:
        raise UnsuitedError

    def _afford_gates(self, count: int) -> None:
        if len(self.circuit.gates) + count > self._most_gates:
            raise UnsuitedError

    def _gate(self, op: str, type_: Type, *operands: int) -> int:
        """Zeros and ones are folded, which may change the sign of a zero, or drop a NaN."""
        if op in ("add", "sub", "mul", "fma", "neg") and type_.is_float:
            zero, one, (x, *rest) = self._number(0, type_), self._number(1, type_), operands
            if op == "neg":
                return self._gate("mul", type_, x, self._number(-1, type_))
            y = rest[0]
            if op == "fma" and (zero in operands or one in (x, y)):
                return self._gate("add", type_, self._gate("mul", type_, x, y), rest[1])
            if op == "mul" and (zero in operands or one in operands):
                return zero if zero in operands else y if x == one else x
            if op in ("add", "sub") and zero in operands:
                return x if y == zero else y if op == "add" else self._gate("neg", type_, y)
        elif op == "power" and operands[1] in (self._number(0, type_), one := self._number(1, type_)):
            return operands[0] if operands[1] == one else one
        elif not all(map(fits_a_gate, (type_, *(self.circuit.gates[each].type for each in operands)))):
            raise UnsuitedError
        return self.circuit.gate(op, *operands, type_=type_)

    def entries(self, output: Node, unknowns: Node, rows: Sequence[int], columns: Sequence[int]) -> list[int]:
        """The gates of these entries of the Jacobian."""
        outputs, zero = self.elements(output).tolist(), self._number(0, output.type)
        gradients: dict[int, Gradient] = {}
        for number in self.circuit.needed_by(outputs):
            op, type_, operands, source, position = self.circuit.gates[number]
            given = [gradients[each] for each in operands]
            if source is unknowns:
                gradients[number] = {position: self._number(1, type_)}
            elif number in self._borrowing:
                gradients[number] = given[-1]
            else:
                gradients[number] = (
                    self._chained(op, type_, operands, given) if type_.is_float and any(given) else {}
                )
            self._afford_gates(0)
        return [gradients[outputs[row]].get(column, zero) for row, column in zip(rows, columns, strict=True)]

    def _chained(self, op: str, type_: Type, operands: Sequence[int], given: Sequence[Gradient]) -> Gradient:
        """Sums and products only touch the partial derivatives that they change."""
        zero, one = self._number(0, type_), self._number(1, type_)
        if op in ("add", "sub"):
            total, terms = given[0], [(one if op == "add" else self._number(-1, type_), given[1])]
        elif op in ("mul", "fma"):
            total, terms = given[2] if op == "fma" else {}, [(operands[1], given[0]), (operands[0], given[1])]
        else:
            columns = reduce(dict.__or__, given)
            return {k: self._by_rule(op, type_, operands, [each.get(k) for each in given]) for k in columns}
        total = dict(total)
        for factor, gradient in terms:
            for column, tangent in gradient.items():
                total[column] = self._gate("fma", type_, factor, tangent, total.get(column, zero))
        return total

    def _by_rule(self, op: str, type_: Type, operands: Sequence[int], tangents: Sequence[int | None]) -> int:
        types = tuple(self.circuit.gates[each].type for each in operands)
        rule = _rule(op, type_, types, tuple(each is not None for each in tangents))
        made = dict(
            zip(rule.inputs, [*operands, *(each for each in tangents if each is not None)], strict=True)
        )
        for node in rule.nodes:
            if isinstance(node, nodes.Apply):
                made[node] = self._gate(node.op, node.type, *(made[each] for each in node.operands))
            else:
                assert isinstance(node, nodes.Constant), node
                made[node] = self.circuit.filled(node.bits, node.type)
        return made[rule.outputs[0]]


@cache
def _rule(op: str, type_: Type, types: tuple[Type, ...], has_tangent: tuple[bool, ...]) -> Tape:
    """Takes an op's operands and then their tangents, and gives the result's."""
    b = PartsBuilder()
    primal = b.finish([b.apply(op, [b.input(each, ()) for each in types], type_)])
    b = PartsBuilder()
    operands = [b.input(each, ()) for each in types]
    tangents = [b.input(each, ()) if has else None for each, has in zip(types, has_tangent, strict=True)]
    return b.finish([jvp(b, primal, operands, tangents)[1][0] or b.constant(0, type_)])

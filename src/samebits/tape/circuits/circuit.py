"""A circuit: a straight-line program on scalars. A gate costs a twentieth of a tape's node to make."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from samebits.ir.types import F64, Type
from samebits.tape.ir.nodes import Node

CONSTANT, ELEMENT = "constant", "element"


class Gate(NamedTuple):
    """An op of `nodes.Apply` on earlier gates, or else a leaf."""

    op: str
    type: Type
    operands: tuple[int, ...] = ()
    source: Node | None = None  # of an element
    detail: int = 0  # an element's position in C order, or a constant's bits


class Circuit:
    """A gate is known by its number. Equal gates are made once, and nothing is folded."""

    def __init__(self) -> None:
        self.gates: list[Gate] = []
        self._numbers: dict[tuple[Any, ...], int] = {}

    def _add(self, *fields: Any) -> int:
        number = self._numbers.setdefault(fields, len(self.gates))
        if number == len(self.gates):
            self.gates.append(Gate(*fields))
        return number

    def filled(self, bits: int, type_: Type) -> int:
        return self._add(CONSTANT, type_, (), None, bits)

    def constant(self, value: Any, type_: Type = F64) -> int:
        return self.filled(type_.bits_of(value), type_)

    def element(self, source: Node, position: int = 0) -> int:
        return self._add(ELEMENT, source.type, (), source, position)

    def gate(self, op: str, *operands: int, type_: Type | None = None) -> int:
        """The type is that of the last operand, unless it is given."""
        return self._add(op, type_ or self.gates[operands[-1]].type, operands)

    def needed_by(self, outputs: Iterable[int]) -> list[int]:
        """The outputs and all that they depend on, in order."""
        needed = set(outputs)
        for number in range(max(needed, default=-1), -1, -1):
            if number in needed:
                needed.update(self.gates[number].operands)
        return sorted(needed)


def fits_a_gate(type_: Type) -> bool:
    """Whether an f64 holds all of its values, as a circuit's memory must."""
    return type_ is F64 or type_.size <= 4

"""Alias analysis: compare the indices of a simplified body, each as `base * scale + offset`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Access, Body, Buffer, Const, Statement, Value
from samebits.passes.core.lowered import definitions, introduced_in


class Position(NamedTuple):
    base: Value | None
    scale: int
    offset: int


class Address(NamedTuple):
    buffer: Buffer
    positions: tuple[Position, ...]


# For each axis of the launch: an axis of the buffer, the scale of the thread's id there, and how many threads
# further on the element lies. Two accesses with the same one never bring two threads to one element.
Ownership = tuple[tuple[int, int, int], ...]


def steps_of(loop: nodes.Loop) -> dict[Value, int]:
    """The induction variables: integers of the loop's head that grow by a constant on each turn."""
    if not nodes.ends_at(loop.body, loop.head):
        return {}
    defined = {each.result: each for each in loop.body if isinstance(each, nodes.Apply)}
    steps = {}
    for value, following in zip(loop.head.values, loop.body[-1].operands(), strict=True):
        match defined.get(following):
            case nodes.Apply(op="add", args=(first, Const() as step)) if first is value:
                if value.type.is_integer:
                    steps[value] = step.integer
    return steps


def writes_in(body: Body) -> list[nodes.Store | nodes.Atomic]:
    """Those that the thread itself can see. The effect of a float atomic shows only after the launch."""
    return [
        each for each in nodes.walk(body) if is_write(each) and isinstance(each, nodes.Store | nodes.Atomic)
    ]


def is_write(statement: Statement) -> bool:
    if isinstance(statement, nodes.Atomic):
        return statement.op == INCREMENT or not statement.buffer.type.is_float
    return isinstance(statement, nodes.Store)


# As the `op` of an `Atomic`, it stands for a plain `a[i] += x`. No back end sees it.
INCREMENT = "increment"


class Addresses:
    def __init__(self, body: Body) -> None:
        self._defined = definitions(body)
        self._ids = {
            each.result: each.axis for each in nodes.find(body, nodes.Query) if each.name == "global_id"
        }
        self._loops: dict[nodes.Loop, tuple[set[Value], dict[Value, int]]] = {}

    def of(self, access: Access) -> Address:
        return Address(access.buffer, tuple(map(self._position, access.index)))

    def _position(self, value: Value) -> Position:
        if isinstance(value, Const):
            return Position(None, 0, value.integer)
        match self._defined.get(value):
            case nodes.Apply(op="add", args=(first, Const(integer=number))):
                base, scale, offset = self._position(first)
                return Position(base, scale, offset + number)
            case nodes.Apply(op="mul", args=(first, Const(integer=number))):
                base, scale, offset = self._position(first)
                return Position(base, scale * number, offset * number)
        return Position(value, 1, 0)

    def may_meet(self, earlier: Address, later: Address, across: nodes.Loop | None = None) -> bool:
        """With `across`, the first access is on an earlier turn of that loop."""
        if earlier.buffer is not later.buffer:
            return False
        if across and across not in self._loops:
            self._loops[across] = introduced_in([across]), steps_of(across)
        changing, steps = self._loops[across] if across else (set(), {})
        for one, other in zip(earlier.positions, later.positions, strict=True):
            if one[:2] != other[:2]:
                continue
            if one.base not in changing and one.offset != other.offset:
                return False
            if one.base and (stride := steps.get(one.base, 0) * one.scale):
                turns, rest = divmod(one.offset - other.offset, stride)
                if rest or turns < 1:
                    return False
        return True

    def ownership(self, access: Access, rank: int) -> Ownership | None:
        """None if nothing shows that the element is the thread's own."""
        found = {
            self._ids[base]: (axis, scale, offset // scale)
            for axis, (base, scale, offset) in enumerate(self.of(access).positions)
            if base and base in self._ids
        }
        return tuple(found[axis] for axis in range(rank)) if len(found) == rank else None

    def are_private(self, accesses: Iterable[Access], rank: int) -> bool:
        """Whether no two threads can reach one element through them."""
        found = {self.ownership(access, rank) for access in accesses}
        return len(found) <= 1 and None not in found

    def loads_after_writes(self, body: Body) -> set[Statement]:
        """Those that may find what the thread has written."""
        found: set[Statement] = set()
        arriving: dict[nodes.Label, set[tuple[Address, nodes.Loop | None]]] = {}

        def follow(statements: Body, written: set[tuple[Address, nodes.Loop | None]]) -> None:
            for statement in statements:
                if isinstance(statement, nodes.Load):
                    address = self.of(statement)
                    if any(self.may_meet(earlier, address, loop) for earlier, loop in written):
                        found.add(statement)
                elif isinstance(statement, Access) and is_write(statement):
                    written.add((self.of(statement), None))
                elif isinstance(statement, nodes.Jump):
                    arriving.setdefault(statement.target, set()).update(written)
                elif isinstance(statement, nodes.Construct):
                    if isinstance(statement, nodes.Loop):
                        written.update((self.of(each), statement) for each in writes_in(statement.body))
                    for inner in statement.bodies():
                        follow(inner, set(written))
                    written = arriving.get(statement.label, set())

        follow(body, set())
        return found

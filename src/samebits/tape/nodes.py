"""The tape: a flat list of array operations, each assigned once, and what each means.

A node is an array that never changes, so a store gives a new array. Which nodes take memory, and which share
it, is decided later and changes no value. Nothing is promoted: a cast is a node. Where operands "broadcast",
they do so as in NumPy. A nested tape may use any earlier node of the tapes around it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from samebits.errors import Error
from samebits.ir.types import Type
from samebits.source import Span

Shape = tuple[int, ...]


@dataclass(eq=False, slots=True, repr=False)
class Node:
    type: Type
    shape: Shape
    operands: tuple[Node, ...]
    span: Span | None = field(default=None, kw_only=True)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def tapes(self) -> tuple[Tape, ...]:
        return ()

    def uses(self) -> tuple[Node, ...]:
        """Its operands, and what its nested tapes take from outside."""
        return self.operands

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.type}{list(self.shape)}>"


@dataclass(eq=False, slots=True, repr=False)
class Tape:
    """`nodes` are in program order, and leave out the inputs. `captured` are the outer nodes that it uses."""

    inputs: tuple[Node, ...]
    nodes: list[Node]
    outputs: tuple[Node, ...]
    captured: tuple[Node, ...] = ()


@dataclass(eq=False, slots=True, repr=False)
class Input(Node):
    """A tape's argument. `name` serves messages only."""

    name: str


@dataclass(eq=False, slots=True, repr=False)
class Constant(Node):
    """Every element has this unsigned bit pattern."""

    bits: int


@dataclass(eq=False, slots=True, repr=False)
class Iota(Node):
    """The i64 vector 0, 1, 2 and so on."""


@dataclass(eq=False, slots=True, repr=False)
class Apply(Node):
    """An operation on each element of the operands, which broadcast.

    `op` names a row of the IR's op table, or is a function of scalars that kernels may call, such as `np.exp`
    or an `sb.func`. Such a function must not fault, and its one result is cast to the node's type.
    """

    op: str | Callable[..., Any]


class Axis(NamedTuple):
    """The position `start + step * index[along]` on one axis of an array; just `start` if `step` is 0."""

    start: int
    step: int = 0
    along: int = 0


# An `Axis` for each axis of an array, which places the elements of another array in it. All lie inside.
Window = tuple[Axis, ...]


@dataclass(eq=False, slots=True, repr=False)
class View(Node):
    """Operands: source, *offsets. What a window shows: a slice, transpose, broadcast or diagonal.

    Each offset is an i64 scalar, which is added to the start on the matching axis in `moved`.
    """

    window: Window
    moved: tuple[int, ...]


@dataclass(eq=False, slots=True, repr=False)
class Reshape(Node):
    """The operand's elements in C order."""


@dataclass(eq=False, slots=True, repr=False)
class Update(Node):
    """Operands: base, value, *offsets. The base, with `value` where a `View` of this window would look.

    `value` has the window's own shape, and no two of its elements land on one place.
    """

    window: Window
    moved: tuple[int, ...]


@dataclass(eq=False, slots=True, repr=False)
class Gather(Node):
    """Operands: source, *indices. `source[indices]`, with i64 indices that broadcast and are in range."""


@dataclass(eq=False, slots=True, repr=False)
class Scatter(Node):
    """Operands: base, value, mask, *indices. The base, after `base[indices] = value` where `mask` is true.

    All but the base broadcast, and indices are as for `Gather`. With `op` "set", the last in C order wins a
    place; "put" promises that none is contested. "add", "min" and "max" combine with the base as the
    atomics do: a float sum is exact, rounded once.
    """

    op: str


@dataclass(eq=False, slots=True, repr=False)
class Reduce(Node):
    """The operand folded over `axes`, which ascend and are dropped, as by `sb.ops`: floats by the tree.

    `op` is one of the IR's combiners, which keep the type, or "argmin" or "argmax". No float has 16 bits.
    """

    op: str
    axes: tuple[int, ...]


@dataclass(eq=False, slots=True, repr=False)
class MatMul(Node):
    """Operands: (..., m, k) and (..., k, n), of the node's type, whose leading axes broadcast.

    Each element is a chain of `fma` over ascending k from +0. Integers wrap.
    """


class Complaint(NamedTuple):
    """How a fault is worded. In `why`, "{value}" and "{element}" stand for what was found, and where."""

    kind: type[Error]
    why: str
    fix: str


@dataclass(eq=False, slots=True, repr=False)
class Check(Node):
    """Operands: value, ok. It is `value`, and faults at the first element in C order where `ok` is false.

    Both have one shape. It runs even if nothing uses it, and the first fault on the tape is raised.
    """

    complaint: Complaint

    def error(self, value: float, element: int) -> Error:
        """`element` counts in C order."""
        kind, why, fix = self.complaint
        index = ", ".join(map(str, np.unravel_index(element, self.shape)))
        where = f" (at element [{index}])" if self.shape else ""
        return kind(why.replace("{value}", str(value)).replace("{element}", where), self.span, fix)


@dataclass(eq=False, slots=True, repr=False)
class Compound(Node):
    """A node with several results, each of which a `Result` picks. Its own type and shape mean nothing."""

    results: tuple[tuple[Type, Shape], ...]

    def uses(self) -> tuple[Node, ...]:
        return (*self.operands, *(node for tape in self.tapes() for node in tape.captured))


@dataclass(eq=False, slots=True, repr=False)
class Result(Node):
    position: int


@dataclass(eq=False, slots=True, repr=False)
class Call(Compound):
    """Launches that the tape cannot see into. `function(device, operands, results)` makes them, on views.

    It is called once, when compiling, so it must read no element. Results are C-contiguous. Result i starts
    as a copy of operand `overwrites[i]`, and is passed for that operand too; the others start undefined.
    A launch may pass a view of no axes for a scalar parameter. If `batches`, the function also serves when
    every operand and result has one more leading axis. It runs even if unused, unless `is_pure`.
    """

    name: str
    function: Callable[[Any, Sequence[Any], Sequence[Any]], object]
    overwrites: tuple[int, ...]
    batches: bool
    is_pure: bool


@dataclass(eq=False, slots=True, repr=False)
class Cond(Compound):
    """Operand: a bool scalar. The outputs of one of two tapes, without inputs; the other does not run."""

    then: Tape
    otherwise: Tape

    def tapes(self) -> tuple[Tape, ...]:
        return self.then, self.otherwise


@dataclass(eq=False, slots=True, repr=False)
class Iterated(Compound):
    body: Tape

    def tapes(self) -> tuple[Tape, ...]:
        return (self.body,)


@dataclass(eq=False, slots=True, repr=False)
class Loop(Iterated):
    """Operands: count, *state. `state = body(i, *state)` for i from 0 to count - 1; both are i64 scalars."""


@dataclass(eq=False, slots=True, repr=False)
class While(Iterated):
    """Operands: go, *state. While the scalar `go` is true, `go, *state = body(*state)`. Gives the state."""


@dataclass(eq=False, slots=True, repr=False)
class Sweep(Iterated):
    """Operands: *carry, *xs. `*carry, *y = body(*carry, *x)` for each x along the first axis of the xs.

    Gives the last carry, then each y stacked along a first axis, at the position of its x.
    """

    carries: int
    reverse: bool


@dataclass(eq=False, slots=True, repr=False)
class Map(Iterated):
    """`body(*x)` for each x along the first axis of the operands, with outputs stacked along a first axis."""


def walk(tape: Tape) -> Iterator[Node]:
    """Every node, with those of nested tapes."""
    for node in tape.nodes:
        yield node
        for inner in node.tapes():
            yield from walk(inner)


def users_of(tape: Tape) -> Counter[Node]:
    """How often each node is used, by nodes and as an output. A nested tape counts as one user."""
    return Counter([*tape.outputs, *(used for node in tape.nodes for used in node.uses())])


def may_fault(node: Node) -> bool:
    if isinstance(node, Call):
        return not node.is_pure
    return isinstance(node, Check) or any(may_fault(each) for tape in node.tapes() for each in tape.nodes)

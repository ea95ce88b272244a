"""The tape: a flat list of array operations, each assigned once, and what each means.

A node is an array that never changes, so a store gives a new array. Which nodes take memory, and which share
it, is decided later and changes no value. Nothing is promoted: a cast is a node. Where operands "broadcast",
they do so as in NumPy. A nested tape may use any earlier node of the tapes around it.

An extent may be a `Symbolic`, which stands for earlier i64 scalars. A compound node's results have only
extents that are known before it, so an array whose length a loop changes travels in a longer one.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from samebits.backends.protocol import Geometry, Origin
from samebits.ir.nodes import Program
from samebits.ir.types import Type
from samebits.source import Span
from samebits.tape.ir.faults import Complaint, Fault, Raising
from samebits.tape.ir.primitive import Form, Primitive
from samebits.tape.ir.primitive import Shape as Shape
from samebits.tape.ir.symbolic import is_static


@dataclass(eq=False, slots=True, repr=False)
class Node:
    type: Type
    shape: Shape
    operands: tuple[Node, ...]
    span: Span | None = field(default=None, kw_only=True)
    lengths: tuple[Node, ...] = field(default=(), kw_only=True)  # those in its shape and its operands'
    serial: int = field(default_factory=itertools.count().__next__, kw_only=True)
    integer: int | None = field(default=None, kw_only=True)  # see `integer_of`

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def form(self) -> Form:
        return Form(self.type, self.shape)

    def tapes(self) -> tuple[Tape, ...]:
        return ()

    def uses(self) -> tuple[Node, ...]:
        """Its operands, its lengths, and what its nested tapes take from outside."""
        return self.operands + self.lengths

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
class Blank(Constant):
    """Room for an array. No result depends on an element before it is stored, so it need not be filled."""


@dataclass(eq=False, slots=True, repr=False)
class Iota(Node):
    """The i64 vector 0, 1, 2 and so on."""


@dataclass(eq=False, slots=True, repr=False)
class Parameter(Node):
    """A scalar input that launches take by value. Only `expand` makes these."""

    number: int


@dataclass(eq=False, slots=True, repr=False)
class Capacity(Node):
    """An i64 scalar that the compiler chooses: the room for something whose size has no useful bound.

    It is `guess` at first. A `Check` whose complaint is this node's `number` says that its value needs more,
    and then the tape is compiled with more and run again.
    """

    number: int
    guess: int


@dataclass(eq=False, slots=True, repr=False)
class Stale(Node):
    """Operand: a constant that tells it from others. Elements that the tracer could not follow.

    A tape that needs them is refused.
    """


LEAVES = (Constant, Iota, Parameter)


@dataclass(eq=False, slots=True, repr=False)
class Apply(Node):
    """An operation on each element of the operands, which broadcast.

    `op` names a row of the IR's op table, or one of `functions.py`, such as "exp". Complex values have
    only "real" and "imag", which split them, and "complex", which joins two parts.
    """

    op: str


@dataclass(eq=False, slots=True, repr=False)
class Bounded(Node):
    """Operands: value, low, high. The i64 `value`, which lies between these scalars, or a check has failed.

    Code that goes on after a fault must clamp it.
    """


@dataclass(eq=False, slots=True, repr=False)
class MayBeOne(Bounded):
    """A length that is 1 on one of the paths that bring it, and so is likely to be broadcast."""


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

    Each element is a chain of `fma` over ascending k from +0. Integers wrap. A complex element has a chain
    for each part, which takes the left factor's real part and then its imaginary part.
    """


@dataclass(eq=False, slots=True, repr=False)
class Check(Node):
    """Operands: value, ok, *details. It is `value`, and faults at the first element where `ok` is false.

    Both have one shape, and the details are scalars. It runs even if nothing uses it, and the
    first fault on the tape is raised.
    """

    complaint: Complaint | Raising | int

    @property
    def fault(self) -> Fault:
        types = tuple(node.type for node in (self, *self.operands[2:]))
        inner = self.shape[1:] if self.shape and is_static(self.shape[1:]) else None
        return Fault(self.complaint, self.span, types, inner)


@dataclass(eq=False, slots=True, repr=False)
class Compound(Node):
    """A node with several results, each of which a `Result` picks. Its own type and shape mean nothing."""

    results: tuple[Form, ...]

    def uses(self) -> tuple[Node, ...]:
        return (*self.operands, *self.lengths, *(node for tape in self.tapes() for node in tape.captured))


@dataclass(eq=False, slots=True, repr=False)
class Result(Node):
    position: int


@dataclass(eq=False, slots=True, repr=False)
class Unfused(Compound):
    """Work with kernels of its own. Its results lie in C order."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def overwrites(self) -> tuple[int, ...]:
        """The operands that its first results start as. The other results start undefined."""
        return ()


@dataclass(eq=False, slots=True, repr=False)
class PrimitiveCall(Unfused):
    primitive: Primitive

    @property
    def name(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self.primitive.described).__name__).lower()

    @property
    def overwrites(self) -> tuple[int, ...]:
        return self.primitive.overwrites


class Part(NamedTuple):
    """Some elements of an array that lies in C order. The offset and the strides count bytes."""

    offset: int
    shape: Shape
    strides: Shape
    type: Type


class Argument(NamedTuple):
    """The operand at this position, or a part of it. Parts of one operand share their memory."""

    operand: int
    part: Part | None = None


class BoundKernel(NamedTuple):
    """A launch without its device and memory. An operand of no axes may stand for a scalar parameter."""

    program: Program
    arguments: tuple[Argument | int | float | np.generic, ...]
    written: tuple[int, ...]  # positions of operands
    geometry: Geometry
    origin: Origin
    kernel: object


@dataclass(eq=False, slots=True, repr=False)
class KernelCall(Unfused):
    """A user's kernel. It gives the operands that it writes, and runs even if they are unused."""

    launch: BoundKernel

    @property
    def name(self) -> str:
        return self.launch.program.name

    @property
    def overwrites(self) -> tuple[int, ...]:
        return self.launch.written


class Sharing(NamedTuple):
    """Who does a nest's work."""

    team: int  # the threads that work together
    parallel: tuple[Iterated, ...]  # the outermost loops, whose turns go to different teams
    shared: frozenset[Iterated]  # the loops whose turns go to different threads of a team
    is_private: bool = False  # whether a team is one thread, with its arrays interleaved with its neighbours'


@dataclass(eq=False, slots=True, repr=False)
class Nest(Unfused):
    """A loop as one kernel: the outputs of `work`, which no transform looks into. It overwrites its arrays.

    An operand or a result may be longer than `work` says, and then only its first elements count.
    """

    work: Tape
    parameters: dict[Node, int]  # further inputs of the work, each with a `Parameter.number`
    sharing: Sharing

    @property
    def name(self) -> str:
        return "nest"

    @property
    def overwrites(self) -> tuple[int, ...]:
        return tuple(at for at, form in enumerate(self.results) if form.shape)


@dataclass(eq=False, slots=True, repr=False)
class Cond(Compound):
    """Operand: a bool scalar. The outputs of one of two tapes, without inputs; the other does not run."""

    then: Tape
    otherwise: Tape

    def tapes(self) -> tuple[Tape, ...]:
        return self.then, self.otherwise


@dataclass(eq=False, slots=True, repr=False)
class Custom(Compound):
    """Operands: *values, *sources. Gives the values, whose derivatives are now those that `pullback` says.

    That tape takes a cotangent for each value, and gives one for each of the first sources. The values have
    no derivative by the others. The compiler never sees this node: see `derivatives/custom.py`.
    """

    pullback: Tape

    @property
    def sources(self) -> tuple[Node, ...]:
        return self.operands[len(self.results) :]

    def tapes(self) -> tuple[Tape, ...]:
        return (self.pullback,)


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


@dataclass(eq=False, slots=True, repr=False)
class Turns(Iterated):
    """`state = body(*state)`, so many times. The state starts with a counter. Only `expand` makes these."""

    turns: int


def walk(tape: Tape) -> Iterator[Node]:
    """Every node, with those of nested tapes."""
    for node in tape.nodes:
        yield node
        for inner in node.tapes():
            yield from walk(inner)


def within(node: Node) -> list[Node]:
    """The node, and all of its nested tapes' nodes."""
    return [node, *(each for tape in node.tapes() for each in walk(tape))]


def users_of(tape: Tape) -> Counter[Node]:
    """How often each node is used, by nodes and as an output. A nested tape counts as one user."""
    return Counter([*tape.outputs, *(used for node in tape.nodes for used in node.uses())])


def may_fault(node: Node) -> bool:
    inner = (
        node.work.nodes if isinstance(node, Nest) else (each for tape in node.tapes() for each in tape.nodes)
    )
    return isinstance(node, Check | KernelCall) or any(map(may_fault, inner))


def needed_by(roots: Iterable[Node], listed: Sequence[Node]) -> dict[Node, None]:
    """The roots, and all that they depend on through these nodes, which are in program order."""
    needed = dict.fromkeys(roots)
    for node in reversed(listed):
        if node in needed:
            needed.update(dict.fromkeys(node.uses()))
    return needed


def without_dead_nodes(
    inputs: Sequence[Node], listed: Sequence[Node], outputs: Sequence[Node], harmless: Container[Node] = ()
) -> Tape:
    """The tape of those nodes that are used, or may fault and are not `harmless`."""
    faulting = (node for node in listed if may_fault(node) and node not in harmless)
    needed = needed_by([*outputs, *faulting], listed)
    own = {*inputs, *listed}
    kept = [node for node in listed if node in needed]
    return Tape(tuple(inputs), kept, tuple(outputs), tuple(node for node in needed if node not in own))

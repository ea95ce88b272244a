"""Write a tape. Equal nodes are made once, constants are folded, and views of views become one.

Callers check their users' input first: shapes and types here are trusted.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import Any

from samebits.errors import BoundsError
from samebits.ir import ops
from samebits.ir.evaluate import fold
from samebits.ir.nodes import Const
from samebits.ir.ops import OPS, identity
from samebits.ir.types import BOOL, I64, Type
from samebits.precedents import current
from samebits.source import Span
from samebits.tape.ir import nodes, symbolic, windows
from samebits.tape.ir.broadcasting import broadcast_shape, broadcast_shapes, may_stretch, unequal_at
from samebits.tape.ir.faults import Complaint, Raising
from samebits.tape.ir.identities import simplified
from samebits.tape.ir.integers import integer_of, range_of
from samebits.tape.ir.nodes import Axis, Constant, Node, Shape, Tape, Update, View, Window
from samebits.tape.ir.primitive import Form, Primitive, with_extent
from samebits.tape.ir.symbolic import Symbolic, at_most, is_static

Operand = Node | int | float
Offsets = Mapping[int, Node]  # a run-time addition to a window's start, by axis
Key = Sequence[int | slice | None]

_KEEP_IN_RANGE = 'keep the indices in range, or use sb.take with edge="zero", "wrap" or "clamp"'
_NOTHING_TO_TAKE = Complaint(
    BoundsError, "index {value} is taken from an empty axis", "test its length first"
)


@dataclass(slots=True)
class OpenTape:
    inputs: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    known: dict[Hashable, Node] = field(default_factory=dict)
    superseded: set[Node] = field(default_factory=set)  # see `Builder.excerpt`
    _held: set[Node] = field(default_factory=set)

    def holds(self, node: Node) -> bool:
        if len(self._held) != len(self.inputs) + len(self.nodes):
            self._held = {*self.inputs, *self.nodes}
        return node in self._held


class Builder:
    """A Python number stands for a constant of the type that its place needs."""

    last_compound: Node

    def __init__(self) -> None:
        self.span: Span | None = None  # stamped on each new node
        self.size = 0  # how many nodes it has made
        self._scopes = [OpenTape()]
        self._numbers: dict[tuple[Any, ...], Node] = {}

    def make(self, kind: Any, type_: Type, shape: Shape, operands: tuple[Node, ...], *details: Any) -> Node:
        if 0 in shape:
            kind, operands, details = Constant, (), (0,)
        key = kind, type_, shape, operands, details
        # Where sizes vary, two axes are equally long only by chance, which should not change the tape.
        for scope in () if kind is nodes.Iota and current() else self._scopes:
            if node := scope.known.get(key):
                return node
        made: Node = kind(type_, shape, operands, *details, span=self.span)
        made.lengths = _lengths_of(shape, operands)
        scope = self._scopes[-1 if operands else 0]
        if made.lengths and not operands:
            scope = next(each for each in self._scopes[::-1] if any(map(each.holds, made.lengths)))
        scope.known[key] = made
        self.size += 1
        scope.nodes.append(made)
        return made

    # Tapes

    def input(self, type_: Type, shape: Shape, name: str = "") -> Node:
        """The next input of the innermost open tape. `capture` adds one to the outermost, at any time."""
        self._scopes[-1].inputs.append(node := nodes.Input(type_, shape, (), name, span=self.span))
        return node

    @property
    def captures(self) -> Sequence[Node]:
        return self._scopes[0].inputs

    def capture(self, type_: Type, shape: Shape, name: str = "") -> Node:
        self._scopes[0].inputs.append(node := nodes.Input(type_, shape, (), name, span=self.span))
        return node

    @contextmanager
    def nested(self, earlier: OpenTape | None = None) -> Iterator[OpenTape]:
        """Open a body's tape, or go on with one. Call `finish` inside; only there are its nodes in view."""
        self._scopes.append(earlier or OpenTape())
        try:
            yield self._scopes[-1]
        finally:
            self._scopes.pop()

    @contextmanager
    def outermost(self) -> Iterator[None]:
        """Write to the outermost tape meanwhile, so that all the open ones may use the nodes."""
        scopes, self._scopes = self._scopes, self._scopes[:1]
        try:
            yield
        finally:
            self._scopes = scopes

    def finish(self, outputs: Sequence[Node]) -> Tape:
        """The innermost open tape, without the nodes that are unused and cannot fault."""
        scope = self._scopes[-1]
        return nodes.without_dead_nodes(scope.inputs, scope.nodes, outputs, scope.superseded)

    @property
    def position(self) -> int:
        return len(self._scopes[-1].nodes)

    def since(self, start: int, inputs: Sequence[Node], outputs: Sequence[Node]) -> Tape:
        """The work since a `position`."""
        scope = self._scopes[-1]
        return nodes.without_dead_nodes(inputs, scope.nodes[start:], outputs, scope.superseded)

    def excerpt(self, start: int, inputs: Sequence[Node], outputs: Sequence[Node]) -> Tape:
        """As `since`, for the caller to write again. So here the work stays only if it is used."""
        scope, tape = self._scopes[-1], self.since(start, inputs, outputs)
        scope.superseded.update(filter(nodes.may_fault, tape.nodes))
        scope.known = {key: node for key, node in scope.known.items() if node not in scope.superseded}
        return tape

    # Elements

    def constant(self, value: Any, type_: Type, shape: Shape = ()) -> Node:
        """`value` is converted as NumPy would."""
        if type(value) is Symbolic:
            return self.broadcast(self.cast(self.integer(value), type_), shape)
        if not is_static(shape):
            return self.broadcast(self.constant(value, type_), shape)
        is_plain = value and not type_.is_complex  # zeros are equal, but have signs
        key = type(value), value if is_plain else repr(value), type_, shape
        if key not in self._numbers:
            self._numbers[key] = self.filled(type_.bits_of(value), type_, shape)
        return self._numbers[key]

    def integer(self, number: int) -> Node:
        """An i64 scalar. `integer_of` is the inverse."""
        total = None
        for atom, factor in sorted(symbolic.terms_of(number), key=lambda term: term[1] < 0):
            node = atom.node or self.op(atom.op, *map(self.integer, atom.args))
            node = node if factor == 1 or (factor == -1 and total) else self.op("mul", node, factor)
            total = self.op("sub" if factor == -1 else "add", total, node) if total else node
        addend = self.constant(I64.wrap(symbolic.addend_of(number)), I64)
        total = (
            addend if not total else self.op("add", total, addend) if symbolic.addend_of(number) else total
        )
        if total.integer is None and not isinstance(total, Constant):
            total.integer = number
        return total

    def bounded(self, value: Node, low: int, high: int) -> Node:
        """`value`, with the promise that it lies in low..high."""
        if not value.shape and at_most(low, number := integer_of(value)) and at_most(number, high):
            return value
        if isinstance(value, Constant):
            return self.op("max", self.op("min", value, high), low)
        return self.make(nodes.Bounded, I64, value.shape, (value, self.integer(low), self.integer(high)))

    def capacity(self, guess: int) -> Node:
        """A new one."""
        return self.make(nodes.Capacity, I64, (), (), self.size, max(guess, 1))

    def require_room(self, needed: int, capacity: Node) -> int:
        """The number, which is now known to be at most the capacity."""
        assert isinstance(capacity, nodes.Capacity)
        checked = self.check(
            self.integer(needed), self.op("le", self.integer(needed), capacity), capacity.number
        )
        return integer_of(self.bounded(checked, max(symbolic.bounds(needed)[0], 0), integer_of(capacity)))

    def filled(self, bits: int, type_: Type, shape: Shape) -> Node:
        return self.make(Constant, type_, shape, (), bits)

    def in_room(self, x: Node, room: Shape) -> Node:
        """An array of a shape that is no smaller, which starts with `x` and goes on with anything."""
        if room in (x.shape, windows.prefixed(x).shape):
            return x if x.shape == room else windows.prefixed(x)
        return self.store(self.make(nodes.Blank, x.type, room, (), 0), list(map(slice, x.shape)), x)

    def iota(self, length: int, axes_after: int = 0) -> Node:
        """With `axes_after`, of shape (length, 1, ...), ready to broadcast."""
        if length == 1:
            return self.filled(0, I64, (1,) * (axes_after + 1))
        return self.reshape(self.make(nodes.Iota, I64, (length,), ()), (length, *(1,) * axes_after))

    def apply(self, op: str, operands: Sequence[Node], type_: Type) -> Node:
        shape = broadcast_shape(operands)
        operands = [self._conformed(operand, shape) for operand in operands]
        if op in OPS:
            assert OPS[op].accepts([operand.type for operand in operands], type_), (op, operands, type_)
            known = [Const(each.type, each.bits) for each in operands if isinstance(each, Constant)]
            if len(known) == len(operands):
                return self.filled(fold(op, known, type_).bits, type_, shape)
            if op == "select" and isinstance(operands[0], Constant):
                return self.broadcast(operands[1 if operands[0].bits else 2], shape)
            if op == "select" and operands[1] is operands[2]:
                return self.broadcast(operands[1], shape)
            if not shape and (simpler := simplified(self, op, *operands)):
                return simpler
        return self.make(nodes.Apply, type_, shape, tuple(operands), op)

    def op(self, name: str, *operands: Operand) -> Node:
        """A row of the IR's op table."""
        form = OPS[name].form
        typed = operands[1:] if form is ops.Form.SELECT else operands
        type_ = next(operand.type for operand in typed if isinstance(operand, Node))
        given = [each if isinstance(each, Node) else self.constant(each, type_) for each in operands]
        return self.apply(name, given, BOOL if form is ops.Form.TEST else type_)

    def cast(self, x: Node, type_: Type) -> Node:
        return x if x.type is type_ else self.apply("cast", (x,), type_)

    def check(self, value: Node, ok: Node, complaint: Complaint | Raising | int, *details: Node) -> Node:
        if isinstance(ok, Constant) and ok.bits:
            return value
        shape = broadcast_shape((value, ok))
        operands = self.broadcast(value, shape), self.broadcast(ok, shape), *details
        return self.make(nodes.Check, value.type, shape, operands, complaint)

    # Views and stores

    def view(self, x: Node, window: Sequence[Axis], shape: Shape, offsets: Offsets | None = None) -> Node:
        if isinstance(x, Constant) or 0 in shape:
            return self.filled(getattr(x, "bits", 0), x.type, shape)
        window, offsets = self._settled(window, shape, offsets)
        if not is_static(axis.step for axis in window):
            return self.broadcast(self.gather(x, self.indices_of(window, shape, offsets)), shape)
        if not offsets and shape == x.shape and window == windows.whole(shape):
            return x
        if isinstance(x, View):
            return self.view(x.operands[0], windows.compose(x.window, window), shape, self._moved(x, offsets))
        return self.make(View, x.type, shape, (x, *offsets.values()), window, tuple(offsets))

    def update(
        self, base: Node, window: Sequence[Axis], shape: Shape, value: Node, offsets: Offsets | None = None
    ) -> Node:
        """`value` broadcasts to `shape`, the window's. A store through a view of a view nests these."""
        if 0 in shape:
            return base
        value = self.broadcast(value, shape)
        window, offsets = self._settled(window, shape, offsets)
        if not is_static(axis.step for axis in window):
            return self.scatter(base, self.indices_of(window, shape, offsets), value, "put")
        if isinstance(value, View | Update) and not isinstance(base, Constant):
            before = self.view(base, window, shape, offsets)
            if value is before:
                return base
            if isinstance(value, Update) and value.operands[0] is before:
                inner, added = value.operands[1], dict(zip(value.moved, value.operands[2:], strict=True))
                moved = self._added(window, offsets, added)
                return self.update(base, windows.compose(window, value.window), inner.shape, inner, moved)
        if not offsets and windows.is_rearrangement(window, shape, base.shape):
            return self.view(value, windows.inverse(window, shape), base.shape)
        return self.make(
            Update, base.type, base.shape, (base, value, *offsets.values()), window, tuple(offsets)
        )

    def indices_of(self, window: Window, shape: Shape, offsets: Offsets) -> list[Node]:
        """Those with which a gather or a scatter does what a window does."""
        indices = []
        for axis, (start, step, along) in enumerate(window):
            index = self.constant(start, I64)
            if step:
                walk = self.iota(shape[along], len(shape) - 1 - along)
                index = self.op("add", self.op("mul", walk, step), index)
            indices.append(self.op("add", index, offsets[axis]) if axis in offsets else index)
        return indices

    def _settled(
        self, window: Sequence[Axis], shape: Shape, offsets: Offsets | None
    ) -> tuple[Window, Offsets]:
        """With what is known of each start in the window, and the rest among the offsets, in order."""
        axes, unknown = list(window), {}
        for position, axis in enumerate(axes):
            offset = offsets.get(position) if offsets else None
            if offset or type(axis.start) is Symbolic:
                start = axis.start + (integer_of(offset) if offset else 0)
                axes[position] = axis._replace(start=symbolic.addend_of(start))
                if type(start) is Symbolic:
                    unknown[position] = self.integer(start - start.addend)
        return windows.normal(axes, shape), unknown

    def _moved(self, outer: View, inner: Offsets) -> Offsets:
        return self._added(outer.window, dict(zip(outer.moved, outer.operands[1:], strict=True)), inner)

    def _added(self, window: Window, own: Offsets, inner: Offsets) -> Offsets:
        offsets = dict(own)
        for position, axis in enumerate(window):
            if axis.step and (offset := inner.get(axis.along)):
                offset = offset if axis.step == 1 else self.op("mul", offset, axis.step)
                offsets[position] = self.op("add", own[position], offset) if position in own else offset
        return offsets

    def index(self, x: Node, *key: int | slice | None) -> Node:
        return self.view(x, *windows.of_key(x.shape, key))

    def store(self, base: Node, key: Key, value: Node) -> Node:
        return self.update(base, *windows.of_key(base.shape, key), value)

    def broadcast(self, x: Node, shape: Shape) -> Node:
        return x if x.shape == shape else self.view(x, self.broadcast_window(x.shape, shape), shape)

    def broadcast_window(self, source: Shape, shape: Shape) -> Window:
        """With a check of each extent that only a run can compare."""
        window = list(windows.of_broadcast(source, shape))
        for axis, (own, wanted) in enumerate(zip(source, shape[len(shape) - len(source) :], strict=True)):
            if own not in (1, wanted):
                self.require_equal(own, wanted, or_one=may_stretch(own))
                if may_stretch(own):
                    window[axis] = window[axis]._replace(step=symbolic.clamped(own - 1, 0, 1))
        return tuple(window)

    def require_equal(self, one: int, other: int, *, or_one: bool = False) -> None:
        if one != other:
            lengths = self.integer(one), self.integer(other)
            ok = self.op("or", self.op("eq", *lengths), self.op("eq", lengths[0], 1) if or_one else False)
            self.check(ok, ok, unequal_at(self.span), *lengths)

    def _conformed(self, x: Node, shape: Shape) -> Node:
        """With the extents of the shape that it broadcasts to, where only a run can tell that they are."""
        if x.shape == shape or not x.shape or is_static(x.shape + shape):
            return x
        pairs = zip(x.shape, shape[-len(x.shape) :], strict=True)
        return self.broadcast(x, tuple(own if own == 1 else wanted for own, wanted in pairs))

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        window = [Axis(0, 1, list(order).index(axis)) for axis in range(len(order))]
        return self.view(x, window, tuple(x.shape[axis] for axis in order))

    def reshape(self, x: Node, shape: Shape) -> Node:
        if isinstance(x, nodes.Reshape):
            x = x.operands[0]
        long = [axis for axis, extent in enumerate(shape) if extent != 1]
        if isinstance(x, Constant):
            return self.filled(x.bits, x.type, shape)
        if [shape[axis] for axis in long] == [extent for extent in x.shape if extent != 1]:
            return self.view(x, [Axis(0) if n == 1 else Axis(0, 1, long.pop(0)) for n in x.shape], shape)
        return self.make(nodes.Reshape, x.type, shape, (x,))

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        shape, start = list(parts[0].shape), 0
        shape[axis] = sum(part.shape[axis] for part in parts)
        joined = self.filled(0, parts[0].type, tuple(shape))
        whole = windows.prefixed(parts[0])
        if whole is not parts[0] and isinstance(room := self.integer(whole.shape[axis]), nodes.Capacity):
            if with_extent(whole.shape, axis, shape[axis]) == tuple(shape):  # a loop appends in place
                joined, shape[axis] = whole, self.require_room(shape[axis], room)
        for part in parts:
            wanted = with_extent(tuple(shape), axis, part.shape[axis])
            joined = self.update(joined, windows.shifted(wanted, axis, start), wanted, part)
            start += part.shape[axis]
        return self.view(joined, windows.whole(tuple(shape)), tuple(shape))

    # Indices that are data

    def within(
        self, index: Node, extent: int, edge: str, what: str = "the axis", fix: str = _KEEP_IN_RANGE
    ) -> Node:
        """An i64 index brought into 0..extent-1, as `gather`, `scatter` and offsets need it.

        `edge` is "wrap", "clamp", "raise", or "numpy", where negatives count back and the rest raises.
        """
        if edge in ("wrap", "clamp") and type(extent) is Symbolic and extent not in index.shape:
            index = self.check(index, self.op("lt", 0, self.integer(extent)), _NOTHING_TO_TAKE)
        if edge == "wrap":
            return self.op("mod", index, extent)
        if index.shape and is_static((*index.shape, extent)):
            low, high = range_of(index)
            if low >= 0 and high < extent:
                return self.bounded(index, 0, extent - 1)
        if edge != "clamp":
            lowest = -extent if edge == "numpy" else 0
            shown = "" if type(extent) is Symbolic else f", of size {extent}"
            ok = self.op("and", self.op("le", lowest, index), self.op("lt", index, extent))
            why = f"index {{value}} is out of bounds for {what}{shown}{{element}}"
            index = self.check(index, ok, Complaint(BoundsError, why, fix))
        if edge == "numpy":
            index = self.op("select", self.op("lt", index, 0), self.op("add", index, extent), index)
        if edge == "clamp":
            return self.op("max", self.op("min", index, extent - 1), 0)
        return self.bounded(index, 0, extent - 1)

    def gather(self, x: Node, indices: Sequence[Node]) -> Node:
        """Use `iota` for an axis that is merely walked."""
        shape = broadcast_shape(indices)
        if isinstance(x, Constant):
            return self.filled(x.bits, x.type, shape)
        indices = [self._conformed(index, shape) for index in indices]
        return self.make(nodes.Gather, x.type, shape, (x, *indices)) if indices else x

    def scatter(
        self, base: Node, indices: Sequence[Node], value: Node, op: str = "set", mask: Node | None = None
    ) -> Node:
        operands = (value, mask or self.constant(True, BOOL), *indices)
        if 0 in (shape := broadcast_shape(operands)):
            return base
        conformed = (self._conformed(operand, shape) for operand in operands)
        return self.make(nodes.Scatter, base.type, base.shape, (base, *conformed), op)

    def shift(self, x: Node, offset: Node | int, axis: int, edge: str) -> Node:
        """As np.roll moves. `edge` is "wrap", "clamp" or "zero"; `offset` is an int or an i64 scalar."""
        if not x.size:
            return x
        indices = [self.iota(extent, len(x.shape) - 1 - each) for each, extent in enumerate(x.shape)]
        source = self.op("sub", indices[axis], offset)
        indices[axis] = self.within(source, x.shape[axis], "wrap" if edge == "wrap" else "clamp")
        if edge != "zero":
            return self.gather(x, indices)
        inside = self.op("and", self.op("le", 0, source), self.op("lt", source, x.shape[axis]))
        return self.op("select", inside, self.gather(x, indices), 0)

    # Many elements to one

    def reduce(self, op: str, x: Node, axes: Sequence[int]) -> Node:
        """Drops the axes. `op` is "add", "mul", "min", "max", "and", "or", "xor", "argmin" or "argmax"."""
        shape = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
        type_ = I64 if op.startswith("arg") else x.type
        if x.type is BOOL:
            op = {"add": "or", "max": "or", "mul": "and", "min": "and"}.get(op, op)
        if prod(shape) and not x.size:
            return self.constant(0 if op == "add" else identity(op, type_), type_, shape)
        return self.make(nodes.Reduce, type_, shape, (x,), op, tuple(sorted(axes)))

    def spread(self, x: Node, axes: Sequence[int], shape: Shape) -> Node:
        """`x`, repeated along the axes that a reduction dropped from this shape. Negative ones count back."""
        kept = [axis for axis in range(len(shape)) if axis not in axes and axis - len(shape) not in axes]
        return self.view(x, [Axis(0, 1, axis) for axis in kept], shape)

    def factors(self, a: Node, b: Node) -> tuple[Node, Node]:
        """The operands of a matrix product, whose run-time extents are checked to agree."""
        batch, depth = (
            broadcast_shapes(a.shape[:-2], b.shape[:-2]),
            broadcast_shapes(a.shape[-1:], b.shape[-2:-1]),
        )
        return (
            self._conformed(a, (*batch, a.shape[-2], *depth)),
            self._conformed(b, (*batch, *depth, b.shape[-1])),
        )

    def matmul(self, a: Node, b: Node) -> Node:
        a, b = self.factors(a, b)
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return (
            self.make(nodes.MatMul, a.type, shape, (a, b)) if a.shape[-1] else self.filled(0, a.type, shape)
        )

    # Several results

    def compound(
        self, kind: Any, operands: Sequence[Node], results: Sequence[Form], *details: Any
    ) -> list[Node]:
        node = self.last_compound = kind(BOOL, (), tuple(operands), tuple(results), *details, span=self.span)
        node.lengths = _lengths_of([extent for _, shape in results for extent in shape], operands)
        self._scopes[-1].nodes.append(node)
        return self._picked(node, results)

    def _picked(self, node: Node, results: Sequence[Form]) -> list[Node]:
        return [self.make(nodes.Result, *result, (node,), place) for place, result in enumerate(results)]

    def primitive(self, primitive: Primitive, *operands: Node) -> list[Node]:
        unknown = [extent for operand in operands for extent in operand.shape if type(extent) is Symbolic]
        if unknown and not primitive.neutrals(*_forms(operands)):
            raise symbolic.UndecidedError(unknown[0])
        results = tuple(primitive.results(*_forms(operands)))
        return self._picked(self.make(nodes.PrimitiveCall, BOOL, (), operands, results, primitive), results)

    def launch(self, launch: nodes.BoundKernel, operands: Sequence[Node]) -> list[Node]:
        return self.compound(nodes.KernelCall, operands, [operands[at].form for at in launch.written], launch)

    def cond(self, condition: Node, then: Tape, otherwise: Tape) -> list[Node]:
        return self.compound(nodes.Cond, [condition], _forms(then.outputs), then, otherwise)

    def custom(self, values: Sequence[Node], sources: Sequence[Node], pullback: Tape) -> list[Node]:
        return self.compound(nodes.Custom, [*values, *sources], _forms(values), pullback)

    def loop(self, count: Node, body: Tape, state: Sequence[Node]) -> list[Node]:
        return self.compound(nodes.Loop, [count, *state], _forms(state), body)

    def while_loop(self, go: Node, body: Tape, state: Sequence[Node]) -> list[Node]:
        """To get `go` both here and in the body from one traced test, use `rewriting.inline` twice."""
        return self.compound(nodes.While, [go, *state], _forms(state), body)

    def sweep(
        self, body: Tape, carry: Sequence[Node], xs: Sequence[Node], reverse: bool = False
    ) -> list[Node]:
        results = _forms(carry) + _forms(body.outputs[len(carry) :], xs[0].shape[:1])
        return self.compound(nodes.Sweep, [*carry, *xs], results, body, len(carry), reverse)

    def map(self, body: Tape, xs: Sequence[Node]) -> list[Node]:
        return self.compound(nodes.Map, xs, _forms(body.outputs, xs[0].shape[:1]), body)


def _forms(values: Sequence[Node], leading: Shape = ()) -> list[Form]:
    return [Form(value.type, (*leading, *value.shape)) for value in values]


def _lengths_of(extents: Sequence[int], operands: Sequence[Node]) -> tuple[Node, ...]:
    for operand in operands:
        extents = (*extents, *operand.shape)
    return () if is_static(extents) else tuple(dict.fromkeys(symbolic.nodes_in(extents)))

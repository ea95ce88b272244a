"""Complex lowering: give a tape only real types.

The tracer has done its elementwise arithmetic on parts, so complex values are mostly joined, split and moved.
Each becomes two arrays, which vectors and loops like best:

    w = complex(a, b)[1:]; real(w)    ->    a[1:]

In memory that others see, a complex array is *interleaved*: a real one with a last axis of 2. That holds for
inputs, outputs and the operands of unfused calls. A store into one keeps that form, and so stays in place.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TypeVar

from samebits.backends.capabilities import Capabilities
from samebits.backends.protocol import Device
from samebits.ir.types import Type
from samebits.ops.calls import FusedArray
from samebits.runtime.array import Array, view_of
from samebits.runtime.views import view_in
from samebits.tape.ir import nodes
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Axis, Node, Tape
from samebits.tape.ir.primitive import EDGE, Ends, Form, Neutral, Primitive
from samebits.tape.ir.rewriting import Copier

_Given = TypeVar("_Given", bound=Array | FusedArray)


def lower_complex(tape: Tape) -> Tape:
    """Its inputs and outputs are interleaved."""
    if not any(node.type.is_complex for node in (*tape.inputs, *nodes.walk(tape))):
        return tape
    lowering = _Lowering(b := Builder())
    for node in tape.inputs:
        lowering.copies[node] = b.input(*_interleaved_form(node.form), getattr(node, "name", ""))
    lowering.run(tape.nodes)
    return b.finish(list(map(lowering.interleaved, tape.outputs)))


def _interleaved_form(form: Form) -> Form:
    return Form(form.type.part, (*form.shape, 2)) if form.type.is_complex else form


class Interleaved(Primitive):
    """A primitive that takes or gives complex arrays."""

    primitive: Primitive
    types: tuple[Type, ...]  # of its own operands

    @property
    def described(self) -> Primitive:
        return self.primitive

    def _forms(self, operands: Sequence[Form]) -> list[Form]:
        pairs = zip(self.types, operands, strict=True)
        return [Form(type_, shape[:-1] if type_.is_complex else shape) for type_, (_, shape) in pairs]

    def results(self, *operands: Form) -> list[Form]:
        return list(map(_interleaved_form, self.primitive.results(*self._forms(operands))))

    def batched(self) -> Primitive | None:
        batched = self.primitive.batched()
        return batched and Interleaved(batched, self.types)

    def neutrals(self, *operands: Form) -> Sequence[Neutral] | None:
        neutrals = self.primitive.neutrals(*self._forms(operands))
        pairs = zip(self.types, neutrals or (), strict=False)
        assert all(each in (0, None, EDGE) for type_, each in pairs if type_.is_complex), "one for both parts"
        return neutrals

    def ends(self, capabilities: Capabilities, *operands: Form) -> Ends:
        return self.primitive.ends(capabilities, *self._forms(operands))

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        self.primitive.lower(*self._joined(operands, results), device)

    def lower_fused(
        self, operands: Sequence[Array | FusedArray], results: Sequence[Array | FusedArray], device: Device
    ) -> None:
        self.primitive.lower_fused(*self._joined(operands, results), device)

    def _joined(
        self, operands: Sequence[_Given], results: Sequence[_Given]
    ) -> tuple[list[_Given | Array], list[_Given | Array]]:
        given = list(map(_as_complex, operands, self.types))
        forms = self.primitive.results(*map(Form, self.types, (each.shape for each in given)))
        return given, list(map(_as_complex, results, (form.type for form in forms)))


def _as_complex(array: _Given, type_: Type) -> _Given | Array:
    if not type_.is_complex or isinstance(array, FusedArray):
        return array
    view = view_of(array, "an operand")
    assert not view.size or view.strides[-1] == view.itemsize
    return Array(view_in(view, 0, view.shape[:-1], view.strides[:-1], type_.dtype), array.device.name)


class _Lowering(Copier):
    """A complex node has either `_parts`, or an interleaved one among the `copies`."""

    def __init__(self, b: Builder) -> None:
        super().__init__(b)
        self._parts: dict[Node, Sequence[Node]] = {}

    def parts(self, node: Node) -> Sequence[Node]:
        """Two for a complex node, and one for a real one."""
        if node in self._parts:
            return self._parts[node]
        if not node.type.is_complex:
            return [self.get(node)]
        return [self.b.index(self.get(node), *[slice(None)] * len(node.shape), part) for part in (0, 1)]

    def interleaved(self, node: Node) -> Node:
        if node not in self._parts:
            return self.get(node)
        columns = [self.b.reshape(part, (*part.shape, 1)) for part in self._parts[node]]
        return self.b.concatenate(columns, len(node.shape))

    def _flattened(self, listed: Iterable[Node]) -> list[Node]:
        return [part for node in listed for part in self.parts(node)]

    def _bind(self, node: Node, parts: Sequence[Node]) -> None:
        if node.type.is_complex:
            self._parts[node] = parts
        else:
            (self.copies[node],) = parts

    def run(self, listed: Sequence[Node]) -> None:
        for node in listed:
            self.b.span = node.span
            if isinstance(node, nodes.Unfused):
                self.results[node] = self._unfused(node)
            elif isinstance(node, nodes.Compound):
                self.results[node] = self._control(node)
            elif isinstance(node, nodes.Result):
                self._result(node, node.operands[0])
            elif not any(each.type.is_complex for each in (node, *node.operands)):
                super().run([node])
            elif isinstance(node, nodes.MatMul):
                self._product(node, *node.operands)
            elif isinstance(node, nodes.Update | nodes.Scatter) and node.operands[0] not in self._parts:
                self.copies[node] = self._stored(node)
            else:
                self._bind(node, self._on_parts(node))

    def _on_parts(self, node: Node) -> Sequence[Node]:
        b, type_, shape = self.b, node.type.part, self.shape(node.shape)
        match node:
            case nodes.Constant():
                halves = divmod(node.bits, 1 << type_.bits)[::-1]
                return [b.make(type(node), type_, shape, (), bits) for bits in halves]  # a `Blank` stays one
            case nodes.Apply(op="complex"):
                return [b.broadcast(self.get(each), shape) for each in node.operands]
            case nodes.Apply(op="real" | "imag"):
                return [self.parts(node.operands[0])[node.op == "imag"]]
        columns = list(map(self.parts, node.operands))
        return [self.simple(node, [parts[side] for parts in columns]) for side in (0, -1)]

    def _product(self, node: Node, left: Node, right: Node) -> None:
        """A row (x0, y0, x1, ...) times (u0, -v0, u1, ...) is one part, and times (v0, u0, ...) the other."""
        b, (u, v), pairs = self.b, self.parts(right), self.interleaved(left)
        rows = b.reshape(pairs, (*pairs.shape[:-2], 2 * pairs.shape[-2]))
        columns = [self._alternating(u, b.op("neg", v), -2), self._alternating(v, u, -2)]
        if 1 in node.shape[-2:]:
            self._parts[node] = [b.matmul(rows, each) for each in columns]
        else:
            product = b.matmul(rows, self._alternating(columns[0], columns[1], -1))
            self.copies[node] = b.reshape(product, (*self.shape(node.shape), 2))

    def _alternating(self, even: Node, odd: Node, axis: int) -> Node:
        """The axis counts from the end, and gets twice as long."""
        b, before, (extent, *after) = self.b, even.shape[:axis], even.shape[axis:]
        sides = [b.reshape(each, (*before, extent, 1, *after)) for each in (even, odd)]
        chosen = b.op("select", b.op("eq", b.iota(2, len(after)), 0), *sides)
        return b.reshape(chosen, (*before, 2 * extent, *after))

    def _stored(self, node: nodes.Update | nodes.Scatter) -> Node:
        b, (base, value), others = self.b, map(self.interleaved, node.operands[:2]), node.operands[2:]
        if isinstance(node, nodes.Update):
            offsets = dict(zip(node.moved, map(self.get, others), strict=True))
            return b.update(
                base, (*node.window, Axis(0, 1, len(value.shape) - 1)), value.shape, value, offsets
            )
        mask, *indices = (b.reshape(each, (*each.shape, 1)) for each in map(self.get, others))
        value = b.broadcast(value, broadcast_shape([value, mask, *indices]))
        return b.scatter(base, [*indices, b.iota(2)], value, node.op, mask)

    def _result(self, node: nodes.Result, of: Node) -> None:
        assert isinstance(of, nodes.Compound)
        if isinstance(of, nodes.Unfused):
            self.copies[node] = self.results[of][node.position]
            return
        start = sum(1 + form.type.is_complex for form in of.results[: node.position])
        self._bind(node, self.results[of][start : start + 1 + node.type.is_complex])

    def tape(self, tape: Tape) -> Tape:
        b = self.b
        with b.nested():
            for node in tape.inputs:
                form = node.type.part, self.shape(node.shape)
                self._bind(node, [b.input(*form) for _ in range(1 + node.type.is_complex)])
            self.run(tape.nodes)
            return b.finish(self._flattened(tape.outputs))

    def _control(self, node: nodes.Compound) -> Sequence[Node]:
        if not isinstance(node, nodes.Sweep):
            return self.compound(node, self._flattened(node.operands))
        operands = iter(node.operands)
        carry, xs = self._flattened(islice(operands, node.carries)), self._flattened(operands)
        return self.b.sweep(self.tape(node.body), carry, xs, node.reverse)

    def _unfused(self, node: nodes.Unfused) -> Sequence[Node]:
        operands, types = list(map(self.interleaved, node.operands)), tuple(x.type for x in node.operands)
        is_complex = any(type_.is_complex for type_ in (*types, *(form.type for form in node.results)))
        if is_complex and isinstance(node, nodes.PrimitiveCall):
            return self.b.primitive(Interleaved(node.primitive, types), *operands)
        return self.compound(node, operands)

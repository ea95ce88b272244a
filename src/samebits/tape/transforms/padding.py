"""Padding: give each array of run-time length the static shape of its bounds.

    reduce add x[:n]    ->    reduce add select(iota < n, x, -0)

The real elements come first on each axis, and the others may hold anything. So indices are clamped, stores
and checks are masked, and what combines elements first fills the padding with a value that changes no bit.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce
from math import copysign, prod

from samebits.ir.ops import identity
from samebits.ir.types import BOOL, I64
from samebits.tape.ir import nodes, symbolic, windows
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import range_of
from samebits.tape.ir.nodes import Compound, Node, Shape, Tape, Window
from samebits.tape.ir.primitive import EDGE, Neutral
from samebits.tape.ir.rewriting import Copier
from samebits.tape.ir.symbolic import Symbolic, at_most, is_static
from samebits.tape.primitives.sorting import ArgSort, Nonzero, Sort, last_of
from samebits.tape.transforms.batching import as_loop
from samebits.tape.transforms.capacities import room_for

_SORT_RATIO, _SHORTEST_SORT = 8, 1024


def pad(tape: Tape) -> Tape:
    if not any(map(_needs_padding, nodes.walk(tape))):
        return tape
    padder = _Padder(Builder())
    return padder.b.finish(padder.inline(tape, padder.inputs(tape.inputs)))


class _Padder(Copier):
    def run(self, listed: Sequence[Node]) -> None:
        """A mask whose positions have been found needs no counting."""
        counts: dict[Node, Node] = {}
        for node in listed:
            if count := counts.get(_counted_by(node)):
                self.copies[node] = count
                continue
            super().run([node])
            if isinstance(node, nodes.PrimitiveCall) and isinstance(node.primitive, Nonzero):
                (mask,) = node.operands
                counts[mask.operands[0] if isinstance(mask, nodes.Reshape) else mask] = self.results[node][1]

    def shape(self, shape: Shape) -> Shape:
        return room_for(shape)

    def real(self, shape: Shape) -> Shape:
        return super().shape(shape)

    def _walks(self, shape: Shape) -> list[Node]:
        return [self.b.iota(room, len(shape) - 1 - axis) for axis, room in enumerate(room_for(shape))]

    def _is_real(self, shape: Shape, axes: Iterable[int] | None = None) -> Node:
        """Whether an element is no padding on any of these axes. It broadcasts to the padded shape."""
        b, walks, real = self.b, self._walks(shape), self.real(shape)
        axes = range(len(shape)) if axes is None else axes
        tests = [b.op("lt", walks[axis], real[axis]) for axis in axes if type(shape[axis]) is Symbolic]
        return reduce(partial(b.op, "and"), tests) if tests else b.constant(True, BOOL)

    def _filled(self, x: Node, shape: Shape, neutral: Neutral, axes: Sequence[int] | None = None) -> Node:
        b, real = self.b, self.real(shape)
        if neutral is None or is_static(shape):
            return x
        if neutral is EDGE:
            pairs = zip(self._walks(shape), real, strict=True)
            return self._gather(x, [b.op("min", walk, length - 1) for walk, length in pairs])
        fill = b.constant(neutral, x.type)
        if not neutral and copysign(1, neutral) < 0:  # the sum of nothing is +0
            fill = b.op("select", b.op("lt", 0, b.integer(prod(real))), fill, 0)
        return b.op("select", self._is_real(shape, axes), x, fill)

    def _clamped(self, indices: Sequence[Node], shape: Shape) -> list[Node]:
        clamped = []
        for index, extent in zip(indices, shape, strict=True):
            low, high = range_of(index)
            index = self.b.op("min", index, extent - 1) if high >= extent else index
            clamped.append(self.b.op("max", index, 0) if low < 0 else index)
        return clamped

    def _gather(self, x: Node, indices: Sequence[Node]) -> Node:
        return self.b.gather(x, self._clamped(indices, x.shape))

    def simple(self, node: Node, operands: list[Node]) -> Node:
        if not _needs_padding(node):
            return super().simple(node, operands)
        b, shapes = self.b, [operand.shape for operand in node.operands]
        match node:
            case nodes.View():
                return self._view(node, operands[0], dict(zip(node.moved, operands[1:], strict=True)))
            case nodes.Update():
                base, value, *offsets = operands
                return self._update(node, base, value, dict(zip(node.moved, offsets, strict=True)))
            case nodes.Reshape():
                return self._reshape(operands[0], shapes[0], node.shape)
            case nodes.Bounded():
                return b.op("max", b.op("min", operands[0], operands[2]), operands[1])
            case nodes.Gather():
                return self._gather(operands[0], operands[1:])
            case nodes.Scatter():
                mask = b.op("and", operands[2], self._is_real(broadcast_shape(node.operands[1:])))
                indices = self._clamped(operands[3:], operands[0].shape)
                return b.scatter(operands[0], indices, operands[1], node.op, mask)
            case nodes.Reduce():
                return self._reduce(node, operands[0], shapes[0])
            case nodes.MatMul() if type(shapes[0][-1]) is Symbolic:
                operands[0] = self._filled(operands[0], shapes[0], -0.0, [len(shapes[0]) - 1])
                operands[1] = self._filled(operands[1], shapes[1], 0, [len(shapes[1]) - 2])
            case nodes.Check():
                operands[1] = b.op("or", operands[1], b.op("not", self._is_real(node.shape)))
        return super().simple(node, operands)

    def _inside(
        self, window: Window, shape: Shape, offsets: Mapping[int, Node], whole: Shape
    ) -> dict[int, Node]:
        """Where a window has a fixed length, it is enough to clamp its start."""
        b, clamped = self.b, dict(offsets)
        for axis, offset in offsets.items():
            if not window[axis].step or type(shape[window[axis].along]) is not Symbolic:
                touched = windows.positions(window[axis], shape)
                clamped[axis] = b.op("max", b.op("min", offset, whole[axis] - 1 - touched[-1]), -touched[0])
        return clamped

    def _view(self, node: nodes.View, source: Node, offsets: Mapping[int, Node]) -> Node:
        b, shape = self.b, room_for(node.shape)
        offsets = self._inside(node.window, node.shape, offsets, source.shape)
        if _fits(node.window, shape, offsets, source.shape):
            return b.view(source, node.window, shape, offsets)
        return b.broadcast(self._gather(source, b.indices_of(node.window, shape, offsets)), shape)

    def _update(self, node: nodes.Update, base: Node, value: Node, offsets: Mapping[int, Node]) -> Node:
        b, shape, window = self.b, node.operands[1].shape, node.window
        offsets = self._inside(window, shape, offsets, base.shape)
        if not _fits(window, value.shape, offsets, base.shape):
            indices = self._clamped(b.indices_of(window, value.shape, offsets), base.shape)
            return b.scatter(base, indices, value, "put", self._is_real(shape))
        harmless = {  # the axes on which the value's padding lands on the base's
            along
            for axis, (start, step, along) in enumerate(window)
            if step > 0 and axis not in offsets and at_most(node.shape[axis], start + step * shape[along])
        }
        is_real = self._is_real(shape, set(range(len(shape))) - harmless)
        value = b.op("select", is_real, value, b.view(base, window, value.shape, offsets))
        return b.update(base, window, value.shape, value, offsets)

    def _reshape(self, x: Node, old: Shape, new: Shape) -> Node:
        b, shape, kept = self.b, room_for(new), 0
        while kept < min(len(old), len(new)) - 1 and old[kept] == new[kept]:
            kept += 1
        if is_static(old[kept + 1 :] + new[kept + 1 :]) and x.size == prod(shape):
            return b.reshape(x, shape)
        walks, position, indices = self._walks(new), b.constant(0, I64), list[Node]()
        for walk, length in zip(walks[kept:], self.real(new[kept:]), strict=True):
            position = b.op("add", b.op("mul", position, length), walk)
        for length in reversed(self.real(old[kept + 1 :])):
            divisor = symbolic.larger(length, 1)
            indices.insert(0, b.op("mod", position, divisor))
            position = b.op("floordiv", position, divisor)
        return b.broadcast(self._gather(x, [*walks[:kept], position, *indices][: len(old)]), shape)

    def _reduce(self, node: nodes.Reduce, x: Node, shape: Shape) -> Node:
        b, op, axes = self.b, node.op, node.axes
        minds_order = op.startswith("arg") or (x.type.is_float and op in ("add", "mul"))
        folded = [shape[axis] for axis in axes if shape[axis] != 1]
        if minds_order and not is_static(folded[1:]):  # or there would be padding between the terms
            order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
            turned, shape = tuple(shape[axis] for axis in order), (*node.shape, prod(folded))
            x, axes = self._reshape(b.transpose(x, order), turned, shape), (len(node.shape),)
        return b.reduce(op, self._filled(x, shape, identity(op.removeprefix("arg"), x.type), axes), axes)

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        b = self.b
        if isinstance(node, nodes.PrimitiveCall) and node.lengths:
            return self._primitive(node, operands)
        if isinstance(node, nodes.Map):
            return self._map(node, operands)
        if isinstance(node, nodes.Sweep) and not is_static(turns := node.operands[-1].shape[:1]):
            carry, xs = operands[: node.carries], operands[node.carries :]
            return as_loop(
                b, self.tape(node.body), carry, xs, reverse=node.reverse, count=self.real(turns)[0]
            )
        return super().compound(node, operands)

    def _primitive(self, node: nodes.PrimitiveCall, operands: list[Node]) -> list[Node]:
        neutrals = node.primitive.neutrals(*(operand.form for operand in node.operands))
        assert neutrals, node
        if isinstance(node.primitive, Sort | ArgSort) and len(node.results[0].shape) == 1:
            return [self._sorted(node, operands[0], operands[0].size)]
        given = map(self._filled, operands, [operand.shape for operand in node.operands], neutrals)
        return [
            made if made.shape == room_for(shape) else self._gather(made, self._walks(shape))
            for made, (_, shape) in zip(self.b.primitive(node.primitive, *given), node.results, strict=True)
        ]

    def _sorted(self, node: nodes.PrimitiveCall, x: Node, room: int) -> Node:
        """A sort costs so much more than a copy that a short vector is worth a smaller one."""
        b, (own,), smaller = self.b, node.operands, room // _SORT_RATIO
        (length,), last = self.real(own.shape), last_of(x.type)

        def in_this_room() -> Node:
            padded = b.op("select", b.op("lt", b.iota(room), length), b.index(x, slice(room)), last)
            return b.in_room(b.primitive(node.primitive, padded)[0], x.shape)

        if smaller < _SHORTEST_SORT:
            return in_this_room()
        with b.nested():
            then = b.finish([self._sorted(node, x, smaller)])
        with b.nested():
            otherwise = b.finish([in_this_room()])
        return b.cond(b.op("le", b.integer(length), smaller), then, otherwise)[0]

    def _map(self, node: nodes.Map, xs: list[Node]) -> Sequence[Node]:
        """A lane of padding might fault or never end, so it repeats the last real one."""
        b, lanes = self.b, node.operands[0].shape[:1]
        if is_static(lanes) or not any(isinstance(each, Compound | nodes.Check) for each in node.body.nodes):
            return super().compound(node, xs)
        with b.nested():
            repeated = [self._filled(x, (*lanes, *x.shape[1:]), EDGE) for x in xs]
            then = b.finish(super().compound(node, repeated))
        with b.nested():
            otherwise = b.finish([b.filled(0, *output.form) for output in then.outputs])
        return b.cond(b.op("lt", 0, b.integer(*self.real(lanes))), then, otherwise)


def _counted_by(node: Node) -> Node:
    """The mask whose true elements a node counts; else the node itself."""
    if isinstance(node, nodes.Reduce) and (node.op, node.form) == ("add", (I64, ())):
        if isinstance(terms := node.operands[0], nodes.Apply) and terms.op == "cast":
            return terms.operands[0]
    return node


def _needs_padding(node: Node) -> bool:
    """So does a window that only a check keeps inside its array, since kernels go on after a fault."""
    if node.lengths or not isinstance(node, nodes.View | nodes.Update):
        return bool(node.lengths)
    shown, *offsets = (node, *node.operands[1:]) if isinstance(node, nodes.View) else node.operands[1:]
    return not _fits(
        node.window, shown.shape, dict(zip(node.moved, offsets, strict=True)), node.operands[0].shape
    )


def _fits(window: Window, shape: Shape, offsets: Mapping[int, Node], whole: Shape) -> bool:
    for axis, (each, extent) in enumerate(zip(window, whole, strict=True)):
        low, high = range_of(offsets[axis]) if axis in offsets else (0, 0)
        touched = windows.positions(each, shape)
        if touched[0] + low < 0 or touched[-1] + high >= extent:
            return False
    return True

"""Batching: remove each `Map`, by giving the operations of its body a leading axis.

    map(lambda row: reduce add row over [0], x)    ->    reduce add x over [1]

A map stays if its lanes take their own ways through a loop or a branch, and one kernel can run them.
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.ir.types import I64
from samebits.tape.fusion.lanes import lanes_of
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Axis, Compound, Node, Tape, Window
from samebits.tape.ir.rewriting import Copier, inputs_like

_MOST_INDEXED = 16  # elements


def remove_maps(tape: Tape, *, keeps_lanes: bool) -> Tape:
    """With `keeps_lanes`, a map whose lanes take their own ways through a loop or branch may stay."""
    if not any(isinstance(node, nodes.Map) for node in nodes.walk(tape)):
        return tape
    b = Builder()
    return b.finish(_MapRemover(b, keeps_lanes=keeps_lanes).inline(tape, inputs_like(b, tape.inputs)))


def remove_maps_in(b: Builder, body: Tape) -> Tape:
    """All of them, from a tape that is nested in the builder's."""
    return _MapRemover(b, keeps_lanes=False).tape(body)


class _MapRemover(Copier):
    def __init__(self, builder: Builder, *, keeps_lanes: bool) -> None:
        super().__init__(builder)
        self._keeps_lanes = keeps_lanes

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if not isinstance(node, nodes.Map):
            return super().compound(node, operands)
        if not operands[0].shape[0]:
            return [self.b.filled(0, *result) for result in node.results]
        body = self.tape(node.body)
        has_control = any(isinstance(each, Compound) for each in body.nodes)
        if has_control and self._keeps_lanes and _runs_in_lanes(body, operands):
            return self.b.map(body, operands)
        return batched(self.b, body, operands, keeps_lanes=self._keeps_lanes)


def batched(b: Builder, body: Tape, xs: Sequence[Node], *, keeps_lanes: bool) -> list[Node]:
    """Write a map's work, with a leading axis on each operation."""
    return Batcher(b, xs[0].shape[0], keeps_lanes=keeps_lanes).outputs(body, xs, body.inputs)


def _runs_in_lanes(body: Tape, xs: Sequence[Node]) -> bool:
    """In registers, a store at a run-time position rewrites its whole array. A nest does that better."""
    inner = list(nodes.walk(body))
    stores = (node for node in inner if isinstance(node, nodes.Update) and node.moved and node.type.is_float)
    if any(isinstance(node, nodes.While) for node in inner) and any(x.size > _MOST_INDEXED for x in stores):
        return False
    return lanes_of(nodes.Map(I64, (), tuple(xs), (), body)) is not None


def slice_at(b: Builder, x: Node, position: Node) -> Node:
    return b.view(x, *windows.of_key(x.shape, [0]), {0: position})


def as_loop(
    b: Builder,
    body: Tape,
    carry: Sequence[Node],
    xs: Sequence[Node],
    *,
    reverse: bool,
    count: int | None = None,
) -> list[Node]:
    """A sweep, or a map if there is no carry, done one slice after another: all, or the first `count`."""
    length = xs[0].shape[0] if count is None else count
    ys = [b.filled(0, y.type, (xs[0].shape[0], *y.shape)) for y in body.outputs[len(carry) :]]
    if not length:
        return [*carry, *ys]
    with b.nested():
        turn, state = b.input(I64, ()), inputs_like(b, [*carry, *ys])
        position = b.op("sub", length - 1, turn) if reverse else turn
        outputs = Copier(b).inline(body, [*state[: len(carry)], *(slice_at(b, x, position) for x in xs)])
        for place in range(len(carry), len(state)):
            window = windows.of_key(state[place].shape, [0])
            outputs[place] = b.update(state[place], *window, outputs[place], {0: position})
        step = b.finish(outputs)
    return b.loop(b.constant(length, I64), step, [*carry, *ys])


class Batcher(Copier):
    """The copies of the nodes in `batched` have one more axis, the first."""

    def __init__(self, builder: Builder, lanes: int, *, keeps_lanes: bool) -> None:
        super().__init__(builder)
        self.lanes = lanes
        self._keeps_lanes = keeps_lanes
        self.batched: set[Node] = set()

    def outputs(self, tape: Tape, arguments: Sequence[Node], batched: Sequence[Node]) -> list[Node]:
        self.batched.update(batched)
        self.inline(tape, arguments)
        return [self.full(output) for output in tape.outputs]

    def run(self, listed: Sequence[Node]) -> None:
        for node in listed:
            if self.varies(node):
                self.batched.add(node)
            super().run([node])

    def varies(self, node: Node) -> bool:
        return not self.batched.isdisjoint(node.uses())

    def full(self, node: Node) -> Node:
        return self.b.broadcast(self.get(node), (self.lanes, *node.shape))

    def aligned(self, operands: Sequence[Node], rank: int) -> list[Node]:
        """Ready to broadcast against each other, where a lane has this rank."""
        return [
            self.b.reshape(self.get(node), (self.lanes, *(1,) * (rank - len(node.shape)), *node.shape))
            if node in self.batched
            else self.get(node)
            for node in operands
        ]

    def simple(self, node: Node, operands: list[Node]) -> Node:
        if node not in self.batched:
            return super().simple(node, operands)
        b, rank, first = self.b, len(node.shape), node.operands[0]
        match node:
            case nodes.Apply() | nodes.MatMul() | nodes.Check():
                return super().simple(node, self.aligned(node.operands, rank))
            case nodes.Bounded():
                value, low, high = self.aligned(node.operands, rank)
                return b.op("max", b.op("min", value, high), low)
            case nodes.Reshape():
                return b.reshape(operands[0], (self.lanes, *node.shape))
            case nodes.Reduce():
                return b.reduce(node.op, operands[0], [axis + 1 for axis in node.axes])
            case nodes.Gather():
                return self._gather(first, self.aligned(node.operands[1:], rank), node.shape)
            case nodes.Scatter():
                rank = len(broadcast_shape(node.operands[1:]))
                value, mask, *indices = self.aligned(node.operands[1:], rank)
                return b.scatter(self.full(first), [b.iota(self.lanes, rank), *indices], value, node.op, mask)
        assert isinstance(node, nodes.View | nodes.Update)
        return self._windowed(node)

    def _gather(self, source: Node, indices: list[Node], shape: nodes.Shape) -> Node:
        lane = [self.b.iota(self.lanes, len(shape))] if source in self.batched else []
        return self.b.broadcast(self.b.gather(self.get(source), [*lane, *indices]), (self.lanes, *shape))

    def _windowed(self, node: nodes.View | nodes.Update) -> Node:
        b, first, is_view = self.b, node.operands[0], isinstance(node, nodes.View)
        shape = node.shape if is_view else node.operands[1].shape
        given = node.operands[1 if is_view else 2 :]
        offsets = dict(zip(node.moved, self.aligned(given, len(shape)), strict=True))
        if self.batched.isdisjoint(given):
            window: Window = (Axis(0, 1, 0), *(axis._replace(along=axis.along + 1) for axis in node.window))
            moved, shape = {axis + 1: offset for axis, offset in offsets.items()}, (self.lanes, *shape)
            if is_view:
                return b.view(self.get(first), window, shape, moved)
            return b.update(self.full(first), window, shape, self.get(node.operands[1]), moved)
        indices = b.indices_of(node.window, shape, offsets)
        if is_view:
            return self._gather(first, indices, shape)
        lane = b.iota(self.lanes, len(shape))
        return b.scatter(self.full(first), [lane, *indices], self.get(node.operands[1]), "put")

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        b = self.b
        if node not in self.batched:
            return super().compound(node, operands)
        if isinstance(node, nodes.PrimitiveCall) and (primitive := node.primitive.batched()):
            return b.primitive(primitive, *map(self.full, node.operands))
        if isinstance(node, nodes.Sweep):
            return self._sweep(node)
        if isinstance(node, nodes.Custom):
            full, count = list(map(self.full, node.operands)), len(node.results)
            with b.nested():
                cotangents = inputs_like(b, full[:count])
                pullback = b.finish(self.outputs(node.pullback, cotangents, node.pullback.inputs))
            return b.custom(full[:count], full[count:], pullback)
        varying = [used for used in dict.fromkeys(node.uses()) if used in self.batched]
        xs, alone = [self.get(used) for used in varying], Copier(b)
        with b.nested():
            alone.copies = self.copies | dict(zip(varying, inputs_like(b, varying), strict=True))
            body = b.finish(alone.compound(node, [alone.get(operand) for operand in node.operands]))
        if self._keeps_lanes and _runs_in_lanes(body, xs):
            return b.map(body, xs)
        if isinstance(node, nodes.Loop) and node.operands[0] not in self.batched:
            state = [self.full(operand) for operand in node.operands[1:]]
            with b.nested():
                step = b.finish(
                    self.outputs(node.body, inputs_like(b, [operands[0], *state]), node.body.inputs[1:])
                )
            return b.loop(operands[0], step, state)
        return as_loop(b, body, (), xs, reverse=False)

    def _sweep(self, node: nodes.Sweep) -> list[Node]:
        b = self.b

        def swapped(x: Node) -> Node:
            return b.transpose(x, (1, 0, *range(2, len(x.shape))))

        full = [self.full(operand) for operand in node.operands]
        carry, xs = full[: node.carries], [swapped(x) for x in full[node.carries :]]
        with b.nested():
            inputs = [b.input(each.type, (self.lanes, *each.shape)) for each in node.body.inputs]
            body = b.finish(self.outputs(node.body, inputs, node.body.inputs))
        results = b.sweep(body, carry, xs, node.reverse)
        return [*results[: node.carries], *map(swapped, results[node.carries :])]

"""Expansion: rewrite a tape into the forms that a device runs. It needs the device's `Options`.

Afterwards a `Loop`, `Sweep` or `Map` is one kernel, as is a `Cond` or `While` that is in `lanes`. Other
loops are `Turns` or `While`, around several kernels. A large product, or a search along a long axis, is a
primitive. No two elements of a parallel scatter land on one place:

    scatter set base, value, index    ->    winner = scatter max -1, position, index
                                            scatter put base, value, index where winner[index] == position
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from samebits.ir.types import F32, I32, I64, U32
from samebits.precedents import chosen, varies, wanted
from samebits.tape.fusion.lanes import lanes_of
from samebits.tape.fusion.lowering import folded_length
from samebits.tape.fusion.options import CPU_LANES, Options, spares_a_matrix
from samebits.tape.ir import nodes
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import LEAVES, Compound, Node, Parameter, Shape, Tape, Turns
from samebits.tape.ir.rewriting import Copier, inputs_like
from samebits.tape.primitives.folds import Search
from samebits.tape.transforms.batching import as_loop
from samebits.tape.transforms.products import tiled_product, unmerged_product
from samebits.tape.transforms.store_forwarding import StoreForwarding, skip_overwritten

_MOST_STORES_IN_ORDER = 16  # by one thread, where threads are cheaper than turns
_SHORTEST_SLICE = 32  # for which finding the winners pays on a CPU
_BLOCK_ROWS, _FEWEST_BLOCKS = 1024, 32


class Expanded(NamedTuple):
    tape: Tape  # whose inputs are the arrays alone
    lanes: dict[Node, Shape]


def expand(tape: Tape, scalars: Sequence[int], options: Options) -> Expanded:
    """`scalars` are the positions of the inputs that are run-time scalars."""
    expander = _Expander(options, tape)
    b = expander.b
    arguments = [
        b.make(Parameter, given.type, (), (), scalars.index(position))
        if position in scalars
        else inputs_like(b, [given])[0]
        for position, given in enumerate(tape.inputs)
    ]
    expanded = b.finish(expander.inline(tape, arguments))
    _sink(expanded, expander.lanes)
    return Expanded(expanded, expander.lanes)


class _Expander(Copier):
    def __init__(self, options: Options, tape: Tape) -> None:
        super().__init__(Builder())
        self._users = nodes.users_of(tape)
        for inner in (each for node in nodes.walk(tape) for each in node.tapes()):
            self._users.update(nodes.users_of(inner))
        self._options = options
        self._forwarding = StoreForwarding(self.b)
        self.lanes: dict[Node, Shape] = {}

    def get(self, node: Node) -> Node:
        return self.copies.get(node, node) if 0 not in node.shape else self.b.filled(0, node.type, node.shape)

    def simple(self, node: Node, operands: list[Node]) -> Node:
        if isinstance(node, nodes.Scatter):
            return self._scatter(node.op, *operands)
        if isinstance(node, nodes.Bounded):  # other kernels run on after a fault
            return self.b.op("max", self.b.op("min", operands[0], operands[2]), operands[1])
        if isinstance(node, nodes.Apply | nodes.Reduce):
            operands = list(map(self._forwarding.selected, operands))
        copy = super().simple(node, operands)
        is_product = isinstance(node, nodes.MatMul) and isinstance(copy, nodes.MatMul)
        if is_product and self._needs_tiles(node, copy):
            return tiled_product(self.b, operands[0], operands[1], self._options)
        if isinstance(copy, nodes.Reduce) and copy.op.startswith("arg"):
            if chosen("search", not self._options.folds_in_thread(copy)):
                return self._search(copy)
        if not self._options.fused:
            return copy
        if is_product and self._options.is_simd:
            copy = unmerged_product(self.b, *copy.operands) or copy
        if isinstance(copy, nodes.Reduce) and self._options.is_simd:
            return self._in_blocks(copy)
        return self._forwarding.forwarded(copy)

    def _needs_tiles(self, node: Node, copy: Node) -> bool:
        options = self._options
        in_thread = options.folds_in_thread(copy) or (options.is_simd and spares_a_matrix(node, self._users))
        return wanted("tiles", not in_thread, is_valid=copy.type.is_float or copy.type.is_integer)

    def _search(self, node: nodes.Reduce) -> Node:
        """Along rows that are computed, it is two reductions, which row fusion joins with that work."""
        b, (x,), length = self.b, node.operands, folded_length(node)
        is_computed = isinstance(x, nodes.Apply | nodes.Reduce) and node.axes == (len(x.shape) - 1,)
        fuses = chosen("search in rows", self._options.fuses_rows(node.size, length))
        if not (self._options.fused and is_computed and fuses):
            return b.primitive(Search(node.op, tuple(axis - len(x.shape) for axis in node.axes)), x)[0]
        best = b.reshape(b.reduce(node.op.removeprefix("arg"), x, node.axes), (*node.shape, 1))
        wins = b.op("or", b.op("eq", x, best), b.op("ne", x, x)) if x.type.is_float else b.op("eq", x, best)
        places = b.cast(b.iota(length), I32 if length <= I32.highest else I64)
        return b.cast(b.reduce("min", b.op("select", wins, places, length), node.axes), I64)

    def _in_blocks(self, node: nodes.Reduce) -> Node:
        """A few interleaved lines are folded block by block, so that each finds the others' cache lines."""
        b, (x,), length = self.b, node.operands, folded_length(node)
        is_leading = node.axes == tuple(range(len(node.axes))) and not node.op.startswith("arg")
        is_valid = is_leading and 1 < node.size < CPU_LANES and length >= _BLOCK_ROWS * _FEWEST_BLOCKS
        if not wanted("blocks", not varies(length), is_valid=is_valid):
            return node
        rows, whole = b.reshape(x, (length, node.size)), length - length % _BLOCK_ROWS
        blocks = b.reshape(b.index(rows, slice(whole)), (whole // _BLOCK_ROWS, _BLOCK_ROWS, node.size))
        totals = b.reduce(node.op, blocks, [1])
        if whole < length:
            rest = b.reduce(node.op, b.index(rows, None, slice(whole, None)), [1])
            totals = b.concatenate([totals, rest], 0)
        return b.reshape(b.reduce(node.op, totals, [0]), node.shape)

    def _scatter(self, op: str, base: Node, value: Node, mask: Node, *indices: Node) -> Node:
        """Afterwards "set" is done by one thread in order, and "put" has no two elements for one place."""
        b, shape = self.b, broadcast_shape((value, mask, *indices))
        if not base.size:
            return base
        if op in ("add", "min", "max") and base.type.size < 4:  # there are no atomics this narrow
            wide = F32 if base.type.is_float else I32 if base.type.is_signed else U32
            return b.cast(b.scatter(b.cast(base, wide), indices, b.cast(value, wide), op, mask), base.type)
        count = prod(shape)
        if op != "set" or chosen("few stores", count <= _MOST_STORES_IN_ORDER):
            return b.scatter(base, indices, value, op, mask)
        walks = _walks(indices, mask)
        contested = [axis for axis in range(len(indices)) if axis not in walks]
        places, room = [indices[axis] for axis in contested], tuple(base.shape[axis] for axis in contested)
        rivals = tuple(1 if axis - len(shape) in walks.values() else n for axis, n in enumerate(shape))
        is_sparse = max(prod(rivals) * _SHORTEST_SLICE, prod(room)) > count
        if self._options.is_simd and chosen("sparse stores", is_sparse):
            return b.scatter(base, indices, value, op, mask)
        if isinstance(value, nodes.Constant | Parameter):
            return b.scatter(base, indices, value, "put", mask)
        rank = b.cast(b.reshape(b.iota(prod(rivals)), rivals), I32 if count <= I32.highest else I64)
        winners = b.scatter(b.constant(-1, rank.type, room), places, rank, "max", mask)
        return b.scatter(base, indices, value, "put", b.op("eq", b.gather(winners, places), rank))

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        b = self.b
        if isinstance(node, nodes.Unfused):
            return super().compound(node, operands)
        if isinstance(node, nodes.Cond) and isinstance(operands[0], nodes.Constant):
            return self.inline(node.then if operands[0].bits else node.otherwise, ())
        is_empty = isinstance(node, nodes.Sweep) and not operands[-1].shape[0]
        lanes = lanes_of(node) if self._options.fused and not is_empty else None
        if lanes is not None:
            plain = Copier(b)
            plain.copies = self.copies
            results = plain.compound(node, operands)
            self.lanes[b.last_compound] = lanes
            return results
        if isinstance(node, nodes.Sweep | nodes.Map):
            carries = getattr(node, "carries", 0)
            with b.nested():
                given = inputs_like(b, operands)
                body = Copier(b)
                body.copies = dict(self.copies)
                step = body.tape(node.body)
                reverse = getattr(node, "reverse", False)
                looping = b.finish(as_loop(b, step, given[:carries], given[carries:], reverse=reverse))
            return self.inline(looping, operands)
        if isinstance(node, nodes.Loop):
            return self._loop(node.body, operands[0], operands[1:])
        return super().compound(node, operands)

    def _loop(self, body: Tape, count: Node, state: list[Node]) -> Sequence[Node]:
        b = self.b
        turns = I64.wrap(count.bits) if isinstance(count, nodes.Constant) else None
        if turns is not None and turns <= 0:
            return state
        state = [b.constant(0, I64), *state]
        with b.nested():
            inputs = inputs_like(b, state)
            outputs = self.inline(body, inputs)
            # Were it the body's own `i + 1`, that would be stored, and so hidden from index arithmetic.
            following = b.op("sub", inputs[0], -1)
            if turns and body.inputs[0] not in nodes.users_of(body):  # counting would take a launch a turn
                following = inputs[0]
            step = b.finish([*([] if turns else [b.op("lt", following, count)]), following, *outputs])
        if turns:
            return b.compound(Turns, state, [each.form for each in state], step, turns)[1:]
        return b.while_loop(b.op("lt", 0, count), step, state)[1:]


def _sink(tape: Tape, lanes: dict[Node, Shape]) -> None:
    """Let nested tapes redo the views and index arithmetic that they capture, which then need no memory."""
    skip_overwritten(tape)
    free: set[Node] = set()
    of_positions: set[Node] = set()
    for node in tape.nodes:
        is_integer_op = isinstance(node, nodes.Apply) and not node.type.is_float
        if isinstance(node, LEAVES) or (
            (is_integer_op or isinstance(node, nodes.View)) and of_positions.issuperset(node.operands)
        ):
            of_positions.add(node)
        if node in of_positions or (isinstance(node, nodes.View | nodes.Reshape) and len(node.operands) == 1):
            free.add(node)
    order = {node: position for position, node in enumerate(tape.nodes)}
    for node in tape.nodes:
        for inner in node.tapes():
            taken = dict.fromkeys(inner.captured)
            waiting = [each for each in taken if each in free]
            while waiting:
                for operand in waiting.pop().operands:
                    if operand not in taken and operand in free:
                        waiting.append(operand)
                    taken[operand] = None
            inner.nodes[:0] = sorted(free.intersection(taken), key=order.__getitem__)
            inner.captured = tuple(each for each in taken if each not in free)
            if node not in lanes:
                _sink(inner, lanes)
    tape.nodes = nodes.without_dead_nodes(tape.inputs, tape.nodes, tape.outputs).nodes


def _walks(indices: Sequence[Node], mask: Node) -> dict[int, int]:
    """By axis of a scatter's base: the axis of the stores, from the end, that its index alone walks along.

    Stores cannot meet along these, so where whole slices move, only the slices compete.
    """

    def long_axes(x: Node) -> set[int]:
        return {axis - len(x.shape) for axis, extent in enumerate(x.shape) if extent != 1}

    walks = {}
    for at, index in enumerate(indices):
        source = (
            index.operands[0]
            if isinstance(index, nodes.View) and any(axis.step for axis in index.window)
            else index
        )
        others = map(long_axes, (mask, *indices[:at], *indices[at + 1 :]))
        if (
            isinstance(source, nodes.Iota)
            and len(own := long_axes(index)) == 1
            and all(map(own.isdisjoint, others))
        ):
            (walks[at],) = own
    return walks if len(walks) < len(indices) else {}

"""Reverse mode: write a tape's work, and then walk it backwards, from the outputs' cotangents to the inputs'.

    y = sin x; z = y * x    ->    y = sin x; z = y * x; gy = gz * x; gx = gz * y + gy * cos x

A complex cotangent holds those of the two parts, so the transpose of a complex product is its conjugate's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod

from samebits.tape.derivatives import combining, kernels
from samebits.tape.derivatives.activity import Activity, is_inexact, varying_operands
from samebits.tape.derivatives.cotangents import added_at_indices, added_in_window
from samebits.tape.derivatives.elementwise import chained
from samebits.tape.derivatives.refusals import no_derivative
from samebits.tape.derivatives.sums import plus, unbroadcast, widened, zeros_like
from samebits.tape.ir import nodes
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.primitive import Derivatives
from samebits.tape.ir.rewriting import Copier

Pullback = Callable[[Derivatives], Derivatives]
Sums = dict[Node, Node]  # each active node's cotangent so far


def vjp(
    b: PartsBuilder,
    tape: Tape,
    arguments: Sequence[Node],
    wanted: Sequence[bool],
    outputs: Sequence[int] | None = None,
) -> tuple[list[Node], Pullback]:
    """Write a tape's work on these arguments. Gives its outputs, and a function that writes the way back.

    That takes a cotangent for each of the positions in `outputs`, which by default are all.
    """
    chosen = [tape.outputs[at] for at in outputs] if outputs is not None else tape.outputs
    seeds = [node for node, is_wanted in zip(tape.inputs, wanted, strict=True) if is_wanted]
    reverse = Reverse(b, Activity(tape, seeds, [each for each in chosen if is_inexact(each.type)]))

    def pullback(cotangents: Derivatives) -> Derivatives:
        sums: Sums = {}
        reverse.pull(tape, zip(chosen, cotangents, strict=True), sums)
        return [sums.get(node) for node in tape.inputs]

    return reverse.inline(tape, arguments), pullback


def transposed(b: PartsBuilder, linear: Tape, cotangents: Derivatives) -> Derivatives:
    """The transpose of a tape that is linear in its inputs."""
    zeros = [zeros_like(b, each) for each in linear.inputs]
    return vjp(b, linear, zeros, [True] * len(zeros))[1](cotangents)


class Reverse(Copier):
    b: PartsBuilder

    def __init__(self, b: PartsBuilder, activity: Activity) -> None:
        super().__init__(b)
        self.activity = activity

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if isinstance(node, nodes.Cond | nodes.Iterated) and self.activity.results_of(node):
            raise no_derivative("in reverse mode, a loop or a branch", node.span)
        return super().compound(node, operands)

    def pull(self, tape: Tape, seeds: Iterable[tuple[Node, Node | None]], sums: Sums) -> None:
        """Add to the sums of a tape's inputs and captures. It has been written, and `seeds` are outputs."""
        span = self.b.span
        for output, cotangent in seeds:
            self.add(sums, output, cotangent)
        of_results: dict[Node, list[Node | None]] = {}
        for node in reversed(tape.nodes):
            self.b.span = node.span
            if node in of_results:
                assert isinstance(node, Compound)
                self._pull_compound(node, of_results.pop(node), sums)
            elif node in sums and isinstance(node, nodes.Result):
                source = node.operands[0]
                of_results.setdefault(source, [None] * len(self.results[source]))[node.position] = sums.pop(
                    node
                )
            elif node in sums:
                self._pull_simple(node, sums.pop(node), sums)
        self.b.span = span

    def add(self, sums: Sums, node: Node, cotangent: Node | None) -> None:
        if cotangent and node in self.activity:
            sums[node] = plus(self.b, sums.get(node), cotangent)

    def _pull_simple(self, node: Node, g: Node, sums: Sums) -> None:
        b, operands, first = self.b, list(map(self.get, node.operands)), node.operands[0]
        if 0 in g.shape:
            return
        if isinstance(node, nodes.View):
            offsets = dict(zip(node.moved, operands[1:], strict=True))
            sums[first] = added_in_window(b, sums.get(first), operands[0], node.window, offsets, g)
        elif isinstance(node, nodes.Gather):
            sums[first] = added_at_indices(b, sums.get(first), operands[0], operands[1:], g)
        else:
            for at in varying_operands(node):
                if node.operands[at] in self.activity:
                    cotangent = self._cotangent(node, operands, at, g)
                    self.add(sums, node.operands[at], unbroadcast(b, cotangent, operands[at].shape))

    def _cotangent(self, node: Node, operands: list[Node], at: int, g: Node) -> Node:
        """That of the operand at this position, before it is summed over the axes that broadcast."""
        b, x, result = self.b, operands[at], self.get(node)
        match node:
            case nodes.Apply(op="cast"):
                return b.cast(g, x.type)
            case nodes.Apply(op="complex"):
                return b.parts(g)[at]
            case nodes.Apply(op="real" | "imag"):
                return b.joined(*((g, zeros_like(b, g)) if node.op == "real" else (zeros_like(b, g), g)))
            case nodes.Apply():
                return chained(b, node.op, operands, result, at, g)
            case nodes.Reshape():
                return b.reshape(g, x.shape)
            case nodes.Update():
                shape, offsets = operands[1].shape, dict(zip(node.moved, operands[2:], strict=True))
                if at:
                    return b.view(g, node.window, shape, offsets)
                return b.update(g, node.window, shape, b.constant(0, g.type), offsets)
            case nodes.Scatter():
                return self._of_scatter(node, operands, at, g)
            case nodes.Reduce():
                g = b.spread(g, node.axes, x.shape)
                return (
                    g
                    if node.op == "add"
                    else b.scaled(g, combining.weights(b, node.op, x, node.axes, result))
                )
            case nodes.MatMul():
                return product_cotangent(b, operands, at, g)
        assert isinstance(node, nodes.Check), node
        return g

    def _of_scatter(self, node: nodes.Scatter, operands: list[Node], at: int, g: Node) -> Node:
        b, (_, _, lands, *indices) = self.b, operands
        if node.op in ("min", "max"):
            base_wins, lands, share = combining.scattered_extremes(b, operands, self.get(node))
            g = b.cast(b.scaled(widened(b, g), share), g.type)
            if not at:
                return b.op("select", base_wins, g, 0)
        if not at:
            return g if node.op == "add" else b.scatter(g, indices, b.constant(0, g.type), node.op, lands)
        lands = combining.last_stores(b, operands) if node.op == "set" else lands
        return b.broadcast(b.op("select", lands, b.gather(g, indices), 0), broadcast_shape(operands[1:]))

    def _pull_compound(self, node: Compound, cotangents: Derivatives, sums: Sums) -> None:
        b, operands, results = self.b, list(map(self.get, node.operands)), self.results[node]
        sources, wanted = node.operands, [each in self.activity for each in node.operands]
        found: Derivatives | None
        if isinstance(node, nodes.Custom):
            rule = Copier(b)
            rule.copies = dict(self.copies)
            given = [each or zeros_like(b, result) for each, result in zip(cotangents, results, strict=True)]
            sources, found = node.sources, rule.inline(node.pullback, given)
        elif isinstance(node, nodes.KernelCall):
            found = kernels.vjp(b, node.launch, operands, results, cotangents, wanted)
        else:
            assert isinstance(node, nodes.PrimitiveCall), node
            wanted = [is_wanted and is_inexact(x.type) for is_wanted, x in zip(wanted, operands, strict=True)]
            found = node.primitive.vjp(b, operands, results, cotangents, wanted)
            found = self._by_transposing(node, cotangents, wanted) if found is None else found
        for source, cotangent in zip(sources, found, strict=True):
            self.add(sums, source, cotangent)

    def _by_transposing(
        self, node: nodes.PrimitiveCall, cotangents: Derivatives, wanted: Sequence[bool]
    ) -> Derivatives:
        b, operands = self.b, list(map(self.get, node.operands))
        with b.nested():
            tangents = [b.input(*x.form) if each else None for x, each in zip(operands, wanted, strict=True)]
            made = node.primitive.jvp(b, operands, self.results[node], tangents)
            if made is None:
                raise no_derivative(f"`{node.name}`", node.span)
            pairs = [(t, g) for t, g in zip(made, cotangents, strict=True) if t and g]
            linear = b.finish([t for t, _ in pairs])
        found = iter(transposed(b, linear, [g for _, g in pairs]))
        return [next(found) if each else None for each in wanted]


def product_cotangent(b: PartsBuilder, factors: Sequence[Node], at: int, g: Node) -> Node:
    """That of one factor of a matrix product. If a whole batch shares it, the batch joins the chain."""
    other = b.conjugate(factors[1 - at])
    batch = g.shape[:-2]
    if prod(factors[at].shape[:-2]) == 1 and prod(batch) != 1:
        other, g = (x if at else _swapped(b, x) for x in (other, g))
        other, g = (b.reshape(x, (prod(x.shape[:-1]), x.shape[-1])) for x in (other, g))
        made = b.matmul(_swapped(b, other), g) if at else b.matmul(_swapped(b, g), other)
        return b.reshape(made, factors[at].shape)
    return b.matmul(_swapped(b, other), g) if at else b.matmul(g, _swapped(b, other))


def _swapped(b: PartsBuilder, x: Node) -> Node:
    rank = len(x.shape)
    return b.transpose(x, [*range(rank - 2), rank - 1, rank - 2])

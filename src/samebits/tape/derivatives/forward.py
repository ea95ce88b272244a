"""Forward mode: write a tape again, with a tangent beside each active value.

    y = sin x; z = y * x    ->    y = sin x; dy = dx * cos x; z = y * x; dz = dy * x + dx * y

A loop carries the tangents as more state, so nothing is saved.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from samebits.tape.derivatives import combining, reverse
from samebits.tape.derivatives.activity import Activity, is_inexact, outputs_of, state_of, varying_operands
from samebits.tape.derivatives.elementwise import chained
from samebits.tape.derivatives.kernels import launches
from samebits.tape.derivatives.refusals import no_derivative
from samebits.tape.derivatives.sums import plus, widened, zeros_like
from samebits.tape.derivatives.ties import TieChecker, Ties
from samebits.tape.ir import nodes
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.primitive import Derivatives
from samebits.tape.ir.rewriting import Copier


def jvp(
    b: PartsBuilder, tape: Tape, arguments: Sequence[Node], tangents: Derivatives
) -> tuple[list[Node], Derivatives]:
    """Write a tape's work on these arguments. Gives its outputs, and their tangents."""
    seeds = {node: tangent for node, tangent in zip(tape.inputs, tangents, strict=True) if tangent}
    forward = _Forward(b, Activity(tape, seeds, [each for each in tape.outputs if is_inexact(each.type)]))
    forward.tangents.update(seeds)
    return forward.inline(tape, arguments), [forward.tangents.get(output) for output in tape.outputs]


class _Forward(TieChecker):
    def __init__(self, b: PartsBuilder, activity: Activity) -> None:
        super().__init__(b, Ties(activity))
        self._activity = activity
        self.tangents: dict[Node, Node | None] = {}
        self._of_results: dict[Node, dict[int, Node | None]] = {}

    def _dense(self, node: Node) -> Node:
        return self.tangents.get(node) or zeros_like(self.b, self.get(node))

    def run(self, listed: Sequence[Node]) -> None:
        for node in listed:
            super().run([node])
            if isinstance(node, nodes.Result) and node in self._activity:
                self.tangents[node] = self._of_results[node.operands[0]][node.position]

    def simple(self, node: Node, operands: list[Node]) -> Node:
        copy = super().simple(node, operands)
        if node in self._activity:
            given = {at: t for at in varying_operands(node) if (t := self.tangents.get(node.operands[at]))}
            if given:
                self.tangents[node] = self.b.broadcast(self._tangent(node, operands, copy, given), copy.shape)
        return copy

    def _tangent(self, node: Node, operands: list[Node], result: Node, given: dict[int, Node]) -> Node:
        b = self.b
        match node:
            case nodes.Check():
                return given[0]
            case nodes.Apply(op="cast" | "complex" | "real" | "imag" | "select"):
                pass
            case nodes.Apply():
                terms = [chained(b, node.op, operands, result, at, t) for at, t in given.items()]
                return reduce(partial(plus, b), terms)
            case nodes.MatMul():
                terms = [b.matmul(*((operands[0], t) if at else (t, operands[1]))) for at, t in given.items()]
                return reduce(partial(plus, b), terms)
            case nodes.Reduce(op="mul" | "min" | "max"):
                weights = combining.weights(b, node.op, operands[0], node.axes, result)
                return b.reduce("add", b.scaled(given[0], weights), node.axes)
            case nodes.Scatter(op="min" | "max"):
                base_wins, wins, share = combining.scattered_extremes(b, operands, result)
                base, value = (widened(b, self._dense(each)) for each in node.operands[:2])
                total = b.scatter(b.op("select", base_wins, base, 0), operands[3:], value, "add", wins)
                return b.cast(b.scaled(total, share), node.type)
        linear = varying_operands(node)
        return super().simple(
            node,
            [self._dense(each) if at in linear else operands[at] for at, each in enumerate(node.operands)],
        )

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        active = self._activity.results_of(node)
        if not active:
            plain = Copier(self.b)
            plain.copies = self.copies
            return plain.compound(node, operands)
        results: Sequence[Node]
        tangents: Derivatives
        if isinstance(node, nodes.Cond):
            made = self.b.cond(operands[0], *(self._side(side, active) for side in node.tapes()))
            results, tangents = made[: len(node.results)], made[len(node.results) :]
        elif isinstance(node, nodes.Iterated):
            results, tangents, active = self._iterated(node, operands)
        else:
            results = super().compound(node, operands)
            found = self._by_rule(node, operands, results)
            tangents = [found[at] for at in active]
        self._of_results[node] = dict(zip(active, tangents, strict=True))
        return results

    def _by_rule(self, node: Compound, operands: list[Node], results: Sequence[Node]) -> Derivatives:
        b, tangents = self.b, [self.tangents.get(operand) for operand in node.operands]
        if not any(tangents):
            return [None] * len(results)
        if isinstance(node, nodes.Custom):
            given = tangents[len(results) :][: len(node.pullback.outputs)]
            return reverse.transposed(b, self.tape(node.pullback), given)
        if isinstance(node, nodes.KernelCall):
            return launches.jvp(b, node.launch, operands, results, tangents)
        assert isinstance(node, nodes.PrimitiveCall), node
        found = node.primitive.jvp(b, operands, results, tangents)
        if found is None:
            raise no_derivative(f"`{node.name}`", node.span)
        return found

    def _side(self, side: Tape, active: Sequence[int]) -> Tape:
        with self.b.nested():
            return self.b.finish([*self.inline(side, ()), *(self._dense(side.outputs[at]) for at in active)])

    def _iterated(
        self, node: nodes.Iterated, operands: list[Node]
    ) -> tuple[list[Node], list[Node], list[int]]:
        """The state's tangents follow the state, and those of the slices follow the slices."""
        b, body, carries = self.b, node.body, len(state_of(node))
        counter = body.inputs[: isinstance(node, nodes.Loop)]
        heads = int(isinstance(node, nodes.Loop | nodes.While))
        inputs, outputs = body.inputs[len(counter) :], outputs_of(node)
        taken = self._activity.among(inputs)
        given = [at for at in taken if at < carries]
        given += [at for at in self._activity.results_of(node) if at >= carries]

        def layout(count: int, active: Sequence[int]) -> list[tuple[int, bool]]:
            """Each position, with whether its tangent is meant."""
            both = [*((at, False) for at in range(count)), *((at, True) for at in active)]
            return sorted(both, key=lambda each: each[0] >= carries)

        def chosen(listed: Sequence[Node], active: Sequence[int]) -> list[Node]:
            places = layout(len(listed), active)
            return [(self._dense if is_tangent else self.get)(listed[at]) for at, is_tangent in places]

        arguments = chosen(node.operands[heads:], taken)
        with b.nested():
            self.copies.update(zip(counter, self.inputs(counter), strict=True))
            for at, is_tangent in layout(len(inputs), taken):
                (self.tangents if is_tangent else self.copies)[inputs[at]] = self.inputs([inputs[at]])[0]
            self.run(body.nodes)
            go = body.outputs[: isinstance(node, nodes.While)]
            step = b.finish([*map(self.get, go), *chosen(outputs, given)])
        if isinstance(node, nodes.Sweep):
            state = carries + sum(at < carries for at in taken)
            made = b.sweep(step, arguments[:state], arguments[state:], node.reverse)
        elif isinstance(node, nodes.Map):
            made = b.map(step, arguments)
        else:
            made = (b.loop if counter else b.while_loop)(operands[0], step, arguments)
        found = dict(zip(layout(len(outputs), given), made, strict=True))
        return [found[at, False] for at in range(len(outputs))], [found[at, True] for at in given], given

"""Reverse mode: write a tape's work, and then walk it backwards, from the outputs' cotangents to the inputs'.

    y = sin x; z = y * x    ->    y = sin x; z = y * x; gy = gz * x; gx = gz * y + gy * cos x

A complex cotangent holds those of the two parts, so the transpose of a complex product is its conjugate's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress

from samebits.tape.derivatives import combining
from samebits.tape.derivatives.activity import Activity, is_inexact, outputs_of, state_of, varying_operands
from samebits.tape.derivatives.checkpoints import ReversedLoop
from samebits.tape.derivatives.cotangents import CotangentSums
from samebits.tape.derivatives.elementwise import chained
from samebits.tape.derivatives.estimates import bytes_of, turns_of
from samebits.tape.derivatives.kernels import launches
from samebits.tape.derivatives.normalizing import normalized
from samebits.tape.derivatives.products import product_cotangent
from samebits.tape.derivatives.refusals import no_derivative
from samebits.tape.derivatives.residuals import Residuals
from samebits.tape.derivatives.sums import summed, unbroadcast, widened, zeros_like
from samebits.tape.derivatives.ties import TieChecker, Ties
from samebits.tape.ir import nodes
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Compound, Node, Tape
from samebits.tape.ir.primitive import Derivatives
from samebits.tape.ir.rewriting import Copier, inputs_like

Pullback = Callable[[Derivatives], Derivatives]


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

    def chosen(tape: Tape) -> list[Node]:
        return list(tape.outputs) if outputs is None else [tape.outputs[at] for at in outputs]

    def activity_of(tape: Tape) -> Activity:
        return Activity(tape, compress(tape.inputs, wanted), (x for x in chosen(tape) if is_inexact(x.type)))

    plain = normalized(b, tape, activity := activity_of(tape))
    reverse = _Reverse(b, activity if plain is tape else activity_of(plain))

    def pullback(cotangents: Derivatives) -> Derivatives:
        reverse.pull(plain, zip(chosen(plain), cotangents, strict=True), sums := CotangentSums(b))
        return list(map(sums.pop, plain.inputs))

    return reverse.inline(plain, arguments), pullback


def transposed(b: PartsBuilder, linear: Tape, cotangents: Derivatives) -> Derivatives:
    """The transpose of a tape that is linear in its inputs."""
    zeros = [zeros_like(b, each) for each in linear.inputs]
    return vjp(b, linear, zeros, [True] * len(zeros))[1](cotangents)


class _Reverse(TieChecker):
    def __init__(self, b: PartsBuilder, activity: Activity) -> None:
        super().__init__(b, Ties(activity))
        self.activity = activity
        self._backward_passes: dict[Node, Callable[[Derivatives, CotangentSums], None]] = {}
        self._loop_variant: set[Node] = set()  # what follows from the state of a loop that is open
        self._open_loops = 0

    # Forwards

    def _apart(self) -> Copier:
        """For writing a nested tape as it is. It checks ties, since a way back keeps no checks."""
        copier = TieChecker(self.b, self.ties)
        copier.copies = dict(self.copies)
        return copier

    def run(self, listed: Sequence[Node]) -> None:
        for node in listed:
            super().run([node])
            if not self._loop_variant.isdisjoint(node.uses()):
                self._loop_variant.add(node)

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if not node.tapes():
            return super().compound(node, operands)
        if isinstance(node, nodes.Cond) and self.activity.results_of(node):
            return self._branch(node, operands[0])
        if isinstance(node, nodes.Loop | nodes.While) and self.activity.results_of(node):
            return self._loop(node, operands)
        return self._apart().compound(node, operands)

    def _active_captures(self, node: Compound) -> list[Node]:
        captured = dict.fromkeys(each for tape in node.tapes() for each in tape.captured)
        return [each for each in captured if each in self.activity]

    def _joint_body(
        self, node: Compound, body: Tape, seeded: Sequence[Node], carried: Sequence[Node]
    ) -> Residuals:
        """The way back takes the cotangents of the `seeded` outputs, and gives those of the `carried` inputs.

        It also takes and gives the sums of the node's active captures.
        """
        b, captured, is_loop = self.b, self._active_captures(node), isinstance(node, nodes.Iterated)
        with b.nested():
            inputs = self.inputs(body.inputs)
            outputs = self.inline(body, inputs)
            cotangents, sums = inputs_like(b, list(map(self.get, (*seeded, *captured)))), CotangentSums(b)
            sums.totals.update(zip(captured, cotangents[len(seeded) :], strict=True))
            self.pull(body, zip(seeded, cotangents, strict=False), sums)
            found = [sums.pop(each) or zeros_like(b, self.get(each)) for each in (*carried, *captured)]
            joint = b.finish([*outputs, *found])
        loop_variant = {self.get(each) for each in body.captured if each in self._loop_variant}
        costs = {each: bytes_of([each]) // turns_of(node) for each in joint.captured if each in loop_variant}
        state = inputs[isinstance(node, nodes.Loop) :]
        return Residuals(joint, state, cotangents, len(found), costs, is_repeated=is_loop)

    def _cotangents_for(
        self, node: Compound, results: Sequence[int], given: Derivatives, sums: CotangentSums
    ) -> list[Node]:
        """What the way back takes."""
        b = self.b
        own = [given[at] or zeros_like(b, self.results[node][at]) for at in results]
        return [
            *own,
            *(sums.totals.get(x) or zeros_like(b, self.get(x)) for x in self._active_captures(node)),
        ]

    def _loop(self, node: nodes.Loop | nodes.While, operands: list[Node]) -> list[Node]:
        state, plain = state_of(node), self._apart()
        active = self.activity.among(state)
        self._loop_variant.update(state)
        self._open_loops += 1
        residuals = self._joint_body(
            node, node.body, [outputs_of(node)[at] for at in active], [state[at] for at in active]
        )
        self._open_loops -= 1
        head = (None, integer_of(operands[0])) if isinstance(node, nodes.Loop) else (operands[0], None)
        loop = ReversedLoop(self.b, residuals, partial(plain.inline, node.body), *head)

        def way_back(given: Derivatives, sums: CotangentSums) -> None:
            found = loop.backward(self._cotangents_for(node, active, given, sums))
            for captured, total in zip(self._active_captures(node), found[len(active) :], strict=True):
                sums.set(captured, total)
            for at, cotangent in zip(active, found, strict=False):
                self.add(sums, node.operands[1 + at], cotangent)

        self._backward_passes[node] = way_back
        return loop.forward(operands[1:], is_inner=bool(self._open_loops))

    def _branch(self, node: nodes.Cond, condition: Node) -> list[Node]:
        """It gives the residuals of both sides as further results. Those of the other side are blank."""
        b, active, count = self.b, self.activity.results_of(node), len(node.results)
        sides = [
            self._joint_body(node, side, [side.outputs[at] for at in active], ()) for side in node.tapes()
        ]
        tapes = []
        for side in sides:
            with b.nested():
                outputs, residuals = side.forward(b, ())
                for each in sides:
                    blanks = (b.make(nodes.Blank, *form, (), 0) for form in each.forms)
                    outputs += residuals if each is side else blanks
                tapes.append(b.finish(outputs))
        made = b.cond(condition, *tapes)
        saved = made[count : count + len(sides[0].saved)], made[count + len(sides[0].saved) :]

        def way_back(given: Derivatives, sums: CotangentSums) -> None:
            cotangents, tapes = self._cotangents_for(node, active, given, sums), []
            for side, residuals in zip(sides, saved, strict=True):
                with b.nested():
                    tapes.append(b.finish(side.backward(b, (), residuals, cotangents)))
            for captured, total in zip(self._active_captures(node), b.cond(condition, *tapes), strict=True):
                sums.set(captured, total)

        self._backward_passes[node] = way_back
        return made[:count]

    # Backwards

    def pull(self, tape: Tape, seeds: Iterable[tuple[Node, Node | None]], sums: CotangentSums) -> None:
        """Add to the sums of a tape's inputs and captures. It has been written, and `seeds` are outputs."""
        span = self.b.span
        for output, cotangent in seeds:
            self.add(sums, output, cotangent)
        of_results: dict[Node, list[Node | None]] = {}
        for node in reversed(tape.nodes):
            self.b.span = node.span
            if node in self._backward_passes and node in of_results:
                self._backward_passes[node](of_results.pop(node), sums)
            elif isinstance(node, nodes.Map) and node in of_results:
                self._pull_map(node, of_results.pop(node), sums)
            elif isinstance(node, Compound) and node in of_results:
                self._pull_by_rule(node, of_results.pop(node), sums)
            elif node in sums and isinstance(node, nodes.Result):
                source = node.operands[0]
                of_results.setdefault(source, [None] * len(self.results[source]))[node.position] = sums.pop(
                    node
                )
            elif cotangent := sums.pop(node):
                self._pull_simple(node, cotangent, sums)
        self.b.span = span

    def add(self, sums: CotangentSums, node: Node, cotangent: Node | None) -> None:
        if cotangent and node in self.activity:
            sums.add(node, cotangent)

    def _pull_simple(self, node: Node, g: Node, sums: CotangentSums) -> None:
        b, operands, first = self.b, list(map(self.get, node.operands)), node.operands[0]
        if 0 in g.shape:
            return
        if isinstance(node, nodes.View):
            offsets = dict(zip(node.moved, operands[1:], strict=True))
            sums.add_in_window(first, operands[0], node.window, offsets, g)
        elif isinstance(node, nodes.Gather):
            sums.add_at_indices(first, operands[0], operands[1:], g)
        else:
            for at in reversed(varying_operands(node)):  # a store's value is read before it is cleared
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
                return product_cotangent(b, operands, at, g, is_masked=self.activity.is_masked(node))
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

    def _pull_map(self, node: nodes.Map, cotangents: Derivatives, sums: CotangentSums) -> None:
        """Each lane does its work again, and then goes back. What they share gets the sum over the lanes."""
        b, body, given = self.b, node.body, [each for each in cotangents if each]
        sources = [
            *(body.inputs[at] for at in self.activity.among(body.inputs)),
            *self._active_captures(node),
        ]
        with b.nested():
            self.inline(body, self.inputs(body.inputs))
            seeds = [
                (y, b.input(g.type, g.shape[1:])) for y, g in zip(body.outputs, cotangents, strict=True) if g
            ]
            self.pull(body, seeds, own := CotangentSums(b))
            found = {source: total for source in sources if (total := own.pop(source))}
            lane = b.finish(list(found.values()))
        for source, stacked in zip(found, b.map(lane, [*map(self.get, node.operands), *given]), strict=True):
            if source in body.inputs:
                self.add(sums, node.operands[body.inputs.index(source)], stacked)
            else:
                self.add(sums, source, summed(b, stacked, [0]))

    def _pull_by_rule(self, node: Compound, cotangents: Derivatives, sums: CotangentSums) -> None:
        b, operands, results = self.b, list(map(self.get, node.operands)), self.results[node]
        sources, wanted = node.operands, [each in self.activity for each in node.operands]
        found: Derivatives | None
        if isinstance(node, nodes.Custom):
            given = [each or zeros_like(b, result) for each, result in zip(cotangents, results, strict=True)]
            sources = node.sources[: len(node.pullback.outputs)]
            found = self._apart().inline(node.pullback, given)
        elif isinstance(node, nodes.KernelCall):
            found = launches.vjp(b, node.launch, operands, results, cotangents, wanted)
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

"""Replace each loop that is best run as one kernel by a `Nest`, and note how every loop runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from samebits.backends.capabilities import Capabilities
from samebits.ir.types import I64
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Compound, Nest, Node, Sharing, Tape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.nests.costs import CostModel, obstacle_in
from samebits.tape.nests.lockstep import prepare_ensembles
from samebits.tape.nests.rewriting import Remarks, rewrite_loops
from samebits.tape.nests.time_slicing import slice_long_loops


def form_nests(tape: Tape, scalars: Sequence[int], device: Capabilities, remarks: Remarks) -> Tape:
    """The inputs at the positions `scalars` are passed by value."""
    if not any(isinstance(node, nodes.Loop | nodes.While) for node in nodes.walk(tape)):
        return tape
    tape = rewrite_loops(prepare_ensembles(tape, device.execution), device.execution, remarks)
    model = CostModel(tape, device)
    if device.has_watchdog:
        tape, apart = slice_long_loops(tape, model, remarks)
        model = CostModel(tape, device, apart)
    former = _Former(model, [tape.inputs[position] for position in scalars], remarks)
    return former.b.finish(former.inline(tape, former.inputs(tape.inputs)))


class _Former(Copier):
    def __init__(self, model: CostModel, parameters: Sequence[Node], remarks: Remarks) -> None:
        super().__init__(Builder())
        self._model, self._parameters, self._remarks = model, parameters, remarks

    def compound(self, node: Compound, operands: list[Node]) -> Sequence[Node]:
        if isinstance(node, nodes.Loop | nodes.While):
            _, sharing, is_lanes = self._model.best(node)
            if sharing:
                self._remark_on(node, sharing)
                return self._nest(node, sharing)
            why = obstacle_in(node) or "its steps are large"
            how = (
                "one kernel, with its arrays in registers" if is_lanes else f"a loop of kernels, since {why}"
            )
            self._remarks.setdefault(node.span, f"kept as {how}")
            if not is_lanes:
                return super().compound(node, operands)
        elif isinstance(node, nodes.Cond):
            return super().compound(node, operands)
        plain = Copier(self.b)
        plain.copies = self.copies
        return plain.compound(node, operands)

    def _remark_on(self, outer: Node, sharing: Sharing) -> None:
        for loop in nodes.within(outer):
            if isinstance(loop, nodes.Iterated):
                is_parallel = loop in sharing.parallel or loop in sharing.shared
                why = self._model.why_serial(loop) or "threads would gain nothing"
                how = "in parallel" if is_parallel else f"in order, since {why}"
                self._remarks.setdefault(loop.span, f"kept{' as one kernel' * (loop is outer)}, {how}")

    def _nest(self, loop: nodes.Iterated, sharing: Sharing) -> Sequence[Node]:
        """The loop keeps its nodes. Its arrays of state come in through new inputs, which it overwrites."""
        count, *state = loop.operands
        arrays = [at for at, each in enumerate(state) if each.shape and 0 not in each.shape]
        fresh = {at: nodes.Input(*state[at].form, (), "") for at in arrays}
        own = replace(loop, operands=(count, *(fresh.get(at, each) for at, each in enumerate(state))))
        order = [*arrays, *(at for at, each in enumerate(state) if not each.shape)]
        results = [nodes.Result(*loop.results[at], (own,), at) for at in order]
        redone, given = _closure([used for used in own.uses() if used not in fresh.values()])
        parameters = {node: self._parameters.index(node) for node in given if node in self._parameters}
        given = [node for node in given if node not in parameters]
        work = Tape((*fresh.values(), *given), [*redone, own, *results], tuple(results))
        sharing = sharing._replace(
            parallel=tuple(own if each is loop else each for each in sharing.parallel),
            shared=frozenset(own if each is loop else each for each in sharing.shared),
        )
        operands = [self.get(each) for each in (*(state[at] for at in arrays), *given)]
        forms = [result.form._replace(shape=self.shape(result.shape)) for result in results]
        made = dict(
            zip(order, self.b.compound(Nest, operands, forms, work, parameters, sharing), strict=True)
        )
        return [made.get(at) or self.get(each) for at, each in enumerate(state)]


def _closure(used: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The constants and integer arithmetic that a nest does itself, and what else it then needs."""
    redone, given, waiting = set[Node](), dict[Node, None](), list(used)
    while waiting:
        if (node := waiting.pop()) in redone or node in given:
            continue
        is_integer = node.form == (I64, ())
        is_arithmetic = isinstance(node, nodes.Apply) and all(
            each.form == (I64, ()) for each in node.operands
        )
        if isinstance(node, nodes.LEAVES) or (is_integer and is_arithmetic):
            redone.add(node)
            waiting += node.operands
        else:
            given[node] = None
        waiting += symbolic.nodes_in([*node.shape, integer_of(node) if is_integer else 0])
    return sorted(redone, key=lambda node: node.serial), list(given)

"""Move early work out of the bodies of loops and maps, so that a split of the tape finds it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from samebits.ir.types import F32, F64
from samebits.tape.circuits.tables import stacked
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.rewriting import Copier, inline, inputs_like, split

_MOST_SCALARS = 32


def split_through_bodies(tape: Tape, early: Sequence[int]) -> tuple[Tape, Tape]:
    """As `rewriting.split`. A `vmap` becomes two, if some of a lane's work needs only early values."""
    ready = {tape.inputs[position] for position in early}
    for node in tape.nodes:
        if ready.issuperset(node.uses()):
            ready.add(node)
    if mixed := {node for node in tape.nodes if isinstance(node, nodes.Iterated)} - ready:
        hoister = _Hoister(ready, mixed)
        tape = hoister.b.finish(hoister.inline(tape, inputs_like(hoister.b, tape.inputs)))
    return split(tape, early)


def with_packed_scalars(first: Tape, rest: Tape, early: Sequence[int]) -> tuple[Tape, Tape]:
    """The same split, in which many scalars of one type are handed over as a vector.

    A mechanism's hundreds of rate constants would otherwise each be an argument of every kernel.
    """
    used, count = nodes.users_of(rest), len(rest.inputs) - len(first.outputs)
    # For each of the second tape's early inputs, the first one's node.
    given = dict(
        zip(
            (*(rest.inputs[at] for at in early), *rest.inputs[count:]),
            (*first.inputs, *first.outputs),
            strict=True,
        )
    )
    groups = [[node for node in given if node in used and node.form == (type_, ())] for type_ in (F32, F64)]
    if not (groups := [group for group in groups if len(group) > _MOST_SCALARS]):
        return first, rest
    packed = {node for group in groups for node in group}
    kept = [node for node in rest.inputs[count:] if node not in packed]

    before = Copier(Builder())
    before.inline(first, before.inputs(first.inputs))
    vectors = [stacked(before.b, [before.get(given[node]) for node in group]) for group in groups]
    after, inputs = Copier(Builder()), [*rest.inputs[:count], *kept]
    after.copies.update(zip(inputs, after.inputs(inputs), strict=True))
    for group, vector in zip(groups, after.inputs(vectors), strict=True):
        after.copies.update((node, after.b.index(vector, at)) for at, node in enumerate(group))
    after.run(rest.nodes)
    handed = [*(before.get(given[node]) for node in kept), *vectors]
    return before.b.finish(handed), after.b.finish(list(map(after.get, rest.outputs)))


class _Hoister(Copier):
    def __init__(self, ready: set[Node], mixed: set[nodes.Iterated]) -> None:
        super().__init__(Builder())
        self._ready, self._mixed = ready, mixed

    def compound(self, node: nodes.Compound, operands: list[Node]) -> Sequence[Node]:
        if not isinstance(node, nodes.Iterated) or node not in self._mixed:
            return super().compound(node, operands)
        b, body, own = self.b, node.body, len(node.body.inputs)
        outer = [each for each in body.captured if not isinstance(each, nodes.Constant | nodes.Iota)]
        if any(each.lengths or isinstance(each, nodes.Capacity) for each in (*body.inputs, *outer)):
            return super().compound(node, operands)  # no input can have a run-time length
        constants = [each for each in body.captured if each not in outer]
        closed = Tape((*body.inputs, *outer), [*constants, *body.nodes], body.outputs)
        early = [own + position for position, each in enumerate(outer) if each in self._ready]
        first, rest = split_through_bodies(closed, early)
        if not isinstance(node, nodes.Map) and any(map(nodes.may_fault, first.nodes)):
            return super().compound(node, operands)  # the loop may never run

        shared = [self.get(each) for each in outer]
        shared += inline(b, first, [shared[position - own] for position in early])
        early += range(len(closed.inputs), len(rest.inputs))
        lanes = [
            k for k, each in enumerate(node.operands) if isinstance(node, nodes.Map) and each in self._ready
        ]
        per_lane: tuple[Node, ...] = ()
        if lanes:
            second, rest = split_through_bodies(rest, [*lanes, *early])
            per_lane = second.outputs
            with b.nested():
                given = inputs_like(b, second.inputs[: len(lanes)]) + [shared[k - own] for k in early]
                lane = b.finish(inline(b, second, given))
            operands = [*operands, *b.map(lane, [operands[k] for k in lanes])]
        with b.nested():
            body = b.finish(
                inline(b, rest, [*inputs_like(b, body.inputs), *shared, *inputs_like(b, per_lane)])
            )
        return Copier(b).compound(replace(node, body=body), operands)

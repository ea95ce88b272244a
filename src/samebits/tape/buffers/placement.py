"""Bufferisation: give each stored node a place in memory, and list the kernels with their control flow.

It needs a tape's groups of tasks. Outputs are computed straight into the results or the arguments, and a
loop's state stays where it lies. `overwriting.py` places the stores, and `places.py` makes the copies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import lcm, prod

from samebits.tape.buffers.liveness import Liveness
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.buffers.overwriting import FEW_ELEMENTS, Overwriting
from samebits.tape.buffers.places import taken_over
from samebits.tape.buffers.schedule import Choice, Repetition, Schedule, UnfusedKernels
from samebits.tape.fusion.grouping import Group
from samebits.tape.fusion.lowering import Lowering
from samebits.tape.fusion.tasks import TaskKind, results_of
from samebits.tape.fusion.terms import index_of
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Tape, Turns

_LONGEST_ROUND = 6  # turns, each of which is planned

# Plans a nested tape, as `compiler.plan` does: its arguments, its outputs' homes, and its turns.
Planner = Callable[[Tape, dict[Node, Place], Sequence[Place], int], "Placement"]


class Placement(Overwriting):
    """`given` places the tape's inputs and what it captures, and each output must end in its home."""

    def __init__(
        self,
        schedule: Schedule,
        tape: Tape,
        lowering: Lowering,
        groups: Sequence[Group],
        given: dict[Node, Place],
        homes: Sequence[Place],
        plan: Planner,
        state: Sequence[Node],
    ) -> None:
        self._plan, self._results, users = plan, results_of(tape), nodes.users_of(tape)
        self._next_update = {
            node.operands[0]: node
            for node in tape.nodes
            if isinstance(node, nodes.Update) and users[node.operands[0]] == 1
        }
        pairs = list(zip(tape.outputs, homes, strict=True))
        super().__init__(schedule, lowering, Liveness(groups, tape.outputs), given, pairs, state)
        for time, group in reversed(list(enumerate(groups))):
            self._lend_homes(group, time)
        for self._time, group in enumerate(groups):
            self._group(group)
        self._go_home(pairs)

    def _lend_homes(self, group: Group, time: int) -> None:
        """An array that is last read, element for element, to compute an output may wait in its home."""
        for task in group.tasks:
            if task.kind is TaskKind.COMPUTE and task.node in self._hints and task.domain:
                loads, own = group.loads(), set(map(index_of, task.roots))
                others = {load.data for load in loads if load.args not in own} | {
                    n for t in group.tasks for n in t.wholly
                }
                for source in (load.data for load in loads):
                    is_alike = (source.type, source.shape) == (task.node.type, task.node.shape)
                    is_free = (
                        source not in self._places and source not in self._hints and source not in others
                    )
                    if is_alike and is_free and self._live.needed(source, time) is None:
                        self._hint(source, self._hints[task.node])
                        break

    def _group(self, group: Group) -> None:
        first = group.tasks[0]
        if first.kind is TaskKind.COMPOUND:
            self._compound(first.node)
        elif first.kind is TaskKind.PRIMITIVE and len(group.tasks) == 1:
            self._call(first, [self._settle(first.node, self._empty_place(first.node, contiguous=True))])
        elif first.kind is TaskKind.REDUCE:
            self._settle(first.node, self._empty_place(first.node))
            self.items.append(self._schedule.reduction(first, self._places))
        elif first.kind is not TaskKind.ALIAS or not self._alias(first.node):
            self._kernel(group)

    def _alias(self, node: Node) -> bool:
        source = self._places[node.operands[0]]
        place = (
            source.through(node.window, node.shape)
            if isinstance(node, nodes.View)
            else source.reshaped(node.shape)
        )
        return bool(place and self._settle(node, place))

    # Calls and control flow

    def _compound(self, node: Node) -> None:
        assert isinstance(node, nodes.Compound)
        used, taken = self._results[node], taken_over(node)
        results = [used.get(position) or Node(*form, ()) for position, form in enumerate(node.results)]
        places = []
        for position, result in enumerate(results):
            if position < len(taken):
                places.append(self._take_over(taken[position], result, node))
            else:
                place = self._empty_place(result, contiguous=isinstance(node, nodes.Unfused))
                if isinstance(node, nodes.Cond) and place != self._hints.get(result):
                    place = self._passed_on(node, position, places) or place
                places.append(place)
            self._settle(result, places[-1])
        schedule, touched = self._schedule, [place.allocation for place in places]
        if isinstance(node, nodes.Unfused):
            changed = dict(zip(node.overwrites, places, strict=False))
            operands = [
                changed.get(position) or self._in_memory(each) for position, each in enumerate(node.operands)
            ]
            schedule.touch([*touched, *(place.allocation for place in operands)])
            self.items.append(UnfusedKernels(node, operands, places))
            return

        if isinstance(node, nodes.Cond):
            flag = self._as_flag(node.operands[0], self._in_memory(node.operands[0]))
            schedule.touch([flag.allocation])
            then, otherwise = (self._nested(side, [], places, touched).items for side in node.tapes())
            self.items.append(Choice(flag, then, otherwise))
        elif isinstance(node, Turns):
            self._turns(node, places, touched)
        else:
            assert isinstance(node, nodes.While)
            flag = self._take_over(node.operands[0], Node(node.operands[0].type, (), ()), node)
            flag = self._as_flag(node.operands[0], flag)
            self.items.append(
                Repetition(flag, self._nested(node.body, places, [flag, *places], touched).items)
            )
        schedule.touch(touched)

    def _nested(
        self, tape: Tape, inputs: list[Place], homes: list[Place], touched: list[Allocation], turns: int = 0
    ) -> Placement:
        """Adds to `touched` the allocations that must last as long as the construct runs."""
        given = {each: self._places[each] for each in tape.captured} | dict(
            zip(tape.inputs, inputs, strict=True)
        )
        touched.extend(place.allocation for place in (*given.values(), *homes))
        self._schedule.touch(touched)
        return self._plan(tape, given, homes, turns)

    def _turns(self, node: Turns, state: list[Place], touched: list[Allocation]) -> None:
        """Where a turn would copy its state, the state moves round a ring of places instead.

        An array that is handed to another variable stays where it lies, and one that a turn cannot compute
        in place goes to a spare place. The turns come in rounds, after which all is back at home.
        """

        def turn(places: list[Place], homes: list[Place]) -> Placement:
            return self._nested(node.body, places, homes, touched, node.turns)

        plain, own = turn(state, state), len(state)
        rings = [
            ring
            for ring in _handed_on(node.body)
            if prod(state[ring[0]].shape) > FEW_ELEMENTS
            and (len(ring) > 1 or state[ring[0]].allocation in plain.copied_into)
        ]
        places, copied = list(state), plain.copied_into
        if any(len(ring) > 1 for ring in rings):
            copied = turn(state, _rotated(state, rings)).copied_into
        for ring in rings:
            if (last := state[ring[-1]]).allocation in copied:
                ring.append(len(places))
                places.append(Place.new(last.allocation.type, last.shape))
        period = lcm(*map(len, rings))
        rounds = (node.turns - 1) // period if 1 < period <= _LONGEST_ROUND else 0
        self.items.append(Repetition(node.turns - period * rounds, plain.items))
        if rounds:
            items = []
            for _ in range(period):
                items += turn(places[:own], (places := _rotated(places, rings))[:own]).items
            self.items.append(Repetition(rounds, items))

    def _passed_on(self, node: nodes.Cond, position: int, taken: list[Place]) -> Place | None:
        """The place of an array that a side gives back, perhaps after stores, if nothing else needs it."""
        used = [self._places[each].allocation for each in {*node.then.captured, *node.otherwise.captured}]
        used += [place.allocation for place in (*taken, self._places.get(node.operands[0])) if place]
        for side in node.tapes():
            source = side.outputs[position]
            while isinstance(source, nodes.Update | nodes.Scatter) and source not in side.captured:
                source = source.operands[0]
            place = self._may_change(source) if source in side.captured else None
            if (
                place
                and used.count(place.allocation) == 1
                and not self._live.residents(place.allocation, self._time)
            ):
                return place
        return None

    def _as_flag(self, node: Node, place: Place) -> Place:
        """A routine tests its flags at fixed addresses, so they must lie among the temporaries."""
        return self._copy_of(node) if place.allocation in self._schedule.given else place

    def _take_over(self, operand: Node, result: Node, node: Node) -> Place:
        """A place with the operand's elements, which the node is free to change."""
        place, contiguous = (
            self._may_change(operand),
            isinstance(node, nodes.PrimitiveCall | nodes.KernelCall),
        )
        if place and (place.is_contiguous or not contiguous):
            used = [self._places[each].allocation for each in node.uses() if each in self._places]
            if used.count(place.allocation) == 1 and not self._live.residents(place.allocation, self._time):
                return place
        return self._copy_of(operand, self._empty_place(result, contiguous=contiguous))


def _handed_on(body: Tape) -> list[list[int]]:
    """Positions in the state. The first of each list is computed, and each hands its array to the next."""
    takers = {
        body.inputs.index(output): at
        for at, output in enumerate(body.outputs)
        if output in body.inputs and body.outputs.count(output) == 1
    }
    chains = [[at] for at in range(len(body.outputs)) if at not in takers.values()]
    for chain in chains:
        while chain[-1] in takers:
            chain.append(takers[chain[-1]])
    return chains


def _rotated(places: Sequence[Place], rings: Sequence[Sequence[int]]) -> list[Place]:
    """Each position of a ring gets the place of the one before it."""
    sources = {at: ring[step - 1] for ring in rings for step, at in enumerate(ring)}
    return [places[sources.get(at, at)] for at in range(len(places))]

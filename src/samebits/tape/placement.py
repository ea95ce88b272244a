"""Give each stored node a place, and list the launches.

A store changes its base where it lies unless the old elements are still needed; a node that is to end in an
argument or a result is written there at once if nothing is in the way.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from samebits.tape import nodes, regions
from samebits.tape.expansion import Turns
from samebits.tape.grouping import Group, Grouping
from samebits.tape.liveness import Liveness
from samebits.tape.lowering import LEAVES, Lowering
from samebits.tape.memory import Place, Storage
from samebits.tape.nodes import Node, Tape
from samebits.tape.places import Places, taken_over
from samebits.tape.recipes import Walk
from samebits.tape.regions import Box
from samebits.tape.schedule import Choice, Opaque, Repetition, Schedule
from samebits.tape.storing import Storing
from samebits.tape.tasks import Job, Task, Tasks, results_of
from samebits.tape.terms import Kind, Term, index_of, reachable

_FEW_ELEMENTS = 2048  # which one launch fills sooner than several fill their edges


class Placement(Places):
    """Plans one tape. If it is the body of so many `turns`, its first input counts them."""

    def __init__(
        self, schedule: Schedule, tape: Tape, given: dict[Node, Place], homes: Sequence[Place], turns: int = 0
    ) -> None:
        storing = Storing(tape, schedule.lanes, schedule.options)
        schedule.stored |= storing.stored
        unrolled = set(filter(schedule.has_steady_length, storing.may_unroll))
        lowering = Lowering(schedule.terms, storing.stored, unrolled.__contains__)
        lowering.splits_wraps = schedule.options.is_cpu
        if turns:
            lowering.limits[tape.inputs[0]] = 0, turns - 1
        self._results = results_of(tape)
        self._next_update = {
            node.operands[0]: node
            for node in tape.nodes
            if isinstance(node, nodes.Update) and storing.users[node.operands[0]] == 1
        }
        inputs = {given[node].storage: node for node in tape.inputs}
        pairs = list(zip(tape.outputs, homes, strict=True))
        replaces = {output: inputs[home.storage] for output, home in pairs if home.storage in inputs}
        grouping = Grouping(storing, self._results, replaces)
        for task in Tasks(storing, lowering, schedule.number_check).of(tape):
            grouping.add(task, joins=schedule.options.fused)
        super().__init__(schedule, lowering, Liveness(grouping.groups, tape.outputs), given, pairs)
        for time, group in reversed(list(enumerate(grouping.groups))):
            self._lend_homes(group, time)
        for self._time, group in enumerate(grouping.groups):
            self._group(group)
        self._go_home(pairs)

    def _lend_homes(self, group: Group, time: int) -> None:
        """An array that is last read, element for element, to compute an output may wait in its home."""
        for task in group.tasks:
            if task.job is Job.COMPUTE and task.node in self._hints and task.domain:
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

    # Kernels

    def _group(self, group: Group) -> None:
        first = group.tasks[0]
        if first.job is Job.COMPOUND:
            self._compound(first.node)
        elif first.job is Job.REDUCE:
            self._settle(first.node, self._empty_place(first.node))
            self.items.append(self._schedule.reduction(first, self._places))
        elif first.job is not Job.ALIAS or not self._alias(first.node):
            self._kernel(group)

    def _alias(self, node: Node) -> bool:
        source = self._places[node.operands[0]]
        place = (
            source.through(node.window, node.shape)
            if isinstance(node, nodes.View)
            else source.reshaped(node.shape)
        )
        return bool(place and self._settle(node, place))

    def _kernel(self, group: Group) -> None:
        first, loads = group.tasks[0], group.loads()
        roots: list[Term] = []
        made: list[Node] = []
        afterwards: list[Term] = []
        changed: set[Storage] = set()
        saved: dict[Node, Place] = {}  # where later kernels will find what this one overwrites
        for task in sorted(group.tasks, key=lambda task: not task.updates):
            if task.updates:
                is_direct = self._update(task, loads, changed, saved)
                changed.add(self._places[task.node].storage)
                roots += task.roots if is_direct else self._staged(task, afterwards)
                made += task.updates
            elif task.job is not Job.COMPUTE or self._live.needed(task.node, self._time) is not None:
                for node in dict.fromkeys(store.data[0] for store in task.stores):
                    self._settle(node, self._output_place(node, task, loads, changed))
                    changed.add(self._places[node].storage)
                roots += task.roots
                made.append(task.node)
        walk = Walk.ANY_ORDER
        if first.job is Job.CHECK or (first.job is Job.LANES and nodes.may_fault(first.node)):
            walk = Walk.C_ORDER
        elif first.job is Job.SCATTER and first.roots[0].data[1] == "set":
            walk = Walk.ONE_THREAD
        elif isinstance(first.node, nodes.Sweep) and self._schedule.options.is_cpu:
            walk = Walk.ABREAST
        if roots:
            with self._repacked(first.domain, loads, changed):
                first_walk = Walk.ANY_ORDER if afterwards else walk
                self._launch(first.domain, roots, made, forwarded=group.forwarded, walk=first_walk)
        if afterwards:
            self._launch(first.domain, afterwards, made, walk=walk, is_copy=True)
        for node, place in saved.items():
            self._move(node, place)

    def _output_place(self, node: Node, task: Task, loads: list[Term], changed: set[Storage]) -> Place:
        hint = self._hints.get(node)
        if hint and hint.storage not in changed and not self._live.residents(hint.storage, self._time):
            stores = [store for store in task.stores if store.data[0] is node]
            if not self._clashes(task, stores, hint, loads):
                return hint
        return self._new(node.type, node.shape)

    def _clashes(self, task: Task, stores: list[Term], place: Place, loads: list[Term]) -> bool:
        """Whether a thread would read what another writes, if these stores went to this place."""
        if not task.domain and all(store in task.roots for store in stores):
            return False
        address = self._schedule.address
        is_own = task.job is not Job.SCATTER and prod(place.shape) >= prod(task.domain)
        own = {address(place, index_of(store)) for store in stores} if is_own else set()
        for load in loads:
            source = self._places[load.data]
            if source.storage is place.storage and address(source, load.args) not in own:
                if source != place or not all(
                    regions.are_apart(load.args, index_of(store)) for store in stores
                ):
                    return True
        return False

    def _update(self, task: Task, loads: list[Term], changed: set[Storage], saved: dict[Node, Place]) -> bool:
        """Place an update. Unless this gives True, its kernel must finish reading before it stores."""
        base, node = task.wholly[0], task.node
        place, is_direct = self._may_change(base), True
        in_the_way: list[tuple[Node, Box]] = []
        if place and place.storage not in changed:
            written = [regions.box_of(index_of(store), node.shape) for store in task.stores]
            for other in self._live.residents(place.storage, self._time):
                box = self._live.needed(other, self._time)
                assert box is not None
                if self._places[other] != place or any(regions.meet(box, each) for each in written):
                    in_the_way.append((other, box))
            is_direct = not self._clashes(task, task.stores, place, loads)
            cost = sum(regions.volume(box) for _, box in in_the_way) + (not is_direct) * task.elements
            goes_back = self._hints.get(node) == place and not self._live.has_large_update_after(node)
            if 2 * cost > node.size and not (goes_back and not in_the_way):
                place = None
        else:
            place = None
        if place:
            if not is_direct and 2 * task.elements > node.size:
                self.copied_into.add(place.storage)
            saved.update((other, self._saved(other, box)) for other, box in in_the_way)
        else:
            place, is_direct = self._empty_place(node), True
            self._copy(base, place, self._left_out(task))
        for update in task.updates:
            self._places[update] = place
        self._settle(node, place)
        return is_direct

    def _left_out(self, task: Task) -> list[Box]:
        """The parts of its base that show through an update, and through those that follow unobserved."""
        updates = list(task.updates)
        while updates[-1] in self._next_update:
            updates.append(self._next_update[updates[-1]])
        covered = (regions.covered_by(update) for update in updates if isinstance(update, nodes.Update))
        boxes = regions.outside(task.node.shape, [box for box in covered if box])
        return (
            [regions.whole(task.node.shape)] if len(boxes) > 2 and task.node.size <= _FEW_ELEMENTS else boxes
        )

    def _staged(self, task: Task, afterwards: list[Term]) -> list[Term]:
        """Stores into temporaries of all that reads memory, and in `afterwards` the stores from those."""
        terms, own, first = self._terms, self._terms.positions(task.domain), []
        for store in task.stores:
            args = list(store.args)
            for position, arg in enumerate(args):
                if (
                    any(term.kind is Kind.LOAD and self._may_go(term.data) for term in reachable([arg]))
                    or not position
                ):
                    held = Node(arg.type, task.domain, ())
                    self._places[held] = self._new(arg.type, task.domain)
                    first.append(terms.store(held, own, arg))
                    args[position] = terms.load(held, own)
            afterwards.append(terms.make(Kind.STORE, store.type, tuple(args), store.data))
        return first

    def _may_go(self, node: Node) -> bool:
        """Whether this time's kernel could overwrite the node, or never store it."""
        place = self._places.get(node)
        return not place or bool(node.shape) or self._live.needed(node, self._time) is None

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
                place = self._empty_place(result, contiguous=isinstance(node, nodes.Call))
                if isinstance(node, nodes.Cond) and place != self._hints.get(result):
                    place = self._passed_on(node, position, places) or place
                places.append(place)
            self._settle(result, places[-1])
        schedule, touched = self._schedule, [place.storage for place in places]
        if isinstance(node, nodes.Call):
            changed = dict(zip(node.overwrites, places, strict=False))
            operands = [
                changed.get(position) or self._in_memory(each) for position, each in enumerate(node.operands)
            ]
            schedule.touch([*touched, *(place.storage for place in operands)])
            self.items.append(Opaque(node, operands, places))
            return

        if isinstance(node, nodes.Cond):
            flag = self._in_memory(node.operands[0])
            schedule.touch([flag.storage])
            then, otherwise = (self._nested(side, [], places, touched).items for side in node.tapes())
            self.items.append(Choice(flag, then, otherwise))
        elif isinstance(node, Turns):
            self._turns(node, places, touched)
        else:
            assert isinstance(node, nodes.While)
            flag = self._take_over(node.operands[0], Node(node.operands[0].type, (), ()), node)
            self.items.append(
                Repetition(flag, self._nested(node.body, places, [flag, *places], touched).items)
            )
        schedule.touch(touched)

    def _nested(
        self, tape: Tape, inputs: list[Place], homes: list[Place], touched: list[Storage], turns: int = 0
    ) -> Placement:
        """Adds to `touched` the storages that must last as long as the construct runs."""
        given = {each: self._places[each] for each in tape.captured} | dict(
            zip(tape.inputs, inputs, strict=True)
        )
        touched.extend(place.storage for place in (*given.values(), *homes))
        self._schedule.touch(touched)
        return Placement(self._schedule, tape, given, homes, turns)

    def _turns(self, node: Turns, state: list[Place], touched: list[Storage]) -> None:
        """State that a turn cannot compute where it lies goes to a second place and back, every two turns."""
        plain = self._nested(node.body, state, state, touched, node.turns)
        copied = [
            place
            for place in state
            if place.storage in plain.copied_into and prod(place.shape) > _FEW_ELEMENTS
        ]
        pairs = (node.turns - 1) // 2 if copied else 0
        self.items.append(Repetition(node.turns - 2 * pairs, plain.items))
        if pairs:
            second = [
                Place.new(place.storage.type, place.shape) if place in copied else place for place in state
            ]
            there, back = (
                self._nested(node.body, *ends, touched, node.turns)
                for ends in ((state, second), (second, state))
            )
            self.items.append(Repetition(pairs, there.items + back.items))

    def _passed_on(self, node: nodes.Cond, position: int, taken: list[Place]) -> Place | None:
        """The place of an array that a side gives back, perhaps after stores, if nothing else needs it."""
        used = [self._places[each].storage for each in {*node.then.captured, *node.otherwise.captured}]
        used += [place.storage for place in (*taken, self._places.get(node.operands[0])) if place]
        for side in node.tapes():
            source = side.outputs[position]
            while isinstance(source, nodes.Update | nodes.Scatter) and source not in side.captured:
                source = source.operands[0]
            place = self._may_change(source) if source in side.captured else None
            if (
                place
                and used.count(place.storage) == 1
                and not self._live.residents(place.storage, self._time)
            ):
                return place
        return None

    def _in_memory(self, node: Node) -> Place:
        return self._copy_of(node) if isinstance(node, LEAVES) else self._places[node]

    def _take_over(self, operand: Node, result: Node, node: Node) -> Place:
        """A place with the operand's elements, which the node is free to change."""
        place, contiguous = self._may_change(operand), isinstance(node, nodes.Call)
        if place and (place.is_contiguous or not contiguous):
            used = [self._places[each].storage for each in node.uses() if each in self._places]
            if used.count(place.storage) == 1 and not self._live.residents(place.storage, self._time):
                return place
        return self._copy_of(operand, self._empty_place(result, contiguous=contiguous))

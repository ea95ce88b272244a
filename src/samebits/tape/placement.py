"""Give each stored node a place, and list the launches.

A store changes its base where it lies unless the old elements are still needed; a node that is to end up in an
argument or a result is written there at once if nothing is in the way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any

from samebits.ir.types import Type
from samebits.tape import nodes, regions, windows
from samebits.tape.expansion import Turns
from samebits.tape.grouping import Group, Grouping, Job, Task, domain_of, index_of, results_of, tasks_of
from samebits.tape.liveness import Liveness
from samebits.tape.lowering import LEAVES, Lowering
from samebits.tape.memory import Place, Storage
from samebits.tape.nodes import Node, Tape
from samebits.tape.recipes import Walk
from samebits.tape.regions import Box
from samebits.tape.schedule import Choice, Item, Opaque, Repetition, Schedule
from samebits.tape.storing import Storing, is_rearrangement
from samebits.tape.terms import Kind, Term, reachable

_FEW_ELEMENTS = 2048  # which one launch fills sooner than several fill their edges


class Placement:
    """Plans one tape. `given` places its inputs and what it captures, and each output must end in its home."""

    def __init__(
        self, schedule: Schedule, tape: Tape, given: dict[Node, Place], homes: Sequence[Place], turns: int = 0
    ) -> None:
        self._schedule, self._terms = schedule, schedule.terms
        self._places = given
        self._writable = {home.storage for home in homes}
        self._results = results_of(tape)
        self._time = 0
        self.items: list[Item] = []

        storing = Storing(tape, schedule.lanes, schedule.options)
        schedule.stored |= storing.stored
        self._lowering = Lowering(self._terms, storing.stored, schedule.unrolls)
        if turns:
            self._lowering.limits[tape.inputs[0]] = 0, turns - 1
        inputs = {given[node].storage: node for node in tape.inputs}
        pairs = list(zip(tape.outputs, homes, strict=True))
        grouping = Grouping(
            storing, self._results, {out: inputs[h.storage] for out, h in pairs if h.storage in inputs}
        )
        for task in tasks_of(tape, storing, self._lowering, schedule.lanes, schedule.number_check):
            grouping.add(task, joins=schedule.options.fused)
        self._live = Liveness(grouping.groups, tape.outputs)
        for node, place in given.items():
            self._live.settle(node, place.storage)
        self._next_update = {
            node.operands[0]: node
            for node in tape.nodes
            if isinstance(node, nodes.Update) and storing.users[node.operands[0]] == 1
        }
        self._hints: dict[Node, Place] = {}
        for output, home in reversed(pairs):
            self._hint(output, home)
        for self._time, group in enumerate(grouping.groups):
            self._group(group)
        self._time = len(grouping.groups) - 1
        self._go_home(pairs)

    def _hint(self, node: Node, place: Place | None) -> None:
        """Pass a home back to the nodes whose memory this one takes over."""
        while place and not isinstance(node, LEAVES):
            self._hints[node] = place
            source = node.operands[0] if node.operands else node
            if isinstance(node, nodes.Result) and source not in self._schedule.lanes:
                taken = _taken_over(source)
                if node.position >= len(taken):
                    return
                source = taken[node.position]
            elif isinstance(node, nodes.Reshape):
                place = place.reshaped(source.shape)
            elif isinstance(node, nodes.View) and is_rearrangement(node):
                place = place.through(windows.inverse(node.window, node.shape), source.shape)
            elif not isinstance(node, nodes.Update | nodes.Scatter):
                return
            node = source

    def _settle(self, node: Node, place: Place) -> Place:
        self._places[node] = place
        self._live.settle(node, place.storage)
        return place

    def _new(self, type_: Type, shape: nodes.Shape) -> Place:
        place = Place.new(type_, shape)
        self._writable.add(place.storage)
        return place

    def _empty_place(self, node: Node, *, contiguous: bool = False) -> Place:
        """One that nothing of this time or later is read from."""
        hint = self._hints.get(node)
        if (
            hint
            and not self._live.residents(hint.storage, self._time - 1)
            and (hint.is_contiguous or not contiguous)
        ):
            return hint
        return self._new(node.type, node.shape)

    def _may_change(self, node: Node) -> Place | None:
        place = None if isinstance(node, LEAVES) else self._places[node]
        return place if place and place.storage in self._writable and not place.repeats else None

    # Copies

    def _launch(self, domain: nodes.Shape, roots: list[Term], made: Sequence[Node], **options: Any) -> None:
        self.items.append(self._schedule.kernel(domain, roots, self._places, made, **options))

    def _copy(self, source: Node, target: Place, boxes: Sequence[Box]) -> None:
        terms, stand_in = self._terms, Node(source.type, source.shape, ())
        self._places[stand_in] = target
        by_domain: dict[nodes.Shape, list[Term]] = defaultdict(list)
        for box in boxes:
            if 0 not in (shape := regions.shape_of(box)):
                starts = zip(box, terms.positions(shape), strict=True)
                index = tuple(terms.linear(start, [(position, 1)]) for (start, _), position in starts)
                by_domain[domain_of(shape)].append(
                    terms.store(stand_in, index, self._lowering.value(source, index))
                )
        for domain, stores in by_domain.items():
            self._launch(domain, stores, [source], is_copy=True)

    def _copy_of(self, node: Node, place: Place | None = None) -> Place:
        place = place or self._new(node.type, node.shape)
        self._copy(node, place, [regions.whole(node.shape)])
        return place

    def _evacuate(self, node: Node, box: Box) -> None:
        """Move the part of a node that is still needed."""
        small = self._new(node.type, regions.shape_of(box))
        offset = -sum(start * stride for (start, _), stride in zip(box, small.strides, strict=True))
        place = small._replace(offset=offset, shape=node.shape)
        self._copy(node, place, [box])
        self._live.leave(node, self._places[node].storage)
        self._settle(node, place)

    def _go_home(self, pairs: Sequence[tuple[Node, Place]]) -> None:
        waiting = [(node, home) for node, home in pairs if node.size and self._places.get(node) != home]
        while waiting:
            sources = {self._places[node].storage: node for node, _ in waiting if node in self._places}
            ready = [pair for pair in waiting if pair[1].storage not in sources]
            for node, home in ready:
                self._copy_of(node, home)
                waiting.remove((node, home))
            if not ready:
                blocker = sources[waiting[0][1].storage]
                self._evacuate(blocker, regions.whole(blocker.shape))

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
        for task in sorted(group.tasks, key=lambda task: not task.updates):
            if task.updates:
                is_direct = self._update(task, loads, changed)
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
        if roots:
            self._launch(
                first.domain,
                roots,
                made,
                forwarded=group.forwarded,
                walk=Walk.ANY_ORDER if afterwards else walk,
            )
        if afterwards:
            self._launch(first.domain, afterwards, made, walk=walk, is_copy=True)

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

    def _update(self, task: Task, loads: list[Term], changed: set[Storage]) -> bool:
        """Place an update. Unless this gives True, its kernel must finish reading before anything is stored."""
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
            cost = sum(regions.volume(box) for _, box in in_the_way) + (not is_direct) * prod(
                task.domain
            ) * len(written)
            goes_back = self._hints.get(node) == place and not self._live.has_large_update_after(node)
            if 2 * cost > node.size and not (goes_back and not in_the_way):
                place = None
        else:
            place = None
        if place:
            for other, box in in_the_way:
                self._evacuate(other, self._live.needed(other, self._time - 1) or box)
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
        used, taken = self._results[node], _taken_over(node)
        results = [used.get(position) or Node(*form, ()) for position, form in enumerate(node.results)]
        places = []
        for position, result in enumerate(results):
            if position < len(taken):
                places.append(self._take_over(taken[position], result, node))
            else:
                places.append(self._empty_place(result, contiguous=isinstance(node, nodes.Call)))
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

        def inner(tape: Tape, homes: list[Place], turns: int = 0) -> list[Item]:
            given = {each: self._places[each] for each in tape.captured} | dict(
                zip(tape.inputs, places, strict=False)
            )
            touched.extend(place.storage for place in (*given.values(), *homes))
            schedule.touch(touched)
            return Placement(schedule, tape, given, homes, turns).items

        if isinstance(node, nodes.Cond):
            flag = self._in_memory(node.operands[0])
            schedule.touch([flag.storage])
            self.items.append(Choice(flag, inner(node.then, places), inner(node.otherwise, places)))
        elif isinstance(node, Turns):
            self.items.append(Repetition(node.turns, inner(node.body, places, node.turns)))
        else:
            assert isinstance(node, nodes.While)
            flag = self._take_over(node.operands[0], Node(node.operands[0].type, (), ()), node)
            self.items.append(Repetition(flag, inner(node.body, [flag, *places])))
        schedule.touch(touched)

    def _in_memory(self, node: Node) -> Place:
        return self._copy_of(node) if isinstance(node, LEAVES) else self._places[node]

    def _take_over(self, operand: Node, result: Node, node: Node) -> Place:
        """A place with the operand's elements, which the node is free to change."""
        place, contiguous = self._may_change(operand), isinstance(node, nodes.Call)
        if (
            place
            and (place.is_contiguous or not contiguous)
            and not self._live.residents(place.storage, self._time)
        ):
            if (
                sum(
                    self._places[each].storage is place.storage
                    for each in node.uses()
                    if each in self._places
                )
                == 1
            ):
                return place
        return self._copy_of(operand, self._empty_place(result, contiguous=contiguous))


def _taken_over(node: Node) -> Sequence[Node]:
    """The operands with which a compound node's first results start."""
    if isinstance(node, nodes.Call):
        return [node.operands[position] for position in node.overwrites]
    return node.operands if isinstance(node, Turns) else node.operands[1:]

"""Place what a group of tasks stores, and launch it so that no thread overwrites what another still needs.

A store changes its base where it lies, after saving the part that is still needed. If it overlaps what it
reads, it goes by way of a temporary of the window's size, or into a second array:

    u[1:] = u[:-1] * 2    ->    t[i] = u[i] * 2  |  u[i + 1] = t[i]
"""

from __future__ import annotations

from math import prod

from samebits.precedents import chosen, current
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.buffers.places import Places
from samebits.tape.buffers.schedule import FusedEnd, UnfusedKernels
from samebits.tape.buffers.templates import Traversal
from samebits.tape.fusion import regions
from samebits.tape.fusion.grouping import Group
from samebits.tape.fusion.regions import Box
from samebits.tape.fusion.tasks import Task, TaskKind
from samebits.tape.fusion.terms import Term, TermKind, index_of, parts_of, reachable
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node

FEW_ELEMENTS = 2048  # which one launch fills sooner than several fill their edges
_UNCACHED_BYTES = 1 << 24  # of a temporary that is better taken piece by piece
_PIECE_BYTES = 1 << 17  # for each worker
_MOST_PIECES = 128
_REUSED_BYTES = 1 << 20
_DISPENSABLE = TaskKind.COMPUTE, TaskKind.PRIMITIVE  # if only their own kernel reads what they make


class Overwriting(Places):
    _next_update: dict[Node, nodes.Update]  # for each node that only an update reads

    def _kernel(self, group: Group) -> None:
        first, loads = group.tasks[0], group.loads()
        roots: list[Term] = []
        made: list[Node] = []
        afterwards: list[Term] = []
        changed: set[Allocation] = set()
        saved: dict[Node, Place] = {}  # where later kernels will find what this one overwrites
        spent = self._spent(loads) if group.row_axes else []
        for task in sorted(group.tasks, key=lambda task: not task.updates):
            if task.updates:
                is_direct = self._update(task, loads, changed, saved)
                changed.add(self._places[task.node].allocation)
                roots += task.roots if is_direct else self._staged(task, afterwards)
                made += task.updates
            elif task.kind not in _DISPENSABLE or self._live.needed(task.node, self._time) is not None:
                for node in dict.fromkeys(store.data[0] for store in task.stores):
                    self._settle(node, self._output_place(node, task, loads, changed, spent))
                    changed.add(self._places[node].allocation)
                roots += task.roots
                made.append(task.node)
            elif task.kind is TaskKind.COMPUTE:
                self._schedule.stored.discard(task.node)
        walk = Traversal.ANY_ORDER
        if first.kind is TaskKind.CHECK or (first.kind is TaskKind.LANES and nodes.may_fault(first.node)):
            walk = Traversal.C_ORDER
        elif first.kind is TaskKind.SCATTER and first.roots[0].data[1] == "set":
            walk = Traversal.ONE_THREAD
        elif isinstance(first.node, nodes.Sweep) and self._schedule.options.is_simd:
            walk = Traversal.ABREAST
        if (
            afterwards
            and first.kind is TaskKind.UPDATE
            and not group.row_axes
            and (rows := self._rows_at_once(group, loads, afterwards))
        ):
            self._in_pieces(group, roots, afterwards, made, rows)
            roots = afterwards = []
        if first.kind is TaskKind.PRIMITIVE:
            given = [store.args[0] for store in first.roots]
            writer = self._schedule.end(first.domain, [*given, *roots], self._places, made, group.forwarded)
            self._call(first, [], writer)
        elif roots:
            with self._repacked(group.domain, loads, changed):
                first_walk = Traversal.ANY_ORDER if afterwards else walk
                self._launch(
                    group.domain,
                    roots,
                    made,
                    forwarded=group.forwarded,
                    walk=first_walk,
                    row_axes=group.row_axes,
                )
        if afterwards:
            self._launch(group.domain, afterwards, made, walk=walk, is_copy=True)
        for node, place in saved.items():
            self._move(node, place)

    def _call(self, task: Task, results: list[Place], writer: FusedEnd | None = None) -> None:
        """Launch a primitive that has `Ends`."""
        node, operands, readers = task.node.operands[0], [], list[FusedEnd | None]()
        assert isinstance(node, nodes.PrimitiveCall)
        for position, operand in enumerate(node.operands):
            own = task.readers.get(position)
            place = (self._strided(own) if task.is_tiled else None) if own else self._in_memory(operand)
            if place:
                operands.append(place)
                readers.append(None)
            elif own:
                readers.append(self._schedule.end(own.domain, own.roots, self._places, [node], {}))
        item = UnfusedKernels(node, operands, results, tuple(readers), writer)
        of_ends = [each for end in item.ends for each in end.instance.allocations]
        self._schedule.touch([*of_ends, *(place.allocation for place in (*operands, *results))])
        self.items.append(item)

    def _strided(self, reader: Task) -> Place | None:
        """Where an operand lies, if its reader would only load it at even steps."""
        (load, *others), shape = reader.roots, reader.node.shape
        if others or load.kind is not TermKind.LOAD:
            return None
        source = self._places[load.data]
        offset, parts = parts_of(self._schedule.address(source, load.args))
        steps = dict(parts)
        strides = tuple(steps.pop(position, 0) for position in self._terms.positions(shape))
        return None if steps else Place(source.allocation, offset, strides, shape)

    def _rows_at_once(self, group: Group, loads: list[Term], stores: list[Term]) -> int:
        """How many positions on the first axis fill the caches, if threads look no further back; else 0."""
        options, domain = self._schedule.options, group.tasks[0].domain
        if not (options.is_simd and domain) or current():  # the number of pieces would follow the sizes
            return 0
        row_bytes = prod(domain[1:]) * sum(store.type.size for store in stores)
        if domain[0] * row_bytes < _UNCACHED_BYTES:
            return 0
        rows = max(
            options.capabilities.compute_units * _PIECE_BYTES // row_bytes, -(-domain[0] // _MOST_PIECES), 2
        )
        for store in stores:
            place = self._places[store.data[0]]
            for load in loads:
                if self._places[load.data].allocation is place.allocation and (
                    self._places[load.data] != place
                    or not regions.trails_by_at_most(load.args, index_of(store), rows)
                ):
                    return 0
        return rows if rows < domain[0] else 0

    def _in_pieces(
        self, group: Group, roots: list[Term], stores: list[Term], made: list[Node], rows: int
    ) -> None:
        """Each piece waits in the cache until the next has read what it replaces."""
        (length, *rest), earlier = group.tasks[0].domain, None
        held = {root.data[0] for root in roots if type(root.data[0]) is Node}
        for start in (*range(0, length, rows), length):
            piece = None
            if start < length:
                domain = min(rows, length - start), *rest
                piece = (
                    domain,
                    start,
                    {node: Place.rows_from(node.type, node.shape, start, rows) for node in held},
                )
                self._places.update(piece[2])
                self._launch(domain, roots, made, forwarded=group.forwarded, start=start)
            if earlier:
                self._places.update(earlier[2])
                self._launch(earlier[0], stores, made, start=earlier[1], is_copy=True)
            earlier = piece

    def _spent(self, loads: list[Term]) -> list[Place]:
        """The places of large temporaries that a kernel of rows reads, and might store into."""
        places = dict.fromkeys(self._may_change(load.data) for load in loads if load.data in self._places)
        return [
            place
            for place in places
            if place
            and place.allocation not in self._schedule.given
            and chosen("spent", place.allocation.nbytes >= _REUSED_BYTES)
        ]

    def _output_place(
        self, node: Node, task: Task, loads: list[Term], changed: set[Allocation], spent: list[Place]
    ) -> Place:
        alike = (x for x in spent if (x.allocation.type, x.shape) == node.form and x.is_contiguous)
        stores = [store for store in task.stores if store.data[0] is node]
        for place in (self._hints.get(node), *alike):
            if (
                place
                and place.allocation not in changed
                and not self._live.residents(place.allocation, self._time)
            ):
                if not self._clashes(task, stores, place, loads):
                    return place
        return self._new(node.type, node.shape)

    def _clashes(self, task: Task, stores: list[Term], place: Place, loads: list[Term]) -> bool:
        """Whether a thread would read what another writes, if these stores went to this place."""
        if not task.domain and all(store in task.roots for store in stores):
            return False
        address = self._schedule.address
        is_own = task.kind is not TaskKind.SCATTER and prod(place.shape) >= prod(task.domain)
        own = {address(place, index_of(store)) for store in stores} if is_own else set()
        for load in loads:
            source = self._places[load.data]
            if source.allocation is place.allocation and address(source, load.args) not in own:
                if source != place or not all(
                    regions.are_apart(load.args, index_of(store)) for store in stores
                ):
                    return True
        return False

    def _update(
        self, task: Task, loads: list[Term], changed: set[Allocation], saved: dict[Node, Place]
    ) -> bool:
        """Place an update. Unless this gives True, its kernel must finish reading before it stores."""
        base, node = task.wholly[0], task.node
        place, is_direct = self._may_change(base), True
        in_the_way: list[tuple[Node, Box]] = []
        if place and place.allocation not in changed:
            written = [regions.box_of(index_of(store), node.shape) for store in task.stores]
            for other in self._live.residents(place.allocation, self._time):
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
                self.copied_into.add(place.allocation)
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
            [regions.whole(task.node.shape)] if len(boxes) > 2 and task.node.size <= FEW_ELEMENTS else boxes
        )

    def _staged(self, task: Task, afterwards: list[Term]) -> list[Term]:
        """Stores into temporaries of all that reads memory, and in `afterwards` the stores from those."""
        terms, own, first = self._terms, self._terms.positions(task.domain), []
        for store in task.stores:
            args = list(store.args)
            for position, arg in enumerate(args):
                if (
                    any(term.kind is TermKind.LOAD and self._may_go(term.data) for term in reachable([arg]))
                    or not position
                ):
                    held = Node(arg.type, task.domain, ())
                    self._places[held] = self._new(arg.type, task.domain)
                    first.append(terms.store(held, own, arg))
                    args[position] = terms.load(held, own)
            afterwards.append(terms.make(TermKind.STORE, store.type, tuple(args), store.data))
        return first

    def _may_go(self, node: Node) -> bool:
        """Whether this time's kernel could overwrite the node, or never store it."""
        place = self._places.get(node)
        return not place or bool(node.shape) or self._live.needed(node, self._time) is None

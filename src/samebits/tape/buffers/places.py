"""Where the nodes of one tape lie at each time, and the copies that move them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from math import prod
from typing import Any

from samebits.ir.types import Type
from samebits.precedents import chosen
from samebits.tape.buffers.liveness import Liveness
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.buffers.schedule import Item, Schedule
from samebits.tape.fusion import regions
from samebits.tape.fusion.lowering import Lowering
from samebits.tape.fusion.materialization import is_rearrangement
from samebits.tape.fusion.regions import Box
from samebits.tape.fusion.tasks import domain_of
from samebits.tape.fusion.terms import Term, TermKind, parts_of, reachable
from samebits.tape.ir import nodes, windows
from samebits.tape.ir.nodes import LEAVES, Node, Turns

_FEWEST_THREADS, _FEWEST_LANES, _LEAST_REUSE = 4096, 8, 16  # for which a repacked copy pays


class Places:
    def __init__(
        self,
        schedule: Schedule,
        lowering: Lowering,
        live: Liveness,
        given: dict[Node, Place],
        homes: Sequence[tuple[Node, Place]],
        state: Sequence[Node],
    ) -> None:
        """It may overwrite the homes, and the `state` that a loop's turn is given."""
        self._schedule, self._terms, self._lowering, self._live = schedule, schedule.terms, lowering, live
        self._places = given
        self._writable = {home.allocation for _, home in homes} | {given[x].allocation for x in state}
        self._time = 0
        self._hints: dict[Node, Place] = {}
        self.items: list[Item] = []
        self.copied_into: set[Allocation] = (
            set()
        )  # homes that got most of their elements by way of a temporary
        for node, place in given.items():
            live.settle(node, place.allocation)
        for output, home in reversed(homes):
            self._hint(output, home)

    def _hint(self, node: Node, place: Place | None) -> None:
        """Pass a home back to the nodes whose memory this one takes over."""
        while place and not isinstance(node, LEAVES):
            self._hints[node] = place
            source = node.operands[0] if node.operands else node
            if isinstance(node, nodes.Result) and source not in self._schedule.lanes:
                taken = taken_over(source)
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
        self._live.settle(node, place.allocation)
        return place

    def _new(self, type_: Type, shape: nodes.Shape) -> Place:
        place = Place.new(type_, shape)
        self._writable.add(place.allocation)
        return place

    def _empty_place(self, node: Node, *, contiguous: bool = False) -> Place:
        """One that nothing of this time or later is read from."""
        hint = self._hints.get(node)
        if (
            hint
            and not self._live.residents(hint.allocation, self._time - 1)
            and (hint.is_contiguous or not contiguous)
        ):
            return hint
        return self._new(node.type, node.shape)

    def _may_change(self, node: Node) -> Place | None:
        place = None if isinstance(node, LEAVES) else self._places[node]
        return place if place and place.allocation in self._writable and not place.repeats else None

    def _launch(self, domain: nodes.Shape, roots: list[Term], made: Sequence[Node], **options: Any) -> None:
        self.items.append(self._schedule.kernel(domain, roots, self._places, made, **options))

    def _copy(self, source: Node, target: Place, boxes: Sequence[Box]) -> None:
        if isinstance(source, nodes.Blank):
            self._schedule.touch([target.allocation])
            return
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

    def _in_memory(self, node: Node) -> Place:
        return self._copy_of(node) if isinstance(node, LEAVES) else self._places[node]

    def _saved(self, node: Node, box: Box) -> Place:
        """A copy of the part of a node that is still needed."""
        small = self._new(node.type, regions.shape_of(box))
        offset = -sum(start * stride for (start, _), stride in zip(box, small.strides, strict=True))
        place = small._replace(offset=offset, shape=node.shape)
        self._copy(node, place, [box])
        return place

    @contextmanager
    def _repacked(
        self, domain: nodes.Shape, loads: Sequence[Term], changed: set[Allocation]
    ) -> Iterator[None]:
        """Meanwhile, small arrays that a CPU's vectors would often cross lie in transposed copies."""
        before: dict[Node, Place] = {}
        options, threads = self._schedule.options, prod(domain)
        is_large = threads >= _FEWEST_THREADS and domain[-1] >= _FEWEST_LANES
        if options.is_simd and options.fused and domain and chosen("repacks", is_large):
            lane = self._terms.positions(domain)[-1]
            for node, load in {load.data: load for load in loads}.items():
                place, walked = self._places[node], [dict(parts_of(at)[1]) for at in load.args]
                axes = [axis for axis, factors in enumerate(walked) if lane in factors]
                own = {term for term in reachable(load.args) if term.kind is TermKind.POSITION}
                reuse = threads // prod(domain[position.data] for position in own)
                is_crossed = len(axes) == 1 and abs(place.strides[axes[0]]) > 1
                pays = node.size <= threads and reuse >= _LEAST_REUSE
                if is_crossed and place.allocation not in changed and chosen("repacked", pays):
                    boxes = (regions.box_of(each.args, node.shape) for each in loads if each.data is node)
                    before[node], copy = place, Place.along(node.type, node.shape, axes[0])
                    self._copy(node, copy, [reduce(regions.hull, boxes)])
                    self._places[node] = copy
        yield
        self._places.update(before)

    def _move(self, node: Node, place: Place) -> None:
        self._live.leave(node, self._places[node].allocation)
        self._settle(node, place)

    def _go_home(self, pairs: Sequence[tuple[Node, Place]]) -> None:
        waiting = [(node, home) for node, home in pairs if node.size and self._places.get(node) != home]
        while waiting:
            sources = {self._places[node].allocation: node for node, _ in waiting if node in self._places}
            ready = [pair for pair in waiting if pair[1].allocation not in sources]
            for node, home in ready:
                self._copy_of(node, home)
                self.copied_into.add(home.allocation)
                waiting.remove((node, home))
            if not ready:
                blocker = sources[waiting[0][1].allocation]
                self._move(blocker, self._copy_of(blocker))


def taken_over(node: Node) -> Sequence[Node]:
    """The operands with which a compound node's first results start."""
    if isinstance(node, nodes.Unfused):
        return [node.operands[position] for position in node.overwrites]
    return node.operands if isinstance(node, Turns) else node.operands[1:]

"""Observers that turn what the reference does into witnesses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from math import gcd
from typing import NamedTuple

import numpy as np

from samebits.backends.reference.atomics import compared_and_swapped
from samebits.backends.reference.frames import pick, spread
from samebits.backends.reference.memory import FlatBuffer
from samebits.backends.reference.observer import Batch, ObservedFault, Observer
from samebits.backends.reference.threads import Threads
from samebits.ir import nodes
from samebits.ir.effects import Effects
from samebits.ir.evaluate import bits_of
from samebits.ir.nodes import Buffer, Scope, Space, Statement
from samebits.ir.rounding import Vector
from samebits.testing.races.copies import overlapping
from samebits.testing.races.ordering import THREAD_BITS, THREAD_MASK, Ordering
from samebits.testing.races.shadow import AccessKind, Conflict, Shadow, Touch

Lines = frozenset[object]


def lines_of(*sites: Statement) -> Lines:
    """What findings are merged by."""
    return frozenset((site.span.file, site.span.line) if site.span else site for site in sites)


class Race(NamedTuple):
    """Two accesses, in the order in which this run made them."""

    sites: tuple[nodes.Access, nodes.Access]
    threads: tuple[tuple[int, ...], tuple[int, ...]]
    element: tuple[int, ...]  # of the second access
    scope: Scope  # the narrowest that holds both threads

    @property
    def weight(self) -> tuple[bool, Scope]:
        """Of races on the same lines, the one to show: a fix for it is one for the others."""
        return any(isinstance(site, nodes.Load) for site in self.sites), self.scope


class FaultWatcher(Observer):
    """Keeps the first bad index and the first failed assertion of each line."""

    def __init__(self) -> None:
        self.faults: dict[tuple[Lines, bool], ObservedFault] = {}

    def fault(self, fault: ObservedFault) -> None:
        key = lines_of(fault.site), isinstance(fault.site, nodes.Assert)
        if known := self.faults.get(key):
            first = fault if fault.rank < known.rank else known
            fault = first._replace(occurrences=known.occurrences + fault.occurrences)
        self.faults[key] = fault


class _ShadowView(NamedTuple):
    """Where a buffer's elements lie in a shadow. Where two sizes overlap, one may span several cells."""

    shadow: Shadow
    start: int = 0
    scale: int = 1
    parts: int = 1


class RaceWatcher(FaultWatcher):
    def __init__(self, threads: Threads, effects: Effects) -> None:
        super().__init__()
        self.races: dict[Lines, Race] = {}
        self.counts: Counter[Lines] = Counter()  # accesses that raced with an earlier one
        self.unchanged: set[str] = set()  # the arrays in which only the data kept a store from racing
        self._threads = threads
        self._read, self._written = effects.read, effects.written
        self._used = effects.read | effects.written
        self._ordering = Ordering(threads)
        self._windows: dict[Buffer, _ShadowView] = {}
        self._memories: dict[Buffer, FlatBuffer] = {}

    def start_batch(self, batch: Batch) -> None:
        if not self._memories:
            arguments = [buffer for buffer in self._used if buffer.space is Space.GLOBAL]
            for cluster in overlapping([batch.memories[buffer].cells for buffer in arguments]):
                self._watch({arguments[at]: batch.memories[arguments[at]] for at in cluster})
        self._memories = dict(batch.memories)
        for buffer, memory in batch.memories.items():
            if buffer.space is Space.SHARED:
                self._watch({buffer: memory})
        self._ordering.start_batch(batch)

    def _watch(self, memories: dict[Buffer, FlatBuffer]) -> None:
        """Give overlapping buffers one shadow, with the largest cells that no element cuts in two."""
        if self._written.keys().isdisjoint(memories):
            return
        vectors = [memory.cells for memory in memories.values()]
        low = min(vector.ctypes.data for vector in vectors)
        starts = [vector.ctypes.data - low for vector in vectors]
        grain = gcd(*starts, *(vector.strides[0] for vector in vectors))
        sizes = {vector.itemsize for vector in vectors}
        if len(sizes) > 1 or grain < max(sizes):
            grain = gcd(grain, *sizes)
        places = [
            (start // grain, vector.strides[0] // grain, max(vector.itemsize // grain, 1))
            for start, vector in zip(starts, vectors, strict=True)
        ]
        ends = (
            s + (len(v) - 1) * scale + parts for (s, scale, parts), v in zip(places, vectors, strict=True)
        )
        shadow = Shadow(max(ends), self._ordering, is_read=not self._read.keys().isdisjoint(memories))
        self._windows |= {
            buffer: _ShadowView(shadow, *at) for buffer, at in zip(memories, places, strict=True)
        }

    def sync(self, scope: Scope, lanes: Vector) -> None:
        self._ordering.sync(scope, lanes)

    def access(self, site: nodes.Access, lanes: Vector, offsets: Vector, operands: list[Vector]) -> None:
        if site.buffer not in self._windows:
            return
        shadow, start, scale, parts = self._windows[site.buffer]
        ordering, use = self._ordering, AccessKind.of(site)
        oldest = ordering.shared_start if site.buffer.space is Space.SHARED else ordering.phase_start
        offsets = np.ascontiguousarray(spread(offsets, len(lanes)))
        cells = offsets if (start, scale) == (0, 1) else offsets * scale + start
        stamps = ordering.stamps(site, lanes)
        conflicts: list[Conflict] = []
        for part in range(parts):
            touch = Touch(use, cells + part if part else cells, stamps, oldest)
            if use is AccessKind.WRITE:
                values = bits_of(spread(operands[-1], len(lanes)))
                held = self._memories[site.buffer].cells[offsets]
                conflicts += shadow.store(touch, _part(values, part, parts), _part(held, part, parts))
            elif isinstance(site, nodes.Atomic) and site.op == "cas":
                expected, values = operands[-2:]
                found, _ = compared_and_swapped(self._memories[site.buffer], offsets, expected, values)
                conflicts += shadow.compare_and_swap(touch, found == expected)
            else:
                conflicts += shadow.access(touch)
        if shadow.rests_on_data:
            self.unchanged.add(site.buffer.name)
        if conflicts:
            self._note(site, stamps, operands[: len(site.index)], conflicts)

    def _note(
        self, site: nodes.Access, stamps: Vector, index: Sequence[Vector], conflicts: list[Conflict]
    ) -> None:
        raced: dict[Lines, Vector] = {}
        for picks, others in _by_event(conflicts):
            distances = (stamps[picks] ^ others) & THREAD_MASK
            widest = int(distances.max()).bit_length()
            scope = next(scope for scope in Scope if widest <= self._threads.bits[scope])
            inner = self._threads.bits[Scope(scope - 1)] if scope else 0
            first = int((distances >> inner > 0).argmax())
            position, other = int(picks[first]), int(others[first])

            earlier = self._ordering.site(other)
            lines = lines_of(earlier, site)
            raced.setdefault(lines, np.zeros(len(stamps), bool))[picks] = True
            race = Race((earlier, site), ((), ()), (), scope)
            if lines not in self.races or race.weight > self.races[lines].weight:
                one, two = (self._threads.global_id(int(s) & THREAD_MASK) for s in (other, stamps[position]))
                element = tuple(pick(axis, slice(position, None)).item(0) for axis in index)
                self.races[lines] = race._replace(threads=(one, two), element=element)
        self.counts.update({lines: int(np.count_nonzero(lanes)) for lines, lanes in raced.items()})


def _part(bits: Vector, part: int, parts: int) -> Vector:
    return bits if parts == 1 else np.ascontiguousarray(bits).view(f"u{bits.itemsize // parts}")[part::parts]


def _by_event(conflicts: list[Conflict]) -> Iterable[Conflict]:
    """The same conflicts, in sets whose other accesses were all made by one statement."""
    for picks, others in conflicts:
        events = others >> THREAD_BITS
        order = np.argsort(events, kind="stable")
        for run in np.split(order, np.diff(events[order]).nonzero()[0] + 1):
            yield Conflict(picks[run], others[run])


class WriterWatcher(Observer):
    """Finds the last write to the bytes of one element."""

    def __init__(self, threads: Threads, byte_range: tuple[int, int]) -> None:
        self.last: tuple[nodes.Access, tuple[int, ...]] | None = None
        self._threads = threads
        self._low, self._high = byte_range

    def start_batch(self, batch: Batch) -> None:
        self._batch = batch

    def access(self, site: nodes.Access, lanes: Vector, offsets: Vector, operands: list[Vector]) -> None:
        if site.buffer.space is not Space.GLOBAL or AccessKind.of(site) in (
            AccessKind.READ,
            AccessKind.ATOMIC_READ,
        ):
            return
        addresses = self._batch.memories[site.buffer].addresses(spread(offsets, len(lanes)))
        writers = lanes[(addresses < self._high) & (addresses + site.buffer.type.size > self._low)]
        if len(writers):
            self.last = site, self._threads.global_id(self._batch.start + int(writers[-1]))

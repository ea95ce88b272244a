"""Infer which calls must be ordered, from the bytes that their launches read and write.

Sets of calls are integers, with a bit for each call, so that a long plan takes about linear time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from samebits.runtime import views
from samebits.runtime.launch import Launch
from samebits.runtime.replay.overlap import overlapping_pairs
from samebits.runtime.views import View


class ViewAccess(NamedTuple):
    name: str
    view: View
    reads: bool
    writes: bool


def accesses_of(launches: Sequence[Launch]) -> Iterator[ViewAccess]:
    for launch in launches:
        read, written, *_ = launch.effects
        for buffer, view in launch.arrays():
            if view.size and (buffer in read or buffer in written):
                yield ViewAccess(buffer.name, view, buffer in read, buffer in written)


def predecessors_of(calls: Sequence[Sequence[Launch]]) -> list[list[int]]:
    """For each call, the earlier ones that it must follow, in order, without those that the others imply."""
    uses, distinct = _number_views(calls)
    # A view looks only at the neighbours that have more neighbours than itself, and leaves word for them.
    # Otherwise each use of an array would cost as much as it has slices.
    pairs = list(overlapping_pairs(distinct))
    degrees = [0] * len(distinct)
    for one, other in pairs:
        degrees[one] += 1
        degrees[other] += 1
    above: list[list[int]] = [[] for _ in distinct]
    for pair in pairs:
        lesser, greater = sorted(pair, key=degrees.__getitem__)
        above[lesser].append(greater)

    # For each view, the calls that wrote it and those that used it: itself, and by way of lesser neighbours.
    own, left = ([[0, 0] for _ in distinct] for _ in range(2))
    ancestors: list[int] = []
    result = []
    for call, used in enumerate(uses):
        conflicts, itself = 0, 1 << call
        for view, writes in used.items():
            conflicts |= own[view][writes] | left[view][writes]
            for neighbour in above[view]:
                conflicts |= own[neighbour][writes]
        for view, writes in used.items():
            for users in (own[view], *(left[neighbour] for neighbour in above[view])):
                users[True] |= itself
                if writes:
                    users[False] |= itself
        direct, reached = [], 0
        while conflicts:
            direct.append(latest := conflicts.bit_length() - 1)
            reached |= ancestors[latest]
            conflicts &= ~reached
        ancestors.append(reached | itself)
        result.append(direct[::-1])
    return result


def _number_views(calls: Sequence[Sequence[Launch]]) -> tuple[list[dict[int, bool]], list[View]]:
    """For each call, the numbers of its views and whether it writes each; and the distinct views."""
    by_layout: dict[Any, int] = {}
    by_identity: dict[int, int] = {}
    distinct: list[View] = []
    uses: list[dict[int, bool]] = []
    for launches in calls:
        uses.append({})
        for _, view, _, writes in accesses_of(launches):
            if id(view) not in by_identity:
                key = views.address_of(view), view.shape, view.strides, view.itemsize
                by_identity[id(view)] = by_layout.setdefault(key, len(distinct))
                if len(by_layout) > len(distinct):
                    distinct.append(view)
            number = by_identity[id(view)]
            uses[-1][number] = writes or uses[-1].get(number, False)
    return uses, distinct


def phases_of(predecessors: Sequence[Sequence[int]], barriers: str) -> list[int]:
    """Each call's phase. There is one wait between phases."""
    phases: list[int] = []
    for call, earlier in enumerate(predecessors):
        soonest = max((phases[each] + 1 for each in earlier), default=0)
        if barriers == "hazard" and phases:
            soonest = max(soonest, phases[-1])
        phases.append(call if barriers == "always" else soonest)
    return phases


def hazards_between(earlier: Sequence[Launch], later: Sequence[Launch]) -> list[tuple[str, str]]:
    """Each kind of conflict, with the array's names in the two calls."""
    found = []
    for first, second in product(accesses_of(earlier), accesses_of(later)):
        if (first.writes or second.writes) and views.overlap(first.view, second.view):
            name = first.name if first.name == second.name else f"{first.name}/{second.name}"
            kinds = {
                "read-after-write": first.writes and second.reads,
                "write-after-read": first.reads and second.writes,
                "write-after-write": first.writes and second.writes,
            }
            found += [(kind, name) for kind, holds in kinds.items() if holds]
    return list(dict.fromkeys(found))

"""Arguments that share memory. If one of them is written, all become views of one input."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.errors import LaunchError
from samebits.runtime import staging, views
from samebits.runtime.views import View
from samebits.source import caller_span
from samebits.tape.ir import windows
from samebits.tape.ir.nodes import Axis, Shape
from samebits.tracing.core.storage import Strided, Windowed
from samebits.tracing.core.tracer import Tracer


class Member(NamedTuple):
    position: int
    shape: Shape
    offset: int  # in elements, like the strides
    strides: tuple[int, ...]


class Cluster(NamedTuple):
    members: tuple[Member, ...]
    length: int | None  # of the vector that covers them; None if all are the same view

    def cover(self, values: Sequence[Any]) -> View:
        first: View = values[self.members[0].position]
        if self.length is None:
            return first
        address = views.address_of(first) - self.members[0].offset * first.itemsize
        return views.view_at(address, (self.length,), None, first.dtype, getattr(first, "memory", first))

    def view(self, cover: Tracer, member: Member) -> Tracer:
        _, shape, offset, strides = member
        if self.length is None:
            return cover.through(Windowed(windows.whole(shape), shape), shape)
        long = [axis for axis, extent in enumerate(shape) if extent > 1]
        if len(long) < 2:
            axis = Axis(offset, strides[long[0]], long[0]) if long else Axis(offset)
            return cover.through(Windowed((axis,), shape), shape)
        return cover.through(Strided((strides,), shape, offset), shape, strides)


def clusters(values: Sequence[Any], written: Collection[int]) -> tuple[Cluster, ...]:
    arrays = {at: value for at, value in enumerate(values) if isinstance(value, np.ndarray) and value.size}
    found = []
    for positions in staging.clusters(arrays):
        pairs = [(a, b) for a in positions if a in written for b in positions if a != b]
        shared = {at for pair in pairs if views.overlap(arrays[pair[0]], arrays[pair[1]]) for at in pair}
        if shared:
            found.append(_cluster({at: arrays[at] for at in sorted(shared)}))
    return tuple(sorted(found))


def _cluster(arrays: dict[int, View]) -> Cluster:
    lows, highs = zip(*map(views.byte_range, arrays.values()), strict=True)
    first, low, members = next(iter(arrays.values())), min(lows), []
    for position, view in arrays.items():
        distances = views.address_of(view) - low, *view.strides
        if view.dtype != first.dtype or any(distance % view.itemsize for distance in distances):
            why = "the function writes to an array that shares memory with one of another type or alignment"
            raise LaunchError(
                why, caller_span(), "pass one of them, and take `.view(dtype)` inside; or a copy"
            )
        offset, *strides = (distance // view.itemsize for distance in distances)
        members.append(Member(position, view.shape, offset, tuple(strides)))
    is_one = len({member[1:] for member in members}) == 1
    return Cluster(tuple(members), None if is_one else (max(highs) - low) // first.itemsize)

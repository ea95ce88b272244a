"""The threads that run a statement together, and their values.

Where threads part, each side gets a frame that holds only its own lanes. So a branch that few threads take,
or a loop that most have left, costs what those few cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.ir.rounding import Vector


class LaneFrame(dict[int, Vector]):
    """Values by slot. Each has one element per lane, or a single element that all lanes share."""

    __slots__ = ("lanes", "parent", "picks")

    def __init__(self, lanes: Vector, parent: LaneFrame | None = None, picks: Vector | None = None) -> None:
        self.lanes = lanes  # ascending
        self.parent: Any = parent  # None only at the root, which lacks no value
        self.picks = lanes if picks is None else picks  # where the lanes stand in the parent

    def __missing__(self, slot: int) -> Vector:
        holder: LaneFrame = self.parent
        while slot not in holder:
            holder = holder.parent
        value = holder[slot]
        if len(value) > 1:
            value = value[self.places_in(holder)]
        self[slot] = value
        return value

    def narrow(self, picks: Vector) -> LaneFrame:
        return LaneFrame(self.lanes[picks], self, picks)

    def places_in(self, ancestor: LaneFrame) -> Vector:
        places, frame = self.picks, self.parent
        while frame is not ancestor:
            places, frame = frame.picks[places], frame.parent
        return places

    def directly_under(self, ancestor: LaneFrame) -> LaneFrame:
        """The same lanes without the frames in between, whose memory is then free."""
        if self is ancestor or self.parent is ancestor:
            return self
        return LaneFrame(self.lanes, ancestor, self.places_in(ancestor))


class Meeting(NamedTuple):
    """The threads that have jumped to a label since `entry` entered its construct, with what they brought."""

    entry: LaneFrame
    arrivals: list[tuple[LaneFrame, list[Vector]]]

    def merge(self, slots: Sequence[int]) -> LaneFrame | None:
        """One frame for all who came, with the label's values in `slots`."""
        entry, arrivals = self
        if not arrivals:
            return None
        if len(arrivals) == 1:
            frame, values = arrivals[0]
            frame.update(zip(slots, values, strict=True))
            return frame

        frame = entry
        if sum(len(part.lanes) for part, _ in arrivals) < len(entry.lanes):
            came = np.zeros(len(entry.lanes), bool)
            for part, _ in arrivals:
                came[part.picks] = True
            frame = entry.narrow(came.nonzero()[0])
        for position, slot in enumerate(slots):
            merged = np.empty(len(entry.lanes), arrivals[0][1][position].dtype)
            for part, values in arrivals:
                merged[part.picks] = values[position]
            frame[slot] = merged if frame is entry else merged[frame.picks]
        return frame


def spread(value: Vector, count: int) -> Vector:
    """A value with an element for each of `count` lanes."""
    return value if len(value) == count else value.repeat(count)


def pick(value: Vector, picks: Vector | slice) -> Vector:
    return value if len(value) == 1 else value[picks]

"""The errors that a tape's checks raise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits.errors import Error
from samebits.ir.types import Type
from samebits.source import Span
from samebits.tape.ir.primitive import Shape


class Complaint(NamedTuple):
    """How a fault is worded. In `why`, "{value}" and "{element}" stand for what was found, and where."""

    kind: type[Error]
    why: str
    fix: str


# Makes the exception from a check's value and its details.
Raising = Callable[..., BaseException]


MOST_DETAILS = 5


class OutOfRoomError(Exception):
    """A run needs the `Capacity` with this number to be at least `needed`."""

    def __init__(self, number: int, needed: int, where: Span | None) -> None:
        super().__init__(number, needed, where)
        self.number, self.needed, self.where = number, needed, where


class Fault(NamedTuple):
    """What makes a check's error, without the check's place in a tape."""

    complaint: Complaint | Raising | int
    span: Span | None
    types: tuple[Type, ...]  # of the value and the details
    inner: Shape | None  # the extents after the first, if an element can be named

    def error(self, value: float, element: int, *details: Any) -> BaseException:
        """`element` counts in C order."""
        if isinstance(self.complaint, int):
            return OutOfRoomError(self.complaint, int(value), self.span)
        if not isinstance(self.complaint, Complaint):
            return self.complaint(*details)
        kind, why, fix = self.complaint
        where = ""
        if self.inner is not None:
            index = np.unravel_index(element, (element + 1, *self.inner))
            where = f" (at element [{', '.join(map(str, index))}])"
        return kind(why.replace("{value}", str(value)).replace("{element}", where), self.span, fix)

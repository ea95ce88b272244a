"""What the planner is given, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from samebits.backends.protocol import Device, Origin
from samebits.ir.types import Type
from samebits.runtime.views import View
from samebits.source import Span
from samebits.tape.ir.nodes import Tape


class Request(NamedTuple):
    """`given` has a view or a scalar's type for each input, and then a view for each new output.

    No two views overlap, and only their layouts count. `updates` says which outputs replace which inputs.
    """

    tape: Tape
    device: Device
    given: Sequence[View | Type]
    updates: Mapping[int, int]
    fused: bool
    origin: Origin


class TapePlan(NamedTuple):
    """The body of a `Routine`, whose views lie in the given ones and in `scratch`.

    `kernels` counts the launches, with a loop's body once, and `programs` the distinct kernels among them.
    """

    body: list[Any]
    scratch: list[View]
    kernels: int
    programs: int
    text: Callable[[Mapping[Span, str]], str] | None = None  # see `describe`; None for a plan from the disk

"""Turn launches into a script that serves other arrays and scalars, which is how all replays begin.

A view that lies in a given array becomes a variable: the array's number, and the view's offset in it. With
`x` as the only given array, a launch on `(x[2:], table)` becomes a step on `(ReplayVariable(0, 16), table)`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.protocol import Device, Layout, ScalarLayout
from samebits.backends.script import CLOCK, Branch, Node, Repeat, RepeatWhile, ReplayVariable, Step, Straight
from samebits.ir.types import Type
from samebits.runtime import views
from samebits.runtime.launch import Launch, is_small
from samebits.runtime.recorder import Iteration
from samebits.runtime.replay.hazards import phases_of, predecessors_of
from samebits.runtime.views import View


class GivenScalar(NamedTuple):
    """As a launch's argument: the scalar with this position among the scalars that a run is given."""

    number: int


class Calls(NamedTuple):
    """Calls, each a list of launches, whose hazards are known. `barriers` is a plan's mode."""

    launches: Sequence[Sequence[Launch]]
    predecessors: Sequence[Sequence[int]]
    barriers: str = "hazard"
    first: int = 0  # the number of the first, which errors name


class ControlledCall(NamedTuple):
    """A call whose body has branches or loops. It overlaps no other."""

    number: int
    body: Sequence[Any]


def with_launches(body: Sequence[Any], change: Callable[[Launch], Launch]) -> list[Any]:
    """For a body of launches, branches and loops."""

    def changed(item: Any) -> Any:
        if isinstance(item, Branch):
            return Branch(item.flag, with_launches(item.then, change), with_launches(item.otherwise, change))
        return (
            change(item) if isinstance(item, Launch) else item._replace(body=with_launches(item.body, change))
        )

    return list(map(changed, body))


class Relocation:
    """`body` lists launches, `Calls`, `ControlledCall`s, branches and loops, in program order.

    `given` has a sample of each array that a run is given, and the type of each scalar. A run's arrays must
    have the layouts, the alignment to 16 bytes and the overlaps of the samples, which are not kept alive.
    All other views are kept, and flags must be among them. Every launch has at least one thread.
    """

    def __init__(self, device: Device, body: Sequence[Any], given: Sequence[View | Type]) -> None:
        self._device = device
        self.variables = tuple(each if isinstance(each, Type) else None for each in given)
        self._scalars = [number for number, type_ in enumerate(self.variables) if type_]
        extents = [
            (*views.byte_range(each), views.address_of(each))
            if isinstance(each, np.ndarray) and each.size
            else (0, 0, 0)
            for each in given
        ]
        self._lows, self._highs, self._starts = np.array(extents, np.int64).reshape(-1, 3).T.copy()
        self.fixed: dict[int, View] = {}  # the views that are kept, by the identity of their steps' values
        self.kernels: dict[int, object] = {}  # by the identity of their programs
        self._resolved: dict[int, tuple[Any, Layout]] = {}
        self.nodes = self._nodes(body)
        self._resolved.clear()

    def _nodes(self, body: Sequence[Any], call: int = -1) -> list[Node]:
        nodes: list[Node] = []
        for is_launch, items in groupby(body, lambda item: isinstance(item, Launch)):
            if is_launch:
                calls = [[launch] for launch in items]
                nodes.append(self._straight(Calls(calls, predecessors_of(calls)), call))
                continue
            for item in items:
                is_call = isinstance(item, ControlledCall)
                nodes += self._nodes(item.body, item.number) if is_call else [self._node(item, call)]
        return nodes

    def _node(self, item: Calls | Branch | RepeatWhile | Repeat, call: int) -> Node:
        if isinstance(item, Calls):
            return self._straight(item, None)
        if isinstance(item, Repeat):
            return Repeat(item.turns, self._nodes(item.body, call))
        flag = self._fixed_value(item.flag)
        if isinstance(item, RepeatWhile):
            return RepeatWhile(flag, self._nodes(item.body, call))
        return Branch(flag, self._nodes(item.then, call), self._nodes(item.otherwise, call))

    def _straight(self, calls: Calls, within: int | None) -> Straight:
        """A call's own launches run in order, each in a phase of its own. All may lie `within` one call."""
        longest = max(map(len, calls.launches), default=1)
        phases = phases_of(calls.predecessors, calls.barriers)
        steps: list[Step] = []
        ends: list[int] = []
        for call, launches in enumerate(calls.launches):
            after = tuple(ends[earlier] for earlier in calls.predecessors[call])
            for turn, launch in enumerate(launches):
                resolved = list(map(self._resolve, launch.arguments))
                values, layouts = (tuple(pair[part] for pair in resolved) for part in (0, 1))
                self.kernels[id(launch.program)] = launch.kernel
                place = phases[call] * longest + turn, after if calls.barriers == "hazard" else None
                name = calls.first + call if within is None else within
                steps.append(
                    Step(launch.program, launch.geometry, layouts, values, launch.origin, name, *place)
                )
                after = (len(steps) - 1,)
            ends.append(len(steps) - 1)
        return Straight(steps)

    def _resolve(self, argument: Any) -> tuple[Any, Layout]:
        if isinstance(argument, GivenScalar):
            return ReplayVariable(self._scalars[argument.number]), ScalarLayout(small=False)
        if isinstance(argument, Iteration):
            return ReplayVariable(CLOCK), ScalarLayout(small=False)
        if not isinstance(argument, np.ndarray):
            return argument, ScalarLayout(is_small(argument))
        if id(argument) not in self._resolved:
            layout = views.layout_of(argument, exact=not self._device.on_host)
            self._resolved[id(argument)] = self._array_value(argument), layout
        return self._resolved[id(argument)]

    def _array_value(self, view: View) -> Any:
        if view.size == 0:
            return self._fixed_value(views.allocate(self._device, view.shape, view.dtype))
        if self.variables:
            address = views.address_of(view)
            holds = (self._lows <= address) & (address < self._highs)
            if holds[number := int(holds.argmax())]:
                return ReplayVariable(number, address - int(self._starts[number]), address)
        return self._fixed_value(view)

    def _fixed_value(self, view: View) -> Any:
        value = view if self._device.on_host else _FixedAddress(views.address_of(view))
        self.fixed[id(value)] = view
        return value


class _FixedAddress(int):
    """Unlike a plain int, it has an identity of its own."""

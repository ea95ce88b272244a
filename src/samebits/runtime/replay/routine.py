"""Launches and control flow, made ready to run many times on other arrays and scalars.

A body is a list of `Launch`, `Calls`, `Branch`, `While` and `Repeat` items. Order is program order, and
launches that have no hazard between them may overlap.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.idle import MOST_KEPT_BYTES, IdleRelease
from samebits.backends.protocol import Device, Layout, Origin, ScalarLayout
from samebits.backends.script import CLOCK, Node, Replay, Script, Step, Straight, Variable, steps_of
from samebits.backends.script import Branch as Branch
from samebits.backends.script import Repeat as Repeat
from samebits.backends.script import While as While
from samebits.errors import Error
from samebits.ir.types import Type
from samebits.locking import Lock
from samebits.runtime import views
from samebits.runtime.launch import HANDLER, Launch, is_small
from samebits.runtime.recorder import RECORDER, Iteration
from samebits.runtime.replay.hazards import phases_of, predecessors_of
from samebits.runtime.replay.scratch import note_scratch
from samebits.runtime.replay.stepping import Stepper, direct_replay
from samebits.runtime.views import View

# Up to this many launches cost a GPU's host less one by one than as a graph with a table of arguments.
_MOST_DIRECT_STEPS = 3


class Scalar(NamedTuple):
    """As a launch's argument: the scalar with this position among those that a run is given."""

    number: int


class Calls(NamedTuple):
    """Calls, each a list of launches, whose hazards are known. `barriers` is a plan's mode."""

    launches: Sequence[Sequence[Launch]]
    predecessors: Sequence[Sequence[int]]
    barriers: str = "hazard"


class Routine:
    """A view that lies in one of `arrays` stands for the same part of the array that a run is given.

    Those arrays must have the layouts, the alignment to 16 bytes and the overlaps of these, which are not
    kept alive. All other views are, and flags must be among them. Every launch has at least one thread.
    `scratch` is memory whose contents no run leaves to the next.
    """

    def __init__(
        self,
        device: Device,
        body: Sequence[Any],
        arrays: Sequence[View] = (),
        scalars: Sequence[Type] = (),
        *,
        scratch: Sequence[View] = (),
        fused: bool = False,
        blame: Callable[[Error, int, int], Error] = lambda error, call, run: error,
    ) -> None:
        self._device = device
        self._places = [(*views.byte_range(a), views.address_of(a)) if a.size else (0, 0, 0) for a in arrays]
        self._lows, self._highs, _ = np.array(self._places, np.int64).reshape(-1, 3).T.copy()
        self._fixed: dict[int, View] = {}  # by the identity of the value that stands for each
        self._resolved: dict[int, tuple[Any, Layout]] = {}
        self._kernels: dict[int, object] = {}
        variables = (*(None for _ in arrays), *scalars)
        self._script = Script(self._nodes(body), variables, fused, blame)
        self._resolved.clear()
        self._stepper = Stepper(device, self._script, self._fixed, self._kernels)
        self._replay: Replay | None = None
        # A replay's table of arguments and the scratch memory serve one run at a time.
        self._lock = Lock()
        self._scratch = [view for view in scratch if view.size]
        for view in self._scratch if device.on_host else ():
            note_scratch(view)
        self._idle: IdleRelease | None = None
        self._release_when_idle_if_large()

    def run(self, given: Sequence[Any], origin: Origin, times: int = 1, start: int = 0) -> None:
        """`given` has a view for each of the arrays, and then the scalars."""
        if HANDLER.get() or self._device.capabilities.interprets:
            if self._scratch and (recorder := RECORDER.get()):
                recorder.surround(self._in_use)  # the plan's launches will use this scratch memory
            with self._in_use():
                self._stepper.run(given, times, start)
            return
        if not self._device.on_host:
            given = [views.address_of(item) if type(item) is views.DeviceView else item for item in given]
        with self._lock:
            # A run that a fault, Ctrl-C or a fork cuts short leaves its replay unfit for another.
            replay, self._replay = self._replay, None
            if replay and not self._idle:
                replay(given, times, start, origin)
                self._replay = replay
                return
            replay = replay or self._prepare()
            self._release_when_idle_if_large(replay)
            with self._in_use():
                replay(given, times, start, origin)
                self._replay = replay

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            if idle := self._idle:
                idle.begin()
            try:
                yield
            finally:
                if idle:
                    idle.end()

    def _all_scratch(self, replay: Replay | None) -> list[View]:
        return [*self._scratch, *getattr(replay, "scratch", ())]

    def _release_when_idle_if_large(self, replay: Replay | None = None) -> None:
        """A GPU's graph holds fixed addresses, whose memory cannot go."""
        if self._device.on_host and not self._idle:
            if sum(view.nbytes for view in self._all_scratch(replay)) > MOST_KEPT_BYTES:
                self._idle = IdleRelease(self._lock, self._discard_scratch)

    def _discard_scratch(self) -> None:
        from samebits.backends.cpu.memory import discard

        for view in self._all_scratch(self._replay):
            discard(view)

    def _prepare(self) -> Replay:
        nodes, variables, *_ = self._script
        if not self._device.on_host and variables and len(nodes) == 1 and isinstance(nodes[0], Straight):
            steps = list(steps_of(nodes))
            if len(steps) <= _MOST_DIRECT_STEPS and all(step.call < 0 for step in steps):
                return direct_replay(self._device, steps)
        return self._device.prepare_script(self._script)

    def _nodes(self, body: Sequence[Any]) -> list[Node]:
        nodes: list[Node] = []
        for is_launch, items in groupby(body, lambda item: isinstance(item, Launch)):
            if is_launch:
                calls = [[launch] for launch in items]
                nodes.append(self._straight(Calls(calls, predecessors_of(calls)), numbered=False))
            else:
                nodes += map(self._node, items)
        return nodes

    def _node(self, item: Calls | Branch | While | Repeat) -> Node:
        if isinstance(item, Calls):
            return self._straight(item, numbered=True)
        if isinstance(item, Repeat):
            return Repeat(item.turns, self._nodes(item.body))
        flag = self._fixed_value(item.flag)
        if isinstance(item, While):
            return While(flag, self._nodes(item.body))
        return Branch(flag, self._nodes(item.then), self._nodes(item.otherwise))

    def _straight(self, calls: Calls, *, numbered: bool) -> Straight:
        """A call's own launches run in order, each in a phase of its own."""
        longest = max(map(len, calls.launches), default=1)
        phases = phases_of(calls.predecessors, calls.barriers)
        steps: list[Step] = []
        ends: list[int] = []
        for call, launches in enumerate(calls.launches):
            after = tuple(ends[earlier] for earlier in calls.predecessors[call])
            for turn, launch in enumerate(launches):
                resolved = list(map(self._resolve, launch.arguments))
                values, layouts = (tuple(pair[part] for pair in resolved) for part in (0, 1))
                self._kernels[id(launch.program)] = launch.kernel
                place = phases[call] * longest + turn, after if calls.barriers == "hazard" else None
                name = call if numbered else -1
                steps.append(
                    Step(launch.program, launch.geometry, layouts, values, launch.origin, name, *place)
                )
                after = (len(steps) - 1,)
            ends.append(len(steps) - 1)
        return Straight(steps)

    def _resolve(self, argument: Any) -> tuple[Any, Layout]:
        if isinstance(argument, Scalar):
            return Variable(len(self._places) + argument.number), ScalarLayout(small=False)
        if isinstance(argument, Iteration):
            return Variable(CLOCK), ScalarLayout(small=False)
        if not isinstance(argument, np.ndarray):
            return argument, ScalarLayout(is_small(argument))
        if id(argument) not in self._resolved:
            layout = views.layout_of(argument, exact=not self._device.on_host)
            self._resolved[id(argument)] = self._array_value(argument), layout
        return self._resolved[id(argument)]

    def _array_value(self, view: View) -> Any:
        if view.size == 0:
            return self._fixed_value(views.allocate(self._device, view.shape, view.dtype))
        if self._places:
            address = views.address_of(view)
            holds = (self._lows <= address) & (address < self._highs)
            if holds[number := int(holds.argmax())]:
                return Variable(number, address - self._places[number][2], address)
        return self._fixed_value(view)

    def _fixed_value(self, view: View) -> Any:
        value = view if self._device.on_host else _Address(views.address_of(view))
        self._fixed[id(value)] = view
        return value


class _Address(int):
    """Unlike a plain int, it has an identity of its own."""

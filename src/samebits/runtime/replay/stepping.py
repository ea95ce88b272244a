"""Run a script from Python, a launch at a time."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from samebits.backends.protocol import ArrayLayout, Device
from samebits.backends.script import (
    CLOCK,
    Branch,
    Node,
    Repeat,
    Replay,
    ReplayVariable,
    Script,
    Step,
    Straight,
)
from samebits.errors import BoundsError, LaunchError
from samebits.introspection.writer import FunctionWriter, listed
from samebits.runtime import copying, views
from samebits.runtime.launch import HANDLER, Launch, runner_for, submit
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import View


class ScriptInterpreter:
    """For the reference, and for handlers, which must see every launch.

    The reference takes any order that the steps allow, so that a missing edge shows without a GPU.
    """

    def __init__(
        self, device: Device, script: Script, fixed: Mapping[int, View], kernels: Mapping[int, object]
    ) -> None:
        self._device = device
        self._script = script
        self._fixed = fixed
        self._kernels = kernels
        self._shuffler = random.Random(0)

    def run(self, given: Sequence[Any], times: int, start: int) -> None:
        for run in range(start, start + times):
            self._nodes(self._script.nodes, [*given, run])

    def _nodes(self, nodes: Sequence[Node], given: list[Any]) -> None:
        for node in nodes:
            if isinstance(node, Straight):
                self._straight(node, given)
            elif recorder := RECORDER.get():
                decider: Any = node.turns if isinstance(node, Repeat) else self._fixed[id(node.flag)]
                bodies = (partial(self._nodes, body, given) for body in node[1:])
                recorder.add_control(partial(type(node), decider), *bodies)
            elif isinstance(node, Repeat):
                for _ in range(node.turns):
                    self._nodes(node.body, given)
            elif isinstance(node, Branch):
                self._nodes(node.then if self._holds(node.flag) else node.otherwise, given)
            else:
                while self._holds(node.flag):
                    self._nodes(node.body, given)

    def _holds(self, flag: Any) -> bool:
        return bool(copying.to_host(self._fixed[id(flag)]).item())

    def _straight(self, straight: Straight, given: list[Any]) -> None:
        faults: dict[int, Exception] = {}
        for position in range(len(straight.steps)) if HANDLER.get() else self._shuffled(straight):
            step = straight.steps[position]
            arguments = tuple(self._argument(step, number, given) for number in range(len(step.values)))
            kernel = self._kernels[id(step.program)]
            try:
                submit(Launch(step.program, arguments, step.geometry, self._device, step.origin, kernel))
            except (BoundsError, LaunchError) as error:
                faults[position] = self._script.blame(error, step.call, given[CLOCK])
            except Exception as error:  # a traced function's own
                faults[position] = error
        if faults:
            raise faults[min(faults)]

    def _shuffled(self, straight: Straight) -> Iterator[int]:
        if any(step.after is None for step in straight.steps):
            for phase in straight.phases():
                yield from self._shuffler.sample(phase, len(phase))
            return
        waits = [len(step.after or ()) for step in straight.steps]
        followers: list[list[int]] = [[] for _ in waits]
        for position, step in enumerate(straight.steps):
            for earlier in step.after or ():
                followers[earlier].append(position)
        ready = [position for position, count in enumerate(waits) if not count]
        while ready:
            yield (position := ready.pop(self._shuffler.randrange(len(ready))))
            for follower in followers[position]:
                waits[follower] -= 1
                if not waits[follower]:
                    ready.append(follower)

    def _argument(self, step: Step, position: int, given: list[Any]) -> Any:
        value, layout = step.values[position], step.layouts[position]
        if not isinstance(layout, ArrayLayout):
            return given[value.number] if isinstance(value, ReplayVariable) else value
        if not isinstance(value, ReplayVariable):
            return self._fixed[id(value)]
        whole, dtype = given[value.number], step.program.parameters[position].type.dtype
        return views.view_in(whole, value.offset, layout.shape, layout.strides, dtype)


def direct_replay(device: Device, steps: Iterable[Step], *, blames_caller: bool = False) -> Replay:
    """Call each step's runner in turn. It keeps nothing between runs, so threads may share it.

    A fault names the place where its launch was made or, if it `blames_caller`, that of the run.
    """
    writer = FunctionWriter()  # a loop over the arguments would take as long as the launch

    def spelled(value: Any) -> str:
        if not isinstance(value, ReplayVariable):
            return writer.constant(value)
        given = f"given[{value.number}]"
        return writer.call(_advanced, given, str(value.offset)) if value.offset else given

    for step in steps:
        runner = runner_for(device, step.program, step.geometry, step.layouts)
        origin = "caller" if blames_caller else writer.constant(step.origin)
        writer.lines.append(writer.call(runner, f"[{listed(map(spelled, step.values))}]", origin))
    body = ["while times > 0:", "    times -= 1", *(f"    {line}" for line in writer.lines)]
    return writer.function("given, times, start, caller", body)


def _advanced(start: int | View, offset: int) -> int | View:
    """A runner knows the layouts, so it needs only an address, or a host array that begins there."""
    return start + offset if isinstance(start, int) else views.view_in(start, offset, (), None, start.dtype)

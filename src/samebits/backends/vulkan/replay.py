"""Replay a script by recording its dispatches afresh, which takes about as long as the GPU's barriers do.

Vulkan has no loops or branches among its commands, but it can read a dispatch's grid from memory. A *gate*
is a table of the grids in a branch's arm or a loop's body. A small kernel fills it in, or with zeros, as a
flag says. So a branch needs no wait, and the host records several turns of a loop before it looks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from samebits.backends.fault_record import RecordedFault
from samebits.backends.gpu.launches import Triple
from samebits.backends.protocol import ArrayLayout, Geometry, Origin, ScalarLayout
from samebits.backends.script import (
    Branch,
    Node,
    Repeat,
    RepeatWhile,
    ReplayVariable,
    Script,
    Step,
    Straight,
    steps_of,
)
from samebits.backends.vulkan import driver
from samebits.backends.vulkan.commands import Place
from samebits.errors import Error
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Program, Value
from samebits.ir.types import BOOL, I64, U32

if TYPE_CHECKING:
    from samebits.backends.vulkan.device import VulkanDevice

# Skipping so many steps costs more than waiting for a flag does.
_MOST_IDLE_STEPS = 16
_MOST_STEPS_PER_LOOK = 256


class VulkanReplay:
    def __init__(self, device: VulkanDevice, script: Script) -> None:
        self._device, self._queue, self._script = device, device.queue, script
        self._dispatcher = cache(device.dispatcher)
        self._can_fault = any(self._of(step).compiled.can_fault for step in steps_of(script.nodes))
        self._whole = self._sequence(script.nodes)

    def __call__(self, values: Sequence[Any], times: int, start: int, origin: Origin) -> None:
        driver.refuse_if_forked()
        with self._queue.reserved():
            for run in range(start, start + times):
                self._whole([*values, run], None)  # the clock is variable -1

    def _of(self, step: Step) -> Any:
        return self._dispatcher(step.program, step.geometry, step.layouts)

    def _sequence(self, nodes: Sequence[Node]) -> _Part:
        parts = [self._part(node) for node in nodes]

        def sequence(given: list[Any], gate: _Gate | None) -> None:
            for part in parts:
                part(given, gate)

        return sequence

    def _part(self, node: Node) -> _Part:
        if isinstance(node, Straight):
            return self._straight(node)
        if isinstance(node, Branch):
            return self._branch(node)
        return self._repeat(node) if isinstance(node, Repeat) else self._repeat_while(node)

    def _straight(self, straight: Straight) -> _Part:
        admit, steps = self._queue.admit, []
        for step, overlaps in zip(straight.steps, self._overlaps(straight), strict=True):
            variables = [
                (at, each) for at, each in enumerate(step.values) if isinstance(each, ReplayVariable)
            ]
            blame = partial(_step_error, self._script.blame, step)
            steps.append((self._of(step), step, variables, blame, overlaps))

        def run(given: list[Any], gate: _Gate | None) -> None:
            for dispatcher, step, variables, blame, overlaps in steps:
                values: Any = step.values
                if variables:
                    values = list(values)
                    for position, (number, offset, _) in variables:
                        values[position] = given[number] + offset if offset else given[number]
                if gate and dispatcher.needs_the_host(values):
                    if not gate.is_open():
                        return
                    gate = None
                can_fault = dispatcher.compiled.can_fault
                serial = admit(can_fault, can_fault and partial(blame, given[-1]), step.origin)
                dispatcher.run(values, serial, gate, overlaps)

        return run

    def _overlaps(self, straight: Straight) -> list[bool]:
        """For each step, whether it needs no barrier. Steps share the fault record and scratch memory."""
        overlaps: list[bool] = []
        first, shares = 0, False  # of the steps since the last barrier
        for position, step in enumerate(straight.steps):
            dispatcher = self._of(step)
            is_free = (
                step.phase == straight.steps[first].phase
                if step.after is None
                else all(earlier < first for earlier in step.after)
            )
            can_fault = dispatcher.compiled.can_fault
            overlaps.append(
                position > 0 and is_free and not (dispatcher.needs_scratch or (can_fault and shares))
            )
            if not overlaps[-1]:
                first, shares = position, False
            shares |= can_fault
        return overlaps

    def _gate(self, flag: int, opens_on: bool, nodes: Sequence[Node]) -> _Gate:
        grids = [grid for step in steps_of(nodes) for grid, _ in self._of(step).pieces]
        return _Gate(self._device, self._dispatcher, flag, opens_on, grids)

    def _branch(self, branch: Branch) -> _Part:
        arms = [
            (self._gate(branch.flag, opens_on, nodes), self._sequence(nodes), _is_light(nodes))
            for opens_on, nodes in ((True, branch.then), (False, branch.otherwise))
            if nodes
        ]

        def run(given: list[Any], outer: _Gate | None) -> None:
            for gate, _, _ in arms:  # before either arm, which may change the flag
                gate.decide(outer)
            for gate, arm, is_light in arms:
                if is_light:
                    arm(given, gate)
                elif gate.is_open():
                    arm(given, None)

        return run

    def _repeat(self, loop: Repeat) -> _Part:
        body = self._sequence(loop.body)
        turns_per_look = max(_MOST_STEPS_PER_LOOK * 16 // _step_count(loop.body), 1)

        def run(given: list[Any], gate: _Gate | None) -> None:
            for turn in range(1, loop.turns + 1):
                body(given, gate)
                if self._can_fault and turn % turns_per_look == 0 and self._queue.has_faulted():
                    return

        return run

    def _repeat_while(self, loop: RepeatWhile) -> _Part:
        gate, body = self._gate(loop.flag, True, loop.body), self._sequence(loop.body)
        steps = _step_count(loop.body)
        most_ahead = _MOST_STEPS_PER_LOOK // steps if _has_no_loops(loop.body) else 0

        def run(given: list[Any], outer: _Gate | None) -> None:
            turns = 0
            while True:
                gate.decide(outer)
                if not gate.is_open():
                    return
                body(given, None)
                # So that turns in vain cost at most a little more than half of what the others did.
                ahead = min(turns // 2 + _MOST_IDLE_STEPS // 2 // steps, most_ahead)
                for _ in range(ahead):
                    gate.decide(outer)
                    body(given, gate)
                turns += 1 + ahead

        return run


class _Gate:
    """Its table has each distinct grid once. The first is one block, and so says whether the gate is open."""

    def __init__(
        self,
        device: VulkanDevice,
        dispatcher: Callable[..., Any],
        flag: int,
        opens_on: bool,
        grids: list[Triple],
    ) -> None:
        self._queue = device.queue
        distinct = list(dict.fromkeys([(1, 1, 1), *grids]))
        words = np.array(distinct, np.uint32)
        self._memory = device.allocate(2 * words.nbytes)
        self._grids, self.table = self._memory.address, self._memory.address + words.nbytes
        device.upload(self._grids, words.ctypes.data, words.nbytes)
        with self._queue.reserved():
            buffer, start = self._queue.pool.place_of(self.table)
        self._places = {grid: Place(buffer, start + 12 * row) for row, grid in enumerate(distinct)}
        self._flag, self._opens_on = int(flag), opens_on
        size, one, many = (words.size,), partial(ArrayLayout, (1,)), ArrayLayout((words.size,), (4,), 4)
        layouts = one((1,), 1), ScalarLayout(small=False), one((4,), 4), one((8,), 8), many, many
        self._deciding = dispatcher(_deciding(), Geometry(size, size), layouts)

    def decide(self, outer: _Gate | None) -> None:
        around = outer.table if outer else self._grids
        self._deciding.run(
            (self._flag, self._opens_on, around, self._queue.record, self._grids, self.table), 0
        )

    def is_open(self) -> bool:
        return any(self._queue.read(self.table, 4))

    def grid_for(self, grid: Triple) -> Place:
        return self._places[grid]


# Queues some nodes once, given the variables' values and the gate that they are behind.
_Part = Callable[[list[Any], _Gate | None], None]


@cache
def _deciding() -> Program:
    """After a fault no gate opens, since a loop might never end."""
    flag, opens_on = Buffer("flag", BOOL, (None,)), Value(BOOL)
    record = Buffer("record", I64, (None,))
    outer, grids, table = (Buffer(name, U32, (None,)) for name in ("outer", "grids", "table"))
    b = Builder()
    may_open = b.op("and", b.op("ne", b.load(outer, [0]), 0), b.op("eq", b.load(record, [0]), 0))
    opens = b.op("and", may_open, b.op("eq", b.load(flag, [0]), opens_on))
    word = [b.query("global_id")]
    b.store(table, word, b.op("select", opens, b.load(grids, word), 0))
    return Program("decide", (flag, opens_on, outer, record, grids, table), b.finish(), 1, None, "unchecked")


def _step_error(
    blame: Callable[[Error, int, int], Error], step: Step, run: int, fault: RecordedFault, origin: Origin
) -> Error:
    return blame(fault.error(step.program, step.geometry, step.layouts, origin), step.call, run)


def _step_count(nodes: Sequence[Node]) -> int:
    return max(sum(1 for _ in steps_of(nodes)), 1)


def _has_no_loops(nodes: Sequence[Node]) -> bool:
    return all(
        _has_no_loops([*node.then, *node.otherwise])
        if isinstance(node, Branch)
        else isinstance(node, Straight)
        for node in nodes
    )


def _is_light(nodes: Sequence[Node]) -> bool:
    return _has_no_loops(nodes) and _step_count(nodes) <= _MOST_IDLE_STEPS

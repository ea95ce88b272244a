"""Replay a script as stretches of dispatches, with the host deciding as little as it can.

A short branch is part of a stretch, behind gates. So is the body of a loop, of which the host queues several
turns before it looks. Only long arms, and loops around loops, wait for each decision.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

from samebits.backends.protocol import Origin
from samebits.backends.script import (
    CLOCK,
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
from samebits.backends.vulkan.dispatching import Dispatcher
from samebits.backends.vulkan.gates import Gate
from samebits.backends.vulkan.stretches import MOST_REPETITIONS, Call, Entry, Stretch
from samebits.ir.nodes import Loop, find

if TYPE_CHECKING:
    from samebits.backends.vulkan.device import VulkanDevice

_MOST_IDLE_STEPS = 16  # skipping more costs more than waiting for a flag does
_MOST_GATED_STEPS = 64  # in a loop's body, since each starts later than one whose grid is known
_TURNS_PER_LOOK = 1024  # for a fault, in a counted loop
_MOST_SERIES_PER_LOOK = 8

_Part = Callable[[Call], None]


class VulkanReplay:
    def __init__(self, device: VulkanDevice, script: Script) -> None:
        self._device, self._queue, self._script = device, device.queue, script
        self._dispatcher = cache(device.dispatcher)
        steps = list(steps_of(script.nodes))
        self._can_fault = any(self._of(step).compiled.can_fault for step in steps)
        has_clock = any(_is_clock(value) for step in steps for value in step.values)
        self._clocks = device.allocate(8 * MOST_REPETITIONS) if has_clock else None
        self._looks_for_faults = False
        self._whole: Stretch | _Part
        if all(map(_is_flat, nodes := self._guarded(script.nodes))):
            self._whole = Stretch(self._queue, script, list(self._entries(nodes)), are_runs=True)
        else:
            self._whole = self._sequence(nodes)

    def __call__(self, values: Sequence[Any], times: int, start: int, origin: Origin) -> None:
        driver.forks.refuse_child()
        given = [*values, self._clocks.address if self._clocks else 0]
        with self._queue.reserved():
            if self._looks_for_faults:
                self._queue.watch(lambda: self._run(given, start, start + times, origin))
            else:
                self._run(given, start, start + times, origin)

    def _run(self, given: Sequence[Any], run: int, end: int, origin: Origin) -> None:
        queue, whole = self._queue, self._whole
        while run < end:
            count = min(whole.usual_repetitions, end - run) if end - run > 1 and type(whole) is Stretch else 1
            if self._clocks:
                numbers = struct.pack(f"<{count}Q", *(each % (1 << 64) for each in range(run, run + count)))
                queue.commands.write(queue.pool.place_of(self._clocks.address), numbers)
            if isinstance(whole, Stretch):
                whole.queue(Call(given, run, origin), count)
            else:
                whole(Call(given, run, origin))
            run += count

    def _of(self, step: Step) -> Dispatcher:
        """The number of the run is read from memory, since a recording serves many runs."""
        layouts = (
            layout._replace(indirect=True) if _is_clock(value) else layout
            for value, layout in zip(step.values, step.layouts, strict=True)
        )
        return self._dispatcher(step.program, step.geometry, tuple(layouts))

    def _guarded(self, nodes: Sequence[Node]) -> list[Node]:
        """After a fault a kernel's loop might never end. So a counted turn becomes a branch on no flag."""
        guarded: list[Node] = []
        for node in nodes:
            if isinstance(node, Branch):
                node = Branch(node.flag, self._guarded(node.then), self._guarded(node.otherwise))
            elif not isinstance(node, Straight):
                node = node._replace(body=self._guarded(node.body))
            if isinstance(node, Repeat):
                turn = [Branch(None, node.body, [])] if self._needs_guard(node) else list(node.body)
                self._looks_for_faults |= self._can_fault and node.turns >= _TURNS_PER_LOOK
                guarded += turn if node.turns == 1 else [Repeat(node.turns, turn)]
            else:
                guarded.append(node)
        return guarded

    def _needs_guard(self, loop: Repeat) -> bool:
        """Against a fault that came before the loop, a script has a loop of one turn."""
        steps = list(steps_of(loop.body))
        may_fault = (
            self._can_fault if loop.turns == 1 else any(self._of(step).compiled.can_fault for step in steps)
        )
        return may_fault and any(find(step.program.body, Loop) for step in steps)

    # What needs no decision by the host

    def _entries(
        self, nodes: Sequence[Node], gate: Gate | None = None, in_branch: bool = False
    ) -> Iterator[Entry]:
        for node in nodes:
            if isinstance(node, Straight):
                for step, overlaps in zip(node.steps, self._overlaps(node), strict=True):
                    yield Entry(self._of(step), step.values, step, gate, overlaps, in_branch)
                continue
            assert isinstance(node, Branch)
            arms = [(arm, *self._gate(node, truth, arm, gate)) for truth, arm in _arms_of(node)]
            yield from (deciding for _, _, deciding in arms)  # before either arm, which may change the flag
            for arm, own, _ in arms:
                yield from self._entries(arm, own, in_branch or node.flag is not None)

    def _overlaps(self, straight: Straight) -> Iterator[bool]:
        """For each step, whether it needs no barrier. Steps share the fault record and scratch memory."""
        first, has_fault, is_shut = 0, False, True  # of the steps since the last barrier
        for position, step in enumerate(straight.steps):
            dispatcher = self._of(step)
            can_fault, is_alone = dispatcher.compiled.can_fault, dispatcher.must_run_alone
            is_free = (
                step.phase == straight.steps[first].phase
                if step.after is None
                else all(earlier < first for earlier in step.after)
            )
            yield (overlaps := is_free and not (is_shut or is_alone or (can_fault and has_fault)))
            if not overlaps:
                first, has_fault, is_shut = position, False, is_alone
            has_fault |= can_fault

    def _gate(
        self, node: Branch | RepeatWhile, opens_on: bool, nodes: Sequence[Node], outer: Gate | None = None
    ) -> tuple[Gate, Entry]:
        """For the nodes' dispatches, with the entry that decides it."""
        grids = (grid for step in steps_of(nodes) for grid, _ in self._of(step).pieces)
        gate = Gate(self._device, self._queue, grids)
        heeds_faults = self._can_fault and (isinstance(node, RepeatWhile) or node.flag is None)
        self._looks_for_faults |= heeds_faults
        deciding = self._dispatcher(*gate.deciding_launch())
        return gate, Entry(
            deciding, gate.deciding_values(node.flag, opens_on, heeds_faults, outer), decides=gate
        )

    def _stretch(self, *entries: Entry) -> Stretch:
        return Stretch(self._queue, self._script, list(entries))

    # What does

    def _sequence(self, nodes: Sequence[Node]) -> _Part:
        parts: list[_Part] = []
        for is_flat, group in groupby(nodes, _is_flat):
            alike = list(group)
            parts += [self._stretch(*self._entries(alike)).queue] if is_flat else map(self._control, alike)

        def sequence(call: Call) -> None:
            for part in parts:
                part(call)

        return sequence

    def _control(self, node: Node) -> _Part:
        assert not isinstance(node, Straight)
        if isinstance(node, Branch):
            return self._branch(node)
        if isinstance(node, Repeat):
            return self._repeat(node)
        is_short = all(map(_is_flat, node.body)) and len(list(steps_of(node.body))) <= _MOST_GATED_STEPS
        return self._gated_loop(node) if is_short else self._host_loop(node)

    def _branch(self, branch: Branch) -> _Part:
        then, otherwise = self._sequence(branch.then), self._sequence(branch.otherwise)
        if branch.flag is None:
            self._looks_for_faults = True
            return lambda call: None if self._queue.has_faulted() else then(call)
        return lambda call: (then if any(self._queue.read(int(branch.flag), 1)) else otherwise)(call)

    def _repeat(self, loop: Repeat) -> _Part:
        is_flat = all(map(_is_flat, loop.body))
        body = self._stretch(*self._entries(loop.body)) if is_flat else self._sequence(loop.body)

        def run(call: Call) -> None:
            done = looked = 0
            while done < loop.turns:
                if isinstance(body, Stretch):
                    body.queue(call, count := min(body.usual_repetitions, loop.turns - done))
                else:
                    count = 1
                    body(call)
                done += count
                if self._can_fault and done >= looked + _TURNS_PER_LOOK:
                    looked = done
                    if self._queue.has_faulted():
                        return

        return run

    def _host_loop(self, loop: RepeatWhile) -> _Part:
        """It asks a gate and not the flag, since after a fault the loop might never end."""
        gate, deciding = self._gate(loop, True, [])
        test, body = self._stretch(deciding), self._sequence(loop.body)

        def run(call: Call) -> None:
            test.queue(call)
            while gate.is_open():
                body(call)
                test.queue(call)

        return run

    def _gated_loop(self, loop: RepeatWhile) -> _Part:
        """Once a turn has found the gate closed, nothing changes the flag, and so all later ones do."""
        gate, deciding = self._gate(loop, True, loop.body)
        entries = [deciding, *self._entries(loop.body, gate)]
        turn, fewest = self._stretch(*entries), max(_MOST_IDLE_STEPS // len(entries), 1)

        def run(call: Call) -> None:
            done = 0
            while not done or gate.is_open():
                ahead = max(done // 2, fewest)  # which bounds the share of turns that are queued in vain
                size = 1 << min(ahead, turn.usual_repetitions).bit_length() - 1
                for _ in range(min(ahead // size, _MOST_SERIES_PER_LOOK)):
                    turn.queue(call, size)
                    done += size

        return run


def _is_clock(value: object) -> bool:
    return isinstance(value, ReplayVariable) and value.number == CLOCK


def _arms_of(branch: Branch) -> list[tuple[bool, Sequence[Node]]]:
    return [(truth, arm) for truth, arm in ((True, branch.then), (False, branch.otherwise)) if arm]


def _is_flat(node: Node) -> bool:
    """Whether it can be part of a stretch."""
    if not isinstance(node, Branch):
        return isinstance(node, Straight)
    arms = node.then, node.otherwise
    return all(all(map(_is_flat, arm)) and len(list(steps_of(arm))) <= _MOST_IDLE_STEPS for arm in arms)

"""Launches and control flow, made ready to run many times on other arrays and scalars."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from samebits.backends.idle import MOST_KEPT_BYTES, IdleRelease
from samebits.backends.protocol import Device, Origin
from samebits.backends.script import Replay, Script, Straight, steps_of
from samebits.errors import Error
from samebits.ir.types import Type
from samebits.locking import Lock
from samebits.precedents import current
from samebits.runtime import views
from samebits.runtime.launch import HANDLER
from samebits.runtime.recorder import RECORDER
from samebits.runtime.replay.relocation import Relocation
from samebits.runtime.replay.scratch import note_scratch
from samebits.runtime.replay.stepping import ScriptInterpreter, direct_replay
from samebits.runtime.views import View

# Up to this many launches cost a GPU's host less one by one than as a graph with a table of arguments.
_MOST_DIRECT_STEPS = 3


class Routine:
    """See `Relocation` for `body` and `given`. Launches that have no hazard between them may overlap.

    `scratch` is memory whose contents no run leaves to the next.
    """

    def __init__(
        self,
        device: Device,
        body: Sequence[Any],
        given: Sequence[View | Type] = (),
        *,
        scratch: Sequence[View] = (),
        fused: bool = False,
        blame: Callable[[Error, int, int], Error] = lambda error, call, run: error,
    ) -> None:
        self._device = device
        self._is_interpreted, self._is_remote = device.capabilities.interprets, not device.on_host
        relocation = Relocation(device, body, given)
        self._script = Script(relocation.nodes, relocation.variables, fused, blame)
        self._interpreter = ScriptInterpreter(device, self._script, relocation.fixed, relocation.kernels)
        self._replay: Replay | None = None
        # A replay's table of arguments and the scratch memory serve one run at a time.
        self._lock = Lock()
        self._scratch = [view for view in scratch if view.size]
        for view in self._scratch if device.on_host else ():
            note_scratch(view)
        self._idle: IdleRelease | None = None
        self._release_when_idle_if_large()

    def run(self, given: Sequence[Any], origin: Origin, times: int = 1, start: int = 0) -> None:
        """`given` has views and scalars. While there is no handler, an address may stand for a view."""
        if HANDLER.get() or self._is_interpreted:
            if self._scratch and (recorder := RECORDER.get()):
                recorder.surround(self._in_use)  # the plan's launches will use this scratch memory
            with self._in_use():
                self._interpreter.run(given, times, start)
            return
        if self._is_remote:
            given = list(map(views.as_value, given))
        self.repeat(given, times, start, origin)

    def repeat(self, given: Sequence[Any], times: int, start: int, origin: Origin) -> None:
        """`run` on a device that compiles, with no handler, and with arguments as a runner takes them."""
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

    def prepare(self) -> None:
        """Compile now, instead of at the first run."""
        with self._lock:
            self._replay = self._replay or self._prepare()
            self._release_when_idle_if_large(self._replay)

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
        if self._is_remote and variables and len(nodes) == 1 and isinstance(nodes[0], Straight):
            steps = list(steps_of(nodes))
            # Where sizes vary, a graph would mostly serve too few runs to repay building it.
            if (len(steps) <= _MOST_DIRECT_STEPS or current()) and all(step.call < 0 for step in steps):
                return direct_replay(self._device, steps)
        return self._device.prepare_script(self._script)

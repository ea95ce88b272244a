"""A launch that passed its checks, and the quicker ways to repeat it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from samebits.backends.protocol import Origin, Runner
from samebits.runtime.launch import HANDLER, Launch, prepare, run
from samebits.runtime.recorder import guard_recording

RUNS_BEFORE_A_SHORTCUT = 64  # which by then would have saved what it costs to make
_MOST_PROBES = 2048  # each takes a word of the stack


class Shortcut(NamedTuple):
    """See `backends.cpu.shortcut`."""

    is_current: Callable[[], bool]
    repeat: Callable[..., Any]
    fail: Callable[[bytes, Origin], None]
    likeness: object  # keeps alive what the probes look for


class KnownLaunch:
    """It stands for all launches with the same summary and options, and keeps no array."""

    __slots__ = ("_launch", "_leaves", "_needs_staging", "is_current", "runner", "runs", "shortcut")

    def __init__(
        self,
        launch: Launch,
        is_current: Callable[[], bool],
        leaves: Callable[[Sequence[Any]], tuple[Any, ...]],
    ) -> None:
        self._launch, self._leaves = launch._replace(arguments=(), kernel=None), leaves
        self._needs_staging = launch.needs_staging
        self.is_current = is_current
        self.runner: Runner | None = None  # a launch that only handlers have seen may never be compiled
        self.runs = 0
        self.shortcut: Shortcut | None = None

    def pass_on(self, kernel: object, given: Sequence[Any], origin: Origin) -> None:
        """Like `submit`."""
        program, _, geometry, device, *_ = self._launch
        launch = Launch(program, self._leaves(given), geometry, device, origin, kernel)
        if handler := HANDLER.get():
            guard_captures(self.is_current, program.name)
            handler(launch)
            return
        run(launch)
        if not self._needs_staging:
            self.runner = prepare(launch)

    def find_shortcut(
        self, args: tuple[Any, ...], constants: Collection[int], options: Sequence[Any]
    ) -> None:
        """Only a launch on the CPU can have one."""
        owner: Any = getattr(self.runner, "__self__", None)
        if not getattr(owner, "has_shortcut", False) or _can_change(
            (*options, *(args[at] for at in constants))
        ):
            return
        from samebits.runtime.dispatch.probes import Likeness

        likeness = Likeness(args, constants, options, len(self._launch.program.parameters))
        if len(likeness.probes) <= _MOST_PROBES:
            self.shortcut = Shortcut(self.is_current, owner.shortcut(likeness.probes), owner.fail, likeness)


def guard_captures(is_current: Callable[[], bool], name: str) -> None:
    guard_recording(is_current, f"a value that kernel `{name}` reads from outside")


def _can_change(value: object) -> bool:
    """Whether its part of a launch's key can change while it stays the same object."""
    if isinstance(value, tuple):
        return any(map(_can_change, value))
    return hasattr(type(value), "__setitem__") or hasattr(type(value), "__dataclass_fields__")

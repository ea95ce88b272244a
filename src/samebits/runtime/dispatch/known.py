"""A launch that passed its checks, and the quicker ways to repeat it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samebits.backends.protocol import SMALL, Origin, Runner
from samebits.frontend import ConstArg
from samebits.runtime.array import Array
from samebits.runtime.dispatch import guests, summaries
from samebits.runtime.dispatch.summaries import Role, views_of
from samebits.runtime.launch import HANDLER, Launch, check_tables, prepare, run
from samebits.runtime.recorder import Iteration, guard_recording
from samebits.runtime.views import DeviceView, as_arguments

RUNS_BEFORE_A_SHORTCUT = 64  # which by then would have saved what it costs to make
_MOST_PROBES = 2048  # each takes a word of the stack

_IS_SMALL = f"{-SMALL} < {{0}} < {SMALL}"  # Such an integer gets code of its own.
_FITS = f"{-(1 << 63)} <= {{0}} < {1 << 63}"
_ROLES: dict[type, Role] = {
    np.ndarray: summaries.HOST_ARRAY,
    Array: summaries.ARRAY,
    DeviceView: summaries.DEVICE_VIEW,
    int: Role(f"{_IS_SMALL} or ({_FITS},)", "{0}"),
    **{np.dtype(code).type: Role(_IS_SMALL, "{0}") for code in np.typecodes["AllInteger"]},
    **dict.fromkeys((float, bool, np.bool_, np.float16, np.float32, np.float64), summaries.NUMBER),
    **dict.fromkeys((complex, np.complex64, np.complex128), Role(value="{0}.real, {0}.imag")),
    Iteration: Role("{0}._require_recording()", "{0}"),
    ConstArg: summaries.STATIC,
}


def kernel_role(kind: type, depth: int) -> Role | None:
    """The convention of a kernel's arguments."""
    return summaries.TUPLE if issubclass(kind, tuple) else _ROLES.get(kind) or summaries.guest_role(kind)


@dataclass(slots=True)
class Shortcut:
    """See `backends.cpu.shortcut`."""

    is_current: Callable[[], bool]
    repeat: Callable[..., Any]
    fail: Callable[[bytes, Origin], None]
    likeness: object  # keeps alive what the probes look for


class KnownLaunch:
    """It stands for all launches with the same summary and options, and keeps no array."""

    __slots__ = ("_has_complex", "_is_never_direct", "_launch", "is_current", "runner", "runs", "shortcut")

    def __init__(self, launch: Launch, is_current: Callable[[], bool], has_complex: bool) -> None:
        self._has_complex = has_complex
        self._launch = launch._replace(arguments=(), kernel=None)
        self._is_never_direct = launch.needs_staging or _may_write_a_table(launch)
        self.is_current = is_current
        self.runner: Runner | None = None  # a launch that only handlers have seen may never be compiled
        self.runs = 0
        self.shortcut: Shortcut | None = None

    def pass_on(self, kernel: object, leaves: Sequence[Any], origin: Origin) -> None:
        """Like `submit`."""
        program, _, geometry, device, *_ = self._launch
        arguments = (as_arguments if self._has_complex else tuple)(views_of(leaves))
        launch = Launch(program, arguments, geometry, device, origin, kernel)
        check_tables([launch])
        if handler := HANDLER.get():
            guard_captures(self.is_current, program.name)
            handler(launch)
            return
        run(launch)
        if not self._is_never_direct:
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


def runner_for_guests(launch: Launch, leaves: Sequence[Any]) -> Runner:
    """It has no shortcut, which could not look into another library's arrays."""
    from samebits.passes.safety import may_fault

    runner, shapes = prepare(launch), {buffer: view.shape for buffer, view in launch.arrays()}
    is_unsafe = not launch.device.on_host and may_fault(launch.program, launch.geometry.threads, shapes)
    farewell = guests.farewell(launch.device, leaves, may_fault=is_unsafe)

    def run_for_guests(values: Sequence[Any], origin: Origin) -> None:
        runner(values, origin)
        if farewell:
            farewell()

    return run_for_guests


def _may_write_a_table(launch: Launch) -> bool:
    """Whether one like it could be given an array that the kernel captures, so that each is checked."""
    return any(
        buffer in launch.effects.written and view.dtype == table.array.dtype and view.size <= table.array.size
        for table in launch.program.tables
        for buffer, view in launch.arrays()
        if not isinstance(view, DeviceView)
    )


def guard_captures(is_current: Callable[[], bool], name: str) -> None:
    guard_recording(is_current, f"a value that kernel `{name}` reads from outside")


def _can_change(value: object) -> bool:
    """Whether its part of a launch's key can change while it stays the same object."""
    if isinstance(value, tuple):
        return any(map(_can_change, value))
    return hasattr(type(value), "__setitem__") or hasattr(type(value), "__dataclass_fields__")

"""A launch as one record, and the route that takes it to a device.

Layers above (checking, recording, tracing) see every launch by way of `intercept`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np

from samebits.backends import protocol
from samebits.backends.faults import span_of_origin
from samebits.backends.protocol import Accelerator, Device, Geometry, Layout, Origin, Runner, ScalarLayout
from samebits.context import ContextScope, context_variable
from samebits.errors import LaunchError
from samebits.ir.effects import Effects, effects_of
from samebits.ir.float_mode import default_float_mode
from samebits.ir.nodes import Buffer, Program, Space, Table
from samebits.ir.validate import PORTABLE_LIMITS, check_limits
from samebits.runtime import staging, views
from samebits.runtime.geometry import show
from samebits.source import caller_origin, is_built_in


class Launch(NamedTuple):
    program: Program  # validated
    arguments: tuple[Any, ...]  # a view or a scalar for each of the program's parameters
    geometry: Geometry
    device: Device
    origin: Origin
    kernel: object = None  # the `Kernel` that the program was compiled from, if any
    whole: Whole | None = None  # set if this is one rank's part of a launch, which may then have no threads

    @property
    def effects(self) -> Effects:
        return effects_of_program(self.program)

    def arrays(self) -> Iterator[tuple[Buffer, views.View]]:
        pairs = zip(self.program.parameters, self.arguments, strict=True)
        return ((parameter, view) for parameter, view in pairs if isinstance(parameter, Buffer))

    def written(self) -> Iterator[tuple[Buffer, views.View]]:
        return ((buffer, view) for buffer, view in self.arrays() if buffer in self.effects.written)

    @property
    def is_users(self) -> bool:
        """Whether its kernel is the user's, and not one of samebits' own."""
        return self.program.span is not None and not is_built_in(self.program.span)

    @property
    def needs_staging(self) -> bool:
        """Whether host arrays must be copied to the device."""
        return not self.device.on_host and not all(views.accelerator_of(view) for _, view in self.arrays())


class Whole(NamedTuple):
    """A launch on distributed arrays, as a single process would make it."""

    outline: Launch  # its arrays have the right shapes, but no contents
    gather: Callable[[], Launch]  # gives it on copies of the arrays; all ranks must call this, or none


Handler = Callable[[Launch], None]

OWN_HANDLER: ContextVar[Handler | None] = context_variable("samebits launch handler", default=None)
# Whether `OWN_HANDLER` has the last word, even if it is None.
IS_HANDLED: ContextVar[bool] = context_variable("samebits launch is handled", default=False)


class HANDLER:
    """`HANDLER.get()` gives the handler of a launch that is made here and now.

    `runtime.watching` replaces `get` while a watch is open, so look it up at each use. A class's attribute
    costs a warm launch no more than a global does.
    """

    get: ClassVar[Callable[[], Handler | None]] = OWN_HANDLER.get


def intercept(handler: Handler) -> ContextScope[None]:
    """Hand this context's launches to `handler` instead of running them."""
    return ContextScope(None, lambda: handling(chained(handler, HANDLER.get()), is_final=False))


def handled_by(handler: Handler | None) -> ContextScope[None]:
    """As `intercept`, but the handlers of this moment see nothing."""
    return ContextScope(None, lambda: handling(handler, is_final=True))


def handling(handler: Handler | None, *, is_final: bool) -> dict[ContextVar[Any], Any]:
    return {OWN_HANDLER: handler, IS_HANDLED: is_final}


def chained(handler: Handler, outer: Handler | None) -> Handler:
    """It is called with `outer` in force, so it passes a launch on with `submit`."""

    def handle(launch: Launch) -> None:
        own, is_handled = OWN_HANDLER.get(), IS_HANDLED.get()
        try:
            OWN_HANDLER.set(outer)
            IS_HANDLED.set(True)
            handler(launch)
        finally:
            OWN_HANDLER.set(own)
            IS_HANDLED.set(is_handled)

    return handle


def launch_program(program: Program, arguments: Sequence[Any], geometry: Geometry, device: Device) -> None:
    """Launch ready-made IR. Keep the program: its compiled code is found by its identity."""
    submit(Launch(program, tuple(arguments), geometry, device, caller_origin()))


def submit(launch: Launch) -> None:
    """Check a launch, then give it to the innermost handler, or else run it."""
    check(launch)
    if 0 not in launch.geometry.threads or launch.whole:
        (HANDLER.get() or run)(launch)


def run(launch: Launch) -> None:
    """Run a checked launch, whatever handlers there are."""
    if 0 in launch.geometry.threads:
        return
    if not launch.needs_staging:
        prepare(launch)(values_of(launch), launch.origin)
        return
    assert isinstance(launch.device, Accelerator)
    written = [parameter in launch.effects.written for parameter in launch.program.parameters]
    with staging.staged(launch.device, launch.arguments, written) as arguments:
        run(launch._replace(arguments=arguments))


def prepare(launch: Launch) -> Runner:
    """Compile a launch that needs no staging. The runner serves all arguments with the same layouts."""
    layouts = layouts_of(launch.arguments, exact=not launch.device.on_host)
    return runner_for(launch.device, launch.program, launch.geometry, layouts)


def values_of(launch: Launch) -> list[Any]:
    """The arguments as a runner takes them."""
    return list(map(views.as_value, launch.arguments))


def layouts_of(arguments: Sequence[Any], *, exact: bool) -> tuple[Layout, ...]:
    return tuple(
        views.layout_of(item, exact=exact) if isinstance(item, np.ndarray) else ScalarLayout(is_small(item))
        for item in arguments
    )


def is_small(scalar: object) -> bool:
    return (
        isinstance(scalar, int | np.integer)
        and not isinstance(scalar, bool)
        and -protocol.SMALL < int(scalar) < protocol.SMALL
    )


@functools.lru_cache(maxsize=1024)
def runner_for(device: Device, program: Program, geometry: Geometry, layouts: tuple[Layout, ...]) -> Runner:
    with default_float_mode():
        return device.prepare(program, geometry, layouts)


@functools.lru_cache(maxsize=1024)
def effects_of_program(program: Program) -> Effects:
    return effects_of(program.body)


def check(launch: Launch) -> None:
    """Refuse what no device could run safely, and what is past this one's limits."""
    effects, name = launch.effects, launch.program.name
    for buffer, view in launch.arrays():
        if (access := effects.written.get(buffer)) and (
            views.is_broadcast(view) or not views.is_writable(view)
        ):
            state = (
                "a broadcast view, whose elements share memory" if views.is_broadcast(view) else "read-only"
            )
            why = f"kernel `{name}` writes to `{buffer.name}`, which is {state}"
            fix = views.advice_to_write(view)
        elif (access := effects.atomic.get(buffer)) and not view.flags.aligned:
            why = f"kernel `{name}` uses atomics on `{buffer.name}`, whose elements are not aligned"
            fix = "pass an aligned copy, such as array.copy()"
        else:
            continue
        raise LaunchError(
            why, span_of_origin(launch.origin), fix, [("here", access.span)] if access.span else []
        )
    check_tables([launch])
    check_groups(launch.program, launch.geometry, launch.origin)
    if (limits := launch.device.capabilities.limits) != PORTABLE_LIMITS:  # which the program is known to meet
        check_limits(effects, limits)


def check_tables(launches: Sequence[Launch]) -> None:
    """Refuse launches that run together, if one writes an array whose elements another has compiled in."""
    tables = {id(table.array): (table, each.program) for each in launches for table in each.program.tables}
    for launch in launches if tables else ():
        written = (view for buffer, view in launch.arrays() if buffer in launch.effects.written)
        for view, (table, program) in product(written, tables.values()):
            if views.overlap(view, table.array):
                why, fix = changed_table(table, program)
                raise LaunchError(why, span_of_origin(launch.origin), fix)


def changed_table(table: Table, program: Program) -> tuple[str, str]:
    name = f"`{table.name}`" if table.name else "an array"
    why = f"this changes {name}, which kernel `{program.name}` captures as a constant"
    return why, "pass that array to the kernel as an argument"


def check_groups(program: Program, geometry: Geometry, origin: Origin) -> None:
    shared = effects_of_program(program).buffers(Space.SHARED)
    if shared and not geometry.has_whole_groups and 0 not in geometry.threads:
        threads, size = show(geometry.threads), show(geometry.group_size)
        raise LaunchError(
            f"kernel `{program.name}` has shared memory, so it needs whole groups, "
            f"but threads={threads} is no multiple of group_size={size}",
            span_of_origin(origin),
            f"pass groups=sb.cdiv({threads}, {size}) instead of threads=, and test the index in the kernel",
            [("shared memory is declared here", shared[0].span)] if shared[0].span else [],
        )

"""Reverse mode: a kernel in which each thread does its work again, and then walks it backwards.

    y = x[j] * x[j]; out[i] = y     =>      g = d_out[i]; d_out[i] = 0; atomic_add(sum_x, j, 2 * g * x[j])

No thread keeps a tape. The adjoint of a branch or a turn *replays* it, which gives its values again and takes
the same way out. What is replayed in vain is sliced away afterwards.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Buffer, Program, Space, Value
from samebits.tape.derivatives.kernels.activity import Item, active_in
from samebits.tape.derivatives.kernels.checkpoints import CHECKPOINTS
from samebits.tape.derivatives.kernels.logs import Log, Logs, loads_of_written, recorder, replaying
from samebits.tape.derivatives.kernels.preparing import Prepared, checked, new_emitter, thread_index
from samebits.tape.derivatives.kernels.reversal import Reversal
from samebits.tape.derivatives.kernels.shadows import Shadows

_MOST_SLOTS, _LEAST_SLOTS = 34, 2  # for each loop's checkpoints
_ROOM_FOR_CHECKPOINTS = 8 * 1024  # bytes of a thread's local memory, which leaves some for higher derivatives


class Adjoint(NamedTuple):
    program: Program
    shadows: dict[Buffer, Buffer]
    sums: dict[Item, list[Buffer]]  # each starts as zeros; that of a scalar has one element
    recorder: Program | None  # which must run first
    logs: dict[Log, int | None]  # with the most entries of a thread, if that is known


@functools.lru_cache(maxsize=256)
def adjoint_of(kernel: Prepared) -> Adjoint:
    """A first attempt, with a log for each load that follows a store, shows which of them are needed."""
    logs: Logs = {load: Log.like(load, kernel.program) for load in loads_of_written(kernel.body)}
    slots = _MOST_SLOTS
    program, shadows = _attempt(kernel, logs, slots, checks_room=False)
    if logs:
        needed = {load: log for load, log in logs.items() if log.entries in program.parameters}
        by_type = {log.entries.type: log for log in needed.values()}
        logs = {load: by_type[log.entries.type] for load, log in needed.items()}
        program, shadows = _attempt(kernel, logs, slots, checks_room=True)
    while slots > _LEAST_SLOTS and _checkpoint_bytes(program) > _ROOM_FOR_CHECKPOINTS:
        slots //= 2
        program, shadows = _attempt(kernel, logs, slots, checks_room=True)

    owners = [table for table in kernel.owners.values() if table in program.parameters]
    in_loops = {each for loop in nodes.find(kernel.body, nodes.Loop) for each in nodes.walk(loop.body)}
    loads = {log: [load for load in logs if logs[load] is log] for log in logs.values()}
    return Adjoint(
        checked(program),
        shadows.of,
        {parameter: list(sums.values()) for parameter, sums in shadows.sums.items()},
        recorder(kernel, logs, owners) if logs or owners else None,
        {log: len(listed) if in_loops.isdisjoint(listed) else None for log, listed in loads.items()},
    )


def _checkpoint_bytes(program: Program) -> int:
    buffers = effects_of(program.body).buffers(Space.LOCAL)
    return sum(buffer.nbytes for buffer in buffers if buffer.name == CHECKPOINTS)


def _attempt(kernel: Prepared, logs: Logs, slots: int, *, checks_room: bool) -> tuple[Program, Shadows]:
    b, body = new_emitter(), replaying(kernel, logs)
    b.span = kernel.program.span
    for log in dict.fromkeys(logs.values()) if checks_room else ():  # the tape goes on after a failed check
        length = b.load(log.lengths, thread_index(b, kernel.program))
        with b.when(b.op("lt", b.extent(log.entries, 0), length)):
            b.leave()
    scalars = [
        each for each in kernel.program.parameters if isinstance(each, Value) and each in kernel.active
    ]
    buffers = [each for each in kernel.active if isinstance(each, Buffer)]
    active = active_in(body, [*scalars, *buffers], buffers)
    shadows = Shadows(b, kernel, body, active)
    reversal = Reversal(b, active, shadows, slots)
    reversal.reverse(body)
    for scalar in scalars:
        if adjoint := reversal.take(scalar):
            shadows.add_to_scalar(scalar, adjoint)
    outputs = {each for sums in shadows.sums.values() for each in sums.values()}
    outputs |= {each for each in shadows.of.values() if each.space is Space.GLOBAL}
    return kernel.derived("adjoint", [*map(nodes.Declare, reversal.locals), *b.finish()], outputs), shadows

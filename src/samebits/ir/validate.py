"""The gate between building a program and running it."""

from __future__ import annotations

from typing import NamedTuple

from samebits.errors import CompileError
from samebits.ir import nodes
from samebits.ir.effects import Effects, effects_of
from samebits.ir.nodes import Program, Space
from samebits.ir.structure import check_structure
from samebits.ir.uniformity import Uniformity


class Limits(NamedTuple):
    """The most memory that a kernel may declare."""

    shared_bytes: int  # for each group
    local_bytes: int  # for each thread


# The language promises these on every device, so a user's kernel is held to them wherever it runs.
PORTABLE_LIMITS = Limits(shared_bytes=48 * 1024, local_bytes=32 * 1024)


def validate(program: Program, limits: Limits = PORTABLE_LIMITS) -> None:
    """Raise `CompileError` for what the user got wrong, and `AssertionError` for malformed IR."""
    check_structure(program)
    check_limits(effects_of(program.body), limits)
    if any(isinstance(s, nodes.Barrier | nodes.Collective) for s in nodes.walk(program.body)):
        _check_convergence(program)


def check_limits(effects: Effects, limits: Limits) -> None:
    def check(space: Space, limit: int, what: str, fix: str) -> None:
        buffers = effects.buffers(space)
        if (total := sum(buffer.nbytes for buffer in buffers)) > limit:
            where = "every device" if limits == PORTABLE_LIMITS else "this device"
            why = f"the kernel needs {total:,} bytes of {what}, and the limit on {where} is {limit:,}"
            raise CompileError(why, max(buffers, key=lambda buffer: buffer.nbytes).span, fix)

    fix = "use smaller tiles, a narrower type or a smaller group_size"
    check(Space.SHARED, limits.shared_bytes, "shared memory per group", fix)
    fix = "pass an array with one row per thread instead"
    check(Space.LOCAL, limits.local_bytes, "local memory per thread", fix)


def _check_convergence(program: Program) -> None:
    uniformity = Uniformity(program.body, group_size=program.group_size)
    for statement, (scope, branch) in uniformity.control.items():
        if not isinstance(statement, nodes.Barrier | nodes.Collective):
            continue
        if branch is None or scope >= statement.scope:
            continue
        what = "barrier" if isinstance(statement, nodes.Barrier) else "collective"
        threads = statement.scope.name.lower()
        condition = f"the condition `{branch.span.text()}`" if branch.span else "a condition"
        notes = [("some threads go another way here", branch.span)] if branch.span else []
        origin = uniformity.origin(branch.condition)
        if origin and origin.span:
            notes.append(("the condition depends on this", origin.span))
        raise CompileError(
            f"every thread of a {threads} must reach this {what}, but {condition} can differ within one",
            statement.span,
            f"move the {what} out from under the condition, or make the condition the same for the whole "
            f"{threads}; a thread that is finished may `return` from the kernel",
            notes,
        )

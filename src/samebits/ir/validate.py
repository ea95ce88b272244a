"""The gate between building a program and running it."""

from __future__ import annotations

from samebits.errors import CompileError
from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Buffer, Program, Space
from samebits.ir.structure import check_structure
from samebits.ir.uniformity import Uniformity


def validate(program: Program) -> None:
    """Raise `CompileError` for what the user got wrong, and `AssertionError` for malformed IR."""
    check_structure(program)
    effects = effects_of(program.body)
    _check_memory(
        effects.buffers(Space.SHARED),
        nodes.MAX_SHARED_BYTES,
        "shared memory per group",
        "use smaller tiles, a narrower type or a smaller group_size",
    )
    _check_memory(
        effects.buffers(Space.LOCAL),
        nodes.MAX_LOCAL_BYTES,
        "local memory per thread",
        "pass an array with one row per thread instead",
    )
    if any(isinstance(s, nodes.Barrier | nodes.Collective) for s in nodes.walk(program.body)):
        _check_convergence(program)


def _check_memory(buffers: list[Buffer], limit: int, what: str, fix: str) -> None:
    total = sum(buffer.nbytes for buffer in buffers)
    if total > limit:
        largest = max(buffers, key=lambda buffer: buffer.nbytes)
        why = f"the kernel needs {total:,} bytes of {what}, and the limit on every device is {limit:,}"
        raise CompileError(why, largest.span, fix)


def _check_convergence(program: Program) -> None:
    uniformity = Uniformity(program.body)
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

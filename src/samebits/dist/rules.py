"""What a kernel may not do when its threads are spread over ranks."""

from __future__ import annotations

from collections.abc import Collection
from typing import NoReturn

from samebits.errors import LaunchError
from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Program, Scope, Space
from samebits.source import Span, caller_span


def summed_buffers(
    program: Program, distributed: Collection[Buffer], private: Collection[str]
) -> list[Buffer]:
    """The replicated arrays that take atomic adds, in a kernel that keeps the rules.

    `private` names the arrays that each rank may write for itself.
    """

    def refuse(what: str, span: Span | None, fix: str) -> NoReturn:
        why = f"kernel `{program.name}` is launched on distributed arrays, so it cannot {what}"
        raise LaunchError(why, caller_span(), fix, [("here", span)] if span else [])

    statements = list(nodes.walk(program.body))
    used = {value for statement in statements for value in statement.operands()}
    summed: dict[Buffer, None] = {}
    for statement in statements:
        match statement:
            case nodes.Barrier(scope=Scope.GRID) | nodes.Collective(scope=Scope.GRID):
                fix = "end the kernel there and launch another; for totals, use sb.ops or sb.atomic_add"
                refuse("sync, reduce or scan across the grid", statement.span, fix)
            case nodes.Access(buffer=buffer) if buffer.space is not Space.GLOBAL or buffer.name in private:
                pass
            case nodes.Atomic(op=op) if op != "add":
                fix = "use sb.atomic_add, or write a distributed array and reduce it with sb.ops"
                refuse(f"use `atomic_{op}`", statement.span, fix)
            case nodes.Atomic(buffer=buffer, result=result) if buffer not in distributed:
                if result in used:
                    fix = "number things with sb.ops.cumsum of a distributed array"
                    refuse(f"use the old value of an atomic add to `{buffer.name}`", statement.span, fix)
                summed[buffer] = None
            case nodes.Store(buffer=buffer) if buffer not in distributed:
                fix = "make it with sb.dist.zeros or sb.dist.distribute, or use sb.atomic_add"
                refuse(f"write to `{buffer.name}`, of which each rank has a copy", statement.span, fix)
    if program.group_size:
        spans = (statement.span for statement in statements if _is_of_groups(statement))
        refuse("use groups or subgroups", next(spans, None), "write it with sb.global_id() alone")
    return list(summed)


def _is_of_groups(statement: nodes.Statement) -> bool:
    if isinstance(statement, nodes.Query):
        return statement.name not in ("global_id", "num_threads")
    if isinstance(statement, nodes.Access):
        return statement.buffer.space is Space.SHARED
    return isinstance(statement, nodes.Barrier | nodes.Collective)

"""Run a pass on the routines that a body calls, as well as on the body."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Space
from samebits.passes.core.routines import Call, Routine


def with_callees(step: Callable[[Body], Body]) -> Callable[[Body], Body]:
    """`step` must give new statements. It also sees the routines whose calls it has added itself."""

    def run(body: Body) -> Body:
        done: dict[str, Routine] = {}

        def visit(body: Body) -> Body:
            body = step(body)
            for call in nodes.find(body, Call):
                if call.routine.name not in done:
                    done[call.routine.name] = rewrite_routine(call.routine, visit)
                call.routine = done[call.routine.name]
            return body

        return visit(body)

    return run


def rewrite_routine(routine: Routine, step: Callable[[Body], Body]) -> Routine:
    """`step` sees an ordinary body, which ends by storing the result."""
    if not routine.result:
        return replace(routine, body=step([*routine.body, nodes.Return()])[:-1])
    cell = Buffer("result", routine.result.type, (), Space.LOCAL)
    *body, store, _ = step([*routine.body, nodes.Store(cell, (), routine.result), nodes.Return()])
    assert isinstance(store, nodes.Store)
    return replace(routine, body=body, result=store.value)

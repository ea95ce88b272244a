"""Analysis: the loops that may run for long, in which a CPU must look out for Ctrl-C."""

from __future__ import annotations

from collections.abc import Mapping

from samebits.ir import nodes
from samebits.ir.nodes import Const, Value
from samebits.source import is_built_in

_MOST_SHORT_TURNS = 1 << 16


def may_run_long(loop: nodes.Loop, defined: Mapping[Value, nodes.Apply]) -> bool:
    """The loops of samebits' own kernels end in time proportional to their data, and do not count."""
    return loop.span is not None and not is_built_in(loop.span) and not _is_short_count(loop, defined)


def _is_short_count(loop: nodes.Loop, defined: Mapping[Value, nodes.Apply]) -> bool:
    branch = next((statement for statement in loop.body if isinstance(statement, nodes.Construct)), None)
    test = defined.get(branch.condition) if isinstance(branch, nodes.If) else None
    if not (test and test.op == "lt" and isinstance(branch, nodes.If)):
        return False
    leaves = isinstance(first := branch.otherwise[0], nodes.Jump) and first.target is loop.label
    repeats = [s for s in nodes.walk(loop.body) if isinstance(s, nodes.Jump) and s.target is loop.head]
    for position, (counter, start) in enumerate(zip(loop.head.values, loop.initial, strict=True)):
        if leaves and counter in test.args and counter.type.is_integer:
            rises = test.args[0] is counter
            bound, steps = test.args[rises], [defined.get(jump.values[position]) for jump in repeats]
            return (
                isinstance(start, Const)
                and isinstance(bound, Const)
                and abs(bound.integer - start.integer) <= _MOST_SHORT_TURNS
                and all(step and _direction(step, counter) == (1 if rises else -1) for step in steps)
            )
    return False


def _direction(step: nodes.Apply, counter: Value) -> int:
    if step.op not in ("add", "sub") or step.args[0] is not counter or not isinstance(step.args[1], Const):
        return 0
    change = step.args[1].integer if step.op == "add" else -step.args[1].integer
    return (change > 0) - (change < 0)

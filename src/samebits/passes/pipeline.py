"""The passes, in order: those that all machines share, one machine's threads, and the finish."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod

from samebits.ir import nodes
from samebits.ir.nodes import Body, Program, Value
from samebits.ir.structure import check_structure
from samebits.passes.core.facts import Facts
from samebits.passes.core.lowered import introduced
from samebits.passes.core.stages import Schedule
from samebits.passes.grid.phases import schedule_of
from samebits.passes.legalize.bounds import lower_bounds
from samebits.passes.legalize.canonical_nans import canonicalize_nans
from samebits.passes.legalize.f16_lowering import lower_halves
from samebits.passes.legalize.float_remainder import lower_float_remainders
from samebits.passes.legalize.group_collectives import lower_group_collectives
from samebits.passes.legalize.specialize import end_absent_threads, specialize
from samebits.passes.optimize.narrowing import narrow
from samebits.passes.optimize.range_simplification import tighten
from samebits.passes.optimize.simplify import simplify
from samebits.passes.optimize.unroll import unroll

Pass = Callable[[Body], Body]

_OF_OPS: list[Pass] = [
    simplify,
    unroll,
    tighten,
    lower_halves,
    lower_float_remainders,
    canonicalize_nans,
    simplify,
]

# The test suite turns this on, so that a pass that breaks the IR is named at once.
check_each_pass = False


def lower_thread(program: Program, facts: Facts) -> Body:
    """What one thread does, in the ops that the emitter knows, for a launch of one sweep."""
    return _run(
        lower_bounds(program),
        [partial(specialize, program=program, facts=facts), *_of_groups(program, facts), *_OF_OPS],
    )


def lower_stages(program: Program, facts: Facts) -> Schedule:
    """The same for a launch with grid syncs or exact sums."""
    body = _run(lower_bounds(program), [partial(specialize, program=program, facts=facts), simplify, tighten])
    schedule = schedule_of(program, body, facts)
    for stage in schedule.stages:
        stage.thread = _run(
            stage.thread, _OF_OPS if stage.is_helper else _of_groups(program, facts) + _OF_OPS
        )
    return schedule


def lower_machine(body: Body, lanes: int, *, narrow_scalars: bool) -> Body:
    """Finish what one hardware thread does, once `threads.py` or `threads.py` has placed them."""
    return _run(body, [simplify, partial(narrow, lanes=lanes, scalars=narrow_scalars), simplify])


def _of_groups(program: Program, facts: Facts) -> list[Pass]:
    return [
        partial(end_absent_threads, program=program, facts=facts),
        partial(lower_group_collectives, group_size=prod(program.group_size or ())),
    ]


def _run(body: Body, passes: list[Pass]) -> Body:
    given = _free_values(body) if check_each_pass else set()
    for step in passes:
        body = step(body)
        if check_each_pass:
            buffers = {s.buffer for s in nodes.walk(body) if isinstance(s, nodes.Access)}
            check_structure(Program("", (*given, *buffers), body))
    return body


def _free_values(body: Body) -> set[Value]:
    used = {value for statement in nodes.walk(body) for value in statement.operands()}
    return used.difference(*map(introduced, nodes.walk(body)))

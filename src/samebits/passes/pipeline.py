"""The passes, in order: those that all machines share, one machine's threads, and the finish."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod

from samebits.ir.nodes import Body, Program
from samebits.ir.structure import check_structure
from samebits.passes.bounds import lower_bounds
from samebits.passes.facts import Facts
from samebits.passes.float_remainder import lower_float_remainders
from samebits.passes.group_collectives import lower_group_collectives
from samebits.passes.halves import lower_halves
from samebits.passes.nans import canonicalize_nans
from samebits.passes.narrow import narrow
from samebits.passes.simplify import simplify
from samebits.passes.specialize import specialize
from samebits.passes.tighten import tighten

Pass = Callable[[Body], Body]

# The test suite turns this on, so that a pass that breaks the IR is named at once.
check_each_pass = False


def lower_thread(program: Program, facts: Facts) -> Body:
    """What one thread does, in the ops that the emitter knows."""
    passes: list[Pass] = [
        lambda _: lower_bounds(program),
        partial(specialize, program=program, facts=facts),
        partial(lower_group_collectives, group_size=prod(program.group_size or ())),
        simplify,
        tighten,
        lower_halves,
        lower_float_remainders,
        canonicalize_nans,
        simplify,
    ]
    return _run(program, program.body, passes)


def lower_machine(program: Program, body: Body, threads: Pass, lanes: int, *, narrow_scalars: bool) -> Body:
    """What one hardware thread does, given `lower_thread`'s result and a pass that places the threads."""
    passes: list[Pass] = [threads, simplify, partial(narrow, lanes=lanes, scalars=narrow_scalars), simplify]
    return _run(program, body, passes)


def _run(program: Program, body: Body, passes: list[Pass]) -> Body:
    for step in passes:
        body = step(body)
        if check_each_pass:
            check_structure(replace(program, body=body))
    return body

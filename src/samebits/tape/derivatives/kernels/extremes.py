"""`atomic_min` and `atomic_max` of floats, whose derivative is that of the mean of the values that tie.

atomic_max(top, j, v)       =>      if v == result[j]: atomic_add(top, j, v); atomic_add(ties, j, 1)
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Program, Statement
from samebits.ir.types import I64
from samebits.passes.core.rewriter import Rewriter
from samebits.tape.derivatives.kernels.preparing import like, rewritten
from samebits.tape.derivatives.refusals import no_derivative


class Extreme(NamedTuple):
    result: Buffer
    ties: Buffer


def _is_extreme(statement: Statement) -> bool:
    return (
        isinstance(statement, nodes.Atomic)
        and statement.op in ("min", "max")
        and statement.buffer.type.is_float
    )


@functools.lru_cache(maxsize=256)
def as_sums(program: Program) -> tuple[Program, dict[Buffer, Extreme]]:
    accesses = nodes.find(program.body, nodes.Access)
    buffers = dict.fromkeys(each.buffer for each in accesses if _is_extreme(each))
    extremes = {each: Extreme(like(each, "result_of_"), like(each, "ties_in_", I64)) for each in buffers}
    for access in accesses:
        if access.buffer in extremes and not _is_extreme(access):
            raise no_derivative("using an array that also takes atomic minima or maxima", access.span)

    class Summer(Rewriter):
        def statement(self, statement: Statement) -> None:
            if not (isinstance(statement, nodes.Atomic) and statement.buffer in extremes):
                return self.copy(statement)
            b, index, (value,) = self.b, self.values(statement.index), self.values(statement.args)
            result, ties = extremes[statement.buffer]
            with b.when(b.op("or", b.op("eq", value, b.load(result, index)), b.op("isnan", value))):
                b.atomic("add", statement.buffer, index, value)
                b.atomic("add", ties, index, 1)

    added = (buffer for extreme in extremes.values() for buffer in extreme)
    return (rewritten(program, Summer(), (*program.parameters, *added)) if extremes else program), extremes

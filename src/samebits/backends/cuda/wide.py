"""Choose whether a GPU runs several threads as the lanes of one hardware thread, and how many."""

from __future__ import annotations

from math import prod

from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Body, Program
from samebits.passes.analysis.divergence import LaneShapes
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.gpu.threads import lower_wide
from samebits.passes.kernel_traits import survey_of
from samebits.passes.pipeline import lower_machine

# They pay when there are enough to fill the GPU anyway, and little to compute.
_SINGLE, _DOUBLE = (4, 2), (2, 1)  # lanes, which make 16 bytes, and turns
_LEAST_THREADS = 1 << 20
_LEAST_ROW = 256
_MOST_STATEMENTS = 600


def may_be_wide(program: Program, threads: tuple[int, ...]) -> bool:
    survey = survey_of(program)
    is_large = prod(threads) >= _LEAST_THREADS and threads[-1] >= _LEAST_ROW
    return is_large and program.group_size is None and not survey.has_stages


def widened_body(program: Program, facts: Facts, thread: Body) -> Body | None:
    """The body with several threads as lanes, unless it would need masks, which a GPU has only per thread."""
    if any(
        isinstance(statement, nodes.Atomic | nodes.Declare | nodes.Loop) for statement in nodes.walk(thread)
    ):
        return None
    if sum(1 for _ in nodes.walk(thread)) > _MOST_STATEMENTS:
        return None
    lanes, turns = wide_shape(program)
    body = lower_machine(
        lower_wide(thread, program.rank, facts.most_threads, lanes, turns), lanes, narrow_scalars=True
    )
    shapes = LaneShapes(body, lanes)
    stores = (statement for statement in nodes.walk(body) if isinstance(statement, nodes.Store))
    return (
        None
        if shapes.splitting or any(_has_gaps(store, shapes, program, facts) for store in stores)
        else body
    )


def _has_gaps(store: nodes.Store, shapes: LaneShapes, program: Program, facts: Facts) -> bool:
    """Whether a store's lanes are apart, which would spread a warp's over even more memory."""
    array = facts.arguments[program.parameters.index(store.buffer)]
    assert isinstance(array, ArrayFacts)
    return any(
        shapes.stride(position) != 0 and (shapes.stride(position), stride) != (1, store.buffer.type.size)
        for position, stride in zip(store.index, array.strides, strict=True)
    )


def wide_shape(program: Program) -> tuple[int, int]:
    stores_words = any(buffer.type.size == 8 for buffer in effects_of(program.body).written)
    return _DOUBLE if stores_words or survey_of(program).is_double else _SINGLE

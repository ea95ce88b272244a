"""Choose the results that are written past the caches.

An ordinary store first reads its cache line from memory. A streaming store does not, which saves a quarter
of the traffic of `c = a + b`. But it leaves nothing in the cache, and is slow unless it soon completes a line
that nothing has just read.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from samebits.backends.cpu.targets import Cpu
from samebits.backends.protocol import ArrayLayout, Layout
from samebits.ir.nodes import Program
from samebits.passes.survey import survey_of

LEAST_BYTES = 48 << 20  # of one result, which a last-level cache would not keep anyway
SHORTEST_ROW = 1024
_MOST_STORES = 4  # a core has only a few buffers for incomplete lines


def streamed_arguments(
    program: Program, threads: Sequence[int], layouts: Sequence[Layout], cpu: Cpu
) -> tuple[int, ...]:
    """`threads` is in the order that the hardware walks them."""
    survey = survey_of(program)
    if not cpu.is_x86 or program.group_size or survey.has_stages or threads[-1] < SHORTEST_ROW:
        return ()
    stores = {
        position: survey.only_stored[parameter]
        for position, (parameter, layout) in enumerate(zip(program.parameters, layouts, strict=True))
        if parameter in survey.only_stored
        and isinstance(layout, ArrayLayout)
        and parameter.type.size * min(prod(layout.shape), prod(threads)) >= LEAST_BYTES
    }
    return tuple(stores) if sum(stores.values()) <= _MOST_STORES else ()

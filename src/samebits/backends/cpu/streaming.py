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
from samebits.passes.kernel_traits import traits_of

LEAST_BYTES = 48 << 20  # of one result, which a last-level cache would not keep anyway
SHORTEST_ROW = 1024
READ_PER_WRITTEN = 2  # with less, writing is the bottleneck anyway
_MOST_STORES = 4  # a core has only a few buffers for incomplete lines


def streamed_arguments(
    program: Program, threads: Sequence[int], layouts: Sequence[Layout], cpu: Cpu
) -> tuple[int, ...]:
    """`threads` is in the order that the hardware walks them."""
    traits = traits_of(program)
    if not cpu.target.is_x86 or program.group_size or traits.has_stages or threads[-1] < SHORTEST_ROW:
        return ()
    nbytes = {
        parameter: parameter.type.size * min(prod(layout.shape), prod(threads))
        for parameter, layout in zip(program.parameters, layouts, strict=True)
        if isinstance(layout, ArrayLayout)
    }
    results = [buffer for buffer in traits.only_stored if nbytes[buffer] >= LEAST_BYTES]
    written = sum(map(nbytes.__getitem__, results))
    pays = sum(nbytes.values()) - written >= READ_PER_WRITTEN * written
    is_orderly = sum(map(traits.only_stored.__getitem__, results)) <= _MOST_STORES
    return tuple(map(program.parameters.index, results)) if pays and is_orderly else ()

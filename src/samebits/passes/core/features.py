"""What a GPU's driver offers to compiled code. Passes make up for whatever is missing."""

from __future__ import annotations

from typing import NamedTuple

from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.ir.validate import PORTABLE_LIMITS

# The words before the scratch words. The last two point to what a launch in stages keeps between
# dispatches, and to the blocks' own memory.
FAULT_RECORD, SERIAL, CONTROL, GROUP_MEMORY = range(-4, 0)


class GpuFeatures(NamedTuple):
    """Each distinct set is compiled for separately. None of them changes a result."""

    has_f64: bool = True
    has_64_bit_atomics: bool = True  # in global and in shared memory
    subgroup_size: int = SUBGROUP_SIZE  # the hardware's, or 0 if that is unknown
    shared_bytes: int = PORTABLE_LIMITS.shared_bytes
    push_bytes: int = 128  # of arguments that come with the dispatch itself
    float_controls: tuple[tuple[str, int], ...] = ()  # SPIR-V's execution modes, each with a width in bits

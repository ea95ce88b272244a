"""What a GPU's driver offers to compiled code. Passes make up for whatever is missing."""

from __future__ import annotations

from enum import Flag, auto
from typing import NamedTuple

from samebits.ir.nodes import MAX_GROUP_SIZE, SUBGROUP_SIZE, Buffer
from samebits.ir.validate import PORTABLE_LIMITS

# The words before the scratch words. The last two point to what a launch in stages keeps between
# dispatches, and to the blocks' own memory.
FAULT_RECORD, SERIAL, CONTROL, GROUP_MEMORY = range(-4, 0)


def padded_bytes(buffer: Buffer) -> int:
    """The most room that a driver gives to a shared buffer."""
    return buffer.nbytes + -buffer.nbytes % 16


class Native(Flag):
    """What the hardware is trusted to do with one type of float. Subnormals are a matter of their own."""

    ADD = auto()  # and subtract
    MULTIPLY = auto()
    PRODUCT_SIGN = auto()  # of a product that is zero
    FMA = auto()  # with one rounding
    DIVIDE = auto()  # closely enough to be fixed up
    SQRT = auto()  # likewise
    SIGN = auto()  # `neg` and `abs`
    COMPARE = auto()
    TRUNCATE = auto()  # and `floor` and `ceil`
    ROUND = auto()
    CONVERT = auto()  # to and from integers of up to 32 bits
    CONVERT_64 = auto()
    RESIZE = auto()  # for f64: to and from f32
    SUBNORMALS = auto()  # none of the above flushes them to zero


NOTHING_NATIVE = Native(0)


class GpuFeatures(NamedTuple):
    """Each distinct set is compiled for separately. None of them changes a result."""

    has_f64: bool = True
    has_64_bit_atomics: bool = True  # in global and in shared memory
    has_memory_model: bool = True  # Vulkan's own, with the scope of a device
    subgroup_size: int = SUBGROUP_SIZE  # the hardware's, or 0 if that is unknown
    reconverges: bool = True  # whether a subgroup whose threads have parted is promised to meet again
    most_threads: int = MAX_GROUP_SIZE  # in a block
    shared_bytes: int = PORTABLE_LIMITS.shared_bytes
    speculates_loads: bool = False  # whether it loads from a uniform address even if no thread is active
    deepest_nesting: int = 250  # of constructs; Metal's compiler takes 256 levels of brackets
    push_bytes: int = 128  # of arguments that come with the dispatch itself
    float_controls: tuple[tuple[str, int], ...] = ()  # SPIR-V's execution modes, each with a width in bits
    f32: Native = NOTHING_NATIVE
    f64: Native = NOTHING_NATIVE

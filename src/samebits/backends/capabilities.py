"""What code outside a back end may know of a device. It asks for one of these properties, never for a name.

They decide how work is shared out and which kernels do it. None of them changes a result.
"""

from __future__ import annotations

import math
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from samebits.ir.nodes import MAX_GROUP_SIZE, SUBGROUP_SIZE
from samebits.ir.types import Type
from samebits.ir.validate import PORTABLE_LIMITS, Limits

if TYPE_CHECKING:
    from samebits.passes.core.features import GpuFeatures


class Execution(StrEnum):
    """How a device runs threads. A library has a kernel for each where one cannot suit both."""

    # A few workers with large caches, which each run threads as the lanes of vectors, as a CPU does.
    SIMD_WORKERS = "simd"
    # Very many threads at once, in groups that share a small, fast memory, as a GPU does.
    SIMT_GROUPS = "simt"


SIMD_WORKERS, SIMT_GROUPS = Execution.SIMD_WORKERS, Execution.SIMT_GROUPS

_THREADS_PER_MULTIPROCESSOR = 1024


class Capabilities(NamedTuple):
    execution: Execution
    compute_units: int  # a CPU's workers, or a GPU's multiprocessors
    vector_bytes: int = 16  # the most that one instruction loads
    limits: Limits = PORTABLE_LIMITS
    # Whether launches are interpreted one by one. If not, they are compiled, and so are scripts of them.
    interprets: bool = False
    prints: bool = False  # whether `print` works in a kernel
    tile_types: tuple[Type, ...] = ()  # the factors for which it has `MultiplyTile`
    # A kernel may go beyond the next four on any device, but is then slow.
    most_threads: int = MAX_GROUP_SIZE  # in a group
    fast_shared_bytes: int = PORTABLE_LIMITS.shared_bytes
    has_whole_subgroups: bool = True  # or else each of their collectives takes a barrier
    has_64_bit_atomics: bool = True
    may_stall: bool = False  # whether a thread that has started may get no time while others spin
    has_watchdog: bool = False  # whether a group that runs for seconds may have the device reset

    def with_features(self, features: GpuFeatures) -> Capabilities:
        """Those of a GPU of which no more is known."""
        return self._replace(
            most_threads=features.most_threads,
            fast_shared_bytes=features.shared_bytes,
            has_whole_subgroups=features.subgroup_size >= SUBGROUP_SIZE,
            has_64_bit_atomics=features.has_64_bit_atomics,
            may_stall=True,
            has_watchdog=True,
        )

    def suits_group(self, threads: int, shared_bytes: int) -> bool:
        return threads <= self.most_threads and shared_bytes <= self.fast_shared_bytes

    @property
    def saturating_threads(self) -> int:
        """About how many threads keep SIMT groups busy on every compute unit. It is a power of two."""
        return _THREADS_PER_MULTIPROCESSOR << round(math.log2(self.compute_units))


# What kernels are sized for on a device that runs threads in another way: a small CPU, and a large GPU.
TYPICAL = {
    SIMD_WORKERS: Capabilities(SIMD_WORKERS, compute_units=2, vector_bytes=32),
    SIMT_GROUPS: Capabilities(SIMT_GROUPS, compute_units=128),
}

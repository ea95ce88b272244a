"""How a team's threads share a row. The tree gives the same bits for every layout, so this is all tuning."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.tape.fusion.options import CPU_LANES

_VECTOR_BYTES = 16  # of a GPU's widest access
_USUAL_BYTES, _MOST_BYTES = 64, 128  # of a row, in each thread
_MOST_UNROLLED_WORK = 3600
_FEWEST_THREADS = 4
_SMALL_GROUP, _USUAL_GROUP, _LARGE_GROUP = 64, 512, 1024
_MANY_ROWS = 2048
_CPU_VECTORS = 8  # that a tree takes at a time
_CPU_LEVELS = 16  # which serve any row that fits the cache
_ANY_BLOCK, _ANY_LEVELS = 4, 24  # elements for each thread of a GPU; levels for 2^31 in a row


class RowLayout(NamedTuple):
    """A *vector* is `run` neighbouring elements for each thread of a subgroup, or of a smaller team.

    A *block* is some `vectors` in a row. Each subgroup takes 2**`levels` blocks in a row, or on a CPU fewer.
    A GPU's only block stays in registers.
    """

    axes: int  # the template's last ones: the position in the row, and then its parts if any index needs them
    threads: int
    run: int
    vectors: int
    whole: int  # of the only block's vectors, how many are sure to lie inside the row
    levels: int = 0
    is_simd: bool = False
    may_be_short: bool = False  # on a CPU: whether a run along the last axis may be less than a vector

    @property
    def block(self) -> int:
        return min(self.threads, SUBGROUP_SIZE) * self.run * self.vectors

    def takes_any(self, length: int) -> bool:
        """Whether it is a layout for any length, of which this is one."""
        return self.levels == _ANY_LEVELS and length % self.run == 0 and length <= self.block << self.levels


def layout_for_any_length(axes: int, run: int, *, is_simd: bool) -> RowLayout:
    """`run` divides every length."""
    if is_simd:
        return RowLayout(axes, CPU_LANES, 1, _CPU_VECTORS, 0, _ANY_LEVELS, is_simd=True)
    return RowLayout(axes, SUBGROUP_SIZE, run, max(_ANY_BLOCK // run, 2), 0, _ANY_LEVELS)


def layout_for_simd(axes: int, length: int) -> RowLayout:
    vectors = _CPU_VECTORS if length > _CPU_VECTORS // 2 * CPU_LANES else _CPU_VECTORS // 2
    return RowLayout(
        axes, CPU_LANES, 1, vectors, 0, _CPU_LEVELS * (length > CPU_LANES * vectors), is_simd=True
    )


def layout_for_groups(axes: int, rows: int, length: int, itemsize: int, work: int, sweeps: int) -> RowLayout:
    """`work` is that of one element."""
    most = min(_MOST_BYTES // max(itemsize, 4), _power_below(_MOST_UNROLLED_WORK // (work + 1) + 1))
    usual = min(_USUAL_BYTES // max(itemsize, 4), most)
    run = gcd(length, _VECTOR_BYTES // itemsize, usual)
    if length <= SUBGROUP_SIZE * most:  # one subgroup needs no barrier
        threads = min(max(_power_above(-(-length // usual)), _FEWEST_THREADS), SUBGROUP_SIZE)
        while (count := -(-length // (threads * run))) > threads:
            threads *= 2
        return RowLayout(axes, threads, run, count, length // (threads * run))
    if sweeps == 1:  # nothing is kept, and each thread's share of the last levels is overhead
        limit = _SMALL_GROUP if rows >= _MANY_ROWS else _USUAL_GROUP
    else:  # the fewer rows are under way, the more of them the cache holds
        limit = _LARGE_GROUP if length > _LARGE_GROUP * usual else _USUAL_GROUP
    blocks = _power_above(-(-length // (limit * usual)))
    threads = -(-length // (blocks * usual * SUBGROUP_SIZE)) * SUBGROUP_SIZE
    whole = usual // run if length == threads * usual else 0
    return RowLayout(axes, threads, run, usual // run, whole, blocks.bit_length() - 1)


def _power_below(number: int) -> int:
    return 1 << number.bit_length() - 1


def _power_above(number: int) -> int:
    return 1 << (number - 1).bit_length()

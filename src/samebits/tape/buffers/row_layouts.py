"""How a team's threads share a row. The tree gives the same bits for every layout, so this is all tuning."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.tape.fusion.options import CPU_LANES

_VECTOR_BYTES = 16  # of a GPU's widest access
_USUAL_BYTES, _MOST_BYTES = 64, 128  # of a row, in each thread
_MOST_UNROLLED_WORK = 3600
_FEWEST_THREADS, _MOST_THREADS = 4, 512
_CPU_VECTORS = 8  # that a tree takes at a time
_CPU_LEVELS = 16  # which serve any row that fits the cache


class RowLayout(NamedTuple):
    """A *vector* is `run` neighbouring elements for each thread of a subgroup, or of a smaller team.

    A *block* is some `vectors` in a row. Each subgroup takes 2**`levels` blocks in a row, or on a CPU fewer.
    A GPU's only block stays in registers.
    """

    axes: int  # the template's last ones: the position in the row, and then its parts if any index needs them
    threads: int
    run: int
    vectors: int
    whole: int  # of a thread's vectors, how many are sure to lie inside the row
    levels: int = 0
    is_simd: bool = False

    @property
    def block(self) -> int:
        return min(self.threads, SUBGROUP_SIZE) * self.run * self.vectors


def layout_for_simd(axes: int, length: int) -> RowLayout:
    vectors = _CPU_VECTORS if length > _CPU_VECTORS // 2 * CPU_LANES else _CPU_VECTORS // 2
    return RowLayout(
        axes, CPU_LANES, 1, vectors, 0, _CPU_LEVELS * (length > CPU_LANES * vectors), is_simd=True
    )


def layout_for_groups(axes: int, length: int, itemsize: int, work: int) -> RowLayout:
    """`work` is that of one element."""
    most = min(_MOST_BYTES // max(itemsize, 4), _power_below(_MOST_UNROLLED_WORK // (work + 1) + 1))
    usual = min(_USUAL_BYTES // max(itemsize, 4), most)
    run = gcd(length, _VECTOR_BYTES // itemsize, usual)
    if length <= SUBGROUP_SIZE * most:  # one subgroup needs no barrier
        threads = min(max(_power_above(-(-length // usual)), _FEWEST_THREADS), SUBGROUP_SIZE)
        while (count := -(-length // (threads * run))) > threads:
            threads *= 2
        return RowLayout(axes, threads, run, count, length // (threads * run))
    each = most if _MOST_THREADS * usual < length <= _MOST_THREADS * most else usual
    blocks = _power_above(-(-length // (_MOST_THREADS * each)))
    threads = -(-length // (blocks * each * SUBGROUP_SIZE)) * SUBGROUP_SIZE
    whole = 0 if length < threads * blocks * each else each // run
    return RowLayout(axes, threads, run, each // run, whole, blocks.bit_length() - 1)


def _power_below(number: int) -> int:
    return 1 << number.bit_length() - 1


def _power_above(number: int) -> int:
    return 1 << (number - 1).bit_length()

"""What compiled code may assume about a launch. Each distinct set of facts is compiled once."""

from __future__ import annotations

from typing import NamedTuple


class ArrayFacts(NamedTuple):
    extents: tuple[int | None, ...]  # None where the launch decides
    strides: tuple[int | None, ...]  # in bytes
    alignment: int  # divides the address and every stride that is None
    small: bool  # every extent is at most `Facts.limit`, and every byte offset fits an i32


class Facts(NamedTuple):
    arguments: tuple[ArrayFacts | bool, ...]  # for a scalar: whether it is an integer inside ±limit
    most_threads: int  # along any axis
    whole_groups: bool
    limit: int
    axis_order: tuple[int, ...] = ()  # the launch's axes as the hardware walks them, slowest first
    indirect: tuple[int, ...] = ()  # the arguments that are read through a pointer
    private: tuple[tuple[int, int], ...] = ()  # the arguments that are privatised, and each copy's room
    streamed: tuple[int, ...] = ()  # the arguments whose stores bypass the caches
    strip: int = 0  # a CPU task takes this many threads from each of its rows before it goes on to the next
    has_huge_arrays: bool = False  # one pass over some argument, which may be a broadcast view, takes long
    small_sums: bool = False  # the number of every cell that takes exact sums fits an i32
    flat_sums: tuple[bool, ...] = ()  # whether each array that takes them is C-contiguous
    hashed_sums: tuple[bool, ...] = ()  # whether each one's ledger is a hash table
    repeats_phases: bool = False  # when a ledger runs out of room for outliers
    far_sums: bool = False  # some ledger is too large for a core's own caches
    settling_lanes: int = 1  # the cells of a ledger that are rounded at a time
    narrow_atomics: bool = False  # the hardware has no atomics of 64 bits
    may_stall: bool = False  # so no thread may wait for another without end
    own_sums: int = (
        0  # the copies of every ledger that each worker has to itself, among which lanes take turns
    )

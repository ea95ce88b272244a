"""The names of the kernel language. The compiler reads their signatures; `intrinsics.py` gives their code."""

from __future__ import annotations

import sys
from typing import Any, Literal, SupportsIndex, TypeVar

from samebits.errors import Error
from samebits.source import Span

T = TypeVar("T")
Index = SupportsIndex | tuple[SupportsIndex, ...]
Combiner = Literal["sum", "prod", "min", "max", "and", "or", "xor"]


def _outside() -> Error:
    """The error for a call, from plain Python, of the function that calls this."""
    called, caller = sys._getframe(1), sys._getframe(2)
    return Error(
        f"`sb.{called.f_code.co_name}` has a meaning only inside a kernel",
        Span(caller.f_code.co_filename, caller.f_lineno),
        "call it from a function marked @sb.kernel, and run that with `.launch(...)`",
    )


def cdiv(count: Any, size: Any) -> Any:
    """`count / size` rounded up, in or out of a kernel. Tuples are divided axis by axis.

    >>> sb.cdiv(1000, 256), sb.cdiv((10, 17), 8)
    (4, (2, 3))
    """
    sequences = [part for part in (count, size) if isinstance(part, tuple | list)]
    if sequences:
        counts, sizes = (p if isinstance(p, tuple | list) else [p] * len(sequences[0]) for p in (count, size))
        if len(counts) == len(sizes):
            return tuple(map(cdiv, counts, sizes))
    elif hasattr(count, "__index__") and hasattr(size, "__index__") and size:
        return -(-int(count) // int(size))
    caller = sys._getframe(1)
    raise Error(
        f"`sb.cdiv` cannot divide {count!r} by {size!r}",
        Span(caller.f_code.co_filename, caller.f_lineno),
        "pass integers, or tuples of integers of one length, with no zero among the sizes",
    )


def unroll(sequence: T) -> T:
    """`for k in sb.unroll(range(8))` compiles its body once for each `k`, as a constant.

    >>> @sb.kernel
    ... def horner(x):
    ...     digits, total = (1, 2, 3), 0
    ...     for k in sb.unroll(range(3)):
    ...         total = total * x[0] + digits[k]
    ...     x[0] = total
    >>> x = np.array([10])
    >>> horner.launch(x, threads=1)
    >>> print(x)
    [123]
    """
    raise _outside()


# Ids: an i64 along `axis`, or without it a tuple in a 2-D or 3-D launch


def global_id(axis: int | None = None) -> Any:
    """This thread's position in the launch.

    >>> @sb.kernel
    ... def fill(out):
    ...     out[sb.global_id()] = 10 * sb.global_id()
    >>> out = np.zeros(4, int)
    >>> fill.launch(out, threads=4)
    >>> print(out)
    [ 0 10 20 30]
    """
    raise _outside()


def local_id(axis: int | None = None) -> Any:
    """This thread's position in its group.

    >>> @sb.kernel
    ... def fill(out):
    ...     out[sb.global_id()] = sb.local_id()
    >>> out = np.zeros(6, int)
    >>> fill.launch(out, threads=6, group_size=4)
    >>> print(out)
    [0 1 2 3 0 1]
    """
    raise _outside()


def group_id(axis: int | None = None) -> Any:
    """The position of this thread's group in the launch.

    >>> @sb.kernel
    ... def fill(out):
    ...     out[sb.global_id()] = sb.group_id()
    >>> out = np.zeros(6, int)
    >>> fill.launch(out, threads=6, group_size=4)
    >>> print(out)
    [0 0 0 0 1 1]
    """
    raise _outside()


def group_size(axis: int | None = None) -> Any:
    """The number of threads in a whole group, a compile-time constant.

    >>> @sb.kernel
    ... def fill(out):
    ...     out[sb.global_id()] = sb.group_size()
    >>> out = np.zeros(6, int)
    >>> fill.launch(out, threads=6, group_size=4)
    >>> print(out)
    [4 4 4 4 4 4]
    """
    raise _outside()


def num_groups(axis: int | None = None) -> Any:
    """The number of groups in the launch.

    >>> @sb.kernel
    ... def fill(out):
    ...     out[sb.global_id()] = sb.num_groups()
    >>> out = np.zeros(6, int)
    >>> fill.launch(out, threads=6, group_size=4)
    >>> print(out)
    [2 2 2 2 2 2]
    """
    raise _outside()


def num_threads(axis: int | None = None) -> Any:
    """The number of threads in the launch.

    >>> @sb.kernel
    ... def fill(out):
    ...     out[sb.global_id()] = sb.num_threads()
    >>> out = np.zeros(6, int)
    >>> fill.launch(out, threads=6, group_size=4)
    >>> print(out)
    [6 6 6 6 6 6]
    """
    raise _outside()


def lane_id() -> int:
    """This thread's position, 0 to 31, in its subgroup.

    >>> @sb.kernel
    ... def fill(out):
    ...     out[sb.global_id()] = sb.lane_id()
    >>> out = np.zeros(64, int)
    >>> fill.launch(out, threads=64, group_size=64)
    >>> print(out[30:34])
    [30 31  0  1]
    """
    raise _outside()


def subgroup_id() -> int:
    """The position of this thread's subgroup in its group.

    >>> @sb.kernel
    ... def fill(out):
    ...     out[sb.global_id()] = sb.subgroup_id()
    >>> out = np.zeros(64, int)
    >>> fill.launch(out, threads=64, group_size=64)
    >>> print(out[30:34])
    [0 0 1 1]
    """
    raise _outside()


# Memory and synchronisation


def shared(shape: Index, dtype: Any) -> Any:
    """A zero-filled array of constant shape, one for each group.

    >>> @sb.kernel
    ... def reverse_each_group(x):
    ...     tile = sb.shared(3, sb.i64)
    ...     tile[sb.local_id()] = x[sb.global_id()]
    ...     sb.barrier()
    ...     x[sb.global_id()] = tile[2 - sb.local_id()]
    >>> x = np.arange(6)
    >>> reverse_each_group.launch(x, threads=6, group_size=3)
    >>> print(x)
    [2 1 0 5 4 3]
    """
    raise _outside()


def local(shape: Index, dtype: Any) -> Any:
    """A zero-filled array of constant shape, one for each thread.

    >>> @sb.kernel
    ... def count_sevens(x):
    ...     i, counts = sb.global_id(), sb.local(10, sb.i64)
    ...     while x[i]:
    ...         counts[x[i] % 10] += 1
    ...         x[i] //= 10
    ...     x[i] = counts[7]
    >>> x = np.array([707, 12, 7777])
    >>> count_sevens.launch(x, threads=3)
    >>> print(x)
    [2 0 4]
    """
    raise _outside()


def barrier() -> None:
    """Wait for the group's threads, and order memory among them.

    >>> @sb.kernel
    ... def reverse(x):
    ...     mirrored = x[3 - sb.local_id()]
    ...     sb.barrier()  # all have read before any writes
    ...     x[sb.local_id()] = mirrored
    >>> x = np.arange(4)
    >>> reverse.launch(x, threads=4, group_size=4)
    >>> print(x)
    [3 2 1 0]
    """
    raise _outside()


def grid_sync() -> None:
    """Wait for all threads of the launch, and order memory among them. Shared memory is zero afterwards.

    >>> @sb.kernel
    ... def reverse(x):
    ...     mirrored = x[3 - sb.global_id()]
    ...     sb.grid_sync()  # both groups have read before either writes
    ...     x[sb.global_id()] = mirrored
    >>> x = np.arange(4)
    >>> reverse.launch(x, threads=4, group_size=2)
    >>> print(x)
    [3 2 1 0]
    """
    raise _outside()


def subgroup_barrier() -> None:
    """Wait for the subgroup's threads, and order memory among them.

    >>> @sb.kernel
    ... def swap_pairs(x):
    ...     other = x[sb.global_id() ^ 1]
    ...     sb.subgroup_barrier()  # a pair lies within one subgroup
    ...     x[sb.global_id()] = other
    >>> x = np.arange(4)
    >>> swap_pairs.launch(x, threads=4)
    >>> print(x)
    [1 0 3 2]
    """
    raise _outside()


# Atomics: on an integer element each returns the old value, and on a float element nothing


def atomic_add(array: Any, index: Index, value: Any) -> Any:
    """Add `value` to an element. Floats are summed exactly and rounded once.

    >>> @sb.kernel
    ... def combine(x, total):
    ...     sb.atomic_add(total, 0, x[sb.global_id()])
    >>> x, total = np.array([1e100, 1.0, -1e100]), np.zeros(1)
    >>> combine.launch(x, total, threads=len(x))
    >>> print(total)
    [1.]
    """
    raise _outside()


def atomic_sub(array: Any, index: Index, value: Any) -> Any:
    """Subtract `value` from an integer element.

    >>> @sb.kernel
    ... def combine(x, stock):
    ...     sb.atomic_sub(stock, 0, x[sb.global_id()])
    >>> x, stock = np.array([1, 2, 3]), np.array([10])
    >>> combine.launch(x, stock, threads=len(x))
    >>> print(stock)
    [4]
    """
    raise _outside()


def atomic_and(array: Any, index: Index, value: Any) -> Any:
    """Clear the bits of an integer element that `value` lacks.

    >>> @sb.kernel
    ... def combine(x, common):
    ...     sb.atomic_and(common, 0, x[sb.global_id()])
    >>> x, common = np.array([0b1110, 0b0111]), np.array([0b1111])
    >>> combine.launch(x, common, threads=len(x))
    >>> print(bin(common[0]))
    0b110
    """
    raise _outside()


def atomic_or(array: Any, index: Index, value: Any) -> Any:
    """Set the bits of `value` in an integer element.

    >>> @sb.kernel
    ... def combine(x, seen):
    ...     sb.atomic_or(seen, 0, x[sb.global_id()])
    >>> x, seen = np.array([0b1000, 0b0011]), np.array([0])
    >>> combine.launch(x, seen, threads=len(x))
    >>> print(bin(seen[0]))
    0b1011
    """
    raise _outside()


def atomic_xor(array: Any, index: Index, value: Any) -> Any:
    """Flip the bits of `value` in an integer element.

    >>> @sb.kernel
    ... def combine(x, unpaired):
    ...     sb.atomic_xor(unpaired, 0, x[sb.global_id()])
    >>> x, unpaired = np.array([5, 9, 5]), np.array([0])
    >>> combine.launch(x, unpaired, threads=len(x))
    >>> print(unpaired)
    [9]
    """
    raise _outside()


def atomic_min(array: Any, index: Index, value: Any) -> Any:
    """Lower an element to `value`, if that is less.

    >>> @sb.kernel
    ... def combine(x, least):
    ...     sb.atomic_min(least, 0, x[sb.global_id()])
    >>> x, least = np.array([7, 3, 5]), np.array([100])
    >>> combine.launch(x, least, threads=len(x))
    >>> print(least)
    [3]
    """
    raise _outside()


def atomic_max(array: Any, index: Index, value: Any) -> Any:
    """Raise an element to `value`, if that is greater.

    >>> @sb.kernel
    ... def combine(x, greatest):
    ...     sb.atomic_max(greatest, 0, x[sb.global_id()])
    >>> x, greatest = np.array([7, 3, 5]), np.array([0])
    >>> combine.launch(x, greatest, threads=len(x))
    >>> print(greatest)
    [7]
    """
    raise _outside()


def atomic_exchange(array: Any, index: Index, value: Any) -> Any:
    """Replace an integer element with `value`, and give the old value.

    >>> @sb.kernel
    ... def move(x):
    ...     x[1] = sb.atomic_exchange(x, 0, -1)
    >>> x = np.array([7, 0])
    >>> move.launch(x, threads=1)
    >>> print(x)
    [-1  7]
    """
    raise _outside()


def atomic_cas(array: Any, index: Index, expected: Any, value: Any) -> Any:
    """Replace an integer element with `value` if it equals `expected`, and give the old value.

    >>> @sb.kernel
    ... def claim_free(x):
    ...     sb.atomic_cas(x, sb.global_id(), 0, 9)
    >>> x = np.array([0, 4, 0])
    >>> claim_free.launch(x, threads=3)
    >>> print(x)
    [9 4 9]
    """
    raise _outside()


def atomic_load(array: Any, index: Index) -> Any:
    """Read an integer element that other threads update atomically.

    >>> @sb.kernel
    ... def raise_flag(x):
    ...     if sb.atomic_load(x, 0) == 0:  # a plain x[0] would race with the update
    ...         sb.atomic_or(x, 0, 1)
    >>> x = np.array([0])
    >>> raise_flag.launch(x, threads=4)
    >>> print(x)
    [1]
    """
    raise _outside()


# Collectives: every thread of the subgroup or group that has not returned must reach them


def subgroup_ballot(cond: Any) -> Any:
    """A u32 with the bit of each lane whose `cond` is true.

    >>> @sb.kernel
    ... def vote(x):
    ...     x[sb.global_id()] = sb.subgroup_ballot(x[sb.global_id()] > 0)
    >>> x = np.array([5, 8, -1, 2])
    >>> vote.launch(x, threads=4)
    >>> print(bin(x[0]))
    0b1011
    """
    raise _outside()


def subgroup_shuffle(v: T, lane: SupportsIndex) -> T:
    """The `v` of the thread in `lane`, or zero if there is none.

    >>> @sb.kernel
    ... def from_next(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.subgroup_shuffle(x[i], sb.lane_id() + 1)
    >>> x = np.array([5, 6, 7, 8])
    >>> from_next.launch(x, threads=4)
    >>> print(x)
    [6 7 8 0]
    """
    raise _outside()


def subgroup_reduce(v: T, op: Combiner = "sum") -> T:
    """The subgroup's values combined by `op`, in a tree of adjacent pairs.

    >>> @sb.kernel
    ... def greatest(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.subgroup_reduce(x[i], "max")
    >>> x = np.array([3, 9, 4, 1])
    >>> greatest.launch(x, threads=4)
    >>> print(x)
    [9 9 9 9]
    """
    raise _outside()


def subgroup_scan(v: T, op: Combiner = "sum", exclusive: bool = False) -> T:
    """The subgroup's values up to this thread's, or up to the one before, combined by `op`.

    >>> @sb.kernel
    ... def running_sum(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.subgroup_scan(x[i])
    >>> x = np.array([1, 2, 3, 4])
    >>> running_sum.launch(x, threads=4)
    >>> print(x)
    [ 1  3  6 10]
    """
    raise _outside()


def group_reduce(v: T, op: Combiner = "sum") -> T:
    """The group's values combined by `op`, in a tree of adjacent pairs.

    >>> @sb.kernel
    ... def sum_of_group(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.group_reduce(x[i])
    >>> x = np.array([1, 2, 3, 4])
    >>> sum_of_group.launch(x, threads=4, group_size=2)
    >>> print(x)
    [3 3 7 7]
    """
    raise _outside()


def group_scan(v: T, op: Combiner = "sum", exclusive: bool = False) -> T:
    """The group's values up to this thread's, or up to the one before, combined by `op`.

    >>> @sb.kernel
    ... def running_sum(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.group_scan(x[i])
    >>> x = np.array([1, 2, 3, 4])
    >>> running_sum.launch(x, threads=4, group_size=2)
    >>> print(x)
    [1 3 3 7]
    """
    raise _outside()


def grid_reduce(v: T, op: Combiner = "sum") -> T:
    """A `grid_sync` that gives all threads' values combined by `op`, in a tree of adjacent pairs.

    >>> @sb.kernel
    ... def normalise(x):
    ...     i = sb.global_id()
    ...     x[i] = x[i] / sb.grid_reduce(x[i])
    >>> x = np.array([1.0, 2.0, 3.0, 4.0])
    >>> normalise.launch(x, threads=4, group_size=2)
    >>> print(x)
    [0.1 0.2 0.3 0.4]
    """
    raise _outside()


def grid_scan(v: T, op: Combiner = "sum", exclusive: bool = False) -> T:
    """A `grid_sync` that gives the values up to this thread's, or up to the one before, combined by `op`.

    >>> @sb.kernel
    ... def offsets(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.grid_scan(x[i], exclusive=True)
    >>> x = np.array([1, 2, 3, 4])
    >>> offsets.launch(x, threads=4, group_size=2)
    >>> print(x)
    [0 1 3 6]
    """
    raise _outside()


# Bits


def popcount(v: T) -> T:
    """The number of set bits.

    >>> @sb.kernel
    ... def count(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.popcount(x[i])
    >>> x = np.array([0, 0b1011, 255], np.uint32)
    >>> count.launch(x, threads=3)
    >>> print(x)
    [0 3 8]
    """
    raise _outside()


def clz(v: T) -> T:
    """The number of leading zero bits; the width for 0.

    >>> @sb.kernel
    ... def count(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.clz(x[i])
    >>> x = np.array([0, 1, 255], np.uint32)
    >>> count.launch(x, threads=3)
    >>> print(x)
    [32 31 24]
    """
    raise _outside()


def ctz(v: T) -> T:
    """The number of trailing zero bits; the width for 0.

    >>> @sb.kernel
    ... def count(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.ctz(x[i])
    >>> x = np.array([0, 1, 0b11000], np.uint32)
    >>> count.launch(x, threads=3)
    >>> print(x)
    [32  0  3]
    """
    raise _outside()


def reverse_bits(v: T) -> T:
    """The bits in reverse order.

    >>> @sb.kernel
    ... def mirror(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.reverse_bits(x[i])
    >>> x = np.array([0b00000011], np.uint8)
    >>> mirror.launch(x, threads=1)
    >>> print(f"{x[0]:08b}")
    11000000
    """
    raise _outside()


def rotl(v: T, count: Any) -> T:
    """`v` rotated left by `count` modulo its width.

    >>> @sb.kernel
    ... def rotate(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.rotl(x[i], 8)
    >>> x = np.array([0x12345678], np.uint32)
    >>> rotate.launch(x, threads=1)
    >>> print(hex(x[0]))
    0x34567812
    """
    raise _outside()


def rotr(v: T, count: Any) -> T:
    """`v` rotated right by `count` modulo its width.

    >>> @sb.kernel
    ... def rotate(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.rotr(x[i], 8)
    >>> x = np.array([0x12345678], np.uint32)
    >>> rotate.launch(x, threads=1)
    >>> print(hex(x[0]))
    0x78123456
    """
    raise _outside()


def mulhi(a: Any, b: Any) -> Any:
    """The high half of the full product of two integers.

    >>> @sb.kernel
    ... def scale(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.mulhi(x[i], sb.u32(100))
    >>> x = np.array([2**30, 2**31, 2**32 - 1], np.uint32)
    >>> scale.launch(x, threads=3)
    >>> print(x)
    [25 50 99]
    """
    raise _outside()


def add_sat(a: Any, b: Any) -> Any:
    """`a + b`, clamped to the integer type's range.

    >>> @sb.kernel
    ... def brighten(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.add_sat(x[i], sb.u8(100))
    >>> x = np.array([50, 200], np.uint8)
    >>> brighten.launch(x, threads=2)
    >>> print(x)
    [150 255]
    """
    raise _outside()


def sub_sat(a: Any, b: Any) -> Any:
    """`a - b`, clamped to the integer type's range.

    >>> @sb.kernel
    ... def darken(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.sub_sat(x[i], sb.u8(100))
    >>> x = np.array([50, 200], np.uint8)
    >>> darken.launch(x, threads=2)
    >>> print(x)
    [  0 100]
    """
    raise _outside()


def bitcast(v: Any, dtype: Any) -> Any:
    """The bits of `v` as a type of the same width.

    >>> @sb.kernel
    ... def bits_of(x, out):
    ...     out[0] = sb.bitcast(x[0], sb.u32)
    >>> out = np.zeros(1, np.uint32)
    >>> bits_of.launch(np.ones(1, np.float32), out, threads=1)
    >>> print(hex(out[0]))
    0x3f800000
    """
    raise _outside()


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once.

    >>> @sb.kernel
    ... def residual(x):
    ...     i = sb.global_id()
    ...     x[i] = sb.fma(x[i], 10.0, -1.0)
    >>> x = np.array([0.1])
    >>> residual.launch(x, threads=1)
    >>> print(x[0], 0.1 * 10.0 - 1.0)
    5.551115123125783e-17 0.0
    """
    raise _outside()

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
    """`count / size` rounded up, in or out of a kernel. Tuples are divided axis by axis."""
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
    """`for k in sb.unroll(range(8))` compiles its body once for each `k`, as a constant."""
    raise _outside()


# Ids: an i64 along `axis`, or without it a tuple in a 2-D or 3-D launch


def global_id(axis: int | None = None) -> Any:
    """This thread's position in the launch."""
    raise _outside()


def local_id(axis: int | None = None) -> Any:
    """This thread's position in its group."""
    raise _outside()


def group_id(axis: int | None = None) -> Any:
    """The position of this thread's group in the launch."""
    raise _outside()


def group_size(axis: int | None = None) -> Any:
    """The number of threads in a whole group, a compile-time constant."""
    raise _outside()


def num_groups(axis: int | None = None) -> Any:
    """The number of groups in the launch."""
    raise _outside()


def num_threads(axis: int | None = None) -> Any:
    """The number of threads in the launch."""
    raise _outside()


def lane_id() -> int:
    """This thread's position, 0 to 31, in its subgroup."""
    raise _outside()


def subgroup_id() -> int:
    """The position of this thread's subgroup in its group."""
    raise _outside()


# Memory and synchronisation


def shared(shape: Index, dtype: Any) -> Any:
    """A zero-filled array of constant shape, one for each group."""
    raise _outside()


def local(shape: Index, dtype: Any) -> Any:
    """A zero-filled array of constant shape, one for each thread."""
    raise _outside()


def barrier() -> None:
    """Wait for the group's threads, and order memory among them."""
    raise _outside()


def grid_sync() -> None:
    """Wait for all threads of the launch, and order memory among them. Shared memory is zero afterwards."""
    raise _outside()


def subgroup_barrier() -> None:
    """Wait for the subgroup's threads, and order memory among them."""
    raise _outside()


# Atomics: on an integer element each returns the old value, and on a float element nothing


def atomic_add(array: Any, index: Index, value: Any) -> Any:
    """Add `value` to an element. Floats are summed exactly and rounded once."""
    raise _outside()


def atomic_sub(array: Any, index: Index, value: Any) -> Any:
    """Subtract `value` from an integer element."""
    raise _outside()


def atomic_and(array: Any, index: Index, value: Any) -> Any:
    """Clear the bits of an integer element that `value` lacks."""
    raise _outside()


def atomic_or(array: Any, index: Index, value: Any) -> Any:
    """Set the bits of `value` in an integer element."""
    raise _outside()


def atomic_xor(array: Any, index: Index, value: Any) -> Any:
    """Flip the bits of `value` in an integer element."""
    raise _outside()


def atomic_min(array: Any, index: Index, value: Any) -> Any:
    """Lower an element to `value`, if that is less."""
    raise _outside()


def atomic_max(array: Any, index: Index, value: Any) -> Any:
    """Raise an element to `value`, if that is greater."""
    raise _outside()


def atomic_exchange(array: Any, index: Index, value: Any) -> Any:
    """Replace an integer element with `value`."""
    raise _outside()


def atomic_cas(array: Any, index: Index, expected: Any, value: Any) -> Any:
    """Replace an integer element with `value` if it equals `expected`."""
    raise _outside()


def atomic_load(array: Any, index: Index) -> Any:
    """Read an integer element that other threads update atomically."""
    raise _outside()


# Collectives: every thread of the subgroup or group that has not returned must reach them


def subgroup_ballot(cond: Any) -> Any:
    """A u32 with the bit of each lane whose `cond` is true."""
    raise _outside()


def subgroup_shuffle(v: T, lane: SupportsIndex) -> T:
    """The `v` of the thread in `lane`, or zero if there is none."""
    raise _outside()


def subgroup_reduce(v: T, op: Combiner = "sum") -> T:
    """The subgroup's values combined by `op`, in a tree of adjacent pairs."""
    raise _outside()


def subgroup_scan(v: T, op: Combiner = "sum", exclusive: bool = False) -> T:
    """The subgroup's values up to this thread's, or up to the one before, combined by `op`."""
    raise _outside()


def group_reduce(v: T, op: Combiner = "sum") -> T:
    """The group's values combined by `op`, in a tree of adjacent pairs."""
    raise _outside()


def group_scan(v: T, op: Combiner = "sum", exclusive: bool = False) -> T:
    """The group's values up to this thread's, or up to the one before, combined by `op`."""
    raise _outside()


def grid_reduce(v: T, op: Combiner = "sum") -> T:
    """A `grid_sync` that gives all threads' values combined by `op`, in a tree of adjacent pairs."""
    raise _outside()


def grid_scan(v: T, op: Combiner = "sum", exclusive: bool = False) -> T:
    """A `grid_sync` that gives the values up to this thread's, or up to the one before, combined by `op`."""
    raise _outside()


# Bits


def popcount(v: T) -> T:
    """The number of set bits."""
    raise _outside()


def clz(v: T) -> T:
    """The number of leading zero bits; the width for 0."""
    raise _outside()


def ctz(v: T) -> T:
    """The number of trailing zero bits; the width for 0."""
    raise _outside()


def reverse_bits(v: T) -> T:
    """The bits in reverse order."""
    raise _outside()


def rotl(v: T, count: Any) -> T:
    """`v` rotated left by `count` modulo its width."""
    raise _outside()


def rotr(v: T, count: Any) -> T:
    """`v` rotated right by `count` modulo its width."""
    raise _outside()


def mulhi(a: Any, b: Any) -> Any:
    """The high half of the full product of two integers."""
    raise _outside()


def add_sat(a: Any, b: Any) -> Any:
    """`a + b`, clamped to the integer type's range."""
    raise _outside()


def sub_sat(a: Any, b: Any) -> Any:
    """`a - b`, clamped to the integer type's range."""
    raise _outside()


def bitcast(v: Any, dtype: Any) -> Any:
    """The bits of `v` as a type of the same width."""
    raise _outside()


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    raise _outside()

"""Collectives. Every thread of the subgroup or group that has not returned must reach them."""

from __future__ import annotations

from typing import Any, SupportsIndex

from samebits.frontend.builtins.language.stubs import Combiner, T, outside_a_kernel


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()

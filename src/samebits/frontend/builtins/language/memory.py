"""Shared and local memory, and the barriers that order accesses to memory."""

from __future__ import annotations

from typing import Any

from samebits.frontend.builtins.language.stubs import Index, outside_a_kernel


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()

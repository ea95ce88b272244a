"""A thread's position. Each id is an i64 along `axis`, or without it a tuple in a 2-D or 3-D launch."""

from __future__ import annotations

from typing import Any

from samebits.frontend.builtins.language.stubs import outside_a_kernel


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()

"""Kernels for the tests of plans."""

import samebits as sb


@sb.kernel
def mix(source, target, k):
    """It does not commute with itself, so any wrong order shows."""
    i = sb.global_id()
    target[i] = target[i] * 3 + source[i] + k


@sb.kernel
def put(target, k):
    target[sb.global_id()] = k


@sb.kernel
def add_groups(source, target):
    """With an early return before a barrier, and a short group."""
    i = sb.global_id()
    if source[i] % 5 == 0:
        return
    target[i] += sb.group_reduce(source[i])


@sb.kernel
def rotate(x):
    i = sb.global_id()
    value = x[(i + 1) % len(x)]
    sb.grid_sync()
    x[i] = value


@sb.kernel
def tally(source, cells):
    value = source[sb.global_id()]
    sb.atomic_add(cells, value % len(cells), sb.f64(value % 1000) / 7)

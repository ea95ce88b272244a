"""Atomics. On an integer element each returns the old value, and on a float element nothing."""

from __future__ import annotations

from typing import Any

from samebits.frontend.builtins.language.stubs import Index, outside_a_kernel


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
    raise outside_a_kernel()


def atomic_sub(array: Any, index: Index, value: Any) -> Any:
    """Subtract `value` from an element. Floats are summed exactly and rounded once.

    >>> @sb.kernel
    ... def combine(x, stock):
    ...     sb.atomic_sub(stock, 0, x[sb.global_id()])
    >>> x, stock = np.array([1, 2, 3]), np.array([10])
    >>> combine.launch(x, stock, threads=len(x))
    >>> print(stock)
    [4]
    """
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()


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
    raise outside_a_kernel()

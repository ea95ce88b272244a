"""Functions of Python's own, written out, so that the interpreter can compile their loops and branches."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any


def yielding(iterable: Iterable[Any]) -> Iterator[Any]:
    for item in iterable:  # noqa: UP028
        yield item


def either(condition: bool, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return then() if condition else otherwise()


def better_by_key(beats: Callable[[Any, Any], Any], best: tuple[Any, Any], other: tuple[Any, Any]) -> Any:
    """Each is a key and an item."""
    return other if beats(other[0], best[0]) else best


def is_same_item(one: Any, other: Any) -> bool:
    """Containers ask this before `==`, so that a NaN equals itself. It has a model, and is not followed."""
    return one is other


def in_lexical_order(compare: Callable[[Any, Any], Any], one: Sequence[Any], other: Sequence[Any]) -> Any:
    for a, b in zip(one, other, strict=False):
        if not (is_same_item(a, b) or a == b):
            return compare(a, b)
    return compare(len(one), len(other))


def tolist(array: Any) -> list[Any]:
    items = []
    for row in array:  # a comprehension would be a function of its own, which is not followed
        items.append(row.tolist())
    return items


def split(array: Any, cuts: Any) -> list[Any]:
    pieces, start = [], 0
    for cut in cuts:
        pieces.append(array[start:cut])
        start = cut
    pieces.append(array[start:])
    return pieces


def contains(items: Iterable[Any], item: Any) -> bool:
    for each in items:
        if each == item:
            return True
    return False


def count(items: Iterable[Any], item: Any) -> int:
    found = 0
    for each in items:
        found += 1 if each == item else 0
    return found


def index(items: Iterable[Any], item: Any) -> int:
    for position, each in enumerate(items):
        if each == item:
            return position
    raise ValueError(f"{item!r} is not in list")


def gcd(*numbers: int) -> int:
    divisor = 0
    for number in numbers:
        rest = abs(operator.index(number))
        while rest:
            divisor, rest = rest, divisor % rest
    return divisor


def isqrt(number: int, /) -> int:
    if number < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    number = operator.index(number)
    root = int(math.sqrt(number))  # it may have been rounded up to the next
    return root - 1 if root and root > number // root else root


def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b = float(a), float(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    gap = abs(a - b)
    return a == b or (not math.isinf(gap) and bool(gap <= max(rel_tol * abs(a), rel_tol * abs(b), abs_tol)))


def bit_length(number: int) -> int:
    length = 0
    while abs(number) >> length:
        length += 1
    return length


OF_MATH = gcd, isqrt, isclose
OF_LISTS = contains, count, index
ALL = yielding, either, tolist, split, better_by_key, in_lexical_order, bit_length, *OF_MATH, *OF_LISTS

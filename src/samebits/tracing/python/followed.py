"""Functions of Python's own, written out, so that the interpreter can compile their loops and branches."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import samebits.ops as ops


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


def is_found(each: Any, item: Any) -> bool:
    """Whether a search of a list stops here. It has a model too."""
    return each is item or bool(each == item)


def in_lexical_order(compare: Callable[[Any, Any], Any], one: Sequence[Any], other: Sequence[Any]) -> Any:
    """It has no early return, at which the items of all places would meet, whatever their types."""
    answer, is_tied = compare(len(one), len(other)), True
    for a, b in zip(one, other, strict=False):
        if is_tied and not (is_same_item(a, b) or a == b):
            answer, is_tied = compare(a, b), False
    return answer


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
        if is_found(each, item):
            return True
    return False


def count(items: Iterable[Any], item: Any) -> int:
    found = 0
    for each in items:
        found += 1 if is_found(each, item) else 0
    return found


def index(items: Iterable[Any], item: Any) -> int:
    for position, each in enumerate(items):
        if is_found(each, item):
            return position
    raise ValueError(f"{item!r} is not in list")


def mapped(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    results = []
    for item in items:
        results.append(function(item))
    return results


def transposed(rows: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """`zip(*rows)`, of rows that are alike."""
    columns = []
    for place in list(range(len(rows[0]))):  # over a list, the loop is unrolled
        columns.append(tuple(mapped(operator.itemgetter(place), rows)))
    return iter(columns)


# Heaps. These make CPython's comparisons, so the list has CPython's layout.


def heappush(heap: list[Any], item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


def heappop(heap: list[Any], /) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: list[Any], item: Any, /) -> Any:
    least = heap[0]
    _sink(heap, 0, item)
    return least


def heappushpop(heap: list[Any], item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[Any], /) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink(heap, top, heap[top])


def _rise(heap: list[Any], top: int, hole: int, item: Any) -> None:
    while hole > top and item < (above := heap[(parent := (hole - 1) // 2)]):
        heap[hole], hole = above, parent
    heap[hole] = item


def _sink(heap: list[Any], top: int, item: Any) -> None:
    """The hole goes down to a leaf, and the item rises from there."""
    hole = top
    while (child := 2 * hole + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[hole], hole = heap[child], child
    _rise(heap, top, hole, item)


# Binary search


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(True, a, x, lo, hi, key)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(False, a, x, lo, hi, key)


def insort_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(_bisect(True, a, x if key is None else key(x), lo, hi, key), x)


def insort_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> None:
    a.insert(_bisect(False, a, x if key is None else key(x), lo, hi, key), x)


def _bisect(is_left: bool, items: Any, wanted: Any, low: int, high: int | None, key: Any) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    low, high = operator.index(low), len(items) if high is None or high == -1 else operator.index(high)
    while low < high:
        middle = (low + high) // 2
        found = items[middle] if key is None else key(items[middle])
        if found < wanted if is_left else not wanted < found:
            low = middle + 1
        else:
            high = middle
    return low


# Numbers


def gcd(*numbers: int) -> int:
    divisor = 0
    for number in numbers:
        rest = abs(operator.index(number))
        while rest:
            divisor, rest = rest, divisor % rest
    return divisor


def lcm(*numbers: int) -> int:
    multiple = 1
    for number in numbers:
        size = abs(operator.index(number))
        multiple = multiple // math.gcd(multiple, size) * size if size else 0
    return multiple


def factorial(number: int, /) -> int:
    return perm(number, number)


def perm(n: int, k: int | None = None, /) -> int:
    n, k = operator.index(n), operator.index(n if k is None else k)
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    ways = int(k <= n)
    for taken in range(k * ways):
        ways *= n - taken
    return ways


def comb(n: int, k: int, /) -> int:
    n, k = operator.index(n), operator.index(k)
    if n < 0 or k < 0:
        raise ValueError("the arguments must not be negative")
    ways = int(k <= n)
    for taken in range(min(k, n - k)):
        shared = math.gcd(ways, taken + 1)  # so that no step is larger than the result
        ways = ways // shared * ((n - taken) // ((taken + 1) // shared))
    return ways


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


def modf(x: float, /) -> tuple[float, float]:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


def frexp(x: float, /) -> tuple[float, int]:
    fraction, exponent = np.frexp(float(x))
    return float(fraction), int(exponent)


def ldexp(x: float, exponent: int, /) -> float:
    scaled = float(np.ldexp(float(x), np.int64(operator.index(exponent))))
    if math.isinf(scaled) and math.isfinite(x):
        raise OverflowError("math range error")
    return scaled


def nextafter(x: float, toward: float, /) -> float:
    return float(np.nextafter(float(x), float(toward)))


def ulp(x: float, /) -> float:
    size = abs(float(x))
    above = math.nextafter(size, math.inf)
    return above - size if math.isfinite(above) else size - math.nextafter(size, 0)


def remainder(x: float, y: float, /) -> float:
    """Each step is exact. A tie goes to the even multiple of `y`."""
    x, y = float(x), abs(float(y))
    below = math.fmod(abs(x), y)
    above = y - below
    is_odd = math.fmod(abs(x), 2 * y) >= y
    return math.copysign(1, x) * (-above if above < below or (above == below and is_odd) else below)


def fsum(terms: Any, /) -> float:
    values = np.asarray(terms, np.float64)
    if values.ndim != 1:
        raise TypeError("math.fsum takes numbers, not arrays")
    total = float(ops.fsum(values))
    if math.isnan(total) and not np.isnan(values).any():
        raise ValueError("-inf + inf in fsum")
    if math.isinf(total) and np.isfinite(values).all():
        raise OverflowError("intermediate overflow in fsum")
    return total


def bit_length(number: int) -> int:
    length = 0
    while abs(number) >> length:
        length += 1
    return length


OF_MATH: tuple[Callable[..., Any], ...] = gcd, isqrt, isclose, modf, frexp, ldexp, nextafter, ulp, remainder
OF_COUNTING: tuple[Callable[..., Any], ...] = lcm, factorial, perm, comb
OF_HEAPQ = heappush, heappop, heapreplace, heappushpop, heapify
OF_BISECT = bisect_left, bisect_right, insort_left, insort_right
_OF_LISTS = tolist, split, contains, count, index, mapped, transposed, *OF_HEAPQ, _rise, _sink
_OF_NUMBERS = *OF_MATH, *OF_COUNTING, fsum, bit_length
ALL = yielding, either, better_by_key, in_lexical_order, *_OF_LISTS, *OF_BISECT, _bisect, *_OF_NUMBERS

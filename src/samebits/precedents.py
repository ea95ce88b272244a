"""Have the plans for many sizes make the same choices, so that they all run the same kernels.

The planner, the primitives and the back ends choose code by sizes: what to fuse, which tile to take, which
alignment to assume. Where sizes vary, a program is first *rehearsed* at sizes that nothing divides, and each
such choice is noted in a `Precedent`. The plan for a real size then repeats them, in order:

    tile = chosen("tile", quickest_tile(height, width))

No choice changes a bit. One that is not valid for every size says when it `fits`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextvars import ContextVar
from math import isqrt
from typing import Any, NamedTuple, TypeVar

from samebits.context import ContextScope, context_variable, setting

T = TypeVar("T")

_LEAST_EXTENT = 2  # An extent of 1 removes an axis, and so makes another program.
_RARELY_A_FACTOR = 17  # A smaller extent divides too many others to say anything about them.


class Sizes(NamedTuple):
    """Of a rehearsal: the independent `sizes`, and all the `extents` that follow from them."""

    sizes: Collection[int]
    extents: Collection[int]


class Precedent:
    def __init__(self) -> None:
        self._choices: dict[Hashable, list[Any]] = {}
        self.memory: dict[Hashable, Any] = {}  # for what generalises from one plan to the next

    def followed(self, rehearsed: Sizes | None = None) -> ContextScope[None]:
        """Around one plan. Only a rehearsal adds choices, or replaces those that do not fit."""
        return setting({_FOLLOWER: _Follower(self, rehearsed, Counter())})


class _Follower(NamedTuple):
    precedent: Precedent
    rehearsed: Sizes | None
    made: Counter[Hashable]  # how many choices of each name


_FOLLOWER: ContextVar[_Follower | None] = context_variable("samebits precedent", default=None)


def suspended() -> ContextScope[None]:
    """Around work that is no part of the plan."""
    return setting({_FOLLOWER: None})


def current() -> Precedent | None:
    return follower.precedent if (follower := _FOLLOWER.get()) else None


def is_rehearsal() -> bool:
    return bool((follower := _FOLLOWER.get()) and follower.rehearsed)


def chosen(name: Hashable, own: T, fits: Callable[[T], bool] | None = None) -> T:
    """What the rehearsal chose at this point, or else `own`.

    The more the name says about the point, the less it matters if one plan makes a choice that another skips.
    """
    if (follower := _FOLLOWER.get()) is None:
        return own
    turn, choices = follower.made[name], follower.precedent._choices
    follower.made[name] += 1
    earlier: list[T] = choices.setdefault(name, []) if follower.rehearsed else choices.get(name, [])
    if follower.rehearsed:
        if turn == len(earlier) or (fits and not fits(earlier[turn])):
            earlier[turn : turn + 1] = [own]
        return earlier[turn]
    start = turn % len(earlier) if earlier else 0
    return next(filter(fits or (lambda _: True), earlier[start:] + earlier[:start]), own)


def wanted(name: Hashable, own: bool, *, is_valid: bool) -> bool:
    """A choice of whether to do something that may always be left undone."""
    return chosen(name, own and is_valid, lambda old: is_valid or not old)


def quickest(name: Hashable, family: Iterable[T], time_of: Callable[[T], Any]) -> Sequence[T]:
    """The quickest of the rehearsal's family. A rehearsal gets them all, so that all are compiled."""
    members = chosen(name, tuple(family))
    return members if is_rehearsal() else [min(members, key=time_of)]


def varies(number: int) -> bool:
    """Whether this is a rehearsal, and a product of extents will have other values."""
    return _factored(number)[1] > 0


def fixed_factor(number: int) -> int:
    """What divides a product of extents at every size. Outside a rehearsal it is the number."""
    return _factored(number)[0]


def least(number: int) -> int:
    """What a product of extents comes to at the least sizes. Outside a rehearsal it is the number."""
    fixed, sizes = _factored(number)
    return fixed * int(_LEAST_EXTENT**sizes)


def varying_part(extent: int) -> int:
    """In a rehearsal, up to half of the extent, which now varies too. It is a prime, or twice one if even."""
    follower = _FOLLOWER.get()
    assert follower and follower.rehearsed
    sizes, extents = follower.rehearsed
    unit = 2 - extent % 2
    parts = (unit * n for n in range(extent // (2 * unit), _LEAST_EXTENT, -1) if is_prime(n))
    part = next((each for each in parts if each not in extents), extent)
    _FOLLOWER.set(follower._replace(rehearsed=Sizes(sizes, [*extents, part])))
    return part


def is_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, isqrt(number) + 1))


def _factored(number: int) -> tuple[int, int]:
    """The part that is fixed, and how many factors vary."""
    if not ((follower := _FOLLOWER.get()) and follower.rehearsed and number):
        return number, 0
    (sizes, extents), fixed, factors = follower.rehearsed, number, 0
    for extent in (*sizes, *extents):
        while fixed % extent == 0 and (extent >= _RARELY_A_FACTOR or number in extents):
            fixed, factors = fixed // extent, factors + 1
    return fixed, factors

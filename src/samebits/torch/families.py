"""Programs that differ only in their sizes, and run the same kernels.

A family is rehearsed once, at sizes of its own: large ones, so that its kernels suit large work, and primes,
so that they assume nothing. Where a lowering takes another course at other sizes, each course is rehearsed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from math import gcd, prod
from typing import Any, NamedTuple

from samebits.backends.protocol import Device
from samebits.errors import Error
from samebits.locking import Lock
from samebits.precedents import Precedent, Sizes, is_prime
from samebits.tape.fusion.options import kind_of
from samebits.tape.ir import nodes
from samebits.torch.layouts import Layout
from samebits.torch.programs import Program

Values = dict[Any, int]  # of the sizes, by their names

_SCALES = (2, 5, 11, *(1 + (16 << power) for power in range(12)))  # of the greatest size
_FIRST_USUAL = 3  # From this one on, no size is small enough to pass for a part of an algorithm.
_LARGEST_USUAL_SIZE = 4097
_USUAL_ELEMENTS, _MOST_ELEMENTS = 1 << 21, 1 << 27  # of the largest tensor that varies
_COURSE_SETTERS = nodes.Reduce, nodes.MatMul, nodes.Scatter, nodes.Check, nodes.Compound


class Member(NamedTuple):
    """A family at some sizes. `alignments` has, for each input, what divides the drift of its address."""

    layouts: Sequence[Layout]
    program: Callable[[], Program]
    alignments: Sequence[int]


class Family:
    """`member` gives it at any sizes, and may raise at those that it cannot take."""

    def __init__(self, member: Callable[[Values], Member], example: Values) -> None:
        self._member, self._example = member, example
        self._precedents: dict[Device, dict[Hashable, Precedent]] = {}
        self._lock = Lock()

    def precedent_for(self, program: Program, device: Device, values: Sequence[Any]) -> Precedent:
        """`values` are those of a run, whose addresses show how the inputs are aligned."""
        with self._lock:
            if device not in self._precedents:
                self._precedents[device] = self._rehearse(_course_of(program), values)
            return self._precedents[device].setdefault(_course_of(program), Precedent())

    def _rehearse(self, course: Hashable, values: Sequence[Any]) -> dict[Hashable, Precedent]:
        """Sizes may be free, or bound to be equal, or also bound to be multiples of something."""
        example = self._example
        own, ones = {name: number for number, name in enumerate(example)}, dict.fromkeys(example, 1)
        for primes, units in (own, ones), (example, ones), (example, example):
            rehearsals = _Rehearsals(self._member, example, primes, units)
            if course in (scales := rehearsals.scales_by_course()):
                with suppress(Error):  # A limit that a rehearsal meets is no reason to refuse the real sizes.
                    return {each: rehearsals.rehearsed(scale, values) for each, scale in scales.items()}
        return {}


class _Rehearsals:
    """Each size is one of the `primes`, which several may share, times its unit."""

    def __init__(
        self, member: Callable[[Values], Member], example: Values, primes: Values, units: Values
    ) -> None:
        self._member, self._primes, self._units = member, primes, units
        self._names = sorted(example, key=example.__getitem__)
        self._traced = functools.cache(self._trace)
        self._fixed: set[int] = set()
        with suppress(Exception):
            layouts = member(example).layouts, member(self._sizes(_SCALES[-1])).layouts
            self._fixed = {old for old, new in _paired(*layouts) if old == new and old}

    def scales_by_course(self) -> dict[Hashable, int]:
        """For each, the scale that is nearest to the usual one. No course comes back at a further scale."""
        elements = {scale: self._elements(scale) for scale in _SCALES}
        scales = [
            scale
            for at, scale in enumerate(_SCALES)
            if at <= _FIRST_USUAL or elements[scale] <= _MOST_ELEMENTS
        ]
        usual = next(
            at
            for at, scale in list(enumerate(scales))[_FIRST_USUAL:]
            if elements[scale] >= _USUAL_ELEMENTS or scale in (_LARGEST_USUAL_SIZE, scales[-1])
        )
        while usual > _FIRST_USUAL and self._temporary_elements(scales[usual]) > 4 * _USUAL_ELEMENTS:
            usual -= 1
        found: dict[Hashable, int] = {}
        for outwards in (scales[usual::-1], scales[usual:]):
            last = self._course(outwards[-1])
            for scale in outwards:
                found.setdefault(course := self._course(scale), scale)
                if course == last and course is not None:
                    break
        found.pop(None, None)
        return found

    def rehearsed(self, scale: int, addresses: Sequence[Any]) -> Precedent:
        """Two plans, one of them at even sizes, show the last which of its numbers change."""
        precedent, program = Precedent(), self._traced(scale)
        assert program
        others = (self._traced(scale, True), *(self._traced(other) for other in _SCALES if other != scale))
        other = next((each for each in others if each and _course_of(each) == _course_of(program)), None)
        sizes, member = self._sizes(scale), self._member(self._sizes(scale))
        values = [
            gcd(value, alignment) if alignment else value
            for value, alignment in zip(addresses, member.alignments, strict=True)
        ]
        own = Sizes(list(sizes.values()), _changed(program, other or program))
        for each, rehearsed in (
            [(program, own), (other, Sizes((), _changed(other, program)))] if other else []
        ):
            with precedent.followed(rehearsed):
                each.note_numbers(values)
        with precedent.followed(own):
            precedent.memory[None] = program.compiled(values)  # whose kernels stay loaded while it lives
        return precedent

    def _sizes(self, scale: int, is_even: bool = False) -> Values:
        """Only the greatest takes the scale. Even sizes are twice a prime."""
        found: dict[int, int] = {}
        for name in self._names:
            is_greatest = self._primes[name] == self._primes[self._names[-1]]
            start = scale if is_greatest else min(scale, _SCALES[_FIRST_USUAL])
            avoided = {*found.values(), *(self._fixed if scale >= _SCALES[_FIRST_USUAL] else ())}
            primes = filter(is_prime, count(3 * start // 4 + 1 if is_even else start))
            found.setdefault(self._primes[name], next(p for p in primes if all(n % p for n in avoided)))
        return {name: self._units[name] * found[self._primes[name]] * (1 + is_even) for name in self._names}

    def _elements(self, scale: int) -> int:
        try:
            own, others = (self._member(self._sizes(each)).layouts for each in (scale, 2 * scale))
        except Exception:
            return 0
        pairs = zip(own, others, strict=True)
        return max((prod(one.shape) for one, other in pairs if one.shape != other.shape), default=0)

    def _temporary_elements(self, scale: int) -> int:
        size, program = max(self._sizes(scale).values(), default=1), self._traced(scale)
        return max((x.size for x in program.tape.nodes if x.size % size == 0), default=0) if program else 0

    def _course(self, scale: int) -> Hashable:
        return (program := self._traced(scale)) and _course_of(program)

    def _trace(self, scale: int, is_even: bool = False) -> Program | None:
        try:
            return self._member(self._sizes(scale, is_even)).program()
        except Exception:  # PyTorch's checks and the lowerings raise many kinds
            return None


def _course_of(program: Program) -> Hashable:
    """What a program's kernels are built around, whatever its sizes."""
    return tuple(
        (kind_of(node), *(_rank(each.shape) for each in (node, *node.operands)))
        for node in nodes.walk(program.tape)
        if isinstance(node, _COURSE_SETTERS)
    )


def _rank(shape: Sequence[int]) -> int:
    return sum(extent != 1 for extent in shape)


def _changed(program: Program, other: Program) -> list[int]:
    """The extents of a program that are not those of another with the same course, the greatest first."""
    own, others = (list(nodes.walk(each.tape)) for each in (program, other))
    if len(own) != len(others):
        own, others = (
            [x for x in each if not x.operands or isinstance(x, _COURSE_SETTERS)] for each in (own, others)
        )
    return sorted({old for old, new in _paired(own, others) if old != new and old > 1}, reverse=True)


def _paired(these: Iterable[Any], those: Iterable[Any]) -> Iterator[tuple[int, int]]:
    for one, other in zip(these, those, strict=False):
        if len(one.shape) == len(other.shape):
            yield from zip(one.shape, other.shape, strict=True)

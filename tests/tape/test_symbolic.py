"""Symbolic integers against Python's own, for every value of their variables."""

import operator
import random
from itertools import product

import pytest

from samebits.ir.types import I64
from samebits.tape.ir import symbolic, windows
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.symbolic import UndecidedError, at_most, bounds, larger, smaller, variable

NODES = [Builder().input(I64, ()) for _ in range(3)]
N, P = variable(NODES[0], 0, 6), variable(NODES[1], -4, 4)
BELOW_N = variable(NODES[2], 0, N - 1)
VALUES = [each for each in product(range(7), range(-4, 5), range(6)) if each[2] < each[0]]

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (smaller, min),
    (larger, max),
    (lambda a, b: a // larger(b, 1), lambda a, b: a // max(b, 1)),
    (lambda a, b: a % 3 + b // -2,) * 2,
]


def value_of(number, values):
    return symbolic.substituted(number, dict(zip(NODES, values, strict=False)).__getitem__)


def expression(rng, depth):
    """A symbolic integer, and its value for each of `VALUES`."""
    if not depth:
        at, constant = rng.randrange(4), rng.randint(-3, 5)
        return (N, P, BELOW_N, constant)[at], [(*each, constant)[at] for each in VALUES]
    (ours, theirs), (a, left), (b, right) = (
        rng.choice(OPERATIONS),
        expression(rng, depth - 1),
        expression(rng, rng.randrange(depth)),
    )
    return ours(a, b), list(map(theirs, left, right))


@pytest.mark.parametrize("seed", range(40))
def test_arithmetic_and_bounds(seed):
    number, wanted = expression(random.Random(seed), 3)
    assert [value_of(number, values) for values in VALUES] == wanted
    low, high = bounds(number)
    assert low <= min(wanted) and max(wanted) <= high


def test_what_cancels_is_an_int():
    assert (N + 3) - N == 3 and (2 * N + 4) // 2 - N == 2 and N * P // P == N and 6 * N % 3 == 0


def test_only_what_the_bounds_decide_is_answered():
    assert BELOW_N < N and at_most(N, BELOW_N) is False and at_most(P, N) is None
    for question in (lambda: P < N, lambda: range(N)):
        with pytest.raises(UndecidedError):
            question()


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_slices(step):
    for start, stop in product((None, -8, -2, 0, 1, 8), repeat=2):
        first, stride, length = windows.sliced(slice(start, stop, step), N)
        for n in range(7):
            got = [value_of(first, [n]) + k * stride for k in range(value_of(length, [n]))]
            assert got == list(range(n)[start:stop:step])


def test_neighbours_are_equally_many():
    assert windows.sliced(slice(1, None), N)[2] == windows.sliced(slice(-1), N)[2]

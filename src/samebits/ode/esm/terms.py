"""A model's expressions as one graph, in which equal terms are the same node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.runtime.views import View

SUM_WIDTH = 8

_MOST_MULTIPLIED_POWER = 16  # above it, repeated rounding would lose more than `pow` does


class Term(NamedTuple):
    """`op` is a leaf's kind, or a row of `operations.OPERATIONS`. `args` number earlier terms.

    The leaves are "number" and "table", whose `data` is their value, "variable", whose `data` is its name,
    and "time". An operation's `data` is what is fixed about it, such as a whole exponent.
    """

    op: str
    args: tuple[int, ...] = ()
    data: Any = None


class Table(NamedTuple):
    """An array of f64 that can be a key."""

    shape: tuple[int, ...]
    contents: bytes

    def array(self) -> View:
        return np.frombuffer(self.contents, np.float64).reshape(self.shape)


class Terms:
    """Terms are known by their numbers, so nothing that walks a long chain of them recurses."""

    def __init__(self) -> None:
        self._terms: list[Term] = []
        self._numbers: dict[Term, int] = {}

    def __getitem__(self, number: int) -> Term:
        return self._terms[number]

    def add(self, op: str, *args: int, data: Any = None) -> int:
        term = Term(op, args, data)
        if term not in self._numbers:
            self._numbers[term] = len(self._terms)
            self._terms.append(term)
        return self._numbers[term]

    def number(self, value: float) -> int:
        return self.add("number", data=value.hex())  # as text, since 0.0 == -0.0

    def value_of(self, number: int) -> float | None:
        term = self[number]
        return float.fromhex(term.data) if term.op == "number" else None

    def power(self, base: int, exponent: int) -> int:
        value = self.value_of(exponent)
        if value == 0.5:
            return self.add("sqrt", base)
        if value is not None and value.is_integer() and abs(value) <= _MOST_MULTIPLIED_POWER:
            return base if value == 1 else self.add("whole power", base, data=int(value))
        return self.add("^", base, exponent)

    def weighted_sum(self, pairs: Sequence[tuple[float, int]]) -> int:
        """The sum of each weight times its term, by the tree of adjacent pairs, in nodes of a few terms."""
        if not pairs:
            return self.number(0.0)
        while True:
            rows = [pairs[start : start + SUM_WIDTH] for start in range(0, len(pairs), SUM_WIDTH)]
            sums = [
                self.add("sum", *(term for _, term in row), data=tuple(w for w, _ in row)) for row in rows
            ]
            if len(sums) == 1:
                return sums[0]
            pairs = [(1.0, each) for each in sums]

    def behind(self, roots: Iterable[int]) -> list[int]:
        """The roots and all that they need, with each term after its arguments."""
        found = set(roots)
        waiting = list(found)
        while waiting:
            new = set(self[waiting.pop()].args) - found
            found |= new
            waiting += new
        return sorted(found)

    def variables_behind(self, roots: Iterable[int]) -> list[str]:
        return [self[each].data for each in self.behind(roots) if self[each].op == "variable"]

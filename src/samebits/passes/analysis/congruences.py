"""Congruence analysis: each integer as a sum of multiples of terms, and the zero bits that end those.

Needs: nothing. It learns most from a simplified body.

Sums wrap as their values do. Terms are numbered by what they compute, so two sums with the same terms differ
by just their constants.

    k = 4 * min(i, n) + 1       # 4 * m + 1, for a term m
    j = i64(k + 2)              # i64(4 * m) + 3, since adding 3 to a multiple of 4 cannot carry
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Body, Const, Value
from samebits.ir.types import Type

_MOST_TERMS = 16
_MOST_ZEROS = 7  # that are counted, which keeps clear of every sign bit


class Sum(NamedTuple):
    terms: frozenset[tuple[Value, int]]  # each with its factor
    constant: int


def _zeros_of(number: int) -> int:
    return min((number & -number).bit_length() - 1, _MOST_ZEROS) if number else _MOST_ZEROS


class Congruences:
    def __init__(self, body: Body) -> None:
        self._zeros: dict[Value, int] = {}
        self._sums: dict[Value, Sum] = {}
        self._terms: dict[Hashable, Value] = {}
        statements = list(nodes.walk(body))
        while self._count_zeros(statements):
            pass
        for each in statements:
            if (
                isinstance(each, nodes.Apply)
                and each.result.type.is_integer
                and each.args[-1].type.is_integer
            ):
                self._sums[each.result] = self._sum_for(each)

    def zeros(self, value: Value) -> int:
        """How many of its lowest bits are surely zero."""
        return _zeros_of(value.bits) if isinstance(value, Const) else self._zeros.get(value, 0)

    def sum_of(self, value: Value) -> Sum:
        if isinstance(value, Const):
            return Sum(frozenset(), value.bits)
        return self._sums.get(value) or Sum(frozenset([(value, 1)]), 0)

    def zeros_of_terms(self, total: Sum) -> int:
        return min([_MOST_ZEROS, *(self.zeros(term) + _zeros_of(factor) for term, factor in total.terms)])

    def _count_zeros(self, statements: Body) -> bool:
        """One round, which is hopeful about the jumps that it has not seen yet. Says whether to go again."""
        has_fallen = False
        for statement in statements:
            if isinstance(statement, nodes.Jump | nodes.Loop):
                for value, source in nodes.bindings(statement):
                    if value.type.is_integer:
                        known = self._zeros.setdefault(value, self.zeros(source))
                        has_fallen |= self.zeros(source) < known
                        self._zeros[value] = min(known, self.zeros(source))
            elif isinstance(statement, nodes.Apply) and statement.args[-1].type.is_integer:
                self._zeros[statement.result] = min(self._zeros_after(statement), _MOST_ZEROS)
        return has_fallen

    def _zeros_after(self, apply: nodes.Apply) -> int:
        match apply.op, apply.args:
            case "mul", args:
                return sum(map(self.zeros, args))
            case "shl", (value, Const(bits=count)):
                return self.zeros(value) + count
            case "and", args:
                return max(map(self.zeros, args))
            case ("add" | "sub" | "or" | "xor" | "min" | "max" | "cast", args) | ("select", (_, *args)):
                return min(map(self.zeros, args)) if apply.result.type.is_integer else 0
        return 0

    def _sum_for(self, apply: nodes.Apply) -> Sum:
        type_, sums, zeros = apply.result.type, list(map(self.sum_of, apply.args)), self.zeros(apply.result)
        linear, low = None, 0
        match apply.op, apply.args:
            case "add" | "sub", _:
                linear = _combined(type_, (sums[0], 1), (sums[1], 1 if apply.op == "add" else -1))
            case "mul", (_, Const(bits=factor)):
                linear = _combined(type_, (sums[0], factor))
            case "shl", (_, Const(bits=count)) if count < type_.bits:
                linear = _combined(type_, (sums[0], 1 << count))
            case "cast", (value,) if value.type.bits >= type_.bits:
                linear = _combined(type_, (sums[0], 1))
            case "cast", _:
                zeros = self.zeros_of_terms(sums[0])
                sums[0], low = _without_low_bits(sums[0], zeros)
            case "shr", (_, Const(bits=count)):
                sums[0], _ = _without_low_bits(sums[0], min(count, self.zeros_of_terms(sums[0])))
        if linear:
            return linear
        term = self._terms.setdefault((apply.op, apply.args[0].type, type_, *sums), Value(type_))
        self._zeros.setdefault(term, zeros)
        return Sum(frozenset([(term, 1)]), low)


def _without_low_bits(total: Sum, count: int) -> tuple[Sum, int]:
    low = total.constant % (1 << count)
    return total._replace(constant=total.constant - low), low


def _combined(type_: Type, *multiples: tuple[Sum, int]) -> Sum | None:
    factors: dict[Value, int] = defaultdict(int)
    modulus = 1 << type_.bits
    for total, scale in multiples:
        for term, factor in total.terms:
            factors[term] = (factors[term] + scale * factor) % modulus
    terms = frozenset(pair for pair in factors.items() if pair[1])
    constant = sum(scale * total.constant for total, scale in multiples) % modulus
    return Sum(terms, constant) if len(terms) <= _MOST_TERMS else None

"""Underflow analysis: which values to test, so that no op of a region meets or makes a subnormal.

Each op puts a `Demand` on its operands, which follows from the demand on its result. A sum of multiples of
the least normal number is such a multiple too, and a product is no smaller than its factors allow. So demands
pass backwards through most ops, and are tested where values come from memory or from bits, or where passing
them on would rule out too many numbers. In f32, for `x * y + z`:

    the sum demands multiples of 2^-126         z is tested against 2^-103
    so the product must reach 2^-103            x and y are tested against 2^-51

That takes few tests, but many numbers fail them that would do no harm. An op may instead test its own result,
which takes more, and fails only close to a true underflow. `Scrutiny` says which ops do.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from math import frexp, isfinite, ldexp
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.nodes import Apply, Body, Const, Value
from samebits.ir.types import Type
from samebits.passes.floats.software import COMPARISONS, ROUNDINGS
from samebits.passes.floats.terms import Term, bias_of

_ANY = -(1 << 14)  # below every exponent
# The ops that give one of these operands, perhaps with another sign.
_CHOICES = {
    "select": (1, 2),
    **dict.fromkeys(("neg", "abs", "copysign", "canonical"), (0,)),
    **dict.fromkeys(("min", "max", "fmin", "fmax"), (0, 1)),
}


class Scrutiny(Enum):
    """Which ops test their own results."""

    NONE = auto()
    PRODUCTS = auto()  # those of other products, which are often far smaller than any input
    ALL = auto()


class Demand(NamedTuple):
    """Unless it is zero, infinite or NaN, a value must reach 2^size and be a multiple of 2^quantum."""

    size: int = _ANY
    quantum: int = _ANY

    def joined(self, other: Demand) -> Demand:
        return Demand(max(self.size, other.size), max(self.quantum, other.quantum))

    def threshold(self, type_: Type) -> int:
        """The exponent from which all floats of a type meet it."""
        return max(self.size, self.quantum + type_.fraction_bits)

    def is_met_by(self, constant: Const) -> bool:
        known = _measured(constant)
        return known is None or known.joined(self) == known


_NOTHING = Demand()
_Demands = list[tuple[Value, Demand]]


def _measured(value: Value) -> Demand | None:
    """The most that a constant meets, unless it meets everything or is no constant."""
    if not isinstance(value, Const) or not value.number or not isfinite(value.number):
        return None
    numerator, denominator = value.number.as_integer_ratio()
    quantum = (numerator & -numerator).bit_length() - denominator.bit_length()
    return Demand(frexp(value.number)[1] - 1, quantum)


def _least(type_: Type) -> int:
    return 1 - bias_of(type_)


def demands_of(apply: Apply, wanted: Demand = _NOTHING) -> _Demands:
    """What makes a native op right on hardware that flushes subnormals, and its result meet a demand."""
    op, args, type_ = apply.op, apply.args, apply.args[0].type
    if not type_.is_float or (op == "cast" and not apply.result.type.is_float):
        return []
    normal, places = Demand(size=_least(type_)), type_.fraction_bits
    if op in COMPARISONS:
        if any(known and known.size >= normal.size for known in map(_measured, args)):
            return [(arg, normal) for arg in args if isinstance(arg, Const)]
        return [(arg, normal) for arg in args]
    if op in ROUNDINGS:
        return [(args[0], normal)]
    size = max(wanted.threshold(apply.result.type), _least(apply.result.type))
    if op == "cast":
        return [(args[0], normal.joined(Demand(size=size)))]
    if op == "mul":
        return _shared_out(args, size, "size")

    # A sum with a constant is either about as large, or the difference of numbers that are about as large.
    quantum = max(*wanted, normal.size)
    if op == "fma":
        if (known := _measured(args[2])) and known.size - 2 * places - 2 >= quantum:
            return [(factor, normal) for factor in args[:2]]
        return [*_shared_out(args[:2], quantum, "quantum"), (args[2], Demand(quantum=quantum))]
    if any(known and known.size - places - 2 >= quantum for known in map(_measured, args)):
        return []
    return [(arg, Demand(quantum=quantum)) for arg in args]


def _shared_out(factors: Sequence[Value], exponent: int, field: str) -> _Demands:
    """Demands on two factors, whose exponents in that field add up to at least this."""
    normal = Demand(size=_least(factors[0].type))
    for constant, other in (factors, factors[::-1]):
        if isinstance(constant, Const):
            known = _measured(constant)
            rest = Demand(**{field: exponent - getattr(known, field)}) if known else _NOTHING
            return [(constant, normal), (other, normal.joined(rest))]
    return [(factor, normal.joined(Demand(**{field: -(-exponent // 2)}))) for factor in factors]


def meets(op: str, args: Sequence[Term], result: Term, wanted: Demand) -> Term:
    """Whether a native op on normal operands is right, and meets a demand that any addend meets."""
    type_ = result.type

    def reaches(x: Term, exponent: int) -> Term:
        return ~(x.native("abs") < ldexp(1, exponent))

    is_large = reaches(result, wanted.threshold(type_))
    if op in ("add", "sub"):
        return is_large | args[0].equals(args[1] if op == "sub" else args[1].native("neg"))
    is_right = is_large | args[0].equals(0.0) | args[1].equals(0.0)
    if op == "fma" and (coarse := max(wanted) + 2 * type_.fraction_bits + 2) < 0:
        return is_right | reaches(args[2], coarse)  # as with a constant addend in `demands_of`
    return is_right


def can_be_met(demands: _Demands) -> bool:
    return all(demand.is_met_by(value) for value, demand in demands if isinstance(value, Const))


def _is_product(apply: Apply) -> bool:
    """Of two variables. One that is added to a constant is about as large as that."""
    return apply.op in ("mul", "fma") and not any(isinstance(arg, Const) for arg in apply.args)


def _is_mild(demands: _Demands) -> bool:
    """Whether few programs have numbers that would fail the tests: in f32, those below 2^-40."""
    return can_be_met(demands) and all(
        isinstance(value, Const) or demand.threshold(value.type) <= _least(value.type) // 3 + 2
        for value, demand in demands
    )


class Underflows:
    """`tests` has the exponent that each tested value must reach, unless it is zero or NaN.

    `results` has the demand of each op that tests whether it `meets` it. If all these pass, the region's
    native ops are right, and no value that `is_normal` is subnormal. `passed_on` has values that are copies
    of others in the region, such as loads of what only it stores.
    """

    def __init__(
        self,
        region: Body,
        is_native: Callable[[Apply], bool],
        scrutiny: Scrutiny,
        passed_on: dict[Value, list[Value]] | None = None,
    ) -> None:
        self._is_native, self._scrutiny = is_native, scrutiny
        self._products = {apply.result for apply in nodes.find(region, Apply) if _is_product(apply)}
        self.results: dict[Apply, Demand] = {}
        self._demands: dict[Value, Demand] = {}
        self._tested: dict[Value, Demand] = {}
        self._explained: set[Value] = set()  # whose demands are dealt with where they are defined
        self._sources = dict(passed_on or {})
        statements = list(nodes.walk(region))
        for statement in statements:
            if isinstance(statement, nodes.Jump | nodes.Loop):
                for value, source in nodes.bindings(statement):
                    self._sources.setdefault(value, []).append(source)
        before = None
        while before != self._demands:
            before = dict(self._demands)
            for statement in reversed(statements):
                self._visit(statement)
        for value in self._demands.keys() - self._explained:
            self._test(value, self._demands[value])
        self.tests = {value: demand.threshold(value.type) for value, demand in self._tested.items()}

    @property
    def is_precise(self) -> bool:
        """Whether only numbers that are nearly subnormal fail, as in a region of sums."""
        tested = [*self._tested.items(), *((apply.result, demand) for apply, demand in self.results.items())]
        return all(
            demand.threshold(x.type) <= _least(x.type) + x.type.fraction_bits + 4 for x, demand in tested
        )

    def is_normal(self, value: Value) -> bool:
        return value in self._demands and value not in self._tested

    def _visit(self, statement: nodes.Statement) -> None:
        if isinstance(statement, nodes.Loop):
            for value in filter(self._demands.__contains__, statement.head.values):
                self._carry(value)
        if isinstance(statement, nodes.Construct):
            for value in statement.label.values:
                self._choose(value, self._sources.get(value, []))
        elif isinstance(statement, Apply) and statement.op in _CHOICES:
            self._choose(statement.result, [statement.args[n] for n in _CHOICES[statement.op]])
        elif isinstance(statement, Apply) and self._is_native(statement):
            self._compute(statement)
        else:
            for value in statement.results():
                if value in self._sources and value in self._demands:
                    self._carry(value)

    def _compute(self, apply: Apply) -> None:
        wanted = self._demands.get(apply.result, _NOTHING)
        needed, passed_on = demands_of(apply), demands_of(apply, wanted)
        is_whole = apply.op in ROUNDINGS or not apply.args[0].type.is_float
        self._explained.add(apply.result)
        if self._tests_itself(apply, passed_on):
            normal = Demand(size=_least(apply.result.type))
            self.results[apply] = wanted = wanted.joined(normal)
            passed_on = [*zip(apply.args, (normal, normal, wanted), strict=False)]
            if not can_be_met(passed_on):  # by a constant addend
                self._test(apply.result, wanted)
        elif max(wanted) > 0 if is_whole else passed_on != needed and not _is_mild(passed_on):
            self._test(apply.result, wanted)
            passed_on = needed
        self._demand(passed_on)

    def _tests_itself(self, apply: Apply, demands: _Demands) -> bool:
        type_ = apply.result.type
        if apply.op not in ("add", "sub", "mul", "fma") or self._scrutiny is Scrutiny.NONE:
            return False
        if all(demand.threshold(type_) <= _least(type_) for _, demand in demands):
            return False
        return self._scrutiny is Scrutiny.ALL or (
            apply.result in self._products and not self._products.isdisjoint(apply.args[:2])
        )

    def _choose(self, value: Value, sources: Sequence[Value]) -> None:
        if wanted := self._demands.get(value):
            self._explained.add(value)
            demands = [(source, wanted) for source in sources]
            if can_be_met(demands):
                self._demand(demands)
            else:
                self._test(value, wanted)

    def _carry(self, value: Value) -> None:
        """A running sum keeps to multiples of the least normal number. Any more is tested at each turn."""
        wanted, sources = self._demands[value], self._sources[value]
        if max(wanted) <= _least(value.type) or not can_be_met([(source, wanted) for source in sources]):
            self._choose(value, sources)
            return
        self._explained.add(value)
        for source in sources:
            self._test(source, wanted)

    def _demand(self, demands: _Demands) -> None:
        for value, demand in demands:
            self._demands[value] = demand.joined(self._demands.get(value, _NOTHING))

    def _test(self, value: Value, demand: Demand) -> None:
        if not isinstance(value, Const):
            self._tested[value] = demand.joined(self._tested.get(value, _NOTHING))

"""What the nodes of a chain may be where a mask is decided. It is constant propagation on small sets.

where(j <= i, s, -inf): {-inf}    ->    minus any number: {-inf, NaN}    ->    exp: {0, NaN}
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import inf, isfinite, isnan, nan
from typing import NamedTuple

from samebits.ir.evaluate import fold
from samebits.ir.nodes import Const
from samebits.ir.ops import OPS
from samebits.ir.types import BOOL, I64, Type
from samebits.tape.fusion.terms import TermKind
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node
from samebits.tape.transforms.strips.axes import positional_lowering, shape_of
from samebits.tape.transforms.strips.chains import Crossing, Part, Steps

Values = frozenset[Const] | None  # None for any

_MOST_VALUES = 8
# With a zero, an infinity or a NaN, these treat all other finite numbers of one sign alike, or give one.
_ARITHMETIC, _SAMPLES = ("add", "sub", "mul", "div"), (-inf, -1.0, -0.0, 0.0, 1.0, inf, nan)
_TRUTHS = frozenset(Const.of(BOOL, truth) for truth in (0, 1))


class Fact(NamedTuple):
    values: Values
    is_uniform: bool  # along the columns

    @property
    def only(self) -> Const | None:
        return next(iter(self.values)) if self.values and len(self.values) == 1 else None

    @property
    def vanishes(self) -> bool:
        """Whether each row is one zero throughout, or else NaN."""
        numbers = (each.number for each in self.values or ())
        return self.is_uniform and self.values is not None and all(x == 0 or isnan(x) for x in numbers)


class Facts:
    """For some rows and columns, whose crossings alone the steps have. They hold for parts of those too."""

    def __init__(self, steps: Steps, crossings: Sequence[Crossing], rows: range, columns: range) -> None:
        self._region = [
            (crossing.units, span) for crossing, span in zip(crossings, (rows, columns), strict=True)
        ]
        self._known: dict[Part, Fact] = {}
        for part, sources in steps.items():
            if part.axes[-1] is not None:
                self._known[part] = self._found(part, list(map(self.of, sources)))

    def of(self, part: Part) -> Fact:
        node = part.node
        if isinstance(node, nodes.Constant):
            return Fact(frozenset({Const(node.type, node.bits)}), True)
        return self._known.get(Part(node, part.axes[-2:])) or Fact(_any(node.type), part.axes[-1] is None)

    def _found(self, part: Part, operands: Sequence[Fact]) -> Fact:
        node = part.node
        if isinstance(node, nodes.View | nodes.Reshape):
            return operands[0]
        if not isinstance(node, nodes.Apply):
            return Fact(_any(node.type), False)
        if node.op == "select" and (condition := operands[0].only):
            return operands[1 if condition.bits else 2]
        if compares_integers(node):
            values = self._decided(part)
        else:
            values = _applied(node.op, node.type, node.operands[-1].type, *(each.values for each in operands))
        return Fact(values, len(values or ()) == 1 or all(each.is_uniform for each in operands))

    def _decided(self, part: Part) -> Values:
        lowering, shape = positional_lowering(), list(shape_of(part.node))
        starts, terms = [0] * len(shape), lowering.terms
        for axis, (units, span) in zip(part.axes, self._region, strict=True):
            if axis is not None:
                unit = shape[axis] // units
                starts[axis], shape[axis] = unit * span.start, unit * len(span)
        pairs = zip(starts, terms.positions(tuple(shape)), strict=True)
        term = lowering.value(part.node, tuple(terms.linear(start, [(own, 1)]) for start, own in pairs))
        return frozenset({Const(BOOL, term.data)}) if term.kind is TermKind.CONSTANT else _TRUTHS


def compares_integers(node: Node) -> bool:
    return isinstance(node, nodes.Apply) and node.type is BOOL and node.operands[-1].type is I64


def _any(type_: Type) -> Values:
    return _TRUTHS if type_ is BOOL else None


def _is_special(constant: Const) -> bool:
    return constant.number == 0 or not isfinite(constant.number)


@lru_cache(maxsize=1024)
def _applied(op: str, result: Type, given: Type, *operands: Values) -> Values:
    known = [each for each in operands if each is not None]
    if op in ("exp", "exp2") and known and not any(x.number > -inf for x in known[0]):
        return frozenset(Const.of(result, nan if isnan(x.number) else 0) for x in known[0])
    if op in OPS and len(known) == len(operands):
        found = frozenset(fold(op, each, result) for each in product(*known))
        return found if len(found) <= _MOST_VALUES else None
    if op in _ARITHMETIC and given.is_float and known and all(map(_is_special, known[0])):
        samples = frozenset(Const.of(given, each) for each in _SAMPLES)
        found = frozenset(fold(op, each, result) for each in product(*(x or samples for x in operands)))
        return found if all(map(_is_special, found)) else None
    return _any(result)

"""The explicit Runge-Kutta methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.ode.methods.method import Derivative, Fields, Method, RightHandSide, Step, moved, weighted
from samebits.tape.ir.nodes import walk
from samebits.tracing import loop, take

MOST_UNROLLED_OPERATIONS = 100  # of a derivative that gets its own code at each stage

_Row = tuple[float, ...]


class RungeKutta(Method):
    """Stage i + 1 is at `t + times[i] * h`, and `stages[i]` weighs the slopes before it.

    At the fraction s of a step, slope j weighs `dense[j][0] * s + dense[j][1] * s**2 + ...`. An adaptive
    method has `errors`, and its last stage is at the result, which makes that slope the next step's first.
    """

    patience = 4  # the derivative is nearly all that a step runs, and all that it compiles

    def __init__(
        self,
        name: str,
        times: _Row,
        stages: tuple[_Row, ...],
        result: _Row,
        dense: tuple[_Row, ...],
        errors: _Row = (),
        error_order: int = 0,
    ) -> None:
        self.name, self.error_order, self.keeps_slope = name, error_order, bool(errors)
        self.times, self.stages, self.result, self.dense, self.errors = times, stages, result, dense, errors

    def step(self, rhs: RightHandSide, t: Any, h: Any, end: Any, y: Fields, slope: Fields) -> Step:
        is_short = len(list(walk(rhs.tape))) <= MOST_UNROLLED_OPERATIONS
        slopes = (self._slopes if is_short else self._slopes_in_a_loop)(rhs, t, h, end, y, slope)

        def within(part: Any) -> Fields:
            weights = [part * _polynomial(terms, part / h) if terms else None for terms in self.dense]
            return moved(y, weights, slopes)

        result = moved(y, _scaled(h, self.result), slopes)
        errors = weighted(_scaled(h, self.errors), slopes) if self.errors else ()
        return Step(result, errors, slopes[-1] if self.keeps_slope else (), within)

    def retrace(self, derivative: Derivative, t: Any, h: Any, end: Any, y: Fields) -> Fields:
        return moved(y, _scaled(h, self.result), self._slopes(derivative, t, h, end, y, ()))

    def _slopes(self, rhs: Derivative, t: Any, h: Any, end: Any, y: Fields, slope: Fields) -> list[Fields]:
        slopes = [slope or rhs(t, y)]
        for fraction, weights in zip(self.times, self.stages, strict=True):
            when = end if fraction == 1 else t + fraction * h
            slopes.append(rhs(when, moved(y, _scaled(h, weights), slopes)))
        return slopes

    def _slopes_in_a_loop(
        self, rhs: Derivative, t: Any, h: Any, end: Any, y: Fields, slope: Fields
    ) -> list[Fields]:
        """The same bits from one copy of the derivative's code. It reads more memory, and compiles sooner."""
        count, first = len(self.times), 1 if slope else 0
        fractions = np.array([0, *self.times], np.float64)
        table = np.array([[*weights, *[0] * (count - len(weights))] for weights in ((), *self.stages)])

        def stage(turn: Any, stacks: Fields) -> Fields:
            fraction, weights = (take(each, first + turn, "clamp") for each in (fractions, table))
            point = []
            for field, stack in zip(y, stacks, strict=True):
                pairs = zip(weights, stack, strict=False)  # -0.0 is the term that changes no sum
                head, *rest = (
                    np.where(w == 0, -k.dtype.type(0), (h * w).astype(k.dtype) * k) for w, k in pairs
                )
                point.append(field + sum(rest, head))
            found = rhs(np.where(fraction == 1, end, t + fraction * h), tuple(point))
            for stack, field in zip(stacks, found, strict=True):
                stack[first + turn] = field
            return stacks

        stacks = tuple(np.zeros_like(field, shape=(count + 1, *field.shape)) for field in y)
        for stack, field in zip(stacks, slope, strict=False):
            stack[0] = field
        return list(zip(*loop(count + 1 - first, stage, stacks), strict=True))


def _scaled(h: Any, weights: Sequence[float]) -> list[Any]:
    return [h * weight if weight else None for weight in weights]


def _polynomial(terms: Sequence[float], x: Any) -> Any:
    return terms[0] + x * _polynomial(terms[1:], x) if terms[1:] else terms[0]


RK4 = RungeKutta(
    "rk4",
    times=(1 / 2, 1 / 2, 1),
    stages=((1 / 2,), (0, 1 / 2), (0, 0, 1)),
    result=(1 / 6, 1 / 3, 1 / 3, 1 / 6),
    dense=((1, -3 / 2, 2 / 3), (0, 1, -2 / 3), (0, 1, -2 / 3), (0, -1 / 2, 2 / 3)),
)

_FIFTH_ORDER = (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)

# The pair of Dormand and Prince (1980), with Shampine's dense output (1986).
DOPRI5 = RungeKutta(
    "dopri5",
    times=(1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1),
    stages=(
        (1 / 5,),
        (3 / 40, 9 / 40),
        (44 / 45, -56 / 15, 32 / 9),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
        _FIFTH_ORDER,
    ),
    result=_FIFTH_ORDER,
    dense=(
        (1, -8048581381 / 2820520608, 8663915743 / 2820520608, -12715105075 / 11282082432),
        (),
        (0, 131558114200 / 32700410799, -68118460800 / 10900136933, 87487479700 / 32700410799),
        (0, -1754552775 / 470086768, 14199869525 / 1410260304, -10690763975 / 1880347072),
        (0, 127303824393 / 49829197408, -318862633887 / 49829197408, 701980252875 / 199316789632),
        (0, -282668133 / 205662961, 2019193451 / 616988883, -1453857185 / 822651844),
        (0, 40617522 / 29380423, -110615467 / 29380423, 69997945 / 29380423),
    ),
    errors=(71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40),
    error_order=5,
)

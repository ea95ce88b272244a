"""RODAS, the L-stable Rosenbrock method of order 4 of Hairer and Wanner (Solving ODEs II, section VI.4).

With J the Jacobian at the step's start, stage i solves one linear system, always with the same matrix:

    (I / (gamma h) - J) k[i] = f(t + times[i] h, y + points[i] . k) + (carried[i] . k) / h + drifts[i] h df/dt
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.ode.methods.linearization import Linearization, flattened, real_size, unflattened
from samebits.ode.methods.lu import Factors, finite_or_zero
from samebits.ode.methods.method import Fields, Method, RightHandSide, Step, inlined
from samebits.ode.state import refuse
from samebits.tape.ir.nodes import Tape
from samebits.tape.jacobians.patterns import Known
from samebits.tracing import loop, take
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import Tracer, lift

MOST_UNKNOWNS = 5000

GAMMA = 0.25


class Stage(NamedTuple):
    time: float
    drift: float
    point: Sequence[float]
    carried: Sequence[float]


_EMBEDDED = 1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950
STAGES = (
    Stage(0, 0.25, (), ()),
    Stage(0.386, -0.1043, (1.544,), (-5.6688,)),
    Stage(0.21, 0.1035, (0.9466785280815826, 0.2557011698983284), (-2.430093356833875, -0.2063599157091915)),
    Stage(
        0.63,
        -0.0362,
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    ),
    Stage(1, 0, _EMBEDDED, (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160)),
    Stage(
        1,
        0,
        (*_EMBEDDED, 1),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
    ),
)
# The last stage starts from a solution of order 3, so its own k is the error's estimate.
RESULT = (*_EMBEDDED, 1, 1)
# At the fraction s of a step, the state has moved by s (RESULT + (1 - s) (BEND + s TWIST)) . k.
BEND = 10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662, 0
TWIST = -0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872, 0


def _defect_at(s: float) -> Stage:
    """A stage whose right side is the derivative less the dense output's slope."""
    terms = list(zip(RESULT, BEND, TWIST, strict=True))
    point = [s * (y + (1 - s) * (bend + s * twist)) for y, bend, twist in terms]
    return Stage(
        s, 0, point, [-(y + (1 - 2 * s) * bend + (2 - 3 * s) * s * twist) for y, bend, twist in terms]
    )


# A stiff component ends near its slow curve however long the step, so the estimate says nothing of the dense
# output. One more stage gives that output's error, near where it is largest.
_ALL_STAGES = *STAGES, _defect_at(0.75)


class Rodas4(Method):
    """It can take steps once it is `planned`."""

    name, error_order, most_growth, derivatives = "rodas4", 4, 6.0, 1

    def __init__(self, plan: Linearization | None = None) -> None:
        self.plan = plan

    def planned(self, rhs: Tape, known: Callable[[], Sequence[Known]]) -> Method:
        if (size := real_size([field.form for field in rhs.outputs])) > MOST_UNKNOWNS:
            why = f'"rodas4" takes up to {MOST_UNKNOWNS:,} real unknowns, and this system has {size:,}'
            fix = "make independent cells an ensemble with batch=True, or put a stiff term in `after_step`"
            raise refuse(why, fix)
        return Rodas4(Linearization(rhs, known()))

    def step(self, rhs: RightHandSide, t: Any, h: Any, end: Any, y: Fields, slope: Fields) -> Step:
        """The stages are a loop, so that the code has one derivative and one solve."""
        plan, b, forms = self.plan, builder(), [field.node.form for field in y]
        assert plan
        start = Tracer(flattened(b, [field.node for field in y]))
        dtype, count = start.dtype, len(_ALL_STAGES)
        (entries,) = inlined(
            plan.jacobian.entries.tape, t, start, *rhs.operands, *plan.jacobian.entries.tables
        )
        per_time = (1 / h).astype(dtype)
        shift = per_time * (1 / GAMMA)
        factors = plan.factorization.factor(b, current().constant, entries.node, shift.node)
        drift = inlined(plan.by_time, t, start, *rhs.operands, h)[0] if plan.by_time else None
        times, drifts, points, carried = zip(*_ALL_STAGES, strict=True)

        def row(table: Sequence[Sequence[float]], turn: Any) -> Any:
            return lift(np.array([[*each, *[0] * (len(STAGES) - len(each))] for each in table], dtype))[turn]

        def stage(turn: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
            k, fraction = state[0], take(np.array(times), turn, "clamp")
            when = np.where(fraction == 1, end, t + fraction * h)
            (side,) = inlined(plan.derivative, when, start + _sum(row(points, turn), k), *rhs.operands)
            side = _fma(per_time, _sum(row(carried, turn), k), side)
            if drift is not None:
                weight = take(np.array(drifts, dtype), turn, "clamp")
                side = _fma(weight, Tracer(finite_or_zero(b, drift.node)), side)
            k[turn] = Tracer(factors.solve(side.node))
            return k, side

        blank = np.zeros_like(start, shape=(count, start.size)), np.zeros_like(start)
        k, last_side = loop(count, stage, blank)
        change = _sum(np.array(RESULT, dtype), k)
        errors = np.maximum(abs(k[-2]), abs(k[-1])) + _unexplained(factors, shift, k[-1], last_side)

        def fields(vector: Any) -> Fields:
            return tuple(map(Tracer, unflattened(b, vector.node, forms)))

        def within(elapsed: Any) -> Fields:
            s, (bend, twist) = (
                (elapsed / h).astype(dtype),
                (_sum(np.array(x, dtype), k) for x in (BEND, TWIST)),
            )
            return fields(start + s * (change + (1 - s) * (bend + s * twist)))

        return Step(fields(start + change), fields(errors), (), within)


RODAS4 = Rodas4()


def _fma(*operands: Any) -> Any:
    return Tracer(builder().op("fma", *(lift(each).node for each in operands)))


def _sum(weights: Any, k: Any) -> Any:
    total = weights[0] * k[0]
    for number in range(1, len(weights)):
        total = _fma(weights[number], k[number], total)
    return total


def _unexplained(factors: Factors, shift: Any, x: Any, side: Any) -> Any:
    """What a solve's residual adds to the step's error, beyond the rounding of a stable factorisation.

    The pivots were chosen without seeing the numbers. A bad one shows here, and shortens the step until the
    diagonal dominates.
    """
    product, size = map(Tracer, factors.times(x.node))
    rounding = float(np.finfo(x.dtype).eps) * 2.0 ** (np.finfo(x.dtype).nmant // 4)
    residual = abs(side - (shift * x - product)) - rounding * (size + abs(shift * x) + abs(side))
    return np.maximum(residual, 0) / abs(shift)

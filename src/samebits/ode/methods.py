"""One step of each method, as NumPy code on a tuple of fields. Times are f64, whatever the state's type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.tracing import loop, take

Fields = tuple[Any, ...]
Derivative = Callable[[Any, Fields], Fields]


class Method(NamedTuple):
    """An explicit Runge-Kutta method.

    Stage i + 1 is at `t + times[i] * h`, and `stages[i]` weighs the slopes before it. At the fraction s of a
    step, slope j weighs `dense[j][0] * s + dense[j][1] * s**2 + ...`. An adaptive method has `errors`, and
    its last stage is at the result, which makes that slope the next step's first.
    """

    times: tuple[float, ...]
    stages: tuple[tuple[float, ...], ...]
    result: tuple[float, ...]
    dense: tuple[tuple[float, ...], ...]
    errors: tuple[float, ...] = ()


RK4 = Method(
    times=(1 / 2, 1 / 2, 1),
    stages=((1 / 2,), (0, 1 / 2), (0, 0, 1)),
    result=(1 / 6, 1 / 3, 1 / 3, 1 / 6),
    dense=((1, -3 / 2, 2 / 3), (0, 1, -2 / 3), (0, 1, -2 / 3), (0, -1 / 2, 2 / 3)),
)

_FIFTH_ORDER = (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)

# The pair of Dormand and Prince (1980), with Shampine's dense output (1986).
DOPRI5 = Method(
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
)

METHODS = {"dopri5": DOPRI5, "rk4": RK4}

_ERROR_EXPONENT = 1 / 5
_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.9, 0.2, 10.0


class TimeStep(NamedTuple):
    """A step from `t` to `end`, which is `t + h` but for rounding."""

    t: Any
    h: Any
    end: Any
    before: Fields
    slopes: list[Fields]

    def result(self, method: Method) -> Fields:
        return _moved(self.before, _scaled(self.h, method.result), self.slopes)


class Tolerance(NamedTuple):
    relative: Any
    absolute: Fields


def take_step(
    method: Method, derivative: Derivative, t: Any, h: Any, end: Any, y: Fields, slope: Fields = ()
) -> TimeStep:
    """`slope` is the derivative at the start, if that is known."""
    slopes = [slope or derivative(t, y)]
    for fraction, weights in zip(method.times, method.stages, strict=True):
        when = end if fraction == 1 else t + fraction * h
        slopes.append(derivative(when, _moved(y, _scaled(h, weights), slopes)))
    return TimeStep(t, h, end, y, slopes)


def take_step_in_a_loop(
    method: Method, derivative: Derivative, t: Any, h: Any, end: Any, y: Fields, slope: Fields = ()
) -> TimeStep:
    """The same bits from one copy of the derivative's code. It reads more memory, and compiles sooner."""
    count, first = len(method.times), 1 if slope else 0
    fractions = np.array([0, *method.times], np.float64)
    table = np.array([[*weights, *[0] * (count - len(weights))] for weights in ((), *method.stages)])

    def stage(turn: Any, stacks: Fields) -> Fields:
        fraction, weights = (take(each, first + turn, "clamp") for each in (fractions, table))
        point = []
        for field, stack in zip(y, stacks, strict=True):
            pairs = zip(weights, stack, strict=False)  # -0.0 is the term that changes no sum
            head, *rest = (np.where(w == 0, -k.dtype.type(0), (h * w).astype(k.dtype) * k) for w, k in pairs)
            point.append(field + sum(rest, head))
        found = derivative(np.where(fraction == 1, end, t + fraction * h), tuple(point))
        for stack, field in zip(stacks, found, strict=True):
            stack[first + turn] = field
        return stacks

    stacks = tuple(np.zeros_like(field, shape=(count + 1, *field.shape)) for field in y)
    for stack, field in zip(stacks, slope, strict=False):
        stack[0] = field
    return TimeStep(t, h, end, y, list(zip(*loop(count + 1 - first, stage, stacks), strict=True)))


def within(method: Method, step: TimeStep, h: Any) -> Fields:
    """The state at `step.t + h`."""
    fraction = h / step.h
    weights = [h * _polynomial(terms, fraction) if terms else None for terms in method.dense]
    return _moved(step.before, weights, step.slopes)


def error_of(method: Method, step: TimeStep, tolerance: Tolerance) -> Any:
    """At most 1 for a step that is accurate enough, and NaN if it left the finite numbers."""
    errors = _weighted(_scaled(step.h, method.errors), step.slopes)
    sizes = [
        np.maximum(abs(old), abs(new)) for old, new in zip(step.before, step.result(method), strict=True)
    ]
    errors = tuple(np.where(size < np.inf, error, np.nan) for size, error in zip(sizes, errors, strict=True))
    return _norm(errors, sizes, tolerance)


def growth(error: Any, may_grow: Any) -> Any:
    """The next step's size over this one's."""
    wanted = np.minimum(_SAFETY * error**-_ERROR_EXPONENT, np.where(may_grow, _MOST_GROWTH, 1.0))
    return np.where(wanted > _MOST_SHRINKING, wanted, _MOST_SHRINKING)


def first_step(
    derivative: Derivative, t: Any, span: Any, y: Fields, tolerance: Tolerance
) -> tuple[Any, Fields]:
    """The starting size of Hairer, Nørsett and Wanner, which may be 0 or NaN, and the slope at the start."""
    sizes = [abs(field) for field in y]
    size = _norm(y, sizes, tolerance)

    def probe(turn: Any, last: tuple[Any, Any, Fields, Fields]) -> tuple[Any, Any, Fields, Fields]:
        """First at the start, and then a trial step along that slope. A loop, to compile the code once."""
        slope = last[3]
        speed = _norm(slope, sizes, tolerance)
        trial = np.minimum(np.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), abs(span))
        h = np.where(turn == 0, -0.0, np.where(span < 0, -trial, trial))
        return speed, trial, slope, derivative(t + h, _moved(y, [h], [slope]))

    blank = tuple(map(np.zeros_like, y))
    speed, trial, slope, ahead = loop(2, probe, (size, size, blank, blank))
    bend = _norm([new - old for new, old in zip(ahead, slope, strict=True)], sizes, tolerance) / trial
    rate = np.maximum(speed, bend)
    wanted = np.where(rate <= 1e-15, np.maximum(1e-6, trial * 1e-3), (0.01 / rate) ** _ERROR_EXPONENT)
    return np.minimum(100 * trial, wanted), slope


def _scaled(h: Any, weights: Sequence[float]) -> list[Any]:
    return [h * weight if weight else None for weight in weights]


def _polynomial(terms: Sequence[float], x: Any) -> Any:
    return terms[0] + x * _polynomial(terms[1:], x) if terms[1:] else terms[0]


def _weighted(weights: Sequence[Any], slopes: Sequence[Fields]) -> Fields:
    sums = []
    for field_slopes in zip(*slopes, strict=True):
        pairs = zip(weights, field_slopes, strict=False)
        first, *others = (w.astype(k.dtype) * k for w, k in pairs if w is not None)
        sums.append(sum(others, first))
    return tuple(sums)


def _moved(y: Fields, weights: Sequence[Any], slopes: Sequence[Fields]) -> Fields:
    return tuple(field + change for field, change in zip(y, _weighted(weights, slopes), strict=True))


def _norm(values: Sequence[Any], sizes: Sequence[Any], tolerance: Tolerance) -> Any:
    """The root mean square of the values over what the tolerance allows."""
    total, count = np.float64(0), 0
    for value, size, absolute in zip(values, sizes, tolerance.absolute, strict=True):
        value = abs(value) if value.dtype.kind == "c" else value
        ratio = np.where(value == 0, 0, value / (absolute + tolerance.relative * size))
        total, count = total + np.sum(ratio * ratio), count + value.size
    return np.sqrt(total / count)

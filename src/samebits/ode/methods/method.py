"""What a method is, and what all share: the error's norm and the control of the step size.

All is NumPy code on one system's tuple of fields. Times are f64, whatever the state's type.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from samebits.tape.circuits.rolling import roll
from samebits.tape.derivatives.custom import without_custom_rules
from samebits.tape.ir import rewriting
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Custom, Tape
from samebits.tracing import loop, take
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import Tracer, lift, python_int

if TYPE_CHECKING:
    from samebits.tape.jacobians.patterns import Known

Fields = tuple[Any, ...]
Derivative = Callable[[Any, Fields], Fields]

_SAFETY, _MOST_SHRINKING = 0.9, 0.2


def inlined(tape: Tape, *arguments: Any, patience: int = 1) -> Fields:
    """Call a tape from within a trace. Long stretches of scalar work become loops."""
    if (
        any(isinstance(node, Custom) for node in tape.nodes) and not current().order
    ):  # they would cut stretches
        b = Builder()
        tape = without_custom_rules(
            b.finish(rewriting.inline(b, tape, rewriting.inputs_like(b, tape.inputs)))
        )
    tape, tables = roll(tape, patience)
    given = [lift(each).node for each in (*arguments, *tables)]
    return tuple(map(Tracer, rewriting.inline(builder(), tape, given)))


def chosen(condition: Any, if_true: Fields, if_false: Fields) -> Fields:
    return tuple(np.where(condition, one, other) for one, other in zip(if_true, if_false, strict=True))


def store_at(arrays: Fields, row: Any, index: tuple[Any, ...], values: Fields) -> None:
    """The row is clamped, so that nothing needs a check.

    A lone row of one system is checked after all. Otherwise the store would be elementwise, and a loop around
    it would be one kernel, which copies the whole array even when it takes no turn.
    """
    for array, value in zip(arrays, values, strict=True):
        last = array.shape[0] - 1
        is_lone = last == 0 and not index
        array[(row if is_lone else np.clip(row, 0, python_int(last)), *index)] = value


class RightHandSide:
    """The tape takes the time, the fields and the operands, and captures nothing."""

    def __init__(self, tape: Tape, operands: Fields, *, patience: int) -> None:
        self.tape, self.operands, self._patience = tape, operands, patience

    def __call__(self, t: Any, y: Fields) -> Fields:
        return inlined(self.tape, t, *y, *self.operands, patience=self._patience)


class Step(NamedTuple):
    """An attempt at a step. An error that is not finite rejects it."""

    result: Fields
    errors: Fields  # estimated; none with fixed steps
    slope: Fields  # the derivative at the result, if the method keeps it
    within: Callable[[Any], Fields]  # the state so long after the step's start


class Method:
    name: str
    error_order = 0  # a step's estimated error goes as this power of its size; 0 with fixed steps
    keeps_slope = False
    derivatives = 0  # that it takes of the right-hand side, for which it must be `planned`
    most_growth = 10.0
    patience = 1  # with long scalar code in the derivative, which compiles slowly and runs faster than loops

    @property
    def is_adaptive(self) -> bool:
        return self.error_order > 0

    def planned(self, rhs: Tape, known: Callable[[], Sequence[Known]]) -> Method:
        """The method that can step this right-hand side. `known` gives what is known of each operand."""
        return self

    def step(self, rhs: RightHandSide, t: Any, h: Any, end: Any, y: Fields, slope: Fields) -> Step:
        """From `t` to `end`, which is `t + h` but for rounding. `slope` is the last step's, or empty."""
        raise NotImplementedError

    def retrace(self, derivative: Derivative, t: Any, h: Any, end: Any, y: Fields) -> Fields:
        """On the host, call the derivative as a failed step did, as far as is known. Gives the result."""
        derivative(t, y)
        derivative(end, y)
        return y


class Tolerance(NamedTuple):
    relative: Any
    absolute: Fields
    is_packed: bool = False  # whether each element is a field of the user's, and so is added in its turn

    def of_system(self, system: tuple[Any, ...], y: Fields) -> Tolerance:
        pairs = zip(self.absolute, y, strict=True)
        return self._replace(absolute=tuple(a[system] if a.ndim > field.ndim else a for a, field in pairs))


def error_of(before: Fields, step: Step, tolerance: Tolerance) -> Any:
    """At most 1 for a step that is accurate enough, and NaN if it left the finite numbers."""
    sizes = [np.maximum(abs(old), abs(new)) for old, new in zip(before, step.result, strict=True)]
    errors = [np.where(size < np.inf, error, np.nan) for size, error in zip(sizes, step.errors, strict=True)]
    return _norm(errors, sizes, tolerance)


def growth(method: Method, error: Any, may_grow: Any) -> Any:
    """The next step's size over this one's."""
    most = np.where(may_grow, method.most_growth, 1.0)
    wanted = np.minimum(_SAFETY * error ** -(1 / method.error_order), most)
    return np.where(wanted > _MOST_SHRINKING, wanted, _MOST_SHRINKING)


def first_step(
    method: Method, derivative: Derivative, t: Any, span: Any, y: Fields, tolerance: Tolerance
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
        return speed, trial, slope, derivative(t + h, moved(y, [h], [slope]))

    blank = tuple(map(np.zeros_like, y))
    speed, trial, slope, ahead = loop(2, probe, (size, size, blank, blank))
    bend = _norm([new - old for new, old in zip(ahead, slope, strict=True)], sizes, tolerance) / trial
    rate = np.maximum(speed, bend)
    wanted = np.where(
        rate <= 1e-15, np.maximum(1e-6, trial * 1e-3), (0.01 / rate) ** (1 / method.error_order)
    )
    return np.minimum(100 * trial, wanted), slope


def weighted(weights: Sequence[Any], slopes: Sequence[Fields]) -> Fields:
    sums = []
    for field_slopes in zip(*slopes, strict=True):
        pairs = zip(weights, field_slopes, strict=False)
        first, *others = (w.astype(k.dtype) * k for w, k in pairs if w is not None)
        sums.append(sum(others, first))
    return tuple(sums)


def moved(y: Fields, weights: Sequence[Any], slopes: Sequence[Fields]) -> Fields:
    return tuple(field + change for field, change in zip(y, weighted(weights, slopes), strict=True))


def _norm(values: Sequence[Any], sizes: Sequence[Any], tolerance: Tolerance) -> Any:
    """The root mean square of the values over what the tolerance allows."""
    total, count = np.float64(0), 0
    for value, size, absolute in zip(values, sizes, tolerance.absolute, strict=True):
        value = abs(value) if value.dtype.kind == "c" else value
        ratio = np.where(value == 0, 0, value / (absolute + tolerance.relative * size))
        total = total + (_sum_in_order(ratio * ratio) if tolerance.is_packed else np.sum(ratio * ratio))
        count += value.size
    return np.sqrt(total / count)


def _sum_in_order(terms: Any) -> Any:
    return loop(len(terms), lambda at, total: total + take(terms, at, "clamp"), np.float64(0))

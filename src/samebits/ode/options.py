"""Check the arguments of `solve`, and turn them into a course and tolerances."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from samebits.ode.events import Triggers
from samebits.ode.methods import Fields, Method, Tolerance
from samebits.ode.rosenbrock import RODAS4
from samebits.ode.runge_kutta import DOPRI5, RK4
from samebits.ode.state import Layout, refuse
from samebits.ode.stepping import Course, least_size
from samebits.runtime.views import View

METHODS: dict[str, Method] = {method.name: method for method in (DOPRI5, RK4, RODAS4)}

_DEFAULT_MAX_STEPS = 1_000_000
_ROUNDING = 4 * 2.0**-52  # of a time that was computed, relative to the span's larger end


def method_named(name: Any) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        fix = 'pass "dopri5", "rodas4" for a stiff problem, or "rk4" with dt='
        raise refuse(f"method={reprlib.repr(name)} is not known", fix)
    return METHODS[name]


def numbers(name: str, value: Any, ndim: int | None = None) -> View:
    try:
        if np.asarray(value).dtype.kind in "iuf" and ndim in (None, np.ndim(value)):
            return np.array(value, np.float64)
    except (TypeError, ValueError):
        pass
    wanted = {0: "a number", 1: "a sequence of numbers", None: "a number, or an array"}[ndim]
    raise refuse(f"{name}={reprlib.repr(value)} is not valid", f"pass {wanted}")


def positive(name: str, value: Any) -> float:
    if not (number := float(numbers(name, value, 0))) > 0:
        raise refuse(f"{name}={number} is not valid", "pass a number above 0")
    return number


def most_steps(method: Method, max_steps: Any) -> Any:
    if max_steps is None:
        return _DEFAULT_MAX_STEPS if method.is_adaptive else math.inf
    return positive("max_steps", max_steps)


def changes(name: str, values: Any) -> Mapping[Any, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise refuse(f"`{name}` is a `{type(values).__name__}`", "pass a dict")
    return values or {}


def ends_of(span: Any) -> tuple[float, float]:
    ends = numbers("span", span, 1).tolist()
    if len(ends) != 2 or not math.isfinite(ends[1] - ends[0]):
        raise refuse(f"span={reprlib.repr(span)} is not valid", "pass two finite times: (start, end)")
    return ends[0], ends[1]


def course_of(method: Method, start: float, end: float, dt: Any, max_step: Any) -> tuple[Course, float]:
    """Also the first step's size, or 0 if the method is to choose it. `rows` is left at 0."""
    direction, reach = math.copysign(1, end - start), max(abs(start), abs(end))
    if dt is None and not method.is_adaptive:
        raise refuse('method="rk4" needs a step size', "pass dt=")
    size = 0.0 if dt is None else float(numbers("dt", dt, 0))
    size = 0.0 if dt is None else positive("dt", abs(size) if direction < 0 else size)
    largest = positive("max_step", max_step)
    name, largest = ("max_step", largest) if method.is_adaptive else ("dt", min(size, largest))
    if largest < least_size(reach, np.dtype(np.float64)):
        why = f"{name}={largest} is too small to move a time of {reach}"
        raise refuse(why, "take longer steps, or count time from the span's start")
    steps, last_size, slack = 0, 0.0, 0.0
    if not method.is_adaptive and start != end:
        length = abs(end - start)
        largest = min(largest, length)
        slack = min(_ROUNDING * reach, largest / 4)
        steps, last_size = round(length / largest), largest
        if abs(length - steps * largest) > slack:
            steps = math.ceil(length / largest)
            last_size = abs(end - (start + (steps - 1) * (direction * largest)))
    times = map(np.float64, (start, end, direction, largest, last_size, slack))
    return Course(*times, np.int64(steps), np.int64(0)), size  # type: ignore[call-arg]


def output_times(t_eval: Any, course: Course) -> View:
    """One that rounding has put just outside the span is moved to its end."""
    times = numbers("t_eval", t_eval, 1)
    low, high = sorted((course.start, course.end))
    inside: View = np.clip(times, low, high)
    if (is_outside := ~(abs(times - inside) <= _ROUNDING * max(abs(low), abs(high)))).any():
        why = f"t_eval has the time {times[is_outside][0]}, which is outside the span"
        raise refuse(why, f"keep the times between {course.start} and {course.end}")
    if (np.diff(times) * course.direction < 0).any():
        raise refuse("t_eval is out of order", f"sort the times from {course.start} towards {course.end}")
    return inside


def tolerance_of(layout: Layout, rtol: Any, atol: Any) -> Tolerance:
    """It has the state's type. A field's absolute one is a number, or like the field of one system or all."""
    relative, size = numbers("rtol", rtol, 0), layout.size // math.prod(layout.systems)
    if isinstance(atol, Mapping):
        absolute = [numbers("atol", field) for field in layout.matching(atol, "`atol`")]
    elif (given := numbers("atol", atol)).shape in ((size,), (layout.size,)):
        absolute = layout.split(given, is_whole=len(given) > size)
    else:
        absolute = [given] * len(layout.paths)
    pairs = zip(absolute, layout.shapes, strict=True)
    layout.check_shapes(
        [a[0] if layout.systems and a.shape == layout.systems + shape else a for a, shape in pairs], "`atol`"
    )
    if not all(((each >= 0) & (each < np.inf)).all() for each in (relative, *absolute)):
        raise refuse("a tolerance is negative, infinite or NaN", "pass an rtol and an atol of 0 or more")
    if not relative and not all(each.all() for each in absolute):
        raise refuse("rtol and atol are both 0, which no step can meet", "raise one of them")
    relative, *absolute = (each.astype(layout.real_dtype)[()] for each in (relative, *absolute))
    return Tolerance(relative, tuple(absolute))


def events_in(events: Any) -> tuple[Fields, Triggers]:
    """The functions, and what their attributes say."""
    functions = () if events is None else tuple(events) if isinstance(events, list | tuple) else (events,)
    directions, limits = [], []
    for number, function in enumerate(functions):
        direction = numbers(f"events[{number}].direction", getattr(function, "direction", 0), 0)
        if np.isnan(direction):
            raise refuse(f"events[{number}].direction is NaN", "set it to -1, 0 or 1")
        terminal = getattr(function, "terminal", None) or 0
        if (
            not isinstance(terminal, int | float | np.integer | np.floating | np.bool_)
            or terminal < 0
            or terminal % 1
        ):
            why = f"events[{number}].terminal={reprlib.repr(terminal)} is not valid"
            raise refuse(why, "set it to True, False, or the number of occurrences that ends the solve")
        directions.append(direction[()])
        limits.append(np.float64(terminal or math.inf))
    return functions, Triggers(tuple(directions), tuple(limits))

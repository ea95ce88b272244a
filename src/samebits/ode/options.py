"""Check the arguments of `solve`, and turn them into a course and tolerances."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.ode.integration.events import Triggers
from samebits.ode.integration.loops import Demands
from samebits.ode.integration.sensitivity import frozen, varying_as
from samebits.ode.integration.stepping import Course, Output, least_size
from samebits.ode.methods.method import Fields, Method, Tolerance
from samebits.ode.methods.rosenbrock import RODAS4
from samebits.ode.methods.runge_kutta import DOPRI5, RK4
from samebits.ode.state import Layout, refuse
from samebits.source import caller_span
from samebits.tracing.core.state import Known, builder, current
from samebits.tracing.core.tracer import Tracer, is_traced, lift

METHODS: dict[str, Method] = {method.name: method for method in (DOPRI5, RK4, RODAS4)}
NUMBERS = "span", "rtol", "atol", "t_eval", "dt", "max_step", "max_steps"

_DEFAULT_MAX_STEPS = 1_000_000
_ROUNDING = 4 * 2.0**-52  # of a time that was computed, relative to the span's larger end


def method_named(name: Any) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        fix = 'pass "dopri5", "rodas4" for a stiff problem, or "rk4" with dt='
        raise refuse(f"method={reprlib.repr(name)} is not known", fix)
    return METHODS[name]


def demand(ok: Any, complaint: Callable[..., tuple[str, str]], *shown: Any) -> None:
    """`complaint` words the error from the values `shown`. If `ok` is traced, the run is checked."""
    if not isinstance(ok, Tracer):
        if not ok:
            raise refuse(*complaint(*shown))
        return
    current().step()
    span = caller_span()

    def error(*details: Any) -> LaunchError:
        why, fix = complaint(*details)
        return LaunchError(f"sb.ode: {why}", span, fix)

    builder().check(ok.node, ok.node, error, *(lift(each).node for each in shown))


def numbers(name: str, value: Any, ndim: int | None = None) -> Any:
    """An f64 array, or a tracer if only a run can tell."""
    try:
        array = lift(value) if is_traced(value) else np.asarray(value)
        if isinstance(array, Tracer) and current().when_known(array.node) is Known.ALWAYS:
            array = np.asarray(array.known())
        if array.dtype.kind in "iuf" and ndim in (None, array.ndim):
            return array.astype(np.float64)
    except (TypeError, ValueError):
        pass
    wanted = {0: "a number", 1: "a sequence of numbers", None: "a number, or an array"}[ndim]
    raise refuse(f"{name}={reprlib.repr(value)} is not valid", f"pass {wanted}")


def _positive(name: str, number: Any) -> Any:
    demand(number > 0, lambda number: (f"{name}={number} is not valid", "pass a number above 0"), number)
    return number[()]


def demands_of(
    method: Method,
    layout: Layout,
    events: Fields,
    *,
    span: Any,
    rtol: Any,
    atol: Any,
    t_eval: Any,
    dt: Any,
    max_step: Any,
    max_steps: Any,
) -> tuple[Demands, Any, Any]:
    """Also the first step's size, or 0 if the method is to choose it, and the most steps."""
    with np.errstate(all="ignore"):
        course, first_size = _course(method, *ends_of(span), dt, max_step)
        wanted = None if t_eval is None else _output_times(t_eval, course)
    demands = Demands(course, _tolerance(layout, rtol, atol), _triggers(events), wanted)
    if max_steps is None:
        return demands, first_size, _DEFAULT_MAX_STEPS if method.is_adaptive else math.inf
    return demands, first_size, _positive("max_steps", numbers("max_steps", max_steps, 0))


def output_of(method: Method, layout: Layout, demands: Demands) -> Output:
    if demands.wanted is not None:
        return Output.DENSE
    steps_differ = layout.systems and (method.is_adaptive or demands.triggers.may_stop)
    return Output.NONE if steps_differ else Output.STEPS


def changes(name: str, values: Any) -> Mapping[Any, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise refuse(f"`{name}` is a `{type(values).__name__}`", "pass a dict")
    return values or {}


def ends_of(span: Any) -> tuple[Any, Any]:
    ends, fix = numbers("span", span, 1), "pass two finite times: (start, end)"
    if len(ends) != 2:
        raise refuse(f"span={reprlib.repr(span)} is not valid", fix)
    demand(
        np.isfinite(ends[1] - ends[0]), lambda start, end: (f"span=({start}, {end}) is not valid", fix), *ends
    )
    return ends[0], ends[1]


def _course(method: Method, start: Any, end: Any, dt: Any, max_step: Any) -> tuple[Course, Any]:
    """`rows` is left at 0."""
    direction, reach = frozen(np.copysign(1.0, end - start)), frozen(np.maximum(abs(start), abs(end)))
    if dt is None and not method.is_adaptive:
        raise refuse('method="rk4" needs a step size', "pass dt=")
    size = zero = np.float64(0)
    if dt is not None:
        given = frozen(numbers("dt", dt, 0))
        size = _positive("dt", np.where(direction < 0, abs(given), given))
    largest = _positive("max_step", frozen(numbers("max_step", max_step, 0)))
    name, largest = ("max_step", largest) if method.is_adaptive else ("dt", np.minimum(size, largest))

    def too_small(largest: float, reach: float) -> tuple[str, str]:
        why = f"{name}={largest} is too small to move a time of {reach}"
        return why, "take longer steps, or count time from the span's start"

    demand(largest >= least_size(reach, np.dtype(np.float64)), too_small, largest, reach)
    if method.is_adaptive:
        return Course(start, end, direction, largest, zero, zero, np.int64(0), np.int64(0)), size
    length = frozen(abs(end - start))
    largest = np.where(length > 0, np.minimum(largest, length), largest)[()]
    slack, nearest = np.minimum(_ROUNDING * reach, largest / 4), np.rint(length / largest)
    fits = abs(length - nearest * largest) <= slack
    steps = np.where(fits, nearest, np.ceil(length / largest))[()]
    rest = direction * (end - (start + (steps - 1) * (direction * largest)))
    last_size = varying_as(np.where(fits, largest, abs(rest))[()], rest)
    return Course(start, end, direction, largest, last_size, slack, steps.astype(np.int64), np.int64(0)), size


def _output_times(t_eval: Any, course: Course) -> Any:
    """One that rounding has put just outside the span is moved to its end."""
    times, ends = numbers("t_eval", t_eval, 1), (course.start, course.end)
    if not len(times):
        return times
    low, high = np.minimum(*ends), np.maximum(*ends)
    inside = varying_as(np.clip(times, low, high), times)
    is_near = abs(times - inside) <= _ROUNDING * np.maximum(abs(low), abs(high))

    def outside(time: float, start: float, end: float) -> tuple[str, str]:
        why = f"t_eval has the time {time}, which is outside the span"
        return why, f"keep the times between {start} and {end}"

    demand(is_near.all(), outside, (lift(times) if is_traced(is_near) else times)[np.argmin(is_near)], *ends)
    is_sorted = ((times[1:] - times[:-1]) * course.direction >= 0).all()
    demand(
        is_sorted,
        lambda *ends: ("t_eval is out of order", "sort the times from {} towards {}".format(*ends)),
        *ends,
    )
    return inside


def _tolerance(layout: Layout, rtol: Any, atol: Any) -> Tolerance:
    """It has the state's type. A field's absolute one is a number, or like the field of one system or all."""
    relative, size = numbers("rtol", rtol, 0), layout.size // math.prod(layout.systems)
    if isinstance(atol, Mapping):
        absolute = layout.matching(atol, "`atol`", partial(numbers, "atol"))
    elif (given := numbers("atol", atol)).shape in ((size,), (layout.size,)):
        absolute = layout.split(given, is_whole=len(given) > size)
    else:
        absolute = [given] * len(layout.paths)
    pairs = zip(absolute, layout.shapes, strict=True)
    layout.check_shapes(
        [a[0] if layout.systems and a.shape == layout.systems + shape else a for a, shape in pairs], "`atol`"
    )
    invalid = "a tolerance is negative, infinite or NaN", "pass an rtol and an atol of 0 or more"
    too_strict = "rtol and atol are both 0, which no step can meet", "raise one of them"
    for each in (relative, *absolute):
        demand(((each >= 0) & (each < np.inf)).all(), lambda: invalid)
    for each in absolute:
        demand((relative > 0) | (each > 0).all(), lambda: too_strict)
    relative, *absolute = (each.astype(layout.real_dtype)[()] for each in (relative, *absolute))
    return Tolerance(relative, tuple(absolute), layout.is_packed)


def events_in(events: Any) -> Fields:
    return () if events is None else tuple(events) if isinstance(events, list | tuple) else (events,)


def attributes_of(functions: Fields) -> list[Any]:
    """The direction and the `terminal` of each event function."""
    return [(getattr(each, "direction", None), getattr(each, "terminal", None)) for each in functions]


def _triggers(functions: Fields) -> Triggers:
    directions, limits = [], []
    for number, attributes in enumerate(attributes_of(functions)):
        direction, terminal = map(_fixed, attributes)
        direction = numbers(f"events[{number}].direction", direction, 0)
        if np.isnan(direction):
            raise refuse(f"events[{number}].direction is NaN", "set it to -1, 0 or 1")
        is_number = isinstance(terminal, int | float | np.integer | np.floating | np.bool_)
        if not is_number or terminal < 0 or terminal % 1:
            why = f"events[{number}].terminal={reprlib.repr(terminal)} is not valid"
            raise refuse(why, "set it to True, False, or the number of occurrences that ends the solve")
        directions.append(direction[()])
        limits.append(np.float64(terminal or math.inf))
    return Triggers(tuple(directions), tuple(limits))


def _fixed(attribute: Any) -> Any:
    return attribute.concrete() if isinstance(attribute, Tracer) else 0 if attribute is None else attribute

"""Say why a solve failed, by looking at the failing system on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits.errors import Error
from samebits.ode.integration.loops import SolverLoop
from samebits.ode.integration.stepping import Clock, Course, next_step
from samebits.ode.methods.method import Fields
from samebits.ode.methods.runge_kutta import RungeKutta
from samebits.ode.state import refuse

_POWER_STEPS = 20
_STIFF = (
    1.0  # A step times the largest rate. An explicit method's stability ends near 3, its accuracy sooner.
)


class System(NamedTuple):
    """`place` is empty unless it is one of an ensemble."""

    loop: SolverLoop
    course: Course
    place: tuple[int, ...]
    clock: Clock
    y: Fields

    def function(self, bound: Any) -> Callable[..., Fields]:
        return bound.for_system(self.loop.device, self.place)  # type: ignore[no-any-return]

    def error(self, why: str, fix: str) -> Error:
        return refuse("".join(f"in system {number}, " for number in self.place) + why, fix)


def too_many_steps(system: System) -> Error:
    clock, method = system.clock, system.loop.method
    why = f"{clock.accepted:,} steps only reached t = {clock.t}, on the way to {system.course.end}"
    if isinstance(method, RungeKutta) and method.is_adaptive:
        with np.errstate(all="ignore"):
            rate = _largest_rate(system)
        if rate * clock.size > _STIFF:
            why += f": the problem is stiff, and a rate near {rate:.1g} keeps the steps short"
            return system.error(why, 'pass method="rodas4", or else raise max_steps')
    return system.error(why, "raise max_steps" + " or the tolerances" * method.is_adaptive)


def _largest_rate(system: System) -> float:
    """The size of the Jacobian's largest eigenvalue, roughly, by the power method on differences."""
    derivative, layout = system.function(system.loop.work.derivative), system.loop.layout

    def slope(flat: Any) -> Any:
        fields = layout.split(flat.astype(layout.dtype), is_whole=False)
        return np.concatenate([field.ravel() for field in derivative(float(system.clock.t), *fields)])

    y = np.concatenate([field.ravel() for field in system.y])
    length = np.sqrt(np.finfo(y.dtype).eps) * (np.linalg.norm(y) or 1)
    here, way, rates = slope(y), np.cos(np.arange(y.size) ** 2), []
    for _ in range(_POWER_STEPS):
        way = slope(y + way * (length / np.linalg.norm(way))) - here
        rates.append(np.linalg.norm(way) / length)
    return float(np.exp(np.log(rates[_POWER_STEPS // 2 :]).mean()))


def failed_step(system: System) -> Error:
    """Take the step that fails again, to see where it goes wrong."""
    loop, t, layout, work = system.loop, system.clock.t, system.loop.layout, system.loop.work
    if found := layout.first_not_finite(system.y):
        return system.error(f"`{found[0]}` is {found[1]} at t = {t}", "start from a finite state")

    def derivative(when: Any, y: Fields) -> Fields:
        slope = system.function(work.derivative)(float(when), *y)
        if found := layout.first_not_finite(slope):
            why = f"the derivative of `{found[0]}` is {found[1]} at t = {when}"
            fix = "look in `rhs` for a division by 0, or a root or logarithm of a negative number"
            raise system.error(
                why, fix + ("" if loop.method.is_adaptive else "; if the solution blew up, lower dt")
            )
        return slope

    with np.errstate(all="ignore"):
        h, end = next_step(loop.method, system.course, system.clock)
        after = loop.method.retrace(derivative, t, h, end, system.y)
    if found := layout.first_not_finite(after):
        why = f"`{found[0]}` is {found[1]} at t = {end}"
        return system.error(why, "the solution blows up: check the model, or take shorter steps")
    if work.after_step:
        after = system.function(work.after_step)(float(end), float(h), *after)
        if found := layout.first_not_finite(after):
            return system.error(
                f"`after_step` made `{found[0]}` {found[1]} at t = {end}", "return a finite state"
            )
    why = f"the step size collapsed to {abs(h):.3g} at t = {t}"
    return system.error(why, "look for a singularity or a jump there, or raise rtol and atol")


def nan_event(system: System) -> Error | None:
    """For a system after the step that failed."""
    events, t = system.loop.work.events, float(system.clock.t)
    if not events or system.loop.layout.first_not_finite(system.y):
        return None
    if not (is_nan := np.isnan(system.function(events)(t, *system.y)[0])).any():
        return None
    why = f"`events[{np.argmax(is_nan)}]` is nan at t = {t}"
    return system.error(why, "make it a number everywhere, such as with np.where")

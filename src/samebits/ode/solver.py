"""`sb.ode.solve`: the host starts runs of the device's loop, and explains a failure."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from samebits.locking import cached_property
from samebits.ode import options
from samebits.ode.integration.loops import loop_of, observed_along
from samebits.ode.integration.progress import Report
from samebits.ode.integration.running import Run, Start
from samebits.ode.methods.method import Fields, Method
from samebits.ode.model import Model
from samebits.ode.spelling import spelling
from samebits.ode.state import refuse
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.runtime.recorder import RECORDER

_RESULTS = "t", "y", "steps", "rejected", "t_events", "y_events"
_STARTS: BoundedCache[Start] = BoundedCache(64)


class Solution:
    """`y`, and each of `observed`, have the times `t` as their first axis. `steps` counts accepted steps.

    `t_events` and `y_events` have an item for each event function, or are None if there is none. In an
    ensemble the systems are the second axis, and `steps` and `rejected` have a count for each.

    >>> model = sb.ode.Model(lambda t, y, params, forcing: -y, [1.0, 2.0])
    >>> solution = sb.ode.solve(model, (0, 1), "rk4", dt=0.25, t_eval=[0, 0.5, 1])
    >>> isinstance(solution, sb.ode.Solution), solution.y.shape, solution.steps
    (True, (3, 2), 4)
    """

    t: Any
    y: Any
    steps: Any
    rejected: Any
    t_events: Any
    y_events: Any

    def __init__(self, observe: Callable[[], dict[str, Any]], **results: Any) -> None:
        vars(self).update(results)
        self._observe = observe

    @cached_property
    def observed(self) -> dict[str, Any]:
        """Computed when first read, with the parameters and forcing of the solve."""
        observed, self._observe = self._observe(), dict
        return observed

    def __getstate__(self) -> dict[str, Any]:
        """A copy has its observed values, and needs no model."""
        return {name: value for name in (*_RESULTS, "observed") if (value := getattr(self, name)) is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(dict.fromkeys(_RESULTS) | state)

    def __repr__(self) -> str:
        systems = f"of {len(self.steps)} systems " if np.ndim(self.steps) else ""
        steps, rejected = (np.asarray(count).sum() for count in (self.steps, self.rejected))
        return (
            f"<sb.ode.Solution {systems}at {len(self.t)} times, from {steps} steps and {rejected} rejected>"
        )


def solve(
    model: Model,
    span: Any,
    method: str = "dopri5",
    *,
    rtol: Any = 1e-6,
    atol: Any = None,
    t_eval: Any = None,
    dt: Any = None,
    y0: Any = None,
    params: Mapping[str, Any] | None = None,
    forcing: Mapping[str, Any] | None = None,
    events: Any = None,
    after_step: Callable[..., Any] | None = None,
    max_step: Any = None,
    max_steps: Any = None,
    progress: bool | Report = True,
) -> Solution:
    """Integrate from `span[0]` to `span[1]`, with outputs at `t_eval`, or else after every step.

    "dopri5", and "rodas4" for stiff systems, choose their steps, the first being `dt` if that is given. All
    of "rk4" are `dt`. `after_step(t, y, params, forcing, dt)` gives the state that a step really ends with.
    `events` are functions `g(t, y, params, forcing)` whose zeros are noted. `y0`, `params` and `forcing`
    replace values of the model for this solve. `atol` is 1e-9 and `max_step` is infinite by default, or less
    for the model of a file.

    >>> def decay(t, y, params, forcing):
    ...     return -params["k"] * y
    >>> model = sb.ode.Model(decay, np.array([8.0]), params={"k": np.log(2)})
    >>> print(sb.ode.solve(model, (0, 3), t_eval=[0, 1, 2, 3]).y.ravel().round(3))
    [8. 4. 2. 1.]
    """
    if not isinstance(model, Model):
        raise refuse(f"`model` is a `{type(model).__name__}`", "pass sb.ode.Model(rhs, y0)")
    if RECORDER.get():
        raise refuse("a plan cannot hold a solve that Python steers", "solve in a function under sb.jit")
    chosen, layout, functions = options.method_named(method), model._layout, options.events_in(events)
    start = _start_of(model, chosen, functions, (span, rtol, atol, t_eval, dt, max_step, max_steps))
    y, gives_numpy = model._starting_state(y0)
    setting = model._setting
    if params is not None or forcing is not None:
        setting = setting.changed(options.changes("params", params), options.changes("forcing", forcing))
    loop = loop_of(setting, chosen, start.output, model._function, after_step, functions)
    function, extras = loop.rhs, loop.extras
    run = Run(loop, start, y, gives_numpy=gives_numpy)
    run.finish(progress)

    times, fields = run.outputs()
    times = times if t_eval is None else np.array(t_eval, np.float64)[: len(times)]
    if function.scratch:  # it ends as a last call would leave it
        model.rhs(run.summary.slowest, layout.join(run.state()))
    observe: Callable[[], dict[str, Any]] = dict
    if function.observed:  # the user may change the solution's arrays before asking for these
        own = [array.copy() for array in (run.times_of_states(times), *fields)]
        observe = functools.partial(observed_along, setting, function, extras, own[0], tuple(own[1:]))
    steps, rejected = run.counts()
    found = run.events() if functions else []
    return Solution(
        observe,
        t=times,
        y=layout.nest(fields),
        steps=steps,
        rejected=rejected,
        t_events=None if events is None else [each[0] for each in found],
        y_events=None if events is None else [layout.nest(each[1:]) for each in found],
    )


def _start_of(model: Model, method: Method, events: Fields, numbers: Fields) -> Start:
    """The checks of the options take as long as many small steps, so none is repeated."""
    layout, spelled = (
        model._layout,
        spelling((*numbers, *options.attributes_of(events)) if events else numbers),
    )
    if start := _STARTS.get(key := (layout, model._defaults, method, spelled)):
        return start
    given = model._defaults.filled(method, **dict(zip(options.NUMBERS, numbers, strict=True)))
    demands, first_size, most_steps = options.demands_of(method, layout, events, **given)
    start = Start.of(layout, options.output_of(method, layout, demands), demands, first_size, most_steps)
    return start if spelled is None else _STARTS.put(key, start)

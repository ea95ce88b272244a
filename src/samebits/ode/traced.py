"""Models and solves inside a jitted function. The whole loop joins the caller's tape, so it has derivatives.

The functions here stand in for `Model`'s and for `solve`, and take the interpreter's values as they are.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.introspection import trees
from samebits.ode import options
from samebits.ode.defaults import Defaults
from samebits.ode.inlining import Problem, Staged, solved
from samebits.ode.integration.loops import Work
from samebits.ode.integration.stepping import Output
from samebits.ode.model import Model
from samebits.ode.rhs import values
from samebits.ode.rhs.staging import check_signature
from samebits.ode.solver import Solution, solve
from samebits.ode.state import Layout, refuse
from samebits.runtime import devices
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import ArrayLike, Tracer, lift, unknown
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, containers_in, model, opened
from samebits.tracing.python.models.stdlib import attributes
from samebits.tracing.rules.arrays.shapes import moveaxis

_ONLY_ENDS = (
    "sb.ode: inside a jitted function, a solve without t_eval has only its first and last states",
    "read them as `[0]` and `[-1]`, or pass t_eval=",
)


def _data(value: Any) -> Any:
    return natives.expose(natives.stacked(value))


def _filled(value: Any) -> Any:
    """Containers of the trace's own, which native code can read."""
    leaves, structure = trees.flatten(value, opened)
    return trees.rebuild(structure, iter(leaves))


def _born(value: Any) -> Any:
    for container in containers_in(value):
        current().heap.born(container)
    return value


def _new(kind: type, **given: Any) -> Any:
    made = call(object.__new__, kind)
    vars(made).update({name: _born(value) for name, value in given.items()})
    return made


def _flat(fields: Sequence[Any], layout: Layout) -> Any:
    return layout.join([lift(field).astype(layout.dtype) for field in fields])


class _Parts(NamedTuple):
    """Of a model, wherever it was made."""

    function: Any
    layout: Layout
    params: Any
    forcing: Any

    @classmethod
    def of(cls, model: Any) -> _Parts:
        current().step()
        function, layout, given = (
            attributes.load(model, name) for name in ("_function", "_layout", "_values")
        )
        return cls(function, current().heap.fixed(layout), *_filled(given))

    def changed(self, params: Any, forcing: Any) -> _Parts:
        params, forcing = (
            options.changes("params", _filled(params)),
            options.changes("forcing", _filled(forcing)),
        )
        forcing = values.changed(self.forcing, forcing, "forcing", None)
        values.check_systems(forcing, self.layout)
        return self._replace(params=values.changed(self.params, params, "params", None), forcing=forcing)

    def at(self, t: Any, flat: Any) -> tuple[Staged, Sequence[Any]]:
        """The right-hand side's outputs."""
        t, y = lift(options.numbers("t", _data(t), 0)), self.layout.fields_in(_data(flat), "the state")
        problem = Problem(self.layout, Work((self.function,)), self.params, self.forcing)
        return problem.derivative_at(t, [lift(field).astype(self.layout.dtype) for field in y])


@model(Model)
def _make(
    rhs: Any, y0: Any, params: Any = None, forcing: Any = None, *, batch: Any = False, device: Any = None
) -> Any:
    """It runs wherever the jitted function does."""
    current().step()
    check_signature("rhs", rhs)
    layout = Layout(y0 := _data(y0), bool(batch))
    given = values.owned(_filled(params), "params", None), values.owned(_filled(forcing), "forcing", None)
    values.check_systems(given[1], layout)
    flat = _flat(layout.fields_in(y0, "`y0`"), layout)
    own = {"_function": rhs, "_layout": layout, "_defaults": Defaults(), "_values": given}
    unused = {"_gives_numpy": True, "_present": None, "_last": None}
    return _new(Model, y0=flat, device=devices.choose(None, {}), **own, **unused)


def _set(model: Any, params: Any, forcing: Any) -> None:
    parts = _Parts.of(model).changed(params, forcing)
    call(setattr, model, "_values", _born((parts.params, parts.forcing)))
    call(setattr, model, "_present", None)


model(Model.set_params)(lambda model, /, **changes: _set(model, changes, None))
model(Model.set_forcing)(lambda model, /, **changes: _set(model, None, changes))


@model(Model.rhs)
def _rhs(model: Any, t: Any, flat: Any) -> Any:
    parts = _Parts.of(model)
    return _flat(parts.at(t, flat)[1][: len(parts.layout.shapes)], parts.layout)


@model(Model.observe)
def _observe(model: Any, t: Any, flat: Any, *names: str) -> Any:
    parts = _Parts.of(model)
    staged, outputs = parts.at(t, flat)
    found = parts.layout.nest_observed(staged.observed, outputs[len(parts.layout.shapes) :])
    for name in set(names) - found.keys():
        raise values.missing("observed value", name, found, "return it from `rhs`")
    return _born({name: found[name] for name in names or found})


@model(Model.unflatten)
def _unflatten(model: Any, flat: Any) -> Any:
    layout, flat = _Parts.of(model).layout, lift(_data(flat))
    layout.check_flat(flat.shape, flat.shape[-1:])
    return _born(layout.nest(layout.split(flat)))


class Ends(ArrayLike):
    """An array with a row for each step, of which the first and the last are known."""

    __slots__ = ("_rows", "_steps")

    def __init__(self, rows: Tracer, steps: Any) -> None:
        self._rows, self._steps = rows, steps

    def __getitem__(self, key: Any) -> Any:
        row, *rest = key if isinstance(key, tuple) and key else (key,)
        if row is Ellipsis and len(rest) < self._rows.ndim and all(type(each) is int for each in rest):
            return Ends(self._rows[key], self._steps)
        if isinstance(row, slice) and row == slice(None) and all(type(each) in (int, slice) for each in rest):
            return Ends(self._rows[key], self._steps)
        return self._rows[key] if type(row) is int and row in (0, -1) else self.dense()

    def dense(self) -> Tracer:
        raise unknown(lift(self._steps).node, _ONLY_ENDS)

    def __len__(self) -> int:
        return len(self.dense())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.dense())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._rows if name in ("dtype", "ndim") else self.dense(), name)


@model(solve)
def _solve(*args: Any, **keywords: Any) -> Any:
    bound = natives.run(inspect.signature(solve).bind, *args, **keywords)
    bound.apply_defaults()
    given = bound.arguments
    if not isinstance(given["model"], Model):
        raise refuse(f"`model` is a `{type(given['model']).__name__}`", "pass sb.ode.Model(rhs, y0)")
    parts = _Parts.of(given["model"]).changed(given["params"], given["forcing"])
    layout, events, after_step = parts.layout, _filled(given["events"]), given["after_step"]
    functions = options.events_in(events)
    work = Work((parts.function,), None if after_step is None else (after_step,), functions or None)
    method = options.method_named(_data(given["method"]))
    defaults = current().heap.fixed(attributes.load(given["model"], "_defaults"))
    numbers = defaults.filled(method, **{name: _data(given[name]) for name in options.NUMBERS})
    demands, first_size, most_steps = options.demands_of(method, layout, natives.expose(functions), **numbers)
    y0 = attributes.load(given["model"], "y0") if given["y0"] is None else _data(given["y0"])
    y = tuple(lift(field).astype(layout.dtype) for field in layout.fields_in(y0, "`y0`"))

    output = options.output_of(method, layout, demands)
    is_unknown = method.is_adaptive or isinstance(demands.course.fixed_steps, Tracer)
    has_ends = output is Output.STEPS and is_unknown
    problem = Problem(layout, work, parts.params, parts.forcing)
    found = solved(problem, method, Output.NONE if has_ends else output, demands, y, first_size, most_steps)

    steps = found.clock.accepted if method.is_adaptive else demands.course.fixed_steps

    def time_first(array: Any) -> Any:
        return moveaxis(array, 0, 1) if layout.systems else array

    def rows(array: Any) -> Any:
        """As many as a solve outside the function would give."""
        if has_ends:
            return Ends(array, steps)
        return array[: found.clock.row] if demands.triggers.may_stop and not layout.systems else array

    if output is Output.DENSE:
        times = options.numbers("t_eval", numbers["t_eval"], 1)
    else:
        times = found.times[0] if layout.systems else found.times
        times = np.stack([times[0], demands.course.end]) if output is Output.NONE else times
    occurrences = [
        [time_first(array)[: np.max(found.counts[..., number])] for array in log]
        for number, log in enumerate(found.logs)
    ]
    return _new(
        Solution,
        t=rows(lift(times).copy()),
        y=layout.nest([rows(time_first(array)) for array in found.y]),
        observed=layout.nest_observed(
            found.observed, [rows(time_first(each)) for each in found.observed.values()]
        ),
        steps=found.clock.accepted,
        rejected=found.clock.rejected,
        t_events=None if events is None else [each[0] for each in occurrences],
        y_events=None if events is None else [layout.nest(each[1:]) for each in occurrences],
    )

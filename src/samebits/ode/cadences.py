"""Trace a user's function, and cut its work in three: per set of parameters, per forcing, and per call."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from samebits.backends.protocol import Device
from samebits.ode import values
from samebits.ode.hoisting import split_through_bodies
from samebits.ode.methods import Fields
from samebits.ode.state import Layout, refuse
from samebits.ode.values import Forcing, Params
from samebits.tape import rewriting
from samebits.tape.nodes import Input, Tape, users_of
from samebits.tracing import trace
from samebits.tracing.function import Jit
from samebits.tracing.stand_ins import real
from samebits.tracing.state import builder
from samebits.tracing.tracer import Tracer, lift


def inlined(tape: Tape, *arguments: Any) -> Fields:
    """Call a tape from within a trace."""
    return tuple(map(Tracer, rewriting.inline(builder(), tape, [lift(each).node for each in arguments])))


class Piece:
    """A tape without its unused inputs. Its first `varying` inputs stay; the others are its operands.

    `positions` says where each input's value is among those of the whole function.
    """

    def __init__(self, tape: Tape, positions: Sequence[int], varying: int = 0) -> None:
        used = users_of(tape)
        kept = [k for k, node in enumerate(tape.inputs) if k < varying or node in used]
        self.tape = tape = Tape(tuple(tape.inputs[k] for k in kept), tape.nodes, tape.outputs)
        self._operands = [positions[k] for k in kept[varying:]]
        self.run = Jit(lambda *arguments: inlined(tape, *arguments), warns=False)
        self.compiled: dict[Any, Any] = {}  # what others have built around it

    def operands(self, given: Sequence[Any]) -> Fields:
        return tuple(given[position] for position in self._operands)

    def results(self, given: Sequence[Any], device: Device) -> list[Any]:
        if not self.tape.nodes and not self.tape.outputs:
            return []
        return [values.resident(each, device) for each in self.run(*self.operands(given), device=device)]


class Cadences(NamedTuple):
    """The results of each piece join the function's values, after its inputs."""

    of_params: Piece
    of_forcing: Piece
    of_call: Piece


class Function:
    """`rhs` or `after_step`, traced.

    Its inputs are the times and the fields, which vary; the leaves of the parameters and of the forcing; and
    its extras, which are constants and captured arrays. Its outputs are fields, and then observed values.
    """

    def __init__(
        self, role: str, function: Any, layout: Layout, params: Any, forcing: Any, device: Device
    ) -> None:
        times = (0.0,) if role == "rhs" else (0.0, 0.0)
        _check_signature(role, function, ("t", "y", "params", "forcing", "dt")[: 3 + len(times)])
        fields = tuple(np.empty(shape, layout.dtype) for shape in layout.shapes)
        self.observed: list[Any] = []
        arguments = function, times, fields, params, forcing
        self._traced = traced = trace(lambda *given: _call(role, layout, self.observed, *given), arguments)
        self.fields, self.varying = len(fields), len(times) + len(fields)
        names = [*values.leaves(params, "params")]
        self._params = range(self.varying, self.varying + len(names))
        names += values.leaves(forcing, "forcing")
        assert traced.arity == self.varying + len(names)
        for position in traced.updates.values():
            if position < traced.arity:
                why = f"`{role}` changes `{names[position - self.varying]}`"
                raise refuse(why, "change a `.copy()` of it, or make it a field of the state")
        self._constants = {
            position: values.resident(extra, device)
            for position, extra in enumerate(traced.extras() or (), traced.arity)
            if cast(Input, traced.tape.inputs[position]).name == "constant"
        }
        self.captured = traced.captured
        self._cadences: dict[tuple[int, ...], Cadences] = {}

    def extras(self) -> list[Any] | None:
        """What the inputs after the forcing now hold; None if the trace is out of date."""
        extras = self._traced.extras()
        return extras and [self._constants.get(k, each) for k, each in enumerate(extras, self._traced.arity)]

    def snapshot(self, extras: list[Any], device: Device) -> list[Any]:
        """With copies on the device of the captured arrays."""
        numbered = enumerate(extras, self._traced.arity)
        return [
            each if k in self._constants else values.resident(each, device, copy=True) for k, each in numbered
        ]

    def cadences(self, outputs: tuple[int, ...]) -> Cadences:
        if outputs not in self._cadences:
            whole = rewriting.keep_outputs(self._traced.tape, outputs)
            early = [*self._params, *self._constants]
            of_params, rest = split_through_bodies(whole, early)
            later = [
                *early,
                *range(self._params.stop, self._traced.arity),
                *range(len(whole.inputs), len(rest.inputs)),
            ]
            of_forcing, of_call = split_through_bodies(rest, later)
            pieces = (
                Piece(of_params, early),
                Piece(of_forcing, later),
                Piece(of_call, range(len(of_call.inputs)), self.varying),
            )
            self._cadences[outputs] = Cadences(*pieces)
        return self._cadences[outputs]


def _check_signature(role: str, function: Any, parameters: Sequence[str]) -> None:
    fix = f"write `def {role}({', '.join(parameters)})`"
    if not callable(function):
        raise refuse(f"{role}={reprlib.repr(function)} is not a function", fix)
    try:
        inspect.signature(function).bind(*parameters)
    except (TypeError, ValueError) as error:
        raise refuse(f"`{role}` cannot be called with ({', '.join(parameters)}): {error}", fix) from None


def _call(
    role: str,
    layout: Layout,
    names: list[Any],
    function: Any,
    times: Fields,
    fields: Fields,
    params: Any,
    forcing: Any,
) -> Fields:
    y = layout.nest([field.copy() for field in fields])
    result = function(times[0], y, Params(params), Forcing(forcing), *times[1:])
    observed: Mapping[Any, Any] = {}
    if role == "rhs" and isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
        result, observed = result
    if result is None:
        raise refuse(f"`{role}` returned None", "return something that is shaped like `y`")
    what = f"the result of `{role}`"
    given = [_traced(field, what).astype(layout.dtype) for field in layout.matching(result, what)]
    layout.check_shapes(given, what, allow_scalars=True)
    names[:] = observed
    return *map(np.broadcast_to, given, layout.shapes), *(
        _traced(value, "an observed value") for value in observed.values()
    )


def _traced(value: Any, what: str) -> Any:
    if value is None or isinstance(value, str | Mapping):
        raise refuse(
            f"{what} has a `{type(value).__name__}` in place of an array", "return arrays or numbers"
        )
    return lift(real(value))

"""Trace a user's function, and cut its work in three: per set of parameters, per forcing, and per call."""

from __future__ import annotations

import inspect
import operator
import reprlib
from collections.abc import Container, Hashable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, cast

import numpy as np

from samebits.backends.protocol import Device
from samebits.introspection import trees
from samebits.ode.methods.method import Fields, inlined
from samebits.ode.rhs import values
from samebits.ode.rhs.hoisting import split_through_bodies, with_packed_scalars
from samebits.ode.rhs.scratch import carries_state
from samebits.ode.rhs.values import Forcing, Params
from samebits.ode.spelling import spelling
from samebits.ode.state import Layout, refuse
from samebits.runtime.array import view_of
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.tape.circuits.rolling import roll
from samebits.tape.ir import rewriting
from samebits.tape.ir.nodes import Input, Tape, users_of
from samebits.tracing import trace
from samebits.tracing.aliases import clusters
from samebits.tracing.arguments import is_object
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import Tracer, lift
from samebits.tracing.function import Jit
from samebits.tracing.python.models.calls import follow
from samebits.tracing.python.models.natives import expose

_MOST_COMPILED = 32  # for one slice; there is a loop for each method, kind of output and partner


class TapeSlice:
    """A tape without its unused inputs. Its first `varying` inputs stay; the others are its operands.

    `positions` says where each input's value is among those of the whole function. The tape is one system's,
    and in an ensemble the values at the positions `own` have an axis of systems first.
    """

    def __init__(
        self, tape: Tape, positions: Sequence[int], varying: int = 0, own: Container[int] = ()
    ) -> None:
        used = users_of(tape)
        kept = [k for k, node in enumerate(tape.inputs) if k < varying or node in used]
        self.tape = Tape(tuple(tape.inputs[k] for k in kept), tape.nodes, tape.outputs)
        self._operands = [positions[k] for k in kept[varying:]]
        self.is_own = [positions[k] in own for k in kept]
        self.for_all = partial(mapped, self.tape, self.is_own)  # calls it within a trace
        self.run = Jit(self.for_all, native=True)
        self.compiled: BoundedCache[Any] = BoundedCache(_MOST_COMPILED)  # what others have built around it

    def operands(self, given: Sequence[Any]) -> Fields:
        return tuple(given[position] for position in self._operands)

    def of_system(self, operands: Fields, system: tuple[Any, ...]) -> Fields:
        flags = self.is_own[len(self.is_own) - len(operands) :]
        return tuple(each[system] if is_own else each for each, is_own in zip(operands, flags, strict=True))

    def results(self, given: Sequence[Any], device: Device) -> list[Any]:
        if not self.tape.nodes and not self.tape.outputs:
            return []
        return [values.resident(each, device) for each in self.run(*self.operands(given), device=device)]


def mapped(tape: Tape, is_own: Sequence[bool], *arguments: Any) -> Fields:
    """Call a tape from within a trace, for each system if some arguments have an axis of those."""
    if not any(is_own):
        return inlined(tape, *arguments)
    tape, tables = roll(tape)
    b, given = builder(), [lift(each).node for each in arguments]
    shared = [lift(each).node for each in tables]
    with b.nested():
        lane = [b.input(x.type, x.shape[1:]) if own else x for x, own in zip(given, is_own, strict=True)]
        body = b.finish(rewriting.inline(b, tape, [*lane, *shared]))
    return tuple(map(Tracer, b.map(body, list(compress(given, is_own)))))


class HoistedSlices(NamedTuple):
    """The results of each early slice join the function's values, after its inputs."""

    of_params: TapeSlice
    of_forcing: list[TapeSlice]  # what all systems share, and then what each has for itself
    of_call: TapeSlice


class StagedFunction:
    """`rhs`, `after_step` or all the `events`, traced for one system.

    Its inputs are the times and the fields, which vary; the leaves of the parameters and of the forcing; and
    its extras, which are constants and captured arrays. Its outputs are fields, and then observed values, or
    else one vector of the events' values. The tape has the rules for `order` derivatives.
    """

    def __init__(
        self,
        role: str,
        functions: Fields,
        layout: Layout,
        params: Any,
        forcing: Any,
        device: Device,
        order: int,
    ) -> None:
        times = times_of(role)
        for function in functions:
            check_signature(role, function)
        fields = tuple(np.empty(shape, layout.dtype) for shape in layout.shapes)
        self.observed: list[Any] = []
        self.fields, self.varying = len(fields) if role != "events" else 1, len(times) + len(fields)
        names = [*values.leaves(params, "params")]
        self._params = range(self.varying, self.varying + len(names))
        of_forcing = values.leaves(forcing, "forcing")
        numbered = enumerate(of_forcing.values(), self._params.stop)
        self._own_forcing = [position for position, leaf in numbered if layout.is_per_system(leaf)]
        self._own_fields = range(len(times), self.varying) if layout.systems else range(0)
        names += of_forcing
        leaves, structure = trees.flatten((params, values.of_one_system(forcing, layout)))
        arguments = functions, times, fields, tuple(leaves)
        self._role, self._objects = role, [each for each in (*functions, *leaves) if is_object(each)]
        work = partial(call, role, layout, self.observed, structure)

        def with_rules(*arguments: Any) -> Fields:
            current().keeps_rules = order > 0
            with current().differentiating(order):
                return work(*arguments)

        self._traced = traced = trace(with_rules, arguments)
        self.order_matters = traced.order_matters
        assert traced.arity == self.varying + len(names)
        tape = traced.tape
        for output, position in traced.updates.items():
            if position < traced.arity:
                why = f"`{role}` changes `{names[position - self.varying]}`"
                raise refuse(why, "change a `.copy()` of it, or make it a field of the state")
            if role != "rhs" or carries_state(tape, tape.inputs[position], tape.outputs[output]):
                why = (
                    f"`{role}` keeps state in the captured array `{cast(Input, tape.inputs[position]).name}`"
                )
                raise refuse(why, "make it a field of the state, or an observed value")
        self.scratch = {output: position - traced.arity for output, position in traced.updates.items()}
        self._constants = {
            position: values.resident(traced.constants[at - len(traced.names)], device)
            for position, at in enumerate(traced.feeds)
            if at >= len(traced.names)
        }
        self._hoisted: dict[tuple[int, ...], HoistedSlices] = {}

    def stamp(self) -> Hashable:
        """Equal while the trace holds and captures the same values. None if only `extras` can tell."""
        traced = self._traced
        found = traced.recall(self._objects, ()) if traced.recall else ([], ())
        if found is None or traced.has_effects or self.scratch:
            return None
        return spelling(found[0]) if found[0] else ()

    def is_plain(self) -> bool:
        """Whether the trace holds, and needs nothing from Python."""
        return self.stamp() == ()

    def extras(self) -> list[Any] | None:
        """What the inputs after the forcing now hold; None if the trace is out of date.

        The function's Python effects are made here, once for all the calls that follow.
        """
        traced = self._traced
        if (found := traced.find(self._objects, ())) is None:
            return None
        if traced.has_effects:
            if not traced.make_effects(found):
                why = f"`{self._role}` prints, appends to a list or keeps a traced value in Python"
                raise refuse(
                    why + ", which the device cannot do at each call", "return it as an observed value"
                )
            if (found := traced.find(self._objects, ())) is None:
                return None
        extras = traced.extras(found)
        if self.scratch and clusters([view_of(each, "") for each in extras], self.scratch.values()):
            why = f"`{self._role}` stores into a captured array that shares memory with another"
            raise refuse(why, "take the views inside the function")
        return [self._constants.get(k, each) for k, each in enumerate(extras, traced.arity)]

    def snapshot(self, extras: list[Any], device: Device) -> list[Any]:
        """With copies on the device of the captured arrays."""
        numbered = enumerate(extras, self._traced.arity)
        return [
            each if k in self._constants else values.resident(each, device, copy=True) for k, each in numbered
        ]

    def table_positions(self) -> tuple[list[int], list[int], list[int]]:
        """Those of the parameters, of the captured arrays and of the constants."""
        extras = range(self._traced.arity, len(self._traced.tape.inputs))
        return [*self._params], [k for k in extras if k not in self._constants], [*self._constants]

    def hoisted(self, outputs: tuple[int, ...]) -> HoistedSlices:
        if outputs not in self._hoisted:
            rest = rewriting.keep_outputs(self._traced.tape, outputs)
            shared = [k for k in range(self._params.stop, self._traced.arity) if k not in self._own_forcing]
            stages = [[*self._params, *self._constants], shared, *filter(None, [self._own_forcing])]
            slices, early, own = [], list[int](), {*self._own_fields, *self._own_forcing}
            for stage in stages:
                count, early = len(rest.inputs), early + stage
                first, rest = with_packed_scalars(*split_through_bodies(rest, early), early)
                slices.append(TapeSlice(first, early, own=own))
                handed = range(count, len(rest.inputs))
                own.update(handed if any(slices[-1].is_own) else ())
                early = [*early, *handed]
            of_call = TapeSlice(rest, range(len(rest.inputs)), self.varying, own)
            self._hoisted[outputs] = HoistedSlices(slices[0], slices[1:], of_call)
        return self._hoisted[outputs]


def times_of(role: str) -> tuple[float, ...]:
    """Samples of `t`, and of `dt` if the function takes that."""
    return (0.0, 0.0) if role == "after_step" else (0.0,)


def check_signature(role: str, function: Any) -> None:
    parameters = ("t", "y", "params", "forcing", "dt")[: 3 + len(times_of(role))]
    fix = f"write `def {'event' if role == 'events' else role}({', '.join(parameters)})`"
    if not callable(function):
        raise refuse(f"{role}={reprlib.repr(function)} is not a function", fix)
    try:
        inspect.signature(function).bind(*parameters)
    except (TypeError, ValueError) as error:
        raise refuse(f"`{role}` cannot be called with ({', '.join(parameters)}): {error}", fix) from None


def call(
    role: str,
    layout: Layout,
    names: list[Any],
    structure: trees.Structure,
    functions: Fields,
    times: Fields,
    fields: Fields,
    leaves: Fields,
) -> Fields:
    """The outputs of a `StagedFunction`. `names` gets those of the observed values."""
    results = [_result_of(role, layout, structure, each, times, fields, leaves) for each in functions]
    if role == "events":
        return (np.stack([_event_value(number, result) for number, result in enumerate(results)]),)
    return _state_in(role, layout, names, results[0])


def _result_of(
    role: str,
    layout: Layout,
    structure: trees.Structure,
    function: Any,
    times: Fields,
    fields: Fields,
    leaves: Fields,
) -> Any:
    y = (layout.nest_for_rhs if role == "rhs" else layout.nest)([field.copy() for field in fields])
    params, forcing = trees.rebuild(structure, iter(leaves))
    given = Params(params), Forcing(forcing)
    result = follow(function)(times[0], y, *given, *times[1:])
    after, layout_after = trees.flatten(tuple(map(dict, given)))
    if layout_after != structure or any(map(operator.is_not, after, leaves)):
        raise refuse(f"`{role}` changes `params` or `forcing`", "change a copy, or use a variable of its own")
    return result


def _event_value(number: int, result: Any) -> Any:
    value = _traced(result, what := f"the result of `events[{number}]`")
    if value.size != 1 or value.dtype.kind not in "iuf":
        why = f"{what} is {value.dtype} of shape {value.shape}"
        raise refuse(why, "return one real number whose sign changes at the event, such as `y[0] - level`")
    return value.reshape(()).astype(np.float64)


def _state_in(role: str, layout: Layout, names: list[Any], result: Any) -> Fields:
    observed: Mapping[Any, Any] = {}
    if role == "rhs" and isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
        result, observed = result
    if result is None:
        raise refuse(f"`{role}` returned None", "return something that is shaped like `y`")
    what = f"the result of `{role}`"
    results = layout.matching(result, what, partial(_traced, what=what))
    layout.check_types(results, what)
    results = [field.astype(layout.dtype) for field in results]
    layout.check_shapes(results, what)
    names[:] = observed
    return *map(np.broadcast_to, results, layout.shapes), *(_observed(*each) for each in observed.items())


def _observed(name: Any, value: Any) -> Any:
    traced = _traced(value, "an observed value")
    if traced.node.lengths:
        why = f"the length of the observed value {reprlib.repr(name)} depends on the data"
        raise refuse(why, "keep its length fixed, and mask the rest with np.where")
    return traced


def _traced(value: Any, what: str) -> Any:
    if value is None or isinstance(value, str | Mapping):
        raise refuse(
            f"{what} has a `{type(value).__name__}` in place of an array", "return arrays or numbers"
        )
    return lift(expose(value))

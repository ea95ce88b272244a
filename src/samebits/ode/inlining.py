"""Write a whole solve on the tape that is being traced, with no host to look in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.introspection import trees
from samebits.ir.types import F64
from samebits.ode.integration.events import Log, Watch
from samebits.ode.integration.loops import Demands, Work, along, integrator_of
from samebits.ode.integration.sensitivity import is_differentiated, varying_as
from samebits.ode.integration.stepping import Clock, Integrator, Output, Progress
from samebits.ode.methods.method import Fields, Method, inlined
from samebits.ode.options import demand
from samebits.ode.rhs import staging
from samebits.ode.rhs.hoisting import split_through_bodies
from samebits.ode.state import Layout, refuse
from samebits.tape.ir import nodes, rewriting
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Tape
from samebits.tape.jacobians.patterns import Known, known_of, known_results
from samebits.tracing import vmap
from samebits.tracing.arguments import is_dynamic
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.tracer import WEAK, Tracer, is_traced, lift

_FIRST_ROOM = 8  # for the occurrences of an event that is not terminal


class Hoisted(NamedTuple):
    tape: Tape
    operands: Fields
    known: Callable[[], Sequence[Known]]


class Staged(NamedTuple):
    """A user's function for one system. The tape takes the times, the fields and then the operands."""

    tape: Tape
    operands: Fields
    observed: list[Any]
    results: int  # how many outputs come before the observed values
    is_table: Sequence[bool]  # for each operand, whether a plan may look at it: see `tables.py`

    def hoisted(self, outputs: Sequence[int]) -> Hoisted:
        """For these outputs, with all that needs only the operands done now."""
        whole = rewriting.keep_outputs(self.tape, outputs)
        varying = len(whole.inputs) - len(self.operands)
        first, rest = split_through_bodies(whole, range(varying, len(whole.inputs)))
        given = (None,) * varying + self.operands + inlined(first, *self.operands)
        part = staging.TapeSlice(rest, range(len(given)), varying)

        def known() -> Sequence[Known]:
            pairs = zip(self.operands, self.is_table, strict=True)
            tables = (each.known() if is_table else None for each, is_table in pairs)
            own = [None if table is None else known_of(table) for table in tables]
            return part.operands([*given[:varying], *own, *known_results(first, own)])

        return Hoisted(part.tape, part.operands(given), known)


class Problem(NamedTuple):
    """`work` has a tuple of functions for each role."""

    layout: Layout
    work: Work
    params: Any
    forcing: Any

    def for_each_system(self, function: Callable[..., Any], *own: Any) -> Any:
        """`function(problem, *own)`, where those have an axis of systems if there are several."""
        if not self.layout.systems:
            return function(self, *own)
        leaves, structure = trees.flatten(self.forcing)
        mapped = {at: lift(leaf) for at, leaf in enumerate(leaves) if self.layout.is_per_system(leaf)}

        def one(mapped: dict[int, Any], own: tuple[Any, ...]) -> Any:
            forcing = trees.rebuild(structure, (mapped.get(*each) for each in enumerate(leaves)))
            return function(self._replace(forcing=forcing), *own)

        return vmap(one)(mapped, own)

    def derivative_at(self, t: Any, y: Sequence[Any]) -> tuple[Staged, Fields]:
        found = []

        def derivative(problem: Problem, *y: Any) -> Fields:
            found.append(staged := problem.staged("rhs", self.work.derivative))
            return inlined(staged.tape, t, *y, *staged.operands)

        outputs = self.for_each_system(derivative, *y)
        return found[0], outputs

    def staged(self, role: str, functions: Fields) -> Staged:
        """Floats among the values stay run-time values, as they are outside a trace, for the same bits."""
        for function in functions:
            staging.check_signature(role, function)
        b, layout, observed = builder(), self.layout, list[Any]()
        leaves, structure = trees.flatten((self.params, self.forcing))
        given = {at: lift(leaf) for at, leaf in enumerate(leaves) if _is_run_time(leaf)}
        with current().body() as scope:
            times = tuple(Tracer(b.input(F64, ()), WEAK) for _ in staging.times_of(role))
            fields = tuple(Tracer(b.input(element_type(layout.dtype), shape)) for shape in layout.shapes)
            own = {at: Tracer(b.input(*each.node.form), each.kind) for at, each in given.items()}
            arguments = tuple(own.get(*each) for each in enumerate(leaves))
            outputs = staging.call(role, layout, observed, structure, functions, times, fields, arguments)
            if scope.before or any(each.storage.was_written for each in own.values()):
                why = f"inside a jitted function, `{role}` stores into a parameter, forcing or captured array"
                raise refuse(why, f"store into a `.copy()` of it, or make the array inside `{role}`")
            body = b.finish([lift(each).node for each in outputs])
        constants = [node for node in body.captured if isinstance(node, nodes.Constant | nodes.Iota)]
        outer = [node for node in body.captured if node not in constants]
        tape = Tape((*body.inputs, *outer), [*constants, *body.nodes], body.outputs)
        params = len(trees.flatten(self.params)[0])
        is_table = [at < params and each.ndim > 0 and each.dtype.kind in "biu" for at, each in given.items()]
        is_table += [bool(node.shape) for node in outer]
        operands = *given.values(), *map(Tracer, outer)
        return Staged(tape, operands, observed, len(outputs) - len(observed), is_table)


def _is_run_time(leaf: Any) -> bool:
    return is_dynamic(leaf) or (is_traced(leaf) and lift(leaf).python_type not in (int, bool))


class Found(NamedTuple):
    """In an ensemble, each array has an axis of systems first."""

    clock: Clock
    times: Any
    y: Fields
    observed: dict[Any, Any]
    counts: Any  # of each event
    logs: list[Fields]  # for each event, the times and then each field


def solved(
    problem: Problem, method: Method, output: Output, demands: Demands, y: Fields, size: Any, most_steps: Any
) -> Found:
    absolute, limits = demands.tolerance.absolute, demands.triggers.limits
    is_bounded = max(limits, default=0) <= _FIRST_ROOM
    capacity = None if is_bounded else builder().capacity(_FIRST_ROOM)
    room = integer_of(capacity) if capacity else int(max(limits, default=0))

    def solve_one(problem: Problem, y: Fields, own: dict[int, Any]) -> Found:
        tolerance = demands.tolerance._replace(absolute=tuple(own.get(*each) for each in enumerate(absolute)))
        given = demands._replace(tolerance=tolerance)
        return _solve_one(problem, method, output, given, tuple(map(lift, y)), size, most_steps, room)

    own = {
        at: lift(a)
        for at, (a, shape) in enumerate(zip(absolute, problem.layout.shapes, strict=True))
        if a.ndim > len(shape)
    }
    found: Found = problem.for_each_system(solve_one, y, own)
    if capacity:
        builder().require_room(integer_of(found.counts.max().node), capacity)
    _check(found.clock, demands, method, problem.layout)
    return found


def _solve_one(
    problem: Problem,
    method: Method,
    output: Output,
    demands: Demands,
    y: Fields,
    size: Any,
    most_steps: Any,
    room: int,
) -> Found:
    with current().differentiating(method.derivatives):
        rhs = problem.staged("rhs", problem.work.derivative)
    pairs = zip(("after_step", "events"), problem.work[1:], strict=True)
    staged = Work(rhs, *(functions and problem.staged(role, functions) for role, functions in pairs))
    work = staged.map(lambda each: each.hoisted(range(each.results)))
    method, course = method.planned(work.derivative.tape, work.derivative.known), demands.course
    rows = (
        len(demands.wanted)
        if output is Output.DENSE
        else 2
        if output is Output.NONE
        else course.fixed_steps + 1
    )
    wanted = lift(demands.wanted) if output is Output.DENSE and rows else None
    demands = demands._replace(course=course._replace(rows=np.int64(rows)), wanted=wanted)
    integrator = integrator_of(method, output if rows else Output.NONE, work, demands)
    first = integrator.begin(_start(integrator, y, size, room))
    last = integrator.run(first, lambda now: now.clock.accepted < most_steps)

    times, fields = last.times, last.outputs
    if output is Output.DENSE:
        times = lift(demands.wanted if rows else np.zeros(0))
        fields = fields or tuple(_filled(field, 0) for field in y)
    elif output is Output.NONE:
        times, *ends = map(np.stack, zip((course.start, *y), (last.clock.t, *last.y), strict=True))
        fields = tuple(ends)
    observed: Fields = ()
    if rhs.observed:
        tape, operands, _ = rhs.hoisted(range(rhs.results, len(rhs.tape.outputs)))
        observed = along(tape, [False] * len(tape.inputs), (times, *fields), *operands)
    arrays = (last.log.times, *last.log.states) if last.log else ()
    logs = [tuple(array[:, number] for array in arrays) for number in range(len(demands.triggers.limits))]
    counts = last.watch and last.watch.counts
    return Found(last.clock, times, fields, dict(zip(rhs.observed, observed, strict=True)), counts, logs)


def _filled(like: Any, *leading: int) -> Tracer:
    """With NaN."""
    return Tracer(builder().constant(np.nan, like.type, (*leading, *like.shape)))


def _start(integrator: Integrator, y: Fields, size: Any, room: int) -> Progress:
    course, output, wanted = integrator.course, integrator.output, integrator.wanted
    start = lift(course.start)
    slope = (
        tuple(map(np.zeros_like, y)) if integrator.method.keeps_slope and not integrator.after_step else ()
    )
    watch = log = times = None
    if integrator.events:
        count = len(integrator.events.triggers.limits)
        watch = Watch(*(lift(np.zeros(count, dtype)) for dtype in (np.float64, np.int64, np.int64)))
        log = Log(_filled(start, room, count), tuple(_filled(field, room, count) for field in y))
    row, outputs = np.int64(1), list[Any]()
    if output is Output.STEPS:
        times, *outputs = (_filled(each, int(course.rows)) for each in (start, *y))
        for array, value in zip((times, *outputs), (start, *y), strict=True):
            array[0] = value
    elif output is Output.DENSE:
        row, outputs = (wanted == start).sum(), list(_at_start(integrator, y))
    return Progress(Clock.starting(start, size, row), y, slope, watch, log, times, tuple(outputs))


def _at_start(integrator: Integrator, y: Fields) -> Fields:
    """Dense outputs, with the rows that are wanted at the start."""
    start, wanted, outputs = lift(integrator.course.start), integrator.wanted, []
    rates = integrator.derivative(start, y) if is_differentiated() else y
    for field, rate in zip(y, rates, strict=True):
        elapsed = (wanted - start).reshape(-1, *(1,) * field.ndim)
        moved = field + np.where(elapsed == 0, elapsed, 0).astype(field.dtype) * rate
        outputs.append(np.where(elapsed == 0, varying_as(field, moved), np.nan))
    return tuple(outputs)


def _check(clock: Clock, demands: Demands, method: Method, layout: Layout) -> None:
    is_unfinished = (clock.has_failed | clock.is_running(demands.course)).reshape(-1)
    first, has_systems = np.argmax(is_unfinished), bool(layout.systems)

    def complaint(system: int, t: float, accepted: int, has_failed: bool) -> tuple[str, str]:
        where = f"in system {system}, " * has_systems
        if has_failed:
            why = (
                f"{where}the solve failed at t = {t}, where a value is not finite or the step size collapsed"
            )
            return why, "solve it outside the jitted function to see which"
        fix = "raise max_steps" + ', or if the problem is stiff, pass method="rodas4"' * (
            method.name == "dopri5"
        )
        return f"{where}{accepted:,} steps only reached t = {t}", fix

    shown = (each.reshape(-1)[first] for each in (clock.t, clock.accepted, clock.has_failed))
    demand(~is_unfinished.any(), complaint, first, *shown)

"""Follow a function along several paths at once, and join them where they meet.

A branch on a run-time value parts the path in two. Each side runs in an arm of a `Cond` until it reaches or
passes the place where the other waits. What comes out is a set of paths, one for each place that was reached,
with flags of which exactly one is true. The earliest goes on, under its flag, until they all meet:

    if a:                        waits = cond a: (cond b: at the loop's exit, else at `f`), else at `f`
        if b: break       ->     cond waits at `f`: f()
    f()
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from samebits.introspection.guards import MISSING
from samebits.source import INTERPRETED, Span
from samebits.tape.ir.nodes import Constant, Node
from samebits.tracing.core.refusals import MismatchError, Raised, unsupported
from samebits.tracing.core.state import Location, builder, current
from samebits.tracing.core.storage import Storage
from samebits.tracing.python.bytecode import NULL
from samebits.tracing.python.flow import raising
from samebits.tracing.python.flow.arms import Arm
from samebits.tracing.python.flow.graph import Graph, PythonLoop
from samebits.tracing.python.flow.joins import Build, Join, Slot
from samebits.tracing.python.state import exceptions
from samebits.tracing.python.state.values import ANY, Unjoinable, is_optional, type_of

_MOST_UNROLLED_BRANCHES = 4000


class Path(NamedTuple):
    """A frame's state. `stored` has, for each variable, the offset of the instruction that last set it."""

    variables: list[Any]
    stack: list[Any]
    stored: list[int]
    flag: Node | bool = True


Paths = dict[int, Path]  # by the position at which each waits


class Followed(Protocol):
    graph: Graph
    names: list[str]
    consume: Any  # set for a generator whose items go straight to what consumes them

    def advance(self, position: int, path: Path, limit: int) -> Paths:
        """Run at least one instruction, and on until a rank reaches the limit or the path parts."""

    def point_at(self, position: int) -> None:
        """Blame that instruction for what follows."""

    def span_at(self, offset: int) -> Span: ...

    def span_of(self, loop: PythonLoop) -> Span: ...

    def site_of(self, loop: PythonLoop) -> Hashable: ...


def follow(frame: Followed, paths: Paths, limit: int) -> Paths:
    """Go on until every path has reached the rank `limit`."""
    ranks = frame.graph.ranks
    while paths and ranks[first := min(paths, key=ranks.__getitem__)] < limit:
        if len(paths) == 1:
            paths = frame.advance(first, paths[first], limit)
        else:
            others = {position: path for position, path in paths.items() if position != first}
            paths = fork(frame, paths[first].flag, {first: paths[first]}, others, first, limit)
    return paths


def fork(frame: Followed, condition: Any, then: Paths, otherwise: Paths, at: int, limit: int) -> Paths:
    """`then` has one path, and the earliest. No arm goes past the end of the turn that `at` lies in."""
    b, graph, arms, ((first, path),) = builder(), frame.graph, (Arm(), Arm()), then.items()
    if isinstance(condition, Constant | bool):
        return {first: path._replace(flag=True)} if getattr(condition, "bits", condition) else otherwise
    _count_branch()
    if loop := graph.innermost.get(at):
        limit = min(limit, graph.ranks[loop.repeat])
    outcomes = [{first: path._replace(flag=True)}, otherwise]
    for side, arm in enumerate(arms):
        arm.scope.note(condition, not side)
        waiting = (graph.ranks[position] for position in outcomes[1 - side])
        with arm.entered():
            outcomes[side] = _in_arm(
                frame, outcomes[side], min([limit, *waiting]), steps=first == at and not side
            )
        if not outcomes[side] and not side:
            raising.fault_unless(b.op("not", condition), arm)
            return otherwise
    frame.point_at(at)
    return _merged(frame, condition, arms, outcomes)


def _count_branch() -> None:
    """A cautious trace is a last resort, which should not take minutes to fail."""
    trace = current()
    trace.branches += 1
    if trace.hints.is_cautious and trace.branches > _MOST_UNROLLED_BRANCHES:
        raise unsupported(f"unrolling loops into more than {_MOST_UNROLLED_BRANCHES:,} branches")


def _in_arm(frame: Followed, paths: Paths, limit: int, steps: bool) -> Paths:
    """With `steps`, the one path moves on even if it waits at the end of a turn."""
    try:
        if steps:
            paths = frame.advance(*next(iter(paths.items())), limit)
        return follow(frame, paths, limit)
    except Raised as raised:
        raising.fault(raised, frame)
        return {}


def branch(
    frame: Followed, condition: Node, targets: Sequence[int], path: Path, at: int, limit: int
) -> Paths:
    """Go to the first target if the condition holds, and else to the second."""
    b, graph = builder(), frame.graph
    doomed = None if raising.may_escape() else next(filter(graph.must_raise, targets), None)
    first = min(targets, key=graph.ranks.__getitem__) if doomed is None else doomed
    other = targets[targets[0] == first]
    condition = condition if first == targets[0] else b.op("not", condition)
    if doomed is None:
        return fork(frame, condition, {first: path}, {other: path}, at, limit)
    arm = Arm()
    arm.scope.note(condition, True)
    with arm.entered():
        _in_arm(frame, {first: path}, graph.end, steps=False)
    raising.fault_unless(b.op("not", condition), arm)
    return {other: path}


def _merged(frame: Followed, condition: Node, arms: Sequence[Arm], outcomes: Sequence[Paths]) -> Paths:
    trace, join = current(), Join(arms)
    try:
        changed = dict.fromkeys(
            each for arm, paths in zip(arms, outcomes, strict=True) if paths for each in arm.after
        )
        writes = {location: _join_written(frame, join, location, arms, outcomes) for location in changed}
        builds = {
            position: join_paths(frame, join, position, [paths.get(position) for paths in outcomes])
            for position in {**outcomes[0], **outcomes[1]}
        }
        flags = {
            position: join.flag(
                "",
                [
                    paths[position].flag if position in paths else False if paths else None
                    for paths in outcomes
                ],
            )
            for position in builds
        }
    except MismatchError as error:
        raise error.blaming(current().culprits_of(condition)) from None
    if join.mixes_types:
        trace.prefer_known(condition)
    _select(join, condition, arms)
    for location, build in writes.items():
        location.replace(build())
    paths = {
        position: build()._replace(flag=flags[position]() if len(builds) > 1 else True)
        for position, build in builds.items()
    }
    return {position: blaming(path, condition) for position, path in paths.items()}


def _join_written(
    frame: Followed, join: Join, location: Location, arms: Sequence[Arm], outcomes: Sequence[Paths]
) -> Build:
    """A path that only raises may keep its own value, as when the other goes on to add an attribute."""
    escape = frame.graph.escape
    values = [arm.value_in(location) if paths else ANY for arm, paths in zip(arms, outcomes, strict=True)]
    side = next((side for side, paths in enumerate(outcomes) if paths.keys() == {escape}), None)
    if side is None or isinstance(location, Storage):
        return join_location(join, location, values)
    try:
        return join.value(location.label, values)
    except MismatchError:
        path = outcomes[side][escape]
        if values[1 - side] is not MISSING and (
            error := raising.restoring(path.stack[-1], location, values[side])
        ):
            outcomes[side][escape], values[side] = path._replace(stack=[None, error]), ANY
        return join_location(join, location, values)


def blaming(path: Path, condition: Node) -> Path:
    for value in path.variables:
        if type(value) is Unjoinable:
            value.error.blaming(current().culprits_of(condition))
    return path


def join_location(join: Join, location: Location, values: Sequence[Any]) -> Build:
    if isinstance(location, Storage):
        sources = [None if node is ANY else functools.partial(_itself, node) for node in values]
        slot = join.slot("", location.node.form, sources)
        join.outline.append(location)
        return lambda: slot.node
    join.outline.append(location)
    if location.is_variable:
        return join.variable(location.label, values, [None] * len(values))
    if isinstance(getattr(location, "holder", None), dict):
        return join.entry(location.label, values)
    return join.value(location.label, values)


def _itself(value: Any) -> Any:
    return value


def join_paths(
    frame: Followed, join: Join, position: int, paths: Sequence[Path | None]
) -> Callable[[], Path]:
    """A variable that is never read again is kept only if no path changed it."""
    given = [path for path in paths if path]
    live, first = frame.graph.live[position], given[0]
    variables: list[Build] = []
    for number, value in enumerate(first.variables):
        if number in live:
            variables.append(join_variable(frame, join, number, paths))
        else:
            is_kept = join.is_untouched(value) and all(path.variables[number] is value for path in given)
            variables.append(functools.partial(_itself, value if is_kept else NULL))
    stack = [
        _join_operand(join, [path.stack[depth] if path else ANY for path in paths], frame.graph, position)
        for depth in range(len(first.stack))
    ]
    stored = list(map(max, zip(*(path.stored for path in given), strict=True)))
    return lambda: Path([build() for build in variables], [build() for build in stack], stored)


def _join_operand(join: Join, values: list[Any], graph: Graph, position: int) -> Build:
    """The jitted function itself may give None on some paths alone, or values that are unlike."""
    given, is_result = [value for value in values if value is not ANY], position == graph.end
    are_same = all(value is given[0] for value in given)
    if all(type(value) is Raised for value in given) and (len(given) == 1 or not are_same):  # being handled
        errors = [value if value is ANY else exceptions.seen(value.error) for value in values]
        if not are_same or exceptions.kinds_of(exceptions.seen(given[0].error)):
            error = _join_exceptions(join, errors)
            return lambda: exceptions.raised(error())
    if not are_same and all(map(_is_raised, given)):
        return _join_exceptions(join, values)
    if isinstance(given[0], Iterator) and not are_same:
        current().heap.spend(given[0])  # of a loop that each path has left in another of its executions
        return functools.partial(_itself, given[0])
    may_be_none = any(value is None or is_optional(value) or type_of(value) is object for value in given)
    if (
        is_result
        and may_be_none
        and any(value is not None for value in given)
        and len(INTERPRETED.get()) == 1
    ):
        return join.after_the_run("the result", values, object)
    try:
        return join.value("the result" if is_result else "this value", values)
    except MismatchError:
        if not is_result or [each.f_code for each in INTERPRETED.get()] != [current().entry]:
            raise
    return join.after_the_run("the result", values, object)


def _is_raised(value: Any) -> bool:
    return bool(exceptions.kinds_of(value)) or (
        isinstance(value, BaseException) and id(value) in current().caught
    )


def _join_exceptions(join: Join, values: list[Any]) -> Build:
    """Those that are not alike in all but their numbers become one that a run chooses and makes."""
    if not any(map(exceptions.kinds_of, values)):
        with contextlib.suppress(MismatchError):
            return join.value("the exception", values)
    errors = join.each(lambda each: raising.as_pending(exceptions.raised(each)), values)
    kinds = [kind for each in errors for kind in exceptions.kinds_of(each)]
    makers, numbers = ([each if each is ANY else each.args[at] for each in errors] for at in (0, 1))
    maker, number = join.after_the_run("the exception", makers, object), join.value("the exception", numbers)
    return lambda: exceptions.pending(kinds, maker(), number())


def join_variable(frame: Followed, join: Join, number: int, paths: Sequence[Path | None]) -> Build:
    values = [path.variables[number] if path else ANY for path in paths]
    lines = [path and frame.span_at(path.stored[number]) for path in paths]
    return join.variable(f"`{frame.names[number]}`", values, lines)


def _select(join: Join, condition: Node, arms: Sequence[Arm]) -> None:
    """Write the `Cond`, and fill the slots. What needs no work of either arm is chosen outside it."""
    b, given = builder(), []
    for path, arm in enumerate(arms):
        with arm.entered():
            given.append(join.nodes_of(path))
    pairs = _packed(join.slots, [list(pair) for pair in zip(*given, strict=True)])
    chosen: dict[tuple[Node | None, ...], Node] = {}
    for pair in pairs:
        known = [node for node in pair if node]
        if all(map(join.is_in_view, known)) and (known[0] is known[-1] or not known[0].shape):
            chosen[pair] = b.op("select", condition, known[0], known[-1])
    results = [pair for pair in dict.fromkeys(pairs) if pair not in chosen]
    tapes = []
    for path, arm in enumerate(arms):
        with b.nested(arm.tape):
            tapes.append(b.finish([pair[path] or _anything(pair[1 - path]) for pair in results]))
    chosen.update(zip(results, b.cond(condition, *tapes), strict=True))
    trace = current()
    for pair in results:
        if not chosen[pair].shape:
            trace.derive(chosen[pair], [condition, *filter(None, pair)])
    join.fill([chosen[pair] for pair in pairs])


def _anything(like: Any) -> Node:
    return builder().filled(0, like.type, like.shape)


def _packed(slots: Sequence[Slot], pairs: list[list[Node | None]]) -> list[tuple[Node | None, ...]]:
    """A variable's arrays on paths that wait at different places share a result, and so their memory."""
    waiting: dict[Any, list[Node | None]] = {}
    for slot, pair in zip(slots, pairs, strict=True):
        if slot.form.shape and None in pair:
            if other := waiting.pop((slot.label, slot.form, pair[0] is not None), None):
                other[:] = pair[:] = pair[0] or other[0], pair[1] or other[1]
            else:
                waiting[slot.label, slot.form, pair[0] is None] = pair
    return list(map(tuple, pairs))

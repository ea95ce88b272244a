"""Put witnesses into words, each with its fix."""

from __future__ import annotations

from typing import NamedTuple

from samebits.backends.faults import fault_error
from samebits.backends.reference import ThreadSchedule
from samebits.backends.reference.budget import OutOfStepsError
from samebits.backends.reference.observer import ObservedFault
from samebits.errors import BoundsError
from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Program, Scope, Statement
from samebits.runtime.launch import Launch, layouts_of
from samebits.source import Span
from samebits.testing.races.blame import atomics_behind, updates_in
from samebits.testing.races.report import Finding, Kind, element, thread_id
from samebits.testing.races.shadow import AccessKind
from samebits.testing.races.watchers import Race

_RELATION = {
    Scope.SUBGROUP: "of one subgroup",
    Scope.GROUP: "of one group",
    Scope.GRID: "of different groups",
}


def _places(*captioned: tuple[str, Statement]) -> tuple[tuple[str, Span], ...]:
    return tuple((caption, statement.span) for caption, statement in captioned if statement.span)


def explain_race(program: Program, race: Race, count: int) -> Finding:
    first, second = race.sites
    one, two = threads = tuple(map(thread_id, race.threads))
    index = race.element[: second.buffer.ndim]
    cell = element(second.buffer.name, index)
    same_cell = cell if first.buffer is second.buffer else f"the same bytes through `{first.buffer.name}`"
    if AccessKind.SUM in map(AccessKind.of, race.sites):
        message = f"{cell} takes a float atomic_add, and is used in another way before that sum is complete"
        fix = "a float sum appears after the launch or a grid sync: move the other access there, or before it"
    else:
        message = f"threads {one} and {two}, {_RELATION[race.scope]}, touch {cell} with nothing ordering them"
        fix = _race_fix(program, race)
    places = _places(
        (f"thread {one} {AccessKind.of(first).value} {same_cell}", first),
        (f"thread {two} {AccessKind.of(second).value} {cell}", second),
    )
    return Finding("race", message, places, fix, threads, second.buffer.name, index, count)


def _race_fix(program: Program, race: Race) -> str:
    first, second = race.sites
    name, uses = second.buffer.name, set(map(AccessKind.of, race.sites))
    if first.buffer is not second.buffer:
        return f"`{first.buffer.name}` and `{name}` overlap in memory: pass a copy for one of them"
    if updates_in(program.body).issuperset(race.sites):
        return f"updates get lost: use sb.atomic_add({name}, index, value) or another atomic, or a reduction"
    if first is second and race.scope is Scope.GRID:
        return "give each thread an element of its own, let one thread store, or use an atomic"
    if race.scope is Scope.GRID:
        other = (
            "write to a second array"
            if uses == {AccessKind.READ, AccessKind.WRITE}
            else "use atomics for both"
        )
        return f"sb.barrier() orders one group only: use two launches or sb.grid_sync(), or {other}"

    statements = list(nodes.walk(program.body))
    loops = (list(nodes.walk(s.body)) for s in statements if isinstance(s, nodes.Loop))
    share_a_loop = any(first in inside and second in inside for inside in loops)
    fix = "put sb.barrier() between the two"
    if share_a_loop and statements.index(first) >= statements.index(second):
        fix = "put sb.barrier() between one turn of the loop and the next"
    if first is second:
        fix = "give each thread an element of its own" + f", or {fix}" * share_a_loop
    elif race.scope is Scope.SUBGROUP:
        fix += "; not even a subgroup runs in lockstep"
    return fix


def explain_fault(launch: Launch, fault: ObservedFault) -> Finding:
    site, layouts = fault.site, layouts_of(launch.arguments, exact=False)
    error = fault_error(launch.program, layouts, launch.origin, site, fault.thread, fault.element)
    threads = (thread_id(fault.thread),)
    if isinstance(site, nodes.Assert):
        places = _places(("this is false", site))
        kind: Kind = "bounds" if isinstance(error, BoundsError) else "assert"
        return Finding(kind, error.why, places, error.fix, threads, count=fault.occurrences)
    places = _places(("this is out of range", site))
    index = fault.element[site.buffer.users_axes]
    return Finding(
        "bounds", error.why, places, error.fix, threads, site.buffer.name, index, fault.occurrences
    )


def explain_hang(hang: OutOfStepsError, schedule: ThreadSchedule) -> Finding:
    thread = thread_id(hang.thread)
    message = f"thread {thread} is still in a loop after {hang.steps:,} steps, under the schedule {schedule}"
    fix = "make sure that the loop ends for every thread; if it is only long, raise max_steps="
    if any(isinstance(s, nodes.Atomic) for s in nodes.walk([hang.loop])):
        fix = f"a thread must not wait for another, except at a sync, as that one may not be running; {fix}"
    return Finding("hang", message, _places(("this loop does not end", hang.loop)), fix, (thread,))


class FinalValue(NamedTuple):
    """What a schedule left in one element."""

    schedule: ThreadSchedule
    value: str
    writer: tuple[nodes.Access, tuple[int, ...]] | None


def explain_order(
    program: Program, buffer: Buffer, index: tuple[int, ...], count: int, outcomes: list[FinalValue]
) -> Finding:
    index, part = index[: buffer.ndim], index[buffer.ndim :]
    cell = element(buffer.name, index) + "".join((".real", ".imag")[each] for each in part)
    one, two = (f"{outcome.value} under the schedule {outcome.schedule}" for outcome in outcomes)
    writers = [outcome.writer for outcome in outcomes if outcome.writer]
    stores = dict.fromkeys(site for site, _ in writers)
    culprits = atomics_behind(program.body, [buffer, *stores])
    places = _places(
        *(("the outcome of this depends on which thread comes first", site) for site in culprits),
        *((f"{cell} is written here", site) for site in stores if site not in culprits),
    )
    fix = "combine values with one commuting atomic, such as add, min or max, and read them in a later launch"
    if any(site.op in ("add", "sub") for site in culprits):
        fix = f"to hand out slots in thread order, use sb.grid_scan instead of a counter; otherwise {fix}"
    threads = tuple(thread_id(thread) for _, thread in writers)
    return Finding("order", f"{cell} is {one}, but {two}", places, fix, threads, buffer.name, index, count)

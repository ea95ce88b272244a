"""Rounds of work on queues, until a frontier is empty.

A wide frontier is for the whole grid. A narrow one is for the first group, which needs only its own barrier;
on a CPU that is one thread, which needs no atomics either. An algorithm's step is written once, for a `Crew`
that is either. The order of a queue depends on the schedule, so a step's outcome must not depend on it.
"""

from typing import Any, NamedTuple

import samebits as sb
from samebits.graph.kernels.chunks import share

MOST_QUEUES = 4
MOST_STATE = 5
# A round counts in one set of counters and clears the next, while stragglers may still read the last.
COUNTER_SETS = 4

_BATCH = 128


class Worklists(NamedTuple):
    """The arrays start as zeros, and end so."""

    items: Any  # a row for each queue; items are stored inverted, so that none is zero
    counts: Any
    mailbox: Any  # the state in which the first group left off
    narrow: Any  # the largest frontier that is left to one group
    team_bits: Any  # at least 2**team_bits of a GPU's threads share a chunk


class Crew(NamedTuple):
    wide: Any  # a constant
    turn: Any
    items: Any
    counts: Any
    batches: Any  # where a CPU's worker gathers items, so that it seldom needs the counter; else None
    team_bits: Any


@sb.func
def is_alone(crew):
    return not crew.wide and sb.group_size() == 1


@sb.func
def part(crew, count):
    """This thread's part of `range(count)`."""
    if crew.wide:
        return share(count)
    return (0, count, 1) if is_alone(crew) else (sb.local_id(), count, sb.group_size())


@sb.func
def team_part(crew, count):
    """Its team's part of `count` chunks, then its place in the team, and the team's size."""
    if sb.group_size() == 1:
        return part(crew, count), 0, 1
    thread, _, threads = part(crew, count)
    spare_bits = sb.i64(sb.clz(sb.i32(count)) - sb.clz(sb.i32(threads)))
    bits = min(max(spare_bits, crew.team_bits), 5)
    return (thread >> bits, count, threads >> bits), thread & (1 << bits) - 1, 1 << bits


@sb.func
def peek(crew, array, index):
    return array[index] if is_alone(crew) else sb.atomic_load(array, index)


@sb.func
def claim(crew, array, index, vacant, value):
    """Put `value` in a cell if it is vacant. True for the one thread that did."""
    if peek(crew, array, index) != vacant:
        return False
    if is_alone(crew):
        array[index] = value
        return True
    return sb.atomic_cas(array, index, vacant, value) == vacant


@sb.func
def push(crew, queue, item):
    if is_alone(crew):
        slot = crew.counts[queue]
        crew.items[queue, slot] = ~item
        crew.counts[queue] = slot + 1
    elif crew.batches is None:
        crew.items[queue, sb.atomic_add(crew.counts, queue, 1)] = ~item
    else:
        held = crew.batches[queue, _BATCH]
        crew.batches[queue, held] = ~item
        crew.batches[queue, _BATCH] = held + 1
        if held + 1 == _BATCH:
            _flush(crew, queue)


@sb.func
def push_series(crew, queue, item, step, count):
    """Push `item`, `item + step` and so on."""
    if count == 1:
        push(crew, queue, item)
    elif count > 1:
        slot = sb.atomic_add(crew.counts, queue, count)
        for k in range(count):
            crew.items[queue, slot + k] = ~(item + k * step)


@sb.func
def item_at(crew, queue, position):
    return ~crew.items[queue, position]


@sb.func
def length(crew, queue):
    """How much this round has pushed. A sync must lie between this and any push."""
    return sb.i64(crew.counts[queue])


@sb.func
def _flush(crew, queue):
    held = crew.batches[queue, _BATCH]
    if held:
        slot = sb.atomic_add(crew.counts, queue, held)
        for k in range(held):
            crew.items[queue, slot + k] = crew.batches[queue, k]
        crew.batches[queue, _BATCH] = 0


@sb.func
def _flush_all(crew):
    if crew.batches is not None:
        for queue in range(len(crew.items)):
            _flush(crew, queue)


@sb.func
def sync(crew):
    _flush_all(crew)
    if crew.wide:
        sb.grid_sync()
    elif not is_alone(crew):
        sb.barrier()


@sb.func
def sync_least(crew, value):
    """Sync, and give the least of the crew's values."""
    if crew.wide:
        _flush_all(crew)
        return sb.grid_reduce(value, "min")
    sync(crew)
    return value if is_alone(crew) else sb.group_reduce(value, "min")


@sb.func
def crew_for(turn, work, counts, wide: sb.Const):
    """Begin a round, which must sync at least once."""
    if sb.global_id() == 0:
        for queue in sb.unroll(range(MOST_QUEUES)):
            counts[(turn + 1) & COUNTER_SETS - 1, queue] = 0
    batches = sb.shared((MOST_QUEUES, _BATCH + 1), sb.i64) if wide and sb.group_size() == 1 else None
    return Crew(wide, turn, work.items, counts[turn & COUNTER_SETS - 1], batches, work.team_bits)


@sb.func
def run_rounds(begin, step, given, work):
    """`state = begin(crew, *given)`, then `state = step(crew, state, *given)` until `state[0]` is 0.

    A state is a tuple of i64 that starts with the size of the next round's work.
    """
    state = begin(crew_for(0, work, work.counts, True), *given)
    turn = sb.i64(1)
    while state[0] > 0:
        if state[0] > work.narrow:
            state = step(crew_for(turn, work, work.counts, True), state, *given)
            turn += 1
        else:
            sb.grid_sync()
            if sb.group_id() == 0:
                _run_narrow_rounds(step, given, work, turn, state)
            sb.grid_sync()
            turn = work.mailbox[0]
            state = tuple(work.mailbox[1 + k] for k in range(len(state)))
    sb.grid_sync()
    _wipe(work)


@sb.func
def _run_narrow_rounds(step, given, work, turn, state):
    counts = sb.shared((COUNTER_SETS, MOST_QUEUES), sb.i32)
    while 0 < state[0] <= work.narrow:
        state = step(crew_for(turn, work, counts, False), state, *given)
        turn += 1
    if sb.local_id() == 0:
        for k, word in enumerate((turn, *state)):
            work.mailbox[k] = word
        _clear_counts(work)


@sb.func
def _clear_counts(work):
    for number in range(COUNTER_SETS):
        for queue in range(MOST_QUEUES):
            work.counts[number, queue] = 0


@sb.func
def _wipe(work):
    """Leave no trace of the schedule, so that a launch as a whole is free of order dependence."""
    for queue in range(len(work.items)):
        for position in range(*share(work.items.shape[1])):
            if work.items[queue, position] == 0:
                break
            work.items[queue, position] = 0
    if sb.global_id() == 0:
        _clear_counts(work)
        for k in range(len(work.mailbox)):
            work.mailbox[k] = 0

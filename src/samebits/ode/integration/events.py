"""Find where the event functions cross zero within a step, as traced NumPy code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samebits.ode.integration.sensitivity import frozen, root_that_moves
from samebits.ode.methods.method import Fields, chosen, store_at
from samebits.tracing import cond, loop, while_loop

_RESOLUTION = 2.0**-52  # of a root, relative to the larger end of its step
_TURNS_TO_HALVE = 3


class Triggers(NamedTuple):
    """For each function: the sign of the crossings that count, or 0, and how many of them end the solve."""

    directions: tuple[Any, ...]
    limits: tuple[Any, ...]

    @property
    def may_stop(self) -> bool:
        return any(limit < np.inf for limit in self.limits)


class Watch(NamedTuple):
    """Each has an element for each function."""

    values: Any  # at the last step's end; NaN while one rests at a zero that has been counted
    counts: Any
    logged: Any  # how many rows of the log are in use


class Log(NamedTuple):
    """The axes are the occurrence, the function, the system if there are several, and then a field's."""

    times: Any
    states: Fields


class Crossing(NamedTuple):
    """What a step's events come to. `t` and `y` are where the step really ends."""

    watch: Watch
    log: Log
    t: Any
    y: Fields
    is_terminal: Any


class Events(NamedTuple):
    functions: Callable[[Any, Fields], Any]  # gives all their values
    triggers: Triggers
    system: tuple[Any, ...]

    def crossed(
        self, last: Crossing, start: Any, is_accepted: Any, state_at: Callable[[Any], Fields]
    ) -> tuple[Crossing, Any]:
        """Look at the step from `start` to `last.t`. Also says whether a function is NaN at its end."""
        old, directions = last.watch.values, np.stack(self.triggers.directions)
        new = cond(is_accepted, lambda: self.functions(last.t, last.y), lambda: old)
        rises, falls = (old <= 0) & (new >= 0), (old >= 0) & (new <= 0)
        fires = is_accepted & ((rises & (directions >= 0)) | (falls & (directions <= 0)))
        rests = (fires | np.isnan(old)) & (new == 0)
        last = last._replace(watch=last.watch._replace(values=frozen(np.where(rests, np.nan, new))))

        def roots() -> Any:
            def find(number: Any, found: Any) -> Any:
                def value_at(t: Any) -> Any:
                    return self.functions(t, state_at(t))[number]

                before = np.where(fires[number], old[number], 0.0)  # or else nothing is searched
                found[number] = frozen(root_between(value_at, start, last.t, before, new[number]))
                return found

            return loop(len(old), find, np.zeros_like(old))

        found = cond(fires.any(), lambda: self._logged(last, start, fires, roots(), state_at), lambda: last)
        return found, is_accepted & np.isnan(new).any() & ~found.is_terminal

    def _logged(
        self, last: Crossing, start: Any, fires: Any, roots: Any, state_at: Callable[[Any], Fields]
    ) -> Crossing:
        """Of the roots, those up to the first that ends the solve."""
        watch, order = last.watch, np.where(last.t < start, -roots, roots)
        ends = fires & (watch.counts + 1 >= np.stack(self.triggers.limits))
        counted = fires & (order <= np.where(ends, order, np.inf).min())

        def record(number: Any, log: Log, end: Fields) -> tuple[Log, Fields]:
            t = root_that_moves(lambda t: self.functions(t, state_at(t))[number], roots[number])
            found = t, *state_at(t)
            times, *states = arrays = tuple(array.copy() for array in (log.times, *log.states))
            store_at(arrays, watch.logged[number], (number, *self.system), found)
            return Log(times, tuple(states)), chosen(ends[number], found, end)

        def turn(number: Any, now: tuple[Log, Fields]) -> Any:
            return cond(counted[number], lambda: record(number, *now), lambda: now)

        log, (t, *y) = loop(len(roots), turn, (last.log, (last.t, *last.y)))
        watch = watch._replace(counts=watch.counts + counted, logged=watch.logged + counted)
        return Crossing(watch, log, t, tuple(y), ends.any())


class _Bracket(NamedTuple):
    """The function has its first sign at `near`, and no longer at `far`."""

    near: Any
    far: Any
    at_near: Any
    at_far: Any
    side: Any  # which end moved last: -1 or 1
    width: Any  # when it had last been halved
    turns: Any  # since then


def root_between(value_at: Callable[[Any], Any], start: Any, end: Any, at_start: Any, at_end: Any) -> Any:
    """The Illinois method, with a bisection whenever it is slow.

    It gives a time at which the sign has changed, so a solve that starts there does not find that root again.
    """
    least = _RESOLUTION * np.maximum(abs(start), abs(end)) + 5e-324
    sign = np.sign(at_start)

    def is_open(now: _Bracket) -> Any:
        return (sign != 0) & (now.at_far != 0) & (abs(now.far - now.near) > 2 * least)

    def narrow(now: _Bracket) -> _Bracket:
        width, share = abs(now.far - now.near), now.at_near / (now.at_near - now.at_far)
        share = np.where((share >= 0) & (share <= 1) & (now.turns < _TURNS_TO_HALVE), share, 0.5)
        distance = np.minimum(np.maximum(share * width, least), width - least)
        t = now.near + np.where(end < start, -distance, distance)
        value = value_at(t)
        is_near = value * sign > 0
        near, far = np.where(is_near, t, now.near), np.where(is_near, now.far, t)
        at_near = np.where(is_near, value, np.where(now.side > 0, now.at_near / 2, now.at_near))
        at_far = np.where(is_near, np.where(now.side < 0, now.at_far / 2, now.at_far), value)
        is_halved = 2 * abs(far - near) <= now.width
        progress = np.where(is_halved, abs(far - near), now.width), np.where(is_halved, 0, now.turns + 1)
        return _Bracket(near, far, at_near, at_far, np.where(is_near, -1, 1), *progress)

    first = _Bracket(start, end, at_start, at_end, np.int64(0), abs(end - start), np.int64(0))
    return np.where(sign == 0, start, while_loop(is_open, narrow, first).far)

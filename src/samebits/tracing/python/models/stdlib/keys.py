"""Keys of dicts and sets that only a run can tell.

A look-up is a branch over the keys that are there. A store goes to the dict's log, and is made after the run.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from samebits.errors import LaunchError
from samebits.tracing.core.state import Known, current
from samebits.tracing.core.tracer import lift
from samebits.tracing.python.flow.numbers import is_number
from samebits.tracing.python.flow.patterns import Split
from samebits.tracing.python.models.calls import call, first_of
from samebits.tracing.python.models.stdlib import lists
from samebits.tracing.python.state.values import Deferred, holds_traced, is_choice, is_plain
from samebits.tracing.rules.checks import require

_MOST_KEYS = 256
_GONE = "this key has left the dict since it was looked up", "store before you delete"


def _nodes_of(key: Any) -> list[Any]:
    """None of a key that Python is to hash, or to refuse."""
    if not holds_traced(key) or not _is_hashable(key):
        return []
    given = (lift(value).node for value in Split(key).values if not is_plain(value))
    return [node for node in given if current().when_known(node) is Known.AT_RUN_TIME]


def _is_hashable(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_hashable, key))
    return is_plain(key) or is_number(key) or is_choice(key) or (type(key) is Deferred and key.kind is str)


def matches(container: Any, key: Any) -> list[tuple[Any, Any]] | None:
    """Each of the container's keys, with whether it is this one. None if Python is to search."""
    if not (nodes := _nodes_of(key)) or not lists.is_left_to_the_run(nodes):
        return None
    keys = list(current().heap.fill(container))
    if len(keys) > _MOST_KEYS or not all(is_plain(each) or is_choice(each) for each in keys):
        return None
    current().hints.is_bold = True
    return [(each, found) for each in keys if (found := _is_equal(key, each)) is not False]


def _is_equal(key: Any, known: Any) -> Any:
    """As a dict finds it, which compares numbers by their exact values."""
    if type(key) is tuple:
        is_alike = type(known) is tuple and len(known) == len(key)
        return is_alike and _joined(operator.and_, map(_is_equal, key, known), True)
    if is_number(key) != is_number(known) or (type(key) is Deferred and not is_choice(known)):
        return False
    if is_number(key):
        key, known = (call(each.item) if hasattr(each, "item") else each for each in (key, known))
    return call(operator.truth, call(operator.eq, key, known))


def _joined(combine: Callable[..., Any], flags: Iterable[Any], start: bool) -> Any:
    return functools.reduce(functools.partial(call, combine), flags, start)


def is_among(found: list[tuple[Any, Any]]) -> Any:
    return _joined(operator.or_, (flag for _, flag in found), False)


def chosen(found: list[tuple[Any, Any]], then: Callable[[Any], Any], otherwise: Callable[[], Any]) -> Any:
    """`then` takes the known key."""
    return first_of([(flag, functools.partial(then, key)) for key, flag in found], otherwise)


def note_present(mapping: dict[Any, Any], key: Any) -> None:
    """So the store of `d[key] += 1` adds no entry."""
    current().made_once[id(mapping), id(key)] = mapping, key


def store(mapping: dict[Any, Any], key: Any, value: Any) -> bool:
    """False if Python is to do it."""
    trace, heap = current(), current().heap
    if (id(mapping), id(key)) in trace.made_once and (found := matches(mapping, key)):
        require(is_among(found), *_GONE, kind=LaunchError)
        *others, (last, _) = found
        put = functools.partial(heap.set_entry, mapping, value=value)
        chosen(others, put, functools.partial(put, last))
        return True
    nodes = _nodes_of(key)
    culprits = frozenset().union(*map(trace.culprits_of, nodes))
    changes_between_calls = any(isinstance(each, str) for each in culprits)
    if not heap.log_in(mapping) and not (
        nodes and (changes_between_calls or lists.is_left_to_the_run(nodes))
    ):
        return False
    if not _is_hashable(key):
        return False
    log = heap.log_of(mapping)
    log.store(key, value)
    log.culprits |= culprits
    trace.hints.is_bold = True
    return True

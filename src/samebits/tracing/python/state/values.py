"""What the interpreter's values can be, besides tracers and Python's own objects."""

from __future__ import annotations

import datetime
import enum
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from samebits.errors import LaunchError
from samebits.introspection.origins import is_built_in
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.refusals import MismatchError
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import WEAK, ArrayLike, Tracer

CONTAINERS = list, dict, set, deque  # the mutable ones
ANY: Any = object()  # what a path brings to a join if it does not matter
UNSET: Any = object()  # after a run, the value of an entry that its path did not store

_PLAIN = frozenset(
    {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range}
    | {datetime.date, datetime.timedelta}
)


class Deferred:
    """`function(*args, **keywords)`, worked out after each run, when the traced values have real ones."""

    __slots__ = ("args", "function", "keywords", "kind", "scope")

    def __init__(self, kind: type, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
        self.kind, self.function, self.args, self.keywords = kind, function, args, keywords
        self.scope = current().scope

    def __repr__(self) -> str:
        return f"<a {self.kind.__name__} made of traced values>"


class Contents(NamedTuple):
    """A list's items: the known ones, and then those of a table, if it has one."""

    known: tuple[Any, ...]
    table: Any


class Unjoinable:
    """What a variable holds if its paths disagree. That is an error only if it is read.

    If some paths left it unset, or with a mere placeholder, `partial` has their flag and the others' value.
    Reading it is then an error only in a run that took one of those.
    """

    def __init__(self, error: MismatchError, partial: tuple[Node, Any] | None = None) -> None:
        self.error, self.partial = error, partial

    def read(self) -> Any:
        if self.partial is None:
            raise self.error.on_reading()
        trace, (is_unset, value) = current(), self.partial
        trace.step()
        why = f"{self.error.why}, and this run reads it before it has its real value"
        trace.b.check(is_unset, trace.b.op("not", is_unset), Complaint(LaunchError, why, self.error.fix))
        return value


def none_or(is_none: Any, value: Any) -> Any:
    return None if is_none else value


def is_optional(value: object) -> bool:
    """Whether it is None on some paths: see `optionals.py`."""
    return type(value) is Deferred and value.function is none_or


def is_list_as_tuple(value: object) -> bool:
    """Whether it is a tuple whose length only a run can tell. Its one argument is a list with its items."""
    return type(value) is Deferred and value.function is tuple


def as_sequence(value: Any) -> Any:
    """For a use that takes a list as it would a tuple."""
    return value.args[0] if is_list_as_tuple(value) else value


def may_be_none(optional: Deferred) -> MismatchError:
    error = MismatchError("a value here", "is None on some paths", "test it with `is None` first")
    return error.blaming(current().culprits_of(optional.args[0].node))


def is_choice(value: object) -> bool:
    """Whether it is a string or a member of an enum, or one of several such that a run chooses from."""
    if type(value) is Deferred:
        return value.function == current().choices.get
    return type(value) is str or (isinstance(value, enum.Enum) and type(value).__eq__ is object.__eq__)


def number_of_choice(value: Any) -> Any:
    if type(value) is Deferred:
        return value.args[0]
    choices = current().choices
    number = next((number for number, known in choices.items() if known == value), len(choices))
    choices[number] = value
    return number


def is_plain(value: object) -> bool:
    """Whether an equal value would serve as well."""
    kind = type(value)
    if kind in _PLAIN:
        return True
    if isinstance(value, tuple | frozenset):
        return kind in (tuple, frozenset) and all(map(is_plain, value))
    if kind is datetime.datetime:  # a time zone can run Python
        return value.tzinfo is None  # type: ignore[attr-defined]
    if isinstance(value, slice):
        return is_plain((value.start, value.stop, value.step))
    return isinstance(value, np.dtype) or (isinstance(value, np.generic) and kind is not np.void)


def type_of(value: Any) -> type:
    """The type that the value would have without tracing."""
    if isinstance(value, ArrayLike):
        return value.python_type if type(value) is Tracer else np.ndarray
    if type(value) is not Deferred:
        return type(value)
    if value.function is none_or:
        raise may_be_none(value)
    return value.kind


def built_in_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if is_built_in(base))


def items_of(container: Any) -> list[Any]:
    """All that a tuple or container holds, with a dict's keys and values in turn. No user's method runs."""
    base = built_in_base(type(container))
    if isinstance(container, dict):
        return list(chain.from_iterable(base.items(container)))  # in one step, which no thread can disturb
    return list(base.__iter__(container))


def refill(container: Any, items: list[Any]) -> None:
    """The inverse of `items_of`."""
    base = built_in_base(type(container))
    base.clear(container)
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            if value is not UNSET:
                base.__setitem__(container, key, value)
    else:
        (base.update if isinstance(container, set) else base.extend)(container, items)


def as_entry(value: Any) -> Any:
    """For `refill` or `put_if_set`, after the run."""
    if type(value) is not Unjoinable or not value.partial:
        return value
    return Deferred(object, _unset_or, Tracer(value.partial[0], WEAK), value.partial[1])


def _unset_or(is_unset: Any, value: Any) -> Any:
    return UNSET if is_unset else value


def put_if_set(mapping: dict[Any, Any], key: Any, value: Any) -> None:
    if value is not UNSET:
        built_in_base(type(mapping)).__setitem__(mapping, key, value)


def extend(container: Any, records: list[Any]) -> None:
    """Give a list or a deque the items of its log, or a dict the pairs."""
    base = built_in_base(type(container))
    if isinstance(container, dict):
        for key, value in records:
            base.__setitem__(container, key, value)
    else:
        base.extend(container, records)


def with_items(container: Any, items: list[Any]) -> Any:
    """A tuple or container like this one, which holds those instead."""
    if isinstance(container, tuple):
        return tuple.__new__(type(container), items)
    made = built_in_base(type(container)).__new__(type(container))
    if isinstance(container, deque):
        deque.__init__(made, (), container.maxlen)
    elif isinstance(container, defaultdict):
        made.default_factory = container.default_factory
    refill(made, items)
    return made


def holds_traced(value: Any, met: set[int] | None = None) -> bool:
    """Whether anything in nested tuples and containers is not known until the function runs."""
    if not isinstance(value, (tuple, *CONTAINERS)):
        return isinstance(value, ArrayLike | Deferred)
    met = set() if met is None else met
    if id(value) in met:
        return False
    met.add(id(value))
    return any(holds_traced(item, met) for item in items_of(value))

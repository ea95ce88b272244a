"""Calls in traced code. Each callable has a model, or is of a type that says how it is called."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from samebits.introspection import trees
from samebits.introspection.guards import MISSING
from samebits.introspection.origins import module_of
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import WEAK, Tracer
from samebits.tracing.python import followed
from samebits.tracing.python.state import optionals
from samebits.tracing.python.state.values import CONTAINERS, Deferred, as_sequence, is_optional, items_of

Model = Callable[..., Any]
_Model = TypeVar("_Model", bound=Model)

_MODELS: dict[int, tuple[Model, Any]] = {}  # by id, since a callable need not be hashable
_CALLERS: dict[type, Model] = {}
NAMED_MODELS: dict[str, Model] = {}

# Of a value that may be None, these ask what it is, and give the answer for this run.
_ASKING = {
    *map(
        id, (operator.is_, operator.is_not, operator.__eq__, operator.__ne__, operator.truth, operator.not_)
    ),
    *map(id, (bool, isinstance, str, repr, format, followed.is_same_item, followed.is_found)),
}
# These only keep such a value or pass it on, if it comes after so many arguments.
_KEEPING = {
    **dict.fromkeys(map(id, (print, operator.call, functools.partial, functools.partial.__call__)), 0),
    **dict.fromkeys(map(id, (list.append, deque.append, next, type.__call__)), 1),
    **dict.fromkeys(map(id, (operator.setitem, getattr, setattr, object.__setattr__)), 2),
}
# These take a list as they would a tuple.
_READING = set(map(id, (len, iter, list, sum, min, max, sorted, any, all, map, zip, enumerate, reversed)))


def model(*functions: Any) -> Callable[[_Model], _Model]:
    """What traced code gets for calling these. It takes the interpreter's values as they are."""

    def register(implementation: _Model) -> _Model:
        _MODELS.update({id(function): (implementation, function) for function in functions})
        return implementation

    return register


def model_each(implementation: Model, *functions: Any) -> None:
    """The implementation takes the function first."""
    for function in functions:
        model(function)(functools.partial(implementation, function))


def model_named(*names: str) -> Callable[[_Model], _Model]:
    """As `model_each`, for Python functions of modules that need not be imported."""

    def register(implementation: _Model) -> _Model:
        NAMED_MODELS.update(dict.fromkeys(names, implementation))
        return implementation

    return register


def caller(*kinds: type) -> Callable[[_Model], _Model]:
    """How callables of these types are called. It takes the callable first. `object` is for all others."""

    def register(implementation: _Model) -> _Model:
        _CALLERS.update(dict.fromkeys(kinds, implementation))
        return implementation

    return register


def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    if found := _MODELS.get(id(function)):
        if Deferred in map(type, args):
            if any(map(is_optional, args)):
                if id(function) in _ASKING:
                    return _asked(function, args)
                args = _with_present(function, args)
            if id(function) in _READING and (len(args) == 1 or function in (map, zip)):
                args = tuple(map(as_sequence, args))
        if type(function) is FunctionType:  # functions of C are always known by their identity
            current().heap.fixed(function)
        return found[0](*args, **keywords)
    return (_CALLERS.get(type(function)) or _CALLERS[object])(function, *args, **keywords)


def _asked(function: Any, args: Sequence[Any]) -> Any:
    """Call it once with None, and once with the value."""
    at = next(at for at, each in enumerate(args) if is_optional(each))
    is_none, value = optionals.parts_of(args[at])
    before, after = args[:at], args[at + 1 :]
    if function in (operator.is_, operator.is_not) and any(each is None for each in args):
        return Tracer(is_none if function is operator.is_ else current().b.op("not", is_none), WEAK)
    return either(
        Tracer(is_none, WEAK),
        lambda: call(function, *before, None, *after),
        lambda: call(function, *before, value, *after),
    )


def _with_present(function: Any, args: Sequence[Any]) -> tuple[Any, ...]:
    count = _KEEPING.get(id(function), len(args))
    takes_none = not (function in (getattr, setattr, len, iter) or module_of(function) == "_operator")
    return *(optionals.present(each, takes_none=takes_none) for each in args[:count]), *args[count:]


caller(Deferred)(
    lambda function, /, *args, **keywords: (
        call(optionals.present(function, takes_none=False), *args, **keywords)
        if is_optional(function)
        else _CALLERS[object](function, *args, **keywords)
    )
)


class _Own(NamedTuple):
    """A function that takes the interpreter's values as they are."""

    function: Callable[[], Any]


caller(_Own)(lambda own: own.function())


def either(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """A branch of samebits' own, whose condition may be traced."""
    if type(condition) is bool:
        return then() if condition else otherwise()
    return call(followed.either, condition, _Own(then), _Own(otherwise))


def first_of(cases: Sequence[tuple[Any, Callable[[], Any]]], otherwise: Callable[[], Any]) -> Any:
    """As `either`, for a chain of `if` and `elif`. It halves the chain, so that long ones nest shallowly."""
    if len(cases) <= 1:
        return either(*cases[0], otherwise) if cases else otherwise()
    early, late = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    is_early = functools.reduce(functools.partial(call, operator.or_), (holds for holds, _ in early))
    return either(is_early, lambda: first_of(early[:-1], early[-1][1]), lambda: first_of(late, otherwise))


def follow(function: Any) -> Callable[..., Any]:
    """The user's function, for samebits' own code to call with containers that it has just made."""

    def following(*args: Any, **keywords: Any) -> Any:
        for container in containers_in((args, keywords)):
            current().heap.born(container)
        result = call(function, *args, **keywords)
        containers_in(result)
        return result

    return following


def containers_in(value: Any) -> list[Any]:
    """Nested containers and dataclasses, all filled, so that samebits' own code can read them."""
    heap = current().heap

    def is_container(item: Any) -> bool:
        return isinstance(item, (tuple, *CONTAINERS)) or (trees.is_dataclass(item) and not heap.outer(item))

    def inner(item: Any) -> Iterable[Any]:
        if isinstance(item, (tuple, *CONTAINERS)):
            return filter(is_container, items_of(heap.fill(item)))
        return (
            [vars(item)]
            if hasattr(item, "__dict__")
            else filter(is_container, trees.fields_of(item).values())
        )

    return trees.reachable(value, inner) if is_container(value) else []


def opened(value: Any) -> Any:
    """For `trees.flatten`: a container with its contents, or a dataclass with the fields that it has now."""
    heap = current().heap
    if not trees.is_dataclass(value) or not heap.outer(value):
        return heap.fill(value)
    if hasattr(value, "__dict__"):
        fields = dict(heap.fill(call(vars, value)))
    else:
        fields = {name: call(getattr, value, name, MISSING) for name in value.__dataclass_fields__}
    return trees.assemble(type(value), tuple(fields), list(fields.values()))

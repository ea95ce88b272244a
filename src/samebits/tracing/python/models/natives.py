"""Hand the interpreter's values to code that runs natively: a rule, or a function of C that is known."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterator, MappingView
from types import FunctionType, GenericAlias, UnionType
from typing import Any

import numpy as np

from samebits.errors import Error
from samebits.interchange import is_labelled
from samebits.introspection.guards import MISSING
from samebits.introspection.origins import is_built_in, is_of_compiled_library, is_ours, package_of
from samebits.ir.types import BOOL
from samebits.runtime.array import is_array
from samebits.tape.ir.symbolic import UndecidedError, is_static
from samebits.tracing.arguments import form_of
from samebits.tracing.core.refusals import Raised, refusal, reworded
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import ArrayLike, Tracer, lift, python_int, unknown
from samebits.tracing.python.flow import patterns
from samebits.tracing.python.flow.counting import Counted, TracedRange
from samebits.tracing.python.flow.numbers import require_attained
from samebits.tracing.python.models import empty_lists, unions
from samebits.tracing.python.models.calls import call, caller, follow
from samebits.tracing.python.state import optionals
from samebits.tracing.python.state.values import (
    CONTAINERS,
    Deferred,
    holds_traced,
    is_list_as_tuple,
    is_optional,
    is_plain,
    items_of,
    with_items,
)

_KEY = (
    "Python cannot take traced data as a key here, since its value is not known until the function runs",
    "index an array or a list by it, or use np.unique, np.isin or np.bincount",
)
_LENGTH = (
    "this needs a fixed length, but the one that it is given depends on traced data",
    "use a `for` loop or NumPy's functions, or keep the length fixed and mask the rest with np.where",
)

# What native code may ask of an object, by the special method that answers.
_QUESTIONS: dict[str, Callable[..., Any]] = {
    **{f"__{each.__name__}__": each for each in (len, iter, bool, int, float, hash, repr, str, format)},
    **{f"__{name}__": getattr(operator, name) for name in "getitem contains index eq ne lt le gt ge".split()},
}


def run(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a function of C on values that are fit for it."""
    try:
        return function(*args, **keywords)
    except UndecidedError as error:
        raise unknown(current().b.integer(error.value), _LENGTH) from None
    except (Error, RecursionError):
        raise
    except Exception as error:
        is_about_tracers = isinstance(error, TypeError) and holds_traced((args, keywords))
        if is_about_tracers or _left_the_interpreter(error):
            raise
        raise Raised(error) from None


def _left_the_interpreter(error: Exception) -> bool:
    """As from a callback. Python's own errors leave it as `Raised`, so this one is a refusal."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code is not call.__code__:
        traceback = traceback.tb_next
    return traceback is not None


def pure(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a function of C that changes nothing, and whose result is the same on every machine."""
    return current().heap.born(run(function, *expose(args), **_exposed_keywords(keywords)))


def ours(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a rule, or another part of tracing."""
    given = (*args, *keywords.values())
    is_cast = function is operator.setitem or any(isinstance(each, type | np.dtype) for each in given)
    keywords = {name: stacked(value, is_cast) for name, value in keywords.items()}

    def exposed(*args: Any, **keywords: Any) -> Any:
        return as_numpy(function, *expose(args), **_exposed_keywords(keywords))

    resolved = functools.partial(unions.resolved, exposed, keywords=keywords, is_cast=is_cast)
    return empty_lists.call(resolved, stacked(args, is_cast))


def stacked(value: Any, is_cast: bool = False, depth: int = 3) -> Any:
    """NumPy takes a list that ends in a log as an array, and a deque as a list."""
    heap, value = current().heap, optionals.present(value)
    if not isinstance(value, dict) and (log := heap.log_in(value)):
        current().step()
        known = stacked(items_of(heap.fill_known(value)), is_cast)
        first = [unions.resolved(_array_of, (known,), {}, is_cast)] if known else []
        parts = [*first, *as_numpy(log.runs)]
        if type(parts[-1]) is not Tracer:
            raise patterns.unlike()
        made = as_numpy(np.concatenate, parts)
        if not is_cast:
            always = current().b.constant(True, BOOL)
            require_attained(made.type, [*((each.type, always) for each in first), *log.types()])
            empty_lists.note(made)
        return made
    if type(value) is deque:
        return items_of(heap.fill(value))
    if type(value) not in (tuple, list) or not depth:
        return value
    items = [stacked(item, is_cast, depth - 1) for item in heap.fill_known(value)]
    return value if all(map(operator.is_, items, value)) else type(value)(items)


def _array_of(items: list[Any]) -> Any:
    return as_numpy(lift, expose(items))


def as_numpy(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Rules raise a `ValueError` or an `IndexError` only where NumPy does, so those may be caught."""
    try:
        return current().heap.born(_with_python_ints(function(*args, **keywords)))
    except UndecidedError as error:
        raise unknown(current().b.integer(error.value), _LENGTH) from None
    except Error:
        raise
    except (ValueError, IndexError) as error:
        if _left_the_interpreter(error):
            raise
        raise Raised(error, reworded(error)) from None


def _with_python_ints(value: Any) -> Any:
    """A shape, or one of its extents, as traced code sees it."""
    if type(value) is tuple and not is_static(value):
        return tuple(map(python_int, value))
    return python_int(value)


def _exposed_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: expose(value) for name, value in keywords.items()}


def expose(value: Any, around: tuple[int, ...] = ()) -> Any:
    """The value, with a `Proxy` for each object in it that native code could not use without running Python.

    A container is copied only if it holds one. `around` has the ids of those that it is in.
    """
    if isinstance(value, ArrayLike | np.ufunc | Proxy) or is_plain(value) or id(value) in around:
        return value
    if isinstance(value, type):
        return value if is_built_in(value) else _exposed_class(value)
    kind, heap = type(value), current().heap
    if is_optional(value):
        return expose(optionals.present(value), around)
    if kind is Deferred:
        raise not_known(value)
    if kind is TracedRange:
        return range(*expose((value.start, value.stop, value.step)))
    if isinstance(value, (tuple, *CONTAINERS, int, float, str)) and not _answers_in_python(kind):
        return value if isinstance(value, int | float | str) else _exposed_items(value, (*around, id(value)))
    if kind is slice:
        return slice(*expose((value.start, value.stop, value.step)))
    if is_annotation(value):
        return heap.fixed(value)
    if is_array(value):
        form_of(value, "a captured array")  # says why it is no tracer
    if heap.outer(value) is None:
        if is_built_in(kind) and isinstance(value, MappingView):
            return expose(list(value))  # type: ignore[call-overload]
        if kind is Counted or (is_built_in(kind) and isinstance(value, Iterator)):
            heap.changing(value)
            return map(expose, value)
        if is_of_compiled_library(kind) or (
            is_ours(value if kind is FunctionType else kind) and not _is_generator(value)
        ):
            return value
    return _proxy_class(kind.__name__, tuple(name for name in Proxy.METHODS if _has(kind, name)))(value)


def _exposed_class(kind: type) -> type:
    """NumPy takes a class for the dtype that it names, and reads that for itself."""
    for name in ("__numpy_dtype__", "dtype"):
        found = current().heap.lookup(kind, name)
        if isinstance(found, np.dtype | type | str) and found is not getattr(kind, name, None):
            raise refusal(
                f"`{kind.__name__}.{name}` was just assigned", f"pass `{kind.__name__}.{name}` itself"
            )
    return kind


def is_annotation(value: Any) -> bool:
    return type(value) in (GenericAlias, UnionType) or package_of(type(value)) == "typing"


def _is_generator(value: Any) -> bool:
    return hasattr(type(value), "gi_frame")


def _has(kind: type, name: str) -> bool:
    return any(name in vars(base) for base in kind.__mro__)


def _exposed_items(container: Any, around: tuple[int, ...]) -> Any:
    heap = current().heap
    container = heap.in_order(container) if isinstance(container, set) else heap.fill(container)
    items = items_of(container)
    exposed = [expose(item, around) for item in items]
    return container if all(map(operator.is_, items, exposed)) else with_items(container, exposed)


def _answers_in_python(kind: type) -> bool:
    """Whether the user has given a subclass of Python's own data another way to be read."""
    return not is_built_in(kind) and any(
        type(member := vars(base).get(name)) is FunctionType
        and package_of(member) not in ("enum", "collections", "samebits")
        for base in kind.__mro__
        for name in (*_QUESTIONS, "__missing__")
    )


def not_known(text: Deferred) -> Error:
    if is_labelled(text.kind):
        return refusal(f"this cannot take a `{text.kind.__name__}` of traced values", "pass its `.values`")
    if is_list_as_tuple(text):
        why = "this needs each item of a tuple, but only a run can tell how many that has"
        return refusal(why, "make it an array with np.array, or take its items by an index or a loop")
    why = f"Python needs this {text.kind.__name__} here, but it is not known until the function runs"
    return refusal(why, "only join it to other text, print it, store it or return it")


class Proxy:
    """Passes whatever native code asks of an object back to the interpreter."""

    METHODS = (*_QUESTIONS, "__call__", "__next__")

    def __init__(self, target: Any) -> None:
        self.__target = target

    def __getattr__(self, name: str) -> Any:
        found = MISSING if name.startswith("__") else call(getattr, self.__target, name, MISSING)
        if found is MISSING:
            raise AttributeError(name)
        return expose(found)

    @staticmethod
    def unwrapped(value: Any) -> Any:
        return value.__target if isinstance(value, Proxy) else value


def _asking(question: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: expose(call(question, *map(Proxy.unwrapped, args)))


def _call(proxy: Proxy, /, *args: Any, **keywords: Any) -> Any:
    function, *given = map(Proxy.unwrapped, (proxy, *args))
    return follow(function)(*given, **{name: Proxy.unwrapped(each) for name, each in keywords.items()})


def _next(proxy: Proxy) -> Any:
    if (item := call(next, Proxy.unwrapped(proxy), MISSING)) is MISSING:
        raise StopIteration
    return expose(item)


@functools.cache
def _proxy_class(name: str, methods: tuple[str, ...]) -> type:
    """It has the name of the object's class for messages, and only its special methods for `isinstance`."""
    every = {name: _asking(question) for name, question in _QUESTIONS.items()} | {
        "__call__": _call,
        "__next__": _next,
    }
    made = type(name, (Proxy,), {method: every[method] for method in methods})
    caller(made)(_call)
    return made


def hashable(key: Any) -> Any:
    """A key for a dict or a set of Python's, which runs `__hash__` natively. So that is followed first."""
    if is_plain(key):
        current().heap.identities.require_nans(key)
        return key
    if isinstance(key, ArrayLike):
        if key.ndim:
            raise Raised(TypeError("unhashable type: 'numpy.ndarray'"))
        return key.concrete(_KEY)
    if type(key) is Deferred:
        raise not_known(key)
    if type(key) is tuple:
        return tuple(map(hashable, key))
    if isinstance(key, tuple):
        for item in items_of(key):
            hashable(item)
    if type(current().heap.lookup(type(key), "__hash__")) is FunctionType:
        if hash(call(hash, key)) != hash(hash(key)):
            why = f"this `{type(key).__name__}` is used as a key after its hash changed"
            raise refusal(why, "use its fields as the key")
    return key

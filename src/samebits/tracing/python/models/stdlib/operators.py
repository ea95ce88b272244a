"""Python's operators, and the built-in functions that go to a special method."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.introspection.guards import MISSING
from samebits.introspection.keys import constant_key
from samebits.ir.types import BOOL
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Constant
from samebits.tape.ir.symbolic import larger
from samebits.tracing.core import extents
from samebits.tracing.core.refusals import MismatchError, Raised, UnknownValueError, unsupported
from samebits.tracing.core.state import Known, current
from samebits.tracing.core.tracer import ARRAY, WEAK, ArrayLike, Tracer, lift, python_int, unknown
from samebits.tracing.python import followed
from samebits.tracing.python.flow import counting
from samebits.tracing.python.flow.counting import TracedRange
from samebits.tracing.python.flow.numbers import is_number
from samebits.tracing.python.models import natives, unions
from samebits.tracing.python.models.calls import call, model
from samebits.tracing.python.models.foreign import labelled, libraries, structured
from samebits.tracing.python.models.stdlib import attributes, iteration, numbers
from samebits.tracing.python.state.labels import traced
from samebits.tracing.python.state.values import (
    CONTAINERS,
    Deferred,
    as_sequence,
    holds_traced,
    is_choice,
    is_list_as_tuple,
    is_plain,
    number_of_choice,
    type_of,
)
from samebits.tracing.rules.elementwise import is_python_number

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
_DATA = ArrayLike, int, float, complex, np.generic, list, tuple, range, type(None), str
_CACHED_INTS = range(-5, 257)
_IDENTITY = (
    "`is` asks which object a number is, and a traced number is no object until the function returns",
    "compare it with `==`, or use `math.isnan`",
)
_TWO_NANS = Complaint(
    LaunchError,
    "two NaNs meet here, which Python's tuples and lists compare by identity",
    "compare item by item",
)


def _function(name: str) -> Callable[..., Any]:
    return divmod if name == "divmod" else getattr(operator, f"__{name}__")


def _binary(name: str, left: Any, right: Any) -> Any:
    function = _function(name)
    if is_plain(left) and is_plain(right):
        return numbers.on_constants(function, left, right)
    if labelled.takes(f"__{name}__", (left, right)):
        return labelled.operate(function, left, right)
    if unions.are_among((left, right)) and unions.are_operands((left, right)):
        if operands := unions.promoted((left, right), is_operator=True):
            return _binary(name, *operands)
        return unions.over_cases(functools.partial(_binary, name), left, right)
    if isinstance(left, ArrayLike | np.generic) or isinstance(right, ArrayLike | np.generic):
        if (result := _with_array(name, left, right)) is not NotImplemented:
            return result
    if name in _MIRRORED and is_choice(left) and is_choice(right):
        pair = number_of_choice(left), number_of_choice(right)
        if name in ("eq", "ne"):
            return _binary(name, *pair)
        if type_of(left) is type_of(right) is str:
            return _binary(name, *map(_rank_of_string, pair))
    if name in _MIRRORED and type(left) is type(right) is tuple and holds_traced((left, right)):
        answer = call(followed.in_lexical_order, function, left, right)
        return truth(answer) if name in ("eq", "ne") else answer
    reflected = _MIRRORED.get(name) or f"r{name}"
    attempts = [(left, name, right), (right, reflected, left)]
    if type_of(right) is type_of(left) and name not in _MIRRORED:
        del attempts[1]
    elif type_of(right) is not type_of(left) and _overrides(type_of(right), type_of(left), reflected):
        attempts.reverse()
    for owner, special, other in attempts:
        method = MISSING if isinstance(owner, ArrayLike) else attributes.method(owner, f"__{special}__")
        if method is not MISSING and (result := call(method, other)) is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return (left is right) is (name == "eq")
    kinds = f"{type_of(left).__name__!r} and {type_of(right).__name__!r}"
    if isinstance(left, ArrayLike) or isinstance(right, ArrayLike):
        raise unsupported(f"`{name}` of {kinds}")
    raise Raised(TypeError(f"unsupported operand types for `{name}`: {kinds}"))


def _rank_of_string(number: Any) -> Any:
    """A choice's place in the order of the strings so far. One that the trace meets later is a fault."""
    texts = [each if type(each) is str else "" for each in current().choices.values()]
    places = {text: place for place, text in enumerate(sorted(texts))}
    return call(int, call(operator.getitem, lift(np.array([places[text] for text in texts])), number))


def _overrides(kind: type, base: type, name: str) -> bool:
    lookup = current().heap.lookup
    return issubclass(kind, base) and (
        name in _MIRRORED or lookup(kind, f"__{name}__") is not lookup(base, f"__{name}__")
    )


def _with_array(name: str, left: Any, right: Any) -> Any:
    """NotImplemented if the other operand's own method is to answer."""
    function, is_first = _function(name), isinstance(left, ArrayLike | np.generic)
    array, other = (left, right) if is_first else (right, left)
    if type_of(left) is complex and type_of(right) is np.float64:  # a `float`, so `complex` answers first
        right = call(float, right)
    if is_python_number(left) and is_python_number(right):
        return numbers.on_traced(function, left, right)
    is_number = isinstance(array, np.generic) or (type(array) is Tracer and array.kind is not ARRAY)
    if name == "mul" and is_number and array.dtype.kind in "iu" and isinstance(other, list | tuple | str):
        return _binary(name, other, operator.index(array))
    if type_of(left) is str and name == "mod":
        return NotImplemented
    if (
        type(array) is Tracer
        and array.kind is WEAK
        and not isinstance(other, ArrayLike | int | float | complex | np.generic)
    ):
        return NotImplemented
    if isinstance(other, _DATA) and not _answers(other, name, is_first):
        left, right = (lift(each) if isinstance(each, np.generic) else each for each in (left, right))
        return natives.ours(function, left, right)
    if is_first and isinstance(array, ArrayLike) and not _is_deferred_to(other, is_number):
        raise unsupported(
            f"`{name}` of an array and a `{type_of(other).__name__}`", "convert that with np.asarray"
        )
    return NotImplemented


def _answers(other: Any, name: str, is_second: bool) -> bool:
    """Whether it is of a subclass with an operator of its own, which comes first."""
    if isinstance(other, ArrayLike) or is_plain(other):
        return False
    member = current().heap.lookup(type(other), f"__{name}__")
    return (
        _declines_arrays(other)
        if is_second
        else member is not MISSING and not hasattr(member, "__objclass__")
    )


def _declines_arrays(value: Any) -> bool:
    return current().heap.lookup(type_of(value), "__array_ufunc__") is None


def _is_deferred_to(other: Any, by_a_number: bool) -> bool:
    """Whether NumPy would call the object's reflected method, once."""
    lookup, kind = current().heap.lookup, type_of(other)
    if lookup(kind, "__array_ufunc__") is not MISSING:
        return _declines_arrays(other)
    is_sequence = lookup(kind, "__len__") is not MISSING and lookup(kind, "__getitem__") is not MISSING
    return lookup(kind, "__array_priority__") is not MISSING or (by_a_number and not is_sequence)


def _in_place(name: str, left: Any, right: Any) -> Any:
    if labelled.takes(f"__i{name}__", (left, right)) and (type_of(left) is np.ndarray or traced(left)):
        return labelled.update(_function(name), _function(f"i{name}"), left, right)
    if type_of(left) is np.ndarray and isinstance(left, ArrayLike):
        if unions.are_among((right,)):
            left, right = unions.promoted((left, right)) or (left, right)
        return natives.ours(_function(f"i{name}"), left, right)
    is_list_and_array = (
        isinstance(left, list) and type_of(right) is np.ndarray
    )  # NumPy's operator comes first
    if not (is_plain(left) or isinstance(left, ArrayLike) or is_list_and_array):
        method = attributes.method(left, f"__i{name}__")
        if method is not MISSING and (result := call(method, right)) is not NotImplemented:
            return result
    return _binary(name, left, right)


def _unary(name: str, value: Any) -> Any:
    function = _function(name)
    if is_plain(value):
        return numbers.on_constants(function, value)
    if labelled.takes(f"__{name}__", (value,)):
        return labelled.operate(function, value)
    if unions.are_among((value,)):
        return unions.over_cases(functools.partial(_unary, name), value)
    if is_python_number(value):
        return numbers.on_traced(function, value)
    if isinstance(value, ArrayLike):
        return natives.ours(function, value)
    return call(attributes.required_method(value, f"__{name}__"))


for _name in (*_ARITHMETIC, *_MIRRORED, "divmod"):
    model(_function(_name))(functools.partial(_binary, _name))
for _name in _ARITHMETIC:
    model(_function(f"i{_name}"))(functools.partial(_in_place, _name))
for _name in ("neg", "pos", "invert", "abs"):
    model(_function(_name))(functools.partial(_unary, _name))
model(abs)(functools.partial(_unary, "abs"))
model(pow)(
    lambda base, exp, mod=None: (
        _binary("pow", base, exp) if mod is None else natives.pure(pow, base, exp, mod)
    )
)


@model(operator.truth)
def truth(value: Any) -> Any:
    """A bool, which is traced if the data decide it."""
    if type(value) is bool:
        return value
    if unions.are_among((value,)):
        return truth(unions.over_cases(truth, value))
    if isinstance(value, ArrayLike) and not extents.differ(((value := lift(value)).size,), (1,)):
        trace = current()
        known = trace.when_known(value.node)
        if known is Known.AT_RUN_TIME or (known is Known.FROM_CAPTURES and not trace.hints.is_cautious):
            trace.step()
            trace.hints.is_bold |= known is Known.FROM_CAPTURES
            node = trace.b.reshape(trace.b.cast(value.node, BOOL), ())
            return bool(node.bits) if isinstance(node, Constant) else Tracer(node, WEAK)
    if type(value) is TracedRange:
        return truth(call(len, value))
    if type(value) is Deferred and is_choice(value) and value.kind is str:
        return _binary("ne", value, "")
    if is_plain(value) or (isinstance(value, ArrayLike | Deferred) and not traced(value)):
        return natives.ours(bool, value)
    for name in ("__bool__", "__len__"):
        if (method := attributes.method(value, name)) is not MISSING:
            return truth(call(method))
    return True


@model(operator.not_)
def _not(value: Any) -> Any:
    holds = truth(value)
    return not holds if type(holds) is bool else Tracer(current().b.op("not", holds.node), WEAK)


@model(operator.is_)
def _is(one: Any, other: Any) -> Any:
    heap = current().heap
    if unions.are_among((one, other)) and one is not other and is_number(one) and is_number(other):
        return unions.over_cases(_is, one, other)
    if isinstance(one, ArrayLike) or isinstance(other, ArrayLike):
        if type_of(one) is type_of(other) and type_of(one) in (bool, np.bool_):
            return call(bool, one == other)
        if (
            one is not other
            and type(one) is type(other) is Tracer
            and (links := one.storage.links + other.storage.links)
            and not (_is_apart(one, other) or _is_apart(other, one))
        ):
            raise unknown(links[0].flag or one.node)
    if Deferred in (type(one), type(other)):
        if is_choice(one) and is_choice(other):
            return _binary("eq", one, other)
        if type_of(one) in (type_of(other), object) or type_of(other) is object:
            raise natives.not_known(one if type(one) is Deferred else other)
    if heap.may_be_same(one, other):
        raise MismatchError(
            f"this `{type(one).__name__}`", "is the other on one path alone", "compare a field"
        )
    if type_of(one) is not type_of(other) or not _may_be_either(one, other):
        return one is other
    for each in (one, other):
        if type(each) is Tracer and each.kind is not ARRAY and not heap.outer(each):
            if each.kind is WEAK or each.node in current().origins:  # NumPy's results are always new objects
                raise unknown(each.node, _IDENTITY)
    if not (first := heap.source_of(one)) or not (second := heap.source_of(other)):
        return False
    heap.guards.require_same(first, second)
    return first.value is second.value


def _is_apart(new: Tracer, other: Tracer) -> bool:
    """Whether the trace made it, and no join or table may have given it the other's name."""
    is_linked = new.storage.links or any(link.storage is new.storage for link in other.storage.links)
    return not is_linked and not current().heap.outer(new)


def _may_be_either(one: Any, other: Any) -> bool:
    """Whether values of one type could be one object at some calls of a trace, and two at others."""
    if is_plain(one) and is_plain(other):
        is_unique = type(one) in (type(None), bool) or (type(one) is int and one in _CACHED_INTS)
        return not is_unique and constant_key(one) == constant_key(other)
    return one is not other and (
        isinstance(one, (tuple, ArrayLike, *CONTAINERS)) or isinstance(other, ArrayLike)
    )


model(operator.is_not)(lambda one, other: call(operator.eq, _is(one, other), False))


@model(followed.is_same_item)
def _is_same_item(one: Any, other: Any) -> Any:
    """Which objects two traced numbers are matters only if both are NaN."""
    try:
        return _is(one, other)
    except UnknownValueError:
        if not (is_number(one) and is_number(other)):
            raise
    _require_a_number(one, other)
    return False


@model(followed.is_found)
def _is_found(each: Any, item: Any) -> Any:
    """A table does not know which objects its numbers were."""
    if each is item:
        return True
    if is_number(each) and is_number(item) and holds_traced((each, item)):
        _require_a_number(each, item)
    elif _is(each, item):
        return True
    return truth(_binary("eq", each, item))


def _require_a_number(one: Any, other: Any) -> None:
    if all(lift(each).type.part.is_float for each in (one, other)):
        b, nans = current().b, (lift(truth(_binary("ne", each, each))).node for each in (one, other))
        b.check(ok := b.op("not", b.op("and", *nans)), ok, _TWO_NANS)


def _is_among(item: Any, items: Iterable[Any]) -> Any:
    found: Any = False
    for each in items:
        is_nan = isinstance(each, float) and each != each  # it is found only by its identity
        is_same = (
            _is(each, item) if is_nan and (is_plain(item) or current().heap.outer(item)) else each is item
        )
        if (is_equal := is_same or truth(_binary("eq", each, item))) is True:
            return True
        found = _binary("or", found, is_equal)
    return found


@model(operator.contains)
def _contains(container: Any, item: Any) -> Any:
    if isinstance(container, ArrayLike):
        return truth(call(np.any, _binary("eq", container, item)))
    heap = current().heap
    if type(container) in (tuple, list, deque) and not heap.log_in(container):
        is_scalar = not item.ndim if isinstance(item, ArrayLike) else is_number(item)
        if type(item) is Deferred or (is_scalar and holds_traced((item, heap.fill(container)))):
            return _is_among(item, iteration.items(container))
    if (method := attributes.method(container, "__contains__")) is not MISSING:
        return truth(call(method, item))
    return _is_among(item, iteration.items(container))


@model(operator.getitem)
def _getitem(container: Any, key: Any) -> Any:
    if isinstance(container, ArrayLike) and not is_python_number(container):
        return natives.ours(operator.getitem, container, unions.as_index(labelled.plain(key)))
    if isinstance(container, type) and attributes.method(container, "__getitem__") is MISSING:
        return natives.run(operator.getitem, container, key)  # as in an annotation
    if is_list_as_tuple(container):
        found = _getitem(as_sequence(container), key)
        return call(tuple, found) if type(key) is slice else found
    return call(attributes.required_method(container, "__getitem__"), key)


@model(operator.setitem)
def _setitem(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, ArrayLike):
        key, value = unions.as_index(labelled.plain(key)), unions.as_element(labelled.plain(value), container)
        natives.ours(operator.setitem, container, key, value)
    elif libraries.has_fields(container):
        structured.assign(container, key, value)
    else:
        call(attributes.required_method(container, "__setitem__"), key, value)


model(operator.delitem)(
    lambda container, key: call(attributes.required_method(container, "__delitem__"), key)
)


@model(len)
def _len(value: Any) -> Any:
    if isinstance(value, ArrayLike) and not value.ndim:
        raise Raised(TypeError(f"object of type {type_of(value).__name__!r} has no len()"))
    if isinstance(value, ArrayLike):
        return python_int(value.__len__())
    if type(value) is TracedRange:
        return python_int(larger(counting.over_range(value).length, 0))
    return call(attributes.required_method(value, "__len__"))


@model(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if unions.are_among((number,)):
        return unions.over_cases(_round, number, ndigits)
    if type(number) is Tracer and number.kind is not ARRAY:
        return natives.ours(numbers.rounded, number, ndigits)
    return call(attributes.required_method(number, "__round__"), *[] if ndigits is None else [ndigits])


@model(hash)
def _hash(value: Any) -> Any:
    if is_plain(value) or isinstance(value, ArrayLike):
        return hash(natives.hashable(value))
    return call(attributes.required_method(value, "__hash__"))


@model(operator.index)
def _index(value: Any) -> Any:
    if isinstance(value, ArrayLike) and (value.ndim or value.dtype.kind not in "iub"):
        raise Raised(TypeError(f"{type_of(value).__name__!r} object cannot be interpreted as an integer"))
    return (
        call(int, value)
        if isinstance(value, ArrayLike)
        else call(attributes.required_method(value, "__index__"))
    )

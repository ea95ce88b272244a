"""The methods and operators that a user's class defines. Each is compiled as a helper, or refused."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from samebits.frontend.python.captures import is_built_in_class
from samebits.frontend.python.definitions import Func
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import Compound, Record, Static, Thing, Tuple, as_record
from samebits.introspection.guards import MISSING

_BINARY = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow"},
    **{"@": "matmul", "<<": "lshift", ">>": "rshift", "&": "and", "|": "or", "^": "xor", "divmod": "divmod"},
}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
UNARY = {"+": "__pos__", "-": "__neg__", "~": "__invert__"}

_OF_NUMBERS = frozenset(
    {f"__{form}{name}__" for name in _BINARY.values() for form in ("", "r", "i")}
    | {f"__{name}__" for name in _COMPARISONS.values()}
    | {f"__{name}__" for name in "abs bool int float complex index round floor ceil trunc".split()}
    | {"__array__", "__array_ufunc__"}
    | {*UNARY.values()}
)

_CONVERT = "make a plain number of it with float(...) or int(...)"


class Method(NamedTuple):
    """A function of a tuple's or a dataclass's class. It is a helper, whether or not it is marked as one."""

    function: Any


class Closure(NamedTuple):
    """A part of a generator expression, which a helper calls to have it lowered for an item."""

    lower: Callable[[Thing], Thing]


def function_of(symbol: str, *, in_place: bool = False) -> object:
    """The one in `operator` for a binary operator or a comparison."""
    return getattr(operator, f"__{'i' * in_place}{_COMPARISONS.get(symbol) or _BINARY[symbol]}__")


def is_number(value: object) -> bool:
    return isinstance(value, int | float | complex | np.number)


def has_own_operators(sort: type) -> bool:
    """For a subclass of a number. Those of `enum.IntFlag` give the plain numbers, but for `~`."""
    bases = (base for base in sort.__mro__ if not is_built_in_class(base) and base.__module__ != "enum")
    return any(
        name in _OF_NUMBERS and member is not vars(enum.Flag).get(name, MISSING)
        for base in bases
        for name, member in vars(base).items()
    )


def own_method(emit: Emitter, thing: Thing, name: str) -> object:
    """What a user's class has in the place of the built-in behaviour, or MISSING."""
    if isinstance(thing, Tuple | Record):
        return emit.captures.member(thing.sort, name)
    if not isinstance(thing, Static):
        return MISSING
    found = emit.captures.member(type(thing.object), name)
    if thing.record and name not in ("__eq__", "__ne__"):  # Python itself compares two constants
        return found
    # Any other object has no built-in behaviour in a kernel that could stand in for a plain method.
    return found if isinstance(found, Func) or is_number(thing.object) else MISSING


def call_own(emit: Emitter, name: str, thing: Thing, *others: Thing) -> Thing | None:
    """None if the class has no such method of its own, or if it gives NotImplemented."""
    method = own_method(emit, thing, name)
    if method is MISSING:
        return None
    result = call_method(emit, method, name, [thing, *others], {})
    return None if isinstance(result, Static) and result.object is NotImplemented else result


def call_method(
    emit: Emitter, method: object, name: str, args: Sequence[Thing], keywords: Mapping[str, Thing]
) -> Thing:
    is_of_number = isinstance(args[0], Static) and is_number(args[0].object)
    if isinstance(method, FunctionType) and not is_of_number:
        method = Method(method)
    elif not isinstance(method, Func):
        fix = f"mark it @sb.func, or {_CONVERT}" if is_of_number else "write it with a plain `def`"
        raise emit.error(
            f"`{_class_of(args[0]).__name__}.{name}` is not a helper, so a kernel cannot call it", fix
        )
    return emit.call(method, args, keywords)


def binary(emit: Emitter, symbol: str, left: Thing, right: Thing, *, in_place: bool = False) -> Thing | None:
    """Try the operands' own methods in Python's order."""
    if not (isinstance(left, Compound | Static) or isinstance(right, Compound | Static)):
        return None
    if isinstance(left, Record) or isinstance(right, Record):
        left, right = as_record(left), as_record(right)
    is_comparison = symbol in _COMPARISONS
    if is_comparison:
        forward, reflected = f"__{_COMPARISONS[symbol]}__", f"__{_COMPARISONS[_MIRRORED[symbol]]}__"
    else:
        forward, reflected = f"__{_BINARY[symbol]}__", f"__r{_BINARY[symbol]}__"
    calls = [(forward, left, right), (reflected, right, left)]
    first, second = _class_of(left), _class_of(right)
    if first is second:
        calls = calls if is_comparison else calls[:1]
    elif issubclass(second, first):
        if is_comparison or own_method(emit, right, reflected) is not own_method(emit, left, reflected):
            calls.reverse()
    if in_place:
        calls.insert(0, (f"__i{_BINARY[symbol]}__", left, right))
    for name, thing, other in calls:
        if thing is not left and isinstance(thing, Static) and is_number(thing.object):
            refuse_own(emit, thing, "a right operand", name)  # NumPy's scalars would not ask it
        if result := call_own(emit, name, thing, other):
            return result
        if is_comparison and _compare_as_tuples(thing, other) and own_method(emit, thing, name) is MISSING:
            break  # the inherited method answers, so Python asks no further
    return None


def _compare_as_tuples(first: Thing, second: Thing) -> bool:
    return isinstance(first, Tuple) and isinstance(second, Tuple) and first.is_list == second.is_list


def refuse_own(emit: Emitter, thing: Thing, role: str, *names: str) -> None:
    for name in names:
        if own_method(emit, thing, name) is not MISSING:
            raise emit.error(
                f"`{_class_of(thing).__name__}` has its own `{name}`, which a kernel lacks for {role}",
                "make a plain tuple of it first" if isinstance(thing, Tuple | Record) else _CONVERT,
            )


def stored_items(emit: Emitter, whole: Tuple, role: str) -> tuple[Thing, ...]:
    refuse_own(emit, whole, role, "__iter__", "__len__", "__getitem__", "__array__")
    return whole.items


def plain_number(emit: Emitter, thing: Thing) -> Thing:
    """A number of a class with operators of its own, for one that the class inherits. Other things stay."""
    if not (isinstance(thing, Static) and is_number(thing.object)):
        return thing
    refuse_own(emit, thing, "arithmetic", "__array__", "__array_ufunc__")
    number = thing.object
    if isinstance(number, np.number):
        return emit.lift(np.frombuffer(np.generic.tobytes(number), number.dtype)[0])
    if isinstance(number, complex):
        return emit.lift(complex.__complex__(number))
    return emit.lift(float.__float__(number) if isinstance(number, float) else int.__int__(number))


def _class_of(thing: Thing) -> type:
    if isinstance(thing, Tuple | Record):
        return thing.sort
    return type(thing.object if isinstance(thing, Static) else thing)

"""Use a number whose type depends on the path (see `core/unions.py`) as Python would use it on that path.

Often its type makes no difference. Else arithmetic is done for each case, and a flag selects the result; and
anything else runs in a branch. An array has one dtype, so a case that would give it another is a fault.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from samebits.errors import Error
from samebits.ir.types import BOOL, C128, F64, I64
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Constant, Node
from samebits.tracing.core import unions
from samebits.tracing.core.refusals import (
    LaunchOverflowError,
    LaunchValueError,
    LaunchZeroDivisionError,
    Raised,
)
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.tracer import SCALAR, WEAK, ArrayLike, Tracer, converted
from samebits.tracing.core.unions import NumberType, cases_of, types_of, union_of
from samebits.tracing.python.flow.numbers import is_number, require_attained
from samebits.tracing.python.models.calls import either
from samebits.tracing.python.state.values import is_plain, items_of, with_items
from samebits.tracing.rules.elementwise import choose, is_python_number

_MOST_BRANCHED = 3  # numbers in one call
_WIDE = {each.dtype for each in (BOOL, I64, F64, C128)}  # next to these, Python's numbers are as NumPy's
_OTHER_RESULT = "this would give a result of another type"
_FAULTS: dict[type, type[Error]] = {
    ZeroDivisionError: LaunchZeroDivisionError,
    OverflowError: LaunchOverflowError,
    ValueError: LaunchValueError,
}


def are_among(values: Sequence[Any]) -> bool:
    return bool(current().unions) and any(map(union_of, values))


def are_operands(values: Iterable[Any]) -> bool:
    return all(is_number(each) or isinstance(each, ArrayLike) for each in values)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | dict):
        for item in items_of(value):
            yield from _leaves(item)
    else:
        yield value


def _mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """With other numbers for those of several types, to any depth."""
    if not isinstance(value, tuple | list | dict):
        return function(value) if union_of(value) else value
    items = [_mapped(item, function) for item in items_of(value)]
    is_same = all(map(operator.is_, items, items_of(value)))
    return value if is_same else current().heap.born(with_items(value, items))


def _found_in(value: Any) -> list[Tracer]:
    return list({id(each): each for each in _leaves(value) if union_of(each)}.values())


def _number(type_: NumberType, node: Node) -> Any:
    made = Tracer(node, type_.kind)
    return made.concrete() if type_.kind is WEAK and isinstance(node, Constant) else made


# Where the type makes no difference


def promoted(operands: Sequence[Any], *, is_operator: bool = False) -> Sequence[Any] | None:
    """Ordinary operands for an elementwise function, if NumPy would work in one type in all cases."""
    if not are_operands(each for each in operands if each is not None):
        return None
    if is_operator and all(map(_may_be_pythons, operands)):
        return None
    examples = [_examples(each) for each in operands if each is not None]
    try:
        dtypes = {np.result_type(*each) for each in itertools.product(*examples)}
    except TypeError:
        return None
    if len(dtypes) > 1:
        return None
    type_ = element_type(dtypes.pop())
    return [
        Tracer(unions.converted(each, type_, unions.cast), SCALAR) if union_of(each) else each
        for each in operands
    ]


def _may_be_pythons(operand: Any) -> bool:
    if union_of(operand):
        return any(each.kind is WEAK for each in types_of(operand))
    return is_python_number(operand)


def _examples(operand: Any) -> list[Any]:
    if type(operand) is not Tracer:
        return [operand.dtype if hasattr(operand, "dtype") else type(operand)()]
    return [each.python_type() if each.kind is WEAK else each.type.dtype for each in types_of(operand)]


def _are_wide(values: Any) -> bool:
    """Whether the cases differ only in being Python's or NumPy's, and no narrower type could tell."""
    return all(
        all(own.type is each.type for own in types_of(each))
        if union_of(each)
        else type(each) is not FunctionType
        and (not isinstance(each, ArrayLike | np.generic) or each.dtype in _WIDE)
        for each in _leaves(values)
    )


def as_index(key: Any) -> Any:
    """Integers of any type pick the same elements."""

    def integer(value: Tracer) -> Tracer:
        return unions.widest(value) if all(each.type.is_integer for each in types_of(value)) else value

    return _mapped(key, integer) if current().unions else key


def as_element(value: Any, array: Any) -> Any:
    """A number to store into this array."""
    if not union_of(value):
        return value
    item = functools.partial(converted, is_item=True)
    return Tracer(unions.converted(value, element_type(array.dtype), item), SCALAR)


# Arithmetic


def over_cases(function: Callable[..., Any], /, *args: Any) -> Any:
    """For a function that changes nothing."""
    b, found, options = builder(), _found_in(args), list[tuple[Node, Any]]()
    for choice in itertools.product(*(reversed(cases_of(each).items()) for each in found)):
        flag = functools.reduce(functools.partial(b.op, "and"), (case.flag for _, case in choice))
        numbers = {id(each): _number(own, case.node) for each, (own, case) in zip(found, choice, strict=True)}
        given = _mapped(args, lambda each: numbers[id(each)])  # noqa: B023
        try:
            with b.assuming(flag):
                made = function(*given)
            if not options or _are_alike(made, options[0][1]):
                options.append((flag, made))
                continue
            problem = _OTHER_RESULT
        except (Raised, OverflowError, TypeError) as failure:
            if not options:
                raise
            error = failure.error if isinstance(failure, Raised) else failure
            if kind := _FAULTS.get(type(error)):
                fix = "start it as a NumPy number of the type that it has on the other path"
                b.check(flag, b.op("not", flag), Complaint(kind, str(error), fix))
                continue
            problem = f"this raises {error!r}"
        value, own = next(
            (each, own) for each, (own, _) in zip(found, choice, strict=True) if own != types_of(each)[-1]
        )
        unions.rule_out(value, own, flag, problem)
    label = next(union.label for union in map(union_of, found) if union)
    return _merged(label if label.startswith("a number") else f"a number from {label}", options[::-1])


def _are_alike(one: Any, other: Any) -> bool:
    if is_number(one) and is_number(other):
        return type(one) is not int or I64.lowest <= one <= I64.highest
    if isinstance(one, ArrayLike) and isinstance(other, ArrayLike):
        return (one.dtype, one.ndim) == (other.dtype, other.ndim) and is_number(one) == is_number(other)
    if type(one) is type(other) is tuple:
        return len(one) == len(other) and all(map(_are_alike, one, other))
    return one is other or (is_plain(one) and type(one) is type(other) and one == other)


def _merged(label: str, options: list[tuple[Node, Any]]) -> Any:
    *others, (_, made) = options
    if all(each is made or (is_plain(each) and repr(each) == repr(made)) for _, each in others):
        return made
    if type(made) is tuple:
        return tuple(_merged(label, [(flag, each[at]) for flag, each in options]) for at in range(len(made)))
    if is_number(made):
        return unions.merged(label, options)
    for flag, each in others:
        made = choose(Tracer(flag, SCALAR), each, made)
    return made


def chosen(label: str, condition: Node, then: Any, otherwise: Any) -> Tracer:
    """`then if condition else otherwise`, of numbers."""
    return unions.merged(label, [(condition, then), (builder().op("not", condition), otherwise)])


# Any other function


def _in_lists(value: Any, is_cast: bool) -> Any:
    """NumPy makes an array of a list, in the promotion of the types that its items have in this run."""
    if type(value) is tuple:
        return tuple(_in_lists(item, is_cast) for item in value)
    if type(value) is not list or not _found_in(value) or not are_operands(_leaves(value)):
        return value
    present = [(own.type, case.flag) for each in _leaves(value) for own, case in cases_of(each).items()]
    type_ = element_type(np.result_type(*{own.dtype for own, _ in present}))
    if not is_cast:
        require_attained(type_, present)
    return _mapped(value, lambda each: Tracer(unions.converted(each, type_, unions.cast), SCALAR))


def resolved(
    function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any], is_cast: bool = False
) -> Any:
    """Call it with ordinary numbers. If a list `is_cast`, the dtype that it would have does not matter."""
    if not current().unions or not _found_in((args, keywords)):
        return function(*args, **keywords)
    if not any(type(each) is FunctionType for each in _leaves((args, keywords))):
        args = _in_lists(args, is_cast)
        args = tuple(as_index(each) if type(each) is tuple else each for each in args)
    given = args, keywords

    def called(args: Any, keywords: Any) -> Any:
        return function(*args, **keywords)

    if _are_wide(given):
        return called(*_mapped(given, lambda each: Tracer(each.node, each.kind)))
    if len(_found_in(given)) <= _MOST_BRANCHED:
        try:
            return _branched(called, given)
        except Error:
            pass  # if the principal case is to blame, it is raised again
    return called(*_mapped(given, lambda each: unions.principal_of(each, _OTHER_RESULT)))


def _branched(function: Callable[..., Any], args: Any) -> Any:
    if not (found := _found_in(args)):
        return function(*args)

    def first_of(cases: list[tuple[NumberType, unions.Case]]) -> Any:
        (type_, (flag, node)), *others = cases

        def then() -> Any:
            number = _number(type_, node)
            return _branched(function, _mapped(args, lambda each: number if each is found[0] else each))

        return either(Tracer(flag, WEAK), then, lambda: first_of(others)) if others else then()

    return first_of([*cases_of(found[0]).items()])

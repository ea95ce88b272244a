"""A number whose type depends on the path that a run took, as `best` does after `best = 0; if ...: best = v`.

Its tracer has the *principal* type, and holds the number converted to that. This is all that NumPy makes of
it next to a value of that type. For any other use, each *case* has a flag and the number in its own type.
Flags and cases that no use needs are dead code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.errors import LaunchError
from samebits.ir.types import BOOL, C128, F64, I64, Type
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Constant, Node
from samebits.tracing.core.ranges import exact_cast
from samebits.tracing.core.refusals import LaunchOverflowError
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.tracer import PYTHON_TYPES, WEAK, Tracer, ValueKind, lift, node_as

_ROUNDED = Complaint(
    LaunchOverflowError, "the integer {value} shares a variable with floats", "keep the variable an integer"
)


class NumberType(NamedTuple):
    type: Type
    kind: ValueKind

    @property
    def python_type(self) -> Any:
        if self.kind is WEAK:
            return next(kind for kind, type_ in PYTHON_TYPES.items() if type_ is self.type)
        return self.type.dtype.type

    @property
    def category(self) -> int:
        """Bool, integer, float or complex, in the order of promotion."""
        return 3 if self.type.is_complex else 2 if self.type.is_float else int(self.type.is_integer)

    @property
    def rank(self) -> tuple[Any, ...]:
        return self.category, self.kind is not WEAK, self.type.bits, self.type.dtype.name

    def __str__(self) -> str:
        return f"a Python {self.python_type.__name__}" if self.kind is WEAK else f"NumPy's {self.type.dtype}"


class Case(NamedTuple):
    flag: Node
    node: Node  # anything, unless the flag holds


Cases = dict[NumberType, Case]


class Union(NamedTuple):
    label: str
    others: Cases  # all but the principal


def union_of(value: Any) -> Union | None:
    return current().unions.get(value.storage) if type(value) is Tracer and not value.path else None


def type_of_number(value: Any) -> NumberType:
    """The principal one."""
    value = lift(value)
    return NumberType(value.type, value.kind)


def types_of(value: Any) -> tuple[NumberType, ...]:
    """The principal one comes last."""
    union = union_of(value)
    return (*(union.others if union else ()), type_of_number(value))


def cases_of(value: Any) -> Cases:
    """The principal one comes last."""
    b, union = builder(), union_of(value)
    others = union.others if union else {}
    flag = b.op("not", any_of(case.flag for case in others.values()))
    return {**others, type_of_number(value): Case(flag, lift(value).node)}


def any_of(flags: Iterable[Node]) -> Node:
    b = builder()
    return functools.reduce(functools.partial(b.op, "or"), [*flags] or [b.constant(False, BOOL)])


def joint_types(given: Sequence[Sequence[NumberType]]) -> tuple[NumberType, ...]:
    """All of these, each with its principal last, as one such sequence."""
    every, principals = {each for types in given for each in types}, {types[-1] for types in given}
    principal = max(every, key=lambda each: (each.category, each in principals, each.rank))
    return (*sorted(every - {principal}, key=lambda each: each.rank), principal)


def united(label: str, node: Node, principal: NumberType, others: Cases) -> Tracer:
    """`node` has the number in the principal type, and so serves for each case of that type."""
    for type_, (flag, own) in others.items():
        if isinstance(flag, Constant) and flag.bits:
            return Tracer(own, type_.kind)
    made = Tracer(node, principal.kind)
    possible = {
        type_: case._replace(node=node) if type_.type is node.type else case
        for type_, case in others.items()
        if not isinstance(case.flag, Constant)
    }
    if possible:
        current().unions[made.storage] = Union(label, possible)
    return made


def selected(options: Sequence[tuple[Node, Node]]) -> Node:
    """The node whose flag holds, or else the last."""
    *others, (_, node) = options
    for flag, other in others:
        node = builder().op("select", flag, other, node)
    return node


def converted(value: Any, type_: Type, convert: Callable[[Any, Type], Node] = node_as) -> Node:
    """Straight from the type that it has in this run."""
    if not union_of(value) or value.type is type_:
        return convert(value, type_)
    options = []
    for own, (flag, node) in cases_of(value).items():
        with builder().assuming(flag):
            options.append((flag, convert(Tracer(node, own.kind), type_)))
    return selected(options)


def cast(value: Any, type_: Type) -> Node:
    """As `node_as`, but a constant that does not fit is a fault of the runs that have it."""
    value = lift(value)
    must_fit = value.kind is WEAK and value.type.is_integer and type_.is_integer
    return exact_cast(value.node, type_) if must_fit else builder().cast(value.node, type_)


def exactly(value: Any, type_: Type) -> Node:
    """For a type from `holding`."""
    b, node = builder(), cast(value, type_)
    if type_.part.is_float and (own := lift(value)).type.is_integer and own.type.bits == I64.bits:
        b.check(own.node, b.op("eq", b.cast(b.cast(own.node, F64), own.type), own.node), _ROUNDED)
    return node


def merged(label: str, options: Sequence[tuple[Node, Any]]) -> Tracer:
    """The number whose flag holds. Exactly one does."""
    b, (*others, principal) = builder(), joint_types([types_of(value) for _, value in options])
    given, lanes = [], {type_: list[tuple[Node, Node]]() for type_ in others}
    for flag, value in options:
        with b.assuming(flag):
            given.append((flag, converted(value, principal.type, cast)))
        for type_, case in cases_of(value).items():
            lanes.get(type_, []).append((b.op("and", flag, case.flag), case.node))
    cases = {type_: Case(any_of(flag for flag, _ in each), selected(each)) for type_, each in lanes.items()}
    return united(label, selected(given), principal, cases)


def rule_out(value: Tracer, type_: NumberType, flag: Node, problem: str) -> None:
    """Fault in the runs in which this number has this type, which is when the flag holds."""
    union, principal = union_of(value), type_of_number(value)
    assert union
    why = f"{union.label} is {principal} on one path, and {type_} on the path of this run, so {problem}"
    fix = f"give it one type on all paths, with `np.{principal.type.dtype}(...)` or `float(...)`"
    builder().check(flag, builder().op("not", flag), Complaint(LaunchError, why, fix))


def principal_of(value: Tracer, problem: str) -> Tracer:
    """An ordinary number. A run in which it has another type faults."""
    for type_, case in [*cases_of(value).items()][:-1]:
        rule_out(value, type_, case.flag, problem)
    return Tracer(value.node, value.kind)


# As data: a value of one type that holds all cases, and a tag


def holding(types: Sequence[NumberType]) -> Type:
    """A Python int has been checked to fit a principal integer type."""
    if (principal := types[-1].type).part.is_float:
        return C128 if principal.is_complex else F64
    typed = [each.type.dtype for each in types if each.kind is not WEAK or each is types[-1]]
    return element_type(np.result_type(*typed))


def widest(value: Tracer) -> Tracer:
    """The same number in a type that holds it in each case."""
    cases = cases_of(value)
    is_held = all(
        node.type is value.type or (isinstance(node, Constant) and _survives(node, value.type))
        for _, node in cases.values()
    )
    type_ = value.type if is_held else holding([*cases])
    return Tracer(converted(value, type_, exactly), value.kind if type_ is value.type else ValueKind.SCALAR)


def _survives(constant: Constant, type_: Type) -> bool:
    b = builder()
    back = b.cast(b.parts(b.cast(constant, type_))[0], constant.type)
    return isinstance(back, Constant) and back.bits == constant.bits


def tag_of(value: Any, types: Sequence[NumberType], type_: Type = I64) -> Node:
    """The position among these of the type that it has in this run."""
    b = builder()
    return selected(
        [(flag, b.constant(types.index(own), type_)) for own, (flag, _) in cases_of(value).items()]
    )


def from_data(label: str, types: Sequence[NumberType], node: Node, tag: Node) -> Tracer:
    b, (*others, principal) = builder(), types

    def narrowed(type_: Type) -> Node:
        return b.cast(node if type_.is_complex else b.parts(node)[0], type_)

    cases = {own: Case(b.op("eq", b.parts(tag)[0], at), narrowed(own.type)) for at, own in enumerate(others)}
    return united(label, narrowed(principal.type), principal, cases)


def restored(types: Sequence[NumberType], value: Any, tag: Any) -> Any:
    """The real number, after a run. A result that is still on a device stays there, with the right value."""
    if not isinstance(tag, int | np.generic):
        return value
    own = types[int(tag.real)]
    if own.kind is not WEAK and hasattr(value, "dtype") and value.dtype == own.type.dtype:
        return value
    number = value.item() if hasattr(value, "item") else value
    return own.python_type(number if own.type.is_complex else number.real)

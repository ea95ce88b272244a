"""Python's builtins, `math` and NumPy, as kernels have them."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from samebits.frontend.builtins.library import Lowering
from samebits.frontend.python.definitions import ArrayAnnotation, func
from samebits.frontend.semantics import overloads
from samebits.frontend.semantics.arrays import structured, views
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.joins import common_kind
from samebits.frontend.semantics.operations import records
from samebits.frontend.semantics.operations.arithmetic import binary
from samebits.frontend.semantics.operations.indexing import constant_integer, extent_as_number
from samebits.frontend.semantics.promotion import (
    as_integer,
    as_number,
    as_scalar,
    cast,
    computed_as,
    convert_exactly,
    float_kind,
    join_all,
    number_kind,
    operate,
    truth,
)
from samebits.frontend.semantics.sequences import generator_helpers, iteration
from samebits.frontend.semantics.sequences.iteration import items_of
from samebits.frontend.semantics.sequences.ranges import make_range
from samebits.frontend.semantics.values import (
    NONE,
    ArrayValue,
    ComplexValue,
    Range,
    Record,
    ScalarKind,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
    Walk,
    arrays_behind,
    as_record,
    boolean,
    describe,
    integer,
    scalars_in,
    standing_for,
    type_named_by,
)
from samebits.ir.nodes import Const, Value
from samebits.ir.types import BOOL, C128, F64, I64, Type

_ZERO, _ONE, _FALSE = integer(0), integer(1), boolean(False)


def _scalars(emit: Emitter, name: str, *args: Thing) -> list[ScalarValue]:
    return [as_scalar(emit, arg, f"an argument of `{name}`") for arg in args]


# Numbers


def call_type(type_: Type, emit: Emitter, value: Thing, /) -> Thing:
    if type_ is BOOL:
        return ScalarValue(truth(emit, value))
    if type_.is_float and isinstance(value, Static) and isinstance(value.object, str):
        try:
            return cast(emit, ScalarValue(Const.of(F64, float(value.object))), type_)
        except ValueError:
            raise emit.error(
                f"{value.object!r} is not a number", 'write one like 1.5 or float("inf")'
            ) from None
    converter = "__float__" if type_.is_float else "__int__"
    value = overloads.call_own(emit, converter, value) or overloads.plain_number(emit, value)
    return cast(emit, as_scalar(emit, value, "the value of a cast"), type_)


def call_complex_type(type_: Type, emit: Emitter, real: Thing = _ZERO, imag: Thing | None = None) -> Thing:
    if imag is not None:
        return ComplexValue(*(cast(emit, part, type_.part) for part in _scalars(emit, "complex", real, imag)))
    value = overloads.call_own(emit, "__complex__", real) or overloads.plain_number(emit, real)
    number = as_number(emit, value, "the value of a cast")
    return call_complex_type(
        type_, emit, *(number.parts if type(number) is ComplexValue else (number, _ZERO))
    )


def _complex(emit: Emitter, real: Thing = _ZERO, imag: Thing | None = None) -> Thing:
    parts = scalars_in(call_complex_type(C128, emit, real, imag))
    return ComplexValue(*(ScalarValue(part.value, weak=True) for part in parts))


def _int(emit: Emitter, value: Thing, /) -> Thing:
    if isinstance(value, ScalarValue) and value.literal:
        return ScalarValue(convert_exactly(emit, value, I64))
    return call_type(I64, emit, value)


def _float(emit: Emitter, value: Thing, /) -> Thing:
    result = call_type(F64, emit, value)
    assert isinstance(result, ScalarValue)
    return ScalarValue(result.value, weak=True)


def _one_float(op: str, emit: Emitter, x: Thing, /) -> Thing:
    scalars = _scalars(emit, op, x)
    return operate(emit, op, float_kind(emit, scalars), scalars)


def _two_floats(op: str, emit: Emitter, x: Thing, y: Thing, /) -> Thing:
    a, b = scalars = _scalars(emit, op, x, y)
    only_moves_bits = op == "copysign" and a.type.is_float and a.kind == b.kind
    return operate(emit, op, a.kind if only_moves_bits else float_kind(emit, scalars), scalars)


def _two_numbers(on_floats: str, on_integers: str, emit: Emitter, x: Thing, y: Thing, /) -> Thing:
    scalars = _scalars(emit, on_floats, x, y)
    kind = number_kind(emit, scalars)
    return operate(emit, on_floats if kind.type.is_float else on_integers, kind, scalars)


def _or_own(name: str, lowering: Lowering, emit: Emitter, x: Thing, /) -> Thing:
    """For a function that asks its argument's class first."""
    return overloads.call_own(emit, name, x) or lowering(emit, overloads.plain_number(emit, x))


def _whole(op: str, to_integer: bool, emit: Emitter, x: Thing, /) -> Thing:
    (scalar,) = _scalars(emit, op, x)
    if not scalar.type.is_float:
        return scalar
    whole = operate(emit, op, computed_as(scalar.kind), [scalar])
    return ScalarValue(emit.cast(whole.value, I64)) if to_integer else whole


def _abs(emit: Emitter, x: Thing, /) -> Thing:
    (scalar,) = _scalars(emit, "abs", x)
    return scalar if scalar.type is BOOL else operate(emit, "abs", scalar.kind, [scalar])


def _chosen_kind(emit: Emitter, scalars: list[ScalarValue]) -> ScalarKind:
    """For a function that gives one of its arguments, and so may not cut a weak integer down."""
    kind = join_all(emit, scalars)
    return common_kind(emit, scalars) if kind.type.is_integer else kind


def _extreme(op: str, emit: Emitter, first: Thing, /, *others: Thing) -> Thing:
    if not others and (walk := iteration.take_walk(emit, first)):
        return _extreme_of_walk(op, emit, walk)
    scalars = _scalars(emit, op, *((first, *others) if others else items_of(emit, first)))
    if not scalars:
        raise emit.error(f"`{op}` got an empty tuple", "pass at least one number")
    kind = computed_as(_chosen_kind(emit, scalars))
    return reduce(lambda a, b: operate(emit, op, kind, (a, b)), scalars)


def _extreme_object(op: str, emit: Emitter, first: Thing, /, *others: Thing) -> Thing:
    """Python's own give one of their arguments, which may be a 0-d array."""
    return standing_for(_extreme(op, emit, first, *others), arrays_behind(Tuple((first, *others))))


def _extreme_of_walk(op: str, emit: Emitter, walk: Walk) -> Thing:
    def number_at(position: Value) -> ScalarValue:
        (scalar,) = _scalars(emit, op, walk.item_at(position))
        return ScalarValue(convert_exactly(emit, scalar, computed_as(scalar.kind).type), scalar.weak)

    emit.require(emit.op("lt", 0, walk.length), f"`{op}` got an empty sequence")
    first = number_at(Const(I64, 0))
    best = emit.variable(first.value)
    with emit.count(1, walk.length, 1, best) as position:
        emit.write(best, emit.op(op, emit.read(best), emit.cast(number_at(position).value, first.type)))
    result = emit.read(best)
    emit.forget(best)
    emit.derive(result, [first.value])
    return ScalarValue(result, first.weak)


def _where(emit: Emitter, condition: Thing, x: Thing, y: Thing, /) -> Thing:
    scalars = _scalars(emit, "where", x, y)
    kind = _chosen_kind(emit, scalars)
    sides = [convert_exactly(emit, scalar, kind.type) for scalar in scalars]
    return ScalarValue(emit.op("select", truth(emit, condition), *sides), kind.weak)


def _sum(emit: Emitter, sequence: Thing, /, start: Thing = _ZERO) -> Thing:
    if iteration.has_walk(sequence) or iteration.is_generator(sequence):
        return iteration.through(emit, generator_helpers.added, sequence, start)
    return reduce(partial(binary, emit, "+"), iteration.iterate(emit, sequence), start)


def _any_or_all(op: str, emit: Emitter, sequence: Thing, /) -> Thing:
    """As lazily as Python's."""
    if iteration.is_generator(sequence):
        found = iteration.through(emit, generator_helpers.has_truth, sequence, boolean(op == "any"))
        return found if op == "any" else ScalarValue(emit.op("not", truth(emit, found)))
    answer, decided = emit.variable(boolean(op == "all").value), boolean(op == "any").value

    def test(item: Thing) -> None:
        with (emit.when if op == "any" else emit.unless)(truth(emit, item)):
            emit.write(answer, decided)
            emit.jump(done)

    with emit.block() as done:
        if walk := iteration.take_walk(emit, sequence):
            with emit.count(0, walk.length, 1) as position:
                test(walk.item_at(position))
        else:
            for item in iteration.iterate(emit, sequence):
                test(item)
    result = emit.read(answer)
    emit.forget(answer)
    return ScalarValue(result)


def _divmod(emit: Emitter, x: Thing, y: Thing, /) -> Thing:
    if own := overloads.binary(emit, "divmod", x, y):
        return own
    a, b = _scalars(emit, "divmod", overloads.plain_number(emit, x), overloads.plain_number(emit, y))
    return Tuple((binary(emit, "//", a, b), binary(emit, "%", a, b)))


# Sequences


def _len(emit: Emitter, sized: Thing, /) -> Thing:
    if isinstance(sized, ArrayValue) and sized.ndim:
        return extent_as_number(sized, views.length_of(emit, sized, sized.all_axes[0]))
    if isinstance(sized, Structured):
        return _len(emit, structured.outer(sized) if sized.ndim else Tuple(sized.items))
    if own := overloads.call_own(emit, "__len__", sized):
        return own
    if isinstance(sized, Tuple | Range):
        return integer(len(sized.items if isinstance(sized, Tuple) else items_of(emit, sized)))
    raise emit.error(
        f"{describe(sized)} has no length", "take `len` of a tuple, or of an array that has axes"
    )


def _enumerate(emit: Emitter, sequence: Thing, /, start: Thing = _ZERO) -> Thing:
    return iteration.numbered(emit, sequence, as_integer(emit, start, "the start of `enumerate`"))


def _zip(emit: Emitter, /, *sequences: Thing, strict: Thing = _FALSE) -> Thing:
    return iteration.zipped(emit, sequences, strict=truth(emit, strict) != _FALSE.value)


@func
def _combinations(columns: Any) -> Any:
    if len(columns) == 0:
        yield ()
    else:
        for first in columns[0]:
            for rest in _combinations(columns[1:]):
                yield (first, *rest)


def _product(emit: Emitter, /, *sequences: Thing, repeat: Thing = _ONE) -> Thing:
    """A `for` statement walks it as nested loops."""

    def items() -> Iterator[Thing]:
        known = [items_of(emit, column) for column in columns]
        emit.check_length(math.prod(map(len, known)))
        return map(Tuple, itertools.product(*known))

    emit.check_length(times := constant_integer(emit, repeat, "`repeat`"))
    columns = [each if isinstance(each, Range) else Tuple(items_of(emit, each)) for each in sequences] * times
    return iteration.with_items(emit.call(_combinations, [Tuple(tuple(columns))], {}), items)


def _ndindex(emit: Emitter, /, *shape: Thing) -> Thing:
    extents = shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape
    return _product(emit, *(make_range(emit, extent) for extent in extents))


def _slice(emit: Emitter, first: Thing, stop: Thing | None = None, step: Thing = NONE, /) -> Thing:
    return views.slice_record(*((first, stop) if stop else (NONE, first)), step)


# Questions about types, answered while compiling


def _isinstance(emit: Emitter, thing: Thing, sort: Thing, /) -> Thing:
    wanted = sort.object if isinstance(sort, Static) else None
    if isinstance(wanted, type) and issubclass(wanted, tuple | list):
        return boolean(isinstance(thing, Tuple) and issubclass(thing.sort, wanted))
    if isinstance(wanted, type) and issubclass(wanted, ArrayAnnotation):
        return boolean(isinstance(thing, ArrayValue) or (isinstance(thing, Structured) and thing.ndim > 0))
    if isinstance(wanted, type) and records.is_record_class(wanted):
        if isinstance(thing, Static):
            return boolean(isinstance(thing.object, wanted))
        return boolean(isinstance(thing, Record) and issubclass(thing.sort, wanted))
    raise emit.error(
        "`isinstance` in a kernel tests for `tuple`, `list`, a named tuple, a dataclass or `sb.Array`",
        "for numbers, compare `v.dtype`",
    )


def _type(emit: Emitter, thing: Thing, /) -> Thing:
    if isinstance(thing := as_record(thing), Tuple | Record):
        return Static(thing.sort)
    raise emit.error(
        f"`type` in a kernel takes a tuple or a dataclass, not {describe(thing)}", "a number has `v.dtype`"
    )


def _about_type(function: Callable[[Any], object], emit: Emitter, dtype: Thing, /) -> Thing:
    type_ = type_named_by(dtype.object) if isinstance(dtype, Static) else None
    try:
        return Static(function(type_.dtype if type_ else "not a type"))
    except (TypeError, ValueError):
        raise emit.error(
            f"`np.{function.__name__}` does not describe {type_ or describe(dtype)}",
            "pass a float type to np.finfo, and an integer type to np.iinfo",
        ) from None


_ROUNDINGS = ("floor", "ceil", "trunc")

LOWERINGS: dict[object, Lowering] = {
    int: _int,
    float: _float,
    complex: _complex,
    **{
        getattr(module, op): partial(_one_float, op)
        for module in (math, np)
        for op in ("sqrt", "isnan", "isinf", "isfinite")
    },
    **dict.fromkeys((math.fabs, np.fabs), partial(_one_float, "abs")),
    **dict.fromkeys((math.copysign, np.copysign), partial(_two_floats, "copysign")),
    math.fmod: partial(_two_floats, "fmod"),
    np.fmod: partial(_two_numbers, "fmod", "fmod"),
    np.fmin: partial(_two_numbers, "fmin", "min"),
    np.fmax: partial(_two_numbers, "fmax", "max"),
    **{getattr(math, op): partial(_or_own, f"__{op}__", partial(_whole, op, True)) for op in _ROUNDINGS},
    **{getattr(np, op): partial(_whole, op, False) for op in _ROUNDINGS},
    round: partial(_or_own, "__round__", partial(_whole, "round", True)),
    **dict.fromkeys((np.rint, np.round), partial(_whole, "round", False)),
    abs: partial(_or_own, "__abs__", _abs),
    np.abs: _abs,
    min: partial(_extreme_object, "min"),
    max: partial(_extreme_object, "max"),
    np.minimum: lambda emit, x, y, /: _extreme("min", emit, x, y),
    np.maximum: lambda emit, x, y, /: _extreme("max", emit, x, y),
    np.where: _where,
    pow: lambda emit, base, exponent, /: binary(emit, "**", base, exponent),
    divmod: _divmod,
    sum: _sum,
    any: partial(_any_or_all, "any"),
    all: partial(_any_or_all, "all"),
    len: _len,
    range: make_range,
    tuple: lambda emit, sequence, /: Tuple(items_of(emit, sequence)),
    enumerate: _enumerate,
    zip: _zip,
    slice: _slice,
    itertools.product: _product,
    np.ndindex: _ndindex,
    list: lambda emit, sequence, /: Tuple(items_of(emit, sequence), list),
    iter: iteration.forwards,
    reversed: iteration.backwards,
    isinstance: _isinstance,
    type: _type,
    dataclasses.replace: records.replace,
    structured.copy: structured.copy,
    **{function: partial(_about_type, function) for function in (np.finfo, np.iinfo, np.dtype)},
}

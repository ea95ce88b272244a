"""Check a thing against an annotation. A number that has no type of its own yet takes the one named."""

from __future__ import annotations

import typing
from types import UnionType
from typing import Any

import numpy as np

from samebits.frontend.python.definitions import ArrayAnnotation, ArrayOf, Const, Stack
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.promotion import as_complex, convert, convert_exactly
from samebits.frontend.semantics.values import (
    ArrayValue,
    ComplexValue,
    Compound,
    Number,
    Range,
    Record,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
    describe,
    scalars_in,
    type_named_by,
)
from samebits.ir import nodes
from samebits.ir.types import F64, I64, U64, Type


def conform(emit: Emitter, thing: Thing, annotation: Any, subject: str, *, launched: bool = False) -> Thing:
    """`launched` marks a kernel's argument, where an i64 may have been a Python int."""
    if isinstance(annotation, str):
        raise emit.error(
            f"the annotation `{annotation}` of {subject} cannot be evaluated",
            "define the names in it ahead of the function, or remove it",
        )
    if annotation is Const:
        if not _is_constant(thing):
            raise emit.error(
                f"{subject} is annotated sb.Const, but got {describe(thing)} that is known only at run time",
                "pass a literal, a captured number or another sb.Const, or remove the annotation",
            )
        return thing
    if isinstance(annotation, ArrayOf) and not type_named_by(annotation.element):
        why = f"the annotation of {subject} has something other than one element type in its brackets"
        raise emit.error(why, "write one like sb.Array[sb.f32]; any number of axes is taken")
    if annotation is Stack and isinstance(thing, ArrayValue):
        thing.buffer.hidden_axes = 1
        return thing
    result = _Matcher(emit, subject, launched).match(thing, annotation)
    if result is None:
        raise emit.error(
            f"{subject} is annotated {_spelling(annotation)}, but got {describe(thing)}",
            "convert the value, or change the annotation; without one, any type is taken",
        )
    return result


def _is_constant(thing: Thing) -> bool:
    if isinstance(thing, Compound):
        return all(map(_is_constant, thing.items))
    return not isinstance(thing, ArrayValue) and all(
        isinstance(s.value, nodes.Const) for s in scalars_in(thing)
    )


def _spelling(annotation: Any) -> str:
    if isinstance(annotation, ArrayOf):
        return f"sb.Array[{_spelling(annotation.element)}]"
    if isinstance(annotation, type) and issubclass(annotation, ArrayAnnotation):
        return "sb.Array"
    type_ = type_named_by(annotation)
    if type_ and annotation not in (bool, int, float, complex):
        return f"sb.{type_}"
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


class _Matcher:
    def __init__(self, emit: Emitter, subject: str, launched: bool) -> None:
        self._emit = emit
        self._subject = subject
        self._launched = launched

    def match(self, thing: Thing, annotation: Any) -> Thing | None:
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is typing.Union or origin is UnionType:
            exact = [
                part for part in parts if isinstance(thing, Number) and type_named_by(part) is thing.type
            ]
            return next(filter(None, (self.match(thing, part) for part in (*exact, *parts))), None)
        if origin is tuple and isinstance(thing, Tuple) and parts:
            parts = parts[:1] * len(thing.items) if parts[-1] is ... else parts
            items = tuple(filter(None, map(self.match, thing.items, parts)))
            return Tuple(items, thing.sort) if len(items) == len(parts) == len(thing.items) else None
        if isinstance(annotation, ArrayOf):
            is_right = isinstance(thing, ArrayValue) and thing.type is type_named_by(annotation.element)
            return thing if is_right else None
        if type_ := type_named_by(annotation):
            if type_.is_complex:
                number = self._complex(thing, annotation, type_) if isinstance(thing, Number) else None
            else:
                number = self._number(thing, annotation, type_) if isinstance(thing, ScalarValue) else None
            return number and _as_same_object(number, thing)
        sort = type(None) if annotation is None else origin or annotation
        if not isinstance(sort, type) or sort in (Any, object):
            return thing  # a type variable or the like says nothing that can be checked
        return thing if _is_instance(thing, sort) else None

    def _complex(self, number: Number, annotation: Any, type_: Type) -> Thing | None:
        if annotation is complex:
            return as_complex(self._emit, [number], self._subject)[0]
        pair = number if isinstance(number, ComplexValue) else ComplexValue.of(number)
        real, imag = (self._number(part, annotation, type_.part) for part in pair.parts)
        return real and imag and ComplexValue(real, imag)

    def _number(self, scalar: ScalarValue, annotation: Any, type_: Type) -> ScalarValue | None:
        emit = self._emit
        if annotation is float:
            return scalar if scalar.type.is_float else ScalarValue(convert(emit, scalar, F64), True)
        if annotation is int:
            if scalar.type.is_float:
                return None
            return scalar if scalar.weak or scalar.type is U64 else ScalarValue(emit.cast(scalar.value, I64))
        if scalar.type is not type_:
            untyped = scalar.weak or (self._launched and scalar.type is I64)
            if not untyped or not (type_.is_float or (type_.is_integer and scalar.type.is_integer)):
                return None
        as_python_number = ScalarValue(scalar.value, True, scalar.literal) if scalar.type is I64 else scalar
        return ScalarValue(convert_exactly(emit, as_python_number, type_, self._subject))


def _as_same_object(new: Thing, old: Thing) -> Thing:
    """An annotation makes no copy in Python."""
    for part, before in zip(scalars_in(new), scalars_in(old), strict=False):
        part.arrays, part.serial, part.source = before.arrays, before.serial, before.source
    return new


def _is_instance(thing: Thing, sort: type) -> bool:
    match thing:
        case ArrayValue():
            return issubclass(sort, ArrayAnnotation | np.ndarray)
        case Tuple():
            if fields := getattr(sort, "_fields", None):
                return thing.fields == tuple(fields)
            return issubclass(tuple, sort) or issubclass(thing.sort, sort)
        case Record():
            return issubclass(thing.sort, sort)
        case Structured():
            return issubclass(sort, ArrayAnnotation | np.ndarray | np.void)
        case Range():
            return issubclass(range, sort)
        case Static():
            return isinstance(thing.object, sort)
    return issubclass(thing.type.dtype.type, sort)

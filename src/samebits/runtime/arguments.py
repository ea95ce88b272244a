"""Match a call's arguments to a kernel's parameters, and take them apart for the frontend and the device."""

from __future__ import annotations

import array
import copy
import enum
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.frontend import (
    Argument,
    ArrayArg,
    ConstArg,
    KernelSource,
    RecordArg,
    ScalarArg,
    Shape,
    TupleArg,
    default_of,
)
from samebits.frontend.python.signature import field_names
from samebits.frontend.semantics.overloads import has_own_operators, is_number
from samebits.introspection import trees
from samebits.introspection.trees import MAX_NESTING, spelled, tuple_items
from samebits.ir.types import BOOL, C128, F64, I64
from samebits.runtime import views
from samebits.runtime.array import Array, is_array, operand_view_of, place_of
from samebits.runtime.distributed import Distributed
from samebits.runtime.recorder import Iteration
from samebits.source import caller_span, counted

_EMPTY = inspect.Parameter.empty
# Records are opened at each launch, so the commonest types are told first, and no union is built for a test.
_NUMBERS = frozenset({float, int, bool, np.float32, np.float64, np.int32, np.int64, type(None)})
_MAY_BE_STRUCTURED = np.ndarray, Array, np.void
_CONSTANTS = str, type, np.dtype, enum.Enum


class Opened(tuple[Any, ...]):
    """A record as a tuple, which warm calls know how to summarise: a constant, and then its fields.

    The constant is the record's dtype, or has its class and then the fields' names.
    """

    __slots__ = ()


def fields_of(record: Any) -> dict[str, Any]:
    """Those of a dataclass or a structured array."""
    if trees.is_dataclass(record):
        return trees.attributes_of(record)
    return {name: record[name] for name in record.dtype.names}


def _opened_field(field: Any, fields_of: Callable[[Any], dict[str, Any]], depth: int) -> Any:
    """That of a dataclass."""
    kind = type(field)
    if kind in _NUMBERS or ((kind is Array or kind is np.ndarray) and not field.dtype.names):
        return field
    is_constant = isinstance(field, _CONSTANTS) and not is_number(field)
    return ConstArg(field) if is_constant else opened(field, fields_of, depth)


def opened(value: Any, fields_of: Callable[[Any], dict[str, Any]] = fields_of, depth: int = 0) -> Any:
    """The value with its dataclasses and structured arrays `Opened`, or itself if it has none."""
    if type(value) is Opened:
        return value
    if depth > MAX_NESTING:
        why = f"an argument holds itself, or is nested more than {MAX_NESTING} deep"
        raise LaunchError(why, caller_span(), "pass its arrays and numbers in a flatter tuple or dataclass")
    if isinstance(value, tuple):
        stored = trees.stored(value)
        items = [opened(item, fields_of, depth + 1) for item in stored]
        return value if all(map(operator.is_, items, stored)) else tuple.__new__(type(value), items)
    if isinstance(value, _MAY_BE_STRUCTURED):
        if not (dtype := value.dtype).names:
            return value
        items = [opened(field, fields_of, depth + 1) for field in fields_of(value).values()]
        return Opened((ConstArg(dtype), *items))
    if not trees.is_dataclass(value) or is_array(value):
        return value
    fields = fields_of(value)
    items = [_opened_field(field, fields_of, depth + 1) for field in fields.values()]
    return Opened((ConstArg((type(value), *fields)), *items))


class Parameters:
    """A kernel's parameters."""

    def __init__(self, source: KernelSource) -> None:
        self._source = source
        self.names = tuple(source.signature.parameters)
        self._defaults: dict[str, object] = {}
        self._defaults_from: object = _EMPTY  # the `__defaults__` that they were read from
        self.constants = [at for at, name in enumerate(self.names) if name in source.const_parameters]
        self.plain_count: int | None = len(self.names)  # so many positional arguments need no filling in
        self.instance: tuple[object, ...] = ()  # the first argument, if these are a bound method's
        self._with_records: list[int] = []  # the positions at which there have been some

    def _default(self, name: str) -> object:
        function = self._source.plain
        if (given := function.__defaults__) is not self._defaults_from or function.__kwdefaults__:
            self._defaults = {each: default_of(function, each) for each in self.names}
            self._defaults_from = given
        return self._defaults[name]

    def bound_to(self, instance: object) -> Parameters:
        bound = copy.copy(self)
        bound.instance, bound.plain_count, bound.constants = (instance,), None, [*{0, *self.constants}]
        return bound

    def bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """One value per parameter, with those of `sb.Const` parameters wrapped."""
        return self.wrap(self.fill(args, keywords))

    def wrap(self, filled: Sequence[Any]) -> list[Any]:
        return [ConstArg(value) if at in self.constants else opened(value) for at, value in enumerate(filled)]

    def learn_records(self, given: Sequence[Any], bound: Sequence[Any]) -> bool:
        """Whether `wrap` opened records that `arrange` had left. It will open those from now on."""
        found = {at for at, value in enumerate(given) if value is not bound[at]}.difference(self.constants)
        if found:
            self._with_records += found.difference(self._with_records)
            self.plain_count = None
        return bool(found)

    def arrange(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """As `fill`, for a call that is to be summarised."""
        given = self.fill(args, keywords)
        for position in self._with_records:
            if position not in self.constants:  # as a bound method's first is
                given[position] = opened(given[position])
        return given

    def fill(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """One value per parameter."""
        args = self.instance + args
        bound, unused = list(args), len(keywords)
        for name in self.names[len(args) :]:
            unused -= name in keywords
            bound.append(keywords[name] if name in keywords else self._default(name))
            if bound[-1] is _EMPTY:
                raise self._mismatch(args, keywords)
        if unused or len(bound) > len(self.names):
            raise self._mismatch(args, keywords)
        return bound

    def _mismatch(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> LaunchError:
        rest = self.names[len(args) :]
        wrong = next((name for name in keywords if name not in rest), None)
        names, count = self.names[len(self.instance) :], len(args) - len(self.instance)
        takes = f"takes {counted(len(names), 'argument')}"
        fix = f"call it as {self._source.name}.launch({', '.join([*names, 'threads=...'])})"
        if wrong is not None:
            why = f"got `{wrong}` twice" if wrong in self.names else f"has no parameter `{wrong}`"
            fix += "; the options are threads=, groups=, group_size= and device="
        elif len(args) > len(self.names):
            why = f"{takes}, but got {count}"
        else:
            missing = [f"`{name}`" for name in rest if name not in keywords and self._default(name) is _EMPTY]
            why = f"{takes}, but got {count + len(keywords)}: nothing for {', '.join(missing)}"
            if set(rest) & {"threads", "groups", "group_size", "device"}:
                fix = "pass a parameter that has the name of a launch's option by position, or rename it"
        notes = [("defined here", self._source.span)]
        return LaunchError(f"kernel `{self._source.name}` {why}", caller_span(), fix, notes)


class Flattened:
    """Bound arguments, checked and taken apart."""

    def __init__(self, names: Sequence[str], bound: Sequence[Any]) -> None:
        self.leaves: list[Any] = []  # a view or a scalar for each of the program's parameters
        self.arrays: list[views.View] = []  # as they were given: a complex one's leaf is another view
        self.places: dict[str, str] = {}  # the devices that hold arguments, each with the name of one
        self.has_foreign_gpu_arrays = False
        self.signature = tuple(map(self._describe, names, bound))
        self.has_complex = _has_complex(self.signature)
        self.shapes: list[Shape] = [
            leaf.shape if isinstance(leaf, np.ndarray) else () for leaf in self.leaves
        ]

    def _describe(self, name: str, value: Any, depth: int = 0) -> Argument:
        what = f"argument `{name}`"
        if value is None or isinstance(value, ConstArg):
            return ConstArg(None) if value is None else value
        if is_number(value) and has_own_operators(type(value)):
            why = f"{what} is a `{type(value).__name__}`, whose own operators a kernel would lose"
            fix = "convert it with float(...) or int(...), or annotate the parameter with sb.Const"
            raise LaunchError(why, caller_span(), fix)
        if isinstance(value, np.number | np.bool_) or (
            isinstance(value, np.generic) and value.dtype.kind == "V"
        ):
            self.leaves += views.as_arguments([value])
            return ScalarArg(views.element_type(value.dtype, what))
        if isinstance(value, Iteration):
            value._require_recording()
            self.leaves.append(value)
            return ScalarArg(I64)
        if is_array(value):
            view = operand_view_of(value, what)
            if place := place_of(value, view):
                self.places.setdefault(place, name)
                self.has_foreign_gpu_arrays |= not isinstance(value, Array | views.DeviceView)
            self.arrays.append(view)
            self.leaves.append(views.as_parts(view))
            return ArrayArg(views.element_type(view.dtype), view.ndim)
        if isinstance(value, float):
            self.leaves.append(float(value))
            return ScalarArg(F64, weak=True)
        if isinstance(value, complex):
            self.leaves += value.real, value.imag
            return ScalarArg(C128, weak=True)
        if isinstance(value, int):
            if not I64.lowest <= value <= I64.highest:
                fix = "pass np.uint64(value) or float(value), or annotate the parameter with sb.Const"
                raise LaunchError(f"{what} is a Python int that does not fit an i64", caller_span(), fix)
            self.leaves.append(value if isinstance(value, bool) else int(value))
            flags = type(value) if isinstance(value, enum.Flag) else None
            return ScalarArg(BOOL if isinstance(value, bool) else I64, flags=flags)
        if type(value) is Opened and depth < MAX_NESTING:
            header, inner = value[0].value, depth + 1
            sort, *fields = header if type(header) is tuple else (header, *header.names)
            names = field_names(name, sort, fields)
            described = (self._describe(*each, inner) for each in zip(names, value[1:], strict=True))
            return RecordArg(tuple(described), sort, tuple(fields))
        if depth < MAX_NESTING and (parts := tuple_items(value)) is not None:
            items = (self._describe(spelled(name, (key,)), item, depth + 1) for key, item in parts.items())
            return TupleArg(tuple(items), type(value))
        raise LaunchError(
            f"{what} is a `{type(value).__name__}`, but a kernel takes arrays, scalars, tuples and records",
            caller_span(),
            _advice(value),
        )


def _has_complex(signature: Sequence[Argument]) -> bool:
    return any(
        _has_complex(each.items) if isinstance(each, TupleArg | RecordArg) else each.type.is_complex
        for each in signature
        if not isinstance(each, ConstArg)
    )


def _advice(value: object) -> str:
    if isinstance(value, tuple):
        return f"nest tuples at most {MAX_NESTING} deep"
    if isinstance(value, Distributed):
        return "only `launch` takes a distributed array: pass its `.numpy()`, or launch in `sb.checking()`"
    if isinstance(value, list | range | memoryview | array.array) or (
        hasattr(value, "__array__") and not isinstance(value, np.generic)
    ):
        return "convert it with np.asarray"
    return "pass its parts in a dataclass, or annotate the parameter with sb.Const to compile it in"

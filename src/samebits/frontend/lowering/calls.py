"""One kernel's compilation: what Python objects mean in it, and how calls are lowered."""

from __future__ import annotations

import enum
import inspect
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from samebits.errors import CompileError
from samebits.frontend.builtins import advice, arrays, intrinsics, library, standard
from samebits.frontend.lowering import generators
from samebits.frontend.lowering.inlining import Inlined
from samebits.frontend.lowering.loops import LoopFindings, LoopVariables
from samebits.frontend.lowering.statements import Consumer, Statements
from samebits.frontend.python.definitions import Func, KernelSource, signature_of
from samebits.frontend.semantics import overloads
from samebits.frontend.semantics.arrays import small_arrays, views
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.operations import records
from samebits.frontend.semantics.sequences import iteration
from samebits.frontend.semantics.sequences.ranges import make_range
from samebits.frontend.semantics.values import (
    WEAK_INT,
    ComplexValue,
    Lazy,
    ScalarValue,
    Static,
    Thing,
    Tuple,
    arrays_behind,
    boolean,
    buffers_in,
    describe,
    integer,
    is_complex,
    outline,
    scalars_in,
    type_named_by,
    with_scalars,
)
from samebits.interchange import is_array
from samebits.introspection.trees import is_dataclass
from samebits.ir.nodes import Bounds, Const, Table, Value
from samebits.ir.types import F64, type_of_dtype

MAX_CALL_DEPTH = 48

for _function, _lowering in (intrinsics.LOWERINGS | standard.LOWERINGS).items():
    library.register(_lowering, _function)

_signature_of = cache(inspect.signature)


@cache
def _cast_to(name: object) -> library.Lowering | None:
    type_ = type_named_by(name)
    return type_ and partial(standard.call_complex_type if type_.is_complex else standard.call_type, type_)


class Compilation(Emitter):
    def __init__(self, group_size: tuple[int, ...], name: str = "", bounds: Bounds = "raise") -> None:
        super().__init__(group_size, name, bounds)
        self.tables: list[Table] = []
        self._facts: dict[Hashable, LoopFindings] = {}
        self._inlined: dict[Hashable, Inlined] = {}
        self._methods: dict[FunctionType, Func] = {}
        self._active: list[Hashable] = []  # the calls being inlined
        self._sequences: dict[int, tuple[object, Thing]] = {}  # by id, with the sequence kept alive

    def lift(self, value: object, name: str = "") -> Thing:
        thing = self._lifted(value, name)
        if isinstance(thing, ScalarValue) and isinstance(value, float | np.floating) and math.isnan(value):
            thing.serial = -1 - len(self._sequences)  # it is older than all that the kernel computes
            return self._sequences.setdefault(id(value), (value, thing))[1]
        return thing

    def _lifted(self, value: object, name: str) -> Thing:
        if overloads.is_number(value) and self.captures.answer(overloads.has_own_operators, type(value)):
            return Static(value)
        if isinstance(value, complex | np.complex64):
            return ComplexValue(*scalars_in(Tuple((self.lift(value.real), self.lift(value.imag)))))
        if isinstance(value, np.generic) and (type_ := type_of_dtype(value.dtype)):
            return ScalarValue(Const(type_, int.from_bytes(value.tobytes(), "little")))
        if isinstance(value, bool):
            return boolean(value)
        if isinstance(value, int):
            return replace(integer(int(value)), origin=type(value) if isinstance(value, enum.Flag) else None)
        if isinstance(value, float):
            return ScalarValue(Const.of(F64, value), weak=True)
        if isinstance(value, range):
            return make_range(self, integer(value.start), integer(value.stop), integer(value.step))
        if isinstance(value, slice):
            return views.slice_record(*map(self.lift, (value.start, value.stop, value.step)))
        if isinstance(value, tuple | list):
            if id(value) not in self._sequences:
                stored = self.captures.contents(value)
                self.check_length(len(stored))
                items = tuple([self.lift(item, name) for item in stored])
                self._sequences[id(value)] = value, Tuple(items, type(value))
            return self._sequences[id(value)][1]
        if type(value) is np.ndarray and (table := self._table(value, name)):
            return table
        if is_array(value):
            raise self.error(
                f"{f'`{name}`' if name else 'this'} holds an array, which cannot be a compile-time constant "
                f"unless it is NumPy's and has at most {small_arrays.MAX_TABLE} elements",
                "pass it to the kernel as an argument, and not as an sb.Const",
            )
        return Static(value, partial(records.captured, self, value) if is_dataclass(value) else None)

    def _table(self, array: np.ndarray[Any, Any], name: str) -> Thing | None:
        if id(array) not in self._sequences and (table := small_arrays.constant(self, array, name)):
            self.captures.elements(array)
            self.tables.append(Table(name, array))
            self._sequences[id(array)] = array, table
        return self._sequences[id(array)][1] if id(array) in self._sequences else None

    def call_numpy(self, function: object, args: Sequence[Thing], keywords: Mapping[str, Thing]) -> Thing:
        return library.numpy().call(self, function, args, keywords)

    def call(self, function: object, args: Sequence[Thing], keywords: Mapping[str, Thing]) -> Thing:
        if isinstance(function, MethodType) and isinstance(function.__func__, Func):
            return self.call(function.__func__, [self.lift(function.__self__), *args], keywords)
        if isinstance(function, type) and records.is_record_class(function):
            new = records.constructor(self, function)
            fields = self._bind(function, new, signature_of(MethodType(new, function)), args, keywords)
            return records.made(self, function, fields)
        if isinstance(function, overloads.Closure):
            return function.lower(*args)
        found: Func | library.Lowering
        if isinstance(function, overloads.Method):
            found = records.lowering_of(function.function) or self._helper(function.function)
            function = function.function
        else:
            found = function if isinstance(function, Func) else self._find(function, args, keywords)
        if isinstance(found, Func):
            source = self.current(found._source)
            arguments = self._bind(function, source.plain, source.signature, args, keywords)
            if source.plain.__code__.co_flags & inspect.CO_GENERATOR:
                return self._generator(source, arguments)
            return self._inline_helper(source, arguments)
        try:
            _signature_of(found).bind(self, *args, **keywords)
        except TypeError as error:
            raise self._mismatch(function, error, list(_signature_of(found).parameters)[1:]) from None
        return found(self, *args, **keywords)

    def _helper(self, method: FunctionType) -> Func:
        if method not in self._methods:
            try:
                self._methods[method] = Func(method)
            except CompileError as error:
                raise self.error(error.why, error.fix) from None
        return self._methods[method]

    def current(self, source: KernelSource) -> KernelSource:
        """The source of the code that the function has now."""
        self.captures.code(source.plain)
        return source.current()

    def _find(
        self, function: object, args: Sequence[Thing], keywords: Mapping[str, Thing]
    ) -> Func | library.Lowering:
        if lowering := arrays.for_call(self, function, args, keywords):
            return lowering
        is_cast = isinstance(function, np.dtype) or (
            isinstance(function, type) and function not in (int, float, complex)
        )
        found = (
            (_cast_to(function) if is_cast else None)
            or (library.find(function, on_complex=True) if any(map(is_complex, args)) else None)
            or library.find(function)
            or arrays.for_any_call(function)
        )
        if found:
            return found
        raise self.error(
            f"{describe(Static(function))} cannot be called in a kernel", advice.for_call(function)
        )

    def _bind(
        self,
        function: object,
        plain: FunctionType,
        signature: inspect.Signature,
        args: Sequence[Thing],
        keywords: Mapping[str, Thing],
    ) -> dict[str, Thing]:
        is_plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in signature.parameters.values())
        if is_plain and not keywords and len(args) == len(signature.parameters):  # `bind` is slow
            return dict(zip(signature.parameters, args, strict=True))
        try:
            given = signature.bind_partial(*args, **keywords).arguments
        except TypeError as error:
            raise self._mismatch(function, error, list(signature.parameters)) from None
        things: dict[str, Thing] = {}
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                things[name] = Tuple(given.get(name, ()))
            elif parameter.kind is parameter.VAR_KEYWORD:
                continue
            elif name in given:
                things[name] = given[name]
            elif (default := self.captures.default(plain, name)) is not parameter.empty:
                things[name] = self.lift(default, name)
            else:
                raise self._mismatch(
                    function, f"missing a required argument: {name!r}", list(signature.parameters)
                )
        return things

    def _mismatch(self, function: object, error: object, parameters: list[str]) -> CompileError:
        name = describe(Static(function))
        return self.error(
            f"wrong arguments for {name}: {error}", f"in a kernel it takes ({', '.join(parameters)})"
        )

    def _inline_helper(self, source: KernelSource, arguments: dict[str, Thing]) -> Thing:
        everything = Tuple(tuple(arguments.values()))
        if buffers_in(everything) or not self.reachable or self.follows_objects:
            return self.inline(source, arguments)
        scalars, firsts = scalars_in(everything), dict[Value, int]()
        integers = [each.value for each in scalars if each.type.is_integer]
        ranges = tuple((self.limits(each), self.is_count(each)) for each in integers)
        repeats = tuple(firsts.setdefault(each.value, at) for at, each in enumerate(scalars))
        key = source, outline(everything), _known(everything), ranges, repeats
        if (earlier := self._inlined.get(key)) and earlier.can_be_copied:
            self.spend(everything.size)
            self.lost_objects = True
            return earlier.copy(self, scalars)
        site, start, used_group, self.uses_group = self.span, len(self.body), self.uses_group, False
        iterators = self.iterators
        try:
            result = self.inline(source, arguments)
            is_plain = self.iterators == iterators and not arrays_behind(result)
            if not earlier and not self.first_error and is_plain:
                self._inlined[key] = Inlined(site, scalars, self.body[start:], result, self.uses_group)
        finally:
            self.uses_group |= used_group
        return result

    def inline(self, source: KernelSource, arguments: dict[str, Thing], *, launched: bool = False) -> Thing:
        """Lower a function here, and again if a read needs a loop to be a sure one."""
        caller = None if launched else self.span
        arguments = self._received(source, arguments, launched)
        everything = Tuple(tuple(arguments.values()))
        self.spend(everything.size + 5)
        form = source, outline(everything)
        self._enter(
            source, (form, *(_known(arguments[name]) for name in source.const_parameters & {*arguments}))
        )
        # Constants are part of the key, since they decide which assignments are compiled.
        key = (
            form,
            _known(everything),
            *map(self.shapes.get, buffers_in(everything)),
            *(self.limits(each.value) for each in scalars_in(everything) if each.kind == WEAK_INT),
        )
        arguments = {name: _without_joins(thing) for name, thing in arguments.items()}
        checkpoint = self.checkpoint()
        try:
            while True:
                facts = self._facts.setdefault(key, LoopFindings())
                variables = LoopVariables(self, facts)
                result = Statements(self, source, variables, caller).run(arguments, launched=launched)
                if variables.should_be_sure != facts.sure:
                    self._facts[key] = LoopFindings(sure=variables.should_be_sure)
                elif len(self._active) == 1 and self.follows_objects and self.lost_objects:
                    self.lost_objects = False
                else:
                    break
                self.try_again(checkpoint)
        finally:
            self._active.pop()
        if self.first_error and (launched or variables.failed):
            raise self.first_error
        return _without_joins(result)

    def _received(
        self, source: KernelSource, arguments: dict[str, Thing], launched: bool
    ) -> dict[str, Thing]:
        if starred := source.tree.args.kwarg or (source.tree.args.vararg if launched else None):
            why = f"a {'kernel' if launched else 'helper'} cannot collect arguments in `{starred.arg}`"
            raise CompileError(
                why,
                source.span_of(starred, None if launched else self.span),
                "name each parameter, or pass a tuple",
            )
        if isinstance(source.function, MethodType):
            arguments = {
                source.plain.__code__.co_varnames[0]: self.lift(source.function.__self__),
                **arguments,
            }
        return arguments

    def _generator(self, source: KernelSource, arguments: dict[str, Thing]) -> Thing:
        def generate(consumer: Consumer) -> None:
            self._enter(source, (source, consumer.site, outline(Tuple(tuple(arguments.values())))))
            try:
                generators.Generator(self, source, caller, consumer, len(self._active)).generate(arguments)
            finally:
                self._active.pop()

        received, caller = self._received(source, arguments, launched=False), self.span
        arguments = {name: _without_joins(thing) for name, thing in received.items()}
        return iteration.fresh(self, Lazy(lambda: generators.refuse_items(self, source.name), None, generate))

    def _enter(self, source: KernelSource, call: Hashable) -> None:
        if call in self._active:
            raise self.error(
                f"`{source.name}` calls itself, and helpers are inlined, so they cannot be recursive",
                "write a loop, with sb.local for a stack; only recursion on an sb.Const or a tuple unrolls",
            )
        if len(self._active) > MAX_CALL_DEPTH:
            self.span = self.span and self.span._replace(caller=None)
            raise self.give_up(f"helpers are nested more than {MAX_CALL_DEPTH} deep", "write a loop instead")
        self._active.append(call)


def _without_joins(thing: Thing) -> Thing:
    """A helper's code may be copied, so it may not add to its caller's joins, nor the caller to its own."""
    scalars = scalars_in(thing)
    if not any(scalar.join for scalar in scalars):
        return thing
    return with_scalars(thing, (replace(scalar, join=None) for scalar in scalars))


def _known(thing: Thing) -> Hashable:
    """What is known of a thing's scalars while compiling."""
    return tuple(
        (
            scalar.kind,
            scalar.origin,
            scalar.arrays,
            scalar.literal,
            scalar.value if isinstance(scalar.value, Const) else None,
        )
        for scalar in scalars_in(thing)
    )

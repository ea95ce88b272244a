"""One kernel's compilation: what Python objects mean in it, and how calls are lowered."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, partial
from types import MethodType

import numpy as np

from samebits.errors import CompileError
from samebits.frontend import advice, intrinsics, library, standard
from samebits.frontend.captures import Captures
from samebits.frontend.definitions import Func, KernelSource
from samebits.frontend.emitter import Emitter
from samebits.frontend.ranges import make_range
from samebits.frontend.reuse import Inlined
from samebits.frontend.statements import Statements
from samebits.frontend.values import (
    Scalar,
    Static,
    Thing,
    Tuple,
    boolean,
    buffers_in,
    describe,
    integer,
    outline,
    scalars_in,
    type_named_by,
)
from samebits.frontend.variables import Facts, Variables
from samebits.interchange import is_array
from samebits.ir.nodes import Const, Value
from samebits.ir.types import F64, type_of_dtype

MAX_CALL_DEPTH = 48

for _function, _lowering in (intrinsics.LOWERINGS | standard.LOWERINGS).items():
    library.register(_lowering, _function)

_signature_of = cache(inspect.signature)


@cache
def _cast_to(name: object) -> library.Lowering | None:
    type_ = type_named_by(name)
    return partial(standard.call_type, type_) if type_ else None


class Compilation(Emitter):
    def __init__(self, group_size: tuple[int, ...]) -> None:
        super().__init__(group_size)
        self.captures = Captures()
        self._facts: dict[Hashable, Facts] = {}
        self._inlined: dict[Hashable, Inlined] = {}
        self._active: list[Hashable] = []  # the calls being inlined
        self._sequences: dict[int, tuple[object, Tuple]] = {}  # by id, with the sequence kept alive

    def lift(self, value: object, name: str = "") -> Thing:
        if isinstance(value, np.generic) and (type_ := type_of_dtype(value.dtype)):
            return Scalar(Const(type_, int.from_bytes(value.tobytes(), "little")))
        if isinstance(value, bool):
            return boolean(value)
        if isinstance(value, int):
            return integer(int(value))
        if isinstance(value, float):
            return Scalar(Const.of(F64, value), weak=True)
        if isinstance(value, range):
            return make_range(self, integer(value.start), integer(value.stop), integer(value.step))
        if isinstance(value, tuple | list):
            if id(value) not in self._sequences:
                self.check_length(len(value))
                if isinstance(value, list):
                    self.captures.contents(value)
                items = tuple([self.lift(item, name) for item in value])
                self._sequences[id(value)] = value, Tuple(items, getattr(value, "_fields", None))
            return self._sequences[id(value)][1]
        if is_array(value):
            raise self.error(
                f"{f'`{name}`' if name else 'this'} holds an array, which cannot be a compile-time constant",
                "pass it to the kernel as an argument, and not as an sb.Const",
            )
        if isinstance(value, complex):
            raise self.error("kernels have no complex numbers", "keep the two parts in a pair of floats")
        return Static(value)

    def call(self, function: object, args: Sequence[Thing], keywords: Mapping[str, Thing]) -> Thing:
        if isinstance(function, MethodType) and isinstance(function.__func__, Func):
            return self.call(function.__func__, [self.lift(function.__self__), *args], keywords)
        if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
            fields = self._bind(function, _signature_of(function), args, keywords)
            return Tuple(tuple(fields.values()), function._fields)
        found = function if isinstance(function, Func) else self._find(function)
        if isinstance(found, Func):
            return self._inline_helper(
                found._source, self._bind(function, found._source.signature, args, keywords)
            )
        try:
            _signature_of(found).bind(self, *args, **keywords)
        except TypeError as error:
            raise self._mismatch(function, error, list(_signature_of(found).parameters)[1:]) from None
        return found(self, *args, **keywords)

    def _find(self, function: object) -> Func | library.Lowering:
        is_cast = isinstance(function, type | np.dtype) and function is not float
        found = (_cast_to(function) if is_cast else None) or library.find(function)
        if found:
            return found
        raise self.error(
            f"{describe(Static(function))} cannot be called in a kernel", advice.for_call(function)
        )

    def _bind(
        self,
        function: object,
        signature: inspect.Signature,
        args: Sequence[Thing],
        keywords: Mapping[str, Thing],
    ) -> dict[str, Thing]:
        try:
            given = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise self._mismatch(function, error, list(signature.parameters)) from None
        things: dict[str, Thing] = {}
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                things[name] = Tuple(given.get(name, ()))
            elif parameter.kind is not parameter.VAR_KEYWORD:
                things[name] = given[name] if name in given else self.lift(parameter.default, name)
        return things

    def _mismatch(self, function: object, error: TypeError, parameters: list[str]) -> CompileError:
        name = describe(Static(function))
        return self.error(
            f"wrong arguments for {name}: {error}", f"in a kernel it takes ({', '.join(parameters)})"
        )

    def _inline_helper(self, source: KernelSource, arguments: dict[str, Thing]) -> Thing:
        everything = Tuple(tuple(arguments.values()))
        if buffers_in(everything) or not self.reachable:
            return self.inline(source, arguments)
        scalars, firsts = scalars_in(everything), dict[Value, int]()
        ranges = tuple(self.limits(each.value) for each in scalars if each.type.is_integer)
        repeats = tuple(firsts.setdefault(each.value, at) for at, each in enumerate(scalars))
        key = source, outline(everything), _known(everything), ranges, repeats
        if (earlier := self._inlined.get(key)) and earlier.can_be_copied:
            self.spend(everything.size)
            return earlier.copy(self, scalars)
        site, start, used_group, self.uses_group = self.span, len(self.body), self.uses_group, False
        try:
            result = self.inline(source, arguments)
            if not earlier and not self.first_error:
                self._inlined[key] = Inlined(site, scalars, self.body[start:], result, self.uses_group)
        finally:
            self.uses_group |= used_group
        return result

    def inline(self, source: KernelSource, arguments: dict[str, Thing], *, launched: bool = False) -> Thing:
        """Lower a function here, again and again until the types of its variables hold still."""
        caller = None if launched else self.span
        if starred := source.tree.args.kwarg or (source.tree.args.vararg if launched else None):
            why = f"a {'kernel' if launched else 'helper'} cannot collect arguments in `{starred.arg}`"
            raise CompileError(why, source.span_of(starred, caller), "name each parameter, or pass a tuple")
        if isinstance(source.function, MethodType):
            arguments = {
                source.plain.__code__.co_varnames[0]: self.lift(source.function.__self__),
                **arguments,
            }
        everything = Tuple(tuple(arguments.values()))
        self.spend(everything.size + 5)
        form = source, outline(everything)
        self._enter(
            source, (form, *(_known(arguments[name]) for name in source.const_parameters & {*arguments}))
        )
        # Constants are part of the key, since they decide which assignments are compiled.
        facts = self._facts.setdefault((form, _known(everything)), Facts())
        checkpoint, earlier_error = self.checkpoint(), self.first_error
        try:
            while True:
                variables = Variables(self, facts)
                body = Statements(self, self.captures, source, variables, caller)
                result = body.run(arguments, launched=launched)
                if variables.settled:
                    break
                self.roll_back(checkpoint)
                self.first_error = earlier_error
        finally:
            self._active.pop()
        if self.first_error and (launched or body.failed):
            raise self.first_error
        return result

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


def _known(thing: Thing) -> Hashable:
    """What is known of a thing's scalars while compiling."""
    return tuple(
        (
            scalar.kind,
            scalar.is_cast,
            scalar.literal,
            scalar.value if isinstance(scalar.value, Const) else None,
        )
        for scalar in scalars_in(thing)
    )

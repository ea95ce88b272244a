"""How each type of callable is called. What is neither followed nor known is refused here."""

from __future__ import annotations

import datetime
import functools
import itertools
import operator
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from samebits.errors import CompileError, Error
from samebits.introspection.guards import MISSING
from samebits.introspection.origins import is_built_in, is_of_compiled_library, is_ours, module_of, package_of
from samebits.tracing.core import registry
from samebits.tracing.core.refusals import Raised, refusal, unsupported
from samebits.tracing.core.registry import RULES, name_of
from samebits.tracing.core.state import Known, current
from samebits.tracing.core.tracer import ARRAY, ArrayLike, Tracer, lift
from samebits.tracing.python import interpreter
from samebits.tracing.python.models import natives, numpy_objects, unions
from samebits.tracing.python.models.calls import NAMED_MODELS, call, caller, model, model_each
from samebits.tracing.python.models.foreign import labelled, libraries
from samebits.tracing.python.models.stdlib import attributes, containers, iteration, numbers, stacking, text
from samebits.tracing.python.state import optionals
from samebits.tracing.python.state.values import CONTAINERS, as_sequence, holds_traced, is_plain, type_of
from samebits.tracing.rules.arrays import creation
from samebits.tracing.rules.ufuncs import call_ufunc

_RANDOM_FIX = "draw the numbers outside and pass them in, or use sb.random with a seed and a counter"
# The parts of samebits that work on traced values.
_TRACING = "samebits.tracing", "samebits.science", "samebits.calendar", "samebits.frontend", "samebits.ode"
_NOT_TRACING = "samebits.ode.model", "samebits.ode.solver"
# They make types or search text, with no state and no floats.
_PURE_PACKAGES = "typing", "types", "re", "abc", "_abc", "_struct", "keyword", "unicodedata"
_NOT_FOLLOWED = "typing", "re", "threading", "queue"
# They look at types and shapes, or compute with integers, so the host's answer is everyone's.
_OF_NUMPY = frozenset(
    """can_cast dtype finfo iinfo isdtype issubdtype min_scalar_type
    normalize_axis_index normalize_axis_tuple promote_types""".split()
)
_PROMOTING = {np.where: 1, np.clip: 0}  # as ufuncs do, from this argument on
_DATA = int, float, complex, bytes, range, slice, np.dtype, np.generic, type(None)
_INEXACT_ON_COMPLEX = "mul", "rmul", "truediv", "rtruediv", "abs"
_DATES = datetime.date, datetime.datetime, datetime.timedelta
_OF_THE_HOST = frozenset("astimezone fromtimestamp now timestamp today utcnow".split())
# A compiled library's Python is followed only where it looks something up, since its formulas may change.
_LOOKING_UP = frozenset("__getattr__ __getitem__ __iter__ __len__ __contains__".split())
_MODULES_THAT_LOOK_UP = "scipy.constants._codata", "torch.nn.modules.container", "torch.nn.modules.module"


def _is_generator_of_numbers(value: Any) -> bool:
    return "random" in sys.modules and isinstance(value, sys.modules["random"].Random)


def _refused(function: Any, owner: Any = None) -> Error:
    """`owner` is the object whose method it is."""
    module = module_of(function if owner is None else type(owner))
    if module.startswith(("numpy.random", "scipy.stats", "torch.random")) or _is_generator_of_numbers(owner):
        return unsupported(f"{name_of(function)}, which would draw only once,", _RANDOM_FIX)
    if isinstance(owner, Iterator):
        why = f"this `{type(owner).__name__}` is older than the call, so an item would be taken only once"
        return refusal(why, "take the item outside the jitted function, and pass it in")
    if owner is not None:
        name = "__call__" if function is type(owner).__call__ else function.__name__
        return unsupported(f"`{type(owner).__name__}.{name}`", libraries.OUTSIDE)
    return unsupported(
        name_of(function), "" if module.startswith(("numpy", "samebits")) else libraries.OUTSIDE
    )


def _by_rule(rule: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    made = natives.ours(rule, *args, **keywords)
    is_whole = type(made) is Tracer and made.kind is not ARRAY and not made.type.part.is_float
    return made.concrete() if is_whole and current().when_known(made.node) is Known.ALWAYS else made


def _as_operand(value: Any) -> Any:
    return as_sequence(optionals.present(value))


def _of_library(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A function whose code is not followed."""
    heap = current().heap
    function, args = heap.fixed(function), tuple(map(_as_operand, args))
    is_tracing = module_of(function).startswith(_TRACING) and not module_of(function).startswith(_NOT_TRACING)
    if is_tracing and function not in RULES:
        return natives.ours(function, *args, **keywords)
    is_of_numpy = package_of(function) in ("numpy", "ml_dtypes") and function.__name__ in _OF_NUMPY
    if package_of(function) in _PURE_PACKAGES or (is_of_numpy and not holds_traced((args, keywords))):
        return natives.pure(function, *args, **keywords)  # before the search for a rule imports them all
    key = function if registry.find(function) else name_of(function)
    if function in stacking.JOINING and args and heap.log_in(args[0]) and "out" not in keywords:
        return stacking.joined(function, *args, **keywords)
    if registry.find(key):
        if labelled.is_among(args, keywords):
            return labelled.numpy_call(function, *args, **keywords)
        if (
            function in _PROMOTING
            and len(args) == 3
            and unions.are_among(args[(first := _PROMOTING[function]) :])
        ):
            args = (*args[:first], *(unions.promoted(args[first:]) or args[first:]))
            if unions.are_among(args) and not keywords and unions.are_operands(args):
                return unions.over_cases(functools.partial(_of_library, function), *args)
        return _by_rule(functools.partial(registry.call, key), *args, **keywords)
    is_method = bool(args) and is_of_compiled_library(type(args[0])) and "." in function.__qualname__
    raise _refused(function, args[0] if is_method else None)


@caller(FunctionType)
def _function(function: FunctionType, /, *args: Any, **keywords: Any) -> Any:
    if function.__code__ is _WITH_ERRSTATE:
        return numpy_objects.call_with_errstate(function, *args, **keywords)
    if named := NAMED_MODELS.get(f"{module_of(function)}.{function.__code__.co_qualname}"):
        return named(current().heap.fixed(function), *args, **keywords)
    if is_of_compiled_library(function) and _looks_up(function, *args[:1]):
        try:
            return interpreter.run_function(function, args, keywords)
        except CompileError:  # by the name that the user called
            raise _refused(function, args[0] if "." in function.__qualname__ else None) from None
    if is_ours(function) or is_of_compiled_library(function) or module_of(function) in _NOT_FOLLOWED:
        return _of_library(function, *args, **keywords)
    if args and _is_generator_of_numbers(args[0]):
        raise _refused(function, args[0])
    if function.__code__ is _DISPATCH:
        return libraries.replay(current().heap.fixed(function), *args)
    return interpreter.run_function(function, args, keywords)


def _looks_up(function: FunctionType, owner: Any = None) -> bool:
    name = function.__name__
    is_access = name in _LOOKING_UP or isinstance(getattr(type(owner), name, None), property)
    return module_of(function) in _MODULES_THAT_LOOK_UP or (is_access and bool(current().heap.outer(owner)))


_DISPATCH = functools.singledispatch(len).dispatch.__code__
_WITH_ERRSTATE = np.errstate()(len).__code__


@caller(BuiltinFunctionType, MethodWrapperType, type(re.compile("").match))
def _built_in(function: Any, /, *args: Any, **keywords: Any) -> Any:
    owner, name = attributes.field(function, "__self__"), attributes.field(function, "__name__")
    if owner is None or owner is MISSING or isinstance(owner, ModuleType):
        return _of_library(function, *args, **keywords)
    if not isinstance(owner, type) or hasattr(type, name):
        if name == "__new__":
            return _new(owner, *args, **keywords)
        return call(getattr(_class_with(type_of(owner), name), name), owner, *args, **keywords)
    if name == "fromkeys":
        return containers.from_keys(owner, *args)
    if owner is itertools.chain:
        return iteration.flattened(*args)
    if issubclass(owner, (*_DATA, str)) or _is_of_dates(owner, name) or name == "__class_getitem__":
        return natives.pure(function, *args, **keywords)
    raise _refused(function)


def _is_of_dates(kind: type, name: str) -> bool:
    """Whether it is a method of dates that asks neither the clock nor the host's time zone."""
    return kind in _DATES and name not in _OF_THE_HOST


def _class_with(kind: type, name: str) -> type:
    return next(base for base in kind.__mro__ if hasattr(vars(base).get(name), "__objclass__"))


@caller(MethodDescriptorType, WrapperDescriptorType)
def _method_of_c(descriptor: Any, owner: Any, /, *args: Any, **keywords: Any) -> Any:
    kind, name, heap = descriptor.__objclass__, descriptor.__name__, current().heap
    may_compute = bool(args or keywords) and (name[0] != "_" or name == "__getitem__")
    if isinstance(owner, ArrayLike) or (isinstance(owner, np.generic) and may_compute):
        return call(attributes.load(lift(owner), name), *args, **keywords)
    if name == "__get__":
        instance, holder = args[0], args[1] if args[1:] else type(args[0])
        return attributes.bind(owner, MISSING if instance is None else instance, holder)
    if kind in containers.KINDS and not libraries.is_selectable(owner):
        return containers.method(descriptor, owner, *args, **keywords)
    if issubclass(kind, tuple) and name in vars(tuple):  # as a tensor's shape is
        return containers.method(vars(tuple)[name], owner, *args, **keywords)
    if kind is str:
        return text.method_of_str(descriptor, owner, *args, **keywords)
    if kind is np.ufunc:
        return _by_rule(functools.partial(call_ufunc, owner, name), *args, **keywords)
    if issubclass(kind, _DATA) or (_is_of_dates(type(owner), name) and is_plain(owner)):
        return _of_data(descriptor, owner, *args, **keywords)
    if libraries.is_selectable(owner):
        return call(libraries.attribute(owner, name), *args, **keywords)
    if natives.is_annotation(owner):
        return natives.pure(descriptor, owner, *args)
    if name == "__next__" and not heap.outer(owner):
        return call(next, owner)
    if name == "__iter__" and isinstance(owner, Iterator) and not heap.outer(owner):
        return owner
    is_unknown = kind is object and name not in ("__init_subclass__", "__sizeof__")
    if is_unknown or (heap.outer(owner) and kind is not type):
        raise _refused(descriptor, owner)
    only_keeps = kind in (property, type) or issubclass(kind, BaseException)
    return heap.born(
        natives.run(descriptor, owner, *args if only_keeps else natives.expose(args), **keywords)
    )


def _of_data(descriptor: Any, owner: Any, /, *args: Any, **keywords: Any) -> Any:
    """A method of a number or the like, which may be of the user's subclass."""
    name = descriptor.__name__.strip("_")
    if name in ("pow", "rpow") and isinstance(args[0], int | float):
        base, exponent = (owner, args[0]) if name == "pow" else (args[0], owner)
        return numbers.on_constants(operator.pow, _plain_number(base), _plain_number(exponent))
    if isinstance(owner, complex | np.complexfloating) and name in _INEXACT_ON_COMPLEX:
        if args and not isinstance(args[0], int | float | complex | np.generic):
            return NotImplemented
        raise _refused(descriptor, owner)
    is_operator = descriptor.__name__.startswith("__") and len(args) == 1 and isinstance(owner, int | float)
    if is_operator and name not in ("format", "round") and not isinstance(args[0], int | float):
        return NotImplemented
    return natives.run(descriptor, owner, *args if is_operator else natives.expose(args), **keywords)


def _plain_number(number: Any) -> Any:
    return number if is_plain(number) else (float if isinstance(number, float) else int).__pos__(number)


@caller(np.ufunc)
def _ufunc(ufunc: np.ufunc, /, *args: Any, **keywords: Any) -> Any:
    args = tuple(map(_as_operand, args))
    if labelled.takes(ufunc.__name__, (*args, *keywords.values())):
        return labelled.operate(ufunc, *args, **keywords)
    if unions.are_among(args) and len(args) == ufunc.nin and keywords.keys() <= {"out", "where"}:
        args = (*(unions.promoted(args) or args),)
        if unions.are_among(args) and not keywords and unions.are_operands(args):
            return unions.over_cases(functools.partial(_ufunc, ufunc), *args)
    return _by_rule(functools.partial(call_ufunc, ufunc, "__call__"), *args, **keywords)


caller(type(np.sum))(_of_library)


@caller(MethodType)
def _method(method: MethodType, /, *args: Any, **keywords: Any) -> Any:
    return call(attributes.field(method, "__func__"), attributes.field(method, "__self__"), *args, **keywords)


@model(functools.partial.__call__)
def _partial(partial: Any, /, *args: Any, **keywords: Any) -> Any:
    function, first, named = (attributes.field(partial, name) for name in ("func", "args", "keywords"))
    return call(function, *first, *args, **current().heap.fill(named) | keywords)


@caller(object)
def _object(function: Any, /, *args: Any, **keywords: Any) -> Any:
    if type(function).__name__ == "fortran":  # one of SciPy's wrappers of LAPACK
        return _of_library(function, *args, **keywords)
    method = attributes.method(function, "__call__")
    if method is MISSING:
        raise Raised(TypeError(f"{type_of(function).__name__!r} object is not callable"))
    if module_of(type(function)) == "uarray":  # the dispatcher of `scipy.fft`
        return _of_library(function, *args, **keywords)
    is_known = isinstance(function, functools.partial | type) or libraries.is_selectable(function)
    if is_built_in(type(function)) and not is_known:
        owner = attributes.load(function, "__self__", None)
        raise (
            _refused(function, owner)
            if hasattr(function, "__name__")
            else _refused(method.__func__, function)
        )
    return call(method, *args, **keywords)


model(operator.call)(call)


# Classes


@model(type.__call__)
@caller(type)
def _construct(kind: Any, /, *args: Any, **keywords: Any) -> Any:
    if issubclass(kind, np.generic):
        if not holds_traced(args) and not any(isinstance(arg, list | tuple) for arg in args):
            return natives.pure(kind, *args, **keywords)
        if unions.are_among(args):
            return unions.over_cases(functools.partial(_construct, kind), *args)
        current().step()
        return natives.ours(creation.scalar_of, kind, *args)
    if is_of_compiled_library(kind) or (
        is_ours(kind) and not issubclass(kind, (tuple, BaseException, *CONTAINERS))
    ):
        return _of_library(kind, *args, **keywords)
    made = call(attributes.load(kind, "__new__"), kind, *args, **keywords)
    if isinstance(made, kind):
        call(attributes.required_method(made, "__init__"), *args, **keywords)
    return made


def _new(base: Any, kind: type, /, *args: Any, **keywords: Any) -> Any:
    """The `__new__` of a class that is written in C."""
    if base in (tuple, frozenset):
        args = (call(base, *args),)
    elif base in (int, float, str):
        args = (natives.expose(call(base, *args, **keywords)),)
    elif base in (object, SimpleNamespace, *containers.KINDS):
        args = ()
    elif not issubclass(base, BaseException):
        raise _refused(kind)
    heap = current().heap
    if type(heap.lookup(kind, "__del__")) is FunctionType:
        raise unsupported(
            f"making a `{kind.__name__}`, which has a `__del__`,", "make it outside the jitted function"
        )
    made = heap.born(natives.run(base.__new__, kind, *args))
    heap.born(attributes.namespace_of(made))
    return made


model(object.__init__)(lambda *args, **keywords: None)
model(object.__eq__)(lambda one, other: True if one is other else NotImplemented)
model(*(vars(object)[f"__{name}__"] for name in ("lt", "le", "gt", "ge")))(lambda one, other: NotImplemented)
model(object.__hash__)(lambda value: object.__hash__(current().heap.fixed(value)))


@model(object.__ne__)
def _differs(one: Any, other: Any) -> Any:
    is_equal = call(attributes.required_method(one, "__eq__"), other)
    return is_equal if is_equal is NotImplemented else call(operator.not_, is_equal)


def _holding(kind: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """For an object that keeps its arguments, and does nothing with them."""
    return current().heap.born(natives.run(kind, *args, **keywords))


@model(MappingProxyType)
def _read_only(mapping: Any) -> Any:
    if not isinstance(mapping, dict) or not is_built_in(type(mapping)):
        raise _refused(MappingProxyType)
    return _holding(MappingProxyType, current().heap.fill(mapping))


@model(functools.partial)
def _make_partial(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Python would take an outer one apart natively."""
    if isinstance(function, functools.partial) and current().heap.outer(function):
        return _holding(functools.partial, operator.call, function, *args, **keywords)
    return _holding(functools.partial, function, *args, **keywords)


model_each(_holding, slice, property, staticmethod, classmethod, MethodType)
model_each(natives.pure, *_DATES, bytes, chr, ord, bin, hex, oct, sys.intern, os.fspath)

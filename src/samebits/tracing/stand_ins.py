"""What traced code sees in place of libraries' functions and types, and of the user's objects."""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from samebits.tracing.refusals import refusal, unsupported
from samebits.tracing.registry import RULES, call, name_of, rule
from samebits.tracing.state import CURRENT, Known, current
from samebits.tracing.tracer import ARRAY, ArrayLike, Tracer, is_traced
from samebits.tracing.watches import MISSING

_UFUNC_METHODS = ("reduce", "accumulate", "outer", "at", "reduceat")
_RANDOM_FIX = "draw the numbers outside and pass them in, or use sb.random with a seed and a counter"

# They look at types and shapes, or compute with integers, so the host's answer is everyone's.
_ON_HOST = frozenset(
    """broadcast_shapes can_cast diag_indices finfo geterr iinfo isdtype issubdtype min_scalar_type ndindex
    normalize_axis_index normalize_axis_tuple promote_types seterr set_printoptions
    tril_indices triu_indices""".split()
)


def real(value: Any) -> Any:
    """What a stand-in stands for."""
    if type(value) is TypeStandIn:
        return value._real
    if type(value) in (Routed, Watched):
        return object.__getattribute__(value, "_real")
    return tuple(map(real, value)) if type(value) is tuple else value


class Routed:
    """A library's function, which goes to its rule even when no argument is traced."""

    def __init__(self, function: Any, method: str = "__call__") -> None:
        self._real, self._method = function, method

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        function, trace = self._real, CURRENT.get()
        if trace is None:
            return getattr(function, self._method)(*args, **keywords)
        if isinstance(function, np.ufunc):
            made = call("ufunc", function, self._method, *args, **keywords)
        elif function in RULES or name_of(function) in RULES:
            made = call(function if function in RULES else name_of(function), *args, **keywords)
        else:
            return self._on_host(args, keywords)
        is_whole = type(made) is Tracer and made.kind is not ARRAY and not made.type.is_float
        return made.concrete() if is_whole and trace.when_known(made.node) is Known.ALWAYS else made

    def _on_host(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        function = self._real
        owner = getattr(function, "__self__", None)
        module = str(getattr(function, "__module__", None) or type(owner).__module__)
        if module.startswith("numpy.random"):
            raise unsupported(f"`np.random.{function.__name__}`, which would draw only once,", _RANDOM_FIX)
        if isinstance(owner, random.Random):
            raise unsupported(f"`random.{function.__name__}`, which would draw only once,", _RANDOM_FIX)
        is_allowed = not module.startswith("numpy") or function.__name__ in _ON_HOST
        if not is_allowed or is_traced((args, keywords)):
            raise unsupported(name_of(function))
        made = function(*map(watch_whole, args), **keywords)
        return Watched(made, is_outside=False) if hasattr(made, "tocsr") else made

    def __getattr__(self, name: str) -> Any:
        if isinstance(self._real, np.ufunc) and name in _UFUNC_METHODS:
            return Routed(self._real, name)
        return getattr(self._real, name)

    def __eq__(self, other: object) -> bool:
        return bool(self._real == real(other))

    def __hash__(self) -> int:
        return hash(self._real)

    def __repr__(self) -> str:
        return repr(self._real)


class TypeStandIn(type):
    """`float`, `np.float32` and the like: each converts traced values, and still serves as a dtype."""

    _real: Any

    def __call__(cls, /, *args: Any, **keywords: Any) -> Any:
        if CURRENT.get() is None:
            return cls._real(*args, **keywords)
        return RULES["construct"](cls._real, *args, **keywords)

    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(type_of(value), cls._real)

    def __subclasscheck__(cls, other: Any) -> bool:
        return issubclass(real(other), cls._real)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._real, name)

    def __eq__(cls, other: object) -> bool:
        return bool(cls._real == real(other))

    def __hash__(cls) -> int:
        return hash(cls._real)


@functools.cache
def stand_in_for(kind: type) -> TypeStandIn:
    has_dtype = issubclass(kind, np.generic | int | float)
    return TypeStandIn(kind.__name__, (), {"_real": kind, **({"dtype": np.dtype(kind)} if has_dtype else {})})


def type_of(value: Any) -> type:
    """The type that the value would have without tracing."""
    if isinstance(value, ArrayLike):
        return value.python_type if type(value) is Tracer else np.ndarray
    return type(real(value))


class Super:
    """`super()`, whose methods are traced too."""

    def __init__(self, *args: Any) -> None:
        frame = sys._getframe(1)
        kind, owner = args or (frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]])
        vars(self).update(_owner=owner, _found=super(real(kind), real(owner)))

    def __getattribute__(self, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        if name == "__dict__":
            return own
        member, trace = getattr(own["_found"], name), CURRENT.get()
        if trace is not None and isinstance(member, MethodType):
            return MethodType(trace.adopter.adopt(member.__func__), own["_owner"])
        return member


class _Dtype:
    """A dtype whose `.type` converts traced values."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        kind: type = dtype.type
        self.dtype, self.type = dtype, stand_in_for(kind)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dtype, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.dtype == other)

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __str__(self) -> str:
        return str(self.dtype)


rule("dtype")(_Dtype)


class Keyed:
    """`np.mgrid` and the like."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __getitem__(self, key: Any) -> Any:
        current().step()
        return self._read(key)


class Watched:
    """A module, a class or an object. What traced code reads of it is adopted, and its methods are traced."""

    __slots__ = ("_is_outside", "_real")

    def __init__(self, target: Any, is_outside: bool = True) -> None:
        object.__setattr__(self, "_real", target)
        object.__setattr__(self, "_is_outside", is_outside)

    def __getattribute__(self, name: str) -> Any:
        target, trace = real(self), CURRENT.get()
        if trace is not None and name in ("__dict__", "__reduce_ex__"):  # `vars` or `copy` sees it all
            watch_whole(self)
        if trace is None or name in ("__class__", "__dict__", "__reduce_ex__"):
            return getattr(target, name)
        adopter = trace.adopter
        if isinstance(target, random.Random):
            return adopter.adopt(getattr(target, name))
        if not isinstance(target, ModuleType | type) and name not in getattr(target, "__dict__", ()):
            member = next((vars(kind)[name] for kind in type(target).__mro__ if name in vars(kind)), None)
            if isinstance(member, property):
                return adopter.adopt(member.fget)(self)
            if isinstance(member, FunctionType) or hasattr(type(member), "explain"):
                return MethodType(adopter.adopt(member), self)
        try:
            found = getattr(target, name)
        except AttributeError:  # `hasattr`, or `getattr` with a default
            if object.__getattribute__(self, "_is_outside"):
                trace.watches.place((id(target), name), functools.partial(getattr, target, name, MISSING))
            raise
        if not object.__getattribute__(self, "_is_outside") or id(found) in adopter.originals:
            return found
        if isinstance(found, MethodType):
            return adopter.adopt(found)
        return adopter.read(target, name, functools.partial(getattr, target, name, MISSING))

    def __setattr__(self, name: str, value: Any) -> None:
        target, trace = real(self), CURRENT.get()
        if trace is not None and object.__getattribute__(self, "_is_outside"):
            value = trace.adopter.written(target, name, getattr(target, name, MISSING), value)
        setattr(target, name, value)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        target = real(self)
        if not isinstance(target, type):
            return self.__call__(*args, **keywords)
        if CURRENT.get() is None or issubclass(target, tuple | dict | list):
            return target(*args, **keywords)
        is_frozen = getattr(getattr(target, "__dataclass_params__", None), "frozen", False)
        if is_frozen or target.__new__ is not object.__new__:
            current().watches.methods(target)
            return Watched(target(*args, **keywords), is_outside=False)
        made = Watched(object.__new__(target), is_outside=False)
        made.__init__(*args, **keywords)  # type: ignore[misc]
        return made

    def __matmul__(self, other: Any) -> Any:
        if getattr(real(self), "format", None) == "csr":
            return call("spmv", self, other)
        if hasattr(real(self), "tocsr"):
            raise refusal("a sparse matrix must be in CSR form", "convert it with `.tocsr()`")
        return self.__matmul__(other)

    def __bool__(self) -> bool:
        name = next((name for name in ("__bool__", "__len__") if hasattr(type(real(self)), name)), None)
        return name is None or bool(getattr(self, name)())

    def __eq__(self, other: object) -> bool:
        return bool(real(self) == real(other))

    def __hash__(self) -> int:
        return hash(real(self))

    def __repr__(self) -> str:
        return repr(real(self))

    def __str__(self) -> str:
        return str(real(self))


def watch_whole(value: Any) -> Any:
    """The real object, for code that is not followed."""
    if type(value) is Watched and object.__getattribute__(value, "_is_outside"):
        current().watches.whole(real(value))
    return real(value)


def _forwarded(name: str, is_operator: bool = False) -> Callable[..., Any]:
    def method(self: Any, *args: Any) -> Any:
        if not hasattr(type(real(self)), name):
            if is_operator:
                return NotImplemented
            raise TypeError(f"a `{type(real(self)).__name__}` has no `{name}`")
        return getattr(self, name)(*args)

    return method


_OPERATORS = "add sub mul truediv floordiv mod pow and or xor".split()
for _name in "getitem setitem len iter next contains enter exit float neg pos abs invert".split():
    setattr(Watched, f"__{_name}__", _forwarded(f"__{_name}__"))
for _name in (
    *(side + name for name in _OPERATORS for side in ("", "r", "i")),
    "rmatmul",
    "lt",
    "le",
    "gt",
    "ge",
):
    setattr(Watched, f"__{_name}__", _forwarded(f"__{_name}__", is_operator=True))

"""How traced code meets the world around it, with no change to NumPy or to any module.

A function runs as a twin: the same code, with globals and a closure of its own. All that it reads there is
adopted: an array becomes a tracer, a function a twin, and a library's function goes to its rule.
"""

from __future__ import annotations

import builtins
import contextlib
import copy
import enum
import functools
import inspect
import random
import sys
from collections import deque
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from samebits.frontend.definitions import Func
from samebits.ir.types import type_of_dtype
from samebits.runtime.array import is_array
from samebits.runtime.kernel import Kernel
from samebits.tracing import trees
from samebits.tracing.counters import Uses, uses_in
from samebits.tracing.refusals import refusal
from samebits.tracing.registry import RULES, call
from samebits.tracing.stand_ins import Keyed, Routed, Super, Watched, real, stand_in_for, type_of
from samebits.tracing.state import CURRENT, Known, Trace, untraced
from samebits.tracing.tracer import ARRAY, ArrayLike, Tracer, is_traced
from samebits.tracing.unfollowed import OPAQUE, is_collection, is_users, package_of, summary
from samebits.tracing.watches import MISSING, Reader, is_plain

_GRIDS = {
    id(np.mgrid): ("grid", True),
    id(np.ogrid): ("grid", False),
    id(np.r_): ("join", 0),
    id(np.c_): ("join", 1),
}
_FOLLOWED_MODULES = ("dataclasses", "math", "random")  # of the standard library
_CONVERTING = (float, int, bool, type, np.ndarray, np.broadcast, np.ndenumerate, np.vectorize)


class Namespace(dict[str, Any]):
    """A twin's globals. Only what the twin assigns is stored here."""

    def __init__(self, adopter: Adopter, names: dict[str, Any]) -> None:
        self.adopter, self.names = adopter, names
        self.is_numpys = package_of(names.get("__name__")) == "numpy"
        self.given: dict[str, Any] = {
            name: names[name] for name in ("__name__", "__file__", "__package__", "__spec__") if name in names
        }
        self.given["__builtins__"] = _BUILTINS
        super().__init__(self.given)

    def __missing__(self, name: str) -> Any:
        adopter = self.adopter
        if CURRENT.get() is not adopter.trace:
            return self.names[name]
        if name not in self.names:
            if name not in _BUILTINS:
                raise KeyError(name)
            return adopter.adopt(_BUILTINS[name])
        if self.is_numpys:
            return adopter.borrow(self.names[name])
        return adopter.read(self.names, name, functools.partial(self.names.get, name, MISSING))

    def get(self, name: str, default: Any = None) -> Any:
        """For the compiler of a kernel that is defined in traced code."""
        return self.names.get(name, default)


class _Borrowed:
    """A module, as NumPy's own code sees it."""

    def __init__(self, adopter: Adopter, module: ModuleType) -> None:
        self._adopter, self._module = adopter, module

    def __getattr__(self, name: str) -> Any:
        return self._adopter.borrow(getattr(self._module, name))


def _import(*args: Any, **keywords: Any) -> Any:
    module, trace = __import__(*args, **keywords), CURRENT.get()
    return trace.adopter.adopt(module) if trace else module


_BUILTINS = {**vars(builtins), "__import__": _import}


class Adopter:
    def __init__(self, trace: Trace, capture: Callable[[Any], Tracer]) -> None:
        self.trace = trace
        self.originals: dict[int, Any] = {}  # by the id of what each became
        self._capture = capture
        self._adopted: dict[int, Any] = {}  # by the id of the original
        self._kept: list[Any] = []
        self._namespaces: dict[int, Namespace] = {}
        self._cells: list[tuple[CellType, str, Any]] = []
        self._containers: list[tuple[Any, Any, Any]] = []
        self._twins: list[FunctionType] = []
        self._set_up: list[tuple[object, str]] = []  # attributes that were found unset, and then assigned

    def read(self, holder: object, name: Hashable, reader: Reader) -> Any:
        is_stable = isinstance(holder, ModuleType) and not is_users(holder.__name__)
        return self.adopt(reader() if is_stable else self.trace.watches.place((id(holder), name), reader))

    def written(self, holder: object, name: Hashable, old: Any, new: Any, uses: Uses | None = None) -> Any:
        """What to store where traced code assigns to something outside it.

        An attribute is stored at once. All else is stored when the trace ends, and comes with its `uses`.
        """
        if new is self._adopted.get(id(old), MISSING):
            return old
        place, watches = (id(holder), name), self.trace.watches
        was_read = watches.was_read(place) if uses is None else uses.reads > 0
        watches.written(place, uses)
        if not is_traced(new):
            return self.originals.get(id(new), real(new))
        is_set_up = (old is None or old is MISSING) and (was_read or isinstance(holder, dict))
        if is_set_up and uses is None:  # its array may yet change
            self._set_up.append((holder, str(name)))
        elif uses is not None and not is_traced(settled := self._settled(new)):
            if summary(settled, {}) == summary(old, {}):
                return old
            if is_set_up:
                watches.expire()
                return settled
        if is_array(old):
            why = f"this replaces the captured array `{name}` with a traced value, for one call only"
            raise refusal(why, f"store into it with `{name}[...] = value`, or return the value")
        if was_read and isinstance(old, int | float | np.number) and is_traced(new := self._settled(new)):
            why = f"this replaces the captured number `{name}` with a traced value, for one call only"
            raise refusal(why, f"make it a 0-d array and store with `{name}[...] = value`, or return it")
        return real(new)

    def _settled(self, value: Any) -> Any:
        """With real arrays for its constants, so that a table made on first use outlives the trace."""
        if type(value) is tuple:
            return tuple(map(self._settled, value))
        if type(value) is Tracer and value.scope.is_open and value.scope.trace is self.trace:
            if self.trace.when_known(value.node) is Known.ALWAYS:
                return np.array(value.concrete()) if value.kind is ARRAY else value.concrete()
        return value

    def adopt(self, value: Any) -> Any:
        found = self._adopted.get(id(value), MISSING)
        if found is not MISSING:
            return found
        if is_plain(value) or isinstance(value, ArrayLike | Routed | Watched) or id(value) in self.originals:
            return value
        return self._keep(value, self._convert(value))

    def _keep(self, value: Any, made: Any) -> Any:
        self._kept += value, made
        self._adopted[id(value)] = made
        if made is not value:
            self.originals[id(made)] = value
        return made

    def _convert(self, value: Any) -> Any:
        if value is super:
            return Super
        if isinstance(value, type):
            if value in _CONVERTING or value in np.sctypeDict.values():
                return stand_in_for(value)
            is_followed = is_users(value.__module__) and not issubclass(
                value, enum.Enum | BaseException | tuple
            )
            if not is_followed:
                self.trace.watches.methods(value)
            return Watched(value) if is_followed else value
        if is_array(value):
            if isinstance(value, np.ndarray) and type_of_dtype(value.dtype) is None:
                self.trace.watches.whole(value)
                return value
            return self._capture(value)
        if isinstance(value, ModuleType):
            is_plain_module = (
                not is_users(value.__name__) and package_of(value.__name__) in sys.stdlib_module_names
            )
            return value if is_plain_module and value.__name__ not in _FOLLOWED_MODULES else Watched(value)
        if isinstance(value, tuple | list | dict | enum.Enum):
            self.trace.watches.methods(type(value))
        if isinstance(value, tuple):
            return trees.assemble(type(value), None, [self.adopt(item) for item in value])
        if isinstance(value, list | deque | dict):
            return self._container(value)
        if is_collection(value):
            self.trace.watches.whole(value)
            return value
        if isinstance(value, Func):
            return self.adopt(value._source.function)
        if isinstance(value, Kernel):
            return SimpleNamespace(launch=functools.partial(call, "launch", value))
        if id(value) in _GRIDS:
            name, option = _GRIDS[id(value)]
            return Keyed(functools.partial(RULES[name], option))
        if isinstance(value, functools.partial):
            keywords = {name: self.adopt(item) for name, item in value.keywords.items()}
            return functools.partial(self.adopt(value.func), *self.adopt(value.args), **keywords)
        module = type(value).__module__
        if isinstance(value, enum.Enum):
            return value
        if is_users(module) or module.startswith(("scipy.sparse", "numpy.random", "argparse")):
            return Watched(value)
        if isinstance(value, SimpleNamespace | random.Random):
            return Watched(value)
        return self._callable(value) if callable(value) else value

    def _callable(self, value: Any) -> Any:
        if isinstance(getattr(value, "__self__", None), random.Random):
            return Routed(value)
        if isinstance(value, np.ufunc) or (isinstance(value, Hashable) and value in RULES):
            return Routed(value)
        if isinstance(value, FunctionType) and (
            isinstance(value.__globals__, Namespace)
            or package_of(value.__globals__.get("__name__")) == "samebits"
        ):
            return value
        if isinstance(value, FunctionType) and hasattr(value, "dispatch") and hasattr(value, "registry"):
            return functools.partial(self._dispatched, value)
        if isinstance(value, FunctionType) and any(
            isinstance(each, FunctionType) and is_users(each.__globals__.get("__name__"))
            for each in (value, inspect.unwrap(value))  # a library's decorator may wrap the user's function
        ):
            return self.twin(value)
        if hasattr(value, "cache_info"):
            return functools.partial(self._cached, value)
        if isinstance(value, np.vectorize):
            return RULES[np.vectorize](self.adopt(value.pyfunc), value.otypes, signature=value.signature)
        if isinstance(value, MethodType) and isinstance(self.adopt(value.__self__), Watched):
            if package_of(type(value.__self__).__module__) not in OPAQUE:
                return MethodType(self.adopt(value.__func__), self.adopt(value.__self__))
        owner = getattr(value, "__self__", None)
        if isinstance(value, BuiltinFunctionType) and (is_array(owner) or isinstance(owner, list | dict)):
            return getattr(self.adopt(owner), value.__name__)
        module = getattr(value, "__module__", None) or type(owner).__module__
        return Routed(value) if package_of(module) in OPAQUE and hasattr(value, "__name__") else value

    def _dispatched(self, function: Any, first: Any, /, *args: Any, **keywords: Any) -> Any:
        """A `functools.singledispatch` must go by the type that a tracer stands for."""
        return self.adopt(function.dispatch(type_of(first)))(first, *args, **keywords)

    def _cached(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """What a `functools.cache` keeps outlives the trace, so it is made for real, and captured."""
        if is_traced((args, keywords)):
            return self.adopt(function.__wrapped__)(*args, **keywords)
        with untraced():
            kept = function(*real(args), **keywords)
        return self.adopt(kept)

    def borrow(self, value: Any) -> Any:
        """Like `adopt`, for a global of NumPy's own Python code, whose helpers are followed too."""
        if isinstance(value, ModuleType):
            return _Borrowed(self, value)
        if isinstance(value, FunctionType) and value not in RULES and package_of(value.__module__) == "numpy":
            return self.twin(value)
        return self.adopt(value) if callable(value) else value

    def twin(self, function: FunctionType) -> FunctionType:
        known = self._adopted.get(id(function.__code__), {})
        if function in known:
            return known[function]  # type: ignore[no-any-return]
        names = function.__globals__
        if id(names) not in self._namespaces:
            self._namespaces[id(names)] = Namespace(self, names)
        cells = function.__closure__ or ()
        fresh = [cell for cell in cells if id(cell) not in self._adopted]
        closure = tuple(self._adopted.get(id(cell)) or self._keep(cell, CellType()) for cell in cells)
        twin = FunctionType(function.__code__, self._namespaces[id(names)], function.__name__, None, closure)
        self._twins.append(twin)
        self._adopted[id(function.__code__)] = {**known, function: twin}
        self.originals[id(twin)] = function
        for cell, name in zip(cells, function.__code__.co_freevars, strict=True):
            if any(cell is each for each in fresh):
                with contextlib.suppress(ValueError):  # it is still empty
                    found = cell.cell_contents
                    reader = functools.partial(getattr, cell, "cell_contents")
                    made = found if name == "__class__" else self.read(cell, name, reader)
                    self._adopted[id(cell)].cell_contents = made
                    self._cells.append((cell, name, made))
        twin.__defaults__ = self.adopt(function.__defaults__)
        twin.__kwdefaults__ = {
            name: self.adopt(item) for name, item in (function.__kwdefaults__ or {}).items()
        }
        twin.__dict__ = function.__dict__
        return twin

    def _container(self, value: Any) -> Any:
        made = self._keep(value, copy.copy(value))
        if not isinstance(value, dict):
            made.clear()
            made.extend(map(self.adopt, value))
        else:
            if (attributes := getattr(value, "__dict__", value)) is not value:
                self.trace.watches.whole(attributes)
            for key in value:
                if not is_plain(key):
                    self.trace.watches.whole(key)
                made[key] = self.read(value, key, functools.partial(value.get, key, MISSING))
        self._containers.append((value, made, copy.copy(made)))
        return made

    def close(self) -> None:
        """Pass on what traced code assigned to globals, closures and captured containers."""
        for holder, name in self._set_up:
            if is_traced(now := getattr(holder, name, None)):
                setattr(holder, name, self._settled(now))
        for namespace in self._namespaces.values():
            names = namespace.names
            for name in namespace.keys() - namespace.given.keys() - {"__warningregistry__"}:
                codes = {twin.__code__ for twin in self._twins if twin.__globals__ is namespace}
                uses = uses_in(codes, name, "GLOBAL")
                names[name] = self.written(names, name, names.get(name, MISSING), namespace.pop(name), uses)
        for cell, name, given in self._cells:
            if (now := (own := self._adopted[id(cell)]).cell_contents) is not given:
                codes = {twin.__code__ for twin in self._twins if id(own) in map(id, twin.__closure__ or ())}
                uses = uses_in(codes, name, "DEREF")
                cell.cell_contents = self.written(cell, name, cell.cell_contents, now, uses)
        for value, made, given in self._containers:
            if isinstance(value, dict):
                self._close_dict(value, made, given)
            else:
                self._close_list(value, made, given)

    def _close_list(self, value: Any, made: Any, given: Any) -> None:
        if list(map(id, made)) == list(map(id, given)):
            self.trace.watches.items(value)
            return
        for old, now, stays in zip(value, [*made, *[MISSING] * len(given)], given, strict=False):
            if now is not stays and is_array(old):
                why = "this moves or replaces the arrays of a captured list, for one call only"
                raise refusal(why, "pass the list as an argument, or store into them with `a[...] = value`")
        value.clear()
        value.extend(self.originals.get(id(item), item) for item in made)

    def _close_dict(self, value: dict[Any, Any], made: dict[Any, Any], given: dict[Any, Any]) -> None:
        for key, now in made.items():
            if now is not given.get(key, MISSING):
                old = value.get(key, MISSING)  # reads of an item are not seen, so assume that a flag has some
                value[key] = self.written(value, key, old, now, Uses(int(isinstance(old, bool)), 1))
        for key in given.keys() - made.keys():
            del value[key]
        if made.keys() == given.keys():
            keys = list(value)
            self.trace.watches.condition(lambda: list(value) == keys)

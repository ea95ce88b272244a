"""What Python may read where the trace does not follow it, in a form that shows any later change."""

from __future__ import annotations

import array
import enum
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from samebits.frontend.signature import constant_key
from samebits.runtime import copying
from samebits.runtime.array import is_array, view_of
from samebits.tracing.counters import instructions_of

# Their functions are compiled, or convert their arguments at once.
OPAQUE = frozenset("_pytest cupy jax matplotlib ml_dtypes numba numpy pandas pytest scipy torch".split())


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_users(module: object) -> bool:
    package = package_of(module)
    if package == "samebits":
        return False
    if package in sys.stdlib_module_names:  # unless a file of the user's has that name
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is not None and not file.startswith((sys.base_prefix, sys.base_exec_prefix))
    return package not in OPAQUE


def is_collection(value: object) -> bool:
    """Whether it is a library's container, whose items traced code gets as they are."""
    kinds = set, frozenset, bytearray, array.array, Mapping, MappingView
    return _is_table(value) or (isinstance(value, kinds) and not is_users(type(value).__module__))


def _is_table(value: object) -> bool:
    return package_of(type(value).__module__) == "pandas" and hasattr(type(value), "axes")


def summary(value: Any, met: dict[int, Any]) -> Any:
    """Equal for values that hold the same."""
    if isinstance(value, int | float | str | np.generic | type | enum.Enum):
        return constant_key(value)
    if id(value) in met:
        return met[id(value)][0]
    met[id(value)] = len(met), value
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return value.shape, [summary(item, met) for item in value.flat]
    if is_array(value):
        host = value if isinstance(value, np.ndarray) else copying.to_host(view_of(value, "a captured array"))
        return host.dtype, host.shape, host.tobytes()
    if _is_table(value):
        return [summary(part.to_numpy(), met) for part in (value, *value.axes)]
    if isinstance(value, bytearray | array.array):
        return bytes(value)
    if isinstance(value, Mapping):
        return [summary(item, met) for item in value.items()]
    if isinstance(value, tuple | list | deque | set | frozenset | MappingView):
        return [summary(item, met) for item in value]  # type: ignore[union-attr]
    module = type(value).__module__
    is_open = is_users(module) or module.startswith(("scipy.sparse", "argparse"))
    if (is_open or isinstance(value, SimpleNamespace)) and hasattr(value, "__dict__"):
        return summary(vars(value), met)
    return constant_key(value)


def reads_of_methods(kind: type) -> Iterator[Callable[[], Any]]:
    """A reader for each global and closure variable that a class's methods name, through helpers too."""
    met: set[FunctionType] = set()
    for base in kind.__mro__:
        for member in vars(base).values() if is_users(base.__module__) else ():
            yield from _reads_of(getattr(member, "fget", None) or getattr(member, "__func__", member), met)


def _reads_of(function: Any, met: set[FunctionType]) -> Iterator[Callable[[], Any]]:
    if not isinstance(function, FunctionType) or function in met:
        return
    met.add(function)
    module = str(function.__globals__.get("__name__"))
    if not is_users(module) or module.startswith("namedtuple_"):
        return
    cells = function.__closure__ or ()
    readers = [functools.partial(_contents_of, cell) for cell in cells]
    found = None
    for each in instructions_of(function.__code__):
        is_of_module = isinstance(found, ModuleType) and each.opname in ("LOAD_ATTR", "LOAD_METHOD")
        space = function.__globals__ if each.opname == "LOAD_GLOBAL" else {}
        space = vars(found) if is_of_module and is_users(getattr(found, "__name__", "")) else space
        found = space.get(each.argval) if space else None
        if space and each.argval in space and not isinstance(found, ModuleType):
            readers.append(functools.partial(space.get, each.argval))
    for read in readers:
        yield read
        yield from _reads_of(read(), met)


def _contents_of(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is still empty
        return None

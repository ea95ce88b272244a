"""What the verifier can tell of any Python object: whose it is, and what it holds."""

from __future__ import annotations

import dataclasses
import functools
import sys
from argparse import Namespace
from collections import ChainMap, UserDict, UserList
from enum import Enum
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from samebits.backends.protocol import Device
from samebits.errors import Error
from samebits.frontend.python.definitions import Func
from samebits.graph import Graph
from samebits.interchange import detached, has_state_dict, is_tensor
from samebits.introspection.origins import package_named
from samebits.ode import Model
from samebits.plans.plan import Plan
from samebits.runtime.array import is_array, stored_view_of
from samebits.runtime.kernel import Kernel
from samebits.runtime.views import DeviceView, View
from samebits.tracing.function import Jit

# These hold none of a run's data, so they are neither searched nor copied.
SHARED = (type, ModuleType, FunctionType, Enum, Device, Kernel, Func, Graph)
# What these hold is scratch memory and compiled code, which runs need not agree on.
UNSEARCHED = (Jit, Model, Plan)
SCALARS = (type(None), int, float, complex, str, bytes, np.generic)

_RECORDS = (SimpleNamespace, Namespace, UserDict, UserList, ChainMap)


def is_standard(module: object) -> bool:
    return package_named(module) in sys.stdlib_module_names


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether a module belongs to Python, to samebits, or to an installed package that does not use it."""
    package = package_named(module)
    if package == "samebits" or is_standard(package):
        return True
    file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)
    return is_installed and not _uses_samebits(package)


@functools.cache
def _uses_samebits(package: str) -> bool:
    modules = [module for name, module in sys.modules.copy().items() if package_named(name) == package]
    values = (value for module in modules for value in list(getattr(module, "__dict__", {}).values()))
    samebits = sys.modules["samebits"]
    return any(value is samebits or type(value) in (Kernel, Func, Jit) for value in values)


def is_record(value: object) -> bool:
    """Whether its attributes are the program's data, rather than a library's private affairs."""
    kind = type(value)
    is_plain_data = dataclasses.is_dataclass(kind) or issubclass(kind, _RECORDS) or has_state_dict(value)
    return is_plain_data or not is_library(kind.__module__)


def has_gradient(value: Any) -> bool:
    """Whether it is a tensor whose `.grad` a backward pass sets."""
    return is_tensor(value) and bool(value.requires_grad and value.is_leaf)


def slots_of(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]


def attributes_of(value: object) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in slots_of(type(value)) if hasattr(value, name)}
    return {**slots, **getattr(value, "__dict__", {})}


def memory_of(value: object) -> View | None:
    """The view behind any library's array, of any dtype. None for anything else, or if it is not given up."""
    if isinstance(value, np.ndarray):
        return value if isinstance(value, DeviceView) else np.asarray(value)
    if isinstance(value, np.generic) or not is_array(value):
        return None
    try:
        return stored_view_of(detached(value), "an array")
    except Error:  # such as a sparse tensor
        return None


def subscript(key: object, position: int) -> str:
    """A key's name is the same in every run, which the `repr` of an object need not be."""
    return f"[{key!r}]" if is_plain(key) else f"[#{position}]"


def is_plain(value: object) -> bool:
    return all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, (*SCALARS, Enum))

"""Whose code a function or a class is."""

from __future__ import annotations

from types import FunctionType
from typing import Any

# Their Python soon reaches compiled code, so it is better refused by the name that the user called.
_COMPILED = frozenset(
    """cupy jax jaxlib matplotlib ml_dtypes numba numpy pandas polars pyarrow scipy tensorflow torch
    xarray""".split()
)
_IMMUTABLE_TYPE = 1 << 8  # one of a class's flags


def module_of(value: Any) -> str:
    """That of a function's code, whatever `functools.wraps` made it claim."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    return str(getattr(value, "__module__", None))


def package_named(module: object) -> str:
    """The top-level package in a module's name."""
    return str(module).partition(".")[0]


def package_of(value: Any) -> str:
    return package_named(module_of(value))


def is_ours(value: Any) -> bool:
    return package_of(value) == "samebits"


def is_of_compiled_library(value: Any) -> bool:
    return package_of(value) in _COMPILED


def is_built_in(kind: type) -> bool:
    """Whether the class is written in C, and closed to changes."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)

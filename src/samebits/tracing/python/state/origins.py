"""Whose code a function or a class is."""

from __future__ import annotations

from types import FunctionType
from typing import Any

# Their Python soon reaches compiled code, so it is better refused by the name that the user called.
_COMPILED = frozenset(
    "cupy jax jaxlib matplotlib ml_dtypes numba numpy pandas polars pyarrow scipy tensorflow torch".split()
)


def module_of(value: Any) -> str:
    """That of a function's code, whatever `functools.wraps` made it claim."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    return str(getattr(value, "__module__", None))


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0]


def is_ours(value: Any) -> bool:
    return package_of(value) == "samebits"


def is_of_compiled_library(value: Any) -> bool:
    return package_of(value) in _COMPILED

"""Python built-ins that are written in LLVM's language, for tests that every warm call makes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from samebits.backends.cpu.loader import Library
from samebits.backends.cpu.targets import cpu_for
from samebits.backends.llvm.toolchain import cached_object
from samebits.locking import COMPILER_LOCK

_new_built_in = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _library(file: Path) -> Library:
    return Library(cached_object(file.read_text(), cpu_for(None).target), ["method"])


def built_in(file: Path, description: bytes) -> Callable[..., Any]:
    """The function whose `PyMethodDef` is the file's `method`, with the description as its `self`."""
    with COMPILER_LOCK:
        function: Callable[..., Any] = _new_built_in(_library(file)["method"], description, None)
    return function

"""Work out the symbolic sizes of a graph for one call."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from samebits.dynamo import GENERATED
from samebits.torch.graphs.steps import Symbolic, symbolics_in

Sizes = dict[str, int]  # the value of each symbol in one call


class Formulas:
    """Works out the `Symbolic`s in some value. It runs at each call, so it is written as two expressions."""

    def __init__(self, value: Any) -> None:
        self.symbolics, self._value = symbolics_in(value), value
        if self.symbolics:
            self._names: dict[str, Any] = {"math": math, "torch": torch}
            self._numbers = compile(self._spelled(tuple(self.symbolics)), GENERATED, "eval")
            self._whole = compile(self._spelled(value), GENERATED, "eval")

    def _spelled(self, value: Any) -> str:
        if type(value) is Symbolic:
            return _printed(value.expression)
        if not symbolics_in(value):
            self._names[name := f"fixed{len(self._names)}"] = value
            return name
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {self._spelled(each)}" for key, each in value.items()) + "}"
        items = "".join(f"{self._spelled(each)}, " for each in value)
        if type(value) in (list, tuple):
            return f"[{items}]" if type(value) is list else f"({items})"
        return f"{self._spelled(tuple.__new__)}({self._spelled(type(value))}, ({items}))"

    def numbers(self, sizes: Sizes) -> tuple[Any, ...]:
        return eval(self._numbers, self._names, sizes) if self.symbolics else ()

    def value(self, sizes: Sizes) -> Any:
        return eval(self._whole, self._names, sizes) if self.symbolics else self._value


@functools.lru_cache(maxsize=4096)
def _printed(expression: Any) -> str:
    return PythonPrinter().doprint(expression)

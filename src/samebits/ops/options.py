"""Check the options of a call of `sb.ops`, traced or not."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from samebits.errors import LaunchError
from samebits.source import caller_span

_Choice = TypeVar("_Choice")


class OptionChecks:
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def error(self, why: str, fix: str) -> LaunchError:
        return LaunchError(f"sb.ops.{self.name}: {why}", caller_span(), fix)

    def integer(self, name: str, value: Any, least: int | None = None) -> int:
        try:
            if not isinstance(value, bool | np.bool_):
                number = operator.index(value)
                if least is None or number >= least:
                    return number
        except TypeError:
            pass
        fix = "pass an int" + ("" if least is None else f" of at least {least}")
        raise self.error(f"{name}={reprlib.repr(value)} is not valid", fix)

    def choice(self, name: str, value: Any, choices: Collection[_Choice]) -> _Choice:
        for choice in choices:
            if isinstance(value, type(choice)) and value == choice:
                return choice
        fix = f"choose from {', '.join(map(repr, choices))}"
        raise self.error(f"{name}={reprlib.repr(value)} is not valid", fix)

    def require_order(self, *compared: Any) -> None:
        """Each is an array, a dtype or None."""
        if any(getattr(each, "dtype", each).kind == "c" for each in compared if each is not None):
            raise self.error(
                "complex numbers have no order", "pass their `abs`, their `.real` or their `.imag`"
            )

    def is_in_blocks(self, order: Any, a: np.dtype[Any], b: np.dtype[Any]) -> bool:
        """Whether that is the order of a matrix product of these dtypes."""
        if self.choice("order", order, ("serial", "blocks")) == "serial":
            return False
        if a != b or a.name not in ("float16", "bfloat16"):
            why = f'order="blocks" takes two arrays of f16 or two of bf16, not {a} and {b}'
            raise self.error(why, "convert with `.astype`, or leave out order=")
        return True

    def axis(self, axis: Any, ndim: int) -> int:
        """One axis, counted from 0."""
        number = self.integer("axis", axis)
        if not -ndim <= number < ndim:
            fix = f"pass an axis from {-ndim} to {ndim - 1}" if ndim else "leave out axis="
            raise self.error(f"there is no axis {number} in an array of {ndim} axes", fix)
        return number % ndim

    def axes(self, axis: Any, ndim: int) -> tuple[int, ...]:
        """One axis, several, or all for None, in ascending order."""
        if axis is None:
            return tuple(range(ndim))
        if not isinstance(axis, tuple | list):
            return (self.axis(axis, ndim),)
        chosen = sorted(self.axis(each, ndim) for each in axis)
        if len(set(chosen)) < len(chosen):
            raise self.error(f"axis={reprlib.repr(axis)} repeats an axis", "name each axis once")
        return tuple(chosen)

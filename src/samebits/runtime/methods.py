"""The operators and NumPy methods of an `sb.Array`. They all arrive at its NumPy protocols."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_NUMBERS = frozenset({int, float})


def _method(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(np, name)(self, *args, **options)

    method.__name__, method.__doc__ = name, f"As `np.{name}` of the array."
    return method


def _operator(name: str, ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    """The usual operands are spared NumPy's search for an override, which takes as long as a launch."""
    usual = getattr(NDArrayOperatorsMixin, f"__{name}__")

    def operator(self: Any, other: Any) -> Any:
        is_plain = type(other) is type(self) or type(other) in _NUMBERS
        return self._operate(ufunc, self, other) if is_plain else usual(self, other)

    return operator


def _with_reflection(name: str, ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Any], ...]:
    usual = getattr(NDArrayOperatorsMixin, f"__r{name}__")

    def reflected(self: Any, other: Any) -> Any:
        return self._operate(ufunc, other, self) if type(other) in _NUMBERS else usual(self, other)

    return _operator(name, ufunc), reflected


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def operator(self: Any, other: Any) -> Any:
        return ufunc(self, other) if self._stands_for_a_scalar() else ufunc(self, other, out=(self,))

    return operator


class NumpyMethods(NDArrayOperatorsMixin):
    __slots__ = ()

    def _stands_for_a_scalar(self) -> bool:
        """If so, `x += y` leaves the value alone for whoever else holds it."""
        return False

    __add__, __radd__ = _with_reflection("add", np.add)
    __sub__, __rsub__ = _with_reflection("sub", np.subtract)
    __mul__, __rmul__ = _with_reflection("mul", np.multiply)
    __truediv__, __rtruediv__ = _with_reflection("truediv", np.true_divide)
    __pow__, __rpow__ = _with_reflection("pow", np.power)
    __matmul__, __rmatmul__ = _with_reflection("matmul", np.matmul)
    __and__, __rand__ = _with_reflection("and", np.bitwise_and)
    __or__, __ror__ = _with_reflection("or", np.bitwise_or)
    __lt__ = _operator("lt", np.less)
    __le__ = _operator("le", np.less_equal)
    __gt__ = _operator("gt", np.greater)
    __ge__ = _operator("ge", np.greater_equal)

    __iadd__ = _in_place(np.add)
    __isub__ = _in_place(np.subtract)
    __imul__ = _in_place(np.multiply)
    __itruediv__ = _in_place(np.true_divide)
    __ifloordiv__ = _in_place(np.floor_divide)
    __imod__ = _in_place(np.remainder)
    __ipow__ = _in_place(np.power)
    __ilshift__ = _in_place(np.left_shift)
    __irshift__ = _in_place(np.right_shift)
    __iand__ = _in_place(np.bitwise_and)
    __ixor__ = _in_place(np.bitwise_xor)
    __ior__ = _in_place(np.bitwise_or)

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argsort = _method("argsort")
    clip = _method("clip")
    conj = _method("conj")
    conjugate = _method("conjugate")
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    nonzero = _method("nonzero")
    prod = _method("prod")
    repeat = _method("repeat")
    round = _method("round")
    searchsorted = _method("searchsorted")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var")

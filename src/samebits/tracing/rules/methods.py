"""Give traced values the operators, methods and attributes of NumPy's arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.runtime.array import is_array
from samebits.tracing.registry import call
from samebits.tracing.rules.elementwise import apply, operate
from samebits.tracing.rules.indexing import Flat
from samebits.tracing.rules.products import matmul
from samebits.tracing.rules.python import number
from samebits.tracing.state import current
from samebits.tracing.tracer import ARRAY, PYTHON_TYPES, ArrayLike, Tracer, lift

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "matmul": np.matmul,
    "divmod": np.divmod,
}
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_OPERANDS = (ArrayLike, int, float, complex, np.generic, list, tuple, range)

# Methods that take what the function of that name takes.
LIKE_FUNCTIONS = """all any argmax argmin argpartition argsort choose clip cumprod cumsum diagonal dot max
    mean min nonzero prod put repeat round searchsorted squeeze std sum swapaxes take trace var"""


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Any, *others: Any) -> Any:
        if others and not (isinstance(others[0], _OPERANDS) or is_array(others[0])):
            return NotImplemented
        current().step()
        operands = (*others, self) if is_reflected else (self, *others)
        return matmul(*operands) if ufunc is np.matmul else operate(ufunc, *operands)

    return method


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if type(self) is Tracer and self.kind is not ARRAY:
            return NotImplemented  # a scalar is replaced, not changed
        current().step()
        return matmul(self, other, self) if ufunc is np.matmul else apply(ufunc, self, other, out=self)

    return method


def _calling(function: Any) -> Callable[..., Any]:
    return lambda self, /, *args, **options: call(function, self, *args, **options)


def _reshape(self: Any, *shape: Any, **options: Any) -> Any:
    return call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)


def _transpose(self: Any, *axes: Any) -> Any:
    return call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)


def _copy(self: Any, order: str = "C") -> Any:
    return call(np.astype, self, self.dtype, order)


def _sort(self: Any, *args: Any, **options: Any) -> None:
    self[...] = call(np.sort, self, *args, **options)


def _item(self: Any, *index: Any) -> Any:
    self = lift(self)
    if index:
        self = self.ravel()[index[0]] if len(index) == 1 and type(index[0]) is not tuple else self[index]
    return number({"b": bool, "i": int, "u": int}.get(self.type.kind, float), self)


def _tolist(self: Any) -> Any:
    return [_tolist(row) for row in self] if self.ndim else _item(self)


def _round(self: Any, digits: int | None = None) -> Any:
    if digits is None:
        return number(int, np.rint(self))
    return Tracer(call(np.round, self, digits).node, lift(self).kind)


def _duplicate(self: Any, memo: Any = None) -> Any:
    return self if type(self) is Tracer and self.python_type in PYTHON_TYPES else _copy(self, "K")


_MEMBERS: dict[str, Any] = {
    **{f"__{name}__": _operator(ufunc) for name, ufunc in (_ARITHMETIC | _COMPARISONS | _UNARY).items()},
    **{f"__r{name}__": _operator(ufunc, is_reflected=True) for name, ufunc in _ARITHMETIC.items()},
    **{f"__i{name}__": _in_place(ufunc) for name, ufunc in _ARITHMETIC.items() if name != "divmod"},
    **{name: _calling(getattr(np, name)) for name in (*LIKE_FUNCTIONS.split(), "astype", "ravel")},
    "conj": lambda self: self,
    "conjugate": lambda self: self,
    "reshape": _reshape,
    "transpose": _transpose,
    "copy": _copy,
    "sort": _sort,
    "partition": lambda self, kth, axis=-1: _sort(self, axis),
    "item": _item,
    "tolist": _tolist,
    "view": _calling("view"),
    "flatten": lambda self, order="C": self.ravel(order).copy(),
    "fill": lambda self, value: self.__setitem__(..., value),
    "compress": lambda self, condition, axis=None: call(np.compress, condition, self, axis),
    "T": property(_transpose),
    "mT": property(_calling(np.matrix_transpose)),
    "real": property(lambda self: self),
    "imag": property(_calling(np.imag)),
    "flat": property(Flat, lambda self, values: call(np.put, self, np.arange(self.size), values)),
    "__round__": _round,
    "__copy__": _duplicate,
    "__deepcopy__": _duplicate,
}
for _name, _member in _MEMBERS.items():
    setattr(ArrayLike, _name, _member)

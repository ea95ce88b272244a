"""Give traced values the operators, methods and attributes of NumPy's arrays."""

from __future__ import annotations

import numbers
import operator
import reprlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from samebits.ir.types import I64, U64
from samebits.runtime.array import is_array
from samebits.tape.ir.symbolic import Symbolic
from samebits.tracing.core.ranges import exact_cast
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.registry import call, invoke
from samebits.tracing.core.state import current
from samebits.tracing.core.storage import ReadOnly
from samebits.tracing.core.tracer import (
    ARRAY,
    PYTHON_TYPES,
    SCALAR,
    WEAK,
    ArrayLike,
    Operand,
    Out,
    Tracer,
    lift,
)
from samebits.tracing.rules.arrays.creation import byte_swapped, view_as
from samebits.tracing.rules.arrays.indexing import getitem, setitem
from samebits.tracing.rules.arrays.taking import Flat
from samebits.tracing.rules.checks import one_number
from samebits.tracing.rules.elementwise import apply, is_python_number, is_unlike_numbers, operate
from samebits.tracing.rules.numeric.products import matmul
from samebits.tracing.rules.scalars import number
from samebits.tracing.rules.ufuncs import call_ufunc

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
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_OPERANDS = (ArrayLike, int, Symbolic, float, complex, np.generic)

# Methods that take what the function of that name takes.
LIKE_FUNCTIONS = """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max
    mean min nonzero prod put repeat round searchsorted squeeze std sum swapaxes take trace var"""


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: ArrayLike, *others: Any) -> Any:
        if len(others) > 1 or (others and _leaves_it_to(self, others[0], ufunc)):
            return NotImplemented
        current().step()
        operands = (*others, self) if is_reflected else (self, *others)
        return matmul(*operands) if ufunc is np.matmul else operate(ufunc, *operands)

    return method


def _leaves_it_to(value: Operand, other: Any, ufunc: np.ufunc) -> bool:
    """Whether the operator is the other operand's to answer, as a list's is in `[0] * count`."""
    if isinstance(other, list | tuple | range):
        kind = value.kind if type(value) is Tracer else ARRAY
        return kind is WEAK or (kind is SCALAR and ufunc is np.multiply)
    return not (isinstance(other, _OPERANDS) or is_array(other))


def _equality(ufunc: np.ufunc) -> Callable[..., Any]:
    """Python answers `==` by identity if neither side does, so this must answer or refuse."""

    def method(self: ArrayLike, other: Any) -> Any:
        if not _leaves_it_to(self, other, ufunc):
            current().step()
            return operate(ufunc, self, other)
        if is_python_number(self) and not isinstance(other, numbers.Number):
            return NotImplemented
        if is_unlike_numbers(other):
            return call_ufunc(ufunc, "__call__", self, other)
        raise unsupported(f"a comparison with `{reprlib.repr(other)}`", "convert it to a number or an array")

    return method


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: ArrayLike, other: Operand) -> Any:
        if type(self) is Tracer and self.kind is not ARRAY:
            return NotImplemented  # a scalar is replaced, not changed
        current().step()
        return matmul(self, other, self) if ufunc is np.matmul else apply(ufunc, self, other, out=self)

    return method


def _calling(function: Any) -> Callable[..., Any]:
    return lambda self, /, *args, **options: call(function, self, *args, **options)


def _reshape(self: ArrayLike, *shape: Any, **options: Any) -> Any:
    return call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)


def _transpose(self: ArrayLike, *axes: Any) -> Any:
    return call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)


def _copy(self: ArrayLike, order: str | None = "C") -> Any:
    return call(np.astype, self, self.dtype, order or "C")


def _sort(self: ArrayLike, axis: int = -1, *args: Any, **options: Any) -> None:
    self[...] = call(np.sort, self, operator.index(axis), *args, **options)


def _partition(self: ArrayLike, kth: Any, axis: int = -1) -> None:
    self[...] = call(np.partition, self, kth, operator.index(axis))


def _clip(self: ArrayLike, min: Any = None, max: Any = None, out: Out = None, **options: Any) -> Any:
    return call(np.clip, self, min, max, out, **options)


def _set_all(self: ArrayLike, value: Operand) -> None:
    self[...] = value


def _conjugate(self: ArrayLike) -> Any:
    current().step()
    return operate(np.conjugate, self) if self.dtype.kind == "c" else self


def _set_part(name: str, self: ArrayLike, value: Operand) -> None:
    if name == "imag" and self.dtype.kind != "c":
        raise TypeError("a real array has no imaginary part to set")
    getattr(self, name)[...] = value


def _item(self: ArrayLike, *index: Any) -> Tracer:
    self = lift(self)
    if index:
        index = index[0] if type(index[0]) is tuple else index
        self = self.ravel()[index] if len(index) == 1 else self[index]
    if self.type is U64:
        self = Tracer(exact_cast(self.node, I64))
    return number({"b": bool, "i": int, "u": int, "c": complex}.get(self.type.kind, float), self)


def _tolist(self: Any) -> Any:
    return [_tolist(row) for row in self] if self.ndim else _item(self)


def _set_flags(self: Any, write: bool) -> None:
    if write and not self.is_writable:
        raise unsupported("making a read-only array writable", "write to a `.copy()`")
    if current().heap.outer(self):
        raise unsupported("setting the flags of an array from outside", "set them outside the function")
    self.is_writable = write
    self.path += () if write else (ReadOnly(),)


def _duplicate(self: ArrayLike, memo: Any = None) -> Any:
    return self if type(self) is Tracer and self.python_type in PYTHON_TYPES else _copy(self, "K")


_MEMBERS: dict[str, Any] = {
    **{f"__{name}__": _operator(ufunc) for name, ufunc in (_ARITHMETIC | _COMPARISONS | _UNARY).items()},
    **{f"__r{name}__": _operator(ufunc, is_reflected=True) for name, ufunc in _ARITHMETIC.items()},
    **{f"__i{name}__": _in_place(ufunc) for name, ufunc in _ARITHMETIC.items() if name != "divmod"},
    **{name: _calling(getattr(np, name)) for name in (*LIKE_FUNCTIONS.split(), "astype", "ravel")},
    "__array_ufunc__": lambda self, ufunc, method, /, *inputs, **options: call_ufunc(
        ufunc, method, *inputs, **options
    ),
    "__getitem__": lambda self, key: invoke("getitem", getitem, self, key),
    "__setitem__": lambda self, key, value: invoke("setitem", setitem, self, key, value),
    "__eq__": _equality(np.equal),
    "__ne__": _equality(np.not_equal),
    "conj": _conjugate,
    "conjugate": _conjugate,
    "reshape": _reshape,
    "transpose": _transpose,
    "copy": _copy,
    "sort": _sort,
    "partition": _partition,
    "clip": _clip,
    "item": _item,
    "setflags": _set_flags,
    "tolist": _tolist,
    "byteswap": lambda self, *args, **options: invoke("byteswap", byte_swapped, self, *args, **options),
    "view": lambda self, *args, **options: invoke("view", view_as, self, *args, **options),
    "flatten": lambda self, order="C": self.ravel(order).copy(),
    "fill": lambda self, value: _set_all(self, one_number(value, "the value of `fill`")),
    "compress": lambda self, condition, axis=None: call(np.compress, condition, self, axis),
    "T": property(_transpose),
    "mT": property(_calling(np.matrix_transpose)),
    "real": property(_calling(np.real), partial(_set_part, "real")),
    "imag": property(_calling(np.imag), partial(_set_part, "imag")),
    "flat": property(Flat, lambda self, values: Flat(self).__setitem__(..., values)),
    "__copy__": _duplicate,
    "__deepcopy__": _duplicate,
}
for _name, _member in _MEMBERS.items():
    setattr(ArrayLike, _name, _member)

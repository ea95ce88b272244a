"""What stands for an array or a number while a function is traced."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np

from samebits.ir.types import BOOL, F64, I64, Type
from samebits.runtime.views import View
from samebits.tape.ir.nodes import Constant, Node, Shape
from samebits.tracing.core import state
from samebits.tracing.core.ranges import exact_cast
from samebits.tracing.core.refusals import refusal, unsupported
from samebits.tracing.core.registry import RULES, call
from samebits.tracing.core.state import CURRENT, current
from samebits.tracing.core.storage import (
    Storage,
    Strides,
    ViewStep,
    Windowed,
    extended,
    packed_strides,
    phantom,
    stored,
)


class ValueKind(Enum):
    ARRAY = "an array"
    SCALAR = "a NumPy scalar"
    WEAK = "a Python number"


ARRAY, SCALAR, WEAK = ValueKind
PYTHON_TYPES: dict[type, Type] = {bool: BOOL, int: I64, float: F64}
_PYTHON_KINDS = {"b": bool, "i": int, "f": float}

_BRANCH = (
    "Python cannot branch on traced data, whose value is not known until the function runs",
    "choose elements with np.where(test, a, b), or whole computations with sb.cond; loop with sb.while_loop",
)
_NUMBER = (
    "Python needs a number here, but this is traced data, whose value is not known until the function runs",
    "pass sizes and counts as Python ints; repeat with sb.loop; choose with np.where or sb.cond",
)
_HOST_ARRAY = (
    "this needs a real array, but it is traced data, whose value is not known until the function runs",
    "make arrays that receive traced values with np.zeros or np.zeros_like in the jitted function, and call "
    "other libraries, sb.fixpoint, sb.graph and sb.ode outside it",
)


class ArrayLike:
    """NumPy's operators and methods, each of which goes to a rule. See `rules/methods.py`."""

    __slots__ = ()
    __array_priority__ = 100

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return call("ufunc", ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return call(function, *args, **keywords)

    def __getitem__(self, key: Any) -> Any:
        return call("getitem", self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        call("setitem", self, key, value)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise unsupported(f"the array attribute `{name}`")
        raise AttributeError(f"an array has no attribute {name!r}")

    __gt__: Any
    __le__: Any
    __mul__: Any
    __rsub__: Any
    __ge__: Any
    __truediv__: Any


class Tracer(ArrayLike):
    """A view of a storage. A scalar has a storage of its own, which is never written."""

    __slots__ = ("_shape", "is_writable", "kind", "layout", "path", "scope", "storage", "type")

    def __init__(self, node: Node, kind: ValueKind = ARRAY, layout: Strides = None) -> None:
        self.scope = current().scope
        self.storage = Storage(node, self.scope)
        self.path: tuple[ViewStep, ...] = ()
        self._shape = node.shape
        self.type = node.type
        self.kind = kind
        self.layout = layout
        self.is_writable = kind is ARRAY

    def through(self, step: ViewStep, shape: Shape, layout: Strides = None) -> Tracer:
        """A view of this one."""
        self.require_alive()
        view = Tracer.__new__(Tracer)
        view.scope, view.storage, view.type = self.scope.trace.scope, self.storage, self.type
        view.path, view._shape, view.kind, view.layout = extended(self.path, step), shape, ARRAY, layout
        view.is_writable = self.is_writable
        if type(step) is Windowed:
            view.layout = step.strides(self.layout or packed_strides(self.shape))
        return view

    def require_alive(self) -> None:
        if not self.scope.is_open or self.scope.trace is not CURRENT.get():
            raise state.escaped()

    @property
    def node(self) -> Node:
        """The value that it has now."""
        self.require_alive()
        node = self.storage.node
        for step in self.path:
            node = step.get(self.scope.trace.b, node)
        return node

    def assign(self, value: Node) -> None:
        """`value` has this one's type, and broadcasts to its shape."""
        self.require_alive()
        if not self.is_writable:
            what = "is read-only" if self.kind is ARRAY else "is a scalar, not an array"
            raise ValueError(f"the destination of this assignment {what}")
        self.storage.write(stored(self.scope.trace.b, self.storage.node, self.path, value))

    def phantom(self) -> View:
        """An array with this one's layout, on which the trace now depends."""
        self.scope.trace.depends_on_layout |= self.ndim > 1
        return phantom(self.shape, self.layout)

    @property
    def shape(self) -> Shape:
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        view = call(np.reshape, self, shape, copy=False)
        self.path, self._shape, self.layout = view.path, view.shape, view.layout

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.type.size

    @property
    def strides(self) -> tuple[int, ...]:
        self.scope.trace.depends_on_layout = True
        return tuple(stride * self.itemsize for stride in self.phantom().strides)

    @property
    def nbytes(self) -> int:
        return self.size * self.type.size

    @property
    def python_type(self) -> type:
        """The type of what NumPy would have here."""
        if self.kind is WEAK:
            return _PYTHON_KINDS[self.type.kind]
        return np.ndarray if self.kind is ARRAY else self.dtype.type

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    # Python needs the value

    def known(self) -> View | None:
        return current().value_of(self.node)

    def concrete(self, complaint: tuple[str, str] = _NUMBER) -> Any:
        """The real array or number, if no argument has a part in it."""
        value = self.known()
        if value is None:
            raise refusal(*complaint)
        return value if self.kind is ARRAY else value.item() if self.kind is WEAK else value[()]

    def __bool__(self) -> bool:
        return bool(self.concrete(_BRANCH))

    def __index__(self) -> int:
        if self.shape or self.type.is_float:
            raise TypeError(f"{self.dtype} of shape {self.shape} cannot serve as an integer")
        return operator.index(self.concrete())

    def __int__(self) -> int:
        return int(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> View:
        return np.array(self.concrete(_HOST_ARRAY), dtype)

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"


def result(node: Node, layout: Strides = None) -> Tracer:
    """As NumPy gives what it computed: a scalar if there are no axes."""
    return Tracer(node, ARRAY if node.shape else SCALAR, layout)


def lift(value: Any) -> Tracer:
    """Whatever NumPy takes for an array."""
    kind = type(value)
    if kind is Tracer:
        return value  # type: ignore[no-any-return]
    trace = current()
    if isinstance(value, np.generic):
        return Tracer(trace.b.constant(value, state.element_type(value.dtype)), SCALAR)
    if kind in PYTHON_TYPES and (kind is not int or I64.lowest <= value <= I64.highest):
        return Tracer(trace.b.constant(value, PYTHON_TYPES[kind]), WEAK)
    if type(value) is np.ndarray:  # a table of samebits' own: the user's arrays arrive as tracers
        return Tracer(trace.constant(value))
    return RULES["lift"](value)  # type: ignore[no-any-return]


def node_as(value: Any, type_: Type) -> Node:
    """A Python number is converted straight to the type, and must fit it."""
    b = current().b
    if type(value) not in PYTHON_TYPES:
        value = lift(value)
        if value.kind is not WEAK or not isinstance(value.node, Constant):
            must_fit = value.kind is WEAK and value.type.is_integer and type_.is_integer
            return exact_cast(value.node, type_) if must_fit else b.cast(value.node, type_)
        value = value.concrete()
    if type(value) is float and type_ is not F64:
        return b.cast(b.constant(value, F64), type_)
    return b.constant(value, type_)


def has_axes(value: Any) -> bool:
    return bool(getattr(value, "ndim", 0))


def integers(value: Any) -> tuple[int, ...]:
    """A shape or a list of axes, given as one integer or several."""
    is_several = isinstance(value, tuple | list | range) or has_axes(value)
    return tuple(map(operator.index, value if is_several else (value,)))


def is_traced(value: Any) -> bool:
    """Whether a traced value is among nested lists, tuples and dicts."""
    if isinstance(value, tuple | list | dict):
        return any(map(is_traced, value.values() if isinstance(value, dict) else value))
    return isinstance(value, ArrayLike)

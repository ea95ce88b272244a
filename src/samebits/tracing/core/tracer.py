"""What stands for an array or a number while a function is traced."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from samebits.ir.types import BOOL, C128, F64, I64, U64, Type
from samebits.runtime.views import View
from samebits.source import caller_span
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Constant, Node, Shape
from samebits.tape.ir.symbolic import Symbolic, may_be_equal
from samebits.tracing.core import state
from samebits.tracing.core.ranges import exact_cast
from samebits.tracing.core.refusals import UnknownValueError, unsupported
from samebits.tracing.core.registry import call
from samebits.tracing.core.state import CURRENT, builder, current, element_type
from samebits.tracing.core.storage import (
    Storage,
    Strides,
    ViewStep,
    Windowed,
    extended,
    nominal,
    packed_strides,
    phantom,
    read,
)


class ValueKind(Enum):
    ARRAY = "an array"
    SCALAR = "a NumPy scalar"
    WEAK = "a Python number"


ARRAY, SCALAR, WEAK = ValueKind
PYTHON_TYPES: dict[type, Type] = {bool: BOOL, int: I64, float: F64, complex: C128}
_PYTHON_KINDS = {"b": bool, "i": int, "f": float, "c": complex}

_BRANCH = (
    "this function of Python's needs a truth value, but this is traced data, whose value is not known yet",
    "write the choice as an `if` of your own, or choose elements with np.where(test, a, b)",
)
_NUMBER = (
    "Python needs a number here, but this is traced data, whose value is not known until the function runs",
    "pass it as a Python int, or keep what it picks from in an array",
)
_HOST_ARRAY = (
    "this needs a real array, but it is traced data, whose value is not known until the function runs",
    "make arrays that receive traced values with np.zeros or np.zeros_like in the jitted function, and call "
    "other libraries, sb.fixpoint and sb.graph outside it",
)


class ArrayLike:
    """What traced code has for an array. `rules/methods.py` gives it NumPy's operators and methods."""

    __slots__ = ()
    __array_priority__ = 100

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return call(function, *args, **keywords)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise unsupported(f"the array attribute `{name}`")
        raise AttributeError(f"an array has no attribute {name!r}")

    def dense(self) -> Tracer:
        """An ordinary array."""
        raise NotImplementedError

    if TYPE_CHECKING:  # Python looks for operators on the class, and so does a type checker

        def __getitem__(self, key: object) -> Any: ...
        def __setitem__(self, key: object, value: Operand) -> None: ...
        def _unary(self) -> Self: ...
        def _binary(self, other: Operand) -> Self: ...

        __neg__ = __pos__ = __abs__ = __invert__ = _unary
        __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __xor__ = __pow__ = __matmul__ = _binary
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _binary
        __eq__ = __ne__ = _binary  # type: ignore[assignment]
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _binary


# The types of the rules' parameters. An `Operand` is whatever NumPy takes for an array.
Operand: TypeAlias = "ArrayLike | View | np.generic | complex | Sequence[Any]"
Axes: TypeAlias = int | tuple[int, ...] | None
Extents: TypeAlias = "int | Tracer | Sequence[int | Tracer]"  # a shape, as a caller may give it
DTypeLike: TypeAlias = "np.dtype[Any] | type | str | None"
Out: TypeAlias = ArrayLike | None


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

    def as_view_of(self, storage: Storage, path: tuple[ViewStep, ...]) -> Tracer:
        """Like this one, for the present scope."""
        view = Tracer.__new__(Tracer)
        for name in Tracer.__slots__:
            setattr(view, name, getattr(self, name))
        view.scope, view.storage, view.path = current().scope, storage, path
        return view

    def require_alive(self) -> None:
        if not self.scope.is_open or self.scope.trace is not CURRENT.get():
            raise state.escaped()

    @property
    def node(self) -> Node:
        """The value that it has now."""
        self.require_alive()
        return read(self.scope.trace.b, self.storage.node, self.path)

    def assign(self, value: Node) -> None:
        """`value` has this one's type, and broadcasts to its shape."""
        self.require_alive()
        if not self.is_writable:
            if self.storage in self.scope.trace.copied_items:
                fix = "keep the arrays as the rows of one array, and index that"
                raise unsupported("storing into an array that traced data picked from a list", fix)
            what = "is read-only" if self.kind is ARRAY else "is a scalar, not an array"
            raise ValueError(f"the destination of this assignment {what}")
        self.storage.store(self.path, value)

    def _with_derivative_of(self, source: Operand | None) -> Tracer:
        """For a formula whose own derivative is wrong somewhere. With None, it is a constant."""
        trace = self.scope.trace
        if not trace.may_be_differentiated:
            return self
        b, given = trace.b, None if source is None else lift(source).node
        made = b.with_derivative_of(self.node, given and b.broadcast(given, self.shape))
        return Tracer(made, self.kind, self.layout)

    def phantom(self) -> View:
        """An array with this one's layout, on which the trace now depends."""
        self.scope.trace.depends_on_layout |= self.ndim > 1
        return phantom(nominal(self.shape), self.layout)

    @property
    def shape(self) -> Shape:
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if self.scope is not current().scope:
            raise unsupported(
                "assigning to `shape` in a loop or under a condition", "use `a = a.reshape(...)`"
            )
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
        for node in (*self.storage.node.lengths, *self.node.lengths):
            raise unknown(node)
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
            raise unknown(self.node, complaint)
        return value if self.kind is ARRAY else value.item() if self.kind is WEAK else value[()]

    def __bool__(self) -> bool:
        return bool(self.concrete(_BRANCH))

    def __index__(self) -> int:
        if self.shape or self.type.part.is_float:
            raise TypeError(f"{self.dtype} of shape {self.shape} cannot serve as an integer")
        return operator.index(self.concrete())

    def __int__(self) -> int:
        return int(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __complex__(self) -> complex:
        return complex(self.concrete())

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> View:
        return np.array(self.concrete(_HOST_ARRAY), dtype)

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"


def unknown(node: Node, complaint: tuple[str, str] = _NUMBER) -> UnknownValueError:
    why, fix = complaint
    return UnknownValueError(why, caller_span(), fix).blaming(current().culprits_of(node))


def python_int(number: int) -> Any:
    """What traced code gets for an extent or a counter."""
    return Tracer(current().b.integer(number), WEAK) if type(number) is Symbolic else number


def as_integer(value: Any) -> int:
    """As `operator.index`, but a run-time value comes out symbolic."""
    if type(value) is Tracer and not value.shape and not value.type.part.is_float:
        trace = current()
        if trace.when_known(value.node) is state.Known.AT_RUN_TIME:
            node = trace.b.op("min", value.node, I64.highest) if value.type is U64 else value.node
            return integer_of(trace.b.cast(node, I64))
    return value if type(value) is Symbolic else operator.index(value)


def result(node: Node, layout: Strides = None) -> Tracer:
    """As NumPy gives what it computed: a scalar if there are no axes."""
    return Tracer(node, ARRAY if node.shape else SCALAR, layout)


def lift(value: Any) -> Tracer:
    """Whatever NumPy takes for an array."""
    kind = type(value)
    if kind is Tracer:
        return value  # type: ignore[no-any-return]
    if kind is Symbolic:
        return python_int(value)  # type: ignore[no-any-return]
    trace = current()
    if isinstance(value, np.generic):
        return Tracer(trace.b.constant(value, element_type(value.dtype)), SCALAR)
    if kind in PYTHON_TYPES and (kind is not int or I64.lowest <= value <= I64.highest):
        return Tracer(trace.b.constant(value, PYTHON_TYPES[kind]), WEAK)
    if type(value) is np.ndarray:  # a table of samebits' own: the user's arrays arrive as tracers
        return Tracer(trace.constant(value))
    return value.dense() if isinstance(value, ArrayLike) else from_python(value)


def node_as(value: Any, type_: Type) -> Node:
    """A Python number is converted straight to the type, and must fit it."""
    b = current().b
    if type(value) not in PYTHON_TYPES:
        value = lift(value)
        if value.kind is not WEAK or not isinstance(value.node, Constant):
            must_fit = value.kind is WEAK and value.type.is_integer and type_.is_integer
            return exact_cast(value.node, type_) if must_fit else b.cast(value.node, type_)
        value = value.concrete()
    if type(value) is complex and type_.kind not in "bc":
        raise TypeError(f"a `complex` cannot become {type_.dtype}")
    if type(value) in (float, complex):
        return b.cast(b.constant(value, PYTHON_TYPES[type(value)]), type_)
    return b.constant(value, type_)


def has_axes(value: object) -> bool:
    return bool(getattr(value, "ndim", 0))


def integers(value: Any) -> tuple[int, ...]:
    """A shape or a list of axes, given as one integer or several."""
    is_several = isinstance(value, tuple | list | range) or has_axes(value)
    return tuple(map(operator.index, value if is_several else (value,)))


def is_traced(value: object) -> bool:
    """Whether a traced value is among nested lists, tuples and dicts."""
    if isinstance(value, tuple | list | dict):
        return any(map(is_traced, value.values() if isinstance(value, dict) else value))
    return isinstance(value, ArrayLike | Symbolic)


def from_python(value: Any, dtype: DTypeLike = None) -> Tracer:
    """`np.array(value, dtype)`, for a number or nested lists."""
    if not is_traced(value):
        if not isinstance(value, list | tuple | range | int | float | complex):
            raise TypeError(f"a `{type(value).__name__}` cannot serve as an array")
        return Tracer(current().constant(np.array(value, dtype)))
    if isinstance(value, dict):
        raise TypeError("a `dict` cannot serve as an array")
    rows = [
        lift(item) if dtype is None else Tracer(converted(item, element_type(dtype), is_item=True))
        for item in value
    ]
    if not all(
        len(row.shape) == rows[0].ndim and all(map(may_be_equal, row.shape, rows[0].shape)) for row in rows
    ):
        raise ValueError(f"the items have different shapes: {[row.shape for row in rows]}")
    b, type_ = builder(), element_type(np.result_type(*{row.dtype for row in rows}))
    for row in rows:
        for pair in zip(row.shape, rows[0].shape, strict=True):
            b.require_equal(*pair)
    return Tracer(b.concatenate([b.index(b.cast(row.node, type_), None) for row in rows], 0))


def converted(value: Operand, type_: Type, *, is_item: bool = False) -> Node:
    """`np.array(value, type_)`, where a Python number must fit an integer type.

    So must a NumPy scalar fit a signed one, if it `is_item`: one of a list, or stored by a basic index.
    """
    if isinstance(value, list | tuple | range):
        return from_python(value, type_.dtype).node
    if not type_.is_integer:
        return node_as(value, type_)
    if type(value) in PYTHON_TYPES:
        return builder().constant(value, type_)
    value = lift(value)
    must_fit = value.kind is WEAK or (value.kind is SCALAR and is_item and type_.is_signed)
    return exact_cast(value.node, type_) if must_fit else builder().cast(value.node, type_)

"""What an expression stands for while a kernel compiles. Only scalars exist at run time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeGuard

import numpy as np

from samebits.introspection.keys import constant_key
from samebits.ir.nodes import Body, Buffer, Const, Space, Value
from samebits.ir.types import BOOL, COMPLEX_OF, F64, I64, Type, type_of_dtype

if TYPE_CHECKING:
    from samebits.frontend.semantics.identity import LoopHead
    from samebits.frontend.semantics.joins import Join, Path


SERIALS = count()
MAX_ELEMENTS = 64  # of a small array
UNNAMED_ARRAY = "this array"  # until it is assigned to a name
HELD_ELSEWHERE = "held elsewhere"  # among a scalar's `arrays`: one that more than this function can reach


class ScalarKind(NamedTuple):
    """A scalar's type. A weak one is computed in i64 or f64, and takes on the first type that it meets."""

    type: Type
    weak: bool = False

    def __str__(self) -> str:
        return ("float" if self.type.is_float else "int") if self.weak else str(self.type)

    def with_article(self) -> str:
        return f"{'an' if str(self)[0] in 'if' and str(self) != 'float' else 'a'} {self}"


WEAK_INT, WEAK_FLOAT = ScalarKind(I64, True), ScalarKind(F64, True)


class Literal(NamedTuple):
    """The exact value of an integer that the user wrote or captured, which must fit the type it meets."""

    number: int
    computed: bool = False  # from other literals
    held: bool = False  # in a variable, so arithmetic on it wraps as it would at run time
    from_end: bool = False  # written with a minus sign right here, as in a[-1]


@dataclass(eq=False, slots=True)
class ScalarValue:
    value: Value
    weak: bool = False
    literal: Literal | None = None
    # What it is on some path, beyond its kind: a weak float's integer type, or an `enum.IntFlag`.
    origin: Type | type | None = None
    join: Join | None = None  # if it comes from a place where paths meet
    # The 0-d arrays that NumPy may have here instead of a number, each named by the call that made it.
    arrays: frozenset[Hashable] = frozenset()
    serial: int = field(default_factory=SERIALS.__next__)  # of the Python object; a later one's is greater
    source: Sequence[Path] | LoopHead = ()  # if it is one of several earlier objects

    @property
    def type(self) -> Type:
        return self.value.type

    @property
    def kind(self) -> ScalarKind:
        return ScalarKind(self.value.type, self.weak)

    def is_like(self, other: ScalarValue) -> bool:
        mine, theirs = ((each.value, each.weak, each.literal, each.origin) for each in (self, other))
        return mine == theirs and self.arrays == other.arrays


@dataclass(eq=False, slots=True)
class ComplexValue:
    """Both parts have one kind."""

    real: ScalarValue
    imag: ScalarValue

    @property
    def parts(self) -> tuple[ScalarValue, ScalarValue]:
        return self.real, self.imag

    @property
    def type(self) -> Type:
        return COMPLEX_OF[self.real.type]

    @staticmethod
    def of(real: ScalarValue) -> ComplexValue:
        return ComplexValue(real, ScalarValue(Const(real.type, 0), real.weak, origin=real.origin))


class Registers(Buffer):
    """The elements of a small array. It is built as a local buffer, which `registers.promotion` takes apart.

    Each `Declare` or `Copy` starts a new array in it. A captured one has `contents` instead, in C order.
    """

    __slots__ = ("contents", "read_only")

    def __init__(
        self, element: Type, shape: tuple[int, ...], name: str = UNNAMED_ARRAY, contents: Sequence[Const] = ()
    ) -> None:
        shape = (*shape, 2) if element.is_complex else shape
        super().__init__(name, element.part, shape, Space.LOCAL, is_complex=element.is_complex)
        self.contents = contents
        self.read_only = "is a captured constant" if contents else ""  # why, if it is


def cell_at(registers: Registers, index: Sequence[Value]) -> int | None:
    """An element's number in C order, if its index is constant and in bounds."""
    cell = 0
    for position, extent in zip(index, registers.fixed_shape, strict=True):
        if not (isinstance(position, Const) and position.bits < extent):
            return None
        cell = cell * extent + position.bits
    return cell


class Axis(NamedTuple):
    """One axis of a view, which walks the buffer's axis `along`. One that `None` added walks none."""

    along: int | None
    step: int | Value = 1
    length: Value | None = None  # None for all of the buffer's axis
    size: int | None = None  # a slice's length as a small array, if it has one
    follows_extent: bool = False  # whether `size` holds only for this launch's extent of the buffer
    may_be_whole: bool = False  # on some path it is no slice, and there `length` is past any extent


class Position(NamedTuple):
    """An index into a slice or a small array, which the buffer's own bounds do not test."""

    at: Value
    length: Value


IN_BOUNDS = Position(Const(I64, 0), Const(I64, 1))


@dataclass(eq=False, slots=True)
class ArrayValue:
    """A buffer, or the row of it that the leading indices in `prefix` select.

    Any other view has `axes`, and then `prefix` is the index of its first element.
    """

    buffer: Buffer
    prefix: tuple[Value, ...] = ()
    part: int | None = None  # 0 for a complex array's `.real`, and 1 for its `.imag`
    axes: tuple[Axis, ...] | None = None
    checked: Position | None = None  # of the indices that led here, the first that may be out of bounds

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return tuple(map(Axis, range(len(self.prefix), self.buffer.ndim))) if self.axes is None else self.axes

    @property
    def ndim(self) -> int:
        return self.buffer.ndim - len(self.prefix) if self.axes is None else len(self.axes)

    @property
    def label(self) -> str:
        return UNNAMED_ARRAY if self.buffer.name == UNNAMED_ARRAY else f"`{self.buffer.name}`"

    @property
    def values(self) -> list[Value]:
        """All that places it at run time."""
        varying = (each for axis in self.axes or () for each in axis[1:3] if isinstance(each, Value))
        return [*self.prefix, *varying, *(self.checked or ())]

    def with_values(self, values: Iterator[Value]) -> ArrayValue:
        prefix = tuple([next(values) for _ in self.prefix])
        axes = self.axes and tuple(
            axis._replace(
                step=next(values) if isinstance(axis.step, Value) else axis.step,
                length=axis.length and next(values),
            )
            for axis in self.axes
        )
        checked = self.checked and Position(next(values), next(values))
        return ArrayValue(self.buffer, prefix, self.part, axes, checked)

    @property
    def type(self) -> Type:
        return self.buffer.element_type if self.part is None else self.buffer.type

    @property
    def indices(self) -> list[tuple[Value, ...]]:
        """Where the buffer holds the element that this names: one index, or one for each part."""
        if not self.buffer.is_complex:
            return [self.prefix]
        parts = (0, 1) if self.part is None else (self.part,)
        return [(*self.prefix, Const(I64, part)) for part in parts]


@dataclass(eq=False, slots=True)
class Compound:
    """A thing that is made of others. Where paths meet, it is joined item by item."""

    items: tuple[Thing, ...]
    sort: Any
    size: int = field(init=False)  # of the whole tree

    def __post_init__(self) -> None:
        self.size = 1 + sum(item.size if isinstance(item, Compound) else 1 for item in self.items)

    def with_items(self, items: tuple[Thing, ...]) -> Self:
        return type(self)(items, self.sort)

    def is_like(self, other: Thing) -> bool:
        """Whether the other has items in the same roles."""
        return isinstance(other, Compound) and (self.roles, len(self.items)) == (
            other.roles,
            len(other.items),
        )

    @property
    def roles(self) -> tuple[object, object]:
        return type(self), tuple if self.sort is list else self.sort


@dataclass(eq=False, slots=True)
class Record(Compound):
    """An instance of a dataclass, with all of its attributes."""

    sort: type
    names: tuple[str, ...]

    def with_items(self, items: tuple[Thing, ...]) -> Self:
        return type(self)(items, self.sort, self.names)

    @property
    def roles(self) -> tuple[object, object]:
        return self.sort, self.names


@dataclass(eq=False, slots=True)
class Structured(Compound):
    """A structured array or one of its elements, with a view of each field. A copy has numbers instead."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.sort.names)

    @property
    def ndim(self) -> int:
        return getattr(self.items[0], "ndim", 0) - len(self.sort[0].shape)


@dataclass(eq=False, slots=True)
class Tuple(Compound):
    sort: type = tuple  # or `list`, or a subclass of either, such as a named tuple

    @property
    def fields(self) -> tuple[str, ...] | None:
        return getattr(self.sort, "_fields", None)

    @property
    def is_list(self) -> bool:
        return issubclass(self.sort, list)


@dataclass(eq=False, slots=True)
class Range:
    """`start`, `stop` and `step` are i64. `weak` says that they all were, and so the counter is."""

    start: Value
    stop: Value
    step: Value
    weak: bool
    backwards: bool = False  # from `reversed`, with a step of 1 or -1


@dataclass(eq=False, slots=True)
class Static:
    """Any other Python object: None, a string, a type, a module, a helper."""

    object: Any
    record: Callable[[], Record | None] | None = None  # reads the fields of a dataclass


@dataclass(eq=False, slots=True)
class Lazy:
    """An iterator, as the object of a `Static`. Its items are lowered as they are taken."""

    items: Callable[[], Iterator[Thing]]
    steps: Range | None = None  # of a reversed range, which a loop need not unroll
    generate: Callable[[Any], None] | None = None  # inlines a helper that yields into a `for` statement
    walk: Callable[[], Walk] | None = None  # of an array in memory, which a loop need not unroll either


@dataclass(eq=False, slots=True)
class PullArray:
    """An array of run-time length, as the object of a `Static`. It was made ahead of `body[start]`."""

    type: Type
    length: Value
    element_at: Callable[[Value], Value]
    body: Body
    start: int


class Walk(NamedTuple):
    """A sequence whose length may be known only at run time."""

    length: Value
    item_at: Callable[[Value], Thing]


Number = ScalarValue | ComplexValue
Thing = ScalarValue | ComplexValue | ArrayValue | Tuple | Record | Structured | Range | Static

NONE = Static(None)
NO_RESULT = Static(None)  # of a call that only acts, such as a barrier


def integer(number: int, *, computed: bool = False, from_end: bool = False) -> ScalarValue:
    return ScalarValue(Const.of(I64, number), True, Literal(number, computed, False, from_end))


def boolean(truth: bool) -> ScalarValue:
    return ScalarValue(Const(BOOL, int(truth)))


def held(scalar: ScalarValue) -> ScalarValue:
    """As a variable holds it."""
    literal = scalar.literal
    if not literal or literal.held:
        return scalar
    return ScalarValue(
        scalar.value, True, Literal(literal.number, literal.computed, held=True), scalar.origin
    )


def known_integer(thing: Thing) -> int | None:
    if not isinstance(thing, ScalarValue) or not isinstance(thing.value, Const) or not thing.type.is_integer:
        return None
    return thing.literal.number if thing.literal else thing.value.integer


def type_named_by(name: object) -> Type | None:
    """The type that `sb.f32`, `x.dtype`, `bool`, `int`, `float` or `complex` names."""
    if isinstance(name, np.dtype):
        return type_of_dtype(name)
    if isinstance(name, type) and (name in (bool, int, float, complex) or issubclass(name, np.generic)):
        try:
            return type_of_dtype(np.dtype(name))
        except TypeError:  # an abstract type, such as np.floating
            return None
    return None


def describe(thing: Thing) -> str:
    """A thing's sort, for messages."""
    match thing:
        case ScalarValue():
            return thing.kind.with_article()
        case ComplexValue():
            return "a complex" if thing.real.weak else f"a {thing.type}"
        case ArrayValue():
            if is_small(thing) and thing.axes is None:
                shape = thing.buffer.shape[len(thing.prefix) : thing.buffer.ndim]
                return f"an array of {thing.type} with shape {shape}"
            return f"a {thing.ndim}-D array of {thing.type}"
        case Tuple():
            return f"a {'list' if thing.is_list else 'tuple'} of {len(thing.items)}"
        case Record():
            return f"a `{thing.sort.__name__}`"
        case Structured():
            return f"a {thing.ndim}-D structured array" if thing.ndim else "a structured element"
        case Range():
            return "a range"
    if thing.object is None:
        return "None"
    if isinstance(thing.object, str):
        return "a string"
    if isinstance(thing.object, Lazy):
        return "an iterator"
    if isinstance(thing.object, PullArray):
        return "a computed array of run-time length"
    name = getattr(thing.object, "__name__", None)
    return f"`{name}`" if isinstance(name, str) else f"a `{type(thing.object).__name__}` object"


def outline(thing: Thing) -> Hashable:
    """All about a thing but its scalars and which buffers it names."""
    match thing:
        case ScalarValue():
            return None
        case ComplexValue():
            return ComplexValue
        case ArrayValue(buffer=buffer):
            axes = tuple(
                (along, None if isinstance(step, Value) else step, bool(length), *size)
                for along, step, length, *size in thing.axes or ()
            )
            place = len(thing.prefix), axes, bool(thing.checked)
            return thing.type, thing.part, buffer.shape, buffer.space, is_small(thing), place
        case Compound():
            return thing.sort, thing.roles, *map(outline, thing.items)
        case Range():
            return Range, thing.weak, thing.backwards
    return Static, constant_key(thing.object)


def same_form(first: Thing, second: Thing) -> bool:
    """Whether only their scalars differ, so that a run-time value may choose between them."""
    if isinstance(first, Compound) and isinstance(second, Compound):
        return first.is_like(second) and all(map(same_form, first.items, second.items))
    return outline(first) == outline(second) and buffers_in(first) == buffers_in(second)


def promoted(thing: Thing, model: Thing) -> Thing:
    """The thing in a form that is as general as the model's, such as complex for real. It may be itself."""
    if isinstance(thing, ArrayValue) and isinstance(model, ArrayValue):
        own, other = thing.buffer, model.buffer  # a model may come from an earlier attempt at the same lines
        return _promoted_view(thing, model) if (own.name, own.span) == (other.name, other.span) else thing
    if isinstance(thing, ScalarValue) and isinstance(model, ComplexValue):
        return ComplexValue.of(thing)
    if isinstance(thing, Static) and thing.record and not same_form(thing, model):
        thing = as_record(thing)
    if isinstance(thing, Compound) and isinstance(model, Compound) and thing.is_like(model):
        items = tuple(map(promoted, thing.items, model.items))
        return thing if items == thing.items else thing.with_items(items)
    return thing


def as_record(thing: Thing) -> Thing:
    """A captured dataclass as a `Record`. Other things stay."""
    return (isinstance(thing, Static) and thing.record and thing.record()) or thing


def _promoted_view(view: ArrayValue, model: ArrayValue) -> ArrayValue:
    own, others, checked = view.all_axes, model.all_axes, view.checked or (model.checked and IN_BOUNDS)
    is_alike = [axis.along for axis in own] == [axis.along for axis in others]
    axes = tuple(map(_promoted_axis, own, others)) if is_alike else own
    if axes == own:
        return view if checked == view.checked else replace(view, checked=checked)
    start = (*view.prefix, *[Const(I64, 0)] * (view.buffer.ndim - len(view.prefix)))
    return ArrayValue(view.buffer, start, view.part, axes, checked)


def _promoted_axis(axis: Axis, model: Axis) -> Axis:
    """Where paths meet, a slice may be one of another size or step, or all of the axis."""
    if not (axis.length or model.length):
        return axis
    step = axis.step
    if isinstance(step, int) and step != model.step:
        step = Const.of(I64, step)
    size = (axis.size, axis.follows_extent) if axis[3:5] == model[3:5] else (None, False)
    may_be_whole = not (axis.length and model.length) or axis.may_be_whole or model.may_be_whole
    return Axis(axis.along, step, axis.length or Const(I64, I64.highest), *size, may_be_whole)


def promoted_alike(things: Sequence[Thing]) -> list[Thing]:
    """Where paths meet, a number is complex if it is so on any of them."""
    model = reduce(promoted, things)
    return [promoted(thing, model) for thing in things]


def is_complex(thing: Thing) -> bool:
    """Whether it is a complex number, or a 0-D array of one."""
    if isinstance(thing, ArrayValue):
        return not thing.ndim and thing.type.is_complex
    return isinstance(thing, ComplexValue)


def has_axes(thing: Thing) -> TypeGuard[ArrayValue]:
    return isinstance(thing, ArrayValue) and thing.ndim > 0


def is_0d(thing: Thing) -> bool:
    """Whether it is an array with no axes: a view of one element, and not its value."""
    return isinstance(thing, ArrayValue) and not thing.ndim


def is_small(thing: Thing) -> TypeGuard[ArrayValue]:
    """Whether it is an array in registers, or a view of one."""
    return isinstance(thing, ArrayValue) and isinstance(thing.buffer, Registers)


def buffers_in(thing: Thing) -> tuple[Buffer, ...]:
    if isinstance(thing, Compound):
        return tuple(buffer for item in thing.items for buffer in buffers_in(item))
    return (thing.buffer,) if isinstance(thing, ArrayValue) else ()


def scalars_in(thing: Thing) -> list[ScalarValue]:
    """The parts of a thing that may vary at run time."""
    match thing:
        case ScalarValue():
            return [thing]
        case ComplexValue():
            return [*thing.parts]
        case ArrayValue():
            return list(map(ScalarValue, thing.values))
        case Compound():
            return [scalar for item in thing.items for scalar in scalars_in(item)]
        case Range():
            return [ScalarValue(thing.start), ScalarValue(thing.stop), ScalarValue(thing.step)]
    return []


def arrays_behind(thing: Thing) -> frozenset[Hashable]:
    """The 0-d arrays that its numbers may stand for."""
    return frozenset[Hashable]().union(*(scalar.arrays for scalar in scalars_in(thing)))


def standing_for(number: Thing, arrays: frozenset[Hashable]) -> Thing:
    if not arrays:
        return number
    return with_scalars(number, (replace(part, arrays=arrays) for part in scalars_in(number)))


def with_scalars(thing: Thing, scalars: Iterator[ScalarValue]) -> Thing:
    """A thing of the same form, with others in the place of `scalars_in(thing)`."""
    match thing:
        case ScalarValue():
            return next(scalars)
        case ComplexValue():
            return ComplexValue(next(scalars), next(scalars))
        case ArrayValue():
            return thing.with_values(scalar.value for scalar in scalars)
        case Compound():
            return thing.with_items(tuple([with_scalars(item, scalars) for item in thing.items]))
        case Range():
            start, stop, step = (next(scalars).value for _ in range(3))
            return replace(thing, start=start, stop=stop, step=step)
    return thing

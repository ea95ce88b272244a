"""Values, statements and programs, with what each means for one thread.

A body is a list of statements that never falls off its end: it closes with a `Jump`, a `Return`, or a
construct whose label nothing jumps to. A value is visible from its definition to the end of the body that
defines it. Values leave a construct only through its label, and threads that parted meet again there.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from math import prod
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from samebits.ir.types import BF16, COMPLEX_OF, F16, F32, F64, I64, Type
from samebits.source import Span

if TYPE_CHECKING:
    from samebits.backends.faults import FailedAssert
    from samebits.errors import Error

SUBGROUP_SIZE = 32
MAX_GROUP_SIZE = 1024
MAX_FAULT_OPERANDS = 64  # enough for an index into any NumPy array

Bounds = Literal["raise", "zero", "unchecked"]


class Scope(IntEnum):
    """Nested sets of threads. A subgroup is 32 consecutive threads of a whole group, in C order."""

    THREAD = 0
    SUBGROUP = 1
    GROUP = 2
    GRID = 3


class Space(Enum):
    GLOBAL = "global"  # an argument
    SHARED = "shared"  # one per group, zero when the group starts
    LOCAL = "local"  # one per thread, zero after its `Declare`


class Value:
    """A scalar that is assigned once. `name` serves messages only."""

    __slots__ = ("name", "type")

    def __init__(self, type_: Type, name: str = "") -> None:
        self.type = type_
        self.name = name


_PACKING = {F16: "<e", F32: "<f", F64: "<d"}


class Const(Value):
    """A constant, held as its unsigned bit pattern. Equal constants compare equal."""

    __slots__ = ("bits",)

    def __init__(self, type_: Type, bits: int) -> None:
        super().__init__(type_)
        self.bits = bits

    @staticmethod
    def of(type_: Type, number: float) -> Const:
        """An integer wraps into an integer type; a float must not be past a float type's largest."""
        if type_ is BF16:
            return Const(BF16, Const.of(F32, number).bits >> 16)
        if type_.is_float:
            return Const(type_, int.from_bytes(struct.pack(_PACKING[type_], number), "little"))
        return Const(type_, int(number) % (1 << type_.bits))

    @property
    def integer(self) -> int:
        return self.type.wrap(self.bits)

    @property
    def number(self) -> float:
        if self.type is BF16:
            return Const(F32, self.bits << 16).number
        if self.type.is_float:
            return float(struct.unpack(_PACKING[self.type], self.bits.to_bytes(self.type.size, "little"))[0])
        return self.integer

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.type is other.type and self.bits == other.bits

    def __hash__(self) -> int:
        return hash(self.bits)


@dataclass(eq=False, slots=True)
class Buffer:
    """An array. An extent is None where the launch decides it. `name` is what the user calls it.

    A complex array is a real one with a further, last axis, which holds each element's two parts.
    """

    name: str
    type: Type
    shape: tuple[int | None, ...]
    space: Space = Space.GLOBAL
    span: Span | None = None
    hidden_axes: int = field(default=0, kw_only=True)  # leading ones, which the user's code never sees
    is_complex: bool = field(default=False, kw_only=True)

    @staticmethod
    def of(
        name: str,
        element: Type,
        shape: tuple[int | None, ...],
        space: Space = Space.GLOBAL,
        span: Span | None = None,
    ) -> Buffer:
        """The buffer for an array whose elements may be complex."""
        shape = (*shape, 2) if element.is_complex else shape
        return Buffer(name, element.part, shape, space, span, is_complex=element.is_complex)

    @property
    def element_type(self) -> Type:
        return COMPLEX_OF[self.type] if self.is_complex else self.type

    @property
    def ndim(self) -> int:
        """The number of axes that lead to an element."""
        return len(self.shape) - self.is_complex

    @property
    def users_axes(self) -> slice:
        """The part of an index or a shape that messages show."""
        return slice(self.hidden_axes, self.ndim)

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape of a shared or local buffer."""
        return tuple(extent or 0 for extent in self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.fixed_shape) * self.type.size


@dataclass(eq=False, slots=True)
class Label:
    """A place to jump to, and the values that jumps bring."""

    values: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True, repr=False)
class Statement:
    span: Span | None = field(default=None, kw_only=True)

    def operands(self) -> tuple[Value, ...]:
        return ()

    def results(self) -> tuple[Value, ...]:
        """The values that later statements of the same body can see."""
        return ()

    def bodies(self) -> tuple[Body, ...]:
        return ()


Body = list[Statement]


@dataclass(eq=False, slots=True, repr=False)
class Definition(Statement):
    """A statement that gives one value and changes nothing."""

    result: Value

    def results(self) -> tuple[Value, ...]:
        return (self.result,)


@dataclass(eq=False, slots=True, repr=False)
class Apply(Definition):
    """A row of the op table."""

    op: str
    args: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return self.args


# What a `Query` may ask, and how far the answer is uniform. The group's size is a constant.
QUERIES = {
    "global_id": Scope.THREAD,
    "local_id": Scope.THREAD,
    "lane_id": Scope.THREAD,
    "subgroup_id": Scope.SUBGROUP,
    "group_id": Scope.GROUP,
    "num_groups": Scope.GRID,
    "num_threads": Scope.GRID,
}


@dataclass(eq=False, slots=True, repr=False)
class Query(Definition):
    """One of `QUERIES` along an axis of the launch, as an i64."""

    name: str
    axis: int = 0


@dataclass(eq=False, slots=True, repr=False)
class Extent(Definition):
    """A global buffer's length along an axis, as an i64."""

    buffer: Buffer
    axis: int


@dataclass(eq=False, slots=True, repr=False)
class Access(Statement):
    """A touch of one element, with an i64 index for each axis.

    With any index outside 0..extent-1 nothing is touched, a result is zero, and the thread goes on; under
    `bounds="raise"` that is also a fault.
    """

    buffer: Buffer
    index: tuple[Value, ...]

    @property
    def moved_type(self) -> Type:
        """Of the values that go to and from memory."""
        return self.buffer.type


@dataclass(eq=False, slots=True, repr=False)
class Load(Access):
    """Read an element. A bool is true when its byte is not zero. One that `is_inside` needs no check."""

    result: Value
    is_inside: bool = field(default=False, kw_only=True)

    def operands(self) -> tuple[Value, ...]:
        return self.index

    def results(self) -> tuple[Value, ...]:
        return (self.result,)


@dataclass(eq=False, slots=True, repr=False)
class Store(Access):
    value: Value

    def operands(self) -> tuple[Value, ...]:
        return (*self.index, self.value)


# Each atomic's number of arguments; "cas" takes the expected value, then the new one.
ATOMICS = {"load": 0, "cas": 2} | dict.fromkeys(
    ("add", "sub", "and", "or", "xor", "min", "max", "exchange"), 1
)


@dataclass(eq=False, slots=True, repr=False)
class Atomic(Access):
    """A relaxed read-modify-write of a 32- or 64-bit element.

    On integers, in global or shared memory, `result` is the old value. On floats it is None.
    """

    op: str
    args: tuple[Value, ...]
    result: Value | None

    def operands(self) -> tuple[Value, ...]:
        return (*self.index, *self.args)

    def results(self) -> tuple[Value, ...]:
        return () if self.result is None else (self.result,)


@dataclass(eq=False, slots=True, repr=False)
class Declare(Statement):
    """Bring a local buffer into view, filled with zeros, for the rest of this body."""

    buffer: Buffer
    is_blank: bool = False  # then nothing reads an element before it is stored, so the zeros may be left out


@dataclass(eq=False, slots=True, repr=False)
class Barrier(Statement):
    """Wait for the scope's threads that have not returned, and order memory among them."""

    scope: Scope


@dataclass(eq=False, slots=True, repr=False)
class Collective(Statement):
    """A value from all threads of a scope. It orders no memory.

    A thread that has returned or does not exist is absent, but keeps its position.

    - "reduce": `args[0]` combined by `combiner` over the tree of adjacent pairs, with the identity for
      absent threads. A NaN result is always the positive quiet NaN, here and in scans.
    - "scan": the same over positions 0..own. "exclusive_scan": over 0..own-1; position 0 gets the
      identity, except that an empty float sum is +0.
    - "ballot" (subgroup): a u32 with a bit for each present thread whose `args[0]` is true.
    - "shuffle" (subgroup): `args[0]` of the thread in lane `args[1]`, an i64; zero if that thread is absent
      or the lane is outside 0..31.
    """

    result: Value
    scope: Scope
    kind: str
    args: tuple[Value, ...]
    combiner: str = ""

    def operands(self) -> tuple[Value, ...]:
        return self.args

    def results(self) -> tuple[Value, ...]:
        return (self.result,)


class Tile(NamedTuple):
    """A group's part of a matrix product, and each subgroup's part of that. Sizes are powers of two.

    The last three fields change speed only: they say how a device stages the operands.
    """

    height: int
    width: int
    rows: int  # at least 16
    columns: int  # at least 8
    depth_bytes: int  # of k, in each stage
    stages: int
    is_cached: bool = False  # whether the copies pass through the first-level cache

    @property
    def across(self) -> int:
        """The subgroups that lie side by side."""
        return self.width // self.columns

    @property
    def threads(self) -> int:
        return self.height // self.rows * self.across * SUBGROUP_SIZE

    @property
    def totals(self) -> tuple[int, int]:
        """The shape of each thread's part."""
        return self.rows // 8, self.columns // 4


class TileOperand(NamedTuple):
    """Rows of an argument whose last axis is k, from a multiple of 16 on. Those past the last are zeros."""

    buffer: Buffer
    first_row: tuple[Value, ...]


@dataclass(eq=False, slots=True, repr=False)
class MultiplyTile(Statement):
    """A whole group continues a tile's totals over all of k, with the products of rows of `a` and of `b`.

    Each thread holds its part in the local buffer `totals`, which is loaded from only afterwards. `tiles.py`
    says which part that is, and how each type is added; only f64 can be subtracted. The operands are the same
    in all threads. It orders no memory. A compiled device has it only for its capabilities' `tile_types`.
    """

    totals: Buffer
    a: TileOperand
    b: TileOperand
    tile: Tile
    subtracts: bool

    def operands(self) -> tuple[Value, ...]:
        return (*self.a.first_row, *self.b.first_row)

    def reads(self) -> list[Load]:
        """For each operand, a load that stands for all of its reads."""
        return [
            Load(buffer, (*row, Const(I64, 0)), Value(buffer.type), span=self.span)
            for buffer, row in (self.a, self.b)
        ]


@dataclass(eq=False, slots=True, repr=False)
class Assert(Statement):
    """A fault if `condition` is false, under every bounds mode. The thread goes on.

    The fault carries the values of `args`, which are i64. If it is the launch's first, `explain` makes the
    error from them; without `explain`, the error quotes `message`. Compiled code is the same either way.

    One that is `indexed` is a bounds check, which "unchecked" drops. Its `args` are an index and a length,
    and its `message` says what part of that buffer has the length.
    """

    condition: Value
    message: str
    args: tuple[Value, ...] = ()
    explain: Callable[[FailedAssert], Error] | None = None
    indexed: Buffer | None = None

    def operands(self) -> tuple[Value, ...]:
        return (self.condition, *self.args)


@dataclass(eq=False, slots=True, repr=False)
class Print(Statement):
    """Write the parts one after another, on the reference only. A value comes with its format spec."""

    parts: tuple[str | tuple[Value, str], ...]

    def operands(self) -> tuple[Value, ...]:
        return tuple(part[0] for part in self.parts if not isinstance(part, str))


@dataclass(eq=False, slots=True, repr=False)
class InlinedCall(Statement):
    """`outputs` are copies of `values`, which earlier code has computed as `function` of `args`.

    Derivatives follow the function's rule, and not that code. A program's body has only the copies.
    """

    function: Hashable  # an op or a tape's function by name, or a call of a primitive
    args: tuple[Value, ...]
    values: tuple[Value, ...]
    outputs: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return (*self.args, *self.values)

    def results(self) -> tuple[Value, ...]:
        return self.outputs


@dataclass(eq=False, slots=True, repr=False)
class Construct(Statement):
    """A statement with bodies. A jump to `label`, from any depth inside, goes on after the construct."""

    label: Label

    def results(self) -> tuple[Value, ...]:
        return tuple(self.label.values)


@dataclass(eq=False, slots=True, repr=False)
class If(Construct):
    """`expected` says that `otherwise` is rare; it changes speed only."""

    condition: Value
    then: Body
    otherwise: Body
    expected: bool = False

    def operands(self) -> tuple[Value, ...]:
        return (self.condition,)

    def bodies(self) -> tuple[Body, ...]:
        return (self.then, self.otherwise)


@dataclass(eq=False, slots=True, repr=False)
class Block(Construct):
    body: Body

    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


@dataclass(eq=False, slots=True, repr=False)
class Loop(Construct):
    """Run `body` with `head.values` set to `initial`. Only the body's last statement may jump to `head`."""

    head: Label
    initial: list[Value]
    body: Body

    def operands(self) -> tuple[Value, ...]:
        return tuple(self.initial)

    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)


@dataclass(eq=False, slots=True, repr=False)
class Jump(Statement):
    target: Label
    values: list[Value]

    def operands(self) -> tuple[Value, ...]:
        return tuple(self.values)


@dataclass(eq=False, slots=True, repr=False)
class Return(Statement):
    """End the thread."""


class Table(NamedTuple):
    """A NumPy array that a kernel captured. Its elements are constants, so no launch may change them."""

    name: str
    array: Any


@dataclass(eq=False, slots=True, weakref_slot=True)
class Program:
    """A kernel for one set of argument types, with its helpers inlined.

    `group_size` has one entry per launch axis. It is None when the kernel ignores its group.
    """

    name: str
    parameters: tuple[Buffer | Value, ...]
    body: Body
    rank: int = 1
    group_size: tuple[int, ...] | None = None
    bounds: Bounds = "raise"
    span: Span | None = None
    keeps_axis_order: bool = False  # its author has put the best axis for neighbouring lanes last
    tables: tuple[Table, ...] = ()
    calls: tuple[InlinedCall, ...] = ()  # from `take_calls`


def take_calls(body: Body) -> list[InlinedCall]:
    """Replace each `InlinedCall` by its copies, in place, and give them all."""
    calls: list[InlinedCall] = []
    statements, body[:] = body[:], []
    for statement in statements:
        if isinstance(statement, InlinedCall):
            calls.append(statement)
            pairs = zip(statement.outputs, statement.values, strict=True)
            body += (Apply(output, "bitcast", (value,), span=statement.span) for output, value in pairs)
            continue
        body.append(statement)
        for inner in statement.bodies():
            calls += take_calls(inner)
    return calls


def ends_at(body: Body, label: Label) -> bool:
    """Whether the body's own last statement jumps to the label."""
    return isinstance(last := body[-1], Jump) and last.target is label


def jumps_to(body: Body, label: Label) -> bool:
    """Whether any statement of the body does, at any depth."""
    return any(isinstance(statement, Jump) and statement.target is label for statement in walk(body))


def bindings(statement: Jump | Loop) -> Iterator[tuple[Value, Value]]:
    """Each value of the label that a jump or a loop's start goes to, with what it is given."""
    label = statement.target if isinstance(statement, Jump) else statement.head
    return zip(label.values, statement.operands(), strict=True)


_Found = TypeVar("_Found", bound=Statement)


def find(body: Body, kind: type[_Found]) -> list[_Found]:
    """The statements of one class, at any depth."""
    return [statement for statement in walk(body) if isinstance(statement, kind)]


def size(body: Body) -> int:
    return sum(1 for _ in walk(body))


def walk(body: Body) -> Iterator[Statement]:
    """Every statement, in source order, each construct before its contents."""
    stack = [iter(body)]
    while stack:
        for statement in stack[-1]:
            yield statement
            if isinstance(statement, Construct):
                stack.extend(iter(inner) for inner in reversed(statement.bodies()))
                break
        else:
            stack.pop()

"""What passes add to the IR on the way to a machine, and the helpers that they share.

The op "within" promises a range, and "canonical" turns any NaN into the positive quiet one. The collective
"first" gives lane 0 of a consecutive value, whether or not that lane is active.

Passes name two states of a body among their needs:

- "Bounds lowered": after `legalize/bounds.py`, every access is in range and unchecked, and shared and local
  buffers have one axis.
- "Threads placed": after the passes of `cpu/` or `gpu/`, a body describes one hardware thread that runs a
  fixed number of SIMD lanes in lockstep, and the query "lane" is the only id that tells those lanes apart.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeGuard

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand
from samebits.ir.nodes import Body, Buffer, Const, Scope, Value
from samebits.ir.ops import OPS
from samebits.ir.types import BOOL, I64, U32, U64, Type
from samebits.ir.uniformity import Uniformity

QUERIES = nodes.QUERIES | {
    "local_index": Scope.THREAD,  # the thread's position in its group, in C order
    "lane": Scope.THREAD,
    "lies_apart": Scope.GRID,  # 1 if no other argument overlaps the one whose position is the axis, else 0
    # Launches in stages: the syncs passed so far, a word from the runtime, and what the driver passes on.
    "turn": Scope.GRID,
    "scratch_word": Scope.GRID,
    "stage_argument": Scope.GRID,
    "worker": Scope.GROUP,  # a seat in the CPU's pool, or a GPU's block
    # CPU: the threads or groups of this task, numbered in C order.
    "task_begin": Scope.GRID,
    "task_end": Scope.GRID,
    # GPU: the hardware's own ids. Axis 0 is x. A CPU's worker is like a block of one thread.
    "thread_index": Scope.SUBGROUP,
    "hardware_lane": Scope.SUBGROUP,
    "hardware_subgroup": Scope.SUBGROUP,
    "hardware_lanes": Scope.GRID,
    "block_slot": Scope.GROUP,  # the block's number among those of its own dispatch
    "block_index": Scope.GROUP,
    "block_size": Scope.GRID,
    "block_count": Scope.GRID,
    "sweep": Scope.GRID,  # the dispatches that a launch in stages has had so far
}


@dataclass(eq=False, slots=True)
class ConstantArray(Buffer):
    """Vulkan: a local buffer of one axis that starts with these bits instead of zeros, and is only read."""

    contents: tuple[int, ...] = ()


@dataclass(eq=False, slots=True)
class ReportFault(nodes.Statement):
    """Report a fault at a site of the validated program.

    `args` are the grid syncs passed so far, the global id flattened in C order, and the access's index or
    the assert's operands.
    """

    site: int
    args: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return self.args


@dataclass(eq=False, slots=True)
class SafeLoad(nodes.Load):
    """A load whose index is in range in every lane, active or not, so that it needs no mask."""


@dataclass(eq=False, slots=True)
class Prefetch(nodes.Access):
    """CPU: a hint that the element will soon be updated. It never faults."""

    def operands(self) -> tuple[Value, ...]:
        return self.index


@dataclass(eq=False, slots=True)
class Fence(nodes.Statement):
    """GPU: the whole device sees this thread's earlier atomics before its later ones."""


@dataclass(eq=False, slots=True)
class HalfAtomic(nodes.Atomic):
    """GPU: an atomic on the low (0) or the high (1) half of a 64-bit element in global memory."""

    half: int

    @property
    def moved_type(self) -> Type:
        return U32


def within(b: Builder, value: Value, low: int, high: int) -> Value:
    """`value` itself, with the promise that it lies in low..high. The promise must hold on every path."""
    return b.apply("within", (value, Const.of(value.type, low), Const.of(value.type, high)), value.type)


def is_float_add(statement: nodes.Statement) -> TypeGuard[nodes.Atomic]:
    return isinstance(statement, nodes.Atomic) and statement.op == "add" and statement.buffer.type.is_float


def may_change_arguments(statement: nodes.Statement) -> bool:
    """As one thread sees them. A float sum reaches memory only when its phase ends."""
    if isinstance(statement, nodes.Store | nodes.Atomic):
        return statement.buffer.space is nodes.Space.GLOBAL and not is_float_add(statement)
    return isinstance(statement, nodes.Barrier) or (
        isinstance(statement, nodes.Collective) and statement.scope is Scope.GRID
    )


def may_thin(body: Body, scope: Scope) -> bool:
    """Whether some threads of the scope may return while others go on."""
    control = Uniformity(body, QUERIES).control
    return any(
        isinstance(statement, nodes.Return) and how.scope < scope for statement, how in control.items()
    )


def is_self_contained(statements: Body) -> bool:
    """Whether a thread that enters the statements can leave them only at their end."""
    inside = list(nodes.walk(statements))
    labels = {s.label for s in inside if isinstance(s, nodes.Construct)}
    labels |= {s.head for s in inside if isinstance(s, nodes.Loop)}
    return not any(
        isinstance(s, nodes.Return) or (isinstance(s, nodes.Jump) and s.target not in labels) for s in inside
    )


def falls_through(statements: Body) -> bool:
    """Whether a thread can get to the end of statements of which the last is no jump."""
    return not isinstance(last := statements[-1], nodes.Construct) or nodes.jumps_to([last], last.label)


def to_word(b: Builder, value: Value) -> Value:
    """A value's bits as a u64."""
    return b.cast(value if value.type is BOOL else b.bitcast(value, value.type.unsigned), U64)


def from_word(b: Builder, word: Value, type_: Type) -> Value:
    return b.cast(word, BOOL) if type_ is BOOL else b.bitcast(b.cast(word, type_.unsigned), type_)


def move_sign(b: Builder, op: str, args: tuple[Value, ...]) -> Value:
    """`neg`, `abs` or `copysign` on a float's bits, which keeps a NaN's payload on any processor."""
    type_ = args[0].type
    bits = [b.bitcast(arg, type_.unsigned) for arg in args]
    if op == "neg":
        return b.bitcast(b.op("xor", bits[0], type_.sign_bit), type_)
    moved = b.op("and", bits[0], type_.sign_bit - 1)
    if op == "copysign":
        moved = b.op("or", moved, b.op("and", bits[1], type_.sign_bit))
    return b.bitcast(moved, type_)


def introduced(statement: nodes.Statement) -> tuple[Value, ...]:
    return statement.results() + (tuple(statement.head.values) if isinstance(statement, nodes.Loop) else ())


def introduced_in(body: Body) -> set[Value]:
    return {value for statement in nodes.walk(body) for value in introduced(statement)}


def used_values(body: Body) -> set[Value]:
    return {value for statement in nodes.walk(body) for value in statement.operands()}


def use_counts(body: Body) -> Counter[Value]:
    return Counter(value for statement in nodes.walk(body) for value in statement.operands())


def outputs_of(statements: Body, uses: Counter[Value]) -> list[Value]:
    """Their results that later statements use, given the `use_counts` of all."""
    own = use_counts(statements)
    return [value for statement in statements for value in statement.results() if uses[value] > own[value]]


def definitions(body: Body) -> dict[Value, nodes.Apply]:
    return {apply.result: apply for apply in nodes.find(body, nodes.Apply)}


def cost_of(statements: Iterable[nodes.Statement]) -> int:
    """The rough cycles of the ops among these."""
    ops = (statement.op for statement in statements if isinstance(statement, nodes.Apply))
    return sum(OPS[op].cost if op in OPS else FUNCTION_COST * is_function(op) for op in ops)


FUNCTION_COST = 60  # in cycles, or in statements


def is_function(op: str) -> bool:
    """Whether it is one such as "exp", which an `Apply` names only while a kernel is differentiated."""
    return op not in OPS and op not in ("within", "canonical")


def index_sources(body: Body) -> set[Value]:
    sources: set[Value] = set()
    for statement in reversed(list(nodes.walk(body))):
        if isinstance(statement, nodes.Access):
            sources.update(statement.index)
        elif isinstance(statement, nodes.Apply) and statement.result in sources:
            sources.update(statement.args)
    return sources


def implied_by(
    condition: Value, truth: bool, defined: Mapping[Value, nodes.Apply]
) -> list[tuple[Value, bool]]:
    """The condition and its parts, each with the truth that it must have. A long chain is cut short."""
    facts = [(condition, truth)]
    for fact, holds in facts:
        source = defined.get(fact)
        if source and len(facts) < 64 and source.op in ("not", "and" if holds else "or"):
            facts += [(arg, holds != (source.op == "not")) for arg in source.args]
    return facts


def product(b: Builder, factors: Iterable[Value]) -> Value:
    one: Value = Const.of(I64, 1)
    return reduce(partial(b.op, "mul"), factors, one)


def extents(b: Builder, buffer: Buffer) -> Iterator[Value]:
    return (b.extent(buffer, axis) for axis in range(len(buffer.shape)))


def is_in_range(b: Builder, buffer: Buffer, index: Iterable[Value]) -> Value:
    inside: Value = Const.of(BOOL, True)
    for axis, position in enumerate(index):
        extent = b.extent(buffer, axis)
        inside = b.op("and", inside, b.op("lt", b.cast(position, U64), b.cast(extent, U64)))
    return inside


def load_if_in_range(b: Builder, buffer: Buffer, index: Sequence[Value]) -> Value:
    """The element or zero, for a load that has been moved to where its index may be anything."""
    label = nodes.Label([Value(buffer.type)])
    with b.branch(is_in_range(b, buffer, index), label, expected=True) as branch:
        with b.arm(branch, branch.then):
            b.jump(label, [b.load(buffer, index)])
        with b.arm(branch, branch.otherwise):
            b.jump(label, [Const(buffer.type, 0)])
    return label.values[0]


def flatten(b: Builder, index: Iterable[Value], shape: Iterable[Operand]) -> Value:
    """An element's number in C order."""
    number: Value = Const.of(I64, 0)
    for position, extent in zip(index, shape, strict=True):
        number = b.op("add", b.op("mul", number, extent), position)
    return number


def unflatten(b: Builder, number: Value, shape: Sequence[Operand]) -> list[Value]:
    """The index of the element of `shape` that has `number` in C order."""
    index: list[Value] = []
    for extent in reversed(shape[1:]):
        divisor = b.cast(extent, U64) if isinstance(extent, Value) else extent
        quotient = b.cast(b.op("floordiv", b.cast(number, U64), divisor), I64)
        index.insert(0, b.op("sub", number, b.op("mul", quotient, extent)))
        number = quotient
    return [number, *index] if shape else []


def group_counts(b: Builder, group_size: Sequence[int]) -> list[Value]:
    return [
        b.op("floordiv", b.op("add", b.query("num_threads", axis), size - 1), size)
        for axis, size in enumerate(group_size)
    ]

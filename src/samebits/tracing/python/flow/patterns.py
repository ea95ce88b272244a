"""Take an item of a list apart into its numbers and arrays, its *leaves*, and make a like one from others.

Such an item is a copy. So whatever would show that is refused: a change to a container in it, or to an array.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import numpy as np

from samebits.errors import LaunchError
from samebits.introspection.keys import constant_key
from samebits.ir.types import BOOL, F64, I64, U8, Type
from samebits.tape.ir import symbolic
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import Form
from samebits.tracing.core import unions
from samebits.tracing.core.refusals import MismatchError
from samebits.tracing.core.state import builder, current, element_type
from samebits.tracing.core.storage import Link
from samebits.tracing.core.tracer import (
    ARRAY,
    PYTHON_TYPES,
    WEAK,
    ArrayLike,
    Tracer,
    ValueKind,
    lift,
    node_as,
)
from samebits.tracing.core.unions import NumberType
from samebits.tracing.python.flow import parts
from samebits.tracing.python.flow.numbers import is_number, joint_types
from samebits.tracing.python.state.effects import SideEffects
from samebits.tracing.python.state.values import Deferred, is_choice, is_optional, is_plain, number_of_choice

_LABEL = "an item of this list"
_CHANGED = Complaint(LaunchError, "an array in this list has changed", "append a copy")


class Leaf(NamedTuple):
    """An array of run-time shape has its elements in a pool. Its *place* is a start, and then its shape.

    A number of several `types` is a pair: its value, and the position of its type among those.
    """

    form: Form  # of the place, if it has one
    kind: ValueKind
    pooled: tuple[Type, tuple[int | None, ...]] | None = None  # with the extents that are fixed
    types: tuple[NumberType, ...] = ()

    @staticmethod
    def of_types(types: tuple[NumberType, ...]) -> Leaf:
        if len(types) == 1:
            return Leaf(Form(types[0].type, ()), types[0].kind)
        type_ = unions.holding(types)
        return Leaf(Form(U8 if type_ is BOOL else type_, (2,)), types[-1].kind, None, types)

    def sample(self) -> Tracer:
        """A value of which this is the leaf."""
        b = builder()
        if not self.types:
            return Tracer(b.filled(0, *self.form), self.kind)
        return self.unpacked(b.cast(b.iota(2), self.form.type))

    def packed(self, value: Any) -> Node:
        """An item's part of a row."""
        if not self.types:
            return node_as(value, self.form.type)
        type_ = self.form.type
        return _paired(
            unions.converted(value, type_, unions.exactly), unions.tag_of(value, self.types, type_)
        )

    def unpacked(self, node: Node) -> Tracer:
        if not self.types:
            return Tracer(node, self.kind)
        return unions.from_data(_LABEL, self.types, *_halves(node))

    def repacked(self, column: Node, old: Leaf) -> Node:
        """A column of a leaf whose types are among this one's."""
        if self == old:
            return column
        b, type_ = builder(), self.form.type
        values, tags = _halves(column) if old.types else (column, b.constant(0, I64, column.shape))
        numbers = enumerate(map(self.types.index, old.types or [NumberType(old.form.type, old.kind)]))
        options = [
            (b.op("eq", b.parts(tags)[0], at), b.constant(new, type_, tags.shape)) for at, new in numbers
        ]
        return _paired(unions.exactly(Tracer(values, old.kind), type_), unions.selected(options))

    def stacked(self, column: Node) -> Node:
        """In the promotion of its types."""
        if not self.types:
            return column
        type_ = element_type(np.result_type(*(each.type.dtype for each in self.types)))
        return builder().cast(_halves(column)[0], type_)

    def present(self, column: Node) -> list[tuple[Type, Node]]:
        """Each of its types, and whether any of these rows has it."""
        b = builder()
        if not self.types:
            return [
                (self.pooled[0] if self.pooled else column.type, b.op("lt", 0, b.integer(column.shape[0])))
            ]
        tags: Any = Tracer(_halves(column)[1])
        return [(each.type, (tags == at).any().node) for at, each in enumerate(self.types)]


def _paired(value: Node, tag: Node) -> Node:
    b = builder()
    return b.op("select", b.op("eq", b.iota(2), 0), *(b.reshape(x, (*x.shape, 1)) for x in (value, tag)))


def _halves(pairs: Node) -> tuple[Node, Node]:
    leading = [slice(None)] * (len(pairs.shape) - 1)
    return builder().index(pairs, *leading, 0), builder().index(pairs, *leading, 1)


class Split:
    """`holders` are the containers and objects in the item."""

    def __init__(self, item: Any) -> None:
        self.outline: list[Any] = []
        self.values: list[Any] = []
        self.holders: list[Any] = []
        _mapped(item, self.values.append, self)

    def copied(self) -> Split:
        """From now on a store into one of its arrays spoils the witness, which `require_intact` reads."""
        heap = current().heap
        for holder in self.holders:
            heap.freeze(holder)
        for value in self.values:
            if isinstance(value, ArrayLike) and not is_number(value):
                lift(value).storage.link(Link(heap.witness), is_mutual=False)
        return self


@dataclass(frozen=True)
class Pattern:
    """What alike items share. `model` is one of them."""

    outline: tuple[Any, ...]
    leaves: tuple[Leaf, ...]
    model: Any = field(compare=False)

    @staticmethod
    def of(item: Any) -> Pattern:
        leaves = []

        def stand_in(value: Any) -> Tracer:
            leaves.append(leaf_of(value))
            return Tracer(lift(value).node, lift(value).kind)

        model = _mapped(item, stand_in)
        return Pattern(tuple(Split(model).outline), tuple(leaves), model)

    def item(self, row: Sequence[Node]) -> Any:
        self.require_intact()
        values = iter([leaf.unpacked(node) for node, leaf in zip(row, self.leaves, strict=True)])
        made = _mapped(self.model, lambda _: next(values), is_copy=True)
        for value in Split(made).copied().values:
            if type(value) is Tracer and value.kind is ARRAY:
                value.is_writable, value.storage.links = False, ()
                value.storage.link(Link(current().heap.witness))
                current().copied_items.add(value.storage)
        return made

    def stacked(self, columns: Sequence[Node]) -> Tracer:
        """The rows as NumPy would make one array of them."""
        self.require_intact()
        given = map(Leaf.stacked, self.leaves, columns)
        if any(leaf.pooled for leaf in self.leaves):
            raise unlike()

        def stack(model: Any) -> Any:
            if type(model) is Tracer:
                return Tracer(next(given))
            if not isinstance(model, tuple | list) or not model:
                raise unlike()
            return np.stack([stack(part) for part in model], 1)

        return stack(self.model)  # type: ignore[no-any-return]

    def records(self, count: Any, columns: Sequence[Any]) -> Deferred:
        """An iterator over the real items, after the run."""
        self.require_intact()
        if self not in (made := current().made_once):
            effects, values = SideEffects(current().heap), Split(self.model).values
            finish = effects.finish(self.model)
            order = [next(at for at, value in enumerate(values) if value is each) for each in effects.tracers]
            reader = functools.partial(_records, finish, order, self.leaves)
            made[self] = reader, tuple(effects.outer_objects)
        return Deferred(object, made[self][0], count, made[self][1], *columns)

    @property
    def is_wide(self) -> bool:
        """Whether all its unions are of 64-bit ints and floats, which few uses tell apart."""
        return all(each.type in (I64, F64) for leaf in self.leaves for each in leaf.types)

    def require_intact(self) -> None:
        if any(leaf.kind is ARRAY for leaf in self.leaves):
            builder().check(witness := current().heap.witness.node, witness, _CHANGED)


def _numbered(item: Any) -> Any:
    """All strings are alike, as the numbers of choices. So are the members of one enum."""
    if type(item) is Deferred or not is_choice(item):
        return item
    return Deferred(type(item), current().choices.get, lift(number_of_choice(item)))


def leaf_of(value: Any) -> Leaf:
    if unions.union_of(value := lift(value)):
        return Leaf.of_types(unions.types_of(value))
    if symbolic.is_static(value.shape):
        return Leaf(Form(value.type, value.shape), value.kind)
    fixed = tuple(None if type(extent) is symbolic.Symbolic else extent for extent in value.shape)
    return Leaf(Form(I64, (1 + value.ndim,)), ARRAY, (value.type, fixed))


def joint(patterns: Sequence[Pattern], items: Sequence[Any] = ()) -> tuple[Pattern, bool]:
    """The pattern for all of these, and whether that makes a union of numbers that had one type each."""
    first = patterns[0] if patterns else Pattern.of(items[0])
    splits = list(map(Split, _samples(items)))
    if any(tuple(each.outline) != first.outline for each in (*patterns, *splits)):  # type: ignore[attr-defined]
        raise unlike()
    rows = [[leaf.sample() for leaf in each.leaves] for each in patterns]
    if any(leaf.pooled for each in (first, *patterns) for leaf in each.leaves):
        if items or len(set(patterns)) > 1:
            raise unlike()
        return first, False
    leaves, is_mixed = [], False
    for values in map(_samples, zip(*rows, *(split.values for split in splits), strict=True)):
        if all(map(is_number, values)):
            leaves.append(leaf := Leaf.of_types(joint_types(_LABEL, values)))
            if leaf.form.type.part.is_float and any(
                type(each) is int and float(each) != each for each in values
            ):
                raise unlike()
        else:
            leaves.append(leaf_of(values[0]))
        if set(map(leaf_of, values)) != {leaves[-1]}:
            if not all(map(is_number, values)):
                raise unlike()
            is_mixed |= not any(map(unions.union_of, values))
    return Pattern(first.outline, tuple(leaves), first.model), is_mixed


def _samples(values: Sequence[Any]) -> Sequence[Any]:
    """Of Python's numbers, the least and the greatest of each type stand for all."""
    groups: Any = ([each for each in values if type(each) is kind] for kind in PYTHON_TYPES)
    extremes = [each for group in groups if group for each in (min(group), max(group))]
    return [*(each for each in values if type(each) not in PYTHON_TYPES), *extremes]


def unlike() -> MismatchError:
    problem = "are not all alike, and only a run can tell which is where"
    fix = "keep only numbers in it, or tuples of one length, or arrays of one shape and dtype"
    return MismatchError("the items of this list", problem, fix)


def _mapped(
    value: Any, leaf_for: Callable[[Any], Any], split: Split | None = None, is_copy: bool = False
) -> Any:
    """With other leaves; or, with a `split`, only a walk. What `is_copy` has no plain numbers for leaves."""
    value = value if is_copy else _numbered(value)
    if isinstance(value, ArrayLike) or (is_number(value) and not is_copy):
        return leaf_for(value)
    is_whole = current().heap.outer(value) or callable(value) or is_plain(value)
    if (is_whole and not isinstance(value, tuple)) or not (found := parts.parts_of(value)):
        if split:
            name = value if type(value) is BuiltinFunctionType else id(value)  # each look-up makes a new one
            split.outline.append(constant_key(value) if is_plain(value) else name)
        return value
    is_snapshot = type(value) is Deferred and not is_optional(value)
    items = [_mapped(item, leaf_for, split, is_copy or is_snapshot) for item in found.items]
    if not split:
        return found.rebuild(items)
    split.outline.append(found.outline)
    if parts.is_mutable(value) and not is_copy:
        split.holders.append(value)
    return value


def _real_column(leaf: Leaf, column: Any) -> Any:
    if leaf.types:
        return [unions.restored(leaf.types, *pair) for pair in np.asarray(column)]
    return (
        column
        if leaf.kind is ARRAY
        else np.asarray(column).tolist()
        if leaf.kind is WEAK
        else np.asarray(column)
    )


def _records(
    finish: Any, order: Sequence[int], leaves: Sequence[Leaf], count: int, objects: Any, *columns: Any
) -> Iterator[Any]:
    """Lazily, since making an item may print."""
    rows = list(map(_real_column, leaves, columns))
    return (finish([rows[at][k] for at in order], (), objects) for k in range(count))

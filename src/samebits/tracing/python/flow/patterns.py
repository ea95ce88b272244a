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
from samebits.ir.types import I64, Type
from samebits.tape.ir import symbolic
from samebits.tape.ir.nodes import Complaint, Node
from samebits.tape.ir.primitive import Form
from samebits.tracing.core.refusals import MismatchError
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.storage import Link
from samebits.tracing.core.tracer import ARRAY, PYTHON_TYPES, WEAK, ArrayLike, Tracer, ValueKind, lift
from samebits.tracing.python.flow import parts
from samebits.tracing.python.flow.numbers import is_number, joint_type
from samebits.tracing.python.state.effects import SideEffects
from samebits.tracing.python.state.values import Deferred, is_plain, number_of_choice

_CHANGED = Complaint(LaunchError, "an array in this list has changed", "append a copy")


class Leaf(NamedTuple):
    """An array of run-time shape has its elements in a pool. Its *place* is a start, and then its shape."""

    form: Form  # of the place, if it has one
    kind: ValueKind
    pooled: tuple[Type, tuple[int | None, ...]] | None = None  # with the extents that are fixed


class Split:
    """`holders` are the containers and objects in the item."""

    def __init__(self, item: Any) -> None:
        self.outline: list[Any] = []
        self.values: list[Any] = []
        self.holders: list[Any] = []
        _mapped(_numbered(item), self.values.append, self)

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
        model = _mapped(_numbered(item), lambda value: Tracer(lift(value).node, lift(value).kind))
        split = Split(model)
        return Pattern(tuple(split.outline), tuple(map(leaf_of, split.values)), model)

    def item(self, row: Sequence[Node]) -> Any:
        self.require_intact()
        values = iter([Tracer(node, leaf.kind) for node, leaf in zip(row, self.leaves, strict=True)])
        made = _mapped(self.model, lambda _: next(values), is_copy=True)
        for value in Split(made).copied().values:
            if type(value) is Tracer and value.kind is ARRAY:
                value.is_writable, value.storage.links = False, ()
                value.storage.link(Link(current().heap.witness))
        return made

    def stacked(self, columns: Sequence[Node]) -> Tracer:
        """The rows as NumPy would make one array of them."""
        self.require_intact()
        given = iter(columns)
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
            reader = functools.partial(_records, finish, order, [leaf.kind for leaf in self.leaves])
            made[self] = reader, tuple(effects.outer_objects)
        return Deferred(object, made[self][0], count, made[self][1], *columns)

    def require_intact(self) -> None:
        if any(leaf.kind is ARRAY for leaf in self.leaves):
            builder().check(witness := current().heap.witness.node, witness, _CHANGED)


def _numbered(item: Any) -> Any:
    """All strings are alike, as the numbers of choices."""
    if type(item) is not str:
        return item
    return Deferred(str, current().choices.get, lift(number_of_choice(item)))


def leaf_of(value: Any) -> Leaf:
    value = lift(value)
    if symbolic.is_static(value.shape):
        return Leaf(Form(value.type, value.shape), value.kind)
    fixed = tuple(None if type(extent) is symbolic.Symbolic else extent for extent in value.shape)
    return Leaf(Form(I64, (1 + value.ndim,)), ARRAY, (value.type, fixed))


def joint(patterns: Sequence[Pattern], items: Sequence[Any] = ()) -> tuple[Pattern, bool]:
    """The pattern for all of these, and whether a Python number must take another type for that."""
    first, b = patterns[0] if patterns else Pattern.of(items[0]), builder()
    splits = list(map(Split, _samples(items)))
    if any(tuple(each.outline) != first.outline for each in (*patterns, *splits)):  # type: ignore[attr-defined]
        raise unlike()
    rows = [[Tracer(b.filled(0, *form), kind) for form, kind, _ in each.leaves] for each in patterns]
    if any(leaf.pooled for each in (first, *patterns) for leaf in each.leaves):
        if items or len(set(patterns)) > 1:
            raise unlike()
        return first, False
    leaves, is_mixed = [], False
    for values in map(_samples, zip(*rows, *(split.values for split in splits), strict=True)):
        if all(map(is_number, values)):
            type_, kind = joint_type("an item of this list", values)
            leaves.append(Leaf(Form(type_, ()), kind))
        else:
            leaves.append(leaf_of(values[0]))
        if set(map(leaf_of, values)) != {leaves[-1]}:
            if not all(map(is_number, values)):
                raise unlike()
            is_mixed = True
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
    if isinstance(value, ArrayLike) or (is_number(value) and not is_copy):
        return leaf_for(value)
    is_whole = current().heap.outer(value) or callable(value) or is_plain(value)
    if (is_whole and not isinstance(value, tuple)) or not (found := parts.parts_of(value)):
        if split:
            name = value if type(value) is BuiltinFunctionType else id(value)  # each look-up makes a new one
            split.outline.append(constant_key(value) if is_plain(value) else name)
        return value
    items = [_mapped(item, leaf_for, split, is_copy or type(value) is Deferred) for item in found.items]
    if not split:
        return found.rebuild(items)
    split.outline.append(found.outline)
    if parts.is_mutable(value) and not is_copy:
        split.holders.append(value)
    return value


def _records(
    finish: Any, order: Sequence[int], kinds: Sequence[Any], count: int, objects: Any, *columns: Any
) -> Iterator[Any]:
    """Lazily, since making an item may print."""
    hosted = [each if kind is ARRAY else np.asarray(each) for each, kind in zip(columns, kinds, strict=True)]
    rows = [each.tolist() if kind is WEAK else each for each, kind in zip(hosted, kinds, strict=True)]
    return (finish([rows[at][k] for at in order], (), objects) for k in range(count))

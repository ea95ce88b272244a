"""Join the values that several paths bring to one place, as a phi does.

What all paths agree on stays as it is. Each number or array that differs gets a *slot*, which a branch
gives as a result or a loop carries as state. Tuples, containers and objects are joined part by part.

    (0, [x, "a"])  with  (n, [y, "a"])    ->    (slot 0, [slot 1, "a"])
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import compress
from math import prod
from typing import Any

from samebits.introspection.guards import MISSING
from samebits.introspection.keys import constant_key
from samebits.ir.types import BOOL, I64
from samebits.source import Span
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.broadcasting import may_stretch
from samebits.tape.ir.integers import integer_of, range_of
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.ir.primitive import Form
from samebits.tracing.core import unions
from samebits.tracing.core.refusals import MismatchError, Raised
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.storage import Link
from samebits.tracing.core.tracer import WEAK, ArrayLike, Tracer, lift
from samebits.tracing.python.bytecode import NULL
from samebits.tracing.python.flow import aliasing, lists, logs, parts
from samebits.tracing.python.flow.arms import Arm
from samebits.tracing.python.flow.numbers import is_number, joint_types, mismatch, require_items
from samebits.tracing.python.state import optionals
from samebits.tracing.python.state.values import (
    ANY,
    Contents,
    Deferred,
    Unjoinable,
    is_choice,
    is_optional,
    is_plain,
    number_of_choice,
    type_of,
)

_MOST_FIXED_ROOM, _FIRST_ROOM = 1 << 22, 256

Source = Callable[[], Node]  # to be called within its path's arm
Build = Callable[[], Any]


@dataclass(eq=False)
class Slot:
    """`node` is for the branch or the loop to fill in, before anything is built."""

    form: Form
    sources: list[Source | None]
    label: str
    is_python_number: bool = False
    node: Any = None


class Join:
    """`arms` has one for each path; None is the scope around them.

    `outline` describes the result without the values in its slots, so a loop is settled once that stays.
    """

    def __init__(self, arms: Sequence[Arm | None], rooms: dict[Hashable, Any] | None = None) -> None:
        self.arms = arms
        self.slots: list[Slot] = []
        self.outline: list[Any] = []
        self.settling: list[Slot] = []  # the flags of numbers that have one type on each path
        self.may_peel = False  # a loop's first turn, rather than carry a None that only this turn has
        self.is_of_exits = False  # of a loop, whose ints keep their bounds since no turn reads them
        self.mixes_types = False  # in a list
        self.replaced: set[int] = set()  # the ids of the objects from before a loop that its state copies
        self.spent = current().heap.spent  # as the scope around the arms knows them
        self._rooms = {} if rooms is None else rooms
        self._builds: dict[tuple[int, ...], Build | None] = {}
        self._lengths: list[tuple[Any, Slot, int]] = []
        self._kept: list[Any] = []  # for their ids
        self._built: dict[Build, Any] = {}
        self._copies: list[tuple[str, Any, set[int]]] = []  # each with its label and its originals
        self._arrays: list[tuple[Build, list[Any]]] = []  # each with its places on each path

    @property
    def ragged(self) -> list[list[Any]]:
        """For each length that has a slot, what each path brings."""
        return [own for (own, _), _, _ in self._lengths]

    def fill(self, given: Sequence[Node]) -> None:
        self._built, self._copies = {}, []
        for slot, node in zip(self.slots, given, strict=True):
            slot.node = node

    def nodes_of(self, path: int, slots: Sequence[Slot] | None = None) -> list[Node | None]:
        """What a path gives for each slot. Call it within that path's arm."""
        sources = (slot.sources[path] for slot in (self.slots if slots is None else slots))
        return [source() if source else None for source in sources]

    def slot(self, label: str, form: Form, sources: Sequence[Source | None]) -> Slot:
        self.slots.append(slot := Slot(form, list(sources), label))
        self.outline.append((label, form))
        return slot

    def flag(self, label: str, values: Sequence[bool | Node | None]) -> Callable[[], Any]:
        """For a truth value of samebits' own."""
        b = builder()
        given = [b.constant(each, BOOL) if isinstance(each, bool) else each for each in values]
        slot = self.slot(label, Form(BOOL, ()), [_giving(each) if each else None for each in given])
        return lambda: slot.node

    def value(self, label: str, values: Sequence[Any], *, is_forced: bool = False) -> Build:
        """A number `is_forced` into a slot even if the paths agree. Nothing is kept of a join that fails."""
        kept: list[list[Any]] = [self.slots, self.outline, self.settling, self._arrays, self._lengths]
        lengths, builds = list(map(len, kept)), len(self._builds)
        try:
            return self._number(label, values) if is_forced else self._value(label, values)
        except MismatchError:
            for items, length in zip(kept, lengths, strict=True):
                del items[length:]
            self._builds = dict(list(self._builds.items())[:builds])
            raise

    def entry(self, label: str, values: Sequence[Any]) -> Build:
        """Of a dict or an object. Reading one that may be absent can fault, so that is the last resort."""
        try:
            return self.value(label, values)
        except MismatchError as error:
            if not any(each is MISSING or type(each) is Unjoinable for each in values):
                raise
            if label not in current().hints.placeholders:
                raise error.between(label, ()) from None
            return self._partial(label, list(map(_as_partial, values)), error)

    def _partial(self, label: str, pairs: Sequence[Any], error: MismatchError) -> Build:
        flags, inner = ([each if each is ANY else each[at] for each in pairs] for at in (0, 1))
        if all(each is ANY for each in inner) or all(each in (ANY, False) for each in flags):
            raise error
        value = self.value(label, inner)
        is_unset = self.flag(label, [None if each is ANY else each for each in flags])
        return lambda: Unjoinable(error, (is_unset(), value()))

    def variable(self, label: str, values: Sequence[Any], lines: Sequence[Span | None]) -> Build:
        """As `value`, but a mismatch waits until the variable is read. `lines` say where each path set it."""
        try:
            return self.value(label, values)
        except MismatchError as error:
            first = error
        given = self.each(_unless_placeholder, values) if label in current().hints.placeholders else values
        try:
            return self._partial(label, list(map(_as_partial, given)), first)
        except MismatchError as error:
            self.outline.append(label)
            set_at = [line for line, value in zip(lines, values, strict=True) if value is not NULL]
            return _giving(Unjoinable(error.between(label, set_at)))

    def _once(self, build: Build) -> Build:
        def shared() -> Any:
            if shared not in self._built:
                self._built[shared] = build()
            return self._built[shared]

        return shared

    def _value(self, label: str, values: Sequence[Any]) -> Build:
        given = [value for value in values if value is not ANY]
        first = given[0]
        if broken := next((value for value in given if type(value) is Unjoinable), None):
            raise broken.error
        if all(value is first or _are_equal_constants(first, value) for value in given):
            if len(given) > 1 or is_plain(first) or self._is_older(first):
                return _giving(first)
        if all(map(is_number, given)):
            return self._number(label, values)
        key = tuple(map(id, values))
        if key not in self._builds:
            self._builds[key] = None
            self._kept.append(values)
            self._builds[key] = self._once(self._composite(label, values, given))
        if (build := self._builds[key]) is None:
            raise MismatchError(label, "contains itself, and was changed on one path")
        return build

    def _composite(self, label: str, values: Sequence[Any], given: list[Any]) -> Build:
        if any(value is None or is_optional(value) for value in given):
            return self._optional(label, values, given)
        if all(isinstance(value, ArrayLike) for value in given):
            return self._array(label, self.each(lift, values))
        if len(given) > 1 and len(kinds := set(map(type_of, given))) == 1:
            if all(map(is_choice, given)):
                return self._choice(label, values, kinds.pop())
            if kinds == {str}:
                return self.after_the_run(label, values, str)
        if self.arms[0] is None and values[0] is not ANY and parts.is_mutable(values[0]):
            self.replaced.add(id(values[0]))
            self.outline.append(id(values[0]) in current().heap.spent)  # the next turn must not read it
        if type(given[0]) is Contents:
            return lists.joined(self, label, values)
        if lists.are_uneven(self, values):
            contents = lists.joined(self, label, self.each(logs.contents_of, values))
            return lambda: self._copy(label, logs.made(given[0], contents()), given)
        listed = self.each(parts.parts_of, values)
        outlines = [each and each.outline for each in listed if each is not ANY]
        if outlines == [None]:
            return lambda: given[0] if self._is_older(given[0]) else current().heap.born(given[0])
        if None in outlines or outlines.count(outlines[0]) < len(outlines):
            raise mismatch(label, given)
        model = next(each for each in listed if each is not ANY)
        columns = [
            [each if each is ANY else each.items[at] for each in listed] for at in range(len(model.items))
        ]
        builds = [
            self._value(label + name, column) for name, column in zip(model.names, columns, strict=True)
        ]
        self.outline.append((label, type(given[0])))

        def build() -> Any:
            items = [each() for each in builds]
            if len(given) == 1 and all(map(operator.is_, items, model.items)):
                return given[0] if self._is_older(given[0]) else self._copy(label, given[0], given)
            return self._copy(label, model.rebuild(items), given)

        return build

    def _optional(self, label: str, values: Sequence[Any], given: list[Any]) -> Build:
        is_unset = any(value is MISSING or value is NULL or type(value) is Raised for value in given)
        if is_unset or (self.may_peel and not any(map(is_optional, given))):
            raise mismatch(label, given)
        pairs = self.each(_as_optional, values)
        flags, inner = ([each if each is ANY else each[at] for each in pairs] for at in (0, 1))
        if all(each is ANY for each in inner):
            return _giving(None)
        value = self._value(label, inner)
        if all(each is ANY or each is False for each in flags):
            return value
        is_none = self.flag(label, [None if each is ANY else each for each in flags])
        return lambda: optionals.optional(is_none(), value())

    def _copy(self, label: str, made: Any, given: list[Any]) -> Any:
        """It may be an older object, or what another name has after the join."""
        heap, ids = current().heap, {id(each) for each in given if parts.is_mutable(each)}
        if any(map(heap.is_frozen, given)):
            heap.freeze(made)
        others = [other for name, other, theirs in self._copies if name != label and ids & theirs]
        self._copies.append((label, made, ids))
        older = filter(self._is_older, (other for each in given for other in (each, *heap.copies_of(each))))
        return heap.copied(made, [*older, *others])

    def each(self, function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        """The function of each value, as its own path sees that."""
        found = []
        for arm, value in zip(self.arms, values, strict=True):
            is_immutable = value is ANY or type(value) in (Tracer, tuple)
            with (
                current().heap.before(self.spent)
                if arm is None
                else nullcontext()
                if is_immutable
                else arm.entered()
            ):
                found.append(value if value is ANY else function(value))
        return found

    def _is_older(self, value: Any) -> bool:
        if isinstance(value, ArrayLike | Deferred):
            return isinstance(value, Tracer | Deferred) and value.scope.is_open
        return parts.is_mutable(value) and not any(id(value) in arm.scope.objects for arm in self.arms if arm)

    def _choice(self, label: str, values: Sequence[Any], kind: type) -> Build:
        number = self._number(label, [each if each is ANY else number_of_choice(each) for each in values])
        self.outline.append(kind)
        choices = current().choices
        return lambda: Deferred(kind, choices.get, number())

    def after_the_run(self, label: str, values: Sequence[Any], kind: type) -> Build:
        """Keep each path's value, and the number of the path that is taken."""
        alone = [
            [each if at == path else ANY for at, each in enumerate(values)] for path in range(len(values))
        ]
        options = [self._value(label, each) for each in alone if any(value is not ANY for value in each)]
        numbers = iter(range(len(values)))
        chosen = self._number(label, [each if each is ANY else next(numbers) for each in values])
        return lambda: Deferred(kind, operator.getitem, tuple(option() for option in options), chosen())

    # Numbers

    def _number(self, label: str, values: Sequence[Any]) -> Build:
        given = [value for value in values if value is not ANY]
        *others, principal = types = joint_types(label, given)
        own = functools.partial(unions.converted, type_=principal.type, convert=unions.cast)
        sources = [None if each is ANY else functools.partial(own, each) for each in values]
        slot = self.slot(label, Form(principal.type, ()), sources)
        slot.is_python_number = principal.kind is WEAK
        self.outline.append(types)
        cases = {type_: self._case(label, values, type_, slot) for type_ in others}
        is_bounded = self.is_of_exits and types == (unions.NumberType(I64, WEAK),)
        known = [range_of(_node_of(each, principal)) for each in given] if is_bounded else []

        def build() -> Tracer:
            node = slot.node
            if known:  # with the zero that stands for a path that brings nothing
                lows, highs = zip(*known, (0, 0), strict=True)
                node = builder().bounded(node, min(lows), max(highs))
            return unions.united(label, node, principal, {type_: case() for type_, case in cases.items()})

        return build

    def _case(
        self, label: str, values: Sequence[Any], type_: unions.NumberType, principal: Slot
    ) -> Callable[[], unions.Case]:
        """Its value needs no slot if the principal one holds it, or if it is the same wherever it occurs."""
        b, no = builder(), builder().constant(False, BOOL)
        having = [each is not ANY and type_ in unions.types_of(each) for each in values]

        def part(value: Any, at: int) -> Node:
            return unions.cases_of(value)[type_][at]

        flags = [
            None if each is ANY else functools.partial(part, each, 0) if has else _giving(no)
            for each, has in zip(values, having, strict=True)
        ]
        flag = self.slot(label, Form(BOOL, ()), flags)
        if not any(map(unions.union_of, values)):
            self.settling.append(flag)
        if type_.type is principal.form.type:
            return lambda: unions.Case(flag.node, principal.node)
        first, *others = (_node_of(each, type_) for each in compress(values, having))
        if all(each is first for each in others) and self.is_in_view(first):
            self.outline.append(first)
            return lambda: unions.Case(flag.node, first)
        unused = _giving(b.constant(0, type_.type)) if None in self.arms else None
        sources = [
            functools.partial(part, each, 1) if has else None if each is ANY else unused
            for each, has in zip(values, having, strict=True)
        ]
        slot = self.slot(label, Form(type_.type, ()), sources)
        slot.is_python_number = type_.kind is WEAK
        return lambda: unions.Case(flag.node, slot.node)

    # Arrays

    def _array(self, label: str, arrays: list[Any]) -> Build:
        given = [array for array in arrays if array is not ANY]
        first = given[0]
        if len({(each.type, each.ndim, each.kind) for each in given}) > 1:
            raise mismatch(label, given)
        places = [None if each is ANY else aliasing.places_of(each, self.is_in_view) for each in arrays]
        homes = {next(iter(each)) for each in places if each}
        storage, path = next(iter(homes))
        if len(homes) == 1 and storage.scope.is_open and path is not None:
            return lambda: first.as_view_of(storage, path)
        links = self._links(label, places)
        is_chosen = len({each.shape for each in given}) == 1 and all(path is not None for _, path in links)
        is_chosen = is_chosen and all(aliasing.is_older(each.storage) for each in given)
        own = None if is_chosen else self._elements(label, arrays, given)
        layouts, is_writable = {each.layout for each in given}, all(each.is_writable for each in given)
        overlaps = [
            (other, found)
            for other, theirs in self._arrays
            if (found := self._overlap(label, places, theirs))
        ]
        self.outline += tuple(links), is_writable, [found[:2] for _, found in overlaps]

        def build() -> Tracer:
            linked = [Link(storage, path, flag and flag()) for (storage, path), flag in links.items()]
            made = Tracer(own() if own else Link.chosen(linked))
            made.layout = first.layout if len(layouts) == 1 and symbolic.is_static(made.shape) else None
            made.is_writable, made.storage.is_one_of_links = is_writable, is_chosen
            for link in linked:
                made.storage.link(link)
            for other, (is_part, path, slot) in overlaps:
                part, whole = (made, other()) if is_part else (other(), made)
                part.storage.link(Link(whole.storage, path, slot and slot.node))
            return made

        self._arrays.append((shared := self._once(build), places))
        return shared

    def _overlap(self, label: str, own: list[Any], others: list[Any]) -> tuple[bool, Any, Slot | None] | None:
        """Whether this array is the part, the path to that, and the slot that tells if they overlap."""
        for is_part, pair in ((True, (own, others)), (False, (others, own))):
            if not (found := aliasing.overlap(*pair)):
                return None
            if found[0] is not None:
                return is_part, found[0], self.slot(label, Form(BOOL, ()), found[1])
        return True, None, None

    def is_untouched(self, value: Any) -> bool:
        """Whether it is sure to be older than the paths."""
        return self._is_older(value) if parts.is_mutable(value) else is_plain(value)

    def is_in_view(self, node: Node) -> bool:
        return not any(arm.tape.holds(node) for arm in self.arms if arm)

    def _links(self, label: str, places: list[Any]) -> dict[Any, Callable[[], Node] | None]:
        """The older arrays that the result may be, each with a flag that says whether it is."""
        older = dict.fromkeys(place for each in places for place in each or () if place[0].scope.is_open)
        return {
            place: None
            if place[1] is None
            else self.flag(label, [each and each.get(place, False) for each in places])
            for place in older
        }

    def _elements(self, label: str, arrays: list[Any], given: list[Tracer]) -> Source:
        """A length that differs gets a slot too, and the array travels in one with room for it."""
        b, room, lengths = builder(), [], {}
        largest = max(prod(symbolic.bounds(extent)[1] for extent in each.shape) for each in given)
        is_bounded = largest <= max(_MOST_FIXED_ROOM, 4 * max((each.size for each in b.captures), default=0))
        for axis, extents in enumerate(zip(*(each.shape for each in given), strict=True)):
            if len(set(extents)) == 1 and all(map(self.is_in_view, symbolic.nodes_in(extents))):
                room.append(extents[0])
                continue
            own = [None if each is ANY else each.shape[axis] for each in arrays]
            row = prod(n for at, n in enumerate(given[-1].shape) if at != axis and symbolic.is_static([n]))
            slot, length = self._length((label, axis), own, is_bounded, row)
            lengths[axis] = slot
            room.append(length)
        shape = tuple(room)
        slot = self.slot(
            label,
            Form(given[0].type, shape),
            [None if each is ANY else functools.partial(_carried, each, shape) for each in arrays],
        )

        def node() -> Node:
            stops = {}
            for axis, length in lengths.items():
                may_be_one = any(each.shape[axis] == 1 or may_stretch(each.shape[axis]) for each in given)
                operands = length.node, b.integer(0), b.integer(shape[axis])
                stops[axis] = integer_of(
                    b.make(nodes.MayBeOne if may_be_one else nodes.Bounded, I64, (), operands)
                )
            return b.index(slot.node, *(slice(stops.get(axis)) for axis in range(len(shape))))

        return node

    def _length(self, key: tuple[str, int], own: list[Any], is_bounded: bool, row: int) -> tuple[Slot, int]:
        """Its slot and its room. Arrays that are equally long on each path share them, and so stay so."""
        for at, (others, slot, room) in enumerate(self._lengths):
            if others == (own, is_bounded):
                self.outline.append((key, at))
                return slot, room
        room = self._room(key, [each for each in own if each is not None], is_bounded, row)
        sources = [None if each is None else functools.partial(_within, each, room) for each in own]
        self._lengths.append(((own, is_bounded), slot := self.slot(key[0], Form(I64, ()), sources), room))
        return slot, room

    def _room(self, key: Hashable, extents: Sequence[int], is_bounded: bool, row: int) -> int:
        """The longest that they can be; or a capacity, if that is too long or a loop has outgrown it."""
        most = max(symbolic.bounds(extent)[1] for extent in extents)
        earlier: Any = self._rooms.get(key)
        if isinstance(earlier, nodes.Capacity):
            return integer_of(earlier)
        if is_bounded and (earlier is None or most <= earlier):
            self._rooms[key] = earlier or max(most, 2)
            return int(self._rooms[key])
        least = max(symbolic.bounds(extent)[0] for extent in extents)
        rows = max(_MOST_FIXED_ROOM // max(row, 1), 1)
        guess = max(min(2 * (earlier or least), 2 * rows), min(_FIRST_ROOM, rows), least)
        self._rooms[key] = builder().capacity(guess)
        return integer_of(self._rooms[key])


def _as_optional(value: Any) -> tuple[bool | Node, Any]:
    if is_optional(value := optionals.narrowed(value)):
        return optionals.parts_of(value)
    return (True, ANY) if value is None else (False, value)


def _unless_placeholder(value: Any) -> Any:
    heap = current().heap
    is_empty = type(value) is list and not (heap.log_in(value) or heap.fill(value))
    return NULL if is_empty or is_plain(value) else value


def _as_partial(value: Any) -> Any:
    """Whether it is unset, and else its value."""
    if type(value) is Unjoinable and value.partial:
        return value.partial
    return ANY if value is ANY else (True, ANY) if value is NULL or value is MISSING else (False, value)


def _node_of(number: Any, type_: unions.NumberType) -> Node:
    """Of one of its cases. Its path need not be the present one."""
    union = unions.union_of(number)
    if union and type_ in union.others:
        return union.others[type_].node
    return lift(number).storage.node


def _within(length: int, room: int) -> Node:
    return builder().integer(_fitted(length, room))


def _fitted(length: int, room: int) -> int:
    capacity = builder().integer(room)
    return builder().require_room(length, capacity) if isinstance(capacity, nodes.Capacity) else length


def _carried(array: Tracer, room: Shape) -> Node:
    require_items(array)
    return _padded(array, room)


def _padded(array: Tracer, room: Shape) -> Node:
    b, node = builder(), array.node
    if node.shape == room:
        return node
    kept = [
        slice(None if own == extent else _fitted(own, extent))
        for own, extent in zip(node.shape, room, strict=True)
    ]
    return b.in_room(b.index(node, *kept), room)


def _giving(value: Any) -> Callable[[], Any]:
    return lambda: value


def _are_equal_constants(one: Any, other: Any) -> bool:
    return is_plain(one) and is_plain(other) and constant_key(one) == constant_key(other)

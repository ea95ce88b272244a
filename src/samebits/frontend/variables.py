"""A function's Python variables, on top of the builder's.

A name has one slot for each form of thing that it is given: a number, a pair, a row of one array. A slot
counts as set where every path has set it, so the builder's own merging finds both kinds of bad read.

Each scalar in a slot has the promotion of all that is assigned to it. When an assignment widens one, code
already emitted is stale: `settled` turns false, and the function is lowered again from what was learnt.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from samebits.errors import CompileError
from samebits.frontend.emitter import Emitter
from samebits.frontend.promotion import convert, join
from samebits.frontend.values import (
    WEAK_INT,
    Kind,
    Literal,
    Scalar,
    Thing,
    Tuple,
    buffers_in,
    describe,
    outline,
    scalars_in,
    with_scalars,
)
from samebits.ir.builder import Variable
from samebits.ir.nodes import Const, Label, Value
from samebits.ir.types import BOOL, I64
from samebits.source import Span

RESULT = "return"  # the variable that holds a helper's result; no Python name is spelt so

_PRESENT = Const(BOOL, 1)


@dataclass(slots=True)
class _Typing:
    kind: Kind
    cast_at: Span | None = None  # of the integer cast that gave the kind
    oversized: Scalar | None = None  # a literal that was assigned, and that i64 does not hold


@dataclass(slots=True)
class Facts:
    """What earlier passes over a function, with the same arguments, found out."""

    typings: dict[Hashable, list[_Typing]] = field(default_factory=dict)
    reshaped: set[tuple[Hashable, str]] = field(
        default_factory=set
    )  # loops, with a name whose form they change
    sure: set[Hashable] = field(default_factory=set)  # loops that a later read needs to have run


@dataclass(slots=True)
class _Slot:
    form: Thing
    span: Span | None
    typings: list[_Typing]
    parts: list[Variable]
    marker: Variable  # set whenever the slot is


class Variables:
    def __init__(self, emit: Emitter, facts: Facts) -> None:
        self._emit = emit
        self._facts = facts
        self._slots: dict[str, dict[Hashable, _Slot]] = {}
        self._literals: dict[int, tuple[Value, Literal]] = {}  # by the id of the value, which is kept alive
        self._nonempty: dict[Hashable, Collection[str]] = {}  # loops that run, with the names they assign
        self.settled = True

    def write(self, name: str, thing: Thing, *, promote: bool = True) -> None:
        """Without `promote`, the thing keeps its own types, apart from all else that the name is given."""
        emit = self._emit
        if isinstance(thing, Tuple):
            emit.spend(thing.size * 3)
        scalars = scalars_in(thing)
        key = name, outline(thing), promote or tuple(scalar.kind for scalar in scalars)
        slots = self._slots.setdefault(name, {})
        slot = slots.get(place := (key, buffers_in(thing)))
        if slot is None:
            typings = self._facts.typings.setdefault(key, [_Typing(scalar.kind) for scalar in scalars])
            parts = [Variable(name) for _ in scalars]
            slot = slots[place] = _Slot(thing, emit.span, typings, parts, parts[0] if parts else Variable())
        values = [self._admit(name, *pair) for pair in zip(slot.typings, scalars, strict=True)]
        if len(slots) > 1:
            self.forget(name)
        emit.write(slot.marker, _PRESENT)
        for part, value in zip(slot.parts, values, strict=True):
            emit.write(part, value)

    def _admit(self, name: str, typing: _Typing, scalar: Scalar) -> Value:
        emit = self._emit
        kind = join(emit, typing.kind, scalar.kind)
        if kind != typing.kind:
            if typing.cast_at:
                old = typing.kind
                raise emit.error(
                    f"a cast made `{name}` {old.with_article()}, and this would widen it to {kind}",
                    f"cast this value too, with sb.{old}(...), or give it another name",
                    [("the cast is here", typing.cast_at)],
                )
            typing.kind = kind
            self.settled = False
        if scalar.is_cast and scalar.kind == kind and name != RESULT:
            typing.cast_at = typing.cast_at or emit.span
        if scalar.literal and kind == WEAK_INT:
            value = Const.of(I64, scalar.literal.number)
            self._literals[id(value)] = (
                value,
                Literal(scalar.literal.number, scalar.literal.computed, held=True),
            )
            if value.integer != scalar.literal.number:
                typing.oversized = scalar
            return value
        return convert(emit, scalar, kind.type)

    def read(self, name: str) -> Thing:
        slot = self._current(name)
        if slot is None:
            if loops := {site for site, names in self._nonempty.items() if name in names} - self._facts.sure:
                self._facts.sure |= loops
                self.settled = False
            raise self._unset(name)
        if isinstance(slot.form, Tuple):
            self._emit.spend(slot.form.size // 4)
        return with_scalars(slot.form, map(self._scalar, slot.parts, slot.typings))

    def _scalar(self, part: Variable, typing: _Typing) -> Scalar:
        value = self._emit.read(part)
        if typing.kind == WEAK_INT:
            if held := self._literals.get(id(value)):
                return Scalar(value, True, held[1])
            if typing.oversized:  # at run time it would be an i64
                convert(self._emit, typing.oversized, I64)
        return Scalar(self._emit.cast(value, typing.kind.type), typing.kind.weak)

    def _current(self, name: str) -> _Slot | None:
        for slot in reversed(self._slots.get(name, {}).values()):
            if self._emit.is_set(slot.marker):
                return slot
        return None

    def _unset(self, name: str) -> CompileError:
        slots = list(self._slots.get(name, {}).values())
        reshaped = any(name == other for _, other in self._facts.reshaped)
        forms = {(outline(slot.form), buffers_in(slot.form)): slot for slot in slots}.values()
        if len(forms) < 2 and not reshaped:
            return self._emit.error(
                f"`{name}` may be read before it is set",
                f"give `{name}` a value on every path to here, such as ahead of the `if` or the loop",
            )
        notes = [(f"{describe(slot.form)} here", slot.span) for slot in list(forms)[:3] if slot.span]
        if name == RESULT:
            why = "this helper returns different sorts of thing on different paths"
            return self._emit.error(why, "end every path with a `return` of as many numbers", notes)
        return self._emit.error(
            f"what `{name}` is depends on the path taken at run time, and only numbers may",
            "keep one array, or tuples of one length, in a variable; to switch between buffers, "
            "stack them in one array and switch an index",
            notes,
        )

    def forget(self, name: str) -> None:
        slot = self._current(name)
        for part in (slot.marker, *slot.parts) if slot else ():
            self._emit.forget(part)

    def forget_all(self) -> None:
        for name in self._slots:
            self.forget(name)

    def rely_on(self, site: Hashable, assigned: Collection[str]) -> bool:
        """Note a loop that runs at least once, and say whether a read of one of its names depends on that."""
        self._nonempty[site] = assigned
        return site in self._facts.sure

    @contextmanager
    def loop(self, site: Hashable, assigned: Iterable[str], *counters: Variable) -> Iterator[Label]:
        """A loop that carries the names which its body assigns. `site` names it from pass to pass."""
        emit = self._emit
        carried = {}
        for name in assigned:
            if (site, name) in self._facts.reshaped:
                self.forget(name)
            elif slot := self._current(name):
                carried[name] = slot
        emit.spend(len(carried))
        with emit.loop(*counters, *(part for slot in carried.values() for part in slot.parts)) as done:
            yield done
            for name, slot in carried.items():
                if emit.reachable and not emit.is_set(slot.marker):
                    self._facts.reshaped.add((site, name))
                    self.settled = False
                    emit.jump(done)

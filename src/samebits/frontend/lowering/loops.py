"""The types of variables round loops.

Paths meet at the head of a loop, but what comes round to it is known only once the body has been lowered. So
a loop is lowered again until its head holds still. What each attempt learns is kept in `LoopFindings`, so
that an inner loop does not start anew when an outer one is repeated, and the work is not exponential in the
depth.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from samebits.frontend.lowering.variables import Bindings, Variables, VariableState
from samebits.frontend.semantics.arrays import copies
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.identity import LoopHead
from samebits.frontend.semantics.joins import Join, common_kind, one_of
from samebits.frontend.semantics.promotion import convert
from samebits.frontend.semantics.values import WEAK_INT, ScalarValue, Thing
from samebits.ir.builder import SsaVariable
from samebits.ir.nodes import Jump, Label, Loop, Value
from samebits.ir.types import I64

T = TypeVar("T")

_Place = tuple[Hashable, str, int]  # a loop, a variable, and which of its scalars


@dataclass(slots=True)
class LoopFindings:
    """What earlier attempts at a function, with the same arguments, found out about its loops."""

    heads: dict[_Place, ScalarValue] = field(default_factory=dict)  # like the widest that has come round
    reshaped: set[tuple[Hashable, str]] = field(default_factory=set)  # variables that no head can carry
    forms: dict[tuple[Hashable, str], Thing] = field(default_factory=dict)  # with numbers that turn complex
    copied: dict[tuple[Hashable, str], copies.Forms] = field(default_factory=dict)  # arrays that are replaced
    sure: frozenset[Hashable] = frozenset()  # as in `Variables`


class LoopVariables(Variables):
    """A `site` names a loop in the facts. `assigned` has the names that its body assigns."""

    def __init__(self, emit: Emitter, facts: LoopFindings) -> None:
        super().__init__(emit, facts.sure)
        self._facts = facts

    def loop(
        self, site: Hashable, assigned: Collection[str], *counters: SsaVariable, never_skipped: bool = False
    ) -> Iterator[Label]:
        """Yields the label that leaves the loop, once for each time that its body is to be lowered.

        `never_skipped` says that a turn surely runs, although the loop tests first.
        """
        return self._until_settled(lambda: self._try_loop(site, assigned, counters, never_skipped))

    def unrolled_loop(
        self, site: Hashable, assigned: Collection[str], items: Callable[[], Iterator[Thing]]
    ) -> Iterator[tuple[int, Thing, Label]]:
        """Yields each turn that is to be lowered: its number, its item and the label that leaves the loop.

        The turns do not meet, so each has its own types. But as in any loop, a weak integer that comes round
        with 8 or 16 bits is an i64, and the turns start again when one is found.
        """
        return self._until_settled(lambda: self._try_unrolled(site, assigned, items()))

    def restart_point(self) -> Callable[[], None]:
        """The function takes back all that has been lowered since, with its errors."""
        before, failed, checkpoint = dict(self.bindings), self.failed, self._emit.checkpoint()

        def restart() -> None:
            self._emit.try_again(checkpoint)
            self.bindings, self.failed = dict(before), failed

        return restart

    def _until_settled(self, attempt: Callable[[], Generator[T, None, bool]]) -> Iterator[T]:
        restart = self.restart_point()
        while not (yield from attempt()):
            restart()

    def _try_loop(
        self, site: Hashable, assigned: Collection[str], counters: Sequence[SsaVariable], never_skipped: bool
    ) -> Generator[Label, None, bool]:
        emit, span = self._emit, self._emit.span
        homes: dict[str, copies.Homes] = {}
        for name in assigned:
            if (site, name) in self._facts.reshaped:
                self.forget(name)
            if name not in self.bindings:
                continue
            entry = self.bindings[name]
            if forms := copies.fitting(emit, entry.thing, self._facts.copied.get((site, name), {})):
                homes[name] = copies.new_homes(emit, forms, name)
                entry = entry.changed_to(copies.moved(emit, entry.thing, homes[name]))
            form = self._facts.forms.get((site, name))
            self.bindings[name] = entry.promoted(form) if form else entry
        before, initial, again = self.bindings, list[Value](), list[Value]()
        heads = {name: self._head(site, name, initial) for name in assigned if name in before}
        emit.spend(len(heads))
        self.bindings = before | heads

        loop = Loop(Label(), Label(), [], [])
        start = LoopHead(loop)
        for head, entry_scalar in _paired(heads, before):
            head.source, start.entries[head.serial] = start, entry_scalar
        with emit.loop(*counters, loop=loop) as done:
            loop.initial += initial
            loop.head.values += (scalar.value for head in heads.values() for scalar in head.scalars)
            yield done
            emit.span, last = span, self.bindings if emit.reachable else heads
            ends = {name: last[name] for name in heads if name in last}
            if self._learn_copies(site, heads, ends):
                return False
            ends |= self._moved_home(ends, homes)
            ends = {name: end.promoted(heads[name].thing) for name, end in ends.items()}
            if self._learn_forms(site, heads, ends):
                return False
            ends = {name: end for name, end in ends.items() if self._agree(name, heads[name], end)}
            if self._learn(site, heads, ends):
                self._check_first_turn(heads, ends)
                return False
            if len(ends) < len(heads):  # through an error, so that this code is never run
                self.jump(done)
            blurred = [name for name in ends if never_skipped and _is_blurred(heads[name], ends[name])]
            for name in heads if emit.reachable else ():
                again += self._come_round(heads[name], ends[name])
        if again:
            repeat = loop.body[-1]
            assert isinstance(repeat, Jump)
            repeat.values += again
            start.close(emit, repeat, {head.serial: end for head, end in _paired(heads, ends)})

        # A variable that only the ways out assign is, on the other ways out, just as it came in.
        for bindings in map(self._at_jump.__getitem__, emit.jumps_to(done)):
            bindings |= {
                name: before[name] for name in ends if bindings.get(name) is ends[name] is heads[name]
            }
        self._merge(done, before, span)
        for name in blurred:
            self.forget(name)  # so that a later read makes the loop a sure one
        return True

    def _head(self, site: Hashable, name: str, initial: list[Value]) -> VariableState:
        """A variable as each turn finds it. Its values for the first turn are added to `initial`."""
        emit, entry, scalars = self._emit, self.bindings[name], []
        for at, scalar in enumerate(entry.scalars):
            candidates = [scalar, self._facts.heads.get((site, name, at), scalar)]
            join, kind = Join(name), common_kind(emit, candidates, round_loop=True)
            initial.append(join.admit(emit, scalar, kind, entry.span))
            scalars.append(one_of(candidates, kind, join))
            emit.derive(scalars[-1].value, (each.value for each in candidates))
        return entry.holding(scalars)

    def _learn_forms(self, site: Hashable, heads: Bindings, ends: Bindings) -> bool:
        """Note what comes round in a more general form, such as complex, and say whether anything does."""
        wider = {name: heads[name].promoted(end.thing) for name, end in ends.items()}
        forms = {(site, name): head.thing for name, head in wider.items() if head is not heads[name]}
        self._facts.forms |= forms
        return self._forget_heads(forms)

    def _learn_copies(self, site: Hashable, heads: Bindings, ends: Bindings) -> bool:
        """The same for a variable that comes round with another small array."""
        copied, learnt = self._facts.copied, {}
        for name, end in ends.items():
            known = copied.get((site, name), {})
            forms = known | copies.common_forms(self._emit, [heads[name].thing, end.thing])
            if forms != known:
                learnt[site, name] = forms
        copied |= learnt
        return self._forget_heads(learnt)

    def _forget_heads(self, variables: Collection[tuple[Hashable, str]]) -> bool:
        if variables:
            facts = self._facts
            facts.heads = {place: head for place, head in facts.heads.items() if place[:2] not in variables}
        return bool(variables)

    def _moved_home(self, ends: Bindings, homes: dict[str, copies.Homes]) -> Bindings:
        """By way of other registers, since one variable may hold what another had at the head."""
        emit, staged = self._emit, {}
        for name in (name for name in homes if name in ends and emit.reachable):
            forms = copies.fitting(emit, ends[name].thing, copies.forms_of(homes[name]))
            staged[name] = copies.moved(emit, ends[name].thing, copies.new_homes(emit, forms, name)), forms
        return {
            name: ends[name].changed_to(copies.moved(emit, thing, {at: homes[name][at] for at in forms}))
            for name, (thing, forms) in staged.items()
        }

    def _learn(self, site: Hashable, heads: Bindings, ends: Bindings) -> bool:
        """Note where the end of a turn does not suit the head, and say whether it is so anywhere."""
        facts, wider, turned_float = self._facts, {}, False
        for name, end in ends.items():
            for at, pair in enumerate(zip(heads[name].scalars, end.scalars, strict=True)):
                old, new = pair[0], one_of(pair, common_kind(self._emit, pair, round_loop=True), Join())
                if (new.kind, new.origin, new.arrays) != (old.kind, old.origin, old.arrays):
                    wider[site, name, at] = new
                    self._emit.derive(new.value, (each.value for each in pair))
                    turned_float |= new.type.is_float and not old.type.is_float
        facts.heads |= wider
        if turned_float:  # the integers that were computed from it may be floats now
            facts.heads = {place: head for place, head in facts.heads.items() if head.type.is_float}
        if wider or self._emit.first_error:  # a statement that failed has left its names unset
            return bool(wider)
        facts.reshaped.update((site, name) for name in heads if name not in ends)
        return len(ends) < len(heads)

    def _check_first_turn(self, heads: Bindings, ends: Bindings) -> None:
        """An integer that meets f32 on the way round would go unseen once the head itself is an f32."""
        for name, end in ends.items():
            for head, last in zip(heads[name].scalars, end.scalars, strict=True):
                if _is_read(head):
                    self._mark_read(name, last)

    def _come_round(self, head: VariableState, end: VariableState) -> Iterator[Value]:
        for scalar, last in zip(head.scalars, end.scalars, strict=True):
            join = scalar.join
            assert join
            yield join.admit(self._emit, last, scalar.kind, end.span)
            if join.is_read:
                join.is_read = False  # it has a new source
                self._mark_read(join.name, scalar)

    def _try_unrolled(
        self, site: Hashable, assigned: Collection[str], items: Iterator[Thing]
    ) -> Generator[tuple[int, Thing, Label], None, bool]:
        weak = [
            (name, at)
            for name in assigned
            if name in self.bindings
            for at, scalar in enumerate(self.bindings[name].scalars)
            if scalar.kind == WEAK_INT
        ]
        with self.exit_point() as done:
            settled = all(self._widen(site, name, at) for name, at in weak)
            for number, item in enumerate(items):
                yield number, item, done
                if not self._emit.reachable:
                    break
                if not (settled := all(self._widen(site, name, at) for name, at in weak)):
                    break
        return settled

    def _widen(self, site: Hashable, name: str, at: int) -> bool:
        """Between two unrolled turns. False if this shows that the earlier ones had too narrow a type."""
        scalars = self.bindings[name].scalars if name in self.bindings else ()
        if at >= len(scalars):
            return True
        scalar, is_known = scalars[at], (site, name, at) in self._facts.heads
        is_narrow = scalar.type.is_integer and scalar.type.bits < 32
        if is_narrow and not is_known:
            self._facts.heads[site, name, at] = ScalarValue(Value(I64))
            return False
        if is_known and (is_narrow or scalar.kind == WEAK_INT):
            wide = replace(scalar, value=convert(self._emit, scalar, I64), weak=False, literal=None)
            self.bindings[name] = self.bindings[name].holding([*scalars[:at], wide, *scalars[at + 1 :]])
        return True


def _paired(heads: Bindings, others: Bindings) -> Iterator[tuple[ScalarValue, ScalarValue]]:
    for name, head in heads.items():
        yield from zip(head.scalars, others[name].scalars, strict=True)


def _is_read(scalar: ScalarValue) -> bool:
    return bool(scalar.join and scalar.join.is_read)


def _is_blurred(head: VariableState, end: VariableState) -> bool:
    """Whether only the value from ahead of the loop, which no turn reads, alters what the last leaves."""
    is_checked = any(scalar.join and scalar.join.checks for scalar in head.scalars)
    return not any(map(_is_read, head.scalars)) and (head.kinds != end.kinds or is_checked)

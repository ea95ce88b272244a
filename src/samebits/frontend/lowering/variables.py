"""A function's Python variables. Each holds the thing that it was last given, with that thing's own types."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from samebits.errors import CompileError
from samebits.frontend.semantics.arrays import copies
from samebits.frontend.semantics.arrays.small_arrays import describe_with_shape
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.joins import READ_0D, Path, mark_read, merge
from samebits.frontend.semantics.values import (
    Compound,
    ScalarKind,
    ScalarValue,
    Thing,
    has_axes,
    held,
    is_0d,
    is_small,
    promoted,
    promoted_alike,
    same_form,
    scalars_in,
    with_scalars,
)
from samebits.ir.nodes import Jump, Label, Value
from samebits.source import Span

RESULT = "return"  # the variable that holds a helper's result; no Python name is spelt so


class VariableState(NamedTuple):
    thing: Thing
    scalars: Sequence[ScalarValue]
    span: Span | None

    @property
    def kinds(self) -> list[ScalarKind]:
        return [scalar.kind for scalar in self.scalars]

    def holding(self, scalars: Sequence[ScalarValue]) -> VariableState:
        return VariableState(with_scalars(self.thing, iter(scalars)), scalars, self.span)

    def promoted(self, model: Thing) -> VariableState:
        return self.changed_to(promoted(self.thing, model))

    def changed_to(self, thing: Thing) -> VariableState:
        return self if thing is self.thing else VariableState(thing, scalars_in(thing), self.span)


Bindings = dict[str, VariableState]


class Variables:
    """`sure` has the loops that test after each turn, since a later read needs one to have run."""

    def __init__(self, emit: Emitter, sure: frozenset[Hashable]) -> None:
        self._emit = emit
        self._sure = sure
        self.should_be_sure = sure  # if it grows, the function must be lowered again
        self.bindings: Bindings = {}
        self.failed = False  # a statement was skipped
        self._at_jump: dict[Jump, Bindings] = {}
        self._clashes: dict[str, Sequence[VariableState]] = {}  # forms that could not be joined, for messages
        self._nonempty: dict[Hashable, Collection[str]] = {}  # loops that run, with the names they assign

    def write(self, name: str, thing: Thing) -> None:
        if isinstance(thing, Compound):
            self._emit.spend(thing.size * 3)
        scalars = list(map(held, scalars_in(thing)))
        self.bindings[name] = VariableState(with_scalars(thing, iter(scalars)), scalars, self._emit.span)

    def read(self, name: str) -> Thing:
        if name not in self.bindings:
            self._make_sure(name)
            raise self._unset(name)
        thing, scalars, _ = self.bindings[name]
        self._emit.spend(len(scalars) // 4)
        for scalar in scalars:
            if scalar.join:
                self._mark_read(name, scalar)
        return thing

    def _mark_read(self, name: str, scalar: ScalarValue) -> None:
        if objection := mark_read(scalar.join):
            self._make_sure(name)
            is_last_attempt = self.should_be_sure == self._sure
            objection._replace(is_final=objection.is_final and is_last_attempt).report(self._emit)

    def rely_on(self, loop: Hashable, assigned: Collection[str]) -> bool:
        """Note a loop that runs at least once, and say whether a read of one of its names depends on that."""
        self._nonempty[loop] = assigned
        return loop in self._sure

    def _make_sure(self, name: str) -> None:
        """What is wrong with a read may come by a path that skips a loop which always runs."""
        self.should_be_sure |= {loop for loop, names in self._nonempty.items() if name in names}

    def _unset(self, name: str) -> CompileError:
        if name not in self._clashes:
            return self._emit.error(
                f"`{name}` may be read before it is set",
                f"give `{name}` a value on every path to here, such as ahead of the `if` or the loop",
            )
        notes = [
            (f"{describe_with_shape(self._emit, each.thing)} here", each.span)
            for each in self._clashes[name]
            if each.span
        ]
        if name == RESULT:
            why = "this helper returns different sorts of thing on different paths"
            return self._emit.error(why, "end every path with a `return` of as many numbers", notes)
        why = f"what `{name}` is depends on the path taken at run time, and only numbers and small arrays may"
        things = [each.thing for each in self._clashes[name]]
        if any(map(is_0d, things)):
            return self._emit.error(why, READ_0D, notes)
        if any(map(is_small, things)):
            fix = "make it an array of one shape on every path, with np.array(...) or np.full(shape, value)"
            error = self._emit.run_time_shape if all(map(has_axes, things)) else self._emit.error
            return error(why, fix, notes)
        fix = (
            "keep one array, or tuples or small arrays of one shape, in a variable; to switch between "
            "buffers, stack them in one array and switch an index"
        )
        return self._emit.error(why, fix, notes)

    def forget(self, name: str) -> None:
        self.bindings.pop(name, None)

    def forget_all(self) -> None:
        self.bindings = {}

    def recover(self, before: Bindings, assigned: Collection[str]) -> None:
        """Go on after a statement that failed. Its names are unset, or their old types would mislead."""
        self.failed = True
        self.bindings = {name: binding for name, binding in before.items() if name not in assigned}

    # Branches

    def jump(self, label: Label) -> None:
        emit = self._emit
        if emit.reachable:
            emit.jump(label)
            self._at_jump[emit.jumps_to(label)[-1]] = dict(self.bindings)

    def branch(self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        emit, before, span = self._emit, self.bindings, self._emit.span
        with emit.branch(condition) as branch:
            for body, lower in zip(branch.bodies(), (then, otherwise), strict=True):
                with emit.arm(branch, body):
                    self.bindings = dict(before)
                    lower()
                    self.jump(branch.label)
        self._merge(branch.label, before, span)

    @contextmanager
    def exit_point(self) -> Iterator[Label]:
        before, span = dict(self.bindings), self._emit.span
        with self._emit.exit_point() as label:
            yield label
            self.jump(label)
            jumps = list(self._emit.jumps_to(label))
        if jumps and not self._emit.jumps_to(label):  # the one path runs straight on
            self.bindings = self._at_jump.pop(jumps[0])
        else:
            self._merge(label, before, span)

    def _merge(self, label: Label, before: Bindings, span: Span | None) -> None:
        """Bind what every jump to the label brings. A variable that some jump lacks is unset."""
        emit, jumps = self._emit, self._emit.jumps_to(label)
        arrivals = [self._at_jump.pop(jump) for jump in jumps]
        self.bindings, emit.span = {}, span
        for name in arrivals[0] if arrivals else ():
            brought = [bindings[name] for bindings in arrivals if name in bindings]
            if len(brought) < len(arrivals):
                continue
            earlier = before.get(name)
            if all(each is earlier for each in brought):
                self.bindings[name] = brought[0]
                continue
            things = promoted_alike(copies.joined(emit, [each.thing for each in brought], jumps, name))
            brought = list(map(VariableState.changed_to, brought, things))
            if all(self._agree(name, brought[0], each) for each in brought[1:]):
                self.bindings[name] = self._joined(name, jumps, brought, earlier)

    def _agree(self, name: str, first: VariableState, second: VariableState) -> bool:
        if first is second or same_form(first.thing, second.thing):
            return True
        self._clashes[name] = first, second
        return False

    def _joined(
        self,
        name: str,
        jumps: Sequence[Jump],
        brought: Sequence[VariableState],
        earlier: VariableState | None,
    ) -> VariableState:
        before, scalars = dict(enumerate(earlier.scalars if earlier else ())), []
        for at in range(len(brought[0].scalars)):
            paths = [
                Path(jump, each.scalars[at], each.span) for jump, each in zip(jumps, brought, strict=True)
            ]
            scalars.append(merge(self._emit, name, paths, before.get(at)))
        kinds = [scalar.kind for scalar in scalars]
        return next((each for each in brought if each.kinds == kinds), brought[0]).holding(scalars)

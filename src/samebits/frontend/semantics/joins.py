"""Where paths meet: the type of a number that may come by any of them, and the label value that brings it.

A join is built at once, but what may be wrong with it is reported only if it is read. So a variable that is
dead where the paths meet can have any types, and no separate analysis of liveness is needed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from samebits.frontend.semantics.arrays import copies
from samebits.frontend.semantics.arrays.small_arrays import describe_with_shape
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.promotion import convert, fit_test, join_all, misfit, no_common_type
from samebits.frontend.semantics.values import (
    SERIALS,
    WEAK_FLOAT,
    WEAK_INT,
    ScalarKind,
    ScalarValue,
    Thing,
    Tuple,
    arrays_behind,
    boolean,
    buffers_in,
    is_0d,
    known_integer,
    promoted_alike,
    same_form,
    scalars_in,
    with_scalars,
)
from samebits.ir import nodes
from samebits.ir.nodes import Const, Jump, Value
from samebits.ir.types import F32, I64, U64, Type
from samebits.source import Span

READ_0D = "read the number in a 0-d array with `[()]`; `v[..., 0]` is such a view, and `v[0]` a number"


class Path(NamedTuple):
    """One way to a label, and the number that it brings."""

    jump: Jump
    scalar: ScalarValue
    assigned_at: Span | None = None


class Objection(NamedTuple):
    why: str
    fix: str
    assigned_at: Span | None
    is_final: bool  # wider types on a later turn of a loop would hide it, and not cure it

    def report(self, emit: Emitter) -> None:
        notes = [("it is assigned here", self.assigned_at)] if self.assigned_at else []
        if self.is_final and not emit.first_error:
            raise emit.give_up(self.why, self.fix, notes)
        emit.note(emit.error(self.why, self.fix, notes))


@dataclass(eq=False, slots=True)
class Join:
    """How a scalar came about where paths met. `name` is its variable's, if it has one."""

    name: str = ""
    paths: Sequence[Path] = ()  # none at the head of a loop
    is_read: bool = False
    sources: list[Join] = field(default_factory=list)
    objection: Objection | None = None
    checks: list[tuple[nodes.Assert, Value]] = field(default_factory=list)  # each gets its test when read
    rebuilt: dict[ScalarKind, ScalarValue] = field(default_factory=dict)  # its paths, joined in other kinds

    def admit(
        self, emit: Emitter, scalar: ScalarValue, kind: ScalarKind, assigned_at: Span | None = None
    ) -> Value:
        """Convert what one path brings."""
        if scalar.join and scalar.join.paths and scalar.type is not kind.type:
            scalar = _rebuilt(emit, scalar.join, kind)
        if scalar.join:
            self.sources.append(scalar.join)
        if objection := self._objection(scalar, kind, assigned_at):
            self.objection = self.objection or objection
            if not objection.is_final:
                return Const(kind.type, 0)
        if test := fit_test(emit, scalar, kind.type):
            check = nodes.Assert(boolean(True).value, f"{self._subject} does not fit {kind.type}")
            emit.add(check)
            self.checks.append((check, test))
        return convert(emit, scalar, kind.type)

    @property
    def _subject(self) -> str:
        return {"": "this value", "return": "the helper's result"}.get(self.name, f"`{self.name}`")

    def _objection(self, scalar: ScalarValue, kind: ScalarKind, assigned_at: Span | None) -> Objection | None:
        if kind.type is F32 and (integer := _wide_integer(scalar)):
            return Objection(
                f"{self._subject} is {ScalarKind(integer).with_article()} on one path and an f32 on another, "
                "and f32 would round the integer",
                "cast the integer with sb.f32(...), or the float with sb.f64(...); "
                "start a total of floats at 0.0",
                assigned_at,
                is_final=True,
            )
        if kind.type is U64 and scalar.type.is_signed and not scalar.weak:
            return Objection(*no_common_type(scalar.type), assigned_at, is_final=False)
        number = known_integer(scalar)
        if kind.type.is_integer and number is not None and kind.type.wrap(number) != number:
            return Objection(*misfit(number, kind.type), assigned_at, is_final=False)
        return None


def _wide_integer(scalar: ScalarValue) -> Type | None:
    """The type of 32 bits or more that the scalar has, as an integer, on some path."""
    if scalar.type.is_integer and not scalar.weak and scalar.type.bits >= 32:
        return scalar.type
    return scalar.origin if isinstance(scalar.origin, Type) else None


def mark_read(last: Join | None) -> Objection | None:
    """A join is live, and so are those behind it: arm their checks, and give what is wrong with them."""
    pending, marked = [last], list[Join]()
    while pending:
        join = pending.pop()
        if join is None or join.is_read:
            continue
        if join.objection:
            for each in marked:  # the error may be taken back with the code that read it
                each.is_read = False
            return join.objection
        join.is_read = True
        marked.append(join)
        for check, test in join.checks:
            check.condition = test
        pending += join.sources
    return None


def use(emit: Emitter, thing: Thing, *, as_f32: bool = False) -> None:
    """Report what is wrong with the joins of a thing that is used.

    An integer may meet f32 in a choice that goes straight into an f32, which would round it anyway.
    """
    for scalar in scalars_in(thing):
        if (objection := mark_read(scalar.join)) and not (as_f32 and objection.is_final):
            objection.report(emit)


def is_f32(thing: Thing) -> bool:
    """Whether it is one on every path."""
    return isinstance(thing, ScalarValue) and thing.type is F32 and not mark_read(thing.join)


def common_kind(emit: Emitter, scalars: Sequence[ScalarValue], *, round_loop: bool = False) -> ScalarKind:
    """The kind of a number that is one of these. No weak integer is cut down to fit it."""
    if any(scalar.type is U64 for scalar in scalars) and not any(scalar.type.is_float for scalar in scalars):
        return ScalarKind(U64)
    kind = join_all(emit, scalars)
    type_ = kind.type
    if not type_.is_integer or type_ is I64:
        return kind
    for scalar in scalars:
        if scalar.weak:
            least, greatest = limits = emit.limits(scalar.value)
            fits = type_.lowest <= least and greatest <= type_.highest
            # A hash must go on wrapping at 32 bits, so a value of unknown size is checked instead.
            is_checked = type_.bits == 32 and limits == (I64.lowest, I64.highest)
            if not (fits or is_checked) or (round_loop and type_.bits < 32):
                return ScalarKind(I64)
    return kind


def one_of(scalars: Sequence[ScalarValue], kind: ScalarKind, join: Join) -> ScalarValue:
    """A new value of this kind, which stands for any of the scalars."""
    origin: Type | type | None = None
    if kind == WEAK_FLOAT:
        origin = next(filter(None, map(_wide_integer, scalars)), None)
    elif kind.type.is_integer:
        origin = next((scalar.origin for scalar in scalars if scalar.origin), None)
    arrays = arrays_behind(Tuple(tuple(scalars)))
    return ScalarValue(Value(kind.type, join.name), kind.weak, origin=origin, join=join, arrays=arrays)


def merge(emit: Emitter, name: str, paths: Sequence[Path], before: ScalarValue | None = None) -> ScalarValue:
    """The scalar after a label. `before` is the one that the variable had ahead of the construct."""
    first = paths[0].scalar
    is_visible = isinstance(first.value, Const) or (before and before.value is first.value)
    if is_visible and all(path.scalar.is_like(first) for path in paths):
        return first
    return _build(emit, name, paths, common_kind(emit, [path.scalar for path in paths]))


def _build(emit: Emitter, name: str, paths: Sequence[Path], kind: ScalarKind) -> ScalarValue:
    join, values = Join(name, paths), []
    for jump, scalar, assigned_at in paths:
        with emit.before(jump):
            values.append(join.admit(emit, scalar, kind, assigned_at))
    result = one_of([path.scalar for path in paths], kind, join)
    result.source = paths
    if isinstance(values[0], Const) and len(set(values)) == 1 and not join.objection:
        result.value = values[0]
        return result
    paths[0].jump.target.values.append(result.value)
    emit.derive(result.value, values)
    for path, value in zip(paths, values, strict=True):
        path.jump.values.append(value)
    if kind == WEAK_INT:
        least, greatest = zip(*map(emit.limits, values), strict=True)
        emit.note_limits(result.value, min(least), max(greatest))
    return result


def _rebuilt(emit: Emitter, last: Join, kind: ScalarKind) -> ScalarValue:
    """Join the same paths in another kind, so that a number is converted once on its way through many."""
    pending = [last]  # a chain may be too long for recursion
    while kind not in last.rebuilt:
        join = pending[-1]
        earlier = (path.scalar.join for path in join.paths if path.scalar.type is not kind.type)
        if unbuilt := next(
            (each for each in earlier if each and each.paths and kind not in each.rebuilt), None
        ):
            pending.append(unbuilt)
        else:
            emit.spend(len(join.paths))
            join.rebuilt[kind] = _build(emit, join.name, pending.pop().paths, kind)
    return last.rebuilt[kind]


# Choices within an expression


def _in_one_form(emit: Emitter, things: Sequence[Thing]) -> list[Thing]:
    first, *others = promoted_alike(things)
    for other in others:
        if not same_form(first, other):
            both = " and ".join(describe_with_shape(emit, each) for each in (first, other))
            arrays = "different arrays: " if buffers_in(first) and buffers_in(other) else ""
            fix = (
                "choose between numbers or short rows of one shape, as in `a[i] if c else b[i]`, "
                "or make the choice with an sb.Const"
            )
            why = f"a run-time value cannot choose between {arrays}{both}"
            raise emit.error(why, READ_0D if is_0d(first) or is_0d(other) else fix)
    return [first, *others]


def choose(
    emit: Emitter, condition: Value, then: Callable[[], Thing], otherwise: Callable[[], Thing]
) -> Thing:
    """`then() if condition else otherwise()`, running only one side. Neither side may write variables.

    The result is yet to be passed to `use`.
    """
    if isinstance(condition, Const):
        return then() if condition.bits else otherwise()
    sides = []
    with emit.branch(condition) as branch:
        for body, side in zip(branch.bodies(), (then, otherwise), strict=True):
            with emit.arm(branch, body):
                sides.append(side())
    sides = _in_one_form(emit, copies.joined(emit, sides, emit.jumps_to(branch.label)))
    merged = []
    for column in zip(*map(scalars_in, sides), strict=True):
        paths = list(map(Path, emit.jumps_to(branch.label), column))
        merged.append(_build(emit, "", paths, common_kind(emit, column)))
        use(emit, merged[-1], as_f32=True)
    return with_scalars(sides[0], iter(merged))


def select(emit: Emitter, position: Value, things: Sequence[Thing]) -> Thing:
    """The thing at a run-time position, or zeros, with no branch."""
    things = _in_one_form(emit, copies.selected(emit, things, position))
    rows, join = list(map(scalars_in, things)), Join()
    picked = [one_of(column, common_kind(emit, column), join) for column in zip(*rows, strict=True)]
    for scalar in picked:
        scalar.value = Const(scalar.type, 0)
    for number, row in enumerate(rows):
        here = emit.op("eq", position, number)
        for scalar, new in zip(picked, row, strict=True):
            scalar.value = emit.op("select", here, join.admit(emit, new, scalar.kind), scalar.value)
    if any(scalar.type.is_float for scalar in picked):
        picked = _with_sources(emit, position, picked, rows)
    use(emit, result := with_scalars(things[0], iter(picked)))
    return result


def _with_sources(
    emit: Emitter, position: Value, picked: list[ScalarValue], rows: Sequence[Sequence[ScalarValue]]
) -> list[ScalarValue]:
    """Give each row a path of its own, through an empty branch, if a comparison will ask which was picked."""
    if not emit.follows_objects:
        emit.lost_objects = True
        return picked
    for number, row in enumerate(rows):
        with emit.branch(emit.op("eq", position, number)) as branch:
            for body in branch.bodies():
                with emit.arm(branch, body):
                    pass
        here, elsewhere = emit.jumps_to(branch.label)
        picked = [
            replace(old, serial=next(SERIALS), source=[Path(here, new), Path(elsewhere, old)])
            for old, new in zip(picked, row, strict=True)
        ]
    return picked

"""Decide which of a template's numbers are compiled in, and which are arguments of its kernel.

    b[i, j] = a[i, j + 1] - a[i, j - 1], on rows of 300    ->    a[s * i + j + n], a[s * i + j + n - 2]

A number is an argument from the start if it probably follows from a shape, and the code is as fast without
knowing it. So other shapes find the kernel compiled. Any other number is compiled in until it is seen to
change: between the template's instances in one tape, or from one tape of the same source line to the next.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import frexp, gcd, inf, prod
from typing import NamedTuple

from samebits.ir.nodes import Const
from samebits.ir.types import I64, Type
from samebits.precedents import current, is_rehearsal
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.tape.buffers.templates import BY_RECIPROCAL, RECIPROCAL_ONE, Instance, Template
from samebits.tape.fusion.terms import TermKind

SMALL = 16  # A number up to this is part of an algorithm, and so is such a distance between two offsets.
_MOST_ARGUMENTS = 64
_MOST_FLOATS = 8  # more are a table of coefficients
_VECTOR_BYTES = 16  # of a GPU's widest access
_LEAST_ALIGNED = 1 << 16  # elements, from which a GPU gains by such accesses
_LEAST_TUNED = 1 << 20  # elements, from which a small gain is worth compiling strides in
_LARGEST = 1 << 40  # past which it is a mask, or a hash's multiplier
_ON_INDICES = frozenset("add sub mul lt le eq ne min max select wrap_up wrap_down".split())
_ON_FLOATS = frozenset("add sub mul div".split())


class Binding(NamedTuple):
    """A blank's number: `base`, plus `scale` times an argument if it has one. Only an i64 has a base then."""

    base: int
    scale: int = 0
    argument: int = 0


class Blank(NamedTuple):
    """Those of one `family` share an argument if they move together. `alignment` is worth compiling in."""

    type: Type
    is_argument: bool = False
    family: Hashable = None
    alignment: int = 1


Arguments = list[tuple[Type, Sequence[int]]]  # each with its value in each instance


def is_plain(constant: Const) -> bool:
    """Whether it is too simple to follow from a shape. Compilers make much of such numbers."""
    if not constant.type.is_float:
        return abs(constant.integer) <= SMALL
    number = abs(constant.number)
    return not 0 < number < inf or (frexp(number)[0] == 0.5 and 1 / SMALL < number < SMALL)


def is_as_fast_unknown(op: str, position: int, constant: Const) -> bool:
    """Whether an op gains nothing by knowing this operand."""
    if (op == "mul" and constant.type.is_integer) or (op, position) == ("div", 1):
        if abs(frexp(constant.number)[0]) == 0.5:  # a shift does it, or a product
            return False
    if constant.type.is_float:
        return op in _ON_FLOATS
    return constant.type.is_integer and op in _ON_INDICES and abs(constant.integer) < _LARGEST


class _History(NamedTuple):
    """What the earlier tapes of a site have shown."""

    blanks: Sequence[Blank]
    columns: Sequence[Sequence[int]]
    bindings: tuple[Binding, ...] = ()


_histories: BoundedCache[_History] = BoundedCache(1024)


def bind(
    site: Hashable, blanks: Sequence[Blank], columns: Sequence[Sequence[int]], reach: int = SMALL
) -> tuple[tuple[Binding, ...], Arguments]:
    """`columns` has each blank's number in each instance. `site` is the same for the next tape's.

    Integers of one family share an argument if they move together, within `reach` of each other.
    """
    precedent = current()
    key = (site, len(blanks)) if precedent else (site, *map(_worth_a_kernel, blanks, columns))
    history = precedent.memory.get(key) if precedent else _histories.get(key)
    blanks, earlier, before = history or _History(blanks, [()] * len(blanks))
    every = [(*old, *new) for old, new in zip(earlier, columns, strict=True)]
    changes = [column.count(column[0]) < len(column) for column in every]
    floats = {
        column[0]
        for each, column in zip(blanks, every, strict=True)
        if each.type.is_float and each.is_argument
    }
    wanted = [
        has_changed or (blank.is_argument and not (blank.type.is_float and len(floats) > _MOST_FLOATS))
        for blank, has_changed in zip(blanks, changes, strict=True)
    ]
    bindings, arguments = _shared(blanks, every, wanted, reach)
    if len(arguments) > _MOST_ARGUMENTS:
        bindings, arguments = _shared(
            [each._replace(family=0) for each in blanks], every, changes, I64.highest
        )
    if precedent and (bindings != before or is_rehearsal()):
        precedent.memory[key] = _History(blanks, every, bindings)
    elif bindings != before:
        kept = [(*old, new[0], new[-1]) for old, new in zip(earlier, columns, strict=True)]
        _histories.put(key, _History(blanks, kept, bindings))
    return bindings, [(type_, numbers[len(earlier[0]) :]) for type_, numbers in arguments]


def _worth_a_kernel(blank: Blank, column: Sequence[int]) -> Hashable:
    """What no earlier tape should make unknown, such as an alignment or an exponent."""
    is_general = blank.is_argument or blank.type is I64
    return blank._replace(family=None), column[0] % blank.alignment if is_general else column[0]


def _shared(
    blanks: Sequence[Blank], columns: Sequence[Sequence[int]], wanted: Sequence[bool], reach: int
) -> tuple[tuple[Binding, ...], Arguments]:
    bindings, arguments = list[Binding](), Arguments()
    leaders: dict[Hashable, list[tuple[int, Binding]]] = {}
    for position, (blank, column, is_wanted) in enumerate(zip(blanks, columns, wanted, strict=True)):
        first, is_index = column[0], blank.type is I64
        if not is_wanted:
            bindings.append(Binding(first))
            continue
        moves = tuple([number - first for number in column]) if is_index else tuple(column)
        family = (position,) if blank.family is None else blank.family
        alike = leaders.setdefault((blank.type, family, moves), [])
        leader = next((each for each in alike if abs(first - each[0]) <= reach), None)
        if leader is None:
            scale = gcd(blank.alignment, *moves) if is_index else 1
            alike.append(leader := (first, Binding(first % scale, scale, len(arguments))))
            arguments.append((blank.type, [number // scale for number in column]))
        bindings.append(leader[1]._replace(base=leader[1].base + first - leader[0]))
    return tuple(bindings), arguments


def blanks_of(instance: Instance, lane_axis: int, *, is_simd: bool) -> list[Blank]:
    """A CPU's vectors run along `lane_axis`. What is the same all along it costs next to nothing there."""
    template, numbers = instance.template, instance.numbers
    steps, blanks = template.steps, list(map(Blank, template.blanks))
    accesses = [step for step in steps if step.kind in (TermKind.LOAD, TermKind.STORE)]
    addresses = {step.args[0] for step in accesses}
    is_aligned = not is_simd and prod(instance.extents) >= _LEAST_ALIGNED
    narrowest = min((type_.size for type_ in template.allocations), default=_VECTOR_BYTES)
    varies = _varying(template, lane_axis) if is_simd else [template.rank > 0] * len(steps)

    def note(blank: int, is_free: bool, family: Hashable = None, alignment: int = 1) -> None:
        blanks[blank] = Blank(I64, is_free and abs(numbers[blank]) > SMALL, family, alignment)

    def number_of(factor: int | tuple[int]) -> int:
        return factor[0] if isinstance(factor, tuple) else numbers[factor]

    for position, step in enumerate(steps):
        alignment = _VECTOR_BYTES // narrowest if is_aligned and position in addresses else 1
        if step.kind is TermKind.LINEAR:
            addend, walks, factors = step.data
            note(addend, True, (step.args, *map(number_of, walks + factors)), alignment)
            for factor in walks:
                if not isinstance(factor, tuple):
                    note(factor, True, numbers[factor], alignment)
            for arg, factor in zip(step.args, factors, strict=True):
                if not isinstance(factor, tuple):
                    is_free = position in addresses or not varies[arg]
                    note(factor, is_free, numbers[factor], alignment)
            continue
        for at, arg in enumerate(step.args):
            if steps[arg].kind is TermKind.CONSTANT:
                blank, type_ = steps[arg].data, steps[arg].type
                constant = Const(type_, numbers[blank] % (1 << 64))
                if step.kind is not TermKind.APPLY:
                    is_free = type_ is I64 and step.kind is not TermKind.TREE  # whose count sizes its stack
                elif step.data in ("div", "floordiv", "mod", BY_RECIPROCAL) and not varies[position]:
                    is_free = step.data != BY_RECIPROCAL or constant.integer * SMALL < RECIPROCAL_ONE
                else:
                    is_free = is_as_fast_unknown(step.data, at, constant)
                blanks[blank] = Blank(type_, is_free and not is_plain(constant), None if type_ is I64 else 0)
    for blank in template.extents:
        note(blank, is_simd or template.is_serial)
    # A GPU's neighbours share loads by known strides, and a CPU's unrolled fold saves a register for each.
    has_fold = any(step.kind is TermKind.TREE for step in steps)
    if (has_fold or not is_simd) and prod(instance.extents) >= _LEAST_TUNED:
        return [blank._replace(is_argument=False) if blank.type is I64 else blank for blank in blanks]
    return blanks


def _varying(template: Template, axis: int) -> list[bool]:
    """For each step, whether it may change along an axis."""
    varies: list[bool] = []
    for step in template.steps:
        moves = step.kind is TermKind.LINEAR and axis >= 0 and step.data[1][axis] != (0,)
        varies.append(moves or step.kind is TermKind.VARIABLE or any(varies[arg] for arg in step.args))
    return varies

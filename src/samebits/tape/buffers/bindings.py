"""Decide which of a template's numbers are compiled in, and which are arguments of its kernel.

    b[i, j] = a[i, j + 1] - a[i, j - 1], on rows of 300    ->    a[s * i + j + n], a[s * i + j + n - 2]

A number is an argument from the start if it probably follows from a shape, and the code is as fast without
knowing it. So other shapes find the kernel compiled. Any other number is compiled in until it is seen to
change: between the template's instances in one tape, or from one tape of the same source line to the next.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import frexp, gcd, isfinite, prod
from typing import NamedTuple

from samebits.ir.nodes import Const
from samebits.ir.types import I64, Type
from samebits.runtime.dispatch.cache import BoundedCache
from samebits.tape.buffers.templates import Instance, Template
from samebits.tape.fusion.terms import TermKind

_SMALL = 16  # A number up to this is part of an algorithm, and so is such a distance between two offsets.
_MOST_ARGUMENTS = 64
_MOST_FLOATS = 8  # more are a table of coefficients
_VECTOR_BYTES = 16  # of a GPU's widest access
_LEAST_ALIGNED = 1 << 16  # elements, from which a GPU gains by such accesses
_ON_INDICES = frozenset("lt le eq ne min max select wrap_up wrap_down".split())
_ON_FLOATS = frozenset("add sub mul div".split())

# For each source line and template, the numbers that have never changed. None stands for the others.
_steady: BoundedCache[list[int | None]] = BoundedCache(4096)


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


def bind(
    site: Hashable, blanks: Sequence[Blank], columns: Sequence[Sequence[int]]
) -> tuple[tuple[Binding, ...], Arguments]:
    """`columns` has each blank's number in each instance. `site` is the same for the next tape's."""
    earlier = _steady.get(site) or [column[0] for column in columns]
    steady = [
        number if column.count(number) == len(column) else None
        for number, column in zip(earlier, columns, strict=True)
    ]
    _steady.put(site, steady)
    wanted = [blank.is_argument or number is None for blank, number in zip(blanks, steady, strict=True)]
    bindings, arguments = _shared(blanks, columns, wanted, _SMALL)
    if len(arguments) <= _MOST_ARGUMENTS:
        return bindings, arguments
    unrelated = [blank._replace(family=0) for blank in blanks]
    return _shared(unrelated, columns, [len(set(column)) > 1 for column in columns], I64.highest)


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
        blanks[blank] = Blank(I64, is_free and abs(numbers[blank]) > _SMALL, family, alignment)

    def number_of(factor: int | tuple[int]) -> int:
        return factor[0] if isinstance(factor, tuple) else numbers[factor]

    floats = []
    for position, step in enumerate(steps):
        alignment = _VECTOR_BYTES // narrowest if is_aligned and position in addresses else 1
        if step.kind is TermKind.LINEAR:
            addend, walks, factors = step.data
            note(addend, True, (step.args, *map(number_of, walks + factors)), alignment)
            for axis, factor in enumerate(walks):
                if not isinstance(factor, tuple):
                    note(factor, axis != lane_axis or not is_simd, (axis, numbers[factor]), alignment)
            for arg, factor in zip(step.args, factors, strict=True):
                if not isinstance(factor, tuple):
                    is_free = position in addresses or not varies[arg]
                    note(factor, is_free, ("factor", numbers[factor]), alignment)
            continue
        op = step.data if step.kind is TermKind.APPLY else None
        for at, arg in enumerate(step.args):
            if steps[arg].kind is not TermKind.CONSTANT:
                continue
            blank, type_ = steps[arg].data, steps[arg].type
            if type_ is I64 and op:
                note(blank, op in _ON_INDICES or (op in ("floordiv", "mod") and not varies[position]))
            elif type_ is I64:
                note(blank, step.kind is not TermKind.TREE)  # whose count sizes its stack
            elif type_.is_float and op in _ON_FLOATS:
                number = abs(Const(type_, numbers[blank]).number)
                is_power = frexp(number)[0] == 0.5
                is_round = not isfinite(number) or number == 0 or (is_power and 1 / _SMALL < number < _SMALL)
                if not is_round and not (is_power and (op, at) == ("div", 1) and varies[position]):
                    floats.append(blank)
    for blank in template.extents:
        note(blank, is_simd or template.is_serial)
    for blank in floats if len(floats) <= _MOST_FLOATS else ():
        blanks[blank] = blanks[blank]._replace(is_argument=True)
    return blanks


def _varying(template: Template, axis: int) -> list[bool]:
    """For each step, whether it may change along an axis."""
    varies: list[bool] = []
    for step in template.steps:
        moves = step.kind is TermKind.LINEAR and axis >= 0 and step.data[1][axis] != (0,)
        varies.append(moves or step.kind is TermKind.VARIABLE or any(varies[arg] for arg in step.args))
    return varies

"""Kernel templates: a kernel's terms with a blank for each offset, extent and constant.

    a[i + 3] = b[i] * 0.5  and  a[i + 7] = b[i] * 0.5    ->    a[i + n] = b[i] * 0.5, with n = 3 and n = 7

So the turns of an unrolled loop share one template, even if their slices differ, and so do tapes for other
shapes. `bindings.py` fills the blanks. Choosing the order of the threads' axes, and merging those that memory
lets merge, happens here too.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from itertools import pairwise
from math import gcd, prod
from typing import Any, NamedTuple

from samebits.ir.types import I64, Type
from samebits.precedents import chosen, current, fixed_factor, least, varies, wanted
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.buffers.row_layouts import (
    RowLayout,
    layout_for_any_length,
    layout_for_groups,
    layout_for_simd,
)
from samebits.tape.fusion.options import CPU_LANES
from samebits.tape.fusion.terms import Term, TermKind, Terms, parts_of
from samebits.tape.ir import functions
from samebits.tape.ir.nodes import Shape

_LONGEST_VISIBLE_STEP = 4  # between neighbouring threads' elements, which decides how they are loaded
_SHORT_ROW = 8
_LINE = 64  # bytes
_LEAST_GATHERS, _WORK_OF_A_GATHER = 16, 3  # in a short row; and in simple operations
_VECTOR_BYTES = 16  # of a GPU's widest access
# A tile for an access that transposes, and the shortest row that needs one.
_CPU_TILE, _LEAST_CROSSED_ROW = (16, 64), 256
_GPU_TILE, _LEAST_CROSSED_GPU_ROW = (16, 8), 16
_LEAST_TILED = 1 << 16
# A remainder that takes no division, by the first and the last period that its index can lie in.
_WRAPS = {(-1, 0): "wrap_up", (0, 1): "wrap_down"}
# A quotient whose second argument is `ceil(2^32 / divisor)`, which takes no division even if that varies.
BY_RECIPROCAL, RECIPROCAL_ONE = "by_reciprocal", 1 << 32
_ROOM_TO_GROW = 1 << 10  # times, for an index whose range varies
_LEAST_ABREAST, _MOST_ABREAST = 64, 1024


class Traversal(Enum):
    ANY_ORDER = auto()
    C_ORDER = auto()  # so that the first thread to fault has the first element
    ONE_THREAD = auto()  # in C order
    ABREAST = auto()  # in any order, but neighbours should take each turn of the outer loop together


class TemplateTerm(NamedTuple):
    """A term whose arguments are earlier steps. `data` is as the term's, but for these kinds.

    CONSTANT: a blank. PARAMETER: a position in the instance's. LOAD: an allocation's position, and STORE:
    that and the op; an address stands for the index. LINEAR: the addend's blank, a factor for each of the
    kernel's axes, and one for each argument. A factor is a blank, or a tuple that holds the number itself.
    """

    kind: TermKind
    type: Type
    args: tuple[int, ...]
    data: Any


class Template(NamedTuple):
    steps: tuple[TemplateTerm, ...]
    roots: tuple[int, ...]
    rank: int
    allocations: tuple[Type, ...]
    parameters: tuple[Type, ...]
    blanks: tuple[Type, ...]
    extents: tuple[int, ...]  # the blanks of the axes that a thread must know the extents of
    is_serial: bool = False
    tile: Shape = ()  # of the last axes: the threads that run one after another, if not whole rows
    keeps_pace: bool = False  # whether those take each turn of the outer loop together
    row_layout: RowLayout | None = None  # if a team has each row


class Instance(NamedTuple):
    template: Template
    numbers: list[int]  # for the blanks: an i64's value, or else the bits
    allocations: list[Allocation]
    parameters: list[int]
    extents: Shape  # of the template's axes
    axes: list[list[int]]  # the domain's axes that each of those stands for
    steps: Shape  # how far the first access moves along each

    @property
    def rows(self) -> int:
        assert self.template.row_layout
        return prod(self.extents[: -self.template.row_layout.axes])


def work_of_step(step: TemplateTerm, steps: Sequence[TemplateTerm]) -> int:
    if step.kind is TermKind.APPLY and step.data not in _WRAPS.values():
        op = "floordiv" if step.data == BY_RECIPROCAL else step.data
        return functions.work_of(op, tuple(steps[arg].type for arg in step.args), step.type)
    return int(step.kind in (TermKind.LOAD, TermKind.STORE))


class _Form(NamedTuple):
    addend: int
    along: list[int]  # a factor for each axis of the domain
    factors: list[int]


class TemplateWriter:
    """`locate` gives the place and the address of a load or store. The first axis counts from `start`."""

    def __init__(
        self,
        domain: Shape,
        locate: Callable[[Term], tuple[Place, Term]],
        forwarded: Mapping[Term, Term],
        start: int = 0,
    ) -> None:
        self._start = start
        self._domain, self._locate, self._forwarded = domain, locate, forwarded
        self._steps: list[TemplateTerm] = []
        self._numbers: dict[Term, int] = {}
        self._allocations: dict[Allocation, int] = {}
        self._parameters: dict[Term, int] = {}
        self._accesses: list[tuple[bool, int]] = []  # whether it stores, and its address
        self._forms: list[list[int]] = []
        self._blanks: list[tuple[Type, int]] = []

    def for_threads(self, roots: Sequence[Term], walk: Traversal, *, is_simd: bool) -> Instance:
        numbers = self._list(roots)
        order = list(range(len(self._domain)))
        is_free = walk in (Traversal.ANY_ORDER, Traversal.ABREAST)
        if is_free and len(order) > 1:
            steps = self._leading_steps()
            order.sort(key=lambda axis: -abs(steps[axis]) or -I64.highest)
        axes = self._merged(order)
        if is_free and len(axes) > 1:
            longest = max(reversed(axes), key=lambda run: min(self._extent(run), _SHORT_ROW))
            if is_simd and walk is Traversal.ANY_ORDER and self._is_better_in_order(axes[-1], longest):
                longest = axes[-1]
            longest = chosen(self._name("last axis"), longest, axes.__contains__)
            axes.sort(key=longest.__eq__)
        if walk is Traversal.ONE_THREAD:
            return self._use(numbers, axes, range(len(axes)), is_serial=True)
        measured = range(1, len(axes) - 2)
        if walk is Traversal.ABREAST and axes and (abreast := self._abreast(axes[-1])):
            return self._use(numbers, axes, measured, tile=(abreast,), keeps_pace=True)
        across = self._across(axes, is_simd) if walk is Traversal.ANY_ORDER else None
        if across := chosen(self._name("across", walk), across, [None, *axes[:-1]].__contains__):
            axes.insert(-1, axes.pop(axes.index(across)))
            height, width = _CPU_TILE if is_simd else _GPU_TILE
            height = chosen(self._name("height"), min(self._extent(across), height))
            return self._use(numbers, axes, measured, tile=(height, width))
        return self._use(numbers, axes, measured)

    def _is_better_in_order(self, short: list[int], long: list[int]) -> bool:
        """Whether a CPU should walk short rows without lanes, as for a stack of small matrices.

        Lanes along the long axis would gather, and would cross all the memory for each place in a matrix.
        """
        accesses = (step for step in self._steps if step.kind in (TermKind.LOAD, TermKind.STORE))
        forms = [(self._steps[step.args[0]].data, step.type.size) for step in accesses]
        gathers = sum(isinstance(x, _Form) and abs(x.along[long[-1]]) * size >= _LINE for x, size in forms)
        work = sum(work_of_step(step, self._steps) for step in self._steps if step.kind is TermKind.APPLY)
        return self._extent(short) * gathers >= _LEAST_GATHERS and work <= _WORK_OF_A_GATHER * gathers

    def _across(self, axes: list[list[int]], is_simd: bool) -> list[int] | None:
        """An axis whose neighbouring threads use the same cache lines, of which a row would use too many."""
        least = _LEAST_CROSSED_ROW if is_simd else _LEAST_CROSSED_GPU_ROW
        if len(axes) < 2 or self._extent(axes[-1]) < least or prod(self._domain) < _LEAST_TILED:
            return None
        for _, address in self._accesses:
            if isinstance(form := self._steps[address].data, _Form) and (step := form.along[axes[-1][-1]]):
                is_looped = any(
                    self._steps[arg].kind is TermKind.VARIABLE for arg in self._steps[address].args
                )
                for run in axes[:-1]:
                    across = abs(form.along[run[-1]])
                    transposes = across == 1 and abs(step) > (1 if is_simd else _LONGEST_VISIBLE_STEP)
                    if transposes or (is_simd and is_looped and not across):
                        return run
        return None

    def _abreast(self, row: list[int]) -> int:
        """A CPU prefetches along pages, so a sweep should cross kilobytes of a plane before the next."""
        width, total = self._extent(row), prod(self._domain)
        loads = [self._steps[address].data for stores, address in self._accesses if not stores]
        is_across = any(isinstance(form, _Form) and abs(form.along[row[-1]]) > 1 for form in loads)
        if width < _LEAST_ABREAST or total < _MOST_ABREAST or is_across:
            return 0
        return min(1 << (width - 1).bit_length(), 1 << (total // 4).bit_length() - 1, _MOST_ABREAST)

    def for_reduction(self, term: Term, kept: list[int], result: Sequence[int]) -> Instance:
        """The `kept` axes, along which the result has these strides, come first."""
        numbers = self._list([term])
        steps = self._leading_steps()
        # Kept axes merge only with each other, and only if they do in the result too.
        self._forms.append(
            [dict(zip(kept, result, strict=True)).get(axis, 0) for axis in range(len(self._domain))]
        )
        folded = [axis for axis in range(len(self._domain)) if axis not in kept]
        axes = self._merged(sorted(kept, key=lambda axis: -abs(steps[axis]) or -I64.highest)) + self._merged(
            folded
        )
        return self._use(numbers, axes, ())

    def for_rows(self, roots: Sequence[Term], row_axes: int, *, is_simd: bool) -> Instance:
        """An index that walks the row's axes as one takes a further axis instead: the position in the row."""
        numbers, rank = self._list(roots), len(self._domain)
        row, length = range(rank - row_axes, rank), prod(self._domain[-row_axes:])
        kept, parts = self._merged(list(range(row[0]))), self._merged(list(row))
        moved = [
            (prod(n for n, step in zip(self._domain, form.along, strict=True) if step), each.type.size)
            for each in self._steps
            if each.kind in (TermKind.LOAD, TermKind.STORE)
            and isinstance(form := self._steps[each.args[0]].data, _Form)
        ]
        for along in self._forms:
            along.append(0)
            if all(along[axis - 1] == along[axis] * self._domain[axis] for axis in row[1:]):
                along[row[0] :] = [*[0] * row_axes, along[row[-1]]]
        self._domain = *self._domain, length
        own = [[rank], *(parts if len(parts) > 1 else ())]
        rows, itemsize = prod(self._domain[: row[0]]), max(moved, default=(0, 4))[1]
        if varies(length):
            run = gcd(fixed_factor(length), max(_VECTOR_BYTES // itemsize, 1))
            layout = layout_for_any_length(len(own), run, is_simd=is_simd)
        elif is_simd:
            layout = layout_for_simd(len(own), length)
        else:
            work = sum(work_of_step(step, self._steps) for step in self._steps)
            layout = layout_for_groups(len(own), rows, length, itemsize, work, self._sweeps(row[0]))
        is_short = is_simd and least(self._extent(parts[-1])) < CPU_LANES
        layout, _ = chosen(
            self._name("row", len(own)),
            (layout._replace(may_be_short=is_short), length),
            lambda old: (old[1] == length or old[0].takes_any(length)) and old[0].may_be_short >= is_short,
        )
        return self._use(numbers, kept + own, range(len(kept + own)), row_layout=layout)

    def _sweeps(self, kept: int) -> int:
        """How often a row is walked: for each reduction that needs an earlier one, and to store elements."""
        depths: list[int] = []
        for step in self._steps:
            depths.append(max((depths[arg] for arg in step.args), default=0) + (step.kind is TermKind.ACROSS))
        forms = (self._steps[address].data for stores, address in self._accesses if stores)
        return max(depths, default=0) + any(isinstance(x, _Form) and any(x.along[kept:]) for x in forms)

    def for_primitive(self, roots: Sequence[Term]) -> Instance:
        """With the domain's own axes, since the primitive arranges them."""
        return self._use(self._list(roots), [[axis] for axis in range(len(self._domain))], ())

    def _list(self, roots: Sequence[Term]) -> tuple[int, ...]:
        """Number the terms, each after its arguments. Each use of a constant is a step of its own."""
        listed: list[int] = []
        stack: list[tuple[Term | None, Any, list[int], Any]] = [(None, iter(roots), listed, None)]
        while stack:
            term, waiting, args, data = stack[-1]
            for arg in waiting:
                while arg in self._forwarded:
                    arg = self._forwarded[arg]
                if arg.kind is TermKind.CONSTANT:
                    args.append(self._add(arg.kind, arg.type, [], arg.low if arg.type is I64 else arg.data))
                elif arg in self._numbers:
                    args.append(self._numbers[arg])
                else:
                    inner, detail = self._opened(arg)
                    stack.append((arg, iter(inner), [], detail))
                    break
            else:
                stack.pop()
                if term:
                    kind = TermKind.LINEAR if term.kind is TermKind.POSITION else term.kind
                    self._numbers[term] = self._add(kind, term.type, args, data)
                    stack[-1][2].append(self._numbers[term])
        return tuple(listed)

    def _opened(self, term: Term) -> tuple[Sequence[Term], Any]:
        match term.kind:
            case TermKind.LINEAR | TermKind.POSITION:
                addend, parts = parts_of(term)
                form, atoms = _Form(addend, [0] * len(self._domain), []), []
                for atom, factor in parts:
                    if atom.kind is TermKind.POSITION:
                        form.along[atom.data] = factor
                    else:
                        atoms.append(atom)
                        form.factors.append(factor)
                self._forms.append(form.along)
                return atoms, form._replace(
                    addend=addend + self._start * form.along[0]
                ) if self._start else form
            case TermKind.LOAD | TermKind.STORE:
                place, address = self._locate(term)
                allocation = self._allocations.setdefault(place.allocation, len(self._allocations))
                if term.kind is TermKind.LOAD:
                    return (address,), allocation
                value, mask = term.args[:2]
                return (address, value, *[mask][: mask.kind is not TermKind.CONSTANT or not mask.data]), (
                    allocation,
                    term.data[1],
                )
            case TermKind.PARAMETER:
                return (), self._parameters.setdefault(term, len(self._parameters))
            case TermKind.APPLY if term.data == "mod" and term.type is I64:
                index, period = term.args
                if period.low == period.high > 0:
                    periods = index.low // period.low, index.high // period.low
                    wraps = wanted("wraps", not varies(index.high + 1), is_valid=periods in _WRAPS)
                    return term.args, _WRAPS[periods] if wraps else term.data
            case TermKind.APPLY if term.data == "floordiv" and term.type is I64:
                index, divisor = term.args
                is_known = divisor.kind is TermKind.CONSTANT and 1 < divisor.low < RECIPROCAL_ONE
                is_exact = is_known and index.low >= 0 and index.high * divisor.low < RECIPROCAL_ONE
                growth = _ROOM_TO_GROW if varies(index.high + 1) else 1
                pays = divisor.low <= index.high and growth * index.high * divisor.low < RECIPROCAL_ONE
                if wanted("reciprocal", pays, is_valid=is_exact):
                    return (index, Terms().integer(-(-RECIPROCAL_ONE // divisor.low))), BY_RECIPROCAL
        return term.args, None if term.kind is TermKind.VARIABLE else term.data

    def _add(self, kind: TermKind, type_: Type, args: list[int], data: Any) -> int:
        if kind is TermKind.LOAD or kind is TermKind.STORE:
            self._accesses.append((kind is TermKind.STORE, args[0]))
        self._steps.append(TemplateTerm(kind, type_, tuple(args), data))
        return len(self._steps) - 1

    def _leading_steps(self) -> list[int]:
        """The strides of the access that moves along the most axes, and of a store if there is a choice."""
        forms = [(stores, self._steps[address].data) for stores, address in self._accesses]
        linear = [(stores, form.along) for stores, form in forms if isinstance(form, _Form)]
        best = max(
            linear, key=lambda each: (-each[1].count(0), each[0]), default=(False, [0] * len(self._domain))
        )
        return best[1]

    def _merged(self, order: list[int]) -> list[list[int]]:
        """Runs of axes that every index walks as one."""

        def merge(outer: int, inner: int) -> bool:
            return all(along[outer] == along[inner] * self._domain[inner] for along in self._forms)

        runs: list[list[int]] = []
        for axis in order:
            if not (runs and merge(runs[-1][-1], axis)):
                runs.append([])
            runs[-1].append(axis)
        name = self._name("runs", *order)
        return list(chosen(name, runs, lambda old: all(merge(*x) for run in old for x in pairwise(run))))

    def _name(self, *choice: Hashable) -> Hashable:
        """For a choice that is made of kernels with these steps."""
        return current() and hash((*choice, *((step.kind, step.args) for step in self._steps)))

    def _extent(self, run: list[int]) -> int:
        return prod(self._domain[axis] for axis in run)

    def _blank(self, number: int, type_: Type = I64) -> int:
        self._blanks.append((type_, number))
        return len(self._blanks) - 1

    def _factor(self, factor: int, name: Hashable) -> int | tuple[int]:
        is_small = abs(factor) <= _LONGEST_VISIBLE_STEP
        if name and factor:
            is_small = wanted(name, not varies(abs(factor)), is_valid=is_small)
        return (factor,) if is_small else self._blank(factor)

    def _use(
        self, roots: tuple[int, ...], axes: list[list[int]], measured: Sequence[int], **manner: Any
    ) -> Instance:
        steps, extents, name = [], tuple(map(self._extent, axes)), self._name("factor")
        for step in self._steps:
            if step.kind is TermKind.CONSTANT:
                step = TemplateTerm(step.kind, step.type, (), self._blank(step.data, step.type))
            elif step.kind is TermKind.LINEAR:
                addend, along, factors = step.data
                walks = tuple([self._factor(along[run[-1]], name) for run in axes])
                first, scales = self._blank(addend), tuple([self._factor(each, name) for each in factors])
                step = TemplateTerm(step.kind, I64, step.args, (first, walks, scales))
            steps.append(step)
        known = tuple(self._blank(extents[axis]) for axis in measured)
        template = Template(
            tuple(steps),
            roots,
            len(axes),
            tuple(allocation.type for allocation in self._allocations),
            tuple(term.type for term in self._parameters),
            tuple(type_ for type_, _ in self._blanks),
            known,
            **manner,
        )
        leading = self._leading_steps()
        parameters = [term.data for term in self._parameters]
        numbers = [number for _, number in self._blanks]
        return Instance(
            template,
            numbers,
            list(self._allocations),
            parameters,
            extents,
            axes,
            tuple(leading[run[-1]] for run in axes),
        )

"""Write a template with reductions across its rows as a kernel, in which a team has each row.

The team sweeps the row once for each *stage*: the reductions that need only those of earlier stages. A last
sweep does all the stores. What a later sweep needs again stays in a GPU's registers if the row fits there. On
a CPU it waits in a row of scratch memory, unless it is quicker to compute again from the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial, reduce
from math import nan
from typing import Any, NamedTuple

from samebits.backends.capabilities import Capabilities
from samebits.backends.protocol import Geometry
from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import SUBGROUP_SIZE, Buffer, Const, Program, Value
from samebits.ir.ops import identity
from samebits.ir.types import I64
from samebits.ir.validate import validate
from samebits.passes.core.lowered import unflatten
from samebits.tape.buffers.bindings import Binding
from samebits.tape.buffers.row_layouts import RowLayout
from samebits.tape.buffers.templates import Instance, Template, TemplateTerm, work_of_step
from samebits.tape.codegen.emission import TemplateEmitter, TreeCounter, argument_types, parameters_of
from samebits.tape.fusion.terms import TermKind
from samebits.tape.ir.primitive import Form
from samebits.tape.nests.folds import is_ordered
from samebits.tape.nests.team import Team, chunk_of, pairwise

_SMALLEST_GROUP = 128  # on a GPU, if a team is at most a subgroup
_TEAMS_PER_WORKER, _LEAST_TEAM_ELEMENTS = 8, 1 << 13  # on a CPU
_MOST_REPEATED_WORK = 6
_IDEMPOTENT = "min", "max", "and", "or"
_ZERO: Value = Const.of(I64, 0)
_ONE: Value = Const.of(I64, 1)


@lru_cache(maxsize=1024)
def program_of(template: Template, bindings: tuple[Binding, ...]) -> Program:
    """It takes what any fused kernel does, and then its scratch memory."""
    b, (buffers, scalars) = Builder(), parameters_of(template.allocations, argument_types(template, bindings))
    layout = template.row_layout
    assert layout
    emitter = (_InCache if layout.is_simd else _InRegisters)(b, template, bindings, buffers, scalars)
    emitter.write()
    parameters: tuple[Buffer | Value, ...] = *buffers, *scalars, *emitter.scratch.values()
    program = Program(
        "rows", parameters, b.finish(), 1, (_group_size(layout),), "unchecked", keeps_axis_order=True
    )
    validate(program)
    return program


def launch_of(program: Program, instance: Instance, device: Capabilities) -> tuple[Geometry, list[Form]]:
    """With the forms of the scratch memory."""
    layout = instance.template.row_layout
    assert layout
    teams, length = instance.rows, instance.extents[-layout.axes]
    if layout.is_simd:
        teams = min(
            teams, device.compute_units * _TEAMS_PER_WORKER, -(-teams * length // _LEAST_TEAM_ELEMENTS)
        )
    room = teams, -(-length // layout.block) * layout.block
    scratch = [
        Form(each.type, room)
        for each in program.parameters
        if isinstance(each, Buffer) and len(each.shape) == 2
    ]
    return Geometry((teams * layout.threads,), (_group_size(layout),)), scratch


def _group_size(layout: RowLayout) -> int:
    return layout.threads if layout.is_simd or layout.threads > SUBGROUP_SIZE else _SMALLEST_GROUP


class _Element(NamedTuple):
    positions: list[Value]  # on the row's axes
    values: dict[int, Any]
    offset: int = 0  # to add to the first position


class _RowEmitter(TemplateEmitter):
    """Outside `_at`, only the steps that are the same all along a row are in view."""

    def __init__(
        self,
        b: Builder,
        template: Template,
        bindings: Sequence[Binding],
        buffers: list[Buffer],
        scalars: list[Value],
    ) -> None:
        super().__init__(b, template, bindings, buffers, scalars)
        assert template.row_layout
        self._layout = layout = template.row_layout
        self._team = Team(b, layout.threads, is_simd=layout.is_simd, group_size=_group_size(layout))
        extents = [self.blank(blank) for blank in template.extents]
        self._kept, (self._length, *self._parts) = extents[: -layout.axes], extents[-layout.axes :]
        loaded = {step.data for step in self._steps if step.kind is TermKind.LOAD}
        self._is_in_place = any(self._steps[root].data[0] in loaded for root in template.roots)
        self._offset = 0
        self.scratch: dict[int, Buffer] = {}  # for each step that needs some
        self._varies: list[bool] = []  # along a row
        self._stages: list[list[int]] = []
        waits: list[int] = []  # for how many stages
        for number, step in enumerate(self._steps):
            moves = step.kind is TermKind.LINEAR and set(step.data[1][-layout.axes :]) != {(0,)}
            self._varies.append(moves or any(self._varies[arg] for arg in step.args))
            waits.append(max((waits[arg] for arg in step.args), default=0))
            if step.kind is TermKind.ACROSS:
                if waits[-1] == len(self._stages):
                    self._stages.append([])
                self._stages[waits[-1]].append(number)
                self._varies[-1], waits[-1] = False, waits[-1] + 1
        levels = max(layout.levels + 1, layout.vectors.bit_length())
        self._counters = {
            total: TreeCounter(b, self._steps[total].data, self._steps[total].type, levels)
            for stage in self._stages
            for total in stage
            if layout.levels and self._is_ordered(total)
        }

    def write(self) -> None:
        raise NotImplementedError

    def _reduce(self, stage: Sequence[int]) -> dict[int, Value]:
        """The team's total for a tree, and otherwise each thread's."""
        raise NotImplementedError

    def _store_elements(self, stores: Sequence[int]) -> None:
        raise NotImplementedError

    def _row(self, number: Value) -> None:
        self.positions = [
            *(unflatten(self._b, number, self._kept) if self._kept else ()),
            *[_ZERO] * self._layout.axes,
        ]
        for stage in self._stages:
            self._hoist(self._terms_of(stage))
            for total, value in self._reduce(stage).items():
                op = self._steps[total].data
                self._values[total] = value if self._is_ordered(total) else self._team.combined(op, value)
        roots = self._template.roots
        self._hoist([arg for root in roots for arg in self._steps[root].args])
        if self._is_in_place:
            self._team.meet()
        if stores := [root for root in roots if self._varies[root]]:
            self._store_elements(stores)
            if self._is_in_place and len(stores) < len(roots):
                self._team.meet()
        with self._team.leader():
            self.inside([root for root in roots if not self._varies[root]])

    def _terms_of(self, stage: Sequence[int]) -> list[int]:
        return [self._steps[total].args[0] for total in stage]

    def _neutral(self, total: int) -> Value:
        step = self._steps[total]
        return Const.of(step.type, identity(step.data, step.type))

    def _is_ordered(self, total: int) -> bool:
        return is_ordered(self._steps[total].data, self._steps[total].type)

    def _running(self, stage: Sequence[int]) -> dict[int, SsaVariable]:
        """A variable for each total that may be taken in any order."""
        return {
            total: self._b.variable(self._neutral(total)) for total in stage if not self._is_ordered(total)
        }

    def _accumulate(self, total: int, variable: SsaVariable, term: Value) -> None:
        self._b.write(variable, self._b.op(self._steps[total].data, self._b.read(variable), term))

    def _taken(self, running: dict[int, SsaVariable]) -> dict[int, Value]:
        values = {total: self._b.read(variable) for total, variable in running.items()}
        for variable in running.values():
            self._b.forget(variable)
        return values

    def _hoist(self, roots: Sequence[int]) -> None:
        self.emit([number for number in self._certain(roots) if not self._varies[number]])

    @contextmanager
    def _at(self, element: _Element) -> Iterator[None]:
        outer, positions = self._values, self.positions
        element.values.update(outer)
        self._offset = element.offset
        self._values, self.positions = element.values, [*positions[: -self._layout.axes], *element.positions]
        yield
        self._values, self.positions, self._offset = outer, positions, 0

    def _step(self, step: TemplateTerm) -> Any:
        """An element's offset is added last, which shows LLVM that neighbours' addresses are adjacent."""
        value = super()._step(step)
        if step.kind is not TermKind.LINEAR or not self._offset:
            return value
        factor = step.data[1][-self._layout.axes]
        scale = Const.of(I64, factor[0]) if isinstance(factor, tuple) else self.blank(factor)
        return self._b.op("add", value, self._b.op("mul", scale, self._offset))


class _Vector(NamedTuple):
    """A thread's part of one. If that is past the row's end, it has the row's last elements again."""

    elements: list[_Element]
    is_inside: Value | None  # None if it surely is
    first: Value  # the block's, in runs
    offset: int  # from there, in elements


class _InRegisters(_RowEmitter):
    """The code is written out for each element of a block, so a row of one block is loaded once."""

    def write(self) -> None:
        b, layout, team = self._b, self._layout, self._team
        self._first = team.first_of(layout.vectors << layout.levels)
        self._resident = [] if layout.levels else self._vectors(self._first, layout.vectors, layout.whole)
        if layout.levels:  # a subgroup's stretch is whole blocks, and then what is left of the row
            stretch = layout.block << layout.levels
            before = b.op("mul", b.op("floordiv", team.own, SUBGROUP_SIZE), stretch)
            length = b.op("max", b.op("min", b.op("sub", self._length, before), stretch), 0)
            self._blocks, size = b.op("floordiv", length, layout.block), team.width * layout.run
            self._rest = b.op("floordiv", b.op("add", b.op("mod", length, layout.block), size - 1), size)
        self._row(team.number())

    def _block(self, number: Value) -> list[_Vector]:
        b, count = self._b, self._layout.vectors
        return self._vectors(
            b.op("add", self._first, b.op("mul", number, count * self._team.width)), count, count
        )

    def _vector_of_rest(self, number: Value) -> list[_Vector]:
        b = self._b
        before = b.op("add", b.op("mul", self._blocks, self._layout.vectors), number)
        return self._vectors(b.op("add", self._first, b.op("mul", before, self._team.width)), 1, 0)

    def _vectors(self, first: Value, count: int, whole: int) -> list[_Vector]:
        """`first` counts runs. So many are `whole` that are sure to lie inside the row."""
        b, layout, vectors = self._b, self._layout, list[_Vector]()
        last = b.op("sub", b.op("floordiv", self._length, layout.run), 1)
        for k in range(count):
            number, offset, is_inside = first, k * self._team.width * layout.run, None
            if k >= whole:
                wanted = b.op("add", first, k * self._team.width)
                number, offset, is_inside = b.op("min", wanted, last), 0, b.op("le", wanted, last)
            start = b.op(
                "mul", number, layout.run
            )  # last, or LLVM would not look deep enough to see it aligned
            elements = [self._element(start, offset + each) for each in range(layout.run)]
            vectors.append(_Vector(elements, is_inside, first, k * self._team.width * layout.run))
        return vectors

    def _element(self, start: Value, offset: int) -> _Element:
        parts = unflatten(self._b, self._b.op("add", start, offset), self._parts) if self._parts else []
        return _Element([start, *parts], {}, offset)

    def _load(self, elements: Iterable[_Element], roots: Sequence[int]) -> None:
        """Loads go before arithmetic, so that they merge and are waited for once."""
        for element in elements:
            with self._at(element):
                self.emit(
                    [number for number in self._certain(roots) if self._steps[number].kind is TermKind.LOAD]
                )

    def _evaluate(self, elements: Sequence[_Element], roots: Sequence[int]) -> list[list[Value]]:
        self._load(elements, roots)
        found = []
        for element in elements:
            with self._at(element):
                found.append(self.emit(roots))
        return found

    def _block_totals(self, stage: Sequence[int], vectors: Sequence[_Vector]) -> dict[int, Value]:
        tree = self._team.tree if self._resident else self._team.subgroup_tree
        b, run, totals = self._b, self._layout.run, {}
        values = self._evaluate(
            [each for vector in vectors for each in vector.elements], self._terms_of(stage)
        )
        for total, terms in zip(stage, zip(*values, strict=True), strict=True):
            op, level = self._steps[total].data, []
            for k, (_, is_inside, *_) in enumerate(vectors):
                own = pairwise(b, op, terms[k * run : (k + 1) * run])
                level.append(b.op("select", is_inside, own, self._neutral(total)) if is_inside else own)
            totals[total] = tree(op, level) if self._is_ordered(total) else pairwise(b, op, level)
        return totals

    def _reduce(self, stage: Sequence[int]) -> dict[int, Value]:
        if self._resident:
            return self._block_totals(stage, self._resident)
        running = self._running(stage)
        trees = {total: self._neutral(total) for total in stage if total not in running}
        for count, vectors_of in ((self._rest, self._vector_of_rest), (self._blocks, self._block)):
            with self._b.count(0, count, 1, *running.values()) as number:
                for total, value in self._block_totals(stage, vectors_of(number)).items():
                    if total in running:
                        self._accumulate(total, running[total], value)
                    else:
                        self._counters[total].push(number, value)
            trees = {total: self._counters[total].total(count, last) for total, last in trees.items()}
        return self._taken(running) | {
            total: self._team.combined_from(self._steps[total].data, own, 1) for total, own in trees.items()
        }

    def _step(self, step: TemplateTerm) -> Any:
        """A GPU takes a slow path to divide zero, and a mask makes many. So those skip the division."""
        if (step.kind, step.data) != (TermKind.APPLY, "div") or not self._may_be_masked(*step.args):
            return super()._step(step)
        b, (dividend, divisor) = self._b, (self._values[arg] for arg in step.args)
        one, is_zero = Const.of(step.type, 1), b.op("eq", dividend, 0)
        quotient = b.op("div", b.op("select", is_zero, one, dividend), divisor)
        is_plain = b.op("lt", 0, b.op("abs", divisor))
        sign = b.op("select", is_plain, b.op("copysign", one, divisor), Const.of(step.type, nan))
        return b.op("select", is_zero, b.op("mul", dividend, sign), quotient)

    def _may_be_masked(self, dividend: int, divisor: int) -> bool:
        return self._steps[dividend].data in ("exp", "select") and not self._varies[divisor]

    def _unclamped(self, vector: _Vector) -> list[_Element]:
        """Its elements, once it is known to be inside. All vectors then share one address in each array."""
        start, elements = self._b.op("mul", vector.first, self._layout.run), []
        for each, clamped in enumerate(vector.elements):
            elements.append(self._element(start, vector.offset + each))
            elements[-1].values.update(
                (number, value)
                for number, value in clamped.values.items()
                if self._steps[number].kind is not TermKind.LINEAR
            )
        return elements

    def _store_elements(self, stores: Sequence[int]) -> None:
        b, values = self._b, [arg for root in stores for arg in self._steps[root].args]

        def store(vectors: Sequence[_Vector]) -> None:
            for vector in vectors:
                with b.when(vector.is_inside) if vector.is_inside else nullcontext():
                    elements = self._unclamped(vector) if vector.is_inside else vector.elements
                    self._evaluate(elements, values)
                    for root in stores:
                        self._evaluate(elements, [root])

        if self._resident:
            store(self._resident)
            return
        with b.count(0, self._blocks, 1) as number:
            block = self._block(number)
            self._load((each for vector in block for each in vector.elements), values)
            store(block)
        with b.count(0, self._rest, 1) as number:
            store(self._vector_of_rest(number))


class _InCache(_RowEmitter):
    """A team takes a run of rows. A tree's terms go through scratch memory, so their code is not unrolled."""

    def write(self) -> None:
        b, team, block = self._b, self._team, self._layout.block
        self._own, self._saved = team.number(), dict[int, Buffer]()
        self._blocks = b.op("floordiv", b.op("add", self._length, block - 1), block)
        end = b.op("mul", self._blocks, block)
        for total in (total for stage in self._stages for total in stage if self._is_ordered(total)):
            self.scratch[total] = Buffer("terms", self._steps[total].type, (None, None))
            with b.count(b.op("sub", end, block), end, team.size) as first:
                b.store(self.scratch[total], [self._own, b.op("add", first, team.own)], self._neutral(total))
        rows = reduce(partial(b.op, "mul"), self._kept, _ONE)
        self._worth_saving = self._repeated_steps()
        with b.count(*chunk_of(b, rows, self._own, b.query("num_groups")), 1) as row:
            team.meet()
            self._row(row)

    def _repeated_steps(self) -> set[int]:
        """Those that a sweep needs, and that an earlier one spent too much work on to do it again."""
        work: list[int] = []
        for step, varies in zip(self._steps, self._varies, strict=True):
            work.append(
                min(
                    work_of_step(step, self._steps) + sum(work[arg] for arg in step.args),
                    _MOST_REPEATED_WORK + 1,
                )
                * varies
            )
        repeated, earlier = set[int](), set[int]()
        for roots in (*map(self._terms_of, self._stages), self._template.roots):
            seen, waiting = set[int](), list(roots)
            while waiting:
                if (number := waiting.pop()) not in seen and self._varies[number]:
                    seen.add(number)
                    is_scalar = self._steps[number].kind in (TermKind.APPLY, TermKind.PICK)
                    if number in earlier and is_scalar and work[number] > _MOST_REPEATED_WORK:
                        repeated.add(number)
                    else:
                        waiting += self._steps[number].args[
                            : 1 if self._steps[number].kind is TermKind.BRANCH else None
                        ]
            earlier |= seen
        return repeated

    @contextmanager
    def _runs(self, *carried: SsaVariable) -> Iterator[tuple[Value, Callable[[Value], _Element]]]:
        """For each run along the row's last axis: its length, and its elements with what is saved of them."""
        b, saved = self._b, dict(self._saved)
        *outer, inner = self._parts or [self._length]

        def element(run: Value, place: list[Value], position: Value) -> _Element:
            column = b.op("add", b.op("mul", run, inner), position)
            values = {number: b.load(buffer, [self._own, column]) for number, buffer in saved.items()}
            return _Element([column, *place, position][: self._layout.axes], values)

        if not outer:
            yield inner, partial(element, _ZERO, [])
            return
        with b.count(0, b.op("floordiv", self._length, inner), 1, *carried) as run:
            yield inner, partial(element, run, unflatten(b, run, outer))

    def _reduce(self, stage: Sequence[int]) -> dict[int, Value]:
        b, terms = self._b, dict(zip(stage, self._terms_of(stage), strict=True))
        running = self._running(stage)
        written = {self.scratch[total]: term for total, term in terms.items() if total not in running}
        for number in sorted(
            self._certain(terms.values()) & self._worth_saving - {*self._saved, *written.values()}
        ):
            self.scratch[number] = Buffer("saved", self._steps[number].type, (None, None))
            written[self.scratch[number]] = number

        def evaluate(element: _Element) -> list[Value]:
            with self._at(element):
                for total, variable in running.items():
                    self._accumulate(total, variable, *self.emit([terms[total]]))
                return self.emit(list(written.values()))

        def save(column: Value, values: Sequence[Value]) -> None:
            for buffer, value in zip(written, values, strict=True):
                b.store(buffer, [self._own, column], value)

        def visit(element: _Element) -> None:
            save(element.positions[0], evaluate(element))

        team, carried = self._team, list(running.values())
        with self._runs(*carried) as (length, element):
            if len(running) < len(stage) and not (self._layout.levels or self._parts):
                # The tree loads these at once, and would stall on a store that was masked or overlapped.
                padding = {
                    self.scratch[total]: self._neutral(total) for total in stage if total not in running
                }
                whole = b.op("and", length, -team.size)
                with b.count(0, whole, team.size, *carried) as first:
                    visit(element(b.op("add", first, team.own)))
                with b.when(b.op("lt", whole, length)):
                    column = b.op("add", whole, team.own)
                    fills = [padding.get(buffer, Const.of(buffer.type, 0)) for buffer in written]
                    save(
                        column,
                        self._where(b.op("lt", column, length), lambda: evaluate(element(column)), fills),
                    )
            else:
                may_repeat = all(self._steps[total].data in _IDEMPOTENT for total in running)
                share = team.cover if may_repeat and not self._layout.may_be_short else team.share
                share(length, lambda position: visit(element(position)), carried)
        self._saved |= {number: buffer for buffer, number in written.items() if self._varies[number]}
        self._team.meet()
        return self._taken(running) | {
            total: self._tree_total(total) for total in stage if total not in running
        }

    def _where(self, mask: Value, compute: Callable[[], list[Value]], others: Sequence[Value]) -> list[Value]:
        b, variables = self._b, dict(enumerate(map(self._b.variable, others)))
        with b.when(mask):
            for variable, value in zip(variables.values(), compute(), strict=True):
                b.write(variable, value)
        return list(self._taken(variables).values())

    def _tree_total(self, total: int) -> Value:
        if not (counter := self._counters.get(total)):
            return self._block_total(total, _ZERO)
        with self._b.count(0, self._blocks, 1) as block:
            counter.push(block, self._block_total(total, block))
        return counter.total(self._blocks, self._neutral(total))

    def _block_total(self, total: int, block: Value) -> Value:
        b, team, layout = self._b, self._team, self._layout
        first = b.op("add", b.op("mul", block, layout.block), team.own)
        columns = (b.op("add", first, k * team.size) for k in range(layout.vectors))
        return team.tree(
            self._steps[total].data, [b.load(self.scratch[total], [self._own, at]) for at in columns]
        )

    def _store_elements(self, stores: Sequence[int]) -> None:
        b, team = self._b, self._team

        def store(element: _Element) -> None:
            with self._at(element):
                self.emit(stores)

        with self._runs() as (length, element):
            if self._layout.may_be_short:
                team.share(length, lambda position: store(element(position)))
                return
            if not self._is_in_place:
                team.cover(length, lambda position: store(element(position)))
                return
            # The last vector overlaps the one before, so it loads before that stores.
            stop = b.op("sub", length, team.size)
            with self._at(last := element(b.op("add", stop, team.own))):
                self.emit([arg for root in stores for arg in self._steps[root].args])
            team.meet()
            with b.count(0, stop, team.size) as first:
                store(element(b.op("add", first, team.own)))
            team.meet()
            store(last)

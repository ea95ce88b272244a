"""Rows on a CPU. What a later sweep needs again waits in scratch memory, or is computed again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from samebits.ir.builder import SsaVariable
from samebits.ir.nodes import Buffer, Const, Value
from samebits.ir.types import I64
from samebits.passes.core.lowered import unflatten
from samebits.tape.buffers.templates import work_of_step
from samebits.tape.codegen.rows.emitter import ZERO, RowElement, RowEmitter
from samebits.tape.fusion.terms import TermKind
from samebits.tape.nests.team import chunk_of

_MOST_REPEATED_WORK = 6
_IDEMPOTENT = "min", "max", "and", "or"
_ONE: Value = Const.of(I64, 1)


class CacheEmitter(RowEmitter):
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
    def _runs(self, *carried: SsaVariable) -> Iterator[tuple[Value, Callable[[Value], RowElement]]]:
        """For each run along the row's last axis: its length, and its elements with what is saved of them."""
        b, saved = self._b, dict(self._saved)
        *outer, inner = self._parts or [self._length]

        def element(run: Value, place: list[Value], position: Value) -> RowElement:
            column = b.op("add", b.op("mul", run, inner), position)
            values = {number: b.load(buffer, [self._own, column]) for number, buffer in saved.items()}
            return RowElement([column, *place, position][: self._layout.axes], values)

        if not outer:
            yield inner, partial(element, ZERO, [])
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

        def evaluate(element: RowElement) -> list[Value]:
            with self._at(element):
                for total, variable in running.items():
                    self._accumulate(total, variable, *self.emit([terms[total]]))
                return self.emit(list(written.values()))

        def save(column: Value, values: Sequence[Value]) -> None:
            for buffer, value in zip(written, values, strict=True):
                b.store(buffer, [self._own, column], value)

        def visit(element: RowElement) -> None:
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
            return self._block_total(total, ZERO)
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

        def store(element: RowElement) -> None:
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

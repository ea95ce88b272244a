"""Rows on a GPU. What a later sweep needs again stays in registers, if the row fits there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from math import nan
from typing import Any, NamedTuple

from samebits.ir.nodes import SUBGROUP_SIZE, Const, Value
from samebits.passes.core.lowered import unflatten
from samebits.tape.buffers.templates import TemplateTerm
from samebits.tape.codegen.rows.emitter import RowElement, RowEmitter
from samebits.tape.fusion.terms import TermKind
from samebits.tape.nests.team import pairwise


class _Vector(NamedTuple):
    """A thread's part of one. If that is past the row's end, it has the row's last elements again."""

    elements: list[RowElement]
    is_inside: Value | None  # None if it surely is
    first: Value  # the block's, in runs
    offset: int  # from there, in elements


class RegisterEmitter(RowEmitter):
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

    def _element(self, start: Value, offset: int) -> RowElement:
        parts = unflatten(self._b, self._b.op("add", start, offset), self._parts) if self._parts else []
        return RowElement([start, *parts], {}, offset)

    def _load(self, elements: Iterable[RowElement], roots: Sequence[int]) -> None:
        """Loads go before arithmetic, so that they merge and are waited for once."""
        for element in elements:
            with self._at(element):
                self.emit(
                    [number for number in self._certain(roots) if self._steps[number].kind is TermKind.LOAD]
                )

    def _evaluate(self, elements: Sequence[RowElement], roots: Sequence[int]) -> list[list[Value]]:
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

    def _unclamped(self, vector: _Vector) -> list[RowElement]:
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

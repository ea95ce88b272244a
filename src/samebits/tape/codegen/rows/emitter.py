"""What the kernels of rows share on all devices.

The team sweeps the row once for each *stage*: the reductions that need only those of earlier stages. A last
sweep does all the stores.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import SUBGROUP_SIZE, Buffer, Const, Value
from samebits.ir.ops import identity
from samebits.ir.types import I64
from samebits.passes.core.lowered import unflatten
from samebits.tape.buffers.bindings import Binding
from samebits.tape.buffers.row_layouts import RowLayout
from samebits.tape.buffers.templates import Template, TemplateTerm
from samebits.tape.codegen.emission import TemplateEmitter, TreeCounter
from samebits.tape.fusion.terms import TermKind
from samebits.tape.nests.folds import is_ordered
from samebits.tape.nests.team import Team

_SMALLEST_GROUP = 128  # on a GPU, if a team is at most a subgroup
ZERO: Value = Const.of(I64, 0)


def group_size_of(layout: RowLayout) -> int:
    return layout.threads if layout.is_simd or layout.threads > SUBGROUP_SIZE else _SMALLEST_GROUP


class RowElement(NamedTuple):
    positions: list[Value]  # on the row's axes
    values: dict[int, Any]
    offset: int = 0  # to add to the first position


class RowEmitter(TemplateEmitter):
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
        self._team = Team(b, layout.threads, is_simd=layout.is_simd, group_size=group_size_of(layout))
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
            *[ZERO] * self._layout.axes,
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
    def _at(self, element: RowElement) -> Iterator[None]:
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

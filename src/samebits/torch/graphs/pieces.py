"""Run recorded steps on real tensors, as a list of fused pieces."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

from samebits.runtime.dispatch.cache import BoundedCache
from samebits.torch.eager import routing
from samebits.torch.eager.calls import Operand
from samebits.torch.eager.operations import operation_of
from samebits.torch.eager.resizing import Layer
from samebits.torch.families import Family, Member
from samebits.torch.graphs.formulas import Formulas, Sizes
from samebits.torch.graphs.partitioning import partition
from samebits.torch.graphs.steps import Part, Step, Symbolic, rewritten
from samebits.torch.graphs.strided import strided
from samebits.torch.layouts import Layout, is_lazy, leaves, mapped
from samebits.torch.lowerings import table
from samebits.torch.lowerings.table import Draws
from samebits.torch.programs import Program, in_memory_order
from samebits.tracing.core.refusals import UnknownValueError
from samebits.tracing.core.tracer import Tracer, lift

Buffers = dict[int, Tensor]

_MOST_PROGRAMS = 4096  # of one template
_empty_strided = torch.empty_strided


class _Blank(NamedTuple):
    """In a template: the number at this position among those of a piece's formulas."""

    position: int


class _Template(NamedTuple):
    """Steps that equal pieces have in common. Parts lie in its own buffers, which it numbers from 0."""

    inputs: list[Layout | type]
    steps: list[Step]
    outputs: list[int]


class _Filled(NamedTuple):
    program: Program
    layouts: list[Layout]  # of the outputs


class _Plans:
    """Those of one template, by its numbers. If it has any, they are one family."""

    def __init__(self) -> None:
        self.filled: BoundedCache[_Filled] = BoundedCache(_MOST_PROGRAMS)
        self.family: Family | None = None


_plans: BoundedCache[_Plans] = BoundedCache(4096)  # by template


class FusedPiece:
    """`live` has the buffers that are needed afterwards.

    Where its inputs start, and the numbers that it computes with, are no part of its plan. So a position in
    a sequence may change freely, unless a lowering needs its value.
    """

    def __init__(self, steps: list[Step], live: Collection[int]) -> None:
        own = {part.buffer: part for step in steps for part in step.new}
        self._steps, self._own = steps, {buffer: number for number, buffer in enumerate(own)}
        self._parts = list(dict.fromkeys(x for step in steps for x in step.operands if x.buffer not in own))
        self._inputs = [(part.buffer, part.layout.dtype.itemsize) for part in self._parts]
        self._outputs = [buffer for buffer in own if buffer in live]
        self._write_template(takes_numbers=True)

    def _write_template(self, *, takes_numbers: bool) -> None:
        positions: dict[Any, int] = {part: position for position, part in enumerate(self._parts)}

        def operand(value: Part | Symbolic) -> Operand:
            return Operand(positions.setdefault(value, len(positions)))

        def local(part: Part) -> Part | Operand:
            return part._replace(buffer=self._own[part.buffer]) if part.buffer in self._own else operand(part)

        steps = rewritten(self._steps, Part, local)
        for at, step in enumerate(steps if takes_numbers else ()):
            args, keywords = table.with_varying(step.op, step.args, step.keywords, operand, Symbolic)
            steps[at] = step._replace(args=args, keywords=keywords)
        numbers = list(positions)[len(self._parts) :]
        types = [int if each.expression.is_integer else float for each in numbers]
        inputs: list[Layout | type] = [*(part.layout for part in self._parts), *types]
        template = _Template(inputs, steps, [self._own[buffer] for buffer in self._outputs])
        self._template = Formulas(template)
        self._arguments = Formulas(([part.offset for part in self._parts], numbers))
        blanks = {each: _Blank(position) for position, each in enumerate(self._template.symbolics)}
        key = repr(rewritten(template, Symbolic, blanks.__getitem__)), torch.get_default_dtype()
        self._plans = _plans.get(key) or _plans.put(key, _Plans())

    def _planned(self, sizes: Sizes) -> _Filled:
        try:
            filled = _fill(self._template.value(sizes), self._family(sizes))
        except UnknownValueError:
            self._write_template(takes_numbers=False)
            filled = _fill(self._template.value(sizes), self._family(sizes))
        return self._plans.filled.put(self._template.numbers(sizes), filled)

    def _family(self, sizes: Sizes) -> Family | None:
        symbols = {symbol for each in self._template.symbolics for symbol in each.expression.free_symbols}
        if symbols and not self._plans.family:
            example = {name: sizes[name] for name in sorted(symbol.name for symbol in symbols)}
            self._plans.family = Family(functools.partial(self._member, sizes), example)
        return self._plans.family

    def _member(self, others: Sizes, own: Sizes) -> Member:
        template = self._template.value(sizes := others | own)
        layouts = [each for each in template.inputs if isinstance(each, Layout)]
        layouts += [part.layout for step in template.steps for part in step.new]
        (offsets, numbers), (following, _) = map(
            self._arguments.value, (sizes, {name: size + 1 for name, size in sizes.items()})
        )
        drifts = [
            (new - old) * size for old, new, (_, size) in zip(offsets, following, self._inputs, strict=True)
        ]
        return Member(
            layouts, lambda: _fill(template, self._plans.family).program, drifts + [0] * len(numbers)
        )

    def run(self, buffers: Buffers, sizes: Sizes) -> None:
        program, layouts = self._plans.filled.get(self._template.numbers(sizes)) or self._planned(sizes)
        addresses = []
        for buffer, (dtype, shape, strides) in zip(self._outputs, layouts, strict=True):
            buffers[buffer] = new = _empty_strided(shape, strides, dtype=dtype, device=program.device)
            addresses.append(new.data_ptr())
        offsets, numbers = self._arguments.value(sizes)
        pairs = zip(self._inputs, offsets, strict=True)
        values = [buffers[buffer].data_ptr() + offset * size for (buffer, size), offset in pairs]
        program.run(values + numbers, addresses)


def _fill(template: _Template, family: Family | None) -> _Filled:
    inputs, steps, outputs = template
    own = {part.buffer: part.layout for step in steps for part in step.new}
    program = Program(functools.partial(_traced, template), inputs, steps[0].ordinal, family)
    return _Filled(program, [own[buffer] for buffer in outputs])


def _traced_number(value: Any) -> Any:
    return lift(value) if table.is_run_time(value) else value


def _traced(template: _Template, draws: Draws, *inputs: Tracer) -> list[Tracer]:
    buffers: dict[int, Tracer] = {}

    def tracer_of(value: Part | Operand) -> Tracer:
        if isinstance(value, Operand):
            return inputs[value.position]
        return strided(buffers[value.buffer], value.layout, value.offset)

    for step in template.steps:
        args, keywords = table.with_varying(step.op, step.args, step.keywords, _traced_number, int | float)
        args, keywords = mapped(tracer_of, (args, keywords), Part | Operand)
        layouts = mapped(lambda part: part.layout, step.results, Part)
        made = table.performed(step.op, args, keywords, layouts, draws)
        for part, value in zip(leaves(step.results), leaves(made), strict=False):
            if isinstance(part, Part):
                buffers[part.buffer] = in_memory_order(value, part.layout)
    return [buffers[buffer] for buffer in template.outputs]


class _Whole(NamedTuple):
    """A part that is its buffer, and so needs no formulas."""

    buffer: int


class EagerPiece(Layer):
    """One step, which runs as it would outside a graph. `layouts` are those of the buffers."""

    def __init__(self, step: Step, layouts: Sequence[Layout]) -> None:
        def shortened(part: Part) -> Part | _Whole:
            return _Whole(part.buffer) if part == Part(part.buffer, layouts[part.buffer]) else part

        op = step.op
        self._call = routing.known_handler(op) if isinstance(op, OpOverload) else lambda args, _: op(*args)
        if step.is_padded:
            self._call = operation_of(op).at_a_new_length
        self._arguments = Formulas(rewritten((step.args, step.keywords), Part, shortened))
        self._is_single = type(step.results) is Part
        self._new = [(at, x.buffer) for at, x in enumerate(leaves(step.results)) if type(x) is Part]
        self._layouts = Formulas([part.layout for part in step.new])
        self._strides = Formulas([part.layout.strides for part in step.new])

    def run(self, buffers: Buffers, sizes: Sizes) -> None:
        args, keywords = self._arguments.value(sizes)
        keywords = keywords and dict(zip(keywords, _tensors(buffers, keywords.values()), strict=True))
        made = self._call(_tensors(buffers, args), keywords)
        made = [made] if self._is_single else list(leaves(made))
        for number, strides in enumerate(self._strides.value(sizes)):
            at, buffer = self._new[number]
            buffers[buffer] = tensor = made[at]
            if not _lies_as(tensor, strides):
                buffers[buffer] = laid_out(tensor, self._layouts.value(sizes)[number])


def _tensors(buffers: Buffers, values: Iterable[Any]) -> list[Any]:
    return [
        buffers[each.buffer]
        if type(each) is _Whole
        else tensor_at(buffers, each)
        if type(each) is Part
        else _tensors(buffers, each)
        if type(each) is list
        else each
        for each in values
    ]


def _lies_as(tensor: Tensor, strides: tuple[int, ...]) -> bool:
    return tensor.stride() == strides and not is_lazy(tensor)


def laid_out(tensor: Tensor, layout: Layout) -> Tensor:
    """The tensor, or else a copy with these strides."""
    if _lies_as(tensor, layout.strides):
        return tensor
    copy, once = layout.empty(tensor.device), tuple(slice(None if each else 1) for each in layout.strides)
    routing.known_handler(table.aten.copy_.default)((copy[once], tensor[once]), {})
    return copy


def tensor_at(buffers: Buffers, part: Part) -> Tensor:
    whole, (dtype, shape, strides) = buffers[part.buffer], part.layout
    if whole.dtype != dtype:
        start = whole.storage_offset() * whole.itemsize // dtype.itemsize + part.offset
        return whole.new_empty(0, dtype=dtype).set_(whole.untyped_storage(), start, shape, strides)
    if not part.offset and whole.shape == shape and whole.stride() == strides:
        return whole
    return whole.as_strided(shape, strides, whole.storage_offset() + part.offset)


class Schedule:
    """Steps as pieces. Each buffer is let go after its last use, unless it is to be `kept`."""

    def __init__(
        self, steps: Sequence[Step], layouts: Sequence[Layout], kept: Collection[int], sizes: Sizes
    ) -> None:
        self.pieces: list[tuple[FusedPiece | EagerPiece, list[int]]] = []
        live = set(kept)
        for group in reversed(list(partition(steps, layouts, lambda each: Formulas(each).value(sizes)))):
            piece = FusedPiece(group, live) if group[0].fusable else EagerPiece(group[0], layouts)
            used = {part.buffer for step in group for part in (*step.operands, *step.new)}
            self.pieces.insert(0, (piece, list(used - live)))
            live |= used

    def run(self, buffers: Buffers, sizes: Sizes) -> None:
        for piece, dead in self.pieces:
            piece.run(buffers, sizes)
            for buffer in dead:
                buffers.pop(buffer, None)

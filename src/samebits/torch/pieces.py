"""Run recorded steps on real tensors, as a list of fused pieces."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._sympy.printers import PythonPrinter

from samebits.runtime.dispatch.cache import BoundedCache
from samebits.torch import routing
from samebits.torch.eager import Operand
from samebits.torch.layouts import Layout, leaves, mapped
from samebits.torch.lowerings import table
from samebits.torch.lowerings.table import Draws
from samebits.torch.partitioning import partition
from samebits.torch.programs import Program, in_memory_order
from samebits.torch.steps import Part, Step, Symbolic, rewritten, symbolics_in
from samebits.torch.strided import strided
from samebits.tracing.core.tracer import Tracer, lift

Sizes = dict[str, int]  # the value of each symbol in one call
Buffers = dict[int, Tensor]

_MOST_PROGRAMS = 4096  # of one template
_empty_strided = torch.empty_strided


class Formulas:
    """Works out the `Symbolic`s in some value."""

    def __init__(self, value: Any) -> None:
        self.symbolics = symbolics_in(value)
        self._value = value
        printed = "".join(f"{PythonPrinter().doprint(each.expression)}, " for each in self.symbolics)
        self._code = compile(f"({printed})", "<sizes>", "eval")

    def numbers(self, sizes: Sizes) -> tuple[Any, ...]:
        return eval(self._code, _NAMES, sizes) if self.symbolics else ()

    def value(self, sizes: Sizes) -> Any:
        if not self.symbolics:
            return self._value
        known = dict(zip(self.symbolics, self.numbers(sizes), strict=True))
        return rewritten(self._value, Symbolic, known.__getitem__)


_NAMES = {"math": math, "torch": torch}


class _Blank(NamedTuple):
    """In a template: the number at this position among those of a piece's formulas."""

    position: int


class _Template(NamedTuple):
    """Steps that equal pieces have in common. Parts lie in its own buffers, which it numbers from 0."""

    inputs: list[Part]  # for their layouts and offsets
    steps: list[Step]
    outputs: list[int]


class _Filled(NamedTuple):
    program: Program
    offsets: list[int]  # of the inputs, in bytes
    layouts: list[Layout]  # of the outputs


_programs: BoundedCache[BoundedCache[_Filled]] = BoundedCache(4096)  # by template, and then by its numbers


class FusedPiece:
    def __init__(self, steps: list[Step], live: Collection[int]) -> None:
        """`live` has the buffers that are needed afterwards."""
        own = {part.buffer: part for step in steps for part in step.new}
        numbered = {buffer: number for number, buffer in enumerate(own)}
        inputs = dict.fromkeys(part for step in steps for part in step.operands if part.buffer not in own)
        positions = {part: position for position, part in enumerate(inputs)}
        self._inputs = [part.buffer for part in inputs]
        self._outputs = [buffer for buffer in own if buffer in live]

        def local(part: Part) -> Part | Operand:
            return (
                part._replace(buffer=numbered[part.buffer])
                if part.buffer in own
                else Operand(positions[part])
            )

        template = _Template(
            [part._replace(buffer=0) for part in inputs],
            rewritten(steps, Part, local),
            [numbered[buffer] for buffer in self._outputs],
        )
        self._formulas = Formulas(template)
        blanks = {each: _Blank(position) for position, each in enumerate(self._formulas.symbolics)}
        key = repr(rewritten(template, Symbolic, blanks.__getitem__)), torch.get_default_dtype()
        self._filled = _programs.get(key) or _programs.setdefault(key, BoundedCache(_MOST_PROGRAMS))

    def run(self, buffers: Buffers, sizes: Sizes) -> None:
        numbers = self._formulas.numbers(sizes)
        filled = self._filled.get(numbers) or self._filled.put(numbers, _fill(self._formulas.value(sizes)))
        program, offsets, layouts = filled
        addresses = []
        for buffer, (dtype, shape, strides) in zip(self._outputs, layouts, strict=True):
            buffers[buffer] = new = _empty_strided(shape, strides, dtype=dtype, device=program.device)
            addresses.append(new.data_ptr())
        pairs = zip(self._inputs, offsets, strict=True)
        program.run([buffers[buffer].data_ptr() + offset for buffer, offset in pairs], addresses)


def _fill(template: _Template) -> _Filled:
    inputs, steps, outputs = template
    own = {part.buffer: part.layout for step in steps for part in step.new}
    program = Program(
        functools.partial(_traced, template), [part.layout for part in inputs], steps[0].ordinal
    )
    offsets = [part.offset * part.layout.dtype.itemsize for part in inputs]
    return _Filled(program, offsets, [own[buffer] for buffer in outputs])


def _traced(template: _Template, draws: Draws, *inputs: Tracer) -> list[Tracer]:
    buffers: dict[int, Tracer] = {}

    def tracer_of(value: Part | Operand) -> Tracer:
        if isinstance(value, Operand):
            return inputs[value.position]
        return strided(buffers[value.buffer], value.layout, value.offset)

    for step in template.steps:
        args, keywords = table.with_varying(step.op, step.args, step.keywords, lift)
        args, keywords = mapped(tracer_of, (args, keywords), Part | Operand)
        layouts = mapped(lambda part: part.layout, step.results, Part)
        made = table.performed(step.op, args, keywords, layouts, draws)
        for part, value in zip(leaves(step.results), leaves(made), strict=False):
            if isinstance(part, Part):
                buffers[part.buffer] = in_memory_order(value, part.layout)
    return [buffers[buffer] for buffer in template.outputs]


class EagerPiece:
    """One step, which runs as it would outside a graph."""

    def __init__(self, step: Step) -> None:
        self._formulas, op = Formulas(step), step.op
        self._call: Callable[[Any, Any], Any] = (
            routing.known_handler(op) if isinstance(op, OpOverload) else lambda args, _: op(*args)
        )
        self._steps: BoundedCache[Step] = BoundedCache(_MOST_PROGRAMS)

    def run(self, buffers: Buffers, sizes: Sizes) -> None:
        numbers = self._formulas.numbers(sizes)
        step = self._steps.get(numbers) or self._steps.put(numbers, self._formulas.value(sizes))
        made = self._call(*mapped(functools.partial(tensor_at, buffers), (step.args, step.keywords), Part))
        for part, tensor in zip(leaves(step.results), leaves(made), strict=False):
            if isinstance(part, Part):
                buffers[part.buffer] = laid_out(tensor, part.layout)


def laid_out(tensor: Tensor, layout: Layout) -> Tensor:
    """The tensor, or else a copy with these strides."""
    if tensor.stride() == layout.strides and not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    return routing.known_handler(table.aten.copy_.default)((layout.empty(tensor.device), tensor), {})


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
            piece = FusedPiece(group, live) if group[0].fusable else EagerPiece(group[0])
            used = {part.buffer for step in group for part in (*step.operands, *step.new)}
            self.pieces.insert(0, (piece, list(used - live)))
            live |= used

    def run(self, buffers: Buffers, sizes: Sizes) -> None:
        for piece, dead in self.pieces:
            piece.run(buffers, sizes)
            for buffer in dead:
                buffers.pop(buffer, None)

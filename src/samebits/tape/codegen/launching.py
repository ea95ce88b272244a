"""Turn a schedule's items into the launches of a routine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from samebits.backends import script
from samebits.backends.capabilities import SIMD_WORKERS
from samebits.backends.protocol import Device, Geometry, Origin
from samebits.ir.effects import fault_sites
from samebits.ir.nodes import Program
from samebits.ir.types import BOOL, COMPLEX_OF, I32, I64, Type
from samebits.ops.calls import Call, FusedArray
from samebits.ops.fold import folding
from samebits.ops.fold.lines import Lines, lies_side_by_side
from samebits.precedents import current
from samebits.runtime import views
from samebits.runtime.geometry import DEFAULT_GROUP_SIZES
from samebits.runtime.launch import Launch
from samebits.runtime.replay.relocation import GivenScalar
from samebits.runtime.views import View, view_in
from samebits.tape.buffers.bindings import Arguments, Binding, bind, blanks_of
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.buffers.schedule import (
    Choice,
    FusedEnd,
    FusedKernel,
    FusedReduction,
    Item,
    Repetition,
    UnfusedKernels,
    leaves_of,
)
from samebits.tape.codegen import emission
from samebits.tape.codegen.rows import kernel as rows
from samebits.tape.codegen.unfused import SharedScratch, lower, lower_fused
from samebits.tape.ir.integers import range_of
from samebits.tape.ir.nodes import Check, Loop, Nest, Node, PrimitiveCall, While, within
from samebits.tape.ir.primitive import Form
from samebits.tape.nests.kernel import kernel_of

_FOLDS = {"add": "sum", "mul": "prod"}

_Fused = FusedKernel | FusedReduction | FusedEnd


class Launcher:
    """`rows` has a one-dimensional view of each allocation."""

    def __init__(
        self,
        device: Device,
        items: Sequence[Item],
        rows: Mapping[Allocation, View],
        checks: Sequence[Check],
        origin: Origin,
    ) -> None:
        self._device, self._rows, self._origin = device, rows, origin
        self.scratch = SharedScratch(device)
        self.launches: list[Launch] = []
        self.counts: dict[int, int] = {}  # of each item's launches, by its identity
        self._faults, self._may_have_faulted = [check.fault for check in checks], False
        self._filled: dict[int, tuple[tuple[Binding, ...], list[Any]]] = {}  # by each item's identity
        self._code: dict[tuple[int, type], Any] = {}  # a program or a function, by its template's identity
        for sharing, bindings, columns in bound_templates(items, device):
            numbers = [_scalars(*column) for column in columns]
            for position, item in enumerate(sharing):
                scalars = [
                    *map(GivenScalar, item.instance.parameters),
                    *(column[position] for column in numbers),
                ]
                self._filled[id(item)] = bindings, scalars

    def body(self, items: Sequence[Item]) -> list[Any]:
        body: list[Any] = []
        for item in items:
            if isinstance(item, Choice):
                body.append(
                    script.Branch(self._flag(item.flag), self.body(item.then), self.body(item.otherwise))
                )
            elif isinstance(item, Repetition):
                turns, inner = item.turns, self.body(item.body)
                body.append(
                    script.Repeat(turns, inner)
                    if isinstance(turns, int)
                    else script.RepeatWhile(self._flag(turns), inner)
                )
            else:
                launches = self._launches(item)
                self.counts[id(item)] = len(launches)
                # After a fault a loop might never end. Devices look for one before each turn of theirs.
                body += [script.Repeat(1, launches)] if self._may_have_faulted and _loops(item) else launches
                self.launches += launches
                self._may_have_faulted |= any(_may_fault(launch.program) for launch in launches)
        return body

    def _view(self, place: Place) -> View:
        row = self._rows[place.allocation]
        strides = None if place.is_contiguous else tuple(stride * row.itemsize for stride in place.strides)
        return view_in(row, place.offset * row.itemsize, place.shape, strides, row.dtype)

    def _flag(self, place: Place) -> View:
        return self._rows[place.allocation][place.offset : place.offset + 1]

    def _launches(self, item: FusedKernel | FusedReduction | UnfusedKernels) -> list[Launch]:
        if isinstance(item, UnfusedKernels) and isinstance(item.node, Nest):
            return self._nest(item.node, item.operands, item.results)
        if isinstance(item, UnfusedKernels) and item.ends:
            return self._primitive(item)
        if isinstance(item, UnfusedKernels):
            results = list(map(self._view, item.results))
            changed = dict(zip(item.node.overwrites, results, strict=False))
            operands = [
                changed[k] if k in changed else self._view(place) for k, place in enumerate(item.operands)
            ]
            own = [self._rows[place.allocation] for place in (*item.operands, *item.results)]
            return self.scratch.launches(lambda: lower(item.node, operands, results, self._device), own)
        if isinstance(item, FusedReduction):
            return self._reduction(item)
        instance, code, arguments = item.instance, self._code_of(item), self._arguments(item)
        if instance.template.row_layout:
            geometry, forms = rows.launch_of(code, instance, self._device.capabilities)
            scratch = [views.allocate(self._device, shape, type_.dtype) for type_, shape in forms]
            launch = Launch(code, (*arguments, *scratch), geometry, self._device, self._origin)
            return self.scratch.moved([launch], [self._rows[each] for each in instance.allocations])
        threads = (
            instance.extents
            if len(instance.extents) <= 3
            else (prod(instance.extents[:-2]), *instance.extents[-2:])
        )
        threads = (1,) if instance.template.is_serial or not threads else threads
        geometry = Geometry(threads, code.group_size or DEFAULT_GROUP_SIZES[code.rank])
        return [Launch(code, tuple(arguments), geometry, self._device, self._origin)]

    def _code_of(self, item: _Fused) -> Any:
        template, bindings = item.instance.template, self._filled[id(item)][0]
        if (key := (id(template), type(item))) not in self._code:
            if template.row_layout:
                self._code[key] = rows.program_of(template, bindings)
            elif isinstance(item, FusedKernel):
                self._code[key] = emission.program_of(template, bindings, self._faults)
            else:
                self._code[key] = emission.function_of(template, bindings)
        return self._code[key]

    def _arguments(self, item: _Fused) -> list[Any]:
        return [*(self._rows[each] for each in item.instance.allocations), *self._filled[id(item)][1]]

    def _samples(self, item: _Fused) -> list[Any]:
        """Arguments for a launch that is only captured, with zeros for the scalars that a run is given."""
        samples, first, types = (
            self._arguments(item),
            len(item.instance.allocations),
            item.instance.template.parameters,
        )
        samples[first : first + len(types)] = [type_.dtype.type(0) for type_ in types]
        return samples

    def _unsampled(self, launch: Launch, item: _Fused, start: int) -> Launch:
        given, own = launch.arguments, self._arguments(item)
        return launch._replace(arguments=(*given[:start], *own, *given[start + len(own) :]))

    def _nest(self, nest: Nest, operands: Sequence[Place], results: Sequence[Place]) -> list[Launch]:
        kernel = kernel_of(nest, operands, results, self._device.capabilities, emission.report)
        rows = [self._rows[allocation] for allocation in kernel.allocations]
        scratch = [views.allocate(self._device, shape, type_.dtype) for type_, shape in kernel.scratch]
        sizes = [_scalars(*column)[0] for column in kernel.sizes]
        given = *rows, *scratch, *map(GivenScalar, nest.parameters.values()), *sizes
        return self.scratch.moved(
            [Launch(kernel.program, given, kernel.geometry, self._device, self._origin)], rows
        )

    def _primitive(self, item: UnfusedKernels) -> list[Launch]:
        node, ends = item.node, item.ends
        assert isinstance(node, PrimitiveCall)
        own = [self._rows[place.allocation] for place in (*item.operands, *item.results)]
        own += [self._rows[allocation] for end in ends for allocation in end.instance.allocations]
        marks = {id(end): own[0][:1] for end in ends}  # each shows where its end's arguments are in a launch

        def fused(end: FusedEnd, form: Form) -> FusedArray:
            is_complex = prod(end.instance.extents) < prod(form.shape)
            type_, shape = (COMPLEX_OF[form.type], form.shape[:-1]) if is_complex else form
            operands = marks[id(end)], *self._samples(end)
            return FusedArray(self._code_of(end), operands, shape, type_.dtype, end.instance.steps)

        stored, pairs = map(self._view, item.operands), zip(item.readers, node.operands, strict=True)
        operands = [fused(reader, operand.form) if reader else next(stored) for reader, operand in pairs]
        results = (
            [fused(item.writer, node.results[0])] if item.writer else list(map(self._view, item.results))
        )
        launches = self.scratch.launches(lambda: lower_fused(node, operands, results, self._device), own)
        for end in ends:
            starts = [
                (number, position + 1)
                for number, launch in enumerate(launches)
                for position, argument in enumerate(launch.arguments)
                if argument is marks[id(end)]
            ]
            assert starts, node.primitive
            for number, start in starts:
                launches[number] = self._unsampled(launches[number], end, start)
        return launches

    def _reduction(self, item: FusedReduction) -> list[Launch]:
        instance, node, call = item.instance, item.node, Call("sum", self._device)
        target, count = self._view(item.target), len(item.target.shape)
        kept, folded = instance.extents[:count], instance.extents[count:]
        side_by_side = count > 0 and lies_side_by_side(
            call.execution, kept[-1], prod(folded), instance.steps[count - 1], instance.steps[-1]
        )
        lines = Lines(tuple(range(len(instance.extents))), kept, folded, prod(folded), side_by_side)
        # The first operand gives the shape, and by its type how wide the terms are. It is never read.
        widest = max([node.type, *instance.template.allocations], key=lambda type_: type_.size)
        shaper = view_in(target, 0, instance.extents, (0,) * len(instance.extents), widest.dtype)
        samples = self._samples(item)
        fold = folding.fold_into(_FOLDS.get(node.op, node.op), node.type.dtype, self._code_of(item))
        own = [self._rows[each] for each in (item.target.allocation, *instance.allocations)]
        launches = self.scratch.launches(
            lambda: folding.reduce_lines(call, fold, (shaper, *samples), target[..., None], lines), own
        )
        return [self._unsampled(launches[0], item, 1), *launches[1:]]


def bound_templates(
    items: Sequence[Item], device: Device
) -> list[tuple[list[_Fused], tuple[Binding, ...], Arguments]]:
    """The items of each template, with its bindings and its arguments."""
    alike: dict[tuple[int, type], list[_Fused]] = defaultdict(list)
    for leaf in leaves_of(items):
        for fused in leaf.ends if isinstance(leaf, UnfusedKernels) else (leaf,):
            alike[id(fused.instance.template), type(fused)].append(fused)
    return [(sharing, *_bindings_of(sharing, device)) for sharing in alike.values()]


def _bindings_of(items: Sequence[_Fused], device: Device) -> tuple[tuple[Binding, ...], Arguments]:
    """For items of one template. The one with the most work decides what is worth compiling in."""
    item = max(items, key=lambda each: prod(each.instance.extents))
    instance, axes = item.instance, range(item.instance.template.rank)
    made: Sequence[Node] = [item.node] if isinstance(item, FusedReduction) else item.made
    lane_axis = len(axes) - 1
    if not isinstance(item, FusedKernel):
        lane_axis = min(axes, key=lambda axis: abs(instance.steps[axis]) or I64.highest, default=-1)
    blanks = blanks_of(instance, lane_axis, is_simd=device.capabilities.execution is SIMD_WORKERS)
    columns = list(zip(*(each.instance.numbers for each in items), strict=True))
    site = type(item).__name__ if current() else made[0].span if made else None
    return bind((site, instance.template), blanks, columns)


@lru_cache(maxsize=1024)
def _may_fault(program: Program) -> bool:
    return bool(fault_sites(program.body))


def _loops(item: Item) -> bool:
    """Whether it has a loop that the data ends."""
    made = item.made if isinstance(item, FusedKernel) else ()
    if isinstance(item, UnfusedKernels) and isinstance(item.node, Nest):
        made = item.node.work.nodes
    loops = (each for node in made for each in within(node) if isinstance(each, Loop | While))
    return any(isinstance(loop, While) or range_of(loop.operands[0])[1] > I32.highest for loop in loops)


def _scalars(type_: Type, numbers: Sequence[int]) -> list[Any]:
    if type_ is I64 or type_ is BOOL:
        return list(numbers if type_ is I64 else map(bool, numbers))
    return list(np.array(numbers, type_.unsigned.dtype).view(type_.dtype))

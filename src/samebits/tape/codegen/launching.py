"""Turn a schedule's items into the launches of a routine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from samebits.backends import script
from samebits.backends.capabilities import SIMD_WORKERS
from samebits.backends.protocol import Device, Geometry, Origin
from samebits.ir.effects import fault_sites
from samebits.ir.types import BOOL, I32, I64, Type
from samebits.ops.calls import Call
from samebits.ops.fold import folding
from samebits.ops.fold.lines import Lines, lies_side_by_side
from samebits.runtime import views
from samebits.runtime.geometry import DEFAULT_GROUP_SIZES
from samebits.runtime.launch import Launch
from samebits.runtime.replay.relocation import GivenScalar
from samebits.runtime.views import View, view_in
from samebits.tape.buffers.bindings import Arguments, Binding, bind, blanks_of
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.buffers.schedule import (
    Choice,
    FusedKernel,
    FusedReduction,
    Item,
    Repetition,
    UnfusedKernels,
    leaves_of,
)
from samebits.tape.codegen import emission
from samebits.tape.codegen.unfused import SharedScratch, lower
from samebits.tape.ir.integers import range_of
from samebits.tape.ir.nodes import Check, Loop, Nest, While, within
from samebits.tape.nests.kernel import kernel_of

_FOLDS = {"add": "sum", "mul": "prod"}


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
        self._code: dict[tuple[int, type], Any] = {}  # a program or a reader, by its template's identity
        alike: dict[tuple[int, type], list[FusedKernel | FusedReduction]] = defaultdict(list)
        for item in leaves_of(items):
            if not isinstance(item, UnfusedKernels):
                alike[id(item.instance.template), type(item)].append(item)
        for sharing in alike.values():
            bindings, columns = _bindings_of(sharing, device)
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
                self._may_have_faulted |= any(fault_sites(launch.program.body) for launch in launches)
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
        if isinstance(item, UnfusedKernels):
            results = list(map(self._view, item.results))
            changed = dict(zip(item.node.overwrites, results, strict=False))
            operands = [
                changed[k] if k in changed else self._view(place) for k, place in enumerate(item.operands)
            ]
            own = [self._rows[place.allocation] for place in (*item.operands, *item.results)]
            return self.scratch.launches(lambda: lower(item.node, operands, results, self._device), own)
        instance, (bindings, scalars) = item.instance, self._filled[id(item)]
        if (key := (id(instance.template), type(item))) not in self._code:
            self._code[key] = (
                emission.program_of(instance.template, bindings, self._faults)
                if isinstance(item, FusedKernel)
                else emission.reader_of(instance.template, bindings)
            )
        code, arguments = (
            self._code[key],
            [*(self._rows[allocation] for allocation in instance.allocations), *scalars],
        )
        if isinstance(item, FusedReduction):
            return self._reduction(item, code, arguments)
        threads = (
            instance.extents
            if len(instance.extents) <= 3
            else (prod(instance.extents[:-2]), *instance.extents[-2:])
        )
        threads = (1,) if instance.template.is_serial or not threads else threads
        geometry = Geometry(threads, code.group_size or DEFAULT_GROUP_SIZES[code.rank])
        return [Launch(code, tuple(arguments), geometry, self._device, self._origin)]

    def _nest(self, nest: Nest, operands: Sequence[Place], results: Sequence[Place]) -> list[Launch]:
        kernel = kernel_of(nest, operands, results, self._device.capabilities, emission.report)
        rows = [self._rows[allocation] for allocation in kernel.allocations]
        scratch = [views.allocate(self._device, shape, type_.dtype) for type_, shape in kernel.scratch]
        sizes = [_scalars(*column)[0] for column in kernel.sizes]
        given = *rows, *scratch, *map(GivenScalar, nest.parameters.values()), *sizes
        return self.scratch.moved(
            [Launch(kernel.program, given, kernel.geometry, self._device, self._origin)], rows
        )

    def _reduction(self, item: FusedReduction, reader: Any, arguments: list[Any]) -> list[Launch]:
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
        samples, first = list(arguments), len(instance.allocations)
        samples[first : first + len(instance.parameters)] = [
            type_.dtype.type(0) for type_ in instance.template.parameters
        ]
        fold = folding.fold_into(_FOLDS.get(node.op, node.op), node.type.dtype, reader)
        own = [self._rows[item.target.allocation], *arguments[:first]]
        launches = self.scratch.launches(
            lambda: folding.reduce_lines(call, fold, (shaper, *samples), target[..., None], lines), own
        )
        given = launches[0].arguments
        return [
            launches[0]._replace(arguments=(given[0], *arguments, *given[1 + len(arguments) :])),
            *launches[1:],
        ]


def _bindings_of(
    items: Sequence[FusedKernel | FusedReduction], device: Device
) -> tuple[tuple[Binding, ...], Arguments]:
    """For items of one template. The one with the most work decides what is worth compiling in."""
    item = max(items, key=lambda each: prod(each.instance.extents))
    instance, axes = item.instance, range(item.instance.template.rank)
    if isinstance(item, FusedKernel):
        made, lane_axis = item.made, len(axes) - 1
    else:
        made, lane_axis = (
            [item.node],
            min(axes, key=lambda axis: abs(instance.steps[axis]) or I64.highest, default=-1),
        )
    blanks = blanks_of(instance, lane_axis, is_simd=device.capabilities.execution is SIMD_WORKERS)
    columns = list(zip(*(each.instance.numbers for each in items), strict=True))
    return bind((made[0].span if made else None, instance.template), blanks, columns)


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

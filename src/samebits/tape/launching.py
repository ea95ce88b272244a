"""Turn a schedule's items into the launches of a routine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from samebits.backends.protocol import Device, Geometry, Origin
from samebits.ir.types import BOOL, I64, Type
from samebits.ops import folding
from samebits.ops.calls import Call
from samebits.ops.lines import Lines, lies_side_by_side
from samebits.plans import routine
from samebits.runtime.geometry import DEFAULT_GROUP_SIZES
from samebits.runtime.launch import Launch
from samebits.runtime.views import View
from samebits.tape import emission
from samebits.tape.memory import Place, Storage
from samebits.tape.nodes import Check
from samebits.tape.opaque import Capture, lower, view_in
from samebits.tape.recipes import Filling, fillings_of
from samebits.tape.schedule import Choice, Item, Kernel, Opaque, Reduction, Repetition, leaves_of
from samebits.tape.serial import Serial, is_serial

_FOLDS = {"add": "sum", "mul": "prod"}


class Launcher:
    """`rows` has a one-dimensional view of each storage."""

    def __init__(
        self,
        device: Device,
        items: Sequence[Item],
        rows: Mapping[Storage, View],
        checks: Sequence[Check],
        origin: Origin,
        *,
        fused: bool,
    ) -> None:
        self._device, self._rows, self._origin, self._fused = device, rows, origin, fused
        self.capture = Capture(device)
        self.launches: list[Launch] = []
        self.counts: dict[int, int] = {}  # of each item's launches, by its identity
        self._checks = checks
        self._filled: dict[int, tuple[tuple[Filling, ...], list[Any]]] = {}  # by each item's identity
        self._code: dict[tuple[int, type], Any] = {}  # a program or a reader, by its recipe's identity
        alike: dict[tuple[int, type], list[Kernel | Reduction]] = defaultdict(list)
        for item in leaves_of(items):
            if not isinstance(item, Opaque):
                alike[id(item.use.recipe), type(item)].append(item)
        for sharing in alike.values():
            fillings, columns = fillings_of(sharing[0].use.recipe, [item.use for item in sharing])
            numbers = [_scalars(*column) for column in columns]
            for position, item in enumerate(sharing):
                scalars = [
                    *map(routine.Scalar, item.use.parameters),
                    *(column[position] for column in numbers),
                ]
                self._filled[id(item)] = fillings, scalars

    def body(self, items: Sequence[Item]) -> list[Any]:
        body: list[Any] = []
        for item in items:
            if isinstance(item, Choice):
                body.append(
                    routine.Branch(self._flag(item.flag), self.body(item.then), self.body(item.otherwise))
                )
            elif isinstance(item, Repetition) and not (self._fused and is_serial(item)):
                turns, inner = item.turns, self.body(item.body)
                body.append(
                    routine.Repeat(turns, inner)
                    if isinstance(turns, int)
                    else routine.While(self._flag(turns), inner)
                )
            else:
                launches = self._launches(item)
                self.counts[id(item)] = len(launches)
                self.launches += launches
                body += launches
        return body

    def _view(self, place: Place) -> View:
        row = self._rows[place.storage]
        strides = None if place.is_contiguous else tuple(stride * row.itemsize for stride in place.strides)
        return view_in(row, place.offset * row.itemsize, place.shape, strides, row.dtype)

    def _flag(self, place: Place) -> View:
        return self._rows[place.storage][place.offset : place.offset + 1]

    def _launches(self, item: Kernel | Reduction | Opaque | Repetition) -> list[Launch]:
        if isinstance(item, Repetition):
            serial = Serial(item, lambda kernel: self._filled[id(kernel)], self._checks)
            given = *(self._rows[storage] for storage in serial.storages), *serial.scalars
            return [Launch(serial.program, given, Geometry((1,), (1,)), self._device, self._origin)]
        if isinstance(item, Opaque):
            results = list(map(self._view, item.results))
            changed = dict(zip(item.node.overwrites, results, strict=False))
            operands = [
                changed[k] if k in changed else self._view(place) for k, place in enumerate(item.operands)
            ]
            own = [self._rows[place.storage] for place in (*item.operands, *item.results)]
            return self.capture.launches(lambda: lower(item.node, operands, results, self._device), own)
        use, (fillings, scalars) = item.use, self._filled[id(item)]
        if (key := (id(use.recipe), type(item))) not in self._code:
            self._code[key] = (
                emission.program_of(use.recipe, fillings, self._checks)
                if isinstance(item, Kernel)
                else emission.reader_of(use.recipe, fillings)
            )
        code, arguments = self._code[key], [*(self._rows[storage] for storage in use.storages), *scalars]
        if isinstance(item, Reduction):
            return self._reduction(item, code, arguments)
        threads = use.extents if len(use.extents) <= 3 else (prod(use.extents[:-2]), *use.extents[-2:])
        threads = (1,) if use.recipe.is_serial or not threads else threads
        geometry = Geometry(threads, code.group_size or DEFAULT_GROUP_SIZES[code.rank])
        return [Launch(code, tuple(arguments), geometry, self._device, self._origin)]

    def _reduction(self, item: Reduction, reader: Any, arguments: list[Any]) -> list[Launch]:
        use, node, call = item.use, item.node, Call("sum", self._device)
        target, count = self._view(item.target), len(item.target.shape)
        kept, folded = use.extents[:count], use.extents[count:]
        side_by_side = count > 0 and lies_side_by_side(
            call.family, kept[-1], prod(folded), use.steps[count - 1], use.steps[-1]
        )
        lines = Lines(tuple(range(len(use.extents))), kept, folded, prod(folded), side_by_side)
        # The first operand gives the shape, and by its type how wide the terms are. It is never read.
        widest = max([node.type, *use.recipe.storages], key=lambda type_: type_.size)
        shaper = view_in(target, 0, use.extents, (0,) * len(use.extents), widest.dtype)
        samples, first = list(arguments), len(use.storages)
        samples[first : first + len(use.parameters)] = [
            type_.dtype.type(0) for type_ in use.recipe.parameters
        ]
        fold = folding.fold_into(_FOLDS.get(node.op, node.op), node.type.dtype, reader)
        own = [self._rows[item.target.storage], *arguments[:first]]
        launches = self.capture.launches(
            lambda: folding.reduce_lines(call, fold, (shaper, *samples), target[..., None], lines), own
        )
        given = launches[0].arguments
        return [
            launches[0]._replace(arguments=(given[0], *arguments, *given[1 + len(arguments) :])),
            *launches[1:],
        ]


def _scalars(type_: Type, numbers: Sequence[int]) -> list[Any]:
    if type_ is I64 or type_ is BOOL:
        return list(numbers if type_ is I64 else map(bool, numbers))
    return list(np.array(numbers, type_.unsigned.dtype).view(type_.dtype))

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
from samebits.tape.opaque import Capture, view_in
from samebits.tape.recipes import fillings_of
from samebits.tape.schedule import Choice, Item, Kernel, Opaque, Reduction, Repetition, leaves_of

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
    ) -> None:
        self._device, self._rows, self._origin = device, rows, origin
        self.capture = Capture(device)
        self.launches: list[Launch] = []
        self.counts: dict[int, int] = {}  # of each item's launches, by its identity
        self._filled: dict[int, tuple[Any, list[Any]]] = {}  # each item's program or reader, and its numbers
        alike: dict[tuple[int, type], list[Kernel | Reduction]] = defaultdict(list)
        for item in leaves_of(items):
            if not isinstance(item, Opaque):
                alike[id(item.use.recipe), type(item)].append(item)
        for (_, kind), sharing in alike.items():
            recipe = sharing[0].use.recipe
            fillings, columns = fillings_of(recipe, [item.use for item in sharing])
            code = (
                emission.program_of(recipe, fillings, checks)
                if kind is Kernel
                else emission.reader_of(recipe, fillings)
            )
            numbers = [_scalars(*column) for column in columns]
            for position, item in enumerate(sharing):
                self._filled[id(item)] = code, [column[position] for column in numbers]

    def body(self, items: Sequence[Item]) -> list[Any]:
        body: list[Any] = []
        for item in items:
            if isinstance(item, Choice):
                body.append(
                    routine.Branch(self._flag(item.flag), self.body(item.then), self.body(item.otherwise))
                )
            elif isinstance(item, Repetition):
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

    def _launches(self, item: Kernel | Reduction | Opaque) -> list[Launch]:
        if isinstance(item, Opaque):
            results = list(map(self._view, item.results))
            changed = dict(zip(item.node.overwrites, results, strict=False))
            operands = [
                changed[k] if k in changed else self._view(place) for k, place in enumerate(item.operands)
            ]
            own = [self._rows[place.storage] for place in (*item.operands, *item.results)]
            return self.capture.launches(lambda: item.node.function(self._device, operands, results), own)
        use, (code, numbers) = item.use, self._filled[id(item)]
        rows = [self._rows[storage] for storage in use.storages]
        arguments = [*rows, *map(routine.Scalar, use.parameters), *numbers]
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

"""Make one parameter of those that are views of one array, so that a buffer's accesses are all that touch it.

launch(u[1:], u[:-1]): a[i] = b[i]      =>      launch(u): u[i + 1] = u[i]
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Const, Program, Statement, Value
from samebits.ir.types import BOOL, I64
from samebits.passes.core.rewriter import Rewriter
from samebits.tape.derivatives.kernels.preparing import rewritten
from samebits.tape.derivatives.refusals import no_derivative
from samebits.tape.ir.nodes import Argument, BoundKernel, Part, Shape
from samebits.tape.ir.primitive import Form


class _Placement(NamedTuple):
    """Where a part lies in the real elements of its array."""

    shape: Shape
    start: Shape
    steps: tuple[tuple[int, int], ...]  # for each of its axes, one of the array's and the step along that


class Merged(NamedTuple):
    launch: BoundKernel
    shapes: dict[int, Shape]  # in which it takes these operands. A complex one's parts are elements


def merged(launch: BoundKernel, operands: Sequence[Form]) -> Merged:
    pairs = list(zip(launch.program.parameters, launch.arguments, strict=True))
    parts: dict[int, dict[Buffer, Part]] = {}
    for parameter, argument in pairs:
        if isinstance(argument, Argument) and argument.part and isinstance(parameter, Buffer):
            if argument.part.type.part is not operands[argument.operand].type.part:
                raise no_derivative("looking at the bits of an array", launch.program.span)
            parts.setdefault(argument.operand, {})[parameter] = argument.part
    if not parts:
        return Merged(launch, {})
    shapes, groups = {}, []
    for at, group in parts.items():
        whole = (*operands[at].shape, *[2] * operands[at].type.is_complex)
        shapes[at] = whole if all(_placed(part, whole) for part in group.values()) else (prod(whole),)
        groups.append(tuple((buffer, _placed(part, shapes[at])) for buffer, part in group.items()))
    arguments = [given for parameter, given in pairs if not any(parameter in each for each in parts.values())]
    program = _on_wholes(launch.program, tuple(groups))
    return Merged(launch._replace(program=program, arguments=(*arguments, *map(Argument, parts))), shapes)


def _placed(part: Part, whole: Shape) -> _Placement | None:
    """None if some axis of the part runs across several of the array's."""
    size, last = part.type.part.size, [2] * part.type.is_complex
    shape, strides = (*part.shape, *last), (*(stride // size for stride in part.strides), *[1] * len(last))
    start = (
        tuple(map(int, np.unravel_index(part.offset // size, whole))) if prod(shape) else (0,) * len(whole)
    )
    units = [prod(whole[axis + 1 :]) or 1 for axis in range(len(whole))]
    reach, steps = [[first, first] for first in start], []
    for extent, stride in zip(shape, strides, strict=True):
        if not whole:
            return None
        axis = next(axis for axis, unit in enumerate(units) if stride % unit == 0)
        steps.append((axis, stride // units[axis]))
        reach[axis][stride > 0] += steps[-1][1] * max(extent - 1, 0)
    fits = all(low >= 0 and high < extent for (low, high), extent in zip(reach, whole, strict=True))
    return _Placement(shape, start, tuple(steps)) if fits or len(whole) == 1 else None


@functools.lru_cache(maxsize=256)
def _on_wholes(program: Program, groups: tuple[tuple[tuple[Buffer, _Placement], ...], ...]) -> Program:
    """The arrays become the last parameters."""
    places: dict[Buffer, tuple[Buffer, _Placement]] = {}
    for group in groups:
        first, placement = group[0]
        whole = Buffer(first.name, first.type, (None,) * len(placement.start), span=first.span)
        places.update((buffer, (whole, placement)) for buffer, placement in group)

    class Redirector(Rewriter):
        def statement(self, statement: Statement) -> None:
            if isinstance(statement, nodes.Extent) and statement.buffer in places:
                self.bound[statement.result] = Const(I64, places[statement.buffer][1].shape[statement.axis])
            elif isinstance(statement, nodes.Access) and statement.buffer in places:
                whole, placement = places[statement.buffer]
                self.copy(replace(statement, buffer=whole, index=self._index(statement, placement)))
            else:
                self.copy(statement)

        def _index(self, access: nodes.Access, placement: _Placement) -> tuple[Value, ...]:
            b = self.b
            inside: Value = Const(BOOL, 1)
            index: list[Value] = [Const(I64, first) for first in placement.start]
            for at, (axis, step), extent in zip(
                self.values(access.index), placement.steps, placement.shape, strict=True
            ):
                index[axis] = b.op("add", b.op("mul", at, step), index[axis])
                inside = b.op("and", inside, b.op("and", b.op("le", 0, at), b.op("lt", at, extent)))
            if index and program.bounds == "zero":
                index[0] = b.op("select", inside, index[0], -1)
            return tuple(index)

    kept = (each for each in program.parameters if each not in places)
    return rewritten(program, Redirector(), (*kept, *dict.fromkeys(whole for whole, _ in places.values())))

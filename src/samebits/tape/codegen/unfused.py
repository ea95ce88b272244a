"""Collect the launches of a primitive or of a user's kernel, on the memory that the plan gave it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from samebits.backends.protocol import Device
from samebits.errors import CompileError, LaunchError
from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Const, Program, Value
from samebits.ir.types import I64
from samebits.ops.calls import FusedArray
from samebits.runtime import views
from samebits.runtime.array import Array
from samebits.runtime.launch import Launch, submit
from samebits.runtime.replay.capture import Capture, Unrepeatable, memory_outside
from samebits.runtime.views import View, view_in
from samebits.source import caller_span
from samebits.tape.buffers.memory import ALIGNMENT
from samebits.tape.ir.nodes import Argument, KernelCall, PrimitiveCall, Unfused


def lower(node: Unfused, operands: Sequence[View], results: Sequence[View], device: Device) -> None:
    """Make the node's launches. A result is also passed for the operand that it overwrites."""
    if isinstance(node, KernelCall):
        program, given, _, geometry, origin, kernel = node.launch
        arguments = (_view_for(each, operands) if isinstance(each, Argument) else each for each in given)
        submit(Launch(program, tuple(arguments), geometry, device, origin, kernel))
        return
    assert isinstance(node, PrimitiveCall), node
    sources, targets = ([Array(view, device.name) for view in each] for each in (operands, results))
    try:
        node.primitive.lower(sources, targets, device)
    except LaunchError as error:
        error.where = node.span or error.where
        raise


def lower_fused(
    node: PrimitiveCall,
    operands: Sequence[View | FusedArray],
    results: Sequence[View | FusedArray],
    device: Device,
) -> None:
    sources, targets = (
        [each if isinstance(each, FusedArray) else Array(each, device.name) for each in given]
        for given in (operands, results)
    )
    node.primitive.lower_fused(sources, targets, device)


def _view_for(argument: Argument, operands: Sequence[View]) -> View:
    whole, part = operands[argument.operand], argument.part
    return views.as_parts(view_in(whole, *part[:3], part.type.dtype) if part else whole)


class SharedScratch:
    """Unfused calls run one after another, so the scratch memory of all is moved into one block."""

    def __init__(self, device: Device) -> None:
        self.blocks: list[View] = []
        self._device = device
        self._block = views.allocate(device, (0,), np.dtype(np.uint8))

    def launches(self, function: Callable[[], object], given: Sequence[View]) -> list[Launch]:
        """Capture a call, whose operands and results lie in `given`. The trace has guards of its own."""
        capture = Capture()
        try:
            capture.call(function)
        except Unrepeatable:
            why = "this call reads data to decide what to do, which a traced function cannot"
            raise CompileError(why, caller_span(), "make the call outside the function") from None
        return self.moved(list(map(_loading_scalars, capture.launches)), given)

    def moved(self, launches: list[Launch], given: Sequence[View]) -> list[Launch]:
        """With all that they write outside `given` in the shared block."""
        moves, size = [], 0
        for low, high, is_written in memory_outside(given, launches):
            if is_written:
                moves.append((low, high, size + low % ALIGNMENT - low))
                size += -(-(low % ALIGNMENT + high - low) // ALIGNMENT) * ALIGNMENT
        if size > self._block.size:  # earlier calls keep the old block, so it at least doubles
            self._block = views.allocate(self._device, (max(size, 2 * self._block.size),), self._block.dtype)
            self.blocks.append(self._block)

        def moved(item: Any) -> Any:
            if isinstance(item, np.ndarray) and item.size:
                address = views.address_of(item)
                for low, high, shift in moves:
                    if low <= address < high:
                        return view_in(self._block, address + shift, item.shape, item.strides, item.dtype)
            return item

        if not moves:
            return launches
        return [launch._replace(arguments=tuple(map(moved, launch.arguments))) for launch in launches]


def _loading_scalars(launch: Launch) -> Launch:
    """A launch that is given a view for a scalar becomes one that loads it."""
    pairs = enumerate(zip(launch.program.parameters, launch.arguments, strict=True))
    stored = tuple(
        k for k, (wanted, given) in pairs if isinstance(wanted, Value) and isinstance(given, np.ndarray)
    )
    if not stored:
        return launch
    arguments = tuple(given[None] if k in stored else given for k, given in enumerate(launch.arguments))
    return launch._replace(program=_loading(launch.program, stored), arguments=arguments, kernel=None)


@functools.lru_cache(maxsize=256)
def _loading(program: Program, stored: tuple[int, ...]) -> Program:
    parameters, loads = list(program.parameters), list[nodes.Statement]()
    for position in stored:
        value = program.parameters[position]
        assert isinstance(value, Value)
        parameters[position] = buffer = Buffer(value.name, value.type, (None,), span=program.span)
        loads.append(nodes.Load(buffer, (Const(I64, 0),), value, span=program.span))
    return replace(program, parameters=tuple(parameters), body=[*loads, *program.body])

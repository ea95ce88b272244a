"""The reference as a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samebits.backends.capabilities import SIMT_GROUPS, TYPICAL
from samebits.backends.faults import fault_error
from samebits.backends.protocol import Device, Geometry, Layout, Origin, Runner
from samebits.backends.reference.frames import spread
from samebits.backends.reference.interpreter import Interpreter
from samebits.backends.reference.observer import ObservedFault, Observer
from samebits.backends.reference.schedule import FORWARD, ThreadSchedule
from samebits.ir import nodes
from samebits.ir.nodes import Program
from samebits.ir.rounding import Vector, widen
from samebits.ir.types import BF16, F16


class ReferenceDevice(Device):
    """Checks bounds even under `bounds="unchecked"`."""

    name = "reference"
    on_host = True
    # Like a GPU, it is quickest with many threads and short loops. Blocks are far quicker as tiles.
    capabilities = TYPICAL[SIMT_GROUPS]._replace(
        interprets=True, prints=True, tile_types=(F16, BF16), may_stall=True
    )

    def __init__(self, schedule: ThreadSchedule = FORWARD) -> None:
        self.schedule = schedule

    def describe(self) -> str:
        return "NumPy interpreter" if self.schedule == FORWARD else f"NumPy interpreter, {self.schedule}"

    def prepare(self, program: Program, geometry: Geometry, layouts: Sequence[Layout]) -> Runner:
        interpreter = Interpreter(program, geometry, self.schedule)

        def run(values: Sequence[Any], origin: Origin) -> None:
            console = _Console()
            interpreter.run(values, console)
            if fault := console.first_fault:
                raise fault_error(program, layouts, origin, fault.site, fault.thread, fault.element)

        return run


class _Console(Observer):
    """Prints, and remembers the first fault."""

    first_fault: ObservedFault | None = None

    def fault(self, fault: ObservedFault) -> None:
        if self.first_fault is None or fault.rank < self.first_fault.rank:
            self.first_fault = fault

    def print(self, statement: nodes.Print, lanes: Vector, values: Sequence[Vector]) -> None:
        remaining = iter(values)
        columns = []
        for part in statement.parts:
            if isinstance(part, str):
                columns.append([part] * len(lanes))
            else:
                value, spec = part
                numbers = widen(spread(next(remaining), len(lanes)), value.type)
                columns.append([format(number.item(), spec) if spec else str(number) for number in numbers])
        print("".join(text for row in zip(*columns, strict=True) for text in row), end="")

"""Every op of the table at its edge values, for each type."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from samebits.backends.protocol import Geometry
from samebits.ir import op_trials
from samebits.ir.rounding import Vector
from samebits.ir.types import F32, I32, REAL_TYPES
from samebits.runtime import devices
from samebits.runtime.launch import launch_program
from samebits.testing.conform.sections import Case


def trials() -> Iterator[Case]:
    for type_ in REAL_TYPES:
        # Compiling is what costs, so only two types go every way by which operands can reach an op.
        for mode in op_trials.MODES if type_ in (I32, F32) else ("varying",):
            table = op_trials.Trial(type_, mode)
            yield Case(f"{type_}, {mode}", partial(_run, table), table.mismatches)


def _run(table: op_trials.Trial) -> list[Vector]:
    outputs, geometry = table.new_outputs(), Geometry((table.threads,), (op_trials.GROUP_SIZE,))
    launch_program(table.program, [*table.inputs, *outputs], geometry, devices.device())
    return outputs

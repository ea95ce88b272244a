"""The memory in which code from LLVM leaves a launch's first fault.

The record is 64-bit words: the launch's serial number (0 while there is no fault), the complement of the
lowest faulting thread, a lock, the complement of the grid phase, and then, under the lock, the site and its
operands. Launches and phases run in order, so the first of each to claim its word keeps the record.
A graph that copies a step's fault into a record puts the step and the run in place of the lock and the phase.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samebits.backends.faults import fault_error
from samebits.backends.protocol import Geometry, Layout, Origin
from samebits.errors import Error
from samebits.ir import nodes
from samebits.ir.effects import fault_sites

_RECORD = struct.Struct(f"<5q{nodes.MAX_FAULT_OPERANDS}q")
RECORD_BYTES = _RECORD.size
STEP_WORD, RUN_WORD = 2, 3


class RecordedFault(NamedTuple):
    serial: int
    thread: int
    site: int
    operands: tuple[int, ...]
    step: int = 0
    run: int = 0

    def error(
        self, program: nodes.Program, geometry: Geometry, layouts: Sequence[Layout], origin: Origin
    ) -> Error:
        site = fault_sites(program.body)[self.site]
        thread = [int(position) for position in np.unravel_index(self.thread, geometry.threads)]
        count = len(site.index if isinstance(site, nodes.Access) else site.args)
        return fault_error(program, layouts, origin, site, thread, self.operands[:count])


def read_fault(record: bytes) -> RecordedFault | None:
    serial, complement, step, run, site, *operands = _RECORD.unpack_from(record)
    return RecordedFault(serial, ~complement, site, tuple(operands), step, run) if serial else None

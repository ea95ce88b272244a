"""The memory in which compiled code leaves a launch's first fault: how it is written, and how it is read.

The record is 64-bit words: the launch's serial number (0 while there is no fault), the complement of the
lowest faulting thread, a lock, the complement of the grid phase, and then, under the lock, the site and its
operands. Launches and phases run in order, so the first of each to claim its word keeps the record.
A graph that copies a step's fault into a record puts the step and the run in place of the lock and the phase.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from samebits.backends.faults import fault_error
from samebits.backends.protocol import Geometry, Layout, Origin
from samebits.errors import Error
from samebits.ir import nodes
from samebits.ir.effects import fault_sites

if TYPE_CHECKING:
    from samebits.backends.llvm.code import Reg
    from samebits.backends.llvm.machine import Machine

_RECORD = struct.Struct(f"<5q{nodes.MAX_FAULT_OPERANDS}q")
RECORD_BYTES = _RECORD.size
STEP_WORD, RUN_WORD = 2, 3

_REPORTER = """
define internal {convention} void @{symbol}(
    ptr %record, i64 %serial, i64 %site, i64 %turn, i64 %thread{parameters}) cold noinline nounwind {{
  %rank = xor i64 %thread, -1
  %best = getelementptr i64, ptr %record, i64 1
  %lock = getelementptr i64, ptr %record, i64 2
  %known = load atomic i64, ptr %best monotonic, align 8
  %promising = icmp ugt i64 %rank, %known
  br i1 %promising, label %claim, label %done
claim:
  %claimed = cmpxchg ptr %record, i64 0, i64 %serial monotonic monotonic
  %owner = extractvalue {{i64, i1}} %claimed, 0
  %free = extractvalue {{i64, i1}} %claimed, 1
  %own = icmp eq i64 %owner, %serial
  %ours = or i1 %free, %own
  br i1 %ours, label %date, label %done
date:
  %phase.at = getelementptr i64, ptr %record, i64 3
  %phase = xor i64 %turn, -1
  %earliest = atomicrmw umax ptr %phase.at, i64 %phase monotonic
  %late = icmp ugt i64 %earliest, %phase
  br i1 %late, label %done, label %compete
compete:
  %before = atomicrmw umax ptr %best, i64 %rank monotonic
  %lowest = icmp ugt i64 %rank, %before
  br i1 %lowest, label %wait, label %done
wait:
  %latest = load atomic i64, ptr %best monotonic, align 8
  %leading = icmp eq i64 %latest, %rank
  br i1 %leading, label %try, label %done
try:
  %held = atomicrmw xchg ptr %lock, i64 1 monotonic
  %got = icmp eq i64 %held, 0
  br i1 %got, label %locked, label %wait
locked:
  fence seq_cst
  %final = load atomic i64, ptr %best monotonic, align 8
  %still = icmp eq i64 %final, %rank
  br i1 %still, label %write, label %unlock
write:
{stores}
  br label %unlock
unlock:
  fence seq_cst
  store atomic i64 0, ptr %lock monotonic, align 8
  br label %done
done:
  ret void
}}"""


def report_fault(machine: Machine, site: int, args: list[Reg]) -> None:
    index = args[2:]
    symbol = f"fault{len(index)}"
    words = ["%site", *(f"%index{axis}" for axis in range(len(index)))]
    machine.code.declarations[symbol] = _REPORTER.format(
        convention=machine.cold_convention,
        symbol=symbol,
        parameters="".join(f", i64 {word}" for word in words[1:]),
        stores="\n".join(
            f"  {word}.at = getelementptr i64, ptr %record, i64 {position}\n"
            f"  store atomic i64 {word}, ptr {word}.at monotonic, align 8"
            for position, word in enumerate(words, 4)
        ),
    )
    arguments = ", ".join(map(str, [*machine.fault_record(), f"i64 {site}", *args]))
    machine.code.emit(f"call {machine.cold_convention} void @{symbol}({arguments})")


class Fault(NamedTuple):
    serial: int
    thread: int
    site: int
    operands: tuple[int, ...]
    step: int
    run: int

    def error(
        self, program: nodes.Program, geometry: Geometry, layouts: Sequence[Layout], origin: Origin
    ) -> Error:
        site = fault_sites(program.body)[self.site]
        thread = [int(position) for position in np.unravel_index(self.thread, geometry.threads)]
        count = len(site.index if isinstance(site, nodes.Access) else site.args)
        return fault_error(program, layouts, origin, site, thread, self.operands[:count])


def read_fault(record: bytes) -> Fault | None:
    serial, complement, step, run, site, *operands = _RECORD.unpack_from(record)
    return Fault(serial, ~complement, site, tuple(operands), step, run) if serial else None

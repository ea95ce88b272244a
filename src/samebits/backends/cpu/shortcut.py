"""Repeat a launch with no Python in between, if its arguments are like those of an earlier one.

Native code tests the arguments by a list of probes. Each reads a word of an object that an earlier probe
found, tests it, and puts it in a register. The first registers are the launch's words, and the last one
holds the address of the call's arguments.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from samebits import system
from samebits.backends.cpu.builtins import address_of, built_in
from samebits.backends.cpu.pool import Job, WorkerPool
from samebits.backends.fault_record import RECORD_BYTES

CALL = -1  # as a probe's source: the call's arguments
AS_INTEGER = -1  # as a probe's offset: the object's value as an integer


class Probe(NamedTuple):
    """It passes if `(word & mask) - least`, taken as unsigned, is at most `span`."""

    source: int
    offset: int
    mask: int = -1
    least: int = 0
    span: int = -1
    target: int = 0


_forks = ctypes.c_int64()
system.at_fork(after_in_child=lambda: setattr(_forks, "value", _forks.value + 1))


def shortcut_of(pool: WorkerPool, job: Job, probes: Sequence[Probe]) -> Callable[..., Any]:
    """It gives False if a probe fails, True after a clean run, and else the fault record.

    The job must have its workers, need no arena, and outlive it.
    """
    spare = 1 + max(probe.target for probe in probes)
    registers = spare + 2
    # A forked child has no workers yet. The first probe gives address 0, and the second reads the count.
    unforked = Probe(spare, ctypes.addressof(_forks), least=_forks.value, span=0, target=spare)
    probes = [Probe(CALL, 0, mask=0, target=spare), unforked, *probes]
    words = [
        address_of(pool.launch),
        pool.address,
        ctypes.addressof(job),
        RECORD_BYTES,
        registers,
        len(probes),
    ]
    for probe in probes:
        words += probe._replace(source=probe.source % registers)
    description = struct.pack(f"{len(words)}Q", *(word % (1 << 64) for word in words))
    return built_in(Path(__file__).with_suffix(".ll"), description)

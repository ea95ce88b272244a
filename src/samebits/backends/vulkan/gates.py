"""Let the GPU decide whether queued dispatches run.

Vulkan has no branches among its commands, but it can read a dispatch's grid from memory. A *gate* is a table
of the grids in a branch's arm or a loop's body. A small kernel fills it in, or with zeros, as a flag says.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from samebits.backends.gpu.launches import Triple
from samebits.backends.protocol import Accelerator, ArrayLayout, Geometry, Layout, ScalarLayout
from samebits.backends.vulkan.encoder import Place
from samebits.backends.vulkan.queue import Queue
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Program, Value
from samebits.ir.types import BOOL, I64, U32


class Gate:
    """Its table has each distinct grid once. The first is one block, and so says whether the gate is open."""

    def __init__(self, device: Accelerator, queue: Queue, grids: Iterable[Triple]) -> None:
        self._queue = queue
        distinct = list(dict.fromkeys([(1, 1, 1), *grids]))
        words = np.array(distinct, np.uint32)
        self._size = (words.size,)
        self._memory = device.allocate(2 * words.nbytes)
        self._grids, self._table = self._memory.address, self._memory.address + words.nbytes
        device.upload(self._grids, words.ctypes.data, words.nbytes)
        with queue.reserved():
            buffer, start = queue.pool.place_of(self._table)
        self._places = {
            grid: Place(buffer, start + words.strides[0] * row) for row, grid in enumerate(distinct)
        }

    def deciding_launch(self) -> tuple[Program, Geometry, tuple[Layout, ...]]:
        flag, outer, record = (ArrayLayout((1,), (size,), size) for size in (1, 4, 8))
        table, choice = ArrayLayout(self._size, (4,), 4), ScalarLayout(small=False)
        layouts = flag, choice, choice, outer, record, table, table
        return _deciding(), Geometry(self._size, self._size), layouts

    def deciding_values(
        self, flag: int | None, opens_on: bool, heeds_faults: bool, outer: Gate | None
    ) -> tuple[Any, ...]:
        """No flag counts as true, like the first byte of the grids."""
        around = outer._table if outer else self._grids
        return (
            self._grids if flag is None else int(flag),
            opens_on,
            heeds_faults,
            around,
            self._queue.record,
            self._grids,
            self._table,
        )

    def is_open(self) -> bool:
        return any(self._queue.read(self._table, 4))

    def grid_for(self, grid: Triple) -> Place:
        """Where the GPU will find the grid if the gate is open, and else an empty one."""
        return self._places[grid]


@cache
def _deciding() -> Program:
    flag, opens_on, heeds_faults = Buffer("flag", BOOL, (None,)), Value(BOOL), Value(BOOL)
    record = Buffer("record", I64, (None,))
    outer, grids, table = (Buffer(name, U32, (None,)) for name in ("outer", "grids", "table"))
    b = Builder()
    is_barred = b.op("and", heeds_faults, b.op("ne", b.load(record, [0]), 0))
    may_open = b.op("and", b.op("ne", b.load(outer, [0]), 0), b.op("not", is_barred))
    opens = b.op("and", may_open, b.op("eq", b.load(flag, [0]), opens_on))
    word = [b.query("global_id")]
    b.store(table, word, b.op("select", opens, b.load(grids, word), 0))
    return Program(
        "decide",
        (flag, opens_on, heeds_faults, outer, record, grids, table),
        b.finish(),
        1,
        None,
        "unchecked",
    )

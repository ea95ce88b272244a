"""Shared memory spilling: move the shared buffers that the hardware has no room for into global memory.

Needs: threads placed, and every pass that adds shared buffers.

The smallest buffers stay. Each block of a dispatch has its own part of the group memory, which holds anything
when the block starts, as shared memory does.

    tile[k] = v     =>      group_memory[block_slot * bytes_per_block + offset_of(tile) + k] = v
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Body, Buffer, Space, Statement
from samebits.passes.core.features import GROUP_MEMORY, padded_bytes
from samebits.passes.core.rewriter import Rewriter, copy_leaf
from samebits.passes.core.stages import Scratch


def spill_shared(body: Body, room: int, barred: Container[Buffer] = ()) -> tuple[Body, int]:
    """Also gives the bytes of group memory for each block. The `barred` buffers go in any case."""
    offsets, spilled = dict[Buffer, int](), 0
    for buffer in sorted(effects_of(body).buffers(Space.SHARED), key=lambda buffer: buffer.nbytes):
        nbytes = padded_bytes(buffer)
        if nbytes <= room and buffer not in barred:
            room -= nbytes
        else:
            offsets[buffer], spilled = spilled, spilled + nbytes
    return (_Spilling(offsets, spilled).rewrite(body) if offsets else body), spilled


class _Spilling(Rewriter):
    def __init__(self, offsets: dict[Buffer, int], block_bytes: int) -> None:
        super().__init__()
        b, slot = self.b, self.b.query("block_slot")
        self._places = {
            buffer: (
                Scratch(buffer.name, buffer.type, (None,), word=GROUP_MEMORY),
                b.op("add", b.op("mul", slot, block_bytes // buffer.type.size), offset // buffer.type.size),
            )
            for buffer, offset in offsets.items()
        }

    def statement(self, statement: Statement) -> None:
        if not (isinstance(statement, nodes.Access) and statement.buffer in self._places):
            self.copy(statement)
            return
        home, start = self._places[statement.buffer]
        position = self.b.op("add", start, self.value(statement.index[0]))
        self.b.add(copy_leaf(replace(statement, buffer=home, index=(position,)), self.value, self.bound))

"""Small arrays are built as local buffers. These steps turn their elements into plain values."""

from __future__ import annotations

from samebits.frontend.registers.aliasing import expand_copies
from samebits.frontend.registers.promotion import promote
from samebits.frontend.semantics.emitter import Emitter
from samebits.ir.nodes import Body


def lower_registers(emit: Emitter, body: Body) -> None:
    """It changes the body in place, and gives the arguments the extents that the code relies on."""
    expand_copies(emit, body)
    for (buffer, axis), extent in emit.fixed.items():
        buffer.shape = (*buffer.shape[:axis], extent, *buffer.shape[axis + 1 :])
    promote(emit, body)

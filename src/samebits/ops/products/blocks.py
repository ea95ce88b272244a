"""`order="blocks"`: on tensor cores where they give its bits, and elsewhere in software."""

from __future__ import annotations

from math import prod

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.frontend.builtins.language import cdiv
from samebits.ir.tiles import BLOCK
from samebits.ops.calls import Call
from samebits.ops.products import tensor_cores
from samebits.ops.products.kernels.matmul_blocks import multiply_in_blocks
from samebits.runtime.views import View

# A group's threads, its most rows and panels, and how many groups keep a compute unit busy.
_GROUPS = {SIMD_WORKERS: (BLOCK, (32, 16), 2), SIMT_GROUPS: (64, (16, 1), 16)}


def multiply(call: Call, a: View, b: View, out: View, mode: int) -> None:
    """The operands have the batch axes of `out`."""
    if tensor_cores.multiply(call, a, b, out, mode):
        return
    lanes, most, busy = _GROUPS[call.execution]
    rows, panels = most

    def groups() -> int:
        return int(prod(out.shape[:-2]) * prod(cdiv(out.shape[-2:], (rows, panels * lanes))))

    while groups() < busy * call.capabilities.compute_units and rows * panels > 4:
        rows, panels = (rows, panels // 2) if panels > 1 else (rows // 2, 1)
    turns = lanes == BLOCK and abs(b.strides[-2]) < abs(b.strides[-1])
    arguments = a, b, out, mode, (rows, panels * lanes), most, turns
    call.launch(multiply_in_blocks, *arguments, groups=groups(), group_size=lanes)

"""Choose whether a launch walks in upright strips, as a transpose should.

Where neighbouring threads of a row touch far-apart cache lines, and the next row touches the same lines, a
whole row's lines may not stay cached until then. With a stride of a large power of two, only a few dozen do.
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.protocol import ArrayLayout, Layout
from samebits.ir.nodes import Program
from samebits.passes.kernel_traits import traits_of

CACHE_BYTES = 128 << 10
LEAST_ROWS = 32  # in a task, so that it uses the whole of each line
_LINE = 64
_NARROW, _WIDE = 16, 128


def strip_width(program: Program, order: Sequence[int], row: int, layouts: Sequence[Layout]) -> int:
    """In threads, or 0 for whole rows. `order` has the launch's axes as the hardware walks them."""
    if program.group_size or len(order) < 2:
        return 0
    strides: dict[tuple[int, int], int] = {}  # by argument and launch axis
    for position, own_axis, axis in traits_of(program).walks:
        layout = layouts[position]
        assert isinstance(layout, ArrayLayout)
        strides[position, axis] = max(abs(layout.strides[own_axis]), strides.get((position, axis), 0))
    widths = [
        CACHE_BYTES // max(along & -along, _LINE)
        for (position, axis), along in strides.items()
        if axis == order[-1] and along > _LINE > strides.get((position, order[-2]), _LINE)
    ]
    fitting = min(widths, default=row)
    return 0 if fitting >= row else _WIDE if fitting >= _WIDE else _NARROW

"""Choose a kernel and its tiles for a product on a CPU."""

from __future__ import annotations

from math import gcd, prod

from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.products.kernels import matmul_cpu as kernels
from samebits.ops.products.kernels.matmul import ADD, CONSUME, UPPER
from samebits.ops.products.operands import Product, has_packed_rows, is_column_major

_FEW_ROWS = 8
_FEWEST_LANES = 4
# Where a few rows meet a b of so many elements, several strips of them share one pass over it.
_STRIP_ROWS, _STREAMED_STRIPS, _UNCACHED = 4, 4, 1 << 19

# The bytes are for each lane.
_PANEL_BYTES, _LOCAL_BYTES = 1024, 32 * 1024
_PANELS = {4: 16, 8: 32}  # by the size of a total, which gives the blocks of both one width
_MOST_STRIPS = 128  # that share a packed block of b
_SMALL_PANELS, _SMALL_SIDE = 4, 128
# In links: what pays for waking a worker, and for clearing a group's memory.
_WORK_TO_WAKE, _GROUP_WORK = 1 << 19, 1 << 24
_MOST_GROUPS_EACH = 32


def multiply(call: Call, product: Product) -> None:
    vector_bytes, size = call.capabilities.vector_bytes, product.out.itemsize
    lanes = 2 * vector_bytes // size
    product = product.oriented(max(lanes, _FEW_ROWS + 1))
    height, width = product.out.shape[-2:]
    while lanes > max(width, _FEWEST_LANES):
        lanes //= 2
    is_row_major = not is_column_major(product.b)
    strips = _STREAMED_STRIPS if height > _STRIP_ROWS and prod(product.b.shape[-2:]) >= _UNCACHED else 1
    if height <= _FEW_ROWS and not is_row_major and width >= kernels.SQUARE_SIDE:
        _multiply_transposing(call, product)
    elif width < lanes or (height <= 3 and not is_row_major):
        groups = product.matrices, cdiv(width, kernels.DOT_COLUMNS), height
        call.launch(kernels.multiply_by_dots, *product.arguments, groups=groups, group_size=(1, 1, 1))
    elif height <= max(_FEW_ROWS, strips * _STRIP_ROWS) and is_row_major:
        _multiply_streaming(call, product, lanes, strips)
    else:
        rows = 12 if vector_bytes == 64 and size == 4 else 6  # two registers each, of 32 or 16
        _multiply_packed(call, product, rows, lanes)


def _multiply_transposing(call: Call, product: Product) -> None:
    (height, width), lanes = product.out.shape[-2:], kernels.SQUARE_SIDE
    rows = 1 if height == 1 else _STRIP_ROWS
    apart = cdiv(width, lanes) | 1  # an odd stride spreads the columns over a cache's sets
    groups = product.matrices * cdiv(height, rows) * apart
    call.launch(
        kernels.multiply_transposing, *product.arguments, apart, rows, groups=groups, group_size=lanes
    )


def _multiply_streaming(call: Call, product: Product, lanes: int, strips: int) -> None:
    height, width = product.out.shape[-2:]
    rows = 1 if height == 1 else _STRIP_ROWS
    down = product.matrices * cdiv(height, strips * rows)
    shares = cdiv(call.capabilities.compute_units, down)
    columns = _even_share(width, lanes, kernels.STREAM_PANELS[rows], shares)
    across = cdiv(width, columns)
    arguments = *product.arguments, across, columns, rows, strips
    call.launch(kernels.multiply_streaming, *arguments, groups=down * across, group_size=lanes)


def _packing(product: Product, rows: int) -> kernels.Packing:
    turns, size = (is_column_major(product.a), is_column_major(product.b)), product.out.itemsize
    if max(product.b.shape[-2:]) <= _SMALL_SIDE:  # clearing the memory for large blocks would take too long
        return kernels.Packing(rows, _SMALL_PANELS, _SMALL_SIDE, kernels.NOWHERE, *turns)
    panels, waits = _PANELS[size], kernels.IN_OUT
    if product.mode in (ADD, CONSUME) or not has_packed_rows(product.out):
        panels = min(panels, _LOCAL_BYTES // (_PANEL_BYTES + kernels.WAITING_STRIPS * rows * size))
        waits = kernels.IN_LOCAL_MEMORY
    return kernels.Packing(rows, panels, _PANEL_BYTES // size, waits, *turns)


def _multiply_packed(call: Call, product: Product, rows: int, lanes: int) -> None:
    (height, width), packing = product.out.shape[-2:], _packing(product, rows)
    columns = _even_share(width, lanes, packing.panels, 1)
    across = product.matrices * cdiv(width, columns)
    work = prod(product.out.shape) * product.a.shape[-1]
    workers = min(call.capabilities.compute_units, cdiv(work, _WORK_TO_WAKE))
    down = workers // gcd(workers, across) if across < 8 * workers else 1
    if product.mode == UPPER and workers > 1:  # whose tiles differ in their work
        down = cdiv(2 * workers, across)
    strips = kernels.WAITING_STRIPS if packing.waits == kernels.IN_LOCAL_MEMORY else _MOST_STRIPS
    tile = _even_share(height, rows, strips, down), columns
    most_groups = workers * min(cdiv(work, workers * _GROUP_WORK), _MOST_GROUPS_EACH) if workers > 1 else 1
    groups = min(across * cdiv(height, tile[0]), most_groups)
    arguments = *product.arguments, product.matrices, tile, packing
    call.launch(kernels.multiply_packed, *arguments, groups=groups, group_size=lanes)


def _even_share(extent: int, unit: int, most_units: int, least_shares: int) -> int:
    """The size, in whole units, that cuts `extent` into nearly equal shares, in a multiple of the least."""
    units = cdiv(extent, unit)
    return int(unit * cdiv(units, least_shares * cdiv(units, most_units * least_shares)))

"""Choose a kernel and its tiles for a product on a CPU."""

from __future__ import annotations

from collections.abc import Callable
from math import gcd, prod
from typing import NamedTuple

from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.products.kernels import matmul_cpu as kernels
from samebits.ops.products.kernels.matmul import ADD, CONSUME, UPPER
from samebits.ops.products.operands import Extents, Product, has_packed_rows, is_column_major
from samebits.precedents import is_rehearsal, quickest, varies, wanted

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
_WORK_FOR_A_KERNEL = 1 << 17  # at the least sizes, if they are to have one of their own


class _Method(NamedTuple):
    """A kernel, with what is compiled into it."""

    launch: Callable[..., None]
    lanes: int  # No product that it takes is narrower.
    rows: int = 0
    strips: int = 0


def multiply(call: Call, product: Product) -> None:
    product = product.oriented(max(2 * call.capabilities.vector_bytes // product.out.itemsize, _FEW_ROWS + 1))
    extents = Extents.of(product.a, product.out)
    own = _method(call, product, extents)
    family = _family(call, product, extents) if is_rehearsal() else [own]

    def rank(method: _Method) -> tuple[bool, bool, bool]:
        return (
            method.lanes > extents.width,
            method.launch is not own.launch,
            method.launch is not _multiply_packed,
        )

    for method in quickest(("method", product.out.itemsize, is_column_major(product.b)), family, rank):
        method = method if method.lanes <= extents.width else own
        method.launch(call, product, method)


def _method(call: Call, product: Product, extents: Extents) -> _Method:
    vector_bytes, size = call.capabilities.vector_bytes, product.out.itemsize
    lanes, (_, height, width, length) = 2 * vector_bytes // size, extents
    while lanes > max(width, _FEWEST_LANES):
        lanes //= 2
    is_row_major, rows = not is_column_major(product.b), 1 if height == 1 else _STRIP_ROWS
    is_uncached = length * width >= _UNCACHED and (height > _STRIP_ROWS or varies(product.out.shape[-2]))
    strips = _STREAMED_STRIPS if is_uncached else 1
    if height <= _FEW_ROWS and not is_row_major and width >= kernels.SQUARE_SIDE:
        return _Method(_multiply_transposing, kernels.SQUARE_SIDE, rows)
    if width < lanes or (height <= 3 and not is_row_major):
        return _Method(_multiply_by_dots, 1)
    if height <= max(_FEW_ROWS, strips * _STRIP_ROWS) and is_row_major:
        return _Method(_multiply_streaming, lanes, rows, strips)
    rows = 12 if vector_bytes == 64 and size == 4 else 6  # two registers each, of 32 or 16
    return _Method(_multiply_packed, lanes, rows)


def _family(call: Call, product: Product, extents: Extents) -> list[_Method]:
    """For large sizes; for the narrowest, if those need one; and for few rows, if packing b would be slow."""
    samples = extents.samples()
    large, small = (_method(call, product, each) for each in (max(samples, key=prod), samples[-1]))
    if large.lanes > extents.width:  # The rehearsal is too narrow for it.
        large = _method(call, product, extents)
    if samples[-1].width < large.lanes:
        return [large, _Method(_multiply_by_dots, 1)]
    is_heavy = small.launch is not large.launch and prod(samples[-1]) >= _WORK_FOR_A_KERNEL
    return [large, small] if is_heavy else [large]


def _multiply_by_dots(call: Call, product: Product, _: _Method) -> None:
    height, width = product.out.shape[-2:]
    groups = product.matrices, cdiv(width, kernels.DOT_COLUMNS), height
    call.launch(kernels.multiply_by_dots, *product.arguments, groups=groups, group_size=(1, 1, 1))


def _multiply_transposing(call: Call, product: Product, method: _Method) -> None:
    (height, width), (_, lanes, rows, _) = product.out.shape[-2:], method
    apart = cdiv(width, lanes) | 1  # an odd stride spreads the columns over a cache's sets
    groups = product.matrices * cdiv(height, rows) * apart
    call.launch(
        kernels.multiply_transposing, *product.arguments, apart, rows, groups=groups, group_size=lanes
    )


def _multiply_streaming(call: Call, product: Product, method: _Method) -> None:
    (height, width), (_, lanes, rows, strips) = product.out.shape[-2:], method
    down = product.matrices * cdiv(height, strips * rows)
    shares = cdiv(call.capabilities.compute_units, down)
    columns = _even_share(width, lanes, kernels.STREAM_PANELS[rows], shares)
    across = cdiv(width, columns)
    arguments = *product.arguments, across, columns, rows, strips
    call.launch(kernels.multiply_streaming, *arguments, groups=down * across, group_size=lanes)


def _packing(product: Product, rows: int) -> kernels.Packing:
    turns, size = (is_column_major(product.a), is_column_major(product.b)), product.out.itemsize
    # Clearing the memory for large blocks would take too long.
    sides = product.b.shape[-2:]
    if wanted("small blocks", not any(map(varies, sides)), is_valid=max(sides) <= _SMALL_SIDE):
        return kernels.Packing(rows, _SMALL_PANELS, _SMALL_SIDE, kernels.NOWHERE, *turns)
    panels, waits = _PANELS[size], kernels.IN_OUT
    if product.mode in (ADD, CONSUME) or not has_packed_rows(product.out):
        panels = min(panels, _LOCAL_BYTES // (_PANEL_BYTES + kernels.WAITING_STRIPS * rows * size))
        waits = kernels.IN_LOCAL_MEMORY
    return kernels.Packing(rows, panels, _PANEL_BYTES // size, waits, *turns)


def _multiply_packed(call: Call, product: Product, method: _Method) -> None:
    _, lanes, rows, _ = method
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

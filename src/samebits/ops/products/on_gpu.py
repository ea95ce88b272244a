"""Choose a kernel and its tiles for a product on a GPU."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from samebits.frontend.builtins.language import cdiv
from samebits.ir.types import F64, I8, I32
from samebits.ops.calls import Call
from samebits.ops.products import tensor_cores
from samebits.ops.products.families import tiles_for
from samebits.ops.products.kernels import matmul_gpu as kernels
from samebits.ops.products.kernels.matmul import UPPER, multiply_plainly
from samebits.ops.products.kernels.matmul_gpu import QUAD, BlockTiling, NarrowTiling
from samebits.ops.products.operands import Extents, FusedMatrices, Product, has_packed_rows, is_column_major
from samebits.precedents import chosen, varies, wanted
from samebits.runtime.views import View

Tiling = BlockTiling | NarrowTiling


class _Speed(NamedTuple):
    """In nanoseconds for each k of one tile, roughly as on an H100. Those of f64 are partly estimates."""

    alone: float  # on its multiprocessor, where it waits for memory
    crowded: float  # among many


# By the size of a total.
_TILINGS: dict[int, dict[Tiling, _Speed]] = {
    4: {
        BlockTiling(128, 256, 8, 16, 8): _Speed(178, 176),
        BlockTiling(128, 128, 8, 16, 8): _Speed(110, 89),
        BlockTiling(64, 128, 16, 8, 8): _Speed(64, 46),
        BlockTiling(128, 64, 16, 8, 8): _Speed(65, 46.5),
        BlockTiling(64, 64, 16, 8, 4): _Speed(42, 24.4),
        BlockTiling(32, 128, 16, 8, 4): _Speed(44, 25),
        BlockTiling(16, 128, 16, 4, 8): _Speed(47, 20),
        BlockTiling(64, 32, 32, 4, 4): _Speed(21, 16),
        BlockTiling(32, 32, 16, 4, 4): _Speed(35, 8),
        NarrowTiling(32, 32, 64, 4, 2, 3, 128): _Speed(12, 12),
        NarrowTiling(16, 32, 64, 4, 2, 3, 128): _Speed(9.5, 10),
        NarrowTiling(16, 16, 128, 2, 1, 3, 128): _Speed(7.2, 7.5),
        NarrowTiling(8, 64, 64, 4, 2, 2, 64): _Speed(12, 9.5),
        NarrowTiling(8, 32, 128, 2, 2, 3, 128): _Speed(6.7, 15),
        NarrowTiling(8, 8, 128, 1, 1, 4, 64): _Speed(4.7, 8),
        NarrowTiling(1, 64, 64, 1, 1, 4, 64): _Speed(11, 12),
        NarrowTiling(1, 64, 64, 1, 1, 2, 64): _Speed(11.5, 9),
        NarrowTiling(1, 32, 128, 1, 1, 3, 128): _Speed(4.5, 7),
    },
    8: {
        BlockTiling(128, 128, 8, 8, 8): _Speed(190, 190),
        BlockTiling(64, 64, 16, 8, 4): _Speed(80, 56),
        BlockTiling(32, 32, 16, 4, 4): _Speed(45, 20),
        NarrowTiling(8, 32, 64, 2, 1, 3, 128): _Speed(15, 15),
        NarrowTiling(8, 8, 128, 1, 1, 3, 128): _Speed(9, 12),
    },
}
_SINGLE_LOAD_TIME = 0.1  # for each element of a slab that is not loaded in quads
_LARGEST_FOR_READERS = 64 * 128  # Larger tiles leave room for too few groups to hide a reader's loads.
_SINGLE_STORES = 3  # A tile takes this many times as long to store if its rows are not whole quads.
_SHORT_CHAIN, _LONG_CHAIN = 16, 128
_ON_TENSOR_CORES = (I8.dtype, I32.dtype), (F64.dtype, F64.dtype)  # factors and totals


def multiply(call: Call, product: Product) -> None:
    product = product.oriented(64)
    (height, width), length = product.out.shape[-2:], product.a.shape[-1]
    suits_tensor_cores = not product.is_fused and (product.a.dtype, product.out.dtype) in _ON_TENSOR_CORES
    is_small = height <= _SHORT_CHAIN and length < _LONG_CHAIN and not (varies(height) or varies(length))
    if chosen("small product", is_small):
        call.launch(multiply_plainly, *product.arguments, threads=(product.matrices, height, width))
    elif not (suits_tensor_cores and tensor_cores.multiply(call, *product)):
        extents, name = Extents.of(product.a, product.out), ("tiling", product.out.itemsize)
        for tiling in tiles_for(name, extents, _tilings_for(call, product), partial(_time_of, call, product)):
            _launch(call, product, tiling)


def _tiles(extents: Extents, tiling: Tiling) -> int:
    return int(extents.matrices * cdiv(extents.height, tiling.height) * cdiv(extents.width, tiling.width))


def _tilings_for(call: Call, product: Product) -> list[Tiling]:
    has_reader = any(isinstance(x, FusedMatrices) for x in product[:2])

    def suits(tiling: Tiling) -> bool:
        if isinstance(tiling, NarrowTiling):
            return bool(product.a.shape[-1] >= _LONG_CHAIN)
        return not has_reader or tiling.height * tiling.width <= _LARGEST_FOR_READERS

    def fits(tiling: Tiling) -> bool:
        # Two slabs of each operand, with the most padding that they may have.
        sides = tiling.height, tiling.width
        elements = 2 * sum(tiling.depth * side + QUAD * max(tiling.depth, side) for side in sides)
        return call.capabilities.suits_group(tiling.threads, elements * product.out.itemsize)

    suited = list(filter(suits, _TILINGS[product.out.itemsize]))
    return list(filter(fits, suited)) or suited


def _time_of(call: Call, product: Product, extents: Extents, tiling: Tiling) -> float:
    # Starting and ending take as long as some more links, the more for a deep slab or a large tile.
    storing = tiling.height * tiling.width // 512 * (_SINGLE_STORES if extents.width % QUAD else 1)
    links: int = extents.length + _SHORT_CHAIN + max(tiling.depth, storing)
    return links * _time_of_link(call, product, extents, tiling)


def _time_of_link(call: Call, product: Product, extents: Extents, tiling: Tiling) -> float:
    """On the multiprocessor with the most tiles."""
    tiles, (alone, crowded) = _tiles(extents, tiling), _TILINGS[product.out.itemsize][tiling]
    if product.mode == UPPER:
        diagonal = extents.matrices * cdiv(extents.width, min(tiling.height, tiling.width))
        tiles = (tiles + diagonal) // 2
    sides = (product.a, tiling.height), (product.b, tiling.width)
    reading = _SINGLE_LOAD_TIME * sum(side for x, side in sides if not _has_quads(x))
    turns: int = cdiv(tiles, call.capabilities.compute_units)
    return turns * reading + (alone if turns == 1 else max(alone, turns * crowded + alone / 4))


def _launch(call: Call, product: Product, tiling: Tiling) -> None:
    a, b, *_ = by_links = product._replace(a=product.a.mT)
    lies = _lie(a) if tiling.height >= QUAD else kernels.ALONG_K, _lie(b)
    sizes = {"groups": _tiles(Extents.of(product.a, product.out), tiling), "group_size": tiling.threads}
    if isinstance(tiling, NarrowTiling):
        pairs = _pairs(b)
        if pairs is None and _is_better_turned(tiling, lies[1]):
            lies = lies[0], kernels.TURNED
        call.launch(kernels.multiply_narrow, *by_links.arguments, pairs, tiling, *lies, **sizes)
    else:
        call.launch(kernels.multiply_tiled, *by_links.arguments, tiling, *lies, **sizes)


def _is_better_turned(tiling: NarrowTiling, lie: int) -> bool:
    """A lone chain then loads four links at a time. But a small team is too slow to feed it without quads."""
    is_fed = lie == kernels.ALONG_RAGGED_ROWS or tiling.team_size >= QUAD * tiling.width
    return tiling.height == 1 and lie != kernels.ALONG_K and is_fed


def _lie(x: View | FusedMatrices) -> int:
    if is_column_major(x):
        return kernels.ALONG_K
    return kernels.ALONG_ROWS if wanted("quads", True, is_valid=_has_quads(x)) else kernels.ALONG_RAGGED_ROWS


def _has_quads(x: View | FusedMatrices) -> bool:
    return not isinstance(x, FusedMatrices) and x.shape[-2 if is_column_major(x) else -1] % QUAD == 0


def _pairs(b: View | FusedMatrices) -> View | None:
    """Its 16-bit floats as 32-bit words, if they lie in whole quads of those."""
    if isinstance(b, FusedMatrices) or b.itemsize != 2:
        return None
    lines = b.mT if is_column_major(b) else b
    is_ragged = lines.shape[-1] % (2 * QUAD) or any(step % 4 for step in lines.strides[:-1])
    if not wanted("pairs", True, is_valid=has_packed_rows(lines) and not is_ragged):
        return None
    return lines.view(np.uint32).mT if lines is not b else lines.view(np.uint32)

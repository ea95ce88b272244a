"""Products on tensor cores: whether a device's may be used, which tile suits, and operands that feed them."""

from __future__ import annotations

from functools import cache, partial
from math import prod

import numpy as np

from samebits.backends.capabilities import SIMT_GROUPS
from samebits.backends.protocol import Device
from samebits.frontend.builtins.language import cdiv
from samebits.ir import tiles
from samebits.ir.float_mode import default_float_mode
from samebits.ir.nodes import Tile
from samebits.ir.samples import hard_factors
from samebits.ir.types import F64, I8, Type
from samebits.ops.calls import Call
from samebits.ops.products.families import tiles_for
from samebits.ops.products.kernels import matmul_tiles as kernels
from samebits.ops.products.kernels.matmul import WRITE
from samebits.ops.products.operands import Extents
from samebits.precedents import chosen, current, suspended, wanted
from samebits.runtime import views
from samebits.runtime.launch import handled_by
from samebits.runtime.views import View, element_type

_VECTOR_BYTES, _SECTOR_BYTES = 16, 32

# Each tile, with its speed on a full GPU as a share of the first one's.
_TILES = {
    Tile(128, 256, 16, 256, 128, 4): 1.0,
    Tile(64, 128, 16, 128, 128, 4): 0.74,
    Tile(64, 64, 16, 64, 256, 6): 0.55,
    Tile(64, 64, 16, 64, 128, 6): 0.47,
    Tile(16, 128, 16, 32, 128, 4): 0.22,
    Tile(16, 32, 16, 8, 512, 4): 0.14,
}
_F64_TILES = {
    Tile(64, 64, 32, 32, 128, 3): 1.0,
    Tile(32, 32, 16, 16, 256, 3): 0.66,
    Tile(16, 32, 16, 8, 512, 4): 0.4,
}
_BYTES_PER_NANOSECOND = 5000, 1600  # of k, times outputs: on one multiprocessor, and there in f64
_SLABS_TO_START = 2  # whose time a tile takes before its first product


def multiply(call: Call, a: View, b: View, out: View, mode: int) -> bool:
    """Launch the product if the device's tensor cores give its bits, and say whether they do."""
    type_ = element_type(a.dtype)
    if call.execution is not SIMT_GROUPS or type_ not in call.capabilities.tile_types or a.dtype != b.dtype:
        return False
    extents, speeds = Extents.of(a, out), _F64_TILES if type_ is F64 else _TILES
    family = tiles_for(("tile", type_), extents, speeds, partial(_time_of, call, type_))
    with suspended():
        if not all(agrees(call.device, type_, tile) for tile in family):
            return False
    a, b = _in_vectors(call, "left", a), _in_vectors(call, "right", b.mT)
    # Copies that bypass the first-level cache are slow where lines start in the middle of a sector.
    is_cached = chosen("cached", type_ is not F64 and max(map(abs, b.strides[-2:])) % _SECTOR_BYTES > 0)
    for tile in family:
        sizes = {"groups": _count(tile, extents), "group_size": tile.threads}
        call.launch(kernels.multiply_tiles, a, b, out, mode, tile._replace(is_cached=is_cached), **sizes)
    return True


def _count(tile: Tile, extents: Extents) -> int:
    return int(extents.matrices * cdiv(extents.height, tile.height) * cdiv(extents.width, tile.width))


def _time_of(call: Call, type_: Type, extents: Extents, tile: Tile) -> float:
    turns: int = cdiv(_count(tile, extents), call.capabilities.compute_units)
    slabs: int = cdiv(extents.length * type_.size, tile.depth_bytes) + _SLABS_TO_START
    speed = (_F64_TILES if type_ is F64 else _TILES)[tile] * _BYTES_PER_NANOSECOND[type_ is F64]
    return turns * tile.height * tile.width * slabs * tile.depth_bytes / speed


@cache
def agrees(device: Device, type_: Type, tile: Tile) -> bool:
    """The probe: whether the device computes one tile of hard cases as `ir.tiles` defines it."""
    if device.capabilities.interprets:
        return True
    a, b = hard_factors(type_, tile.height, tile.width, 2 * tiles.BLOCK)
    expected = np.zeros((tile.height, tile.width), tiles.TOTAL_OF[type_].dtype)
    found = np.ones_like(expected)
    with default_float_mode():
        for block in (np.s_[:, : tiles.BLOCK], np.s_[:, tiles.BLOCK :]):
            expected = tiles.advanced(expected, a[block], b[block], type_)
    b = b if type_ is I8 else np.asfortranarray(b)  # as it usually is, so that this compiles nothing extra
    with handled_by(None):
        arguments = a, b, found, WRITE, tile
        kernels.multiply_tiles.launch(*arguments, groups=1, group_size=tile.threads, device=device)
    return found.tobytes() == expected.tobytes()


def _has_vectors(x: View) -> bool:
    """Whether its rows are packed, and each starts a vector."""
    *others, last = x.strides
    return last == x.itemsize and not any(step % _VECTOR_BYTES for step in (views.address_of(x), *others))


def _in_vectors(call: Call, purpose: str, x: View) -> View:
    """`x`, or a copy if narrow elements would be loaded one by one. Bytes must lie along k, the last axis."""
    is_bytes = x.itemsize == 1
    suits = x.itemsize == F64.size or _has_vectors(x) or (_has_vectors(x.mT) and not is_bytes)
    if wanted("in vectors", True, is_valid=suits):
        return x
    distinct = x[tuple(slice(None if stride else 1) for stride in x.strides[:-2])]
    if abs(x.strides[-2]) >= abs(x.strides[-1]) or x.shape[-2] == 1:
        copy = _padded_copy(call, purpose, distinct)
    elif is_bytes:
        copy = _turned_bytes(call, purpose, distinct.mT)
    else:
        copy = _padded_copy(call, purpose, distinct.mT).mT
    return np.broadcast_to(copy, x.shape, subok=True)


def _room(call: Call, purpose: str, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> View:
    """At least this shape, with rows of whole sectors of the cache."""
    each = _SECTOR_BYTES // dtype.itemsize
    width = shape[-1] + bool(current())  # Rows without a gap between them would be copied by another kernel.
    return call.reused_scratch(purpose, (*shape[:-1], cdiv(width, each) * each), dtype)


def _padded_copy(call: Call, purpose: str, x: View) -> View:
    copy = _room(call, purpose, x.shape, x.dtype)[..., : x.shape[-1]]
    call.copy(copy, x)
    return copy


def _turned_bytes(call: Call, purpose: str, x: View) -> View:
    """A copy of `x.mT` with packed rows."""
    *batch, height, width = x.shape
    source = x
    if not _has_vectors(x) or width % 4:
        source = _room(call, f"{purpose}, not yet turned", x.shape, x.dtype)
        call.copy(source[..., :width], x)
    target = _room(call, purpose, (*batch, source.shape[-1], height), x.dtype)
    groups = prod(batch) * prod(cdiv(source.shape[-2:], kernels.TURNED_SIDE))
    words = source.view(np.uint32), target.view(np.uint32)
    call.launch(kernels.turn_bytes, *words, groups=groups, group_size=kernels.TURNING_THREADS)
    return target[..., :width, :height]

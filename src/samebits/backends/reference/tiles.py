"""Run a `MultiplyTile` for many groups at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from samebits.backends.reference.frames import spread
from samebits.backends.reference.memory import FlatBuffer
from samebits.backends.reference.observer import Observer
from samebits.ir import tiles
from samebits.ir.nodes import Buffer, Load, MultiplyTile
from samebits.ir.rounding import Vector


def multiply_tiles(
    product: MultiplyTile,
    lanes: Vector,
    operands: Sequence[Vector],
    memories: Mapping[Buffer, FlatBuffer],
    observer: Observer,
) -> None:
    """`lanes` are whole groups. To the observer, each group's first thread reads all of its factors."""
    tile, type_ = product.tile, product.a.buffer.type
    firsts = [spread(operand, len(lanes))[:: tile.threads, None, None] for operand in operands]
    readers = lanes[:: tile.threads, None, None]

    def read(site: Load, first: Sequence[Vector], rows: int, ks: Vector) -> Vector:
        memory = memories[site.buffer]
        who, *index = np.broadcast_arrays(readers, *first[:-1], first[-1] + np.arange(rows)[:, None], ks)
        exists = index[-2] < memory.shape[-2]
        who, index = who[exists], [position[exists] for position in index]
        assert memory.outside(index, len(who)) is None
        offsets = memory.offsets(index, who)
        observer.access(site, who, offsets, index)
        factors = np.zeros(exists.shape, type_.dtype)
        factors[exists] = memory.read(offsets)
        return factors

    held = memories[product.totals].array.view(product.totals.type.dtype)
    totals = np.empty((len(readers), tile.height, tile.width), held.dtype)
    places = (slice(None), *tiles.places(tile))
    totals[places] = held[lanes].reshape(len(readers), tile.threads, *tile.totals)
    (a_site, b_site), split = product.reads(), len(product.a.first_row)
    length = memories[a_site.buffer].shape[-1]
    for start in range(0, length, tiles.BLOCK):
        ks = np.arange(start, min(start + tiles.BLOCK, length))
        a, b = read(a_site, firsts[:split], tile.height, ks), read(b_site, firsts[split:], tile.width, ks)
        totals = tiles.advanced(totals, a, -b if product.subtracts else b, type_)
    held[lanes] = totals[places].reshape(len(lanes), *tile.totals)

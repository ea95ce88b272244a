"""`multiply_tile`, the kernel language's name for `MultiplyTile`. Only samebits' own kernels use it."""

from __future__ import annotations

from typing import Any

from samebits.frontend.builtins import library
from samebits.frontend.semantics import values
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.operations.indexing import constant_integer
from samebits.frontend.semantics.promotion import truth
from samebits.frontend.semantics.values import ArrayValue, Thing, Tuple
from samebits.ir.nodes import Const, MultiplyTile, Tile, TileOperand


def multiply_tile(totals: Any, a_row: Any, b_row: Any, tile: Tile, subtracts: bool) -> None:
    """The operands are given by their first rows, as in `a[top]`. The last two arguments are constants."""
    raise AssertionError("only a kernel can multiply a tile")


def _flag(emit: Emitter, thing: Thing) -> bool:
    flag = truth(emit, thing)
    assert isinstance(flag, Const)
    return bool(flag.bits)


def _lowering(
    emit: Emitter, /, totals: ArrayValue, a_row: ArrayValue, b_row: ArrayValue, tile: Tuple, subtracts: Thing
) -> Thing:
    emit.uses_group = True
    *sizes, is_cached = tile.items
    fields = [*(constant_integer(emit, size, "a tile's size") for size in sizes), _flag(emit, is_cached)]
    a, b = (TileOperand(row.buffer, row.prefix) for row in (a_row, b_row))
    emit.add(MultiplyTile(totals.buffer, a, b, Tile._make(fields), _flag(emit, subtracts)))
    return values.NO_RESULT


library.register(_lowering, multiply_tile)

"""The same bytes as elements of another type. Of an element's parts, the first is the least significant."""

from __future__ import annotations

from functools import partial, reduce

from samebits.ir.types import BOOL, U8, Type
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node


def reinterpreted(b: Builder, x: Node, type_: Type) -> Node:
    """With another item size, the last axis changes its length."""
    if x.type is BOOL:
        x = b.cast(x, U8)
    if x.type.size != type_.size:
        bits = _as(b, x, x.type.unsigned)
        x = (_split if x.type.size > type_.size else _joined)(b, bits, type_.unsigned)
    return _as(b, x, type_)


def _as(b: Builder, x: Node, type_: Type) -> Node:
    return x if x.type is type_ else b.apply("bitcast", (x,), type_)


def _split(b: Builder, words: Node, narrow: Type) -> Node:
    count = words.type.size // narrow.size
    shifts = b.cast(b.op("mul", b.iota(count), narrow.bits), words.type)
    parts = b.cast(b.op("shr", b.reshape(words, (*words.shape, 1)), shifts), narrow)
    return b.reshape(parts, (*words.shape[:-1], words.shape[-1] * count))


def _joined(b: Builder, parts: Node, wide: Type) -> Node:
    count, leading = wide.size // parts.type.size, [slice(None)] * (len(parts.shape) - 1)
    columns = (b.cast(b.index(parts, *leading, slice(at, None, count)), wide) for at in range(count))
    shifted = (b.op("shl", column, at * parts.type.bits) for at, column in enumerate(columns))
    return reduce(partial(b.op, "or"), shifted)

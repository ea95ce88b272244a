"""The same bytes as elements of another type. Of an element's parts, the first is the least significant."""

from __future__ import annotations

from functools import partial, reduce

from samebits.ir.types import BOOL, U8, Type
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Node


def reinterpreted(b: Builder, x: Node, type_: Type) -> Node:
    """With another item size, the last axis changes its length."""
    if x.type.is_complex and x.type is not type_:
        return _of_complex(b, x, type_)
    if type_.is_complex and x.type is not type_:
        return _to_complex(b, x, type_)
    if x.type is BOOL:
        x = b.cast(x, U8)
    if x.type.size != type_.size:
        bits = _as(b, x, x.type.unsigned)
        x = (_split if x.type.size > type_.size else _joined)(b, bits, type_.unsigned)
    return _as(b, x, type_)


def _of_complex(b: Builder, z: Node, type_: Type) -> Node:
    columns = [b.reshape(b.apply(name, [z], z.type.part), (*z.shape, 1)) for name in ("real", "imag")]
    pairs = reinterpreted(b, b.concatenate(columns, len(z.shape)), type_ if type_.size <= z.type.size else U8)
    if type_.size == z.type.size:
        return b.reshape(pairs, z.shape)
    return reinterpreted(b, b.reshape(pairs, (*z.shape[:-1], z.shape[-1] * pairs.shape[-1])), type_)


def _to_complex(b: Builder, x: Node, type_: Type) -> Node:
    reals = reinterpreted(b, x if x.shape else b.reshape(x, (1,)), type_.part)
    leading = [slice(None)] * (len(reals.shape) - 1)
    joined = b.apply("complex", [b.index(reals, *leading, slice(at, None, 2)) for at in (0, 1)], type_)
    return joined if x.shape else b.reshape(joined, ())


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

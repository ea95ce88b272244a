"""Bit sets of u32 words: element i is bit `i % 32` of word `i // 32`."""

from __future__ import annotations

from typing import Any

import numpy as np

from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.compaction.kernels import bits
from samebits.ops.replay import replayed
from samebits.ops.rows import along, by_rows, resized
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View, as_bits, element_type

_SUBGROUP = (1, bits.WORD_BITS)


@replayed
def pack_bits(mask: Any, axis: int | None = -1, *, out: Any = None, device: DeviceLike = None) -> Any:
    """A bit for each element that is not zero. The last word is filled up with zeros.

    >>> print(bin(sb.ops.pack_bits(np.array([True, True, False, True]))[0]))
    0b1011
    """
    call = Call("pack_bits", device, out, mask=mask)
    mask, axis = along(call, call.inputs[0], axis)
    result = call.result(resized(mask, axis, cdiv(mask.shape[axis], bits.WORD_BITS)), np.uint32)
    by_rows(call, pack_rows, mask, result, axis)
    return call.finish(result)


@replayed
def unpack_bits(
    words: Any, count: int | None = None, axis: int | None = -1, *, out: Any = None, device: DeviceLike = None
) -> Any:
    """The first `count` bits, or all of them, as bools.

    >>> print(sb.ops.unpack_bits(np.array([0b1011], np.uint32), 4))
    [ True  True False  True]
    """
    call = Call("unpack_bits", device, out, words=words)
    words, axis = along(call, _checked_words(call), axis)
    held = words.shape[axis] * bits.WORD_BITS
    count = held if count is None else call.integer("count", count, least=0)
    if count > held:
        raise call.error(f"count={count} is more than the {held} bits there are", "pass a smaller count")
    result = call.result(resized(words, axis, count), np.bool_)
    by_rows(call, _unpack_rows, words, result, axis)
    return call.finish(result)


@replayed
def bitset_count(words: Any, axis: Any = None, *, out: Any = None, device: DeviceLike = None) -> Any:
    """The number of set bits, as i64: in all, or along one axis or several.

    >>> print(sb.ops.bitset_count(np.array([0b1011, 0b1], np.uint32)))
    4
    """
    call = Call("bitset_count", device, out, words=words)
    words = _checked_words(call)
    counted = call.axes(axis, words.ndim)
    kept = tuple(each for each in range(words.ndim) if each not in counted)
    result = call.result(tuple(words.shape[each] for each in kept), np.int64)
    call.fill(result, 0)
    if words.size:
        rows = call.reshaped(words.transpose(kept + counted), (result.size, -1))
        groups = len(rows), cdiv(rows.shape[1], bits.COUNTED_WORDS)
        call.launch(bits.count_set, rows, result.reshape(-1), groups=groups, group_size=_SUBGROUP)
    return call.finish(result)


def pack_rows(call: Call, mask: View, words: View, counts: View | None = None) -> None:
    """`counts` may take the number of set bits in each stretch."""
    mask = call.copy_of(mask, np.bool_) if mask.dtype.kind == "c" else mask
    raw = as_bits(mask)
    significant = raw.dtype.type(((1 << 8 * raw.itemsize) - 1) >> element_type(mask.dtype).is_float)
    groups = len(mask), cdiv(mask.shape[1], bits.STRETCH)
    call.launch(bits.pack, raw, words, counts, significant, groups=groups, group_size=_SUBGROUP)


def _unpack_rows(call: Call, words: View, flags: View) -> None:
    call.launch(bits.unpack, words, flags, threads=flags.shape)


def _checked_words(call: Call) -> View:
    words: View = call.inputs[0]
    if words.dtype != np.uint32:
        raise call.error(f"`words` is {words.dtype}", "pass u32 words, such as sb.ops.pack_bits gives")
    return words

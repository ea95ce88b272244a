"""Stable sorting along an axis: which kernels suit the lines, and the buffers for a CPU's."""

from __future__ import annotations

from functools import cache
from math import isqrt, prod
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.sorting import radix
from samebits.ops.sorting.kernels import buckets, keys, sort_cpu
from samebits.ops.sorting.kernels.keys import Order
from samebits.precedents import chosen
from samebits.runtime.views import View, as_bits, element_type

# Up to these lengths, comparing all pairs of a line beats the other ways.
_SHORT_LINE = {SIMD_WORKERS: 8, SIMT_GROUPS: 128}
_FEW_GPU_ELEMENTS = 512

_LEAST_CHUNK = 1 << 13
_CHUNKS_PER_WORKER = 4
# For items of up to 32 bits, and for wider ones, which are sorted by tags.
_LONGEST_WHOLE = 1 << 15, 1 << 13
_BUCKET_LENGTH = 4000, 1900
_SHORT_FOR_TAGS = 16
_FEW_FOR_TAGS = 512  # words in all, which are sorted as soon without the launch for tags
_MOST_TAGS = 1 << 17
_BINS_PER_BUCKET = 64


@cache
def order_of(dtype: np.dtype[Any], descending: bool = False) -> Order:
    word, bits = np.dtype(f"u{dtype.itemsize}").type, 8 * dtype.itemsize
    flip = (1 << bits - 1 if dtype.kind == "i" else 0) ^ ((1 << bits) - 1 if descending else 0)
    return word(flip), np.array(np.inf, dtype).view(word)[()] if element_type(dtype).is_float else None


def sort_into(call: Call, source: View, target: View, axis: int = -1) -> None:
    """The contiguous `target` gets each line of `source` in ascending order."""
    _order_lines(call, as_bits(source), as_bits(target), axis, order_of(source.dtype), gives_indices=False)


def argsort_into(call: Call, source: View, target: View, order: Order, axis: int = -1) -> None:
    """`target`, a contiguous array of i64, gets the positions that put each line of `source` in order."""
    _order_lines(call, as_bits(source), target, axis, order, gives_indices=True)


def _order_lines(call: Call, words: View, target: View, axis: int, order: Order, gives_indices: bool) -> None:
    if not target.size:
        return
    length = words.shape[axis]
    shape = prod(words.shape[:axis]), length, -1
    words, target = call.reshaped(words, shape).mT, target.reshape(shape).mT
    are_few = call.execution is SIMT_GROUPS and chosen("few to sort", words.size <= _FEW_GPU_ELEMENTS)
    if length <= _SHORT_LINE[call.execution] or are_few:
        whole_lines = call.execution is SIMD_WORKERS
        threads = words.size // length if whole_lines else words.size
        call.launch(keys.sort_by_ranks, words, target, order, gives_indices, whole_lines, threads=threads)
    elif call.execution is SIMD_WORKERS:
        _sort_on_cpu(call, words, target, order, gives_indices)
    else:
        radix.sort_lines(call, words, target, order, gives_indices)


def _sort_on_cpu(call: Call, words: View, target: View, order: Order, gives_indices: bool) -> None:
    rows, length = prod(words.shape[:2]), words.shape[2]
    types = [np.dtype(f"i{words.itemsize}"), *[radix.slot_type(length)] * gives_indices]
    is_wide = gives_indices or words.itemsize == 8
    lanes = sort_cpu.LANES // 2 if is_wide else sort_cpu.LANES
    shares = min(_CHUNKS_PER_WORKER * call.capabilities.compute_units, cdiv(words.size, _LEAST_CHUNK))

    def work_of(height: int, units: int) -> tuple[View, ...]:
        return tuple(call.scratch((height, units * lanes * lanes), each) for each in types)

    if length <= _LONGEST_WHOLE[is_wide]:
        kernel, given, segments, longest = sort_cpu.sort_rows, words, rows, length
        groups = shares = min(rows, shares)
        work = work_of(groups, cdiv(length, lanes * lanes))
    else:
        count = min(cdiv(length, _BUCKET_LENGTH[is_wide]), buckets.MOST_BUCKETS)
        work = work_of(rows, length // (lanes * lanes) + count)
        given = _deal(call, words, work, order, count, cdiv(shares, rows), lanes * lanes)
        kernel, segments, longest = sort_cpu.sort_buckets, rows * count, min(5 * length // count, _MOST_TAGS)
        groups = min(segments, 8 * shares)  # buckets can differ much in length

    pending, tag_unit = None, sort_cpu.LANES**2
    if is_wide and length > _SHORT_FOR_TAGS and chosen("tags", words.size > _FEW_FOR_TAGS):
        tags = call.scratch((shares, tag_unit * cdiv(longest, tag_unit)), np.int32)
        pending = call.scratch(segments, np.bool_)
        arguments = given, work, target, order, tags, pending
        call.launch(kernel, *arguments, groups=shares, group_size=sort_cpu.LANES)
        if length * 256**words.itemsize <= 1 << 32 and longest == length:  # the tags dropped no bit
            return
    call.launch(kernel, given, work, target, order, None, pending, groups=groups, group_size=lanes)


def _deal(
    call: Call, words: View, work: tuple[View, ...], order: Order, count: int, chunks: int, unit: int
) -> View:
    """Deal each row into `count` buckets in `work`, and give their edges."""
    rows, length = prod(words.shape[:2]), words.shape[2]
    bins = min(_BINS_PER_BUCKET << (count - 1).bit_length(), buckets.MOST_BINS)
    # Each chunk reads all the counts, so they must be fewer than its elements.
    chunk = min(cdiv(length, min(chunks, isqrt(length // count))), radix.LONGEST_CHUNK)
    chunks = cdiv(length, chunk)
    splitters = call.scratch((rows, count * buckets.SAMPLES_PER_SPLITTER), words.dtype)
    choice = call.scratch((rows, 4), words.dtype), call.scratch((rows, bins), np.uint16), splitters
    counted = words, choice, call.scratch((rows, count, chunks), np.uint32), order, chunk
    edges = call.scratch((rows, count + 1, 2), np.int64)
    call.launch(buckets.choose, words, choice, order, count, groups=rows, group_size=1)
    call.launch(buckets.count, *counted, groups=rows * chunks, group_size=buckets.LANES)
    call.launch(buckets.deal, *counted, work, edges, unit, groups=rows * chunks, group_size=buckets.LANES)
    return edges

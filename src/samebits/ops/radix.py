"""Stable sorting of rows: which kernels suit their number and length, and the buffers for those."""

from __future__ import annotations

from functools import cache
from math import isqrt
from typing import Any

import numpy as np

from samebits.frontend.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.kernels import keys, radix_cpu, radix_gpu
from samebits.ops.kernels.radix_gpu import DIGIT_BITS, DIGITS
from samebits.runtime.views import View, as_bits, element_type

Order = tuple[Any, Any]  # as `kernels.keys` describes it
_Pair = tuple[View | None, View | None]  # words and their indices

# Up to these lengths, comparing all pairs of a row beats the passes.
_SHORT_ROW = {"cpu": 32, "gpu": 128}
_FEW_GPU_ELEMENTS = 512
_LONGEST_CHUNK = 1 << 30  # its counts fit 32 bits

_LEAST_DEALT_ROW = 1 << 16
_BUCKET_LENGTH = 8192
_WIDE_BUCKET_LENGTH = 2048  # 64-bit keys are seldom dense enough for two passes to finish a bucket
_BINS_PER_BUCKET = 64
_LEAST_CPU_CHUNK = 1 << 14
_CPU_CHUNKS_PER_WORKER = 4

_GPU_CHUNKS = 4096
_LEAST_GPU_CHUNK_BYTES = 16 * 1024  # so that the counts stay a small part of the memory
_GPU_TILE = 4096
_SMALL_GPU_TILE = 1024
_GPU_TILE_BYTES = 32 * 1024


@cache
def order_of(dtype: np.dtype[Any], descending: bool = False) -> Order:
    word, bits = np.dtype(f"u{dtype.itemsize}").type, 8 * dtype.itemsize
    flip = (1 << bits - 1 if dtype.kind == "i" else 0) ^ ((1 << bits) - 1 if descending else 0)
    return word(flip), np.array(np.inf, dtype).view(word)[()] if element_type(dtype).is_float else None


def is_short(call: Call, rows: int, length: int) -> bool:
    """Whether rows are sorted in one launch that needs no other memory."""
    if call.family == "gpu":
        return length <= _SHORT_ROW["gpu"] or rows * length <= _FEW_GPU_ELEMENTS
    return length <= _SHORT_ROW["cpu"] or _suits_network(call, rows, length)


def _suits_network(call: Call, rows: int, length: int) -> bool:
    return call.family == "cpu" and rows >= keys.NETWORK_ROWS // 2 and length <= keys.LONGEST_NETWORK


def sorts_in_place(call: Call, rows: int, length: int, itemsize: int) -> bool:
    """Whether the `source` of `sort_rows` may be its `target`. If not, it may be its `spare`."""
    return not is_short(call, rows, length) and (call.family == "cpu" or itemsize > 1)


def sort_rows(call: Call, source: View, target: View, order: Order, spare: View | None = None) -> None:
    """`target` gets each row of `source` in order. `spare` is memory of their size, to work in."""
    source, target, spare = as_bits(source), as_bits(target), None if spare is None else as_bits(spare)
    if is_short(call, *source.shape):
        _sort_short(call, source, (target, None), order)
    elif call.family == "cpu":
        _sort_on_cpu(call, source, target, order, spare, has_indices=False)
    elif source.itemsize == 1:
        _run_gpu_passes(call, source, [(target, None)], order)
    else:
        spare = call.scratch(source.shape, source.dtype) if spare is None else spare
        _run_gpu_passes(call, source, [(spare, None), (target, None)] * (source.itemsize // 2), order)


def argsort_rows(call: Call, source: View, target: View, order: Order) -> None:
    """`target`, a contiguous array of i64, gets the positions that put each row of `source` in order."""
    source = as_bits(source)
    if is_short(call, *source.shape):
        _sort_short(call, source, (None, target), order)
    elif call.family == "cpu":
        _sort_on_cpu(call, source, target, order, None, has_indices=True)
    else:
        _run_gpu_passes(call, source, _stops_with_indices(call, source, target), order)


def _slot_type(length: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if length <= _LONGEST_CHUNK else np.int64)


def _cpu_shares(call: Call, elements: int) -> int:
    """How many groups keep the workers busy, and are each worth waking one."""
    workers: int = getattr(call.device, "workers", 1)
    return min(_CPU_CHUNKS_PER_WORKER * workers, cdiv(elements, _LEAST_CPU_CHUNK))


def _sort_short(call: Call, source: View, target: _Pair, order: Order) -> None:
    if _suits_network(call, *source.shape):
        groups = min(cdiv(len(source), keys.NETWORK_ROWS), _cpu_shares(call, source.size))
        call.launch(keys.sort_by_network, source, *target, order, groups=groups, group_size=keys.NETWORK_ROWS)
    else:
        call.launch(keys.sort_by_ranks, source, *target, order, threads=source.shape)


def _sort_on_cpu(
    call: Call, source: View, target: View, order: Order, spare: View | None, *, has_indices: bool
) -> None:
    (rows, length), shares = source.shape, _cpu_shares(call, source.size)
    is_dealt = length >= _LEAST_DEALT_ROW and rows < shares
    shape, slot_type = (min(rows, shares), length), _slot_type(length)
    words = call.scratch(shape, source.dtype) if spare is None else spare
    work = words, call.scratch(shape, slot_type) if has_indices else None
    edges = _deal(call, source, work, order, cdiv(shares, rows)) if is_dealt else None
    # Buckets can differ much in length, so they are handed out in smaller shares.
    groups = min(rows, shares) if edges is None else min(edges.size - rows, 8 * shares)
    arguments = None if is_dealt else source, work, edges, target, order, slot_type.type
    call.launch(radix_cpu.sort_segments, *arguments, groups=groups, group_size=1)


def _deal(call: Call, source: View, work: _Pair, order: Order, chunks: int) -> View:
    """Deal each row into buckets in `work`, and give their edges."""
    rows, length = source.shape
    wanted = _WIDE_BUCKET_LENGTH if source.itemsize == 8 else _BUCKET_LENGTH
    buckets = min(cdiv(length, wanted), radix_cpu.MOST_BUCKETS)
    bins = min(_BINS_PER_BUCKET << (buckets - 1).bit_length(), radix_cpu.MOST_BINS)
    # Each chunk reads all the counts, so they must be fewer than its elements.
    chunk = min(cdiv(length, min(chunks, isqrt(length // buckets))), _LONGEST_CHUNK)
    groups = rows, cdiv(length, chunk)
    choice = source, call.scratch((rows, 3), np.uint64), call.scratch((rows, bins), np.uint16)
    counted = *choice, call.scratch((rows, buckets, groups[1]), np.uint32), order, chunk
    edges = call.scratch((rows, buckets + 1), np.int64)
    call.launch(radix_cpu.choose_buckets, *choice, order, buckets, groups=rows, group_size=1)
    call.launch(radix_cpu.count_buckets, *counted, groups=groups, group_size=(1, 1))
    call.launch(radix_cpu.deal, *counted, work, edges, groups=groups, group_size=(1, 1))
    return edges


def _stops_with_indices(call: Call, source: View, target: View) -> list[_Pair]:
    shape, size, index_type = source.shape, source.itemsize, _slot_type(source.shape[1])
    stops: list[_Pair] = []
    if size > 1:
        stops = [(call.scratch(shape, source.dtype), call.scratch(shape, index_type))]
    if size > 2:  # until the last pass, the result's memory serves as the other buffer
        room = target.reshape(-1).view(source.dtype)
        if size + index_type.itemsize <= target.itemsize:
            indices = room[source.size :].view(index_type).reshape(shape)
        else:
            indices = call.scratch(shape, index_type)
        stops += [(room[: source.size].reshape(shape), indices), stops[0]] * (size // 2 - 1)
    return [*stops, (None, target)]


def _run_gpu_passes(call: Call, words: View, stops: list[_Pair], order: Order) -> None:
    """One pass for each digit, lowest first, to each of `stops` in turn."""
    (rows, length), has_indices = words.shape, stops[-1][1] is not None
    slot_type = _slot_type(length)
    tile = _SMALL_GPU_TILE if length <= _SMALL_GPU_TILE else _GPU_TILE
    if tile * (words.itemsize + has_indices * slot_type.itemsize) > _GPU_TILE_BYTES:
        tile //= 2
    chunk = tile * max(
        cdiv(rows * length, _GPU_CHUNKS * tile), cdiv(_LEAST_GPU_CHUNK_BYTES, tile * words.itemsize)
    )
    groups, size = (rows, cdiv(length, chunk)), (1, DIGITS)
    counts = call.scratch((rows, DIGITS, groups[1] + 1), slot_type) if length > tile else None
    source: _Pair = (words, None)
    for number, target in enumerate(stops):
        rest = counts, order, number * DIGIT_BITS, chunk
        if counts is not None:
            call.launch(radix_gpu.count_digits, source[0], *rest, groups=groups, group_size=size)
            scanners = 1, 32 if groups[1] <= 128 else 512
            call.launch(radix_gpu.scan_counts, counts, groups=(rows, DIGITS), group_size=scanners)
        call.launch(radix_gpu.scatter_by_digit, source, target, *rest, tile, groups=groups, group_size=size)
        source = target

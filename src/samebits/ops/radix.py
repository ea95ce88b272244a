"""Stable sorting of contiguous rows: the passes, their buffers, and each device's share of a row."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from samebits.frontend.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.kernels import radix_cpu, radix_gpu
from samebits.ops.kernels.keys import DIGIT_BITS, DIGITS, sort_by_ranks
from samebits.runtime.views import View, as_bits, element_type

Order = tuple[Any, Any]  # as `kernels.keys` describes it
_Pair = tuple[View | None, View | None]  # words and their indices
_Pass = Callable[[_Pair, _Pair, int], None]

# Up to these lengths, comparing all pairs of a row beats the passes.
_SHORT_ROW = {"cpu": 96, "gpu": 256}
_FEW_GPU_ELEMENTS = 2048

_LEAST_CPU_CHUNK = 1 << 15
_CPU_CHUNKS_PER_WORKER = 4
_LONGEST_CHUNK = 1 << 30  # its counts fit 32 bits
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
    """Whether rows are sorted in one launch, which takes any strides and needs no other memory."""
    return length <= _SHORT_ROW[call.family] or (call.family == "gpu" and rows * length <= _FEW_GPU_ELEMENTS)


def sort_rows(call: Call, source: View, target: View, order: Order, spare: View | None = None) -> None:
    """`target` gets each row of `source` in order. `spare` is memory of their size that may be overwritten.

    `source` may be `target` if an element has several bytes, and may be `spare` if it has one.
    """
    source, target = as_bits(source), as_bits(target)
    if is_short(call, *source.shape):
        call.launch(sort_by_ranks, source, target, None, order, threads=source.shape)
        return
    stops: list[_Pair] = [(target, None)]
    if source.itemsize > 1:
        spare = call.scratch(source.shape, source.dtype) if spare is None else as_bits(spare)
        stops = [(spare, None), (target, None)] * (source.itemsize // 2)
    _run_passes(call, source, stops, order)


def argsort_rows(call: Call, source: View, target: View, order: Order) -> None:
    """`target`, a contiguous array of i64, gets the positions that put each row of `source` in order."""
    source = as_bits(source)
    if is_short(call, *source.shape):
        call.launch(sort_by_ranks, source, None, target, order, threads=source.shape)
        return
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
    _run_passes(call, source, [*stops, (None, target)], order)


def _slot_type(length: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if length <= _LONGEST_CHUNK else np.int64)


def _run_passes(call: Call, words: View, stops: list[_Pair], order: Order) -> None:
    """One pass for each digit, lowest first, to each of `stops` in turn."""
    has_indices = stops[-1][1] is not None
    one_pass = (
        _cpu_pass(call, words, order) if call.family == "cpu" else _gpu_pass(call, words, order, has_indices)
    )
    source: _Pair = (words, None)
    for number, target in enumerate(stops):
        one_pass(source, target, number * DIGIT_BITS)
        source = target


def _cpu_pass(call: Call, words: View, order: Order) -> _Pass:
    rows, length = words.shape
    wanted = min(
        cdiv(_CPU_CHUNKS_PER_WORKER * getattr(call.device, "workers", 1), rows),
        cdiv(length, _LEAST_CPU_CHUNK),
    )
    chunk = min(cdiv(length, wanted), _LONGEST_CHUNK)
    groups = rows, cdiv(length, chunk)
    counts = call.scratch((*groups, DIGITS), np.uint32) if chunk < length else None

    def run(source: _Pair, target: _Pair, shift: int) -> None:
        rest = counts, order, shift, chunk
        if counts is not None:
            call.launch(radix_cpu.count_digits, source[0], *rest, groups=groups, group_size=(1, 1))
        call.launch(radix_cpu.scatter_by_digit, source, target, *rest, groups=groups, group_size=(1, 1))

    return run


def _gpu_pass(call: Call, words: View, order: Order, has_indices: bool) -> _Pass:
    rows, length = words.shape
    slot_type = _slot_type(length)
    tile = _SMALL_GPU_TILE if length <= _SMALL_GPU_TILE else _GPU_TILE
    if tile * (words.itemsize + has_indices * slot_type.itemsize) > _GPU_TILE_BYTES:
        tile //= 2
    chunk = tile * max(
        cdiv(rows * length, _GPU_CHUNKS * tile), cdiv(_LEAST_GPU_CHUNK_BYTES, tile * words.itemsize)
    )
    groups, size = (rows, cdiv(length, chunk)), (1, DIGITS)
    counts = call.scratch((rows, DIGITS, groups[1] + 1), slot_type) if length > tile else None

    def run(source: _Pair, target: _Pair, shift: int) -> None:
        rest = counts, order, shift, chunk
        if counts is not None:
            call.launch(radix_gpu.count_digits, source[0], *rest, groups=groups, group_size=size)
            call.launch(
                radix_gpu.scan_counts, counts, groups=(rows, DIGITS), group_size=_scan_size(groups[1])
            )
        call.launch(radix_gpu.scatter_by_digit, source, target, *rest, tile, groups=groups, group_size=size)

    return run


def _scan_size(chunks: int) -> tuple[int, int]:
    return 1, 32 if chunks <= 128 else 512

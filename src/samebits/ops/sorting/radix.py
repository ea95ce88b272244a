"""A GPU's radix sort: its passes, and the buffers that they go between."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.sorting.kernels import radix_gpu
from samebits.ops.sorting.kernels.keys import Order
from samebits.ops.sorting.kernels.radix_gpu import DIGIT_BITS, DIGITS
from samebits.runtime.views import View

_Pair = tuple[View | None, View | None]  # words and their indices

LONGEST_CHUNK = 1 << 30  # its counts fit 32 bits

_CHUNKS, _COUNTING_CHUNKS = 4096, 1024
_LEAST_LOOKING_BACK = 1 << 22  # elements of a row
_LEAST_CHUNK_BYTES = 16 * 1024  # so that the counts stay a small part of the memory
_TILES = 512, 1024, 2048, 3072, 4096
_COUNT_BYTES, _MASK_BYTES = 12 * 1024, 8 * 1024  # of shared memory, beside the tile
_MOST_PAIRS = 3072  # more take so many registers that a multiprocessor holds only one group


def slot_type(length: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if length <= LONGEST_CHUNK else np.int64)


def sort_lines(call: Call, words: View, target: View, order: Order, gives_indices: bool) -> None:
    """Along the last of three axes. `target` is contiguous once the last two are swapped."""
    shape, is_turned = (-1, words.shape[2]), words.shape[1] > 1
    rows = (call.scratch(target.shape, target.dtype) if is_turned else target).reshape(shape)
    if gives_indices:
        source = call.reshaped(words, shape)
        stops = _stops_with_indices(call, source, rows)
    elif is_turned:  # the target's memory is the second buffer, until the rows are turned into it
        spare = target.mT.reshape(shape)
        stops = [(rows if left % 2 else spare, None) for left in range(words.itemsize, 0, -1)]
        source = rows if len(stops) > 1 else spare
        call.copy(source.reshape(words.shape), words)
    else:
        source, stops = words[:, 0], [(rows, None)]
        if words.itemsize > 1:
            stops = [(call.scratch(rows.shape, rows.dtype), None), *stops] * (words.itemsize // 2)
    _run_passes(call, source, stops, order)
    if is_turned:
        call.copy(target, rows.reshape(target.shape))


def _stops_with_indices(call: Call, source: View, target: View) -> list[_Pair]:
    shape, size, index_type = source.shape, source.itemsize, slot_type(source.shape[1])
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


def _run_passes(call: Call, words: View, stops: list[_Pair], order: Order) -> None:
    """One pass for each digit, lowest first, to each of `stops` in turn."""
    (rows, length), has_indices = words.shape, stops[-1][1] is not None
    slots = slot_type(length)
    room, itemsize = (
        call.capabilities.fast_shared_bytes - _COUNT_BYTES,
        words.itemsize + has_indices * slots.itemsize,
    )
    most = min(room // itemsize, _MOST_PAIRS if has_indices else _TILES[-1])
    # Each element of a thread takes a dozen collectives, and hundreds of barriers compile slowly.
    most = max(most, _TILES[0]) if call.capabilities.has_whole_subgroups else _TILES[0]
    tiles = [tile for tile in _TILES if tile <= most]
    tile = next((tile for tile in tiles if length <= tile), tiles[-1])
    if _LEAST_LOOKING_BACK <= length <= LONGEST_CHUNK and not call.capabilities.may_stall:
        _run_passes_looking_back(call, words, stops, order, tile, tile * itemsize + _MASK_BYTES <= room)
        return
    chunk = tile * max(cdiv(rows * length, _CHUNKS * tile), cdiv(_LEAST_CHUNK_BYTES, tile * words.itemsize))
    groups, size = (rows, cdiv(length, chunk)), (1, DIGITS)
    counts = call.scratch((rows, DIGITS, groups[1] + 1), slots) if length > tile else None
    source: _Pair = (words, None)
    for number, target in enumerate(stops):
        rest = counts, order, number * DIGIT_BITS, chunk
        if counts is not None:
            call.launch(radix_gpu.count_digits, source[0], *rest, groups=groups, group_size=size)
        if groups[1] > radix_gpu.FEW_CHUNKS:
            scanners = 1, 32 if groups[1] <= 128 else 512
            call.launch(radix_gpu.scan_counts, counts, groups=(rows, DIGITS), group_size=scanners)
        call.launch(radix_gpu.scatter_by_digit, source, target, *rest, tile, groups=groups, group_size=size)
        source = target


def _run_passes_looking_back(
    call: Call, words: View, stops: list[_Pair], order: Order, tile: int, has_masks: bool
) -> None:
    """All digits are counted at once, and then each pass reads its keys only once."""
    (rows, length), size = words.shape, (1, DIGITS)
    chunk, tiles = tile * cdiv(rows * length, _COUNTING_CHUNKS * tile), cdiv(length, tile)
    totals = call.zeros((len(stops), rows, DIGITS), np.int32)
    counted = words, totals, order, chunk, len(stops)
    call.launch(radix_gpu.count_all_digits, *counted, groups=(rows, cdiv(length, chunk)), group_size=size)
    boards = call.scratch((rows, tiles + 1, DIGITS), np.int32)
    source: _Pair = (words, None)
    for number, target in enumerate(stops):
        call.fill(boards, 0)
        given = source, target, totals[number], boards, order, number * DIGIT_BITS, tile, has_masks
        launch = partial(call.launch, radix_gpu.scatter_looking_back, *given, group_size=size)
        launch(True, groups=(rows, length // tile))
        if length % tile:  # In one kernel, the code for a short tile would take registers from all.
            launch(False, groups=(rows, 1))
        source = target

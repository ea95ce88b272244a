"""A Vulkan device's memory, and copies to and from it."""

import random

import numpy as np
import pytest

import samebits as sb
from samebits.backends.vulkan import memory, queue


def test_free_ranges_serve_the_best_fit_and_merge_again():
    rng, ranges, used = random.Random(0), memory.FreeRanges(), np.zeros(500, bool)
    ranges.add(0, len(used))
    blocks = []
    for _ in range(1000):
        edges = np.flatnonzero(np.diff(used, prepend=True, append=True)).reshape(-1, 2).tolist()
        size = rng.randint(1, 40)
        fits = [(end - start, start, end) for start, end in edges if end - start >= size]
        found = ranges.take(size, len(used))
        assert found == (min(fits)[1:] if fits else None)
        if found:
            start, end = found
            if start + size < end:
                ranges.add(start + size, end)
            used[start : start + size] = True
            blocks.append((start, start + size))
        while blocks and rng.random() < 0.45:
            start, end = blocks.pop(rng.randrange(len(blocks)))
            used[start:end] = False
            ranges.add(start, end)


@pytest.mark.parametrize("count", [1, 1 << 16, (1 << 16) + 1, 3 * queue._HALF_BYTES + 5])
def test_bytes_come_back_as_they_went(vulkan, count):
    data = np.random.default_rng(count).integers(0, 256, count, np.uint8)
    first, second = sb.asarray(data, device=vulkan), sb.asarray(~data, device=vulkan)
    assert np.array_equal(first.copy().numpy(), data) and np.array_equal(second.numpy(), ~data)


def test_many_small_uploads_keep_their_own_bytes(vulkan):
    host, arrays = np.zeros(5000, np.int64), []
    for number in range(80):  # more than all the batches have room for
        host[:] = number
        arrays.append(sb.asarray(host, device=vulkan))
    assert [set(each.numpy().tolist()) for each in arrays] == [{number} for number in range(80)]


def test_any_range_of_bytes_is_cleared(vulkan):
    gpu = sb.device(vulkan)
    block = gpu.allocate(16)
    for start in range(5):
        for count in range(11):
            host, expected = np.ones((2, 16), np.uint8)
            gpu.upload(block.address, host.ctypes.data, 16)
            gpu.zero(block.address + start, count)
            gpu.download(host.ctypes.data, block.address, 16)
            expected[start : start + count] = 0
            assert np.array_equal(host, expected)


def test_freed_buffers_go_back_to_the_driver(vulkan):
    gpu = sb.device(vulkan)
    pool = gpu.queue.pool
    before, most = pool.held_bytes, 0
    for step in range(30):  # each is too large for the buffers of those before
        gpu.allocate((40 + 3 * step) << 20)
        most = max(most, pool.held_bytes)
    assert most - before < 600 << 20
    gpu.allocate(200 << 20)
    pool._idle._waiter.join(30)
    assert pool.held_bytes <= before


def test_a_shortage_is_an_error_that_leaves_the_device_usable(vulkan, monkeypatch):
    gpu = sb.device(vulkan)
    pool = gpu.queue.pool
    with pytest.raises(sb.DeviceError, match="out of memory: 9,007,199,254,740,992 bytes are needed"):
        sb.zeros(1 << 50, device=vulkan)
    monkeypatch.setattr(pool, "_largest", 64 << 20)
    with pytest.raises(sb.DeviceError, match="in one piece, and the driver gives only 67,108,864"):
        gpu.allocate(1 << 30)
    with gpu.reserved():
        pool._release_empty()
    monkeypatch.setattr(pool, "_capacity", pool.held_bytes + (100 << 20))
    cycle = []
    with pytest.raises(sb.DeviceError, match="out of memory"):
        for _ in range(pool._capacity // (60 << 20) + 1):  # other tests' buffers may have room
            cycle.append(gpu.allocate(60 << 20))
    cycle.append(cycle)
    del cycle
    assert gpu.allocate(60 << 20).address % 256 == 0


def test_arrays_reach_other_libraries_only_as_copies(vulkan):
    x = sb.asarray(np.arange(3), device=vulkan)
    assert np.from_dlpack(x, device="cpu", copy=True).tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="shares no memory with other libraries"):
        x.__dlpack__()

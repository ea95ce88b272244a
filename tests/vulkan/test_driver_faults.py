"""Integer operations that NVIDIA's Vulkan driver merges wrongly when it can see them."""

import numpy as np
import pytest
from tape.random_tapes import check_seed

import samebits as sb

rng = np.random.default_rng(0)


@sb.kernel
def scale(words, halves, out):
    i = sb.global_id()
    wide, narrow = sb.i64(words[i]), sb.i32(halves[i])
    out[0, i] = wide << 31
    out[1, i] = sb.i64(words[i] + 1) * 2**31
    out[2, i] = -(2**31) * sb.i64(words[i] + 2)
    out[3, i] = sb.i64(words[i] + 3) << 16 << 15
    out[4, i] = sb.i64(sb.u64(words[i] + 4) << 31)
    out[5, i] = sb.i64(i) << 31
    out[6, i] = narrow << 15
    out[7, i] = sb.i32(halves[i] + 1) * 2**15
    for shift in range(29, 33):
        out[8, i] ^= sb.i64(words[i] + 5) << shift


def test_a_widened_integer_is_scaled_by_the_top_bit_of_its_old_type(vulkan):
    words, halves = rng.integers(-(2**30), 2**30, 64, np.int32), rng.integers(-(2**14), 2**14, 64, np.int16)
    out = np.zeros((9, 64), np.int64)
    scale.launch(words, halves, out, threads=64, device=vulkan)
    sb.synchronize()
    wide, narrow = words.astype(np.int64), halves.astype(np.int64)
    scaled = [wide, wide + 1, -(wide + 2), wide + 3, wide + 4, np.arange(64)]
    assert np.array_equal(out[:6], np.array(scaled) * 2**31)
    assert np.array_equal(out[6:8], np.array([narrow, narrow + 1]) * 2**15)
    assert np.array_equal(out[8], np.bitwise_xor.reduce([wide + 5 << shift for shift in range(29, 33)]))


@sb.kernel
def choose_by_parity(x, out):
    i = sb.global_id()
    whole = sb.i64(x[i]) if x[i] < 1e9 else 7
    out[0, i] = i if sb.i32(whole) & 1 else -i
    out[1, i] = i if sb.u8(whole) & 1 else -i
    out[2, i] = i if sb.i8(whole) << 7 < 0 else -i
    out[3, i] = i if whole << 63 < 0 else -i
    out[4, i] = i if sb.u64(whole) % 2 else -i


def test_the_lowest_bit_of_a_wide_integer_decides(vulkan):
    x, out, i = rng.uniform(0, 1000, 64), np.zeros((5, 64), np.int64), np.arange(64)
    choose_by_parity.launch(x, out, threads=64, device=vulkan)
    sb.synchronize()
    assert (out == np.where(x.astype(np.int64) % 2, i, -i)).all()


@pytest.mark.slow
def test_a_tape_that_chooses_by_parity(vulkan):
    check_seed(268, vulkan)

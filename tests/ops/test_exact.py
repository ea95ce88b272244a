"""Exact sums against fractions."""

import ml_dtypes
import numpy as np
import pytest
from ops.fold_definitions import assert_same, exact_sum, sample

import samebits as sb


def cancelling(shape, dtype):
    """Terms of every size, whose large ones cancel, and whose running sums overflow."""
    bits = sample(shape, f"u{np.dtype(dtype).itemsize}").view(dtype)
    large = np.where(np.isfinite(bits), bits, np.finfo(dtype).max)
    return np.random.default_rng(0).permutation(np.concatenate([large, -large, sample(shape, dtype)]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fsum_rounds_once(on_device, dtype):
    x = cancelling(701, dtype)
    assert_same(sb.ops.fsum(x), exact_sum(x))


@pytest.mark.parametrize("axis", [0, 1])
def test_fsum_along_an_axis_passes_the_checker(execution, axis):
    x = cancelling((23, 17), np.float32) / 128
    with sb.device("reference"), sb.checking():
        assert_same(sb.ops.fsum(x, axis), np.apply_along_axis(exact_sum, axis, x))


def test_special_values(on_device):
    most = np.finfo(np.float32).max
    for terms, expected in [
        ([], 0),
        ([-0.0, -0.0], 0),
        ([1, 2**-24, 2**-149], 1 + 2**-23),
        ([most, most, -most], most),
        ([most, most], np.inf),
        ([-np.inf, most, most], -np.inf),
        ([np.inf, -np.inf], np.nan),
        ([1, -np.nan], np.nan),
    ]:
        assert_same(sb.ops.fsum(np.float32(terms)), np.float32(expected))


def test_narrow_floats_and_integers_round_once_too():
    with sb.device("reference"), sb.checking():
        assert_same(sb.ops.fsum(np.float16([2048, 1, 2**-24])), np.float16(2050))
        assert_same(sb.ops.fsum(np.array([256, 1, 2.0**-100], ml_dtypes.bfloat16)), ml_dtypes.bfloat16(258))
        assert_same(sb.ops.fsum(np.int64([2**62 + 1, -(2**62), 2**53 + 1])), 2.0**53 + 2)
        assert_same(sb.ops.fsum(np.full(3, 2**64 - 1, np.uint64)), float(3 * (2**64 - 1)))

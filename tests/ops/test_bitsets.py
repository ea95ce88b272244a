"""Bit sets against Python's integers."""

import numpy as np
import pytest
from ops.fold_definitions import assert_same, sample
from ops.order_samples import awkward

import samebits as sb


def words_of(row):
    pieces = (row[start : start + 32] for start in range(0, len(row), 32))
    return np.array([sum(1 << n for n, value in enumerate(piece) if value) for piece in pieces], np.uint32)


@pytest.mark.parametrize("length", [0, 1, 31, 32, 33, 1023, 1024, 1025, 5000])
def test_pack_unpack_and_count(on_device, length):
    mask = sample(length, bool)
    words = sb.ops.pack_bits(mask)
    assert_same(words, words_of(mask))
    assert_same(sb.ops.unpack_bits(words, length), mask)
    assert_same(sb.ops.unpack_bits(words), np.pad(mask, (0, -length % 32)))
    assert_same(sb.ops.bitset_count(words), mask.sum())


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_along_an_axis(on_device, axis):
    x = awkward((40, 3, 70))
    words = sb.ops.pack_bits(x, axis)
    assert_same(words, np.apply_along_axis(words_of, axis, x))
    assert_same(sb.ops.unpack_bits(words, x.shape[axis], axis), x != 0)
    assert_same(sb.ops.bitset_count(words, axis), (x != 0).sum(axis))


def test_counting_long_rows_overwrites_out(on_device):
    words, out = sample((2, 20_001), np.uint32), np.full(2, 7)
    sb.ops.bitset_count(words, axis=1, out=out)
    assert_same(out, np.bitwise_count(words).sum(1, np.int64))


def test_the_checker_finds_nothing():
    mask = sample((2, 1100), bool)
    with sb.device("reference"), sb.checking():
        words = sb.ops.pack_bits(mask)
        assert_same(sb.ops.unpack_bits(words, 1100), mask)
        assert sb.ops.bitset_count(words) == mask.sum()


def test_bad_calls():
    with pytest.raises(sb.LaunchError, match="`words` is int64"):
        sb.ops.bitset_count(np.zeros(2, np.int64))
    with pytest.raises(sb.LaunchError, match="count=65 is more than the 64 bits"):
        sb.ops.unpack_bits(np.zeros(2, np.uint32), 65)

"""Segments and sparse products against a loop over slices."""

from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse
from ops.fold_definitions import assert_same, quick_tree, sample, serial, waited

import samebits as sb

LENGTHS = [0, 1, 2, 31, 32, 33, 0, 257, 1023, 1024, 1025, 3, 5000, 2048, *range(40), *range(120, 131), 64, 0]
OFFSETS = np.cumsum([3, *LENGTHS])


def by_segment(values, offsets, fold=quick_tree):
    nothing = np.zeros_like(values[0])
    return np.array(
        [fold(values[start:stop]) if stop > start else nothing for start, stop in pairwise(offsets)]
    )


def test_each_segment_is_a_tree_with_masked_terms_as_minus_zero(anywhere):
    x, mask = sample(OFFSETS[-1] + 5), sample(OFFSETS[-1] + 5, bool)
    x[~mask] = np.nan
    expected = by_segment(np.where(mask, x, np.float32(-0.0)), OFFSETS)
    assert_same(sb.ops.segment_reduce(x, OFFSETS, mask=mask), expected)


def test_one_huge_segment(anywhere):
    x = sample(300_001)
    assert_same(sb.ops.segment_reduce(x, np.array([1, len(x)])), [quick_tree(x[1:])])


def test_serial_skips_masked_terms(anywhere):
    x, mask, offsets = sample(100), sample(100, bool), np.array([0, 0, 7, 100], np.uint8)
    expected = [serial(x[start:stop][mask[start:stop]]) for start, stop in pairwise(offsets)]
    assert_same(sb.ops.segment_reduce(x, offsets, mask=mask, order="serial"), expected)


@pytest.mark.parametrize("width", [2, 19])
def test_rows_of_values(anywhere, width):
    x, offsets = sample((1200, width)), np.array([0, 5, 5, 70, 1200])
    assert_same(sb.ops.segment_reduce(x, offsets), by_segment(x, offsets))


def test_other_operators_and_axes(execution):
    x, offsets = sample((2, 1100), np.int16), [0, 5, 5, 1100]
    expected = np.stack([x[:, start:stop].max(1, initial=-(1 << 15)) for start, stop in pairwise(offsets)], 1)
    assert_same(sb.ops.segment_reduce(x, offsets, "max", axis=1, device="reference"), expected)


def test_no_segments_and_no_values(on_device):
    assert_same(sb.ops.segment_reduce(sample(3), [0]), np.float32([]))
    assert_same(sb.ops.segment_reduce(np.float32([]), [0, 0]), np.float32([0]))


@pytest.mark.parametrize("offsets", [[0, 2000, 1000, 3000], [-1, 5], [0, 3001], [2**62, -(2**62)]])
def test_bad_offsets(on_device, offsets):
    with pytest.raises(sb.LaunchError, match="offsets decrease or lie outside") as raised:
        waited(sb.ops.segment_reduce(sample(3000), offsets))
    assert "test_segments.py" in str(raised.value)


def test_bad_calls():
    x = np.ones(4)
    with pytest.raises(sb.LaunchError, match="`offsets` is float64"):
        sb.ops.segment_reduce(x, [0.0, 4.0])
    with pytest.raises(sb.LaunchError, match="`offsets` is empty"):
        sb.ops.segment_reduce(x, [])
    with pytest.raises(sb.LaunchError, match=r"`mask` is bool of shape \(3,\)"):
        sb.ops.segment_reduce(x, [0, 4], mask=np.ones(3, bool))


def matrix():
    offsets = (OFFSETS - OFFSETS[0]).astype(np.int32)
    columns = np.random.default_rng(0).integers(0, 50, offsets[-1], np.int32)
    return scipy.sparse.csr_array((sample(offsets[-1]), columns, offsets), (len(LENGTHS), 50))


@pytest.mark.slow
def test_spmv_sums_rounded_products_in_stored_order(anywhere):
    a, x = matrix(), sample(50, seed=1)
    assert_same(sb.ops.spmv(a, x), by_segment(a.data * x[a.indices], a.indptr))


@pytest.mark.parametrize(("mean", "width", "order"), [(3, 2, "tree"), (24, 17, "tree"), (5, 1, "serial")])
@pytest.mark.slow
def test_spmv_of_short_rows_and_several_complex_vectors(anywhere, mean, width, order):
    lengths = np.random.default_rng(0).poisson(mean, 70) + 90 * (np.arange(70) == 9)
    offsets, x = np.append(0, np.cumsum(lengths)), sample((50, 2 * width)).view(np.complex64)
    a = scipy.sparse.csr_array((sample(offsets[-1]), np.arange(offsets[-1]) * 7 % 50, offsets), (70, 50))
    rows = np.split(a.data[:, None] * x[a.indices].view(np.float32), offsets[1:-1])
    expected = [
        (quick_tree if order == "tree" else serial)(row) if len(row) else np.zeros(2 * width, "f4")
        for row in rows
    ]
    assert_same(sb.ops.spmv(a, x, order=order).view(np.float32), expected)


@pytest.mark.parametrize("column", [-1, 50])
@pytest.mark.parametrize("position", [1, 4000])
def test_spmv_with_a_column_out_of_range(on_device, position, column):
    a = matrix()
    a.indices[position] = column
    with pytest.raises(sb.LaunchError, match="column index is out of range"):
        waited(sb.ops.spmv(a, sample(50)))


def test_bad_spmv_calls():
    with pytest.raises(sb.LaunchError, match="`csc_array`, not a CSR matrix"):
        sb.ops.spmv(matrix().tocsc(), sample(50))
    with pytest.raises(sb.LaunchError, match=r"`x` has shape \(49,\)"):
        sb.ops.spmv(matrix(), sample(49))

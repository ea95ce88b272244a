"""Counts and sums by bin against NumPy and fractions."""

import numpy as np
import pytest
from ops.fold_definitions import assert_same, exact_sum, sample, waited

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS
from samebits.ops.calls import kernels_for


def indices(count, size, dtype=np.int32):
    return np.random.default_rng(size).integers(0, size, count, dtype)


@pytest.mark.parametrize(("size", "dtype"), [(9, np.int32), (9001, np.int64)])
def test_bincount(anywhere, size, dtype):
    x = indices(99, size, dtype)
    assert_same(sb.ops.bincount(x), np.bincount(x))


@pytest.mark.parametrize("count", [0, 1, 99])
def test_bytes_give_as_many_bins_as_they_reach(on_device, count):
    x = indices(count, 200, np.uint8)
    for minlength in (0, 250, 300):
        assert_same(sb.ops.bincount(x, minlength=minlength), np.bincount(x, minlength=minlength))
    out = np.full_like(np.bincount(x), 7)
    assert sb.ops.bincount(x, out=out) is out
    assert_same(out, np.bincount(x))


@pytest.mark.parametrize(("size", "dtype"), [(256, np.uint8), (8200, np.int64)])
def test_many_values(compiled, size, dtype):
    x = indices(140_001, size, dtype)
    assert_same(sb.ops.bincount(x), np.bincount(x))


@pytest.mark.parametrize(("count", "dtype"), [(16_411, np.uint8), (4111, np.int32)])
def test_whole_turns_of_a_gpus_group_pass_the_checker(count, dtype):
    x = indices(count, 256, dtype)
    with sb.device("reference"), sb.checking(), kernels_for(SIMT_GROUPS):
        assert_same(sb.ops.bincount(x), np.bincount(x))


def test_weights_sum_exactly():
    x, weights = indices(500, 7), sample(500, np.float64)
    sums = sb.ops.bincount(x, weights, device="reference")
    assert_same(sums, [exact_sum(weights[x == value]) for value in range(7)])


@pytest.mark.parametrize("row", [(), (3,)])
def test_scatter_add_is_exact(anywhere, row):
    index, values = indices(500, 7), sample((500, *row))
    sums = [np.apply_along_axis(exact_sum, 0, values[index == cell]) for cell in range(8)]
    assert_same(sb.ops.scatter_add(index, values, 8), sums)


@pytest.mark.parametrize("size", [7, 5000])
def test_scatter_add_wraps_integers(anywhere, size):
    index, values, expected = indices(99, size), sample(99, np.int8), np.zeros(size, np.int8)
    np.add.at(expected, index, values)
    assert_same(sb.ops.scatter_add(index, values, size), expected)


def test_scatter_add_of_one_number_and_of_nothing():
    with sb.device("reference"):
        assert_same(sb.ops.scatter_add([[0, 2], [2, 2]], 0.5, 3), [0.5, 0, 1.5])
        assert_same(sb.ops.scatter_add([], np.float32([]), 2), np.float32([0, 0]))


@pytest.mark.parametrize("bad", [-1, 5000])
@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 7), (np.int8, 7), (np.int8, 5000), (np.int8, 0)])
def test_an_index_out_of_range(on_device, dtype, size, bad):
    with pytest.raises(sb.BoundsError, match=rf"the index \[{bad}\] is out of range"):
        waited(sb.ops.scatter_add(np.int32([bad, 1, 2]), np.ones(3, dtype), size))


def assert_histogram(x, *args, **options):
    for ours, numpys in zip(
        sb.ops.histogram(x, *args, **options), np.histogram(x, *args, **options), strict=True
    ):
        assert_same(ours, numpys)


def test_even_bins_are_numpys_at_every_edge(anywhere):
    edges = np.histogram_bin_edges(np.float32([]), 9, (-1, 0.7))
    x = np.concatenate([sample(21), edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    assert_histogram(x, 9)
    assert_histogram(np.append(x, np.float32([np.nan, np.inf])), 9, (-1, 0.7))


def test_other_histograms():
    with sb.device("reference"), sb.checking():
        assert_histogram(sample((9, 11), np.int8), [-100, -3.5, 0, 0, 64])
        assert_histogram(sample(50, np.int16), 7, weights=sample(50, np.int32) >> 8)
        assert_histogram(sample(50, np.int8), range(-90, 90, 25))
        assert_histogram(np.full(3, 2.0))
        assert_histogram(np.zeros(0), 3)


@pytest.mark.parametrize(
    ("call", "why"),
    [
        (lambda: sb.ops.bincount([1, -2]), "holds -2, which is no bin"),
        (lambda: sb.ops.bincount([1.0]), "`x` is float64"),
        (lambda: sb.ops.bincount([[1]]), r"shape \(1, 1\)"),
        (lambda: sb.ops.bincount([1], [1, 2]), "one weight for each value"),
        (lambda: sb.ops.bincount([1], minlength=-1), "minlength=-1"),
        (lambda: sb.ops.bincount([2**62]), "out of memory"),
        (lambda: sb.ops.bincount(np.uint64([2**64 - 1])), "out of memory"),
        (lambda: sb.ops.scatter_add([0, 1], [1.0], 2), "one value, or one row"),
        (lambda: sb.ops.scatter_add([0.0], [1.0], 2), "`index` is float64"),
        (lambda: sb.ops.histogram([1.0], 0), "bins=0"),
        (lambda: sb.ops.histogram([1.0], "auto"), "bins='auto'"),
        (lambda: sb.ops.histogram([1.0], [1]), "at least two edges"),
        (lambda: sb.ops.histogram([1.0], [2, 1]), "must not decrease"),
        (lambda: sb.ops.histogram([1.0], 3, (2, 1)), "the lower first"),
        (lambda: sb.ops.histogram([1.0, np.nan]), "not finite"),
        (lambda: sb.ops.histogram([1.0, 1 + 2**-52]), "too narrow"),
    ],
)
def test_bad_calls(call, why):
    with sb.device("reference"), pytest.raises(sb.Error, match=why):
        call()

"""Reductions against the tree, a plain loop and NumPy."""

import ml_dtypes
import numpy as np
import pytest
from ops.fold_definitions import assert_same, lines, quick_tree, resident, sample, serial, tree

import samebits as sb

NAN = np.float32("nan")


def test_the_two_ways_to_write_the_tree_agree():
    x = sample(70)
    for length in range(1, 71):
        assert_same(quick_tree(x[:length]), tree(x[:length]))
    assert tree(x) != serial(x)


@pytest.mark.parametrize("length", [1, 2, 17, 127, 129, 255, 256, 513, 1023, 1024, 1025])
def test_sum_is_the_tree(anywhere, length):
    x = sample(length, seed=length)
    assert_same(sb.ops.sum(x), quick_tree(x))


def test_a_long_sum(long):
    x = sample(long)
    assert_same(sb.ops.sum(x), quick_tree(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_braids_of_several_sizes(dtype):
    x = sample((2, 3 * 8192 + 300), dtype)
    assert_same(sb.ops.sum(x, 1, device="cpu"), quick_tree(x.T))
    x[1, 20_000] = 1e30
    assert_same(sb.ops.max(x, 1, device="cpu"), x.max(1))


LAYOUTS = {
    "rows": ((5, 301), lambda x: x, 1),
    "columns": ((531, 37), lambda x: x, 0),
    "short rows": ((50, 27), lambda x: x, -1),
    "middle": ((3, 7, 18), lambda x: x, 1),
    "outer axes": ((7, 2, 150), lambda x: x, (2, 0)),
    "backwards": ((700,), lambda x: x[::-2], None),
    "transposed": ((128, 18), lambda x: x.T, None),
    "no axes": ((40,), lambda x: x, ()),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_strides_and_other_axes_change_nothing(anywhere, name):
    shape, view, axis = LAYOUTS[name]
    x = sample(shape)
    expected = x if axis == () else quick_tree(lines(view(x), axis))
    given = view(resident(x))
    assert_same(sb.ops.sum(given, axis), expected)
    assert_same(
        sb.ops.sum(given, axis, keepdims=True), expected.reshape(view(x).sum(axis, keepdims=True).shape)
    )


def test_serial_is_a_plain_loop(anywhere):
    x = sample((45, 19))
    assert_same(sb.ops.sum(x, order="serial"), serial(x.ravel()))
    assert_same(sb.ops.sum(x, 0, order="serial"), serial(x))


def test_prod_and_dot(anywhere):
    a, b = 1 + sample(100, np.float64) / 64, sample(100, seed=1)
    assert_same(sb.ops.prod(a), tree(a, np.multiply))
    assert_same(sb.ops.dot(a, b), tree(a * b))


def test_dot_pairs_the_axes_that_numpy_does():
    a, b = sample((2, 3, 5), np.int8), sample((4, 5, 6), np.int8)
    with sb.device("reference"):
        assert_same(sb.ops.dot(a, b), np.dot(a, b))
        assert_same(sb.ops.dot(a, b[0, :, 0]), np.dot(a, b[0, :, 0]))
        assert_same(sb.ops.dot(a, np.int8(3)), np.dot(a, np.int8(3)))
        assert_same(sb.ops.dot(a, a[0], axis=1), (a * a[0]).sum(1, np.int8))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_sum_in_f32_and_round_once(on_device, dtype):
    x = sample(100, dtype)
    assert_same(sb.ops.sum(x), tree(x.astype(np.float32)).astype(dtype))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("sum", np.int8),
        ("min", np.uint64),
        ("max", np.float32),
        ("any", np.float32),
        ("count_nonzero", np.int16),
        ("argmin", np.uint32),
        ("argmax", np.float64),
    ],
)
def test_results_that_no_order_changes_are_numpys(anywhere, name, dtype):
    x = sample((3, 101), dtype)
    x[0], x[1, ::2] = 0, x[1, 1]
    x[2] += x[2] % 2 == 0
    assert_same(getattr(sb.ops, name)(x, 1), getattr(np, name)(x, 1))


def test_the_first_of_equal_winners_in_a_long_line(long):
    x = sample(long)
    x[[long // 2, long // 2 + 1, -2]] = 999
    assert_same(sb.ops.argmax(x), long // 2)
    x[-1] = np.nan
    assert_same(sb.ops.argmax(x), long - 1)


@pytest.mark.parametrize(
    ("name", "dtype"), [("prod", np.uint16), ("all", bool), ("argmin", np.float16), ("max", np.int8)]
)
def test_more_of_those_down_columns(execution, name, dtype):
    x = sample((50, 17), dtype) | (np.arange(17) > 3) if dtype is bool else sample((50, 17), dtype)
    with sb.device("reference"), sb.checking():
        assert_same(getattr(sb.ops, name)(x, 0), getattr(np, name)(x, 0))


def test_nans_and_zeros(on_device):
    odd_nan = np.uint32(0xFFC12345).view(np.float32)
    x = np.array([[-0.0, -0.0], [-0.0, 0.0], [0.0, -0.0], [1, odd_nan], [np.inf, -np.inf]], np.float32)
    assert_same(sb.ops.sum(x, 1), np.float32([-0.0, 0, 0, NAN, NAN]))
    assert_same(sb.ops.sum(x[0], order="serial"), np.float32(0))
    assert_same(sb.ops.sum(x[3, 1:]), NAN)
    assert_same(sb.ops.min(x, 1), np.float32([-0.0, -0.0, -0.0, NAN, -np.inf]))
    assert_same(sb.ops.max(x, 1), np.float32([-0.0, 0, 0, NAN, np.inf]))
    assert_same(sb.ops.argmin(x, 1), x.argmin(1))


@pytest.mark.parametrize("name", ["sum", "prod", "any", "all", "count_nonzero"])
def test_empty_arrays(on_device, name):
    x = np.zeros((0, 3), np.float32)
    for axis in (None, 0, 1):
        assert_same(getattr(sb.ops, name)(x, axis), getattr(np, name)(x, axis))


@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
def test_nothing_to_choose_from(name):
    x = np.zeros((0, 3))
    assert getattr(sb.ops, name)(x, 1).shape == (0,)
    with pytest.raises(sb.LaunchError, match="no element to choose"):
        getattr(sb.ops, name)(x, 0)


def test_mismatched_dots():
    with pytest.raises(sb.LaunchError, match=r"shapes \(3,\) and \(4,\) do not match"):
        sb.ops.dot(np.ones(3), np.ones(4))
    with pytest.raises(sb.LaunchError, match="broadcast together"):
        sb.ops.dot(np.ones(3), np.ones(4), axis=0)
    with pytest.raises(sb.LaunchError, match="`b` is None"):
        sb.ops.dot(np.ones(3), None)


def test_more_than_two_billion_elements(cuda):
    row, rows = sample(1 << 20), 2049
    x = sb.zeros((rows, len(row)), sb.f32, device=cuda)
    x[:] = sb.asarray(row, device=cuda)
    totals = np.full(rows, quick_tree(row))
    assert_same(sb.ops.sum(x), tree(totals))
    ends = sb.ops.cumsum(x).reshape(x.shape)[:, -1]
    assert_same(ends, [tree(totals[: count + 1]) for count in range(rows)])
    x[-1, 5] = 999
    assert sb.ops.argmax(x).item() == (1 << 31) + 5

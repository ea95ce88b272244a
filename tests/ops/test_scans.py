"""Scans against the tree of each prefix, a plain loop and NumPy."""

import numpy as np
import pytest
from ops.fold_definitions import assert_same, quick_tree, resident, sample, tree, tree_scan

import samebits as sb
from samebits.ops.calls import Call
from samebits.ops.fold import folding


def test_the_quick_definition_gives_the_tree_of_each_prefix():
    x = sample(70)
    assert_same(tree_scan(x), [tree(x[: i + 1]) for i in range(70)])


@pytest.mark.parametrize("length", [1, 63, 65, 128, 1024, 1025])
def test_cumsum_is_the_tree_of_each_prefix(anywhere, length):
    x = sample(length, seed=length)
    assert_same(sb.ops.cumsum(x), tree_scan(x))


def test_a_long_scan(long):
    x = sample(long)
    assert_same(sb.ops.cumsum(x), tree_scan(x))


@pytest.mark.parametrize(("shape", "axis"), [((5, 301), 1), ((531, 37), 0), ((2, 20, 3), -1)])
def test_along_an_axis(anywhere, shape, axis):
    x = sample(shape)
    assert_same(sb.ops.cumsum(x, axis), np.moveaxis(tree_scan(np.moveaxis(x, axis, 0)), 0, axis))


def test_without_an_axis_a_view_is_flattened_in_c_order(on_device):
    x = sample((9, 14))
    assert_same(sb.ops.cumsum(resident(x).T), tree_scan(x.T.ravel()))


def test_a_view_that_is_narrowed_as_it_is_read(execution):
    x = sample((3, 150), np.int64)[:, 1:]
    with sb.device("reference"), sb.checking():
        assert_same(sb.ops.cumsum(x, dtype=np.int16), x.cumsum(dtype=np.int16))


def test_exclusive_and_reversed(anywhere):
    x = sample(100)
    expected = np.concatenate([np.float32([0]), tree_scan(x[::-1])[:-1]])[::-1]
    assert_same(sb.ops.scan(x, exclusive=True, reverse=True), expected)


def test_serial_is_a_plain_loop(anywhere):
    x = sample(100)
    assert_same(sb.ops.cumsum(x, order="serial"), np.cumsum(x))


def test_integers_in_several_chunks(long):
    x = sample(long, np.int32)
    assert_same(sb.ops.scan(x, exclusive=True), np.cumsum(x) - x)


@pytest.mark.parametrize(
    ("op", "ufunc", "dtype", "identity"),
    [
        ("prod", np.multiply, np.int8, 1),
        ("min", np.minimum, np.float64, np.inf),
        ("max", np.maximum, np.int16, -(1 << 15)),
        ("and", np.bitwise_and, np.uint32, 2**32 - 1),
        ("or", np.bitwise_or, bool, False),
        ("xor", np.bitwise_xor, bool, False),
    ],
)
def test_other_operators(execution, op, ufunc, dtype, identity):
    x = sample(70, dtype)
    expected = np.insert(ufunc.accumulate(x), 0, identity)[:-1]
    assert_same(sb.ops.scan(x, op, exclusive=True, device="reference"), expected)


def test_nans_and_zeros(on_device):
    x = np.float32([-0.0, -0.0, 0, np.inf, -np.inf, 1])
    assert_same(sb.ops.cumsum(x), np.float32([-0.0, -0.0, 0, np.inf, np.nan, np.nan]))
    assert_same(sb.ops.cumsum(np.uint32([0xFFC12345]).view(np.float32)), np.float32([np.nan]))


def test_empty_arrays_and_scalars(on_device):
    for axis in (None, 0, 1):
        assert_same(sb.ops.cumsum(np.zeros((0, 3), np.int8), axis), np.zeros((0, 3), np.int8).cumsum(axis))
    assert_same(sb.ops.cumsum(np.float32(2)), np.float32([2]))


def test_a_block_goes_on_from_the_totals_before_it(execution):
    x = sample(256 + 64 + 50)
    call = Call(
        "scan", "reference", x=x[320:], totals=np.array([quick_tree(x[256:320]), quick_tree(x[:256])])
    )
    block, totals = call.inputs
    result = call.result(block.shape, x.dtype)
    folding.scan_into(call, folding.fold_into("sum", x.dtype), (block,), (0,), result, preceding=totals)
    assert_same(call.finish(result), tree_scan(x)[320:])


def test_bad_calls():
    with pytest.raises(sb.LaunchError, match="op='mean' is not valid"):
        sb.ops.scan(np.ones(3), "mean")
    with pytest.raises(sb.LaunchError, match="takes integers or bools, not float64"):
        sb.ops.scan(np.ones(3), "xor")
    with pytest.raises(sb.LaunchError, match=r"axis=\(0, 1\) is not valid"):
        sb.ops.cumsum(np.ones((2, 2)), (0, 1))

"""`compress`, `nonzero` and `unique` against NumPy."""

import numpy as np
import pytest
from ops.fold_definitions import assert_same, sample
from ops.order_samples import awkward

import samebits as sb

EVERYTHING = {"return_index": True, "return_inverse": True, "return_counts": True}


def assert_all_same(actual, expected):
    assert type(actual) is tuple
    for got, wanted in zip(actual, expected, strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("length", [0, 1, 31, 32, 33, 1023, 1024, 1025, 70_001])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_compress_keeps_order_and_bits(on_device, length, share):
    x, mask = awkward(length), np.random.default_rng(0).random(length) < share
    assert_same(sb.ops.compress(mask, x), x[mask])


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_compress_along_an_axis(on_device, axis):
    x = awkward((5, 6, 7))
    for mask in ([1, 0, 2], [0, 0], [True] * 5 + [False] * 300):
        assert_same(sb.ops.compress(mask, x, axis), np.compress(mask, x, axis))
    assert_same(sb.ops.compress([1, 1], x[:, :0], 0), x[:2, :0])


def test_compress_with_a_mask_of_the_same_shape_and_out(on_device):
    x = sample((40, 50))
    out = np.zeros((x > 0).sum(), np.float32)
    assert sb.ops.compress(x.T > 0, x.T, out=out) is out
    assert_same(out, x.T[x.T > 0])


@pytest.mark.parametrize("name", ["bool", "i16", "f32", "f64"])
def test_nonzero(on_device, name):
    for shape in [(2500,), (9, 11, 13), (4, 0)]:
        x = awkward(shape, name)
        assert_all_same(sb.ops.nonzero(x), np.nonzero(x))


@pytest.mark.parametrize("name", ["u8", "i64", "f32"])
@pytest.mark.parametrize("equal_nan", [True, False])
@pytest.mark.slow
def test_unique(on_device, name, equal_nan):
    for shape in [(0,), (), (7, 11) if on_device == "reference" else (70, 110)]:
        x = awkward(shape, name)
        expected = np.unique(x, **EVERYTHING, equal_nan=equal_nan)
        assert_all_same(sb.ops.unique(x, **EVERYTHING, equal_nan=equal_nan), expected)
        assert_same(sb.ops.unique(x, equal_nan=equal_nan), x.reshape(-1)[expected[1]])
        assert_same(sb.ops.unique(x, return_counts=True, equal_nan=equal_nan)[1], expected[3])


@pytest.mark.parametrize(("shape", "axis"), [((90, 3), 0), ((2, 60, 2), 1), ((0, 2), 0), ((3, 0), 0)])
def test_unique_slices(on_device, shape, axis):
    x = sample(shape, np.int64) % 3 - 1
    assert_all_same(sb.ops.unique(x, **EVERYTHING, axis=axis), np.unique(x, **EVERYTHING, axis=axis))


def test_the_checker_finds_nothing(execution):
    x = awkward((3, 701), "i8")
    with sb.device("reference"), sb.checking():
        assert_same(sb.ops.compress(x > 0, x), x[x > 0])
        assert_all_same(sb.ops.nonzero(x), np.nonzero(x))
        few = x[:2, :45] % 3
        assert_all_same(sb.ops.unique(few, **EVERYTHING, axis=1), np.unique(few, **EVERYTHING, axis=1))


def test_bad_calls():
    x = np.zeros((2, 3))
    with pytest.raises(sb.BoundsError, match="past the 2 that `x` has"):
        sb.ops.compress([0, 0, 1], x, axis=0)
    with pytest.raises(sb.LaunchError, match=r"`mask` has shape \(3, 2\)"):
        sb.ops.compress(x.T, x)
    with pytest.raises(sb.LaunchError, match="no axis 2"):
        sb.ops.unique(x, axis=2)
    with pytest.raises(sb.LaunchError, match="no axes"):
        sb.ops.nonzero(x[0, 0])

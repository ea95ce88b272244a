"""`sort`, `argsort`, `top_k` and `searchsorted` against NumPy's stable sort and plain Python."""

import tracemalloc

import numpy as np
import pytest
from ops.fold_definitions import assert_same, sample
from ops.order_samples import TYPES, awkward, comparable, stable_order

import samebits as sb
from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.device_kinds import GPU_KINDS
from samebits.ops.calls import kernels_for
from samebits.ops.sorting import api as sorting
from samebits.ops.sorting import ordering, radix


def best_first(row, largest):
    values = comparable(row).tolist()
    keys = [(1, 0) if value != value else (0, value) for value in values]
    return sorted(range(len(row)), key=keys.__getitem__, reverse=largest)


def assert_sorts(x, axis=-1, *, indices=True):
    order = stable_order(x, axis)
    assert_same(sb.ops.sort(x, axis), np.take_along_axis(x, order, axis))
    if indices:
        assert_same(sb.ops.argsort(x, axis), order)


@pytest.fixture
def checked_in_miniature(monkeypatch):
    """The checker is slow, so shrink the tiles and buckets until a small array has several."""
    monkeypatch.setattr(radix, "_TILES", (512,))
    monkeypatch.setattr(radix, "_LEAST_CHUNK_BYTES", 2048)
    tuning = {
        "_LEAST_CHUNK": 50,
        "_LONGEST_WHOLE": (99, 99),
        "_BUCKET_LENGTH": (64, 64),
        "_BINS_PER_BUCKET": 4,
    }
    for name, value in tuning.items():
        monkeypatch.setattr(ordering, name, value)
    with sb.device("reference"), sb.checking():
        yield


def test_the_order_is_that_of_plain_python(on_device):
    x = awkward(100)
    assert sb.ops.argsort(x).tolist() == stable_order(x).tolist() == best_first(x, largest=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", TYPES)
def test_every_type(on_device, name):
    x = awkward(100, name)
    assert_sorts(x[:30], indices=name in ("i8", "f64"))
    if on_device in GPU_KINDS:
        assert_sorts(awkward(40_001, name))


@pytest.mark.parametrize("name", ["u8", "f16", "i64"])
@pytest.mark.slow
def test_long_rows_of_each_width(compiled, name):
    assert_sorts(awkward(70_001, name), indices=name == "i64")


@pytest.mark.parametrize("rows", [1, 3, 19])
@pytest.mark.slow
def test_lengths_around_the_tiles(compiled, rows):
    for length in [0, 1, 2, 32, 33, 128, 129, 512, 513, 1024, 1025, 4096, 4097, 8191, 65_535, 65_537]:
        if rows * length < 200_000:
            assert_sorts(awkward((rows, length)))


@pytest.mark.parametrize(("name", "shape"), [("u8", (600, 2, 5)), ("f32", (600, 7, 40))])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_any_axis(compiled, name, shape, axis):
    assert_sorts(awkward(shape, name), axis, indices=name == "f32")


@pytest.mark.parametrize("length", [3000, 300_001])
def test_keys_that_are_spread_unevenly(compiled, length):
    random, ramp = np.random.default_rng(0), np.arange(length)
    wide = sample(length, np.int64)
    for x in (
        ramp,
        -ramp,
        ramp * 0,
        ramp % 3,
        wide,
        wide >> 44,
        wide >> random.integers(0, 64, length),  # crowded at every scale
        np.where(ramp % 1000 == 1, wide, wide & 1023),
        wide >> 54 << 54 | wide & 3,  # alike in all but the ends
        np.where(ramp % 50 == 0, np.iinfo(np.int64).min, wide & 0xFFFFF),
        np.where(ramp % 5, 7, wide >> 40),
    ):
        assert_sorts(x)


@pytest.mark.parametrize("common", [0.0, np.nan, -1e-30, 1e-30])
def test_a_common_float_among_zeros_and_nans(compiled, common):
    x = awkward(70_001)
    x[::2] = common
    x[::6] *= 1 if abs(common) > 0 else -1
    assert_sorts(x)


def test_strided_input_and_overlapping_out(on_device):
    x = awkward(100 if on_device == "reference" else 10_000)
    resident = sb.asarray(x, copy=True)
    assert_same(sb.ops.argsort(resident[::-2]), stable_order(x[::-2]))
    assert sb.ops.sort(resident, out=resident) is resident
    assert_same(resident, x[stable_order(x)])


@pytest.mark.parametrize(
    ("shape", "name"), [((3, 31), "f16"), ((9, 13), "f32"), ((2, 70), "i16"), ((1, 101), "f32")]
)
@pytest.mark.slow
def test_cpu_kernels_pass_the_checker(checked_in_miniature, shape, name):
    x = awkward(shape, name)
    with kernels_for(SIMD_WORKERS):
        assert_sorts(x >> 10 if name == "i16" else x)


def test_a_crowded_segment_passes_the_checker(checked_in_miniature):
    crowd = np.append(np.arange(45, dtype=np.int64)[::-1], [-(2**63), 2**63 - 1])
    with kernels_for(SIMD_WORKERS):
        assert_sorts(crowd, indices=False)
        assert_sorts(np.append(crowd, np.arange(60) % 4 // 3).astype(np.int32) << 20, indices=False)


@pytest.mark.parametrize(("shape", "name"), [((2, 259), "f16"), ((1, 2100), "f32")])
def test_gpu_kernels_pass_the_checker(checked_in_miniature, shape, name):
    assert_sorts(awkward(shape, name))


def test_long_rows_on_a_gpu(cuda):
    x = sample(20_000_003, np.int32)
    assert_same(sb.ops.sort(x, device=cuda), np.sort(x))
    assert_same(sb.ops.argsort(x, device=cuda), sb.ops.argsort(x, device="cpu"))


@pytest.mark.parametrize(("function", "axis"), [("sort", 0), ("sort", None), ("argsort", None)])
def test_memory_is_one_more_copy_of_the_result(function, axis):
    x = awkward((1 << 16, 4))
    run = getattr(sb.ops, function)
    device = sb.device("cpu", workers=2)  # each worker has small tables of its own
    size = run(x, axis, device=device).nbytes
    tracemalloc.start()
    run(x, axis, device=device)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 2.25 * size


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("length", "k"), [(9, 0), (9, 9), (100, 7), (700, 2), (40_001, 1), (70_001, 50)])
@pytest.mark.slow
def test_top_k(compiled, length, k, largest):
    for x in (
        awkward((2, length)),
        sample((2, length)),
        np.full((2, length), -np.inf if largest else np.nan, "f"),
    ):
        expected = np.array([best_first(row, largest)[:k] for row in x], np.int64)
        values, indices = sb.ops.top_k(x, k, largest=largest)
        assert_same(indices, expected)
        assert_same(values, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("length", [301, 4301])
def test_top_k_along_an_inner_axis_passes_the_checker(monkeypatch, length):
    monkeypatch.setitem(sorting._LEAST_BLOCKED, "gpu", 0)
    x = awkward((2, length, 2), "i8")
    with kernels_for(SIMT_GROUPS), sb.device("reference"), sb.checking():
        values, indices = sb.ops.top_k(x, 1, axis=1)
    assert_same(indices, x.argmax(axis=1, keepdims=True))
    assert_same(values, x.max(axis=1, keepdims=True))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("table", "values"), [("f32", "f32"), ("i64", "u8"), ("f16", "f64"), ("i32", "f32")])
def test_searchsorted(on_device, side, table, values):
    v = awkward((5, 21), values, seed=1)
    for length in (0, 1, 2, 3, 64, 77):
        a = np.sort(awkward(length, table))
        assert_same(sb.ops.searchsorted(a, v, side), np.searchsorted(a, v, side))


def test_searchsorted_with_a_sorter_passes_the_checker(on_device):
    a, v = awkward(77), awkward(45, seed=1)
    with sb.checking():
        assert_same(sb.ops.searchsorted(a, v, sorter=stable_order(a)), np.searchsorted(np.sort(a), v))
    assert sb.ops.searchsorted([1, 3, 5], 3.5) == 2
    with pytest.raises(sb.LaunchError, match="`sorter` has an index out of range"):
        sb.ops.searchsorted(a, v, sorter=stable_order(a) + 77)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: sb.ops.sort(x, axis=1), "no axis 1"),
        (lambda x: sb.ops.sort(x[0]), "no axis -1"),
        (lambda x: sb.ops.sort(x, kind="bubble"), "kind='bubble'"),
        (lambda x: sb.ops.argsort(x, out=x), "`out` is float64"),
        (lambda x: sb.ops.top_k(x, 4), "k=4 is more than the 3"),
        (lambda x: sb.ops.top_k(x, -1), "k=-1"),
        (lambda x: sb.ops.searchsorted(x[None], x), "`a` has 2 axes"),
        (lambda x: sb.ops.searchsorted(x, x, "middle"), "side='middle'"),
        (lambda x: sb.ops.searchsorted(x, x, sorter=x), "`sorter` is float64"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(sb.LaunchError, match=message):
        call(np.zeros(3))

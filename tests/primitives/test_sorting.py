"""`sort`, `argsort`, `top_k` and `searchsorted` against NumPy's stable sort and plain Python."""

import tracemalloc

import numpy as np
import pytest
from primitives.fold_definitions import assert_same, sample
from primitives.order_samples import TYPES, awkward, comparable, stable_order

import samebits as sb
from samebits.ops import radix
from samebits.ops.calls import kernels_for


def assert_sorts(x, axis=-1, *, indices=True):
    order = stable_order(x, axis)
    assert_same(sb.ops.sort(x, axis), np.take_along_axis(x, order, axis))
    if indices:
        assert_same(sb.ops.argsort(x, axis), order)


@pytest.fixture
def small_chunks(monkeypatch):
    """Several chunks, of several tiles, in an array that the reference sorts quickly."""
    monkeypatch.setattr(radix, "_LEAST_CPU_CHUNK", 100)
    monkeypatch.setattr(radix, "_GPU_TILE", 512)
    monkeypatch.setattr(radix, "_SMALL_GPU_TILE", 512)
    monkeypatch.setattr(radix, "_LEAST_GPU_CHUNK_BYTES", 2048)


@pytest.mark.parametrize("name", TYPES)
def test_every_type(on_device, name):
    # On the reference, tiles would take too long for so many types.
    assert_sorts(awkward(100 if on_device == "reference" else 40_001, name))


@pytest.mark.parametrize(
    "length", [0, 1, 2, 96, 97, 256, 257, 1024, 1025, 2049, 4096, 4097, 8191, 32769, 200_003]
)
def test_lengths_around_the_tiles(on_device, length):
    if on_device == "reference" and 257 < length != 4097:
        pytest.skip("too slow on the reference")
    assert_sorts(awkward((3, length)))


@pytest.mark.parametrize("name", ["u8", "f32"])
@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_any_axis(on_device, name, axis):
    assert_sorts(awkward((5, 7, 3) if on_device == "reference" else (300, 7, 110), name), axis)


def test_sorted_reversed_and_constant_input(on_device):
    n = 200 if on_device == "reference" else 70_001
    for x in (np.arange(n), np.arange(n)[::-1].copy(), np.full(n, -1)):
        assert_sorts(x.astype(np.int32))


def test_strided_input_and_overlapping_out(on_device):
    x = awkward(200 if on_device == "reference" else 10_000)
    resident = sb.asarray(x, copy=True)
    assert_same(sb.ops.argsort(resident[::-2]), stable_order(x[::-2]))
    assert sb.ops.sort(resident, out=resident) is resident
    assert_same(resident, x[stable_order(x)])


@pytest.mark.parametrize("shape", [(3, 37), (9, 259), (1, 2100)], ids=str)
def test_the_checker_finds_nothing(family, small_chunks, shape):
    with sb.device("reference"), sb.checking():
        assert_sorts(awkward(shape, "f16"))


@pytest.mark.parametrize("name", ["f32", "i64"])
def test_gpu_kernels_on_wide_types(small_chunks, name):
    with kernels_for("gpu"), sb.device("reference"):
        assert_sorts(awkward((2, 1300), name))


def test_long_rows_on_a_gpu(cuda):
    x = sample(20_000_003, np.int32)
    assert_same(sb.ops.sort(x, device=cuda), np.sort(x))
    assert_same(sb.ops.argsort(x, device=cuda), sb.ops.argsort(x, device="cpu"))


@pytest.mark.parametrize(("function", "axis"), [("sort", 0), ("sort", None), ("argsort", None)])
def test_memory_is_one_more_copy_of_the_result(function, axis):
    x = awkward((1 << 16, 4))
    run = getattr(sb.ops, function)
    size = run(x, axis, device="cpu").nbytes
    tracemalloc.start()
    run(x, axis, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 2.1 * size


def best_first(row, largest):
    values = comparable(row).tolist()
    keys = [(1, 0) if value != value else (0, value) for value in values]
    return sorted(range(len(row)), key=keys.__getitem__, reverse=largest)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("length", "k"), [(9, 0), (9, 9), (100, 7), (700, 2), (40_000, 1), (300_001, 50)])
def test_top_k(on_device, length, k, largest):
    if on_device == "reference" and length > 1000:
        pytest.skip("too slow on the reference")
    for x in (
        awkward((2, length)),
        sample((2, length)),
        np.full((2, length), -np.inf if largest else np.nan, "f"),
    ):
        expected = np.array([best_first(row, largest)[:k] for row in x], np.int64)
        values, indices = sb.ops.top_k(x, k, largest=largest)
        assert_same(indices, expected)
        assert_same(values, np.take_along_axis(x, expected, 1))


def test_top_k_along_an_inner_axis_passes_the_checker():
    x = awkward((2, 301, 3), "i8")
    with kernels_for("gpu"), sb.device("reference"), sb.checking():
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

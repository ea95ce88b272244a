"""Products that compute their operands or consume their results. They keep the bits of the plain chains."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from ops.fold_definitions import assert_same, sample
from ops.test_matmul import chains

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS, TYPICAL
from samebits.ir.types import F32
from samebits.ops.calls import kernels_for
from samebits.ops.products import matrix_product, on_cpu
from samebits.tape import planning
from samebits.tape.fusion.options import Options
from samebits.tape.ir.primitive import Form
from samebits.tape.primitives import products

f32 = np.float32


@pytest.fixture
def eagerly(monkeypatch):
    """Fuse however little it gains."""
    monkeypatch.setattr(products, "_LEAST_GAIN", 0)
    monkeypatch.setattr(products, "_AMPLE_GAIN", 0)
    monkeypatch.setattr(Options, "folds_in_thread", lambda *_: False)


def assert_fuses(function, *arguments, kernels):
    """`function` is given the product that it is to use."""
    ours = sb.jit(lambda *given: function(np.matmul, *given))
    assert_same(ours(*(x.copy(order="K") for x in arguments)), function(chains, *arguments))
    assert ours.explain(*arguments).kernels == kernels


def layer(times, x, picks, weights, scales, bias):
    return np.maximum(times(x[picks & 3], (weights.astype(f32) * scales).T) + bias * 2, 0)


@pytest.mark.parametrize("shape", [(1, 133, 37), (35, 19, 37)], ids=str)
def test_both_operands_and_the_result(compiled, eagerly, shape):
    m, k, n = shape
    weights, picks = sample((n, k), np.int8), np.arange(m) * 7
    arguments = sample((5, k)), picks, weights, sample((1, k), seed=1), sample((m, n), seed=2)
    ours = sb.jit(lambda *given: layer(np.matmul, *given))
    assert_same(ours(*arguments), layer(chains, *arguments))
    assert "making" in ours.explain(*arguments).text.splitlines()[-1]


def test_several_strips_stream_past_a_writer(monkeypatch, eagerly):
    monkeypatch.setattr(on_cpu, "_UNCACHED", 0)
    with sb.device("cpu"):
        assert_fuses(lambda times, x, w: times(x, w) + 1, sample((11, 18)), sample((18, 37)), kernels=1)


def convolved(times, x, weights):
    windows = sliding_window_view(x, (3, 3), (2, 3))
    if times is np.matmul:
        return np.einsum("nchwij,ocij->nohw", windows, weights)
    n, _, height, width = windows.shape[:4]
    rows = windows.transpose(0, 2, 3, 1, 4, 5).reshape(n, height, width, -1)
    return times(rows, weights.reshape(len(weights), -1).T).transpose(0, 3, 1, 2)


def test_a_convolution_is_one_kernel(compiled, eagerly):
    assert_fuses(convolved, sample((2, 3, 17, 19)), sample((70, 3, 3, 3), seed=1), kernels=1)


def test_a_gpu_pads_an_image_in_one_launch(eagerly):
    def padded(times, x, weights):
        return convolved(times, np.pad(x, ((0, 0), (0, 0), (1, 1), (2, 0)), constant_values=3), weights)

    with sb.device("reference"):
        assert_fuses(padded, sample((2, 1, 9, 9)), sample((2, 1, 3, 3), seed=1), kernels=2)


@pytest.mark.parametrize(("narrow", "wide"), [(np.int8, np.int32), (np.uint16, np.uint64)])
def test_integers_are_multiplied_in_tiles(compiled, narrow, wide):
    def product(a, b):
        return a.astype(wide) @ b.astype(wide).T

    a, b = sample((70, 133), narrow), sample((75, 133), narrow, seed=1)
    ours = sb.jit(product)
    assert_same(ours(a, b), product(a, b))
    assert "matrix_product" in ours.explain(a, b).text


@pytest.mark.parametrize("types", ["i1 i1 i1", "i1 u2 i4", "u1 i1 i8", "i4 i4 u4", "u1 ? i2"])
def test_integer_products_wrap_as_numpy_does(eagerly, types):
    given, between, last = map(np.dtype, types.split())

    def product(a, b):
        return a.astype(between).astype(last) @ b.astype(last)

    a, b = sample((3, 9), given), sample((9, 4), given, seed=1)
    assert_same(sb.jit(product, device="reference")(a, b), product(a, b))


def test_a_gpu_stores_the_operands_of_a_few_long_chains():
    def is_read(width):
        a, b = Form(F32, (width, 1 << 20)), Form(F32, (1 << 20, 13))
        return bool(products.MatrixProduct(F32).ends(TYPICAL[SIMT_GROUPS], a, b))

    assert is_read(1000) and not is_read(11)


def squared(times, x, y):
    x[:] = times(x * 2, y) + x
    y += times(x, y)
    return x - y


def test_a_writer_overwrites_no_operand(eagerly):
    x, y = sample((5, 5)), sample((5, 5), seed=1)
    with sb.device("reference"), sb.checking():
        found = sb.jit(lambda x, y: squared(np.matmul, x, y))(x.copy(), y.copy())
    assert_same(found, squared(chains, x, y))


def test_batches_that_merge_and_that_broadcast(eagerly):
    def batched(times, x, shared, own):
        return times(times(x * 2, shared) + 1, own).transpose(1, 0, 2, 3) - 1

    with sb.device("reference"):
        assert_fuses(batched, sample((2, 3, 4, 17)), sample((17, 5)), sample((3, 5, 6)), kernels=2)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 70, 65), f32), ((300, 140), np.float64)], ids=str)
def test_half_of_a_symmetric_product_is_copied(compiled, monkeypatch, shape, dtype):
    monkeypatch.setattr(matrix_product, "_HALVED_WAVES", 0)
    x = sample(shape, dtype)
    x[..., 3, 5], x[..., 30, 0] = -np.nan, np.inf
    ours = sb.jit(lambda x: x @ x.mT)
    assert_same(ours(x), sb.ops.matmul(x, x.mT, device="cpu"))
    assert "gram_matrix" in ours.explain(x).text


def planned(function, *shapes, dtype=f32):
    arrays = [np.empty(shape, f32) for shape in shapes[:-1]] + [np.empty(shapes[-1], dtype)]
    return sb.jit(function).explain(*arrays, device="reference")


def test_only_an_array_and_its_own_transpose_are_symmetric():
    assert "gram_matrix" not in planned(lambda x: x[1:] @ x[:-1].T, (71, 70)).text


@pytest.mark.parametrize("kind", TYPICAL, ids=str)
def test_what_is_worth_fusing(monkeypatch, kind):
    monkeypatch.setattr(planning, "Options", lambda _, *rest: Options(TYPICAL[kind], *rest))
    assert planned(lambda x, w: x @ w.astype(f32).T, (2, 300), (200, 300), dtype=sb.bf16).kernels == 1
    assert planned(lambda x, w: (x * x) @ w + 1, (32768, 128), (128, 128)).kernels == 1
    assert planned(lambda x, w: (x * x) @ w + 1, (100, 128), (128, 128)).kernels == 3  # too little to gain
    assert planned(lambda x, w: np.exp(x) @ w, (32768, 128), (128, 128)).kernels == 2  # too much to repeat


def test_fused_kernels_for_gpus_compile_to_ptx(eagerly, ptx_sources):
    with kernels_for(SIMT_GROUPS):
        planned(lambda x, w: np.sqrt((x / 3) @ w), (40, 20), (20, 40))
    assert len(ptx_sources) == 1 and "div.rn" in ptx_sources[0] and "sqrt.rn" in ptx_sources[0]

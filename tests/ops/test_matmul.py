"""`matmul` against its definition: a chain of `fma` over ascending k, from +0."""

import numpy as np
import pytest
from ops.fold_definitions import assert_same, sample

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS
from samebits.backends.cpu.targets import runnable_targets
from samebits.ir.rounding import fma
from samebits.ops.calls import Call, kernels_for
from samebits.ops.products import matrix_product, on_gpu

# Plain; one row; a few rows; one column; few outputs; ragged tiles; one tile exactly; several blocks of k.
SHAPES = [(3, 4, 5), (1, 300, 70), (7, 261, 45), (70, 259, 1), (5, 130, 6), (67, 37, 131), (64, 32, 64)]
SHAPES += [(25, 515, 49), (200, 5, 210)]


def chains(a, b):
    if a.dtype == np.int8:
        return a.astype(np.int32) @ b.astype(np.int32)
    dtype = np.float64 if np.float64 in (a.dtype, b.dtype) else np.float32
    a, b = a.astype(dtype), b.astype(dtype)
    total = np.zeros((np.zeros_like(a) @ np.zeros_like(b)).shape, dtype)
    for k in range(a.shape[-1]):
        with np.errstate(all="ignore"):
            total = fma(*np.broadcast_arrays(a[..., :, k, None], b[..., None, k, :], total))
    return np.where(np.isnan(total), dtype(np.nan), total)


def operands(m, k, n, dtype=np.float32):
    return sample((m, k), dtype, seed=1), sample((k, n), dtype, seed=2)


def column_major(x):
    return sb.asarray(x.T.copy()).T


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_output_is_one_chain(on_device, shape):
    a, b = operands(*shape)
    assert_same(sb.ops.matmul(a, b), chains(a, b))


@pytest.mark.parametrize("shape", [(2, 261, 45), (67, 37, 68), (67, 275, 68)], ids=str)
def test_transposed_operands_and_results(compiled, shape):
    a, b = operands(*shape)
    assert_same(sb.ops.matmul(column_major(a), column_major(b)), chains(a, b))
    out = column_major(np.zeros((len(a), b.shape[1]), np.float32))
    assert sb.ops.matmul(column_major(a), sb.asarray(b[::-1].copy())[::-1], out=out) is out
    assert_same(out, chains(a, b))


@pytest.mark.parametrize("name", ["f64", "f16", "bf16", "i8"])
def test_types(compiled, name):
    for shape in [(1, 140, 40), (33, 19, 35)]:
        a, b = operands(*shape, getattr(sb, name))
        assert_same(sb.ops.matmul(a, b), chains(a, b))


def test_mixed_floats_take_the_wider_type(on_device):
    a, b = operands(3, 4, 5)
    for other in (np.float16, np.float64):
        assert_same(sb.ops.matmul(a, b.astype(other)), chains(a, b.astype(other)))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 20, 17), (3, 17, 36)),
        ((2, 3, 7, 17), (17, 36)),
        ((20, 17), (2, 17, 36)),
        ((2, 1, 20, 17), (3, 17, 36)),
        ((50, 3, 3), (50, 3, 3)),
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((0, 4), (4, 3)),
        ((3, 0), (0, 40)),
        ((0, 2, 3), (3, 2)),
    ],
    ids=str,
)
def test_batches_vectors_and_empty_shapes(compiled, left, right):
    a, b = sample(left, seed=1), sample(right, seed=2)
    expected = chains(np.atleast_2d(a), b if b.ndim > 1 else b[:, None])
    assert_same(sb.ops.matmul(a, b), expected.reshape((a @ b).shape))


def test_a_row_has_the_same_bits_in_any_batch(on_device):
    a, b = operands(70, 130, 70)
    whole = sb.ops.matmul(a, b)
    for rows in (slice(9, 10), slice(60, 65), slice(30, 70), 69):
        assert_same(sb.ops.matmul(a[rows], b), whole[rows])


@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 300, 70), (70, 259, 1), (67, 270, 131), (3, 0, 2)], ids=str)
def test_accumulate_is_multiply_then_add(on_device, shape):
    a, b = operands(*shape)
    out = sample((len(a), b.shape[1]), seed=3)
    out[0] = -0.0
    expected = out + chains(a, b)
    sb.ops.matmul(a, b, out, accumulate=True)
    assert_same(out, expected)


@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 133, 37), (37, 130, 1), (35, 19, 37)], ids=str)
@pytest.mark.slow
def test_subtracting_continues_the_chain_of_each_output(anywhere, shape):
    a, b = operands(*shape)
    expected = sample((len(a), b.shape[1]), seed=3)
    out = sb.asarray(expected, copy=True)
    call = Call("subtract", None, a=a, b=b, total=out)
    matrix_product.subtract_product(call, *call.inputs)
    for k in range(len(b)):
        expected = fma(*np.broadcast_arrays(-a[:, k, None], b[k], expected))
    assert_same(out, expected)


@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 300, 70), (67, 37, 131)], ids=str)
def test_special_values_stay_in_their_own_chains(on_device, shape):
    a, b = operands(*shape)
    a[0], b[:, 1] = -1e-30, 1e-30  # underflows to -0, which a padded link would turn into +0
    b[-1, -1], b[0, 2] = np.inf, -np.nan
    expected = chains(a, b)
    assert np.signbit(expected[0, 1]) and expected[0, 1] == 0
    assert_same(sb.ops.matmul(a, b), expected)


def test_out_may_overlap_an_operand(on_device):
    a, b = operands(40, 40, 40)
    resident = sb.asarray(a, copy=True)
    sb.ops.matmul(resident, b, out=resident, accumulate=True)
    assert_same(resident, a + chains(a, b))


@pytest.mark.parametrize("target", runnable_targets())
def test_every_vector_width(target):
    for shape in [(25, 270, 49)]:
        a, b = operands(*shape)
        assert_same(sb.ops.matmul(a, b, device=sb.device("cpu", cpu_target=target)), chains(a, b))


@pytest.mark.parametrize("workers", [1, 5])
def test_several_tiles_for_each_worker(workers):
    for shape in [(400, 20, 410), (1, 20, 5000)]:
        a, b = operands(*shape)
        assert_same(sb.ops.matmul(a, b, device=sb.device("cpu", workers=workers)), chains(a, b))


@pytest.mark.parametrize(
    "shape", [(3, 4, 5), (1, 261, 37), (6, 133, 37), (37, 130, 2), (10, 17, 19)], ids=str
)
def test_the_checker_finds_nothing(execution, shape):
    a, b = operands(*shape)
    with sb.device("reference"), sb.checking():
        assert_same(sb.ops.matmul(a, b), chains(a, b))


def test_teams_that_go_round_pass_the_checker():
    a, b = operands(1, 5 * 128 + 3, 37)
    with sb.device("reference"), kernels_for(SIMT_GROUPS), sb.checking():
        assert_same(sb.ops.matmul(a, b), chains(a, b))


def test_a_few_rows_of_f64_fit_a_gpus_shared_memory():
    a, b = operands(24, 130, 1400, np.float64)
    with sb.device("reference"), kernels_for(SIMT_GROUPS):
        assert_same(sb.ops.matmul(a, column_major(b)), chains(a, b))


def test_a_transposed_batch_of_halves_passes_the_checker(execution):
    a, b = sample((2, 19, 30), np.float16).mT, sample((2, 35, 19), np.float16, seed=1).mT
    with sb.device("reference"), sb.checking():
        assert_same(sb.ops.matmul(a, b), chains(a, b))


TILINGS = [(f"f{8 * size}", tiling) for size, tilings in on_gpu._TILINGS.items() for tiling in tilings]


def operands_for(monkeypatch, name, tiling, slabs):
    monkeypatch.setattr(on_gpu, "tiles_for", lambda *_: [tiling])
    monkeypatch.setattr(on_gpu, "_SHORT_CHAIN", 0)
    return operands(tiling.height + 2, slabs * tiling.depth + 3, tiling.height + 20, getattr(sb, name))


@pytest.mark.parametrize(("name", "tiling"), TILINGS[1::2], ids=str)
@pytest.mark.slow
def test_every_other_gpu_tiling_passes_the_checker(monkeypatch, name, tiling):
    a, b = operands_for(monkeypatch, name, tiling, 1)
    with kernels_for(SIMT_GROUPS), sb.checking():
        assert_same(sb.ops.matmul(a, b, device="reference"), chains(a, b))


@pytest.mark.parametrize(("name", "tiling"), TILINGS, ids=str)
def test_each_tiling_on_a_gpu(monkeypatch, cuda, name, tiling):
    a, b = operands_for(monkeypatch, name, tiling, 9)
    assert_same(sb.ops.matmul(a, b, device=cuda), chains(a, b))


@pytest.mark.parametrize("order", "CF")
def test_a_gpus_kernel_takes_16_bit_weights_in_pairs(device, order):
    if device == "cpu":
        pytest.skip("the reference runs a GPU's kernels much sooner")
    a, b = sample((1, 520)), np.asarray(sample((520, 40), sb.bf16, seed=1), order=order)
    with kernels_for(SIMT_GROUPS):
        assert_same(sb.ops.matmul(a, b, device=device), chains(a, b))


@pytest.mark.parametrize("name", ["f32", "f64", "f16", "i8"])
def test_large_products_on_a_gpu(cuda, name):
    a, b = operands(2040, 75, 2037, getattr(sb, name))
    for left, right in [(a, b), (a, a.T), (b.T, b)] if name == "f32" else [(a, b)]:
        assert_same(sb.ops.matmul(left, right, device=cuda), sb.ops.matmul(left, right, device="cpu"))


ONES = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ONES, np.ones((3, 2), np.float32)), "rows of `a` have 2 elements, but the columns of `b` have 3"),
        ((np.ones((2, 2, 2)), np.ones((3, 2, 2))), r"batch shapes \(2,\) and \(3,\) do not broadcast"),
        ((ONES, np.float32(2)), "no axes"),
        ((ONES, ONES.astype(np.int8)), "no product of float32 and int8"),
        ((ONES, ONES, None, True), "nothing to add to"),
        ((ONES, ONES, np.ones((2, 2))), "`out` is float64"),
    ],
)
def test_bad_calls(arguments, message):
    with pytest.raises(sb.LaunchError, match=message) as caught:
        sb.ops.matmul(*arguments)
    assert caught.value.where.file == __file__

"""`order="blocks"` against its definition in Python's fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from ops.fold_definitions import assert_same, sample

import samebits as sb
from samebits.backends.reference import ReferenceDevice
from samebits.ir.samples import hard_factors
from samebits.ir.types import BF16, F16
from samebits.ops.products import tensor_cores
from samebits.runtime.launch import intercept, submit

INF, NAN, TWO = math.inf, math.nan, Fraction(2)


def exponent(x, least):
    return max(math.frexp(x)[1] - 1, least)


def cut(x, place):
    return math.trunc(x / TWO**place) * TWO**place


def dot(xs, ys, least):
    total = 0.0
    for k in range(0, len(xs), 16):
        pairs = list(zip(xs[k : k + 16], ys[k : k + 16], strict=True))
        if odd := [term for term in (total, *(x * y for x, y in pairs)) if not math.isfinite(term)]:
            total = sum(odd)
            continue
        terms = [(Fraction(x) * Fraction(y), exponent(x, least) + exponent(y, least)) for x, y in pairs]
        terms.append((Fraction(total), exponent(total, -126)))
        top = max([-133, *(place for term, place in terms if term)])
        exact = sum(cut(term, top - 25) for term, _ in terms)
        total = float(cut(exact, exponent(exact, -126) - 23))
        total = math.copysign(INF, total) if abs(total) >= 2**128 else total
    return NAN if math.isnan(total) else total


def defined(a, b):
    least = -14 if a.dtype == np.float16 else -126
    with np.errstate(invalid="ignore"):
        rows, columns = a.astype(np.float64).tolist(), b.T.astype(np.float64).tolist()
    return np.array([[dot(row, column, least) for column in columns] for row in rows], np.float32)


def blocks(a, b, *more, **keywords):
    return sb.ops.matmul(a, b, *more, order="blocks", **keywords)


def by_reference(a, b):
    return blocks(a, b, device="reference")


@pytest.fixture
def in_software(monkeypatch):
    monkeypatch.setattr(ReferenceDevice, "capabilities", ReferenceDevice.capabilities._replace(tile_types=()))


@pytest.mark.parametrize("type_", [BF16, F16], ids=str)
def test_hard_blocks_of_every_kind(on_device, type_):
    a, b = hard_factors(type_, 18, 18, 37)
    expected = defined(a, b.T)
    assert np.isnan(expected).any() and (expected == INF).any() and (expected == -INF).any()
    assert_same(blocks(a, b.T.copy()), expected)


@pytest.mark.parametrize("type_", [BF16, F16], ids=str)
def test_many_more_against_the_reference(compiled, type_):
    for seed, shape in enumerate([(250, 300, 16), (70, 530, 83), (1, 700, 40), (9, 70, 50)]):
        a, b = hard_factors(type_, *shape, seed)
        assert_same(blocks(a, b.T if seed == 3 and type_ is BF16 else b.T.copy()), by_reference(a, b.T))


@pytest.mark.parametrize("type_", [BF16, F16], ids=str)
def test_a_gpu_whose_units_are_not_trusted(cuda, monkeypatch, type_):
    monkeypatch.setattr(tensor_cores, "agrees", lambda *_: False)
    a, b = hard_factors(type_, 130, 270, 83)
    with sb.device(cuda), intercept(submit):  # which keeps an earlier call's launches from being replayed
        assert_same(blocks(a, b.T.copy()), by_reference(a, b.T))


ALMOST_TWO = 2 - 2**-7
# The products of a block, those of the next, and the result.
KNOWN = [
    ([(1, 1), *[(2**-13, 2**-12)] * 4], [], 1 + 2**-23),  # a chain would lose each small term
    ([(1, 1), *[(2**-13, 2**-13)] * 15], [], 1),  # each is cut away
    ([(1, 1), (-1, 1), (2**-13, 2**-13)], [], 0),
    ([(1, 1), (-(2**-13), 2**-12)], [], 1 - 2**-24),  # the sum is cut toward zero
    ([(1.5, 1.5), (-1.5, 1.5), (2**-13, 2**-12)], [], 2**-25),  # 2.25 has the exponent 0
    ([(0, 2.0**127), (2**-50, 2**-50)], [], 2**-100),
    ([(2**-133, 2.0**126), (2**-13, 2**-13)], [], 2**-7),  # the subnormal has the exponent -126
    ([(ALMOST_TWO, 1)], [(ALMOST_TWO, ALMOST_TWO)] * 16, ALMOST_TWO + 16 * ALMOST_TWO**2),  # past 2^31 units
    ([(2**-75, 2**-74), (-(2**-80), 2**-78)], [], 0),
    ([(2**-75, 2**-74), (-(2**-80), 2**-79)], [], 2**-149),  # `top` is at least -133
    ([(-0.0, 1)] * 16, [(-(2**-100), 2**-100)], 0),
    ([(2.0**100, 2.0**100), (-(2.0**100), 2.0**100)], [], 0),
    ([(2.0**64, 2.0**64)], [(-(2.0**100), 2.0**100)], INF),
    ([(2.0**64, 2.0**64)], [(-INF, 1)], NAN),
    ([(2.0**100, 2.0**100), (-INF, 2**-133)], [(1, 1)], -INF),
    ([(INF, 0)], [(1, 1)], NAN),
    ([(INF, 1), (INF, -1)], [], NAN),
    ([(-NAN, 0)], [(INF, 1)], NAN),
]


def test_known_sums(on_device):
    factors = np.zeros((2, len(KNOWN), 32))
    for row, (first, second, _) in enumerate(KNOWN):
        for k, pair in [*enumerate(first), *enumerate(second, 16)]:
            factors[:, row, k] = pair
    a, b = factors.astype(sb.bf16)
    expected = np.array([total for *_, total in KNOWN], np.float32)
    assert_same(defined(a, b.T).diagonal(), expected)
    assert_same(blocks(a, b.T.copy()).diagonal(), expected)


def test_the_software_passes_the_checker(in_software, execution):
    a, b = hard_factors(BF16, 10, 18, 19)
    out = sample((2, 5, 18), seed=3)
    with np.errstate(invalid="ignore"):
        expected = out + defined(a, b.T).reshape(out.shape)
    with sb.device("reference"), sb.checking():
        blocks(a.reshape(2, 5, 19), np.stack([b, b]).mT, out, accumulate=True)
    assert_same(out, np.where(np.isnan(expected), np.float32(NAN), expected))


@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 1, 3, 17), (2, 17, 4)), ((2, 3, 17), (17, 4)), ((20,), (20,)), ((3, 0), (0, 2)), ((0, 4), (4, 3))],
    ids=str,
)
def test_batches_vectors_and_empty_shapes(left, right):
    a, b = sample(left, np.float16, 1), sample(right, np.float16, 2)
    each = np.vectorize(defined, [np.float32], signature="(m,k),(k,n)->(m,n)")
    expected = np.zeros((a @ b).shape, np.float32)
    if a.size:
        expected = each(np.atleast_2d(a), b if b.ndim > 1 else b[:, None]).reshape(expected.shape)
    with sb.device("reference"), sb.checking():
        assert_same(blocks(a, b), expected)
        assert_same(sb.jit(blocks)(a, b), expected)


def test_traced_with_its_neighbours(on_device):
    a, b = sample((6, 40), seed=1), sample((40, 70), sb.bf16, 2)
    product, bias = defined(a.astype(sb.bf16), b), sample((6, 70), seed=3)

    @sb.jit
    def layer(a, b, out):
        sb.ops.matmul(a.astype(sb.bf16), b, out, accumulate=True, order="blocks")
        return np.maximum(out, 0)

    assert_same(layer(a, b, bias.copy()), np.maximum(bias + product, 0))


def test_traced_under_vmap_and_at_run_time_lengths():
    a, b = sample((6, 40), sb.bf16, 1), sample((40, 9), sb.bf16, 2)
    keep = np.arange(40) % 3 > 0
    a[:, ~keep] = np.inf
    with sb.device("reference"):
        kept = sb.jit(lambda a, b, keep: blocks(a[:, keep], b[keep]))(a, b, keep)
        a, b = a[:, keep], b[keep]
        assert_same(kept, defined(a, b))
        assert_same(sb.jit(lambda a, b: sb.vmap(lambda row: blocks(row, b))(a))(a, b), defined(a, b))


def test_computed_weights_are_not_copied_for_each_matrix_of_a_batch():
    layer = sb.jit(lambda x, w: blocks(x, w.astype(sb.bf16).T))
    x, w = sample((3, 2, 20), sb.bf16, 1), sample((7, 20), seed=2)
    with sb.device("reference"):
        assert_same(layer(x, w).reshape(6, 7), defined(x.reshape(6, 20), w.astype(sb.bf16).T))
        assert "over [140]" in str(layer.explain(x, w))


def test_traced_bytes_stay_bytes():
    a, b = sample((70, 64), np.int8, 1), sample((64, 70), np.int8, 2)
    product = sb.jit(lambda a, b: sb.ops.matmul(a, b))
    assert_same(product(a, b), a.astype(np.int32) @ b)


@pytest.mark.parametrize("fused", [False, True])
def test_in_a_plan(on_device, fused):
    a, b = sample((6, 40), sb.bf16, 1), sample((40, 70), sb.bf16, 2)
    left, right, out, total = map(sb.asarray, (a, b, np.zeros((6, 70), np.float32), np.zeros(6, np.float32)))
    with sb.record(fuse=fused) as plan:
        blocks(left, right, out)
        sb.ops.max(out, axis=1, out=total)
    plan.run()
    assert_same(total, defined(a, b).max(1))


@pytest.mark.parametrize("device", [None, "reference"])
def test_verified(device):
    a, b = hard_factors(BF16, 18, 18, 37)
    assert sb.verify(lambda a, b: blocks(a, b, device=device), a, b.T.copy()).ok


@pytest.mark.parametrize("wrap", [lambda function: function, sb.jit], ids=["called", "traced"])
@pytest.mark.parametrize(
    ("left", "right", "order", "message"),
    [
        (sb.f32, sb.f32, "blocks", "not float32 and float32"),
        (sb.f16, sb.bf16, "blocks", "not float16 and bfloat16"),
        (sb.i8, sb.i8, "blocks", "not int8 and int8"),
        (sb.f16, sb.f16, "tree", "choose from 'serial', 'blocks'"),
    ],
)
def test_bad_orders(wrap, left, right, order, message):
    with pytest.raises(sb.Error, match=message) as caught:
        wrap(lambda a, b: sb.ops.matmul(a, b, order=order))(np.ones((2, 2), left), np.ones((2, 2), right))
    assert caught.value.where.file == __file__

"""Chains from a large product to small results, taken in strips, and without what a mask hides."""

import re
from itertools import combinations

import numpy as np
import pytest
from tape.random_chains import MaskWriter, check_chain

import samebits as sb
from samebits.device_kinds import GPU_KINDS
from samebits.tape.fusion.options import Options
from samebits.tape.transforms.strips import bands, cuts


@pytest.fixture
def tiny_strips(monkeypatch):
    monkeypatch.setattr(Options, "strip_size", lambda *_, most: 1 << 10)
    monkeypatch.setattr(cuts, "_SHORTEST_SIDE", 16)
    monkeypatch.setattr(cuts, "_LEAST_BANDED", 0)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def attention(q, k, v, shows=None, fill=-np.inf):
    scores = q @ k.mT
    if shows:
        scores = np.where(shows(np.arange(q.shape[-2])[:, None], np.arange(k.shape[-2])), scores, fill)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def causal_attention(q, k, v):
    return attention(q, k, v, np.greater_equal)


def assert_unfused_bits(program, device, *arguments):
    found = sb.jit(program, device=device)(*arguments)
    assert sb.fingerprint(found) == sb.fingerprint(sb.jit(program, device="reference").unfused(*arguments))
    return found


def test_random_chains_in_strips_agree_with_the_oracle():
    for seed in range(3):
        check_chain(seed, "reference")


@pytest.mark.slow
def test_random_masked_chains_agree_with_the_oracle(device):
    for seed in (102, 107, 111, 112) if device in GPU_KINDS else [107] if device == "cpu" else (102, 111):
        check_chain(seed, device, MaskWriter)


def test_hidden_values_still_meet_their_zero_weights(device, tiny_strips):
    if device == "cpu":
        pytest.skip("the random chains cover it, and its kernels are slow to compile")
    q, k, v = normal(3, 2, 69, 4)
    v[0, 68, 1], v[1, 40, 2], q[0, 5] = np.inf, np.nan, np.inf
    found = np.asarray(assert_unfused_bits(causal_attention, device, q, k, v))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, causal_attention(q.astype(float), k, v), atol=1e-5)
    assert np.isnan(found[0, 0, 1]) and np.isnan(found[1, 0, 2]) and np.isfinite(found[1, :, :2]).all()


def test_a_hidden_link_still_decides_the_sign_of_a_zero(tiny_strips):
    def triangular(q, k, v):
        return (below := np.tril(q @ k.T)) @ v, below.T @ v

    q, v = np.full((64, 2), 1e-10, np.float32), np.full((64, 3), -1e-30, np.float32)
    v[63, 1] = v[0, 2] = 0
    down, across = assert_unfused_bits(triangular, "reference", q, q.copy(), v)
    assert not np.any(down) and np.signbit(down[1]).tolist() == [True, False, True]
    assert np.signbit(across[63]).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("shows", "fill", "widths"),
    [
        (lambda i, j: j <= i, -np.inf, [32, 64, 96, 128]),
        (lambda i, j: j > i, -np.inf, [128, 128, 64, 32]),  # three sides would pair up differently in a sum
        (lambda i, j: (j <= i) & (i - j < 20), -np.inf, [32, 64, 64, 64]),
        (lambda i, j: abs(i - j) < 20, -np.inf, [64, 96, 128, 64]),
        (lambda i, j: i // 32 == j // 32, -np.inf, [32] * 4),
        (lambda i, j: j <= i, -1e9, [128] * 4),  # which may be a row's greatest
    ],
)
def test_a_band_has_only_the_columns_that_its_mask_may_show(shows, fill, widths, tiny_strips, monkeypatch):
    monkeypatch.setattr(Options, "strip_size", lambda *_, most: 1 << 12)
    compiled = sb.jit(lambda *given: attention(*given, shows, fill), device="reference")
    text = compiled.explain(*normal(3, 128, 2)).text
    assert list(map(int, re.findall(r"f32\[\d+, (\d\d+)\] = exp ", text))) == widths


def test_a_band_starts_where_the_tree_of_a_sum_keeps_its_pairs():
    def tree(terms):
        while len(terms) > 1:
            pairs = zip(terms[::2], [*terms[1::2], None], strict=False)
            terms = [a if b is None else b if a is None else (a, b) for a, b in pairs]
        return terms[0]

    for start, stop in combinations(range(20), 2):
        terms, first = [*[None] * start, *range(start, stop)], bands._aligned(start, stop)
        assert 0 <= first <= start and tree(terms[first:]) == tree(terms)


def test_a_gradient_continues_its_chains_from_strip_to_strip(tiny_strips):
    gradients, arguments = sb.grad(lambda *given: attention(*given).sum(), (0, 1, 2)), normal(3, 70, 2)
    assert "[70, 70]" not in sb.jit(gradients, device="reference").explain(*arguments).text
    assert_unfused_bits(gradients, "reference", *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("program", [attention, causal_attention])
def test_the_memory_of_attention_is_a_small_part_of_its_scores(program, device):
    if device == "reference":
        pytest.skip("it plans as a GPU does")
    compiled, units = sb.jit(program, device=device), sb.device(device).capabilities.compute_units
    memory = {}
    for length in (1500, 1 << 15, 1 << 16):
        x = sb.zeros((2 * units if length < 2000 else 1, length, 16), np.float32, device=device)
        memory[length] = compiled.explain(x, x, x).temporary_bytes
        assert memory[length] <= max(0.4 * len(x) * length**2 * 4, units << 20)
    assert memory[1 << 16] < 2.1 * memory[1 << 15]


def cross_entropy(x, y):
    scores, own = x @ y.T, np.arange(len(x))
    return np.log(np.exp(scores).sum(1)) - scores[own, own % 7]


def nearest_three(x, y):
    return np.argsort(((x[:, None] - y) ** 2).sum(-1), 1)[:, :3]


@pytest.mark.parametrize("program", [cross_entropy, nearest_three])
def test_a_chain_may_sort_its_rows_and_pick_from_them(program, tiny_strips):
    x, y, compiled = normal(51, 2), normal(41, 2), sb.jit(program, device="reference")
    assert "[51, 41]" not in compiled.explain(x, y).text
    np.testing.assert_allclose(compiled(x, y), program(x, y), rtol=1e-5)


def test_a_gpu_leaves_a_product_whole_if_a_factor_is_as_large(tiny_strips):
    compiled = sb.jit(lambda x, g, w: x.T @ np.maximum(g @ w, 0), device="reference")
    plans = {k: compiled.explain(normal(256, 8), normal(256, k), normal(k, 128)) for k in (64, 128)}
    assert plans[64].temporary_bytes < 256 * 128 * 4 <= plans[128].temporary_bytes

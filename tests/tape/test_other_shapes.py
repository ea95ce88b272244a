"""Another shape finds its kernels compiled, and gets NumPy's values from them."""

import numpy as np
import pytest
from device_names import present

import samebits as sb
from samebits.device_kinds import GPU_KINDS
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.types import F64, I64
from samebits.passes.kernel_traits import traits_of
from samebits.source import Span
from samebits.tape.buffers.bindings import Blank, _histories, bind

pytestmark = pytest.mark.filterwarnings("ignore:.*traced")


def elementwise(a):
    return np.sqrt(a * a + 1) * a[0] + np.linspace(0, 1, len(a))[:, None]


def stencil(a):
    a[1:-1, 1:-1] += 0.1 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] - 3 * a[1:-1, :-2])
    return np.roll(a, 1, 0) - np.roll(a, -1, 1)


def reductions(a):
    return np.append((a - a.mean(0)).max(1), a.std())


def products(a):
    return np.maximum(a @ a.T, 20) @ a[:, 0]


def gauss_seidel(a):
    n, m = a.shape
    for i in range(1, n - 1):
        for j in range(1, m - 1):
            a[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]) / (n - 1)
    return a


def substitution(a):
    x = a[:, 0].copy()
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - a[i, i + 1 : len(x)] @ x[i + 1 :]) / len(x)
    return x


def relaxation(a):
    while (a * a).sum() > 1:
        a = 0.2 * (a + a[::-1])
    return a


@pytest.mark.parametrize("name", ["cpu", *GPU_KINDS])
@pytest.mark.parametrize(
    "function", [elementwise, stencil, reductions, products, gauss_seidel, substitution, relaxation]
)
def test_another_shape_compiles_nothing(function, name, monkeypatch, tmp_path):
    jitted = sb.jit(function, device=present(name))
    monkeypatch.setenv("SAMEBITS_CACHE_DIR", str(tmp_path))
    compiled = []
    # A GPU's kernels also know how rows are aligned, and more of their numbers are compiled in at first.
    on_gpu = name in GPU_KINDS
    shapes = (
        [(71, 101), (75, 105), (67, 109), (79, 97)] if on_gpu else [(71, 101), (73, 107), (82, 99), (77, 110)]
    )
    for shape in shapes:
        a = np.random.default_rng(0).random(shape)
        np.testing.assert_allclose(jitted(a.copy()), function(a), rtol=1e-12, atol=1e-15)
        compiled.append(len(list(tmp_path.iterdir())))
    assert len(set(compiled[2 * on_gpu :])) == 1


def test_sizes_that_agreed_by_chance_are_told_apart():
    def wrapped(a):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] += a[(i + 40) % a.shape[0], -1 - j] - 40
        return a

    jitted = sb.jit(wrapped)
    for shape in [(40, 40), (41, 41), (41, 38), (20, 64), (5, 90), (40, 40)]:
        a = np.random.default_rng(0).integers(0, 99, shape)
        assert np.array_equal(jitted(a.copy()), wrapped(a))


def test_bindings_give_back_every_number_and_settle():
    _histories.clear()  # it would forget all if it filled up midway
    rng = np.random.default_rng(0)
    for site in range(200):
        types = rng.choice([I64, I64, F64], 6)
        blanks = [
            Blank(type_, rng.random() < 0.5, rng.integers(2), 4 if type_ is I64 else 1) for type_ in types
        ]
        tapes = (rng.integers(0, 3, (4, 6, 2)) * rng.choice([1, 4, 30], (6, 1)) + 20).tolist()
        rounds = []
        for _ in range(3):
            rounds.append([])
            for columns in tapes:
                bindings, arguments = bind((__name__, site), blanks, columns)
                rounds[-1].append(bindings)
                for (base, scale, argument), column in zip(bindings, columns, strict=True):
                    given = arguments[argument][1] if scale else [0, 0]
                    assert [base + scale * each for each in given] == column
        assert rounds[1] == rounds[2]


def test_a_loop_that_must_poll_does_not_share_the_code_of_one_that_need_not():
    def digest(file):
        b, count = Builder(), nodes.Value(I64)
        b.span = Span(file, 1)
        with b.count(0, count, 1):
            pass
        return traits_of(nodes.Program("count", (count,), b.finish())).digest

    assert digest(__file__) == digest("elsewhere.py") != digest(nodes.__file__)


def test_a_divisor_that_changes_still_gives_exact_quotients(device):
    """The last two lie on either side of the limit for a product with the reciprocal."""
    rows_of = sb.jit(lambda x, row: np.arange(len(x)) // len(row) + x, device=device)
    for length, divisor in [(999, 19), (999, 37), (999, 64), (70000, 61356), (140000, 65535)]:
        found = rows_of(np.zeros(length, np.int8), np.zeros(divisor))
        assert (found == np.arange(length) // divisor).all()

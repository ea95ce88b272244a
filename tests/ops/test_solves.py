"""LU, Cholesky, triangular and band solves against their definitions, bit for bit, and against LAPACK."""

import numpy as np
import pytest
from ops import solve_definitions as defined

import samebits as sb
from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.ops.linalg import blocks, cholesky, lu, triangular

linalg = pytest.importorskip("scipy.linalg")


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert actual.tobytes() == expected.tobytes()


def normal(shape, dtype="f8", seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def definite(a):
    return a @ a.mT.conj() + np.eye(a.shape[-1], dtype=a.dtype)


def each(function, *batches):
    return np.array([function(*matrices) for matrices in zip(*batches, strict=True)])


def factor_and_solve(a, s, b):
    return *linalg.lu_factor(a), linalg.solve(a, b), linalg.cholesky(s, lower=True)


def assert_as_defined(matrices, n, columns, dtype):
    a, b = normal((matrices, n, n), dtype), normal((matrices, n, columns), dtype, seed=1)
    a[0] = np.round(2 * a[0]) + 2.5 * np.eye(n)  # so that pivots tie
    s = definite(a)
    factors, pivots, x, factor = sb.jit(factor_and_solve)(a, np.tril(s) + np.triu(a, 1), b)
    assert_same(factors, each(lambda a: defined.lu_factor(a)[0], a))
    assert_same(pivots, each(lambda a: defined.lu_factor(a)[1], a))
    assert_same(x, each(defined.solve, a, b))
    assert_same(factor, each(lambda s: defined.cholesky(s.T).T, s))


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        (3, 3, 2, "f8"),
        (2, 19, 3, "f4"),
        (11, 7, 1, "c16"),
        (1, 150, 1, "f8"),
    ],
    ids=str,
)
def test_every_size_of_matrix_and_batch_has_the_defined_bits(compiled, case):
    assert_as_defined(*case)


@pytest.mark.parametrize("case", [(2, 3, 1, "c8"), (1, 50, 2, "c16")], ids=str)
def test_complex_matrices_that_are_unrolled_or_in_blocks(case):
    with sb.device("reference"):
        assert_as_defined(*case)


@pytest.mark.parametrize("case", [(2, 5, 2, "f4"), (1, 34, 1, "f8")], ids=str)
@pytest.mark.slow
def test_the_checker_finds_nothing(execution, case, monkeypatch):
    monkeypatch.setattr(blocks, "_ALONE", {SIMD_WORKERS: (2, 8), SIMT_GROUPS: (2, 8)})
    with sb.device("reference"), sb.checking():
        assert_as_defined(*case)


def test_the_size_of_stripes_and_stages_changes_no_bit(compiled, monkeypatch):
    monkeypatch.setattr(lu, "_TALL", 100)
    monkeypatch.setattr(lu, "_STRIPE", {SIMD_WORKERS: 64, SIMT_GROUPS: 64})
    monkeypatch.setattr(triangular, "_FEW_ELEMENTS", 0)
    monkeypatch.setattr(cholesky, "_WHOLE_ROWS", {SIMD_WORKERS: 32, SIMT_GROUPS: 32})
    assert_as_defined(1, 150, 1, "f8")


@pytest.mark.parametrize("dtype", ["f8", "c8"])
def test_many_columns_are_substituted_in_registers(cuda, monkeypatch, dtype):
    monkeypatch.setattr(triangular, "_MANY_COLUMNS", 2)
    with sb.device(cuda):
        assert_as_defined(2, 41, 3, dtype)


def test_substitution_in_registers_passes_the_checker(monkeypatch):
    monkeypatch.setattr(triangular, "_MANY_COLUMNS", 2)
    t, b = normal((9, 9)), normal((9, 35), seed=1)
    with sb.device("reference"), sb.checking():
        x = sb.jit(lambda t, b: linalg.solve_triangular(t, b))(t, b)
    np.testing.assert_allclose(x, linalg.solve_triangular(t, b), rtol=1e-9)


def test_lu_of_a_wide_matrix(compiled):
    for got, wanted in zip(
        sb.jit(lambda a: linalg.lu_factor(a))(a := normal((3, 7))), defined.lu_factor(a), strict=True
    ):
        assert_same(got, wanted)


def test_a_tall_panel_shared_by_groups_has_the_same_pivots(anywhere, monkeypatch):
    monkeypatch.setattr(lu, "_GROUP", 32)
    monkeypatch.setattr(lu, "_TEAM_ROWS", 32)
    a = np.round(normal((2, 70, 5)))
    a[1, :, 2] = 0
    factors, pivots = sb.jit(lambda a: linalg.lu_factor(a))(a)
    assert_same(factors, each(lambda a: defined.lu_factor(a)[0], a))
    assert_same(pivots, each(lambda a: defined.lu_factor(a)[1], a))


def banded(n, below, above, dtype):
    ab = normal((below + above + 1, n), dtype)
    return ab, sum(
        np.diag(ab[above - d, max(d, 0) : n + min(d, 0)], d) for d in range(-below, min(above + 1, n))
    )


@pytest.mark.parametrize(
    "case", [(9, 1, 1, "f8"), (6, 2, 0, "c8"), (2, 0, 2, "f4"), (12, 4, 5, "f8")], ids=str
)
def test_band_solves_have_the_defined_bits(anywhere, case):
    n, below, above, dtype = case
    (ab, a), b = banded(*case), normal((n, 2), dtype, seed=1)
    x = sb.jit(lambda ab, b: linalg.solve_banded((below, above), ab, b))(ab, b)
    assert_same(x, defined.solve_banded(a, b, below, above))


def hard_matrices(n):
    """Each is made from the same random one."""
    g, steps = normal((n, n)), np.arange(n)
    left, _, right = np.linalg.svd(g)
    grades = np.logspace(0, -12, n)
    return {
        "random": g,
        "dominant": g + n * np.eye(n),
        "ill-conditioned": left * grades @ right,
        "nearly rank-deficient": left * np.where(steps < n // 2, 1, 1e-14) @ right,
        "graded rows": grades[:, None] * g,
        "graded both ways": grades[::-1, None] * g * grades,
        "Hilbert": 1 / (steps[:, None] + steps + 1),
        "tiny": 1e-150 * g,
    }


def size(x):
    return float(np.sqrt((np.abs(x) ** 2).sum()))


def test_lu_is_within_the_textbook_bound_and_errs_mostly_on_a_dominant_diagonal():
    """The kernels have the bits of this definition."""
    n, unit = 100, 2.0**-53
    lu, _ = defined.lu_factor(a := normal((n, n)) + n * np.eye(n))
    lower, upper = np.tril(lu, -1) + np.eye(n), np.triu(lu)
    errors = abs(lower.astype(np.longdouble) @ upper - a)
    assert np.all(errors <= n * unit * abs(lower) @ abs(upper))
    assert size(errors - np.diag(np.diag(errors))) < size(errors) / 3


def test_residuals_are_within_four_times_lapacks(compiled):
    n, wide = 150, np.longdouble
    ours, b = sb.jit(factor_and_solve), normal((1, n, 1), seed=1)
    for name, a in hard_matrices(n).items():
        s = a @ a.T + 1e-13 * np.diag((a * a).sum(1))
        _, _, x, factor = ours(a[None], s[None], b)
        residuals = [
            (size(a @ x.astype(wide) - b) / size(x.astype(wide)), size(factor.astype(wide) @ factor.T - s))
            for x, factor in [(x[0], factor[0]), (np.linalg.solve(a, b[0]), np.linalg.cholesky(s))]
        ]
        assert np.all(np.array(residuals[0]) <= 4 * np.array(residuals[1])), name

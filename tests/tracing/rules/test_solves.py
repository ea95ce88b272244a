"""The solves of `np.linalg` and `scipy.linalg` under `sb.jit`, against the libraries themselves."""

import numpy as np
import pytest
from tracing.agreement import agrees

import samebits as sb

linalg = pytest.importorskip("scipy.linalg")
from scipy.linalg import lapack  # noqa: E402

RANDOM = np.random.default_rng(0)


def regular(*shape, kind=float):
    a = RANDOM.uniform(-1, 1, shape) + (1j * RANDOM.uniform(-1, 1, shape) if kind is complex else 0)
    return a + 4 * np.eye(shape[-1])[::-1]


def definite(*shape, kind=float):
    return (a := regular(*shape, kind=kind)) @ a.mT.conj()


def close(function, *args, device="reference"):
    return agrees(function, *args, device=device, exact=False)[0]


def of_numpy(a, b):
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), np.linalg.slogdet(a)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (regular(1, 1), np.ones(1)),
        (regular(2, 1, 2, 2, kind=complex), regular(3, 2, 1)),
        (regular(2, 5, 5).astype("f4"), np.ones(5, "f4")),
        (regular(5, 5), regular(2, 5, 1, kind=complex)),
        (np.array([[0, 2], [3, 1]], "i1"), np.array([True, False])),
        (np.ones((0, 0)), np.ones(0)),
        (np.ones((0, 6, 6)), np.ones((6, 2))),
        (regular(5, 5), np.ones((5, 0))),
    ],
    ids=lambda x: f"{x.dtype}{x.shape}",
)
def test_types_shapes_and_batches_are_numpys(a, b):
    close(of_numpy, a, b)


@pytest.mark.parametrize("n", [0, 2, 5])
def test_cholesky_reads_one_triangle(n):
    s = definite(n, n, kind=complex) + np.triu(np.ones((n, n)), 1) / 4
    close(lambda s: (np.linalg.cholesky(s), np.linalg.cholesky(s, upper=True)), s)


def test_negative_powers():
    close(lambda a: np.linalg.matrix_power(a, -3), regular(2, 2))


def test_single_precision_is_solved_in_double_as_in_numpy():
    steps = np.arange(6, dtype="f4")
    close(lambda a: np.linalg.solve(a, steps), 1 / (steps[:, None] + steps + 1))


def test_determinants_at_the_edges():
    def determinants(a):
        return np.linalg.det(a), np.linalg.slogdet(a)

    scaled = [np.diag([1e200, -1e200, 1e-200, 1e-200]), np.ones((4, 4)), np.full((4, 4), np.nan)]
    close(determinants, np.array([*scaled, 1e100 * np.eye(4), 1e-100 * np.eye(4)]))
    assert sb.jit(determinants)(np.array([[2, 1], [4, 7]]), device="reference")[0] == 10


@pytest.mark.parametrize("n", [2, 5])
def test_scipys_factors_and_their_options(n):
    def solves(a, s, b):
        lu = linalg.lu_factor(a, check_finite=False)
        found = [lu, linalg.inv(a), linalg.det(a), *(linalg.lu_solve(lu, b, trans) for trans in range(3))]
        for lower, trans in ((False, "T"), (True, "C"), (True, 0)):
            found.append(linalg.solve_triangular(s, b, trans, lower, unit_diagonal=not trans))
        return found + [linalg.cho_solve(linalg.cho_factor(s, lower), b) for lower in (False, True)]

    close(
        solves, regular(n, n, kind=complex), definite(n, n, kind=complex), regular(n, 1, kind=complex)[:, 0]
    )


@pytest.mark.parametrize(
    "structure",
    ["gen", "sym", "her", "pos", "diagonal", "tridiagonal", "lower triangular", "upper triangular"],
)
def test_a_structure_reads_only_its_part(structure):
    def solves(a, b):
        return linalg.solve(a, b, assume_a=structure), linalg.solve(a, b, lower=True, assume_a=structure)

    close(solves, definite(3, 3, kind=complex) + np.triu(np.ones((3, 3)), 1), regular(3, 1))


def test_scipy_keeps_single_precision_and_overwrites_where_lapack_does():
    def solves(a, b, c):
        linalg.lu_solve(linalg.lu_factor(a), c, overwrite_b=True)
        return linalg.solve(a, b, transposed=True), linalg.det(a).astype("f4")

    close(solves, regular(2, 2).astype("f4"), np.ones(2, "i1"), np.ones(2, "f4"))


def test_lapacks_tridiagonal_solver():
    def solve(lower, main, upper, b):
        return lapack.dgtsv(lower, main, upper, b)

    lower, main, upper, b = RANDOM.standard_normal((4, 7))
    close(solve, lower[1:], main, upper[1:], b)
    close(lambda *args: solve(*args)[-1], np.zeros(2), np.array([1.0, 0, 1]), np.zeros(2), np.ones((3, 2)))


def raised(function, *args, device="reference"):
    with pytest.raises(np.linalg.LinAlgError) as caught:
        sb.jit(function)(*args, device=device)
    assert isinstance(caught.value, sb.Error)
    assert (caught.value.where.file, caught.value.where.line) == (__file__, function.__code__.co_firstlineno)
    return caught.value.why


@pytest.mark.parametrize("n", [3, 6])
def test_an_error_names_the_first_bad_matrix(device, n):
    a = definite(2, 3, n, n)
    a[1, 1:, -1] = a[1, 1:, 0]
    assert raised(lambda a: np.linalg.inv(a), a, device=device) == "Singular matrix (at element [1, 1])"
    a = definite(2, 3, n, n)
    a[1, :, -1, -1] = -1
    why = raised(lambda a: np.linalg.cholesky(a), a, device=device)
    assert why == "Matrix is not positive definite (at element [1, 0])"


def test_other_errors():
    assert "not a square matrix" in raised(lambda a: np.linalg.det(a), np.ones((2, 3)))
    assert "not a matrix" in raised(lambda a: np.linalg.cholesky(a), np.ones(3))
    assert raised(lambda a: linalg.solve_triangular(a, a), np.eye(2)[::-1]) == "Singular matrix"
    assert raised(lambda ab: linalg.solve_banded((1, 1), ab, ab[0]), np.ones((3, 2))) == "Singular matrix"
    with pytest.raises(ValueError, match=r"b\[\.\.\., None\]"):
        sb.jit(lambda a: np.linalg.solve(a, a[:, 0]))(np.ones((5, 3, 3)))
    with pytest.raises(ValueError, match="the pivot 5 is not a row"):
        sb.jit(lambda a, p: linalg.lu_solve((a, p), a))(np.eye(5), np.arange(1, 6), device="reference")
    with pytest.raises(sb.CompileError, match="eigh"):
        sb.jit(lambda a: np.linalg.eigvals(a))(np.eye(2))


@pytest.mark.parametrize("n", [2, 5])
def test_nan_spreads_or_is_refused_as_scipy_refuses_it(n):
    a = np.eye(n)
    a[0, 0], a[1, 0] = 0, np.nan
    assert np.isnan(sb.jit(lambda a: np.linalg.inv(a))(a, device="reference")).any()
    assert np.isnan(sb.jit(lambda a: np.linalg.cholesky(a + np.eye(n)))(a, device="reference")[1, 1])
    with pytest.raises(ValueError, match="infs or NaNs"):
        sb.jit(lambda a: linalg.inv(a))(a, device="reference")


@pytest.mark.parametrize("n", [2, 5])
def test_vmap_and_arrays_outside_jit_give_the_bits_of_a_batch(n):
    a, b = regular(3, n, n), regular(3, n, 1)
    with sb.device("reference"):
        whole = np.linalg.solve(sb.asarray(a), b)
        assert isinstance(whole, sb.Array)
        mapped = sb.jit(lambda a, b: sb.vmap(np.linalg.solve)(a, b))(a, b[..., 0])
    assert mapped.tobytes() == whole.numpy().tobytes()


def newton(target):
    x = np.ones(2)
    while True:
        misfit = np.array([x[0] * x[0] + x[1], x[1] * x[1] * x[1] - x[0]]) - target
        if np.abs(misfit).max() < 1e-13:
            return x
        x = x - np.linalg.solve(np.array([[2 * x[0], 1], [-1, 3 * x[1] * x[1]]]), misfit)


def test_newtons_method_is_one_kernel_for_all_its_systems(device):
    targets = RANDOM.uniform(2, 3, (20, 2))
    roots = sb.jit(lambda targets: sb.vmap(newton)(targets))
    np.testing.assert_allclose(roots(targets, device=device), [newton(each) for each in targets])
    assert "lu_" not in roots.explain(targets, device=device).text


def test_a_selected_batch_has_no_error_in_its_padding():
    a = regular(4, 5, 5)
    a[2] = 0
    close(lambda a: np.linalg.inv(a[a[:, 0, 0] != 0]), a)


@pytest.mark.parametrize("most", [4, 6])
def test_a_matrix_of_run_time_size_has_the_bits_of_a_fixed_one(most):
    def solves(s, b):
        return np.linalg.solve(s, b), np.linalg.cholesky(s), np.linalg.inv(s), np.linalg.det(s)

    s, b = definite(most, most), np.array([1.0, -1, 2, -3, 4, -5])[:most]
    selected = close(lambda s, b: solves(s[b > 0][:, b > 0], b[b > 0]), s, b)
    assert sb.fingerprint(selected) == sb.fingerprint(close(solves, s[::2, ::2], b[::2]))


@pytest.mark.parametrize("n", [3, 5])
def test_right_sides_of_run_time_length_fit_a_fixed_matrix(n):
    def solves(a, b, pivots, keep):
        b, banded = b[keep], linalg.solve_banded((1, 1), a[:3] + 9, b[keep])
        triangular, factored = linalg.solve_triangular(a + 9, b), linalg.lu_solve((a + 9, pivots[keep]), b)
        return np.linalg.solve(a, b), banded, triangular, factored, linalg.lstsq(a[:, :2], b)

    keep = np.arange(n + 2) % (n + 1) > 0
    close(solves, regular(n, n), np.arange(1.0, n + 3), np.full(n + 2, n - 1), keep)
    close(lambda a, keep: np.linalg.cond(a[:, keep], 1), regular(n + 2, n + 2)[1:-1], keep)
    with pytest.raises(sb.LaunchError, match="length"):
        sb.jit(lambda a, b: np.linalg.solve(a, b[b > 0]))(regular(n, n), np.ones(n + 2), device="reference")


def test_results_have_scipys_own_types():
    def results(a, whole):
        norms = linalg.norm(a[0]), linalg.norm(a, 1), linalg.norm(a[:, ::2], np.inf), linalg.norm(a)
        banded = linalg.solve_banded((1, 1), whole, whole[0])
        return norms, a.astype("f4") / norms[0], banded, np.linalg.matrix_rank(a[0])

    close(results, regular(3, 3), np.array([[1, 2], [9, 8], [3, 1]], "i1"))

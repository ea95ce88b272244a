"""The functions that rest on QR, `eigh` and the SVD take and give what NumPy's and SciPy's do."""

import numpy as np
import pytest
from linalg.hard_matrices import adjoint, normal
from tracing.agreement import assert_same

import samebits as sb

RANDOM = np.random.default_rng(5)
TALL, SQUARE, SIDES = RANDOM.normal(size=(9, 6)), RANDOM.normal(size=(6, 6)), RANDOM.normal(size=(9, 2))
LOW_RANK = TALL[:, :2] @ SQUARE[:2]
POINTS = np.linspace(-2, 3, 9)


@pytest.fixture(autouse=True)
def interpreted():
    """These matrices take less time to interpret than their kernels take to compile."""
    with sb.device("reference"):
        yield


def close(function, *args):
    with np.errstate(all="ignore"):
        wanted = function(*args)
    assert_same(sb.jit(function)(*args), wanted, exact=False)


@pytest.fixture
def scipy_linalg():
    return pytest.importorskip("scipy.linalg")


@pytest.mark.parametrize("a", [TALL, TALL.T, TALL.reshape(1, 3, 3, 6), np.ones((1, 1)), np.eye(5, 6)])
def test_qr_has_lapacks_signs_in_every_mode(a):
    close(lambda a: [np.linalg.qr(a, mode) for mode in ("reduced", "complete", "r", "raw")], a)


def test_scipys_qr(scipy_linalg):
    close(lambda a: [scipy_linalg.qr(a, mode=mode) for mode in ("full", "economic", "r", "raw")], TALL)
    with pytest.raises(sb.Error, match="pivoting"):
        sb.jit(lambda a: scipy_linalg.qr(a, pivoting=True))(TALL)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int16, bool])
def test_types_are_promoted_as_in_numpy(dtype):
    def all_three(a):
        pairs, triples = np.linalg.eigh(a), np.linalg.svd(a)
        return np.linalg.qr(a), pairs.eigenvalues, abs(pairs.eigenvectors), triples.U * triples.S @ triples.Vh

    close(all_three, np.array([[3, 1], [1, 0]], dtype))


@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (0, 3), (0, 3, 3), (2, 0, 3)])
def test_empty_matrices(shape):
    def everything(a):
        modes = [np.linalg.qr(a, mode) for mode in ("reduced", "complete", "r", "raw")]
        triples = np.linalg.svd(a), np.linalg.svd(a, full_matrices=False), np.linalg.svdvals(a)
        fit = np.linalg.lstsq(a, np.ones(len(a))) if a.ndim == 2 else None
        return modes, triples, fit, np.linalg.pinv(a), np.linalg.eigh(a[..., :0, :0])

    close(everything, np.zeros(shape))


@pytest.mark.parametrize("n", [2, 5])
def test_eigh_reads_one_half(n):
    a = normal(RANDOM, (n, n), complex)
    lower, upper = np.where(np.tri(n), a, np.nan), np.where(np.tri(n), np.nan, a)
    np.fill_diagonal(upper, a.diagonal())

    def both(lower, upper):
        values, vectors = np.linalg.eigh(upper, "U")
        return np.linalg.eigvalsh(lower), vectors * values @ vectors.conj().T

    close(both, lower, upper)


def test_scipys_eigh_gives_subsets(scipy_linalg):
    def subsets(a):
        values, vectors = scipy_linalg.eigh(a, lower=False, subset_by_index=[1, 3])
        positive = scipy_linalg.eigh(a, subset_by_value=(0, np.inf))
        return values, abs(vectors), scipy_linalg.eigvalsh(a), positive[0], abs(positive[1])

    close(subsets, SQUARE)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_generalised_eigenvalues(scipy_linalg, kind):
    def pairs(a, b):
        values, vectors = scipy_linalg.eigh(a, b, type=kind, lower=kind != 2)
        return values, abs(vectors), scipy_linalg.eigvalsh(a, b, type=kind)

    a, b = normal(RANDOM, (2, 2, 2), complex)
    close(pairs, a, b @ adjoint(b) + np.eye(2))


@pytest.mark.parametrize("a", [TALL.T, TALL[:, :2], LOW_RANK])
def test_what_follows_from_singular_values(a):
    def everything(a):
        u, values, vh = np.linalg.svd(a)
        norms = [np.linalg.norm(a, order) for order in (2, -2, "nuc")]
        ranks = np.linalg.matrix_rank(a), np.linalg.matrix_rank(a, 2.0), np.linalg.matrix_rank(a, rtol=0.5)
        return u.T @ u, vh @ vh.T, values, norms, ranks, np.linalg.pinv(a), np.linalg.pinv(a, rtol=0.5)

    close(everything, a)


def test_batches_of_norms_ranks_and_condition_numbers():
    def everything(a):
        conditions = [np.linalg.cond(a, p) for p in (None, -2, 1, np.inf, "fro")]
        norms = np.linalg.norm(a, 2, (2, 0), keepdims=True), np.linalg.matrix_norm(a, ord="nuc")
        ranks = (
            np.linalg.matrix_rank(a, np.arange(3.0), hermitian=True),
            np.linalg.matrix_rank(a[0, 0]) + a[0],
        )
        return conditions, norms, ranks, np.linalg.pinv(a[1:], hermitian=True)

    close(everything, np.array([np.diag([2.0, 1, 0]), SQUARE[:3, :3], SQUARE[3:, 3:]]))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (TALL[:, :2], SIDES),
        (TALL[:, :2], SIDES[:, 0]),
        (LOW_RANK, SIDES),
        (TALL[:2, :3], SIDES[:2]),
        (SQUARE[:2, :2], SIDES[:2, 0] * 1j),
        (RANDOM.normal(size=(2, 40)), SIDES[:2]),
    ],
)
def test_least_squares(a, b):
    close(lambda a, b: (np.linalg.lstsq(a, b), np.linalg.lstsq(a, b, rcond=0.4)), a, b)


def test_scipys_functions_of_singular_values(scipy_linalg):
    def everything(a, b):
        u, values, vh = scipy_linalg.svd(a, full_matrices=False)
        fits = [scipy_linalg.lstsq(a, sides) for sides in (b, b[:, 0])]
        inverse, rank = scipy_linalg.pinv(a, atol=2.0, return_rank=True)
        found = u * values @ vh, scipy_linalg.svdvals(a), scipy_linalg.norm(a, 2) + b, inverse, rank + b
        return found, [
            (x, residuals + 0 * values[0], rank + x, values) for x, residuals, rank, values in fits
        ]

    close(everything, TALL[:, :3], SIDES)


def test_polyfit():
    def fits(x, y):
        weighted = np.polyfit(x, y[:, 0], 2, w=abs(y[:, 1]), cov=True)
        unscaled = np.polyfit(x, y, 2, cov="unscaled")
        return np.polyfit(x, y, 2), np.polyfit(x, y[:, 0], 2, full=True), weighted, unscaled

    close(fits, POINTS, SIDES)


@pytest.mark.parametrize("kept", [1, 1100])
def test_a_fit_to_selected_points_has_the_bits_of_a_fixed_array(kept):
    x, y = RANDOM.normal(size=(2, 1600))
    mask = np.arange(len(x)) < kept
    selected = sb.jit(lambda x, y, mask: np.polyfit(x[mask], y[mask], 1, full=True))(x, y, mask)
    assert_same(selected, sb.jit(lambda x, y: np.polyfit(x, y, 1, full=True))(x[:kept], y[:kept]))
    assert_same(selected, np.polyfit(x[mask], y[mask], 1, full=True), exact=False)


def test_arrays_vmap_and_kept_loops_have_the_same_bits():
    def values(a):
        return np.linalg.svd(a).S + np.linalg.eigh(a).eigenvalues + np.linalg.qr(a).R[..., 0, :]

    def in_a_loop(batch):
        out = np.zeros(batch.shape[:2])
        for k in range(len(batch)):
            out[k] = values(batch[k])
        return out

    batch = RANDOM.normal(size=(2, 2, 2))
    wanted = sb.jit(values)(batch)
    assert_same(values(sb.asarray(batch)).numpy(), wanted)
    assert_same(sb.jit(sb.vmap(values))(batch), wanted)
    assert_same(sb.jit(in_a_loop)(batch), wanted)
    x, residuals, rank, _ = np.linalg.lstsq(sb.asarray(TALL), sb.asarray(SIDES), rcond=1e-9)
    assert_same((x.numpy(), residuals.numpy()), np.linalg.lstsq(TALL, SIDES)[:2], exact=False)
    assert rank == 6


@pytest.mark.parametrize(("n", "bad"), [(2, np.nan), (2, np.inf), (5, np.nan), (5, -np.inf)])
def test_a_matrix_that_is_not_finite_is_named(n, bad):
    batch = np.ones((3, n, n))
    batch[2, 1, 0] = bad
    for function in (np.linalg.eigh, np.linalg.svd):
        with pytest.raises(np.linalg.LinAlgError, match=r"did not converge \(at element \[2\]\)") as caught:
            sb.jit(lambda a, function=function: function(a))(batch)
        assert isinstance(caught.value, sb.Error)
    q = sb.jit(lambda a: np.linalg.qr(a).Q)(batch)
    assert np.isnan(q).any(axis=(1, 2)).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: np.linalg.eigh(a), np.linalg.LinAlgError),
        (lambda a: np.linalg.svd(a[0]), np.linalg.LinAlgError),
        (lambda a: np.linalg.lstsq(a, a[1:]), np.linalg.LinAlgError),
        (lambda a: np.linalg.cond(a[:0]), np.linalg.LinAlgError),
        (lambda a: np.linalg.qr(a, "thin"), ValueError),
        (lambda a: np.linalg.eigh(a[:6], "X"), ValueError),
        (lambda a: np.linalg.pinv(a, 0.1, rtol=0.1), ValueError),
        (lambda a: np.linalg.svd(a.astype(np.float16)), TypeError),
        (lambda a: np.polyfit(a[0], a[:, 0], 1), TypeError),
        (lambda a: np.polyfit(a[0], a[1], -1), ValueError),
        (lambda a: np.polyfit(a[0], a[1], 5, cov=True), ValueError),
    ],
)
def test_bad_arguments_raise_numpys_errors(function, error):
    with pytest.raises(error):
        function(TALL)
    with pytest.raises(error) as caught:
        sb.jit(function)(TALL)
    assert isinstance(caught.value, sb.Error)

"""SciPy's sparse matrices under `sb.jit` and with `sb.Array`s, against a loop over the stored entries."""

import gc

import numpy as np
import pytest
import scipy.sparse as sp
from ops.fold_definitions import sample, tree
from tracing.agreement import assert_same

import samebits as sb
from samebits.tracing.python.models.foreign import sparse

ROWS, COLUMNS = 7, 5


def entries(format):
    """Unsorted, with duplicates and an empty row."""
    random = np.random.default_rng(0)
    rows, columns = random.integers(1, ROWS, 60), random.integers(0, COLUMNS, 60)
    data = sample(60, float)
    if format == "coo":
        return sp.coo_array((data, (rows, columns)), (ROWS, COLUMNS))
    major, minor, count = (rows, columns, ROWS) if format == "csr" else (columns, rows, COLUMNS)
    order = np.argsort(major, stable=True)
    arrays = data[order], minor[order], np.searchsorted(major[order], np.arange(count + 1))
    return getattr(sp, f"{format}_array")(arrays, (ROWS, COLUMNS))


def defined(matrix, x):
    """Each row is the tree of its rounded products, in their stored order."""
    stored = matrix.tocoo()
    terms = (stored.data * x[stored.col].T).T
    rows = (terms[stored.row == row] for row in range(matrix.shape[0]))
    return np.array([tree(row) if len(row) else np.zeros_like(x[0]) for row in rows])


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_products_sum_each_row_in_stored_order(format):
    @sb.jit(device="reference")
    def products(given, x, y, many):
        return given @ x, captured.dot(x), y @ given, captured.T @ y, given @ many, many.T @ captured.T

    captured, x, y, many = (
        entries(format),
        sample(COLUMNS, float),
        sample(ROWS, float),
        sample((COLUMNS, 3), float),
    )
    for _ in range(2):
        forward, backward, wide = defined(captured, x), defined(captured.T, y), defined(captured, many)
        expected = forward, forward, backward, backward, wide, wide.T
        assert sb.fingerprint(products(captured, x, y, many)) == sb.fingerprint(expected)
        captured.data[::2] = 0.1


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.coo_array, sp.dia_matrix, sp.lil_array])
def test_scaled_and_complex_matrices(kind):
    def evolve(h, psi, dt):
        for _ in range(3):
            psi = psi - 1j * dt * h @ psi + (h / dt).T.dot(psi) - (-(h * 2j)).conj() @ psi.real
        return psi / h.diagonal() + h.conj().T @ psi * h.shape[0] + np.float64(2) * h @ psi

    h, psi = kind(sp.diags([1j, 2, -1j], [-1, 0, 1], (6, 6), dtype=complex)), sample(6, float) + 1j
    np.testing.assert_allclose(sb.jit(evolve, device="reference")(h, psi, 0.5), evolve(h, psi, 0.5), 1e-13)


@pytest.mark.parametrize(
    "expression",
    [
        "-1j * a @ x",
        "x.astype((x[0] * a).dtype) * sp.issparse(a) + sp.issparse(1j * a) + sp.issparse(x)",
        "a.sum(axis=1) + a.sum(0)[1] + (x[0] * a).sum() + a.sum(-2)[2]",
        "(a != 0).sum(1)",
        "(a + np.ones(a.shape)) @ x",
        "(sp.identity(5) - 0.5 * sp.diags([1.0, -2, 1], [-1, 0, 1], shape=(5, 5))) @ x",
        "x[0] * sp.diags_array([np.ones(4), np.arange(5.0)], offsets=[1, 0], format='csr') @ x",
    ],
)
def test_ordinary_expressions(expression):
    function = eval(f"lambda a, x: {expression}", {"sp": sp, "np": np})
    jitted, x = sb.jit(function, device="reference"), sample(COLUMNS, float)
    for a in (entries("csr"), 2 * entries("csr")):
        np.testing.assert_allclose(jitted(a, x), function(a, x), 1e-12, strict=True)


@pytest.mark.parametrize(
    ("expression", "remedy"),
    [
        ("a.T @ a @ x", r"A @ \(B @ x\)"),
        ("a.T @ (x[0] * a) @ x", r"A @ \(B @ x\)"),
        ("(x[0] * a).T.dot(a)", r"A @ \(B @ x\)"),
        ("(a - x[0] * a) @ x", "multiply each matrix"),
        ("a + x", "toarray"),
        ("sp.diags([x], [0]) @ x", "make it outside"),
    ],
)
def test_a_refusal_gives_the_remedy(expression, remedy):
    function = sb.jit(eval(f"lambda a, x: {expression}", {"sp": sp}), device="reference")
    with pytest.raises(sb.CompileError, match=remedy):
        function(entries("csr"), np.ones(COLUMNS))


def test_a_complex_constant_defers_to_an_operator_of_the_users():
    class Operator:
        def __init__(self, matrix):
            self.matrix = matrix

        def __rmul__(self, factor):
            return factor * self.matrix

    assert sb.jit(lambda x: 2j * Operator(x), device="reference")(np.ones(1)).tolist() == [2j]


def test_a_star_is_a_product_only_for_a_matrix():
    array, x = entries("csr"), sample(COLUMNS, float)
    times = sb.jit(lambda a, x: (a * x, x * a.T), device="reference")
    assert np.array_equal(times(sp.csr_matrix(array), x), [defined(array, x)] * 2)
    with pytest.raises(sb.CompileError, match="with `@`"):
        times(array, x)


def test_conjugate_gradients(device):
    @sb.jit(device=device)
    def solve(a, b):
        x, r, p = np.zeros_like(b), b, b
        while (size := r @ r) > 1e-20:
            step = a @ p
            x, r = x + size / (p @ step) * p, r - size / (p @ step) * step
            p = r + r @ r / size * p
        return x

    a, b = sp.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(40, 40), format="csc"), sample(40, float)
    np.testing.assert_allclose(a @ np.asarray(solve(a, b)), b, atol=1e-9)


def test_device_arrays_stay_on_their_device(device):
    matrix, x = entries("csr"), sample(COLUMNS, float)
    resident = sb.asarray(x, device=device)
    for product in (
        matrix @ resident,
        matrix.dot(resident),
        resident @ matrix.T,
        sp.csr_matrix(matrix) * resident,
    ):
        assert (type(product), product.device) == (sb.Array, resident.device)
        assert np.array_equal(product.numpy(), defined(matrix, x))


def test_bad_operands():
    product, matrix = sb.jit(lambda a, x: a @ x, device="reference"), entries("csc")
    with pytest.raises(ValueError, match="do not fit a sparse product"):
        product(matrix, np.ones(ROWS))
    with pytest.raises(sb.CompileError, match="outside the jitted function"):
        product(matrix, matrix.T)
    assert product(sp.coo_array((3, 2)), np.ones(2)).tolist() == [0, 0, 0]
    matrix.indices[3] = ROWS
    with pytest.raises(ValueError, match="index"):
        product(matrix, np.ones(COLUMNS))


def test_a_conversion_goes_with_its_matrix():
    gc.collect()
    matrix, before = entries("coo"), len(sparse._conversions)
    product = sb.jit(lambda a, x: a @ x, device="reference")
    product(matrix, np.ones(COLUMNS))
    assert len(sparse._conversions) > before
    del matrix
    gc.collect()
    assert len(sparse._conversions) <= before


def test_a_store_into_a_matrix_is_seen_or_refused():
    @sb.jit(device="reference")
    def doubled(a, x, scales):
        earlier = a * x[0] if scales else a
        a.data[:] *= 2
        return earlier @ x

    x = np.ones(COLUMNS)
    assert np.array_equal(doubled(entries("csr"), x, False), 2 * defined(entries("csr"), x))
    for format, scales in (("csr", True), ("coo", False)):
        with pytest.raises(sb.CompileError, match="the function"):
            doubled(entries(format), x, scales)


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_selection_sees_what_was_stored_into_its_index(is_argument):
    matrix, x, captured = entries("csr"), sample(COLUMNS, float), np.array([1, 2])

    @sb.jit(device="reference")
    def of_rows(given, start):
        rows = given if is_argument else captured
        rows[:] = start, 4
        return matrix[rows] @ x

    assert np.array_equal(of_rows(np.array([1, 2]), 3), defined(matrix, x)[3:5])
    with pytest.raises(sb.CompileError, match="cannot work with traced data"):
        of_rows(np.array([1, 2]), np.array(3))


def test_products_have_scipys_types_and_take_a_vector_of_run_time_length():
    def products(a, x):
        return (a / 3) @ x[:2], a.astype("i1") @ x[:2].astype("f2"), a @ x[x > 0]

    a, x = sp.csr_array(np.float32([[1, 2], [0, 3]])), np.float32([1, -2, 3])
    assert_same(sb.jit(products, device="reference")(a, x), products(a, x))
    with pytest.raises(ZeroDivisionError):
        sb.jit(lambda a, x, dt: a / dt @ x[:2], device="reference")(a, x, 0.0)

"""QR, `eigh` and the SVD: their order of operations, their accuracy, and their kernels under the checker."""

import numpy as np
import pytest
from device_names import present
from linalg import hard_matrices as hard
from linalg import orthogonal_definitions as definitions

import samebits as sb
from samebits.backends.capabilities import Execution
from samebits.device_kinds import GPU_KINDS
from samebits.ops.calls import kernels_for
from samebits.ops.orthogonal import reflections

FUNCTIONS = {
    "qr": lambda a: np.linalg.qr(a),
    "eigh": lambda a: np.linalg.eigh(a),
    "svd": lambda a: np.linalg.svd(a, full_matrices=False),
}
ERRORS = {"qr": hard.qr_errors, "eigh": hard.eigh_errors, "svd": hard.svd_errors}
# Compiling is what costs, so the CPU takes only the first of these.
ON_CPU = [
    ("qr", 40, 6, float),
    ("qr", 1600, 2, float),
    ("eigh", 33, 33, float),
    ("svd", 33, 17, float),
    ("svd", 3, 3, float),
]
OTHERS = [
    ("qr", 5, 7, complex),
    *(("eigh", n, n, dtype) for n, dtype in [(3, float), (4, complex), (5, complex)]),
    *(("svd", m, n, complex) for m, n in [(2, 3), (6, 5)]),
]
CASES = [
    *(("cpu", *case) for case in ON_CPU),
    *(("reference", *case) for case in OTHERS),
    *((gpu, *case) for gpu in GPU_KINDS for case in ON_CPU + OTHERS),
]


def batch_for(name, m, n, dtype):
    return hard.hermitian(n, dtype) if name == "eigh" else hard.general(m, n, dtype)


def by_definition(name, a):
    columns = a.T.tolist()
    if name == "qr":
        r, times_q = definitions.qr(columns)
        return np.array(times_q(definitions.identity(len(r[0]), len(r[0])))).T, np.array(r).T
    if name == "eigh":
        values, vectors = definitions.eigh(columns)
        return np.array(values), np.array(vectors).T
    u, values, v = definitions.svd(columns)
    return np.array(u).T, np.array(values), np.array(v).conj()


@pytest.mark.parametrize(("where", "name", "m", "n", "dtype"), CASES)
@pytest.mark.slow
def test_hard_matrices_follow_the_definition_and_match_lapacks_accuracy(where, name, m, n, dtype):
    device, (kinds, batch) = present(where), batch_for(name, m, n, dtype)
    found = sb.jit(FUNCTIONS[name])(batch, device=device)
    ours, lapacks = ERRORS[name](batch, *found), ERRORS[name](batch, *FUNCTIONS[name](batch))
    assert [kinds[k] for k in np.nonzero(~(ours <= 4 * np.maximum(lapacks, 1)))[1]] == []
    for k in range(len(batch)) if m < 10 else map(kinds.index, ["normal", "repeated"]):
        for got, wanted in zip(found, by_definition(name, batch[k]), strict=True):
            np.testing.assert_array_equal(got[k], wanted, kinds[k])


@pytest.mark.slow
def test_values_are_sorted_and_the_first_largest_element_of_a_vector_is_positive():
    batch = hard.hermitian(33, float)[1]
    (values, vectors), triples = (sb.jit(FUNCTIONS[name])(batch) for name in ("eigh", "svd"))
    assert (np.diff(values) >= 0).all() and (np.diff(triples.S) <= 0).all() and (triples.S >= 0).all()
    for rows in (vectors.mT, triples.Vh):
        places = np.argmax(abs(rows) >= (1 - 1e-6) * abs(rows).max(-1, keepdims=True), -1, keepdims=True)
        assert (np.take_along_axis(rows, places, -1) > 0).all()


def test_a_diagonal_matrix_has_exact_values_with_or_without_vectors():
    diagonal = np.arange(-6, 14) * 0.1 * (np.arange(20) % 4 > 0)
    batch = np.array([np.diag(diagonal), hard.normal(np.random.default_rng(0), (20, 20), float)])
    values, singular = sb.jit(lambda a: (np.linalg.eigvalsh(a), np.linalg.svdvals(a)))(batch)
    assert values[0].tolist() == sorted(diagonal) and singular[0].tolist() == sorted(abs(diagonal))[::-1]
    assert values.tobytes() == sb.jit(FUNCTIONS["eigh"])(batch).eigenvalues.tobytes()
    assert singular.tobytes() == sb.jit(FUNCTIONS["svd"])(batch).S.tobytes()


@pytest.mark.parametrize("execution", list(Execution))
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_teams_are_free_of_races(monkeypatch, execution, name):
    monkeypatch.setattr(reflections, "_LEAST_SHARE", dict.fromkeys(Execution, 1))
    kinds, batch = batch_for(name, 10, 9 if name == "qr" else 6, float)
    a = batch[kinds.index("repeated")]
    with kernels_for(execution), sb.checking():
        found = sb.jit(FUNCTIONS[name])(a, device="reference")
    for got, wanted in zip(found, by_definition(name, a), strict=True):
        np.testing.assert_array_equal(got, wanted)

"""Sparse Jacobians against central differences of plain NumPy, and their patterns against the true ones."""

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.sparse

import samebits as sb
from samebits.ode.methods.rosenbrock import RODAS4
from samebits.tape import oracle
from samebits.tape.derivatives.custom import without_custom_rules
from samebits.tape.ir.validate import validate
from samebits.tape.jacobians import sparse

N = 12
RNG = np.random.default_rng(5)
BAND = np.eye(N, k=1) - 2 * np.eye(N) + np.eye(N, k=-1)
CSR = scipy.sparse.csr_array(np.where(RNG.random((N, N)) < 0.2, RNG.normal(size=(N, N)), 0))
PAIRS, WEIGHTS = RNG.integers(N, size=(2, 20)), RNG.normal(size=N)


def stencil(y):
    grid = y.reshape(3, 4)
    return (np.roll(grid, 1, 1) * grid + np.pad(grid, ((1, 0), (0, 0)))[:-1] ** 2).ravel()


def in_a_loop(y):
    change = np.zeros(N)
    for i in range(1, N - 1):
        change[i] = WEIGHTS[i] * y[i - 1] / y[i + 1]
    return change


def reactions(y):
    change, speeds = np.zeros(N), y[PAIRS[0]] * y[PAIRS[1]]
    np.add.at(change, PAIRS[0], -speeds)
    change[PAIRS[1, :3]] = speeds[:3]
    return change


def binned(y):
    return np.bincount(PAIRS[0], y[PAIRS[1]] ** 2, minlength=N)


def branching(y):
    change = y * y
    if y[0] > 0.1:
        change[3] = y[5] - change[2]
    return np.where(y > 1.5, np.sqrt(abs(y - 1.5)), change) + np.maximum(y[::-1], y * 0.9)


def until_it_settles(y):
    root = y.copy()
    while np.max(abs(root * root - y)) > 1e-14:
        root = (root + y / root) / 2
    return root[::-1]


def by_cell(y):
    cell = lambda x: np.array([x[1] * x[2], x.sum(), x.prod()])  # noqa: E731
    return (sb.vmap(cell)(y.reshape(4, 3))).ravel()


def looked_up(y):
    rows = y.reshape(4, 3)
    return (rows[np.argmax(rows[:, 0])] * rows).ravel()


@sb.custom_vjp
def rounded(x):
    return np.round(x * 2.0**45) / 2.0**45


rounded.defvjp(lambda x: (rounded(x), None), lambda _, cotangent: (cotangent,))

EXACT = {
    "masked": lambda y: np.triu(np.outer(y, y)).sum(1),
    "table": lambda y: np.interp(y, [0, 1.5, 3], [0, 2, 1]) * y[::-1],
    "filter": lambda y: scipy.ndimage.correlate1d(y * y, y[:3] - 1),
    "stencil": stencil,
    "loop": in_a_loop,
    "reactions": reactions,
    "bincount": binned,
    "matrix": lambda y: (y[0] * BAND) @ y - np.eye(N, k=3) @ y**2,
    "csr": lambda y: CSR @ (y * y),
    "cumsum": lambda y: np.cumsum(y.reshape(3, 4) ** 2, axis=1).ravel(),
    "while": until_it_settles,
    "vmap": by_cell,
    "orders": lambda y: BAND @ np.prod(y ** abs(BAND), axis=1),
    "quotient": lambda y: y / y[::-1],
    "constant": lambda y: np.ones(N),
}
WIDER = {
    "rule": lambda y: rounded(y) * y[::-1],
    "bands": lambda y: scipy.linalg.solve_banded((1, 1), np.stack([y, y + 5, y]), y),
    "branch": branching,
    "lookup": looked_up,
    "mask": lambda y: y * y[y > 1.5].mean() + y[y > 1.2][0],
    "complex": lambda y: ((y + 1j * y[::-1]) ** 2).imag,
}


def planned(function, size):
    """The Jacobian, and the operands that it takes."""
    model = sb.ode.Model(lambda t, y, params, forcing: function(y), np.ones(size), device="reference")
    traced = model._setting.snapshot("rhs", model._function, order=1)
    return model._setting.planned(RODAS4, *traced).plan.jacobian, model._setting.bound(*traced).operands


@pytest.mark.parametrize("by_colors", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", EXACT | WIDER)
def test_entries_and_pattern(name, by_colors, monkeypatch):
    if by_colors:
        monkeypatch.setattr(sparse, "_MOST_GATES", 0)
    function, y = (EXACT | WIDER)[name], 1 + np.random.default_rng(1).random(N)
    found, operands = planned(function, N)
    validate(tape := without_custom_rules(found.entries.tape))
    matrix = np.zeros((N, N))
    (matrix[found.pattern],) = oracle.evaluate(tape, [0.0, y, *operands, *found.entries.tables])
    steps = 1e-6 * np.eye(N)
    wanted = np.array([function(y + step) - function(y - step) for step in steps]).T / 2e-6
    np.testing.assert_allclose(matrix, wanted, atol=1e-7)
    if name in EXACT:
        np.testing.assert_array_equal(found.pattern, (abs(wanted) > 1e-7) | np.eye(N, dtype=bool))


def test_a_stencil_takes_few_colors_and_a_full_row_none():
    assert planned(lambda y: np.diff(y, 2, prepend=0, append=0) * y, 500)[0].colors == 3
    arrow, _ = planned(lambda y: np.concatenate([(y * y).sum(keepdims=True), y[0] * y[1:]]), 500)
    assert (arrow.colors, arrow.pattern.sum()) == (0, 3 * 500 - 2)

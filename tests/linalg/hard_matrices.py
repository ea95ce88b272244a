"""Batches of the matrices that trouble orthogonal factorisations, and the errors to judge them by."""

import numpy as np

EPSILON = 2.0**-52


def normal(random, shape, dtype):
    parts = random.standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def adjoint(a):
    return a.conj().mT


def _spectra(k):
    steps = np.arange(k) / max(k - 1, 1)
    return {
        "ill-conditioned": 1e-18**steps,
        "half the rank": 1.0 * (steps < 0.5),
        "repeated": 1.0 + np.floor(3 * steps),
        "clustered": 1 + 1e-14 * steps,
        "one large": np.where(steps == 0, 1, 1e-15),
    }


def general(m, n, dtype, seed=0):
    random, k = np.random.default_rng(seed), min(m, n)
    u, v = (np.linalg.qr(normal(random, (side, k), dtype)).Q for side in (m, n))
    a, (i, j) = normal(random, (m, n), dtype), np.indices((m, n))
    made = {name: u * values @ adjoint(v) for name, values in _spectra(k).items()} | {
        "normal": a,
        "graded rows": a * 1e-30 ** (i / m),
        "graded columns": a * 1e-250 ** (1 - (j + 1) / n),
        "huge": a * 1e300,
        "tiny": a * 1e-300,
        "zero": 0 * a,
        "ones": 1 + 0 * a,
        "diagonal": (i == j) * (i % 3 - 1.0) * i,
        "sparse": a * (random.random((m, n)) < 2 / n),
        "shift": 1.0 * (j == i + 1),
        "Hilbert": 1 / (i + j + 1),
        "Kahan": 0.8**i * ((i == j) - 0.6 * (j > i)),
        "bidiagonal": (i == j) * 1e-3 ** (i % 7) + (j == i + 1) * 1e-4 ** (i % 5),
    }
    return list(made), np.array(list(made.values()), dtype)


def hermitian(n, dtype, seed=0):
    random = np.random.default_rng(seed)
    v, a, (i, j) = (
        np.linalg.qr(normal(random, (n, n), dtype)).Q,
        normal(random, (n, n), dtype),
        np.indices((n, n)),
    )
    beside = abs(i - j) == 1
    made = {name: v * values @ adjoint(v) for name, values in _spectra(n).items()} | {
        "normal": a,
        "graded down": a * 1e-100 ** ((i + j) / n),
        "graded up": a * 1e-15 ** (2 - (i + j + 2) / n),
        "huge": a * 1e300,
        "tiny": a * 1e-300,
        "zero": 0 * a,
        "ones": 1 + 0 * a,
        "diagonal": (i == j) * (i % 3 - 1.0) * i,
        "Hilbert": 1 / (i + j + 1),
        "Laplacian": 2.0 * (i == j) - beside,
        "ring": 1.0 * (beside | (abs(i - j) == n - 1)),
        "Wilkinson": (i == j) * abs(i - (n - 1) / 2) + beside,
        "glued Wilkinson": (i == j) * abs(i % 21 - 10) + beside * np.where(np.maximum(i, j) % 21, 1, 1e-9),
    }
    stack = np.array(list(made.values()), dtype)
    return list(made), (stack + adjoint(stack)) / 2


def _wide(x):
    return x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)


def residual(a, left, right, values=1.0):
    """Of `left * values @ right`, relative to `a`, in epsilons."""
    unit = np.maximum(abs(a).max(axis=(-2, -1), keepdims=True), 1e-307)
    size = np.maximum(np.linalg.norm(a / unit, axis=(-2, -1)), 1)
    rest = (_wide(left) * np.asarray(values)[..., None, :] if np.ndim(values) else _wide(left)) @ _wide(
        right
    ) - a
    return np.linalg.norm(rest / unit, axis=(-2, -1)).astype(float) / size / EPSILON


def skew(q):
    """How far the columns are from orthonormal, in epsilons for each."""
    rest = adjoint(_wide(q)) @ _wide(q) - np.eye(q.shape[-1])
    return np.linalg.norm(rest, axis=(-2, -1)).astype(float) / np.sqrt(q.shape[-1]) / EPSILON


def qr_errors(a, q, r):
    return np.array([residual(a, q, r), skew(q)])


def eigh_errors(a, values, vectors):
    return np.array([residual(a, vectors, adjoint(vectors), values), skew(vectors)])


def svd_errors(a, u, values, vh):
    return np.array([residual(a, u, vh, values), skew(u), skew(adjoint(vh))])

"""Factorisations and substitutions, by hand."""

import math

import numpy as np

from benchmarks.whole.registry import grid, matrix, program, sparse_rows, system, vector


@program(matrix, 12, 400)
def lu_by_dots(a):
    n = a.shape[0]
    for i in range(n):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]


@program(grid, 12, 500)
def lu_with_pivots(a):
    n = len(a)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            row = a[k].copy()
            a[k] = a[p]
            a[p] = row
            order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return order


@program(matrix, 12, 400)
def cholesky_by_scalars(a):
    n = len(a)
    low = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            s = 0.0
            for k in range(j):
                s += low[i, k] * low[j, k]
            if i == j:
                if a[i, i] <= s:
                    raise ValueError("the matrix is not positive definite")
                low[i, j] = math.sqrt(a[i, i] - s)
            else:
                low[i, j] = (a[i, j] - s) / low[j, j]
    return low


@program(matrix, 11, 250)
def gram_schmidt(a):
    q, r = np.zeros_like(a), np.zeros_like(a)
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


@program(grid, 11, 300)
def householder(a):
    n = len(a)
    for k in range(n - 1):
        v = a[k:, k].copy()
        v[0] += np.linalg.norm(v) if v[0] >= 0 else -np.linalg.norm(v)
        v /= np.linalg.norm(v)
        a[k:, k:] -= 2 * np.outer(v, v @ a[k:, k:])
    return np.triu(a)


@program(system, 14, 5000)
def forward_substitution(low, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - low[i, :i] @ x[:i]) / low[i, i]
    return x


@program(system, 14, 3000)
def back_substitution(up, b):
    n = len(b)
    x = b.copy()
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            x[i] -= up[i, j] * x[j]
        x[i] /= up[i, i]
    return x


@program(lambda rng, n: (-rng.random(n), 3 + rng.random(n), -rng.random(n), rng.random(n)), 30, 1_000_000)
def thomas(a, b, c, d):
    n = len(d)
    for i in range(1, n):
        w = a[i] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty(n)
    x[-1] = d[-1] / b[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
    return x


@program(lambda rng, n: (0.5 ** np.arange(1, n + 1) * rng.random(),), 14, 4000)
def levinson_durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, len(r)):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@program(matrix, 5, 60)
def jacobi_eigenvalues(a):
    n = len(a)
    sweeps = 0
    while np.sum(np.triu(a, 1) ** 2) > 1e-18:
        for p in range(n - 1):
            for q in range(p + 1, n):
                if abs(a[p, q]) < 1e-300:
                    continue
                angle = 0.5 * math.atan2(2 * a[p, q], a[q, q] - a[p, p])
                c, s = math.cos(angle), math.sin(angle)
                left, right = a[:, p].copy(), a[:, q].copy()
                a[:, p], a[:, q] = c * left - s * right, s * left + c * right
                top, bottom = a[p].copy(), a[q].copy()
                a[p], a[q] = c * top - s * bottom, s * top + c * bottom
        sweeps += 1
    return np.sort(np.diag(a))


@program(sparse_rows, 30, 500_000)
def sparse_product_by_slices(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return y


@program(sparse_rows, 30, 500_000)
def sparse_product_by_scalars(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for i in range(len(y)):
        for k in range(starts[i], starts[i + 1]):
            y[i] += values[k] * x[columns[k]]
    return y


@program(grid, 11, 500)
def covariance_by_columns(data):
    data = data - data.sum(axis=0) / len(data)
    m = data.shape[1]
    cov = np.zeros((m, m))
    for i in range(m):
        cov[i:, i] = cov[i, i:] = data[:, i] @ data[:, i:] / (len(data) - 1.0)
    return cov


@program(vector, 13, 4000)
def divided_differences(y):
    x = np.arange(len(y)) * 2.0
    c = y.copy()
    for j in range(1, len(y)):
        c[j:] = (c[j:] - c[j - 1 : -1]) / (x[j:] - x[:-j])
    return c

"""The order of operations of LU, Cholesky and substitution, for one matrix."""

import numpy as np

from samebits.ir import rounding


def fma(*operands):
    return rounding.fma(*np.broadcast_arrays(*operands))


def joined(real, imag):
    z = np.array(real, np.result_type(real, np.complex64))
    z.imag = imag
    return z


def less(total, a, b):
    """total - a * b"""
    if total.dtype.kind == "f":
        return fma(-a, b, total)
    real = fma(a.imag, b.imag, fma(-a.real, b.real, total.real))
    return joined(real, fma(-a.imag, b.real, fma(-a.real, b.imag, total.imag)))


def over(z, w):
    """Smith's quotient, spelled out since NumPy's own may be contracted."""
    if z.dtype.kind == "f":
        return z / w
    if w.dtype.kind == "f":
        return joined(z.real / w, z.imag / w)
    x, y, u, v = z.real, z.imag, w.real, w.imag
    if abs(u) >= abs(v):
        factor = 1 / (u + v * (v / u))
        return joined((x + y * (v / u)) * factor, (y - x * (v / u)) * factor)
    factor = 1 / (v + u * (u / v))
    return joined((x * (u / v) + y) * factor, (y * (u / v) - x) * factor)


def lu_factor(a):
    a, pivots = a.copy(), []
    for k in range(min(a.shape)):
        sizes = abs(a[k:, k].real) + abs(a[k:, k].imag)
        pivots.append(pivot := k + np.argmax(np.where(np.isnan(sizes), np.inf, sizes)))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] = over(a[k + 1 :, k], a[k, k] or a.dtype.type(1))
        a[k + 1 :, k + 1 :] = less(a[k + 1 :, k + 1 :], a[k + 1 :, k, None], a[k, k + 1 :])
    return a, np.array(pivots, np.int32)


def substitute(t, b, lower, unit=False):
    if not lower:
        return substitute(t[::-1, ::-1], b[::-1], True, unit)[::-1]
    x = np.zeros_like(b)
    for k in range(len(t)):
        x[k] = b[k] + x[k] if unit else over(b[k] + x[k], t[k, k])
        x[k + 1 :] = less(x[k + 1 :], t[k + 1 :, k, None], x[k])
    return x


def solve(a, b):
    (lu, pivots), b = lu_factor(a), b.copy()
    for k, pivot in enumerate(pivots):
        b[[k, pivot]] = b[[pivot, k]]
    return substitute(lu, substitute(lu, b, True, unit=True), False)


def cholesky(a):
    """The upper factor. The lower one is `cholesky(a.T).T`."""
    u = np.zeros_like(a)
    for k in range(len(a)):
        row = a[k, k:] + u[k, k:]
        u[k, k] = root = np.sqrt(row[0].real)
        u[k, k + 1 :] = over(row[1:], root)
        u[k + 1 :, k + 1 :] = less(u[k + 1 :, k + 1 :], u[k, k + 1 :, None].conj(), u[k, k + 1 :])
    return np.triu(u)


def solve_banded(a, b, below, above):
    """For a dense `a`. The right sides take their updates as further columns would."""
    a, x, n = a.copy(), b.copy(), len(a)
    for k in range(n):
        rows, columns = slice(k + 1, k + below + 1), slice(k + 1, k + below + above + 1)
        column = a[k : rows.stop, k]
        pivot = k + np.argmax(abs(column.real) + abs(column.imag))
        a[[k, pivot]], x[[k, pivot]] = a[[pivot, k]], x[[pivot, k]]
        multipliers = over(a[rows, k, None], a[k, k])
        a[rows, columns] = less(a[rows, columns], multipliers, a[k, columns])
        x[rows] = less(x[rows], multipliers, x[k])
    for k in reversed(range(n)):
        rows = slice(max(k - below - above, 0), k)
        x[k] = over(x[k], a[k, k])
        x[rows] = less(x[rows], a[rows, k, None], x[k])
    return x

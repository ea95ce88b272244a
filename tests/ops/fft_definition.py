"""The order of operations of docs/fft.md, in plain Python. A complex number is a pair of NumPy's scalars."""

import functools
from fractions import Fraction

import mpmath
import numpy as np


def fma(a, b, c):
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    if exact == 0:
        return a * b + c
    nearest = float(exact)
    if type(a) is np.float32 and nearest != exact and not np.float64(nearest).view(np.int64) & 1:
        nearest = np.nextafter(nearest, np.inf if exact > nearest else -np.inf)  # to odd, so as to round once
    return type(a)(nearest)


@functools.cache
def root(turns, order, real):
    with mpmath.workprec(120):
        angle = mpmath.mpf(-2 * turns) / order
        return real(float(mpmath.cospi(angle))), real(float(mpmath.sinpi(angle)))


def times(w, z):
    return fma(w[0], z[0], -(w[1] * z[1])), fma(w[0], z[1], w[1] * z[0])


def plus(a, b):
    return a[0] + b[0], a[1] + b[1]


def minus(a, b):
    return a[0] - b[0], a[1] - b[1]


def conjugate(z):
    return z[0], -z[1]


def swapped(line):
    return [z[::-1] for z in line]


def factors(n):
    """In ascending order."""
    least = next((p for p in range(2, n + 1) if n % p == 0), None)
    return [least, *factors(n // least)] if least else []


def butterfly(x):
    p, real = len(x), type(x[0][0])
    if p == 2:
        return [plus(*x), minus(*x)]
    result = [x[0]] * p
    for t in range(1, p // 2 + 1):
        result[0] = plus(result[0], plus(x[t], x[p - t]))
        a, b = x[0], (real(-0.0), real(-0.0))
        for r in range(1, p // 2 + 1):
            u, v = root(r * t, p, real)
            a = tuple(map(fma, (u, u), plus(x[r], x[p - r]), a))
            b = tuple(map(fma, (v, v), minus(x[r], x[p - r]), b))
        result[t], result[p - t] = plus(a, (-b[1], b[0])), minus(a, (-b[1], b[0]))
    return result


def stages(x):
    n, real = len(x), type(x[0][0])
    if n == 1:
        return x
    p = factors(n)[0]
    parts, result = [stages(x[r::p]) for r in range(p)], [None] * n
    for k in range(n // p):
        terms = [part[k] for part in parts]
        if n == 4 and k == 1:
            terms[1] = terms[1][1], -terms[1][0]
        elif n not in (4, p):
            terms[1:] = [times(root(r * k, n, real), terms[r]) for r in range(1, p)]
        result[k :: n // p] = butterfly(terms)
    return result


def plain_stages(x):
    """In f64 and without `fma`: the transform of the chirp."""
    n = len(x)
    if n == 1:
        return x
    p = factors(n)[0]
    parts, result = [plain_stages(x[r::p]) for r in range(p)], []
    for k in range(n):
        total = parts[0][k % (n // p)]
        for r in range(1, p):
            (u, v), (a, b) = root(r * k, n, float), parts[r][k % (n // p)]
            total = plus(total, (u * a - v * b, u * b + v * a))
        result.append(total)
    return result


def fft(x):
    n, real = len(x), type(x[0][0])
    if max(factors(n), default=1) <= 199:
        return stages(x)
    size = min(odd << k for odd in (1, 3, 5) for k in range(40) if odd << k >= 2 * n - 2)
    distances = [min(j, size - j) for j in range(size)]
    around = [conjugate(root(j * j, 2 * n, float)) if j < n else (0.0, 0.0) for j in distances]
    spectrum = [(real(a / size), real(b / size)) for a, b in plain_stages(around)]
    chirp = [root(j * j, 2 * n, real) for j in range(n)]
    padded = [*map(times, chirp, x), *[(real(0), real(0))] * (size - n)]
    return list(map(times, chirp, swapped(stages(swapped(map(times, spectrum, stages(padded)))))))


def ifft(x):
    return swapped(fft(swapped(x)))


def tangled(one, other, w):
    return plus(plus(one, conjugate(other)), times(w, minus(one, conjugate(other))))


def rfft(x):
    n, h, real = len(x), len(x) // 2, type(x[0])
    if n % 2:
        whole = fft([(each, real(0)) for each in x])
        return [(whole[0][0], real(0)), *whole[1 : h + 1]]
    z = fft(list(zip(x[::2], x[1::2], strict=True)))
    twice = [tangled(z[k % h], z[-k % h], root(4 * k + n, 4 * n, real)) for k in range(h + 1)]
    return [(a / 2, b / 2) for a, b in twice]


def irfft(x, n):
    h, real = n // 2, type(x[0][0])
    x = [(z[0], real(0)) if 2 * k in (0, n) else z for k, z in enumerate(x)]
    if n % 2:
        return [z[0] for z in ifft(x + [conjugate(z) for z in x[:0:-1]])]
    pairs = ifft([tangled(x[k], x[h - k], conjugate(root(4 * k + n, 4 * n, real))) for k in range(h)])
    return [part for z in pairs for part in z]

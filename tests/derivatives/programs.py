"""Programs as their authors would write them, each a scalar function of its float arguments."""

import math

import numpy as np

import samebits as sb

PROGRAMS = {}
_rng = np.random.default_rng(0)


def program(*shapes, others=()):
    def register(function):
        PROGRAMS[function.__name__] = function, [_rng.uniform(0.2, 1.2, shape) for shape in shapes], others
        return function

    return register


@program(12, 12, others=(600,))
def wave(speed, u, steps):
    before, traces = u.copy(), np.zeros((steps, 2))
    for t in range(steps):
        after = np.zeros_like(u)
        after[1:-1] = 2 * u[1:-1] - before[1:-1] + 0.1 * speed[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
        after[3] += math.sin(0.1 * t)
        before, u = u, after
        traces[t] = u[[2, 9]]
    return np.mean(traces**2)


@program((12, 12), (12, 12))
def gauss_seidel(u, f):
    for _ in range(3):
        for i in range(1, 11):
            for j in range(1, 11):
                u[i, j] = np.tanh(0.25 * (u[i - 1, j] + u[i + 1, j] * u[i, j - 1] + u[i, j + 1]) - f[i, j])
    return (u * u).sum()


@program((10, 10))
def cholesky(a):
    a = a @ a.T + np.eye(10)
    for i in range(10):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return np.log(np.diag(a)).sum() + a[7, 2]


@program(20, 10, others=(np.arange(0, 22, 2), np.arange(20) * 7 % 10))
def sparse_relaxation(values, x, starts, columns):
    for i in range(len(x)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        x[i] = np.sin(total)
    return x.sum()


@program(5)
def newton(a):
    x = a.copy()
    while np.abs(x * x * x - a).max() > 1e-14:
        x -= (x**3 - a) / (3 * x * x)
    return x @ a


@program(())
def long_while(rate):
    t, y = 0.0, 1.0
    while t < 3000.5:
        y += 1e-3 * rate * y * (1 - y / 3)
        t += 1.0
    return y


@program(30)
def branches(x):
    total = 0.0
    for i in range(1, len(x)):
        if x[i] > 0.9:
            x[i] = np.log(x[i] - 0.9) * x[i - 1]
        elif x[i] < 0.3:
            continue
        else:
            total += x[i] * x[i - 1]
        if total > 4:
            break
    return total + (x**2).sum()


@program(20, 20)
def masks(x, y):
    large = x > 0.7
    y[large] = np.sqrt(x[large] - 0.7) * y[large]
    picked = y[y > 0.4]
    return (picked[1:] * picked[:-1]).sum() + np.where(x < 0.5, np.log(0.5 - x), 0).sum() + picked.mean()


@program(9, 4, others=(np.array([0, 3, 3, 1, 0, 2, 3, 3, 1]),))
def scatters(x, cells, index):
    np.add.at(cells, index, x * x)
    other = np.full(4, 0.9)
    np.maximum.at(other, index, x)
    last = cells.copy()
    last[index[:4]] = x[:4] ** 3
    return (cells[index] * x).sum() + other @ cells + np.prod(last)


@program(4)
def lists(x):
    kept = [x]
    while kept[-1].sum() < 40:
        kept.append(kept[-1] * 1.1 + np.sin(x))
    return np.log(np.array(kept)).sum()


@program((3, 3), (8, 3))
def recurrence(w, xs):
    last, ys = sb.sweep(lambda h, x: (np.tanh(w @ h + x), h * x), np.zeros(3), xs, reverse=True)
    return last.sum() + (ys**2).sum()


@program((20, 10), (6, 10), ())
def lanes(w, xs, scale):
    def root(a):
        r = a
        while abs(r * r - a * scale) > 1e-14:
            r = (r + a * scale / r) / 2
        return r

    def row(x):
        return np.sin(w @ x).sum()

    def branching(x):
        return w[3] @ x if x[0] > 0.7 else w[int(x[1] * 5), 2] * x[2]

    return (sb.vmap(root)(xs[:, 0]) * sb.vmap(row)(xs) + sb.vmap(branching)(xs)).sum()


@program((4, 6), (2, 6, 3))
def views(a, b):
    c = np.roll(a, 2, axis=1)[::-1] * a.T.reshape(4, 6)
    c[::2, 1:] += c[1::2, :-1]
    np.fill_diagonal(c, a[0, :4] ** 2)
    d = np.concatenate([c @ b, b.mT @ np.pad(c, 1, mode="edge")[:, 2:5]], axis=1)
    return d.std() + d.max(axis=1).prod() + np.clip(d, 1, 3).sum() + sb.shift(a, 1, 0, "clamp").var()


@program(6, 6)
def complex_numbers(x, y):
    z = x + 1j * y
    for _ in range(20):
        z[1:] = 0.3 * z[:-1] * np.conj(z[1:]) + np.exp(1j * x[1:])
    return np.abs(np.outer(z, z) @ z).sum() + (z[2] / z[3]).imag


@program((7, 9), (3, 2), others=(np.array([4, 0, 0, 8, 2, 2, 1]), 2))
def windows(image, weights, labels, distance):
    patches = np.lib.stride_tricks.sliding_window_view(image, weights.shape)[::2]
    total = np.tanh(np.einsum("ijkl,kl->ij", patches, weights)).sum()
    for edge in ("zero", "wrap", "clamp"):
        total += (sb.shift(image, (2, -1), (0, 1), edge) * sb.shift(image, distance, 1, edge) ** 2).sum()
    total += np.sin(np.convolve(image[0], weights[:, 0], "same") * np.repeat(weights[:, 1], 3)).sum()
    return total + (image[np.arange(7), labels] ** 3).sum() + np.sin(np.roll(image, 11))[2, 3]

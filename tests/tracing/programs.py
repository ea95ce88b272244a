"""Scientific programs as people write them in NumPy. Each comes with a maker of its arguments."""

import math

import numpy as np

PROGRAMS = {}


def program(make, exact=True):
    """`exact` programs use only operations whose bits are NumPy's."""

    def register(function):
        PROGRAMS[function.__name__] = function, make, exact
        return function

    return register


def arrays(*shapes, before=(), after=()):
    return lambda rng: (*before, *(rng.random(shape) + 0.5 for shape in shapes), *after)


def definite(rng, n=6):
    a = rng.random((n, n))
    return (a @ a.T + n * np.eye(n),)


@program(arrays(20, 20, before=(4,)))
def jacobi_1d(steps, A, B):
    for _ in range(1, steps):
        B[1:-1] = 0.33333 * (A[:-2] + A[1:-1] + A[2:])
        A[1:-1] = 0.33333 * (B[:-2] + B[1:-1] + B[2:])


@program(arrays((7, 7), before=(3,)))
def seidel_2d(steps, A):
    n = len(A)
    for _ in range(steps - 1):
        for i in range(1, n - 1):
            A[i, 1:-1] += A[i - 1, :-2] + A[i - 1, 1:-1] + A[i - 1, 2:] + A[i, 2:] + A[i + 1, :-2]
            for j in range(1, n - 1):
                A[i, j] += A[i, j - 1]
                A[i, j] /= 9.0


@program(arrays((6, 7, 8), (6, 7, 8)))
def heat_3d(A, B):
    c = (slice(1, -1),) * 3
    for src, dst in (A, B), (B, A):
        dst[c] = (
            0.125 * (src[2:, 1:-1, 1:-1] - 2.0 * src[c] + src[:-2, 1:-1, 1:-1])
            + 0.125 * (src[1:-1, 2:, 1:-1] - 2.0 * src[c] + src[1:-1, :-2, 1:-1])
            + src[c]
        )


@program(arrays((8, 9), (8, 9), (8, 9), 3))
def fdtd_2d(ex, ey, hz, source):
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@program(arrays((6, 6)))
def adi(u):
    n = u.shape[0]
    v, p, q = (np.empty(u.shape, dtype=u.dtype) for _ in range(3))
    a, b, d = -0.4, 1.8, -0.2
    v[0, 1 : n - 1] = v[n - 1, 1 : n - 1] = 1.0
    p[1 : n - 1, 0] = 0.0
    q[1 : n - 1, 0] = v[0, 1 : n - 1]
    for j in range(1, n - 1):
        p[1:-1, j] = -a / (a * p[1:-1, j - 1] + b)
        q[1:-1, j] = (-d * u[j, 0 : n - 2] + u[j, 1:-1] - a * q[1:-1, j - 1]) / (a * p[1:-1, j - 1] + b)
    for j in range(n - 2, 0, -1):
        v[j, 1:-1] = p[1:-1, j] * v[j + 1, 1:-1] + q[1:-1, j]
    u[1:-1, 1:-1] = v[1:-1, 1:-1]


@program(definite, exact=False)
def lu(A):
    for i in range(A.shape[0]):
        for j in range(i):
            A[i, j] -= A[i, :j] @ A[:j, j]
            A[i, j] /= A[j, j]
        for j in range(i, A.shape[0]):
            A[i, j] -= A[i, :i] @ A[:i, j]


@program(definite)
def gaussian_elimination(A):
    for k in range(len(A) - 1):
        pivot = k + np.argmax(np.abs(A[k:, k]))
        A[[k, pivot]] = A[[pivot, k]]
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
    return np.tril(A, -1) + np.eye(len(A)), np.triu(A)


@program(definite, exact=False)
def cholesky(A):
    A[0, 0] = np.sqrt(A[0, 0])
    for i in range(1, A.shape[0]):
        for j in range(i):
            A[i, j] -= np.dot(A[i, :j], A[j, :j])
            A[i, j] /= A[j, j]
        A[i, i] -= np.dot(A[i, :i], A[i, :i])
        A[i, i] = np.sqrt(A[i, i])


@program(arrays((7, 4)), exact=False)
def gram_schmidt(A):
    Q, R = np.zeros_like(A), np.zeros((A.shape[1], A.shape[1]), dtype=A.dtype)
    for k in range(A.shape[1]):
        R[k, k] = np.linalg.norm(A[:, k])
        Q[:, k] = A[:, k] / R[k, k]
        for j in range(k + 1, A.shape[1]):
            R[k, j] = np.dot(Q[:, k], A[:, j])
            A[:, j] -= Q[:, k] * R[k, j]
    return Q, R


@program(lambda rng: (rng.random(6) / 8,), exact=False)
def durbin(r):
    y = np.empty_like(r)
    alpha, beta, y[0] = -r[0], 1.0, -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@program(lambda rng: (rng.integers(1, 99, (7, 7), np.int32),))
def floyd_warshall(path):
    for k in range(path.shape[0]):
        path[:] = np.minimum(path[:], np.add.outer(path[:, k], path[k, :]))


@program(lambda rng: (rng.integers(0, 4, 5, np.int32),))
def nussinov(seq):
    n = len(seq)
    table = np.zeros((n, n), np.int32)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            table[i, j] = max(table[i, j - 1], table[i + 1, j - 1] + int(seq[i] + seq[j] == 3))
            for k in range(i + 1, j):
                table[i, j] = max(table[i, j], table[i, k] + table[k + 1, j])
    return table


@program(arrays((9, 5), before=(9.0,)), exact=False)
def correlation(float_n, data):
    mean, stddev = np.mean(data, axis=0), np.std(data, axis=0)
    stddev[stddev <= 0.1] = 1.0
    data -= mean
    data /= np.sqrt(float_n) * stddev
    corr = np.eye(data.shape[1], dtype=data.dtype)
    for i in range(data.shape[1] - 1):
        corr[i + 1 :, i] = corr[i, i + 1 :] = data[:, i] @ data[:, i + 1 :]
    return corr


@program(arrays((5, 5), (5, 4), before=(1.5, 1.2)))
def syrk(alpha, beta, C, A):
    for i in range(A.shape[0]):
        C[i, : i + 1] *= beta
        for k in range(A.shape[1]):
            C[i, : i + 1] += alpha * A[i, k] * A[: i + 1, k]


@program(arrays((6, 6), 6, 6, 6, before=(1.5,)), exact=False)
def gemver(alpha, A, u, v, x):
    A += np.outer(u, v)
    x += alpha * v @ A + u
    return alpha * A @ x


@program(arrays((3, 4, 5), (5, 5)), exact=False)
def doitgen(A, C4):
    A[:] = np.reshape(np.reshape(A, (3, 4, 1, 5)) @ C4, (3, 4, 5))


@program(lambda rng: (rng.standard_normal((2, 3, 9), np.float32),), exact=False)
def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


@program(arrays((2, 5, 5, 2), (2, 2, 2, 3)), exact=False)
def convolution_layer(image, weights):
    K = weights.shape[0]
    out = np.empty((len(image), 4, 4, weights.shape[3]), dtype=np.float32)
    for i in range(4):
        for j in range(4):
            window = image[:, i : i + K, j : j + K, :, np.newaxis]
            out[:, i, j, :] = np.sum(window * weights[np.newaxis, :, :, :], axis=(1, 2, 3))
    return np.maximum(out, 0).reshape(2, 2, 2, 2, 2, 3).max(axis=(2, 4))


def acceleration(pos, mass, G, softening):
    x, y, z = pos[:, 0:1], pos[:, 1:2], pos[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    inv_r3 = dx**2 + dy**2 + dz**2 + softening**2
    inv_r3[inv_r3 > 0] = inv_r3[inv_r3 > 0] ** (-1.5)
    return np.hstack([G * (d * inv_r3) @ mass for d in (dx, dy, dz)])


@program(arrays((6, 1), (6, 3), (6, 3), after=(0.01, 1.0, 0.1)), exact=False)
def n_body(mass, pos, vel, dt, G, softening):
    vel -= np.mean(mass * vel, axis=0) / np.mean(mass)
    energy = np.ndarray(2, dtype=np.float64)
    for i in range(2):
        vel += acceleration(pos, mass, G, softening) * dt / 2.0
        pos += vel * dt
        energy[i] = 0.5 * np.sum(np.sum(mass * vel**2)) - np.sum(np.triu(mass * mass.T, 1))
    return energy


def pressure_poisson(p, dx, b):
    for _ in range(2):
        pn = p.copy()
        p[1:-1, 1:-1] = (pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1]) / 4 - dx * dx * b[
            1:-1, 1:-1
        ]
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[-1, :] = 0


@program(arrays((7, 8), (7, 8), after=(0.001, 0.25)))
def cavity_flow(u, p, dt, dx):
    b = np.zeros(u.shape)
    for _ in range(2):
        un = u.copy()
        b[1:-1, 1:-1] = 1 / dt * (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx) - (u[2:, 1:-1] - u[:-2, 1:-1]) ** 2
        pressure_poisson(p, dx, b)
        u[1:-1, 1:-1] -= (
            un[1:-1, 1:-1] * dt / dx * (un[1:-1, 1:-1] - un[1:-1, :-2]) + dt * np.diff(p)[1:-1, 1:]
        )
        u[0, :], u[:, 0], u[-1, :] = 0, 0, 1


@program(arrays((8, 9), (8, 9), after=(0.04, 0.06)))
def gray_scott(u, v, feed, kill):
    def laplacian(a):
        return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a

    uvv = u * v * v
    return 0.16 * laplacian(u) - uvv + feed * (1 - u), 0.08 * laplacian(v) + uvv - (feed + kill) * v


CX, CY = np.array([0, 1, 0, -1, 0]), np.array([0, 0, 1, 0, -1])
WEIGHTS = np.array([2, 1, 1, 1, 1]) / 6


@program(lambda rng: (rng.random((6, 7, 5)), rng.random((6, 7)) < 0.3), exact=False)
def lattice_boltzmann(F, wall):
    for i, (cx, cy) in enumerate(zip(CX, CY, strict=True)):
        F[:, :, i] = np.roll(F[:, :, i], (cx, cy), axis=(1, 0))
    bounced = F[wall, :][:, [0, 3, 4, 1, 2]]
    rho = np.sum(F, 2)
    ux = np.sum(F * CX, 2) / rho
    for i, w in enumerate(WEIGHTS):
        F[:, :, i] += (rho * w * (1 + 3 * CX[i] * ux) - F[:, :, i]) / 0.6
    F[wall, :] = bounced


@program(lambda rng: (rng.random((8, 8)) < 0.4,))
def game_of_life(alive):
    padded = np.pad(alive.astype(np.uint8), 1, mode="wrap")
    count = sum(padded[i : i + 8, j : j + 8] for i in range(3) for j in range(3)) - alive
    return (count == 3) | alive & (count == 2)


@program(lambda rng: (-2.0, 0.5, 9, 5))
def mandelbrot(low, high, n, steps):
    cr, ci = np.meshgrid(np.linspace(low, high, n), np.linspace(-1, 1, n))
    zr, zi, counts = np.zeros_like(cr), np.zeros_like(cr), np.zeros(cr.shape, dtype=int)
    for step in range(steps):
        inside = np.less(zr**2 + zi**2, 4.0)
        counts[inside] = step
        zr[inside], zi[inside] = (
            zr[inside] ** 2 - zi[inside] ** 2 + cr[inside],
            2 * (zr * zi)[inside] + ci[inside],
        )
    return counts


@program(arrays(40, 40), exact=False)
def radial_average(data, radius):
    rmax, result = radius.max(), np.zeros(2)
    for i in range(2):
        ring = np.logical_and(rmax * i / 2 <= radius, radius < rmax * (i + 1) / 2)
        result[i] = data[ring].mean()
    return result


@program(arrays(30, 30, after=(0.1,)), exact=False)
def particle_in_cell(x, v, dt):
    cell = np.floor(x * 8).astype(int)
    w, rho = x * 8 - cell, np.zeros(8)
    np.add.at(rho, cell % 8, 1 - w)
    rho += np.bincount((cell + 1) % 8, weights=w, minlength=8)
    field = np.cumsum(rho - rho.mean())
    v += dt * np.interp(x % 1, np.linspace(0, 1, 8), field)
    x += dt * v


@program(arrays((10, 4), (3, 4)), exact=False)
def k_means(points, centres):
    nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
    member = nearest[:, None] == np.arange(len(centres))
    return nearest, np.einsum("nk,nd->kd", member, points) / np.maximum(member.sum(0), 1)[:, None]


@program(arrays(3, before=(0.5,)), exact=False)
def forced_lorenz(t, state):
    x, y, z = state
    return np.array([10 * (y - x) + math.sin(t), x * (28 - z) - y, x * y - 8 / 3 * z * math.exp(-t)])


@program(arrays(16, after=(0.4,)))
def limited_advection(q, courant):
    ghost = np.concatenate((q[-2:], q, q[:2]))
    jump = np.diff(ghost)
    slope = np.where(
        jump[1:] * jump[:-1] > 0, np.sign(jump[1:]) * np.minimum(abs(jump[1:]), abs(jump[:-1])), 0
    )
    flux = courant * (ghost[1:-2] + 0.5 * (1 - courant) * slope[:-1])
    q -= flux[1:] - flux[:-1]
    return np.gradient(q, 0.1)

"""Iterations that run until they converge, and time steps that run until they are done."""

import numpy as np

from benchmarks.whole.registry import grid, program, system, vector


def laplacian(u):
    out = np.zeros_like(u)
    out[1:-1, 1:-1] = 4 * u[1:-1, 1:-1] - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:]
    return out


def sources(rng, n):
    return (np.pad(rng.random((n - 1, n - 1)), 1),)


@program(sources, 8, 256)
def conjugate_gradients(b):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    size = np.sum(r * r)
    while np.sqrt(size) > 1e-9:
        q = laplacian(p)
        step = size / np.sum(p * q)
        x += step * p
        r -= step * q
        size, before = np.sum(r * r), size
        p = r + size / before * p
    return x


@program(system, 12, 2000)
def bicgstab(a, b):
    x = np.zeros_like(b)
    r = b - a @ x
    shadow, p, v = r.copy(), np.zeros_like(b), np.zeros_like(b)
    rho = alpha = omega = 1.0
    for _ in range(500):
        rho, before = shadow @ r, rho
        p = r + rho / before * alpha / omega * (p - omega * v)
        v = a @ p
        alpha = rho / (shadow @ v)
        s = r - alpha * v
        if np.linalg.norm(s) < 1e-11:
            return x + alpha * p
        t = a @ s
        omega = (t @ s) / (t @ t)
        x = x + alpha * p + omega * s
        r = s - omega * t
    raise RuntimeError("it did not converge")


@program(system, 14, 2000)
def gmres(a, b):
    m = 30
    basis, h = np.zeros((m + 1, len(b))), np.zeros((m + 1, m))
    cosines, sines, g = np.zeros(m), np.zeros(m), np.zeros(m + 1)
    g[0] = np.linalg.norm(b)
    basis[0] = b / g[0]
    for k in range(m):
        w = a @ basis[k]
        for j in range(k + 1):
            h[j, k] = w @ basis[j]
            w = w - h[j, k] * basis[j]
        h[k + 1, k] = np.linalg.norm(w)
        basis[k + 1] = w / h[k + 1, k]
        for j in range(k):
            upper = cosines[j] * h[j, k] + sines[j] * h[j + 1, k]
            h[j + 1, k] = cosines[j] * h[j + 1, k] - sines[j] * h[j, k]
            h[j, k] = upper
        length = np.hypot(h[k, k], h[k + 1, k])
        cosines[k], sines[k] = h[k, k] / length, h[k + 1, k] / length
        h[k, k] = length
        g[k + 1] = -sines[k] * g[k]
        g[k] *= cosines[k]
        if abs(g[k + 1]) < 1e-11:
            break
    y = np.zeros(k + 1)
    for i in range(k, -1, -1):
        y[i] = (g[i] - h[i, i + 1 : k + 1] @ y[i + 1 :]) / h[i, i]
    return basis[: k + 1].T @ y


def v_cycle(u, f):
    for _ in range(3):
        u += 0.2 * (f - laplacian(u))
    if len(u) > 3:
        r = f - laplacian(u)
        coarse = np.zeros((len(u) // 2 + 1, len(u) // 2 + 1))
        rows = r[1:-2:2] + 2 * r[2:-1:2] + r[3::2]
        coarse[1:-1, 1:-1] = (rows[:, 1:-2:2] + 2 * rows[:, 2:-1:2] + rows[:, 3::2]) / 4
        error = np.zeros_like(u)
        error[::2, ::2] = v_cycle(np.zeros_like(coarse), coarse)
        error[1::2, ::2] = (error[:-1:2, ::2] + error[2::2, ::2]) / 2
        error[:, 1::2] = (error[:, :-1:2] + error[:, 2::2]) / 2
        u += error
    for _ in range(3):
        u += 0.2 * (f - laplacian(u))
    return u


@program(sources, 8, 512)
def multigrid(f):
    u = np.zeros_like(f)
    while np.abs(f - laplacian(u)).max() > 1e-8:
        u = v_cycle(u, f)
    return u


@program(grid, 11, 500)
def gauss_seidel(u):
    n, m = u.shape
    for _ in range(20):
        change = 0.0
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                new = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                change = max(change, abs(new - u[i, j]))
                u[i, j] = new
        if change < 1e-9:
            break
    return change


@program(grid, 11, 600)
def jacobi_by_loops(u):
    v = u.copy()
    for _ in range(41):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, v = v, u
    return u.sum()


def implicit_half_step(u, r):
    n = len(u)
    right = u.copy()
    right[:, 1:-1] += r * (u[:, 2:] - 2 * u[:, 1:-1] + u[:, :-2])
    c, d = np.zeros(n), np.zeros_like(u)
    d[0] = u[0]
    for i in range(1, n - 1):
        pivot = 1 + 2 * r + r * c[i - 1]
        c[i] = -r / pivot
        d[i] = (right[i] + r * d[i - 1]) / pivot
    for i in range(n - 2, 0, -1):
        u[i] = d[i] - c[i] * u[i + 1]


@program(grid, 12, 400)
def alternating_directions(u):
    for _ in range(20):
        implicit_half_step(u, 0.7)
        implicit_half_step(u.T, 0.7)


@program(lambda rng, n: (np.zeros((n, n)), np.zeros((n, n)), np.ones((n, n)), 0.1, 1.0), 7, 61)
def channel_flow(u, v, p, nu, force):
    h = 2 / (len(u) - 1)
    dt = 0.1 * h * h / nu
    change, steps = 1.0, 0

    def east(a):
        return np.roll(a, -1, 1)[1:-1]

    def west(a):
        return np.roll(a, 1, 1)[1:-1]

    def drift(a):
        spread = east(a) + west(a) + a[2:] + a[:-2] - 4 * a[1:-1]
        return nu * spread / h**2 - (un[1:-1] * (a[1:-1] - west(a)) + vn[1:-1] * (a[1:-1] - a[:-2])) / h

    while change > 1e-3:
        un, vn = u.copy(), v.copy()
        b = (east(u) - west(u) + v[2:] - v[:-2]) / (2 * h * dt)
        for _ in range(20):
            p[1:-1] = (east(p) + west(p) + p[2:] + p[:-2] - h * h * b) / 4
            p[0], p[-1] = p[1], p[-2]
        u[1:-1] += dt * (drift(un) - (east(p) - west(p)) / (2 * h) + force)
        v[1:-1] += dt * (drift(vn) - (p[2:] - p[:-2]) / (2 * h))
        change = (u.sum() - un.sum()) / u.sum()
        steps += 1
    return steps


@program(lambda rng, n: (np.sin(np.linspace(0, 6, n)) + 0.3, 0.5), 20, 8000)
def burgers(u, end):
    dx, t = 6 / len(u), 0.0
    while t < end:
        dt = min(0.4 * dx / np.abs(u).max(), end - t)
        flux = np.maximum(np.maximum(u[:-1], 0) ** 2, np.minimum(u[1:], 0) ** 2) / 2
        u[1:-1] -= dt / dx * (flux[1:] - flux[:-1])
        t += dt
    return t


def oscillator(y):
    return np.array([y[1], 2 * (1 - y[0] ** 2) * y[1] - y[0]])


@program(lambda rng, n: (np.array([2.0, 0.0]), n / 10), 10, 3000)
def adaptive_steps(y, end):
    t, dt, rejected = 0.0, 0.1, 0
    times, states = [t], [y.copy()]
    while t < end:
        k1 = oscillator(y)
        k2 = oscillator(y + dt * k1)
        error = np.abs(dt * (k2 - k1)).max() / 2
        if error > 1e-3:
            dt *= 0.5
            rejected += 1
            continue
        y = y + dt * (k1 + k2) / 2
        t += dt
        times.append(t)
        states.append(y)
        if error < 2e-4:
            dt *= 1.5
    return np.array(times), np.array(states), rejected


@program(grid, 10, 1500)
def power_iteration(a):
    x, value = np.ones(len(a)), 0.0
    while True:
        y = a @ x
        value, before = np.linalg.norm(y), value
        x = y / value
        if abs(value - before) < 1e-11 * value:
            return value, x


@program(vector, 20, 300_000)
def kepler_by_newton(mean_anomalies):
    out = np.empty_like(mean_anomalies)
    for k, mean in enumerate(mean_anomalies):
        e = mean
        for _ in range(50):
            step = (e - 0.6 * np.sin(e) - mean) / (1 - 0.6 * np.cos(e))
            e -= step
            if abs(step) < 1e-12:
                break
        out[k] = e
    return out


@program(lambda rng, n: (rng.normal(size=(n, 6)), (rng.random(n) < 0.5) * 1.0), 30, 50_000)
def descent_with_line_search(x, y):
    def loss(w):
        z = x @ w
        return np.mean(np.logaddexp(0, z) - y * z)

    w, losses = np.zeros(x.shape[1]), []
    for _ in range(100):
        gradient = x.T @ (1 / (1 + np.exp(-(x @ w))) - y) / len(y)
        if gradient @ gradient < 1e-10:
            break
        rate = 8.0
        while loss(w - rate * gradient) > loss(w) - 0.3 * rate * (gradient @ gradient):
            rate /= 2
        w -= rate * gradient
        losses.append(loss(w))
    return w, losses

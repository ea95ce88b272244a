"""Statistics, particles and neural networks."""

import numpy as np

from benchmarks.whole.registry import program, vector


@program(lambda rng, n: (rng.normal(size=(n, 3)) + 4 * rng.integers(0, 2, (n, 1)), 5), 60, 50_000)
def k_means(points, k):
    centres = points[:k].copy()
    labels = np.full(len(points), -1)
    for _ in range(30):
        nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        if np.array_equal(nearest, labels):
            break
        labels = nearest
        for j in range(k):
            members = points[labels == j]
            if len(members) > 0:
                centres[j] = members.sum(axis=0) / len(members)
    return centres, labels


@program(lambda rng, n: (rng.random(400 * n), rng.random(400 * n), n), 10, 1000)
def binned_means(data, radius, bins):
    top, out = radius.max(), np.zeros(bins)
    for i in range(bins):
        inside = (top * i / bins <= radius) & (radius < top * (i + 1) / bins)
        out[i] = data[inside].mean()
    return out


@program(lambda rng, n: (rng.standard_t(2, n),), 80, 2_000_000)
def sigma_clipping(x):
    while True:
        kept = x[np.abs(x - x.mean()) < 2.5 * x.std()]
        if kept.size == x.size:
            return kept
        x = kept


@program(lambda rng, n: (rng.random((n, 2)), max(int(n**0.5) // 2, 3)), 30, 200_000)
def cell_lists(points, cells):
    first, following = np.full((cells, cells), -1), np.empty(len(points), np.int64)
    for i in range(len(points)):
        cx, cy = int(points[i, 0] * cells), int(points[i, 1] * cells)
        following[i] = first[cx, cy]
        first[cx, cy] = i
    forces = np.zeros_like(points)
    for i in range(len(points)):
        cx, cy = int(points[i, 0] * cells), int(points[i, 1] * cells)
        for x in range(max(cx - 1, 0), min(cx + 2, cells)):
            for y in range(max(cy - 1, 0), min(cy + 2, cells)):
                j = first[x, y]
                while j >= 0:
                    d = points[i] - points[j]
                    gap = 1 / cells**2 - (d * d).sum()
                    if j != i and gap > 0:
                        forces[i] += gap * d
                    j = following[j]
    return forces


@program(lambda rng, n: (rng.random((n, 3)), np.zeros((n, 3))), 10, 500)
def gravity_by_pairs(x, v):
    for _ in range(10):
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                d = x[j] - x[i]
                pull = 1e-4 * d / (d @ d + 0.01) ** 1.5
                v[i] += pull
                v[j] -= pull
        x += 0.01 * v


@program(lambda rng, n: (rng.choice([-1, 1], (n, n)), rng.random((10, n, n))), 9, 500)
def metropolis(spins, chances):
    n, accepted = len(spins), 0
    for chance in chances:
        for i, j in np.ndindex(n, n):
            around = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
            cost = 2 * spins[i, j] * around
            if cost <= 0 or chance[i, j] < np.exp(-0.4 * cost):
                spins[i, j] *= -1
                accepted += 1
    return accepted / chances.size


@program(vector, 30, 200_000)
def kalman_filter(readings):
    move, x, p = np.array([[1.0, 0.1], [0.0, 1.0]]), np.zeros(2), np.eye(2)
    track = np.empty((len(readings), 2))
    for t, z in enumerate(readings):
        x, p = move @ x, move @ p @ move.T + 0.01 * np.eye(2)
        if abs(z) < 2:
            gain = p[:, 0] / (p[0, 0] + 0.5)
            x = x + gain * (z - x[0])
            p = p - np.outer(gain, p[0])
        track[t] = x
    return track


@program(lambda rng, n: (rng.random((2, n, n, 3), np.float32), rng.random((3, 3, 3, 8), np.float32)), 12, 200)
def convolution_by_windows(images, weights):
    k = weights.shape[0]
    out = np.empty((len(images), images.shape[1] - k + 1, images.shape[2] - k + 1, 8), np.float32)
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            out[:, i, j] = np.sum(images[:, i : i + k, j : j + k, :, None] * weights, axis=(1, 2, 3))
    return out


def _decoder(rng, n):
    return rng.normal(size=(50, 32)), rng.normal(size=(3, 32, 32)) / 6, n


@program(_decoder, 30, 2000)
def decoding(embeddings, weights, most):
    tokens = [0]
    keys, values = np.zeros((0, 32)), np.zeros((0, 32))
    while len(tokens) < most:
        x = embeddings[tokens[-1]] + np.sin(len(tokens) * np.arange(32.0))
        keys = np.concatenate([keys, (x @ weights[0])[None]])
        values = np.vstack([values, x @ weights[1]])
        scores = keys @ (x @ weights[2])
        attention = np.exp(scores - scores.max())
        tokens.append(int(np.argmax(embeddings @ (attention / attention.sum() @ values + x))))
        if tokens[-1] == tokens[0] and len(tokens) > most // 2:
            break
    return tokens


class Lake:
    def __init__(self, depth):
        self.h, self.u, self.t, self.steps, self.energies = depth, np.zeros(len(depth) + 1), 0.0, 0, []

    def step(self):
        dt = 0.3 / np.sqrt(9.8 * self.h.max())
        self.u[1:-1] -= dt * 9.8 * np.diff(self.h)
        self.h = self.h - dt * np.diff(self.u)
        self.t += dt
        self.steps += 1
        if self.steps % 10 == 0:
            self.energies.append(np.sum(self.h**2))

    def __iter__(self):
        return iter((self.h, self.u, self.t, self.steps, self.energies))


@program(lambda rng, n: (Lake(1 + 0.1 * rng.random(n)), 3.0 + n / 100), 16, 20_000)
def model_with_steps(lake, end):
    while lake.t < end:
        lake.step()
    return tuple(lake)


@program(vector, 40, 2_000_000)
def run_lengths(x):
    signs, lengths, count = x > 0, [], 1
    for before, after in zip(signs[:-1], signs[1:]):  # noqa: B905, RUF007
        if before == after:
            count += 1
        else:
            lengths.append(count)
            count = 1
    return np.array(lengths)

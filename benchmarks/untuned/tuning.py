"""The half on which the compiler may be tuned."""

import numpy as np

from benchmarks.untuned.registry import program

f32 = np.float32

# Imaging


@program(lambda d: (d.integers(256, d.side(1081), d.side(1923), 3, dtype=np.uint8),))
def sobel_edges(picture):
    grey = picture.astype(f32) @ np.array([0.299, 0.587, 0.114], f32)
    padded = np.pad(grey, 1, mode="edge")
    smooth_rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    smooth_columns = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return np.hypot(smooth_rows[:, 2:] - smooth_rows[:, :-2], smooth_columns[2:] - smooth_columns[:-2])


@program(lambda d: (d.uniform(d.side(1201), d.side(1597), dtype=f32), 0.3), tolerance=2e-3)
def rotate_bilinear(image, angle):
    rows, columns = image.shape
    y, x = np.arange(rows, dtype=f32)[:, None] - rows / 2, np.arange(columns, dtype=f32) - columns / 2
    c, s = f32(np.cos(angle)), f32(np.sin(angle))
    u = np.clip(c * x - s * y + columns / 2, 0, columns - 1.001)
    v = np.clip(s * x + c * y + rows / 2, 0, rows - 1.001)
    i, j = v.astype(np.int32), u.astype(np.int32)
    a, b = v - i.astype(f32), u - j.astype(f32)
    top, bottom = (
        image[i, j] * (1 - b) + image[i, j + 1] * b,
        image[i + 1, j] * (1 - b) + image[i + 1, j + 1] * b,
    )
    return top * (1 - a) + bottom * a


@program(lambda d: (d.uniform(d.side(1003), d.side(1499)),))
def box_blur_by_sums(image):
    sums = np.pad(image, ((8, 7), (8, 7))).cumsum(0).cumsum(1)
    return (sums[15:, 15:] - sums[:-15, 15:] - sums[15:, :-15] + sums[:-15, :-15]) / 225


# Finance


@program(lambda d: (d.normal(d.n(10_007), 253),))
def asian_option(shocks):
    paths = 100 * np.exp(np.cumsum((0.03 - 0.02) / 253 + 0.2 / np.sqrt(253) * shocks, axis=1))
    return np.maximum(paths.mean(axis=1) - 101, 0).mean() * np.exp(-0.03)


@program(lambda d: (d.uniform(d.n(3001), 61, low=1, high=5), d.uniform(d.n(3001), low=60, high=140)))
def bond_yields(coupons, prices):
    times, rate = np.arange(1, coupons.shape[1] + 1) / 2, np.full(len(prices), 0.04)
    for _ in range(6):
        present = coupons * np.exp(-rate[:, None] * times)
        rate = rate + (present.sum(1) - prices) / (present * times).sum(1)
    return rate


@program(lambda d: (d.normal(2521, d.n(301)) / 100,), has_loops=True)
def garch_likelihood(returns):
    days, assets = returns.shape
    totals = np.zeros(assets)
    for asset in range(assets):
        variance = 1e-4
        for day in range(days):
            totals[asset] -= np.log(variance) + returns[day, asset] ** 2 / variance
            variance = 2e-6 + 0.08 * returns[day, asset] ** 2 + 0.9 * variance
    return totals


# Particles


@program(lambda d: (d.uniform(d.side(1013), 3, high=30),), tolerance=1e-6)
def lennard_jones(x):
    d = x[:, None] - x
    d -= 30 * np.round(d / 30)
    r2 = (d * d).sum(-1) + np.eye(len(x))
    inverse = 1 / (r2 + 0.5) ** 3
    strength = np.where(r2 < 36, 24 * inverse * (2 * inverse - 1) / r2, 0)
    return (strength[..., None] * d).sum(1)


@program(lambda d: (d.normal(d.n(300_007), 4, dtype=f32), d.normal(d.n(300_007), 3, dtype=f32)))
def rotate_by_quaternions(q, v):
    q = q / np.linalg.norm(q, axis=1, keepdims=True)
    twice = 2 * np.cross(q[:, 1:], v)
    return v + q[:, :1] * twice + np.cross(q[:, 1:], twice)


# Partial differential equations


@program(lambda d: (d.uniform(9, d.side(401), d.side(603), dtype=f32, low=0.1, high=0.12),))
def lattice_boltzmann(f):
    cx, cy = [0, 1, 0, -1, 0, 1, -1, -1, 1], [0, 0, 1, 0, -1, 1, 1, -1, -1]
    weights = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, f32)[:, None, None]
    ex, ey = np.array(cx, f32)[:, None, None], np.array(cy, f32)[:, None, None]
    density = f.sum(0)
    ux, uy = (f * ex).sum(0) / density, (f * ey).sum(0) / density
    along = 3 * (ex * ux + ey * uy)
    f = f + 1.7 * (weights * density * (1 + along + along**2 / 2 - 1.5 * (ux**2 + uy**2)) - f)
    return np.stack([np.roll(f[k], (cy[k], cx[k]), (0, 1)) for k in range(9)])


@program(lambda d: (d.uniform(3, d.n(500_009), low=1, high=1.1) * np.array([[1], [0.2], [3]]),))
def euler_hll(state):
    density, velocity = state[0], state[1] / state[0]
    pressure = 0.4 * (state[2] - density * velocity**2 / 2)
    sound = np.sqrt(1.4 * pressure / density)
    flux = np.stack([state[1], state[1] * velocity + pressure, (state[2] + pressure) * velocity])
    slow = np.minimum(np.minimum((velocity - sound)[:-1], (velocity - sound)[1:]), 0)
    fast = np.maximum(np.maximum((velocity + sound)[:-1], (velocity + sound)[1:]), 0)
    faces = (fast * flux[:, :-1] - slow * flux[:, 1:] + slow * fast * np.diff(state, axis=1)) / (fast - slow)
    return state[:, 1:-1] - 0.4 / np.max(np.abs(velocity) + sound) * np.diff(faces, axis=1)


@program(lambda d: (d.uniform(d.side(601), d.side(707), low=5, high=9),))
def diffusion_with_bathymetry(depth):
    for _ in range(4):
        along, across = np.gradient(depth)
        conductivity = 1 / (1 + along**2 + across**2)
        depth = depth + 0.1 * (
            np.gradient(conductivity * along, axis=0) + np.gradient(conductivity * across, axis=1)
        )
    return depth


# Statistics


@program(lambda d: (d.normal(d.n(50_021), 13), d.normal(11, 13), d.uniform(11, 13, low=0.5, high=2)))
def mixture_step(x, means, variances):
    logs = -0.5 * (((x[:, None] - means) ** 2 / variances).sum(-1) + np.log(variances).sum(1))
    shares = np.exp(logs - logs.max(1, keepdims=True))
    shares /= shares.sum(1, keepdims=True)
    return shares.T @ x / shares.sum(0)[:, None]


@program(lambda d: (d.normal(5003), d.integers(5003, d.n(499), 5003, dtype=np.int32)))
def bootstrap_t(sample, picks):
    drawn = sample[picks]
    return np.sort((drawn.mean(1) - sample.mean()) / drawn.std(1, ddof=1))


@program(lambda d: (d.normal(d.n(100_003), 37), d.integers(2, d.n(100_003)).astype(float), d.normal(37) / 9))
def logistic_newton_terms(x, y, weights):
    p = 1 / (1 + np.exp(-x @ weights))
    return np.concatenate([(x.T @ (p - y))[None], x.T @ (x * (p * (1 - p))[:, None])])


# Neural networks


@program(lambda d: (d.normal(d.n(301), 389, dtype=f32), d.normal(389, 1556, dtype=f32) / 20))
def lstm_cell(x, weights):
    enter, forget, leave, new = np.split(x @ weights + 0.1, 4, axis=1)
    cell = x / (1 + np.exp(-forget)) + np.tanh(new) / (1 + np.exp(-enter))
    return np.tanh(cell) / (1 + np.exp(-leave))


@program(lambda d: (d.normal(d.n(29), 45, 38, 38, dtype=f32), d.uniform(45, dtype=f32)))
def batch_norm_and_pool(x, gain):
    mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    y = np.maximum((x - mean) / np.sqrt(variance + 1e-5) * gain[:, None, None], 0)
    return y.reshape(*y.shape[:2], 19, 2, 19, 2).max((3, 5))

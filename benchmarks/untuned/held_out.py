"""The programs that are only measured. Profiling one of these would spoil the estimate that they give."""

import numpy as np

from benchmarks.untuned.registry import program

f32 = np.float32

# Imaging


@program(lambda d: tuple(d.uniform(d.side(811), d.side(1097), dtype=f32) for _ in range(2)))
def structural_similarity(a, b):
    def local_mean(x):
        rows = sum(x[k : len(x) - 6 + k] for k in range(7))
        return sum(rows[:, k : rows.shape[1] - 6 + k] for k in range(7)) / 49

    mean_a, mean_b = local_mean(a), local_mean(b)
    spread = local_mean(a * a) - mean_a**2 + local_mean(b * b) - mean_b**2
    shared = local_mean(a * b) - mean_a * mean_b
    return (
        (2 * mean_a * mean_b + 1e-4)
        * (2 * shared + 9e-4)
        / ((mean_a**2 + mean_b**2 + 1e-4) * (spread + 9e-4))
    )


@program(lambda d: (d.uniform(d.side(907), d.side(1201), dtype=f32),))
def denoise_by_total_variation(noisy):
    u = noisy
    for _ in range(4):
        dx, dy = np.diff(u, axis=1, append=u[:, -1:]), np.diff(u, axis=0, append=u[-1:])
        size = np.sqrt(dx**2 + dy**2 + 1e-2)
        curvature = np.diff(dx / size, axis=1, prepend=f32(0)) + np.diff(dy / size, axis=0, prepend=f32(0))
        u = u + 0.02 * (curvature - 4 * (u - noisy))
    return u


@program(lambda d: tuple(d.uniform(d.side(331), d.side(509), dtype=f32) for _ in range(2)))
def stereo_costs(left, right):
    costs = np.stack([np.abs(left - np.roll(right, shift, axis=1)) for shift in range(24)])
    costs = costs[:, :-2] + costs[:, 1:-1] + costs[:, 2:]
    costs = costs[:, :, :-2] + costs[:, :, 1:-1] + costs[:, :, 2:]
    return costs.min(0) / costs.mean(0)


# Finance


@program(lambda d: (d.normal(1511, d.n(1009)) / 50,))
def rolling_sharpe_ratios(returns):
    def window_means(x):
        totals = np.cumsum(x, axis=0)
        return (totals[63:] - totals[:-63]) / 63

    mean = window_means(returns)
    return np.sqrt(252) * mean / np.sqrt(window_means(returns**2) - mean**2)


@program(
    lambda d: (d.normal(d.n(9001), 253), d.normal(d.n(9001), 5), d.uniform(253, 5, high=0.4), d.uniform(253))
)
def credit_losses(own, factors, loadings, exposures):
    assets = factors @ loadings.T + np.sqrt(1 - (loadings**2).sum(1)) * own
    return np.where(assets < -2, exposures * (0.6 - 0.1 * np.tanh(factors[:, :1])), 0).sum(1)


@program(lambda d: (d.normal(d.n(1201), 365) / 60,), has_loops=True)
def trailing_stops(returns):
    profits = np.zeros(len(returns))
    for asset in range(len(returns)):
        price = peak = entry = 1.0
        is_held = True
        for day in range(returns.shape[1]):
            price *= 1 + returns[asset, day]
            if is_held:
                peak = max(peak, price)
                if price < 0.93 * peak:
                    profits[asset] += price / entry - 1
                    is_held = False
            elif price > 0.97 * peak:
                is_held, entry, peak = True, price, price
    return profits


# Particles


@program(lambda d: (d.uniform(d.side(1201), 2), d.normal(d.side(1201))))
def vortex_velocities(x, strength):
    dx, dy = x[:, None, 0] - x[:, 0], x[:, None, 1] - x[:, 1]
    squares = dx**2 + dy**2 + 1e-12
    swirl = strength * (1 - np.exp(-squares / 1e-3)) / (2 * np.pi * squares)
    return np.stack([-(swirl * dy).sum(1), (swirl * dx).sum(1)], axis=1)


@program(lambda d: (d.uniform(d.n(5003), 3, dtype=f32, high=9), d.normal(419, 3, dtype=f32)), tolerance=2e-3)
def structure_factor(x, waves):
    phase = (x[:, None] * waves).sum(-1)
    return (np.cos(phase).sum(0) ** 2 + np.sin(phase).sum(0) ** 2) / len(x)


@program(lambda d: (d.normal(d.n(40_009), 3), d.integers(d.n(40_009), d.n(200_003), 3)))
def mesh_quality(vertices, faces):
    a, b, c = vertices[faces[:, 0]], vertices[faces[:, 1]], vertices[faces[:, 2]]
    area = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
    return 4 * np.sqrt(3) * area / (((b - a) ** 2 + (c - b) ** 2 + (a - c) ** 2).sum(1) + 1e-12)


# Partial differential equations


@program(lambda d: (d.normal(d.side(769), d.side(1021)) / 10,))
def cahn_hilliard(c):
    def laplacian(a):
        return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a

    def rate(c):
        return laplacian(c**3 - c - 0.5 * laplacian(c))

    return c + 0.01 * rate(c + 0.005 * rate(c))


@program(lambda d: (d.normal(d.side(601), d.side(1499)),))
def weno_fluxes(u):
    a, b, c, d, e = (u[:, k : u.shape[1] - 4 + k] ** 2 / 2 for k in range(5))
    first = 0.1 / (1e-6 + 13 / 12 * (a - 2 * b + c) ** 2 + (a - 4 * b + 3 * c) ** 2 / 4) ** 2
    second = 0.6 / (1e-6 + 13 / 12 * (b - 2 * c + d) ** 2 + (b - d) ** 2 / 4) ** 2
    third = 0.3 / (1e-6 + 13 / 12 * (c - 2 * d + e) ** 2 + (3 * c - 4 * d + e) ** 2 / 4) ** 2
    flux = first * (2 * a - 7 * b + 11 * c) + second * (5 * c - b + 2 * d) + third * (2 * c + 5 * d - e)
    return np.diff(flux / (6 * (first + second + third)), axis=1)


@program(lambda d: (d.uniform(d.side(401), d.side(397), low=0.5, high=2),), has_loops=True)
def travel_times(slowness):
    rows, columns = slowness.shape
    time = np.full((rows, columns), 1e9)
    time[rows // 3, columns // 3] = 0
    for down, right in ((1, 1), (-1, 1), (-1, -1), (1, -1)):
        for m in range(1, rows - 1):
            for n in range(1, columns - 1):
                i, j = (m if down > 0 else rows - 1 - m), (n if right > 0 else columns - 1 - n)
                a, b = min(time[i - 1, j], time[i + 1, j]), min(time[i, j - 1], time[i, j + 1])
                if abs(a - b) >= slowness[i, j]:
                    arrival = min(a, b) + slowness[i, j]
                else:
                    arrival = (a + b + np.sqrt(2 * slowness[i, j] ** 2 - (a - b) ** 2)) / 2
                time[i, j] = min(time[i, j], arrival)
    return time[1:-1, 1:-1]


# Statistics


@program(
    lambda d: (
        d.uniform(d.n(1999), 701, dtype=f32),
        d.uniform(d.n(1999), 13, dtype=f32),
        d.uniform(13, 701, dtype=f32),
    )
)
def nonnegative_factors(v, w, h):
    h = h * (w.T @ (v / (w @ h))) / w.sum(0)[:, None]
    return w * ((v / (w @ h)) @ h.T) / h.sum(1)


@program(lambda d: (d.uniform(d.side(887), d.side(1103)),))
def optimal_transport(cost):
    def soft_min(x, axis):
        least = x.min(axis, keepdims=True)
        return least - 0.05 * np.log(np.exp((least - x) / 0.05).mean(axis, keepdims=True))

    g = np.zeros((1, cost.shape[1]))
    for _ in range(3):
        f = soft_min(cost - g, 1)
        g = soft_min(cost - f, 0)
    return np.exp((f + g - cost) / 0.05)


@program(lambda d: (d.normal(d.n(4001), 365),))
def median_outliers(x):
    deviation = np.abs(x - np.median(x, axis=1, keepdims=True))
    scale = 1.4826 * np.median(deviation, axis=1, keepdims=True)
    return np.where(deviation < 2.5 * scale, x, 0).sum(1) / (deviation < 2.5 * scale).sum(1)


# Neural networks


@program(
    lambda d: (d.normal(d.n(11), 96, 29, 31, dtype=f32), d.normal(96, 9, dtype=f32), d.normal(96, dtype=f32))
)
def depthwise_block(x, taps, gain):
    n, channels, height, width = x.shape
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    y = sum(
        taps[:, 3 * i + j, None, None] * padded[:, :, i : i + height, j : j + width]
        for i in range(3)
        for j in range(3)
    )
    groups = y.reshape(n, 8, -1)
    groups = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    y = groups.reshape(n, channels, height, width) * gain[:, None, None]
    return x + y * np.clip(y + 3, 0, 6) / 6


@program(lambda d: tuple(d.normal(d.side(1013), 191, dtype=f32) for _ in range(2)))
def contrastive_losses(images, texts):
    images = images / np.linalg.norm(images, axis=1, keepdims=True)
    texts = texts / np.linalg.norm(texts, axis=1, keepdims=True)
    logits = images @ texts.T / 0.07
    by_image, by_text = np.log(np.exp(logits).sum(1)), np.log(np.exp(logits).sum(0))
    return (by_image + by_text) / 2 - np.diagonal(logits)


@program(lambda d: tuple(d.normal(d.n(1_500_007), dtype=f32) for _ in range(3)))
def clipped_trust_step(weights, gradient, momentum):
    gradient = gradient * np.minimum(1, 1 / np.sqrt((gradient**2).sum()))
    update = np.sign(0.9 * momentum + 0.1 * gradient) + 0.01 * weights
    return weights - 0.1 * np.linalg.norm(weights) / np.linalg.norm(update) * update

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


@program(lambda d: (d.uniform(d.side(997), d.side(1303), dtype=f32),))
def harris_corners(image):
    def blurred(a):
        a = a[:-4] + 4 * a[1:-3] + 6 * a[2:-2] + 4 * a[3:-1] + a[4:]
        return (a[:, :-4] + 4 * a[:, 1:-3] + 6 * a[:, 2:-2] + 4 * a[:, 3:-1] + a[:, 4:]) / 256

    dx, dy = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
    xx, yy, xy = blurred(dx * dx), blurred(dy * dy), blurred(dx * dy)
    return xx * yy - xy**2 - 0.04 * (xx + yy) ** 2


@program(lambda d: (d.uniform(d.side(719), d.side(1283), 3, dtype=f32, high=4),))
def tone_map(radiance):
    luminance = (radiance * np.array([0.2126, 0.7152, 0.0722], f32)).sum(-1, keepdims=True)
    scaled = 0.18 * luminance / np.exp(np.log(luminance + 1e-4).mean())
    linear = np.clip(radiance * scaled / (1 + scaled) / (luminance + 1e-4), 0, 1)
    return np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@program(lambda d: (d.uniform(d.side(503), d.side(701), dtype=f32),))
def bilateral_filter(image):
    padded, total, weight = np.pad(image, 2, mode="reflect"), 0, 0
    for i in range(5):
        for j in range(5):
            other = padded[i : i + image.shape[0], j : j + image.shape[1]]
            share = np.exp(-((i - 2) ** 2 + (j - 2) ** 2) / 8 - (other - image) ** 2 / 0.02)
            total, weight = total + share * other, weight + share
    return total / weight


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


@program(lambda d: (d.normal(2003, d.n(997)) / 100,))
def worst_drawdowns(returns):
    wealth = np.cumprod(1 + returns, axis=0)
    return (1 - wealth / np.maximum.accumulate(wealth, axis=0)).max(0)


@program(lambda d: (d.normal(d.n(20_011), 101) / 100, d.uniform(101, 23)))
def expected_shortfall(scenarios, portfolios):
    losses = np.sort(-(np.expm1(scenarios) @ portfolios), axis=0)
    return losses[-len(losses) // 40 :].mean(0)


@program(lambda d: (d.uniform(d.n(203), low=80, high=120),), has_loops=True)
def american_puts(strikes):
    steps, up, chance = 199, 1.0143, 0.5035
    prices = np.empty(len(strikes))
    for option in range(len(strikes)):
        spots = 100 * up ** (2.0 * np.arange(steps + 1) - steps)
        values = np.maximum(strikes[option] - spots, 0)
        for step in range(steps, 0, -1):
            for k in range(step):
                spots[k] *= up
                held = 0.9998 * (chance * values[k + 1] + (1 - chance) * values[k])
                values[k] = max(held, strikes[option] - spots[k])
        prices[option] = values[0]
    return prices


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


@program(
    lambda d: (d.uniform(d.side(1409), 2, dtype=f32, high=40), d.normal(d.side(1409), 2, dtype=f32)),
    tolerance=2e-2,
)
def flocking(x, v):
    d = x[None] - x[:, None]
    distance = np.sqrt((d**2).sum(-1))
    near = np.exp(-distance / 3)[..., None]
    count = near.sum(1)
    return v + 0.05 * (near * d).sum(1) / count + 0.1 * ((near * v).sum(1) / count - v)


@program(lambda d: (d.uniform(d.n(400_009), 2, high=254), d.normal(257, 257, 2)))
def advect_tracers(x, field):
    def velocity(x):
        x = np.clip(x, 0, 255.9)
        corner = np.floor(x).astype(np.int32)
        (i, j), (a, b) = corner.T, (x - corner).T[:, :, None]
        low, high = (
            field[i, j] * (1 - b) + field[i, j + 1] * b,
            field[i + 1, j] * (1 - b) + field[i + 1, j + 1] * b,
        )
        return low * (1 - a) + high * a

    return x + 0.1 * velocity(x + 0.05 * velocity(x))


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


@program(lambda d: tuple(d.uniform(*[d.side(131, 3)] * 3, dtype=f32) for _ in range(3)))
def acoustic_wave(now, before, speed):
    inner = (slice(4, -4),) * 3
    laplacian = 3 * -2.8472 * now[inner]
    for reach, weight in enumerate((1.6, -0.2, 0.025397, -0.001786), 1):
        for axis in range(3):
            laplacian = laplacian + weight * (np.roll(now, reach, axis) + np.roll(now, -reach, axis))[inner]
    return 2 * now[inner] - before[inner] + (0.1 * speed[inner]) ** 2 * laplacian


@program(lambda d: (d.uniform(3, d.side(613), d.side(811), low=1, high=1.2),))
def shallow_water(state):
    h, hu, hv = state
    along = np.stack([hu, hu**2 / h + 4.9 * h**2, hu * hv / h])
    across = np.stack([hv, hu * hv / h, hv**2 / h + 4.9 * h**2])
    around = state[:, 2:, 1:-1] + state[:, :-2, 1:-1] + state[:, 1:-1, 2:] + state[:, 1:-1, :-2]
    return around / 4 - 0.02 * (
        along[:, 2:, 1:-1] - along[:, :-2, 1:-1] + across[:, 1:-1, 2:] - across[:, 1:-1, :-2]
    )


@program(lambda d: (d.normal(d.n(3001), 7, 7, 7), d.normal(7, 7), d.uniform(d.n(3001), 7, 7, 7)))
def spectral_element_laplacian(u, derivative, metric):
    r, s = np.einsum("il,eljk->eijk", derivative, u), np.einsum("jl,eilk->eijk", derivative, u)
    t = np.einsum("kl,eijl->eijk", derivative, u)
    return (
        np.einsum("li,eljk->eijk", derivative, metric * r)
        + np.einsum("lj,eilk->eijk", derivative, metric * s)
        + np.einsum("lk,eijl->eijk", derivative, metric * t)
    )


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


@program(lambda d: (d.normal(d.n(30_011)), d.normal(211)))
def kernel_density(sample, points):
    width = 1.06 * sample.std() * len(sample) ** -0.2
    return np.exp(-0.5 * ((points[:, None] - sample) / width) ** 2).mean(1) / (width * np.sqrt(2 * np.pi))


@program(lambda d: (d.normal(d.n(7001), 307),))
def robust_moments(x):
    centred = x - x.mean(0)
    z = np.clip(centred / centred.std(0), -3, 3)
    return np.stack([(z**3).mean(0), (z**4).mean(0) - 3, np.abs(z).mean(0), (z[1:] * z[:-1]).mean(0)])


@program(lambda d: (d.normal(d.n(20_021), 19, dtype=f32), d.normal(97, 19, dtype=f32)))
def quantisation_error(x, centres):
    squares = (x**2).sum(1)[:, None] - 2 * x @ centres.T + (centres**2).sum(1)
    return np.sqrt(squares.min(1))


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


@program(lambda d: (d.normal(d.n(509), 5003, dtype=f32), d.integers(5003, d.n(509))))
def cross_entropy_gradient(logits, labels):
    shifted = logits - logits.max(1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return (np.exp(logs) - (np.arange(logits.shape[1]) == labels[:, None]).astype(f32)) / len(labels)


@program(
    lambda d: (d.normal(d.n(397), 331, dtype=f32), *(d.normal(331, 883, dtype=f32) / 18 for _ in range(3)))
)
def gated_mlp(x, gate, up, down):
    normed = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    opened = normed @ gate
    return x + (opened / (1 + np.exp(-opened)) * (normed @ up)) @ down.T

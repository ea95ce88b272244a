"""The half that is only measured. Profiling one of these would spoil the estimate that they give."""

import numpy as np

from benchmarks.untuned.registry import program

f32 = np.float32

# Imaging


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

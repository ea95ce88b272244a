"""Array programs as a scientist would write them. `xp` is NumPy, or a peer's library with the same names."""

import numpy as np


def gray_scott(u, v, xp=np):
    def laplacian(a):
        return xp.roll(a, 1, 0) + xp.roll(a, -1, 0) + xp.roll(a, 1, 1) + xp.roll(a, -1, 1) - 4 * a

    reaction = u * v * v
    return 0.16 * laplacian(u) - reaction + 0.035 * (1 - u), 0.08 * laplacian(v) + reaction - 0.1 * v


def gray_scott_arguments(n):
    return tuple(np.random.default_rng(0).random((2, n, n)))


# Made-up coefficients in the form of seawater's equation of state: degree 6 in three variables, 84 terms.
_RNG = np.random.default_rng(1)
_COEFFICIENTS = [[_RNG.uniform(-1, 1, 7 - k - j).tolist() for j in range(7 - k)] for k in range(7)]


def _horner(x, coefficients):
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = coefficient + x * total
    return total


def density(salinity, temperature, pressure, xp=np):
    x, y, z = xp.sqrt(0.0248 * salinity + 0.597), 0.025 * temperature, 1e-4 * pressure
    return 1 / (20 + _horner(z, [_horner(y, [_horner(x, row) for row in plane]) for plane in _COEFFICIENTS]))


def density_arguments(*shape):
    rng = np.random.default_rng(2)
    return rng.uniform(30, 38, shape), rng.uniform(-2, 30, shape), rng.uniform(0, 5000, shape)


def advection(q, u, v, w, xp=np):
    """The tendency of the inner cells, from fluxes with the superbee limiter."""
    total = 0
    for axis, speed in enumerate((u, v, w)):

        def part(a, start, stop, axis=axis):
            return a[tuple(slice(start, stop) if each == axis else slice(2, -2) for each in range(3))]

        far, left, right, beyond = part(q, 0, -3), part(q, 1, -2), part(q, 2, -1), part(q, 3, None)
        c, jump = part(speed, 1, -2), right - left
        ratio = xp.where(c > 0, left - far, beyond - right) / xp.where(xp.abs(jump) < 1e-20, 1e-20, jump)
        limiter = xp.clip(xp.maximum(xp.clip(2 * ratio, None, 1), xp.clip(ratio, None, 2)), 0, None)
        flux = 0.5 * (c * (right + left) - xp.abs(c) * (1 - limiter + 0.1 * xp.abs(c) * limiter) * jump)
        total = total - xp.diff(flux, 1, axis)
    return total


def advection_arguments(*shape):
    return tuple(np.random.default_rng(3).uniform(-1, 1, (4, *shape)))


def tridiagonal(a, b, c, d, sweep, xp=np):
    """The Thomas algorithm along the first axis. `sweep` has the signature of `sb.sweep`."""

    def eliminate(carry, row):
        pivot = row[1] - row[0] * carry[0]
        following = row[2] / pivot, (row[3] - row[0] * carry[1]) / pivot
        return following, following

    def substitute(below, row):
        x = row[1] - row[0] * below
        return x, x

    zero = xp.zeros_like(d[0])
    _, rows = sweep(eliminate, (zero, zero), (a, b, c, d))
    return sweep(substitute, zero, rows, reverse=True)[1]


def python_sweep(xp):
    def sweep(step, carry, xs, reverse=False):
        ys = []
        for k in range(len(xs[0]))[:: -1 if reverse else 1]:
            carry, y = step(carry, tuple(x[k] for x in xs))
            ys.append(y)
        ys = ys[::-1] if reverse else ys
        return carry, tuple(map(xp.stack, zip(*ys, strict=True))) if isinstance(y, tuple) else xp.stack(ys)

    return sweep


def tridiagonal_arguments(*shape):
    a, b, c, d = np.random.default_rng(4).random((4, *shape))
    return a, b + 3, c, d


def distances(a, b, xp=np):
    return xp.sqrt(((a[:, None] - b) ** 2).sum(-1))


def distances_arguments(*shape):
    return tuple(np.random.default_rng(6).random((2, *shape)))


def boris_push(position, velocity, field, xp=np):
    """Charged particles turn in a magnetic field. Each array has the shape (n, 3)."""
    half = velocity + xp.cross(velocity, field)
    velocity = velocity + xp.cross(half, 2 * field / (1 + (field * field).sum(-1)[:, None]))
    return position + 0.01 * velocity, velocity


def boris_push_arguments(n):
    return tuple(np.random.default_rng(7).random((3, n, 3)))


HEAD_WIDTH = 64


def transformer(x, attend, project, expand, contract, xp=np):
    """One block: layer norm, causal attention, layer norm and a GELU network."""
    batch, length, width = x.shape

    def norm(a):
        centred = a - xp.mean(a, axis=-1, keepdims=True)
        return centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)

    heads = (norm(x) @ attend).reshape(batch, length, 3, width // HEAD_WIDTH, HEAD_WIDTH)
    q, k, v = (heads[:, :, part].swapaxes(1, 2) for part in range(3))
    order = xp.arange(length, device=x.device) if xp.__name__ == "torch" else xp.arange(length)
    scores = xp.where(order[:, None] >= order, q @ k.swapaxes(2, 3) * HEAD_WIDTH**-0.5, -1e9)
    weights = xp.exp(scores - xp.amax(scores, axis=-1, keepdims=True))
    mixed = (weights / xp.sum(weights, axis=-1, keepdims=True)) @ v
    x = x + mixed.swapaxes(1, 2).reshape(batch, length, width) @ project
    hidden = norm(x) @ expand
    return (
        x
        + (0.5 * hidden * (1 + xp.tanh(0.7978846 * (hidden + 0.044715 * hidden * hidden * hidden))))
        @ contract
    )


def transformer_arguments(batch, length, width):
    rng = np.random.default_rng(5)
    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    weights = (rng.standard_normal(shape, np.float32) * shape[0] ** -0.5 for shape in shapes)
    return rng.standard_normal((batch, length, width), np.float32), *weights


_CHOICES = list(zip(_RNG.integers(5, size=1000).tolist(), _RNG.random(1000).tolist(), strict=True))


def long_function(x, y):
    """2,000 operations. No two stretches are alike, so no kernel serves twice."""
    for choice, number in _CHOICES:
        if choice == 0:
            x, y = y, x * number + y
        elif choice == 1:
            x = (x - y) * number
        elif choice == 2:
            y = np.maximum(y - number, x)
        elif choice == 3:
            y = np.sqrt(np.abs(y))
        else:
            x = x / (y + number)
    return x, y

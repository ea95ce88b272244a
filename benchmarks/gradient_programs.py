"""Functions whose gradients are timed, as their authors would write them in NumPy and in JAX."""

from itertools import pairwise

import numpy as np

STEPS = 500


def wave_misfit(speed, wavelet, observed):
    """A source near the top, and a row of receivers beside it."""
    n = len(speed)
    factor = (0.3 * speed[1:-1, 1:-1]) ** 2
    u, before, traces = np.zeros_like(speed), np.zeros_like(speed), np.zeros_like(observed)
    for t in range(len(wavelet)):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        after = np.zeros_like(u)
        after[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + factor * laplacian
        after[8, n // 2] += wavelet[t]
        before, u = u, after
        traces[t] = u[4]
    return np.sum((traces - observed) ** 2)


def periodic_wave_misfit(speed, wavelet, observed):
    n = len(speed)
    u, before, misfit = np.zeros_like(speed), np.zeros_like(speed), 0.0
    for amplitude, recorded in zip(wavelet, observed, strict=True):
        laplacian = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u
        before, u = u, 2 * u - before + (0.3 * speed) ** 2 * laplacian
        u[8, n // 2] += amplitude
        misfit += np.sum((u[4] - recorded) ** 2)
    return misfit


def wave_in_jax(is_periodic, segments):
    """With `segments`, it keeps that many checkpoints. Without, it saves every step."""
    import jax
    import jax.numpy as jnp

    def misfit(speed, wavelet, observed):
        def step(state, amplitude):
            before, u = state
            if is_periodic:
                around = jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) + jnp.roll(u, 1, 1) + jnp.roll(u, -1, 1)
                after = 2 * u - before + (0.3 * speed) ** 2 * (around - 4 * u)
            else:
                laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
                factor = (0.3 * speed[1:-1, 1:-1]) ** 2
                after = jnp.pad(2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + factor * laplacian, 1)
            after = after.at[8, len(speed) // 2].add(amplitude)
            return (u, after), after[4]

        start = jnp.zeros_like(speed), jnp.zeros_like(speed)
        if segments:
            segment = jax.checkpoint(lambda state, part: jax.lax.scan(step, state, part))
            traces = jax.lax.scan(segment, start, wavelet.reshape(segments, -1))[1].reshape(observed.shape)
        else:
            traces = jax.lax.scan(step, start, wavelet)[1]
        return jnp.sum((traces - observed) ** 2)

    return misfit


def wave_arguments(n):
    random, time = np.random.default_rng(0), (np.arange(STEPS) - 40) / 12
    wavelet = (1 - 2 * time**2) * np.exp(-(time**2))
    arrays = random.uniform(1, 1.5, (n, n)), wavelet, random.normal(0, 0.1, (STEPS, n))
    return [each.astype(np.float32) for each in arrays]


def mlp_loss(layers, x, labels, np=np):
    for weights, bias in layers[:-1]:
        x = np.maximum(x @ weights + bias, 0)
    weights, bias = layers[-1]
    logits = x @ weights + bias
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(x)), labels])


def mlp_arguments(batch, widths):
    random = np.random.default_rng(0)
    layers = tuple(
        (random.standard_normal((m, n), np.float32) * (2 / m) ** 0.5, np.zeros(n, np.float32))
        for m, n in pairwise(widths)
    )
    return (
        layers,
        random.standard_normal((batch, widths[0]), np.float32),
        random.integers(0, widths[-1], batch),
    )

"""The programs as other tools take them: unchanged where Numba can, and rewritten by hand for JAX."""

import copy
import sys
from types import FunctionType

import numpy as np

from benchmarks.whole.registry import PROGRAMS


def arguments(name):
    return PROGRAMS[name].make(np.random.default_rng(0), PROGRAMS[name].large)


def changed_positions(name):
    """Those of the arguments that the program writes, and so needs afresh at each call."""
    before = PROGRAMS[name].make(np.random.default_rng(0), PROGRAMS[name].small)
    PROGRAMS[name].function(*(after := copy.deepcopy(before)))
    return {at for at, pair in enumerate(zip(before, after, strict=True)) if not np.array_equal(*pair)}


def with_numba(function):
    """It may still fail at its first call."""
    import numba

    names = vars(sys.modules[function.__module__]).copy()
    for name, value in names.items():
        if type(value) is FunctionType and value.__module__ == function.__module__:
            names[name] = numba.njit(FunctionType(value.__code__, names, name, value.__defaults__))
    return names[function.__name__]


def with_jax(name):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def conjugate_gradients(b):
        def turn(state):
            x, r, p, size = state
            q = jnp.pad(4 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:], 1)
            step = size / jnp.sum(p * q)
            r = r - step * q
            return x + step * p, r, r + jnp.sum(r * r) / size * p, jnp.sum(r * r)

        return jax.lax.while_loop(
            lambda state: jnp.sqrt(state[3]) > 1e-9, turn, (0 * b, b, b, jnp.sum(b * b))
        )[0]

    def forward_substitution(low, b):
        return jax.lax.fori_loop(0, len(b), lambda i, x: x.at[i].set((b[i] - low[i] @ x) / low[i, i]), 0 * b)

    def floyd_warshall(path):
        return jax.lax.fori_loop(
            0, len(path), lambda k, path: jnp.minimum(path, path[:, k, None] + path[k]), path
        )

    def binned_means(data, radius, bins):
        def mean(i):
            inside = (radius.max() * i / bins <= radius) & (radius < radius.max() * (i + 1) / bins)
            return jnp.mean(data, where=inside)

        return jax.lax.map(mean, jnp.arange(bins))

    return jax.jit(locals()[name], static_argnums=2 if name == "binned_means" else ())


IN_JAX = "conjugate_gradients", "forward_substitution", "floyd_warshall", "binned_means"

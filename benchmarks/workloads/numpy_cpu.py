"""NumPy programs under `sb.jit` on the CPU."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

import samebits as sb
from benchmarks import numpy_programs as programs
from benchmarks.harness import OURS, Contender, workload


def with_sweep(program, sweep):
    return partial(program, sweep=sweep) if program is programs.tridiagonal else program


def jax_compiled(program, arguments):
    import jax

    def sweep(step, carry, xs, reverse=False):
        return jax.lax.scan(step, carry, xs, reverse=reverse)

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    compiled = jax.jit(partial(with_sweep(program, sweep), xp=jax.numpy))
    return compiled, [jax.numpy.asarray(argument) for argument in arguments]


def jax_peer(program, arguments):
    import jax

    compiled, given = jax_compiled(program, arguments)
    return Contender("JAX", lambda: jax.block_until_ready(compiled(*given)))


def torch_compiled(program, device):
    import torch

    compiled = torch.compile(
        partial(with_sweep(program, programs.python_sweep(torch)), xp=torch), dynamic=False
    )

    def run(*arguments):
        with torch.device(device):
            return compiled(*arguments)

    return run


def torch_peer(program, arguments):
    import torch

    return Contender(
        "torch.compile", partial(torch_compiled(program, "cpu"), *map(torch.from_numpy, arguments))
    )


def numba_peer(u, v, parallel):
    import numba

    @numba.njit(inline="always")
    def cell(u, v, du, dv, i, j, up, down, left, right):
        reaction = u[i, j] * v[i, j] * v[i, j]
        around_u = u[up, j] + u[down, j] + u[i, left] + u[i, right] - 4 * u[i, j]
        around_v = v[up, j] + v[down, j] + v[i, left] + v[i, right] - 4 * v[i, j]
        du[i, j] = 0.16 * around_u - reaction + 0.035 * (1 - u[i, j])
        dv[i, j] = 0.08 * around_v + reaction - 0.1 * v[i, j]

    @numba.njit(parallel=parallel)
    def gray_scott(u, v):
        n, m = u.shape
        du, dv = np.empty_like(u), np.empty_like(v)
        for row in numba.prange(n):
            i = np.int64(row)
            up, down = (i - 1) % n, (i + 1) % n
            cell(u, v, du, dv, i, 0, up, down, m - 1, 1)
            for j in range(1, m - 1):
                cell(u, v, du, dv, i, j, up, down, j - 1, j + 1)
            cell(u, v, du, dv, i, m - 1, up, down, m - 2, 0)
        return du, dv

    return Contender("Numba", lambda: gray_scott(u, v))


def contenders(program, make, *shape):
    arguments = make(*shape)
    yield Contender(OURS, partial(sb.jit(with_sweep(program, sb.sweep)), *arguments))
    yield Contender("NumPy", partial(with_sweep(program, programs.python_sweep(np)), *arguments))
    yield partial(jax_peer, program, arguments)
    if program is programs.gray_scott:
        yield partial(numba_peer, *arguments, parallel=shape[0] > 256)
    elif program not in (programs.distances, programs.boris_push):
        yield partial(torch_peer, program, arguments)


GRAY_SCOTT = programs.gray_scott, programs.gray_scott_arguments
DENSITY = programs.density, programs.density_arguments
ADVECTION = programs.advection, programs.advection_arguments
TRIDIAGONAL = programs.tridiagonal, programs.tridiagonal_arguments
TRANSFORMER = programs.transformer, programs.transformer_arguments
DISTANCES = programs.distances, programs.distances_arguments
BORIS = programs.boris_push, programs.boris_push_arguments

for name, title, goal, *case in [
    ("gray-scott", "Gray-Scott from `np.roll`, 1024² f64", 0.8, *GRAY_SCOTT, 1024),
    ("gray-scott-64", "Gray-Scott from `np.roll`, 64² f64", 0.6, *GRAY_SCOTT, 64),
    ("density", "Equation of state, 84 terms, 2^20 f64", 1, *DENSITY, 64, 128, 128),
    ("advection", "Flux-limited advection, 128³ f64", 1, *ADVECTION, 128, 128, 128),
    ("tridiagonal", "Tridiagonal sweep, 64 by 128² f64", 1, *TRIDIAGONAL, 64, 128, 128),
    ("transformer", "Transformer block, 4 by 256 by 512 f32", 1, *TRANSFORMER, 4, 256, 512),
    ("distances", "Distances between all pairs, 1024² by 64 f64", None, *DISTANCES, 1024, 64),
    ("boris", "Boris push, 2^18 by 3 f64", None, *BORIS, 1 << 18),
]:
    workload(f"jit-{name}", "cpu", title, goal)(partial(contenders, *case))

FIRST_CALL = """
import numpy as np, samebits as sb
from benchmarks.numpy_programs import long_function
print(sb.jit(long_function)(*np.ones((2, 1000)))[0].sum())
"""


@workload(
    "jit-compile", "cpu", "New process: trace and compile 2,000 operations, empty cache (limit 5 s)", None
)
def first_call():
    def run():
        with tempfile.TemporaryDirectory() as directory:
            environment = os.environ | {"SAMEBITS_CACHE_DIR": directory}
            return float(subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment))

    yield Contender(OURS, run)

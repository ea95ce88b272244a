"""Hand-written kernels on the CPU."""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import samebits as sb
from benchmarks import kernels
from benchmarks.harness import OURS, Contender, workload


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def saxpy_contenders(n):
    x, start, a = uniform(n), uniform(n)[::-1], np.float32(0.5)
    y = start.copy()
    yield Contender(OURS, lambda: kernels.saxpy.launch(a, x, y, threads=n), lambda: y)

    def numba_peer():
        import numba

        @numba.njit(parallel=True)
        def saxpy(a, x, y):
            for i in numba.prange(len(x)):
                y[i] = a * x[i] + y[i]

        own = start.copy()
        return Contender("Numba", lambda: saxpy(a, x, own), lambda: own)

    def jax_peer():
        import jax

        saxpy = jax.jit(lambda a, x, y: a * x + y, donate_argnums=2)
        state = [jax.numpy.array(x), jax.numpy.array(start)]

        def run():
            state[1] = saxpy(a, *state).block_until_ready()

        return Contender("JAX", run, lambda: state[1])

    yield from (numba_peer, jax_peer)


workload("saxpy", "cpu", "saxpy, 2^24 f32", 0.95)(partial(saxpy_contenders, 1 << 24))
workload("launch", "cpu", "One launch, one element", 0.5)(partial(saxpy_contenders, 1))


@workload("stencil", "cpu", "5-point stencil, 4096² f32", 0.95)
def stencil():
    u = uniform(4096, 4096)
    out = np.zeros_like(u)
    yield Contender(OURS, lambda: kernels.stencil.launch(u, out, threads=u.shape), lambda: out)

    def numba_peer():
        import numba

        @numba.njit(parallel=True)
        def step(u, out):
            for i in numba.prange(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    out[i, j] = np.float32(0.2) * (
                        u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                    )

        own = np.zeros_like(u)
        return Contender("Numba", lambda: step(u, own), lambda: own)

    yield numba_peer


@workload("mandelbrot", "cpu", "Mandelbrot, 1024², 256 steps, f32", 3)
def mandelbrot():
    counts, scale = np.zeros((1024, 1024), np.int32), np.float32(3 / 1024)
    yield Contender(
        OURS, lambda: kernels.mandelbrot.launch(counts, scale, 256, threads=counts.shape), lambda: counts
    )

    def numba_peer():
        import numba

        @numba.njit(parallel=True)
        def draw(counts, scale, limit):
            for i in numba.prange(counts.shape[0]):
                for j in range(counts.shape[1]):
                    real = np.float32(j) * scale - np.float32(2)
                    imaginary = np.float32(i) * scale - np.float32(1.5)
                    x = y = np.float32(0)
                    steps = 0
                    while steps < limit and x * x + y * y <= np.float32(4):
                        x, y = x * x - y * y + real, np.float32(2) * x * y + imaginary
                        steps += 1
                    counts[i, j] = steps

        own = np.zeros_like(counts)
        return Contender("Numba", lambda: draw(own, scale, 256), lambda: own)

    yield numba_peer


OPENCL_TREE_SUM = """
kernel void tree_sum(global const float *x, global float *sums) {
    local float tile[256];
    int t = get_local_id(0);
    tile[t] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = 128; step > 0; step /= 2) {
        if (t < step) tile[t] += tile[t + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0) sums[get_group_id(0)] = tile[0];
}
"""


@workload("tree-sum", "cpu", "Shared-memory tree sum, 2^24 f32", 1.5)
def tree_sum():
    x = uniform(1 << 24)
    sums = np.zeros(len(x) // 256, np.float32)
    yield Contender(OURS, lambda: kernels.tree_sum.launch(x, sums, threads=len(x)), lambda: sums)

    def pocl_peer():
        import pyopencl as cl
        import pyopencl.array

        queue = cl.CommandQueue(cl.Context(dev_type=cl.device_type.CPU))
        kernel = cl.Program(queue.context, OPENCL_TREE_SUM).build().tree_sum
        given, own = cl.array.to_device(queue, x), cl.array.zeros(queue, len(sums), np.float32)
        return Contender("PoCL", lambda: kernel(queue, x.shape, (256,), given.data, own.data).wait(), own.get)

    yield pocl_peer


FIRST_RUNS = {
    OURS: """
import samebits as sb
@sb.kernel
def saxpy(a, x, y):
    i = sb.global_id()
    y[i] = a * x[i] + y[i]
saxpy.launch(0.5, x, y, threads=len(x))
""",
    "Taichi": """
import taichi as ti
ti.init(arch=ti.cpu, offline_cache=False)
@ti.kernel
def saxpy(a: ti.f32, x: ti.types.ndarray(), y: ti.types.ndarray()):
    for i in x:
        y[i] = a * x[i] + y[i]
saxpy(0.5, x, y)
""",
    "Numba": """
import numba
@numba.njit(parallel=True)
def saxpy(a, x, y):
    for i in numba.prange(len(x)):
        y[i] = a * x[i] + y[i]
saxpy(0.5, x, y)
""",
}


@workload("cold-start", "cpu", "New process: import, compile and run saxpy, empty cache", 1.2)
def cold_start():
    compileall.compile_dir(Path(sb.__file__).parent, quiet=1)  # as pip did for the peers

    def first_run(name):
        __import__(name.lower())
        arrays = "import numpy as np\nx, y = np.arange(1024, dtype='f4'), np.ones(1024, 'f4')"

        def run():
            with tempfile.TemporaryDirectory() as directory:
                script = Path(directory, "first.py")
                script.write_text(f"{arrays}{FIRST_RUNS[name]}print(y.sum())")
                environment = os.environ | {"SAMEBITS_CACHE_DIR": directory}
                output = subprocess.check_output([sys.executable, script], env=environment)
            return float(output.split()[-1])

        return Contender(name, run)

    yield from (partial(first_run, name) for name in FIRST_RUNS)

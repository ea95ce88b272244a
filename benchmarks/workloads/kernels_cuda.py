"""Hand-written kernels on a GPU."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks import kernels
from benchmarks.harness import OURS, Contender, workload


def uniform(*shape):
    import torch

    return torch.rand(shape, device="cuda", generator=torch.Generator("cuda").manual_seed(len(shape)))


def torch_peer(name, run, result=None, **options):
    import torch

    return Contender(name, run, result, torch.cuda.synchronize, **options)


def cuda_c(source, name, grid, block, *args):
    """A launch of CUDA C, compiled with its default options."""
    import cupy

    kernel = cupy.RawKernel(f'extern "C" __global__ {source}', name)
    args = tuple(arg if isinstance(arg, np.generic) else cupy.from_dlpack(arg) for arg in args)
    return lambda: kernel(grid, block, args)


def saxpy_contenders(n):
    x = uniform(n)
    own = x.flip(0)
    given, y = sb.asarray(x), sb.asarray(own.clone())
    yield Contender(OURS, lambda: kernels.saxpy.launch(0.5, given, y, threads=n), lambda: y)
    yield torch_peer("PyTorch", lambda: own.add_(x, alpha=0.5))


workload("saxpy", "cuda", "saxpy, 2^28 f32", 0.9)(partial(saxpy_contenders, 1 << 28))
workload("launch", "cuda", "One launch from Python", 0.9)(partial(saxpy_contenders, 1))

STENCIL = """void stencil(const float *u, float *out, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y, at = i * n + j;
    if (0 < i && i < n - 1 && 0 < j && j < n - 1)
        out[at] = 0.2f * (u[at] + u[at - n] + u[at + n] + u[at - 1] + u[at + 1]);
}"""


@workload("stencil", "cuda", "5-point stencil, 16384² f32", 0.9)
def stencil():
    import torch

    n = 16384
    u = uniform(n, n)
    given, out = sb.asarray(u), sb.zeros((n, n), sb.f32, device="cuda")
    yield Contender(OURS, lambda: kernels.stencil.launch(given, out, threads=(n, n)), lambda: out[1:-1, 1:-1])

    @torch.compile
    def step(u):
        return 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    yield torch_peer("torch.compile", lambda: step(u))
    own = torch.zeros_like(u)
    run = cuda_c(STENCIL, "stencil", (n // 32, n // 8), (32, 8), u, own, np.int32(n))
    yield torch_peer("CUDA C", run, lambda: own[1:-1, 1:-1])


MANDELBROT = """void mandelbrot(int *counts, int n, float scale, int limit) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y, steps = 0;
    float real = j * scale - 2.0f, imaginary = i * scale - 1.5f, x = 0, y = 0;
    while (steps < limit && x * x + y * y <= 4.0f) {
        float next = x * x - y * y + real;
        y = 2.0f * x * y + imaginary;
        x = next;
        steps++;
    }
    counts[i * n + j] = steps;
}"""


@workload("mandelbrot", "cuda", "Mandelbrot, 8192², 256 steps, f32", 0.85)
def mandelbrot():
    import torch

    n = 8192
    counts, scale = sb.zeros((n, n), sb.i32, device="cuda"), np.float32(3 / n)
    yield Contender(
        OURS, lambda: kernels.mandelbrot.launch(counts, scale, 256, threads=(n, n)), lambda: counts
    )
    own = torch.zeros((n, n), dtype=torch.int32, device="cuda")
    run = cuda_c(MANDELBROT, "mandelbrot", (n // 32, n // 8), (32, 8), own, np.int32(n), scale, np.int32(256))
    yield torch_peer("CUDA C", run, lambda: own, mismatches=0.01)  # it fuses multiplies with adds


TREE_SUM = """void tree_sum(const float *x, float *sums) {
    __shared__ float tile[256];
    int t = threadIdx.x;
    tile[t] = x[blockIdx.x * 256 + t];
    __syncthreads();
    for (int step = 128; step > 0; step /= 2) {
        if (t < step) tile[t] += tile[t + step];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = tile[0];
}"""


@workload("tree-sum", "cuda", "Shared-memory tree sum, 2^28 f32", 0.85)
def tree_sum():
    n = 1 << 28
    x = uniform(n)
    given, sums, own = sb.asarray(x), sb.zeros(n // 256, sb.f32, device="cuda"), x.new_zeros(n // 256)
    yield Contender(OURS, lambda: kernels.tree_sum.launch(given, sums, threads=n), lambda: sums)
    yield torch_peer("CUDA C", cuda_c(TREE_SUM, "tree_sum", (n // 256,), (256,), x, own), lambda: own)

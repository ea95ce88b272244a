"""Exact float atomics and random numbers on a GPU."""

import math
from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import cuda_c, torch_peer
from benchmarks.workloads.numerics_cpu import scatter_add, updates

RACY_SCATTER = """void scatter(const int *index, const float *values, float *cells) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(cells + index[i], values[i]);
}"""


def scatter_contenders(count):
    import torch

    index, values = (torch.from_numpy(host).cuda() for host in updates(count))
    given, cells = (sb.asarray(index), sb.asarray(values)), sb.zeros(count, sb.f32, device="cuda")
    yield Contender(OURS, lambda: scatter_add.launch(*given, cells, threads=len(index)), lambda: cells)

    racy, added, ordered = (values.new_zeros(count) for _ in range(3))
    run = cuda_c(RACY_SCATTER, "scatter", (len(index) // 256,), (256,), index, values, racy)
    yield torch_peer("CUDA C, racy", run, lambda: racy)
    yield torch_peer("PyTorch, racy", lambda: added.index_add_(0, index, values))

    def deterministic():
        torch.use_deterministic_algorithms(True)
        ordered.index_add_(0, index, values)
        torch.use_deterministic_algorithms(False)

    yield torch_peer("PyTorch, deterministic", deterministic, lambda: ordered)


for _bits, _goal in ((20, 0.35), (10, 1.5)):
    _title = f"Exact float scatter-add, 2^24 f32 into 2^{_bits} cells"
    workload(f"scatter-add-{_bits}", "cuda", _title, _goal)(partial(scatter_contenders, 1 << _bits))


CURAND_PATHS = """#include <curand_kernel.h>
extern "C" __global__ void paths(float *prices, int steps, float drift, float spread) {
    int path = blockIdx.x * blockDim.x + threadIdx.x;
    curandStatePhilox4_32_10_t state;
    curand_init(7, path, 0, &state);
    float price = 100;
    for (int step = 0; step < steps; step++) price *= expf(drift + spread * curand_normal(&state));
    prices[path] = price;
}"""


@sb.kernel
def paths(prices, seed, steps, drift, spread):
    path, price = sb.global_id(), sb.f32(100)
    for step in range(steps):
        price *= math.exp(drift + spread * sb.random.normal(seed, (path, step), sb.f32))
    prices[path] = price


@workload("monte-carlo", "cuda", "Monte Carlo, 2^22 paths of 252 normal f32 steps", 0.7)
def monte_carlo():
    count, numbers = 1 << 22, (np.int32(252), np.float32(1e-4), np.float32(0.0126))
    prices = sb.zeros(count, sb.f32, device="cuda")
    yield Contender(OURS, lambda: paths.launch(prices, 7, *numbers, threads=count), lambda: prices.mean())

    def curand_peer():
        import cupy

        own, kernel = cupy.zeros(count, np.float32), cupy.RawKernel(CURAND_PATHS, "paths", backend="nvcc")
        run = partial(kernel, (count // 256,), (256,), (own, *numbers))
        return torch_peer("CUDA C with cuRAND", run, own.mean, tolerance=1e-3)

    yield curand_peer

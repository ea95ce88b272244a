"""The same programs on one NVIDIA GPU, through Vulkan and through CUDA. Their bits must be equal."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks import kernels
from benchmarks.harness import OURS, Contender, workload
from samebits.cli.demo.runoff import storm


def against_cuda(name, title, goal):
    """For a function of a device, which gives a way to run and a way to get the result."""

    def contenders(program):
        yield Contender(OURS, *program("vulkan"))
        yield Contender("our CUDA", *program("cuda"), tolerance=0)

    return lambda program: workload(name, "vulkan", title, goal)(partial(contenders, program))


@sb.kernel
def scramble(x):
    i = sb.global_id()
    x[i] = x.dtype(sb.u32(i) * sb.u32(2654435761) >> 8) * 2.0**-24


def uniform(device, *shape):
    x = sb.zeros(shape, sb.f32, device=device)
    scramble.launch(x.reshape(-1), threads=x.size)
    return x


@against_cuda("stencil", "5-point stencil, 16384² f32", 0.75)
def stencil(device, n=16384):
    u, out = uniform(device, n, n), sb.zeros((n, n), sb.f32, device=device)
    return lambda: kernels.stencil.launch(u, out, threads=(n, n)), lambda: out[::61]


@against_cuda("sum", "`sum`, 2^28 f32", 0.75)
def total(device, n=1 << 28):
    x = uniform(device, n)
    return lambda: sb.ops.sum(x), None


@against_cuda("demo", "The demo's storm, 200 steps of 344 x 403 f32", 0.75)
def demo(device, steps=200):
    from samebits.cli.demo.terrain import load_elevation

    water, step = storm(load_elevation(), device)
    return lambda: step.run(times=steps), lambda: water.depth


@against_cuda("mandelbrot", "Mandelbrot, 8192², 256 steps, f32", 0.5)
def mandelbrot(device, n=8192):
    counts, scale = sb.zeros((n, n), sb.i32, device=device), np.float32(3 / n)
    return lambda: kernels.mandelbrot.launch(counts, scale, 256, threads=(n, n)), lambda: counts[::61]


@against_cuda("matmul", "`matmul`, 4096² f32", 0.5)
def matmul(device, n=4096):
    a, b = uniform(device, 2, n, n)
    out = sb.zeros((n, n), sb.f32, device=device)
    return lambda: sb.ops.matmul(a, b, out), lambda: out[::61]


@against_cuda("launch", "One launch from Python", None)
def launch(device):
    x, y = uniform(device, 1), uniform(device, 1)
    return lambda: kernels.saxpy.launch(0.5, x, y, threads=1), lambda: y


@against_cuda("round-trip", "One launch, and reading its result", None)
def round_trip(device):
    x, y = uniform(device, 1), uniform(device, 1)

    def run():
        kernels.saxpy.launch(0.5, x, y, threads=1)
        return y.item()

    return run, None


@sb.kernel
def rotate(x, turns):
    i = sb.global_id()
    for _ in range(turns):
        value = x[(i + 1) % len(x)]
        sb.grid_sync()
        x[i] = value
        sb.grid_sync()


@against_cuda("grid-sync", "1,000 grid syncs of 2^16 threads", None)
def grid_sync(device):
    x = sb.arange(1 << 16, device=device)
    return lambda: rotate.launch(x, 500, threads=len(x)), lambda: x

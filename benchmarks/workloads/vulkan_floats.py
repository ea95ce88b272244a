"""What each way of making floats exact costs on an NVIDIA GPU, beside CUDA, where all of them are native."""

import math
import os
from functools import cache, partial
from unittest.mock import patch

import numpy as np

import samebits as sb
from benchmarks import kernels
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.vulkan import scramble


@sb.kernel
def quotients(x, out):
    i = sb.global_id()
    value = x[i]
    for _ in range(100):
        value = math.sqrt(value + 1) / (value + 0.5)
    out[i] = value


@sb.kernel
def functions(x, out):
    i = sb.global_id()
    out[i] = math.exp(x[i]) * math.sin(x[i]) + math.log(x[i])


@sb.kernel
def spread(x, low):
    i = sb.global_id()
    x[i] = low * (1 + x[i])


def mandelbrot(dtype, n=2048):
    counts = sb.zeros((n, n), sb.i32, device=sb.device())
    return lambda: kernels.mandelbrot.launch(counts, dtype(3 / n), 256, threads=(n, n)), lambda: counts[::61]


def mapping(kernel, shape, dtype, low=1.0):
    """On numbers from `low` to twice that."""
    x, out = (sb.zeros(shape, dtype, device=sb.device()) for _ in range(2))
    scramble.launch(x.reshape(-1), threads=x.size)
    spread.launch(x.reshape(-1), dtype(low), threads=x.size)
    return lambda: kernel.launch(x, out, threads=shape), lambda: out[::61]


@cache
def vulkan(profile):
    """A device of its own, since a profile is read when one is opened."""
    from samebits.backends.vulkan.device import VulkanDevice

    with patch.dict(os.environ, SAMEBITS_VULKAN_PROFILE=profile):
        return VulkanDevice(0)


def contenders(program, profile):
    for name, device in ((OURS, vulkan(profile)), ("our CUDA", sb.device("cuda"))):
        with device:
            ways = program()
        yield Contender(name, *ways, device.synchronize, tolerance=0, block=lambda device=device: device)


stencil = partial(mapping, kernels.stencil, (8192, 8192))
roots = partial(mapping, quotients, (1 << 21,))
formula = partial(mapping, functions, (1 << 24,))

ROWS = {
    "guarded-f64": ("Guarded: Mandelbrot, 2048², f64", partial(mandelbrot, np.float64)),
    "guarded-functions": ("Guarded: `exp`, `sin` and `log`, 2^24 f32", partial(formula, np.float32)),
    "tiny-functions": ("The same near 1e-40, redone in software", partial(formula, np.float32, 1e-40)),
    "tiny-stencil": (
        "Stencil near 1e-40, redone in software, 8192² f32",
        partial(stencil, np.float32, 1e-40),
    ),
    "fixed-f32": ("Fixed up: 100 quotients and roots, 2^21 f32", partial(roots, np.float32)),
    "fixed-f64": ("The same in f64", partial(roots, np.float64)),
    "software-stencil-f64": ("In software: stencil, 8192² f64", partial(stencil, np.float64)),
    "software-mandelbrot-f32": ("In software: Mandelbrot, 2048², f32", partial(mandelbrot, np.float32)),
    "software-mandelbrot-f64": ("In software: Mandelbrot, 2048², f64", partial(mandelbrot, np.float64)),
    "software-functions-f64": ("In software: `exp`, `sin` and `log`, 2^24 f64", partial(formula, np.float64)),
}
for row, (title, build) in ROWS.items():
    profile = "apple" if row.startswith("software") else "native"
    workload(f"floats-{row}", "vulkan", title, None)(partial(contenders, build, profile))

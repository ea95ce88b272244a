"""Fourier transforms, and a step of a spectral solver, on the CPU and on a GPU."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import torch_peer
from benchmarks.workloads.numpy_cpu import jax_peer
from benchmarks.workloads.numpy_cuda import queued_jax_peer

TYPES = {"c64": np.complex64, "c128": np.complex128, "f32": np.float32, "f64": np.float64}


def noise(shape, dtype):
    real = np.finfo(dtype).dtype
    parts = np.dtype(dtype).itemsize // real.itemsize
    return np.random.default_rng(0).standard_normal((*shape[:-1], parts * shape[-1]), real).view(dtype)


def transform(device, shape, axes, dtype):
    x = noise(shape, dtype)
    name = "fftn" if x.dtype.kind == "c" else "rfftn"
    ours = sb.jit(partial(getattr(np.fft, name), axes=axes))
    yield Contender(OURS, partial(ours, x if device == "cpu" else sb.asarray(x, device=device)))

    def scipy_peer():
        import scipy.fft

        return Contender("SciPy", partial(getattr(scipy.fft, name), x, axes=axes, workers=-1))

    def cufft_peer():
        import torch

        return torch_peer("cuFFT", partial(getattr(torch.fft, name), torch.from_numpy(x).cuda(), dim=axes))

    yield scipy_peer if device == "cpu" else cufft_peer


def navier_stokes(w, kx, ky, xp=np):
    """One Runge-Kutta step of the vorticity's half spectrum."""
    k2, dt = kx**2 + ky**2, 1e-3
    inverse_k2, is_kept = 1 / xp.maximum(k2, 1), k2 < (len(w) / 3) ** 2

    def change(w):
        stream = w * inverse_k2
        u, v = xp.fft.irfft2(1j * ky * stream), xp.fft.irfft2(-1j * kx * stream)
        advection = u * xp.fft.irfft2(1j * kx * w) + v * xp.fft.irfft2(1j * ky * w)
        return -(is_kept * xp.fft.rfft2(advection)) - 1e-4 * k2 * w

    a = change(w)
    b = change(w + dt / 2 * a)
    c = change(w + dt / 2 * b)
    return w + dt / 6 * (a + 2 * (b + c) + change(w + dt * c))


def spectral_step(device, n):
    waves = np.fft.rfftfreq(n, 1 / n), np.fft.fftfreq(n, 1 / n)[:, None]
    arguments = np.fft.rfft2(noise((n, n), np.float64)), *waves
    given = arguments if device == "cpu" else [sb.asarray(each, device=device) for each in arguments]
    yield Contender(OURS, partial(sb.jit(navier_stokes), *given))

    def cupy_peer():
        import cupy

        return torch_peer("CuPy", partial(navier_stokes, *map(cupy.asarray, arguments), xp=cupy))

    yield Contender("NumPy", partial(navier_stokes, *arguments)) if device == "cpu" else cupy_peer
    yield partial(jax_peer if device == "cpu" else queued_jax_peer, navier_stokes, arguments)


for device, goal, prime_goal, step_goal in ("cpu", 1.2, 0.7, 1.5), ("cuda", 0.7, 0.5, 1):
    for name, title, shape, axes in [
        ("lines", "4,096 lines of 1,024", (4096, 1024), (1,)),
        ("square", "2,048²", (2048, 2048), (0, 1)),
        ("cube", "256³", (256, 256, 256), (0, 1, 2)),
        ("thousand", "1,000²", (1000, 1000), (0, 1)),
        ("prime", "4,096 lines of 1,009", (4096, 1009), (1,)),
    ]:
        for label, dtype in TYPES.items():
            workload(
                f"fft-{name}-{label}",
                device,
                f"FFT, {title} {label}",
                prime_goal if name == "prime" else goal,
            )(partial(transform, device, shape, axes, dtype))
    workload("navier-stokes", device, "A spectral Navier-Stokes step, 512² f64", step_goal)(
        partial(spectral_step, device, 512)
    )

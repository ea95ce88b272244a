"""QR, eigenvalues, singular values and least squares, of one large matrix and of batches."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import torch_peer


def operands(name, *shape):
    random = np.random.default_rng(0)
    a = random.standard_normal(shape)
    return (a, random.standard_normal((shape[0], 1))) if name == "lstsq" else (a,)


def jitted(name):
    return sb.jit(lambda *args: getattr(np.linalg, name)(*args))


def on_cpu(name, *shape):
    arguments = operands(name, *shape)
    yield Contender(OURS, partial(jitted(name), *arguments))
    yield Contender("NumPy", partial(getattr(np.linalg, name), *arguments))


def on_gpu(name, *shape):
    import torch

    arguments = [torch.from_numpy(each).cuda() for each in operands(name, *shape)]
    yield Contender(OURS, partial(jitted(name), *map(sb.asarray, arguments)))
    yield torch_peer("PyTorch", partial(getattr(torch.linalg, name), *arguments))


for device, contenders, goal in [("cpu", on_cpu, 0.4), ("cuda", on_gpu, 0.3)]:
    for name in ("qr", "eigh", "svd"):
        workload(name, device, f"`{name}`, 512² f64", goal)(partial(contenders, name, 512, 512))
    workload("eigh-2048", device, "`eigh`, 2048² f64", None)(partial(contenders, "eigh", 2048, 2048))
    workload("svd-tiny", device, "`svd`, 10^5 of 3² f64", 1)(partial(contenders, "svd", 10**5, 3, 3))
    workload("lstsq", device, "`lstsq`, 10^6 x 10 f64", 1)(partial(contenders, "lstsq", 10**6, 10))

"""Solves, factorisations and least squares, of one large matrix and of batches."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import torch_peer

COMPARED = {"qr": 1, "eigh": 0, "svd": 1, "lstsq": 0}


def operands(name, *shape):
    random = np.random.default_rng(0)
    a = random.standard_normal(shape)
    if name == "cholesky":
        return (a + a.mT + 4 * shape[-1] * np.eye(shape[-1]),)
    return (a, random.standard_normal((*shape[:-1], 1))) if name in ("solve", "lstsq") else (a,)


def run(library, name, arguments, wrap=lambda function: function):
    """All of the results are computed, and one whose signs are fixed is compared."""
    function = wrap(lambda *args: getattr(library.linalg, name)(*args))
    return lambda: function(*arguments)[COMPARED[name]] if name in COMPARED else function(*arguments)


def on_cpu(name, *shape):
    arguments = operands(name, *shape)
    yield Contender(OURS, run(np, name, arguments, sb.jit))
    yield Contender("NumPy", run(np, name, arguments))


def on_gpu(name, *shape):
    import torch

    arguments = [torch.from_numpy(each).cuda() for each in operands(name, *shape)]
    yield Contender(OURS, run(np, name, list(map(sb.asarray, arguments)), sb.jit))
    yield torch_peer("PyTorch", run(torch, name, arguments))


for device, contenders, n, goals in [
    ("cpu", on_cpu, 2048, (0.8, 5, 1.5)),
    ("cuda", on_gpu, 8192, (0.5, 1, 1)),
]:
    for key, title, goal, *case in [
        ("solve", f"`solve`, {n}² f64", goals[0], "solve", n, n),
        ("cholesky", f"`cholesky`, {n}² f64", goals[0], "cholesky", n, n),
        ("solve-512", "`solve`, 512² f64", None, "solve", 512, 512),
        ("solve-tiny", "`solve`, 10^6 of 3² f64", goals[1], "solve", 10**6, 3, 3),
        ("solve-batch", "`solve`, 10^4 of 32² f64", goals[2], "solve", 10**4, 32, 32),
    ]:
        workload(key, device, title, goal)(partial(contenders, *case))

for device, contenders, goal in [("cpu", on_cpu, 0.4), ("cuda", on_gpu, 0.3)]:
    for name in ("qr", "eigh", "svd"):
        workload(name, device, f"`{name}`, 512² f64", goal)(partial(contenders, name, 512, 512))
    workload("eigh-2048", device, "`eigh`, 2048² f64", None)(partial(contenders, "eigh", 2048, 2048))
    workload("svd-tiny", device, "`svd`, 10^5 of 3² f64", None)(partial(contenders, "svd", 10**5, 3, 3))
    workload("lstsq", device, "`lstsq`, 10^6 x 10 f64", None)(partial(contenders, "lstsq", 10**6, 10))

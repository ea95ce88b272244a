"""Sparse products, against SciPy on the CPU and cuSPARSE, through PyTorch, on a GPU."""

from functools import partial
from types import SimpleNamespace

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import torch_peer


def stencil(entries):
    import scipy.sparse

    side = round((entries / 5) ** 0.5)
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, "csr")


def scattered(mean, entries):
    import scipy.sparse

    random, rows = np.random.default_rng(0), entries // mean
    starts = np.append(0, np.cumsum(random.poisson(mean, rows))).astype(np.int32)
    columns = random.integers(0, rows, starts[-1], np.int32)
    return scipy.sparse.csr_array((random.random(starts[-1]), columns, starts), (rows, rows))


def on_the_cpu(make):
    matrix = make(5_000_000)
    x = np.ones(matrix.shape[1])
    yield Contender(OURS, lambda: sb.ops.spmv(matrix, x))
    yield Contender("SciPy", lambda: matrix @ x)


def on_a_gpu(make):
    import torch

    matrix = make(20_000_000)
    arrays = {name: torch.from_numpy(getattr(matrix, name)).cuda() for name in ("indptr", "indices", "data")}
    theirs, x = (
        torch.sparse_csr_tensor(*arrays.values(), matrix.shape),
        arrays["data"].new_ones(matrix.shape[1]),
    )
    ours = SimpleNamespace(shape=matrix.shape, **{name: sb.asarray(each) for name, each in arrays.items()})
    given = sb.asarray(x)
    yield Contender(OURS, lambda: sb.ops.spmv(ours, given))
    yield torch_peer("PyTorch", lambda: theirs @ x)


for name, title, make in [
    ("spmv-stencil", "a five-point stencil", stencil),
    ("spmv-10", "about 10 random columns a row", partial(scattered, 10)),
    ("spmv-100", "about 100 random columns a row", partial(scattered, 100)),
]:
    workload(name, "cpu", f"`spmv`, 5M f64 entries, {title}", 1.3)(partial(on_the_cpu, make))
    workload(name, "cuda", f"`spmv`, 20M f64 entries, {title}", 0.9)(partial(on_a_gpu, make))

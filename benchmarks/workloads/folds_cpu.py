"""Sums, scans and counts on the CPU."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cpu import uniform


def jax_peer(name, x, **options):
    import jax

    function, given = jax.jit(partial(getattr(jax.numpy, name), **options)), jax.numpy.array(x)
    return Contender("JAX", lambda: function(given).block_until_ready())


@workload("sum", "cpu", "`sum`, 2^24 f32", 0.9)
def total():
    x = uniform(1 << 24)
    yield Contender(OURS, lambda: sb.ops.sum(x))
    yield Contender("NumPy", x.sum)
    yield partial(jax_peer, "sum", x)


def axis_contenders(axis):
    x = uniform(4096, 4096)
    yield Contender(OURS, lambda: sb.ops.sum(x, axis))
    yield Contender("NumPy", lambda: x.sum(axis))


workload("sum-columns", "cpu", "`sum` along axis 0, 4096² f32", 0.7)(partial(axis_contenders, 0))
workload("sum-rows", "cpu", "`sum` along axis 1, 4096² f32", 0.7)(partial(axis_contenders, 1))


@workload("cumsum", "cpu", "`cumsum`, 2^24 f32", 1.2)
def running_total():
    x = uniform(1 << 24) - np.float32(0.5)
    out = np.empty_like(x)
    yield Contender(OURS, lambda: sb.ops.cumsum(x, out=out))
    own = np.empty_like(x)
    yield Contender("NumPy", lambda: np.cumsum(x, out=own), tolerance=1e-3)

    def numba_peer():
        import numba

        @numba.njit
        def cumsum(x, out):
            total = np.float32(0)
            for i in range(len(x)):
                total += x[i]
                out[i] = total

        return Contender("Numba", lambda: cumsum(x, own), lambda: own, tolerance=1e-3)

    yield numba_peer


@workload("bincount", "cpu", "`bincount`, 2^24 u8", 0.9)
def counts():
    x = np.random.default_rng(0).integers(0, 256, 1 << 24, np.uint8)
    yield Contender(OURS, lambda: sb.ops.bincount(x))
    yield Contender("NumPy", lambda: np.bincount(x))

    def numba_peer():
        import numba

        @numba.njit(parallel=True)
        def bincount(x, parts):
            counts, share = np.zeros((parts, 256), np.int64), -(-len(x) // parts)
            for part in numba.prange(parts):
                own = np.zeros(256, np.int64)  # neighbouring rows of `counts` share a cache line
                for value in x[part * share : (part + 1) * share]:
                    own[value] += 1
                counts[part] = own
            return counts.sum(0)

        return Contender("Numba", lambda: bincount(x, numba.get_num_threads()))

    yield numba_peer

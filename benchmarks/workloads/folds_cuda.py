"""Sums, scans and counts on a GPU."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import torch_peer, uniform
from samebits.backends.cache import cached

CUB = """#include <cub/cub.cuh>
#define PEER(name, ...) \\
    extern "C" int name(void *scratch, size_t bytes, void *x, void *out, int n) { return __VA_ARGS__; }
PEER(sum, cub::DeviceReduce::Sum(scratch, bytes, (float *)x, (float *)out, n))
PEER(cumsum, cub::DeviceScan::InclusiveSum(scratch, bytes, (float *)x, (float *)out, n))
PEER(bincount, cub::DeviceHistogram::HistogramEven(scratch, bytes, (uint8_t *)x, (int *)out, 257, 0, 256, n))
PEER(sort, cub::DeviceRadixSort::SortKeys(scratch, bytes, (uint32_t *)x, (uint32_t *)out, n))
"""


@cache
def cub_library():
    if not shutil.which("nvcc"):
        raise ImportError(name="nvcc")
    with tempfile.TemporaryDirectory() as directory:
        source, library = Path(directory, "peers.cu"), Path(directory, "peers.so")

        def build():
            source.write_text(CUB)
            options = ["-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
            subprocess.run(["nvcc", *options, source, "-o", library], check=True)
            return library.read_bytes()

        library.write_bytes(cached("peer", [CUB, sb.device("cuda").describe()], build))
        return ctypes.CDLL(str(library))


def cub_peer(name, x, out, room=1 << 24, **options):
    function, scratch = getattr(cub_library(), name), x.new_empty(room)
    words = (scratch.data_ptr(), scratch.nbytes, x.data_ptr(), out.data_ptr())
    args = (*map(ctypes.c_void_p, words), x.numel())

    def run(held=scratch):
        if status := function(*args):
            raise RuntimeError(f"CUB's {name} failed with status {status}")
        return out

    return torch_peer("CUB", run, **options)


def sum_contenders(shape, axis):
    x = uniform(*shape)
    given = sb.asarray(x)
    yield Contender(OURS, lambda: sb.ops.sum(given, axis))
    yield torch_peer("PyTorch", lambda: x.sum(axis))
    if axis is None:
        yield partial(cub_peer, "sum", x, x.new_empty(()))


workload("sum", "cuda", "`sum`, 2^28 f32", 0.9)(partial(sum_contenders, (1 << 28,), None))
workload("sum-columns", "cuda", "`sum` along axis 0, 4096² f32", 0.7)(
    partial(sum_contenders, (4096, 4096), 0)
)
workload("sum-rows", "cuda", "`sum` along axis 1, 4096² f32", 0.7)(partial(sum_contenders, (4096, 4096), 1))


@workload("cumsum", "cuda", "`cumsum`, 2^28 f32", 0.95)
def running_total():
    x = uniform(1 << 28) - 0.5
    given = sb.asarray(x)
    yield Contender(OURS, lambda: sb.ops.cumsum(given))
    yield torch_peer("PyTorch", lambda: x.cumsum(0), tolerance=1e-3)
    yield partial(cub_peer, "cumsum", x, x.clone(), tolerance=1e-3)


@workload("bincount", "cuda", "`bincount`, 2^28 u8", 0.7)
def counts():
    x = (uniform(1 << 28) * 256).byte()
    given = sb.asarray(x)
    yield Contender(OURS, lambda: sb.ops.bincount(given, minlength=256))
    yield torch_peer("PyTorch", lambda: x.bincount(minlength=256))
    yield partial(cub_peer, "bincount", x, x.new_empty(256).int())

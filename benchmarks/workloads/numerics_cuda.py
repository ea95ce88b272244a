"""Exact float atomics on a GPU, beside atomics whose result changes from run to run."""

from functools import partial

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

"""Sorting and selection on a GPU."""

from functools import partial

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.folds_cuda import cub_peer
from benchmarks.workloads.kernels_cuda import torch_peer, uniform


@workload("sort", "cuda", "`sort`, 2^26 u32", 0.95)
def sort():
    import torch

    x = torch.randint(1 << 32, (1 << 26,), device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    x = x.to(torch.uint32)
    given = sb.asarray(x)
    yield Contender(OURS, lambda: sb.ops.sort(given))

    def cupy_peer():
        import cupy

        own = cupy.from_dlpack(x)
        return torch_peer("CuPy", lambda: cupy.sort(own))

    yield cupy_peer
    yield partial(cub_peer, "sort", x, x.clone(), room=2 * len(x))


def beside_torch(shape, ours, peer):
    x = uniform(*shape) - 0.5
    given = sb.asarray(x)
    yield Contender(OURS, lambda: ours(given))
    yield torch_peer("PyTorch", lambda: peer(x))


for name, title, *case in [
    ("sort-f32", "`sort`, 2^26 f32", (1 << 26,), sb.ops.sort, lambda x: x.sort().values),
    ("sort-rows", "`sort`, 2^16 rows of 64 f32", (1 << 16, 64), sb.ops.sort, lambda x: x.sort().values),
    ("argsort", "`argsort`, 2^24 f32", (1 << 24,), sb.ops.argsort, lambda x: x.argsort(stable=True)),
    (
        "top-k",
        "`top_k`, 100 of 2^24 f32",
        (1 << 24,),
        lambda x: sb.ops.top_k(x, 100)[0],
        lambda x: x.topk(100)[0],
    ),
]:
    workload(name, "cuda", title, None)(partial(beside_torch, *case))

"""Matrix products on a GPU. PyTorch calls cuBLAS, by default without TF32."""

from functools import partial

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import torch_peer, uniform


def product(left, right, prepare=lambda x: x, has_out=True):
    import torch

    a, b = prepare(uniform(*left)), prepare(uniform(*right))
    own, out = (a @ b, sb.asarray(a @ b * 0)) if has_out else (None, None)
    given = sb.asarray(a), sb.asarray(b), out
    yield Contender(OURS, lambda: sb.ops.matmul(*given))
    yield torch_peer("PyTorch", lambda: torch.matmul(a, b, out=own))


SQUARE = 4096, 4096
for name, title, goal, *case in [
    ("matmul", "4096² f32", 0.75, SQUARE, SQUARE),
    ("matmul-row", "1 x 4096 by 4096² f32", 0.7, (1, 4096), SQUARE),
    ("matmul-row-new", "the same, into a new array", 0.7, (1, 4096), SQUARE, lambda x: x, False),
    ("matmul-f64", "2048² f64", None, (2048, 2048), (2048, 2048), lambda x: x.double()),
    ("matmul-c64", "2048² c64", None, (2048, 2048), (2048, 2048), lambda x: x.cfloat()),
    ("matmul-transposed", "4096² f32, both transposed", None, SQUARE, SQUARE, lambda x: x.T),
    ("matmul-ragged", "4001² f32", None, (4001, 4001), (4001, 4001)),
    ("matmul-512", "512² f32", None, (512, 512), (512, 512)),
    ("matmul-batch", "4096 of 32² f32", None, (4096, 32, 32), (4096, 32, 32)),
]:
    workload(name, "cuda", f"`matmul`, {title}", goal)(partial(product, *case))

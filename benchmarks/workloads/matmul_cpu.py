"""Matrix products on the CPU."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cpu import uniform


def product(left, right, dtype=np.float32, prepare=lambda a: a):
    a, b = prepare(uniform(*left).astype(dtype)), uniform(*right).astype(dtype)
    yield Contender(OURS, lambda: sb.ops.matmul(a, b))
    yield Contender("NumPy", lambda: a @ b)


SQUARE = 1024, 1024


@workload("tensor-bf16", "cpu", '`matmul`, 1024² bf16, `order="blocks"`', 0.12)
def in_blocks():
    a, b = (uniform(*SQUARE) - 0.5).astype(sb.bf16), (uniform(*SQUARE).T - 0.5).astype(sb.bf16, order="C")
    wide = a.astype(np.float32), b.astype(np.float32)
    yield Contender(OURS, lambda: sb.ops.matmul(a, b, order="blocks"))
    yield Contender("our f32 `matmul`", lambda: sb.ops.matmul(*wide))


for name, title, goal, *case in [
    ("matmul", "1024² f32", 0.7, SQUARE, SQUARE),
    ("matmul-row", "1 x 4096 by 4096² f32", 0.7, (1, 4096), (4096, 4096)),
    ("matmul-f64", "1024² f64", None, SQUARE, SQUARE, np.float64),
    ("matmul-c128", "1024² c128", None, SQUARE, SQUARE, np.complex128),
    ("matmul-transposed", "1024² f32, `a` transposed", None, SQUARE, SQUARE, np.float32, np.transpose),
    ("matmul-ragged", "1001² f32", None, (1001, 1001), (1001, 1001)),
    ("matmul-batch", "4096 of 32² f32", None, (4096, 32, 32), (4096, 32, 32)),
]:
    workload(name, "cpu", f"`matmul`, {title}", goal)(partial(product, *case))

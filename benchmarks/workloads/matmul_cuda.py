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
    ("matmul-row", "1 x 4096 by 4096² f32", 0.95, (1, 4096), SQUARE),
    ("matmul-row-new", "the same, into a new array", 0.95, (1, 4096), SQUARE, lambda x: x, False),
    ("matmul-f64", "2048² f64", None, (2048, 2048), (2048, 2048), lambda x: x.double()),
    ("matmul-c64", "2048² c64", None, (2048, 2048), (2048, 2048), lambda x: x.cfloat()),
    ("matmul-transposed", "4096² f32, both transposed", None, SQUARE, SQUARE, lambda x: x.T),
    ("matmul-ragged", "4001² f32", None, (4001, 4001), (4001, 4001)),
    ("matmul-512", "512² f32", None, (512, 512), (512, 512)),
    ("matmul-batch", "4096 of 32² f32", None, (4096, 32, 32), (4096, 32, 32)),
]:
    workload(name, "cuda", f"`matmul`, {title}", goal)(partial(product, *case))


def on_tensor_cores(kind, layout, height, width, length):
    """`layout` has a "T" for each operand that is transposed. PyTorch's 16-bit results are half our size."""
    import torch

    def operand(rows, columns, letter):
        if letter == "T":
            return operand(columns, rows, "N").T
        values = torch.randn(rows, columns, device="cuda", generator=random)
        return (values * 32 if kind == "int8" else values).to(getattr(torch, kind))

    random = torch.Generator("cuda").manual_seed(0)
    a, b = operand(height, length, layout[0]), operand(length, width, layout[1])
    given, order = (sb.asarray(a), sb.asarray(b)), "blocks" if a.itemsize == 2 else "serial"
    multiply = torch._int_mm if kind == "int8" else torch.mm
    own, out = multiply(a, b), sb.ops.matmul(*given, order=order)
    yield Contender(OURS, lambda: sb.ops.matmul(*given, out, order=order))
    yield torch_peer(
        "PyTorch", lambda: multiply(a, b, out=own), own.float if order == "blocks" else None, tolerance=1e-2
    )


CUBE = 4096, 4096, 4096
for name, title, goal, *case in [
    ("bf16", '4096² bf16, `order="blocks"`', 0.8, "bfloat16", "NN", *CUBE),
    ("i8", "4096² i8, `b` transposed", 0.8, "int8", "NT", *CUBE),
    ("f64", "4096² f64", 0.8, "float64", "NN", *CUBE),
    ("f16", "4096² f16 in blocks, both transposed", 0.8, "float16", "TT", *CUBE),
    ("row", "1 x 8192 by 8192² bf16 in blocks, `b` transposed", None, "bfloat16", "NT", 1, 8192, 8192),
    ("ragged", "3000 x 1240 by 1240 x 5000 bf16 in blocks", None, "bfloat16", "NN", 3000, 5000, 1240),
]:
    workload(f"tensor-{name}", "cuda", f"`matmul`, {title}", goal)(partial(on_tensor_cores, *case))

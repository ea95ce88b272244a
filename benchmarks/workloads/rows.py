"""The programs of `benchmarks.row_programs`, in f32."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks import row_programs as programs
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import torch_peer
from benchmarks.workloads.numpy_cpu import jax_peer, torch_compiled
from benchmarks.workloads.numpy_cuda import queued_jax_peer


def normal(*shapes):
    random = np.random.default_rng(8)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def on_cpu(program, *shapes):
    arguments = normal(*shapes)
    yield Contender(OURS, partial(sb.jit(program), *arguments))
    yield Contender("NumPy", partial(program, *arguments))
    yield partial(jax_peer, program, arguments)


def on_gpu(program, *shapes):
    """The peer is PyTorch's own function where it has one."""
    import torch
    from torch.nn import functional

    random = torch.Generator("cuda").manual_seed(8)
    tensors = [torch.randn(shape, device="cuda", generator=random) for shape in shapes]
    yield Contender(OURS, partial(sb.jit(program), *map(sb.asarray, tensors)))
    built_in = {
        programs.softmax: partial(torch.softmax, dim=-1),
        programs.layer_norm: lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
        programs.attention: functional.scaled_dot_product_attention,
        programs.causal_attention: partial(functional.scaled_dot_product_attention, is_causal=True),
        programs.nearest_centres: lambda points, centres: torch.cdist(points, centres).argmin(1),
    }
    if program in built_in:
        yield torch_peer("PyTorch", partial(built_in[program], *tensors), mismatches=1e-4)
    else:
        yield partial(queued_jax_peer, program, [tensor.cpu().numpy() for tensor in tensors])
        yield lambda: torch_peer("torch.compile", partial(torch_compiled(program, "cuda"), *tensors))


def heads(count):
    return [(1, count, 2048, 64)] * 3


for name, title, goal, *case in [
    ("softmax", "Softmax, 2^15 rows of 128", 1, programs.softmax, (1 << 15, 128)),
    ("softmax-odd", "Softmax, 4,096 rows of 1,001", 1, programs.softmax, (4096, 1001)),
    ("layer-norm", "Layer norm, 4,096 rows of 768", None, programs.layer_norm, (4096, 768), 768, 768),
    ("argmax", "`argmax`, 4,096 rows of 1,000", 1, programs.row_argmax, (4096, 1000)),
    ("attention", "Attention, 4 heads of 2,048 by 64", None, programs.attention, *heads(4)),
    ("gravity", "All-pairs gravity, 1,024 bodies", None, programs.gravity, (1024, 3), 1024),
    (
        "centres",
        "Nearest of 100 centres, 2^13 by 16",
        None,
        programs.nearest_centres,
        (1 << 13, 16),
        (100, 16),
    ),
]:
    workload(f"rows-{name}", "cpu", title, goal)(partial(on_cpu, *case))

for name, title, goal, *case in [
    ("softmax", "Softmax, 16,384 rows of 4,096", 0.95, programs.softmax, (16384, 4096)),
    ("softmax-long", "Softmax, 1,024 rows of 50,257", None, programs.softmax, (1024, 50257)),
    ("layer-norm", "Layer norm, 65,536 rows of 768", 0.95, programs.layer_norm, (65536, 768), 768, 768),
    ("attention", "Attention, 64 heads of 2,048 by 64", 0.9, programs.attention, *heads(64)),
    ("causal", "The same, causal", 0.9, programs.causal_attention, *heads(64)),
    (
        "centres",
        "Nearest of 100 centres, 2^18 by 16",
        None,
        programs.nearest_centres,
        (1 << 18, 16),
        (100, 16),
    ),
    ("gravity", "All-pairs gravity, 8,192 bodies", 0.9, programs.gravity, (8192, 3), 8192),
]:
    workload(f"rows-{name}", "cuda", title, goal)(partial(on_gpu, *case))


@workload("rows-take", "cpu", "`sb.take` at nine constant offsets, 1024²", 0.9)
def take():
    (u,) = normal((1024, 1024))
    yield Contender(OURS, partial(sb.jit(programs.box_by_offsets), u))
    yield Contender("by slices", partial(sb.jit(programs.box_by_slices), u))


def numba_red_black(u, f):
    import numba

    @numba.njit(parallel=True)
    def sweep(u, f):
        for colour in range(2):
            for i in numba.prange(1, u.shape[0] - 1):
                for j in range(2 - (i + colour) % 2, u.shape[1] - 1, 2):
                    around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                    u[i, j] = np.float32(0.25) * (around - f[i, j])
        return u

    return Contender("Numba", partial(sweep, u, f))


@workload("rows-red-black", "cpu", "A red-black sweep, by a kernel that tests each cell's colour, 1024²", 1)
def red_black():
    u, f = normal((1024, 1024), (1024, 1024))
    own = u.copy()

    def sweep():
        for colour in range(2):
            programs.relax_one_colour.launch(own, f, colour, threads=own.shape)
        return own

    yield Contender(OURS, sweep)
    yield partial(numba_red_black, u, f)


@workload("rows-red-black-masks", "cpu", "The same by masked stores under `sb.jit`", 1)
def red_black_under_masks():
    u, f = normal((1024, 1024), (1024, 1024))
    own = u.copy()
    yield Contender(OURS, partial(sb.jit(programs.relax_under_masks), own, f), lambda: own)
    yield partial(numba_red_black, u, f)

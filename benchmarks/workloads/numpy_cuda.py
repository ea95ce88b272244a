"""NumPy programs under `sb.jit` on a GPU. No contender may use TF32."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads import numpy_cpu as cases
from benchmarks.workloads.kernels_cuda import torch_peer


def compiled_peer(program, arguments):
    import torch

    given = [torch.from_numpy(argument).cuda() for argument in arguments]
    run = partial(cases.torch_compiled(program, "cuda"), *given)

    def result():
        outputs = run()
        return torch.stack(outputs) if isinstance(outputs, tuple) else outputs

    return torch_peer("torch.compile", run, result)


def queued_jax_peer(program, arguments):
    import jax

    compiled, given, last = *cases.jax_compiled(program, arguments), [None]

    def run():
        last[0] = compiled(*given)
        return last[0]

    return Contender("JAX", run, wait=lambda: jax.block_until_ready(last[0]))


def contenders(program, make, *shape):
    arguments = make(*shape)
    given = [sb.asarray(argument, device="cuda") for argument in arguments]
    run = partial(sb.jit(cases.with_sweep(program, sb.sweep)), *given)
    yield Contender(OURS, run, lambda: np.array(run()))
    yield partial(queued_jax_peer, program, arguments)
    yield partial(compiled_peer, program, arguments)


for name, title, goal, *case in [
    ("gray-scott", "Gray-Scott from `np.roll`, 4096² f64", 0.9, *cases.GRAY_SCOTT, 4096),
    ("density", "Equation of state, 84 terms, 2^24 f64", 0.95, *cases.DENSITY, 64, 512, 512),
    ("advection", "Flux-limited advection, 256³ f64", 0.8, *cases.ADVECTION, 256, 256, 256),
    ("tridiagonal", "Tridiagonal sweep, 32 by 512² f64", 0.8, *cases.TRIDIAGONAL, 32, 512, 512),
    ("transformer", "Transformer block, 8 by 512 by 1024 f32", 0.8, *cases.TRANSFORMER, 8, 512, 1024),
]:
    workload(f"jit-{name}", "cuda", title, goal)(partial(contenders, *case))

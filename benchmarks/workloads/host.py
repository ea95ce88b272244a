"""What a call costs the host, on arrays so small that nothing else counts."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cuda import torch_peer, uniform

RATES = {f"k{number}": 1 / (number + 1) for number in range(2000)}


def blend(a, b):
    return (a + b) * a - b


@workload("operators", "cuda", "Three operators on `sb.Array`s of 1,000 f32", 0.8)
def operators():
    a, b = uniform(2, 1000)
    yield Contender(OURS, partial(blend, sb.asarray(a), sb.asarray(b)))
    yield torch_peer("PyTorch", partial(blend, a, b))


@workload("tensors", "cuda", "The same under `sb.jit`, on PyTorch's tensors", None)
def tensors():
    a, b = uniform(2, 1000)
    yield Contender(OURS, partial(sb.jit(blend), a, b))
    yield torch_peer("PyTorch", partial(blend, a, b))


def with_a_table(t, y, params, forcing):
    return sum(RATES[f"k{number}"] * np.roll(y, number) for number in range(20))


def with_constants(t, y, params, forcing):
    return sum(1 / (number + 1) * np.roll(y, number) for number in range(20))


@workload("captured-dict", "cpu", "`model.rhs` that reads 20 numbers of a dict of 2,000", 0.8)
def captured_dict():
    y = np.linspace(0, 1, 100)
    for name, rhs in ((OURS, with_a_table), ("the same without", with_constants)):
        yield Contender(name, partial(sb.ode.Model(rhs, y, device="cpu").rhs, 0.0, y))

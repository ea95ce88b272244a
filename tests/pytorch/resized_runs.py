"""Models at a series of sizes: how many kernels each size compiles, and whether its bits are right.

PYTHONPATH=.:tests python tests/pytorch/resized_runs.py cpu gpt,compiled,train resnet,eager,infer,autocast

The device may also be "cuda", or "planned", which only counts the kernels that a GPU would need.
"""

import sys
from contextlib import contextmanager
from unittest.mock import patch

import torch
from pytorch.model_runs import models
from torch.nn import functional as F

import samebits as sb
from samebits.backends.capabilities import SIMT_GROUPS, TYPICAL
from samebits.backends.cpu import compiler as cpu_compiler
from samebits.backends.cpu.device import CpuDevice
from samebits.backends.cuda import compiler as cuda_compiler
from samebits.backends.gpu.launches import BlockSharing
from samebits.backends.script import steps_of
from samebits.passes.kernel_traits import traits_of
from samebits.torch import programs

MODELS = models(160)
# Batches and lengths. Among them are the least, the extents of the models, and either side of each threshold.
SIZES = [(2, 8), (3, 12), (4, 17), (2, 2), (5, 3), (16, 16), (7, 32), (2, 129), (33, 5)]


class PlannedGpu(CpuDevice):
    """It notes the kernels that a GPU would compile, and runs none."""

    capabilities = TYPICAL[SIMT_GROUPS]

    def __init__(self):
        super().__init__()
        self.kernels = set()

    def prepare_script(self, script):
        for step in steps_of(script.nodes):
            sharing = BlockSharing(step.program, step.geometry, step.layouts, self.capabilities)
            self.kernels.add(
                (traits_of(step.program).digest, sharing.facts, sharing.coarsens, sharing.is_sparse)
            )
        return lambda *_: None


@contextmanager
def kernels_needed(device):
    """A set of all that the back end had to compile, or to fetch from the disk."""
    if device == "planned":
        gpu = PlannedGpu()
        with patch.object(programs, "device_for", lambda _: gpu):
            yield gpu.kernels
        return
    kernels, compiler = set(), cuda_compiler if device == "cuda" else cpu_compiler

    def noting(kind, key, build, cached=compiler.cached):
        kernels.add(tuple(key))
        return cached(kind, key, build)

    with patch.object(compiler, "cached", noting), sb.device(device):
        yield kernels


def step_of(name, place, mode, use, precision="f32"):
    """A function of a batch size and a length, which gives the digest of a step."""
    with sb.torch.reproducible():
        model = MODELS[name]().to(place).train(use == "train")

    def forward(x, y):
        with torch.autocast(place, torch.bfloat16, precision == "autocast"):
            return F.cross_entropy(model(x).flatten(0, -2), y.flatten()) if use == "train" else model(x)

    run = torch.compile(forward, backend="samebits") if mode == "compiled" else forward

    def step(batch, length):
        random, shape = (
            torch.Generator().manual_seed(length),
            (batch,) if name == "resnet" else (batch, length),
        )
        x, y = (torch.randint(10, shape, generator=random) for _ in range(2))
        x = torch.rand(batch, 3, 24, 24, generator=random) if name == "resnet" else x
        model.zero_grad()
        with sb.torch.reproducible(), torch.set_grad_enabled(use == "train"):
            made = run(x.to(place), y.to(place))
            if use == "train":
                made.backward()
        return sb.fingerprint([made, *(each.grad for each in model.parameters() if each.grad is not None)])

    return step


def resized(device, name, *manner, sizes=SIZES):
    """For each size: how many kernels were new, and the digest."""
    torch.compiler.reset()
    with kernels_needed(device) as kernels:
        step = step_of(name, "cuda" if device == "cuda" else "cpu", *manner)
        for size in sizes:
            before, digest = len(kernels), step(*size)
            yield len(kernels) - before, digest


def expected(name, _, *manner, sizes=SIZES):
    """The reference follows no precedent."""
    with sb.device("reference"):
        step = step_of(name, "cpu", "eager", *manner)
        return [step(*size) for size in sizes]


if __name__ == "__main__":
    device, failed = sys.argv[1], False
    for case in (each.split(",") for each in sys.argv[2:]):
        counts, digests = zip(*resized(device, *case), strict=True)
        is_right = device == "planned" or list(digests) == expected(*case)
        print(*case, "compiles", *counts, "" if is_right else "and has other bits", flush=True)
        failed |= any(counts[2:]) or not is_right
    sys.exit(failed)

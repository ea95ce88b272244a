"""Replays of recorded launches."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload

LENGTH = 100
RUNS = 10


@sb.kernel
def settle(x):
    i = sb.global_id()
    x[i] = min(x[i] + 1, 7)


def chain(x, length=LENGTH):
    for _ in range(length):
        settle.launch(x, threads=len(x))


def chain_contenders(device):
    x, loose = sb.zeros((2, 32), sb.f32, device=device)
    with sb.record() as plan:
        chain(x)
    yield Contender(OURS, lambda: plan.run(RUNS), lambda: x)
    yield Contender("our launches, one by one", lambda: chain(loose, LENGTH * RUNS), lambda: loose)

    def torch_peer():
        import torch

        own, graph = torch.zeros(32, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(LENGTH):
                own.clamp_(min=7)
        return Contender(
            "PyTorch graph",
            lambda: [graph.replay() for _ in range(RUNS)],
            lambda: own,
            torch.cuda.synchronize,
        )

    if device == "cuda":
        yield torch_peer


def mode_contenders(device, ours, theirs):
    for name, options in ((OURS, ours), (theirs["barriers"], theirs)):
        rows = sb.zeros((8, 4096), sb.f32, device=device)
        with sb.record(**options) as plan:
            for _ in range(LENGTH // 4):
                for row in rows:
                    chain(row, 1)
        yield Contender(name, partial(plan.run, RUNS), partial(np.asarray, rows))


def recording_contenders(length):
    x, loose = sb.zeros((2, 32), sb.f32, device="cpu")

    def record():
        with sb.record() as plan:
            chain(x, length)
        plan.run()

    yield Contender(OURS, record, lambda: x)
    yield Contender("launching them", lambda: chain(loose, length), lambda: loose)


for _device, _goals in (("cpu", (None, None)), ("cuda", (0.9, 2))):
    _title = "1,000 tiny dependent launches, as 10 runs of a plan"
    workload("plan-chain", _device, _title, _goals[0])(partial(chain_contenders, _device))
    _modes = {"barriers": "hazard"}, {"barriers": "always"}
    _title = "2,000 small launches in 8 chains, under hazard"
    workload("plan-chains", _device, _title, _goals[1])(partial(mode_contenders, _device, *_modes))
workload("plan-fused", "cuda", "The same, fused", 0.95)(
    partial(mode_contenders, "cuda", {"fuse": True}, {"barriers": "hazard"})
)
for _length in (1000, 10_000):
    _title = f"Record {_length:,} launches, and run them once"
    workload(f"plan-record-{_length}", "cpu", _title, None)(partial(recording_contenders, _length))

"""Loops that stay on the device, beside the same steps driven from the host."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload

ELEMENTS = 1 << 16
PASSES = 1000


@sb.func
def spread(i, current):
    return max(current[i], current[max(i - 1, 0)])


@sb.kernel
def one_pass(current, following, changed):
    i = sb.global_id()
    following[i] = spread(i, current)
    if following[i] != current[i]:
        changed[0] = 1


def settling_after(passes):
    return (np.arange(ELEMENTS) % passes == 0).astype(np.int32)


def host_loop(start):
    current, following, changed = start.copy(), sb.zeros_like(start), sb.zeros(1, sb.i32, device=start.device)
    while True:
        changed[0] = 0
        one_pass.launch(current, following, changed, threads=ELEMENTS)
        current, following = following, current
        if not changed.item():
            return current


def pass_contenders(device):
    start = sb.asarray(settling_after(PASSES), device=device)
    yield Contender(OURS, lambda: sb.fixpoint(spread, start).state)
    yield Contender("our kernel from the host", lambda: host_loop(start))

    def cupy_peer():
        import cupy

        step = cupy.RawKernel(ONE_PASS, "one_pass")

        def loop():
            current, following = cupy.from_dlpack(start).copy(), cupy.empty(ELEMENTS, np.int32)
            flag, turn = cupy.zeros(1, np.int32), 0
            while flag.item() == turn:
                turn += 1
                step((ELEMENTS // 256,), (256,), (current, following, flag, np.int32(turn)))
                current, following = following, current
            return current

        return Contender("CUDA C from the host", loop)

    if device == "cuda":
        yield cupy_peer


ONE_PASS = """extern "C" __global__ void one_pass(const int *current, int *following, int *flag, int turn) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, value = max(current[i], current[max(i - 1, 0)]);
    following[i] = value;
    if (value != current[i]) *flag = turn;
}"""


def limit_contenders(device):
    start = sb.asarray(settling_after(2), device=device)
    yield Contender(OURS, lambda: sb.fixpoint(spread, start, max_iterations=1_000_000).state)
    yield Contender("with a limit of 8", lambda: sb.fixpoint(spread, start, max_iterations=8).state)


for _device, _goal in (("cpu", None), ("cuda", 5)):
    workload("fixpoint", _device, "1,000 fixpoint passes, 2^16 i32", _goal)(partial(pass_contenders, _device))
    _title = "A fixpoint of 2 passes with a limit of 1,000,000"
    workload("fixpoint-limit", _device, _title, 1)(partial(limit_contenders, _device))

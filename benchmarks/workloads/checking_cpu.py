"""The race checker beside Oclgrind's."""

import shutil
import subprocess
import sys
from importlib import import_module

import numpy as np

import samebits as sb
from benchmarks import kernels
from benchmarks.harness import OURS, Contender, workload
from benchmarks.workloads.kernels_cpu import OPENCL_TREE_SUM

THREADS = 1 << 17

# Oclgrind replaces a whole process's OpenCL. This one runs a launch for each line that it reads.
OCLGRIND_HOST = f"""
import sys, numpy as np, pyopencl as cl, pyopencl.array
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()))
assert "Oclgrind" in queue.device.name
kernel = cl.Program(queue.context, {OPENCL_TREE_SUM!r}).build().tree_sum
x, sums = (cl.array.to_device(queue, np.ones(n, np.float32)) for n in ({THREADS}, {THREADS // 256}))
for _ in sys.stdin:
    kernel(queue, x.shape, (256,), x.data, sums.data).wait()
    print("done" if (sums.get() == 256).all() else "wrong", flush=True)
"""


@workload("race-check", "cpu", "Race check of the tree sum, 2^17 threads", 10)
def race_check():
    x, sums = np.ones(THREADS, np.float32), np.zeros(THREADS // 256, np.float32)
    yield Contender(OURS, lambda: sb.check(kernels.tree_sum, x, sums, threads=THREADS).ok)

    def oclgrind_peer():
        import_module("pyopencl")
        if not shutil.which("oclgrind"):
            raise ImportError(name="oclgrind")
        command = ["oclgrind", "--data-races", sys.executable, "-W", "ignore", "-c", OCLGRIND_HOST]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        host = subprocess.Popen(command, text=True, **pipes)

        def is_clean():
            print(file=host.stdin, flush=True)
            return host.stdout.readline() == "done\n"  # a race would be printed first

        return Contender("Oclgrind", is_clean)

    yield oclgrind_peer

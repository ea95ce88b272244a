"""Ctrl-C ends any launch on the CPU, and leaves the process usable."""

import os
import subprocess
import sys

import numpy as np
import pytest

import samebits as sb
from samebits.backends.cpu import runnable_targets

SCRIPT = """
import signal, threading
import numpy as np
import samebits as sb

@sb.kernel
def spin(x):
    i = sb.global_id()
    while x[i] == 0:
        pass

@sb.kernel
def spin_in_one_thread(x):
    for _ in range(10**18 * (sb.global_id() == len(x) - 1)):
        x[sb.global_id()] *= 3

@sb.kernel
def meet(x):
    while x[0] == 0:
        sb.barrier()

@sb.kernel
def deposit(x, cells):
    sb.atomic_add(cells, 0, 1.0)
    while x[sb.global_id()] == 0:
        pass

@sb.kernel
def countless(x):
    if x[sb.global_id() % 7]:
        x[8] = 1

@sb.func
def flip(i, current):
    return 1 - current[i]

x, cells = np.zeros(1 << 16), np.zeros(1)
with sb.record() as plan:
    deposit.launch(x, cells, threads=len(x))
cases = [
    *(lambda kernel=kernel: kernel.launch(x, threads=len(x)) for kernel in (spin, spin_in_one_thread, meet)),
    lambda: countless.launch(x, threads=1 << 55),
    lambda: deposit.launch(x, cells, threads=len(x)),
    lambda: sb.fixpoint(flip, x, max_iterations=10**15),
    plan.run,
    lambda: [spin.launch(np.full(1, turn), threads=1) for turn in range(99, -1, -1)],  # by the shortcut
]
signal.signal(signal.SIGINT, signal.default_int_handler)
for workers in (1, 3):
    for case in cases:
        threading.Timer(0.4, signal.raise_signal, [signal.SIGINT]).start()
        try:
            with sb.device("cpu", workers=workers):
                case()
        except KeyboardInterrupt:
            print("stopped", end=" ")
x[:] = 1
deposit.launch(x, cells, threads=len(x))
plan.run()
print(cells[0] / len(x))
"""


@pytest.mark.slow
def test_ctrl_c_ends_endless_launches(tmp_path):
    (tmp_path / "endless.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, tmp_path / "endless.py"], capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "stopped " * 16 + "2.0\n", done.stderr


# Each case is given the size at which it ends, which compiles it, and then one at which it does not.
LOOPS = """
import signal, threading
import numpy as np
import samebits as sb

def root(x):
    return sb.while_loop(lambda r: abs(r * r - x) > 1e-12, lambda r: (r + x / r) / 2, x)

def repeat(turns, step):
    return lambda x: sb.loop(turns, lambda _, r: step(r), x)

@sb.jit
def walk(a):
    def step(a):
        a[3] += a[2]
        return a
    return sb.while_loop(lambda a: a[0] > 2, step, a)

@sb.jit
def wander(u):
    while u[0] > 2:
        u = u + np.roll(u, 1) * 0
    return u

@sb.jit
def search(x):
    while True:
        if x <= 2:
            return x
        for _ in range(100):
            x = x * 1.0

@sb.jit
def search(x):
    found = np.zeros(300)
    for i in range(300):
        while x > 2:
            found[i] += 1
    return found

@sb.kernel
def nest(x):
    if x[0] > 2:
        for _ in range(4000):
            for _ in range(4000):
                for _ in range(4000):
                    x[1] = np.sin(x[1] + 1)

counted = repeat(60_000, repeat(60_000, repeat(60_000, lambda r: r / 2 + 1)))
one, many = sb.jit(root), sb.jit(sb.vmap(root))
counting = sb.jit(lambda x: sb.cond(x > 2, counted, lambda x: x, x))
model = sb.ode.Model(lambda t, y, p, f: 0 * y + root(y[0]), [2.0])
cell = sb.zeros(())
with sb.record() as plan:
    one(cell)
cases = [
    one,
    counting,
    search,
    lambda x: many(np.r_[np.full(100_000, 2.0), x]),
    lambda x: walk(np.full(1000, x)),
    lambda x: wander(np.full(100_000, x)),
    search,
    lambda x: nest.launch(np.full(2, x), threads=1),
    lambda x: (cell.fill(x), plan.run()),
    lambda x: sb.ode.solve(model, (0, 1e-9), "rk4", dt=1e-9, y0=[x]),
    lambda x: sb.ops.sum(np.broadcast_to(1.0, 1 << 40 if x > 2 else 9), order="serial"),
]
signal.signal(signal.SIGINT, signal.default_int_handler)
for case in cases:
    case(2.0)
    try:
        threading.Timer(0.5 if case is cases[-1] else 0.05, signal.raise_signal, [signal.SIGINT]).start()
        case(2e10)
    except KeyboardInterrupt:
        print("stopped", end=" ")
print(one(4.0))
"""


@pytest.mark.slow
def test_ctrl_c_ends_traced_loops_nests_and_primitives(tmp_path):
    (tmp_path / "loops.py").write_text(LOOPS)
    environment = os.environ | {"SAMEBITS_WORKERS": "3"}
    done = subprocess.run(
        [sys.executable, tmp_path / "loops.py"], capture_output=True, text=True, timeout=120, env=environment
    )
    assert done.stdout.startswith("stopped " * 11 + "2.0"), done.stderr


@pytest.mark.parametrize("target", runnable_targets())
def test_looking_for_signals_leaves_every_lane_of_a_long_loop_as_it_was(target):
    @sb.kernel
    def count(x, turns):
        i = sb.global_id()
        for turn in range(turns * (i % 4099 == 0)):
            x[i] += turn + 0.5

    x = np.zeros(1 << 16)
    count.launch(x, 100_000, threads=len(x), device=sb.device("cpu", cpu_target=target))
    assert np.array_equal(x, (np.arange(len(x)) % 4099 == 0) * 100_000**2 / 2)

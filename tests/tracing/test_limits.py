"""The limit on a trace's length is met quickly, and the work below it grows linearly."""

import gc
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import samebits as sb
from samebits.tracing import variants

ENDLESS = """
import itertools, resource, numpy as np, samebits as sb

@sb.jit
def endless(k):
    for _ in itertools.repeat(None):
        k = k**k  # hundreds of nodes each

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, [in_use + (1 << 29)] * 2)
resource.setrlimit(resource.RLIMIT_CPU, [60, 60])
try:
    endless(np.ones(3, np.uint64))
except sb.CompileError as error:
    print(error.why)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.slow
def test_an_endless_loop_that_python_runs_is_refused_under_a_memory_cap():
    assert "more than 300,000" in subprocess.check_output([sys.executable, "-c", ENDLESS], text=True)


def stencil(u, turns):
    for _ in [None] * turns:
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])


def views_of_views(u, turns):
    for turn in tuple(range(turns)):
        u = u[1:][::-1]
        u[0] = turn


def stacked(u, turns):
    return np.stack([u * turn for turn in tuple(range(turns))])


def branches(u, turns):
    for turn in tuple(range(turns)):
        u = sb.cond(u[0] > turn, np.negative, np.square, u)
    return u


@pytest.mark.parametrize("function", [stencil, views_of_views, stacked, branches])
@pytest.mark.slow
def test_tracing_and_planning_grow_linearly(function):
    def calls(turns):
        count = 0

        def note(frame, event, argument):
            nonlocal count
            count += event == "call"

        sys.setprofile(note)
        try:
            sb.jit(function, device="reference").explain(np.ones(300), turns)
        finally:
            sys.setprofile(None)
        return count

    calls(40)
    assert calls(160) < 5 * calls(40)


def test_the_temporaries_of_old_shapes_are_freed(monkeypatch):
    monkeypatch.setattr(variants, "_MOST_KEPT_BYTES", 0)
    smooth = sb.jit(stencil, device="reference")
    tracemalloc.start()
    try:
        for size in range(100_000, 100_004):
            smooth(np.ones(size), 1)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2 * 8 * size
    finally:
        tracemalloc.stop()


def test_a_recursion_that_data_ends_is_told_to_become_a_loop():
    def factorial(n):
        return 1 if n <= 0 else n * factorial(n - 1)

    with pytest.raises(sb.CompileError, match="as a loop, which it must be if a run-time value ends it"):
        sb.jit(factorial, device="reference")(np.int64(5))

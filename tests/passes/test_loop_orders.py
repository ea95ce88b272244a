"""Loops whose turns the CPU runs side by side, or in another order: same bytes, same first fault."""

import itertools

import numpy as np
import pytest

import samebits as sb
from samebits.passes import pipeline
from samebits.passes.cpu import threads as cpu_threads


def scale(x, y, pick, n):
    i = sb.global_id()
    for j in range(n):
        y[i, j] += 2 * x[i, j]


def smooth(x, y, pick, n):
    i = sb.global_id()
    for j in range(1, n):
        y[i, j] = x[i, j - 1] - x[i, (j + 1) % n] if x[i, j] > 0.3 else j


def pick_rows(x, y, pick, n):
    i = sb.global_id()
    for j in range(i, n):
        if x[0, j] < 0.2:
            continue
        y[i, j] = 1
    for j in range(n):
        y[i, j] += x[pick[i], j] + x[pick[i + 1], 0]


def recur(x, y, pick, n):
    i = sb.global_id()
    for j in range(1, n):
        y[i, j] = y[i, j - 1] + x[i, j]


def gather(x, y, pick, n):
    i = sb.global_id()
    for j in range(n):
        y[i, j] = x[i, pick[j]] + x[pick[j], 0]


def stop_early(x, y, pick, n):
    i = sb.global_id()
    for j in range(n):
        if x[i, j] > 0.98:
            break
        y[i, j] = x[i, j]


def insist(x, y, pick, n):
    i = sb.global_id()
    for j in range(n):
        y[i, j] = x[i, j]
        assert x[i, j] > 0.01
        assert x[i, j] < 0.9


def stride(x, y, pick, n):
    for j in range(sb.global_id() + 1, n, sb.num_threads()):
        y[0, j] += x[1, j - 1] * x[pick[j] % 9, j]


def stride_and_recur(x, y, pick, n):
    for j in range(sb.global_id(), n, sb.num_threads()):
        y[1, sb.global_id()] = 0.5 * y[1, sb.global_id()] + x[2, j]


def stride_and_sum(x, y, pick, n):
    for j in range(sb.global_id(), n, sb.num_threads()):
        sb.atomic_add(y, (0, pick[j]), x[1, j])


def stride_over_rows(x, y, pick, n):
    for i in range(sb.global_id(), len(y), sb.num_threads()):
        for j in range(n):
            y[i, j] = x[i, j] + i


def stride_and_stop(x, y, pick, n):
    for j in range(sb.global_id(), n, sb.num_threads()):
        if x[1, j] > 0.9:
            return
        y[0, j] = j


INSIDE = [scale, smooth, pick_rows, stride_over_rows]
OUTSIDE = [stride, stride_and_recur, stride_and_sum, stride_over_rows]
KERNELS = [*INSIDE, *OUTSIDE[:-1], recur, gather, stop_early, insist, stride_and_stop]


def arguments(n, stray=False):
    rng = np.random.default_rng(abs(n))
    return *rng.random((2, 40, 150), np.float32), rng.integers(0, 200 if stray else 40, 150), n


def outcome(kernel, given, threads, device):
    try:
        kernel.launch(*given, threads=threads, device=device)
    except sb.Error as error:
        return given[1].tobytes(), str(error)
    return given[1].tobytes(), None


@pytest.mark.parametrize("function", KERNELS)
def test_the_cpu_agrees_with_the_reference(function):
    kernel = sb.kernel(function)
    for n, threads, stray in itertools.product((-3, 15, 16, 17, 150, 190), (3, 37), (False, True)):
        cpu, reference = (outcome(kernel, arguments(n, stray), threads, d) for d in ("cpu", "reference"))
        assert cpu == reference, (n, threads, stray)


def test_a_row_that_overlaps_the_one_it_is_made_from_is_walked_in_order():
    both, expected = np.ones((2, 3, 41), np.float32)
    sb.kernel(scale).launch(both[:, :-1], both[:, 1:], np.zeros(1, int), 40, threads=3, device="cpu")
    for j in range(40):
        expected[:, j + 1] += 2 * expected[:, j]
    assert both.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("module", "name", "expected"),
    [(pipeline, "vectorize_loops", INSIDE), (cpu_threads, "grid_stride_of", OUTSIDE)],
    ids=["lanes", "strides"],
)
def test_which_loops_are_reordered(monkeypatch, module, name, expected):
    class Decided(Exception):
        pass

    def decide(*args, **options):
        raise Decided(bool(original(*args, **options)))

    original = getattr(module, name)
    monkeypatch.setattr(module, name, decide)
    for function in KERNELS:
        with pytest.raises(Decided, match=str(function in expected)):
            sb.kernel(function).source(*arguments(150), threads=9, form="llvm")

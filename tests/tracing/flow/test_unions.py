"""A number that is Python's on one path and NumPy's on another behaves as it does on the path taken."""

import math

import numpy as np
import pytest
from tracing.agreement import agrees, assert_same
from tracing.flow import typed_programs

import samebits as sb
from samebits.tape.ir import nodes
from samebits.tracing.core.hints import Hints
from samebits.tracing.traced import trace_until_settled

VALUES = np.array([3.3, -1, 4.7, 1, -5, 9.1, 2, 6, -5, 3, 5, 8])


def uses(x):
    t = x[0] if x[0] > 0 else 0.1
    n = max(0, x[0])
    wide = np.arange(3.0)
    wide[0] = t
    wide[1:] += t
    arithmetic = t, t * 0.1, t / 3, t + wide, t * n, -n, n // 2, divmod(n, 2), t == 0.1
    conversions = float(t), int(n), round(n), math.floor(t), np.float32(t), np.sqrt(t), t.real
    return arithmetic, conversions, f"{t} {n!r}", isinstance(n, int), np.where(x > 0, x * 1.0, t)


def adaptive_steps(x):
    u, t, steps = x / 8, 0, []
    while t < 1:
        dt = min(0.05 / np.abs(u).max(), 0.1)
        u = u - dt * u
        t += dt
        steps.append(dt)
    return u, t, steps, steps[-1] * 3


def running_extremes(x):
    best = run = mean = 0
    least = np.inf
    for value in x:
        run = max(0, run + value)
        best, least = max(best, run), min(least, value)
        mean = 0.9 * mean + 0.1 * value
    return best, best / len(x), least, mean


def a_table_of_both(x):
    cells = [0.1] * 12
    for value in x:
        if value > 0:
            cells[int(value)] = value
    return cells, cells[int(abs(x[0]))] * 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("function", [uses, adaptive_steps, running_extremes, a_table_of_both])
def test_has_pythons_types_and_bits(function, dtype):
    jitted = sb.jit(function, device="reference")
    for x in VALUES.astype(dtype), -np.abs(VALUES).astype(dtype):
        assert_same(jitted(x), function(x))


def test_on_a_device(device):
    agrees(adaptive_steps, VALUES.astype(np.float32), device=device)


def test_only_pythons_zero_raises():
    inverse = sb.jit(lambda x: 1 / max(x[0], 0.0), device="reference")
    assert inverse(np.zeros(1)) == np.inf
    with pytest.raises(ZeroDivisionError) as caught:
        inverse(-np.ones(1))
    assert isinstance(caught.value, sb.Error)


def test_pythons_complex_answers_before_numpys_float():
    agrees(lambda x: (2j * x[0], x[0] * 2j, 2j * np.float32(x[0])), VALUES)


def test_an_array_has_one_dtype():
    @sb.jit(device="reference")
    def scaled(x, half):
        t = 0.1
        if x[0] > 0:
            t = x[0]
        return t * half

    x, half = VALUES.astype(np.float32), np.ones(2, np.float16)
    assert_same(scaled(x, half), x[0] * half)
    with pytest.raises(sb.LaunchError, match=r"(?s)`t` is NumPy's float32.*t \* half.*np\.float32\("):
        scaled(-x, half)


def test_a_list_that_would_make_narrower_floats():
    def clipped(x):
        return np.array([max(value, 0.1) for value in x])

    x = VALUES.astype(np.float32)
    agrees(clipped, x)
    with pytest.raises(sb.LaunchError, match="makes an array of float32 in this run"):
        sb.jit(clipped, device="reference")(abs(x))


def test_a_list_that_would_make_ints():
    def rectified(x):
        return np.array([max(0, value) for value in x])

    agrees(rectified, VALUES)
    with pytest.raises(sb.LaunchError, match="makes an array of int64 in this run"):
        sb.jit(rectified, device="reference")(-abs(VALUES))


def test_an_array_of_an_empty_list(device):
    def peaks(x):
        found = [(i, i + 1) for i in range(len(x)) if x[i] > 5]
        return np.array(found), np.asarray(found, np.int8)[:, None].size

    agrees(peaks, VALUES, device=device)
    agrees(peaks, -abs(VALUES) / 2, device=device)
    rows, _ = sb.jit(peaks)(sb.asarray(np.zeros(12), device=device))
    assert (rows.dtype, rows.shape) == (np.float64, (0,))


def test_what_is_computed_from_an_empty_list():
    def spikes(x):
        at = [i for i in range(len(x)) if x[i] > 5]
        sizes = np.array([np.float32(x[i]) for i in at])
        return (
            np.sum(at),
            sizes.sum() + np.float32(0.1),
            np.array(at) * 0.5,
            np.diff(at) + 1,
            x[at],
            sizes[1:] > 0,
        )

    def joined(x):
        return np.concatenate([np.arange(2), [i for i in range(len(x)) if x[i] > 5]])

    for x in (VALUES, VALUES - 3.5, -abs(VALUES)):
        agrees(spikes, x, device="reference")
    agrees(joined, VALUES, device="reference")
    with pytest.raises(sb.LaunchError, match="a list is empty in this run"):
        sb.jit(joined, device="reference")(-abs(VALUES))


def test_the_type_of_an_empty_list_is_never_lost():
    def peaks(x):
        return np.array([i for i in range(len(x)) if x[i] > 5])

    def carried(x):
        at = peaks(x)
        while x.sum() < 40:
            x, at = x + 1, at + 1
        return at

    def branched(x):
        at = peaks(x)
        return (at * 2 if x[1] < 0 else at).sum()

    def asked(x):
        return (np.arange(3) / 2).astype(peaks(x).dtype)

    def rows(x):
        return np.array([(v, -v) for v in x if v > 5])

    def axes(x):
        return x * rows(x).ndim

    def extents(x):
        return x * rows(x).shape[-1]

    def counted(x):
        return x * rows(x).shape[0] + peaks(x).shape[-1] + rows(x).reshape(-1, 2).ndim

    agrees(counted, -abs(VALUES), device="reference")
    for function in (carried, branched, asked, axes, extents):
        agrees(function, VALUES, device="reference")
        with pytest.raises(sb.LaunchError, match="a list is empty in this run"):
            sb.jit(function, device="reference")(-abs(VALUES))


def test_a_long_table_that_starts_as_ints_is_not_unrolled():
    def totals(x):
        cells = [0] * 300
        for k in range(1, 300):
            cells[k] = cells[k - 1] + x[k % 12]
        return cells

    agrees(totals, VALUES)
    assert "unrolled" not in sb.jit(totals, device="reference").explain(VALUES).text


def test_a_result_on_a_device_has_the_value():
    least = sb.jit(lambda x: min(x[0], 0.1), device="reference")
    assert least(sb.asarray(np.ones(1, np.float32))).item() == 0.1


def test_an_ordinary_sum_carries_no_flag():
    def row_sums(x, counts, out):
        for i in range(len(out)):
            total = 0
            for k in range(counts[i]):
                total += x[k]
            out[i] = total

    args = np.ones(20, np.float32), np.arange(20), np.zeros(20, np.float32)
    tape = trace_until_settled(row_sums, args, {}, hints=Hints()).tape
    assert [len(node.results) for node in nodes.walk(tape) if isinstance(node, nodes.Loop)] == [1, 1]


@pytest.mark.parametrize("seed", range(17))
@pytest.mark.slow
def test_random_programs(seed):
    assert typed_programs.compare(seed, "reference") == 3

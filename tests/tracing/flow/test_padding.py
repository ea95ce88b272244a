"""Arrays of run-time length have the bits of fixed ones, get the room they need, and stop at faults."""

import numpy as np
import pytest
from device_names import COMPILED
from tracing.agreement import agrees, described

import samebits as sb

compiled = pytest.mark.parametrize("device", COMPILED, indirect=True)  # the reference is slow

RNG = np.random.default_rng(5)
WILD = RNG.normal(size=(70, 9)) * 10.0 ** RNG.integers(-6, 6, (70, 9))
WILD[40:] = np.nan  # which the padding then holds


def on_a_part(a):
    v = a[:, 0]
    return (
        (v.sum(), a.sum(), a.T.sum(), a.sum(0), a.sum(1), a.prod(0), (-0.0 * abs(v)).sum(), v @ v),
        (a.T @ a, v @ a, a @ a.T, np.cumsum(a, 0), np.sort(a, 0), np.argsort(v), sb.ops.fsum(v)),
        (a[::-2] + 0, np.concatenate([v, a[1:, 1]]), sb.ops.sum(v, order="serial")),
    )


@pytest.mark.parametrize("fused", [True, False])
@compiled
@pytest.mark.slow
def test_the_bits_of_a_fixed_array(device, fused):
    jitted = sb.jit(lambda a, n: on_a_part(a[2:n]), device=device)
    for n in (2, 3, 39):
        fixed = sb.jit(on_a_part, device="reference")(WILD[2:n])
        assert described((jitted if fused else jitted.unfused)(WILD, np.int64(n))) == described(fixed)


def test_lanes_have_lengths_of_their_own(device):
    def lane(row, n):
        return row[:n].sum() + row[n:] @ row[n:]

    rows, lengths = np.arange(35.0).reshape(5, 7), np.array([0, 1, 3, 7, 6])
    assert sb.vmap(lane)(rows, lengths, device=device).tolist() == list(map(lane, rows, lengths))


def test_padding_neither_faults_nor_loops(device):
    def steps(k):
        count = 0
        while k != 1:
            k, count = k // 2, count + 1
        return count

    def program(table, index, n):
        chosen = index[:n]
        return (
            table[chosen],
            sb.vmap(steps)(chosen),
            sb.sweep(lambda s, k: (s + k,) * 2, 0, chosen, reverse=True),
        )

    jitted, index = sb.jit(program, device=device), np.array([1, 4, 2, 0, 99])
    taken, counts, (total, totals) = jitted(np.arange(5) * 10, index, np.int64(3))
    assert (taken.tolist(), counts.tolist(), total, totals.tolist()) == (
        [10, 40, 20],
        [0, 2, 1],
        7,
        [7, 6, 2],
    )
    assert jitted(np.arange(5), index, np.int64(0))[1].shape == (0,)


def test_results_hold_no_more_memory_than_they_need(device):
    x = np.arange(3000.0)
    new, view = sb.jit(lambda x, n: (x[:n] * 2, x[n : 2 * n]), device=device)(x, np.int64(5))
    assert new.tolist() == [0, 2, 4, 6, 8] and (new.base is None or new.base.nbytes < 100)
    assert view.tolist() == [5, 6, 7, 8, 9] and np.shares_memory(view, x)


def test_overlapping_results_share_memory(device):
    def both(x, n):
        y = x[:n] + 1
        return y, y[1:]

    whole, tail = sb.jit(both, device=device)(np.zeros(9), np.int64(3))
    whole[1] = 5
    assert tail.tolist() == [5, 1]


@compiled
def test_a_rerun_starts_from_the_original_arguments(device):
    def count_up(x):
        seen = []
        while x[0] < x[1]:
            x[0] += 1
            seen.append(x[0])
        return np.array(seen)

    for end in (40_000.0, 3.0):
        agrees(count_up, np.array([0.0, end]), device=device)


@compiled
def test_memory_follows_the_real_length(device):
    def spread(x, n):
        return np.abs(x[:n, None] - x[:n]).sum(1)

    jitted, x = sb.jit(spread, device=device), np.arange(200_000.0)
    for n in (5, 900, 7):
        assert jitted(x, np.int64(n)).tolist() == spread(x, n).tolist()
    assert jitted.explain(x, np.int64(1)).temporary_bytes < 1 << 26


@compiled
def test_a_length_past_all_memory_is_an_error(device):
    def cube(x, n):
        x[0] = 1
        return x[:n, None, None] * x[:n, None] * x[:n]

    x = np.zeros(100_000)
    with pytest.raises(sb.DeviceError, match="out of memory") as caught:
        sb.jit(cube, device=device)(x, np.int64(100_000))
    assert caught.value.where.line == cube.__code__.co_firstlineno + 2 and x[0] == 0


def test_a_recorded_call(device):
    @sb.jit
    def total(x, n, out):
        assert n[0] >= 0, "negative"
        out[0] = (x[: n[0], None] * x[: n[0]]).sum()

    x, n, out = (sb.asarray(each, device=device) for each in (np.arange(6.0), [2], [0.0]))
    with sb.record(device) as plan:
        total(x, n, out)
        with pytest.raises(sb.CompileError, match="recorded call"):
            sb.jit(lambda x, n: x[: n[0]] * 2)(x, n)
    n[0] = 4
    plan.run()
    assert out.item() == 36
    n[0] = -1
    with pytest.raises(sb.LaunchError, match=r"AssertionError.*negative.*its arrays"):
        plan.run()
        out.item()


@pytest.mark.parametrize("size", [1, 3000])
def test_a_fault_stops_loops(device, size):
    def never_ends(x, step):
        if step[0] == 0:
            raise AssertionError(f"{step[0]} and {step.astype(np.float32)[1]}")
        while x.sum() < 10:
            x += step[0]
            assert x[0] > -3

    jitted = sb.jit(never_ends, device=device)
    with pytest.raises(AssertionError, match=r"^0 and 7.0"):
        jitted(np.zeros(size), np.array([0, 7]))
    with pytest.raises(AssertionError):
        jitted(np.zeros(size), np.array([-1, 7]))

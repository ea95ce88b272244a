"""The CPU's code for very long kernels and very large arrays. The fuzzer tries both on small ones too."""

import re

import numpy as np
import pytest

import samebits as sb
from samebits.backends.cpu import streaming
from samebits.backends.cpu.targets import cpu_for
from samebits.backends.llvm import outlining


@sb.kernel
def long_walk(x, out, steps: sb.Const):
    i = sb.global_id()
    total, seen = x[i], sb.local(4, sb.i64)
    for k in sb.unroll(range(steps)):
        if total % 97 == k % 89 + 8:
            return
        seen[total % 4] += 1
        total += x[i + k] + seen[k % 4]
        out[i] = total


def walked(x, i, steps):
    total, last, seen = x[i], 0, [0] * 4
    for k in range(steps):
        if total % 97 == k % 89 + 8:
            break
        seen[total % 4] += 1
        last = total = total + x[i + k] + seen[k % 4]
    return last


@pytest.mark.slow
def test_a_long_kernel_is_cut_into_functions_and_keeps_its_results_and_faults():
    x, out, steps = np.random.default_rng(0).integers(0, 1000, 200), np.zeros(100, np.int64), 60
    long_walk.launch(x, out, steps, threads=100, device="cpu")
    assert out.tolist() == [walked(x, i, steps) for i in range(100)]
    text = long_walk.source(x, out, steps, threads=100, form="llvm")
    assert len(re.findall(r"^define.*@task\.", text, re.MULTILINE)) >= 4
    faults = []
    for device in ("cpu", "reference"):
        with pytest.raises(sb.BoundsError) as caught:
            long_walk.launch(x[:130], out, steps, threads=100, device=device)
        faults.append(str(caught.value))
    assert faults[0] == faults[1]


@pytest.mark.parametrize("longest", [200, 300, 450])
def test_values_last_across_barriers_from_one_call_of_a_region_to_the_next(monkeypatch, longest):
    @sb.kernel(bounds="unchecked")
    def long_then_short(x, out, turns):
        i = sb.global_id()
        total = x[i]
        for k in sb.unroll(range(30)):
            total = total * 3 + x[k]
        out[i] = total
        sb.barrier()
        common, own = x[sb.group_id()], x[i]
        for _ in range(turns):
            sb.barrier()
            out[i] += common + own

    monkeypatch.setattr(outlining, "LONGEST_WHOLE", 0)
    monkeypatch.setattr(outlining, "LONGEST_REGION", longest)
    monkeypatch.setenv("SAMEBITS_CACHE_SIZE", "0")
    x, out = np.arange(128) * 7 + 1, np.zeros(128, np.int64)
    long_then_short.launch(x, out, 3, threads=128, group_size=64, device="cpu")
    assert np.array_equal(out, x * 3**30 + np.polyval(x[:30], 3) + 3 * (x[:2].repeat(64) + x))


@sb.kernel
def add(a, b, out):
    i = sb.global_id()
    out[i] = a[i] + b[i]


@pytest.mark.parametrize("skipped", [0, 1])
def test_a_large_result_is_right_however_it_is_aligned_and_also_in_place(skipped):
    a = np.arange(streaming.LEAST_BYTES // 8 + 5, dtype=np.float64)
    whole = np.zeros(len(a) + 2)
    out = whole[skipped : skipped + len(a)]
    add.launch(a, a, out, threads=len(a), device="cpu")
    add.launch(a, out, out, threads=len(a), device="cpu")
    assert np.array_equal(out, 3 * a)
    assert whole.sum() == out.sum()
    listings = (add.source(a, a, out, threads=count, form="llvm") for count in (len(a), 9999))
    assert ["!nontemporal" in listing for listing in listings] == [cpu_for(None).target.is_x86, False]

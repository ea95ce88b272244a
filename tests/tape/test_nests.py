"""Loops that become one kernel: their bits, their faults, their threads, and what `explain` says of them."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from tape.random_nests import check_nest

import samebits as sb
from samebits.backends.cuda import compiler as cuda_compiler
from samebits.device_kinds import GPU_KINDS
from samebits.runtime.launch import layouts_of
from samebits.tape.codegen.launching import Launcher

SEEDS = {"reference": 32, "cpu": 12} | dict.fromkeys(GPU_KINDS, 60)
PARTS = 2


def uniform(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape)


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.slow
def test_random_nests_agree_with_the_oracle(device, part):
    for seed in range(part, SEEDS[device], PARTS):
        check_nest(seed, device)


def substitute(low, x):
    for i in range(len(x)):
        x[i] = (x[i] - low[i, :i] @ x[:i]) / (len(x) * low[i, i])


def substitute_by_scalars(low, x):
    for i in range(len(x)):
        for j in range(i):
            x[i] -= low[i, j] * x[j]
        x[i] /= len(x) * low[i, i]


def smooth_columns(a, weights):
    for k in range(1, a.shape[1]):
        a[:, k] = weights * a[:, k] + 0.25 * a[:, k - 1]


def eliminate(a, x):
    for k in range(len(a) - 1):
        top = a[k].copy()
        for i in range(k + 1, len(a)):
            a[i, k:] -= a[i, k] / (top[k] + len(a)) * top[k:]
        x[k] = np.sum(a[k:, k] * x[k:])


def scale_cells(a, x):
    for i in range(len(a)):
        for j in range(len(a)):
            a[i, j] = a[i, j] * x[j] if a[i, j] > 1 else x[i]


PROGRAMS = substitute, substitute_by_scalars, smooth_columns, eliminate, scale_cells


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("device", ["cpu", *GPU_KINDS], indirect=True)
def test_a_nest_has_the_bits_of_separate_kernels(device, program):
    size = 1601 if program is substitute else 131
    plain, nested, apart = ((uniform(size, size), uniform(size)) for _ in range(3))
    program(*plain)
    compiled = sb.jit(program, device=device)
    compiled(*nested)
    compiled.unfused(*apart)
    assert sb.fingerprint(nested) == sb.fingerprint(apart)
    for found, wanted in zip(nested, plain, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-9, 1e-12)


@pytest.mark.parametrize("program", PROGRAMS)
def test_no_array_is_copied_between_turns(device, program):
    a = uniform(400, 400)
    assert sb.jit(program, device=device).explain(a, uniform(400)).temporary_bytes < a.nbytes // 4


@pytest.mark.parametrize("program", PROGRAMS)
def test_ptx_assembles(program, monkeypatch, tmp_path):
    launches, real = [], Launcher._nest
    monkeypatch.setattr(Launcher, "_nest", lambda *given: launches.extend(made := real(*given)) or made)
    sb.jit(program, device="reference").explain(uniform(400, 400), uniform(400))
    assert launches
    for launch in launches:
        layouts = layouts_of(launch.arguments, exact=False)
        ptx = cuda_compiler.source(launch.program, launch.geometry, layouts, "ptx")
        assert ".entry" in ptx
        if shutil.which("ptxas"):
            subprocess.run(["ptxas", "-arch=sm_80", "-"], input=ptx, text=True, cwd=tmp_path, check=True)


@pytest.mark.parametrize("is_parallel", [False, True])
def test_the_first_fault_in_pythons_order_is_raised(device, is_parallel):
    def look_up(table, keys, out):
        for i in range(len(keys)):
            for j in range(keys.shape[1]):
                out[i * is_parallel, j] = table[keys[i, j]]
                out[i * is_parallel, j] += table[2 * keys[i, j]]

    keys = np.zeros((30, 400), np.int64)
    keys[20, 3], keys[11, 390], keys[11, 350] = 70, 90, 6
    with pytest.raises(IndexError, match="index 12 is out of bounds") as raised:
        sb.jit(look_up, device=device)(uniform(10), keys, np.zeros(keys.shape))
    assert raised.value.where.line == look_up.__code__.co_firstlineno + 4


@pytest.mark.parametrize("last", [3, -1, -4, -11])
def test_a_loop_that_counts_down_past_the_start(device, last):
    def add_back(x, ends):
        for k in range(len(x) - 1, ends[0], -1):
            x[k] += k

    plain, ours, ends = np.ones(9), np.ones(9), np.array([last])
    if last < -10:
        with pytest.raises(IndexError, match="index -10 "):
            sb.jit(add_back, device=device)(ours, ends)
        return
    add_back(plain, ends)
    sb.jit(add_back, device=device)(ours, ends)
    assert ours.tolist() == plain.tolist()


@pytest.mark.parametrize("start", [8, 5, 0, -2, 9])
def test_a_while_whose_counter_leaves_the_array(device, start):
    def shift(x, ends):
        k = int(ends[0])
        while x[k - 1] > 0:
            x[k] = x[k - 1] + k
            k -= 2
        return k

    jitted, ends = sb.jit(shift, device=device), np.array([start])
    for stops in ([], [2], [3]):
        plain = np.ones(9)
        plain[stops] = 0
        ours = plain.copy()
        try:
            wanted = shift(plain, ends)
        except IndexError as error:
            with pytest.raises(IndexError, match=str(error).split(" is ")[0] + " "):
                jitted(ours, ends)
        else:
            assert (jitted(ours, ends), ours.tolist()) == (wanted, plain.tolist())


def test_a_counter_keeps_its_bounds_after_the_loop():
    def solved(x, large):
        for k in range(30):
            if x[k] > large[k, k]:
                break
        return np.ones(k + 1).cumsum()

    explanation = sb.jit(solved, device="reference").explain(np.ones(30), np.ones((300, 300)))
    assert explanation.temporary_bytes < 4096


def test_arrays_that_shrink_are_stored_in_place(device):
    def escapes(c):
        out, z, places = np.zeros(len(c), int), np.zeros_like(c), np.arange(len(c))
        for i in range(20):
            if not len(z):
                break
            z = z * z + c
            stays = z.real**2 + z.imag**2 <= 4
            out[places[~stays]] = i + 1
            z, c, places = z[stays], c[stays], places[stays]
        return out, places

    for shift in (0.3j, 0.7):
        c = np.linspace(-0.3, 0.5, 200) + shift + 0j
        for got, wanted in zip(sb.jit(escapes, device=device)(c), escapes(c), strict=True):
            assert got.tolist() == wanted.tolist()


def test_a_fault_stops_a_loop_that_would_not_end(device):
    def chase(links):
        at = 0
        while at >= 0:
            at = links[at]
        return at

    with pytest.raises(IndexError, match="index 5 "):
        sb.jit(chase, device=device)(np.array([1, 2, 5]))


def test_explain_says_how_each_loop_runs():
    def program(a, x):
        for i in range(len(a)):
            for j in range(1, len(a)):
                a[i, j] += np.exp(a[i, j - 1])
        for _ in range(2):
            x += 1
        while x[0] < 100:
            x[:] = np.sort(2 * x)

    text = sb.jit(program, device=sb.device("cpu", workers=2)).explain(uniform(300, 300), uniform(300)).text
    first = program.__code__.co_firstlineno
    found = re.findall(r"^  test_nests.py:(\d+): (.*)", text.partition("\nloops")[2], re.MULTILINE)
    assert {int(line) - first: remark for line, remark in found} == {
        1: "kept as one kernel, in parallel",
        2: f"kept, in order, since another turn may use what line {first + 3} stores",
        4: "unrolled, since it is short",
        6: "kept as a loop of kernels, since `sort` has kernels of its own",
    }

"""Reductions along rows that share a kernel with the work around them."""

import shutil
import subprocess

import numpy as np
import pytest
from tape.random_rows import check_rows

import samebits as sb
from samebits.backends.cuda import compiler as cuda_compiler
from samebits.device_kinds import GPU_KINDS
from samebits.runtime.launch import layouts_of
from samebits.tape.codegen.launching import Launcher
from samebits.tape.fusion import options

SEEDS = {"reference": 4, "cpu": 1} | dict.fromkeys(GPU_KINDS, 12)


@pytest.fixture(autouse=True)
def small_arrays_fuse(monkeypatch):
    monkeypatch.setattr(options, "_LEAST_IN_ROWS", 0)
    monkeypatch.setattr(options, "_ROWS_PER_WORKER", 0)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * x[0]


def gravity(x):
    apart = x[None, :, :3] - x[:, None, :3]
    squared = (apart * apart).sum(-1) + 0.01
    return (apart / (squared * np.sqrt(squared))[..., None]).sum(1)


def test_random_chains_of_reductions_agree_with_the_oracle(device):
    for seed in range(SEEDS[device]):
        check_rows(seed, device)


@pytest.mark.parametrize(
    ("program", "shape"), [(softmax, (9, 1001)), (layer_norm, (9, 96)), (gravity, (600, 3))]
)
def test_a_chain_of_reductions_is_one_kernel_with_the_unfused_bits(device, program, shape):
    x, compiled = normal(*shape), sb.jit(program, device=device)
    found = np.asarray(compiled(x))
    assert found.tobytes() == np.asarray(sb.jit(program, device="reference").unfused(x)).tobytes()
    np.testing.assert_allclose(found, program(x.astype(float)), rtol=1e-3, atol=1e-4)
    explanation = compiled.explain(x)
    assert explanation.text.count(f"{len(x)} rows of") == 1
    assert explanation.temporary_bytes < 200 * 1024


@pytest.mark.parametrize("length", [31_740, 32_001])
def test_rows_that_no_registers_hold_take_the_largest_groups(device, length, monkeypatch):
    def centred(x):
        return x - x.sum(1, keepdims=True)

    if device == "cpu":
        pytest.skip("a CPU has one layout for all long rows")
    monkeypatch.setattr(options.Options, "fuses_rows", lambda *_: True)
    x, compiled = normal(2, length), sb.jit(centred, device=device)
    assert compiled.explain(x).kernels == 1
    assert np.array_equal(compiled(x), x - np.asarray(sb.ops.sum(x, 1, keepdims=True, device=device)))


def test_zeros_infinities_and_nans_keep_their_bits(device):
    def totals(x):
        return x.sum(1), x.max(1), x.min(1), x.prod(1)

    x = normal(8, 75)
    x[:3] = -0.0
    x[1, 70], x[2, 0], x[3, 74], x[4, 3], x[5, 20:22], x[6] = (
        0,
        0,
        -np.nan,
        np.inf,
        (np.inf, -np.inf),
        -np.inf,
    )
    compiled = sb.jit(totals, device=device)
    assert "8 rows of 75" in compiled.explain(x).text
    assert sb.fingerprint(compiled(x)) == sb.fingerprint(sb.jit(totals, device="reference").unfused(x))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8])
def test_a_search_of_computed_rows_finds_numpys_position(dtype):
    def search(x):
        return (-x).argmax(1), (-x).argmin(1)

    x = np.abs(normal(6, 75) * 2).round().astype(dtype)
    if x.dtype.kind == "f":
        x[0, [20, 60]], x[1], x[2], x[2, 0] = np.nan, np.inf, 0, -0.0
    compiled = sb.jit(search, device="reference")
    assert "6 rows of 75" in compiled.explain(x).text
    np.testing.assert_array_equal(compiled(x), search(x))


@pytest.mark.parametrize("length", [100, 4096, 20_001])
def test_ptx_assembles(length, monkeypatch, tmp_path):
    launches, real = [], Launcher._launches
    monkeypatch.setattr(Launcher, "_launches", lambda *given: launches.extend(made := real(*given)) or made)
    sb.jit(layer_norm, device="reference").explain(np.zeros((200, length), np.float32))
    (launch,) = launches
    ptx = cuda_compiler.source(
        launch.program, launch.geometry, layouts_of(launch.arguments, exact=False), "ptx"
    )
    assert "shfl" in ptx
    if shutil.which("ptxas"):
        subprocess.run(["ptxas", "-arch=sm_80", "-"], input=ptx, text=True, cwd=tmp_path, check=True)

"""What the generated code looks like, where that is a promise of exactness or the reason for speed."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import samebits as sb
from samebits.backends.cpu import jobs as cpu_compiler
from samebits.backends.cuda import compiler as cuda_compiler
from samebits.backends.protocol import Geometry
from samebits.ir.op_trials import GROUP_SIZE, Trial
from samebits.ir.types import REAL_TYPES, Type
from samebits.runtime.launch import intercept, layouts_of

# Approximate, flushing or unrounded float instructions; the driver may fuse an `add` or `mul` without `.rn`.
# A ledger's atomic add of a double rounds to nearest and keeps subnormals, and its old value shows the error.
INEXACT = re.compile(
    r"\.approx|\.full|\.ftz|(?<![.\w])(add|sub|mul|mad|div|sqrt|rcp|fma)\.f(32|64)"
    r"|\batom\S*\.f32|\bred\S*\.f(32|64)"
)


def trial_launch(type_):
    trial = Trial(type_, "varying")
    layouts = layouts_of([*trial.inputs, *trial.new_outputs()], exact=False)
    return trial.program, Geometry((trial.threads,), (GROUP_SIZE,)), layouts


def launch_of(kernel, *args, **options):
    launches = []
    with intercept(launches.append):
        kernel.launch(*args, **options)
    return launches[0].program, launches[0].geometry, layouts_of(launches[0].arguments, exact=False)


def assemble(ptx, directory, architecture="sm_80"):
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    (directory / "kernel.ptx").write_text(ptx)
    subprocess.run(["ptxas", f"-arch={architecture}", "kernel.ptx"], cwd=directory, check=True)


@sb.kernel
def everything(x, counts, out):
    tile = sb.shared(sb.group_size(), sb.f64)
    t = sb.local_id()
    if t >= len(x):
        return
    tile[t] = sb.subgroup_shuffle(x[t], t ^ 1) * 3.0 + sb.popcount(sb.subgroup_ballot(x[t] > 0))
    sb.barrier()
    out[t] = sb.group_scan(tile[(t * 7) % 64]) + sb.atomic_cas(counts, t, 0, 1) + sb.atomic_load(counts, 0)


EVERYTHING = (np.zeros(64), np.zeros(64, np.int32), np.zeros(64))


@sb.kernel
def smooth(u, out):
    i, j = sb.global_id()
    out[i, j] = u[i, (j + 1) % u.shape[1]] * 0.3 + u[i, max(j - 1, 0)]


GRID = np.zeros((1024, 1024), np.float32)


@pytest.mark.parametrize("type_", REAL_TYPES, ids=str)
def test_ptx_is_exact_and_assembles(type_, tmp_path):
    ptx = cuda_compiler.source(*trial_launch(type_), "ptx")
    assert not INEXACT.search(ptx)
    assemble(ptx, tmp_path)


@sb.kernel
def staged(x, sums, out):
    i = sb.global_id()
    if x[i] < 0:
        return
    sb.atomic_add(sums, i % 3, x[i])
    while sb.grid_reduce(out[i] < 1, "or"):
        out[i] += sb.grid_scan(sb.group_reduce(x[i])) + sums[0]


def test_ptx_of_a_launch_in_stages_is_exact_and_assembles(tmp_path):
    ptx = staged.source(*np.zeros((3, 500)), threads=500, form="ptx")
    assert not INEXACT.search(ptx)
    assemble(ptx, tmp_path)


def test_the_search_for_inexact_instructions_finds_them():
    for line in (
        "add.f32 %r1, %r2, %r3;",
        "div.full.f32",
        "sqrt.approx.f32",
        "mul.rn.ftz.f32",
        "red.global.add.f32",
    ):
        assert INEXACT.search(line)


@pytest.mark.parametrize("arch", [75, 86, 89, 90, 120])
def test_ptx_for_each_architecture(arch, tmp_path):
    ptx = cuda_compiler.source(*launch_of(everything, *EVERYTHING, threads=64, group_size=64), "ptx", arch)
    assert "fma" not in ptx
    assemble(ptx, tmp_path, f"sm_{min(arch, 90)}")


def test_a_large_gpu_launch_moves_16_bytes_at_a_time(tmp_path):
    @sb.kernel
    def difference(u, out):
        i, j = sb.global_id()
        if j > 0:
            out[i, j] = u[i, j] - u[i, j - 1]

    ptx = difference.source(GRID, GRID.copy(), threads=GRID.shape, form="ptx")
    assert "ld.global.v4" in ptx
    assert "st.global.v4" in ptx
    assemble(ptx, tmp_path)


def test_a_gpus_thread_takes_a_column_of_ragged_rows():
    @sb.kernel(bounds="unchecked")
    def difference(u, out):
        i, j = sb.global_id()
        out[i, j] = u[i + 1, j] - u[i, j]

    u = np.zeros((30_001, 41), np.float32)
    launch = cuda_compiler.compile_launch(*launch_of(difference, u, u.copy(), threads=(30_000, 41)), 80)
    assert launch.grids[0][0][1] * launch.block[1] == 30_000 // 4


def test_a_large_gpu_launch_loads_before_it_takes_a_root():
    @sb.kernel
    def spread(a, b):
        i = sb.global_id()
        a[i] = np.sqrt(a[i]) + b[i]

    ptx = spread.source(*np.zeros((2, 1 << 20)), threads=1 << 20, form="ptx")
    first, second = (found.start() for found in re.finditer(r"ld\.global\.v2", ptx))
    assert "sqrt" not in ptx[first:second]


def test_only_loops_that_may_run_long_look_for_signals():
    @sb.kernel
    def loops(x, n, is_long: sb.Const):
        i = sb.global_id()
        for k in range(n if is_long else 100):
            for j in range(5, 0, -1):
                x[i] = x[i] * k + j

    listings = [loops.source(np.zeros(9), 3, is_long, threads=9, form="llvm") for is_long in (False, True)]
    assert ["must_stop" in listing for listing in listings] == [False, True]


def test_aarch64_code_compiles():
    for launch in (trial_launch(Type.F32), launch_of(everything, *EVERYTHING, threads=64, group_size=64)):
        assert re.search(r"\bf(mul|add)\s+v\d+\.(4s|2d)", cpu_compiler.source(*launch, "asm", "aarch64"))


@pytest.mark.parametrize("order", "CF")
def test_the_inner_loop_of_a_stencil_has_no_check_mask_or_gather(order):
    grid = np.asarray(GRID, order=order)
    text = cpu_compiler.source(
        *launch_of(smooth, grid, grid.copy(order), threads=grid.shape), "llvm", "x86-64-v3"
    )
    blocks = re.findall(r"^([\w.]+):.*?\n(.*?)\n\n", text, re.MULTILINE | re.DOTALL)
    [loop] = [
        body for name, body in blocks if f"label %{name}," in body + "," and "fmul <16 x float>" in body
    ]
    assert loop.count("load <16 x float>") == 2
    assert loop.count("icmp") == 1
    assert "masked" not in loop


def test_shared_memory_in_range_is_not_checked_or_cleared():
    @sb.kernel
    def halve():
        tile = sb.shared(sb.group_size(), sb.i32)
        t = sb.local_id()
        tile[t] = t
        step = sb.group_size() // 2
        while step > 0:
            sb.barrier()
            if t < step:
                tile[t] += tile[t + step]
            step //= 2

    ptx = halve.source(groups=1, form="ptx")
    assert "fault" not in ptx
    assert ptx.count("st.shared") == ptx.count("bar.sync") + 1


def test_neighbours_in_shared_memory_are_loaded_together(device):
    @sb.kernel
    def quads(x, out):
        tiles = sb.shared((2, 128), sb.i32)
        t, side = sb.local_id(), sb.group_id() % 2
        for k in sb.unroll(range(4)):
            tiles[side, (31 - t) * 4 + 3 - k] = x[t, k]
        sb.barrier()
        out[sb.global_id()] = sum(tiles[side, (t + 1) * 4 + k - 4] << k for k in range(4))

    x, out = np.arange(128, dtype=np.int32).reshape(32, 4), np.zeros(64, np.int32)
    assert "ld.shared.v" in quads.source(x, out, groups=2, group_size=32, form="ptx")
    quads.launch(x, out, groups=2, group_size=32, device=device)
    assert out.tolist() == 2 * (x[::-1, ::-1] @ [1, 2, 4, 8]).tolist()


def test_an_empty_argument_needs_no_code_of_its_own():
    @sb.kernel
    def last(x, out):
        out[0] = x[len(x) - 1] if len(x) else 0

    empty, full = (last.source(np.zeros(n), np.zeros(1), threads=1, form="llvm") for n in (0, 9))
    assert empty == full


@sb.kernel
def numbered(out):
    out[sb.global_id()] = sb.local_id()


@pytest.mark.parametrize(("groups", "size", "is_alone"), [(4, 512, True), (1000, 512, False), (4, 64, False)])
def test_a_few_large_blocks_may_take_all_registers(groups, size, is_alone):
    ptx = numbered.source(np.zeros(groups * size, np.int64), groups=groups, group_size=size, form="ptx")
    assert (".minnctapersm 1" in ptx) == is_alone

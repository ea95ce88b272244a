"""A block that runs natively must notice every tiny number, on a driver that flushes them."""

import numpy as np
import pytest

import samebits as sb
from samebits.backends.vulkan import compiler
from samebits.passes.core.features import GpuFeatures, Native

FLUSHING = GpuFeatures(f32=~Native.SUBNORMALS)


@sb.kernel
def mirror_products(x, y):
    tile, t = sb.shared(32, sb.f32), sb.local_id()
    tile[t] = x[sb.global_id()]
    sb.barrier()
    y[sb.global_id()] = -sb.subgroup_shuffle(tile[31 - t] * tile[t], t ^ 1) / 4


@sb.kernel
def add_mirror(x, y):
    y[sb.global_id()] += sb.subgroup_shuffle(x[sb.global_id()], 31 - sb.local_id())


@sb.kernel
def mark_by_products(x, y):
    i = sb.global_id()
    y[i ^ sb.i64(sb.subgroup_shuffle(x[i] * x[i], 0) > 0)] = x[i]


@pytest.mark.parametrize(
    ("kernel", "speculates"), [(mirror_products, True), (add_mirror, False), (mark_by_products, False)]
)
def test_only_a_kernel_that_can_run_twice_does(monkeypatch, kernel, speculates):
    monkeypatch.setattr(compiler, "GpuFeatures", lambda: FLUSHING)
    x = np.zeros(64, np.float32)
    code = kernel.source(x, x.copy(), threads=64, group_size=32, form="spirv")
    own_arrays = kernel is mirror_products
    assert code.count(" Workgroup\n") == own_arrays + speculates


@pytest.mark.parametrize("in_place", [False, True])
def test_one_tiny_number_makes_its_block_exact(vulkan, in_place):
    x = np.random.default_rng(0).uniform(1, 2, (5, 32)).astype(np.float32)
    x[1, 7], x[2, [3, 28]], x[3, 0], x[4] = 1e-41, 1e-21, 2e-38, x[4] * 1e-20
    expected = -(x * x[:, ::-1])[:, np.arange(32) ^ 1] / 4
    given = sb.asarray(x.ravel(), device=vulkan)
    y = given if in_place else sb.zeros_like(given)
    mirror_products.launch(given, y, threads=x.size, group_size=32)
    assert y.numpy().tobytes() == expected.tobytes()


@pytest.mark.slow
def test_sums_with_subnormal_totals(vulkan):
    x = np.random.default_rng(0).uniform(-1, 1, (3, 5000)).astype(np.float32)
    x[1] *= 1e-38
    x[2, 1::2] = -x[2, ::2]
    x[2, :2] = 3e-38, -2.5e-38
    found = sb.ops.sum(sb.asarray(x, device=vulkan), axis=1).numpy()
    assert found.tobytes() == np.asarray(sb.ops.sum(x, axis=1)).tobytes()
    assert 0 < found[2] < np.finfo(np.float32).tiny

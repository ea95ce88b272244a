"""The CPU's workers."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from float_register import FLUSH, TOWARDS_ZERO, foreign_mode
from systems import needs_fork

import samebits as sb
from samebits.backends.cpu import runnable_targets


@sb.kernel
def blend(x, out):
    tile = sb.shared(4096, sb.f32)
    t = sb.local_id()
    tile[t * 16] = x[sb.global_id()] * 1e-39 / 3.0
    sb.barrier()
    out[sb.global_id()] += tile[(255 - t) * 16]


X = np.random.default_rng(0).random(1 << 17, np.float32)
EXPECTED = (X * np.float32(1e-39) / np.float32(3)).reshape(-1, 256)[:, ::-1].reshape(-1)


def blended(**options):
    out = np.zeros_like(X)
    blend.launch(X, out, threads=len(X), device=sb.device("cpu", **options))
    return out


@pytest.mark.parametrize("workers", [1, 2, 3, 17])
def test_each_group_runs_once_at_any_worker_count(workers):
    for _ in range(20):
        assert np.array_equal(blended(workers=workers), EXPECTED)


@pytest.mark.parametrize("target", runnable_targets())
def test_each_instruction_set(target):
    assert np.array_equal(blended(cpu_target=target), EXPECTED)


def test_launches_from_several_threads():
    with ThreadPoolExecutor(4) as threads:
        for out in threads.map(lambda _: blended(workers=3), range(40)):
            assert np.array_equal(out, EXPECTED)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_workers_of_its_own():
    blended(workers=2)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert np.array_equal(child.apply_async(blended, kwds={"workers": 2}).get(60), EXPECTED)


def test_another_librarys_float_mode_changes_nothing_and_is_kept():
    with foreign_mode(FLUSH | TOWARDS_ZERO):
        out = blended(workers=5)
    assert np.array_equal(out, EXPECTED)

"""Random kernels give the reference's bytes and faults. `python tests/fuzz/run.py` runs many more."""

import shutil

import pytest
from fuzz.generate import generate
from fuzz.shrink import shrink
from fuzz.worker import Worker

BATCH = 25


@pytest.fixture(scope="module")
def worker():
    worker = Worker(timeout=120)
    yield worker
    worker.close()


def failures(worker, seeds, device, wide=False):
    found = {seed: worker.judge(generate(seed, wide).script(), [device]) for seed in seeds}
    return "\n".join(f"seed {seed}: {failure}" for seed, failure in found.items() if failure)


@pytest.mark.parametrize("first", range(0, 75, BATCH))
@pytest.mark.slow
def test_the_cpu_agrees_with_the_reference(worker, first):
    assert not failures(worker, range(first, first + BATCH), "cpu")


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_the_gpu_agrees_with_the_reference(worker, cuda, first):
    assert not failures(worker, range(first, first + BATCH), cuda)
    assert not failures(worker, [first], cuda, wide=True)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
@pytest.mark.slow
def test_ptx_assembles(worker):
    assert not failures(worker, range(200, 220), "ptx")
    assert not failures(worker, [0, 12], "ptx", wide=True)


@pytest.mark.skipif(not shutil.which("spirv-val"), reason="spirv-tools is not installed")
@pytest.mark.slow
def test_spirv_is_valid(worker):
    assert not failures(worker, range(200, 210), "spirv")
    assert not failures(worker, [0], "spirv", wide=True)


@pytest.mark.slow
def test_vulkan_agrees_with_the_reference(worker, vulkan):
    assert not failures(worker, range(10), vulkan)


def test_kernels_that_nvidias_vulkan_driver_got_wrong(worker, vulkan):
    assert not failures(worker, [1515, 2559, 4224], vulkan)


def test_a_wrong_byte_is_noticed(worker):
    flip = "    if device == 'cpu':\n        named['r0'].base.view('u1')[-1] ^= 1\n    return fault, {"
    script = generate(1).script().replace("    return fault, {", flip)
    assert worker.judge(script, ["cpu"]).startswith("cpu gives other bytes\n1 of ")


def test_a_kernel_that_walks_a_row_gets_one_thread_for_each_row(worker):
    case = next(case for case in map(generate, range(1000)) if case.walk == "row")
    script = case.script().replace("    expected = None\n", "    return repr((threads, group_size))\n")
    assert worker.judge(script, ["cpu"]) == repr((case.threads[:-1], None))


def test_a_crash_and_a_hang_are_survived():
    worker = Worker(timeout=120)
    assert worker.judge("import os; os._exit(7)", ["cpu"]) == "crash\nexit code 7"
    assert worker.judge("1 / 0", ["cpu"]).startswith("ZeroDivisionError")
    worker.close()
    assert Worker(timeout=0.1).judge("while True: pass", ["cpu"]).startswith("hang")


def test_shrinking_keeps_only_what_fails():
    def fails(case):
        return "sb.group_scan" in case.kernel()[0]

    case = next(case for case in map(generate, range(1000)) if fails(case) and len(case.kernel()[0]) > 1500)
    smaller = shrink(case, fails)
    assert fails(smaller)
    assert len(smaller.kernel()[0]) < 400

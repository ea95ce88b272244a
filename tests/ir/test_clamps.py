"""A select between a float and the limit that it was tested against is no minimum: see -0 and NaN."""

import operator
import re
import shutil
import subprocess

import numpy as np
import pytest
from backends.test_code import launch_of

import samebits as sb
from samebits.backends.cpu import jobs

LIMITS = (0.0, -0.0, 1.0, -2.5)
TESTS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}


@sb.kernel(bounds="unchecked")
def clamp(x, whole, out):
    i = sb.global_id()
    for row, limit in enumerate((*tuple(x.dtype(each) for each in LIMITS), x.dtype(whole[i]))):
        for column in sb.unroll(range(8)):
            a = x[row, column, i]  # a value of its own each time, so that no test is shared
            holds = (a < limit, a <= limit, a > limit, a >= limit)[column // 2]
            out[row, column, i] = (a if holds else limit) if column % 2 else (limit if holds else a)


def arguments(dtype):
    values = np.array([0, 1, 2.5, np.inf], dtype)
    nans = np.array([np.nan, np.inf], dtype)
    nans.view(f"u{nans.itemsize}")[1] += 5
    values = np.r_[values, np.nextafter(values, -np.inf), np.nextafter(values, np.inf), nans]
    x = np.tile(np.r_[values, -values], (len(LIMITS) + 1, 8, 1))
    return x, np.zeros(x.shape[-1], np.int32), np.empty_like(x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_clamp_moves_the_bits_that_it_selects(device, dtype):
    x, whole, out = arguments(dtype)
    clamp.launch(x, whole, out, threads=len(whole), device=device)
    a, expected = x[0, 0], []
    for limit in map(dtype, (*LIMITS, 0)):
        for test in TESTS.values():
            expected += np.where(test(a, limit), limit, a), np.where(test(a, limit), a, limit)
    assert out.tobytes() == np.array(expected).tobytes()


def ptx_of(dtype):
    return clamp.source(*arguments(dtype), threads=9, form="ptx")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_llvm_makes_no_minimum_of_a_limit_that_may_be_zero(dtype):
    limits = re.findall(r"\b(?:min|max)\.f\d\d\s.*, (\S+);", ptx_of(dtype))
    assert all(re.fullmatch("0[fd](3F|C0).*", limit) for limit in limits)
    listing = jobs.source(*launch_of(clamp, *arguments(dtype), threads=9), "asm", "aarch64")
    assert len(re.findall(r"\bf(min|max)nm\s+[sd]\d", listing)) <= 8


def test_a_limit_in_ptx_is_only_replaced_by_one_that_decides_the_same():
    a = arguments(np.float32)[0][0, 0]
    decisions = {test(a, np.float32(limit)).tobytes() for limit in LIMITS for test in TESTS.values()}
    found = re.findall(r"setp\.([lg][te])u?\.f32.*0f(\w{8});", ptx_of(np.float32))
    assert len(found) >= 20
    for name, digits in found:
        assert TESTS[name](a, np.uint32(int(digits, 16)).view(np.float32)).tobytes() in decisions


@pytest.mark.skipif(not shutil.which("nvdisasm"), reason="nvdisasm is not installed")
def test_ptxas_makes_no_minimum_that_gives_a_nan_of_its_own(tmp_path):
    (tmp_path / "k.ptx").write_text(ptx_of(np.float32))
    subprocess.run(["ptxas", "-arch=sm_90", "k.ptx", "-o", "k.cubin"], cwd=tmp_path, check=True)
    listing = subprocess.check_output(["nvdisasm", "-c", "k.cubin"], cwd=tmp_path, text=True)
    assert "FSETP" in listing
    assert "FMNMX.NAN" not in listing

"""Each float op followed by each use of its result, at NaNs, zeros, subnormals and the limits of casts.

A compiler below may merge two steps into one instruction, which treats one of those differently.
"""

import numpy as np
import pytest

import samebits as sb


@sb.func
def results(a, b):
    signs = a, -a, abs(a), -abs(a), np.copysign(a, b), a * a, a if b > 0 else -a, -a if a < 0 else a
    plain = a + b, a - b, -(a - b), 0 - a, a + 0, a * 1, a * -1, a * 2, a * b, a / b, a / 4, 1 / a, np.sqrt(a)
    picked = (
        min(a, b),
        max(a, -b),
        np.fmin(a, b),
        np.fmax(a, 0),
        a if a < b else b,
        a if a > 0 else a.dtype(0),
    )
    clamped = min(max(a, 0), 1), np.fmin(np.fmax(a, 0), 1), max(min(a + b, 1), 0)
    rounded = np.floor(a), np.ceil(a), np.trunc(a), np.rint(a), sb.fma(a, b, -a), sb.fma(a, b, a.dtype(0))
    recast = tuple(
        a.dtype(through(a)) for through in (sb.f32, sb.f16, sb.bf16, sb.i8, sb.u16, sb.i32, sb.u64)
    )
    return signs + plain + picked + clamped + rounded + recast


@sb.func
def uses(v, b):
    moved = v, -v, abs(v), np.copysign(b, v), v + b, v * b, min(v, b), np.fmax(v, b), max(v, 0), v * 0.5
    floats = tuple(sb.bitcast(each, sb.i32 if each.dtype == sb.f32 else sb.i64) for each in moved)
    recast = sb.bitcast(sb.f32(v), sb.i32), sb.bitcast(sb.f64(v), sb.i64), sb.bitcast(sb.f16(v), sb.i16)
    whole = sb.i8(v), sb.u8(v), sb.i16(v), sb.i32(v), sb.u32(v), sb.i64(v), sb.u64(v)
    tests = v < 0, v >= 0, v != b, not v < b, np.isnan(v), np.isinf(v), floats[0] < 0, sb.u8(floats[0])
    foregone = v > -1, v >= -np.inf, v < 1, v <= np.inf, v != -1, not v < -1, not v > 1  # but for a NaN
    return floats + recast + whole + tests + foregone


RESULTS, USES = 43, 35


@sb.kernel(bounds="unchecked")
def chain(first, second, out, use: sb.Const):
    i = sb.global_id()
    for number, v in enumerate(results(first[i], second[i])):
        out[number, i] = sb.i64(uses(v, second[i])[use])


def edges(dtype):
    info, bits = np.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    small = [0, info.smallest_subnormal, info.tiny, 1e-40, 0.3, 0.5, 1, 2.5]
    large = [127.5, 256, 32768, 65520, 2**31, 2**32, 2**63, 2**64, info.max, np.inf, np.nan]
    values = np.array([*small, *large, np.inf], dtype)
    values.view(bits)[-1] += 5  # a signalling NaN
    return [each.ravel() for each in np.meshgrid(*[np.r_[values, -values]] * 2)]


def outcome(dtype, use, device):
    first, second = edges(dtype)
    out = np.zeros((RESULTS, len(first)), np.int64)
    chain.launch(first, second, out, use, threads=len(first), device=device)
    return out


def differing_results(dtype, use, device):
    is_wrong = outcome(dtype, use, device) != outcome(dtype, use, "reference")
    return np.flatnonzero(is_wrong.any(axis=1)).tolist()


@pytest.mark.parametrize("use", range(USES))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_chains_on_the_gpu(gpu, dtype, use):
    assert not differing_results(dtype, use, gpu)


@pytest.mark.parametrize(("dtype", "use"), [(np.float32, 1), (np.float64, 7)])
def test_some_float_chains_on_the_cpu(dtype, use):
    assert not differing_results(dtype, use, "cpu")


def test_ptxas_is_shown_no_abs_of_a_single():
    first, second = edges(np.float32)
    ptx = chain.source(first, second, np.zeros((RESULTS, 1), np.int64), USES - 1, threads=1, form="ptx")
    assert "0x7FFFFFFF" in ptx
    assert "abs.f32" not in ptx

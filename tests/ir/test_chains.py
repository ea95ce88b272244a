"""Each integer op followed by each use of its result, at the edges of every type.

A compiler below may assume that a step does not wrap, which only shows in the next step.
"""

import re

import numpy as np
import pytest

import samebits as sb

TYPES = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


@sb.func
def results(a, b):
    zero, ones = a.dtype(0), ~a.dtype(0)
    plain = -a, abs(a), ~a, a + b, a - b, zero - a, ones - a, a * b, a * ones, a * 3, abs(a - b), -abs(a)
    divided = a // ones, a // b, a % b, a // 7, a % 7, a << 3, a << b, a >> b, min(a, -a), max(a, -b)
    special = sb.sub_sat(zero, a), sb.sub_sat(a, b), sb.add_sat(a, b), sb.mulhi(a, b), sb.rotl(a, b)
    return plain + divided + special + (sb.reverse_bits(a), a.dtype(sb.f32(a) * 1.5), a.dtype(sb.i64(a) * 5))


@sb.func
def uses(v, b):
    whole = v < 1, v < b, sb.i32(v), v, v >> 3, max(v, 3), v // 5, sb.i32(v) * 5, abs(v), -v, v == b
    recast = (
        sb.u32(v),
        sb.i16(v) < sb.i16(b),
        sb.i32(v) < sb.i32(b),
        sb.u32(v) % 1000,
        sb.i64(v) < sb.i64(b) - 1,
    )
    singles = tuple(sb.bitcast(sb.f32(each), sb.i32) for each in (v, sb.u32(v), sb.i32(v), sb.u16(v)))
    return whole + recast + singles + (sb.bitcast(sb.f64(v), sb.i64), sb.clz(v))


USES = 22


@sb.kernel(bounds="unchecked")
def chain(first, second, out, use: sb.Const):
    i = sb.global_id()
    for number, v in enumerate(results(first[i], second[i])):
        out[number, i] = sb.i64(uses(v, second[i])[use])


def edges(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([low, low + 1, low // 2, high, high - 1, high // 2 + 1, 0, 1, 2, 7], dtype)
    return [each.ravel() for each in np.meshgrid(*[np.r_[values, ~values[6:]]] * 2)]


def outcome(dtype, use, device):
    first, second = edges(dtype)
    out = np.zeros((30, len(first)), np.int64)
    chain.launch(first, second, out, use, threads=len(first), device=device)
    return out


@pytest.mark.parametrize("dtype", TYPES)
def test_chains_on_the_gpu(gpu, dtype):
    for use in range(USES):
        assert np.array_equal(outcome(dtype, use, gpu), outcome(dtype, use, "reference")), use


def test_the_lowest_i16_is_its_own_negation(device):
    first, _ = edges(np.int16)
    assert np.array_equal(outcome(np.int16, 2, device)[:2], [-first, abs(first)])


@pytest.mark.parametrize("dtype", [np.int16, np.uint32, np.int64])
def test_ptx_has_nothing_that_ptxas_takes_to_be_positive(dtype):
    first, second = edges(dtype)
    ptx = chain.source(first, second, np.zeros((30, 9), np.int64), 2, threads=9, form="ptx")
    assert "max.s" in ptx
    assert not re.search(r"(neg|sub)\.s16|abs\.s", ptx)


@sb.kernel
def top_bits(x, out):
    i = sb.global_id()
    out[i] = out.dtype(x[i]) & ~(~out.dtype(0) >> 1) | 1


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_narrow_conversion_keeps_its_top_bit(device, source, dtype):
    x = np.array([-1e9, -1, -0.0, 0, 127, 128, 255, 256, 32767, 32768, 65535, 65536, 1e9], source)
    out, high = np.zeros(len(x), dtype), np.iinfo(dtype).max
    top_bits.launch(x, out, threads=len(x), device=device)
    assert np.array_equal(out, x.clip(0, high).astype(dtype) & high // 2 + 1 | 1)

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


@sb.kernel(bounds="unchecked")
def chain(first, second, out, use: sb.Const):
    i = sb.global_id()
    b = second[i]
    for number, v in enumerate(results(first[i], b)):
        signed = v < 1, v < b, sb.i32(v), v, v >> 3, max(v, 3), v // 5, sb.i32(v) * 5
        out[number, i] = sb.i64((*signed, abs(v), -v, sb.bitcast(sb.f32(v), sb.i32), v == b)[use])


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
def test_chains_on_the_gpu(cuda, dtype):
    for use in range(12):
        assert np.array_equal(outcome(dtype, use, cuda), outcome(dtype, use, "reference")), use


def test_the_lowest_i16_is_its_own_negation(device):
    first, _ = edges(np.int16)
    assert np.array_equal(outcome(np.int16, 2, device)[:2], [-first, abs(first)])


def test_ptx_has_no_negation_of_16_bits():
    first, second = edges(np.int16)
    ptx = chain.source(first, second, np.zeros((30, 9), np.int64), 2, threads=9, form="ptx")
    assert "abs.s32" in ptx
    assert not re.search(r"(neg|abs|sub)\.s16", ptx)

"""Whole kernels, which between them use each part of the language. Their results are frozen."""

import contextlib
import math

import numpy as np

import samebits as sb
from samebits.ir.samples import random_bits, random_values
from samebits.ir.types import F32, F64, I64
from samebits.testing.conform.sections import Case


def trials():
    for run in (tree_sums, products, diffusion, orbits, collectives, counts, forces, halves, indices, faults):
        yield Case(run.__name__, run)


def _uniform(shape, seed, dtype=np.float32):
    """Multiples of 2**-23 in [-1, 1), which both float types hold exactly."""
    return ((random_bits(math.prod(shape), seed) >> 40) * 2.0**-23 - 1).astype(dtype).reshape(shape)


@sb.kernel
def _tree_sum(x, out):
    tile = sb.shared(sb.group_size(), x.dtype)
    t = sb.local_id()
    if sb.global_id() < len(x):
        tile[t] = x[sb.global_id()]
    step = sb.group_size() // 2
    while step > 0:
        sb.barrier()
        if t < step:
            tile[t] += tile[t + step]
        step //= 2
    if t == 0:
        out[sb.group_id()] = tile[0]


def tree_sums():
    x, out = _uniform((100_003,), 1), np.zeros(391, np.float32)
    _tree_sum.launch(x, out, groups=len(out), group_size=256)
    return out


@sb.kernel(bounds="zero")
def _tiled_product(a, b, out):
    left, right = sb.shared((8, 8), sb.f32), sb.shared((8, 8), sb.f32)
    i, j = sb.global_id()
    row, column = sb.local_id()
    fused = plain = sb.f32(0)
    for start in range(0, a.shape[1], 8):
        left[row, column] = a[i, start + column]
        right[row, column] = b[start + row, j]
        sb.barrier()
        for k in range(8):
            fused = sb.fma(left[row, k], right[k, column], fused)
            plain += left[row, k] * right[k, column]
        sb.barrier()
    out[0, i, j], out[1, i, j] = fused, plain


def products():
    a, b, out = _uniform((37, 53), 2), _uniform((29, 53), 3).T, np.zeros((2, 37, 29), np.float32)
    _tiled_product.launch(a, b, out, groups=sb.cdiv((37, 29), 8), group_size=(8, 8))
    return out


@sb.kernel(bounds="zero")
def _diffuse(u, v, rate):
    i, j = sb.global_id()
    n = u.shape[1]
    around = u[i - 1, j] + u[i + 1, j] + u[i, (j - 1) % n] + u[i, (j + 1) % n]
    v[i, j] = u[i, j] + rate * (around - 4 * u[i, j])


def diffusion():
    """A million threads take a GPU's widest path. The top rows are subnormal."""
    u = _uniform((1021, 1031), 4)
    u[:100] = (u[:100].view(np.uint32) & 0x807FFFFF).view(np.float32)
    v = np.zeros_like(u)
    for _ in range(3):
        _diffuse.launch(u, v, 0.2, threads=u.shape)
        u, v = v, u
    return u


@sb.func
def _escape(x, y):
    a = b = 0.0
    for turn in range(200):
        if a * a + b * b > 4:
            return turn, math.sqrt(a * a + b * b)
        a, b = a * a - b * b + x, 2 * a * b + y
    return -1, a / b


@sb.kernel
def _orbit(turns, sizes):
    i, j = sb.global_id()
    turns[i, j], sizes[i, j] = _escape(j / 41 - 2, i / 29 - 1)


def orbits():
    turns, sizes = np.zeros((59, 103), np.int16), np.zeros((59, 103), order="F")
    _orbit.launch(turns, sizes, threads=turns.shape)
    return turns, sizes


@sb.kernel
def _collect(x, floats, words):
    i = sb.global_id()
    v = x[i]
    if v > 0.7:
        return
    floats[i, 0] = sb.group_reduce(v)
    floats[i, 1] = sb.group_scan(v, exclusive=True)
    floats[i, 2] = sb.subgroup_scan(v + 1, "prod")
    floats[i, 3] = sb.subgroup_reduce(v, "max")
    floats[i, 4] = sb.subgroup_shuffle(v, (sb.lane_id() * 7 + 3) % 32)
    words[i] = sb.subgroup_ballot(v < 0) ^ sb.group_scan(sb.bitcast(v, sb.u32), "xor")


def collectives():
    x, floats, words = _uniform((1003,), 5), np.zeros((1003, 5), np.float32), np.zeros(1003, np.uint32)
    _collect.launch(x, floats, words, threads=len(x), group_size=100)
    return floats, words


@sb.kernel
def _count(keys, x, bins, mixed, extremes):
    own = sb.shared(64, sb.i32)
    i = sb.global_id()
    slot = keys[i] % 64
    sb.atomic_add(own, slot, 1)
    sb.atomic_xor(mixed, slot % 5, keys[i])
    sb.atomic_min(extremes, (0, slot), x[i])
    sb.atomic_max(extremes, (1, slot), x[i])
    sb.barrier()
    if sb.local_id() < 64:
        sb.atomic_add(bins, sb.local_id(), own[sb.local_id()])


def counts():
    keys, x = random_values(I64, 65536, 6), _uniform((65536,), 7)
    x[:64] = random_values(F32, 64, 8)
    results = np.zeros(64, np.int64), np.zeros(5, np.int64), np.zeros((2, 64), np.float32)
    _count.launch(keys, x, *results, threads=len(keys), group_size=128)
    return results


@sb.kernel
def _attract(position, force):
    i = sb.global_id()
    total = sb.local(3, position.dtype)
    x, y, z = position[i]
    for j in range(len(position)):
        if j == i:
            continue
        gap = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
        pull = math.sqrt(gap[0] ** 2 + gap[1] ** 2 + gap[2] ** 2) ** -3
        for axis in sb.unroll(range(3)):
            total[(axis + i) % 3] += pull * gap[axis]
    for axis in range(3):
        force[i, axis] = total[(axis + i) % 3]


def forces():
    position, force = _uniform((2 * 131, 3), 9, np.float64)[::-2], np.zeros((131, 3))
    _attract.launch(position, force, threads=len(position))
    return force


@sb.kernel
def _narrow(x, half, brain, moved, whole):
    i = sb.global_id()
    half[i], brain[i] = x[i], sb.f16(x[i]) * 3
    moved[i] = -x[i] if i % 2 else abs(x[i])
    whole[i] = sb.i8(x[i]) + round(x[i] % 7.5)


def halves():
    x = random_values(F64, 20_000, 10)
    x[::97] = (x[::97].view(np.uint64) | F64.infinity_bits).view(np.float64)
    results = [np.zeros(len(x), dtype) for dtype in (sb.f16, sb.bf16, sb.f64, sb.i64)]
    _narrow.launch(x, *results, threads=len(x))
    return results


@sb.kernel
def _mix(out, base, divisor):
    i, j, k = sb.global_id()
    near = base + k - 40
    out[i, j, k] = near // divisor + (near % -7) * sb.i32(near) + (sb.mulhi(near, near << 20) >> j - i)


def indices():
    bases, out = (0, 2**30, 2**31, 2**63 - 20), np.zeros((4, 3, 5, 77), np.int64)
    for base, part in zip(bases, out, strict=True):
        _mix.launch(part, base, -48, threads=part.shape)
    return out


@sb.kernel
def _stray(x, out):
    i = sb.global_id()
    out[i + 1] = x[i - 2] + x[-1]


def faults():
    """A load out of bounds gives zero, a store is dropped, and the launch raises."""
    out = np.zeros(300, np.float32)
    with contextlib.suppress(sb.BoundsError):
        _stray.launch(_uniform((290,), 11), out, threads=300)
        return None
    return out

"""Sorting and selection on the CPU."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload


def keys(shape, dtype):
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape, dtype)
    return random.integers(0, np.iinfo(dtype).max, shape, dtype)


def sort(shape, dtype):
    x = keys(shape, dtype)
    yield Contender(OURS, lambda: sb.ops.sort(x))
    yield Contender("NumPy", lambda: np.sort(x))


workload("sort", "cpu", "`sort`, 2^22 u32", 1)(partial(sort, 1 << 22, np.uint32))
workload("sort-f32", "cpu", "`sort`, 2^22 f32", None)(partial(sort, 1 << 22, np.float32))
workload("sort-f64", "cpu", "`sort`, 2^22 f64", None)(partial(sort, 1 << 22, np.float64))
workload("sort-rows", "cpu", "`sort`, 2^16 rows of 64 f32", None)(partial(sort, (1 << 16, 64), np.float32))


@workload("argsort", "cpu", "`argsort`, 2^22 f32", None)
def argsort():
    x = keys(1 << 22, np.float32)
    yield Contender(OURS, lambda: sb.ops.argsort(x))
    yield Contender("NumPy", lambda: np.argsort(x), mismatches=0.2)  # its fastest kind is not stable


@workload("top-k", "cpu", "`top_k`, 100 of 2^22 f32", None)
def top_k():
    x = keys(1 << 22, np.float32)
    yield Contender(OURS, lambda: sb.ops.top_k(x, 100)[0])
    yield Contender("NumPy", lambda: np.sort(np.partition(x, -100)[-100:])[::-1])


@workload("compress", "cpu", "`compress`, half of 2^22 f32", None)
def compress():
    x = keys(1 << 22, np.float32)
    mask = x > 0
    yield Contender(OURS, lambda: sb.ops.compress(mask, x))
    yield Contender("NumPy", lambda: np.compress(mask, x))

"""The sparse product and the gamma functions. Their results are frozen."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np

import samebits as sb
from samebits.ir.samples import operand_samples, random_bits
from samebits.ir.types import C64, C128, F32, F64
from samebits.testing.conform.language.complexes import moderate
from samebits.testing.conform.language.numerics import apply_each
from samebits.testing.conform.sections import Case


def trials():
    for type_ in (F32, F64):
        yield Case(f"{type_} lgamma", partial(of_samples, math.lgamma, type_))
        yield Case(f"{type_} gamma", partial(of_samples, math.gamma, type_))
    yield Case("sparse products", sparse_products)


def of_samples(function, type_):
    ordinary = moderate(C64, 2000, 0).real.astype(type_.dtype) * 8
    x = np.concatenate([operand_samples(type_, random=2000)[0], ordinary])[None]
    apply_each.launch((function,), (x,), out := np.zeros_like(x), threads=x.size)
    return out


def sparse_products():
    starts = np.cumsum([0, *range(20), 70, 300])
    columns = (random_bits(starts[-1], 1) % 50).astype(np.int32)
    data, x = moderate(C128, starts[-1], 2).real, moderate(C128, 50, 3)
    matrix = SimpleNamespace(data=data, indices=columns, indptr=starts, shape=(22, 50))
    return sb.ops.spmv(matrix, x.real), sb.ops.spmv(matrix, x)

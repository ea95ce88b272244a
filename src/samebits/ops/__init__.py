"""Parallel primitives, with the same bits on every device. All are written in the kernel language."""

from samebits.ops.bins import bincount, histogram, scatter_add
from samebits.ops.exact import fsum
from samebits.ops.reductions import all, any, argmax, argmin, count_nonzero, dot, max, min, prod, sum
from samebits.ops.scans import cumsum, scan
from samebits.ops.segments import segment_reduce, spmv

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "bincount",
    "count_nonzero",
    "cumsum",
    "dot",
    "fsum",
    "histogram",
    "max",
    "min",
    "prod",
    "scan",
    "scatter_add",
    "segment_reduce",
    "spmv",
    "sum",
]

"""Parallel primitives, with the same bits on every device. All are written in the kernel language."""

from samebits.ops.binning.bins import bincount, histogram, scatter_add
from samebits.ops.compaction.api import compress, nonzero, unique
from samebits.ops.compaction.bitsets import bitset_count, pack_bits, unpack_bits
from samebits.ops.fold.exact import fsum
from samebits.ops.fold.reductions import all, any, argmax, argmin, count_nonzero, dot, max, min, prod, sum
from samebits.ops.fold.scans import cumsum, scan
from samebits.ops.fold.segments import segment_reduce, spmv
from samebits.ops.products.matrix_product import matmul
from samebits.ops.sorting.api import argsort, searchsorted, sort, top_k

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "bincount",
    "bitset_count",
    "compress",
    "count_nonzero",
    "cumsum",
    "dot",
    "fsum",
    "histogram",
    "matmul",
    "max",
    "min",
    "nonzero",
    "pack_bits",
    "prod",
    "scan",
    "scatter_add",
    "searchsorted",
    "segment_reduce",
    "sort",
    "spmv",
    "sum",
    "top_k",
    "unique",
    "unpack_bits",
]


def __dir__() -> list[str]:
    return __all__

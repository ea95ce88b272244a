"""Parallel primitives, with the same bits on every device. All are written in the kernel language.

Each family is imported when it is first used, since few programs need all of their kernels.
"""

from typing import TYPE_CHECKING

from samebits.locking import imported as _imported

_NAMES = {
    "binning.bins": "bincount histogram scatter_add",
    "compaction.api": "compress nonzero unique",
    "compaction.bitsets": "bitset_count pack_bits unpack_bits",
    "fold.exact": "fsum",
    "fold.reductions": "all any argmax argmin count_nonzero dot max min prod sum",
    "fold.scans": "cumsum scan",
    "fold.segments": "segment_reduce",
    "fold.sparse": "spmv",
    "neighbors.grid": "neighbor_grid",
    "products.matrix_product": "matmul",
    "sorting.api": "argsort searchsorted sort top_k",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if TYPE_CHECKING:
    from samebits.ops.binning.bins import bincount, histogram, scatter_add
    from samebits.ops.compaction.api import compress, nonzero, unique
    from samebits.ops.compaction.bitsets import bitset_count, pack_bits, unpack_bits
    from samebits.ops.fold.exact import fsum
    from samebits.ops.fold.reductions import all, any, argmax, argmin, count_nonzero, dot, max, min, prod, sum
    from samebits.ops.fold.scans import cumsum, scan
    from samebits.ops.fold.segments import segment_reduce
    from samebits.ops.fold.sparse import spmv
    from samebits.ops.neighbors.grid import neighbor_grid
    from samebits.ops.products.matrix_product import matmul
    from samebits.ops.sorting.api import argsort, searchsorted, sort, top_k
else:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(_imported(f"{__name__}.{_MODULES[name]}"), name))

    del TYPE_CHECKING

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
    "neighbor_grid",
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

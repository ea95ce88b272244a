"""The sparse product, which is a sum over segments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.frontend.builtins.language import cdiv
from samebits.ops.calls import Call
from samebits.ops.fold import folding
from samebits.ops.fold.kernels import sparse as kernels
from samebits.ops.fold.kernels.folds import Fold, fold_of
from samebits.ops.fold.kernels.tiles import Tiling, tiling_of
from samebits.ops.fold.reductions import product_dtype
from samebits.ops.fold.segments import batch_of, fold_segments
from samebits.ops.options import OptionChecks
from samebits.ops.replay import replayed
from samebits.runtime.devices import DeviceLike
from samebits.runtime.views import View

_ALONE = tiling_of(1, 1, 1)
_STRIP_BYTES = 64
# By the rows' greatest mean length: how many of a GPU's lanes share one, and each one's terms in a turn.
# With None, terms go through shared memory, which is as fast there, and faster if the lengths are uneven.
_TEAMS = {7: (1, 8), 20: None, 48: (4, 8), 128: (8, 4), math.inf: (16, 4)}


def spmv(csr: Any, x: Any, out: Any = None, *, order: str = "tree", device: DeviceLike = None) -> Any:
    """`csr @ x`: each row sums its rounded products, in the order of its stored entries.

    `csr` is a SciPy CSR matrix, or any object with its `data`, `indices`, `indptr` and `shape`. `x` is a
    vector or a matrix.

    >>> from types import SimpleNamespace
    >>> data, indices, indptr = np.array([1.0, 2.0, 3.0]), np.array([0, 1, 1]), np.array([0, 2, 3])
    >>> csr = SimpleNamespace(data=data, indices=indices, indptr=indptr, shape=(2, 2))  # [[1, 2], [0, 3]]
    >>> print(sb.ops.spmv(csr, np.array([10.0, 1.0])))
    [12.  3.]
    """
    return _spmv(*parts_of_csr(csr), csr.shape, x, out, order, device)


def parts_of_csr(csr: Any) -> tuple[Any, Any, Any]:
    data, indices, indptr = (getattr(csr, name, None) for name in ("data", "indices", "indptr"))
    is_csr = getattr(csr, "format", "csr") == "csr" and len(getattr(csr, "shape", ())) == 2
    if not is_csr or data is None or indices is None or indptr is None:
        why = f"`csr` is a `{type(csr).__name__}`, not a CSR matrix"
        raise OptionChecks("spmv").error(why, "convert it with `.tocsr()` or scipy.sparse.csr_array")
    return data, indices, indptr


@replayed
def _spmv(
    data: Any,
    indices: Any,
    indptr: Any,
    shape: Any,
    x: Any,
    out: Any,
    order: str,
    device: DeviceLike,
) -> Any:
    call = Call("spmv", device, out, x=x, data=data, indices=indices, indptr=indptr)
    x, data, indices, indptr = call.inputs
    rows, columns = shape
    if x.shape[:1] != (columns,) or x.ndim > 2:
        why = f"the matrix has shape {(rows, columns)}, but `x` has shape {x.shape}"
        raise call.error(why, f"pass a vector of {columns} elements, or a matrix of as many rows")
    call.require_indices("indices", indices)
    call.require_indices("indptr", indptr)
    if data.shape != indices.shape or len(indptr) != rows + 1 or (len(data) and not columns):
        raise call.error("the matrix's arrays do not fit its shape", "call `.check_format()` on the matrix")
    indices = indices if len(indices) else call.scratch(0, np.int32)  # an empty list is f64
    dtype = product_dtype(call, data.dtype, x.dtype)
    result = call.result((rows, *x.shape[1:]), dtype)
    fold, lines = folding.checked_fold(call, "sum", dtype, order), x.shape[1:]
    data, indices = (np.broadcast_to(each, (*lines, len(each)), subok=True) for each in (data, indices))
    if result.size:
        multiply = _multiply_on_cpu if call.execution is SIMD_WORKERS else _multiply_on_gpu
        multiply(call, fold, (data, indices, x.T), indptr, result.T)
    return call.finish(result)


def _multiply_on_cpu(call: Call, fold: Fold, operands: tuple[View, ...], indptr: View, target: View) -> None:
    fold = fold_of(fold.op, fold.dtype, kernels.checked_product_in(fold.dtype), fold.serial)
    (data, _, x), rows, vectors = operands, target.shape[-1], math.prod(target.shape[:-1])
    fitting = min(vectors, _STRIP_BYTES // target.itemsize) if x.strides[0] == x.itemsize else 1
    lanes, batch = 1 << min(fitting, 16).bit_length() - 1, batch_of(call, rows, data.shape[-1])
    groups = cdiv(rows, batch) * cdiv(vectors, lanes)
    call.launch(
        kernels.multiply_rows_in_turn,
        fold,
        _ALONE,
        operands,
        indptr,
        target,
        batch,
        groups=groups,
        group_size=lanes,
    )


def _multiply_on_gpu(call: Call, fold: Fold, operands: tuple[View, ...], indptr: View, target: View) -> None:
    read = kernels.sparse_product_in(fold.dtype)
    fold = fold_of(fold.op, fold.dtype, read, fold.serial, kernels.check_columns)
    team = _team_for(target.shape[-1], operands[0].shape[-1]) if fold.by_tree else None
    fold_segments(call, fold, operands, indptr, target, team)


def _team_for(rows: int, entries: int) -> Tiling | None:
    team = next(team for most, team in _TEAMS.items() if entries <= most * rows)
    return team and tiling_of(*team, 1)

"""SciPy's sparse matrices, as their traced arrays. Every product is that of `sb.ops.spmv`."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

import samebits.ops as ops
from samebits.tracing.core import extents, registry
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.tracer import Operand, lift
from samebits.tracing.rules.checks import require
from samebits.tracing.rules.creation import arange

# The index arrays of each format.
INDICES = {"csr": ("indices", "indptr"), "csc": ("indices", "indptr"), "coo": ("row", "col")}
_TRANSPOSED = {"csr": "csc", "csc": "csr"}


class SparseMatrix:
    """`*` is a matrix product unless it `is_array`, as in SciPy."""

    __slots__ = ("_index", "data", "format", "is_array", "shape")
    __array_ufunc__ = None
    ndim = 2

    def __init__(self, format: str, shape: tuple[int, ...], is_array: bool, data: Any, *index: Any) -> None:
        if len(shape) != 2:
            raise unsupported(f"a sparse array of shape {shape}", "reshape it to two axes")
        self.format, self.shape, self.is_array, self.data, self._index = format, shape, is_array, data, index

    def _holding(self, data: Any) -> SparseMatrix:
        return SparseMatrix(self.format, self.shape, self.is_array, data, *self._index)

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def indices(self) -> Any:
        return self._index[0]

    @property
    def indptr(self) -> Any:
        return self._index[1]

    @property
    def T(self) -> SparseMatrix:
        index = self._index[::-1] if self.format == "coo" else self._index
        format = _TRANSPOSED.get(self.format, self.format)
        return SparseMatrix(format, self.shape[::-1], self.is_array, self.data, *index)

    def _by_rows(self) -> SparseMatrix:
        """Each row keeps its entries in their stored order, duplicates too."""
        if self.format == "csr":
            return self
        (rows, others), height = self._index, self.shape[0]
        order = np.argsort(rows, stable=True)
        columns = others[order] if self.format == "coo" else np.searchsorted(others[1:], order, "right")
        fix = "call `.check_format()` on the matrix"
        require((rows >= 0) & (rows < height), "a row index is out of range", fix)
        starts = np.searchsorted(rows[order], arange(height + 1))
        return SparseMatrix(
            "csr", self.shape, self.is_array, self.data[order], columns.astype(others.dtype), starts
        )

    def __matmul__(self, other: Operand) -> Any:
        if isinstance(other, SparseMatrix):
            self._refuse()
        x = lift(other)
        if x.ndim not in (1, 2) or extents.differ(x.shape[:1], self.shape[1:]):
            raise ValueError(f"the shapes {self.shape} and {x.shape} do not fit a sparse product")
        return registry.call(ops.spmv, self._by_rows(), x)

    def __rmatmul__(self, other: Operand) -> Any:
        return (self.T @ lift(other).T).T

    def dot(self, other: Operand) -> Any:
        return self @ other if np.ndim(other) else self * other

    def __mul__(self, other: Operand) -> Any:
        if not np.ndim(other):
            return self._holding(self.data * other)
        return self._refuse() if self.is_array else self @ other

    def __rmul__(self, other: Operand) -> Any:
        return self * other if self.is_array or not np.ndim(other) else self.__rmatmul__(other)

    def __truediv__(self, other: Any) -> Any:
        """SciPy multiplies by the reciprocal."""
        return self._refuse() if np.ndim(other) else self * (1.0 / other)

    def __neg__(self) -> SparseMatrix:
        return self._holding(-self.data)

    def conjugate(self) -> SparseMatrix:
        return self._holding(np.conjugate(self.data))

    conj = conjugate

    def _refuse(self, *_: Any) -> NoReturn:
        fix = "multiply each matrix by the dense array with `@`, or combine them outside the jitted function"
        raise unsupported("this operation of a sparse matrix on traced values", fix)

    __add__ = __radd__ = __sub__ = __rsub__ = __getitem__ = __eq__ = __ne__ = __bool__ = _refuse
    diagonal = toarray = tocsr = tocsc = tocoo = sum = _refuse

"""Products with SciPy's sparse matrices. Each is that of `sb.ops.spmv`, with the matrix in CSR form."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import samebits.ops as ops
from samebits.runtime.views import as_bits
from samebits.tracing.core import extents, registry
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.tracer import ARRAY, Operand, Tracer, lift
from samebits.tracing.python.models.calls import call
from samebits.tracing.python.models.natives import Proxy

# The arrays that say all about a matrix, by its format.
_STORED = {
    **dict.fromkeys(("csr", "csc", "bsr"), ("indices", "indptr")),
    "coo": ("row", "col"),
    "dia": ("offsets",),
}


class _Conversion(NamedTuple):
    given: list[Any]  # copies of the arrays that it was made from
    arrays: tuple[Any, Any, Any]


_conversions: dict[tuple[int, str, tuple[int, ...], bool], _Conversion] = {}


def rows_of(matrix: Any, is_transposed: bool) -> tuple[Any, Any, Any]:
    """On the host, and at every call: the `data`, `indices` and `indptr` of the CSR form.

    Comparing takes a fiftieth as long as converting, so the latest result lives as long as the data does.
    """
    if matrix.format not in _STORED:
        return _converted(matrix, is_transposed)
    given = [getattr(matrix, name) for name in ("data", *_STORED[matrix.format])]
    owner = given[0].base if isinstance(given[0].base, np.ndarray) else given[0]
    known = _conversions.get(key := (id(owner), matrix.format, matrix.shape, is_transposed))
    if known is None:
        weakref.finalize(owner, _conversions.pop, key, None)
    if known is None or not all(map(_has_the_same_bits, given, known.given)):
        known = _conversions[key] = _Conversion(
            [each.copy() for each in given], _converted(matrix, is_transposed)
        )
    return known.arrays


def _has_the_same_bits(one: Any, other: Any) -> bool:
    return one.dtype == other.dtype and np.array_equal(as_bits(one), as_bits(other))


def _converted(matrix: Any, is_transposed: bool) -> tuple[Any, Any, Any]:
    """A row keeps the stored order of CSC and COO, with duplicates. Other formats go by column."""
    matrix = matrix.T if is_transposed else matrix
    entries = matrix.tocoo() if matrix.format in ("csc", "coo") else matrix.tocsc().tocoo()
    order, height = np.argsort(entries.row, stable=True), matrix.shape[0]
    counts = np.bincount(entries.row, minlength=height)
    if len(counts) > height:
        raise ValueError("a row index of the sparse matrix is out of range")
    starts = np.append(0, np.cumsum(counts)).astype(np.int32 if len(order) < 1 << 31 else np.int64)
    return entries.data[order], entries.col[order], starts


def _dense(operand: Any) -> Any:
    if isinstance(operand, SparseMatrix) or hasattr(type(Proxy.unwrapped(operand)), "tocsr"):
        fix = "write `A @ (B @ x)`, or multiply them outside the jitted function"
        raise unsupported("a product of two sparse matrices", fix)
    return operand


class SparseMatrix:
    """A matrix that traced code has scaled or transposed, or is about to multiply by.

    `rows` gives the traced arrays of `rows_of`. `*` is a matrix product unless it `is_array`, as in SciPy.
    """

    __slots__ = ("_is_array", "_rows", "shape")
    __array_ufunc__ = None
    ndim = 2

    def __init__(self, shape: tuple[int, ...], is_array: bool, rows: Callable[[bool], Any]) -> None:
        if len(shape) != 2:
            raise unsupported(f"a sparse array of shape {shape}", "reshape it to two axes")
        self.shape, self._is_array, self._rows = shape, is_array, rows

    def _mapped(self, function: Callable[[Any], Any]) -> SparseMatrix:
        def rows(is_transposed: bool) -> Any:
            data, *index = self._rows(is_transposed)
            if data.storage.was_written:  # perhaps since SciPy would have copied it
                raise unsupported(
                    "scaling a sparse matrix whose `data` the function writes", "scale the product"
                )
            return function(data), *index

        return SparseMatrix(self.shape, self._is_array, rows)

    def _scaled(self, factor: Operand) -> SparseMatrix:
        factor = lift(factor).copy() if isinstance(factor, Tracer) and factor.kind is ARRAY else factor
        return self._mapped(lambda data: data * factor)

    @property
    def T(self) -> SparseMatrix:
        return SparseMatrix(self.shape[::-1], self._is_array, lambda turned: self._rows(not turned))

    @property
    def dtype(self) -> Any:
        return self._rows(False)[0].dtype

    def sum(self, axis: int | None = None, dtype: Any = None) -> Any:
        """A product with ones. The sum of all elements adds those of the rows."""
        if axis is not None and not self._is_array:
            raise unsupported(
                "a sum that gives an `np.matrix`", "write `A @ np.ones(n)`, or use a `csr_array`"
            )
        matrix = self if axis is None or normalize_axis_index(axis, 2) else self.T
        dtype = np.zeros(0, self.dtype).sum(dtype=dtype).dtype
        sums = matrix._mapped(lambda data: data.astype(dtype)) @ np.ones(matrix.shape[1], dtype)
        return sums.sum(dtype=dtype) if axis is None else sums

    def transpose(self) -> SparseMatrix:
        return self.T

    def __matmul__(self, other: Operand) -> Any:
        x = lift(_dense(other))
        if x.ndim > 2:
            raise unsupported("a sparse product with an array of over two axes", "reshape that to a matrix")
        if not x.ndim or extents.differ(x.shape[:1], self.shape[1:]):
            raise ValueError(f"the shapes {self.shape} and {x.shape} do not fit a sparse product")
        data, indices, indptr = self._rows(False)
        if np.result_type(data.dtype, x.dtype) == np.float16:  # SciPy has no loop for it
            x = x.astype(np.float32)
        return registry.call(
            ops.spmv, SimpleNamespace(data=data, indices=indices, indptr=indptr, shape=self.shape), x
        )

    def __rmatmul__(self, other: Operand) -> Any:
        return (self.T @ lift(_dense(other)).T).T

    def dot(self, other: Operand) -> Any:
        return self @ other if np.ndim(_dense(other)) else self._scaled(other)

    def __mul__(self, other: Operand) -> Any:
        return self._refuse() if self._is_array and np.ndim(_dense(other)) else self.dot(other)

    def __rmul__(self, other: Operand) -> Any:
        return self * other if self._is_array or not np.ndim(_dense(other)) else self.__rmatmul__(other)

    def __truediv__(self, other: Any) -> Any:
        """SciPy multiplies by the reciprocal, and a real matrix in f64."""
        if np.ndim(_dense(other)):
            self._refuse()
        wide = self._mapped(lambda data: data if data.type.is_complex else data.astype(float))
        return wide._scaled(call(operator.truediv, 1.0, other))

    def __neg__(self) -> SparseMatrix:
        return self._mapped(np.negative)

    def conjugate(self) -> SparseMatrix:
        return self._mapped(np.conjugate)

    conj = conjugate

    def _refuse(self, *_: Any) -> NoReturn:
        fix = "multiply each matrix by the dense array with `@`, or combine them outside the jitted function"
        raise unsupported("this operation of a sparse matrix on traced values", fix)

    __add__ = __radd__ = __sub__ = __rsub__ = __getitem__ = __eq__ = __ne__ = __bool__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

"""Products of matrices and vectors."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

import samebits.ops as ops
from samebits.backends.protocol import Device
from samebits.ir.types import Type
from samebits.runtime.array import Array
from samebits.tape.ir.primitive import AlongLastAxes, Form, Neutral, Primitive, Shape, without
from samebits.tape.ir.symbolic import is_static


class MatrixProduct(Primitive):
    """A `MatMul` that is large enough for tiles."""

    def results(self, *operands: Form) -> list[Form]:
        a, b = operands
        return [Form(a.type, (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.matmul(operands[0], operands[1], out=results[0], device=device)


class Dot(AlongLastAxes):
    """The sums of the rounded products of two arrays of one shape."""

    axes: Shape
    type: Type
    order: str

    def results(self, *operands: Form) -> list[Form]:
        return [Form(self.type, without(operands[0].shape, self.axes))]

    def neutrals(self, *operands: Form) -> list[Neutral] | None:
        return [-0.0, 0] if is_static(operands[0].shape[axis] for axis in self.axes[1:]) else None

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        ops.dot(operands[0], operands[1], results[0], axis=self.axes, order=self.order, device=device)


class SparseProduct(Primitive):
    """Operands: a CSR matrix's `data`, `indices` and `indptr`, and a vector or a matrix."""

    shape: Shape
    type: Type
    order: str

    def results(self, *operands: Form) -> list[Form]:
        return [Form(self.type, (self.shape[0], *operands[-1].shape[1:]))]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        data, indices, indptr, x = operands
        matrix = SimpleNamespace(data=data, indices=indices, indptr=indptr, shape=self.shape)
        ops.spmv(matrix, x, results[0], order=self.order, device=device)

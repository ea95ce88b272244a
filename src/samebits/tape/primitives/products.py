"""Products of matrices and vectors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from math import inf, prod
from types import SimpleNamespace
from typing import Any

import numpy as np

import samebits.ops as ops
from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS, Capabilities, Execution
from samebits.backends.protocol import Device
from samebits.ir.types import I8, I32, I64, Type
from samebits.ops.calls import Call, FusedArray
from samebits.runtime.array import Array
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import (
    AlongLastAxes,
    Derivatives,
    End,
    Ends,
    Form,
    Neutral,
    Primitive,
    Shape,
    without,
)
from samebits.tape.ir.symbolic import is_static
from samebits.tape.primitives.folds import segments_of, working_type

# In simple operations on one element, such as a link of a chain: storing an element and loading it again.
_TRIP = {SIMD_WORKERS: 28, SIMT_GROUPS: 64}
_TILE_SIDE = {SIMD_WORKERS: 192, SIMT_GROUPS: 128}  # An operand is read again for each so many outputs.
# To repay compiling a kernel, fusing must save so many bytes, weighted by their share of the time. The lesser
# figure is for an operand made from far smaller arrays, as windows are, and for a large product's result.
_LEAST_GAIN, _AMPLE_GAIN = 1 << 18, 1 << 21
_MOST_TRIPS = 20  # that a chain may take, if its result is to go to a writer
_LEAST_READER_WORK, _MOST_READER_WORK = 2, 16
_THIN, _LONG_CHAIN = 16, 1 << 13
_MOST_GROWTH = 1.25  # of the bytes that a reader loads again and again


class MatrixProduct(Primitive):
    """A `MatMul` that is large enough for tiles. Its operands may be of narrower types."""

    type: Type

    def results(self, *operands: Form) -> list[Form]:
        a, b = operands
        return [Form(self.type, (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))]

    def ends(self, capabilities: Capabilities, *operands: Form) -> Ends:
        (out,), length, execution = self.results(*operands), operands[0].shape[-1], capabilities.execution
        on_tensor_cores = goes_to_tensor_cores(capabilities, out, *operands)
        if on_tensor_cores or _leaves_units_idle(capabilities, out, length):
            return Ends()
        links = prod(out.shape) * length
        uses = [(each, links // prod(each.shape)) for each in operands]
        read = tuple(_reader(*each, execution) for each in uses)
        gains = [_gain(*each, execution) for each in (*uses, (out, length))]
        is_written = gains[-1] >= _LEAST_GAIN and max(gains) >= _AMPLE_GAIN
        is_written &= length <= _MOST_TRIPS * _TRIP[execution]
        return Ends(read, End(out.type, inf, True, True) if is_written else None, is_tiled=True)

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        self.lower_fused(operands, results, device)

    def lower_fused(
        self, operands: Sequence[Array | FusedArray], results: Sequence[Array | FusedArray], device: Device
    ) -> None:
        from samebits.ops.products.matrix_product import write_product  # on first use, as `sb.ops` does

        write_product(Call("matmul", device), *_views(*operands, *results))


class GramMatrix(Primitive):
    """`a @ a.mT`. It is symmetric to the bit, since the factors of an `fma` commute, so half is copied."""

    type: Type

    def results(self, *operands: Form) -> list[Form]:
        ((_, shape),) = operands
        return [Form(self.type, (*shape[:-1], shape[-2]))]

    def ends(self, capabilities: Capabilities, *operands: Form) -> Ends:
        (a,), (out,) = operands, self.results(*operands)
        if goes_to_tensor_cores(capabilities, out, a) or _leaves_units_idle(capabilities, out, a.shape[-1]):
            return Ends()
        return Ends((_reader(a, a.shape[-2], capabilities.execution),), is_tiled=True)

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        self.lower_fused(operands, results, device)

    def lower_fused(
        self, operands: Sequence[Array | FusedArray], results: Sequence[Array | FusedArray], device: Device
    ) -> None:
        from samebits.ops.products.matrix_product import write_gram_matrix

        write_gram_matrix(Call("matmul", device), *_views(*operands, *results))


def goes_to_tensor_cores(capabilities: Capabilities, result: Form, *operands: Form) -> bool:
    """They load their own operands, of one type. Unless the result is thin, they gain more than fusing."""
    are_bytes = result.type is I32 and all(each.type is I8 for each in operands)
    return (I8 if are_bytes else result.type) in capabilities.tile_types and min(result.shape[-2:]) > _THIN


def _leaves_units_idle(capabilities: Capabilities, result: Form, length: int) -> bool:
    """k is never split, so with few and long chains some multiprocessors would do all of a reader's work."""
    are_few = prod(result.shape) < _THIN * capabilities.compute_units
    return capabilities.execution is SIMT_GROUPS and are_few and length >= _LONG_CHAIN


def _views(*arrays: Array | FusedArray) -> list[Any]:
    return [each._view if isinstance(each, Array) else each for each in arrays]


def _gain(form: Form, links: int, execution: Execution) -> float:
    """Of keeping an array out of memory, if each element is in so many links."""
    trip = _TRIP[execution]
    return prod(form.shape) * form.type.size * trip / (trip + links)


def _reader(form: Form, links: int, execution: Execution) -> End | None:
    if (gain := _gain(form, links, execution)) < _LEAST_GAIN:
        return None
    times = -(-links // _TILE_SIDE[execution])
    growth = 1 / 2 if gain < _AMPLE_GAIN else inf if times == 1 else _MOST_GROWTH
    most_bytes = growth * prod(form.shape) * form.type.size
    most_work = min(max(_TRIP[execution] // times, _LEAST_READER_WORK), _MOST_READER_WORK)
    return End(form.type, most_bytes, takes_gathers=True, takes_pieces=False, most_work=most_work)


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

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        type_, pairs = working_type(self.type), zip(tangents, operands[::-1], strict=True)
        terms = reduce(
            partial(b.op, "add"), (b.scaled(b.cast(t, type_), b.cast(x, type_)) for t, x in pairs if t)
        )
        return [b.cast(b.reduce("add", terms, [axis + len(terms.shape) for axis in self.axes]), self.type)]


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

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        varied = ([*operands[:at], t, *operands[at + 1 :]] for at, t in enumerate(tangents) if t)
        terms = (b.cast(b.primitive(self, *each)[0], working_type(self.type)) for each in varied)
        return [b.cast(reduce(partial(b.op, "add"), terms), self.type)]

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives:
        """The product with the transpose is an exact scatter."""
        (data, indices, indptr, x), type_ = operands, working_type(self.type)
        (g,), walks = (b.cast(each, type_) for each in cotangents if each), list(map(b.iota, x.shape[1:]))
        entries = (
            *segments_of(b, indptr, data.shape[0]),
            b.within(b.cast(indices, I64), x.shape[0], "clamp"),
            data,
        )
        rows, is_stored, columns, values = (
            b.reshape(each, (*each.shape, *[1] * len(walks))) for each in entries
        )
        of_rows = b.op("select", is_stored, b.gather(g, [rows, *walks]), 0)
        found: list[Node | None] = [None] * len(operands)
        if wanted[0]:
            terms = b.scaled(of_rows, b.conjugate(b.cast(b.gather(x, [columns, *walks]), type_)))
            found[0] = b.projected(b.reduce("add", terms, [1]) if walks else terms, data.type)
        if wanted[-1]:
            terms = b.scaled(of_rows, b.conjugate(b.cast(values, type_)))
            found[-1] = b.projected(
                b.scatter(b.constant(0, type_, x.shape), [columns, *walks], terms, "add"), x.type
            )
        return found

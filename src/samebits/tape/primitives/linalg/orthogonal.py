"""QR, and the Hermitian and singular value decompositions. Their results are f64 or c128."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

from samebits.backends.protocol import Device
from samebits.ir.types import C128, F64, Type
from samebits.ops.calls import Call
from samebits.ops.orthogonal import decompositions
from samebits.runtime.array import Array
from samebits.tape.ir.primitive import AlongLastAxes, Form, Neutral
from samebits.tape.ir.symbolic import is_static


def _working_type(*operands: Form) -> Type:
    return C128 if any(each.type.is_complex for each in operands) else F64


def _launch(
    work: Callable[..., None],
    operands: Sequence[Array],
    results: Sequence[Array],
    device: Device,
    **options: str,
) -> None:
    """With the batch as one axis."""
    call, batch = Call(work.__name__, device), operands[0].shape[:-2]
    if prod(batch):
        views = (each._view for each in (*operands, *results))
        work(
            call,
            *(call.reshaped(view, (prod(batch), *view.shape[len(batch) :])) for view in views),
            **options,
        )


class QR(AlongLastAxes):
    """Results: R with this many rows, and perhaps Q."""

    rows: int
    with_q: bool

    def results(self, *operands: Form) -> list[Form]:
        (*batch, m, n), type_ = operands[0].shape, _working_type(*operands)
        r, q = Form(type_, (*batch, self.rows, n)), Form(type_, (*batch, m, self.rows))
        return [r, q] if self.with_q else [r]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        _launch(decompositions.qr, operands, results, device)


class RawQR(AlongLastAxes):
    """Results: the transpose of R with the reflections below it, and their taus."""

    def results(self, *operands: Form) -> list[Form]:
        (*batch, m, n), type_ = operands[0].shape, _working_type(*operands)
        return [Form(type_, (*batch, n, m)), Form(type_, (*batch, min(m, n)))]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        _launch(decompositions.raw_qr, operands, results, device)


class ReducedRows(AlongLastAxes):
    """From `a` and `b`, the joined sides of a square least-squares problem with the same solutions."""

    def results(self, *operands: Form) -> list[Form]:
        (*batch, _, n), sides = operands[0].shape, operands[1].shape[-1]
        return [Form(_working_type(*operands), (*batch, n, n + sides))]

    def neutrals(self, *operands: Form) -> list[Neutral] | None:
        return [0, 0] if all(is_static((*each.shape[:-2], each.shape[-1])) for each in operands) else None

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        _launch(decompositions.reduce_rows, operands, results, device)


class Eigh(AlongLastAxes):
    """Results: the values, and perhaps the vectors. It reads the "lower" or the "upper" half."""

    half: str
    with_vectors: bool

    def results(self, *operands: Form) -> list[Form]:
        values, vectors = Form(F64, operands[0].shape[:-1]), Form(_working_type(*operands), operands[0].shape)
        return [values, vectors] if self.with_vectors else [values]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        _launch(decompositions.eigh, operands, results, device, half=self.half)


class SVD(AlongLastAxes):
    """Results: the values, and perhaps U and Vh."""

    with_vectors: bool
    is_full: bool

    def results(self, *operands: Form) -> list[Form]:
        (*batch, m, n), type_ = operands[0].shape, _working_type(*operands)
        left, right = (m, n) if self.is_full else (min(m, n), min(m, n))
        vectors = [Form(type_, (*batch, m, left)), Form(type_, (*batch, right, n))]
        return [Form(F64, (*batch, min(m, n))), *(vectors if self.with_vectors else [])]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        _launch(decompositions.svd, operands, results, device)

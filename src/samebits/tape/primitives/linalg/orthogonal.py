"""QR, and the Hermitian and singular value decompositions. Their results are f64 or c128."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

from samebits.backends.protocol import Device
from samebits.ir.types import C128, F32, F64, Type
from samebits.ops.calls import Call
from samebits.ops.orthogonal import decompositions
from samebits.runtime.array import Array
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import AlongLastAxes, Derivatives, Form, Neutral, Spectral
from samebits.tape.ir.symbolic import is_static
from samebits.tape.primitives.linalg.matrices import Matrix
from samebits.tape.primitives.linalg.solves import left_divided, right_divided

# Two values within so many roundings count as equal. A derivative divides rounding errors by their gap.
_TIE = {F32: 2**10, F64: 2**20}
_NEARLY_LARGEST = (1 - 1e-6) ** 2  # of an element's square, for it to set its vector's sign
_MOST_IN_A_THREAD = 4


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

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        r, q = (Matrix(b, each) for each in b.primitive(QR(self.rows, True), *operands))
        (t,), k = (Matrix(b, each, r.node.type) for each in tangents if each), min(operands[0].shape[-2:])
        q1, x = q[:, :k], _over_triangle(t[:, :k], r[:k, :k])
        c = q1.H @ x
        turn = c.lower(strict=True) - c.lower(strict=True).H + (c - c.real).diagonal()
        of_r = (q1.H @ t - turn @ r[:k, :]).upper()
        of_r = of_r.joined(r.of(b.constant(0, r.node.type, r[k:, :].shape)), -2)
        return [of_r.node, _completed(q, x + q1 @ (turn - c)).node][: len(results)]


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

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        """From the normal equations, which the result shares with the operands."""
        both, n = Matrix(b, results[0]), operands[0].shape[-1]
        given = (t or b.constant(0, *x.form) for t, x in zip(tangents, operands, strict=True))
        (a, sides), (of_a, of_sides) = (
            [Matrix(b, x, both.node.type) for x in xs] for xs in (operands, given)
        )
        r, c = both[:, :n], both[:, n:]
        m = right_divided(left_divided(r.H, a.H @ of_a + of_a.H @ a, is_lower=True), r)
        of_r = (m.upper(strict=True) + m.diagonal() * 0.5) @ r
        of_c = left_divided(r.H, of_a.H @ sides + a.H @ of_sides - of_r.H @ c, is_lower=True)
        return [of_r.joined(of_c).node]


class Eigh(Spectral):
    """Results: the values, and perhaps the vectors. It reads the "lower" or the "upper" half."""

    half: str
    with_vectors: bool

    def results(self, *operands: Form) -> list[Form]:
        values, vectors = Form(F64, operands[0].shape[:-1]), Form(_working_type(*operands), operands[0].shape)
        return [values, vectors] if self.with_vectors else [values]

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        _launch(decompositions.eigh, operands, results, device, half=self.half)

    @property
    def vector_axes(self) -> tuple[int, ...]:
        return (-1,) if self.with_vectors else ()

    def are_tied(self, b: PartsBuilder, matrix: Form, values: Node) -> Node:
        return _are_tied(Matrix(b, values).row(values), matrix.type, with_zero=False)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        """Only the half that is read has a derivative."""
        values, vectors = b.primitive(Eigh(self.half, True), *operands)
        v, (t,) = Matrix(b, vectors), (Matrix(b, each, vectors.type) for each in tangents if each)
        moved = (t if self.half == "lower" else t.H).hermitian() @ v
        of_values = (v.conjugate() * moved).real.column_sums()
        of_vectors = v @ ((v.H @ moved) * _inverse_gaps(v.row(values), operands[0].type))
        return [of_values, (of_vectors - v * _phase_change(v, of_vectors)).node][: len(results)]


class SVD(Spectral):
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

    @property
    def vector_axes(self) -> tuple[int, ...]:
        return (-1, -2) if self.with_vectors else ()

    def are_tied(self, b: PartsBuilder, matrix: Form, values: Node) -> Node:
        """A zero's vectors may also turn into the null space, or change their phase."""
        with_zero = matrix.shape[-2] != matrix.shape[-1] or matrix.type.is_complex
        return _are_tied(Matrix(b, values).row(values), matrix.type, with_zero=with_zero)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        values, left, right = b.primitive(SVD(True, self.is_full), *operands)
        (m, n), k = operands[0].shape[-2:], values.shape[-1]
        whole_u, whole_v = Matrix(b, left), Matrix(b, right).H
        u, v, s = whole_u[:, :k], whole_v[:, :k], whole_u.row(values)
        (t,) = (Matrix(b, each, left.type) for each in tangents if each)
        moved = t @ v
        p = u.H @ moved
        # Only the part by which both sides turn alike is singular at a tie, and it cancels in `u @ vh`.
        alike = (p + p.H) * _inverse_gaps(s, operands[0].type) * 0.5
        opposite = (p - p.H) * _reciprocal(s + s.T) * 0.5
        of_u, of_v = u @ (alike + opposite), v @ (alike - opposite)
        of_u = of_u + (moved - u @ p) * _reciprocal(s) if m > n else of_u
        of_v = of_v + (t.H @ u - v @ p.H) * _reciprocal(s) if m < n else of_v
        phase = _phase_change(v, of_v) if m >= n else _phase_change(u, of_u)
        of_u, of_v = _completed(whole_u, of_u - u * phase), _completed(whole_v, of_v - v * phase)
        return [(u.conjugate() * moved).real.column_sums(), of_u.node, of_v.H.node][: len(results)]


def _over_triangle(sides: Matrix, r: Matrix) -> Matrix:
    """Times the inverse of R, whose diagonal is real. A kernel's small matrix can launch no substitution."""
    if r.shape[-1] > _MOST_IN_A_THREAD:
        return right_divided(sides, r)
    b = r.b
    scales = r.row(b.op("div", 1, r.real.diagonal().column_sums()))
    nilpotent, one = r.upper(strict=True) * scales.T, r.identity()
    return sides @ ((one - nilpotent) @ (one + nilpotent @ nilpotent) * scales)


def _completed(basis: Matrix, of_first: Matrix) -> Matrix:
    """The tangent of a basis whose further columns only stay at right angles to the first ones."""
    k = of_first.shape[-1]
    if k == basis.shape[-1]:
        return of_first
    return of_first.joined(-(basis[:, :k] @ (of_first.H @ basis[:, k:])))


def _reciprocal(x: Matrix, least: Node | float = 0) -> Matrix:
    """Zero where the size is no more than that."""
    b = x.b
    return x.of(b.op("select", b.op("le", b.op("abs", x.node), least), 0, b.op("div", 1, x.node)))


def _tied_gaps(values: Matrix, given: Type) -> Node:
    """For a row of values, the widest gap at which each two count as equal."""
    b, type_ = values.b, F32 if given.part.size < 8 else F64
    sizes = values.of(b.op("abs", values.node))
    largest = values.row(b.reduce("max", sizes.node, [len(sizes.shape) - 1]))
    noise = (sizes + sizes.T) * 2.0**-type_.fraction_bits * 0.5
    return ((noise + largest * 2.0**-F64.fraction_bits) * _TIE[type_]).node


def _inverse_gaps(values: Matrix, given: Type) -> Matrix:
    """Equal values get zero, so their vectors do not turn into each other. See `derivatives/ties.py`."""
    return _reciprocal(values - values.T, _tied_gaps(values, given))


def _are_tied(values: Matrix, given: Type, *, with_zero: bool) -> Node:
    b, count = values.b, values.shape[-1]
    least = _tied_gaps(values, given)
    is_near = b.op("le", b.op("abs", (values - values.T).node), least)
    is_zero = b.op("and", b.op("le", values.node, least), with_zero)
    is_tied = b.op("select", b.op("eq", b.iota(count), b.iota(count, 1)), is_zero, is_near)
    return b.reduce("or", is_tied, [len(values.shape) - 2])


def _phase_change(vectors: Matrix, tangents: Matrix) -> Matrix:
    """How fast each column would turn its first largest element off the real axis, times i."""
    b, axis = vectors.b, len(vectors.shape) - 2
    if not vectors.node.type.is_complex:
        return vectors.of(b.constant(0, F64, (1, 1)))
    squares = (vectors * vectors.conjugate()).real
    largest = vectors.row(b.reduce("max", squares.node, [axis])) * _NEARLY_LARGEST
    first = vectors.row(b.reduce("argmax", b.cast(b.op("le", largest.node, squares.node), F64), [axis]))
    is_first = b.op("eq", b.iota(vectors.shape[-2], 1), first.node)
    rates = b.scaled(
        b.parts(tangents.node)[1], b.op("select", is_first, b.op("div", 1, vectors.real.node), 0)
    )
    rate = vectors.row(b.reduce("add", rates, [axis])).node
    return vectors.of(b.joined(b.constant(0, F64), rate))

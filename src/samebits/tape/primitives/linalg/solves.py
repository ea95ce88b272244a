"""LU, Cholesky and band factorisations, and solves with their factors.

A solve may have the matrix itself as a last operand, which it does not read. Its derivative then follows that
and not the factors, and takes only one more solve.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial, reduce
from math import prod

from samebits.backends.protocol import Device
from samebits.ir.types import I32, Type
from samebits.ops.calls import Call
from samebits.ops.linalg import banded, cholesky, lu, triangular
from samebits.runtime.array import Array, view_of
from samebits.runtime.views import View
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import AlongLastAxes, Derivatives, Form, Neutral
from samebits.tape.ir.symbolic import is_static
from samebits.tape.primitives.linalg.matrices import Matrix, row_order
from samebits.tape.primitives.lines import picking


class OnMatrices(AlongLastAxes):
    """The first operand is a batch of matrices. All operands and results have its leading axes."""

    @abstractmethod
    def launch(self, call: Call, *views: View) -> None:
        """It gets the operands and then the results, each with one axis for the batch."""

    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        call, batch = Call("linalg", device), operands[0].shape[:-2]
        views = [view_of(each, "a matrix") for each in (*operands, *results)]
        self.launch(call, *(call.reshaped(each, (prod(batch), *each.shape[len(batch) :])) for each in views))

    def neutrals(self, *operands: Form) -> list[Neutral] | None:
        """The batch and the number of right sides may have any length."""
        *batch, _, width = operands[0].shape
        heights = [each.shape[len(batch)] for each in operands]
        return [0] * len(operands) if is_static((width, *heights)) else None


class LuFactor(OnMatrices):
    """Gives both factors in one matrix, and for each step the row that was swapped in."""

    type: Type

    def results(self, *operands: Form) -> list[Form]:
        shape = operands[0].shape
        return [Form(self.type, shape), Form(I32, (*shape[:-2], min(shape[-2:])))]

    def launch(self, call: Call, *views: View) -> None:
        lu.factor(call, *views)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        """It divides by all pivots but the last, so it serves a matrix whose last one is zero."""
        lu, (m, n) = Matrix(b, results[0]), results[0].shape[-2:]
        (t,), k = (Matrix(b, each, self.type) for each in tangents if each), min(m, n)
        t, lower, upper = (
            t.permuted(row_order(b, results[1], m)),
            lu[:, :k].lower(strict=True),
            lu[:k, :].upper(),
        )
        g = left_divided(lu[:k, :k], t[:k, :], is_lower=True, unit=True)
        f = right_divided(g[:, : k - 1], lu[: k - 1, : k - 1]).lower(strict=True)
        of_upper = (g - f @ upper[: k - 1, :]).upper()
        of_lower = f + lower[:k, :] @ f
        found = of_upper + of_lower.joined(g.of(b.constant(0, self.type, (*g.shape[:-1], n - k + 1))))
        if m > n:
            found = found.joined(right_divided(t[k:, :] - lower[k:, :] @ of_upper, lu[:k, :]), -2)
        return [found.node, None]


class LuSolve(OnMatrices):
    """Operands: the factors, pivots that are in range, the right sides, and perhaps the matrix."""

    transposed: bool

    def results(self, *operands: Form) -> list[Form]:
        return [Form(operands[0].type, operands[2].shape)]

    def launch(self, call: Call, *views: View) -> None:
        factors, pivots, b, *_, x = views
        call.copy(x, b)
        lu.solve(call, factors, pivots, x, transposed=self.transposed)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        (factors, pivots, _, *matrix), x = operands, Matrix(b, results[0])
        sides = _less(b, tangents[2], self.change_at(x, operands, tangents))
        return b.primitive(self, factors, pivots, sides, *matrix)

    def change_at(self, x: Matrix, operands: Sequence[Node], tangents: Derivatives) -> Matrix | None:
        """The matrix's tangent, times `x`."""
        if len(operands) > 3 or not tangents[0]:
            t = x.of(tangents[3]) if len(operands) > 3 and tangents[3] else None
            return t and (t.T if self.transposed else t) @ x
        lu, t, order = x.of(operands[0]), x.of(tangents[0]), row_order(x.b, operands[1], x.shape[-2])
        lower, of_lower = lu.lower(strict=True) + lu.identity(), t.lower(strict=True)
        if self.transposed:
            x = x.permuted(order)
            return t.upper().T @ (lower.T @ x) + lu.upper().T @ (of_lower.T @ x)
        return (of_lower @ (lu.upper() @ x) + lower @ (t.upper() @ x)).permuted(order, back=True)

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives | None:
        if wanted[0] or any(wanted[3:]):
            return None
        (factors, pivots, _, *matrix), (g,) = operands, filter(None, cotangents)
        (found,) = b.primitive(LuSolve(not self.transposed), factors, pivots, b.conjugate(g), *matrix)
        return [None, None, b.conjugate(found), *[None] * len(matrix)]


class LuInverse(OnMatrices):
    """`LuSolve` of the identity, which takes no memory of its own."""

    def results(self, *operands: Form) -> list[Form]:
        return [operands[0]]

    def launch(self, call: Call, *views: View) -> None:
        factors, pivots, *_, x = views
        call.fill(x, 0)
        call.fill(x.reshape(len(x), -1)[:, :: x.shape[-1] + 1], 1)
        lu.solve(call, factors, pivots, x)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        x, given = Matrix(b, results[0]), [*operands[:2], results[0], *operands[2:]]
        change = LuSolve(False).change_at(x, given, [*tangents[:2], None, *tangents[2:]])
        return [(-(x @ change)).node if change else None]


class Cholesky(OnMatrices):
    """Where a matrix is not positive definite, its factor's diagonal has an element that is at most zero."""

    type: Type
    lower_factor: bool

    def results(self, *operands: Form) -> list[Form]:
        return [Form(self.type, operands[0].shape)]

    def launch(self, call: Call, *views: View) -> None:
        cholesky.factor(call, *(each.mT if self.lower_factor else each for each in views))

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        """Only the triangle that is read has a derivative."""
        factor, t = (Matrix(b, each, self.type) for each in (*results, *tangents) if each)
        lower, t = (factor, t) if self.lower_factor else (factor.H, t.H)
        f = left_divided(lower, left_divided(lower, t.hermitian(), is_lower=True).H, is_lower=True)
        found = lower @ (f.lower(strict=True) + f.diagonal() * 0.5)
        return [(found if self.lower_factor else found.H).node]


class TriangularSolve(OnMatrices):
    is_lower: bool
    unit: bool

    def results(self, *operands: Form) -> list[Form]:
        return [Form(operands[0].type, operands[1].shape)]

    def launch(self, call: Call, *views: View) -> None:
        t, b, x = views
        call.copy(x, b)
        triangular.substitute(call, t, x, lower=self.is_lower, unit=self.unit)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        t = Matrix(b, tangents[0]) if tangents[0] else None
        change = t and (t.lower if self.is_lower else t.upper)(strict=self.unit) @ Matrix(b, results[0])
        return b.primitive(self, operands[0], _less(b, tangents[1], change))

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives | None:
        if wanted[0]:
            return None
        (g,) = (Matrix(b, each).conjugate() for each in cotangents if each)
        found = left_divided(g.of(operands[0]).T, g, is_lower=not self.is_lower, unit=self.unit)
        return [None, found.conjugate().node]


class BandFactor(OnMatrices):
    """Takes SciPy's layout. Gives rows whose element `below` is on the diagonal, and the pivots."""

    below: int
    above: int

    def results(self, *operands: Form) -> list[Form]:
        type_, (*batch, _, n) = operands[0]
        return [Form(type_, (*batch, n, 2 * self.below + self.above + 1)), Form(I32, (*batch, n))]

    def launch(self, call: Call, *views: View) -> None:
        ab, factors, pivots = views
        banded.factor(call, ab, factors, pivots, self.below, self.above)


class BandSolve(OnMatrices):
    """Operands: the results of `BandFactor`, the right sides, and the band matrix."""

    below: int
    above: int

    def results(self, *operands: Form) -> list[Form]:
        return [Form(operands[0].type, operands[2].shape)]

    def launch(self, call: Call, *views: View) -> None:
        factors, pivots, b, _, x = views
        banded.solve(call, factors, pivots, b, x, self.below, self.above)

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives:
        (factors, pivots, _, ab), t, change = operands, tangents[3], None
        if t:  # row d of the band holds the elements that column j has in row j + d - above
            x, batch = results[0], [slice(None)] * (len(t.shape) - 2)
            diagonals = (b.index(t, *batch, d, slice(None), None) for d in range(t.shape[-2]))
            terms = (
                b.shift(b.scaled(each, x), b.integer(d - self.above), len(batch), "zero")
                for d, each in enumerate(diagonals)
            )
            change = Matrix(b, reduce(partial(b.op, "add"), terms))
        return b.primitive(self, factors, pivots, _less(b, tangents[2], change), ab)

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives | None:
        """It factors the transposed band."""
        if wanted[3]:
            return None
        ab, (g,), (height, n) = operands[3], filter(None, cotangents), operands[3].shape[-2:]
        columns = b.op("add", b.iota(n), b.op("sub", b.iota(height, 1), self.below))
        indices = picking(b, ab, b.within(columns, n, "clamp"), -1)
        indices[-2] = b.op("sub", height - 1, b.iota(height, 1))
        turned = b.broadcast(b.conjugate(b.gather(ab, indices)), ab.shape)  # its corners are not read
        factors = b.primitive(BandFactor(self.above, self.below), b.with_derivative_of(turned, None))
        return [None, None, *b.primitive(BandSolve(self.above, self.below), *factors, g, turned), None]


def left_divided(t: Matrix, sides: Matrix, *, is_lower: bool = False, unit: bool = False) -> Matrix:
    """The inverse of one triangle of `t`, times the sides."""
    if 0 in sides.shape:
        return sides
    return t.of(t.b.primitive(TriangularSolve(is_lower, unit), t.node, sides.node)[0])


def right_divided(sides: Matrix, upper: Matrix) -> Matrix:
    return left_divided(upper.T, sides.T, is_lower=True).T


def _less(b: PartsBuilder, t: Node | None, change: Matrix | None) -> Node:
    """The right sides whose solution is a solution's tangent."""
    found = t if change is None else (Matrix(b, t) - change if t else -change).node
    assert found
    return found

"""LU, Cholesky and band factorisations, and solves with their factors."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from math import prod

from samebits.backends.protocol import Device
from samebits.ir.types import I32, Type
from samebits.ops.calls import Call
from samebits.ops.linalg import banded, cholesky, lu, triangular
from samebits.runtime.array import Array, view_of
from samebits.runtime.views import View
from samebits.tape.ir.primitive import AlongLastAxes, Form, Neutral
from samebits.tape.ir.symbolic import is_static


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
        """The batch and the right sides may have any length."""
        return [0] * len(operands) if is_static(operands[0].shape[-2:]) else None


class LuFactor(OnMatrices):
    """Gives both factors in one matrix, and for each step the row that was swapped in."""

    type: Type

    def results(self, *operands: Form) -> list[Form]:
        shape = operands[0].shape
        return [Form(self.type, shape), Form(I32, (*shape[:-2], min(shape[-2:])))]

    def launch(self, call: Call, *views: View) -> None:
        lu.factor(call, *views)


class LuSolve(OnMatrices):
    """Operands: the factors, pivots that are in range, and the right sides."""

    transposed: bool

    def results(self, *operands: Form) -> list[Form]:
        return [Form(operands[0].type, operands[2].shape)]

    def launch(self, call: Call, *views: View) -> None:
        factors, pivots, b, x = views
        call.copy(x, b)
        lu.solve(call, factors, pivots, x, transposed=self.transposed)


class LuInverse(OnMatrices):
    """`LuSolve` of the identity, which takes no memory of its own."""

    def results(self, *operands: Form) -> list[Form]:
        return [operands[0]]

    def launch(self, call: Call, *views: View) -> None:
        factors, pivots, x = views
        call.fill(x, 0)
        call.fill(x.reshape(len(x), -1)[:, :: x.shape[-1] + 1], 1)
        lu.solve(call, factors, pivots, x)


class Cholesky(OnMatrices):
    """Where a matrix is not positive definite, its factor's diagonal has an element that is at most zero."""

    type: Type
    lower_factor: bool

    def results(self, *operands: Form) -> list[Form]:
        return [Form(self.type, operands[0].shape)]

    def launch(self, call: Call, *views: View) -> None:
        cholesky.factor(call, *(each.mT if self.lower_factor else each for each in views))


class TriangularSolve(OnMatrices):
    is_lower: bool
    unit: bool

    def results(self, *operands: Form) -> list[Form]:
        return [Form(operands[0].type, operands[1].shape)]

    def launch(self, call: Call, *views: View) -> None:
        t, b, x = views
        call.copy(x, b)
        triangular.substitute(call, t, x, lower=self.is_lower, unit=self.unit)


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
    """Operands: the results of `BandFactor`, and the right sides."""

    below: int
    above: int

    def results(self, *operands: Form) -> list[Form]:
        return [Form(operands[0].type, operands[2].shape)]

    def launch(self, call: Call, *views: View) -> None:
        factors, pivots, b, x = views
        banded.solve(call, factors, pivots, b, x, self.below, self.above)

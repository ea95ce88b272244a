"""A batch of matrices on a tape, with operators, so that a derivative reads as its formula."""

from __future__ import annotations

from samebits.ir.types import I64, Type
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.ir.rewriting import inputs_like
from samebits.tape.primitives.lines import picking


class Matrix:
    """`*` is the product of each element, in which zero wins. A real operand is promoted to complex."""

    def __init__(self, b: PartsBuilder, node: Node, type_: Type | None = None) -> None:
        self.b, self.node = b, b.cast(node, type_ or node.type)

    def of(self, node: Node) -> Matrix:
        return Matrix(self.b, node)

    @property
    def shape(self) -> Shape:
        return self.node.shape

    def _with(self, other: Matrix) -> tuple[Node, Node]:
        type_ = other.node.type if other.node.type.is_complex else self.node.type
        return self.b.cast(self.node, type_), self.b.cast(other.node, type_)

    def __add__(self, other: Matrix) -> Matrix:
        return self.of(self.b.op("add", *self._with(other)))

    def __sub__(self, other: Matrix) -> Matrix:
        return self.of(self.b.op("sub", *self._with(other)))

    def __neg__(self) -> Matrix:
        return self.of(self.b.op("neg", self.node))

    def __mul__(self, other: Matrix | float) -> Matrix:
        b = self.b
        return self.of(
            b.scaled(*self._with(other)) if isinstance(other, Matrix) else b.scaled(self.node, other)
        )

    def __matmul__(self, other: Matrix) -> Matrix:
        return self.of(self.b.matmul(*self._with(other)))

    def __getitem__(self, key: tuple[slice, slice]) -> Matrix:
        return self.of(self.b.index(self.node, *[slice(None)] * (len(self.shape) - 2), *key))

    @property
    def T(self) -> Matrix:
        rank = len(self.shape)
        return self.of(self.b.transpose(self.node, [*range(rank - 2), rank - 1, rank - 2]))

    @property
    def H(self) -> Matrix:
        return self.conjugate().T

    def conjugate(self) -> Matrix:
        return self.of(self.b.conjugate(self.node))

    @property
    def real(self) -> Matrix:
        return self.of(self.b.parts(self.node)[0])

    def _where(self, test: str, shift: int) -> Matrix:
        b, (height, width) = self.b, self.shape[-2:]
        is_kept = b.op(test, b.iota(width), b.op("add", b.iota(height, 1), shift))
        return self.of(b.op("select", is_kept, self.node, 0))

    def lower(self, *, strict: bool = False) -> Matrix:
        return self._where("le", -strict)

    def upper(self, *, strict: bool = False) -> Matrix:
        return self.T.lower(strict=strict).T

    def diagonal(self) -> Matrix:
        """With zeros elsewhere."""
        return self._where("eq", 0)

    def identity(self) -> Matrix:
        return self.of(self.b.constant(1, self.node.type, self.shape[-2:])).diagonal()

    def hermitian(self) -> Matrix:
        """From the lower triangle."""
        strict = self.lower(strict=True)
        return strict + strict.H + self.real.diagonal()

    def column_sums(self) -> Node:
        return self.b.reduce("add", self.node, [len(self.shape) - 2])

    def row(self, vector: Node) -> Matrix:
        """A batch of vectors as rows, which broadcast."""
        return self.of(self.b.reshape(vector, (*vector.shape[:-1], 1, vector.shape[-1])))

    def joined(self, other: Matrix, axis: int = -1) -> Matrix:
        return self.of(self.b.concatenate(self._with(other), len(self.shape) + axis))

    def permuted(self, order: Node, *, back: bool = False) -> Matrix:
        """The rows that `order` names, or with `back` the inverse of that."""
        b = self.b
        indices = picking(b, self.node, b.reshape(order, (*order.shape, 1)), -2)
        if not back:
            return self.of(b.broadcast(b.gather(self.node, indices), self.shape))
        return self.of(b.scatter(b.constant(0, self.node.type, self.shape), indices, self.node, "put"))


def row_order(b: PartsBuilder, pivots: Node, rows: int) -> Node:
    """Which of a matrix's rows each row of its LU factors comes from."""
    order = b.broadcast(b.iota(rows), (*pivots.shape[:-1], rows))
    with b.nested():
        step, (now,) = b.input(I64, ()), inputs_like(b, [order])
        other = b.cast(b.gather(pivots, picking(b, pivots, step, -1)), I64)
        here, there = picking(b, now, step, -1), picking(b, now, other, -1)
        moved = b.scatter(now, here, b.gather(now, there), "put")
        swap = b.finish([b.scatter(moved, there, b.gather(now, here), "put")])
    return b.loop(b.integer(pivots.shape[-1]), swap, [order])[0]

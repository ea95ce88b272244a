"""A right-hand side as a function of one real vector, with its derivatives and the plan of its LU."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from samebits.ode.methods.lu import Factorization
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Constant, Node, Tape
from samebits.tape.ir.primitive import Form
from samebits.tape.ir.rewriting import inline, inputs_like
from samebits.tape.jacobians.coloring import directional_derivative
from samebits.tape.jacobians.patterns import Known
from samebits.tape.jacobians.sparse import sparse_jacobian

_TIME, _STATE = 0, 1


def flattened(b: PartsBuilder, fields: Sequence[Node]) -> Node:
    """A complex field gives its real parts, and then its imaginary ones."""
    parts = [part for field in fields for part in (b.parts(field) if field.type.is_complex else [field])]
    return b.concatenate([b.reshape(part, (part.size,)) for part in parts], 0)


def unflattened(b: PartsBuilder, vector: Node, forms: Sequence[Form]) -> list[Node]:
    fields, start = [], 0
    for type_, shape in forms:
        parts = []
        for _ in range(1 + type_.is_complex):
            parts.append(b.reshape(b.index(vector, slice(start, start + prod(shape))), shape))
            start += prod(shape)
        fields.append(b.joined(*parts) if type_.is_complex else parts[0])
    return fields


def real_size(forms: Sequence[Form]) -> int:
    return sum(prod(shape) * (1 + type_.is_complex) for type_, shape in forms)


class Linearization:
    """Its tapes take the time, the vector and the operands. `known` has what is known of each operand."""

    def __init__(self, rhs: Tape, known: Sequence[Known]) -> None:
        b, forms = PartsBuilder(), [field.form for field in rhs.outputs]
        (t,), y = inputs_like(b, rhs.inputs[:1]), b.input(forms[0].type.part, (real_size(forms),))
        operands = inputs_like(b, rhs.inputs[1 + len(forms) :])
        self.derivative = b.finish([flattened(b, inline(b, rhs, [t, *unflattened(b, y, forms), *operands]))])
        self.jacobian = sparse_jacobian(self.derivative, _STATE, [None, None, *known])
        self.factorization = Factorization(self.jacobian.pattern)
        # It takes the time's tangent last. None if the system is autonomous.
        self.by_time: Tape | None = None
        if any(t in node.uses() for node in self.derivative.nodes):
            by_time = directional_derivative(self.derivative, _TIME)
            self.by_time = None if isinstance(by_time.outputs[0], Constant) else by_time

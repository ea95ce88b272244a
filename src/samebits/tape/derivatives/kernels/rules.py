"""The derivatives of a kernel's ops and functions. They are the tape's rules, written out for scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from math import prod

from samebits.frontend.semantics.emitter import Emitter
from samebits.ir import nodes
from samebits.ir.nodes import Const, Value
from samebits.ir.types import F32, Type
from samebits.tape.derivatives.elementwise import chained
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Tape
from samebits.tape.scalarizing.primitives import Decomposition
from samebits.tape.scalarizing.tapes import scalarize


def wide(type_: Type) -> Type:
    """The type of a derivative. The 16-bit floats have no arithmetic."""
    return F32 if type_.kind == "h" else type_


def zero_for(value: Value) -> Value:
    """It is negative, so that adding it changes nothing."""
    return Const.of(wide(value.type), -0.0)


def plus(emit: Emitter, total: Value | None, term: Value) -> Value:
    if total is None or total == zero_for(total):
        return term
    return total if term == zero_for(term) else emit.op("add", total, term)


def total(emit: Emitter, terms: Iterable[Value], value: Value) -> Value:
    """Of derivatives of the value."""
    return functools.reduce(functools.partial(plus, emit), terms, zero_for(value))


def name_of(statement: nodes.Apply | nodes.InlinedCall) -> str | None:
    """The name of its op or function, unless that is one of matrices."""
    if isinstance(statement, nodes.Apply):
        return statement.op
    return statement.function if isinstance(statement.function, str) else None


def times_partial(emit: Emitter, op: str, args: Sequence[Value], result: Value, at: int, t: Value) -> Value:
    """`t` times the partial derivative by the argument at a position. The type is that of `t`."""
    if op in ("cast", "bitcast"):
        return t
    values = [emit.cast(value, wide(value.type)) for value in (*args, result, t)]
    tape = _chain_rule(op, tuple(each if isinstance(each, Const) else each.type for each in values), at)
    (found,) = scalarize(emit, tape, [[each] for each in values if not isinstance(each, Const)], op)[0]
    assert isinstance(found, Value)
    return found


@functools.lru_cache(maxsize=4096)
def _chain_rule(op: str, given: tuple[Const | Type, ...], at: int) -> Tape:
    b = PartsBuilder()
    *operands, result, t = (
        b.filled(each.bits, each.type, ()) if isinstance(each, Const) else b.input(each, ()) for each in given
    )
    return b.finish([chained(b, op, operands, result, at, t)])


def decomposition_tangents(
    emit: Emitter,
    call: nodes.InlinedCall,
    tangents: Sequence[Value],
    copies: Callable[[Iterable[Value]], Sequence[Value]],
) -> list[Value]:
    """For a call of a primitive on a small matrix."""
    assert isinstance(call.function, Decomposition)
    tape, values = (
        _primitive_rule(call.function),
        iter([*copies(call.args), *tangents, *copies(call.outputs)]),
    )
    sizes = (prod(node.shape) * (1 + node.type.is_complex) for node in tape.inputs)
    given = [[next(values) for _ in range(size)] for size in sizes]
    return [value for result in scalarize(emit, tape, given, "a derivative") for value in result]


@functools.lru_cache(maxsize=256)
def _primitive_rule(call: Decomposition) -> Tape:
    b, (primitive, form) = PartsBuilder(), call
    operand, tangent = b.input(*form), b.input(wide(form.type), form.shape)
    results = [b.input(*each) for each in primitive.results(form)]
    found = primitive.jvp(b, [operand], results, [tangent])
    assert found is not None
    return b.finish([each or b.filled(0, *result.form) for each, result in zip(found, results, strict=True)])

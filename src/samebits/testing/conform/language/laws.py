"""The laws that the op table declares, on which collectives, atomics and the optimiser rest."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from samebits.backends.protocol import Geometry
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Program, Value
from samebits.ir.ops import COMBINERS, OPS, identity
from samebits.ir.rounding import Vector
from samebits.ir.samples import operand_samples
from samebits.ir.types import REAL_TYPES, Type
from samebits.runtime import devices, views
from samebits.runtime.launch import launch_program
from samebits.testing.conform.sections import Case


class Law(NamedTuple):
    op: str
    claim: str

    def side(self, build: Builder, left: bool, a: Value, b: Value, c: Value, neutral: Value) -> Value:
        op = partial(build.op, self.op)
        if self.claim == "commutes":
            return op(a, b) if left else op(b, a)
        if self.claim == "associates":
            return op(op(a, b), c) if left else op(a, op(b, c))
        if left:
            return op(a, neutral)
        nan = Const(a.type, a.type.nan_bits)
        return build.op("select", build.op("isnan", a), nan, a) if a.type.is_float else a


def laws_of(type_: Type) -> Iterator[Law]:
    for op in OPS.values():
        claims = {
            "commutes": op.commutes,
            "associates": type_.kind in op.associates,
            "has its identity": op.name in COMBINERS,
        }
        yield from (Law(op.name, claim) for claim, made in claims.items() if made and type_.kind in op.kinds)


def trials() -> Iterator[Case]:
    for type_ in REAL_TYPES:
        if laws := list(laws_of(type_)):
            yield Case(str(type_), partial(_run, type_, laws), partial(_broken, type_, laws))


def _run(type_: Type, laws: list[Law]) -> Vector:
    """Both sides of each law. Each side loads its own operands, so no compiler can assume the law."""
    operands = np.array([operand_samples(type_)] * 2)
    neutrals = np.array([identity(law.op, type_) if law.op in COMBINERS else 0 for law in laws], type_.dtype)
    sides = np.zeros((len(laws), 2, operands.shape[-1]), type_.dtype)
    arrays = {"operands": operands, "neutrals": neutrals, "sides": sides}
    source, constants, target = buffers = [Buffer(n, type_, (None,) * a.ndim) for n, a in arrays.items()]
    build = Builder()
    thread = build.query("global_id")
    for side in range(2):
        a, b, c = (build.load(source, [side, column, thread]) for column in range(3))
        for row, law in enumerate(laws):
            value = law.side(build, side == 0, a, b, c, build.load(constants, [row]))
            build.store(
                target, [row, side, thread], value if value.type is type_ else build.cast(value, type_)
            )
    program = Program(f"laws_{type_}", tuple(buffers), build.finish(), bounds="unchecked")
    launch_program(program, list(arrays.values()), Geometry(sides.shape[-1:], (256,)), devices.device())
    return sides


def _broken(type_: Type, laws: list[Law], sides: Vector) -> list[str]:
    messages = []
    for law, (left, right) in zip(laws, views.as_bits(sides), strict=True):
        for position in np.flatnonzero(left != right)[:1]:
            operands = ", ".join(str(column[position]) for column in operand_samples(type_))
            messages.append(f"`{law.op} {law.claim}` is false at ({operands})")
    return messages

"""The derivatives of a launch of a user's kernel. `operands` are the values before the launch."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.tape.derivatives.refusals import no_derivative
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import BoundKernel, Node
from samebits.tape.ir.primitive import Derivatives


def jvp(
    b: PartsBuilder,
    launch: BoundKernel,
    operands: Sequence[Node],
    results: Sequence[Node],
    tangents: Derivatives,
) -> Derivatives:
    raise no_derivative(f"the kernel `{launch.program.name}`", b.span)


def vjp(
    b: PartsBuilder,
    launch: BoundKernel,
    operands: Sequence[Node],
    results: Sequence[Node],
    cotangents: Derivatives,
    wanted: Sequence[bool],
) -> Derivatives:
    raise no_derivative(f"the kernel `{launch.program.name}`", b.span)

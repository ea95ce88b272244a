"""Refuse the ties at which a kernel has no right derivative, as `derivatives/ties.py` does for a tape."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from samebits.frontend.semantics.emitter import Emitter
from samebits.ir import nodes
from samebits.ir.nodes import Body, Statement
from samebits.passes.core.rewriter import Rewriter
from samebits.tape.derivatives.kernels.activity import Item, flows_in
from samebits.tape.derivatives.ties import Column, Vectors, require_untied, weighted_columns
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.primitive import Form, Spectral
from samebits.tape.scalarizing.primitives import Decomposition
from samebits.tape.scalarizing.tapes import scalarize

_Call = tuple[nodes.InlinedCall, Spectral, Form]


def with_tie_checks(emit: Emitter, body: Body, active: set[Item], targets: Collection[Item]) -> Body | None:
    """None if it needs none."""
    calls: list[_Call] = [
        (call, call.function.primitive, call.function.matrix)
        for call in nodes.find(body, nodes.InlinedCall)
        if isinstance(call.function, Decomposition) and isinstance(call.function.primitive, Spectral)
    ]
    found = _weighted_columns(body, calls, active, targets) if calls else {}
    checked: dict[Statement, int] = {calls[number][0]: number for number in found}

    class Checker(Rewriter):
        def statement(self, statement: Statement) -> None:
            self.copy(statement)
            if statement in checked:
                b, (call, primitive, matrix) = PartsBuilder(), calls[checked[statement]]
                values = b.input(*primitive.results(matrix)[0])
                tape = b.finish([require_untied(b, primitive, matrix, values, found[checked[statement]])])
                emit.span = call.span
                scalarize(emit, tape, [self.values(call.outputs[: values.size])], "a derivative")

    return Checker(emit).rewrite(body) if checked else None


def _weighted_columns(
    body: Body, calls: list[_Call], active: set[Item], targets: Collection[Item]
) -> dict[int, set[int]]:
    elements: list[Item] = []
    vectors: dict[Item, Vectors] = {}
    wholes: list[set[Column]] = []
    for number, (call, primitive, matrix) in enumerate(calls):
        (_, (count,)), *forms = primitive.results(matrix)
        elements += call.args
        wholes.append({Column(number, place) for place in range(count)})
        places = (
            int(place)
            for form, axis in zip(forms, primitive.vector_axes, strict=True)
            for place in np.indices(form.shape)[axis].repeat(1 + form.type.is_complex)
        )
        for output, place in zip(call.outputs[count:], places, strict=True):
            vectors[output] = Vectors((Column(number, place),))
    sums: dict[Item, nodes.Apply] = {
        each.result: each for each in nodes.find(body, nodes.Apply) if each.op in ("add", "sub", "fma")
    }

    def passed_on(item: Item, known: Mapping[Item, Vectors], blend: Vectors) -> Vectors | None:
        """A sum is over all vectors once it gets the last one's term."""
        if item not in sums or set(blend.columns) != wholes[blend.columns[0].call]:
            return blend
        return blend if blend in map(known.get, sums[item].args) else None

    flows = [flow for flow in flows_in(body) if active.issuperset(flow)]
    return weighted_columns(flows, elements, vectors, targets, passed_on)

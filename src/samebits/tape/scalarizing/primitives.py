"""The primitives that one thread can compute, each with the bits of its kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from math import prod
from typing import Any, NamedTuple

import numpy as np

from samebits.frontend.semantics.arrays.small_arrays import numbers_of
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import Static, Tuple, boolean, integer, scalars_in
from samebits.ir.nodes import Const, Value
from samebits.ir.types import BOOL, F32, I64, Type
from samebits.tape.ir.nodes import PrimitiveCall
from samebits.tape.ir.primitive import Form, Primitive
from samebits.tape.primitives.folds import Scan
from samebits.tape.primitives.sorting import ArgSort, Sort
from samebits.tape.scalarizing.elements import Elements, shaped, tree
from samebits.tape.transforms.complex_lowering import Interleaved


class Decomposition(NamedTuple):
    """The function of an `InlinedCall` whose arguments are the elements of a matrix."""

    primitive: Primitive
    matrix: Form


def results_of(emit: Emitter, call: PrimitiveCall, operands: Sequence[Elements]) -> list[Elements] | None:
    """None if it needs launches of its own."""
    primitive, x = call.primitive.described, operands[0]
    type_ = call.primitive.types[0] if isinstance(call.primitive, Interleaved) else call.operands[0].type
    if not isinstance(primitive, Scan | Sort | ArgSort):
        return _decomposition(emit, call, x, type_)
    if isinstance(call.primitive, Interleaved):
        return None
    if isinstance(primitive, Scan):
        assert not (primitive.exclusive or primitive.reverse), "only NumPy's functions come here"
        return [_along(primitive.axis, x, lambda line: _scanned(emit, primitive, line))]
    return [_along(primitive.axis, x, lambda line: _sorted(emit, line)[isinstance(primitive, ArgSort)])]


def _along(axis: int, x: Elements, function: Callable[[list[Value]], Sequence[Value]]) -> Elements:
    lines = np.moveaxis(x, axis, -1)
    results = [function(list(line)) for line in lines.reshape(-1, lines.shape[-1])]
    return np.moveaxis(shaped(results, lines.shape), -1, axis)


def _scanned(emit: Emitter, scan: Scan, line: list[Value]) -> list[Value]:
    """Each result is the tree of a prefix. The passes merge the sums that those share."""
    on_bools = {"sum": "or", "max": "or", "prod": "and", "min": "and"}
    op = (on_bools if scan.type is BOOL else {"sum": "add", "prod": "mul"}).get(scan.op, scan.op)
    terms = [emit.cast(emit.cast(x, scan.type), F32 if scan.type.kind == "h" else scan.type) for x in line]
    return [emit.cast(tree(emit, op, terms[:stop]), scan.type) for stop in range(1, len(line) + 1)]


def _sorted(emit: Emitter, values: list[Value]) -> tuple[list[Value], list[Value]]:
    """With their positions. A network that swaps only neighbours is stable."""
    places: list[Value] = [Const(I64, at) for at in range(len(values))]
    for turn in range(len(values)):
        for k in range(turn % 2, len(values) - 1, 2):
            a, b = (emit.cast(x, F32) if x.type.kind == "h" else x for x in values[k : k + 2])
            swaps = emit.op("lt", b, a)
            if a.type.is_float:  # NaN comes last
                swaps = emit.op("and", emit.op("not", emit.op("le", a, b)), emit.op("eq", b, b))
            for row in (values, places):
                row[k : k + 2] = (emit.op("select", swaps, *row[k : k + 2][::way]) for way in (-1, 1))
    return values, places


def _decomposition(emit: Emitter, call: PrimitiveCall, a: Elements, type_: Type) -> list[Elements] | None:
    from samebits.ops.orthogonal.kernels import jacobi, tiny  # a family is imported on first use
    from samebits.tape.primitives.linalg.orthogonal import QR, SVD, Eigh

    primitive, shape = call.primitive.described, a.shape[: a.ndim - type_.is_complex]
    if len(shape) != 2 or max(shape) > jacobi.LARGEST:
        return None
    if isinstance(primitive, Eigh):
        found = emit.call(tiny.eigh, [_nested(a, type_), Static(primitive.half)], {})
    elif isinstance(primitive, QR):
        found = emit.call(tiny.qr, [_nested(a, type_), integer(primitive.rows)], {})
    elif isinstance(primitive, SVD):
        found = emit.call(tiny.svd, [_nested(a, type_), boolean(primitive.is_full)], {})
    else:
        return None
    assert isinstance(found, Tuple)
    values = [scalar.value for result in found.items[: len(call.results)] for scalar in scalars_in(result)]
    outputs = iter(emit.as_call(Decomposition(primitive, Form(type_, shape)), list(a.flat), values))
    return [shaped(list(islice(outputs, prod(form.shape))), form.shape) for form in call.results]


def _nested(elements: Elements, type_: Type) -> Any:
    if elements.ndim == type_.is_complex:
        return numbers_of(type_, list(elements.flat))[0]
    return Tuple(tuple(_nested(elements[at, ...], type_) for at in range(len(elements))))

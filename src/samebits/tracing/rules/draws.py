"""`sb.random` in traced code."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from samebits.ir.types import F32, F64, U32, U64
from samebits.tape.ir.functions import DRAWS
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.registry import rule
from samebits.tracing.core.state import builder, element_type
from samebits.tracing.core.tracer import DTypeLike, Operand, Tracer, lift, node_as, result
from samebits.tracing.rules.elementwise import over_selections


def _draw(
    draw: str, seed: Any, counter: Operand, dtype: DTypeLike = np.float64, *, device: object = None
) -> Any:
    return _drawn(seed, *(counter if isinstance(counter, tuple) else (counter,)), draw=draw, dtype=dtype)


@over_selections
def _drawn(*numbers: Any, draw: str, dtype: Any) -> Tracer:
    parts = [lift(part) for part in numbers]
    type_ = U64 if draw == "bits" else element_type(dtype)
    if not 2 <= len(parts) <= 4 or not all(part.type.is_integer for part in parts):
        raise refusal("a seed and a counter must be integers", "pass a counter of one to three integer parts")
    if draw != "bits" and type_ not in (F32, F64):
        raise refusal(f"a random number cannot have the type {type_.dtype}", "pass sb.f32 or sb.f64")
    given = [*(result(part.node) for part in parts), 0, 0]
    words = [node_as(part, word) for part, word in zip(given, (U64, U64, U32, U32), strict=False)]
    return result(builder().apply(draw, words, type_))


for _name, _function in DRAWS.items():
    rule(_function)(functools.partial(_draw, _name))

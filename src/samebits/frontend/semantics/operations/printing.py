"""What `print` writes for each sort of thing."""

from __future__ import annotations

from samebits.frontend.semantics.arrays import structured
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.promotion import as_complex, as_scalar, computed_as
from samebits.frontend.semantics.sequences.iteration import items_of
from samebits.frontend.semantics.values import (
    Record,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
    has_axes,
    is_complex,
)
from samebits.ir.nodes import Value

Parts = list[str | tuple[Value, str]]


def format_parts(emit: Emitter, thing: Thing, spec: str = "") -> Parts:
    if isinstance(thing, Structured) and not thing.ndim:
        thing = Tuple(structured.fields(emit, thing))
    if isinstance(thing, Record) and not spec:
        pairs = zip(thing.names, thing.items, strict=True)
        named = [part for name, item in pairs for part in (", ", f"{name}=", *format_parts(emit, item))]
        return [f"{thing.sort.__name__}(", *named[1:], ")"]
    if isinstance(thing, Tuple) and not spec:
        parts: Parts = ["("]
        for position, item in enumerate(thing.items):
            parts += [", "] * (position > 0) + format_parts(emit, item)
        return [*parts, ",)" if len(thing.items) == 1 else ")"]
    if has_axes(thing):
        rows = [format_parts(emit, row, spec) for row in items_of(emit, thing)]
        return [
            "[",
            *(part for position, row in enumerate(rows) for part in [" "] * (position > 0) + row),
            "]",
        ]
    if isinstance(thing, Static):
        return [_formatted(emit, str(thing.object), spec)]
    if is_complex(thing):
        (z,) = as_complex(emit, [thing], "what `print` shows")
        digits = spec[spec.find(".") :] if "." in spec else spec.lstrip("<>^+- 0123456789")
        return [*format_parts(emit, z.real, spec), *format_parts(emit, z.imag, f"+{digits}"), "j"]
    scalar: ScalarValue = as_scalar(emit, thing, "what `print` shows")
    if scalar.literal:
        return [_formatted(emit, scalar.literal.number, spec)]
    _formatted(emit, 0.0 if scalar.type.is_float else 0, spec)
    return [(emit.cast(scalar.value, computed_as(scalar.kind).type), spec)]


def _formatted(emit: Emitter, value: object, spec: str) -> str:
    try:
        return format(value, spec)
    except (ValueError, OverflowError) as error:
        raise emit.error(f"this cannot be formatted: {error}", "correct the format after the colon") from None

"""Python's operators on complex numbers, which are pairs of scalars.

Products, quotients and powers are calls of NumPy's functions, which `numerics` defines.
"""

from __future__ import annotations

import numpy as np

from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.promotion import as_complex, operate
from samebits.frontend.semantics.values import ComplexValue, ScalarValue, Thing

_ON_EACH_PART = {"+": "add", "-": "sub"}
_FUNCTIONS = {"*": np.multiply, "/": np.divide, "**": np.power}


def unary(emit: Emitter, symbol: str, operand: Thing) -> Thing:
    (z,) = as_complex(emit, [operand], f"the operand of `{symbol}`")
    if symbol == "~":
        raise emit.error("`~` takes integers or bools, not a complex number", "write `.conjugate()`")
    return z if symbol == "+" else ComplexValue(negated(emit, z.real), negated(emit, z.imag))


def negated(emit: Emitter, part: ScalarValue) -> ScalarValue:
    return operate(emit, "neg", part.kind, [part])


def binary(emit: Emitter, symbol: str, left: Thing, right: Thing) -> Thing:
    """As in NumPy, a real operand is first given an imaginary part of zero."""
    z, w = as_complex(emit, [left, right], f"an operand of `{symbol}`")
    if symbol in _ON_EACH_PART:
        pairs = zip(z.parts, w.parts, strict=True)
        return ComplexValue(*(operate(emit, _ON_EACH_PART[symbol], z.real.kind, pair) for pair in pairs))
    if symbol in _FUNCTIONS:
        return emit.call(_FUNCTIONS[symbol], (z, w), {})
    raise emit.error(f"`{symbol}` has no meaning for complex numbers", "apply it to `.real` and `.imag`")


def compare(emit: Emitter, symbol: str, left: Thing, right: Thing) -> ScalarValue:
    if symbol not in ("==", "!="):
        raise emit.error(
            f"complex numbers have no order, so `{symbol}` cannot compare them",
            "compare their `abs`, their `.real` or their `.imag`",
        )
    z, w = as_complex(emit, [left, right], f"an operand of `{symbol}`")
    equal = emit.op(
        "and", emit.op("eq", z.real.value, w.real.value), emit.op("eq", z.imag.value, w.imag.value)
    )
    return ScalarValue(equal if symbol == "==" else emit.op("not", equal))

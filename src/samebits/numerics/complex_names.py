"""Give the complex functions their names in `cmath` and NumPy. Importing this registers them."""

import cmath
from functools import partial
from typing import Any

import numpy as np

from samebits.frontend import func
from samebits.frontend.builtins import language, library
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.operations.arithmetic import binary
from samebits.frontend.semantics.operations.complex_numbers import negated
from samebits.frontend.semantics.operations.indexing import attribute
from samebits.frontend.semantics.promotion import as_complex, as_number, truth
from samebits.frontend.semantics.values import (
    NONE,
    ComplexValue,
    ScalarValue,
    Static,
    Thing,
    Tuple,
    boolean,
    is_complex,
    scalars_in,
)
from samebits.ir.nodes import Const
from samebits.ir.types import F32
from samebits.numerics import complex_functions
from samebits.numerics.complex_functions import FUNCTIONS
from samebits.numerics.formats import DOUBLE, SINGLE

_FALSE = boolean(False)


def _on_parts(emit: Emitter, helper: Any, *args: Thing) -> Thing:
    """Call one of `complex_functions`. Weak arguments give a weak result."""
    numbers = as_complex(emit, args, f"an argument of `{helper.__name__}`")
    kind = numbers[0].real.kind
    parts = [ScalarValue(part.value) for number in numbers for part in number.parts]
    result = emit.call(helper, [Static(SINGLE if kind.type is F32 else DOUBLE), *parts], {})
    return ComplexValue(
        *(ScalarValue(emit.cast(part.value, kind.type), kind.weak) for part in scalars_in(result))
    )


def _unary(helper: Any, emit: Emitter, z: Thing, /) -> Thing:
    return _on_parts(emit, helper, z)


def _binary(helper: Any, emit: Emitter, z: Thing, w: Thing, /) -> Thing:
    return _on_parts(emit, helper, z, w)


def _power(emit: Emitter, base: Thing, exponent: Thing, /) -> Thing:
    z, w = as_complex(emit, [base, exponent], "an operand of `**`")
    real, imag = (part.value.number if isinstance(part.value, Const) else None for part in w.parts)
    if imag == 0 and real == 0.5:
        return _on_parts(emit, complex_functions.sqrt, z)
    # The same bits, but no logarithm is compiled only to be dropped.
    is_whole = real is not None and imag is not None and complex_functions.is_whole(real, imag)
    return _on_parts(emit, complex_functions.whole_power if is_whole else complex_functions.power, z, w)


def _log(emit: Emitter, z: Thing, base: Thing = NONE, /) -> Thing:
    if base is NONE:
        return _on_parts(emit, complex_functions.log, z)
    return binary(
        emit, "/", *(_log(emit, each) for each in as_complex(emit, [z, base], "an argument of `log`"))
    )


def _conjugate(emit: Emitter, z: Thing, /) -> Thing:
    number = as_number(emit, z, "an argument of `conjugate`")
    return ComplexValue(number.real, negated(emit, number.imag)) if type(number) is ComplexValue else number


def _where(emit: Emitter, condition: Thing, x: Thing, y: Thing, /) -> Thing:
    condition = ScalarValue(truth(emit, condition))
    if not (is_complex(x) or is_complex(y)):
        return emit.call(np.where, [condition, x, y], {})
    z, w = as_complex(emit, [x, y], "an argument of `where`")
    parts = (emit.call(np.where, [condition, *pair], {}) for pair in zip(z.parts, w.parts, strict=True))
    return ComplexValue(*scalars_in(Tuple(tuple(parts))))


def _fma(emit: Emitter, /, a: Thing, b: Thing, c: Thing) -> Thing:
    return _on_parts(emit, complex_functions.fma, a, b, c)


def _with_derivative_of(emit: Emitter, value: ScalarValue, source: ScalarValue, /) -> Thing:
    return ScalarValue(emit.as_call("bitcast", [source.value], [value.value])[0])


def _as_complex(helper: Any, emit: Emitter, z: Thing, /) -> Thing:
    return emit.call(helper, as_complex(emit, [z], "the argument"), {})


def _angle(emit: Emitter, z: Thing, /, deg: Thing = _FALSE) -> Thing:
    return emit.call(angle, [*as_complex(emit, [z], "an argument of `angle`"), deg], {})


@func
def angle(z: Any, deg: Any = False) -> Any:
    radians = np.arctan2(z.imag, z.real)
    return np.degrees(radians) if deg else radians


@func
def modulus(z: Any) -> Any:
    return np.hypot(z.real, z.imag)


@func
def polar(z: Any) -> Any:
    return modulus(z), angle(z)


@func
def isnan(z: Any) -> Any:
    return np.isnan(z.real) | np.isnan(z.imag)


@func
def isinf(z: Any) -> Any:
    return np.isinf(z.real) | np.isinf(z.imag)


@func
def isfinite(z: Any) -> Any:
    return np.isfinite(z.real) & np.isfinite(z.imag)


def _rect(emit: Emitter, r: Thing, phi: Thing, /) -> Thing:
    size, turn = as_complex(emit, [r, phi], "an argument of `rect`")
    parts = (binary(emit, "*", size.real, emit.call(each, [turn.real], {})) for each in (np.cos, np.sin))
    return ComplexValue(*scalars_in(Tuple(tuple(parts))))


_on_complex = partial(library.register, on_complex=True)

for _name, _helper in FUNCTIONS.items():
    _lowering = partial(_binary if getattr(np, _name).nin == 2 else _unary, _helper)
    _on_complex(_lowering, getattr(np, _name))
    if hasattr(cmath, _name):
        library.register(_lowering, getattr(cmath, _name))
for _test in (isnan, isinf, isfinite):
    _on_complex(partial(_as_complex, _test), getattr(np, _test.__name__))  # type: ignore[attr-defined]
    library.register(partial(_as_complex, _test), getattr(cmath, _test.__name__))  # type: ignore[attr-defined]

_on_complex(_power, np.power)
_on_complex(partial(_as_complex, modulus), abs, np.abs)
_on_complex(_where, np.where)
_on_complex(_fma, language.fma)
library.register(_with_derivative_of, complex_functions.with_derivative_of)
library.register(_log, cmath.log)
library.register(_conjugate, np.conjugate)
library.register(_angle, np.angle, cmath.phase)
library.register(partial(_as_complex, polar), cmath.polar)
library.register(_rect, cmath.rect)
library.register(lambda emit, val, /: attribute(emit, val, "real"), np.real)
library.register(lambda emit, val, /: attribute(emit, val, "imag"), np.imag)

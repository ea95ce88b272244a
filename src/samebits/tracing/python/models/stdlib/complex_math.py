"""`complex`, and the module `cmath`, on samebits' own functions."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from typing import Any

import numpy as np

from samebits.tracing.core.refusals import LaunchOverflowError, LaunchValueError
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import WEAK, ArrayLike, Tracer, lift
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, model
from samebits.tracing.python.state.values import holds_traced
from samebits.tracing.rules.checks import require
from samebits.tracing.rules.scalars import number


@model(complex)
def _complex(real: Any = 0, imag: Any = None) -> Any:
    if not isinstance(real, ArrayLike) and not isinstance(imag, ArrayLike):
        return natives.pure(complex, real, *[] if imag is None else [imag])
    if imag is None:
        return natives.ours(number, complex, real)
    parts = (lift(call(float, each)).node for each in (real, imag))
    return natives.ours(number, complex, Tracer(builder().joined(*parts)))


def _function(name: str, z: Any, /) -> Any:
    if not holds_traced(z := call(complex, z)):
        natives.run(getattr(cmath, name), z)  # for its errors
    made = natives.ours(getattr(np, {"phase": "angle"}.get(name, name)), lift(z))
    if made.type.is_complex:
        kind = LaunchValueError if name.startswith("log") else LaunchOverflowError
        fix = "use NumPy's function, which gives an infinity instead"
        require(
            np.isfinite(made) | ~np.isfinite(lift(z)), f"Python raises for this cmath.{name}", fix, kind=kind
        )
    return number(Tracer(made.node, WEAK).python_type, made)


@model(cmath.log)
def _log(z: Any, /, *base: Any) -> Any:
    return call(operator.truediv, _log(z), _log(*base)) if base else _function("log", z)


@model(cmath.rect)
def _rect(r: Any, phi: Any, /) -> Any:
    return _complex(*(call(operator.mul, r, call(part, phi)) for part in (math.cos, math.sin)))


model(cmath.polar)(lambda z, /: (call(abs, call(complex, z)), _function("phase", z)))
for _name in "exp log10 sqrt sin cos tan sinh cosh tanh phase isnan isinf isfinite".split():
    model(getattr(cmath, _name))(functools.partial(_function, _name))

"""Give the functions the names that they have in `math`, NumPy and SciPy. Importing this registers them."""

import math
import sys
from functools import reduce
from typing import Any

import numpy as np

from samebits.frontend import func
from samebits.frontend.builtins import library
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.operations.arithmetic import binary
from samebits.frontend.semantics.promotion import as_scalar, convert, float_kind
from samebits.frontend.semantics.values import NONE, ScalarValue, Thing
from samebits.numerics import complex_names as complex_names
from samebits.numerics import error_function, exponential, gamma, logarithm, power, trigonometric
from samebits.numerics.formats import Real

_FUNCTIONS = {
    exponential: "exp exp2 expm1 sinh cosh tanh",
    logarithm: "log log2 log10 log1p asinh acosh atanh",
    power: "pow cbrt hypot",
    trigonometric: "sin cos tan asin acos atan atan2",
    error_function: "erf erfc",
    gamma: "gamma lgamma",
}
# Those whose last bits differ between hosts.
OF_MATH = {name: getattr(math, name) for names in _FUNCTIONS.values() for name in names.split()}

# NumPy's arcsin is its asin, and so on.
for _module, _names in _FUNCTIONS.items():
    for _name in _names.split():
        _spellings = [getattr(package, _name) for package in (math, np) if hasattr(package, _name)]
        library.register_float(getattr(_module, _name), _spellings[-1].__name__, *_spellings)


def register_scipy() -> None:
    """A kernel that names one of SciPy's functions has imported it already."""
    if special := sys.modules.get("scipy.special"):
        library.register_float(error_function.erf, "erf", special.erf)
        library.register_float(error_function.erfc, "erfc", special.erfc)
        library.register_float(gamma.lgamma, "lgamma", special.gammaln)
        library.register_float(gamma.gamma, "gamma", special.gamma)


@func
def radians(x: Real) -> Real:
    return x * (x.dtype(math.pi) / 180)


@func
def degrees(x: Real) -> Real:
    return x * (180 / x.dtype(math.pi))


@func
def square(x: Any) -> Any:
    return x * x


def _alike(emit: Emitter, name: str, *args: Thing) -> list[Thing]:
    scalars = [as_scalar(emit, arg, f"an argument of `{name}`") for arg in args]
    kind = float_kind(emit, scalars)
    return [ScalarValue(convert(emit, scalar, kind.type), kind.weak) for scalar in scalars]


def _log(emit: Emitter, x: Thing, base: Thing = NONE, /) -> Thing:
    if base is NONE:
        return emit.call(np.log, [x], {})
    return binary(emit, "/", *(emit.call(np.log, [arg], {}) for arg in _alike(emit, "log", x, base)))


def _hypot(emit: Emitter, x: Thing, y: Thing, /, *others: Thing) -> Thing:
    return reduce(lambda a, b: emit.call(np.hypot, [a, b], {}), _alike(emit, "hypot", x, y, *others))


@func
def _distance(p: Any, q: Any, /) -> Any:
    sides = tuple([u - v for u, v in zip(p, q, strict=True)])
    return math.hypot(*sides) if len(sides) > 1 else math.fabs(sides[0])


library.register_float(radians, "radians", math.radians, np.radians, np.deg2rad)
library.register_float(degrees, "degrees", math.degrees, np.degrees, np.rad2deg)
library.register(_log, math.log)
library.register(_hypot, math.hypot)
library.register(_distance, math.dist)
library.register(square, np.square)
library.register(lambda emit, x, y, /: binary(emit, "**", x, y), np.power)

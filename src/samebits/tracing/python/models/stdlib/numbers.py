"""Python's own numbers: they raise where NumPy's do not, and never take a bit from the host's library."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.frontend.python.definitions import Const
from samebits.introspection.guards import MISSING
from samebits.ir.types import F64, I64
from samebits.runtime.kernel import kernel
from samebits.tape.ir.functions import MATH
from samebits.tape.ir.integers import range_of
from samebits.tracing.core.refusals import (
    LaunchOverflowError,
    LaunchValueError,
    LaunchZeroDivisionError,
    Raised,
    UnknownValueError,
    refusal,
    unsupported,
)
from samebits.tracing.core.state import Known, builder, current, untraced
from samebits.tracing.core.tracer import SCALAR, WEAK, ArrayLike, Tracer, lift, node_as
from samebits.tracing.python import followed
from samebits.tracing.python.models import natives, unions
from samebits.tracing.python.models.calls import call, model, model_each
from samebits.tracing.python.models.stdlib import attributes, integers
from samebits.tracing.python.state.values import holds_traced, is_plain
from samebits.tracing.rules.checks import require
from samebits.tracing.rules.elementwise import choose, stands_in
from samebits.tracing.rules.formulas import power_by_stand_in
from samebits.tracing.rules.scalars import number

_DIVISIONS = operator.truediv, operator.floordiv, operator.mod, divmod
_COMPARISONS = operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge
_AS_NUMPYS = "use NumPy's scalars and functions, which give an infinity or NaN instead"
_MOST_DIGITS = 22  # the greatest power of ten that is a float


@kernel
def _evaluate(function: Const, operands: Any, out: Any) -> None:
    out[0] = function(*operands)  # type: ignore[operator]


def _function(name: str, *operands: Any) -> Any:
    """One of samebits' functions, in f64."""
    current().roundings += 1
    if holds_traced(operands):
        return Tracer(builder().apply(name, [node_as(each, F64) for each in operands], F64), WEAK)
    out = np.zeros(1)
    with untraced():
        _evaluate.launch(MATH[name], tuple(map(float, operands)), out, threads=1, device="cpu")
    return out.item()


# Operators


def on_constants(function: Callable[..., Any], /, *operands: Any) -> Any:
    """The result on the host, where that is every machine's."""
    result = natives.run(function, *operands)  # for its errors and its type, if not for its value
    numbers = [each for each in (*operands, result) if isinstance(each, complex | np.inexact)]
    if function in (operator.eq, operator.ne) or not (numbers or function is operator.pow):
        return result
    if any(isinstance(each, np.longdouble | np.clongdouble) for each in numbers):
        raise unsupported("arithmetic on a `longdouble`", "work in f64")
    is_complex = any(isinstance(each, complex | np.complexfloating) for each in numbers)
    if is_complex or (function is operator.pow and isinstance(result, np.floating)):
        first = complex(operands[0]) if type(result) is complex else operands[0]
        return natives.ours(function, lift(first), *operands[1:]).concrete()
    return _power(result, *operands) if function is operator.pow else result


def _power(result: Any, base: Any, exponent: Any) -> Any:
    """`result` is the host's."""
    if type(result) is not float or not all(map(math.isfinite, (base, exponent))) or not base:
        return result
    current().roundings += 1
    exact: dict[float, Callable[[], float]] = {
        2: lambda: float(base) * base,
        1: lambda: float(base),
        -1: lambda: 1 / base,
        0.5: lambda: math.sqrt(base),
    }
    return exact[exponent]() if exponent in exact else _function("power", base, exponent)


def _power_of_stand_ins(base: Any, exponent: Any) -> Any:
    """The same, for Python's numbers of which a trace could know both."""
    is_whole = all(lift(each).type is not F64 for each in (base, exponent))
    if is_whole and range_of(node_as(exponent, I64))[1] >= 0:
        if range_of(node_as(exponent, I64))[0] < 0:  # its sign decides the type
            current().prefer_known(lift(exponent).node)
        return natives.as_numpy(operator.pow, base, exponent)
    current().step()
    return Tracer(power_by_stand_in(builder(), node_as(base, F64), node_as(exponent, F64)), WEAK)


def on_traced(function: Callable[..., Any], /, *operands: Any) -> Any:
    """An operator among Python's numbers, of which some are traced."""
    if function in _DIVISIONS:
        _require(operands[1] != 0, "division by zero", operands[1], LaunchZeroDivisionError)
    traced = [each for each in operands if type(each) is Tracer]
    if function not in _COMPARISONS and all(each.type is I64 for each in traced):
        integers.require_small(operands)
    is_real = not any(lift(each).type.is_complex for each in operands if type(each) is not int)
    if function is operator.pow and is_real and all(map(stands_in, traced)):
        result = _power_of_stand_ins(*operands)
    else:
        result = natives.as_numpy(function, *operands)
    if type(result) is Tracer and result.type is I64:
        integers.require_exact(function, [node_as(each, I64) for each in operands], result.node)
    elif function is operator.pow:
        is_special = ~(np.isfinite(lift(operands[0])) & np.isfinite(lift(operands[1])))
        _require(np.isfinite(result) | is_special, "this power is {value}, for which Python raises", result)
    return result


def _require(ok: Any, why: str, value: Any, kind: type[LaunchError] = LaunchValueError) -> None:
    if not holds_traced(ok):
        if not ok:
            raise Raised(kind.__bases__[-1](why.replace("{value}", str(value))))
        return
    require(ok, why, _AS_NUMPYS, value, kind)


# Conversions


def _whole(value: Any) -> Any:
    """`int(value)`."""
    value = lift(value)
    if current().when_known(value.node) is Known.ALWAYS:
        return natives.run(int, value.concrete())
    if value.type.is_float:
        wide = np.astype(value, np.float64) if value.kind is not WEAK else value
        _require(
            (wide >= -(2.0**63)) & (wide < 2.0**63), "{value} cannot become an integer of 64 bits", value
        )
    elif value.type.highest > I64.highest:
        _require(value <= I64.highest, "{value} does not fit an i64", value, LaunchOverflowError)
    return number(int, value)


def _converting(kind: type, /, *args: Any, **keywords: Any) -> Any:
    if len(args) != 1 or is_plain(value := args[0]):
        return natives.pure(kind, *args, **keywords)
    if unions.are_among(args):
        return unions.over_cases(functools.partial(_converting, kind), value)
    if not isinstance(value, ArrayLike):
        for name in (f"__{kind.__name__}__", "__index__"):
            if (method := attributes.method(value, name)) is not MISSING:
                return call(kind, call(method))
        return natives.pure(kind, value)
    if (value := lift(value)).size != 1:
        raise Raised(TypeError(f"an array of shape {value.shape} is not one number"))
    if value.type.is_complex and kind is not bool:
        why = f"`{kind.__name__}` of a complex number would lose its imaginary part"
        raise Raised(TypeError(why)) if value.kind is not SCALAR else refusal(why, "take `.real` or `abs`")
    current().step()
    return _whole(value) if kind is int else number(kind, value)


model_each(_converting, int, float)


@model(bool)
def _bool(value: Any = False) -> Any:
    is_one = isinstance(value, ArrayLike) and lift(value).size == 1
    return _converting(bool, value) if is_one else call(operator.truth, value)


def rounded(value: Any, digits: Any = None) -> Any:
    """`round` of a traced value."""
    current().step()
    if value.type.is_complex:
        raise TypeError("Python cannot round a complex number")
    if digits is None:
        return _whole(np.rint(value) if value.type.is_float else value)
    digits = operator.index(digits)
    if value.kind is not WEAK:
        return Tracer(np.round(value, digits).node, SCALAR)
    if not 0 <= digits <= _MOST_DIGITS:
        raise unsupported(f"`round` of a traced number to {digits} digits", "use np.round")
    if not value.type.is_float:
        return value + 0
    # Python rounds the exact product, so its rounding error settles what looks like a tie.
    b, scale = builder(), float(10**digits)
    product = value * scale
    error: Any = Tracer(b.op("fma", value.node, scale, b.op("neg", product.node)), WEAK)
    is_false_tie = (abs(product - np.rint(product)) == 0.5) & (error != 0)
    nearest = choose(is_false_tie, np.copysign(np.floor(product) + (error > 0), value), np.rint(product))
    return Tracer(choose(abs(product) < 2.0**53, nearest / scale, value).node, WEAK)


# The module `math`

_LARGEST_EXPONENT = 709.782712893384
_POSITIVE, _UNIT = (math.ulp(0), math.inf), (-1, 1)
_ROUNDING = math.floor, math.ceil, math.trunc

# Python raises for a number outside these, except that an infinite one cannot overflow.
_DOMAINS = {
    **dict.fromkeys(("log", "log2", "log10"), _POSITIVE),
    **dict.fromkeys(("asin", "acos"), _UNIT),
    "sqrt": (0, math.inf),
    "acosh": (1, math.inf),
    "log1p": (math.nextafter(-1, 0), math.inf),
    "atanh": (math.nextafter(-1, 0), math.nextafter(1, 0)),
    **dict.fromkeys(("sin", "cos", "tan"), (math.nextafter(-math.inf, 0), math.nextafter(math.inf, 0))),
}
_OVERFLOWS = {
    **dict.fromkeys(("exp", "expm1"), (-math.inf, _LARGEST_EXPONENT)),
    **dict.fromkeys(("sinh", "cosh"), (-710.4758600739439, 710.4758600739439)),
    "exp2": (-math.inf, math.nextafter(1024, 0)),
}
_OWN = (
    "acos acosh asin asinh atan atan2 atanh cbrt cos cosh exp exp2 expm1 log10 log1p log2 sin sinh tan tanh"
)
_EXACT = "copysign degrees fabs fmod isfinite isinf isnan radians sqrt"


def _own(name: str, *operands: Any) -> Any:
    if not holds_traced(operands):
        natives.run(getattr(math, name), *operands)  # for its errors
    elif name in _DOMAINS or name in _OVERFLOWS:
        (x,), (lowest, highest) = operands, _DOMAINS.get(name) or _OVERFLOWS[name]
        is_outside = (x < lowest) | (x > highest)
        ok = np.logical_not(is_outside) | (np.isinf(x) & (name in _OVERFLOWS))
        kind = LaunchOverflowError if name in _OVERFLOWS else LaunchValueError
        _require(ok, f"Python raises for math.{name}({{value}})", x, kind)
    elif name in ("gamma", "lgamma"):
        why, is_whole = f"Python raises for math.{name}({{value}})", (x := operands[0]) == np.floor(x)
        _require(~(is_whole & (x <= 0) & (np.isfinite(x) | (name == "gamma"))), why, x)
        _require(np.isfinite(_function(name, x)) | ~np.isfinite(x), why, x, LaunchOverflowError)
    return _function(name if name in MATH else getattr(np, name).__name__, *operands)


def _exact(name: str, *operands: Any) -> Any:
    if not holds_traced(operands):
        return natives.run(getattr(math, name), *operands)
    if name == "sqrt":
        _require(np.logical_not(operands[0] < 0), "Python raises for math.sqrt({value})", operands[0])
    made = getattr(np, name)(*(Tracer(node_as(each, F64), SCALAR) for each in operands))
    if name == "fmod":
        is_nan = np.isnan(lift(operands[0])) | np.isnan(lift(operands[1]))
        _require(~np.isnan(made) | is_nan, "Python raises for this math.fmod by {value}", operands[1])
    return Tracer(made.node, WEAK)


def _on_floats(formula: Callable[..., Any], /, *args: Any) -> Any:
    if any(isinstance(arg, str | bytes) for arg in args):
        raise Raised(TypeError("must be real number, not str"))
    operands = [call(float, arg) for arg in args]
    if holds_traced(operands):
        current().step()
    return formula(*operands)


def _log(x: Any, *base: Any) -> Any:
    return call(operator.truediv, _own("log", x), _own("log", *base)) if base else _own("log", x)


def _hypot(*sides: Any) -> Any:
    return (
        functools.reduce(functools.partial(_function, "hypot"), sides) if sides[1:] else abs(*sides or [0.0])
    )


def _pow(base: Any, exponent: Any) -> Any:
    if not holds_traced((base, exponent)):
        natives.run(math.pow, base, exponent)
    return call(operator.pow, base, exponent)


def _on_host_or_followed(written: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    is_traced = holds_traced((args, keywords))
    return call(written, *args, **keywords) if is_traced else natives.pure(function, *args, **keywords)


def _counting(written: Any, function: Any, /, *args: Any) -> Any:
    """The result soon outgrows 64 bits, so Python works it out if another trace can know the arguments."""
    try:
        return natives.pure(function, *args)
    except UnknownValueError as error:
        if error.culprits and not current().hints.is_cautious:
            raise
    return call(written, *args)


@model(math.fsum)
def _fsum(terms: Any, /) -> Any:
    terms = terms if isinstance(terms, ArrayLike) else call(list, terms)
    return _on_host_or_followed(followed.fsum, math.fsum, terms)


def _rounding(function: Callable[..., Any], value: Any, /) -> Any:
    if is_plain(value):
        return natives.run(function, value)
    if unions.are_among((value,)):
        return unions.over_cases(functools.partial(_rounding, function), value)
    if not isinstance(value, ArrayLike):
        return call(attributes.required_method(value, f"__{function.__name__}__"))
    value = lift(value)
    return _whole(getattr(np, function.__name__)(value) if value.type.is_float else value)


for _name in (*_OWN.split(), "erf", "erfc", "gamma", "lgamma"):
    model(getattr(math, _name))(functools.partial(_on_floats, functools.partial(_own, _name)))
for _name in _EXACT.split():
    model(getattr(math, _name))(functools.partial(_on_floats, functools.partial(_exact, _name)))
if hasattr(math, "fma"):  # since Python 3.13
    model_each(natives.pure, math.fma)
for _written in followed.OF_MATH:
    model_each(functools.partial(_on_host_or_followed, _written), getattr(math, _written.__name__))
for _written in followed.OF_COUNTING:
    model_each(functools.partial(_counting, _written), getattr(math, _written.__name__))
for _each, _formula in {math.log: _log, math.hypot: _hypot, math.pow: _pow}.items():
    model(_each)(functools.partial(_on_floats, _formula))
model_each(_rounding, *_ROUNDING)
model(math.dist)(lambda p, q: call(math.hypot, *call(list, call(map, operator.sub, p, q))))

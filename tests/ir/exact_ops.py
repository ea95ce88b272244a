"""The op table on bits, in Python integers and fractions, with none of the product's arithmetic."""

import math
import operator
from fractions import Fraction

from samebits.ir.types import BOOL

INF, NAN = math.inf, math.nan
LAYOUTS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}  # exponent and fraction bits


def decode(type_, bits):
    """A Python int, or a Python float, which holds every narrower float exactly."""
    if not type_.is_float:
        return bits - (bits >> type_.bits - 1 << type_.bits) if type_.is_signed else bits
    width, digits = LAYOUTS[type_.label]
    exponent, fraction = bits >> digits & (1 << width) - 1, bits & (1 << digits) - 1
    if exponent == (1 << width) - 1:
        size = NAN if fraction else INF
    else:
        power = max(exponent, 1) - (1 << width - 1) + 1 - digits
        size = math.ldexp(fraction + (bool(exponent) << digits), power)
    return -size if bits >> type_.bits - 1 else size


def encode(type_, number):
    """Wrap an integer, or round a number to the nearest float, ties to even."""
    if not type_.is_float:
        return int(number) % (1 << type_.bits)
    width, digits = LAYOUTS[type_.label]
    infinity = (1 << width) - 1 << digits
    if number != number:
        return infinity | 1 << digits - 1
    sign = (number < 0 or (number == 0 and math.copysign(1, number) < 0)) << type_.bits - 1
    if number in (INF, -INF, 0):
        return sign | (infinity if number else 0)
    size, lowest = abs(Fraction(number)), 2 - (1 << width - 1)
    power = size.numerator.bit_length() - size.denominator.bit_length()
    power = max(power - (size < Fraction(2) ** power), lowest)
    return sign | min((power - lowest << digits) + round(size / Fraction(2) ** (power - digits)), infinity)


def exactly(function):
    """Fractions give the size. Python's floats give NaNs, infinities and the sign of a zero."""

    def apply(*args):
        if all(map(math.isfinite, args)):
            return function(*map(Fraction, args)) or function(*args)
        return function(*args)

    return apply


def divide(a, b):
    return exactly(operator.truediv)(a, b) if b else a * math.copysign(INF, b)


def fma(a, b, c):
    if math.isfinite(a) and math.isfinite(b) and not math.isfinite(c):
        return c
    return exactly(lambda a, b, c: a * b + c)(a, b, c)


def sqrt(a):
    if a < 0 or a in (0, INF) or a != a:
        return NAN if a < 0 else a
    scaled = int(Fraction(a) * 4**700)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**701)


def fmod(a, b):
    if not math.isfinite(a) or b == 0 or b != b:
        return NAN
    return a if math.isinf(b) else math.copysign(Fraction(abs(a)) % Fraction(abs(b)), a)


def float_mod(a, b):
    rest = fmod(a, b)
    if rest == 0:
        return math.copysign(0, b)
    return exactly(operator.add)(rest, b) if (rest < 0) != (b < 0) else rest


def float_floordiv(type_, a, b):
    """NumPy's steps, each rounded to the type."""

    def rounded(number):
        return decode(type_, encode(type_, number))

    if b == 0:
        return divide(a, b)
    rest = fmod(a, b)
    quotient = rounded(divide(rounded(exactly(operator.sub)(a, rest)), b))
    if rest and (rest < 0) != (b < 0):
        quotient = rounded(quotient - 1)
    if quotient == 0:
        return math.copysign(0, a) * math.copysign(1, b)
    low = whole(math.floor)(quotient)
    return low + (quotient - low > 0.5)


def whole(function):
    return lambda a: math.copysign(function(a), a) if math.isfinite(a) else a


def extreme(pick, nan_wins):
    def apply(a, b):
        numbers = [x for x in (a, b) if x == x]
        if len(numbers) < (2 if nan_wins else 1):
            return NAN
        return pick(numbers, key=lambda x: (x, math.copysign(1, x)))

    return apply


COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")}

FLOAT_OPS = COMPARISONS | {
    **{name: exactly(getattr(operator, name)) for name in ("add", "sub", "mul")},
    **{name: whole(getattr(math, name)) for name in ("floor", "ceil", "trunc")},
    **{name: getattr(math, name) for name in ("isnan", "isinf", "isfinite")},
    "div": divide,
    "mod": float_mod,
    "fmod": fmod,
    "min": extreme(min, True),
    "max": extreme(max, True),
    "fmin": extreme(min, False),
    "fmax": extreme(max, False),
    "sqrt": sqrt,
    "fma": fma,
    "round": whole(round),
}


def integer_op(op, type_, a, b=0):
    width = type_.bits
    digits = format(a % (1 << width), f"0{width}b")
    turn = (b if op == "rotl" else -b) % width
    count = b if 0 <= b < width else width
    if op in COMPARISONS or op in ("add", "sub", "mul", "xor"):
        return getattr(operator, op)(a, b)
    return {
        "floordiv": b and a // b,
        "mod": b and a % b,
        "fmod": b and a - b * math.trunc(Fraction(a, b)),
        "neg": -a,
        "abs": abs(a),
        "min": min(a, b),
        "max": max(a, b),
        "and": a & b,
        "or": a | b,
        "not": ~a,
        "shl": a * 2**count,
        "shr": a // 2**count,
        "rotl": int(digits[turn:] + digits[:turn], 2),
        "rotr": int(digits[turn:] + digits[:turn], 2),
        "popcount": digits.count("1"),
        "clz": width - len(digits.lstrip("0")),
        "ctz": width - len(digits.rstrip("0")),
        "reverse_bits": int(digits[::-1], 2),
        "mulhi": a * b >> width,
        "add_sat": clamp(type_, a + b),
        "sub_sat": clamp(type_, a - b),
    }[op]


def clamp(type_, number):
    return min(max(number, type_.lowest), type_.highest)


def cast(source, target, number):
    if target is BOOL:
        return number != 0
    if source.is_float and not target.is_float:
        return clamp(target, number) if number == number else 0
    return number


def exact_result(op, type_, result, bits):
    """The bits that `op` must give for operands of `type_` with these bits."""
    sign = 1 << type_.bits - 1
    if op == "select":
        return bits[1] if bits[0] else bits[2]
    if op == "bitcast":
        return bits[0]
    if type_.is_float and op in ("neg", "abs", "copysign"):
        return bits[0] % sign + {"neg": ~bits[0], "abs": 0, "copysign": bits[-1]}[op] // sign % 2 * sign
    numbers = [decode(type_, pattern) for pattern in bits]
    if op == "cast":
        return encode(result, cast(type_, result, *numbers))
    if not type_.is_float:
        return encode(result, integer_op(op, type_, *numbers))
    return encode(result, float_floordiv(type_, *numbers) if op == "floordiv" else FLOAT_OPS[op](*numbers))

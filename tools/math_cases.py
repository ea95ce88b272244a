"""The math functions, their exact values, and seeded inputs that reach their hard places.

Inputs are made with integer and IEEE arithmetic alone, so that they are the same on every machine.
"""

import math
import zlib

import numpy as np
from mpmath import mp, mpf

EXP_AND_LOG = "exp exp2 expm1 log log2 log10 log1p pow".split()
OTHERS = "cbrt hypot sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc".split()
ULP_LIMITS = dict.fromkeys(EXP_AND_LOG, 1) | dict.fromkeys(OTHERS, 2)
TWO_ARGUMENTS = ("pow", "hypot", "atan2")
TYPES = {"f32": np.float32, "f64": np.float64}

# Where a function has a zero or a pole, or where its code changes course.
_LANDMARKS = {
    "exp": (
        0.34657359,
        -0.34657359,
        88.722839,
        -87.336545,
        -103.972077,
        709.782712893384,
        -745.1332191019411,
    ),
    "exp2": (0.5, -0.5, 128, -126, -150, 1024, -1022, -1075),
    "expm1": (0.34657359, -0.34657359, 1.03972077, -17, 17, -37, 37, 88.722839, 709.782712893384),
    "log": (1, 0.7071067811865476, 1.4142135623730951, 1.6487212707, 0.6065306597, 1.2840254),
    "log1p": (-1, -0.2928932188134524, 0.41421356237309503, 0.5, 0.6487212707, 1.8284271247),
    "asin": (0.5, 1, -0.5, -1, 0.8414709848),
    "atan": (0.5, 1, 2, 0.25),
    "sinh": (0.34657359, 0.48121182, 1.03972077, 8.3, 18.5, 89.415985, 710.4758600739439),
    "tanh": (0.625, 0.5493061443, 9, 19),
    "asinh": (0.25, 0.5, 1, 2.0**23, 2.0**52),
    "acosh": (1, 1.03125, 1.125, 1.5, 2.0**23, 2.0**52),
    "atanh": (1, -1, 0.125, 0.2, 0.24, 0.5),
    "erf": (1, 0.47693627, 3.9, 5.9),
    "erfc": (0.25, 0.47693627, 0.81341985, 9.2, 10.05, 26.55, 27.22),
    "sin": (0.7853981633974483, 0.5235987755982988, 2.0**17, 2.0**30),
    "cbrt": (1, 8, 0.7071067811865476, 2.8284271247461903),
}
_ALIKE = {"log2": "log", "log10": "log", "acos": "asin", "cosh": "sinh", "cos": "sin", "tan": "sin"}

# The f32 and the f64 that are nearest to a multiple of pi/2.
_NEAREST_TO_A_QUARTER_TURN = {np.float32: 16367173 * 2.0**72, np.float64: 6381956970095103 * 2.0**797}


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.5, 1, 1.5, 2, 3, 1 / info.eps + 1]
    sizes = np.array([*sizes, 1e30, info.max, np.inf, np.nan], dtype)
    payload = (sizes[-2:-1].view(f"u{info.bits // 8}") + 5).view(dtype)  # a signalling NaN
    return np.concatenate([sizes, payload, -sizes, -payload])


class _Draws:
    def __init__(self, seed, dtype, count):
        self._source, self.dtype, self.count = np.random.PCG64(seed), dtype, count

    def integers(self, low, high):
        return (self._source.random_raw(self.count) % (high - low + 1)).astype(np.int64) + low

    def bit_patterns(self):
        return self._source.random_raw(self.count).astype(f"u{self.dtype().itemsize}").view(self.dtype)

    def between(self, low, high):
        return low + (high - low) * ((self._source.random_raw(self.count) >> 11) * 2.0**-53)

    def scaled(self, low, high):
        """Either sign, with a binary exponent in that range."""
        return np.ldexp(self.between(1, 2), self.integers(low, high)) * (2 * self.integers(0, 1) - 1)

    def near(self, points, closest):
        chosen = np.array(points)[self.integers(0, len(points) - 1)]
        return chosen + chosen * self.scaled(-closest, -3)


def _one_argument(name, draws, precision):
    landmarks = _LANDMARKS[_ALIKE.get(name, name)]
    reach = max(abs(point) for point in landmarks if abs(point) < (200 if precision == 24 else 2000))
    groups = [
        draws.bit_patterns(),
        draws.scaled(-precision - 3, 7),
        draws.between(-1, 1),
        draws.between(-reach, reach),
        draws.between(0, 4),
        draws.near(landmarks, precision),
        draws.near(landmarks, 7),
        draws.scaled(0, 34),
    ]
    if name in ("sin", "cos", "tan"):
        groups[3] = np.rint(draws.scaled(0, 31 if precision > 24 else 18)) * (math.pi / 2)
        groups[3][0] = _NEAREST_TO_A_QUARTER_TURN[draws.dtype]
    return [(group,) for group in groups]


def _two_arguments(name, draws, precision):
    info = np.finfo(draws.dtype)
    low, high = info.minexp - precision, info.maxexp
    groups = [(draws.bit_patterns(), draws.bit_patterns()), (draws.between(-4, 4), draws.between(-4, 4))]
    if name != "pow":
        for x in (draws.scaled(low, high), draws.scaled(low, low + precision), draws.scaled(high - 2, high)):
            groups.append((x, x * draws.scaled(-2, 1)))
        x = draws.scaled(-9, 9)
        return [*groups, (x, x * draws.scaled(-30, 30)), (x, x * draws.near((0.5, 1, 2), 9))]
    # Exponents that carry the result over the whole range, by a rough log2 of the base.
    for x in (abs(draws.scaled(low, high)), draws.between(0.7, 1.42), draws.near([1], precision)):
        mantissa, exponent = np.frexp(x * 0.7071)
        mantissa = mantissa / 0.7071
        groups.append((x, draws.between(low, high) / (exponent + 2.9 * (mantissa - 1) / (mantissa + 1))))
    edges = draws.near((0.7071067811865476, 1.4142135623730951), 9)
    return [
        *groups,
        (edges, draws.between(-2 * high, 2 * high)),
        (draws.scaled(-3, 3), draws.integers(-40, 40)),
    ]


def inputs(name, dtype, count, seed=0):
    """One array for each argument: about `count` samples, then all combinations of the special values."""
    draws = _Draws([zlib.crc32(name.encode()), seed], dtype, max(count // 8, 1))
    special = special_values(dtype)
    with np.errstate(all="ignore"):
        make = _two_arguments if name in TWO_ARGUMENTS else _one_argument
        groups = make(name, draws, np.finfo(dtype).nmant + 1)
        groups.append([grid.ravel() for grid in np.meshgrid(*[special] * len(groups[0]))])
        return [
            np.concatenate([part.astype(dtype) for part in column]) for column in zip(*groups, strict=True)
        ]


_BY_MPMATH = {
    "exp2": lambda x: mp.power(2, x),
    "log2": lambda x: mp.log(x, 2),
    "pow": mp.power,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
}


def ulp_error(name, got, *args):
    """By mpmath, for finite arguments at which the function is real. Infinity stands for 2^maxexp."""
    info = np.finfo(type(got))
    with mp.workprec(100):
        top = mp.ldexp(1, info.maxexp)
        exact = (_BY_MPMATH.get(name) or getattr(mp, name))(*(mpf(float(arg)) for arg in args))
        exact, got = (max(-top, min(top, value)) for value in (exact, mpf(float(got))))
        exponent = min(max(mp.frexp(exact)[1] - 1, info.minexp), info.maxexp - 1) if exact else info.minexp
        return float(mp.ldexp(abs(got - exact), info.nmant - exponent))

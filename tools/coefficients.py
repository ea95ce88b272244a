"""Derive every constant of the math functions, and write src/samebits/numerics/coefficients.py.

Results are frozen, so this script's job is to show where the numbers come from: it regenerates the
module byte for byte. All arithmetic is mpmath's or `decimal`'s, and so the same on every machine.
"""

import textwrap
from decimal import Decimal, localcontext
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mpmath import mp, mpf

MODULE = Path(__file__).parent.parent / "src" / "samebits" / "numerics" / "coefficients.py"

DIGITS = 60
NODES = 300
LAWSON_STEPS = 30


class Format(NamedTuple):
    name: str
    width: int
    precision: int
    bias: int

    def round(self, value, direction="n"):
        return mp.fadd(value, 0, prec=self.precision, rounding=direction)

    def split(self, value, count=2, direction="n"):
        """Floats that add up to `value`, the largest first."""
        head = self.round(value, direction)
        return [head, *(self.split(value - head, count - 1) if count > 1 else [])]

    def pick(self, single, double):
        return single if self.width == 32 else double


FORMATS = Format("SINGLE", 32, 24, 127), Format("DOUBLE", 64, 53, 1023)


class Fit(NamedTuple):
    coefficients: list
    error: float  # the worst, weighted, in units of 2^-precision


def fit(form, count, low, high, target, weight):
    """The polynomial with `count` float coefficients that keeps `weight * (polynomial - target)` least.

    Lawson's iteration finds the weights under which least squares gives the minimax polynomial. Then the
    coefficients are rounded from the lowest up, and each time the rest are fitted again to make up for it.
    """
    middle, radius = (mpf(high) + low) / 2, (mpf(high) - low) / 2
    nodes = [middle + radius * mp.cospi((n + mpf(0.5)) / NODES) for n in range(NODES)]
    xs, ys, weights = ([Decimal(str(f(x))) for x in nodes] for f in (mpf, target, weight))

    def errors(coefficients):
        values = [0] * NODES
        for coefficient in reversed(coefficients):
            values = [value * x + coefficient for value, x in zip(values, xs, strict=True)]
        return [abs(w * (value - y)) for w, value, y in zip(weights, values, ys, strict=True)]

    emphasis = [w * w for w in weights]
    for _ in range(LAWSON_STEPS):
        rows = _triangular_system(xs, ys, emphasis, count)
        misses = errors(_solve(rows, lambda exact: exact))
        emphasis = [e * miss for e, miss in zip(emphasis, misses, strict=True)]
    rounded = _solve(rows, lambda exact: Decimal(float(form.round(mpf(str(exact))))))
    return Fit(rounded, float(max(errors(rounded))) * 2.0**form.precision)


def _triangular_system(xs, ys, emphasis, count):
    """The normal equations, eliminated so that row n has only the coefficients up to n."""
    terms, moments, sides = emphasis, [], []
    for _ in range(2 * count - 1):
        moments.append(sum(terms))
        sides.append(sum(term * y for term, y in zip(terms, ys, strict=True)))
        terms = [term * x for term, x in zip(terms, xs, strict=True)]
    rows = [[*moments[n : n + count], sides[n]] for n in range(count)]
    for pivot in reversed(range(count)):
        for n in range(pivot):
            factor = rows[n][pivot] / rows[pivot][pivot]
            rows[n] = [a - factor * b for a, b in zip(rows[n], rows[pivot], strict=True)]
    return rows


def _solve(rows, rounded):
    found = []
    for n, row in enumerate(rows):
        found.append(rounded((row[-1] - sum(a * b for a, b in zip(row, found, strict=False))) / row[n]))
    return found


def fit_in_square(form, count, high, target, weight):
    """Like `fit`, for a polynomial in x^2 with x up to `high`."""
    return fit(form, count, 0, mpf(high) ** 2, lambda z: target(mp.sqrt(z)), lambda z: weight(mp.sqrt(z)))


def fit_odd(form, count, high, function):
    """P of function(x) = x + x^3 P(x^2), for the least relative error."""
    return fit_in_square(form, count, high, lambda x: (function(x) - x) / x**3, lambda x: x**3 / function(x))


def fit_even(form, count, high, function):
    """P of function(x) = 1 + x^2 P(x^2), for the least relative error."""
    return fit_in_square(form, count, high, lambda x: (function(x) - 1) / x**2, lambda x: x**2 / function(x))


def exponentials(form):
    pick, edge = form.pick, mp.ln2 / 2 * mpf("1.001")
    return {
        "LN2": form.split(mp.ln2),
        "EXP_LIMIT": form.round((form.bias + form.precision + 1) * mp.ln2),
        "EXPM1_RANGE": [form.round(n * mp.ln2) for n in (-form.precision - 2, form.bias + mpf("1.4"))],
        "COSH_LIMIT": form.round((form.bias + mpf("2.4")) * mp.ln2),
        "EXP": fit(
            form, pick(5, 10), -edge, edge, lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.exp(r)
        ),
        "EXP2": fit(form, pick(6, 11), -0.5, 0.5, lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r),
        "EXPM1": fit(
            form,
            pick(5, 10),
            -edge,
            edge,
            lambda r: (mp.expm1(r) - r - r**2 / 2) / r**3,
            lambda r: r**3 / mp.expm1(r),
        ),
        "SINH": fit_odd(form, pick(3, 5), edge, mp.sinh),
        "COSH": fit_even(form, pick(3, 5), edge, mp.cosh),
        "TANH": fit_odd(form, pick(5, 11), 0.625, mp.tanh),
    }


def logarithms(form):
    pick = form.pick
    low, high, ratio = mp.sqrt(0.5) - 1, mp.sqrt(2) - 1, 3 - mp.sqrt(8)

    def by_polynomial():
        return fit(
            form, 8, low, high, lambda f: (mp.log1p(f) - f + f**2 / 2) / f**3, lambda f: f**3 / mp.log1p(f)
        )

    def by_ratio():
        return fit_in_square(
            form, 7, ratio, lambda s: 2 * (mp.atanh(s) - s) / s**3, lambda s: s**3 / (2 * mp.atanh(s))
        )

    return {
        "SQRT_HALF": form.round(mp.sqrt(0.5)),
        "LOG2_E": form.split(1 / mp.ln2),
        "LOG10_E": form.split(1 / mp.ln10),
        # Both parts are positive, so that an infinite exponent gives an infinite logarithm.
        "LN2_DOWN": form.split(mp.ln2, direction="d"),
        "LOG10_2_DOWN": form.split(mp.log10(2), direction="d"),
        "LOG": pick(by_polynomial, by_ratio)(),
        "TWO_THIRDS": form.split(mpf(2) / 3),
        "POW": fit_in_square(
            form,
            pick(3, 8),
            ratio,
            lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5,
            lambda s: s**5 / (2 * mp.atanh(s)),
        ),
        "CBRT": fit(form, 6, low, high, lambda f: 1 / mp.cbrt(1 + f), lambda f: mp.cbrt(1 + f)),
        "CBRT_STEPS": [form.round(mp.cbrt(2) ** n) for n in (1, -1)],
    }


def trigonometry(form):
    pick, edge = form.pick, mp.pi / 4 * form.pick(mpf("1.01"), mpf("1.000001"))
    count = (form.bias - form.precision) // form.width + 4
    with mp.workprec(form.width * (count + 1)):
        digits = int(mp.ldexp(2 / mp.pi, form.width * count))
    return {
        "HALF_PI": form.split(mp.pi / 2, 3),
        "TWO_OVER_PI": form.round(2 / mp.pi),
        "TWO_OVER_PI_WORDS": [digits >> (form.width * n) & (2**form.width - 1) for n in range(count)][::-1],
        "SIN": fit_odd(form, pick(3, 6), edge, mp.sin),
        "COS": fit_even(form, pick(4, 7), edge, mp.cos),
        "TAN": fit_odd(form, pick(7, 14), edge, mp.tan),
        "ASIN": fit_odd(form, pick(5, 12), 0.5, mp.asin),
        "ATAN": fit_odd(form, pick(5, 12), 0.5, mp.atan),
    }


def error_functions(form):
    pick, pole = form.pick, form.pick(2, 4)
    erf_limit, erfc_limit = pick(4, 6), pick(10.25, 27.5)

    def scaled_erfc(v):
        x = pole * v / (1 - v)
        return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)

    return {
        "ERF_LIMIT": mpf(erf_limit),
        "ERF_NEAR": fit_in_square(form, pick(7, 12), 1, lambda x: mp.erf(x) / x - 1, lambda x: x / mp.erf(x)),
        "ERF_FAR": fit(
            form,
            pick(7, 18),
            0,
            erf_limit - 1,
            lambda u: mp.log(mp.erfc(1 + u), 2),
            lambda u: mp.ln2 * mp.erfc(1 + u) + mp.ldexp(1, -form.precision),
        ),
        "ERFC_LIMIT": mpf(erfc_limit),
        "ERFC_POLE": mpf(pole),
        "ERFC": fit(
            form,
            pick(11, 22),
            -0.5,
            erfc_limit / (mpf(erfc_limit) + pole) - 0.5,
            lambda q: (scaled_erfc(q + 0.5) - 1) / (q + 0.5),
            lambda q: (q + 0.5) / scaled_erfc(q + 0.5),
        ),
    }


def gamma_functions(form):
    def near_two(t):
        return mp.loggamma(2 + t) / t

    def past_stirling(x):
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    return {
        "LGAMMA_NEAR": fit(form, form.pick(8, 18), -0.5, 0.5, near_two, lambda t: 1 / near_two(t)),
        "LGAMMA_FAR": fit_in_square(
            form, form.pick(2, 6), 0.125, lambda r: past_stirling(1 / r), lambda r: r * r
        ),
        "STIRLING": form.round((mp.log(2 * mp.pi) - 1) / 2),
    }


def normal_quantiles(form):
    """Polynomials in w = -log(1 - x^2), for sqrt(2) erfinv(x) / x."""

    @cache
    def ratio(w):
        x = mp.sqrt(-mp.expm1(-w))
        return mp.sqrt(2) * mp.erfinv(x) / x

    def piece(count, low, high, function):
        return fit(form, count, low, high, function, lambda u: 1 / function(u))

    return {
        "NORMAL_CENTRE": piece(form.pick(10, 24), -3.125, 3.125, lambda u: ratio(u + 3.125)),
        "NORMAL_TAIL": piece(form.pick(11, 28), -1.5, 2.6, lambda u: ratio((u + 4) ** 2)),
    }


def entry(name, value):
    note = f"  # off by at most {value.error:.2g}" if isinstance(value, Fit) else ""
    numbers = value.coefficients if isinstance(value, Fit) else value
    if not isinstance(numbers, list):
        return f'    "{name}": {float(numbers)!r},'
    text = " ".join(f"{n:#x}," if isinstance(n, int) else f"{float(n)!r}," for n in numbers)
    rows = textwrap.wrap(text, 110, initial_indent=" " * 8, subsequent_indent=" " * 8, break_on_hyphens=False)
    return "\n".join([f'    "{name}": ({note}', *rows, "    ),"])


HEADER = '''"""Written by tools/coefficients.py; do not edit.

A tuple is a polynomial from its constant term up, or the parts of a constant from the largest down.
A polynomial's note gives its share of the relative error, in units of 2^-24 or 2^-53.
"""

# fmt: off'''


FAMILIES = exponentials, logarithms, trigonometry, error_functions, gamma_functions, normal_quantiles


def module_text(families=FAMILIES):
    lines = [HEADER]
    with mp.workdps(DIGITS), localcontext(prec=2 * DIGITS):
        for form in FORMATS:
            lines += ["", f"{form.name} = {{"]
            for family in families:
                lines += [entry(name, value) for name, value in family(form).items()]
            lines.append("}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    MODULE.write_text(module_text(), encoding="utf-8")

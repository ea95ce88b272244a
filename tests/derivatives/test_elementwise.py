"""Each elementwise rule against mpmath's differences, and the manual's table of ties and kinks."""

import math

import mpmath
import numpy as np
import pytest
from scipy import ndimage, special

import samebits as sb
from samebits.ir.ops import OPS, Form
from samebits.ir.types import F64
from samebits.tape.derivatives.activity import varying_arguments
from samebits.tape.derivatives.elementwise import chained
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.functions import MATH

ANY, POSITIVE, UNIT = (
    [-3.7, -0.4, 0.0, 1e-3, 0.6, 5.2],
    [1e-5, 0.3, 1.0, 2.5, 40.0, 1e6],
    [-0.99, -0.2, 0.0, 0.7],
)
NONZERO, OTHER = [-3.7, -0.4, -1e-4, 1e-3, 0.6, 5.2], [1.3, -0.7, 2.1, -1.9, 0.25, 0.9]


def same(name, *points):
    return getattr(np, name), getattr(mpmath, name.replace("arc", "a")), *points


# Our function, mpmath's, and the points for each argument.
CASES = {
    **{name: same(name, ANY) for name in "exp expm1 sin cos tan arctan sinh cosh arcsinh tanh".split()},
    **{name: same(name, ANY) for name in ("radians", "degrees")},
    **{name: same(name, POSITIVE) for name in ("log", "log10", "log1p", "sqrt", "cbrt")},
    **{name: same(name, UNIT) for name in ("arcsin", "arccos", "arctanh")},
    "arccosh": same("arccosh", [1.001, 2.0, 1e8]),
    "hypot": same("hypot", ANY, OTHER),
    "arctan2": same("arctan2", NONZERO, OTHER),
    "power": same("power", POSITIVE, OTHER),
    "deg2rad": (np.deg2rad, mpmath.radians, ANY),
    "rad2deg": (np.rad2deg, mpmath.degrees, ANY),
    "exp2": (np.exp2, lambda x: 2**x, ANY),
    "log2": (np.log2, lambda x: mpmath.log(x, 2), POSITIVE),
    "erf": (special.erf, mpmath.erf, ANY),
    "erfc": (special.erfc, mpmath.erfc, ANY),
    "gamma": (special.gamma, mpmath.gamma, [*NONZERO, 40.5]),
    "ldexp": (lambda x: np.ldexp(x, 3) + np.frexp(x * 0 + 5)[0] * x, lambda x: 8.625 * x, ANY),
    "nextafter": (np.nextafter, lambda x, y: x, ANY, OTHER),
    "lgamma": (special.gammaln, lambda x: mpmath.log(abs(mpmath.gamma(x))), [*NONZERO, 1e5]),
    "expit": (special.expit, mpmath.sigmoid, ANY),
    "log of expit": (lambda x: np.log(special.expit(x)), lambda x: mpmath.log(mpmath.sigmoid(x)), [-400.0]),
    "logit": (special.logit, lambda x: mpmath.log(x / (1 - x)), [0.01, 0.4, 0.9]),
    "ndtr": (special.ndtr, mpmath.ncdf, ANY),
    "xlogy": (special.xlogy, lambda x, y: x * mpmath.log(y), ANY, POSITIVE),
    "sinc": (np.sinc, mpmath.sincpi, [-3.7, 0.0, 0.6]),
    "logaddexp": (np.logaddexp, lambda x, y: mpmath.log(mpmath.exp(x) + mpmath.exp(y)), ANY, ANY[::-1]),
    "softplus": (lambda x: np.logaddexp2(0, x), lambda x: mpmath.log(1 + 2**x, 2), ANY),
    "modf": (lambda x: np.modf(x)[0], lambda x: x - int(x), ANY),
    "divide": (np.divide, lambda x, y: x / y, ANY, OTHER),
    "remainder": (np.remainder, lambda x, y: x - y * mpmath.floor(x / y), NONZERO, OTHER),
    "fmod": (np.fmod, lambda x, y: x - y * int(x / y), NONZERO, OTHER),
    "copysign": (np.copysign, lambda x, y: abs(x) * mpmath.sign(y), NONZERO, OTHER),
    "abs": (np.abs, abs, NONZERO),
    "maximum": (np.maximum, max, ANY, OTHER),
    "minimum": (np.minimum, min, ANY, OTHER),
    "fmax": (np.fmax, max, ANY, OTHER),
    "fmin": (np.fmin, min, ANY, OTHER),
    "polynomial": (*[lambda x, y: -(x**3) * y - y**-2 + x] * 2, ANY, OTHER),
    "whole powers as floats": (lambda x: x**3.0 + x**0.0, lambda x: x**3 + 1, ANY),
}


def test_every_math_function_has_a_case():
    assert CASES.keys() >= MATH.keys()


@pytest.mark.parametrize(
    "op", [op for op in OPS.values() if "f" in op.kinds and op.form is Form.SAME], ids=lambda op: op.name
)
def test_every_op_on_floats_is_a_step_or_has_a_rule(op):
    b = PartsBuilder()
    t, *operands = (b.input(F64, (3,)) for _ in range(1 + op.arity))
    for at in varying_arguments(op.name, [t.type] * op.arity, t.type):
        assert chained(b, op.name, operands, b.op(op.name, *operands), at, t).form == t.form


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives_against_mpmath(name):
    ours, exact, *points = CASES[name]
    positions = tuple(range(len(points)))
    slopes = sb.grad(lambda *xs: ours(*xs).sum(), positions)

    @sb.jit(device="reference")
    def derivatives(*xs):
        first, second = sb.jvp(slopes, xs, tuple(np.ones_like(x) for x in xs))
        return first, second

    first, second = derivatives(*map(np.array, points))
    with mpmath.workdps(220 if name == "log of expit" else 40):
        for at, point in enumerate(zip(*points, strict=True)):
            for position in positions:
                once = [int(each == position) for each in positions]
                twice = ([count + (each == other) for each, count in enumerate(once)] for other in positions)
                wanted = mpmath.diff(exact, point, once), sum(mpmath.diff(exact, point, n) for n in twice)
                assert first[position][at] == pytest.approx(float(wanted[0]), rel=1e-11, abs=1e-30)
                assert second[position][at] == pytest.approx(float(wanted[1]), rel=1e-8, abs=1e-13)


def both_modes(f, x):
    """The gradient of the sum, which forward mode must find too."""

    @sb.jit(device="reference")
    def run(x):
        total = lambda x: np.sum(f(x))  # noqa: E731
        return sb.grad(total)(x), sb.vmap(lambda t: sb.jvp(total, (x,), (t,))[1])(np.eye(len(x)))

    backwards, forwards = run(np.array(x, float))
    np.testing.assert_allclose(forwards, backwards, rtol=1e-14)
    return backwards.tolist()


def greatest_by_cell(x):
    cells = np.ones(2)
    np.maximum.at(cells, [0, 0, 1], x)
    return cells


def last_store_wins(x):
    cells = np.zeros(2)
    cells[[0, 0, 1]] = x
    return cells


KNOTS = np.array([0.0, 1, 2])


@pytest.mark.parametrize(
    ("f", "x", "wanted"),
    [
        (np.abs, [-2, 0, 3], [-1, 0, 1]),
        (lambda x: np.maximum(x, 0), [-2, 0, 3], [0, 0.5, 1]),
        (lambda x: np.fmin(x, 1), [math.nan, 1, 0], [0, 0.5, 1]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 1], [0, 0.5, 1, 0.5]),
        (np.max, [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: max(x[0], x[1]), [3, 3], [1, 0]),
        (greatest_by_cell, [2, 2, 1], [0.5, 0.5, 0.5]),
        (last_store_wins, [1, 2, 3], [0, 1, 1]),
        (np.prod, [2, 0, 3], [0, 6, 0]),
        (lambda x: np.floor(x) + np.sign(x) + x // 2 + x.astype(int) + np.round(x, 1), [0, 1.5], [0, 0]),
        (lambda x: x % 2, [0, 2, 3], [1, 1, 1]),
        (np.sqrt, [0, 4], [math.inf, 0.25]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (lambda x: np.hypot(x[0], x[1]) + np.arctan2(x[0], x[1]), [0, 0], [0, 0]),
        (lambda x: x[0] ** x[1], [0, 2], [0, 0]),
        (lambda x: np.interp(x, KNOTS, KNOTS**2), [-1, 0, 1, 2, 3], [0, 1, 3, 3, 0]),
        (lambda x: ndimage.correlate(KNOTS, x, mode="constant"), [0, 1, 0], [1, 3, 3]),
        (lambda x: np.gradient(KNOTS**2, x)[1], [0, 1, 2], [0, 2, -2]),
    ],
)
def test_ties_and_kinks(f, x, wanted):
    assert both_modes(f, x) == wanted


def overwritten(x):
    y = np.array([[0, 0, 0.25], [np.nan, 1, 1]]) @ x
    y[1] = 0
    return y


def through_a_mask(x):
    y = np.zeros_like(x)
    y[x > 0] = np.sqrt(x[x > 0])
    return y


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x > 0, np.sqrt(x), 0),
        lambda x: np.where(x > 0, np.exp(np.log(x) / 2) * (x / x), 0),
        lambda x: np.sqrt(x, where=x > 0, out=np.zeros_like(x)),
        lambda x: np.nansum(np.sqrt(x[[0, 2]])),
        lambda x: np.sqrt(x)[2:],
        lambda x: np.sum(x**0.5, where=x > 0),
        lambda x: np.piecewise(x, [x > 0], [np.sqrt, 0]),
        lambda x: sum(np.sqrt(each) if each > 0 else 0.0 for each in x),
        lambda x: np.where(x[:, None] > 0, np.sqrt(x)[:, None] @ (x[None, 2:] ** 0.0), 0),
        lambda x: np.where(x > 0, np.sqrt(x[None, 2:]) @ (np.log(x) / np.log(x))[None], 0),
        lambda x: (np.array([[0, 0, 0.25], [np.nan, 1, 1]]) @ x)[:1],
        through_a_mask,
        overwritten,
    ],
)
def test_a_branch_that_was_not_taken_adds_no_nan(f):
    assert both_modes(f, [-1, 0, 4]) == pytest.approx([0, 0, 0.25], abs=1e-15)


def test_a_zero_cotangent_keeps_its_own_derivative():
    hessian = sb.jacobian(sb.grad(lambda x: np.sum(np.sin(x) ** 2)))
    assert hessian(np.zeros(2), device="reference").tolist() == [[2, 0], [0, 2]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, "bf16"])
def test_a_gradient_has_the_type_of_its_argument(dtype):
    x = np.array([-1, 0.5, 4]).astype(sb.bf16 if dtype == "bf16" else dtype)
    gradient = sb.grad(lambda x: (abs(x) * x[::-1]).sum() + x[[1, 1]].max())(x, device="reference")
    assert (gradient.dtype, gradient.tolist()) == (x.dtype, [0, 2, 0])

"""The functions that SymPy's `lambdify` writes, which have no file."""

import numpy as np
import pytest

import samebits as sb

sp = pytest.importorskip("sympy")

x, y = sp.symbols("x y", real=True)
R = sp.Rational
POLYNOMIAL = sp.expand((x + 2 * y - R(1, 3)) ** 5)
FORMULAS = [
    POLYNOMIAL,
    sp.horner(sp.legendre(7, x)),
    sp.exp(-((x - y) ** 2) / 2) / sp.sqrt(2 * sp.pi) + sp.E * sp.GoldenRatio - sp.EulerGamma + sp.log(2),
    sp.sin(x) * sp.cos(y) + sp.tan(x / 3) + sp.atan2(y, x) + sp.asin(x / 4) + sp.acos(y / 4) + sp.atan(x),
    sp.sinh(x) + sp.cosh(y) * sp.tanh(x) + sp.asinh(x) + sp.acosh(2 + y**2) + sp.atanh(x / 4),
    sp.sec(x) + sp.cot(y) + sp.sech(x) + sp.acot(y) + sp.sinc(x),
    y ** R(3, 2) + y ** R(-1, 3) + sp.cbrt(y) + y**x + 2**x + sp.log(y, 10) + 1 / sp.sqrt(y) + x**-2,
    sp.Abs(x) + sp.sign(x) + sp.floor(x) + sp.ceiling(y) + sp.Mod(x, 2) + sp.frac(y),
    sp.Piecewise((0.5, x < -1), (x**2, (x <= 1) & (y > 1)), (y, (x > 2) | sp.Eq(y, 1)), (sp.exp(x), True)),
    sp.Piecewise((x, sp.Not(x > 0) & sp.Ne(y, 1)), (sp.oo, True)),
    sp.Max(x, y) + sp.Min(x, y, 1) + sp.Max(0, x),
    sp.Heaviside(x) * y,
    sp.diff(sp.Max(x, 0) ** 2 * sp.exp(sp.sin(x * y)), x),
    sp.Sum(x ** sp.Symbol("k") / (1 + sp.Symbol("k")), (sp.Symbol("k"), 0, 12)),
    [x + y, (x * y, sp.sin(x + y)), 3],
    sp.Matrix([[sp.cos(x + y), -sp.sin(x + y)], [x * y, sp.exp(x + y)]]),
    sp.Integer(7),
]
X, Y = np.linspace(-2.9, 2.9, 8), np.linspace(0.3, 2.5, 8)


def assert_close(got, wanted):
    if isinstance(wanted, list | tuple):
        assert type(got) is type(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_close(*pair)
    else:
        np.testing.assert_allclose(got, wanted, rtol=1e-11, strict=True)


def agrees(function, *args):
    assert_close(sb.jit(function, device="reference")(*args), function(*args))


@pytest.mark.parametrize(("modules", "cse"), [("numpy", False), ("scipy", True)])
@pytest.mark.parametrize("formula", FORMULAS)
def test_on_arrays(formula, modules, cse):
    agrees(sp.lambdify((x, y), formula, modules, cse=cse), X, Y)


@pytest.mark.parametrize("modules", ["math", None])
@pytest.mark.parametrize("formula", [each for each in FORMULAS if not isinstance(each, sp.Matrix)])
def test_on_numbers(formula, modules):
    function = sp.lambdify((x, y), formula, modules)
    jitted = sb.jit(function, device="reference")
    for args in ((-1.5, 0.5), (0.25, 2.0), (2.5, 0.75)):
        assert_close(jitted(*args), function(*args))


def test_special_functions():
    formula = sp.erf(x) + sp.erfc(y)
    agrees(sp.lambdify((x, y), formula, "scipy"), X, Y)
    agrees(sp.lambdify((x, y), formula, "math"), 0.5, 1.5)
    with pytest.raises(sb.CompileError, match="jv"):
        sb.jit(sp.lambdify(x, sp.besselj(0, x), "scipy"))(X)


def test_vectors_and_matrices_as_arguments():
    jacobian = sp.Matrix([x * y - sp.sin(x), y**3 + x]).jacobian([x, y])
    agrees(sp.lambdify([(x, y)], jacobian), np.array([0.5, 1.5]))
    agrees(sp.lambdify([sp.Matrix([x, y])], jacobian, cse=True), np.array([0.5, 1.5]))
    a, v = sp.MatrixSymbol("A", 2, 2), sp.MatrixSymbol("v", 2, 1)
    formulas = [a * v + 2 * v, a.T * a + sp.Identity(2), a**2, a[0, 1]]
    agrees(sp.lambdify((a, v), formulas), X[:4].reshape(2, 2), Y[:2, None])


def test_called_from_a_jitted_function(device):
    formula = x**3 - y
    newton = sp.lambdify((x, y), x - formula / formula.diff(x), cse=True)

    def cube_root(y):
        x = np.ones_like(y)
        for _ in range(30):
            x = newton(x, y)
        return x

    assert_close(sb.jit(cube_root, device=device)(Y), np.cbrt(Y))

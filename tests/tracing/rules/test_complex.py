"""Complex numbers under `sb.jit`, against NumPy, Python and the stated formulas."""

import cmath
import contextlib
import copy
import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from tracing.agreement import agrees, assert_same
from tracing.rules import test_functions as table

import samebits as sb

RNG = np.random.default_rng(0)
Z, W = RNG.normal(size=(2, 6, 40)) + 1j * RNG.normal(size=(2, 6, 40))
STATEMENTS = [f"return {each}" for each in table.cases(table.EXACT) + table.cases(table.CLOSE)]
STATEMENTS = [each for each in STATEMENTS + table.cases(table.STORES) if re.search(r"\b[aftvs]\b", each)]


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.slow
def test_the_real_functions_are_right_or_refused():
    arguments, agreed = table.arguments() | {"s": 0.7 - 0.2j, "h": np.ones((3, 4), np.float32)}, 0
    arguments |= {name: arguments[name] + 0.7j * np.flip(arguments[name]) for name in "aftv"}
    for statement in STATEMENTS:
        function = table.function_of(statement)
        try:
            function(*copy.deepcopy(list(arguments.values())))
        except (TypeError, ValueError):
            continue
        with contextlib.suppress(sb.Error):
            agrees(function, *arguments.values(), exact=False)
            agreed += 1
    assert agreed > 270


EXPRESSIONS = """z + w; z - 2j; -z; z.conj(); z.real * w.imag; z == z[0]; z.T[::2]
z.astype(np.complex64); z.real.astype(complex); z.view(float); z.imag.copy().view(complex); z.view(np.uint8)
z.astype(np.complex64).view(np.int64); z.astype(np.complex64).view(complex); np.isnan(z); np.iscomplex(z)
z[z.imag > 0]; z[0, 0].item(); complex(z[0, 0].real, 2); z.round(1); np.nan_to_num(z * np.inf).imag > 0
np.concatenate([z, w.real]); np.zeros(2, complex); np.full(2, -0.0j); np.array([1j, z[0, 0], 2])
z.astype(bool); np.where(z.real > 0, z, 1j)"""
CLOSE = """z * w; z / w; 1 / z; z**2; z**-3; z**w; 2**z; z**0.5; abs(z); np.angle(z); np.angle(z.real, True)
np.exp(1j * z.real); np.log(z); np.sqrt(z); np.sin(z); np.cos(z); np.tanh(z); np.sign(z)
z.prod(0); z.cumsum(1); np.interp(0.3, [0, 1], z[0, :2]); (1 + 2j) / (3 - 1j) * z
z @ w.T; z.real @ w.T; np.vdot(z, w); np.linalg.norm(z); z.var(); np.cov(z)
cmath.exp(z[0, 0]); cmath.polar(z[0, 0]); cmath.rect(2, z[0, 0].real); cmath.sqrt(-2)
abs(3 + 4j); (-8) ** (1 / 3); 1j**2; np.complex64(1j) * 3; np.exp(2j * np.pi / 3); z[z.real > 0].mean()"""


def functions_of(text):
    names = {"np": np, "cmath": cmath}
    return pytest.mark.parametrize(
        "function", [pytest.param(eval(f"lambda z, w: {each}", names), id=each) for each in table.cases(text)]
    )


@functions_of(EXPRESSIONS)
def test_exact(function):
    agrees(function, Z, W)


@functions_of(CLOSE)
def test_close(function):
    agrees(function, Z, W, exact=False)


def test_products_round_each_step(device):
    product, quotient = sb.jit(lambda z, w: (z * w, z / w), device=device)(Z, W)
    (x, y), (u, v) = (Z.real, Z.imag), (W.real, W.imag)
    assert_same((product.real, product.imag), (x * u - y * v, x * v + y * u))
    ratio, wide = v / u, abs(u) >= abs(v)
    assert_same(quotient.real[wide], ((x + y * ratio) * (1 / (u + v * ratio)))[wide])


def test_sums_and_matrix_products_are_those_of_the_primitives(device):
    got = sb.jit(lambda z, w: (z.sum(1), z @ w.T, z[0] @ w.T), device=device)(Z, W)
    assert_same(got[0].imag, sb.ops.sum(Z.imag, 1, device="reference"))
    rows = np.stack([W.real, -W.imag], -1).reshape(6, 80)
    assert_same(got[1].real, sb.ops.matmul(Z.view(float), rows.T, device="reference"))
    assert_same(got[2], got[1][0])


def stores(z, w, factor):
    z[1] = w[0].conj()
    z.real[2:4] += 1
    z[4].imag = 3
    z[0, [3, 1, 3]] = factor, 2, 1j
    np.add.at(z[5], [0, 1], factor)
    w[w.real > 0] = factor
    w[1:] += w[:-1].copy()
    return z.imag, factor + 1


def test_stores_and_views(device):
    for factor in (2 - 1j, np.complex64(1j)):
        (view, _), (z, *_) = agrees(stores, Z, W, factor, device=device)
        assert np.shares_memory(view, z)


def escape_times(c):
    times, z = np.zeros(len(c), int), np.zeros_like(c)
    for i, point in enumerate(c):
        value = 0
        while abs(value) < 2 and times[i] < 30:
            value = value * value + point
            times[i] += 1
    for _ in range(12):
        z = np.where(abs(z) < 2, z * z + c, z)
    return times, z, sum(c[i] for i in range(len(c)) if times[i] > 3)


def test_loops(device):
    agrees(escape_times, Z[0] / 2, device=device, exact=False)
    summed = sb.jit(lambda z: sb.sweep(lambda total, x: (total + x,) * 2, 0j, z)[1], device=device)(Z)
    assert_same(summed, np.cumsum(Z, 0))
    assert_same(sb.vmap(lambda z: z.conj()[::-1])(Z), Z.conj()[:, ::-1])


def test_operators_on_device_arrays(device):
    z = sb.asarray(Z.copy(), device=device)
    z *= 1j
    z[0, 0] = 5j
    wanted = Z * 1j
    wanted[0, 0] = 5j
    assert_same((abs(z) + z.conj()).numpy(), abs(wanted) + wanted.conj(), exact=False)


def test_a_kernel_takes_them(device):
    @sb.kernel
    def turn(z, angle):
        z[sb.global_id()] *= angle

    def turned(z, angle):
        z = z + 1
        turn.launch(z, angle * 2, threads=len(z))
        turn.launch(z[::2], 1j, threads=len(z) // 2)
        return z

    with sb.device(device):
        assert_same(sb.jit(turned)(Z[0], 1j), turned(Z[0], 1j))


def test_dropping_the_imaginary_part_warns_as_in_numpy():
    with pytest.warns(np.exceptions.ComplexWarning):
        assert_same(sb.jit(lambda z: z.astype(float), device="reference")(Z), Z.real)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda z: z > 0, "no order"),
        (lambda z: z.max(), "no order"),
        (lambda z: np.arcsin(z), "arcsin"),
        (lambda z: np.interp(z, [0, 1], [1, 2]), "only real"),
        (lambda z: float(z[0, 0]), "imaginary part"),
    ],
)
def test_refused(function, words):
    with pytest.raises(sb.CompileError, match=words) as caught:
        sb.jit(function)(Z)
    assert caught.value.where.line == function.__code__.co_firstlineno


def test_an_ode_with_a_complex_state(device):
    hamiltonian, start = Z[:3, :3] + Z[:3, :3].conj().T, W[0, :3]
    model = sb.ode.Model(lambda t, y, p, f: -1j * (p["h"] @ y), start, {"h": hamiltonian}, device=device)
    wanted = solve_ivp(lambda t, y: -1j * (hamiltonian @ y), (0, 1), start, rtol=1e-10, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(sb.ode.solve(model, (0, 1), rtol=1e-9, atol=1e-11).y[-1], wanted, 1e-6)
    with pytest.raises(sb.LaunchError, match="complex, but the state is real"):
        sb.ode.solve(sb.ode.Model(lambda t, y, p, f: 1j * y, [1.0], device=device), (0, 1))
